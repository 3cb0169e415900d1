"""Run every check on a trained model, with PCA and the untrained model beside each score."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from ivae_da.augment.pairs import Pairs
from ivae_da.config import Config
from ivae_da.data import as_float
from ivae_da.identify import conditions
from ivae_da.identify.agreement import MIN_ROWS, Agreement, linear_relation, mcc
from ivae_da.identify.axes import ROWS, row_budget
from ivae_da.identify.factors import STRONG, image_factors, match_factors
from ivae_da.identify.findings import Check, Latent, Line
from ivae_da.identify.information import mutual_information
from ivae_da.identify.summary import TOP, Summary, held_out_rows
from ivae_da.models.flow import Flow
from ivae_da.models.representation import Representation
from ivae_da.seeding import seeded

MAX_LISTED = 64
GRADES = ((0.9, "high"), (0.7, "partial"), (-np.inf, "low"))

Encoder = Callable[[Tensor], Tensor]


@dataclass
class Subject:
    """A model under test, with the pairs that it trained on and its state at initialisation."""

    name: str
    config: Config
    trained: Representation
    untrained: Representation
    pairs: Pairs

    @cached_property
    def checked(self) -> Tensor:
        return conditions.informative_in_prior_axes(self.trained, self.pairs)

    @cached_property
    def components(self) -> tuple[Tensor, Tensor]:
        """The training items' mean, and as many principal directions (D, n) as the model has code."""
        data = self.pairs.data
        items = data.items(data.pick("train", row_budget(self.trained, ROWS))).flatten(1)
        count = min(self.trained.model.code, MAX_LISTED, *items.shape)
        with seeded(0):
            directions = torch.pca_lowrank(items, min(2 * count + 16, *items.shape), niter=6)[2]
        return items.mean(0), directions[:, :count]

    def pca(self, items: Tensor) -> Tensor:
        mean, directions = self.components
        return (items.flatten(1) - mean) @ directions

    def encoders(self) -> list[Encoder]:
        """In the order of a table's columns."""
        return [self.trained.encode, self.pca, self.untrained.encode]

    def top_latents(self, items: Tensor) -> list[Tensor]:
        return [encode(items)[:, : min(TOP, self.trained.model.code)] for encode in self.encoders()]

    @torch.no_grad()
    def prior_latents(self, items: Tensor) -> list[Tensor]:
        trained, untrained = (
            model.prior.factorised(model.encode(items, raw=True)) for model in (self.trained, self.untrained)
        )
        return [trained[:, self.checked], self.pca(items)[:, : len(self.checked)], untrained[:, self.checked]]


def run_checks(
    subject: Subject, summary: Summary, others: Sequence[Subject], measured: Mapping[str, np.ndarray]
) -> Check:
    """`measured` holds the user's own factors, with a value for every row of the data."""
    data = subject.pairs.data
    rows = held_out_rows(subject.trained, data)
    items = data.items(rows)
    check = Check(fingerprint=data.fingerprint)
    with seeded(0):
        _add_conditions(check, subject)
        _add_reconstruction(check, subject, items)
        _add_latents(check, subject, summary, rows)
        _add_factors(check, subject, rows, measured)
    if len(rows) < MIN_ROWS:
        check.conclusion += " Too few items are held out to compare latents."
        return check
    scores = []
    for number, other in enumerate(others, 1):
        theirs = other.top_latents(items), other.prior_latents(items)
        scores.append(
            _add_agreement(check, f"against_{number}", f"Against {other.name}", subject, items, *theirs).per_latent
        )
    for latent, score in zip(check.latents, np.mean(scores, 0) if scores else []):
        latent.reproduces = float(score)
    if others:
        check.conclusion += " Agreement between runs shows stability and nothing more: compare it with PCA's."
    if data.z is not None:
        truth, views = [data.z[rows, 0]] * 3, items if data.a is None else as_float(data.a[rows, 0])
        agreement = _add_agreement(check, "truth", "Against the true latents", subject, views, truth, truth)
        for latent, score, match in zip(check.latents, agreement.per_latent, agreement.matches):
            latent.recovers = float(score) if match >= 0 else None
    return check


def _add_conditions(check: Check, subject: Subject) -> None:
    condition = subject.config.condition
    trained, untrained = (
        conditions.measure_ranks(model, subject.pairs, subject.checked, condition)
        for model in (subject.trained, subject.untrained)
    )
    check.lines += conditions.condition_lines(
        trained, untrained, subject.trained, condition, len(subject.pairs.data.classes)
    )
    check.lines.append(conditions.dependence_line(subject.trained, subject.pairs))
    check.conclusion = conditions.conclusion(check.lines, subject.trained)
    for suffix, ranks in (("", trained), (", untrained", untrained)):
        check.singular_values |= {name + suffix: rank.singular_values for name, rank in vars(ranks).items() if rank}


def _add_reconstruction(check: Check, subject: Subject, items: Tensor) -> None:
    items = items[:2000]
    mean, directions = subject.components
    count = directions.shape[1]

    ours, initial = (model.reconstruct(items, count).flatten(1) for model in (subject.trained, subject.untrained))
    rebuilt = ours, subject.pca(items) @ directions.T + mean, initial
    value, pca, untrained = (float((each - items.flatten(1)).square().mean()) for each in rebuilt)
    verdict = "better than PCA" if value < pca else "no better than PCA"
    note = f"Through the top {count} latents or components."
    if count == len(mean):
        verdict, note = "no comparison", "With as many components as values, PCA is exact."
    if isinstance(subject.trained.model, Flow):
        note += " With all its latents a flow inverts exactly."
    check.lines.append(
        Line(
            "reconstruction",
            "Reconstruction",
            "held-out mean squared error",
            verdict,
            value,
            None,
            pca,
            untrained,
            note,
        )
    )


def _add_latents(check: Check, subject: Subject, summary: Summary, rows: Tensor) -> None:
    informative = summary.informative.tolist()
    listed = [i for i in range(len(informative)) if i < TOP or informative[i]][:MAX_LISTED]
    condition, views = subject.pairs.draw(rows[:1000], 1, subject.trained.prepare)
    information = mutual_information(subject.trained, condition, views[:, 0], listed)
    check.latents = [
        Latent(i, float(summary.spectrum[i]), informative[i], nats) for i, nats in zip(listed, information)
    ]


def _add_factors(check: Check, subject: Subject, rows: Tensor, measured: Mapping[str, np.ndarray]) -> None:
    data, policy = subject.pairs.data, subject.pairs.policy
    items, labels = data.items(rows), None if data.y is None else data.y[rows]
    clean = subject.top_latents(items)
    if measured:
        factors = {name: values[rows.numpy()] for name, values in measured.items()}
        _add_matches(check, "measured", "Your measurements", clean, factors, None, names_latents=True)
    if data.is_images:
        section = "Image factors" + ("" if labels is None else ", within classes")
        _add_matches(check, "factor", section, clean, image_factors(items), labels, names_latents=True)
    drawn = policy.draw(len(rows))
    if varied := {name: values.numpy() for name, values in drawn.items() if values.std() > 0 and name != "noise"}:
        views = policy.apply(items, drawn)
        changes = [(encode(views) - encode(items))[:, :MAX_LISTED] for encode in subject.encoders()]
        _add_matches(
            check,
            "augmentation",
            "Augmentation, against a latent's change",
            changes,
            varied,
            None,
            names_latents=False,
        )


def _add_matches(
    check: Check,
    prefix: str,
    section: str,
    latents: list[Tensor],
    factors: Mapping[str, np.ndarray],
    labels: Tensor | None,
    names_latents: bool,
) -> None:
    found, *baselines = ({match.factor: match for match in match_factors(z, factors, labels)} for z in latents)
    for name in factors:
        match = found.get(name)
        pca, untrained = (abs(other[name].correlation) if name in other else None for other in baselines)
        value = None if match is None else abs(match.correlation)
        verdict = "no latent left for it" if match is None else f"latent {match.latent + 1}"
        if match is not None and abs(match.correlation) < STRONG:
            verdict += ", weakly"
        elif match is not None and names_latents and all(known.latent != match.latent for known in check.factors):
            check.factors.append(match)
        check.lines.append(Line(f"{prefix}.{name}", section, name, verdict, value, None, pca, untrained))


def _add_agreement(
    check: Check,
    prefix: str,
    section: str,
    subject: Subject,
    items: Tensor,
    their_top: list[Tensor],
    their_prior: list[Tensor],
) -> Agreement:
    def add(key: str, name: str, values: Sequence[float], verdict: str | None = None) -> None:
        verdict = verdict or next(grade for least, grade in GRADES if values[0] >= least)
        check.lines.append(Line(f"{prefix}.{key}", section, name, verdict, values[0], None, values[1], values[2]))

    our_prior, family = subject.prior_latents(items), subject.trained.prior.family
    delivered = [mcc(*pair) for pair in zip(subject.top_latents(items), their_top)]
    factorised = [mcc(*pair) for pair in zip(our_prior, their_prior)]
    for suffix, axes, agreements in (
        ("", "delivered axes", delivered),
        ("_prior", "the prior's axes", factorised),
    ):
        add(f"strong{suffix}", f"strong MCC, {axes}", [agreement.strong for agreement in agreements])
        add(f"weak{suffix}", f"weak MCC, {axes}", [agreement.weak for agreement in agreements])
        check.correlations[f"{section}, {axes}"] = agreements[0].correlation.round(4).tolist()
    relations = [
        linear_relation(family.statistics(ours), family.statistics(theirs))
        for ours, theirs in zip(our_prior, their_prior)
    ]
    for i, kind in enumerate(family.kinds):
        add(
            f"relation.{kind}",
            f"Eq. 8: R squared for {kind}",
            [relation.r_squared[i] for relation in relations],
        )
    numbers = [relation.condition_number for relation in relations]
    add(
        "condition_number",
        "Eq. 8: condition number of A",
        numbers,
        "invertible" if numbers[0] < 100 else "nearly singular",
    )
    return delivered[0]
