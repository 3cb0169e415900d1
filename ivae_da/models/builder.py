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
from ivae_da.models.networks.layers import Negative, Network, Networks
from ivae_da.models.priors.conditional import RefittedPrior
from ivae_da.models.recipes import most_steps
from ivae_da.models.representation import Representation
from ivae_da.settings import AXES_BLUR
from ivae_da.settings.choices import Choices, settings_of, with_preset
from ivae_da.settings.models import ARCHITECTURES, MODELS, Settings
from ivae_da.system.seeding import seeded

MAX_LATENTS = 1024
SCALING_ROWS = 50_000

S = TypeVar("S", bound=Settings)
MIN_TRAINED = 4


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
        if settings.kinds and settings.kinds > len(data.train) // 2:
            raise UserError(f"--kinds {settings.kinds} is too many for {len(data.train):,} training items")
        if not self.is_images and settings.architecture != "dense":
            raise UserError(f"--architecture {settings.architecture} needs images")
        if not self.is_images and settings.axes_blur != AXES_BLUR:
            raise UserError("--axes-blur is for images; drop it")
        if self.is_images and settings.scaling:
            raise UserError("--scaling is for vectors; images are always scaled to [0, 1]")
        if settings.invert and (not self.is_images or settings.architecture in ("pca", "gin")):
            raise UserError("--invert is for images, and the dense, coarse or conv networks; drop it")
        self.check_architecture()
        self.check_axes()

    def check_architecture(self) -> None:
        if self.settings.architecture not in ARCHITECTURES:
            raise UserError(f"--architecture {self.settings.architecture} is a flow; use it with --model flow")
        if self.settings.latents > MAX_LATENTS:
            raise UserError(f"--latents {self.settings.latents} is over the limit of {MAX_LATENTS}")

    def check_axes(self) -> None:
        if self.settings.axes == "local":
            raise UserError("--axes local is for --model shape; use principal or raw")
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
    def warps(self) -> bool:
        """Whether the model learns through a warp."""
        return False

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
        usual, settings = self.defaults(data, {"recipe": self.settings.recipe}), self.settings
        for name in ("likelihood", "noise", "architecture", "learning_rate"):
            if getattr(settings, name) != usual.get(name):
                return f"train again without --{name.replace('_', '-')}, or with more --steps"
        if settings.likelihood == "laplace":
            return "train again with more --steps, or with --recipe photographs"
        return "train again with more --steps, more items, or a milder --policy; or check figures/preview.png"

    def networks(self, data: Dataset | None) -> Networks:
        return resolve_name(ARCHITECTURES[self.settings.architecture])(
            self.shape, self.network_latents, data, self.policy
        )

    def new_encoder(self, networks: Networks, outputs: int) -> nn.Module:
        depth = max(1, self.settings.depth - 1) if self.is_images else self.settings.depth
        return self.on_ink(networks.encoder(self.settings.width, depth, outputs))

    def on_ink(self, encoder: nn.Module) -> nn.Module:
        return nn.Sequential(Negative(), encoder) if self.settings.invert else encoder

    def new_decoder(self, networks: Networks) -> nn.Module:
        return networks.decoder(self.settings.width, self.settings.depth)

    def build(self, data: Dataset | None = None) -> Representation:
        settings = self.settings
        with seeded(settings.weight_seed):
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
        """A copy whose own modules, trained by now, are initialised again. What the user has frozen stays."""
        fresh = copy.deepcopy(self)
        with seeded(self.settings.weight_seed), torch.no_grad():
            _initialise(fresh.own_modules)
        return fresh

    @property
    def own_modules(self) -> nn.ModuleList:
        return nn.ModuleList(module for module in (self.encoder, self.decoder) if module is not None)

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


def _initialise(module: nn.Module) -> None:
    """Some modules reset their children's parameters too, so the frozen ones are put back afterwards."""
    frozen = [(each, each.clone()) for each in module.parameters() if not each.requires_grad]
    if frozen and len(frozen) == len(list(module.parameters())):
        return
    if hasattr(module, "reset_parameters"):
        module.reset_parameters()  # type: ignore[operator]
    else:
        for parameter in module.parameters(recurse=False):  # shuffling keeps its scale and nothing learned
            parameter.copy_(parameter.flatten()[torch.randperm(parameter.numel())].view_as(parameter))
    for child in module.children():
        _initialise(child)
    for parameter, values in frozen:
        parameter.copy_(values)


def builder_class(model: str) -> type[Builder]:
    return resolve_name(MODELS[model].builder)


def resolve(
    chosen: Choices,
    data: Dataset,
    own_augment: bool = False,
    encoder: nn.Module | None = None,
    decoder: nn.Module | None = None,
) -> Builder:
    """The model's defaults lie under the preset, and that under the user's choices."""
    if len(data.train) < MIN_TRAINED or len(data.test) < 2:
        raise UserError(
            f"{data.origin}: {len(data.train)} items to train on and {len(data.test)} held out are too few; "
            f"it takes at least {MIN_TRAINED} and 2"
        )
    data.require_variety("train")
    chosen, own_views = with_preset(chosen), own_augment or data.a is not None
    model = chosen["model"]
    if foreign := sorted(chosen.keys() - set(settings_of(model))):
        raise UserError(f"--model {model} has no setting {foreign[0]}; drop it, or choose another model")
    if own_views and chosen.setdefault("policy", "none") != "none":
        raise UserError("the views come from `a` or from your own augment, so a policy has no use; drop one")
    kind = builder_class(model)
    values = {**kind.defaults(data, chosen), **chosen}
    if "minutes" in chosen:
        values["steps"] = None
    elif "steps" not in chosen:
        values["steps"] = min(values["steps"], most_steps(data, values["batch_size"]))
    builder = kind(MODELS[model].settings(**values), data.preprocessing(), data.classes, encoder, decoder)
    builder.check(data, own_views)
    return builder
