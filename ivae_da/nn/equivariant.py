"""The equivariant VAE: what the policy changes becomes a latent, and the other latents do not change with it."""

from typing import NamedTuple

import pyro
import torch
from pyro import poutine
from pyro.distributions import Delta, Laplace, Normal, TorchDistribution
from torch import Tensor, nn
from torch.distributions import kl_divergence

from ivae_da.augment import Policy
from ivae_da.augment.term import Parameters
from ivae_da.errors import UserError
from ivae_da.nn.compass import direction_log_prob
from ivae_da.nn.distributions import Likelihood, Posterior
from ivae_da.nn.networks import over_rows
from ivae_da.nn.param_store import register_parameters
from ivae_da.nn.posed import Encoded, PosedEncoder, PosedPrior
from ivae_da.nn.views import for_each_view, views_per_condition

CENTRING = 10.0  # the weight of the squared mean pose of a batch's clean images
ANGLE_ERROR = 0.02  # how far the compass's angle is taken to be wrong, in half turns


class Warping(NamedTuple):
    """The warps of N views.

    Attributes:
        pose: Their coordinates (N, P).
        places: Where they send the points of a lattice, (N, 2, points), for a model that needs that.
    """

    pose: Tensor
    places: Tensor | None = None


class ReadPairs(NamedTuple):
    """N views and their clean images, as the encoder reads them. Every field has a row for each view.

    Attributes:
        views: The views themselves, and `parameters` the policy's parameters that made them.
        clean: The reading of each view's clean image.
        theta: The coordinates (N, P) of the parameters.
        expected: Where the prior expects the views' latents (N, n).
        posterior: q(content | view).
        warping: The warps that are read in the views.
    """

    views: Tensor
    parameters: Parameters
    clean: Encoded
    theta: Tensor
    expected: Tensor
    posterior: Posterior
    warping: Warping


class EquivariantVAE(nn.Module):
    """A VAE whose decoder draws a canonical picture, and then gives it a pose with the policy's own warp.

        view = warp(decoder(content), pose) + noise

    The prior sees the clean image x and the view's parameters theta. It expects the content of x, and the pose of x
    composed with theta. The latents are the content and then the pose, which is read as a point.

    Arguments:
        encoder: Reads the pose and the content.
        decoder: Maps the content (B, C) to canonical pictures.
        likelihood: The noise about the warped pictures.
        policy: The policy that makes the views.
        content: The number of latents of content, C.
        pull: The weight of a second divergence of the content, from a standard normal, which prunes and orders it.
        pin: The weight of the pose's prior, which makes the pose follow theta.

    Attributes:
        has_mean: Whether each coordinate of the warp has a mean, as an angle on the whole circle has not.
        is_pinned: Whether each coordinate is supervised by theta, through a Laplace prior.
    """

    has_mean: Tensor
    is_pinned: Tensor

    def __init__(
        self,
        encoder: PosedEncoder,
        decoder: nn.Module,
        likelihood: Likelihood,
        policy: Policy,
        content: int,
        pull: float = 0.15,
        pin: float = 3.0,
    ) -> None:
        super().__init__()
        if pin <= 0:
            raise UserError(f"pin must be above 0, not {pin}")
        space = encoder.space
        self.space = space
        self.encoder = encoder
        self.decoder = decoder
        self.likelihood = likelihood
        self.prior = PosedPrior(content, space, self.read)
        self.policy = policy
        self.content = content
        self.pull = pull
        self.pin = pin
        is_term = torch.arange(len(space.has_mean)) >= space.deformations
        self.register_buffer("has_mean", space.has_mean, persistent=False)
        self.register_buffer("is_pinned", space.has_mean & is_term, persistent=False)

    def loss(self, x: Tensor, views: Tensor, parameters: Parameters, draws: Tensor | None = None) -> dict[str, Tensor]:
        """Return the terms of the loss for one view: minus the ELBO, with the pose's term weighted, and the penalties.

        Arguments:
            x: B clean images.
            views: K views of each, shaped (B K, C, H, W).
            parameters: Those of the views, as `Policy.draw` gives them.
            draws: Standard normal draws (B K, content) from which the content is made. By default fresh ones.
        """
        pairs = self._read_pairs(x, views, parameters)
        content_prior, pose_prior = self._priors(pairs.expected)
        mean = self._warped(self.draw(pairs.posterior.at(draws)), pairs.warping)
        terms = {
            "divergence": kl_divergence(pairs.posterior, content_prior),
            "pose": -self.pin * pose_prior.log_prob(pairs.warping.pose),
            "reconstruction": -self.likelihood(mean, item_dims=3).log_prob(views),
            **self._penalties(pairs),
        }
        return {name: term.mean() for name, term in terms.items()}

    def model(self, x: Tensor, views: Tensor | None = None, parameters: Parameters | None = None) -> None:
        """Run the Pyro model, with the sites "content", "pose", "mean" and "view".

        The arguments are those of `loss`. Without `views` (B K, C, H, W) it draws one for each of the B images, with
        random `parameters` unless they are given.
        """
        register_parameters(self)
        count = views_per_condition(x, views)
        if parameters is None:
            if views is not None:
                raise UserError("this model needs the views' parameters; pass those of `policy.draw` too")
            parameters = self.policy.draw(len(x), device=x.device)
        clean = self.encoder(self._switched(x, count, parameters), hold_pose=True)
        clean = clean.repeated(len(x) * count // len(clean.pose))
        content_prior, pose_prior = self._priors(self.prior.location(clean, self.space.of(parameters)))
        with pyro.plate("views", len(x) * count, dim=-1):
            content = pyro.sample("content", content_prior)
            with poutine.scale(scale=self.pin):
                pose = pyro.sample("pose", pose_prior)
            mean = over_rows(self._mean_view, torch.cat([content, pose], -1))
            pyro.deterministic("mean", mean, 3)
            pyro.sample("view", self.likelihood(mean, item_dims=3), obs=views)

    def guide(self, x: Tensor, views: Tensor, parameters: Parameters) -> None:
        """Run the Pyro guide, which draws "content" (B K, content), reads "pose" (B K, P), and adds the penalties."""
        register_parameters(self)
        pairs = self._read_pairs(x, views, parameters)
        with pyro.plate("views", len(views), dim=-1):
            pyro.sample("content", pairs.posterior)
            with poutine.scale(scale=self.pin):
                pyro.sample("pose", Delta(pairs.warping.pose, event_dim=1))
            for name, penalty in self._penalties(pairs).items():
                pyro.factor(name, penalty, has_rsample=True)

    def read(self, images: Tensor) -> Encoded:
        """Read the content and the warp of images (B, C, H, W)."""
        return self.encoder(images)

    def encode(self, images: Tensor) -> Tensor:
        """Return the latents (B, n) of images: the means of the content, and then the warp."""
        return self.read(images).latents

    def posterior(self, images: Tensor) -> Posterior:
        """Return a Gaussian over (B, n) for each image. The warp's spread is its typical error on views."""
        reading = self.read(images)
        errors = torch.where(self.has_mean, self.prior.scale[self.content :], ANGLE_ERROR).expand(len(images), -1)
        stds = torch.cat([Posterior.from_outputs(reading.content, self.content).stddev, errors], 1)
        return Posterior(reading.latents, stds, stds.log().sum(1))

    def draw(self, z: Tensor) -> Tensor:
        """Return the canonical pictures (B, C, H, W), before any warp, of latents that start with the content."""
        return self.decoder(z[:, : self.content]).reshape(len(z), -1, *self.space.size)

    def warp_of(self, z: Tensor) -> Tensor:
        """Return the coordinates (B, P) of the warps that take the canonical pictures to the images of latents z."""
        return z[:, self.content :]

    def decode(self, z: Tensor, mode: str = "bicubic") -> Tensor:
        """Return the images (..., C, H, W) for latents (..., n), as `encode` gives them.

        Training warps in the `mode` "bilinear", which matches the blur that views have and clean images do not.
        """
        mode = "bilinear" if z.is_mps else mode
        return over_rows(lambda rows: self.space.apply_to(self.draw(rows), self.warp_of(rows), mode), z)

    @property
    def angle(self) -> int:
        """The column of `rotate`, counted from the end of the latents or of a pose, and so negative."""
        return self.space.names.index("rotate") - len(self.space.names)

    def _read_pairs(self, x: Tensor, views: Tensor, parameters: Parameters) -> ReadPairs:
        switched = self._switched(x, views_per_condition(x, views), parameters)
        # One pass over the views and the clean images is much faster than two.
        seen, clean = self.encoder(torch.cat([views, switched]), hold_pose=True).split(len(views))
        clean = clean.repeated(len(views) // len(switched))
        posterior = Posterior.from_outputs(seen.content, self.content)
        theta = self.space.of(parameters)
        expected = self.prior.location(clean, theta)
        return ReadPairs(views, parameters, clean, theta, expected, posterior, self._warping(seen.pose))

    def _switched(self, x: Tensor, count: int, parameters: Parameters) -> Tensor:
        """Give the clean images their views' switches, such as a flip, since a switch has no latent.

        The result has a row for each view, or only one for each image if the policy has no switch.
        """
        if not self.policy.switches:
            return x
        return self.policy.apply(for_each_view(x, count), {name: parameters[name] for name in self.policy.switches})

    def _priors(self, expected: Tensor) -> tuple[TorchDistribution, TorchDistribution]:
        """Return the priors of the content and of the warp, about the expected latents (N, n)."""
        scale, content = self.prior.scale, self.content
        content_prior = Normal(expected[:, :content], scale[:content])
        pose_prior = Laplace(expected[:, content:], scale[content:]).mask(self.is_pinned)
        return content_prior.to_event(1), pose_prior.to_event(1)

    def _warping(self, pose: Tensor) -> Warping:
        return Warping(pose)

    def _warped(self, pictures: Tensor, warping: Warping) -> Tensor:
        return self.space.apply_to(pictures, warping.pose)

    def _mean_view(self, z: Tensor) -> Tensor:
        return self._warped(self.draw(z), self._warping(z[:, self.content :]))

    def _penalties(self, pairs: ReadPairs) -> dict[str, Tensor]:
        """Return the terms, each shaped (N,), that are added to minus the ELBO."""
        standard = Normal(torch.zeros_like(pairs.posterior.loc), 1.0).to_event(1)
        # Without centring, the canonical pictures could all drift into some pose, and every pose with them.
        centring = (CENTRING * self.has_mean * pairs.clean.pose.mean(0).square()).sum()
        penalties = {
            "pull": self.pull * kl_divergence(pairs.posterior, standard),
            "centring": centring.expand(len(pairs.views)),
        }
        if pairs.clean.directions is not None:
            # The angle's prior is the clean image's own logits, turned by theta. A symmetric shape keeps all its peaks.
            angle_of_x = pairs.warping.pose[:, self.angle] - pairs.theta[:, self.angle]
            penalties["orientation"] = -direction_log_prob(pairs.clean.directions, angle_of_x.detach())
        return penalties
