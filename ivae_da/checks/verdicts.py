"""Each latent's status, which a check decides here alone."""

import re
from dataclasses import replace

import pandas as pd

from ivae_da.checks.comparisons import Overlap
from ivae_da.checks.record import AGAINST, REPEAT, Check, Latent, Line
from ivae_da.checks.statuses import in_words, with_statuses
from ivae_da.checks.subject import Evidence
from ivae_da.models.latents import FAILS, HIGH, IDENTIFIED, INACTIVE, MEASURED, MIXES, REPRODUCES, SHAPE, UNTESTED

CAVEATS = {
    Overlap.SAME: "Comparing the run with itself shows nothing.",
    Overlap.SHARED: "A compared run shares training rows with this one, and so does not count.",
    Overlap.RELATED: "A compared run shares its starting weights with this one, and so does not count.",
}
SHARED_KEY = re.compile(rf"({AGAINST}\d+|{REPEAT})\.shared")


def decide(check: Check, evidence: Evidence) -> None:
    for latent in check.latents:
        latent.status = _status(latent, check, evidence)
    settled = set(check.with_status(INACTIVE, IDENTIFIED))
    for latent in check.latents:
        blends = sorted(evidence.blends.get(latent.index, set()) - settled - {latent.index})
        partners = evidence.partners.get(latent.index) or blends or latent.mixes_with
        latent.mixes_with = partners if latent.status == MIXES else []


def _status(latent: Latent, check: Check, evidence: Evidence) -> str:
    """A pinned latent has its own test, which no repeating makes up for. What the pairs have not fixed must repeat."""
    separated, is_sound = evidence.separated.get(latent.index), check.summary and not check.summary.problems
    pinned = evidence.pinned.get(latent.index)
    if pinned and not evidence.collapsed and (pinned != FAILS or latent.informative):
        return pinned
    if not evidence.is_active(latent):
        return INACTIVE
    if latent.role == MEASURED:
        return MEASURED
    repeats = latent.reproduces >= HIGH if check.disjoint and latent.reproduces is not None else None
    if separated and is_sound and not (latent.role == SHAPE and repeats is False):
        return IDENTIFIED
    if repeats is not None:
        return REPRODUCES if repeats else MIXES
    return MIXES if separated is False else UNTESTED


def summarise(check: Check, table: pd.DataFrame) -> None:
    """Put the statuses into words. `table` is that of the latents before any check."""
    if check.summary:
        check.summary.trust = "\n".join([*in_words(with_statuses(table, check)), *caveats(check)])


def caveats(check: Check) -> list[str]:
    overlaps = {Overlap(line.verdict) for line in check.lines if SHARED_KEY.fullmatch(line.key)}
    words = [caveat for overlap, caveat in CAVEATS.items() if overlap in overlaps]
    if not check.disjoint and not words and any(each.reproduces for each in check.latents):
        words.append("The runs compared so far may share training rows with this one, and so do not count.")
    if any(line.too_few for line in check.lines):
        words.append("Too few items were kept from training for some of the tests.")
    return [*words, check.following] if check.following else words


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
