"""Whether held-out pairs tell each latent from every other.

Two latents can be told apart only if their spreads, given the condition, vary in different ways. If they share one
spread, every rotation of the two fits the pairs equally well.
"""

import math

import torch
from torch import Tensor

from ivae_da.checks.record import Line
from ivae_da.checks.subject import Evidence, Inquiry, Result, Subject
from ivae_da.identify import intervals
from ivae_da.models.base import Model
from ivae_da.models.latent_model import needs

SECTION = "Separation of the latents by held-out pairs"
PAIRS = 4000  # the most held-out pairs that are used
SLOW_PAIRS = 200  # the same for a prior that runs a whole flow
MIN_PAIRS = 50
CHUNK = 100  # pairs that are encoded at once
MIN_ALIGNMENT = 0.99  # a delivered latent is one of the prior's axes if this share of its variance comes from it
CLIPPED_AT = 3.0  # standard deviations, so that a few outliers make no coupling

# Two latents are separated if their own scales fit the residuals better than a shared one, and the residuals do not
# correlate. docs/results.md measures how often these limits pass a wrong latent.
MIN_GAIN = 0.05  # nats for each pair
MIN_STANDARD_ERRORS = 3.0  # by which the gain must also stand above 0
MAX_COUPLING = 0.2


@needs("prior")
@torch.no_grad()
def check_separation(inquiry: Inquiry) -> Result | None:
    """Test each active latent against the others. Only a latent that is one of the prior's own axes can be tested."""
    subject, model = inquiry.subject, inquiry.model
    prior = model.fitted_prior
    has_varying_spreads = prior.family.has_scale and model.condition != "none"
    if not has_varying_spreads or prior.size < 2:
        return None
    axis_of = _prior_axes(model, inquiry.items[:PAIRS], inquiry.listed)
    tested = [index for index in inquiry.active if index in axis_of]
    if not tested:
        return None
    if len(inquiry.rows) < MIN_PAIRS:
        return Result([Line.unscored("separation", SECTION, "least gain in nats", len(inquiry.rows), MIN_PAIRS)])

    residuals, scales, locations = _residuals(subject, inquiry.rows)
    # A lone informative latent has to be told from something, so it is tested against the uninformative ones.
    rivals = subject.checked if len(subject.checked) > 1 else torch.arange(scales.shape[1])
    latent_of = {axis: index for index, axis in axis_of.items()}
    lines, least_gains, separated, partners = [], {}, {}, {}
    for index in tested:
        axis = axis_of[index]
        mixed, gains = _test_axis(residuals, scales, locations, axis, rivals[rivals != axis])
        least_gains[index] = float(gains.mean())
        separated[index] = not mixed
        partners[index] = sorted(latent_of[other] for other in mixed if other in latent_of)
        lines.append(
            Line(
                f"separation.{index + 1}",
                SECTION,
                f"latent {index + 1}: least gain in nats",
                "not separated" if mixed else "separated",
                value=least_gains[index],
                items=len(gains),
                interval=intervals.of_mean(gains),
            )
        )
    return Result(lines, Evidence(separated=separated, partners=partners, separation=least_gains))


def _test_axis(
    residuals: Tensor, scales: Tensor, locations: Tensor, axis: int, others: Tensor
) -> tuple[list[int], Tensor]:
    """Return the `others` from which this axis is not separated, and its gains (N,) against the closest of them all."""
    gains = pair_gains(residuals, scales, axis, others)
    needed = (MIN_STANDARD_ERRORS * gains.std(0) / math.sqrt(len(gains))).clamp_min(MIN_GAIN)
    is_coupled = coupling(residuals, scales, locations, axis, others) > MAX_COUPLING
    is_mixed = (gains.mean(0) <= needed) | is_coupled
    return others[is_mixed].tolist(), gains[:, gains.mean(0).argmin()]


def pair_gains(residuals: Tensor, scales: Tensor, axis: int, others: Tensor) -> Tensor:
    """Return how much better two latents' own scales fit their residuals than one shared scale does, in nats.

    `residuals` and `scales` are (N, n). The result is (N, m), for the latent `axis` with each of the m `others`.
    """
    scales = scales / scales.log().mean(0).exp()  # only how a scale varies matters, and not its size
    shared = ((scales[:, [axis]].square() + scales[:, others].square()) / 2).sqrt()
    apart = _log_density(residuals, scales)
    together = _log_density(residuals[:, [axis]], shared) + _log_density(residuals[:, others], shared)
    return apart[:, [axis]] + apart[:, others] - together


def _log_density(residuals: Tensor, scales: Tensor) -> Tensor:
    """Return the Gaussian log-density up to a constant, after fitting one factor to the scales of each column."""
    scales = scales * (residuals / scales).square().mean(0).sqrt().clamp_min(1e-30)
    return -scales.log() - (residuals / scales).square() / 2


def coupling(residuals: Tensor, scales: Tensor, locations: Tensor, axis: int, others: Tensor) -> Tensor:
    """Return the root mean square, over conditions, of the correlation between two latents' residuals.

    The first three arguments are (N, n). The result is (m,), for the latent `axis` with each of the m `others`.
    It is 0 on the right axes. An undertrained model bends its latents, which varies their spreads and couples them.
    """
    standard = residuals / scales
    standard = (standard / standard.std(0).clamp_min(1e-30)).clamp(-CLIPPED_AT, CLIPPED_AT)
    products = standard[:, [axis]] * standard[:, others]
    # The correlation under a condition is the products' mean there. Regress them on what the prior says of it.
    involved = [axis, *others.tolist()]
    features = torch.cat([torch.ones(len(scales), 1), locations[:, involved], scales[:, involved].log()], 1)
    basis = torch.linalg.qr(features).Q
    by_chance = basis.shape[1] * products.var(0)
    explained = (basis.T @ products).square().sum(0) - by_chance
    return (explained / len(products)).clamp_min(0).sqrt()


def _prior_axes(model: Model, items: Tensor, latents: list[int]) -> dict[int, int]:
    """Return the prior's axis for each of these delivered latents that lies along one."""
    stds = model.fitted_prior.factorised(model.embed(items, raw=True)).std(0)
    origin = model.from_prior_axes(torch.zeros_like(stds[None]))
    variances = (model.from_prior_axes(torch.diag(stds)) - origin).square()  # (the prior's axes, delivered latents)
    shares, axes = (variances / variances.sum(0).clamp_min(1e-30)).max(0)
    return {index: int(axes[index]) for index in latents if shares[index] >= MIN_ALIGNMENT}


def _residuals(subject: Subject, rows: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Draw one view of each row. Return its latents less the prior's mean, the prior's scale, and that mean.

    Each is (N, n), in the prior's axes.
    """
    model = subject.model
    prior = model.fitted_prior
    residuals, scales, locations = [], [], []
    for chunk in rows[: SLOW_PAIRS if prior.slow else PAIRS].split(CHUNK):
        condition, views, _ = subject.pairs.draw(chunk, 1, model.prepare)
        location, scale = prior.location_and_scale(condition)
        residuals.append(prior.factorised(model.encode(views[:, 0])) - location)
        scales.append(scale)
        locations.append(location)
    return torch.cat(residuals).double(), torch.cat(scales).double(), torch.cat(locations).double()
