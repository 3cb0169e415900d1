"""The statistical tests of a contrast. The items of one unit are not independent, so it is the units that are tested.

The means of the units' parts are fitted by weighted least squares, with a level for each batch. The weights come from
a working covariance, which only has to be roughly right: the errors are taken from how the units really scatter.
"""

import warnings
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import scipy  # which imports `stats` only when it is used
from scipy import linalg, sparse

from ivae_da.analysis.contrast.design import Design, centred_within, group_means, numbered, summing_matrix
from ivae_da.data.limits import BUDGET_VALUES
from ivae_da.errors import UserError

ALPHA = 0.05  # the level of significance; intervals cover 1 - ALPHA
PERMUTATIONS = 999  # the most random draws for one overall p
ENOUGH_EXCEEDANCES = 100  # drawing stops once chance has matched the data so often, since the p is then plainly large
HALF_WEIGHT = 20  # the mean of this many items weighs half as much as that of very many
PAIRED_VARIANCE = 1000  # of a unit in a paired design, over that of its parts, so that it is compared with itself
TINY = 1e-9


@dataclass
class Effects:
    """Estimated differences from the reference. Each array is (comparisons, values), with NaN where there is no test.

    Attributes:
        effect: The difference, with its 95% interval from `low` to `high`.
        p: The two-sided p, not corrected for the number of tests.
        error: The standard error, and `freedom` its degrees of freedom.
    """

    effect: np.ndarray
    low: np.ndarray
    high: np.ndarray
    p: np.ndarray
    error: np.ndarray
    freedom: np.ndarray

    @property
    def q(self) -> np.ndarray:
        """Benjamini and Hochberg's false discovery rate, over all the values that were tested."""
        is_tested = np.isfinite(self.p)
        q = np.full_like(self.p, np.nan)
        q[is_tested] = scipy.stats.false_discovery_control(self.p[is_tested])
        return q

    def select(self, columns: np.ndarray) -> "Effects":
        """Return a copy with only some values. `columns` (comparisons, chosen) chooses them for each comparison."""
        return Effects(*(np.take_along_axis(array, columns, 1) for array in vars(self).values()))

    def interval(self, comparison: int, column: int, scale: float = 1.0) -> tuple[float, float, float]:
        """Return one effect and the low and high ends of its interval, all times `scale`."""
        effect, low, high = (scale * float(array[comparison, column]) for array in (self.effect, self.low, self.high))
        return effect, low, high


class LinearFit:
    """The linear model of `values` (items, values) under a design. The last `shares` columns hold only 0 or 1.

    Attributes:
        by_unit: The matrix (units, parts) that adds up the parts of each unit.
        whitening: The matrix (parts, parts) that makes the parts independent and alike in variance, under the working
            covariance.
        y: The whitened means of the parts, shaped (parts, values).
        batches: The whitened indicators of the batches, shaped (parts, batches).
        item_variance: The variance (values,) between the items of one part. For a share it is the binomial's.
    """

    def __init__(self, values: np.ndarray, design: Design, shares: int = 0) -> None:
        part_count = len(design.unit)
        batch_count = design.batch.max() + 1
        if part_count * batch_count > BUDGET_VALUES:
            raise UserError(
                f"{batch_count:,} batches are too many for {part_count:,} units; is that column the --unit?"
            )
        self.design = design
        self.by_unit = summing_matrix(design.unit)
        self.whitening = _whitening(design)
        self.y = self.whitening @ group_means(values - values.mean(0), design.part)
        self.batches = self.whitening @ (design.batch[:, None] == np.arange(batch_count)).astype(float)
        self.item_variance = np.square(centred_within(values, design.part)).sum(0) / max(len(values) - part_count, 1)
        if shares:
            self.item_variance[-shares:] = values[:, -shares:].var(0)

    @property
    def unit_count(self) -> int:
        """The number of units."""
        return self.by_unit.shape[0]

    def effects(self, coding: np.ndarray | None = None) -> Effects:
        """Estimate and test the slope on each column of `coding` (groups, comparisons), by default the design's own."""
        from statsmodels.regression.linear_model import OLS  # here, since it takes a second to import

        coding = self.design.coding if coding is None else coding
        x = np.column_stack([self.whitening @ coding[self.design.group], self.batches])
        model = OLS(self.y, x, hasconst=True)
        with warnings.catch_warnings(action="ignore"):  # it warns of a group that a batch hides, which is found below
            fitted = model.fit()
        residuals = self.y - x @ fitted.params.reshape(x.shape[1], -1)
        estimators = model.pinv_wexog[: coding.shape[1]]  # each effect is a weighted sum of the parts
        basis = linalg.orth(x)
        correction = _residual_correction(self.design.unit, basis)

        effect = estimators @ self.y
        error = np.full(effect.shape, np.nan)
        freedom = np.full(effect.shape, np.nan)
        for comparison, weights in enumerate(estimators):
            if abs(weights @ x[:, comparison] - 1) > 1e-6:  # no batch holds this group beside the others
                effect[comparison] = np.nan
                continue
            corrected = correction @ weights
            has_residuals = np.abs(corrected).max() > 1e-6 * np.abs(weights).max()  # one unit against one has none
            if has_residuals:
                error[comparison], item_share = self._standard_error(weights, corrected, residuals)
                freedom[comparison] = self._freedom(corrected, basis, item_share)

        student = scipy.stats.t(freedom)
        p = 2 * student.sf(np.abs(effect) / error)
        half_width = student.isf(ALPHA / 2) * error
        return Effects(effect, effect - half_width, effect + half_width, p, error, freedom)

    def _standard_error(
        self, weights: np.ndarray, corrected: np.ndarray, residuals: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the standard error (values,) of `weights @ y`, and the share of its square that is due to the items.

        It is the larger of two estimates. The sandwich (CR2, which is HC2 where each unit is one part) lets every unit
        have its own variance. It is too small when a group's few units agree by chance. So the other estimate pools
        them: it has one variance between units, and the items' variance over their count.
        """
        unit_squares = np.square(self.by_unit @ (corrected[:, None] * residuals))
        sandwich = unit_squares.sum(0)

        working, of_items = self._unit_variances(weights)
        between = working - HALF_WEIGHT * of_items
        has_residual = self.by_unit @ corrected**2 > TINY * working.max()  # a group's only unit leaves none
        excess = unit_squares[has_residual] - np.outer(of_items[has_residual], self.item_variance)
        precision = between[has_residual] / working[has_residual] ** 2
        between_units = precision @ excess / (precision @ between[has_residual])
        from_items = self.item_variance * of_items.sum()
        pooled = between_units.clip(0) * between.sum() + from_items

        variance = np.maximum(sandwich, pooled).clip(1e-300)
        return np.sqrt(variance), from_items / variance

    def _unit_variances(self, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return what each unit adds to the variance of `weights @ y`, twice, each shaped (units,).

        The first is under the working covariance, and the second comes from items of variance 1 alone.
        """
        working = self.by_unit @ weights**2
        of_items = self.by_unit @ ((self.whitening @ weights) ** 2 / self.design.items_per_part)
        return working, of_items

    def _freedom(self, corrected: np.ndarray, basis: np.ndarray, item_share: np.ndarray) -> np.ndarray:
        """Return the degrees of freedom (values,) of a standard error.

        They are Satterthwaite's for the sandwich. They rise towards the residual ones as far as the error is made up
        of the items' variance, which is well known.
        """
        unit_norms = self.by_unit @ corrected**2
        projections = self.by_unit @ (corrected[:, None] * basis)
        absorbed = np.square(projections).sum(1)
        trace = (unit_norms - absorbed).sum()
        trace_of_square = (unit_norms * (unit_norms - 2 * absorbed)).sum() + np.square(
            projections.T @ projections
        ).sum()
        satterthwaite = trace**2 / trace_of_square
        residual = max(satterthwaite, self.unit_count - basis.shape[1])
        return 1 / ((1 - item_share**2) / satterthwaite + item_share**2 / residual)

    def overall_p(self) -> float:
        """Test whether the groups differ at all: return how often chance gives as much evidence over all the values.

        Shuffling the units' groups is exact when the units are alike. Flipping their signs also holds when a small
        group scatters more than the others. Both are tried, and the larger p counts.
        """
        design = self.design
        random = np.random.default_rng(0)
        batch_basis = linalg.orth(self.batches)
        slot, slot_groups, strata = design.shuffling()
        # Three or more groups are all treated alike, so that the test does not depend on which is the reference.
        has_several_groups = design.doses is None and slot_groups.max() > 1
        coding = np.eye(slot_groups.max() + 1) if has_several_groups else design.coding

        def without_batches(columns: np.ndarray) -> np.ndarray:
            return columns - batch_basis @ (batch_basis.T @ columns)

        def predictors(groups: np.ndarray) -> np.ndarray:
            return without_batches(self.whitening @ coding[groups[slot]]).T

        x = predictors(slot_groups)
        y = without_batches(self.y)

        def with_shuffled_groups() -> float:
            order = (strata + random.random(len(strata))).argsort()  # which keeps each slot in its stratum
            return self._evidence(predictors(slot_groups[order]), y)

        def with_flipped_signs() -> float:
            signs = random.choice([-1, 1], self.unit_count)
            return self._evidence(x, without_batches(y * signs[design.unit, None]))

        observed = self._evidence(x, y) * (1 - TINY)  # so that rounding cannot break a tie
        shuffled_p = _monte_carlo_p(observed, with_shuffled_groups)
        flipped_p = _monte_carlo_p(observed, with_flipped_signs)
        return max(design.least_p, shuffled_p, flipped_p)

    def _evidence(self, predictors: np.ndarray, y: np.ndarray) -> float:
        """Return the statistic of the overall test, for `predictors` (P, parts) and `y` (parts, values).

        The t of each value's slope on each predictor is turned into about a squared z score, and those are summed.
        """
        evidence = 0.0
        for x in predictors[np.square(predictors).sum(1) > TINY]:
            working, of_items = self._unit_variances(x)
            leverage = working / working.sum()
            unit_scores = self.by_unit @ (x[:, None] * y)
            score = unit_scores.sum(0)
            squares = np.square(unit_scores - np.outer(leverage, score)) / (1 - leverage[:, None]).clip(TINY) ** 2
            variance = np.maximum(squares.sum(0), self.item_variance * of_items.sum()).clip(1e-300)
            # A t that rests on a few units says less. Taking half of their effective number as its degrees of freedom
            # keeps a small, scattered group from looking significant.
            influence = squares @ (1 / variance) + TINY
            freedom = influence.sum() ** 2 / (influence @ influence) / 2
            evidence += freedom * np.log1p(score**2 / variance / freedom).sum()
        return evidence


def _monte_carlo_p(observed: float, draw: Callable[[], float]) -> float:
    """Return how often `draw` reaches the observed statistic. It stops early if that is often (Besag and Clifford)."""
    exceedances = 0
    for draws in range(1, PERMUTATIONS + 1):
        if draw() >= observed:
            exceedances += 1
        if exceedances == ENOUGH_EXCEEDANCES:
            return exceedances / draws
    return (1 + exceedances) / (1 + PERMUTATIONS)


def _whitening(design: Design) -> sparse.csr_array:
    """Return the inverse square root (parts, parts) of the working covariance of the parts' means.

    A mean varies by what it shares with the other parts of its unit, by an accident of its own, and by its items.
    """
    of_unit = PAIRED_VARIANCE if design.is_paired else 0.5
    of_part = 1.0 if design.is_paired else 0.5
    unshared = of_part + HALF_WEIGHT / design.items_per_part

    def covariances(parts: np.ndarray) -> np.ndarray:
        return of_unit + unshared[parts, None] * np.eye(parts.shape[1])

    return _inverse_root_by_unit(design.unit, covariances)


def _residual_correction(unit: np.ndarray, basis: np.ndarray) -> sparse.csr_array:
    """Return Bell and McCaffrey's correction (parts, parts), for an orthonormal `basis` of the predictors.

    It gives back to each unit's residuals the variance that the fit has taken from them.
    """

    def residual_makers(parts: np.ndarray) -> np.ndarray:
        return np.eye(parts.shape[1]) - basis[parts] @ basis[parts].swapaxes(1, 2)

    return _inverse_root_by_unit(unit, residual_makers)


def _inverse_root_by_unit(unit: np.ndarray, blocks_of: Callable[[np.ndarray], np.ndarray]) -> sparse.csr_array:
    """Return the inverse square root of a symmetric matrix (parts, parts) that has one block for each unit.

    For speed, all units of one size S are taken together: `blocks_of` maps their parts (units, S) to their blocks
    (units, S, S). A singular block gets its pseudo-inverse.
    """
    sizes = np.bincount(unit)
    entries = []
    for size in np.unique(sizes):
        parts = np.flatnonzero(sizes[unit] == size).reshape(-1, size)
        eigenvalues, eigenvectors = np.linalg.eigh(blocks_of(parts))
        scales = np.where(eigenvalues > TINY, eigenvalues.clip(TINY) ** -0.5, 0)
        roots = (eigenvectors * scales[:, None]) @ eigenvectors.swapaxes(1, 2)
        entries.append([array.ravel() for array in np.broadcast_arrays(roots, parts[:, :, None], parts[:, None])])
    values, rows, columns = map(np.concatenate, zip(*entries))
    return sparse.csr_array((values, (rows, columns)))


def item_spread(values: np.ndarray, design: Design) -> np.ndarray:
    """Return the standard deviation (V,) of `values` (items, V) within the groups, or about the line of the dose."""
    if design.doses is None:
        residuals = centred_within(values, design.item_group)
    else:
        x = np.column_stack([design.coding[design.item_group], np.ones(len(values))])
        residuals = values - x @ np.linalg.lstsq(x, values, rcond=None)[0]
    return residuals.std(0).clip(1e-30)


def explained_share(values: np.ndarray, column: np.ndarray, groups: np.ndarray) -> float:
    """Return the largest share of any value's variance within the `groups` that `column` explains, beyond chance.

    `values` is shaped (items, V), and `column` and `groups` (items,).
    """
    cells = numbered(column, groups)
    count = len(values)
    if count - cells.max() < count / 2:  # nearly every item has a value of its own
        return 0.0
    unexplained = np.square(centred_within(values, cells)).sum(0) / (count - cells.max() - 1)
    total = np.square(centred_within(values, groups)).sum(0) / (count - groups.max() - 1)
    return float((1 - unexplained / total.clip(1e-30)).max())
