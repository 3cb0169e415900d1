"""What differs between groups of items, or along a dose. Items of one unit are not independent, so units are tested.

Each value is averaged within a unit. The units' means are fitted by least squares, with a level for each batch.
"""

import math
import re
from dataclasses import dataclass, replace
from enum import Enum, auto

import numpy as np
import scipy  # which imports `stats` only when it is used
from scipy import linalg, sparse

from ivae_da.errors import UserError, require_choice

PERMUTATIONS = 999
ALPHA = 0.05
FEW_UNITS = 3
MOST_GROUPS = 50
CONTROLS = re.compile(r"(?i)(neg\w*[ _-]?)?(control|ctrl|wt|wild[ _-]?type|dmso|vehicle|untreated|mock|baseline|none)")


class Caution(Enum):
    ITEMS_AS_UNITS = auto()
    TOO_FEW_UNITS = auto()  # for any test
    FEW_UNITS = auto()
    CONFOUNDED = auto()  # the groups never share a batch
    BATCH_EXPLAINS = auto()
    PAIRED = auto()


@dataclass
class Design:
    """The units of an experiment.

    Attributes:
        unit: Each item's, from 0. A unit that lies in several groups or batches counts once in each.
        group: Each unit's place among the `levels`, of which the first is the reference.
        block: Units are compared only within one: a batch, or a unit that lies in several groups.
        doses: The levels as numbers, if they are a dose.
    """

    unit: np.ndarray
    unit_names: list[str]
    group: np.ndarray
    block: np.ndarray
    levels: list[str]
    doses: np.ndarray | None
    cautions: list[Caution]

    @property
    def predictors(self) -> np.ndarray:
        """A column for each group but the reference; or the dose, from 0 at the lowest to 1 at the highest."""
        if self.doses is None:
            return np.eye(len(self.levels))[self.group, 1:]
        return ((self.doses - self.doses.min()) / np.ptp(self.doses))[self.group, None]

    @property
    def compared(self) -> list[str]:
        return self.levels[1:] if self.doses is None else self.levels[-1:]


@dataclass
class Effects:
    """Each is shaped (comparisons, values), and NaN where nothing can be tested. `means` are the units'."""

    effect: np.ndarray
    low: np.ndarray
    high: np.ndarray
    p: np.ndarray
    q: np.ndarray
    means: np.ndarray


def design(
    by: np.ndarray,
    unit: np.ndarray | None,
    batch: np.ndarray | None,
    doses: np.ndarray | None = None,
    reference: str | None = None,
) -> Design:
    """The first three hold text for each item, and `doses` the same as `by` in numbers, if it is a dose."""
    levels, firsts, group = np.unique(by, return_index=True, return_inverse=True)
    if len(levels) < 2:
        raise UserError(f"every item has the value {str(levels[0])!r}, and a contrast takes two or more groups")
    if doses is None and len(levels) > MOST_GROUPS:
        raise UserError(f"{len(levels):,} groups are over the limit of {MOST_GROUPS}; is this the column of the units?")
    if reference is not None:
        require_choice("reference", reference, levels.tolist())
    is_other = [name != reference if reference else not CONTROLS.fullmatch(name) for name in levels.tolist()]
    order = np.argsort(is_other if doses is None else doses[firsts], kind="stable")
    group, batches = order.argsort()[group], _numbered(np.zeros(len(by)) if batch is None else batch)
    subjects = _numbered(np.arange(len(by)) if unit is None else unit, batches)
    units = _numbered(subjects, group)
    first = np.unique(units, return_index=True)[1]
    is_paired = np.mean(np.bincount(subjects[first])[subjects[first]] > 1) > 0.5
    names = [" / ".join(str(each[row]) for each in (batch, unit) if each is not None) or str(row) for row in first]
    cautions = [Caution.ITEMS_AS_UNITS] if unit is None else [Caution.PAIRED] if is_paired else []
    block = (subjects if is_paired else batches)[first]
    return Design(
        units,
        names,
        group[first],
        block,
        levels[order].tolist(),
        None if doses is None else doses[firsts][order],
        cautions,
    )


def _numbered(*columns: np.ndarray) -> np.ndarray:
    """Each distinct combination, from 0."""
    codes = np.zeros(len(columns[0]), np.int64)
    for column in columns:
        distinct, places = np.unique(column, return_inverse=True)
        codes = np.unique(codes * len(distinct) + places, return_inverse=True)[1]
    return codes


def group_means(values: np.ndarray, groups: np.ndarray) -> np.ndarray:
    members = sparse.csr_array((np.ones(len(groups)), (groups, np.arange(len(groups)))))
    return members @ values / members.sum(1).clip(1)[:, None]


def _within(values: np.ndarray, groups: np.ndarray) -> np.ndarray:
    return values - group_means(values, groups)[groups]


def effects(values: np.ndarray, plan: Design, standardise: bool = True) -> Effects:
    """By a t test, with Benjamini and Hochberg's q over all of them. The unit is the items' spread within groups."""
    means, x = group_means(values, plan.unit), _within(plan.predictors, plan.block)
    y, freedom = _within(means, plan.block), _freedom(plan)
    inverse = np.linalg.pinv(x.T @ x)
    effect = inverse @ x.T @ y
    effect[np.abs(np.diag(inverse @ x.T @ x) - 1) > 1e-6] = np.nan  # no batch holds that group beside the others
    variance = np.square(y - x @ (inverse @ x.T @ y)).sum(0) / freedom if freedom > 0 else np.full(y.shape[1], np.nan)
    error = np.sqrt(np.outer(np.diag(inverse), variance)).clip(1e-300)
    p, half = (
        2 * scipy.stats.t.sf(np.abs(effect) / error, max(freedom, 1)),
        scipy.stats.t.ppf(1 - ALPHA / 2, max(freedom, 1)) * error,
    )
    q, tested = np.full_like(p, np.nan), np.isfinite(p)
    q[tested] = scipy.stats.false_discovery_control(p[tested]) if tested.any() else []
    spread = _item_spread(values, plan) if standardise else 1.0
    return Effects(effect / spread, (effect - half) / spread, (effect + half) / spread, p, q, means)


def _item_spread(values: np.ndarray, plan: Design) -> np.ndarray:
    if plan.doses is None:
        return _within(values, plan.group[plan.unit]).std(0).clip(1e-30)
    x = np.column_stack([plan.predictors[plan.unit], np.ones(len(values))])
    return (values - x @ np.linalg.lstsq(x, values, rcond=None)[0]).std(0).clip(1e-30)


def _freedom(plan: Design) -> int:
    return (
        len(plan.group)
        - len(np.unique(plan.block))
        - int(np.linalg.matrix_rank(_within(plan.predictors, plan.block), 1e-9))
    )


def overall_p(means: np.ndarray, plan: Design) -> float:
    """How often shuffling the units' groups, within blocks, explains as much of all the values together."""
    x, y = _within(plan.predictors, plan.block), _within(means, plan.block)
    if _freedom(plan) < 1 or not np.abs(x).max() > 1e-9:
        return math.nan
    basis, y = linalg.orth(x), y / y.std(0).clip(1e-30)
    random, places = np.random.default_rng(0), plan.block.argsort(kind="stable")
    basis, y, blocks = basis[places], y[places], plan.block[places]
    shuffled = (basis[(blocks + random.random(len(blocks))).argsort()] for _ in range(PERMUTATIONS))
    observed = np.square(basis.T @ y).sum() * (1 - 1e-9)
    return (1 + sum(np.square(each.T @ y).sum() >= observed for each in shuffled)) / (1 + PERMUTATIONS)


def cautions(values: np.ndarray, found: Effects, plan: Design) -> list[Caution]:
    result = list(plan.cautions)
    if np.isnan(found.effect).any():
        return [*result, Caution.CONFOUNDED]
    if _freedom(plan) < 1:
        return [*result, Caution.TOO_FEW_UNITS]
    if (len(plan.group) / 2 if plan.doses is not None else np.bincount(plan.group).min()) <= FEW_UNITS:
        result.append(Caution.FEW_UNITS)
    unblocked = replace(plan, block=np.zeros_like(plan.block))
    if not (found.q < ALPHA).any() and (effects(values, unblocked).q < ALPHA).any():
        result.append(Caution.BATCH_EXPLAINS)
    return result


def explained_share(values: np.ndarray, column: np.ndarray, groups: np.ndarray) -> float:
    """The most of any value's variance within the groups that lies between a column's values, beyond chance."""
    cells, count = _numbered(column, groups), len(values)
    if count - cells.max() < count / 2:  # nearly every item has a value of its own
        return 0.0
    left = np.square(_within(values, cells)).sum(0) / (count - cells.max() - 1)
    total = np.square(_within(values, groups)).sum(0) / (count - groups.max() - 1)
    return float((1 - left / total.clip(1e-30)).max())
