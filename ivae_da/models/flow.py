"""The volume-preserving flow, whose likelihood is exact."""

import math
from functools import partial
from typing import Any

import torch
from torch import Tensor

from ivae_da.augment.coordinates import ViewCoordinates
from ivae_da.data.dataset import Dataset
from ivae_da.data.limits import MIN_SIDE
from ivae_da.errors import UserError
from ivae_da.models.architectures import DenseNetworks, Networks, first_scale
from ivae_da.models.base import MAX_LATENTS, Batch, LogPrior
from ivae_da.models.conditional import Conditional
from ivae_da.models.latents import RESIDUAL, RawLatent
from ivae_da.nn.couplings import Bijection, Bottleneck, gin_bijection, vector_bijection
from ivae_da.nn.distributions import START_NOISE, Noise, fixed_noise
from ivae_da.nn.multiscale import multiscale_bijection, scales_of
from ivae_da.nn.networks import Network, zero_last_layer
from ivae_da.nn.priors import FAMILIES, Prior, ViewsPrior, encode_fixed_views
from ivae_da.nn.shared_prior import SharedPrior
from ivae_da.settings import FLOW_ARCHITECTURES, Choices

MAX_COUPLED_VALUES = 4096
PAPER_SIDE = 32  # larger images are brought to this unasked, since each step would take several times as long
IMAGE_NOISE, VECTOR_NOISE = 0.005, 0.01
SHARED_PRIORS = ("shared", "shifted")

PAPER = {  # the defaults of `--preset paper` and of `--architecture multiscale`
    "architecture": "multiscale",
    "policy": "deform=0.018,thickness=normal(0;0.25)",
    "noise": 0.03,
    "batch_size": 240,
    "optimiser": "muon",
    "learning_rate": 2e-3,
    "weight_decay": 0.0,
    "schedule": "plateau",
    "amp": None,
    "axes": "motions",
}


def is_papers(chosen: Choices) -> bool:
    """Say whether these settings ask for the paper's flow."""
    return chosen.get("preset") == "paper" or chosen.get("architecture") == "multiscale"


def size_for_paper(shape: tuple[int, ...]) -> str | None:
    """Return the size to which the paper's flow brings images of this shape, or None if they can stay as they are."""
    sides = shape[1:]
    if max(sides) <= PAPER_SIDE and not any(side % 2 for side in sides):
        return None
    scale = min(1, PAPER_SIDE / max(sides))
    return "x".join(str(max(MIN_SIDE, 4 * math.ceil(side * scale / 4))) for side in sides)


class Flow(Conditional):
    """z = g(a + noise), where g has determinant 1 or -1, so that log p(a | x) = log p(z | x).

    The first `prior.size` latents depend on the condition. Any others follow `rest` about `rest_centre`.
    """

    about, invertible, encoder_outputs = "A flow", True, (1, 2)
    rest_centre: Tensor

    @property
    def method(self) -> str:  # type: ignore[override]
        shared = {
            "shared": ", centred on its latents and with variances that all items share",
            "shifted": ", centred on its latents plus a linear map of the view's parameters, with shared variances",
        }
        prior = self.conditioning + shared.get(self.settings.prior, "")
        return f"a volume-preserving flow (Sorrenson et al., 2020){prior}"

    @property
    def raw_latents(self) -> list[RawLatent]:
        code = self.settings.latents
        return [RawLatent()] * code + [RawLatent(RESIDUAL)] * (math.prod(self.shape) - code)

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        if isinstance(self.prior, SharedPrior):
            return {"prior": -self._log_prob_of_pairs(self.prior, batch).mean()}
        condition, views, _, noise = batch
        z = self.encode(torch.add(views, noise, alpha=self.noise).flatten(0, 1))
        conditioned, rest = z.split([self.prior.size, z.shape[1] - self.prior.size], 1)
        terms = {"prior": -self.prior.log_prob_of_views(condition, conditioned.unflatten(0, views.shape[:2])).mean()}
        if self.rest is not None:
            terms["residual"] = -self.rest(self.rest_centre).log_prob(rest).mean()
        return terms

    def _log_prob_of_pairs(self, prior: SharedPrior, batch: Batch) -> Tensor:
        """The clean item gets noise as its views do, and one pass encodes them all."""
        condition, views, parameters, noise = batch
        group = torch.cat([condition[:, None], views], 1)
        group = torch.add(group, torch.cat([noise[:, :1, 1], noise[:, :, 0]], 1), alpha=self.noise)
        z = self.encode(group.flatten(0, 1)).unflatten(0, group.shape[:2])
        return prior.log_prob_of_group(z, parameters)

    def stated_noise(self) -> tuple[str, float]:
        return "Gaussian", self.noise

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
        z = torch.stack([self.encode(items + self.noise * noise) for noise in fixed_noise(*self.shape)])
        return torch.cat([z[..., : len(matrix)] @ matrix, z[..., len(matrix) :]], 2).std(0, correction=0)

    def noise_floor(self, items: Tensor, matrix: Tensor) -> Tensor:
        """The widest latent beyond the code, or without any the median on images; at least the added noise.

        The paper's flow leaves an image's fine detail beyond its code, and that is no floor for the code.
        """
        stds, is_images = self.encode(items).std(0), items.ndim > 2
        floor = torch.full_like(stds, self.noise)
        if self._spreads_images:
            floor[self.settings.latents :] = stds[self.settings.latents :].clamp_min(self.noise)
        elif self.settings.latents < len(stds):
            floor = floor.maximum(stds[self.settings.latents :].max())
        elif is_images:
            floor = floor.maximum(stds.median())
        if not is_images:  # on images the floor is a length in pixels, as a delivered latent is
            floor[: len(matrix)] *= matrix.norm(dim=0)
        return floor

    def prior_noise_floor(self, items: Tensor, basis: Tensor) -> Tensor:
        floor = super().prior_noise_floor(items, basis)
        if items.ndim == 2 or self._spreads_images or self.settings.latents < self.prior.size:
            return floor
        return floor / (basis.inverse() @ self.axes.matrix).norm(dim=1)

    @classmethod
    def defaults(cls, data: Dataset, chosen: Choices) -> dict[str, Any]:
        size, values = math.prod(data.shape), super().defaults(data, chosen)
        values["noise"] = IMAGE_NOISE if data.is_images else VECTOR_NOISE
        if not data.is_images:
            values |= {"latents": min(size, MAX_LATENTS), "depth": 2, "learning_rate": 3e-3, "steps": 6000}
        if is_papers(chosen):
            values |= PAPER | {"prior": "shifted" if chosen.get("condition", "data") == "data" else "network"}
        prior, architecture = (chosen.get(name, values.get(name)) for name in ("prior", "architecture"))
        if prior == "views":
            values |= {"views": 8} | ({} if data.is_images else {"axes": "raw"})
        if prior in SHARED_PRIORS:
            values |= {"views": 4, "family": "gaussian-mean", "axes": "motions" if data.is_images else "principal"}
        if architecture == "gin":
            axes = "motions" if values["axes"] == "motions" else "raw"
            values |= {"latents": size, "axes": axes, "width": 392, "depth": 2, "invert": False}
        elif architecture == "multiscale" and data.is_images:
            values |= {"latents": math.prod(scales_of(data.shape)[-1]), "width": 256, "depth": 1, "invert": False}
        elif values["axes"] == "motions":
            values["axes"] = "principal"
        return values

    @classmethod
    def image_size(cls, shape: tuple[int, ...], chosen: Choices) -> str | None:
        return size_for_paper(shape) if is_papers(chosen) else super().image_size(shape, chosen)

    def check(self, data: Dataset, own_views: bool) -> None:
        super().check(data, own_views)
        settings = self.settings
        has_views = self.condition == "data" and self.policy.parameters and settings.views >= 3
        if settings.prior == "views" and not has_views:
            raise UserError("--prior views needs --condition data, a policy other than none, and 3 or more --views")
        if settings.prior in SHARED_PRIORS and (
            self.condition != "data" or self.family is not FAMILIES["gaussian-mean"]
        ):
            raise UserError(
                f"--prior {settings.prior} needs --condition data and --family gaussian-mean; "
                "use --prior views or network with others"
            )
        if (self.custom.encoder or self.custom.decoder) and (self._has_couplings or not self.is_images):
            raise UserError(
                "this flow has no place for your own encoder or decoder; use the VAE, or the default image flow"
            )

    @property
    def _has_couplings(self) -> bool:
        """Whether an image flow is a stack of couplings, and not an encoder with a decoder."""
        return self.settings.architecture in FLOW_ARCHITECTURES

    @property
    def _spreads_images(self) -> bool:
        return self.settings.architecture == "multiscale" or self.settings.axes == "motions"

    def check_architecture(self) -> None:
        settings, size = self.settings, math.prod(self.shape)
        name, latents = settings.architecture, settings.latents
        if not self._has_couplings:
            super().check_architecture()
            if size < 2 or latents > (size - 1 if self.is_images else size):
                raise UserError(
                    f"a flow on items of {size} values cannot have {latents} latents; use fewer, or --model vae"
                )
            return
        if name == "gin" and (latents != size or settings.axes not in ("raw", "motions")):
            raise UserError(
                "--architecture gin makes every pixel a latent, in raw or motions axes; drop --latents and --axes"
            )
        multiple = 4 if name == "gin" else 2
        if size > MAX_COUPLED_VALUES or any(side % multiple for side in self.shape[1:]):
            raise UserError(
                f"--architecture {name} takes sides that are multiples of {multiple} and at most {MAX_COUPLED_VALUES} "
                "values; use --image-size"
            )
        if name == "multiscale" and latents != (coarse := math.prod(scales_of(self.shape)[-1])):
            raise UserError(f"--architecture multiscale gives these images {coarse} latents; drop --latents")

    def check_axes(self) -> None:
        if self.settings.axes != "motions" or not self._has_couplings:
            super().check_axes()

    def networks(self, data: Dataset | None) -> Networks:
        if self._has_couplings:  # only the prior needs one
            return DenseNetworks(self.shape, self.settings.latents, data, self.policy)
        return super().networks(data)

    def build(self, data: Dataset | None) -> None:
        settings, size, networks = self.settings, math.prod(self.shape), self.networks(data)
        self.noise = settings.noise or IMAGE_NOISE
        bijection = self._bijection(networks)
        others = size - settings.latents
        centre = bijection.residual_centre() if isinstance(bijection, Bottleneck) else torch.zeros(others)
        prior = self._prior(networks, bijection)
        scales = 1 if self.is_images else others
        # Laplace noise that starts narrow would hasten the slide to the median image.
        start = first_scale(networks) if settings.likelihood == "gaussian" else START_NOISE
        rest = Noise(settings.likelihood, start, scales) if prior.size < size else None
        self.bijection, self.prior, self.rest = bijection, prior, rest
        # With a shared prior, the second draw of an item's first view is the noise of the item itself.
        self.noise_shape = (2, *self.shape) if isinstance(prior, SharedPrior) else self.shape
        self.register_buffer("rest_centre", centre)

    def _prior(self, networks: Networks, bijection: Bijection) -> Prior:
        settings, size = self.settings, math.prod(self.shape)
        if settings.prior in SHARED_PRIORS:
            coordinates = ViewCoordinates.of(self.policy, self.shape) if settings.prior == "shifted" else None
            # A partial is no module, so the flow's weights are stored once.
            return SharedPrior(size, partial(bijection), self.noise, coordinates)
        if settings.prior == "views":
            encode_views = partial(encode_fixed_views, bijection, self.policy, settings.views, self.noise)
            return ViewsPrior(self.family, size, encode_views)
        return self.network_prior(networks)

    def _bijection(self, networks: Networks) -> Bijection:
        settings, code = self.settings, self.settings.latents
        if not self.is_images:
            return vector_bijection(self.shape[0], settings.width, settings.depth, settings.amp)
        if settings.architecture == "gin":
            return gin_bijection(self.shape, settings.width, settings.depth, settings.amp)
        if settings.architecture == "multiscale":
            return multiscale_bijection(self.shape, settings.width, settings.depth, settings.amp)
        encoder = self.custom.encoder or zero_last_layer(self.new_encoder(networks, code))
        decoder = self.custom.decoder or zero_last_layer(networks.decoder(settings.width, settings.depth))
        with torch.no_grad():  # subtracting the decoder's first picture makes the flow start as the identity
            start = networks.mean if self.custom.decoder else decoder(torch.zeros(1, code))[0]
        return Bottleneck(Network(encoder, settings.amp), Network(decoder, settings.amp), start, code)
