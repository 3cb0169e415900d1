"""Explain each line of a check on the page: what it asks, what a failure means, and what to do about one."""

import re
from collections.abc import Callable
from typing import NamedTuple

from ivae_da.analysis.kinds import kept_kinds
from ivae_da.checks.advice import Adviser, Step
from ivae_da.checks.record import Check, Line

CONDITIONS = {  # what each of the theorem's conditions asks, by how its name starts
    "(i)": "Could the noise in a picture hide what it shows?",
    "(ii)": "Does each term of the prior add something that the others lack?",
    "(iii)": "Does every part of the prior change from one item to the next?",
    "The model's f": "Do different latents always give different pictures?",
}
QUESTIONS = {  # what a line asks, by a pattern for its key. The first that matches counts
    "noise": CONDITIONS["(i)"],
    "statistics": CONDITIONS["(ii)"],
    "jacobian": CONDITIONS["(iii)"],
    "decoder": CONDITIONS["The model's f"],
    "tangent": "Does the prior change along the directions in which real items differ?",
    "variability": "Do the items give the prior enough different values?",
    "dependence": "Does the model tell a changed copy of an item from another item?",
    "reconstruction": "How far is a redrawn item from the real one?",
    r"pinned\..*": "If an item is changed by a known amount, does the latent change by that amount?",
    "leakage": "Do the other latents stay still when an item is only moved or resized?",
    r"separation.*": "Can the data tell this latent from every other?",
    "halves": "Do two fits on separate items give the same latents?",
    r"kinds\.accuracy": "Do the kinds follow your labels?",
    r"kinds\.repeat": "Do two models that were fitted to separate items find the same kinds?",
    r"drawn\.read_back.*": "If a picture is drawn for some latents and then encoded, does it have those latents?",
    r"drawn\.follows.*": "When one latent is moved, how much of that change do the drawn pictures show?",
    r"drawn\.copies": "Does the decoder draw new pictures, and not the images that it was trained on?",
    r".*\.shared": "Did the two models learn from the same items?",
    r"(factor|measured|true|augmentation)\..*": "Does a single latent follow this quantity?",
    r"mig|dci|sap|factor_vae_score|rank_mcc": "Does each true factor have a latent of its own?",
    r".*": "Do the two sets of latents agree?",
}
PASSED, FAILED, FOR_INFORMATION = "passed", "failed", "for information"
INFORMATION = {  # the lines that are no test, by a pattern for "KEY: VERDICT", each with its answer
    r".*: too few.*": "Too few items were set aside from training to measure this.",
    r".*: (no comparison|does not apply.*)": "",
    r"kinds\.accuracy: .*": "They need not, since they are found without the labels.",
    r"(factor|measured|augmentation)\..*: latent \d+": "",
    r"(factor|measured|augmentation)\..*": "None clearly does, and none has to. It may be spread over several.",
}
PASSES = re.compile(  # the verdicts that need no explaining
    r"not contradicted|holds by construction|better than PCA|above PCA|follows it|invariant|separated|high|"
    r"above the control|no sign of copying|invertible|disjoint|latent \d+"
)


def _repeat(adviser: Adviser, check: Check) -> Step | None:
    return None if check.disjoint else Step("To test the latents one by one:", adviser.check(repeat=True))


def _longer(adviser: Adviser, _: Check) -> Step | None:
    command = adviser.longer()
    return Step("More training may help:", command) if command else None


def _fewer_kinds(adviser: Adviser, _: Check) -> Step | None:
    kinds = kept_kinds(adviser.run)
    if kinds is None or kinds.found.count <= 2:
        return None
    return Step("A smaller number of kinds may repeat:", adviser.kinds(kinds.found.count - 1))


class Failure(NamedTuple):
    """The answer to a line's question when its verdict is no pass, and the function that may advise a remedy."""

    answer: str
    remedy: Callable[[Adviser, Check], Step | None] | None = None


FAILURES = {  # by a pattern for "KEY: VERDICT". The first that matches counts
    r".*\.shared: .*": Failure("This comparison is no test, since the two runs are not independent.", _repeat),
    r"(jacobian|tangent|variability|decoder): .*": Failure(
        "Not everywhere, which is usual. So no theorem vouches for the latents, and their statuses decide."
    ),
    r"statistics: .*": Failure("Your family has a statistic that the others already give, so drop that one."),
    r"dependence: .*": Failure(
        "It does not, so the theorem says nothing of this model. Latents that passed a test of their own still stand.",
        _longer,
    ),
    r"reconstruction: .*": Failure(
        "A simple linear method does about as well, or better, so detail may be missing.", _longer
    ),
    r"pinned\..*on average": Failure("It does on average, so compare groups by it, and do not read single items."),
    r"pinned\.rotate: .*some items": Failure(
        "Only for some items, so do not report it. A round object has no angle to measure."
    ),
    r"pinned\..*": Failure("It does not, so do not report it.", _longer),
    r"leakage: .*": Failure("They do not, so a difference in them may be one of position or size.", _longer),
    r"separation.*": Failure(
        "It cannot, so the theorem does not fix this latent. It may still repeat: see its status."
    ),
    r"halves: .*": Failure(
        "Under half of the latents repeat one by one. Only those may be reported singly. More items would help."
    ),
    r"kinds\.repeat: .*": Failure("They find different kinds.", _fewer_kinds),
    r"drawn\.copies: .*": Failure("It copies some. Train it again for less time, or on more images."),
    r"drawn\..*": Failure("Little more than when the decoder is not told the latents. Train it for longer."),
    r"true\..*": Failure("No latent does alone. It may still be spread over several."),
    r"(mig|dci|sap|factor_vae_score|rank_mcc): .*": Failure(
        "Not clearly more so than with a simple linear method, as far as this score can tell.", _longer
    ),
    r".*": Failure(
        "Not well as a whole, or no better than before training. Single latents may still agree: see their statuses."
    ),
}


class Explained(NamedTuple):
    """A line with its outcome, with what it asks and what its verdict means, and with any advice."""

    line: Line
    outcome: str
    words: str
    step: Step | None = None


def explain_line(line: Line, adviser: Adviser, check: Check) -> Explained:
    """Say what the line asks, and whether it passed, failed or is only for information."""
    question = next(text for pattern, text in QUESTIONS.items() if re.fullmatch(pattern, line.key, re.DOTALL))
    verdict = f"{line.key}: {line.verdict}"
    for pattern, answer in INFORMATION.items():
        if re.fullmatch(pattern, verdict, re.DOTALL):
            return Explained(line, FOR_INFORMATION, f"{question} {answer}".strip())
    if PASSES.fullmatch(line.verdict):
        return Explained(line, PASSED, question)
    answer, remedy = next(entry for pattern, entry in FAILURES.items() if re.fullmatch(pattern, verdict, re.DOTALL))
    return Explained(line, FAILED, f"{question} {answer}", remedy(adviser, check) if remedy else None)


def question_of(condition: str) -> str:
    """Return what the theorem's condition of this name asks, in plain words."""
    return next(question for start, question in CONDITIONS.items() if condition.startswith(start))
