"""Testing every latent and every kind's share, and correcting for the number of those tests."""

from functools import cached_property

import numpy as np
import scipy

from ivae_da.analysis.contrast.design import Design
from ivae_da.analysis.contrast.holding import held_still, is_entangled
from ivae_da.analysis.contrast.measures import DEVIATIONS, POINTS, Measure
from ivae_da.analysis.contrast.qualities import QUALITIES, wording
from ivae_da.analysis.contrast.testing import ALPHA, LinearFit, item_spread

PLAIN, LEARNED, SHARE = range(3)  # the families of tests, which get equal parts of the chance of a false finding
POWER = 0.8  # a design "could have missed" any difference that it finds less often than this
MISSED_QUALITIES = 2  # the most plain qualities for which that difference is given


class Screen:
    """The tests of every latent and every kind's share, in every comparison of a group with the reference.

    A *column* is a latent or a kind's share. The latents come first.

    Arguments:
        latents: The values of the latents, shaped (items, latents).
        members: 1 where an item is of a kind and else 0, shaped (items, kinds). It may have no columns.
        design: The units, groups and batches of the items.
        measures: The plain unit of each latent, or None for a learned one.
        tested: Whether each column is to be tested, shaped (latents + kinds,).
        has_gaps: Whether the kinds lie apart. Groups are never compared within slices of a continuum, since that
            would hide an effect.
        alpha: The chance of any false finding.

    Attributes:
        plain: The measures of the plain latents, by column.
        within_kinds: The latents as they would be if all items were of the same kind.
        is_within: For each comparison, whether its groups are also compared within kinds.
        effects: The effect on each column in its own unit, within kinds where the groups are compared so.
        overall: The effect on each column over all kinds.
        bonferroni: The factor (columns,) by which each p is corrected.
        corrected: The corrected p, shaped (comparisons, columns). A column differs clearly if it is under `ALPHA`.
    """

    def __init__(
        self,
        latents: np.ndarray,
        members: np.ndarray,
        design: Design,
        measures: list[Measure | None],
        tested: np.ndarray,
        has_gaps: bool = True,
        alpha: float = ALPHA,
    ) -> None:
        self.latents = latents
        self.members = members
        self.design = design
        self.tested = tested
        self.has_gaps = has_gaps
        self.latent_count = latents.shape[1]
        self.kind_count = members.shape[1]
        self.plain = {latent: measure for latent, measure in enumerate(measures) if measure is not None}
        self.within_kinds = held_still(latents, members, design)
        self.is_within = [
            self.kind_count > 0 and has_gaps and not is_entangled(members, design, comparison)
            for comparison in range(design.coding.shape[1])
        ]
        self._test_columns()
        self._correct(alpha)

    def _test_columns(self) -> None:
        """Set `overall` and `effects`. One fit serves both, for speed."""
        count = self.latent_count
        everything = np.column_stack([self.latents, self.within_kinds, self.members])
        fitted = LinearFit(everything, self.design, self.kind_count).effects()
        shares = 2 * count + np.arange(self.kind_count)
        overall = np.concatenate([np.arange(count), shares])
        within = np.concatenate([count + np.arange(count), shares])
        self.overall = fitted.select(np.array([overall] * len(self.is_within)))
        self.effects = fitted.select(np.array([within if is_within else overall for is_within in self.is_within]))
        self.overall.p[:, ~self.tested] = np.nan
        self.effects.p[:, ~self.tested] = np.nan

    def _correct(self, alpha: float) -> None:
        """Set `bonferroni` and `corrected`. Each family of tests shares its part of `alpha` among its members."""
        family = np.full(self.latent_count + self.kind_count, SHARE)
        family[: self.latent_count] = LEARNED
        family[list(self.plain)] = PLAIN
        was_tested = np.isfinite(self.effects.p)
        test_counts = np.array([was_tested[:, family == name].sum() for name in (PLAIN, LEARNED, SHARE)])
        if any(self.is_within):
            test_counts[PLAIN] *= 2  # a plain latent is tested both overall and within kinds
        if self.kind_count == 2:
            test_counts[SHARE] //= 2  # two shares mirror each other
        family_count = np.count_nonzero(test_counts)
        self.bonferroni = (test_counts * family_count).clip(1)[family] * ALPHA / alpha
        p = np.where(family == PLAIN, np.fmin(self.effects.p, self.overall.p), self.effects.p)
        self.corrected = (p * self.bonferroni).clip(max=1)

    @property
    def tested_shares(self) -> int:
        """The number of kinds whose shares are tested."""
        return int(self.tested[self.latent_count :].sum())

    def compared_values(self, comparison: int) -> np.ndarray:
        """Return the latents (items, latents) as this comparison takes them: within kinds, or as they are."""
        return self.within_kinds if self.is_within[comparison] else self.latents

    @cached_property
    def spreads(self) -> np.ndarray:
        """The standard deviation of the items as they are compared, shaped (comparisons, latents)."""
        overall = item_spread(self.latents, self.design)
        within = item_spread(self.within_kinds, self.design)
        return np.array([within if is_within else overall for is_within in self.is_within])

    @cached_property
    def effect_sizes(self) -> np.ndarray:
        """The absolute effects in those standard deviations, shaped (comparisons, latents)."""
        return np.abs(self.effects.effect[:, : self.latent_count]) / self.spreads

    def overall_p(self) -> float:
        """Return the p of one test of all the tested columns together, or NaN if the design allows no test."""
        if not np.isfinite(self.effects.p).any():
            return np.nan
        latents = self.within_kinds if all(self.is_within) else self.latents
        columns = np.column_stack([latents / item_spread(latents, self.design), self.members])
        return LinearFit(columns[:, self.tested], self.design, self.tested_shares).overall_p()

    def reference_mean(self, values: np.ndarray, effects: np.ndarray) -> float:
        """Return the mean that `values` (items,) would have without the groups' `effects` (comparisons,) on them."""
        mean_coding = self.design.coding[self.design.item_group].mean(0)
        return float(values.mean() - mean_coding @ np.nan_to_num(effects))

    def comes_close(self, comparison: int) -> list[str]:
        """Name what has a q under `ALPHA` but is no finding: the first such plain quality, and the kinds' shares."""
        is_close = self.effects.q[comparison] < ALPHA
        is_clear = self.corrected[comparison] < ALPHA
        names = []
        close = [measure for latent, measure in self.plain.items() if is_close[latent]]
        if close and not is_clear[list(self.plain)].any():
            first = min(close, key=lambda measure: QUALITIES.index(measure.quality))
            names.append(wording(first.does).noun)
        if is_close[self.latent_count :].any() and not is_clear[self.latent_count :].any():
            names.append("the kinds' shares")
        return names

    def could_miss(self, comparison: int) -> list[tuple[str, float, str]]:
        """Return the differences that this design finds with a chance of `POWER`, each as what, how much and a unit.

        They are given for the first plain qualities, for the share of a kind, and for a typical learned latent.
        """
        student = scipy.stats.t(self.effects.freedom[comparison])
        detectable = (student.isf(ALPHA / 2 / self.bonferroni) + student.ppf(POWER)) * self.effects.error[comparison]
        detectable[np.isnan(self.effects.p[comparison])] = np.nan

        by_quality: dict[str, tuple[str, float, str]] = {}
        for latent, measure in self.plain.items():
            if np.isfinite(detectable[latent]) and measure.quality not in by_quality:
                base = self.reference_mean(self.compared_values(comparison)[:, latent], self.effects.effect[:, latent])
                amount = abs(float(measure.in_unit(detectable[latent], abs(base))))
                by_quality[measure.quality] = wording(measure.does).noun, amount, measure.unit
        missed = [by_quality[quality] for quality in QUALITIES if quality in by_quality][:MISSED_QUALITIES]

        of_shares = detectable[self.latent_count :]
        if np.isfinite(of_shares).any():
            missed.append(("the share of a kind", min(100.0, 100 * float(np.nanmax(of_shares))), POINTS))

        learned = [latent for latent in range(self.latent_count) if latent not in self.plain]
        of_learned = detectable[learned] / self.spreads[comparison, learned]
        if np.isfinite(of_learned).any():
            missed.append(("a typical latent", float(np.nanmedian(of_learned)), DEVIATIONS))
        return missed
