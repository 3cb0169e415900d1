"""The settings of training and of each model, and the tables of models, networks and axes.

The tables name their code as "module:attribute", which is imported only when it is used.
"""

import re
import zlib
from dataclasses import dataclass
from typing import Any, NamedTuple

from ivae_da.errors import UserError
from ivae_da.settings import AXES_BLUR
from ivae_da.settings.fields import Record, setting

MODELS: dict[str, "ModelEntry"] = {}  # filled at the end, once the records exist
AXES = {name: f"ivae_da.models.axes:fit_{name}" for name in ("principal", "common", "local", "likelihood", "raw")}

ARCHITECTURES = {
    "dense": "ivae_da.models.networks.dense:DenseNetworks",
    "conv": "ivae_da.models.networks.convolutional:ConvolutionalNetworks",
    "coarse": "ivae_da.models.networks.dense:CoarseNetworks",
    "pca": "ivae_da.models.networks.subspace:SubspaceNetworks",
}
RECIPE_NAMES = ("strokes", "masks", "photographs", "vectors")
FAMILIES = ("gaussian", "gaussian-mean", "gaussian-variance", "laplace")
PRESETS: dict[str, dict[str, Any]] = {
    # 23 million views, as in GIN's published run.
    "paper": {
        "model": "flow",
        "architecture": "gin",
        "noise": 0.01,
        "batch_size": 240,
        "learning_rate": 3e-4,
        "schedule": "step",
        "steps": 96_000,
    }
}


def parse_part(text: str) -> tuple[int, int]:
    match = re.fullmatch(r"(\d+)/(\d+)", text)
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise UserError(f"part {text!r} is not valid; write 1/2 for the first of two parts")
    return int(match[1]), int(match[2])


@dataclass(frozen=True, kw_only=True)
class TrainingSettings(Record):
    """The budget is either `steps` or `minutes`."""

    seed: int = setting("seed of the weights, batches and views", 0, least=0)
    steps: int | None = setting("train for this many steps", None, least=0)
    minutes: float | None = setting("take this long in all, in place of --steps", None, least=0)
    part: str | None = setting("train on one of several disjoint parts, as in 1/2", None)
    policy: str = setting("paper, affine, none, or terms as in rotate=-20:20,translate=0.15")
    batch_size: int = setting("views in a step, over all processes", least=1)
    views: int = setting("views of each data point in a step", 1, least=1)
    learning_rate: float = setting("the peak learning rate", least=1e-12)
    weight_decay: float = setting("AdamW's decay of the weight matrices", 0.0, least=0)
    schedule: str = setting("linear decay, or a tenth of the rate for the second half", "linear", ("linear", "step"))
    validation: bool = setting(
        "on a small set, choose the best weights on a tenth of the training rows, and not on the held-out ones", True
    )
    device: str = setting("auto, cpu, cuda, cuda:N or mps", "auto")
    amp: bool = setting("run the networks in bfloat16; slow on a CPU without it", False)
    compile: bool = setting("compile the networks of the training step with torch.compile", False)

    def __post_init__(self) -> None:
        super().__post_init__()
        if (self.steps is None) == (self.minutes is None):
            raise UserError("give steps or minutes, not both")
        if self.batch_size % self.views:
            raise UserError(f"--batch-size {self.batch_size} must be a multiple of --views {self.views}")
        if self.part is not None:
            parse_part(self.part)

    @property
    def weight_seed(self) -> int:
        """Each part starts from weights of its own, or runs on parts could agree for that reason alone."""
        return self.seed if self.part is None else zlib.crc32(f"{self.seed} {parse_part(self.part)}".encode())


@dataclass(frozen=True, kw_only=True)
class Settings(TrainingSettings):
    """What every model has. A run holds a subclass, with every value filled in."""

    model: str = setting("the generative model (default: vae)", choices=MODELS)
    recipe: str | None = setting("the defaults to start from (default: by the pixels)", None, RECIPE_NAMES)
    invert: bool = setting("let the encoders read the negative (default: for dark ink on light paper)", False)
    latents: int = setting("number of latents (a flow's: those that the prior conditions)", least=1)
    architecture: str = setting("the networks (gin: flows only)", choices=(*ARCHITECTURES, "gin"))
    width: int = setting("units in a hidden layer", least=1)
    depth: int = setting("hidden layers in a network", least=1)
    likelihood: str = setting("the noise on top of the decoded item", choices=("gaussian", "laplace"))
    noise: float | None = setting("the likelihood's scale; in a flow, that of the added noise", None, least=1e-6)
    scaling: str | None = setting("how vectors are normalised", None, ("whiten", "standardise", "none"))
    kinds: int | None = setting("find this many kinds (default: as many as the data shows)", None, least=1)
    axes: str = setting("the latent axes to deliver", choices=AXES)
    axes_blur: float = setting("blur of the pictures that fix the axes, as a share of the side", AXES_BLUR, least=0)


@dataclass(frozen=True, kw_only=True)
class ConditionalSettings(Settings):
    """For a prior that is an exponential family of a condition."""

    preset: str | None = setting("paper: GIN's flow and schedule, for a GPU", None, PRESETS)
    condition: str = setting("what the prior is conditioned on", "data", ("data", "label", "none"))
    family: str = setting("the prior's exponential family", "gaussian", FAMILIES)
    prior: str = setting("lambda(x) from a network, or (flows) from several views", "network", ("network", "views"))


@dataclass(frozen=True, kw_only=True)
class BetaSettings(Settings):
    beta: float = setting("weight of the divergence (beta-vae: 4) or the total correlation (beta-tcvae: 6)", least=1e-6)


@dataclass(frozen=True, kw_only=True)
class EquivariantSettings(Settings):
    pull: float = setting("equivariant, shape: weight of the content's divergence from a standard normal", least=0)
    compass: bool = setting("equivariant, shape: read the angle around the whole circle (default: for wide turns)")


class ModelEntry(NamedTuple):
    settings: type[Settings]
    builder: str


DEFAULT_MODEL = "vae"
MODELS |= {
    "vae": ModelEntry(ConditionalSettings, "ivae_da.models.vae:VAEBuilder"),
    "flow": ModelEntry(ConditionalSettings, "ivae_da.models.flow:FlowBuilder"),
    "equivariant": ModelEntry(EquivariantSettings, "ivae_da.models.equivariant:EquivariantBuilder"),
    "shape": ModelEntry(EquivariantSettings, "ivae_da.models.shape:ShapeBuilder"),
    "beta-vae": ModelEntry(BetaSettings, "ivae_da.models.beta_vae:BetaVAEBuilder"),
    "beta-tcvae": ModelEntry(BetaSettings, "ivae_da.models.beta_vae:BetaTCVAEBuilder"),
}
