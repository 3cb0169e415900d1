"""The verdicts on Theorem 1's conditions."""

import torch

from ivae_da.augment.pairs import Pairs
from ivae_da.identify import intervals
from ivae_da.identify.ranks import EFFECTIVE, NUMERICAL
from ivae_da.models.base import Model, needs
from ivae_da.models.priors import Prior
from ivae_da.models.ranks import Ranks, data_tangents, measure_ranks
from ivae_da.trust.findings import Check, Line
from ivae_da.trust.subject import Inquiry
from ivae_da.trust.theorem import statistics_rank, theorem_answers

SECTION = "Theorem 1's conditions"
PASSES, FAILS, BY_CONSTRUCTION = "not contradicted", "fails", "holds by construction"
MEANINGS = {
    "jacobian": "The prior does not move in enough directions as x changes, so Theorem 1 gives no guarantee.",
    "tangent": "Real data moves the prior in too few directions, so Theorem 1 gives no guarantee on it.",
    "variability": "Some latents share their way of depending on the condition, so no theorem tells them all apart.",
    "decoder": "Somewhere a direction of the latents changes almost nothing, so it cannot be recovered there.",
    "dependence": "The condition says nothing about its views, or too few items are held out to show that it does.",
}
Holds = dict[str, bool | None]  # for each condition; None where it does not apply


@needs("prior")
def check_conditions(inquiry: Inquiry, check: Check) -> None:
    subject = inquiry.subject
    tangents = data_tangents(subject.model, subject.pairs) if subject.model.condition == "data" else None
    trained, untrained = (
        measure_ranks(model, subject.pairs, subject.checked, tangents) for model in (subject.model, subject.untrained)
    )
    dependence, depends = dependence_line(subject.model, subject.pairs)
    holds = {**ranks_hold(trained, subject.model.condition), "dependence": depends}
    lines = condition_lines(trained, untrained, holds, subject.model)
    for line in [*lines, dependence]:
        if holds.get(line.key) is False:
            line.note = f"{MEANINGS[line.key]} {_weight(line.key, holds, subject.model)} {line.note}".strip()
        check.lines.append(line)
    check.theorem = theorem_answers(subject.model, trained)
    check.conclusion = conclusion(holds, len(subject.checked), subject.model.fitted_prior)
    for suffix, ranks in (("", trained), (", untrained", untrained)):
        check.singular_values |= {name + suffix: rank.singular_values for name, rank in vars(ranks).items() if rank}


def ranks_hold(ranks: Ranks, condition: str) -> Holds:
    jacobian, tangent, decoder = ranks.jacobian, ranks.tangent, ranks.decoder
    return {
        "jacobian": None if condition == "label" else jacobian is not None and jacobian.numerical == jacobian.needed,
        "tangent": None if tangent is None else tangent.effective == tangent.needed,
        "variability": ranks.variability.effective == ranks.variability.needed,
        "decoder": decoder is None or decoder.effective == decoder.needed,
    }


def _weight(key: str, holds: Holds, model: Model) -> str:
    """Whether a failing row matters."""
    if key == "dependence":
        return "This matters: without it the pairs identify nothing."
    if key == "decoder":
        return "This matters only for the weakest latents."
    if model.pinned:
        return "This does not matter for pinned latents; for the others, go by their status."
    if key != "variability" and holds["variability"] and model.fitted_prior.family.has_scale:
        return "This does not matter here: variability passes, and is enough."
    return "This matters only for a claim of identifiability; go by each latent's status."


def condition_lines(trained: Ranks, untrained: Ranks, holds: Holds, model: Model) -> list[Line]:
    condition, classes = model.condition, len(model.classes)
    prior, needed = model.fitted_prior, trained.variability.needed
    size, k = torch.Size(model.shape).numel(), len(prior.family.kinds)

    def line(key: str, name: str, kind: str, note: str) -> Line:
        rank, initial = getattr(trained, key), getattr(untrained, key)
        value = getattr(rank, kind)
        verdict = PASSES if holds[key] else FAILS
        return Line(
            key, SECTION, name, verdict, value=value, needed=rank.needed, untrained=getattr(initial, kind), note=note
        )

    is_independent = statistics_rank(prior.family) == k
    lines = [
        Line("noise", SECTION, "(i) the noise's characteristic function", BY_CONSTRUCTION),
        Line(
            "statistics",
            SECTION,
            "(ii) independent sufficient statistics",
            BY_CONSTRUCTION if is_independent else FAILS,
        ),
    ]
    scope = f"Checked on the n = {needed // k} most informative of the prior's {prior.size} latents, with k = {k}."
    if trained.jacobian is None:
        reason = "labels have no derivative" if condition == "label" else "the prior ignores x"
        verdict = "does not apply" if condition == "label" else FAILS
        lines.append(
            Line("jacobian", SECTION, "(iii) rank of lambda's Jacobian", verdict, note=f"{scope} Here {reason}.")
        )
    else:
        note = f"{scope} Counts singular values above {NUMERICAL:g} of the largest; a random network passes this too."
        if needed > size:
            note = f"{scope} It cannot be full: n*k = {needed} exceeds the {size} values of x."
        floor = f"Counts singular values above {EFFECTIVE:g} of the largest, and above {EFFECTIVE:g} prior deviations."
        directions = len(trained.tangent.singular_values) if trained.tangent else 0
        if directions < needed:
            floor += f" The data varies in only {directions} directions here."
        lines.append(line("jacobian", "(iii) rank of lambda's Jacobian", "numerical", note))
        lines.append(line("tangent", "(iii) along the data's tangents", "effective", floor))
    too_few = condition == "label" and classes <= needed
    note = f"It takes n*k + 1 = {needed + 1} labels, and there are {classes}." if too_few else ""
    lines.append(line("variability", "variability of lambda", "effective", note))
    if trained.decoder is not None:
        note = f"At the worst point tried, with a floor of {EFFECTIVE:g}."
        lines.append(line("decoder", "injective decoder", "effective", note))
    elif model.invertible:
        lines.append(Line("decoder", SECTION, "injective decoder", BY_CONSTRUCTION))
    return lines


@torch.no_grad()
def dependence_line(model: Model, pairs: Pairs) -> tuple[Line, bool]:
    """A network of x has some rank even where x says nothing about a, so test that on held-out pairs."""
    condition, views, _ = pairs.draw(model.rows(pairs.data, "test", 1000), 1, model.prepare)
    prior, gains = model.fitted_prior, []
    for given, seen in zip(condition.split(100), views[:, 0].split(100)):
        z, fitted = prior.factorised(model.encode(seen)), prior(given)
        gains.append(fitted.log_prob(z) > fitted.log_prob(z.roll(1, 0)))
    share, count = float(torch.cat(gains).float().mean()), len(condition)
    needed = 0.5 + 3 * (0.25 / count) ** 0.5
    note = f"How often p(z | x) prefers its own view to another's. Chance is 0.5, and it takes {needed:.2f}."
    line = Line(
        "dependence",
        SECTION,
        "x predicts its held-out views",
        PASSES if share > needed else FAILS,
        value=share,
        note=note,
        items=count,
        interval=intervals.of_share(share, count),
    )
    return line, share > needed


def conclusion(holds: Holds, checked: int, prior: Prior) -> str:
    if not holds["dependence"]:
        text = (
            "The held-out pairs show no dependence on the condition, so the ranks mean nothing and no theorem applies."
        )
    elif holds["jacobian"] and holds["tangent"]:
        text = "Condition (iii) is not contradicted. No finite test can prove it."
    elif holds["variability"]:
        status = {False: "fails", True: "fails along the data", None: "does not apply"}[holds["jacobian"]]
        text = (
            f"Condition (iii) {status}, but it is sufficient and not necessary. The variability condition of "
            "Khemakhem et al. (2020) gives the same conclusion and is not contradicted, so the latents may "
            "still be recovered."
        )
    else:
        text = (
            "The prior does not vary in enough directions, so no theorem here covers all these latents. "
            "Judge them by how well they reproduce."
        )
    if not holds["decoder"]:
        text += " Somewhere the decoder is nearly flat along a latent direction, which both theorems rule out."
    if checked < prior.size:
        text += f" The ranks cover only {checked} of the prior's {prior.size} latents."
    if not prior.family.has_scale:
        text += " A mean-only prior is identifiable only up to a linear map, whatever its rank."
    return text
