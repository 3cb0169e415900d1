"""A contrast in a few sentences, and the caption of its figure."""

import math
import re
from dataclasses import replace
from itertools import chain, groupby

import numpy as np

from ivae_da.analysis.contrast.findings import DIRECTION, KINDS, MANY, Cause, Finding, magnitude
from ivae_da.analysis.contrast.measures import PER_CENT
from ivae_da.analysis.contrast.nouns import count_in_words, noun_of
from ivae_da.analysis.contrast.qualities import SIZE, channel_of, wording
from ivae_da.analysis.contrast.record import Compared
from ivae_da.analysis.contrast.testing import ALPHA
from ivae_da.analysis.contrast.trends import LINE, NO_TREND, PLATEAU, STEPS
from ivae_da.errors import in_prose

BRIEF = 4  # the most paragraphs that a caption or a first screen can hold
MOST_AMOUNTS = 3  # the most channels or kinds whose amounts are given for one cause
MOST_NAMED_LATENTS = 2  # more latents that move along with a finding are only counted
# Two groups' shares are quoted only if their difference is within this many points of the effect. The effect can be
# another, since it weighs the units and allows for the batches.
AGREEING_POINTS = 2.0
TREND_SENTENCES = {
    LINE: "A straight line in {by} describes {what}.",
    STEPS: "Even steps from each value of {by} to the next describe {what}.",
    PLATEAU: "All values of {by} above the lowest act alike on {what}, as when a dose saturates.",
    NO_TREND: "No trend in {by} describes {what}, so take each group on its own.",
}


def sentences(contrast: Compared) -> list[str]:
    """Tell a contrast in paragraphs.

    Each group with findings gets one. Then come the groups without, any trends, what --ignore erased, and the design.
    """
    paragraphs = [
        _group_paragraph(contrast, group, list(findings))
        for group, findings in groupby(contrast.findings, lambda finding: finding.group)
    ]
    trends = [TREND_SENTENCES[trend].format(by=contrast.by, what=what) for what, trend in contrast.trends.items()]
    paragraphs += [
        _no_findings_paragraph(contrast),
        " ".join(trends),
        contrast.erased,
        f"{_design_paragraph(contrast)} {contrast.unmeasured}".strip(),
    ]
    return [paragraph for paragraph in paragraphs if paragraph]


# Names and numbers.


def units_of(contrast: Compared, count: int) -> str:
    """Count units in words, as in "12 wells", or "300 cells" if every item is a unit."""
    return count_in_words(count, contrast.unit) if contrast.unit else f"{count:,} {contrast.noun}"


def group_name(contrast: Compared, level: str) -> str:
    """Return a group's name for a sentence. A bare number or letter gets its column's name in front: "dose 10"."""
    has_word = re.search(r"[^\W\d_]{2}", level.replace(" to ", ""))
    return level if has_word else f"{contrast.by} {level}"


def names_of(contrast: Compared, latents: list[int]) -> list[str]:
    """Return the names of these latents, which count from 1."""
    names = {record["latent"]: record["name"] for record in contrast.effects}
    return [names[latent] for latent in latents]


def amount(value: float, unit: str, scale: float | None = None) -> str:
    """Write a value with its unit, and with just enough decimals to show a number of the size of `scale`.

    By default the scale is the value itself.
    """
    scale = abs(value if scale is None else scale)
    if scale >= 3:
        decimals = 0
    elif scale >= 0.3:
        decimals = 1
    else:
        decimals = 2
    rounded = round(value, decimals) + 0  # adding 0 turns -0.0 into 0.0
    suffix = "%" if unit == PER_CENT else f" {unit}"
    return f"{rounded:,.{decimals}f}{suffix}".strip()


def _size_and_interval(finding: Finding) -> tuple[str, str]:
    """Write a finding's size and its interval. Both count in the effect's direction, so "smaller" takes no minus."""
    assert finding.effect is not None and finding.low is not None and finding.high is not None
    sign = math.copysign(1, finding.effect)
    low, high = sorted([sign * finding.low, sign * finding.high])
    scale = min(abs(finding.effect), high - low)
    short_unit = PER_CENT if finding.unit == PER_CENT else ""  # a unit in words is not repeated
    interval = f"{amount(low, short_unit, scale)} to {amount(high, short_unit, scale)}"
    return amount(abs(finding.effect), finding.unit, scale), interval


def in_brief(finding: Finding) -> str:
    """Write a finding's numbers for the title of a panel, as in "+9 (5 to 13)"."""
    if finding.effect is None or finding.low is None or finding.high is None:
        return f"p = {finding.p:.2g}"
    scale = min(abs(finding.effect), finding.high - finding.low)
    effect, low, high = (amount(value, "", scale) for value in (finding.effect, finding.low, finding.high))
    sign = "+" if finding.effect > 0 else ""
    return f"{sign}{effect} ({low} to {high})"


# The groups that differ.


def _group_paragraph(contrast: Compared, group: str, findings: list[Finding]) -> str:
    """Tell how one group differs: the overall amounts, then the kinds' shares, and then what differs within a kind."""
    opening = f"Compared with {group_name(contrast, contrast.levels[0])}, "
    if contrast.only and group in contrast.within and findings[0].about in (DIRECTION, MANY):
        opening += "kind for kind, "
    subject = f"{contrast.noun} with {group_name(contrast, group)}"
    within_kinds = _within_kinds_sentences(contrast, findings)

    told: list[str] = []
    link = "Apart from that"
    for (_, is_of_shares), members in groupby(findings, lambda finding: (finding.number, finding.about == KINDS)):
        cause = list(members)
        if is_of_shares:
            told += _share_sentences(contrast, cause, "" if told else opening, subject)
            told += within_kinds
            link = "Within a kind" if group in contrast.within and not within_kinds else "Apart from that"
            continue
        if told:
            start = f"{link}, {_pronoun(contrast, cause)}"
        elif _speaks_of_images(contrast, cause):
            start = f"{opening}the images of {subject}"
        else:
            start = f"{opening}{subject}"
        told.append(f"{start} {_predicate(contrast, cause)}.")
        if cause[0].moves_shares:
            told.append(_moved_share_sentence(contrast, group))
        link = "Apart from that"
    if all(finding.about != KINDS for finding in findings):
        told += within_kinds
    if findings[0].about != MANY:
        told.append(_nothing_else_sentence(contrast, group, findings))
    return " ".join(told)


def _speaks_of_images(contrast: Compared, cause: Cause) -> bool:
    """Return whether a sentence must say that it is about the whole images, and not the objects that they show."""
    return cause[0].of_image and contrast.noun != "images"


def _pronoun(contrast: Compared, cause: Cause) -> str:
    return "their images" if _speaks_of_images(contrast, cause) else "they"


def _within_kinds_sentences(contrast: Compared, findings: list[Finding]) -> list[str]:
    """Tell again, within kinds, the overall amounts that have such a second amount."""
    told = []
    for _, members in groupby(findings, lambda finding: finding.number):
        cause = []
        for finding in members:
            if finding.within_kinds:
                effect, low, high = finding.within_kinds
                cause.append(replace(finding, effect=effect, low=low, high=high))
        if cause:
            told.append(f"Within a kind, {_pronoun(contrast, cause)} {_predicate(contrast, cause)}.")
    return told


def _share_sentences(contrast: Compared, cause: Cause, opening: str, subject: str) -> list[str]:
    """Tell the largest changes of the kinds' shares. `opening` is empty if the paragraph has begun already."""
    told: list[str] = []
    for finding in sorted(cause, key=magnitude, reverse=True)[:MOST_AMOUNTS]:
        assert finding.effect is not None
        quantifier = "more" if finding.effect > 0 else "fewer"
        opens_paragraph = opening and not told
        start = f"{opening}{quantifier} {subject}" if opens_paragraph else f"{quantifier.capitalize()} of them"
        told.append(f"{start} {_share_predicate(contrast, finding)}.")
    if len(cause) > MOST_AMOUNTS:
        told.append(f"The shares of {len(cause) - MOST_AMOUNTS} more kinds differ too.")
    return told


def _share_predicate(contrast: Compared, finding: Finding) -> str:
    """Return the end of a sentence on one share, as in "are hollow: 60% against 20% (...)"."""
    assert finding.kind is not None and finding.effect is not None
    name = contrast.kind_names[finding.kind]
    if name == f"kind {finding.kind}":  # the user has not named it
        name = f"of {name}"
    size, interval = _size_and_interval(finding)
    in_group = 100 * contrast.group_shares[contrast.levels.index(finding.group)][finding.kind]
    in_reference = 100 * contrast.group_shares[0][finding.kind]
    if abs(in_group - in_reference - finding.effect) <= AGREEING_POINTS:
        shares = " against ".join(amount(share, PER_CENT, finding.effect) for share in (in_group, in_reference))
        return f"are {name}: {shares} (95% interval of the difference {interval} points)"
    return f"are {name}, by {size} (95% interval {interval})"


def _moved_share_sentence(contrast: Compared, group: str) -> str:
    """Give the share of the kind that gains most, where a plain finding accounts for the shares."""
    in_group = 100 * np.array(contrast.group_shares[contrast.levels.index(group)])
    in_reference = 100 * np.array(contrast.group_shares[0])
    kind = int((in_group - in_reference).argmax())
    shares = f"{in_group[kind]:.0f}% against {in_reference[kind]:.0f}%"
    return f"With that, the share of {contrast.kind_names[kind]} is {shares}."


def _predicate(contrast: Compared, cause: Cause) -> str:
    """Return the words that follow "they" for a cause that is no share, as in "are 9% larger across (...)"."""
    first = cause[0]
    if first.about in (DIRECTION, MANY):
        return _direction_predicate(contrast, first)
    clauses = [_plain_clause(finding, first) for finding in cause[:MOST_AMOUNTS]]
    if len(cause) > MOST_AMOUNTS:
        clauses.append(f"differ in {len(cause) - MOST_AMOUNTS} more channels")
    return in_prose(clauses)


def _direction_predicate(contrast: Compared, finding: Finding) -> str:
    """Tell a difference along a direction, and how the reader can see what the direction means."""
    if finding.about == MANY:
        clauses = [f"differ slightly in many latents at once (p = {finding.p:.2g}), along one direction"]
    else:
        size, interval = _size_and_interval(finding)
        names = names_of(contrast, finding.latents)
        # A learned latent may not be reproducible, so it is named only if it was tested as a question of its own.
        was_tested_alone = contrast.only or not contrast.is_familywise
        where = names[0] if len(names) == 1 and was_tested_alone else "one direction in the latents"
        clauses = [f"differ by {size} (95% interval {interval}) along {where}"]
    if finding.column in contrast.galleries:
        clauses.append(f"a picture shows {contrast.noun} from both ends of it")
    if finding.does:
        clauses.append(finding.does)
    return "; ".join(clauses)


def _plain_clause(finding: Finding, first: Finding) -> str:
    """Tell one plain amount. A further channel that moves the same way as the `first` needs only its number."""
    assert finding.effect is not None and first.effect is not None
    assert finding.low is not None and finding.high is not None
    words = wording(finding.does)
    if finding.low * finding.high <= 0:
        interval = f"{amount(finding.low, finding.unit)} to {amount(finding.high, finding.unit)}"
        return f"do not differ clearly in {words.noun} (95% interval {interval})"
    size, interval = _size_and_interval(finding)
    channel = channel_of(finding.does)
    if finding is not first and channel and finding.effect * first.effect > 0:
        return f"{size} in {channel}"
    template = words.more if finding.effect > 0 else words.less
    comparison = template.replace("{}", size, 1)  # not `format`, since a channel's name may hold braces
    clause = f"{comparison} (95% interval {interval})"
    if words.noun == SIZE:
        in_area = abs(100 * (1 + finding.effect / 100) ** 2 - 100)
        clause += f", or {amount(in_area, PER_CENT)} in area"
    return clause


def _nothing_else_sentence(contrast: Compared, group: str, findings: list[Finding]) -> str:
    """End a group's paragraph: say that nothing else differs, except the latents that its findings may account for."""
    along = [latent for finding in findings for latent in finding.along]
    if along and not contrast.is_familywise:  # then no cause was held still, so it is unknown what explains them
        return f"So do {len(along)} more latents, which may have the same cause."

    told_within_kinds = any(finding.within_kinds for finding in findings)
    ends_on_shares = group in contrast.within and findings[-1].about == KINDS and not told_within_kinds
    sentence = "Within a kind, nothing else" if ends_on_shares else "Nothing else"
    if contrast.only:
        sentence += " that was tested"
    sentence += " differs clearly"
    if along:
        which = in_prose(names_of(contrast, along)) if len(along) <= MOST_NAMED_LATENTS else f"{len(along)} latents"
        has_several_causes = findings[-1].number > findings[0].number
        sentence += f", except {which}, which {'these' if has_several_causes else 'this'} may account for"
    sentence += "."
    if close := contrast.close.get(group):
        sentence += f" There is a hint of a difference in {in_prose(close)}."
    return sentence


# The groups that do not differ.


def _no_findings_paragraph(contrast: Compared) -> str:
    """Name the groups that were tested and have no finding, and say how large a difference could have been missed."""
    if not contrast.missed:
        return ""
    groups = in_prose([group_name(contrast, group) for group in contrast.missed], "or")
    reference = group_name(contrast, contrast.levels[0])
    if contrast.erased:
        return f"This run cannot tell whether {contrast.noun} with {groups} differ from those with {reference}."
    scope = " in what was tested" if contrast.only else ""
    told = [f"No clear difference was found between {reference} and {groups}{scope}."]
    if missed := _missed_amounts(contrast):
        told.append(f"The design could have missed a difference of up to {in_prose(missed, 'or')}.")
    records = [record for record in contrast.effects + contrast.shares if record["group"] in contrast.missed]
    comes_close = any(record["q"] < ALPHA for record in records)
    if comes_close or (contrast.p < ALPHA and not contrast.findings):
        told.append("There is a hint of one, which a larger experiment could settle.")
    return " ".join(told)


def _missed_amounts(contrast: Compared) -> list[str]:
    """Write the largest amount of each quantity that could have been missed in any group, as in "5% in size"."""
    largest: dict[str, tuple[float, str]] = {}
    for what, size, unit in chain(*contrast.missed.values()):
        if what not in largest or size >= largest[what][0]:
            largest[what] = size, unit
    of_first_group = next(iter(contrast.missed.values()))
    return [f"{amount(*largest[what])} in {what}" for what, _, _ in of_first_group]


# The design.


def _design_paragraph(contrast: Compared) -> str:
    """Say on how many units the groups were tested, and whether the batch could explain a difference."""
    records = contrast.effects + contrast.shares
    estimated = {record["group"] for record in records if not math.isnan(record["effect"])}
    confounded = [group for group in contrast.groups if group not in estimated]
    told = []
    if confounded:
        batch = noun_of(contrast.batch or "")
        groups = in_prose([group_name(contrast, group) for group in confounded], "or")
        reference = group_name(contrast, contrast.levels[0])
        told.append(
            f"The {batch} and the {contrast.by} coincide: no {batch} holds both {reference} and {groups}. So any "
            f"difference between them may be the {batch}'s, and none was tested."
        )
    if len(confounded) == len(contrast.groups):
        return told[0]
    if math.isnan(contrast.p):
        told.append(f"Nothing can be tested on {_unit_counts(contrast)}: one of the groups needs two or more.")
    elif contrast.batch:
        told.append(f"Tested on {_unit_counts(contrast)}, {_within_batches(contrast, contrast.batch)}.")
    else:
        told.append(f"Tested on {_unit_counts(contrast)}.")
        if contrast.findings:
            told.append(_missing_batch_sentence(contrast))
    return " ".join(told)


def _unit_counts(contrast: Compared) -> str:
    """Say how many units were compared, as in "12 wells against 12"."""
    independent = "" if contrast.unit else ", each taken as independent"
    all_units = units_of(contrast, contrast.unit_count)
    if contrast.doses is not None:
        return f"{all_units}{independent}, as a straight line through {len(contrast.levels)} doses"
    if contrast.is_paired:
        return f"{all_units}, each compared with itself"
    in_reference, *in_groups = contrast.group_units
    most = units_of(contrast, max(in_groups))
    if len(in_groups) == 1:
        return f"{most} against {in_reference:,}{independent}"
    span = most if min(in_groups) == max(in_groups) else f"{min(in_groups):,} to {most}"
    return f"{span} in each group, against {in_reference:,}{independent}"


def _within_batches(contrast: Compared, batch: str) -> str:
    """Say within how many batches the groups were compared, as in "within 2 plates"."""
    batch_count, mixed_count = contrast.batches
    clause = f"within {count_in_words(mixed_count or batch_count, batch)}"
    if contrast.findings:
        clause += f", so the {noun_of(batch)} cannot explain it"
    return clause


def _missing_batch_sentence(contrast: Compared) -> str:
    """Warn that a batch which was not allowed for could explain the findings."""
    if not contrast.suspect:
        return f"No plate or day was named, so one that goes with the {contrast.by} could explain it."
    column, coincides = contrast.suspect
    batch = noun_of(column)
    reason = f"Each {batch} holds only one {contrast.by}" if coincides else f"The {batch} was not allowed for"
    return f"{reason}, so the {batch} could explain it."


# The figure.


def caption(contrast: Compared, parts: list[str]) -> str:
    """Write the caption of the composed figure.

    `parts` are those that the figure has, in order, out of "kinds", "shares" or "group shares", "dots" and "ends".
    """
    noun = contrast.noun
    unit = noun_of(contrast.unit) if contrast.unit else f"one of the {noun}"
    dot = f"the mean of one {unit}" if contrast.unit else unit
    if contrast.findings:
        reference = group_name(contrast, contrast.levels[0])
        panels = f"Above a panel stands the difference from {reference}, with its 95% interval."
    else:
        panels = "Each panel shows one latent."
    descriptions = {
        "kinds": f"The kinds of {noun}, found without labels. Each is shown by three typical members.",
        "shares": f"The share of each kind in each {unit}.",
        "group shares": f"The share of each kind for each {contrast.by}.",
        "dots": f"Each dot is {dot}, and each bar the mean of the dots. {panels}",
        "ends": f"Real {noun} from both ends of direction 1.",
    }
    title = f"{noun[0].upper()}{noun[1:]} by {contrast.by}."
    lettered = [f"({letter}) {descriptions[part]}" for letter, part in zip("abcd", parts)]
    paragraphs = sentences(contrast)
    if len(paragraphs) > BRIEF:
        paragraphs = paragraphs[-1:]  # only the design
    return " ".join([title, *lettered, *paragraphs])
