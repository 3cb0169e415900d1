"""The ranks of a model's prior and decoder, measured on its informative latents."""

import copy
from dataclasses import dataclass

import torch
from torch import Tensor

from ivae_da.data.pairs import Pairs
from ivae_da.identify.ranks import Rank, injectivity_rank, jacobian_rank, local_tangents, variability_rank
from ivae_da.models.base import FLOOR_ROWS, Model
from ivae_da.models.latents import MARGIN

MAX_CHECKED = 32
POINTS, SLOW_POINTS = 16, 2


@dataclass
class Ranks:
    """`tangent` is None where lambda is no function of x, and `decoder` is None for a flow."""

    tangent: Rank | None
    variability: Rank
    decoder: Rank | None


@torch.no_grad()
def informative_in_prior_axes(model: Model, pairs: Pairs) -> Tensor:
    """The prior's latents that stand above the noise floor, most clearly first; or all, if none does."""
    prior, data = model.fitted_prior, pairs.data
    items = data.take(model.rows(data, "test"))
    stds = prior.factorised(model.embed(items, raw=True)).std(0)
    basis, prepared = prior.factorised(torch.eye(prior.size)), model.prepare(items[:FLOOR_ROWS])
    clearance = stds / model.prior_noise_floor(prepared, basis)
    count = min(MAX_CHECKED, int((clearance > MARGIN).sum()) or prior.size)
    return clearance.argsort(descending=True, stable=True)[:count]


def data_tangents(model: Model, pairs: Pairs, points: int = POINTS) -> list[Tensor]:
    """At the points that `measure_ranks` tries."""
    data = pairs.data
    at = model.prepare(data.take(model.rows(data, "test", points))).double()
    return local_tangents(model.prepare(data.take(model.rows(data, "train", 20_000))), at)


def measure_ranks(model: Model, pairs: Pairs, checked: Tensor, tangents: list[Tensor] | None = None) -> Ranks:
    """At as many points as there are `tangents`."""
    data, condition = pairs.data, model.condition
    precise = copy.deepcopy(model).double().requires_grad_(False)
    prior = precise.fitted_prior
    conditions, points = 2000, POINTS if tangents is None else len(tangents)
    if prior.slow:
        points, conditions = min(points, SLOW_POINTS), 200
    items = precise.prepare(data.take(model.rows(data, "test", conditions)))

    def natural(x: Tensor) -> Tensor:
        return prior.natural_parameters(x)[:, checked].flatten(1)

    def fisher_roots(x: Tensor) -> Tensor:
        return prior.family.fisher_root(*prior.location_and_scale(x))[:, checked]

    given = torch.arange(len(data.classes)) if condition == "label" else items
    typical_root = torch.block_diag(*fisher_roots(given).mean(0))
    ranks = Ranks(None, variability_rank(natural(given) @ typical_root.T), None)
    at = items[:points]
    if condition == "data":
        metrics = torch.stack([torch.block_diag(*roots) for roots in fisher_roots(at)])
        tangents = tangents or data_tangents(model, pairs, points)
        ranks.tangent = jacobian_rank(natural, at, tangents[:points], metrics)
    if "decoder" in model.parts and not model.invertible:
        z = prior.factorised(precise.encode(items))
        others = z.mean(0).index_fill(0, checked, 0)
        placed = torch.eye(prior.size, dtype=z.dtype)[checked]
        ranks.decoder = injectivity_rank(
            lambda values: precise.decode(prior.to_raw(values @ placed + others)),
            z[:points, checked],
            z[:, checked].std(0).clamp_min(1e-9),
        )
    return ranks
