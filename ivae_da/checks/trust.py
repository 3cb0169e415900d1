"""Each latent's status, which is decided here alone, and the sentences that sum them up."""

import re
from dataclasses import replace

from ivae_da.checks.agreement import HIGH
from ivae_da.checks.findings import AGAINST, REPEAT, Check, Latent
from ivae_da.checks.layout import ranges
from ivae_da.checks.overlap import Overlap
from ivae_da.checks.subject import Evidence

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


def settle(check: Check, evidence: Evidence) -> None:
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


def unchecked(index: int, spread: float, informative: bool) -> Latent:
    latent = Latent(index, spread, informative, 0.0)
    return replace(latent, status=_status(latent, Check(), Evidence()))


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
