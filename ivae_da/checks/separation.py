"""Whether held-out pairs fix an axis. Two latents can be told apart only if their spreads vary differently."""

import math

import torch
from torch import Tensor

from ivae_da.checks.findings import Check, Latent, Line
from ivae_da.checks.subject import Inquiry, Subject
from ivae_da.identify import intervals

SECTION = "Separation of the latents by held-out pairs"
PAIRS, SLOW_PAIRS, MIN_PAIRS = 4000, 200, 50
ALIGNED = 0.99  # of a delivered latent's variance, from one of the prior's axes
MIN_GAIN, MIN_T = 0.05, 3.0
MAX_COUPLING = 0.2
OUTLIER = 3.0


@torch.no_grad()
def check_separation(inquiry: Inquiry, check: Check) -> None:
    if not inquiry.subject.has_spreads:
        return
    axes = _prior_axes(inquiry.subject, inquiry.items[:PAIRS], check.latents)
    active = [latent for latent in check.latents if inquiry.evidence.is_active(latent)]
    if not any(latent.index in axes for latent in active):
        return
    if len(inquiry.rows) < MIN_PAIRS:
        check.lines.append(Line.unscored("separation", SECTION, "least gain in nats", len(inquiry.rows), MIN_PAIRS))
        return
    residuals, scales, locations = _residuals(inquiry.subject, inquiry.rows)
    # A lone latent has to be told from something.
    rivals = inquiry.subject.checked if len(inquiry.subject.checked) > 1 else torch.arange(scales.shape[1])
    places = {axis: index for index, axis in axes.items()}
    for latent in active:
        if (axis := axes.get(latent.index)) is None:
            continue
        others = rivals[rivals != axis]
        gains = pair_gains(residuals, scales, axis, others)
        least = torch.maximum(MIN_T * gains.std(0) / math.sqrt(len(gains)), torch.tensor(MIN_GAIN))
        mixed = others[
            (gains.mean(0) <= least) | (coupling(residuals, scales, locations, axis, others) > MAX_COUPLING)
        ].tolist()
        worst = gains[:, gains.mean(0).argmin()]
        latent.separation = float(worst.mean())
        inquiry.evidence.separated[latent.index] = not mixed
        inquiry.evidence.partners[latent.index] = sorted(places[other] for other in mixed if other in places)
        check.lines.append(
            Line(
                f"separation.{latent.index + 1}",
                SECTION,
                f"latent {latent.index + 1}: least gain in nats",
                "not separated" if mixed else "separated",
                value=latent.separation,
                items=len(worst),
                interval=intervals.of_mean(worst),
            )
        )


def pair_gains(residuals: Tensor, scales: Tensor, axis: int, others: Tensor) -> Tensor:
    """For each pair (N) and each of the others, log p under the two latents' own scales less that under one."""
    scales = scales / scales.log().mean(0).exp()
    shared = ((scales[:, [axis]].square() + scales[:, others].square()) / 2).sqrt()
    apart = _log_density(residuals, scales)
    together = _log_density(residuals[:, [axis]], shared) + _log_density(residuals[:, others], shared)
    return apart[:, [axis]] + apart[:, others] - together


def _log_density(residuals: Tensor, scales: Tensor) -> Tensor:
    """Gaussian, up to a constant, with one factor refitted for each column."""
    scales = scales * (residuals / scales).square().mean(0).sqrt().clamp_min(1e-30)
    return -scales.log() - (residuals / scales).square() / 2


def coupling(residuals: Tensor, scales: Tensor, locations: Tensor, axis: int, others: Tensor) -> Tensor:
    """The root mean square, over conditions, of the correlation between two latents' residuals.

    It is 0 on the right axes. An undertrained model bends its latents, which varies their spreads and couples them.
    """
    standard = residuals / scales
    standard = (standard / standard.std(0).clamp_min(1e-30)).clamp(-OUTLIER, OUTLIER)
    products, both = standard[:, [axis]] * standard[:, others], [axis, *others.tolist()]
    features = torch.cat([torch.ones(len(scales), 1), locations[:, both], scales[:, both].log()], 1)
    basis = torch.linalg.qr(features).Q
    explained = (basis.T @ products).square().sum(0) - basis.shape[1] * products.var(0)  # less what chance explains
    return (explained / len(products)).clamp_min(0).sqrt()


def _prior_axes(subject: Subject, items: Tensor, latents: list[Latent]) -> dict[int, int]:
    """The prior's axis that each delivered latent is, for those that are one."""
    model = subject.trained
    stds = model.prior.factorised(model.encode(items, raw=True)).std(0)
    variances = (model.from_prior_axes(torch.diag(stds)) - model.from_prior_axes(0 * stds[None])).square()
    shares, axes = (variances / variances.sum(0).clamp_min(1e-30)).max(0)
    return {latent.index: int(axes[latent.index]) for latent in latents if shares[latent.index] >= ALIGNED}


def _residuals(subject: Subject, rows: Tensor) -> list[Tensor]:
    """z - mean(x) for one view of each row, then the prior's scales and means, all in the prior's axes."""
    model, prior = subject.trained, subject.trained.prior
    parts = []
    for chunk in rows[: SLOW_PAIRS if prior.slow else PAIRS].split(100):
        condition, views, _ = subject.pairs.draw(chunk, 1, model.prepare)
        loc, scale = prior.location_and_scale(condition)
        parts.append((prior.factorised(model.model.encode(views[:, 0])) - loc, scale, loc))
    return [torch.cat(each).double() for each in zip(*parts)]
