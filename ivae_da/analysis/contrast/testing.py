"""What differs between groups of items, or along a dose. Items of one unit are not independent, so units are tested.

The means of the units' parts are fitted by weighted least squares, with a level for each batch. The weights come from
a working covariance, which only has to be roughly right: the errors are taken from how the units really scatter.
"""

import warnings
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import scipy  # which imports `stats` only when it is used
from scipy import linalg, sparse

from ivae_da.analysis.contrast.design import Design, group_means, numbered, summing, within
from ivae_da.data.limits import BUDGET_VALUES
from ivae_da.errors import UserError

PERMUTATIONS, PLAINLY = 999, 100
ALPHA = 0.05
HALF_WEIGHT = 20  # the mean of this many items weighs half as much as that of very many
PAIRED_VARIANCE = 1000  # of a unit in a paired design, over that of its parts, so that it is compared with itself
TINY = 1e-9


@dataclass
class Effects:
    """Each is shaped (comparisons, values), and NaN where nothing can be tested."""

    effect: np.ndarray
    low: np.ndarray
    high: np.ndarray
    p: np.ndarray
    error: np.ndarray
    freedom: np.ndarray

    @property
    def q(self) -> np.ndarray:
        """Benjamini and Hochberg's, over all that are tested."""
        q, tested = np.full_like(self.p, np.nan), np.isfinite(self.p)
        q[tested] = scipy.stats.false_discovery_control(self.p[tested])
        return q

    def picked(self, columns: np.ndarray) -> "Effects":
        """Each comparison has its own row of columns."""
        return Effects(*(np.take_along_axis(each, columns, 1) for each in vars(self).values()))

    def interval(self, row: int, column: int, scale: float = 1.0) -> tuple[float, float, float]:
        effect, low, high = (scale * float(each[row, column]) for each in (self.effect, self.low, self.high))
        return effect, low, high


class LinearFit:
    """The linear model of `values` (items, values), whose last `shares` columns are 0 or 1.

    Attributes:
        whitening: Makes the parts independent and alike in variance, under the working covariance.
        y: The parts' means, and `batches` their batches as columns, both whitened.
        item_variance: Of each value, between the items of a part. For a share it is the binomial's.
    """

    def __init__(self, values: np.ndarray, plan: Design, shares: int = 0) -> None:
        parts, batches = len(plan.unit), plan.batch.max() + 1
        if parts * batches > BUDGET_VALUES:
            raise UserError(f"{batches:,} batches are too many for {parts:,} units; is that column the --unit?")
        own, common = (1.0, PAIRED_VARIANCE) if plan.is_paired else (0.5, 0.5)
        variances = own + HALF_WEIGHT / plan.counts
        self.plan, self.by_unit = plan, summing(plan.unit)
        self.whitening = _inverse_roots(plan.unit, lambda rows: common + variances[rows, None] * np.eye(rows.shape[1]))
        self.y = self.whitening @ group_means(values - values.mean(0), plan.part)
        self.batches = self.whitening @ (plan.batch[:, None] == np.arange(batches)).astype(float)
        self.item_variance = np.square(within(values, plan.part)).sum(0) / max(len(values) - parts, 1)
        if shares:
            self.item_variance[-shares:] = values[:, -shares:].var(0)

    def effects(self, coding: np.ndarray | None = None) -> Effects:
        """Estimate the slope on each column of `coding` (groups, comparisons), by default the design's own."""
        from statsmodels.regression.linear_model import OLS  # a second to import

        coding = self.plan.coding if coding is None else coding
        x = np.column_stack([self.whitening @ coding[self.plan.group], self.batches])
        model = OLS(self.y, x, hasconst=True)
        with warnings.catch_warnings(action="ignore"):  # of a group that a batch hides, which is found below
            fitted = model.fit()
        compared, basis = model.pinv_wexog[: coding.shape[1]], linalg.orth(x)
        residuals = self.y - x @ fitted.params.reshape(x.shape[1], -1)
        # Bell and McCaffrey's correction gives back to each unit's residuals what the fit has taken from them.
        correction = _inverse_roots(
            self.plan.unit, lambda rows: np.eye(rows.shape[1]) - basis[rows] @ basis[rows].swapaxes(1, 2)
        )
        effect, (error, freedom) = compared @ self.y, np.full((2, len(compared), self.y.shape[1]), np.nan)
        for row, weights in enumerate(compared):
            if abs(weights @ x[:, row] - 1) > 1e-6:  # no batch holds that group beside the others
                effect[row] = np.nan
            elif np.abs(corrected := correction @ weights).max() > 1e-6 * np.abs(weights).max():
                error[row], known = self._error(weights, corrected, residuals)
                least, most = self._freedom(corrected, basis), self.by_unit.shape[0] - basis.shape[1]
                freedom[row] = 1 / ((1 - known**2) / least + known**2 / max(least, most))
        law = scipy.stats.t(freedom)
        p, half = 2 * law.sf(np.abs(effect) / error), law.isf(ALPHA / 2) * error
        return Effects(effect, effect - half, effect + half, p, error, freedom)

    def _error(
        self, weights: np.ndarray, corrected: np.ndarray, residuals: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The larger of two standard errors of `weights @ y`, and the share of its square that the items fix.

        The sandwich (CR2, which is HC2 where each unit is one part) lets every unit have its own variance. It is too
        small when a group's few units agree by chance, so the other pools them: a variance between units, and the
        items' variance over their count.
        """
        squares = np.square(self.by_unit @ (corrected[:, None] * residuals))
        total, of_items = self._variances(weights)
        between = total - HALF_WEIGHT * of_items
        seen = self.by_unit @ corrected**2 > TINY * total.max()  # a group's only unit leaves no residual
        trust = between[seen] / total[seen] ** 2
        excess = trust @ (squares[seen] - np.outer(of_items[seen], self.item_variance)) / (trust @ between[seen])
        known = self.item_variance * of_items.sum()
        variance = np.maximum(squares.sum(0), excess.clip(0) * between.sum() + known).clip(1e-300)
        return np.sqrt(variance), known / variance

    def _variances(self, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each unit's share in that of `weights @ y`: under the working covariance, and from items of variance 1."""
        return self.by_unit @ weights**2, self.by_unit @ ((self.whitening @ weights) ** 2 / self.plan.counts)

    def _freedom(self, corrected: np.ndarray, basis: np.ndarray) -> float:
        """Satterthwaite's, for the sandwich."""
        own, taken = self.by_unit @ corrected**2, self.by_unit @ (corrected[:, None] * basis)
        lost = np.square(taken).sum(1)
        return (own - lost).sum() ** 2 / ((own * (own - 2 * lost)).sum() + np.square(taken.T @ taken).sum())

    def overall_p(self) -> float:
        """How often chance gives studentised effects as large, over all the values together.

        Shuffling the units' groups is exact when units are alike. Flipping their signs also holds when a small group
        scatters more than the others, so the larger p counts.
        """
        plan, basis, random = self.plan, linalg.orth(self.batches), np.random.default_rng(0)
        slot, groups, strata = plan.shuffling()
        coding = np.eye(groups.max() + 1) if plan.doses is None and groups.max() > 1 else plan.coding

        def unbatched(columns: np.ndarray) -> np.ndarray:
            return columns - basis @ (basis.T @ columns)

        def predictors(assigned: np.ndarray) -> np.ndarray:
            return unbatched(self.whitening @ coding[assigned[slot]]).T

        def chance(draw: Callable[[], tuple[np.ndarray, np.ndarray]]) -> float:
            """It stops once the p is plainly large (Besag and Clifford)."""
            beaten = 0
            for drawn in range(1, PERMUTATIONS + 1):
                if (beaten := beaten + (self._evidence(*draw()) >= observed)) == PLAINLY:
                    return beaten / drawn
            return (1 + beaten) / (1 + PERMUTATIONS)

        x, y, units = predictors(groups), unbatched(self.y), self.by_unit.shape[0]
        observed = self._evidence(x, y) * (1 - TINY)
        return max(
            plan.least_p,
            chance(lambda: (predictors(groups[(strata + random.random(len(strata))).argsort()]), y)),
            chance(lambda: (x, unbatched(y * random.choice([-1, 1], units)[plan.unit, None]))),
        )

    def _evidence(self, predictors: np.ndarray, y: np.ndarray) -> float:
        """The sum of about z^2, from the t of each value's slope on each predictor."""
        evidence = 0.0
        for x in predictors[np.square(predictors).sum(1) > TINY]:
            (own, of_items), scores = self._variances(x), self.by_unit @ (x[:, None] * y)
            leverage, total = own / own.sum(), scores.sum(0)
            squares = np.square(scores - np.outer(leverage, total)) / (1 - leverage[:, None]).clip(TINY) ** 2
            variance = np.maximum(squares.sum(0), self.item_variance * of_items.sum()).clip(1e-300)
            # A t that rests on a few units says less. Half their number keeps small, scattered groups honest.
            weights = squares @ (1 / variance) + TINY
            freedom = weights.sum() ** 2 / (weights @ weights) / 2
            evidence += freedom * np.log1p(total**2 / variance / freedom).sum()
        return evidence


def _inverse_roots(unit: np.ndarray, blocks: Callable[[np.ndarray], np.ndarray]) -> sparse.csr_array:
    """A matrix with a block for each unit, to the power of -1/2. `blocks` gives those of one size, from rows."""
    sizes, entries = np.bincount(unit), []
    for size in np.unique(sizes):
        rows = np.flatnonzero(sizes[unit] == size).reshape(-1, size)
        values, vectors = np.linalg.eigh(blocks(rows))
        roots = vectors * ((values > TINY) * values.clip(TINY) ** -0.5)[:, None] @ vectors.swapaxes(1, 2)
        entries.append([each.ravel() for each in np.broadcast_arrays(roots, rows[:, :, None], rows[:, None])])
    roots, rows, columns = map(np.concatenate, zip(*entries))
    return sparse.csr_array((roots, (rows, columns)))


def item_spread(values: np.ndarray, plan: Design) -> np.ndarray:
    """The standard deviation of the items within their groups, or about the line of the dose."""
    if plan.doses is None:
        return within(values, plan.group[plan.part]).std(0).clip(1e-30)
    x = np.column_stack([plan.coding[plan.group[plan.part]], np.ones(len(values))])
    return (values - x @ np.linalg.lstsq(x, values, rcond=None)[0]).std(0).clip(1e-30)


def explained_share(values: np.ndarray, column: np.ndarray, groups: np.ndarray) -> float:
    """The most of any value's variance within the groups that lies between a column's values, beyond chance."""
    cells, count = numbered(column, groups), len(values)
    if count - cells.max() < count / 2:  # nearly every item has a value of its own
        return 0.0
    left = np.square(within(values, cells)).sum(0) / (count - cells.max() - 1)
    total = np.square(within(values, groups)).sum(0) / (count - groups.max() - 1)
    return float((1 - left / total.clip(1e-30)).max())
