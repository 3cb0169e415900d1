"""One plain answer for each condition of Theorem 1, for the whole model."""

import math

import torch

from ivae_da.models.base import Model
from ivae_da.models.flow import Flow
from ivae_da.models.priors import Family
from ivae_da.models.ranks import POINTS, Ranks
from ivae_da.models.vae import PyroModel
from ivae_da.trust.findings import Condition

HOLDS, FAILS, UNTESTABLE = "holds", "fails", "cannot be tested"


def theorem_answers(model: Model, ranks: Ranks) -> list[Condition]:
    return [_noise(model), _statistics(model.fitted_prior.family), _jacobian(model, ranks), _injective(model, ranks)]


def _noise(model: Model) -> Condition:
    name = "(i) The noise hides nothing"
    if isinstance(model, Flow):
        law, scale = "Gaussian", model.noise
    elif isinstance(model, PyroModel):
        law = model.settings.likelihood.capitalize()
        scale = float(model.noise.log_scale.detach().exp().mean()) + model.noise.least
    else:
        return Condition(name, UNTESTABLE, "no scale", "This model does not state its noise.")
    sentence = f"It is {law}, and the characteristic function of that is nowhere zero."
    return Condition(name, HOLDS, f"scale {scale:.2g}", sentence)


def statistics_rank(family: Family) -> int:
    """The least on the two sides of zero, since z and |z| are independent only across it."""
    sides = torch.tensor([[-1.0], [1.0]]) * torch.linspace(0.1, 3, 64)
    values = family.statistics(sides)
    return int(torch.linalg.matrix_rank(values - values.mean(1, keepdim=True), rtol=1e-4).min())


def _statistics(family: Family) -> Condition:
    rank, count, listed = statistics_rank(family), len(family.kinds), " and ".join(family.kinds)
    name, number = "(ii) The statistics are independent", f"rank {rank} of {count}"
    if rank < count:
        return Condition(name, FAILS, number, f"Among {listed}, one follows from the others on one side of zero.")
    return Condition(name, HOLDS, number, f"No sum of multiples of {listed} is constant on either side of zero.")


def _jacobian(model: Model, ranks: Ranks) -> Condition:
    name, prior, rank = "(iii) The Jacobian of lambda has full rank", model.fitted_prior, ranks.jacobian
    needed, values = prior.size * len(prior.family.kinds), math.prod(model.shape)
    if model.condition == "label":
        number = f"{len(model.classes)} labels"
        return Condition(name, UNTESTABLE, number, "Labels have no derivative, so see the variability of lambda.")
    if rank is None:
        return Condition(name, FAILS, f"rank 0 of {needed}", "This prior does not depend on x.")
    if needed > values:
        sentence = f"lambda has {needed:,} values and x only {values:,}, so no training can give it."
        return Condition(name, FAILS, f"rank at most {values:,} of {needed:,}", sentence)
    number = f"rank {rank.numerical} of {rank.needed}"
    if rank.numerical < rank.needed:
        return Condition(name, FAILS, number, "At every point tried, some part of lambda does not move with x.")
    if rank.needed < needed:
        sentence = f"It is full for the most informative latents, but all {prior.size} would need {needed}."
        return Condition(name, UNTESTABLE, number, sentence)
    return Condition(name, HOLDS, number, "One point is enough, though a random network has such a point too.")


def _injective(model: Model, ranks: Ranks) -> Condition:
    name, rank = "The model's f is one to one", ranks.decoder
    if model.invertible:
        return Condition(name, HOLDS, "determinant 1", "A flow is built of steps that can each be undone.")
    if rank is None:
        return Condition(name, UNTESTABLE, "no rank", "This model has no decoder.")
    number = f"rank {rank.effective} of {rank.needed}"
    if rank.effective < rank.needed:
        return Condition(name, FAILS, number, "Somewhere a direction of the latents changes almost nothing.")
    return Condition(name, UNTESTABLE, number, f"It is so near {POINTS} points, and no finite test covers all of them.")
