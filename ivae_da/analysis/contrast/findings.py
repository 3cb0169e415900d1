"""From many tests to a few findings, one for each cause.

One cause, such as larger cells, moves many latents. So the latents that differ clearly are explained in three steps:

1. Each plain quality that differs is a cause, in the order of `QUALITIES`. Its own latents are the *leads*. It takes
   *along* every other latent whose difference goes away when the leads are held still.
2. All the kinds' shares that differ are one cause, unless a plain quality accounts for them.
3. The latents that are left are one cause, which is told as a direction among them.
"""

from dataclasses import dataclass, field

import numpy as np

from ivae_da.analysis.contrast.design import Design, group_means
from ivae_da.analysis.contrast.holding import held_still, is_entangled, with_hinges
from ivae_da.analysis.contrast.measures import DEVIATIONS, PER_CENT, POINTS, Measure
from ivae_da.analysis.contrast.qualities import BRIGHTNESS, CONTRAST, ENTAILED, QUALITIES, SIZE, wording
from ivae_da.analysis.contrast.screening import Screen
from ivae_da.analysis.contrast.testing import ALPHA, Effects, LinearFit, item_spread

# What a finding is about, if it is no plain quality.
KINDS = "kinds"  # the share of a kind
DIRECTION = "direction"  # a direction among the latents that nothing else explains
MANY = "many"  # many latents, each of which differs too slightly to show alone

# A latent is explained if under this share of its effect is left once the leads are held still. Some of it always is
# left, since the leads are read with noise.
REMAINING_SHARE = 0.3
# A learned latent, or the contrast in the leads' channel, follows the leads only roughly. It is also explained if what
# is left is under this share of the leads' own effect, both in standard deviations. The price is that a second cause
# which is that much smaller is only listed among the latents that the first may account for.
SIDE_EFFECT_SHARE = 0.5
# An effect of over this many times that of the leads, in standard deviations, is never assumed to follow from them.
DWARFING_RATIO = 2.0
# From this many standard deviations on, a plain difference alone can divide the items into two kinds.
DIVIDING_EFFECT = 1.5
# Where slices of a continuum change their shares, a plain quality accounts for that if under this share is left.
REMAINING_SHARE_OF_SLICES = 0.5
# A plain amount under this many per cent is too slight to account for the kinds' shares, or to be told before them.
SLIGHT_PER_CENT = 1.0
# A further test that is made only when the first ones have found nothing needs this smaller p.
SECOND_CHANCE_P = 0.01
# The share of the items at each end of a lead that is left out when slopes on it are fitted. They may be damaged.
TRIMMED_SHARE = 0.02


@dataclass
class Finding:
    """One amount by which a group differs from the reference.

    Attributes:
        about: A plain quality such as "size"; "kinds" for a kind's share; "direction" for a direction among the other
            latents; or "many" for many latents that each differ too slightly to be named.
        effect: The difference in `unit`, with its 95% interval from `low` to `high`. "many" has none.
        p: The p, corrected for all the tests.
        does: What a plain latent measures. For a direction among vectors, it says how their columns change.
        kind: The kind whose share differs.
        latents: The latents that give the amount. In a finished contrast they count from 1.
        along: The other latents that differ, and that this finding may account for. They count in the same way.
        column: The column of the table of units that holds each unit's value.
        group: The name of the group that differs.
        number: The number of the cause, from 1. Findings that share it are told as one.
        within_kinds: The effect and its interval within kinds, if those are told beside the overall ones.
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


Cause = list[Finding]  # findings that are told as one, such as the brightness in each of three channels


def magnitude(finding: Finding) -> float:
    """Return the absolute effect of a finding, or 0 if it has none."""
    return abs(finding.effect or 0)


class Search(Screen):
    """A screen that goes on to explain its clear differences by a few causes. It takes the same arguments.

    Attributes:
        item_values: The latents (items,) behind each plain finding so far, by the finding's `column`.
        directions: The place (items,) of each item along each direction so far, by the finding's `column`.
        scores: The columns that those findings add to the table of units, in the findings' own units.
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
        super().__init__(latents, members, design, measures, tested, has_gaps, alpha)
        self.item_values: dict[str, np.ndarray] = {}
        self.directions: dict[str, np.ndarray] = {}
        self.scores: dict[str, np.ndarray] = {}

    def findings(self, groups: list[str], overall_p: float) -> list[Finding]:
        """Return the findings of all comparisons, given the name of each one's group. Their latents count from 0.

        If nothing differs clearly, a small `overall_p` still gives one finding, which has no amount.
        """
        causes = [(group, cause) for comparison, group in enumerate(groups) for cause in self._causes(comparison)]
        has_tested_latents = np.isfinite(self.effects.p[:, : self.latent_count]).any()
        if not causes and overall_p <= SECOND_CHANCE_P and has_tested_latents:
            strongest = int(np.nansum(np.square(self.effects.effect / self.effects.error), 1).argmax())
            causes = [(groups[strongest], [self._diffuse_finding(strongest, overall_p)])]
        findings = []
        for number, (group, cause) in enumerate(causes, 1):
            for finding in cause:
                finding.number = number
                finding.group = group
                findings.append(finding)
        return findings

    def _causes(self, comparison: int) -> list[Cause]:
        """Return the causes of one comparison: the plain qualities, then the kinds' shares, and then a direction."""
        clear = np.flatnonzero(self.corrected[comparison] < ALPHA)
        unexplained = clear[clear < self.latent_count].tolist()
        shares = self._share_findings(comparison, clear[clear >= self.latent_count])

        # What differs overall but not within kinds is explained by the shares.
        amounts_from_shares: Cause = []
        if shares and self.is_within[comparison]:
            shares[0].along = [latent for latent in unexplained if self._is_gone_within_kinds(comparison, latent)]
            unexplained = _without(unexplained, shares[0].along)
            amounts_from_shares = self._take_overall_amounts(comparison, shares[0])

        causes, unexplained, adjusted = self._plain_causes(comparison, unexplained, shares_differ=bool(shares))

        # If the groups were not compared within kinds, a plain quality may in turn be what has moved the shares.
        if shares and not self.is_within[comparison]:
            mover = next((cause[0] for cause in causes if self._moves_shares(comparison, cause, shares)), None)
            if mover is None:  # whatever else tells the kinds apart goes with them
                shares[0].along += unexplained
                unexplained = []
            else:
                mover.moves_shares = True
                shares = []
                if self.has_gaps:
                    mover.along += unexplained
                    unexplained = []

        if shares:
            causes.append(amounts_from_shares + shares)
        if unexplained:
            causes.append([self._direction_finding(comparison, unexplained, adjusted)])
        return causes

    # The plain qualities.

    def _plain_causes(
        self, comparison: int, unexplained: list[int], shares_differ: bool
    ) -> tuple[list[Cause], list[int], np.ndarray]:
        """Find a cause for each plain quality among the `unexplained` latents.

        Return the causes, the latents that are still unexplained, and the values (items, latents) of all latents with
        those causes held still.
        """
        values = self.compared_values(comparison)
        edge_shifts = self._mere_edge_shifts(comparison, unexplained)
        unexplained = _without(unexplained, edge_shifts)
        # A long object reaches further than a round one of its area. So its shape is held still too, as far as the
        # groups are alike in it.
        alike_shapes = [
            latent
            for latent, measure in self.plain.items()
            if measure.is_of_outline and self.corrected[comparison, latent] >= ALPHA
        ]
        causes: list[Cause] = []
        held: list[int] = []
        adjusted = values
        for quality in QUALITIES:
            leads = self._of_quality(quality, unexplained)
            if not leads:
                continue
            others = _without(unexplained, leads)
            entailed = [latent for latent in others if self._is_entailed(comparison, latent, leads)]
            held += leads + entailed
            covariates = np.column_stack([with_hinges(values[:, held]), values[:, alike_shapes]])
            adjusted = held_still(values, covariates, self.design, TRIMMED_SHARE)
            is_explained = self._is_explained(comparison, adjusted, leads)
            is_explained[entailed] = True
            if is_entangled(values[:, held], self.design, comparison):
                # The leads all but tell the groups apart, which hides whether a learned latent differs beyond them.
                for latent in others:
                    if latent not in self.plain and self._may_follow(comparison, latent, leads):
                        is_explained[latent] = True
            cause = self._plain_findings(comparison, leads, shares_differ)
            cause[0].along = [latent for latent in others if is_explained[latent]]
            causes.append(cause)
            unexplained = _without(others, cause[0].along)
        if edge_shifts:
            causes[-1][0].along += edge_shifts
        return causes, unexplained, adjusted

    def _of_quality(self, quality: str, latents: list[int]) -> list[int]:
        """Return those of the latents that measure this quality."""
        return [latent for latent in latents if latent in self.plain and self.plain[latent].quality == quality]

    def _mere_edge_shifts(self, comparison: int, latents: list[int]) -> list[int]:
        """Return the latents whose change of outline is so slight that a larger plain difference may have caused it.

        Another brightness, or other neighbours, can move the edge that is found without any change in the object.
        """
        values = self.compared_values(comparison)
        slight = []
        edge_movers = []
        for latent in latents:
            measure = self.plain.get(latent)
            if measure is None:
                continue
            if measure.is_of_outline:
                effect, _, _ = self._amount(comparison, measure, values[:, latent])
                if abs(effect) < measure.edge_tolerance:
                    slight.append(latent)
            elif measure.quality not in ENTAILED[SIZE]:
                edge_movers.append(latent)
        effect_sizes = self.effect_sizes[comparison]
        largest = max(effect_sizes[edge_movers], default=0)
        return [latent for latent in slight if effect_sizes[latent] < largest]

    def _is_entailed(self, comparison: int, latent: int, leads: list[int]) -> bool:
        """Return whether a latent is a measurement that the leads enter by definition, as the size enters a total.

        A lead that belongs to one channel entails nothing in another.
        """
        measure = self.plain.get(latent)
        if measure is None:
            return False
        entailing = [
            lead
            for lead in leads
            if self.plain[lead].channel in ("", measure.channel)
            and measure.quality in ENTAILED.get(self.plain[lead].quality, ())
        ]
        return self._may_follow(comparison, latent, entailing)

    def _may_follow(self, comparison: int, latent: int, leads: list[int]) -> bool:
        """Return whether the effect on a latent is small enough to follow from those on the leads."""
        effect_sizes = self.effect_sizes[comparison]
        return bool(effect_sizes[latent] <= DWARFING_RATIO * max(effect_sizes[leads], default=0))

    def _is_explained(self, comparison: int, adjusted: np.ndarray, leads: list[int]) -> np.ndarray:
        """Return for each latent whether little of its effect, or nothing significant, is left in `adjusted`."""
        before = self.effects.effect[comparison, : self.latent_count]
        after = LinearFit(adjusted, self.design).effects()
        remaining = after.effect[comparison] * np.sign(before)

        lead_channels = {self.plain[lead].channel for lead in leads}
        follows_roughly = np.ones(self.latent_count, bool)
        for latent, measure in self.plain.items():
            shares_a_channel = "" in lead_channels or measure.channel in lead_channels
            follows_roughly[latent] = measure.quality == CONTRAST and shares_a_channel
        side_effect = SIDE_EFFECT_SHARE * self.effect_sizes[comparison, leads].max() * self.spreads[comparison]

        is_little = remaining < np.maximum(REMAINING_SHARE * np.abs(before), np.where(follows_roughly, side_effect, 0))
        is_still_clear = after.p[comparison] * self.bonferroni[: self.latent_count] < ALPHA
        return is_little | ~is_still_clear

    def _plain_findings(self, comparison: int, leads: list[int], shares_differ: bool) -> Cause:
        """Return a finding for each lead of one quality, the largest first. Wider and taller alike is "larger"."""
        latent_of = {self.plain[lead].does: lead for lead in leads}
        one_hot = np.eye(self.latent_count)
        if "stretch_x" in latent_of and "stretch_y" in latent_of:
            # These weights turn the latents into the logarithm of each factor.
            logs = {does: one_hot[lead] * (self.plain[lead].step or 1) for does, lead in latent_of.items()}
            aspect = self.compared_values(comparison) @ (logs["stretch_x"] - logs["stretch_y"])
            aspect_differs = self._effects_on(aspect).p[comparison, 0] < ALPHA
            if not aspect_differs:
                size = (logs["stretch_x"] + logs["stretch_y"]) / 2 + logs.get("zoom", 0)
                return [self._plain_finding(comparison, Measure("zoom", PER_CENT, 1.0), size, shares_differ)]
        findings = [
            self._plain_finding(comparison, self.plain[lead], one_hot[lead], shares_differ)
            for lead in latent_of.values()
        ]
        return sorted(findings, key=magnitude, reverse=True)

    def _plain_finding(self, comparison: int, measure: Measure, weights: np.ndarray, shares_differ: bool) -> Finding:
        """Return the overall amount of a sum of the latents with these `weights` (latents,), and record its column.

        The amount within kinds is added where it says more: if the shares differ, or the overall amount is unclear.
        """
        values = self.latents @ weights
        latents = np.flatnonzero(weights).tolist()
        column = f"{wording(measure.does).noun} ({'%' if measure.unit == PER_CENT else measure.unit})"
        base = self.reference_mean(values, self._effects_on(values).effect[:, 0])
        self.item_values[column] = values
        self.scores[column] = measure.in_unit(self._unit_means(values) - base, base)

        effect, low, high = self._amount(comparison, measure, values)
        is_unclear = low * high <= 0
        within_kinds = None
        if self.is_within[comparison] and (shares_differ or is_unclear):
            within_kinds = self._amount(comparison, measure, self.within_kinds @ weights)
        return Finding(
            measure.quality,
            effect,
            low,
            high,
            measure.unit,
            p=float(self.corrected[comparison, latents].min()),
            does=measure.does,
            latents=latents,
            column=column,
            within_kinds=within_kinds,
            of_image=measure.of_image,
        )

    def _amount(self, comparison: int, measure: Measure, values: np.ndarray) -> list[float]:
        """Return the effect on `values` (items,) and the ends of its interval, in the measure's unit."""
        effects = self._effects_on(values)
        effect, _, high = effects.interval(comparison, 0)
        return measure.with_interval(effect, high - effect, self.reference_mean(values, effects.effect[:, 0]))

    # The kinds' shares.

    def _share_findings(self, comparison: int, columns: np.ndarray) -> Cause:
        """Return a finding for each of these columns of shares, with the kind that gains most first."""
        columns = columns[np.argsort(-self.effects.effect[comparison, columns])]
        if self.kind_count == 2:
            columns = columns[:1]  # the other share goes without saying
        findings = []
        for column in columns.tolist():
            effect, low, high = np.clip(self.effects.interval(comparison, column, 100), -100, 100).tolist()
            p = float(self.corrected[comparison, column])
            findings.append(Finding(KINDS, effect, low, high, POINTS, p, kind=column - self.latent_count))
        return findings

    def _is_gone_within_kinds(self, comparison: int, latent: int) -> bool:
        """Return whether little of a latent's overall effect, or nothing significant, is left within kinds."""
        is_clear = self.effects.p[comparison, latent] * self.bonferroni[latent] < ALPHA
        if not is_clear:
            return True
        remaining = self.effects.effect[comparison, latent] / self.overall.effect[comparison, latent]
        return 0 <= remaining < REMAINING_SHARE

    def _take_overall_amounts(self, comparison: int, share: Finding) -> Cause:
        """Take the size, or else the brightness, out of `share.along`, and return it to be told before the shares."""
        for quality in (SIZE, BRIGHTNESS):
            leads = self._of_quality(quality, share.along)
            if not leads:
                continue
            amounts = self._plain_findings(comparison, leads, shares_differ=True)
            if magnitude(amounts[0]) >= SLIGHT_PER_CENT:
                share.along = _without(share.along, leads)
                return amounts
        return []

    def _moves_shares(self, comparison: int, cause: Cause, shares: Cause) -> bool:
        """Return whether a plain cause accounts for the shares, since the kinds are its two classes or its slices."""
        leads = [latent for finding in cause for latent in finding.latents]
        if self.has_gaps:  # the groups were still not compared within kinds, so the kinds are all but the groups
            can_divide = cause[0].about in (SIZE, BRIGHTNESS, CONTRAST) and magnitude(cause[0]) >= SLIGHT_PER_CENT
            return bool(can_divide and self.effect_sizes[comparison, leads].max() >= DIVIDING_EFFECT)
        members = self.members[:, [max(shares, key=magnitude).kind or 0]]
        adjusted = held_still(members, with_hinges(self.latents[:, leads]), self.design)
        before = self._effects_on(members[:, 0]).effect[comparison, 0]
        after = self._effects_on(adjusted[:, 0]).effect[comparison, 0]
        if after / before < REMAINING_SHARE_OF_SLICES:
            return True
        return is_entangled(self.latents[:, leads], self.design, comparison)

    # Directions.

    def _direction_finding(self, comparison: int, latents: list[int], values: np.ndarray) -> Finding:
        """Return one finding for the latents that nothing else explains. `values` is (items, all latents)."""
        column, (effect, low, high) = self._add_direction(comparison, latents, values)
        p = float(self.corrected[comparison, latents].min())
        return Finding(DIRECTION, effect, low, high, DEVIATIONS, p, latents=latents, column=column)

    def _diffuse_finding(self, comparison: int, overall_p: float) -> Finding:
        """Return the finding that all the tested latents together differ. It has a direction, but no amount."""
        latents = np.flatnonzero(self.tested[: self.latent_count]).tolist()
        column, _ = self._add_direction(comparison, latents, self.compared_values(comparison))
        return Finding(MANY, None, None, None, DEVIATIONS, overall_p, column=column)

    def _add_direction(
        self, comparison: int, latents: list[int], values: np.ndarray
    ) -> tuple[str, tuple[float, float, float]]:
        """Record each item's place on the line from the reference's mean to the group's, among these latents.

        Each latent counts in its own standard deviations. Return the name of the new column, and the effect along the
        line with its interval. That effect lies a little high, since the line was chosen in the same data.
        """
        values = values[:, latents]
        places = values @ (self.effects.effect[comparison, latents] / item_spread(values, self.design) ** 2)
        places = places / item_spread(places[:, None], self.design)
        effects = self._effects_on(places)
        places = places - self.reference_mean(places, effects.effect[:, 0])
        column = f"direction {len(self.directions) + 1} ({DEVIATIONS})"
        self.directions[column] = places
        self.scores[column] = self._unit_means(places)
        return column, effects.interval(comparison, 0)

    # What all three steps use.

    def _effects_on(self, values: np.ndarray) -> Effects:
        """Test one column of `values` (items,). The result's arrays are shaped (comparisons, 1)."""
        return LinearFit(values[:, None], self.design).effects()

    def _unit_means(self, values: np.ndarray) -> np.ndarray:
        """Return the mean of `values` (items,) in each row of the table of units."""
        return group_means(values[:, None], self.design.unit_table_row)[:, 0]


def _without(latents: list[int], dropped: list[int]) -> list[int]:
    return [latent for latent in latents if latent not in dropped]
