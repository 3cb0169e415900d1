"""The volume-preserving flow, whose likelihood is exact."""

import math
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.distributions import Transform, constraints

from ivae_da.data import Dataset
from ivae_da.errors import UserError
from ivae_da.models.base import Batch, LogPrior, Model, fixed_noise
from ivae_da.models.builder import MAX_LATENTS
from ivae_da.models.conditional import ConditionalBuilder
from ivae_da.models.networks.couplings import Bijection, Bottleneck
from ivae_da.models.networks.dense import DenseNetworks
from ivae_da.models.networks.gin import gin_bijection, vector_bijection
from ivae_da.models.networks.layers import Network, Networks, zero_last_layer
from ivae_da.models.noise import START_NOISE, Noise, first_scale
from ivae_da.models.priors.conditional import Prior, ViewsPrior, encode_fixed_views
from ivae_da.settings.choices import Choices

MAX_GIN_VALUES = 4096
IMAGE_NOISE, VECTOR_NOISE = 0.005, 0.01


class Flow(Model):
    """z = g(a + noise), where g has determinant 1 or -1, so that log p(a | x) = log p(z | x).

    The first `prior.size` latents depend on the condition. Any others follow `rest` about `rest_centre`.
    """

    rest_centre: Tensor
    invertible = True

    def __init__(
        self,
        bijection: Bijection,
        prior: Prior,
        rest: Noise | None,
        rest_centre: Tensor,
        shape: tuple[int, ...],
        code: int,
        noise: float,
    ) -> None:
        super().__init__()
        self.bijection, self.prior, self.rest, self.noise = bijection, prior, rest, noise
        self.register_buffer("rest_centre", rest_centre)
        self.latents, self.code, self.noise_shape = torch.Size(shape).numel(), code, shape

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        condition, views, _, noise = batch
        z = self.encode(torch.add(views, noise, alpha=self.noise).flatten(0, 1))
        conditioned, rest = z.split([self.prior.size, self.latents - self.prior.size], 1)
        terms = {"prior": -self.prior.log_prob_of_views(condition, conditioned.unflatten(0, views.shape[:2])).mean()}
        if self.rest is not None:
            terms["residual"] = -self.rest(self.rest_centre).log_prob(rest).mean()
        return terms

    def encode(self, items: Tensor) -> Tensor:
        return self.bijection(items)

    def decode(self, z: Tensor) -> Tensor:
        return self.bijection.inverse(z)

    def transform(self) -> Transform:
        """f, from latents to data, as a transform that torch's and Pyro's distributions accept."""
        return _AsTransform(self)

    def log_density(self, items: Tensor, log_prior: LogPrior) -> Tensor:
        """Exact, since the flow keeps volumes."""
        z, count = self.encode(items), self.prior.size
        return log_prior(z, count) + (0 if self.rest is None else self.rest(self.rest_centre).log_prob(z[:, count:]))

    def uncertainty(self, items: Tensor, matrix: Tensor) -> Tensor:
        """What the noise that training added to each item does to its latents."""
        z = torch.stack([self.encode(items + self.noise * noise) for noise in fixed_noise(*self.noise_shape)])
        return torch.cat([z[..., : len(matrix)] @ matrix, z[..., len(matrix) :]], 2).std(0, correction=0)

    def noise_floor(self, items: Tensor, matrix: Tensor) -> Tensor:
        """The widest latent beyond the code, or without any the median on images; at least the added noise."""
        stds, is_images = self.encode(items).std(0), items.ndim > 2
        floor = stds.new_full((self.latents,), self.noise)
        if self.code < self.latents:
            floor = floor.maximum(stds[self.code :].max())
        elif is_images:
            floor = floor.maximum(stds.median())
        if not is_images:  # on images the floor is a length in pixels, as a delivered latent is
            floor[: len(matrix)] *= matrix.norm(dim=0)
        return floor

    def prior_noise_floor(self, items: Tensor, basis: Tensor, delivered: Tensor) -> Tensor:
        floor = super().prior_noise_floor(items, basis, delivered)
        if items.ndim == 2 or self.code < self.prior.size:
            return floor
        return floor / (basis.inverse() @ delivered).norm(dim=1)


class FlowBuilder(ConditionalBuilder):
    encoder_outputs = (1, 2)

    @classmethod
    def defaults(cls, data: Dataset, chosen: Choices) -> dict[str, Any]:
        size, values = math.prod(data.shape), super().defaults(data, chosen)
        values["noise"] = IMAGE_NOISE if data.is_images else VECTOR_NOISE
        if not data.is_images:
            values |= {"latents": min(size, MAX_LATENTS), "depth": 2, "learning_rate": 3e-3, "steps": 6000}
        if chosen.get("preset") == "paper" and chosen.get("condition", "data") == "data":
            values["prior"] = "views"
        if chosen.get("prior", values.get("prior")) == "views":
            values |= {"views": 8, "axes": "principal" if data.is_images else "raw"}
        if chosen.get("architecture") == "gin":
            values |= {"latents": size, "axes": "raw", "width": 392, "depth": 2}
        return values

    def check(self, data: Dataset, own_views: bool) -> None:
        super().check(data, own_views)
        settings = self.settings
        has_views = self.condition == "data" and self.policy.parameters and settings.views >= 3
        if settings.prior == "views" and not has_views:
            raise UserError("--prior views needs --condition data, a policy other than none, and 3 or more --views")
        if (self.encoder or self.decoder) and (settings.architecture == "gin" or not self.is_images):
            raise UserError(
                "this flow has no place for your own encoder or decoder; use the VAE, or the default image flow"
            )

    def check_architecture(self) -> None:
        size, latents = math.prod(self.shape), self.settings.latents
        if self.settings.architecture != "gin":
            super().check_architecture()
            if size < 2 or latents > (size - 1 if self.is_images else size):
                raise UserError(
                    f"a flow on items of {size} values cannot have {latents} latents; use fewer, or --model vae"
                )
        elif latents != size or self.settings.axes != "raw":
            raise UserError("--architecture gin makes every pixel a latent, in raw axes; drop --latents and --axes")
        elif size > MAX_GIN_VALUES or any(side % 4 for side in self.shape[1:]):
            raise UserError(
                f"--architecture gin takes sides that are multiples of 4 and at most {MAX_GIN_VALUES} values; "
                "use --image-size"
            )

    def networks(self, data: Dataset | None) -> Networks:
        if self.settings.architecture == "gin":  # only the prior needs one
            return DenseNetworks(self.shape, self.settings.latents, data, self.policy)
        return super().networks(data)

    def model(self, data: Dataset | None) -> Flow:
        settings, size, networks = self.settings, math.prod(self.shape), self.networks(data)
        noise = settings.noise or IMAGE_NOISE
        bijection = self._bijection(networks)
        centre = (
            bijection.residual_centre() if isinstance(bijection, Bottleneck) else torch.zeros(size - settings.latents)
        )
        prior: Prior = self.network_prior(networks)
        if settings.prior == "views":
            encode_views = partial(encode_fixed_views, bijection, self.policy, settings.views, noise)
            prior = ViewsPrior(prior.family, size, encode_views)
        scales = 1 if self.is_images else size - settings.latents
        # Laplace noise that starts narrow would hasten the slide to the median image.
        start = first_scale(networks) if settings.likelihood == "gaussian" else START_NOISE
        rest = Noise(settings.likelihood, start, scales) if prior.size < size else None
        return Flow(bijection, prior, rest, centre, self.shape, settings.latents, noise)

    def _bijection(self, networks: Networks) -> Bijection:
        settings, code = self.settings, self.settings.latents
        if not self.is_images:
            return vector_bijection(self.shape[0], settings.width, settings.depth, settings.amp)
        if settings.architecture == "gin":
            return gin_bijection(self.shape, settings.width, settings.depth, settings.amp)
        encoder = self.encoder or zero_last_layer(self.new_encoder(networks, code))
        decoder = self.decoder or zero_last_layer(self.new_decoder(networks))
        with torch.no_grad():  # subtracting the decoder's first picture makes the flow start as the identity
            start = networks.mean if self.decoder else decoder(torch.zeros(1, code))[0]
        return Bottleneck(Network(encoder, settings.amp), Network(decoder, settings.amp), start, code)


class _AsTransform(Transform):
    bijective = True
    domain = constraints.real_vector

    def __init__(self, flow: Flow) -> None:
        super().__init__()
        self.flow = flow
        self.codomain = constraints.independent(constraints.real, len(flow.noise_shape))

    def _call(self, z: Tensor) -> Tensor:
        return self.flow.decode(z.reshape(-1, z.shape[-1])).view(self.forward_shape(z.shape))

    def _inverse(self, a: Tensor) -> Tensor:
        return self.flow.encode(a.reshape(-1, *self.flow.noise_shape)).view(self.inverse_shape(a.shape))

    def log_abs_det_jacobian(self, z: Tensor, a: Tensor) -> Tensor:
        return z.new_zeros(z.shape[:-1])

    def forward_shape(self, shape: torch.Size) -> torch.Size:
        return torch.Size([*shape[:-1], *self.flow.noise_shape])

    def inverse_shape(self, shape: torch.Size) -> torch.Size:
        return torch.Size([*shape[: -len(self.flow.noise_shape)], self.flow.latents])
