"""From many tests to a few findings, one for each cause: plain amounts, then the kinds' shares, then a direction."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import scipy

from ivae_da.analysis.contrast.design import Design, group_means
from ivae_da.analysis.contrast.holding import bending, held_still, is_entangled
from ivae_da.analysis.contrast.measures import (
    BRIGHTNESS,
    CONTRAST,
    DEVIATIONS,
    ENTAILED,
    PER_CENT,
    POINTS,
    QUALITIES,
    SIZE,
    Measure,
    wording,
)
from ivae_da.analysis.contrast.testing import ALPHA, Effects, LinearFit, item_spread

KINDS, DIRECTION, MANY = "kinds", "direction", "many"
LEFT = 0.3  # of an effect, which may remain of one that is wholly explained, since what explains it is read with noise
SIDE_EFFECT = 0.5  # a latent that roughly follows a plain effect may keep this share of it, in standard deviations
DWARFS = 2.0  # an effect of this many times another, in standard deviations, is never assumed to follow from it
DIVIDING = 1.5  # standard deviations, from which a plain difference alone can divide the items in two kinds
SLIGHT = 1.0  # per cent; a smaller overall amount goes untold where the kinds' shares account for it
DIFFUSE = 0.01  # the overall p for a finding that no single test gives
POWER, TRIM = 0.8, 0.02


@dataclass
class Finding:
    """One amount by which a group differs from the reference. Those that share a `number` are told as one.

    Attributes:
        about: kinds; a plain quality such as size; a direction in the other latents; or many, each too slight to name.
        effect: In `unit`, with its 95% interval from `low` to `high`.
        p: Corrected for all the tests.
        does: What a plain latent measures; or for a direction among vectors, how it shows in their columns.
        kind: The one whose share it is.
        latents: Those that give the amount, and `along` those that move with it. Both count from 1.
        column: Of the table of units, which holds each one's value.
        within_kinds: The effect and its interval kind for kind, where that is told beside the overall one.
        of_image: Whether it was measured on the whole image, and not on the object.
        moves_shares: Whether it accounts for a difference in the kinds' shares.
    """

    about: str
    effect: float | None
    low: float | None
    high: float | None
    unit: str
    p: float
    does: str = ""
    kind: int | None = None
    latents: list[int] = field(default_factory=list)
    along: list[int] = field(default_factory=list)
    column: str = ""
    group: str = ""
    number: int = 0
    within_kinds: list[float] | None = None
    of_image: bool = False
    moves_shares: bool = False


class Search:
    """Tests the columns of `latents` and of `members`, which says each item's kind, as far as they are `tested`.

    Arguments:
        has_gaps: Whether the kinds lie apart. Slices of a continuum are never held still, since that hides an effect.
        alpha: The chance of any false finding.

    Attributes:
        is_within: For each comparison, whether its groups are also compared kind for kind.
        effects: Of the latents in their own units, within kinds where they are compared so, and then of the shares.
        overall: The same, over all kinds.
        corrected: Each p by Bonferroni's rule. The shares, the plain latents and the others get equal parts of `alpha`.
        item_values: The items' values for the findings so far, by their column; and `scores` the units'.
    """

    def __init__(
        self,
        latents: np.ndarray,
        members: np.ndarray,
        plan: Design,
        measures: list[Measure | None],
        tested: np.ndarray,
        has_gaps: bool = True,
        alpha: float = ALPHA,
    ) -> None:
        self.plan, self.measures, self.tested, self.members = plan, measures, tested, members
        self.latents, self.in_kinds, self.has_gaps = latents, held_still(latents, members, plan), has_gaps
        self.count, kinds, rows = latents.shape[1], members.shape[1], range(plan.coding.shape[1])
        self.is_within = [bool(kinds) and has_gaps and not is_entangled(members, plan, row) for row in rows]
        both = LinearFit(np.column_stack([latents, self.in_kinds, members]), plan, kinds).effects()
        in_kinds = np.tile(np.arange(self.count + kinds) + self.count, (len(rows), 1))
        overall = np.where(in_kinds < 2 * self.count, in_kinds - self.count, in_kinds)
        self.overall, self.effects = (
            both.picked(overall),
            both.picked(np.where(np.c_[self.is_within], in_kinds, overall)),
        )
        self.effects.p[:, ~tested] = self.overall.p[:, ~tested] = np.nan
        family = np.array([int(each is None) for each in measures] + [2] * kinds, int)
        tests = np.bincount(np.tile(family, (len(rows), 1))[np.isfinite(self.effects.p)], minlength=3)
        tests[0] *= 1 + any(self.is_within)  # a plain latent is tested both overall and within kinds
        tests[2] //= 1 + (kinds == 2)  # two shares mirror each other
        self.factors = (tests * np.count_nonzero(tests)).clip(1)[family] * ALPHA / alpha
        least = np.where(family == 0, np.fmin(self.effects.p, self.overall.p), self.effects.p)
        self.corrected = (least * self.factors).clip(max=1)
        self.item_values: dict[str, np.ndarray] = {}
        self.scores: dict[str, np.ndarray] = {}
        self.directions: dict[str, np.ndarray] = {}

    @property
    def tested_shares(self) -> int:
        return int(self.tested[self.count :].sum())

    def values(self, row: int) -> np.ndarray:
        return self.in_kinds if self.is_within[row] else self.latents

    @cached_property
    def spreads(self) -> np.ndarray:
        """For each comparison and latent, the standard deviation of the items as they were compared."""
        raw, in_kinds = (item_spread(each, self.plan) for each in (self.latents, self.in_kinds))
        return np.where(np.c_[self.is_within], in_kinds, raw)

    @cached_property
    def deviations(self) -> np.ndarray:
        """For each comparison and latent, the size of the effect in those standard deviations."""
        return np.abs(self.effects.effect[:, : self.count]) / self.spreads

    def overall_p(self) -> float:
        if not np.isfinite(self.effects.p).any():
            return np.nan
        values = self.in_kinds if all(self.is_within) else self.latents
        columns = np.column_stack([values / item_spread(values, self.plan), self.members])[:, self.tested]
        return LinearFit(columns, self.plan, self.tested_shares).overall_p()

    def findings(self, groups: list[str], overall_p: float) -> list[Finding]:
        """Their `latents` are still columns of the values."""
        causes = [(group, cause) for row, group in enumerate(groups) for cause in self._causes(row)]
        if not causes and overall_p <= DIFFUSE and np.isfinite(self.effects.p[:, : self.count]).any():
            row = int(np.nansum(np.square(self.effects.effect / self.effects.error), 1).argmax())
            chosen = np.flatnonzero(self.tested[: self.count])
            column = self._direction(row, self.values(row)[:, chosen], self.effects.effect[row, chosen])[0]
            causes = [(groups[row], [Finding(MANY, None, None, None, DEVIATIONS, overall_p, column=column)])]
        for number, (group, cause) in enumerate(causes, 1):
            for finding in cause:
                finding.number, finding.group = number, group
        return [finding for _, cause in causes for finding in cause]

    def _causes(self, row: int) -> list[list[Finding]]:
        """Return the overall amounts first. Each cause takes the latents that it explains from those that are left."""
        sure = np.flatnonzero(self.corrected[row] < ALPHA)
        left, shares = sure[sure < self.count].tolist(), self._shares(row, sure[sure >= self.count] - self.count)
        overall: list[Finding] = []
        if shares and self.is_within[row]:
            shares[0].along = [i for i in left if self._is_only_of_shares(row, i)]
            left = [i for i in left if i not in shares[0].along]
            overall = self._overall(row, shares[0])
        causes, left, rest = self._plain_causes(row, left, tells_split=bool(shares))
        if shares and not self.is_within[row]:
            if mover := next((cause[0] for cause in causes if self._moves_shares(row, cause, shares)), None):
                mover.moves_shares, shares = True, []
            if self.has_gaps or not mover:  # what else tells the kinds apart goes with them
                (mover or shares[0]).along += left
                left = []
        causes += [overall + shares] if shares else []
        if left:
            column, amounts = self._direction(row, rest[:, left], self.effects.effect[row, left])
            p = float(self.corrected[row, left].min())
            causes.append([Finding(DIRECTION, *amounts, DEVIATIONS, p, latents=left, column=column)])
        return causes

    def _is_only_of_shares(self, row: int, latent: int) -> bool:
        """Whether little or nothing of its difference is left within kinds."""
        is_sure = self.effects.p[row, latent] * self.factors[latent] < ALPHA
        return not is_sure or 0 <= self.effects.effect[row, latent] / self.overall.effect[row, latent] < LEFT

    def _overall(self, row: int, shares: Finding) -> list[Finding]:
        """Take the size or the brightness out of what moves with the shares, to be told before them."""
        for name in (SIZE, BRIGHTNESS):
            leads = [i for i in shares.along if (each := self.measures[i]) and each.quality == name]
            amounts = self._plain(row, leads, tells_split=True) if leads else []
            if amounts and abs(amounts[0].effect or 0) >= SLIGHT:
                shares.along = [i for i in shares.along if i not in leads]
                return amounts
        return []

    def _plain_causes(
        self, row: int, left: list[int], tells_split: bool
    ) -> tuple[list[list[Finding]], list[int], np.ndarray]:
        """Return a cause for each plain quality that differs, the latents that are left, and what is left of all."""
        causes, held, values = list[list[Finding]](), list[int](), self.values(row)
        unresolved, rest = self._unresolved(row, left), values
        left = [i for i in left if i not in unresolved]
        # A long object reaches further than a round one of its area. So the shape is held still too, where it is alike.
        of_outline = [i for i, each in enumerate(self.measures) if each and each.least]
        alike = [i for i in of_outline if self.corrected[row, i] >= ALPHA]
        for name in QUALITIES:
            if not (leads := [i for i in left if (each := self.measures[i]) and each.quality == name]):
                continue
            others = [i for i in left if i not in leads]
            held += leads + [i for i in others if self._follows(row, i, leads, hides=False)]
            rest = held_still(values, np.column_stack([bending(values[:, held]), values[:, alike]]), self.plan, TRIM)
            is_explained, hides = self._is_explained(row, rest, leads), is_entangled(values[:, held], self.plan, row)
            left = [i for i in others if not is_explained[i] and not self._follows(row, i, leads, hides)]
            causes.append(self._plain(row, leads, tells_split))
            causes[-1][0].along = [i for i in others if i not in left]
        if unresolved:
            causes[-1][0].along += unresolved
        return causes, left, rest

    def _unresolved(self, row: int, sure: list[int]) -> list[int]:
        """Return the changes of an outline that are so slight that another plain difference may have moved its edge."""
        plain = {i: each for i in sure if (each := self.measures[i])}
        amounts = {i: self._amount(row, each, self.values(row)[:, i])[0] for i, each in plain.items() if each.least}
        slight = [i for i, amount in amounts.items() if abs(amount) < plain[i].least]
        causes = [i for i, each in plain.items() if not each.least and each.quality not in ENTAILED[SIZE]]
        largest = max(self.deviations[row, causes], default=0)
        return [i for i in slight if self.deviations[row, i] < largest]

    def _is_explained(self, row: int, rest: np.ndarray, leads: list[int]) -> np.ndarray:
        """For each latent, whether little or nothing of its difference is in what is left of it.

        A learned latent, or the contrast in their own channel, follows the leads only roughly. There little is also
        judged by the leads' effect.
        """
        after, effects = LinearFit(rest, self.plan).effects(), self.effects.effect[row, : self.count]
        channels = {each.channel for i in leads if (each := self.measures[i])}
        is_rough = [
            not each or (each.quality == CONTRAST and bool(channels & {"", each.channel})) for each in self.measures
        ]
        by_leads = SIDE_EFFECT * self.deviations[row, leads].max() * self.spreads[row] * is_rough
        is_little = after.effect[row] * np.sign(effects) < np.maximum(LEFT * np.abs(effects), by_leads)
        return is_little | ~(after.p[row] * self.factors[: self.count] < ALPHA)

    def _follows(self, row: int, latent: int, leads: list[int], hides: bool) -> bool:
        """Whether a latent is taken to move with the leads, though holding those still does not show it.

        That is so for a measurement that they enter by definition. And leads that all but tell the groups apart
        `hide` whether a learned latent differs beyond them. Neither holds for an effect that dwarfs theirs.
        """
        if measure := self.measures[latent]:
            entailing = (
                (i, each) for i in leads if (each := self.measures[i]) and each.channel in ("", measure.channel)
            )
            leads = [i for i, each in entailing if measure.quality in ENTAILED.get(each.quality, ())]
        deviations = self.deviations[row]
        return bool((measure or hides) and deviations[latent] <= DWARFS * max(deviations[leads], default=0))

    def _moves_shares(self, row: int, cause: list[Finding], shares: list[Finding]) -> bool:
        """Whether a plain difference accounts for the shares: the kinds are its slices, or its two classes."""
        leads = self.latents[:, places := [i for each in cause for i in each.latents]]
        if self.has_gaps:  # and so the kinds are all but the groups
            is_plain = cause[0].about in (SIZE, BRIGHTNESS, CONTRAST) and abs(cause[0].effect or 0) >= SLIGHT
            return bool(is_plain and self.deviations[row, places].max() >= DIVIDING)
        members = self.members[:, [max(shares, key=lambda each: abs(each.effect or 0)).kind or 0]]
        rest = held_still(members, bending(leads), self.plan)
        before, after = (self._fitted(each[:, 0]).effect[row, 0] for each in (members, rest))
        return bool(after / before < 1 / 2 or is_entangled(leads, self.plan, row))

    def _shares(self, row: int, kinds: np.ndarray) -> list[Finding]:
        """The kinds that gain come first. Of two kinds, the other goes without saying."""
        found, columns = self.effects, self.count + kinds
        columns = columns[np.argsort(-found.effect[row, columns])][: 1 if self.members.shape[1] == 2 else None]
        findings = []
        for i in columns.tolist():
            effect, low, high = np.clip(found.interval(row, i, 100), -100, 100).tolist()
            findings.append(
                Finding(KINDS, effect, low, high, POINTS, float(self.corrected[row, i]), kind=i - self.count)
            )
        return findings

    def _plain(self, row: int, leads: list[int], tells_split: bool) -> list[Finding]:
        """Return the amounts of one quality, the largest first. What is wider and taller alike is larger."""
        found, unit = {each.does: (i, each) for i in leads if (each := self.measures[i])}, np.eye(self.count)
        if {"stretch_x", "stretch_y"} <= found.keys():
            logs = {does: unit[i] * (each.step or 1) for does, (i, each) in found.items()}
            if not self._fitted(self.values(row) @ (logs["stretch_x"] - logs["stretch_y"])).p[row, 0] < ALPHA:
                size = (logs["stretch_x"] + logs["stretch_y"]) / 2 + logs.get("zoom", 0)
                return [self._measured(row, Measure("zoom", PER_CENT, 1.0), size, tells_split)]
        amounts = (self._measured(row, each, unit[i], tells_split) for i, each in found.values())
        return sorted(amounts, key=lambda each: -abs(each.effect or 0))

    def _measured(self, row: int, measure: Measure, weights: np.ndarray, tells_split: bool) -> Finding:
        """Return the overall amount of a weighted sum of latents. That within kinds is added where it says more."""
        values, latents = self.latents @ weights, np.flatnonzero(weights).tolist()
        effect, low, high = self._amount(row, measure, values)
        column = f"{wording(measure.does).noun} ({'%' if measure.unit == PER_CENT else measure.unit})"
        base = self._base(values, self._fitted(values).effect[:, 0])
        self.item_values[column] = values
        self.scores[column] = measure.from_base(group_means(values[:, None], self.plan.dots)[:, 0] - base, base)
        p = float(self.corrected[row, latents].min())
        finding = Finding(measure.quality, effect, low, high, measure.unit, p, measure.does, None, latents, [], column)
        finding.of_image = measure.of_image
        if self.is_within[row] and (tells_split or low * high <= 0):
            finding.within_kinds = self._amount(row, measure, self.in_kinds @ weights)
        return finding

    def _amount(self, row: int, measure: Measure, values: np.ndarray) -> list[float]:
        """Return the effect and the ends of its interval, in the measure's unit."""
        found = self._fitted(values)
        effect, base = float(found.effect[row, 0]), self._base(values, found.effect[:, 0])
        return measure.with_interval(effect, float(found.high[row, 0]) - effect, base)

    def _direction(self, row: int, values: np.ndarray, effects: np.ndarray) -> tuple[str, tuple[float, float, float]]:
        """The line from the reference's mean to the group's, with each latent in its own standard deviations."""
        score = values @ (effects / item_spread(values, self.plan) ** 2)
        score = score / item_spread(score[:, None], self.plan)
        found, column = self._fitted(score), f"direction {len(self.directions) + 1} ({DEVIATIONS})"
        self.directions[column] = score = score - self._base(score, found.effect[:, 0])
        self.scores[column] = group_means(score[:, None], self.plan.dots)[:, 0]
        return column, found.interval(row, 0)

    def _fitted(self, values: np.ndarray) -> Effects:
        return LinearFit(values[:, None], self.plan).effects()

    def _base(self, values: np.ndarray, effects: np.ndarray) -> float:
        """The mean that all the items would have as the reference."""
        return float(values.mean() - self.plan.coding[self.plan.group[self.plan.part]].mean(0) @ np.nan_to_num(effects))

    def comes_close(self, row: int) -> list[str]:
        """The shares, and the first plain quality, if only the correction keeps them from being a finding."""
        is_close, is_sure = self.effects.q[row] < ALPHA, self.corrected[row] < ALPHA
        plain = [(i, wording(each.does)) for i, each in enumerate(self.measures) if each]
        close = [] if any(is_sure[i] for i, _ in plain) else [words for i, words in plain if is_close[i]]
        nouns = [words.noun for words in sorted(close, key=lambda words: QUALITIES.index(words.quality))[:1]]
        return nouns + ["the kinds' shares"] * bool(is_close[self.count :].any() and not is_sure[self.count :].any())

    def could_miss(self, row: int) -> list[tuple[str, float, str]]:
        """What, how much and in which unit: the differences that this design finds four times in five."""
        found, law = self.effects, scipy.stats.t(self.effects.freedom[row])
        least = (law.isf(ALPHA / 2 / self.factors) + law.ppf(POWER)) * found.error[row]
        least[np.isnan(found.p[row])] = np.nan
        plain: dict[str, tuple[str, float, str]] = {}
        for i, measure in enumerate(self.measures):
            if measure and np.isfinite(least[i]):
                words, base = wording(measure.does), self._base(self.values(row)[:, i], found.effect[:, i])
                amount = abs(float(measure.from_base(least[i], abs(base))))
                plain.setdefault(words.quality, (words.noun, amount, measure.unit))
        missed = [plain[name] for name in QUALITIES if name in plain][:2]
        if np.isfinite(shares := least[self.count :]).any():
            missed.append(("the share of a kind", min(100.0, 100 * float(np.nanmax(shares))), POINTS))
        others = (least[: self.count] / self.spreads[row])[[each is None for each in self.measures]]
        if np.isfinite(others).any():
            missed.append(("a typical latent", float(np.nanmedian(others)), DEVIATIONS))
        return missed
