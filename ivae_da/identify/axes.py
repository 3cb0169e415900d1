"""Fix the linear freedom that training leaves in the latents, from nothing but what training saw."""

import torch
from torch import Tensor
from torch.nn import functional

from ivae_da.augment.pairs import Pairs
from ivae_da.identify.ranks import forward_jacobian
from ivae_da.models.prior import RefittedPrior
from ivae_da.models.representation import Representation
from ivae_da.seeding import seeded

ROWS = 20_000
METRIC_POINTS = 2000
SMOOTHING = 1.6 / 28  # of the side
VALUES_BUDGET = 1 << 25
LIKELIHOOD_STEPS = 3000
LIKELIHOOD_BATCH = 1024


def row_budget(representation: Representation, most: int) -> int:
    """How many items to hold as floats at once."""
    return min(most, max(256, VALUES_BUDGET // torch.Size(representation.shape).numel()))


def fit_axes(representation: Representation, pairs: Pairs, method: str, steps: int | None = None) -> None:
    """Set the delivered axes, and order them by their spread over clean held-out items.

    Arguments:
        steps: The training's steps, if known. A shorter training gets a shorter likelihood fit.
    """
    data, axes, code = pairs.data, representation.axes, representation.model.code
    rows = data.pick("train", row_budget(representation, ROWS))
    if method != "raw":
        raw = representation.encode(data.x[rows], raw=True)
        z = raw[:, :code].double()
        metric, mean_jacobian = _decoder_metric(representation, raw[: max(16, len(rows) // (ROWS // METRIC_POINTS))])
        if method == "likelihood" and representation.refitted_prior is not None:
            effort = LIKELIHOOD_STEPS if steps is None else min(LIKELIHOOD_STEPS, max(steps, 20))
            matrix = _likelihood_axes(representation, representation.refitted_prior, pairs, effort).double()
        else:
            matrix = principal_axes(z, metric)
        # A unit step changes the decoded item by unit length, and the sign is the same in every run.
        directions = matrix.inverse()
        lengths = (directions @ metric * directions).sum(1).sqrt()
        signs = torch.where((directions @ mean_jacobian).pow(3).sum(1) < 0, -1, 1)
        axes.centre.copy_(z.mean(0))
        axes.matrix.copy_(matrix * lengths * signs)
    axes.order.copy_(torch.arange(len(axes.order)))
    held_out = data.x[data.pick("test", row_budget(representation, ROWS))]
    axes.order.copy_(representation.encode(held_out).std(0).argsort(descending=True, stable=True))


def principal_axes(z: Tensor, metric: Tensor) -> Tensor:
    """The map that whitens by the decoder's metric E[J^T J], then takes the principal components of z."""
    root = torch.linalg.cholesky(metric)
    return root @ torch.linalg.eigh(torch.atleast_2d((z @ root).T.cov())).eigenvectors.flip(1)


def _decoder_metric(representation: Representation, raw: Tensor) -> tuple[Tensor, Tensor]:
    """E[J^T J] and E[J]^T for the decoder as a function of the code."""
    code = representation.model.code
    steps = 0.02 * raw[:, :code].std(0).clamp_min(1e-3)
    metric, mean = torch.zeros(code, code, dtype=torch.float64), torch.zeros(())
    for point in raw:
        rest = functional.pad(point[code:], (code, 0))

        def decode(codes: Tensor, rest: Tensor = rest) -> Tensor:
            z = functional.pad(codes, (0, len(rest) - code)) + rest
            decoded = representation.scaling.undo(representation.model.decode(z))
            return _smoothed(decoded) if decoded.ndim == 4 else decoded

        transposed = forward_jacobian(decode, point[:code], steps).double()
        metric += transposed @ transposed.T / len(raw)
        mean = mean + transposed / len(raw)
    # The ridge keeps the map invertible when the decoder ignores a latent.
    return metric + (1e-6 * metric.trace() / code + 1e-20) * torch.eye(code), mean


def _smoothed(images: Tensor) -> Tensor:
    """A slight blur, so that moving a stroke counts for more than roughening its edge."""
    offsets = [torch.arange(side)[:, None] - torch.arange(side) for side in images.shape[2:]]
    width = SMOOTHING * min(images.shape[2:])
    down, across = ((-0.5 * (offset / width) ** 2).softmax(1) for offset in offsets)
    return down @ images @ across.T


def _likelihood_axes(representation: Representation, prior: RefittedPrior, pairs: Pairs, steps: int) -> Tensor:
    """Fit W and the prior's scales by the likelihood of (z - mean(x)) W, with the encoder frozen."""
    with seeded(0):
        with torch.no_grad():
            rows = pairs.data.pick("train", row_budget(representation, 50_000))
            condition, views = pairs.draw(rows, 1, representation.prepare)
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
            batch = torch.randint(len(z), (min(LIKELIHOOD_BATCH, len(z) // 4 + 2),))
            with torch.enable_grad():
                scale = prior.scale(condition[batch])
                fitted = prior.family.distribution(torch.zeros_like(scale), scale)
                loss = -fitted.log_prob(residual[batch] @ turn).sum(1).mean() - turn.slogdet().logabsdet
                optimiser.zero_grad()
                loss.backward()
            optimiser.step()
    with torch.no_grad():
        return prior.basis.copy_(start @ turn).detach()
