"""Arrange a check for the page: the failures first, and without the lines that do not apply to the run."""

import re
from typing import NamedTuple

from ivae_da.checks.advice import Adviser
from ivae_da.checks.record import BLANK, Check, Line
from ivae_da.models import theorem
from ivae_da.report.explanations import FAILED, FOR_INFORMATION, PASSED, Explained, explain_line, question_of

CONDITION_OUTCOMES = {theorem.HOLDS: PASSED, theorem.FAILS: FAILED}  # any other verdict comes from no test


class ExplainedCondition(NamedTuple):
    """One of the theorem's conditions, with its outcome and with what it asks."""

    condition: theorem.Condition
    outcome: str
    words: str


class Listing(NamedTuple):
    """The lines that `failed` and the `others`, each by the title of their table, and the theorem's conditions."""

    failed: dict[str, list[Explained]]
    others: dict[str, list[Explained]]
    conditions: list[ExplainedCondition]

    @property
    def failed_count(self) -> int:
        """How many lines and conditions failed."""
        return self._outcomes().count(FAILED)

    @property
    def tested_count(self) -> int:
        """How many passed or failed."""
        return self.failed_count + self._outcomes().count(PASSED)

    def _outcomes(self) -> list[str]:
        rows = [row for table in (*self.failed.values(), *self.others.values()) for row in table]
        return [row.outcome for row in rows] + [condition.outcome for condition in self.conditions]

    @staticmethod
    def columns_of(rows: list[Explained]) -> list[str]:
        """Return the headings of the columns in which any of these rows has a number."""
        headings = dict.fromkeys(heading for row in rows for heading in row.line.cells())
        return [heading for heading in headings if any(row.line.cells().get(heading, BLANK) != BLANK for row in rows)]


def listed(check: Check, adviser: Adviser, has_ink: bool) -> Listing:
    """Explain each line that applies, and set the failures apart. `has_ink` says whether the items are line art."""
    listing = Listing({}, {}, [_explained(condition) for condition in check.theorem])
    pinned = adviser.run.model.pinned.keys()
    for section, lines in check.sections().items():
        for line in lines:
            if line.key.removeprefix("augmentation.") in pinned or _is_idle_measurement(line, has_ink):
                continue  # a pinned term has a test of its own, which is the one that decides
            row = explain_line(line, adviser, check)
            (listing.failed if row.outcome == FAILED else listing.others).setdefault(section, []).append(row)
    return listing


def _is_idle_measurement(line: Line, has_ink: bool) -> bool:
    """Return whether this is a measurement of ink that names no latent, or that has no meaning in these images."""
    return line.key.startswith("factor.") and not (has_ink and re.fullmatch(r"latent \d+", line.verdict))


def _explained(condition: theorem.Condition) -> ExplainedCondition:
    outcome = CONDITION_OUTCOMES.get(condition.verdict, FOR_INFORMATION)
    words = f"It asks: {question_of(condition.name)} {condition.sentence}"
    if outcome == FAILED:
        words += " This concerns the theorem, and changes no latent's status."
    return ExplainedCondition(condition, outcome, words)
