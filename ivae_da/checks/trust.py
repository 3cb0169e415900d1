"""Each latent's final status, and the sentence that sums them up."""

from ivae_da.checks.agreement import HIGH
from ivae_da.checks.findings import Check
from ivae_da.checks.layout import ranges
from ivae_da.checks.overlap import RELATED, SAME, SHARED

PHRASES = {
    "identified": "Identified by the held-out pairs",
    "reproduces": "A convention that repeats on disjoint data",
    "mixes": "Mixed with others or not repeating, so not to be read one by one",
    "untested": "A convention, untested on disjoint data",
}
CAVEATS = {
    SAME: "Comparing the run with itself shows nothing.",
    SHARED: "A compared run shares training rows with this one, and so does not count.",
    RELATED: "A compared run shares its starting weights with this one, and so does not count.",
}


def settle(check: Check) -> None:
    """What the pairs have not fixed is judged by whether it repeats."""
    for latent in check.latents:
        if check.disjoint and latent.reproduces is not None and latent.status in ("untested", "mixes"):
            latent.status = "reproduces" if latent.reproduces >= HIGH else "mixes"
        if latent.status != "mixes":
            latent.mixes_with = []
    if check.summary:
        check.summary.trust = _in_words(check)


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
    verdicts = {line.verdict for line in check.lines}
    words += [caveat for verdict, caveat in CAVEATS.items() if verdict in verdicts]
    if not check.disjoint and not verdicts & CAVEATS.keys() and any(each.reproduces for each in check.latents):
        words.append("The runs compared so far may share training rows with this one, and so do not count.")
    if any(verdict.startswith("too few") for verdict in verdicts):
        words.append("Too few items are held out for some of the scores.")
    return " ".join(words)
