"""A builder is a model's one home: it chooses the defaults, refuses what cannot work, and assembles the model."""

import copy
import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from pkgutil import resolve_name
from typing import Any, ClassVar, Generic, TypeVar

import torch
from torch import nn

from ivae_da.augment import Policy
from ivae_da.data import Dataset
from ivae_da.data.preprocessing import Preprocessing
from ivae_da.errors import UserError
from ivae_da.models.base import Model
from ivae_da.models.representation import Representation
from ivae_da.networks.base import Networks
from ivae_da.networks.layers import Network
from ivae_da.priors.conditional import RefittedPrior
from ivae_da.seeding import seeded
from ivae_da.settings.choices import Choices
from ivae_da.settings.models import ARCHITECTURES, MODELS, Settings

MAX_LATENTS = 1024
SCALING_ROWS = 50_000

S = TypeVar("S", bound=Settings)


@dataclass
class Builder(ABC, Generic[S]):
    """`encoder` and `decoder` are the user's own modules, if any."""

    settings: S
    preprocessing: Preprocessing
    classes: list[str] = field(default_factory=list)
    encoder: nn.Module | None = None
    decoder: nn.Module | None = None

    encoder_outputs: ClassVar[tuple[int, ...]] = (2,)  # what a user's encoder may give for each latent

    @classmethod
    @abstractmethod
    def defaults(cls, data: Dataset, chosen: Choices) -> dict[str, Any]:
        """A value for each setting that has no fixed default. The user's choices override them."""

    def check(self, data: Dataset, own_views: bool) -> None:
        """Raise `UserError` if the settings cannot work on this data."""
        settings = self.settings
        self.policy.require_fits(self.shape)
        if not self.is_images and settings.architecture != "dense":
            raise UserError(f"--architecture {settings.architecture} needs images")
        if self.is_images and settings.scaling:
            raise UserError("--scaling is for vectors; images are always scaled to [0, 1]")
        self.check_architecture()
        self.check_axes()

    def check_architecture(self) -> None:
        if self.settings.architecture not in ARCHITECTURES:
            raise UserError(f"--architecture {self.settings.architecture} is a flow; use it with --model flow")
        if self.settings.latents > MAX_LATENTS:
            raise UserError(f"--latents {self.settings.latents} is over the limit of {MAX_LATENTS}")

    def check_axes(self) -> None:
        if self.settings.axes == "likelihood":
            raise UserError(
                "--axes likelihood needs a network prior whose scales depend on a condition; use principal or raw"
            )

    @abstractmethod
    def model(self, data: Dataset | None) -> Model:
        """The untrained model. Without `data` it is only good for loading weights into."""

    def refitted_prior(self, model: Model, data: Dataset | None) -> RefittedPrior | None:
        """The prior that is fitted along with the axes, if they fit one."""
        return None

    @property
    def condition(self) -> str:
        """What the prior sees: the `data` point, its `label`, or `none`."""
        return "none"

    @property
    def network_latents(self) -> int:
        """How many latents the encoder gives and the decoder takes."""
        return self.settings.latents

    @property
    def shape(self) -> tuple[int, ...]:
        return self.preprocessing.shape

    @property
    def is_images(self) -> bool:
        return self.preprocessing.is_images

    @property
    def policy(self) -> Policy:
        return Policy(self.settings.policy, self.preprocessing.padding)

    def remedy(self, data: Dataset) -> str:
        """What to try when training has failed: the defaults that were overridden, or else more training."""
        usual, settings = self.defaults(data, {}), self.settings
        for name in ("likelihood", "noise", "architecture", "learning_rate"):
            if getattr(settings, name) != usual.get(name):
                return f"train again without --{name.replace('_', '-')}, or with more --steps"
        if settings.likelihood == "laplace":
            return "train again with more --steps, or with --likelihood gaussian --architecture pca"
        return "train again with more --steps, more items, or a milder --policy; or check figures/preview.png"

    def networks(self, data: Dataset | None) -> Networks:
        return resolve_name(ARCHITECTURES[self.settings.architecture])(
            self.shape, self.network_latents, data, self.policy
        )

    def new_encoder(self, networks: Networks, outputs: int) -> nn.Module:
        depth = self.settings.depth
        return networks.encoder(self.settings.width, max(1, depth - 1) if self.is_images else depth, outputs)

    def new_decoder(self, networks: Networks) -> nn.Module:
        return networks.decoder(self.settings.width, self.settings.depth)

    def build(self, data: Dataset | None = None) -> Representation:
        settings = self.settings
        with seeded(settings.seed):
            model = self.model(data)
            representation = Representation(model, self.shape, self.refitted_prior(model, data)).eval()
        if data is not None and settings.scaling:
            representation.scaling.fit(data.items(data.pick("train", SCALING_ROWS)), settings.scaling, settings.latents)
        self._check_own_modules()
        return representation

    def detached(self, representation: Representation) -> tuple["Builder[S]", Representation]:
        """This builder and what it built, with copies of the user's modules, which may be trained again."""
        if self.encoder is None and self.decoder is None:
            return self, representation
        builder = copy.deepcopy(self)
        copied = builder.build()
        copied.load_state_dict(representation.state_dict())
        return builder, copied

    def afresh(self) -> "Builder[S]":
        """A copy whose own modules, trained by now, are initialised again."""
        fresh = copy.deepcopy(self)
        with seeded(self.settings.seed):
            for module in nn.ModuleList(filter(None, [fresh.encoder, fresh.decoder])).modules():
                getattr(module, "reset_parameters", lambda: None)()
        return fresh

    @torch.no_grad()
    def _check_own_modules(self) -> None:
        n = self.network_latents
        trials = [
            ("encoder", self.encoder, self.shape, [n * count for count in self.encoder_outputs]),
            ("decoder", self.decoder, (n,), [math.prod(self.shape)]),
        ]
        for name, module, inputs, accepted in trials:
            if module is None:
                continue
            wanted = f"with these latents, the {name} must map items of shape {inputs} to {accepted[0]} values"
            try:
                outputs = Network(module.cpu())(torch.zeros(2, *inputs))
            except RuntimeError as error:
                raise UserError(f"{wanted}, but it failed: {error}") from error
            if outputs[0].numel() not in accepted:
                raise UserError(f"{wanted}, but it gave shape {tuple(outputs.shape[1:])}")


def builder_class(model: str) -> type[Builder]:
    return resolve_name(MODELS[model].builder)
