"""Theorem 1's conditions, measured on one model."""

import copy
from dataclasses import dataclass

import torch
from torch import Tensor

from ivae_da.augment.pairs import Pairs
from ivae_da.identify.axes import row_budget
from ivae_da.identify.findings import Line
from ivae_da.identify.ranks import (
    EFFECTIVE,
    NUMERICAL,
    Rank,
    injectivity_rank,
    jacobian_rank,
    local_tangents,
    variability_rank,
)
from ivae_da.identify.summary import MARGIN, held_out_rows, noise_floor
from ivae_da.models.flow import Flow
from ivae_da.models.prior import ViewsPrior
from ivae_da.models.representation import Representation

SECTION = "Theorem 1's conditions"
PASSES, FAILS, BY_CONSTRUCTION = "not contradicted", "fails", "holds by construction"
MAX_CHECKED = 32
POINTS = 16


@dataclass
class Ranks:
    """The Jacobians are None where lambda is no function of x, and `decoder` is None for a flow."""

    jacobian: Rank | None
    tangent: Rank | None
    variability: Rank
    decoder: Rank | None


@torch.no_grad()
def informative_in_prior_axes(representation: Representation, pairs: Pairs) -> Tensor:
    """The prior's latents that stand above the noise floor, most clearly first; or all, if none does."""
    prior, data = representation.prior, pairs.data
    spread = prior.factorised(representation.encode(data.x[held_out_rows(representation, data)], raw=True)).std(0)
    basis = prior.factorised(torch.eye(prior.size))
    if isinstance(representation.model, Flow) and representation.model.code < prior.size:
        basis = torch.eye(prior.size)
    elif isinstance(representation.model, Flow):
        # A flow's floor is a length in data space, so measure each of these axes by its effect there.
        spread = spread * (basis.inverse() @ representation.axes.matrix).norm(dim=1)
    clearance = spread / noise_floor(representation, data, basis)[: prior.size]
    count = min(MAX_CHECKED, int((clearance > MARGIN).sum()) or prior.size)
    return clearance.argsort(descending=True, stable=True)[:count]


def measure_ranks(
    representation: Representation, pairs: Pairs, checked: Tensor, condition: str, points: int = POINTS
) -> Ranks:
    data = pairs.data
    precise = copy.deepcopy(representation).double().requires_grad_(False)
    prior = precise.prior
    conditions = 2000
    if isinstance(prior, ViewsPrior):  # each lambda costs several passes through the flow
        points, conditions = min(points, 2), 200
    items = precise.prepare(data.x[held_out_rows(representation, data, conditions)])

    def natural(x: Tensor) -> Tensor:
        return prior.natural_parameters(x)[:, checked].flatten(1)

    def fisher_roots(x: Tensor) -> Tensor:
        return prior.family.fisher_root(*prior.location_and_scale(x))[:, checked]

    given = torch.arange(len(data.classes)) if condition == "label" else items
    typical_root = torch.block_diag(*fisher_roots(given).mean(0))
    ranks = Ranks(None, None, variability_rank(natural(given) @ typical_root.T), None)
    at = items[:points]
    if condition == "data":
        metrics = torch.stack([torch.block_diag(*roots) for roots in fisher_roots(at)])
        neighbours = representation.prepare(data.x[data.pick("train", row_budget(representation, 20_000))])
        ranks.jacobian = jacobian_rank(natural, at, metrics=metrics)
        ranks.tangent = jacobian_rank(natural, at, local_tangents(neighbours, at), metrics)
    if not isinstance(precise.model, Flow):
        z = prior.factorised(precise.model.encode(items))
        others = z.mean(0).index_fill(0, checked, 0)
        placed = torch.eye(prior.size, dtype=z.dtype)[checked]
        ranks.decoder = injectivity_rank(
            lambda values: precise.model.decode(prior.to_raw(values @ placed + others)),
            z[:points, checked],
            z[:, checked].std(0).clamp_min(1e-9),
        )
    return ranks


def condition_lines(
    trained: Ranks, untrained: Ranks, representation: Representation, condition: str, classes: int
) -> list[Line]:
    prior, needed = representation.prior, trained.variability.needed
    size, k = torch.Size(representation.shape).numel(), len(prior.family.kinds)

    def line(key: str, name: str, kind: str, note: str) -> Line:
        rank, initial = getattr(trained, key), getattr(untrained, key)
        value = getattr(rank, kind)
        return Line(
            key,
            SECTION,
            name,
            PASSES if value == rank.needed else FAILS,
            value,
            rank.needed,
            None,
            getattr(initial, kind),
            note,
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
    condition, views = pairs.draw(held_out_rows(representation, pairs.data, 1000), 1, representation.prepare)
    prior, gains = representation.prior, []
    for given, seen in zip(condition.split(100), views[:, 0].split(100)):
        z, fitted = prior.factorised(representation.model.encode(seen)), prior(given)
        gains.append(fitted.log_prob(z) > fitted.log_prob(z.roll(1, 0)))
    share, count = float(torch.cat(gains).float().mean()), len(condition)
    needed = 0.5 + 3 * (0.25 / count) ** 0.5
    note = f"How often p(z | x) prefers its own view to another's. Chance is 0.5, and it takes {needed:.2f}."
    return Line(
        "dependence", SECTION, "x predicts its held-out views", PASSES if share > needed else FAILS, share, note=note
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
