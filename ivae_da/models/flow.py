"""`--model flow`: the family that trains `nn.Flow`, and `nn.PaperFlow` for the paper's own settings."""

import math
from typing import Any

import torch
from torch import Tensor

from ivae_da.data.dataset import Dataset
from ivae_da.data.limits import MIN_SIDE
from ivae_da.errors import UserError
from ivae_da.models.architectures import START_NOISE, Networks, networks_for
from ivae_da.models.base import MAX_LATENTS, Batch, Model
from ivae_da.models.conditional import ConditionalModel
from ivae_da.models.latent_model import LogPrior
from ivae_da.models.latents import RESIDUAL, RawLatent
from ivae_da.nn import Bijection, Bottleneck, Flow, Likelihood, PaperFlow, Prior, gin_bijection, vector_bijection
from ivae_da.nn.distributions import fixed_draws
from ivae_da.nn.families import FAMILIES
from ivae_da.nn.multiscale import multiscale_bijection, scales_of
from ivae_da.nn.networks import Network, zero_last_layer
from ivae_da.nn.priors import ViewsPrior
from ivae_da.settings import FLOW_ARCHITECTURES, Choices

MAX_COUPLED_VALUES = 4096  # in an image, for the flows that are stacks of couplings
PAPER_SIDE = 32  # larger images are brought to this unasked, since each step would take several times as long
IMAGE_NOISE = 0.005
VECTOR_NOISE = 0.01
ROUNDING_NOISE = 1 / 255 / math.sqrt(12)  # the deviation that storing a pixel in 8 bits gives it
SHARED_PRIORS = {  # the values of `--prior` that give the paper's flow, with their words for the methods
    "shared": ", centred on its latents and with variances that all items share",
    "shifted": ", centred on its latents plus a linear map of the view's parameters, with shared variances",
}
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


class FlowModel(ConditionalModel):
    """A volume-preserving flow. Its first `--latents` latents are the code, and the rest the residual."""

    about = "A flow"
    invertible = True
    encoder_outputs = (1, 2)
    module: Flow

    # Defaults

    @classmethod
    def defaults(cls, data: Dataset, chosen: Choices) -> dict[str, Any]:
        size, values = math.prod(data.shape), super().defaults(data, chosen)
        values["noise"] = IMAGE_NOISE if data.is_images else VECTOR_NOISE
        if not data.is_images:
            values |= {"latents": min(size, MAX_LATENTS), "depth": 2, "learning_rate": 3e-3, "steps": 6000}
        if is_papers(chosen):
            values |= PAPER
            values["prior"] = "shifted" if chosen.get("condition", "data") == "data" else "network"

        prior = chosen.get("prior", values.get("prior"))
        if prior == "views":
            values["views"] = 8
            if not data.is_images:
                values["axes"] = "raw"
        elif prior in SHARED_PRIORS:
            values |= {"views": 4, "family": "gaussian-mean", "axes": "motions" if data.is_images else "principal"}

        architecture = chosen.get("architecture", values.get("architecture"))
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
        """Return the size to which images are brought unasked. The paper's flow needs small, even sides."""
        if not is_papers(chosen):
            return super().image_size(shape, chosen)
        sides = shape[1:]
        if max(sides) <= PAPER_SIDE and not any(side % 2 for side in sides):
            return None
        scale = min(1, PAPER_SIDE / max(sides))
        return "x".join(str(max(MIN_SIDE, 4 * math.ceil(side * scale / 4))) for side in sides)

    # Checking the settings

    def check(self, data: Dataset, custom_views: bool) -> None:
        super().check(data, custom_views)
        settings, sees_data = self.settings, self.condition == "data"
        if settings.prior == "views" and not (sees_data and self.policy.parameters and settings.views >= 3):
            raise UserError("--prior views needs --condition data, a policy other than none, and 3 or more --views")
        if self._has_shared_prior and not (sees_data and self.family is FAMILIES["gaussian-mean"]):
            raise UserError(
                f"--prior {settings.prior} needs --condition data and --family gaussian-mean; "
                "use --prior views or network with others"
            )
        if (self.custom.encoder or self.custom.decoder) and (self._has_couplings or not self.is_images):
            raise UserError(
                "this flow has no place for your own encoder or decoder; use the VAE, or the default image flow"
            )

    def check_architecture(self) -> None:
        if self._has_couplings:
            self._check_couplings()
            return
        super().check_architecture()
        size, latents = math.prod(self.shape), self.settings.latents
        most = size - 1 if self.is_images else size  # an image's code needs a rest to be read from
        if size < 2 or latents > most:
            raise UserError(
                f"a flow on items of {size} values cannot have {latents} latents; use fewer, or --model vae"
            )

    def _check_couplings(self) -> None:
        settings, size = self.settings, math.prod(self.shape)
        name = settings.architecture
        if name == "gin" and (settings.latents != size or settings.axes not in ("raw", "motions")):
            raise UserError(
                "--architecture gin makes every pixel a latent, in raw or motions axes; drop --latents and --axes"
            )
        multiple = 4 if name == "gin" else 2
        if size > MAX_COUPLED_VALUES or any(side % multiple for side in self.shape[1:]):
            raise UserError(
                f"--architecture {name} takes sides that are multiples of {multiple} and at most {MAX_COUPLED_VALUES} "
                "values; use --image-size"
            )
        if name == "multiscale" and settings.latents != (coarse := math.prod(scales_of(self.shape)[-1])):
            raise UserError(f"--architecture multiscale gives these images {coarse} latents; drop --latents")

    def check_axes(self) -> None:
        if not (self.settings.axes == "motions" and self._has_couplings):
            super().check_axes()

    @property
    def _has_couplings(self) -> bool:
        """Whether an image flow is a stack of couplings, and not an encoder with a decoder."""
        return self.settings.architecture in FLOW_ARCHITECTURES

    @property
    def _has_shared_prior(self) -> bool:
        return self.settings.prior in SHARED_PRIORS

    # Building and training

    def build(self, data: Dataset | None) -> None:
        settings, size = self.settings, math.prod(self.shape)
        networks = networks_for(self, settings.latents, data)
        bijection, noise = self._bijection(networks), IMAGE_NOISE if settings.noise is None else settings.noise
        if self._has_shared_prior:
            self.module = PaperFlow(bijection, self.shape, self.policy if settings.prior == "shifted" else None, noise)
        elif settings.prior == "views":
            prior = ViewsPrior(self.family, size, bijection, self.policy, settings.views, noise)
            self.module = Flow(bijection, self.shape, prior, noise)
        else:
            self.module = Flow(bijection, self.shape, self.network_prior(networks), noise, self._residual(networks))
        # A run's files hold a centre for the latents beyond the code, even where the prior covers those too.
        self.module.residual_centre = torch.zeros(size - settings.latents)
        if isinstance(bijection, Bottleneck):
            self.module.residual_centre = bijection.residual_centre()

    def _bijection(self, networks: Networks) -> Bijection:
        settings = self.settings
        if not self.is_images:
            return vector_bijection(self.shape[0], settings.width, settings.depth, settings.amp)
        if settings.architecture == "gin":
            return gin_bijection(self.shape, settings.width, settings.depth, settings.amp)
        if settings.architecture == "multiscale":
            return multiscale_bijection(self.shape, settings.width, settings.depth, settings.amp)
        encoder = self.custom.encoder or zero_last_layer(networks.encoder(settings.latents))
        decoder = self.custom.decoder or zero_last_layer(networks.decoder())
        with torch.no_grad():  # subtracting the decoder's first picture makes the flow start as the identity
            start = networks.mean if self.custom.decoder else decoder(torch.zeros(1, settings.latents))[0]
        return Bottleneck(Network(encoder, settings.amp), Network(decoder, settings.amp), start, settings.latents)

    def _residual(self, networks: Networks) -> Likelihood | None:
        """Build the law of the latents beyond the code, if there are any."""
        law, others = self.settings.likelihood, math.prod(self.shape) - self.settings.latents
        if not others:
            return None
        # Laplace noise that starts narrow would hasten the slide to the median image.
        scale = networks.first_noise_scale() if law == "gaussian" else START_NOISE
        return Likelihood(law, scale, learned=1 if self.is_images else others)

    def can_take_prior_of(self, start: Model) -> bool:
        """Say whether the prior suits. One that was shifted by the parameters of another policy does not."""
        is_shifted_otherwise = self.settings.prior == "shifted" and start.policy.text != self.policy.text
        return super().can_take_prior_of(start) and not is_shifted_otherwise

    @property
    def noise_shape(self) -> tuple[int, ...]:  # type: ignore[override]
        """With a shared prior each view has a second draw, and that of an item's first view is the item's own noise."""
        return (2, *self.shape) if self._has_shared_prior else self.shape

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        x, views, parameters, draws = batch.flat()
        if self._has_shared_prior:
            of_items, of_views = batch.noise[:, :1, 1], batch.noise[:, :, 0]
            draws = torch.cat([of_items, of_views], 1)
        return self.module.loss(x, views, parameters, draws)

    # Using it

    @property
    def method(self) -> str:  # type: ignore[override]
        """The model and its prior in a few words, with references."""
        prior = self.prior_words + SHARED_PRIORS.get(self.settings.prior, "")
        return f"a volume-preserving flow (Sorrenson et al., 2020){prior}"

    def stated_noise(self) -> tuple[str, float]:
        return "Gaussian", self.module.noise

    @property
    def prior(self) -> Prior:  # type: ignore[override]
        """The trained prior."""
        return self.module.prior

    @property
    def raw_latents(self) -> list[RawLatent]:
        code = self.settings.latents
        return [RawLatent()] * code + [RawLatent(RESIDUAL)] * (math.prod(self.shape) - code)

    def encode(self, items: Tensor) -> Tensor:
        return self.module.encode(items)

    def decode(self, z: Tensor) -> Tensor:
        """Return the prepared items for raw latents (B, D)."""
        return self.module.decode(z)

    def log_density(self, items: Tensor, log_prior: LogPrior) -> Tensor:
        """Return log p(item), shaped (B,). It is exact, since the flow keeps volumes."""
        flow, z = self.module, self.encode(items)
        density = log_prior(z, flow.prior.size)
        if flow.residual is None:
            return density
        return density + flow.residual(flow.residual_centre).log_prob(z[:, flow.prior.size :])

    def uncertainty(self, items: Tensor, matrix: Tensor) -> Tensor:
        """Return the deviation (B, D) that the noise of training gives to each item's latents."""
        z = torch.stack([self.encode(items + self.module.noise * draw) for draw in fixed_draws(*self.shape)])
        code = len(matrix)
        return torch.cat([z[..., :code] @ matrix, z[..., code:]], 2).std(0, correction=0)

    def noise_floor(self, items: Tensor, matrix: Tensor) -> Tensor:
        """Return the spread of the widest residual latent, or without any on images the median spread.

        The floor is never below the added noise, or without any, below that of rounding.
        """
        stds, code = self.encode(items).std(0), self.settings.latents
        least = self.module.noise or ROUNDING_NOISE
        floor = torch.full_like(stds, least)
        if self._keeps_detail_in_residual:
            floor[code:] = stds[code:].clamp_min(least)
        elif code < len(stds):
            floor = floor.maximum(stds[code:].max())
        elif self.is_images:
            floor = floor.maximum(stds.median())
        if not self.is_images:  # on images the floor is a length in pixels, as a delivered latent is
            floor[: len(matrix)] *= matrix.norm(dim=0)
        return floor

    def prior_noise_floor(self, items: Tensor, basis: Tensor) -> Tensor:
        floor = super().prior_noise_floor(items, basis)
        if not self.is_images or self._keeps_detail_in_residual or self.settings.latents < self.prior.size:
            return floor
        return floor / (basis.inverse() @ self.axes.matrix).norm(dim=1)  # from pixels to the prior's units

    @property
    def _keeps_detail_in_residual(self) -> bool:
        """Whether the residual is an image's fine detail, as in the paper's flow, and so no floor for the code."""
        return self.settings.architecture == "multiscale" or self.settings.axes == "motions"
