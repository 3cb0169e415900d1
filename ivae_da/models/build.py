"""Assemble the model that a resolved `Config` describes."""

import copy
import math
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor, nn

from ivae_da.augment import Policy
from ivae_da.config import Config
from ivae_da.data import Dataset
from ivae_da.errors import UserError
from ivae_da.models.couplings import Bijection, Bottleneck
from ivae_da.models.families import FAMILIES
from ivae_da.models.flow import Flow, encode_fixed_views, gin_bijection, vector_bijection
from ivae_da.models.layers import ImageDecoder, Network, image_encoder, mlp, zero_last_layer
from ivae_da.models.noise import Noise
from ivae_da.models.prior import NetworkPrior, Prior, RefittedPrior, Table, ViewsPrior
from ivae_da.models.representation import Representation
from ivae_da.models.vae import VAE
from ivae_da.seeding import seeded

MAX_FULL_COVARIANCE = 16
START_NOISE = 0.13


@dataclass
class Blueprint:
    """Everything that fixes a model's structure. `encoder` and `decoder` are the user's own, if any."""

    config: Config
    shape: tuple[int, ...]
    classes: list[str]
    padding: str
    encoder: nn.Module | None = None
    decoder: nn.Module | None = None

    @property
    def is_images(self) -> bool:
        return len(self.shape) == 3

    @property
    def policy(self) -> Policy:
        return Policy(self.config.given("policy"), self.padding)

    def build(self, data: Dataset | None = None) -> Representation:
        """The untrained model. Without `data` it is only good for loading weights into."""
        config = self.config
        examples = None if data is None else data.items(data.pick("train", 1024 if self.is_images else 50_000))
        mean = torch.zeros(self.shape) if examples is None else examples.mean(0)
        with seeded(config.seed):
            model = self._vae(mean) if config.model == "vae" else self._flow(mean)
            refitted = None
            if config.axes == "likelihood":
                scales = self._conditioner(model.code)
                refitted = RefittedPrior(model.prior.family, model.code, scales, model.prior.raw_mean)
        representation = Representation(model, self.shape, refitted).eval()
        if examples is not None and not self.is_images:
            representation.scaling.fit(examples, config.given("scaling"), config.given("latents"))
        self._check_own_modules()
        return representation

    def _vae(self, mean: Tensor) -> VAE:
        config, n = self.config, self.config.given("latents")
        full = not self.is_images and n <= MAX_FULL_COVARIANCE and self.encoder is None
        learned = math.prod(self.shape) if config.noise is None else 0
        return VAE(
            Network(self.encoder or self._encoder(2 * n + full * n * n), config.amp),
            Network(self.decoder or self._decoder(mean), config.amp),
            self._network_prior(learn_basis=full and config.axes == "likelihood"),
            Noise(config.given("likelihood"), config.noise or START_NOISE, learned),
            self.shape,
        )

    def _flow(self, mean: Tensor) -> Flow:
        config, code, size = self.config, self.config.given("latents"), math.prod(self.shape)
        width, depth, noise = config.given("width"), config.given("depth"), config.given("noise")
        bijection: Bijection
        centre = torch.zeros(size - code)
        if not self.is_images:
            bijection = vector_bijection(size, width, depth, config.amp)
        elif config.architecture == "gin":
            bijection = gin_bijection(self.shape, width, depth, config.amp)
        else:
            encoder = self.encoder or zero_last_layer(self._encoder(code))
            decoder = self.decoder or zero_last_layer(self._decoder(mean))
            with torch.no_grad():  # subtracting the decoder's first picture makes the flow start as the identity
                start = mean if self.decoder else decoder(torch.zeros(1, code))[0]
            bijection = Bottleneck(Network(encoder, config.amp), Network(decoder, config.amp), start, code)
            centre = bijection.residual_centre()
        prior: Prior = self._network_prior()
        if config.prior == "views":
            encode_views = partial(encode_fixed_views, bijection, self.policy, config.given("views"), noise)
            prior = ViewsPrior(prior.family, size, encode_views)
        scales = 1 if self.is_images else size - code
        rest = Noise(config.given("likelihood"), START_NOISE, scales) if prior.size < size else None
        return Flow(bijection, prior, rest, centre, self.shape, code, noise)

    def _encoder(self, outputs: int, narrow: bool = False) -> nn.Module:
        width, depth = self.config.given("width"), self.config.given("depth")
        if not self.is_images:
            return mlp(self.shape[0], width, depth, outputs)
        width, depth = (max(1, width // 2), min(depth, 2)) if narrow else (width, max(1, depth - 1))
        return image_encoder(self.shape, width, depth, outputs, self.config.architecture == "conv")

    def _decoder(self, mean: Tensor) -> nn.Module:
        n, width, depth = (self.config.given(name) for name in ("latents", "width", "depth"))
        if not self.is_images:
            return mlp(n, width, depth, self.shape[0])
        return ImageDecoder(mean, n, width, depth, self.config.architecture == "conv")

    def _conditioner(self, outputs: int) -> nn.Module:
        if self.config.condition == "data":
            return Network(self._encoder(outputs, narrow=True), self.config.amp)
        return Table(len(self.classes) if self.config.condition == "label" else 1, outputs)

    def _network_prior(self, learn_basis: bool = False) -> NetworkPrior:
        n = self.config.given("latents")
        return NetworkPrior(FAMILIES[self.config.family], n, self._conditioner(2 * n), learn_basis)

    def afresh(self) -> "Blueprint":
        """A copy whose own modules, trained by now, are initialised again."""
        fresh = copy.deepcopy(self)
        with seeded(self.config.seed):
            for module in nn.ModuleList(filter(None, [fresh.encoder, fresh.decoder])).modules():
                getattr(module, "reset_parameters", lambda: None)()
        return fresh

    @torch.no_grad()
    def _check_own_modules(self) -> None:
        n = self.config.given("latents")
        widths = (2 * n,) if self.config.model == "vae" else (n, 2 * n)
        trials = [
            ("encoder", self.encoder, self.shape, widths),
            ("decoder", self.decoder, (n,), (math.prod(self.shape),)),
        ]
        for name, module, inputs, accepted in trials:
            if module is None:
                continue
            wanted = f"with latents={n}, the {name} must map items of shape {inputs} to {accepted[0]} values"
            try:
                outputs = Network(module.cpu())(torch.zeros(2, *inputs))
            except RuntimeError as error:
                raise UserError(f"{wanted}, but it failed: {error}") from error
            if outputs[0].numel() not in accepted:
                raise UserError(f"{wanted}, but it gave shape {tuple(outputs.shape[1:])}")
