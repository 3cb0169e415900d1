"""The ranks of Theorem 1's conditions, measured on one model."""

import copy
from dataclasses import dataclass

import torch
from torch import Tensor

from ivae_da.augment.pairs import Pairs
from ivae_da.identify.ranks import Rank, injectivity_rank, jacobian_rank, local_tangents, variability_rank
from ivae_da.models.representation import FLOOR_ROWS, MARGIN, Representation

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
    items = data.take(representation.rows(data, "test"))
    stds = prior.factorised(representation.encode(items, raw=True)).std(0)
    basis, prepared = prior.factorised(torch.eye(prior.size)), representation.prepare(items[:FLOOR_ROWS])
    clearance = stds / representation.model.prior_noise_floor(prepared, basis, representation.axes.matrix)
    count = min(MAX_CHECKED, int((clearance > MARGIN).sum()) or prior.size)
    return clearance.argsort(descending=True, stable=True)[:count]


def data_tangents(representation: Representation, pairs: Pairs, points: int = POINTS) -> list[Tensor]:
    """At the points that `measure_ranks` tries."""
    data = pairs.data
    at = representation.prepare(data.take(representation.rows(data, "test", points))).double()
    return local_tangents(representation.prepare(data.take(data.pick("train", representation.row_budget(20_000)))), at)


def measure_ranks(
    representation: Representation, pairs: Pairs, checked: Tensor, condition: str, tangents: list[Tensor] | None = None
) -> Ranks:
    """At as many points as there are `tangents`."""
    data = pairs.data
    precise = copy.deepcopy(representation).double().requires_grad_(False)
    prior = precise.prior
    conditions, points = 2000, POINTS if tangents is None else len(tangents)
    if prior.slow:
        points, conditions = min(points, 2), 200
    items = precise.prepare(data.take(representation.rows(data, "test", conditions)))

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
        tangents = tangents or data_tangents(representation, pairs, points)
        ranks.jacobian = jacobian_rank(natural, at, metrics=metrics)
        ranks.tangent = jacobian_rank(natural, at, tangents[:points], metrics)
    if not precise.model.invertible:
        z = prior.factorised(precise.model.encode(items))
        others = z.mean(0).index_fill(0, checked, 0)
        placed = torch.eye(prior.size, dtype=z.dtype)[checked]
        ranks.decoder = injectivity_rank(
            lambda values: precise.model.decode(prior.to_raw(values @ placed + others)),
            z[:points, checked],
            z[:, checked].std(0).clamp_min(1e-9),
        )
    return ranks
