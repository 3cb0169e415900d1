"""The volume-preserving flow, whose likelihood is exact."""

import math
from functools import partial
from typing import Any

import torch
from torch import Tensor

from ivae_da.data.dataset import Dataset
from ivae_da.errors import UserError
from ivae_da.models.base import MAX_LATENTS, Batch, LogPrior
from ivae_da.models.conditional import Conditional
from ivae_da.models.couplings import Bijection, Bottleneck, gin_bijection, vector_bijection
from ivae_da.models.distributions import START_NOISE, Noise, first_scale, fixed_noise
from ivae_da.models.latents import RESIDUAL, RawLatent
from ivae_da.models.networks import DenseNetworks, Network, Networks, zero_last_layer
from ivae_da.models.priors import Prior, ViewsPrior, encode_fixed_views
from ivae_da.settings import Choices

MAX_GIN_VALUES = 4096
IMAGE_NOISE, VECTOR_NOISE = 0.005, 0.01


class Flow(Conditional):
    """z = g(a + noise), where g has determinant 1 or -1, so that log p(a | x) = log p(z | x).

    The first `prior.size` latents depend on the condition. Any others follow `rest` about `rest_centre`.
    """

    about, invertible, encoder_outputs = "A flow", True, (1, 2)
    rest_centre: Tensor

    @property
    def method(self) -> str:  # type: ignore[override]
        return "a volume-preserving flow (Sorrenson et al., 2020)" + self.conditioning

    @property
    def raw_latents(self) -> list[RawLatent]:
        code = self.settings.latents
        return [RawLatent()] * code + [RawLatent(RESIDUAL)] * (math.prod(self.shape) - code)

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        condition, views, _, noise = batch
        z = self.encode(torch.add(views, noise, alpha=self.noise).flatten(0, 1))
        conditioned, rest = z.split([self.prior.size, z.shape[1] - self.prior.size], 1)
        terms = {"prior": -self.prior.log_prob_of_views(condition, conditioned.unflatten(0, views.shape[:2])).mean()}
        if self.rest is not None:
            terms["residual"] = -self.rest(self.rest_centre).log_prob(rest).mean()
        return terms

    def encode(self, items: Tensor) -> Tensor:
        return self.bijection(items)

    def decode(self, z: Tensor) -> Tensor:
        return self.bijection.inverse(z)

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
        floor = torch.full_like(stds, self.noise)
        if self.settings.latents < len(stds):
            floor = floor.maximum(stds[self.settings.latents :].max())
        elif is_images:
            floor = floor.maximum(stds.median())
        if not is_images:  # on images the floor is a length in pixels, as a delivered latent is
            floor[: len(matrix)] *= matrix.norm(dim=0)
        return floor

    def prior_noise_floor(self, items: Tensor, basis: Tensor) -> Tensor:
        floor = super().prior_noise_floor(items, basis)
        if items.ndim == 2 or self.settings.latents < self.prior.size:
            return floor
        return floor / (basis.inverse() @ self.axes.matrix).norm(dim=1)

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
        if (self.own.encoder or self.own.decoder) and (settings.architecture == "gin" or not self.is_images):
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

    def build(self, data: Dataset | None) -> None:
        settings, size, networks = self.settings, math.prod(self.shape), self.networks(data)
        noise = settings.noise or IMAGE_NOISE
        bijection = self._bijection(networks)
        others = size - settings.latents
        centre = bijection.residual_centre() if isinstance(bijection, Bottleneck) else torch.zeros(others)
        prior: Prior = self.network_prior(networks)
        if settings.prior == "views":
            encode_views = partial(encode_fixed_views, bijection, self.policy, settings.views, noise)
            prior = ViewsPrior(prior.family, size, encode_views)
        scales = 1 if self.is_images else others
        # Laplace noise that starts narrow would hasten the slide to the median image.
        start = first_scale(networks) if settings.likelihood == "gaussian" else START_NOISE
        rest = Noise(settings.likelihood, start, scales) if prior.size < size else None
        self.bijection, self.prior, self.rest, self.noise, self.noise_shape = bijection, prior, rest, noise, self.shape
        self.register_buffer("rest_centre", centre)

    def _bijection(self, networks: Networks) -> Bijection:
        settings, code = self.settings, self.settings.latents
        if not self.is_images:
            return vector_bijection(self.shape[0], settings.width, settings.depth, settings.amp)
        if settings.architecture == "gin":
            return gin_bijection(self.shape, settings.width, settings.depth, settings.amp)
        encoder = self.own.encoder or zero_last_layer(self.new_encoder(networks, code))
        decoder = self.own.decoder or zero_last_layer(networks.decoder(settings.width, settings.depth))
        with torch.no_grad():  # subtracting the decoder's first picture makes the flow start as the identity
            start = networks.mean if self.own.decoder else decoder(torch.zeros(1, code))[0]
        return Bottleneck(Network(encoder, settings.amp), Network(decoder, settings.amp), start, code)
