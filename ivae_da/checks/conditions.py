"""The verdicts on Theorem 1's conditions."""

import torch

from ivae_da.augment.pairs import Pairs
from ivae_da.checks import intervals
from ivae_da.checks.findings import Check, Line
from ivae_da.checks.ranks import Ranks, data_tangents, measure_ranks
from ivae_da.checks.subject import Inquiry
from ivae_da.checks.summary import held_out_rows
from ivae_da.identify.ranks import EFFECTIVE, NUMERICAL
from ivae_da.models.representation import Representation

SECTION = "Theorem 1's conditions"
PASSES, FAILS, BY_CONSTRUCTION = "not contradicted", "fails", "holds by construction"
MEANINGS = {
    "jacobian": "The prior does not move in enough directions as x changes, so Theorem 1 gives no guarantee.",
    "tangent": "Real data moves the prior in too few directions, so Theorem 1 gives no guarantee on it.",
    "variability": "Some latents share their way of depending on the condition, so no theorem tells them all apart.",
    "decoder": "Somewhere a direction of the latents changes almost nothing, so it cannot be recovered there.",
    "dependence": "The condition says nothing about its views, or too few items are held out to show that it does.",
}


def applies(inquiry: Inquiry) -> bool:
    return True


def add(inquiry: Inquiry, check: Check) -> None:
    subject = inquiry.subject
    tangents = data_tangents(subject.trained, subject.pairs) if subject.condition == "data" else None
    trained, untrained = (
        measure_ranks(model, subject.pairs, subject.checked, subject.condition, tangents)
        for model in (subject.trained, subject.untrained)
    )
    check.lines += condition_lines(trained, untrained, subject.trained, subject.condition, len(subject.data.classes))
    check.lines.append(dependence_line(subject.trained, subject.pairs))
    for line in check.lines:
        if line.verdict == FAILS:
            line.note = f"{MEANINGS[line.key]} {_weight(line.key, check, subject.trained)} {line.note}".strip()
    check.conclusion = conclusion(check.lines, subject.trained)
    for suffix, ranks in (("", trained), (", untrained", untrained)):
        check.singular_values |= {name + suffix: rank.singular_values for name, rank in vars(ranks).items() if rank}


def _weight(key: str, check: Check, representation: Representation) -> str:
    """Whether a failing row matters."""
    if key == "dependence":
        return "This matters: without it the pairs identify nothing."
    if key == "decoder":
        return "This matters only for the weakest latents."
    if representation.model.pinned:
        return "This does not matter for pinned latents; for the others, go by their status."
    if key != "variability" and check["variability"].verdict == PASSES and representation.prior.family.has_scale:
        return "This does not matter here: variability passes, and is enough."
    return "This matters only for a claim of identifiability; go by each latent's status."


def condition_lines(
    trained: Ranks, untrained: Ranks, representation: Representation, condition: str, classes: int
) -> list[Line]:
    prior, needed = representation.prior, trained.variability.needed
    size, k = torch.Size(representation.shape).numel(), len(prior.family.kinds)

    def line(key: str, name: str, kind: str, note: str) -> Line:
        rank, initial = getattr(trained, key), getattr(untrained, key)
        value = getattr(rank, kind)
        verdict = PASSES if value == rank.needed else FAILS
        return Line(
            key, SECTION, name, verdict, value=value, needed=rank.needed, untrained=getattr(initial, kind), note=note
        )

    lines = [
        Line("noise", SECTION, "(i) the noise's characteristic function", BY_CONSTRUCTION),
        Line("statistics", SECTION, "(ii) independent sufficient statistics", BY_CONSTRUCTION),
    ]
    scope = f"Checked on the n = {needed // k} most informative of the prior's {prior.size} latents, with k = {k}."
    if trained.jacobian is None:
        reason = "labels have no derivative" if condition == "label" else "the prior ignores x"
        verdict = "does not apply" if condition == "label" else FAILS
        lines.append(
            Line(
                "jacobian",
                SECTION,
                "(iii) rank of lambda's Jacobian",
                verdict,
                note=f"{scope} Here {reason}.",
            )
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
    if trained.decoder is None:
        lines.append(Line("decoder", SECTION, "injective decoder", BY_CONSTRUCTION))
    else:
        lines.append(
            line(
                "decoder", "injective decoder", "effective", f"At the worst point tried, with a floor of {EFFECTIVE:g}."
            )
        )
    return lines


@torch.no_grad()
def dependence_line(representation: Representation, pairs: Pairs) -> Line:
    """A network of x has some rank even where x says nothing about a, so test that on held-out pairs."""
    condition, views, _ = pairs.draw(held_out_rows(representation, pairs.data, 1000), 1, representation.prepare)
    prior, gains = representation.prior, []
    for given, seen in zip(condition.split(100), views[:, 0].split(100)):
        z, fitted = prior.factorised(representation.model.encode(seen)), prior(given)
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


def conclusion(lines: list[Line], representation: Representation) -> str:
    verdicts = {line.key: line for line in lines}
    passed = {key for key, line in verdicts.items() if line.verdict in (PASSES, BY_CONSTRUCTION)}
    if "dependence" not in passed:
        text = (
            "The held-out pairs show no dependence on the condition, so the ranks mean nothing and no theorem applies."
        )
    elif {"jacobian", "tangent"} <= passed:
        text = "Condition (iii) is not contradicted. No finite test can prove it."
    elif "variability" in passed:
        status = (
            "fails"
            if verdicts["jacobian"].verdict == FAILS
            else "fails along the data"
            if "jacobian" in passed
            else "does not apply"
        )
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
    if "decoder" not in passed:
        text += " Somewhere the decoder is nearly flat along a latent direction, which both theorems rule out."
    prior = representation.prior
    if (checked := (verdicts["variability"].needed or 0) // len(prior.family.kinds)) < prior.size:
        text += f" The ranks cover only {checked} of the prior's {prior.size} latents."
    if not prior.family.has_scale:
        text += " A mean-only prior is identifiable only up to a linear map, whatever its rank."
    return text
