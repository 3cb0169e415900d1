"""False findings and power of `contrast` in common designs, beside statsmodels' mixed model.

Each item has 8 correlated latents of spread 1, two of them skewed. A unit, such as a well, shifts its items by a random
effect of spread 0.5. A part is what a unit has in one group and batch, and where units have several parts, each of
these gets a further shift of half that spread. The planted effect moves the first latent.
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

LATENTS = 8
UNIT_SPREAD = 0.5
EFFECTS = {0.0: 0.5, UNIT_SPREAD: 1.25}  # by the spread of the units, so that power is neither none nor full
RARE_SHARE = 0.02  # of a rare kind (cluster) in the reference group
RARE_FACTOR = 5  # by which the treatment multiplies that share
TESTS = ("sentences", "overall p", "q", "mixed model")
Random = np.random.Generator


@dataclass
class Layout:
    """The parts of an experiment: each one's unit, group, number of items and batch.

    Attributes:
        doses: Each group's dose, if the groups are doses.
        unit_spreads: A factor on the unit effects of each group.
        has_rare_kind: Whether the treatment changes the share of a rare kind, in place of a latent.
        effect: A factor on the planted effect.
    """

    unit: np.ndarray
    group: np.ndarray
    counts: np.ndarray | int
    batch: np.ndarray | int = 0
    doses: np.ndarray | None = None
    unit_spreads: tuple[float, ...] = (1, 1, 1, 1)
    has_rare_kind: bool = False
    effect: float = 1

    def design(self) -> Design:
        """Return the design that `contrast` would see in these parts' items."""
        columns = np.broadcast_arrays(self.group, self.unit, self.batch)
        group, unit, batch = (column.repeat(self.counts) for column in columns)
        return Design.of(group, unit, batch, self.doses)


def _across_batches(random: Random) -> Layout:
    """Lay out 12 animals, each of which is imaged on 3 of 6 days."""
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
    """Draw an experiment of the named design, whose units have this spread.

    Return its design, how many columns of the values are shares, and the items' values (N, columns) without and with
    the planted effect. The values are the latents, or else one column that is 1 for an item of the rare kind.
    """
    layout = DESIGNS[name](random)
    design = layout.design()
    shifts = _shifts_of_parts(layout, design, spread, random)
    treated = design.coding[design.group[design.part], 0]  # (N,)
    if layout.has_rare_kind:
        chance = RARE_SHARE * np.exp(shifts[design.part, :1])
        luck = random.random((len(design.part), 1))
        is_rare = luck < chance
        is_rare_if_treated = luck < chance * RARE_FACTOR ** treated[:, None]
        return design, 1, is_rare.astype(float), is_rare_if_treated.astype(float)
    mixing = np.linalg.cholesky(0.3 + 0.7 * np.eye(LATENTS)).T  # which correlates any two latents at 0.3
    items = random.normal(size=(len(design.part), LATENTS)) @ mixing
    items[:, -2:] = np.exp(0.7 * items[:, -2:])
    null = items + (shifts @ mixing)[design.part]
    moved = null.copy()
    moved[:, 0] += layout.effect * EFFECTS[spread] * treated
    return design, 0, null, moved


def _shifts_of_parts(layout: Layout, design: Design, spread: float, random: Random) -> np.ndarray:
    """Draw the shift (parts, LATENTS) that each part gets from its unit, from chance and from its batch."""
    units, batches = design.unit.max() + 1, design.batch.max() + 1
    # All three are drawn in every design, whether it uses them or not.
    of_units = random.normal(size=(units, LATENTS))
    of_parts = random.normal(size=(len(design.unit), LATENTS))
    of_batches = random.normal(size=(batches, LATENTS))
    shifts = spread * of_units[design.unit]
    if len(design.unit) > units:
        shifts += spread / 2 * of_parts
    if design.doses is None:
        shifts *= np.array(layout.unit_spreads)[design.group, None]
    if batches > 1:
        shifts += of_batches[design.batch]
    return shifts


def mixed_p(values: np.ndarray, design: Design) -> float:
    """Return the mixed model's p for the treatment's effect on the items' values (N,), or NaN if its fit fails.

    It has a random level for each unit, and a fixed one for each batch.
    """
    batches = np.eye(design.batch.max() + 1)[design.batch]
    predictors = np.column_stack([design.coding[design.group], batches])[design.part]
    with warnings.catch_warnings(action="ignore"):  # about a variance at zero
        try:
            return MixedLM(values, predictors, design.unit[design.part]).fit(method="powell").pvalues[0]
        except np.linalg.LinAlgError:
            return np.nan


def mixed_qs(null: np.ndarray, moved: np.ndarray, design: Design) -> tuple[float, float]:
    """Return the mixed model's least q without the effect, and its q for the first column with the effect."""
    moved_p, *null_ps = np.nan_to_num([mixed_p(column, design) for column in (moved[:, 0], *null.T)], nan=1)
    null_qs = multipletests(null_ps, method="fdr_bh")[1]
    moved_qs = multipletests([moved_p, *null_ps[1:]], method="fdr_bh")[1]  # the other columns have not moved
    return null_qs.min(), moved_qs[0]


def has_finding(values: np.ndarray, design: Design, shares: int, overall_p: float) -> bool:
    """Return whether a contrast's sentences would tell of any finding in the values (N, columns)."""
    no_columns = values[:, :0]
    latents = no_columns if shares else values
    members = np.column_stack([1 - values, values]) if shares else no_columns  # of a common kind, and the rare one
    search = Search(latents, members, design, [None] * latents.shape[1], np.ones(values.shape[1] + shares, bool))
    return bool(search.findings(["treated"], overall_p))


def rates(name: str, spread: float, draws: int, seed: int, mixed: bool) -> dict[str, dict[str, float]]:
    """Return how often each of the `TESTS` finds something: as "False" without the effect, and as "Power" with it."""
    random = np.random.default_rng([seed, list(DESIGNS).index(name), spread > 0])
    verdicts: dict[str, list[list[bool]]] = {"False": [], "Power": []}
    for _ in range(draws):
        design, shares, null, moved = draw(name, spread, random)
        null_fit, moved_fit = LinearFit(null, design, shares), LinearFit(moved, design, shares)
        mixed_null_q, mixed_moved_q = mixed_qs(null, moved, design) if mixed else (np.nan, np.nan)
        cases = {
            "False": (null, null_fit, null_fit.effects().q.min(), mixed_null_q),
            "Power": (moved, moved_fit, moved_fit.effects().q[0, 0], mixed_moved_q),
        }
        for case, (values, fit, q, mixed_q) in cases.items():
            p = fit.overall_p()
            verdicts[case].append([has_finding(values, design, shares, p), p < ALPHA, q < ALPHA, mixed_q < ALPHA])
    tests = TESTS if mixed else TESTS[:-1]
    return {case: dict(zip(tests, np.mean(rows, 0).tolist())) for case, rows in verdicts.items()}


def main() -> None:
    """Print the rates of each design, without and with unit effects."""
    parser = arguments(__doc__, "designs")
    parser.add_argument("--draws", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument(
        "--no-mixed", action="store_true", help="leave out the mixed model, which takes most of the time"
    )
    args = parser.parse_args()
    columns = [(case, test) for case in ("False", "Power") for test in TESTS]
    rows = []
    for name in DESIGNS:
        for spread in EFFECTS:
            inputs = (name, spread, args.draws, args.seed, not args.no_mixed)
            found = cached(args.out, "-".join(map(str, inputs)), rates, *inputs)
            cells = [f"{found[case][test]:.1%}" if test in found[case] else "" for case, test in columns]
            rows.append([name, "yes" if spread else "no", *cells])
    print_table(["Design", "Unit effects", *(f"{case}: {test}" for case, test in columns)], rows)
