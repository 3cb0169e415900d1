"""Whether a model meets each condition of Theorem 1. The check, the page and TensorBoard all ask here.

In the paper's notation, a view is f(z) plus noise. The prior p(z | x) is an exponential family with n latents, k
sufficient statistics T for each, and natural parameters lambda(x).
"""

import copy
import math
from dataclasses import dataclass

import torch

from ivae_da.data.dataset import Dataset
from ivae_da.identify.ranks import Rank, jacobian_rank
from ivae_da.models.base import Model
from ivae_da.models.ranks import POINTS, SLOW_POINTS
from ivae_da.nn.families import Family

# The verdicts on a condition.
HOLDS = "holds"
BY_CONSTRUCTION = "holds by construction"
FAILS = "fails"
UNTESTABLE = "cannot be tested"

NAMES = {  # of the conditions, by the key of their lines in a check
    "noise": "(i) The noise hides nothing",
    "statistics": "(ii) The statistics are independent",
    "jacobian": "(iii) The Jacobian of lambda has full rank",
    "decoder": "The model's f is one to one",
}
NO_EVIDENCE = "This is also true before training, so it is no evidence of learning."


@dataclass
class Condition:
    """A condition of Theorem 1, with the answer for one model.

    Attributes:
        number: The figure behind the verdict, in words, such as "rank 4 of 6".
        sentence: The reason for the verdict.
        rank: If that figure is a rank, its value. The condition asks for a rank of `needed`.
    """

    name: str
    verdict: str
    number: str
    sentence: str
    rank: int | None = None
    needed: int | None = None

    @staticmethod
    def of_rank(key: str, verdict: str, rank: int, needed: int, sentence: str, is_bound: bool = False) -> "Condition":
        """Return a condition whose figure is a rank. With `is_bound`, `rank` is an upper bound and no measurement."""
        number = f"rank at most {rank:,} of {needed:,}" if is_bound else f"rank {rank:,} of {needed:,}"
        return Condition(NAMES[key], verdict, number, sentence, rank, needed)

    def __str__(self) -> str:
        return f"{self.name}: {self.verdict} ({self.number}). {self.sentence}"


def noise_condition(model: Model) -> Condition:
    """Answer condition (i): the characteristic function of the noise vanishes almost nowhere."""
    noise = model.stated_noise()
    if noise is None:
        return Condition(NAMES["noise"], UNTESTABLE, "no scale", "This model does not state its noise.")
    law, scale = noise
    if scale == 0:
        sentence = f"Without noise, its characteristic function is 1 everywhere. {NO_EVIDENCE}"
        return Condition(NAMES["noise"], BY_CONSTRUCTION, "no noise", sentence)
    sentence = f"The noise is {law}, whose characteristic function is nowhere zero. {NO_EVIDENCE}"
    return Condition(NAMES["noise"], BY_CONSTRUCTION, f"scale {scale:.2g}", sentence)


def statistics_rank(family: Family) -> int:
    """Count the family's linearly independent statistics, on the side of zero where there are fewer.

    Each side is taken alone because z and |z|, for one, are independent only across zero.
    """
    sides = torch.tensor([[-1.0], [1.0]]) * torch.linspace(0.1, 3, 64)
    values = family.statistics(sides)
    return int(torch.linalg.matrix_rank(values - values.mean(1, keepdim=True), rtol=1e-4).min())


def statistics_condition(family: Family) -> Condition:
    """Answer condition (ii): the sufficient statistics are linearly independent."""
    rank = statistics_rank(family)
    count = len(family.statistic_names)
    listed = " and ".join(family.statistic_names)
    if rank < count:
        sentence = f"Among the statistics {listed}, one follows from the others on one side of zero."
        return Condition.of_rank("statistics", FAILS, rank, count, sentence)
    sentence = f"The prior's family uses {listed}, and no combination of its statistics is constant. {NO_EVIDENCE}"
    return Condition.of_rank("statistics", BY_CONSTRUCTION, rank, count, sentence)


def jacobian_condition(model: Model, data: Dataset) -> Condition:
    """Answer condition (iii) for all of lambda, measuring its rank only where the model's form leaves that open."""
    prior = model.fitted_prior
    needed = prior.size * len(prior.family.statistic_names)
    values = math.prod(model.shape)
    if model.condition == "label":
        sentence = "The prior depends on a label, which has no derivative. See the variability of lambda instead."
        return Condition(NAMES["jacobian"], UNTESTABLE, f"{len(model.classes)} labels", sentence)
    if model.condition == "none":
        return Condition.of_rank("jacobian", FAILS, 0, needed, "The prior ignores x.")
    if needed > values:
        sentence = f"lambda has {needed:,} values and x only {values:,}, so no training can reach the full rank."
        return Condition.of_rank("jacobian", FAILS, values, needed, sentence, is_bound=True)
    if prior.is_invertible:
        sentence = f"lambda is the flow of x divided by fixed variances, and a flow is invertible. {NO_EVIDENCE}"
        return Condition.of_rank("jacobian", BY_CONSTRUCTION, needed, needed, sentence)
    rank = _best_rank(model, data, needed)
    if rank < needed:
        sentence = "At every point that was tried, some part of lambda does not move with x."
        return Condition.of_rank("jacobian", FAILS, rank, needed, sentence)
    sentence = "The rank is full at a held-out point, which is all that is asked. A random network passes this too."
    return Condition.of_rank("jacobian", HOLDS, rank, needed, sentence)


def _best_rank(model: Model, data: Dataset, needed: int) -> int:
    """Return the highest rank of d lambda / dx at a few held-out points, stopping at the first with `needed`."""
    precise = copy.deepcopy(model).double().requires_grad_(False)
    prior = precise.fitted_prior
    points = precise.prepare(data.take(data.pick("test", SLOW_POINTS if prior.slow else POINTS)))
    best = 0
    for point in points.split(1):
        metric = torch.block_diag(*prior.family.fisher_root(*prior.location_and_scale(point))[0])
        best = max(best, jacobian_rank(prior.natural_parameters, point, metrics=metric[None]).numerical)
        if best == needed:
            break
    return best


def decoder_condition(model: Model, rank: Rank | None) -> Condition:
    """Answer whether f is one to one. `rank` is that of the decoder's Jacobian, at the worst point that was tried."""
    if model.invertible:
        sentence = f"A flow is built of steps that can each be undone. {NO_EVIDENCE}"
        return Condition(NAMES["decoder"], BY_CONSTRUCTION, "determinant 1", sentence)
    if rank is None:
        return Condition(NAMES["decoder"], UNTESTABLE, "no rank", "This model has no decoder.")
    if rank.effective < rank.needed:
        sentence = "At some point, one direction of the informative latents hardly changes the decoded item."
        return Condition.of_rank("decoder", FAILS, rank.effective, rank.needed, sentence)
    sentence = f"It holds for the informative latents near {POINTS} points, but no finite test covers all points."
    return Condition.of_rank("decoder", UNTESTABLE, rank.effective, rank.needed, sentence)
