"""A contrast in a few sentences, and the caption of its figure."""

import math
import re
from itertools import chain, groupby

from ivae_da.analysis.contrast.findings import DIRECTION, KINDS, MANY, Finding
from ivae_da.analysis.contrast.measures import PER_CENT, SIZE, wording
from ivae_da.analysis.contrast.record import Compared
from ivae_da.analysis.contrast.testing import ALPHA
from ivae_da.errors import in_prose

BRIEF = 4  # paragraphs, which a caption or a first screen can hold
TOLD = 3  # amounts in one finding
BATCHES = {"plate", "batch", "day", "date", "slide", "experiment", "run", "session", "scanner"}
THINGS = {*BATCHES, "well", "animal", "mouse", "patient", "donor", "subject", "field", "sample", "replicate", "site"}
PLURALS = {"mouse": "mice", "person": "people", "fish": "fish", "leaf": "leaves"}
AGREEING = 2.0  # points, by which the plain shares may differ from the effect and still stand for it


def thing(column: str) -> str:
    """What one of its values is called: a well for `plate,Metadata_Well`."""
    known = [word for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+", column) if word.lower() in THINGS]
    return known[-1].lower() if known else column


def counted(count: int, column: str) -> str:
    name = thing(column)
    if not re.fullmatch(r"[a-z]{2,}[^\W\d_sy]|day", name):  # no plain noun
        return f"{count:,} value{'s' * (count != 1)} of {name}"
    plural = PLURALS.get(name, f"{name}es" if name.endswith(("ch", "sh", "x")) else f"{name}s")
    return f"{count:,} {name if count == 1 else plural}"


def units_of(made: Compared, count: int) -> str:
    return counted(count, made.unit) if made.unit else f"{count:,} {made.noun}"


def called(made: Compared, level: str) -> str:
    """A bare number or letter needs the name of its column."""
    return level if re.search(r"[^\W\d_]{2}", level) else f"{made.by} {level}"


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
    """A paragraph for each group with findings, one for those without, and one on the design."""
    paragraphs = [
        _of_group(made, group, list(found)) for group, found in groupby(made.findings, lambda each: each.group)
    ]
    return list(filter(None, [*paragraphs, _without_findings(made), made.erased, design(made)]))


def _of_group(made: Compared, group: str, findings: list[Finding]) -> str:
    is_within = findings[0].about != KINDS and group in made.within and bool(made.only)  # the shares may differ
    opening = f"Compared with {called(made, made.levels[0])}{', kind for kind' * is_within}, "
    subject, words = f"{made.noun} with {called(made, group)}", list[str]()
    for _, told in groupby(findings, lambda each: each.number):
        cause = list(told)
        if cause[0].about == KINDS:
            words += [
                _share(made, each, "of them" if place else subject, "" if place else opening)
                for place, each in enumerate(sorted(cause, key=lambda each: -abs(each.effect or 0))[:TOLD])
            ]
            words += [f"The shares of {len(cause) - TOLD} more kinds differ too."] * (len(cause) > TOLD)
        elif not words:
            words.append(f"{opening}{subject} {_predicate(made, cause)}.")
        elif cause[0] is next(each for each in findings if each.about != KINDS):
            where = "Within a kind" if group in made.within else "Over all kinds"
            words.append(f"{where}, they {_predicate(made, cause)}.")
        else:
            words.append(f"Apart from that, they {_predicate(made, cause)}.")
    return " ".join([*words, _the_rest(made, group, findings)]).strip()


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
    return in_prose([_amount_in_words(each, first) for each in cause[:TOLD]])


def _amount_in_words(finding: Finding, first: Finding) -> str:
    """Further channels that move the same way as the first need only their amounts."""
    assert finding.effect is not None and first.effect is not None
    words, (size, interval) = wording(finding.does), size_and_interval(finding)
    channel = finding.does.rpartition(" ")[0]
    if finding is not first and channel and finding.effect * first.effect > 0:
        return f"{size} in {channel}"
    clause = f"{(words.more if finding.effect > 0 else words.less).format(size)} (95% interval {interval})"
    area = amount(abs(100 * (1 + finding.effect / 100) ** 2 - 100), PER_CENT)
    return clause + f", or {area} in area" * (words.noun == SIZE)


def names_of(made: Compared, latents: list[int]) -> list[str]:
    names = {each["latent"]: each["name"] for each in made.effects}
    return [names[latent] for latent in latents]


def _the_rest(made: Compared, group: str, findings: list[Finding]) -> str:
    start = "Within a kind, nothing" if group in made.within and findings[-1].about == KINDS else "Nothing"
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
    return f"{start} differs clearly, except {which}, which move{'s' * (len(along) == 1)} with {what}.{hint}"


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
