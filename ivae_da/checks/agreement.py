"""Score how well a run's latents agree with other latents of the same items: another run's, or the true ones."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

from torch import Tensor

from ivae_da.checks.record import Line
from ivae_da.checks.subject import Codes, Result, Subject
from ivae_da.identify import intervals
from ivae_da.identify.agreement import MIN_ROWS, linear_relation, mcc
from ivae_da.models.status import HIGH
from ivae_da.nn.families import Family

PARTIAL = 0.7  # a score from here up to HIGH is called partial
MIN_LEAD = 0.02  # by which a score must beat the untrained model's to be credited to training
MAX_CONDITION_NUMBER = 100  # from here on, the linear map between two runs' statistics is called nearly singular

# How many held-out items a score takes. Fitting a linear map takes more of them than matching latents does.
MIN_ITEMS = 10
ROWS_TO_MATCH = 1.5  # for each column that is compared
ROWS_TO_FIT = 5


def rows_needed(columns: int, rows_per_column: float = ROWS_TO_MATCH) -> int:
    """Return how many held-out items it takes to compare this many columns."""
    return max(MIN_ITEMS, math.ceil(rows_per_column * columns))


def grade(scores: Mapping[str, float]) -> str:
    """Return the verdict on a score of agreement. `scores` holds the model's "value", and any baselines by name."""
    value = scores["value"]
    if value >= PARTIAL and "untrained" in scores and scores["untrained"] >= min(HIGH, value - MIN_LEAD):
        return "the untrained model reaches it too"
    if value >= HIGH:
        return "high"
    return "partial" if value >= PARTIAL else "low"


@dataclass
class Section:
    """One table of scores on `items` items, whose keys start with `prefix`."""

    prefix: str
    title: str
    items: int

    @property
    def scored(self) -> int:
        """How many items are scored. The other half is used to match the latents or to fit the map."""
        return self.items // 2

    def line(self, key: str, name: str, scores: Mapping[str, float], needed: int, interval: list[float] | None) -> Line:
        """Return the line for these scores, or one without them if there are fewer than `needed` items."""
        key = f"{self.prefix}.{key}"
        if self.items < needed:
            return Line.unscored(key, self.title, name, self.items, needed)
        return Line.scored(key, self.title, name, grade(scores), scores, items=self.scored, interval=interval)


def score_agreement(
    prefix: str, title: str, subject: Subject, items: Tensor, their_top: Codes, their_prior: Codes | None
) -> Result:
    """Compare the subject's latents of these items with other latents, and return one section of lines.

    `their_top` is compared with the leading delivered latents, and `their_prior` with those in the prior's axes. A
    baseline is scored only if they have an entry for it.
    """
    assert len(items) >= MIN_ROWS
    section = Section(prefix, title, len(items))
    our_prior = subject.prior_latents(items)
    result = correlation_lines(section, "", "delivered axes", subject.top_latents(items), their_top)
    if not our_prior or not their_prior:
        return result
    prior = subject.model.fitted_prior
    if prior.has_own_axes:
        result += correlation_lines(section, "_prior", "the prior's axes", our_prior, their_prior)
    return result + Result(relation_lines(section, prior.family, our_prior, their_prior))


def correlation_lines(section: Section, suffix: str, axes: str, ours: Codes, theirs: Codes) -> Result:
    """Return the lines on the strong and the weak mean correlation (MCC), and the matrix of correlations to draw."""
    agreements = {name: mcc(ours[name], z) for name, z in theirs.items()}
    matrix = agreements["value"].correlation
    lines = []
    for sense, rows_per_column in (("strong", ROWS_TO_MATCH), ("weak", ROWS_TO_FIT)):
        scores = {name: getattr(agreement, sense) for name, agreement in agreements.items()}
        needed = rows_needed(max(matrix.shape), rows_per_column)
        interval = intervals.of_correlation(scores["value"], section.scored)
        lines.append(section.line(sense + suffix, f"{sense} MCC, {axes}", scores, needed, interval))
    return Result(lines, correlations={f"{section.title}, {axes}": matrix.round(4).tolist()})


def relation_lines(section: Section, family: Family, ours: Codes, theirs: Codes) -> list[Line]:
    """Return the lines on the theorem's conclusion, Eq. 8: T(z) = A T(z') + c, with an invertible A."""
    relations = {
        name: linear_relation(family.statistics(ours[name]), family.statistics(z)) for name, z in theirs.items()
    }
    needed = rows_needed(len(family.statistic_names) * theirs["value"].shape[1], ROWS_TO_FIT)
    lines = []
    for i, statistic in enumerate(family.statistic_names):
        scores = {name: relation.r_squared[i] for name, relation in relations.items()}
        interval = intervals.of_fit(scores["value"], section.scored)
        title = f"Eq. 8: R squared for {statistic}"
        lines.append(section.line(f"relation.{statistic}", title, scores, needed, interval))
    numbers = {name: relation.condition_number for name, relation in relations.items()}
    conditioning = section.line("condition_number", "Eq. 8: condition number of A", numbers, needed, None)
    if conditioning.value is not None:
        conditioning.verdict = "invertible" if conditioning.value < MAX_CONDITION_NUMBER else "nearly singular"
    return [*lines, conditioning]
