"""The one answer to each condition of Theorem 1. The check, the page and TensorBoard all take it from here."""

import copy
import math
from dataclasses import dataclass

import torch

from ivae_da.data.dataset import Dataset
from ivae_da.identify.ranks import Rank, jacobian_rank
from ivae_da.models.base import Model
from ivae_da.models.ranks import POINTS, SLOW_POINTS
from ivae_da.nn.families import Family
from ivae_da.nn.shared_prior import SharedPrior

HOLDS, BY_CONSTRUCTION, FAILS, UNTESTABLE = "holds", "holds by construction", "fails", "cannot be tested"
NAMES = {  # by the key of the condition's line in a check
    "noise": "(i) The noise hides nothing",
    "statistics": "(ii) The statistics are independent",
    "jacobian": "(iii) The Jacobian of lambda has full rank",
    "decoder": "The model's f is one to one",
}
NO_EVIDENCE = "So this is no evidence of learning."


@dataclass
class Condition:
    """A condition of Theorem 1 with its answer. If `number` is a rank, it is also given as `rank` of `needed`."""

    name: str
    verdict: str
    number: str
    sentence: str
    rank: int | None = None
    needed: int | None = None

    @staticmethod
    def of_rank(key: str, verdict: str, rank: int, needed: int, sentence: str, is_bound: bool = False) -> "Condition":
        number = f"rank at most {rank:,} of {needed:,}" if is_bound else f"rank {rank:,} of {needed:,}"
        return Condition(NAMES[key], verdict, number, sentence, rank, needed)

    def __str__(self) -> str:
        return f"{self.name}: {self.verdict} ({self.number}). {self.sentence}"


def noise_condition(model: Model) -> Condition:
    if (stated := model.stated_noise()) is None:
        return Condition(NAMES["noise"], UNTESTABLE, "no scale", "This model does not state its noise.")
    law, scale = stated
    sentence = f"The noise is {law}, whose characteristic function is nowhere zero. {NO_EVIDENCE}"
    return Condition(NAMES["noise"], BY_CONSTRUCTION, f"scale {scale:.2g}", sentence)


def statistics_rank(family: Family) -> int:
    """The least on the two sides of zero, since z and |z| are independent only across it."""
    sides = torch.tensor([[-1.0], [1.0]]) * torch.linspace(0.1, 3, 64)
    values = family.statistics(sides)
    return int(torch.linalg.matrix_rank(values - values.mean(1, keepdim=True), rtol=1e-4).min())


def statistics_condition(family: Family) -> Condition:
    rank, count, listed = statistics_rank(family), len(family.kinds), " and ".join(family.kinds)
    if rank < count:
        sentence = f"Among {listed}, one follows from the others on one side of zero."
        return Condition.of_rank("statistics", FAILS, rank, count, sentence)
    sentence = f"The family fixes T as {listed}, and no combination of that is constant. {NO_EVIDENCE}"
    return Condition.of_rank("statistics", BY_CONSTRUCTION, rank, count, sentence)


def jacobian_condition(model: Model, data: Dataset) -> Condition:
    """Answer condition (iii) for all of lambda, measuring its rank only where the model's form leaves that open."""
    prior = model.fitted_prior
    needed, values = prior.size * len(prior.family.kinds), math.prod(model.shape)
    if model.condition == "label":
        sentence = "Labels have no derivative, so see the variability of lambda."
        return Condition(NAMES["jacobian"], UNTESTABLE, f"{len(model.classes)} labels", sentence)
    if model.condition == "none":
        return Condition.of_rank("jacobian", FAILS, 0, needed, "The prior ignores x.")
    if needed > values:
        sentence = f"lambda has {needed:,} values and x only {values:,}, so no training can give it."
        return Condition.of_rank("jacobian", FAILS, values, needed, sentence, is_bound=True)
    if isinstance(prior, SharedPrior):
        sentence = f"lambda is the flow of x over fixed variances, and a flow is invertible. {NO_EVIDENCE}"
        return Condition.of_rank("jacobian", BY_CONSTRUCTION, needed, needed, sentence)
    if (rank := _best_rank(model, data, needed)) < needed:
        sentence = "At every point tried, some part of lambda does not move with x."
        return Condition.of_rank("jacobian", FAILS, rank, needed, sentence)
    sentence = "One point is enough, though a random network has such a point too."
    return Condition.of_rank("jacobian", HOLDS, rank, needed, sentence)


def _best_rank(model: Model, data: Dataset, needed: int) -> int:
    """Try held-out points until one has the `needed` rank."""
    precise = copy.deepcopy(model).double().requires_grad_(False)
    prior, best = precise.fitted_prior, 0
    for point in precise.prepare(data.take(data.pick("test", SLOW_POINTS if prior.slow else POINTS))).split(1):
        metric = torch.block_diag(*prior.family.fisher_root(*prior.location_and_scale(point))[0])
        best = max(best, jacobian_rank(prior.natural_parameters, point, metrics=metric[None]).numerical)
        if best == needed:
            break
    return best


def decoder_condition(model: Model, rank: Rank | None) -> Condition:
    """`rank` is that of the decoder's Jacobian, at the worst point tried."""
    if model.invertible:
        sentence = f"A flow is built of steps that can each be undone. {NO_EVIDENCE}"
        return Condition(NAMES["decoder"], BY_CONSTRUCTION, "determinant 1", sentence)
    if rank is None:
        return Condition(NAMES["decoder"], UNTESTABLE, "no rank", "This model has no decoder.")
    if rank.effective < rank.needed:
        sentence = "Somewhere a direction of the informative latents changes almost nothing."
        return Condition.of_rank("decoder", FAILS, rank.effective, rank.needed, sentence)
    sentence = f"The informative latents pass near {POINTS} points, and no finite test covers all points."
    return Condition.of_rank("decoder", UNTESTABLE, rank.effective, rank.needed, sentence)
