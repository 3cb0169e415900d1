"""A run and its check in plain words: the first screen, and what each verdict means."""

import re
from collections.abc import Callable
from pathlib import Path

from ivae_da.analysis.kinds import Kinds, kept_kinds
from ivae_da.checks.advice import Adviser, Step
from ivae_da.checks.record import Check, Line
from ivae_da.identify.clustering import REPEATS, VALLEY
from ivae_da.report.methods import history_of, items_of
from ivae_da.store import BaseRun

TROUBLES = {
    "collapse": "Training failed, so nothing on this page may be reported.",
    "worse_than_pca": "Training went poorly: a much simpler method draws the items at least as well.",
    "overfitting": "Training went poorly: the model draws the items that it has seen much better than new ones.",
    "unlike_data": "The items that were checked are unlike those that it was trained on.",
}
CONDITIONS = {  # by how their names start
    "(i)": "Could the noise in a picture hide what it shows?",
    "(ii)": "Does each term of the prior add something that the others lack?",
    "(iii)": "Does every part of the prior change from one item to the next?",
    "The model's f": "Do different latents always give different pictures?",
}
ASKS = {  # by the line's key; the first that matches
    "noise": CONDITIONS["(i)"],
    "statistics": CONDITIONS["(ii)"],
    "jacobian": CONDITIONS["(iii)"],
    "tangent": "Does the prior change along the directions in which real items differ?",
    "variability": "Do the items give the prior enough different values?",
    "decoder": CONDITIONS["The model's f"],
    "dependence": "Does the model tell a changed copy of an item from another item?",
    "reconstruction": "How far is a redrawn item from the real one?",
    r"pinned\..*": "If an item is changed by a known amount, does the latent change by that amount?",
    "leakage": "Do the other latents stay still when an item is only moved or resized?",
    r"separation.*": "Can the data tell this latent from every other?",
    "halves": "Do two fits on separate items give the same latents?",
    r"kinds\.accuracy": "Do the kinds follow your labels?",
    r"kinds\.repeat": "Do two models of separate items find the same kinds?",
    r".*\.shared": "Did the two models learn from the same items?",
    r"(factor|measured|true|augmentation)\..*": "Does one latent follow this?",
    r"mig|dci|sap|factor_vae_score|rank_mcc": "Does each true factor have a latent of its own?",
    r".*": "Do the two sets of latents agree?",
}
PASSES = re.compile(
    r"not contradicted|holds by construction|better than PCA|above PCA|follows it|invariant|separated|high|"
    r"invertible|disjoint|latent \d+"
)
THEORY = "Not everywhere, which is usual. So no theorem vouches for the latents, and their statuses decide."
Remedy = Callable[[Adviser, Check], Step | None]


def _repeat(adviser: Adviser, check: Check) -> Step | None:
    return None if check.disjoint else Step("To test the latents one by one:", adviser.check(repeat=True))


def _longer(adviser: Adviser, _: Check) -> Step | None:
    return Step("More training may help:", command) if (command := adviser.longer()) else None


def _fewer_kinds(adviser: Adviser, _: Check) -> Step | None:
    count = kinds.found.count if (kinds := kept_kinds(adviser.run)) else 0
    return Step("Fewer may repeat:", adviser.kinds(count - 1)) if count > 2 else None


FAILURES: dict[str, tuple[str, Remedy | None]] = {  # by the line's key and verdict; the first that matches
    r".*: too few.*": ("Too few items were kept from training to measure this. It takes more items.", None),
    r".*\.shared: .*": ("This comparison is no test, since the two runs are not independent.", _repeat),
    r"(jacobian|tangent|variability|decoder): .*": (THEORY, None),
    r"statistics: .*": ("Your family has a statistic that the others already give, so drop that one.", None),
    r"dependence: .*": ("It does not.", _longer),
    r"reconstruction: no comparison": ("", None),
    r"reconstruction: .*": ("A simple linear method does about as well, or better, so detail may be missing.", _longer),
    r"pinned\..*on average": ("It does on average, so compare groups by it, and do not read single items.", None),
    r"pinned\.rotate: .*some items": ("Only for some items, so do not report it. Round things have no angle.", None),
    r"pinned\..*": ("It does not, so do not report it.", _longer),
    r"leakage: .*": ("They do not, so a difference in them may be one of position or size.", _longer),
    r"separation.*": ("It cannot, so the theorem does not fix this latent.", None),
    r"halves: .*": ("Few repeat one by one. Use the kinds, or the latents as a whole; more items would help.", None),
    r"kinds\.accuracy: .*": ("Not clearly better than a linear method's do. They may show something else.", None),
    r"kinds\.repeat: .*": ("They find other kinds.", _fewer_kinds),
    r"(factor|measured|true|augmentation)\..*": ("None does alone. It may still be spread over several.", None),
    r"(mig|dci|sap|factor_vae_score|rank_mcc): .*": (
        "Not clearly better than with a linear method, if it can be told.",
        _longer,
    ),
    r".*": ("Not well as a whole, or no better than before training. Single latents may: go by their statuses.", None),
}


def explanation(line: Line, adviser: Adviser, check: Check) -> tuple[str, Step | None]:
    """What the line asks. If it is no pass, also what that means, and what to do."""
    asks = next(words for key, words in ASKS.items() if re.fullmatch(key, line.key, re.DOTALL))
    if PASSES.fullmatch(line.verdict):
        return asks, None
    found = f"{line.key}: {line.verdict}"
    words, remedy = next(each for key, each in FAILURES.items() if re.fullmatch(key, found, re.DOTALL))
    return f"{asks} {words}", remedy(adviser, check) if remedy else None


def meaning(condition: str) -> str:
    return next(words for start, words in CONDITIONS.items() if condition.startswith(start))


def about(run: BaseRun, check: Check | None) -> str:
    """What was trained, on what, and how that went."""
    record, outcome = run.record, run.model.summary.outcome
    count = f"{outcome.items:,} " if outcome and outcome.items else ""
    source = f"{count}{items_of(record)} from {Path(record.data).name if record.data else 'arrays in memory'}"
    how = run.model.how_fitted(source, history_of(run))
    if outcome and outcome.seconds:
        how += f" ({outcome.seconds:.0f} s)" if outcome.seconds < 100 else f" ({outcome.seconds / 60:.1f} minutes)"
    problems = check.summary.problems if check and check.summary else ["collapse"] * bool(outcome and outcome.collapsed)
    went = [TROUBLES[problem] for problem in problems] or ["Training went well."] * bool(check and check.summary)
    return " ".join([f"{run.model.about} was {how}.", *went])


def kinds_standing(kinds: Kinds | None, check: Check | None) -> str:
    """Whether they may be reported. Two models' agreement counts for more than that within one."""
    if kinds is None or kinds.found.count < 2:
        return ""
    line, trial = (
        next((each for each in check.lines if each.key == "kinds.repeat"), None) if check else None,
        kinds.found.trial,
    )
    if line and line.value is not None:
        repeats, how = line.value, "two models of separate items"
    elif trial:
        repeats, how = trial.repeats, "two halves of the items"
    else:
        return "Not to be reported yet: there are too few items to test them."
    if repeats < REPEATS or (line and line.verdict != "high"):
        return f"To be reported only as this run's own division: {how} agree on just {repeats:.0%} of them."
    slices = " as slices of a continuum" * bool(trial and trial.valley > VALLEY)
    return f"May be reported{slices}: {how} sort {repeats:.0%} of them alike."


def next_steps(adviser: Adviser, check: Check | None) -> list[Step]:
    if check is None or check.summary is None:
        return [Step("This run has not been checked yet. Check it, and then write this page again:", adviser.check())]
    steps = map(Step, check.summary.reasons, check.summary.advice)
    return [step for step in steps if not step.command.startswith(("ivae-da report", "run.report"))]
