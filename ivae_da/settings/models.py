"""Each model's settings, and the tables of models, networks and axes.

The tables name their code as "module:attribute", which is imported only when it is used.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

from ivae_da.settings import AXES_BLUR
from ivae_da.settings.fields import setting
from ivae_da.settings.training import TrainingSettings

MODELS: dict[str, "ModelEntry"] = {}  # filled at the end, once the records exist
AXES = {
    "principal": "ivae_da.axes.principal:fit",
    "common": "ivae_da.axes.common:fit",
    "likelihood": "ivae_da.axes.likelihood:fit",
    "raw": "ivae_da.axes.raw:fit",
}
ARCHITECTURES = {
    "dense": "ivae_da.networks.dense:DenseNetworks",
    "conv": "ivae_da.networks.convolutional:ConvolutionalNetworks",
    "coarse": "ivae_da.networks.coarse:CoarseNetworks",
    "pca": "ivae_da.networks.subspace:SubspaceNetworks",
}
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


@dataclass(frozen=True, kw_only=True)
class Settings(TrainingSettings):
    """What every model has. A run holds a subclass, with every value filled in."""

    model: str = setting("the generative model (default: vae)", choices=MODELS)
    latents: int = setting("number of latents (a flow's: those that the prior conditions)", least=1)
    architecture: str = setting("the networks (gin: flows only)", choices=(*ARCHITECTURES, "gin"))
    width: int = setting("units in a hidden layer", least=1)
    depth: int = setting("hidden layers in a network", least=1)
    likelihood: str = setting("the noise on top of the decoded item", choices=("gaussian", "laplace"))
    noise: float | None = setting("the likelihood's scale; in a flow, that of the added noise", None, least=1e-6)
    scaling: str | None = setting("how vectors are normalised", None, ("whiten", "standardise", "none"))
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
    pull: float = setting("equivariant: weight of the free latents' divergence from a standard normal", least=0)
    compass: bool = setting(
        "equivariant: read the angle around the whole circle (default: for silhouettes or wide turns)"
    )


class ModelEntry(NamedTuple):
    settings: type[Settings]
    builder: str


DEFAULT_MODEL = "vae"
MODELS |= {
    "vae": ModelEntry(ConditionalSettings, "ivae_da.models.vae:VAEBuilder"),
    "flow": ModelEntry(ConditionalSettings, "ivae_da.models.flow:FlowBuilder"),
    "equivariant": ModelEntry(EquivariantSettings, "ivae_da.models.equivariant:EquivariantBuilder"),
    "beta-vae": ModelEntry(BetaSettings, "ivae_da.models.beta_vae:BetaVAEBuilder"),
    "beta-tcvae": ModelEntry(BetaSettings, "ivae_da.models.beta_tcvae:BetaTCVAEBuilder"),
}
