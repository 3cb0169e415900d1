"""Give the latents of a check their statuses, and answer "Which latents can be trusted?" in words."""

import re

import pandas as pd

from ivae_da.checks.overlap import Overlap
from ivae_da.checks.record import AGAINST, COPIES, REPEAT, Check, Latent
from ivae_da.checks.statuses import in_words, with_statuses
from ivae_da.checks.subject import Evidence
from ivae_da.models.latents import SHAPE
from ivae_da.models.status import IDENTIFIED, INACTIVE, MEASURED, MIXES, LatentEvidence, status_of

CAVEATS = {
    Overlap.SAME: "Comparing the run with itself shows nothing.",
    Overlap.SHARED: "A compared run shares training rows with this one, and so does not count.",
    Overlap.RELATED: "A compared run shares its starting weights with this one, and so does not count.",
}
OVERLAP_KEY = re.compile(rf"({AGAINST}\d+|{REPEAT})\.shared")  # of the lines whose verdict is an `Overlap`


def decide(check: Check, evidence: Evidence) -> None:
    """Write into the check each latent's status, and for one that mixes, the latents with which it does."""
    for latent in check.latents:
        latent.status = status_of(_evidence_about(latent, check, evidence))
    settled = set(check.with_status(INACTIVE, IDENTIFIED))
    for latent in check.latents:
        blends = sorted(evidence.blends.get(latent.index, set()) - settled - {latent.index})
        # `mixes_with` may already hold what an earlier check found, which is the last resort.
        partners = evidence.partners.get(latent.index) or blends or latent.mixes_with
        latent.mixes_with = partners if latent.status == MIXES else []


def _evidence_about(latent: Latent, check: Check, evidence: Evidence) -> LatentEvidence:
    """Gather what is known of one latent. How well it repeats is read from the check, which keeps earlier scores."""
    return LatentEvidence(
        informative=latent.informative,
        collapsed=evidence.collapsed,
        trained_well=check.summary is not None and not check.summary.problems,
        is_measurement=latent.role == MEASURED,
        is_shape=latent.role == SHAPE,
        pinning=evidence.pinned.get(latent.index),
        separated=evidence.separated.get(latent.index),
        repeats=latent.reproduces if check.disjoint else None,
    )


def write_trust(check: Check, table: pd.DataFrame) -> None:
    """Write the statuses, in words, into the check's summary. `table` is the table of latents before any check."""
    if check.summary:
        check.summary.trust = "\n".join([*in_words(with_statuses(table, check)), *caveats(check)])


def caveats(check: Check) -> list[str]:
    """Return the sentences that a reader of the statuses should also know, such as that a comparison did not count."""
    overlaps = {Overlap(line.verdict) for line in check.lines if OVERLAP_KEY.fullmatch(line.key)}
    sentences = [caveat for overlap, caveat in CAVEATS.items() if overlap in overlaps]
    was_compared = any(latent.reproduces for latent in check.latents)
    if was_compared and not check.disjoint and not sentences:
        sentences.append("The runs compared so far may share training rows with this one, and so do not count.")
    if any(line.too_few for line in check.lines):
        sentences.append("Some tests could not be made, because too few items were set aside for testing.")
    if any(line.verdict == COPIES for line in check.lines):
        sentences.append("Some drawn pictures are near copies of training images, and so may disclose those.")
    if check.following:
        sentences.append(check.following)
    return sentences
