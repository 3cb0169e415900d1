"""The ranks of a model's prior and decoder, measured on its informative latents.

The "prior's axes" are those in which the prior factorises. They need not be the axes of the delivered latents.
"""

import copy
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from ivae_da.data.pairs import Pairs
from ivae_da.identify.ranks import Rank, injectivity_rank, jacobian_rank, local_tangents, variability_rank
from ivae_da.models.base import Model
from ivae_da.models.latent_model import FLOOR_ROWS
from ivae_da.models.latents import NOISE_MARGIN

MAX_CHECKED = 32  # the most latents on which a rank is taken
NEIGHBOUR_ROWS = 20_000  # the training items among which a point's neighbours are sought

# A prior that runs a whole flow is slow, and so it is tried on fewer items.
POINTS = 16  # held-out points at which a Jacobian is taken
SLOW_POINTS = 2
CONDITIONS = 2000  # held-out items over which lambda's variability is taken
SLOW_CONDITIONS = 200
QUICK_CONDITIONS = 256  # which are enough for a mean, and for the ranks in TensorBoard and in a comparison


@dataclass
class Ranks:
    """The three ranks of one model.

    Attributes:
        tangent: That of d lambda / dx along the directions in which the data varies; None if lambda does not see x.
        variability: That of the differences of lambda between conditions.
        decoder: That of the decoder's Jacobian; None for a flow, and for a model without a decoder.
    """

    tangent: Rank | None
    variability: Rank
    decoder: Rank | None


def informative_in_prior_axes(model: Model, pairs: Pairs) -> Tensor:
    """Return the indices of the prior's latents that stand above the noise floor, the clearest first.

    If no latent does, all count. There are at most `MAX_CHECKED`.
    """
    clearance = _clearance(model, pairs)
    count = int((clearance > NOISE_MARGIN).sum()) or len(clearance)
    return clearance.argsort(descending=True, stable=True)[: min(MAX_CHECKED, count)]


@torch.no_grad()
def _clearance(model: Model, pairs: Pairs) -> Tensor:
    """Return the spread of each of the prior's latents (size,), over its noise floor."""
    prior, data = model.fitted_prior, pairs.data
    items = data.take(model.rows(data, "test", FLOOR_ROWS))
    stds = prior.factorised(model.embed(items, raw=True)).std(0)
    basis = prior.factorised(torch.eye(prior.size))
    return stds / model.prior_noise_floor(model.prepare(items), basis)


def leading_ranks(model: Model, pairs: Pairs, points: int) -> Ranks:
    """Measure the ranks on the `MAX_CHECKED` clearest latents, whether or not they are informative.

    The rank that is needed then depends on the settings alone, so ranks can be compared between runs and over time.
    """
    pairs = replace(pairs, data=replace(pairs.data, test=pairs.data.pick("test", QUICK_CONDITIONS)))
    leading = _clearance(model, pairs).argsort(descending=True, stable=True)[:MAX_CHECKED]
    tangents = data_tangents(model, pairs, points) if model.condition == "data" else None
    return measure_ranks(model, pairs, leading, tangents, with_decoder=False)


def data_tangents(model: Model, pairs: Pairs, points: int = POINTS) -> list[Tensor]:
    """Return the directions (d, D) in which the data varies around each of the points that `measure_ranks` tries."""
    data = pairs.data
    at = model.prepare(data.take(model.rows(data, "test", points))).double()
    neighbours = model.prepare(data.take(model.rows(data, "train", NEIGHBOUR_ROWS)))
    return local_tangents(neighbours, at)


def measure_ranks(
    model: Model, pairs: Pairs, checked: Tensor, tangents: list[Tensor] | None = None, with_decoder: bool = True
) -> Ranks:
    """Measure the model's ranks on held-out items, in float64.

    Arguments:
        checked: The indices of the latents that count, in the prior's axes.
        tangents: What `data_tangents` gave, to save computing it again. One point is tried for each of them.
        with_decoder: Whether to measure the decoder's rank too.
    """
    data = pairs.data
    precise = copy.deepcopy(model).double().requires_grad_(False)
    prior = precise.fitted_prior
    points = POINTS if tangents is None else len(tangents)
    if prior.slow:
        points = min(points, SLOW_POINTS)
    items = precise.prepare(data.take(model.rows(data, "test", SLOW_CONDITIONS if prior.slow else CONDITIONS)))

    def natural(condition: Tensor) -> Tensor:
        return prior.natural_parameters(condition)[:, checked].flatten(1)

    conditions = torch.arange(len(data.classes)) if model.condition == "label" else items
    # These matrices (N, n, k, k) express a change of lambda in the prior's standard deviations.
    fisher_roots = prior.family.fisher_root(*prior.location_and_scale(conditions[:QUICK_CONDITIONS]))[:, checked]
    typical_root = torch.block_diag(*fisher_roots.mean(0))
    variability = variability_rank(natural(conditions) @ typical_root.T)

    tangent = None
    if model.condition == "data":
        metrics = torch.stack([torch.block_diag(*roots) for roots in fisher_roots[:points]])
        tangents = tangents or data_tangents(model, pairs, points)
        tangent = jacobian_rank(natural, items[:points], tangents[:points], metrics)

    decoder = None
    if with_decoder and "decoder" in model.parts and not model.invertible:
        decoder = _decoder_rank(precise, items[:QUICK_CONDITIONS], checked, points)
    return Ranks(tangent, variability, decoder)


def _decoder_rank(model: Model, items: Tensor, checked: Tensor, points: int) -> Rank:
    """Return the rank of the decoder's Jacobian in the `checked` latents, with the others held at their mean."""
    prior = model.fitted_prior
    z = prior.factorised(model.encode(items))
    others = z.mean(0).index_fill(0, checked, 0)
    placement = torch.eye(prior.size, dtype=z.dtype)[checked]

    def decode(values: Tensor) -> Tensor:
        return model.decode(prior.to_raw(values @ placement + others))

    return injectivity_rank(decode, z[:points, checked], z[:, checked].std(0).clamp_min(1e-9))
