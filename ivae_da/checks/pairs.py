"""What held-out pairs show of each latent: whether it follows its term, is told from the others, and tells of x."""

import math

import torch
from torch import Tensor
from torch.distributions import Normal

from ivae_da.checks.record import Check, Latent, Line
from ivae_da.checks.subject import Inquiry, Subject
from ivae_da.identify import intervals
from ivae_da.identify.disentanglement import leakage
from ivae_da.identify.pca import SCORED
from ivae_da.models.base import Model, needs
from ivae_da.models.latents import CONTENT, FAILS, IDENTIFIED, ON_AVERAGE, places
from ivae_da.models.using import SLOPES, pose_changes, slope_of

PINNING = "Pinning, from a held-out item to its view"
FOLLOWS, ROUGHLY = "follows it", "follows it only on average"
STATUSES = {FOLLOWS: IDENTIFIED, ROUGHLY: ON_AVERAGE}
MAX_LEAKAGE = 0.1
MAX_STRAY = 0.25  # of the change's mean square
AGREEING = 1 / 12  # of a half turn

SEPARATION = "Separation of the latents by held-out pairs"
PAIRS, SLOW_PAIRS, MIN_PAIRS = 4000, 200, 50
ALIGNED = 0.99  # of a delivered latent's variance, from one of the prior's axes
MIN_GAIN, MIN_T = 0.05, 3.0
MAX_COUPLING = 0.2
OUTLIER = 3.0


@needs("pose")
def check_pinning(inquiry: Inquiry, check: Check) -> None:
    """Whether each pinned latent follows its parameter, and the free latents stay still."""
    subject, items = inquiry.subject, inquiry.items[:SCORED]
    policy, space = subject.pairs.policy, subject.model.space
    drawn, models = policy.draw(len(items)), {"value": subject.model, "untrained": subject.untrained}
    changes = {name: pose_changes(model, items, drawn) for name, model in models.items()}
    for term in space.names:
        found = {name: each[term] for name, each in changes.items()}
        line = _angle_line(found) if term == "rotate" and space.is_circular else _slope_line(term, found)
        check.lines.append(line)
        inquiry.evidence.pinned[subject.model.pinned[term]] = STATUSES.get(line.verdict, FAILS)
    check.lines.append(
        _leakage_line(subject, policy.without_and_with_pose(items, drawn)[0], policy.apply(items, drawn))
    )


def _slope_line(term: str, found: dict[str, tuple[Tensor, Tensor]]) -> Line:
    slopes = {name: slope_of(*each) for name, each in found.items()}
    change, due = found["value"]
    is_close = (change - due).square().mean() <= MAX_STRAY * due.square().mean()
    is_true = SLOPES[0] <= slopes["value"] <= SLOPES[1]
    verdict = FOLLOWS if is_true and is_close else ROUGHLY if is_true else "does not follow it"
    rest = {"items": len(due), "interval": intervals.of_ratio(change * due, due * due)}
    return Line.scored(f"pinned.{term}", PINNING, f"{term}: slope on its parameter", verdict, slopes, **rest)


def _angle_line(found: dict[str, tuple[Tensor, Tensor]]) -> Line:
    shares = {
        name: float((((change - due + 1) % 2 - 1).abs() < AGREEING).float().mean())
        for name, (change, due) in found.items()
    }
    verdict = FOLLOWS if shares["value"] >= SLOPES[0] else "follows it in some items"
    note = "A symmetric item has several right angles, and counts only when it keeps the same one."
    count = len(found["value"][0])
    rest = {"note": note, "items": count, "interval": intervals.of_share(shares["value"], count)}
    return Line.scored("pinned.rotate", PINNING, "rotate: share within 15 degrees", verdict, shares, **rest)


def _leakage_line(subject: Subject, clean: Tensor, views: Tensor) -> Line:
    def free(codes: Tensor, name: str) -> Tensor:
        model = {"value": subject.model, "untrained": subject.untrained}.get(name)
        return codes if model is None else codes[:, places(model.latents.role == CONTENT)]

    codes = {name: [free(encode(each), name) for each in (clean, views)] for name, encode in subject.encoders().items()}
    scores = {name: leakage(*each) for name, each in codes.items()}
    verdict = "invariant" if scores["value"] <= MAX_LEAKAGE else "they move with the policy"
    before, after = codes["value"]
    interval = intervals.of_ratio((after - before).square().sum(1), 2 * (before - before.mean(0)).square().sum(1))
    rest = {"note": "0 is invariant, and 1 is unrelated.", "items": len(clean), "interval": interval}
    return Line.scored("leakage", PINNING, "leakage into the free latents", verdict, scores, **rest)


@needs("prior")
@torch.no_grad()
def check_separation(inquiry: Inquiry, check: Check) -> None:
    """Two latents can be told apart only if their spreads vary differently."""
    prior = inquiry.model.fitted_prior
    if not prior.family.has_scale or prior.size < 2 or inquiry.model.condition == "none":  # no spreads that vary
        return
    axes = _prior_axes(inquiry.subject, inquiry.items[:PAIRS], check.latents)
    active = [latent for latent in check.latents if inquiry.evidence.is_active(latent)]
    if not any(latent.index in axes for latent in active):
        return
    if len(inquiry.rows) < MIN_PAIRS:
        check.lines.append(Line.unscored("separation", SEPARATION, "least gain in nats", len(inquiry.rows), MIN_PAIRS))
        return
    residuals, scales, locations = _residuals(inquiry.subject, inquiry.rows)
    # A lone latent has to be told from something.
    rivals = inquiry.subject.checked if len(inquiry.subject.checked) > 1 else torch.arange(scales.shape[1])
    delivered = {axis: index for index, axis in axes.items()}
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
        inquiry.evidence.partners[latent.index] = sorted(delivered[other] for other in mixed if other in delivered)
        check.lines.append(
            Line(
                f"separation.{latent.index + 1}",
                SEPARATION,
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
    model = subject.model
    stds = model.fitted_prior.factorised(model.embed(items, raw=True)).std(0)
    variances = (model.from_prior_axes(torch.diag(stds)) - model.from_prior_axes(0 * stds[None])).square()
    shares, axes = (variances / variances.sum(0).clamp_min(1e-30)).max(0)
    return {latent.index: int(axes[latent.index]) for latent in latents if shares[latent.index] >= ALIGNED}


def _residuals(subject: Subject, rows: Tensor) -> list[Tensor]:
    """z - mean(x) for one view of each row, then the prior's scales and means, all in the prior's axes."""
    model, prior = subject.model, subject.model.fitted_prior
    parts = []
    for chunk in rows[: SLOW_PAIRS if prior.slow else PAIRS].split(100):
        condition, views, _ = subject.pairs.draw(chunk, 1, model.prepare)
        loc, scale = prior.location_and_scale(condition)
        parts.append((prior.factorised(model.encode(views[:, 0])) - loc, scale, loc))
    return [torch.cat(each).double() for each in zip(*parts)]


@needs("prior")
def check_information(inquiry: Inquiry, check: Check) -> None:
    condition, views, _ = inquiry.subject.pairs.draw(inquiry.rows[:1000], 1, inquiry.model.prepare)
    found = mutual_information(inquiry.model, condition, views[:, 0], [latent.index for latent in check.latents])
    for latent, nats in zip(check.latents, found):
        latent.information = nats


@torch.no_grad()
def mutual_information(model: Model, condition: Tensor, views: Tensor, latents: list[int]) -> list[float]:
    """E log p(z_i | x) / mean_j p(z_i | x_j) in nats, for the given delivered latents; at most log of the rows.

    A delivered latent mixes the prior's, so its conditional is taken as the Gaussian with its mean and variance.
    """
    prior, axes = model.fitted_prior, model.axes
    fitted = [prior(chunk) for chunk in condition.split(64)]
    mean, variance = torch.cat([part.mean for part in fitted]), torch.cat([part.variance for part in fitted])

    def delivered(z: Tensor) -> Tensor:
        return model.from_prior_axes(z)[:, latents]

    mixing = delivered(torch.eye(prior.size)) - delivered(torch.zeros(1, prior.size))
    loc, scale = delivered(mean), (variance @ mixing**2).sqrt()
    z = axes(model.encode(views))[:, latents]
    result = []
    for i in range(len(latents)):
        if not mixing[:, i].any():  # a flow's residual, which the prior does not condition
            result.append(0.0)
            continue
        log_density = Normal(loc[:, i], scale[:, i].clamp_min(1e-12)).log_prob(z[:, i, None])
        result.append(max(0.0, float((log_density.diagonal() - log_density.logsumexp(1)).mean()) + math.log(len(z))))
    return result
