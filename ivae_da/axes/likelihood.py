"""Likelihood axes: those in which the views' latents are independent, given the condition."""

import torch
from torch import Tensor

from ivae_da.augment.pairs import Pairs
from ivae_da.axes.fitted import geometry_of, set_axes
from ivae_da.models.representation import Representation
from ivae_da.priors.conditional import RefittedPrior
from ivae_da.seeding import seeded
from ivae_da.settings.models import Settings

MIN_STEPS, MAX_STEPS = 20, 3000
BATCH = 1024


def fit(representation: Representation, pairs: Pairs, settings: Settings) -> None:
    """A shorter training gets a shorter fit."""
    assert representation.refitted_prior is not None
    steps = MAX_STEPS if settings.steps is None else min(MAX_STEPS, max(settings.steps, MIN_STEPS))
    basis = _fit_basis(representation, representation.refitted_prior, pairs, steps)
    set_axes(representation, geometry_of(representation, pairs.data, settings), basis.double())


def _fit_basis(representation: Representation, prior: RefittedPrior, pairs: Pairs, steps: int) -> Tensor:
    """Fit W and the prior's scales by the likelihood of (z - mean(x)) W, with the encoder frozen."""
    with seeded(0):
        with torch.no_grad():
            rows = pairs.data.pick("train", representation.row_budget(50_000))
            condition, views, _ = pairs.draw(rows, 1, representation.prepare)
            z = torch.cat([representation.model.encode(chunk)[:, : prior.size] for chunk in views[:, 0].split(1024)])
            residual = z - torch.cat([prior.raw_location(chunk) for chunk in condition.split(1024)])
            trained = representation.model.prior
            start = trained.factorised(torch.eye(prior.size))
            values, vectors = torch.linalg.eigh((residual @ start).double().T @ (residual @ start).double() / len(z))
            start = start @ (vectors / values.clamp_min(1e-8 * values[-1] + 1e-20).sqrt() @ vectors.T).float()
            residual = residual @ start
        turn = torch.eye(prior.size, requires_grad=True)
        optimiser = torch.optim.Adam([turn, *prior.network.parameters()], 1e-2, fused=True)
        for step in range(steps):
            optimiser.param_groups[0]["lr"] = 1e-2 * (1 - step / steps)
            batch = torch.randint(len(z), (min(BATCH, len(z) // 4 + 2),))
            with torch.enable_grad():
                scale = prior.scale(condition[batch])
                fitted = prior.family.distribution(torch.zeros_like(scale), scale)
                loss = -fitted.log_prob(residual[batch] @ turn).sum(1).mean() - turn.slogdet().logabsdet
                optimiser.zero_grad()
                loss.backward()
            optimiser.step()
    with torch.no_grad():
        return prior.basis.copy_(start @ turn).detach()
