"""The lines of a check on Theorem 1's conditions, and on the further evidence about the prior."""

import torch

from ivae_da.checks.record import Check, Line
from ivae_da.checks.subject import Inquiry
from ivae_da.data.pairs import Pairs
from ivae_da.identify import intervals
from ivae_da.identify.ranks import EFFECTIVE
from ivae_da.models import theorem
from ivae_da.models.base import Model, needs
from ivae_da.models.ranks import Ranks, data_tangents, measure_ranks
from ivae_da.models.theorem import FAILS, NAMES, Condition

THEOREM, SECTION = "Theorem 1's conditions", "Further evidence on the prior"
PASSES = "not contradicted"
MEANINGS = {
    "tangent": "Real data moves the prior in too few directions.",
    "variability": "Some latents share their way of depending on the condition, so no theorem tells them all apart.",
    "dependence": "The condition says nothing about its views, or too few items are held out to show that it does.",
}


@needs("prior")
def check_conditions(inquiry: Inquiry, check: Check) -> None:
    subject, model = inquiry.subject, inquiry.model
    tangents = data_tangents(model, subject.pairs) if model.condition == "data" else None
    trained, untrained = (
        measure_ranks(each, subject.pairs, subject.checked, tangents) for each in (model, subject.untrained)
    )
    jacobian = theorem.jacobian_condition(model, subject.data)
    check.theorem = [
        theorem.noise_condition(model),
        theorem.statistics_condition(model.fitted_prior.family),
        jacobian,
        theorem.decoder_condition(model, trained.decoder),
    ]
    evidence = {
        line.key: line for line in [*rank_lines(trained, untrained, model), dependence_line(model, subject.pairs)]
    }
    failing = {key for key, line in evidence.items() if line.verdict == FAILS}
    for key in failing:
        evidence[key].note = f"{MEANINGS[key]} {_weight(key, failing, model)} {evidence[key].note}".strip()
    check.lines += [*map(_as_line, NAMES, check.theorem), *evidence.values()]
    check.conclusion = conclusion(jacobian, failing, model)
    for suffix, ranks in (("", trained), (", untrained", untrained)):
        check.singular_values |= {name + suffix: rank.singular_values for name, rank in vars(ranks).items() if rank}


def _as_line(key: str, condition: Condition) -> Line:
    """Programs look a condition up by its key, as they do every other line."""
    name, verdict = condition.name, condition.verdict
    return Line(key, THEOREM, name, verdict, value=condition.rank, needed=condition.needed, note=condition.sentence)


def _weight(key: str, failing: set[str], model: Model) -> str:
    """Say whether a failing line matters."""
    if key == "dependence":
        return "This matters: without it the pairs identify nothing."
    if model.pinned:
        return "This does not matter for pinned latents; for the others, go by their status."
    if "variability" not in failing and model.fitted_prior.family.has_scale:
        return "This does not matter here: variability passes, and is enough."
    return "This matters only for a claim of identifiability; go by each latent's status."


def rank_lines(trained: Ranks, untrained: Ranks, model: Model) -> list[Line]:
    """Give the ranks of lambda along the data's tangents and over the conditions, on the informative latents."""
    prior, needed, classes = model.fitted_prior, trained.variability.needed, len(model.classes)
    k = len(prior.family.kinds)

    def line(key: str, name: str, note: str) -> Line:
        rank, initial = getattr(trained, key).effective, getattr(untrained, key).effective
        verdict = PASSES if rank == needed else FAILS
        return Line(key, SECTION, name, verdict, value=rank, needed=needed, untrained=initial, note=note)

    note = f"Checked on the n = {needed // k} most informative of the prior's {prior.size} latents, with k = {k}."
    if model.condition == "label" and classes <= needed:
        note += f" It takes n*k + 1 = {needed + 1} labels, and there are {classes}."
    lines = [line("variability", "variability of lambda", note)]
    if trained.tangent is not None:
        note = f"Counts singular values above {EFFECTIVE:g} of the largest, and above {EFFECTIVE:g} prior deviations."
        if (directions := len(trained.tangent.singular_values)) < needed:
            note += f" The data varies in only {directions} directions here."
        lines.append(line("tangent", "lambda along the data's tangents", note))
    return lines


@torch.no_grad()
def dependence_line(model: Model, pairs: Pairs) -> Line:
    """A network of x has some rank even where x says nothing about a, so test that on held-out pairs."""
    condition, views, _ = pairs.draw(model.rows(pairs.data, "test", 1000), 1, model.prepare)
    prior, gains = model.fitted_prior, []
    for given, seen in zip(condition.split(100), views[:, 0].split(100)):
        z, fitted = prior.factorised(model.encode(seen)), prior(given)
        gains.append(fitted.log_prob(z) > fitted.log_prob(z.roll(1, 0)))
    share, count = float(torch.cat(gains).float().mean()), len(condition)
    needed = 0.5 + 3 * (0.25 / count) ** 0.5
    note = f"How often p(z | x) prefers its own view to another's. Chance is 0.5, and it takes {needed:.2f}."
    return Line(
        "dependence",
        SECTION,
        "x predicts its held-out views",
        PASSES if share > needed else FAILS,
        value=share,
        note=note,
        items=count,
        interval=intervals.of_share(share, count),
    )


def conclusion(jacobian: Condition, failing: set[str], model: Model) -> str:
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
