"""From many tests to a few findings: the kinds' shares first, then the latents within kinds, one for each cause."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
import scipy

from ivae_da.analysis.contrast.design import Design, group_means, numbered, within
from ivae_da.analysis.contrast.measures import (
    DEVIATIONS,
    ENTAILED,
    PER_CENT,
    POINTS,
    QUALITIES,
    Measure,
    wording,
)
from ivae_da.analysis.contrast.testing import ALPHA, Effects, LinearFit, item_spread

KINDS, DIRECTION, MANY = "kinds", "direction", "many"
LEFT = 0.3  # of an effect, which may remain of one that is wholly explained, since what explains it is read with noise
ENTANGLED = 0.7  # of a group's variance, beyond which what explains it cannot be held still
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


def held_still(values: np.ndarray, covariates: np.ndarray, plan: Design, trim: float = 0.0) -> np.ndarray:
    """As if all items had the same covariates. The slopes come from within units, where the treatment cannot act.

    The share `trim` of the items at each end of a covariate has no say in them, since those may be damaged.
    """
    has_units = len(plan.part) >= 2 * len(plan.unit)
    cells = plan.part if has_units else numbered(plan.group, plan.batch)[plan.part]
    low, high = np.quantile(centred := within(covariates, cells), [trim, 1 - trim], 0)
    rows = ((low <= centred) & (centred <= high)).all(1)
    x, y = (within(each[rows], cells[rows]) for each in (covariates, values))
    slopes = np.linalg.lstsq(x, y, rcond=1e-9)[0]
    return values - (covariates - covariates.mean(0)) @ slopes


def is_entangled(covariates: np.ndarray, plan: Design, row: int) -> bool:
    """Whether they nearly tell this comparison's group from the reference."""
    group = plan.group[plan.part]
    chosen = np.isin(group, (0, row + 1)) | (plan.doses is not None)
    both = within(np.column_stack([plan.coding[group, row], covariates])[chosen], plan.batch[plan.part][chosen])
    left = both[:, 0] - both[:, 1:] @ np.linalg.lstsq(both[:, 1:], both[:, 0], rcond=1e-9)[0]
    return bool(left @ left < (1 - ENTANGLED) * both[:, 0] @ both[:, 0])


class Search:
    """Tests the columns of `latents` and of `members`, which says each item's kind, as far as they are `tested`.

    Attributes:
        is_within: For each comparison, whether its groups share enough of their kinds to be compared within them.
        effects: Of the latents in their own units, and then of the shares.
        corrected: Each p by Bonferroni's rule. The shares, the plain latents and the others get equal parts of ALPHA.
        scores: The units' values for the findings so far, by their column; `directions` has the items' own.
    """

    def __init__(
        self, latents: np.ndarray, members: np.ndarray, plan: Design, measures: list[Measure | None], tested: np.ndarray
    ) -> None:
        self.plan, self.measures, self.tested, self.members = plan, measures, tested, members
        self.latents, self.in_kinds = latents, held_still(latents, members, plan)
        self.count, kinds, rows = latents.shape[1], members.shape[1], range(plan.coding.shape[1])
        self.is_within = [bool(kinds) and not is_entangled(members, plan, row) for row in rows]
        both = LinearFit(np.column_stack([latents, self.in_kinds, members]), plan, kinds).effects()
        self.raw = both.effect[:, : self.count]
        columns = np.arange(self.count + kinds) + self.count
        is_raw = ~np.c_[self.is_within] & (columns < 2 * self.count)
        self.effects = both.picked(columns - self.count * is_raw)
        self.effects.p[:, ~tested] = np.nan
        family = np.array([int(each is None) for each in measures] + [2] * kinds, int)
        tests = np.bincount(np.tile(family, (len(rows), 1))[np.isfinite(self.effects.p)], minlength=3)
        tests[2] //= 1 + (kinds == 2)  # two shares mirror each other
        self.factors = (tests * np.count_nonzero(tests)).clip(1)[family]
        self.corrected = (self.effects.p * self.factors).clip(max=1)
        self.scores: dict[str, np.ndarray] = {}
        self.directions: dict[str, np.ndarray] = {}

    @property
    def tested_shares(self) -> int:
        return int(self.tested[self.count :].sum())

    def values(self, row: int) -> np.ndarray:
        return self.in_kinds if self.is_within[row] else self.latents

    def spreads(self) -> np.ndarray:
        """For each comparison and latent, the standard deviation of the items as they were compared."""
        raw, in_kinds = (item_spread(each, self.plan) for each in (self.latents, self.in_kinds))
        return np.where(np.c_[self.is_within], in_kinds, raw)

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

    def _causes(self, row: int) -> Iterator[list[Finding]]:
        """Each in turn takes the latents that it explains out of those that are left.

        One that all but tells the groups apart hides whether a learned latent differs beyond it, and takes those too.
        """
        sure, effect = self.corrected[row] < ALPHA, self.effects.effect[row]
        left, values = np.flatnonzero(sure[: self.count]).tolist(), self.values(row)
        quality = [each and wording(each.does).quality for each in self.measures]
        if shares := self._shares(row, np.flatnonzero(sure[self.count :])):
            if self.is_within[row]:
                shares[0].along = [i for i in left if 0 <= effect[i] / self.raw[row, i] < LEFT]
            else:
                shares[0].along = [i for i in left if not quality[i]]
            left = [i for i in left if i not in shares[0].along]
            yield shares
        held, rest = list[int](), values
        for name in QUALITIES:
            if not (leads := [i for i in left if quality[i] == name]):
                continue
            held, others = held + leads, [i for i in left if i not in leads]
            rest = held_still(values, values[:, held], self.plan, TRIM)
            hides = is_entangled(values[:, held], self.plan, row)
            after, cause = LinearFit(rest, self.plan).effects(), self._plain(row, leads)
            left = [
                i
                for i in others
                if after.p[row, i] * self.factors[i] < ALPHA
                and after.effect[row, i] / effect[i] >= LEFT
                and quality[i] not in ENTAILED.get(name, ())
                and (quality[i] or not hides)
            ]
            cause[0].along = [i for i in others if i not in left]
            yield cause
        if left:
            column, amounts = self._direction(row, rest[:, left], effect[left])
            p = float(self.corrected[row, left].min())
            yield [Finding(DIRECTION, *amounts, DEVIATIONS, p, latents=left, column=column)]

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

    def _plain(self, row: int, leads: list[int]) -> list[Finding]:
        """What is wider and taller alike is larger."""
        values, found = self.values(row), {each.does: (i, each) for i in leads if (each := self.measures[i])}
        if {"stretch_x", "stretch_y"} <= found.keys():
            logs = {does: values[:, i] * (each.step or 1) for does, (i, each) in found.items()}
            if not self._fitted(logs["stretch_x"] - logs["stretch_y"]).p[row, 0] < ALPHA:
                size = (logs["stretch_x"] + logs["stretch_y"]) / 2 + logs.get("zoom", 0)
                return [self._measured(row, Measure("zoom", PER_CENT, 1.0), size, leads)]
        amounts = (self._measured(row, each, values[:, i], [i]) for i, each in found.values())
        return sorted(amounts, key=lambda each: -abs(each.effect or 0))

    def _measured(self, row: int, measure: Measure, values: np.ndarray, latents: list[int]) -> Finding:
        found, words = self._fitted(values), wording(measure.does)
        effect, base = float(found.effect[row, 0]), self._base(values, found.effect[:, 0])
        effect, low, high = measure.with_interval(effect, float(found.high[row, 0]) - effect, base)
        column = f"{words.noun} ({'%' if measure.unit == PER_CENT else measure.unit})"
        column += ", over all kinds" * (any(self.is_within) and not self.is_within[row])
        means = group_means(values[:, None], self.plan.dots)[:, 0]
        self.scores[column] = measure.from_base(means - base, base)
        p = float(self.corrected[row, latents].min())
        return Finding(words.quality, effect, low, high, measure.unit, p, measure.does, latents=latents, column=column)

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
        others = (least[: self.count] / self.spreads()[row])[[each is None for each in self.measures]]
        if np.isfinite(others).any():
            missed.append(("a typical latent", float(np.nanmedian(others)), DEVIATIONS))
        return missed
