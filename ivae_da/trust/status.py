"""Each latent's status, which is decided here alone, from this check's evidence and the one's before it."""

import re
from dataclasses import replace

from ivae_da.trust.comparisons import HIGH, Overlap
from ivae_da.trust.findings import AGAINST, REPEAT, Check, Latent, Line, ranges
from ivae_da.trust.subject import Evidence

PHRASES = {
    "identified": "Identified by the held-out pairs",
    "reproduces": "A convention that repeats on disjoint data",
    "mixes": "Mixed with others or not repeating, so not to be read one by one",
    "untested": "A convention, untested on disjoint data",
}
CAVEATS = {
    Overlap.SAME: "Comparing the run with itself shows nothing.",
    Overlap.SHARED: "A compared run shares training rows with this one, and so does not count.",
    Overlap.RELATED: "A compared run shares its starting weights with this one, and so does not count.",
}
SHARED_KEY = re.compile(rf"({AGAINST}\d+|{REPEAT})\.shared")


def decide(check: Check, evidence: Evidence) -> None:
    for latent in check.latents:
        latent.status = _status(latent, check, evidence)
    settled = set(check.with_status("inactive", "identified"))
    for latent in check.latents:
        blends = sorted(evidence.blends.get(latent.index, set()) - settled - {latent.index})
        partners = evidence.partners.get(latent.index) or blends or latent.mixes_with
        latent.mixes_with = partners if latent.status == "mixes" else []
    if check.summary:
        check.summary.trust = _in_words(check)


def _status(latent: Latent, check: Check, evidence: Evidence) -> str:
    """What the pairs have not fixed is judged by whether it repeats."""
    separated, is_sound = evidence.separated.get(latent.index), check.summary and not check.summary.problems
    if latent.index in evidence.following and not evidence.collapsed:
        return "identified"
    if not evidence.is_active(latent):
        return "inactive"
    if separated and is_sound:
        return "identified"
    if check.disjoint and latent.reproduces is not None:
        return "reproduces" if latent.reproduces >= HIGH else "mixes"
    return "mixes" if separated is False else "untested"


def _in_words(check: Check) -> str:
    words = [
        f"{phrase}: {ranges(found)}." for status, phrase in PHRASES.items() if (found := check.with_status(status))
    ]
    if not words:
        return "None: no latent carries anything."
    if not check.with_status("identified", "reproduces"):
        words.insert(0, "None so far." if check.with_status("untested") else "None.")
    if inactive := check.with_status("inactive"):
        words.append(f"Carrying nothing: {ranges(inactive)}.")
    if any(latent.pinned and latent.status == "identified" for latent in check.latents):
        words.append("A pinned latent was asked for, not discovered.")
    overlaps = {Overlap(line.verdict) for line in check.lines if SHARED_KEY.fullmatch(line.key)}
    words += [caveat for overlap, caveat in CAVEATS.items() if overlap in overlaps]
    if not check.disjoint and not overlaps & CAVEATS.keys() and any(each.reproduces for each in check.latents):
        words.append("The runs compared so far may share training rows with this one, and so do not count.")
    if any(line.too_few for line in check.lines):
        words.append("Too few items are held out for some of the scores.")
    return " ".join(words)


def keep_earlier(check: Check, earlier: Check) -> None:
    """Add to `check` what only `earlier` has. Earlier comparisons are numbered after the new ones."""
    compared = _comparisons(check)
    older = {section: lines for section, lines in _comparisons(earlier).items() if section not in compared}
    for number, lines in enumerate(older.values(), len(compared) + 1):
        check.lines += [replace(line, key=f"{AGAINST}{number}.{line.key.partition('.')[2]}") for line in lines]
    if all(line.key != f"{REPEAT}.shared" for line in check.lines):
        check.lines += [line for line in earlier.lines if line.key.startswith(f"{REPEAT}.")]
    sections = check.sections()
    kept_charts = {title: each for title, each in earlier.correlations.items() if title.rpartition(", ")[0] in sections}
    check.correlations |= {title: each for title, each in kept_charts.items() if title not in check.correlations}
    is_compared = any(latent.reproduces is not None for latent in check.latents)
    if not is_compared or (earlier.disjoint and not check.disjoint):
        check.disjoint, before = earlier.disjoint, {latent.index: latent for latent in earlier.latents}
        for latent in check.latents:
            if latent.index in before:
                latent.reproduces = before[latent.index].reproduces
                latent.mixes_with = latent.mixes_with or before[latent.index].mixes_with

    keys = {line.key for line in check.lines}
    measured = [line for line in earlier.lines if line.key.startswith("measured.") and line.key not in keys]
    check.lines += measured
    # The user's names come before those of the image measurements, and the newer of them first.
    newer = [match for match in check.factors if f"measured.{match.factor}" in keys]
    kept = [match for match in earlier.factors if match.factor in {line.name for line in measured}]
    matches, check.factors = newer + kept + check.factors, []
    check.name_latents(matches)


def _comparisons(check: Check) -> dict[str, list[Line]]:
    return {section: lines for section, lines in check.sections().items() if lines[0].key.startswith(AGAINST)}
