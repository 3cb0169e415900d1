"""A contrast in a few sentences, and the caption of its figure."""

import math
import re
from dataclasses import replace
from itertools import chain, groupby
from typing import Any

import numpy as np

from ivae_da.analysis.contrast.findings import DIRECTION, KINDS, MANY, Finding
from ivae_da.analysis.contrast.measures import PER_CENT, SIZE, wording
from ivae_da.analysis.contrast.nouns import counted, thing
from ivae_da.analysis.contrast.record import Compared
from ivae_da.analysis.contrast.testing import ALPHA
from ivae_da.analysis.contrast.trends import LINE, NO_TREND, PLATEAU, STEPS
from ivae_da.errors import in_prose

BRIEF = 4  # paragraphs, which a caption or a first screen can hold
TOLD = 3  # amounts in one finding
AGREEING = 2.0  # points, by which the plain shares may differ from the effect and still stand for it
TRENDS = {
    LINE: "A straight line in {by} describes {what}.",
    STEPS: "Even steps from each value of {by} to the next describe {what}.",
    PLATEAU: "All values of {by} above the lowest act alike on {what}, as when a dose saturates.",
    NO_TREND: "No trend in {by} describes {what}, so take each group on its own.",
}


def units_of(made: Compared, count: int) -> str:
    return counted(count, made.unit) if made.unit else f"{count:,} {made.noun}"


def called(made: Compared, level: str) -> str:
    """A bare number or letter needs the name of its column."""
    return level if re.search(r"[^\W\d_]{2}", level.replace(" to ", "")) else f"{made.by} {level}"


def amount(value: float, unit: str, scale: float | None = None) -> str:
    """With as many decimals as `scale` needs to have a digit that counts."""
    scale = abs(value if scale is None else scale)
    decimals = 0 if scale >= 3 else 1 if scale >= 0.3 else 2
    return f"{round(value, decimals) + 0:,.{decimals}f}{'%' if unit == PER_CENT else f' {unit}'}".strip()


def size_and_interval(finding: Finding) -> tuple[str, str]:
    """Both in the direction of the effect, so that "smaller" has positive numbers."""
    assert finding.effect is not None and finding.low is not None and finding.high is not None
    low, high = sorted(math.copysign(1, finding.effect) * each for each in (finding.low, finding.high))
    scale, unit = min(abs(finding.effect), high - low), PER_CENT * (finding.unit == PER_CENT)
    interval = f"{amount(low, unit, scale)} to {amount(high, unit, scale)}"
    return amount(abs(finding.effect), finding.unit, scale), interval


def sentences(made: Compared) -> list[str]:
    """A paragraph for each group with findings, one for those without, one on any trend, and one on the design."""
    paragraphs = [
        _of_group(made, group, list(found)) for group, found in groupby(made.findings, lambda each: each.group)
    ]
    trends = " ".join(TRENDS[trend].format(by=made.by, what=what) for what, trend in made.trends.items())
    closing = f"{design(made)} {made.unmeasured}".strip()
    return list(filter(None, [*paragraphs, _without_findings(made), trends, made.erased, closing]))


def _of_group(made: Compared, group: str, findings: list[Finding]) -> str:
    """Tell the overall amounts, then the kinds' shares, and then what differs within a kind."""
    is_within = findings[0].about in (DIRECTION, MANY) and group in made.within and bool(made.only)
    opening = f"Compared with {called(made, made.levels[0])}{', kind for kind' * is_within}, "
    subject, words, link = f"{made.noun} with {called(made, group)}", list[str](), "Apart from that"
    for (_, is_of_kinds), told in groupby(findings, lambda each: (each.number, each.about == KINDS)):
        cause = list(told)
        if is_of_kinds:
            for each in sorted(cause, key=lambda each: -abs(each.effect or 0))[:TOLD]:
                words.append(_share(made, each, "of them" if words else subject, "" if words else opening))
            words += [f"The shares of {len(cause) - TOLD} more kinds differ too."] * (len(cause) > TOLD)
            words += _within_kinds(made, findings)
            link = "Apart from that" if _within_kinds(made, findings) or group not in made.within else "Within a kind"
            continue
        of_images = cause[0].of_image and made.noun != "images"
        start = f"{link}, {'their images' if of_images else 'they'}"
        start = start if words else f"{opening}{'the images of ' if of_images else ''}{subject}"
        words.append(f"{start} {_predicate(made, cause)}.")
        if cause[0].moves_shares:
            words.append(_moved_shares(made, group))
        link = "Apart from that"
    if all(each.about != KINDS for each in findings):
        words += _within_kinds(made, findings)
    return " ".join([*words, _the_rest(made, group, findings)]).strip()


def _within_kinds(made: Compared, findings: list[Finding]) -> list[str]:
    """Tell again, kind for kind, the amounts that were told overall."""
    words = []
    for _, told in groupby(findings, lambda each: each.number):
        cause = [
            replace(each, **dict[str, Any](zip(("effect", "low", "high"), each.within_kinds)))
            for each in told
            if each.within_kinds
        ]
        if cause:
            subject = "their images" if cause[0].of_image and made.noun != "images" else "they"
            words.append(f"Within a kind, {subject} {_predicate(made, cause)}.")
    return words


def _moved_shares(made: Compared, group: str) -> str:
    ours, theirs = (100 * np.array(made.group_shares[place]) for place in (made.levels.index(group), 0))
    kind = int((ours - theirs).argmax())
    return f"With that, the share of {made.kind_names[kind]} is {ours[kind]:.0f}% against {theirs[kind]:.0f}%."


def _share(made: Compared, finding: Finding, subject: str, opening: str) -> str:
    assert finding.kind is not None and finding.effect is not None
    name, (size, interval) = made.kind_names[finding.kind], size_and_interval(finding)
    ours, theirs = (100 * made.group_shares[i][finding.kind] for i in (made.levels.index(finding.group), 0))
    how = "more" if finding.effect > 0 else "fewer"
    name = f"of {name}" if name == f"kind {finding.kind}" else name
    start = f"{opening}{how if opening else how.capitalize()} {subject} are {name}"
    if not abs(ours - theirs - finding.effect) <= AGREEING:
        return f"{start}, by {size} (95% interval {interval})."
    shares = " against ".join(amount(each, PER_CENT, finding.effect) for each in (ours, theirs))
    return f"{start}: {shares} (95% interval of the difference {interval} points)."


def _predicate(made: Compared, cause: list[Finding]) -> str:
    first = cause[0]
    ends = f"; a picture shows {made.noun} from both ends of it" * (first.column in made.galleries)
    ends += f"; {first.does}" * bool(first.does)
    if first.about == MANY:
        return f"differ slightly in many latents at once (p = {first.p:.2g}), along one direction{ends}"
    if first.about == DIRECTION:
        size, interval = size_and_interval(first)
        names = names_of(made, first.latents)
        is_chosen = len(names) == 1 and (made.only or not made.is_familywise)  # else its name may not be reportable
        where = names[0] if is_chosen else "one direction in the latents"
        return f"differ by {size} (95% interval {interval}) along {where}{ends}"
    more = [f"differ in {len(cause) - TOLD} more channels"] if len(cause) > TOLD else []
    return in_prose([_amount_in_words(each, first) for each in cause[:TOLD]] + more)


def _amount_in_words(finding: Finding, first: Finding) -> str:
    """Further channels that move the same way as the first need only their amounts."""
    assert finding.effect is not None and first.effect is not None
    words, (size, interval) = wording(finding.does), size_and_interval(finding)
    channel = finding.does.rpartition(" ")[0]
    if (finding.low or 0) * (finding.high or 0) <= 0:
        ends = " to ".join(amount(end or 0, finding.unit) for end in (finding.low, finding.high))
        return f"do not differ clearly in {words.noun} (95% interval {ends})"
    if finding is not first and channel and finding.effect * first.effect > 0:
        return f"{size} in {channel}"
    clause = (words.more if finding.effect > 0 else words.less).replace("{}", size, 1) + f" (95% interval {interval})"
    area = amount(abs(100 * (1 + finding.effect / 100) ** 2 - 100), PER_CENT)
    return clause + f", or {area} in area" * (words.noun == SIZE)


def names_of(made: Compared, latents: list[int]) -> list[str]:
    names = {each["latent"]: each["name"] for each in made.effects}
    return [names[latent] for latent in latents]


def _the_rest(made: Compared, group: str, findings: list[Finding]) -> str:
    is_split = any(each.within_kinds for each in findings)
    ends_on_shares = group in made.within and findings[-1].about == KINDS and not is_split
    start = "Within a kind, nothing" if ends_on_shares else "Nothing"
    start += " else that was tested" if made.only else " else"
    hint = f" There is a hint of a difference in {in_prose(close)}." if (close := made.close.get(group)) else ""
    if findings[0].about == MANY:
        return ""
    if not (along := [latent for each in findings for latent in each.along]):
        return f"{start} differs clearly.{hint}"
    if not made.is_familywise:
        return f"So do {len(along)} more latents, which may have the same cause."
    which = in_prose(names_of(made, along)) if len(along) <= 2 else f"{len(along)} latents"
    what = "these" if findings[-1].number > findings[0].number else "this"
    return f"{start} differs clearly, except {which}, which {what} may account for.{hint}"


def _without_findings(made: Compared) -> str:
    if not made.missed:
        return ""
    groups, reference = in_prose([called(made, group) for group in made.missed], "or"), called(made, made.levels[0])
    if made.erased:
        return f"This run cannot tell whether {made.noun} with {groups} differ from those with {reference}."
    words = f"No clear difference was found between {reference} and {groups}{' in what was tested' * bool(made.only)}."
    rising = sorted(chain(*made.missed.values()), key=lambda each: each[1])
    largest = {what: (size, unit) for what, size, unit in rising}
    sizes = [f"{amount(*largest[what])} in {what}" for what, _, _ in next(iter(made.missed.values()))]
    words += f" The design could have missed a difference of up to {in_prose(sizes, 'or')}." * bool(sizes)
    comes_close = any(each["q"] < ALPHA for each in made.effects + made.shares if each["group"] in made.missed)
    if comes_close or (made.p < ALPHA and not made.findings):
        words += " There is a hint of one, which a larger experiment could settle."
    return words


def design(made: Compared) -> str:
    """What was counted, and whether the batch could explain it."""
    records = made.effects + made.shares
    hidden = [group for group in made.groups if all(math.isnan(e["effect"]) for e in records if e["group"] == group)]
    batch, words = thing(made.batch or ""), list[str]()
    if hidden:
        groups, reference = in_prose([called(made, each) for each in hidden], "or"), called(made, made.levels[0])
        words.append(
            f"The {batch} and the {made.by} coincide: no {batch} holds both {reference} and {groups}. So any "
            f"difference between them may be the {batch}'s, and none was tested."
        )
    if len(hidden) == len(made.groups):
        return words[0]
    if math.isnan(made.p):
        return " ".join([*words, f"Nothing can be tested on {_sizes(made)}: one of the groups needs two or more."])
    return " ".join([*words, f"Tested on {_sizes(made)}{_batches(made)}"])


def _sizes(made: Compared) -> str:
    reference, *others = made.group_units
    each = "" if made.unit else ", each taken as independent"
    if made.doses is not None:
        return f"{units_of(made, made.unit_count)}{each}, as a straight line through {len(made.levels)} doses"
    if made.is_paired:
        return f"{units_of(made, made.unit_count)}, each compared with itself"
    if len(others) == 1:
        return f"{units_of(made, others[0])} against {reference:,}{each}"
    least = f"{min(others):,} to " * (min(others) < max(others))
    return f"{least}{units_of(made, max(others))} in each group, against {reference:,}{each}"


def _batches(made: Compared) -> str:
    if made.batch:
        within = f", within {counted(made.batches[1] or made.batches[0], made.batch)}"
        return within + (f", so the {thing(made.batch)} cannot explain it." if made.findings else ".")
    if not made.findings:
        return "."
    if not made.suspect:
        return f". No plate or day was named, so one that goes with the {made.by} could explain it."
    name, coincides = thing(made.suspect[0]), made.suspect[1]
    why = f"Each {name} holds only one {made.by}" if coincides else f"The {name} was not allowed for"
    return f". {why}, so the {name} could explain it."


def in_brief(finding: Finding) -> str:
    """For the title of a panel."""
    if finding.effect is None or finding.low is None or finding.high is None:
        return f"p = {finding.p:.2g}"
    scale = min(abs(finding.effect), finding.high - finding.low)
    effect, low, high = (amount(each, "", scale) for each in (finding.effect, finding.low, finding.high))
    return f"{'+' * (finding.effect > 0)}{effect} ({low} to {high})"


def caption(made: Compared, parts: list[str]) -> str:
    """`parts` are those that the figure has, in order: kinds, shares or group shares, dots, and ends."""
    unit = thing(made.unit) if made.unit else f"one of the {made.noun}"
    told = {
        "kinds": f"The kinds of {made.noun}, found without labels. Each is shown by three typical members.",
        "shares": f"The share of each kind in each {unit}.",
        "group shares": f"The share of each kind for each {made.by}.",
        "dots": (
            f"Each dot is {f'the mean of one {unit}' if made.unit else unit}, and each bar the mean of the dots. "
            + (
                f"Above a panel stands the difference from {called(made, made.levels[0])}, with its 95% interval."
                if made.findings
                else "Each panel shows one latent."
            )
        ),
        "ends": f"Real {made.noun} from both ends of direction 1.",
    }
    panels = [f"({letter}) {told[part]}" for letter, part in zip("abcd", parts)]
    found = every if len(every := sentences(made)) <= BRIEF else every[-1:]
    return " ".join([f"{made.noun[0].upper()}{made.noun[1:]} by {made.by}.", *panels, *found])
