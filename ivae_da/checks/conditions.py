"""The lines of a check on Theorem 1's conditions, and on the further evidence about the prior."""

from dataclasses import replace

import torch

from ivae_da.checks.record import Line
from ivae_da.checks.subject import Inquiry, Result
from ivae_da.data.pairs import Pairs
from ivae_da.identify import intervals
from ivae_da.identify.ranks import EFFECTIVE
from ivae_da.models import theorem
from ivae_da.models.base import Model
from ivae_da.models.latent_model import needs
from ivae_da.models.ranks import Ranks, data_tangents, measure_ranks
from ivae_da.models.theorem import FAILS, NAMES, Condition

THEOREM_SECTION = "Theorem 1's conditions"
EVIDENCE_SECTION = "Further evidence on the prior"
PASSES = "not contradicted"  # the best verdict on the further evidence, since a finite test proves nothing
FAILURE_MEANS = {
    "tangent": "As real items vary, the prior changes in too few directions.",
    "variability": "Some latents depend on the condition in the same way, so no theorem tells them all apart.",
    "dependence": "The condition says nothing about its views, or too few items are held out to show that it does.",
}
DEPENDENCE_PAIRS = 1000
CHUNK = 100  # pairs that are scored at once
MIN_STANDARD_ERRORS = 3  # by which the test of dependence must beat chance


@needs("prior")
def check_conditions(inquiry: Inquiry) -> Result:
    """Answer each condition of Theorem 1, and test how the prior depends on its condition."""
    subject, model = inquiry.subject, inquiry.model
    tangents = data_tangents(model, subject.pairs) if model.condition == "data" else None
    untrained_model = subject.untrained
    trained = measure_ranks(model, subject.pairs, subject.checked, tangents)
    untrained = measure_ranks(untrained_model, subject.pairs, subject.checked, tangents)
    jacobian = theorem.jacobian_condition(model, subject.data)
    conditions = [
        theorem.noise_condition(model),
        theorem.statistics_condition(model.fitted_prior.family),
        jacobian,
        theorem.decoder_condition(model, trained.decoder),
    ]
    further = [*_rank_lines(trained, untrained, model), _dependence_line(model, subject.pairs)]
    failing = {line.key for line in further if line.verdict == FAILS}

    lines = [_condition_line(key, condition) for key, condition in zip(NAMES, conditions)]
    lines += [_explained(line, failing, model) if line.key in failing else line for line in further]
    return Result(
        lines,
        conclusions=[_conclusion(jacobian, failing, model)],
        theorem=conditions,
        singular_values=_singular_values(trained) | _singular_values(untrained, ", untrained"),
    )


def _singular_values(ranks: Ranks, suffix: str = "") -> dict[str, list[float]]:
    return {name + suffix: rank.singular_values for name, rank in vars(ranks).items() if rank is not None}


def _condition_line(key: str, condition: Condition) -> Line:
    """Return a condition as a line, so that programs can look it up by its key as they do every other line."""
    return Line(
        key,
        THEOREM_SECTION,
        condition.name,
        condition.verdict,
        value=condition.rank,
        needed=condition.needed,
        note=condition.sentence,
    )


def _explained(line: Line, failing: set[str], model: Model) -> Line:
    """Return a failing line with a note that says what the failure means, and whether it matters."""
    if line.key == "dependence":
        weight = "This matters: without such a dependence the pairs identify no free latent."
    elif model.pinned:
        weight = "This does not matter for pinned latents; for the others, go by their status."
    elif "variability" not in failing and model.fitted_prior.family.has_scale:
        weight = "This does not matter here: the variability of lambda passes, and that is enough."
    else:
        weight = "This matters only for a claim of identifiability; go by each latent's status."
    return replace(line, note=f"{FAILURE_MEANS[line.key]} {weight} {line.note}".strip())


def _rank_lines(trained: Ranks, untrained: Ranks, model: Model) -> list[Line]:
    """Return the lines on lambda's rank over the conditions and along the data's tangents."""
    prior = model.fitted_prior
    needed = trained.variability.needed
    k = len(prior.family.statistic_names)

    def line(key: str, name: str, note: str) -> Line:
        rank = getattr(trained, key).effective
        initial = getattr(untrained, key).effective
        verdict = PASSES if rank == needed else FAILS
        return Line(key, EVIDENCE_SECTION, name, verdict, value=rank, needed=needed, untrained=initial, note=note)

    note = (
        f"Checked on the n = {needed // k} most informative of the prior's {prior.size} latents. "
        f"The number of statistics for each is k = {k}."
    )
    if model.condition == "label" and len(model.classes) <= needed:
        note += f" Full rank takes n*k + 1 = {needed + 1} labels, and there are {len(model.classes)}."
    lines = [line("variability", "variability of lambda", note)]
    if trained.tangent is not None:
        note = (
            f"The rank counts singular values above {EFFECTIVE:g} of the largest, and above {EFFECTIVE:g} of the "
            "prior's standard deviation."
        )
        directions = len(trained.tangent.singular_values)
        if directions < needed:
            note += f" The data varies in only {directions} directions here."
        lines.append(line("tangent", "lambda along the data's tangents", note))
    return lines


@torch.no_grad()
def _dependence_line(model: Model, pairs: Pairs) -> Line:
    """Test on held-out pairs whether p(z | x) gives an item's own view a higher density than another item's view.

    The ranks cannot show this, since a network of x has some rank even where x says nothing about the views.
    """
    condition, views, _ = pairs.draw(model.rows(pairs.data, "test", DEPENDENCE_PAIRS), 1, model.prepare)
    prior = model.fitted_prior
    prefers_own = []
    for given, seen in zip(condition.split(CHUNK), views[:, 0].split(CHUNK)):
        z = prior.factorised(model.encode(seen))
        conditional = prior(given)
        prefers_own.append(conditional.log_prob(z) > conditional.log_prob(z.roll(1, 0)))
    share = float(torch.cat(prefers_own).float().mean())
    count = len(condition)
    standard_error = (0.25 / count) ** 0.5  # of the share of heads in as many tosses of a coin
    needed = 0.5 + MIN_STANDARD_ERRORS * standard_error
    return Line(
        "dependence",
        EVIDENCE_SECTION,
        "x predicts its held-out views",
        PASSES if share > needed else FAILS,
        value=share,
        note=(
            "How often p(z | x) prefers the item's own view to another item's. "
            f"Chance gives 0.5, and a pass takes {needed:.2f}."
        ),
        items=count,
        interval=intervals.of_share(share, count),
    )


def _conclusion(jacobian: Condition, failing: set[str], model: Model) -> str:
    """Say what follows from the answers, without answering any condition again."""
    if "dependence" in failing:
        text = (
            "The held-out pairs show no dependence on the condition, so the ranks mean nothing and no theorem applies."
        )
    elif jacobian.verdict in (theorem.HOLDS, theorem.BY_CONSTRUCTION):
        text = "Theorem 1 speaks of models that fit the data exactly, so only other runs can show that latents repeat."
    elif "variability" not in failing:
        text = (
            "Theorem 1's conditions are sufficient and not necessary. The variability condition of Khemakhem et al. "
            "(2020) gives the same conclusion, and the informative latents pass it, so they may still be recovered."
        )
    else:
        text = (
            "The prior does not vary in enough directions, so no theorem here covers all these latents. "
            "Judge them by how well they reproduce."
        )
    if not model.fitted_prior.family.has_scale:
        text += " A mean-only prior is identifiable only up to a linear map, whatever its rank."
    return text
