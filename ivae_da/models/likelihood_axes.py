"""`--axes likelihood`: the axes in which the views' latents are most nearly independent, given their condition."""

import copy
from typing import cast

import numpy as np
import torch
from scipy import linalg
from torch import Tensor

from ivae_da.data.pairs import Pairs
from ivae_da.machine import seeded
from ivae_da.models.axes import FEWEST_ROWS, scaled_axes
from ivae_da.models.latent_model import FittedAxes, LatentModel
from ivae_da.models.latents import NOISE_MARGIN
from ivae_da.nn.priors import RefittedPrior
from ivae_da.settings import Settings

FEWEST_STEPS = 20
MOST_STEPS = 3000  # a shorter training gets a fit of as many steps as it had
MOST_ROWS = 50_000
BATCH = 1024
LEARNING_RATE = 1e-2


def likelihood_axes(model: LatentModel, pairs: Pairs, settings: Settings) -> FittedAxes:
    """Fit a matrix W and new scales of the prior by the likelihood of (z - mean(x)) W, with the encoder frozen."""
    assert model.refitted_prior is not None
    prior = copy.deepcopy(model.refitted_prior)
    steps = MOST_STEPS if settings.steps is None else min(MOST_STEPS, max(settings.steps, FEWEST_STEPS))
    with seeded(0), torch.no_grad():
        condition, views, _ = pairs.draw(model.rows(pairs.data, "train", MOST_ROWS), 1, model.prepare)
        z = torch.cat([model.encode(chunk)[:, : prior.size] for chunk in views[:, 0].split(BATCH)])
        residual = z - torch.cat([prior.raw_location(chunk) for chunk in condition.split(BATCH)])
        start, blocks = _used_and_unused(model, z, views[:FEWEST_ROWS, 0])
        start = start @ torch.block_diag(*(_whitening(residual @ start[:, block]) for block in blocks))
        prior.basis.copy_(start @ _fit_turn(prior, condition, residual @ start, blocks, steps))
    basis = prior.basis.detach().double()
    return scaled_axes(model, pairs.data, settings, lambda _: basis)._replace(prior=prior)


@torch.enable_grad()
def _fit_turn(prior: RefittedPrior, condition: Tensor, residual: Tensor, blocks: list[Tensor], steps: int) -> Tensor:
    """Train the prior's scales and a matrix (n, n) on the residuals (N, n), and return that. It mixes no two blocks."""
    may_mix = torch.block_diag(*(torch.ones(len(block), len(block)) for block in blocks))
    turn = torch.eye(prior.size, requires_grad=True)
    optimiser = torch.optim.Adam([turn, *prior.network.parameters()], LEARNING_RATE, fused=True)
    for step in range(steps):
        optimiser.param_groups[0]["lr"] = LEARNING_RATE * (1 - step / steps)
        batch = torch.randint(len(residual), (min(BATCH, len(residual) // 4 + 2),))
        scale = prior.scale(condition[batch])
        distribution = prior.family.distribution(torch.zeros_like(scale), scale)
        loss = -distribution.log_prob(residual[batch] @ turn).sum(1).mean() - turn.slogdet().logabsdet
        optimiser.zero_grad()
        loss.backward()
        turn.grad = cast(Tensor, turn.grad) * may_mix
        optimiser.step()
    return turn.detach()


def _used_and_unused(model: LatentModel, z: Tensor, items: Tensor) -> tuple[Tensor, list[Tensor]]:
    """Return first axes (n, n), and their columns in blocks: those in use, and any that a VAE left unused.

    An unused direction is all noise. Mixed into the others, it would drown them all.
    """
    columns = torch.arange(z.shape[1])
    if (posterior := model.posterior(items)) is not None:
        roots = posterior.full_root().double()
        signal_to_noise, axes = linalg.eigh(np.atleast_2d(z.double().T.cov()), (roots @ roots.mT).mean(0))
        unused = int((signal_to_noise <= NOISE_MARGIN**2).sum())
        if 0 < unused < len(columns):
            return torch.from_numpy(axes).flip(1).float(), [columns[:-unused], columns[-unused:]]
    return model.prior.factorised(torch.eye(len(columns))), [columns]


def _whitening(rows: Tensor) -> Tensor:
    """Return the symmetric matrix that gives these rows a second moment of 1 in every direction."""
    values, vectors = torch.linalg.eigh(rows.double().T @ rows.double() / len(rows))
    return (vectors / values.clamp_min(1e-8 * values[-1] + 1e-20).sqrt() @ vectors.T).float()
