"""False findings and power of `contrast` in common designs, beside statsmodels' mixed model.

Each item has 8 correlated latents of spread 1, two of them skewed. Unit effects have a spread of 0.5; a unit in several
groups or batches also has an accident of half that in each. The planted effect moves the first latent.
"""

import warnings
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from statsmodels.regression.mixed_linear_model import MixedLM
from statsmodels.stats.multitest import multipletests

from experiments.common import arguments, cached, print_table
from ivae_da.analysis.contrast.design import Design
from ivae_da.analysis.contrast.findings import Search
from ivae_da.analysis.contrast.testing import ALPHA, LinearFit

LATENTS, UNIT_SPREAD, RARE = 8, 0.5, 0.02
EFFECTS = {0.0: 0.5, UNIT_SPREAD: 1.25}  # by the spread of the units, so that power is neither none nor full
RARE_FACTOR = 5
Random = np.random.Generator


@dataclass
class Layout:
    """Each part's unit, group, number of items and batch. `unit_spreads` multiplies the unit effects in each group."""

    unit: np.ndarray
    group: np.ndarray
    counts: np.ndarray | int
    batch: np.ndarray | int = 0
    doses: np.ndarray | None = None
    unit_spreads: tuple[float, ...] = (1, 1, 1, 1)
    has_rare_kind: bool = False
    effect: float = 1  # a factor on the planted one

    def design(self) -> Design:
        columns = np.broadcast_arrays(self.group, self.unit, self.batch)
        group, unit, batch = (column.repeat(self.counts) for column in columns)
        return Design.of(group, unit, batch, self.doses)


def _across_batches(random: Random) -> Layout:
    """Each of 12 animals is imaged on 3 of 6 days."""
    days = np.concatenate([random.permutation(6)[:3] for _ in range(12)])
    return Layout(np.arange(36) // 3, random.permutation(12).repeat(3) % 2, random.integers(5, 30, 36), days)


UNITS = np.arange(12)
DESIGNS: dict[str, Callable[[Random], Layout]] = {
    "balanced": lambda _: Layout(UNITS, UNITS % 2, 40, UNITS // 6),
    "unequal counts": lambda _: Layout(np.arange(16), np.arange(16) // 12, 40, unit_spreads=(0.75, 1.5)),
    "unequal sizes": lambda random: Layout(UNITS, UNITS % 2, np.exp(random.uniform(0, 5.5, 12)).astype(int)),
    "few treated cells": lambda _: Layout(UNITS, UNITS // 9, np.where(UNITS < 9, 60, 4), effect=4),
    "paired": lambda random: Layout(np.arange(16) // 2, np.arange(16) % 2, random.integers(10, 60, 16)),
    "units across batches": _across_batches,
    "a dose": lambda random: Layout(UNITS, UNITS % 4, random.integers(20, 60, 12), doses=np.array([0.0, 1, 3, 10])),
    "a rare kind": lambda random: Layout(UNITS, UNITS // 7, random.integers(20, 200, 12), has_rare_kind=True),
}


def draw(name: str, spread: float, random: Random) -> tuple[Design, int, np.ndarray, np.ndarray]:
    """The design, how many of the values are shares, and the values without and with the effect."""
    layout = DESIGNS[name](random)
    plan = layout.design()
    size, mixing = (len(plan.part), LATENTS), np.linalg.cholesky(0.3 + 0.7 * np.eye(LATENTS)).T
    parts = spread * random.normal(size=(plan.unit.max() + 1, LATENTS))[plan.unit]
    parts += spread / 2 * (len(plan.unit) > plan.unit.max() + 1) * random.normal(size=parts.shape)
    if plan.doses is None:
        parts *= np.array(layout.unit_spreads)[plan.group, None]
    parts += random.normal(size=(plan.batch.max() + 1, LATENTS))[plan.batch] * (plan.batch.max() > 0)
    treated = plan.coding[plan.group[plan.part], 0]
    if layout.has_rare_kind:
        chance, luck = RARE * np.exp(parts[plan.part, :1]), random.random((size[0], 1))
        return plan, 1, 1.0 * (luck < chance), 1.0 * (luck < chance * RARE_FACTOR ** treated[:, None])
    items = random.normal(size=size) @ mixing
    items[:, -2:] = np.exp(0.7 * items[:, -2:])
    null = items + (parts @ mixing)[plan.part]
    return plan, 0, null, null + layout.effect * EFFECTS[spread] * np.outer(treated, np.eye(LATENTS)[0])


def mixed_p(value: np.ndarray, plan: Design) -> float:
    """With a random level for each unit and a fixed one for each batch, fitted to the items. NaN if the fit fails."""
    x = np.column_stack([plan.coding[plan.group], np.eye(plan.batch.max() + 1)[plan.batch]])[plan.part]
    with warnings.catch_warnings(action="ignore"):  # of a variance at zero
        try:
            return MixedLM(value, x, plan.unit[plan.part]).fit(method="powell").pvalues[0]
        except np.linalg.LinAlgError:
            return np.nan


def has_finding(values: np.ndarray, plan: Design, shares: int, overall_p: float) -> bool:
    """As the sentences would tell. A rare kind has a common one beside it."""
    latents, members = (values[:, :0], np.column_stack([1 - values, values])) if shares else (values, values[:, :0])
    search = Search(latents, members, plan, [None] * latents.shape[1], np.ones(values.shape[1] + shares, bool))
    return bool(search.findings(["treated"], overall_p))


def rates(name: str, spread: float, draws: int, seed: int, mixed: bool) -> list[float]:
    """False findings by the sentences, the overall p, q and the mixed model's q; then the power of the same four."""
    random, found = np.random.default_rng([seed, list(DESIGNS).index(name), spread > 0]), []
    for _ in range(draws):
        plan, shares, null, moved = draw(name, spread, random)
        none, some = LinearFit(null, plan, shares), LinearFit(moved, plan, shares)
        theirs = np.full(2, np.nan)
        if mixed:
            first, *others = np.nan_to_num([mixed_p(value, plan) for value in (moved[:, 0], *null.T)], nan=1)
            theirs[:] = (
                multipletests(others, method="fdr_bh")[1].min(),
                multipletests([first, *others[1:]], method="fdr_bh")[1][0],
            )
        row = []
        for values, fit, q, their_q in zip(
            (null, moved), (none, some), (none.effects().q.min(), some.effects().q[0, 0]), theirs
        ):
            row += [has_finding(values, plan, shares, p := fit.overall_p()), p < ALPHA, q < ALPHA, their_q < ALPHA]
        found.append(row)
    return np.mean(found, 0).tolist()


def main() -> None:
    parser = arguments(__doc__, "designs")
    parser.add_argument("--draws", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument(
        "--no-mixed", action="store_true", help="leave out the mixed model, which takes most of the time"
    )
    args, rows = parser.parse_args(), []
    for name in DESIGNS:
        for spread in EFFECTS:
            asked = (name, spread, args.draws, args.seed, not args.no_mixed)
            found = cached(args.out, "-".join(map(str, asked)), rates, *asked)
            cells = ["" if args.no_mixed and i % 4 == 3 else f"{each:.1%}" for i, each in enumerate(found)]
            rows.append([name, "yes" if spread else "no", *cells])
    tests = ("sentences", "overall p", "q", "mixed model")
    print_table(["Design", "Unit effects", *(f"{what}: {test}" for what in ("False", "Power") for test in tests)], rows)
