"""A check in plain words: what each status means, and what to do about every verdict that is no pass."""

import re

from ivae_da.trust.findings import Check, Line, ranges

STATUS_WORDS = {
    "identified": "Trust it. On items that were kept from training, it measures the one thing that it should.",
    "reproduces": "Trust it as a description. Models that were trained on other items find it too.",
    "mixes": "Do not read it alone. Other models divide the same variation differently, or it blends with others.",
    "untested": "Nothing is known yet, for or against. The repeat check below tells.",
    "measured": "A plain measurement of the image, which was not learned.",
    "inactive": "Ignore it. It varies little more than its own noise.",
}
REPEAT_CHECK = "To judge the latents one by one, run `ivae-da report {run} --repeat`."
LONGER = "Try more training: `ivae-da train --out {run} --resume --steps N`, with a larger N than under Settings."
MORE_ITEMS = (
    "Too few items were kept from training to measure this. Add items, or check others with `ivae-da report {run} "
    "--data OTHER`."
)
THEORY = "This is usual for images, and only means that no theorem vouches for the latents. " + REPEAT_CHECK
PASSES = re.compile(
    r"not contradicted|holds by construction|better than PCA|above PCA|follows it|invariant|separated|high|"
    r"invertible|disjoint|latent \d+"
)
ADVICE = {  # by the line's key; the first that matches
    r".*\.shared": "This comparison is no test, since the two runs are not independent. " + REPEAT_CHECK,
    r"jacobian|tangent|variability|decoder": THEORY,
    "statistics": "Your family has a statistic that the others already give, so drop that one.",
    "dependence": "The model does not recognise a changed copy of an item. " + LONGER,
    "reconstruction": "A simple linear method draws the items at least as well, so detail may be missing. " + LONGER,
    r"pinned\..*": "This latent does not measure what it is named after, so do not use it as a measurement. " + LONGER,
    "leakage": "The other latents also change with position or size, so a difference in them may be one of pose. "
    + LONGER,
    r"separation.*": "The data cannot tell this latent from the ones that it mixes with. Use those together.",
    "halves": "Few latents repeat one by one. Use the kinds, or the latents as a whole; more items would help.",
    r"kinds\.accuracy": (
        "The kinds follow your labels no better than a linear method's do. They may show something else: look at "
        "them under Kinds."
    ),
    r"kinds\.repeat": (
        "Other items give other kinds. Try fewer, with `ivae-da kinds {run} --count K`, or use the latents in their "
        "place."
    ),
    r"(factor|measured|true|augmentation)\..*": (
        "No single latent stands for this, so none is named after it. It may still be spread over several."
    ),
    r"mig|dci|sap|factor_vae_score|rank_mcc": (
        "The latents do not keep the true factors apart better than a linear method does, or one factor is too few "
        "to tell. "
    )
    + LONGER,
    r".*": (
        "The two sets of latents do not agree well, or an untrained model agrees as well. Use only those latents "
        "that are marked identified or reproduces."
    ),
}


def explanation(line: Line, run: str) -> list[str]:
    """Words and commands in turn. Nothing for a pass."""
    if PASSES.fullmatch(line.verdict):
        return []
    advice = (
        MORE_ITEMS
        if line.too_few
        else next(words for key, words in ADVICE.items() if re.fullmatch(key, line.key, re.DOTALL))
    )
    return [part.replace("{run}", run) for part in advice.split("`")]


def trust_in_words(check: Check | None) -> list[str]:
    if check is None or check.summary is None:
        return ["Nothing has been checked yet."]
    if check.summary.trained == "no":
        return ["Nothing: training failed, so do not use these latents."]
    trusted = check.with_status("identified", "reproduces")
    words = [
        f"{_latents(trusted)} passed a test and can be used." if trusted else "No latent has passed a test so far."
    ]
    if mixed := check.with_status("mixes"):
        words.append(
            f"{_latents(mixed)} failed: do not interpret {'them one by one' if len(mixed) > 1 else 'it alone'}."
        )
    if untested := check.with_status("untested"):
        words.append(f"{_latents(untested)} {'have' if len(untested) > 1 else 'has'} not been tested yet.")
    return words


def _latents(indices: list[int]) -> str:
    return f"Latent{'s' * (len(indices) > 1)} {ranges(indices)}"
