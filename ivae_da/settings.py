"""All that a user can set, as typed records, and the tables of models. Free of torch, so that `--help` is instant.

The tables name their code as "module:attribute", which is imported only when it is used.
"""

import fnmatch
import math
import re
import typing
import zlib
from collections.abc import Callable, Collection, Mapping
from dataclasses import MISSING, Field, dataclass, field, fields, replace
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Self

from ivae_da.errors import UserError, require_choice

VERSION = "0.9.0"

DEFAULT_DATA = "emnist-digits"
DEFAULT_BACKBONE, PIXELS, OWN_BACKBONE = "vit_small_patch14_dinov2.lvd142m", "pixels", "own"
AXES_BLUR = 1.6 / 28
RIDGE = 10.0

TYPE_WORDS = {int: "a whole number", float: "a number", str: "text", bool: "true or false"}

ROLES = ("x", "y", "a", "z", "z_names")
NONE, BESIDE = "none", "beside"  # values of --masks, and the first of --channels too
SIDE_FILES = ("groups", "metadata", "masks", "exclude")  # the options that may name a file or folder

MODELS: dict[str, "ModelEntry"] = {}  # filled at the end, once the records exist
AXES = {
    **{name: f"ivae_da.models.axes:fit_{name}" for name in ("principal", "common", "likelihood", "pairs", "raw")},
    **dict.fromkeys(("found", "local"), "ivae_da.models.axes:fit_principal"),
    "motions": "ivae_da.models.motion_axes:fit_motions",
}

ARCHITECTURES = {
    "dense": "ivae_da.models.architectures:DenseNetworks",
    "conv": "ivae_da.models.architectures:ConvolutionalNetworks",
    "coarse": "ivae_da.models.architectures:CoarseNetworks",
    "pca": "ivae_da.models.architectures:SubspaceNetworks",
}
RECIPE_NAMES = ("strokes", "masks", "photographs", "vectors")
FAMILY_NAMES = ("gaussian", "gaussian-mean", "gaussian-variance", "laplace")
FLOW_ARCHITECTURES = ("multiscale", "gin")
PRESETS: dict[str, dict[str, Any]] = {"paper": {"model": "flow", "minutes": 10}}  # the flow's defaults give the rest

AMP = (
    "run the networks in bfloat16; slow on a CPU without it "
    "(default: only a backbone and the paper's flow, where that is quicker)"
)

Choices = Mapping[str, Any]


def setting(about: str, default: Any = MISSING, choices: Collection[str] = (), least: float | None = None) -> Any:
    """A field without a default is one that the model fills in to suit the data."""
    return field(default=default, metadata={"about": about, "choices": choices, "least": least})


def setting_type(spec: Field) -> Any:
    """The type of a setting, without its `| None`."""
    return (typing.get_args(spec.type) or (spec.type,))[0]


def require_valid(spec: Field, value: Any) -> None:
    if value is None and type(None) in typing.get_args(spec.type):
        return
    kind = setting_type(spec)
    if not isinstance(value, (int, float) if kind is float else kind) or (isinstance(value, bool) and kind is not bool):
        raise UserError(f"{spec.name} must be {TYPE_WORDS[kind]}, not {value!r}")
    if spec.metadata["choices"]:
        require_choice(spec.name, value, spec.metadata["choices"])
    least = spec.metadata["least"]
    if least is not None and not least <= value < 2**31:
        raise UserError(f"{spec.name} must be at least {least:g} and below 2^31, not {value!r}")


@dataclass(frozen=True, kw_only=True)
class Record:
    """Settings that check themselves."""

    def __post_init__(self) -> None:
        for spec in fields(self):
            require_valid(spec, getattr(self, spec.name))


@dataclass(frozen=True, kw_only=True)
class DataOptions(Record):
    """How to read a data source."""

    data_dir: str | None = setting("folder that holds, or is to hold, the files of a named set", None)
    image_size: str | None = setting(
        "bring images to SIDE, or to HEIGHTxWIDTH, all at one scale and padded (default: only large or mixed ones)",
        None,
    )
    stretch: bool = setting("stretch each image to fill --image-size, which loses its size and its aspect", False)
    channels: str | None = setting(
        "an item's files, by parts of their names or by columns, as in w1,w2; or none (default: detected)", None
    )
    pixel_range: str | None = setting("the values that are black and white, as LOW:HIGH (default: from the data)", None)
    background: str | None = setting(
        "what shows through transparency, or none to keep it as a channel (default: white, but black behind white ink)",
        None,
        choices=("white", "black", "none"),
    )
    transpose: bool | None = setting("swap the images' rows and columns (default: only official EMNIST files)", None)
    vectors: bool = setting("read rows as vectors even if they look like images", False)
    keys: str | None = setting("which of a container's arrays are which, as in x=imgs,y=labels", None)
    columns: str | None = setting("a table's features, as in Area*,Length (default: all numbers but identifiers)", None)
    header: bool | None = setting("whether a table's first row of numbers names its columns (default: judged)", None)
    metadata: str | None = setting("a table with a row for each item, well or animal, joined by the items' names", None)
    join: str | None = setting("how --metadata matches the items: COLUMNS, COLUMNS=(PATTERN), or order", None)
    label_column: str | None = setting("the column of the table, or of --metadata, that holds the labels", None)
    groups: str | None = setting(
        "hold out whole groups: an array's key, columns, a file, or a file name (pattern)", None
    )
    same: str | None = setting("items that share a value in these columns, or a label, are views of one thing", None)
    masks: str | None = setting(
        "keep only what lies inside these: a folder of images named alike, a key, or none (default: any beside them)",
        None,
    )
    exclude: str | None = setting("leave out the items that this list names, or that this table flags", None)
    split_seed: int = setting("seed of the held-out split and of --part", 0, least=0)

    def __post_init__(self) -> None:
        super().__post_init__()
        _ = self.size, self.black_and_white, self.chosen_keys

    @property
    def chosen_keys(self) -> dict[str, str]:
        """By role. An empty key leaves the role unused."""
        pairs = [[word.strip() for word in part.split("=", 1)] for part in self.keys.split(",")] if self.keys else []
        keys = {pair[0]: pair[1].strip("/") for pair in pairs if len(pair) == 2 and pair[0] in ROLES}
        if len(keys) < len(pairs) or keys.get("x") == "":
            raise UserError(
                f"keys {self.keys!r} is not valid; write x=imgs,y=labels, with roles among {', '.join(ROLES)}"
            )
        return keys

    def features_among(self, names: list[str]) -> list[str] | None:
        """The columns that were asked for, if any were."""
        if self.columns is None:
            return None
        found = set()
        for pattern in map(str.strip, self.columns.split(",")):
            if not (matches := [name for name in names if name == pattern] or fnmatch.filter(names, pattern)):
                raise UserError(f"no column matches --columns {pattern!r}; it has {names[:12]}")
            found.update(matches)
        return [name for name in names if name in found]

    @property
    def size(self) -> tuple[int, int] | None:
        if self.image_size is None:
            return None
        if not (match := re.fullmatch(r"(\d+)(?:x(\d+))?", self.image_size)):
            raise UserError(f"image_size {self.image_size!r} is not valid; write 32, or 32x48 for height and width")
        return int(match[1]), int(match[2] or match[1])

    @property
    def black_and_white(self) -> tuple[float, float] | None:
        if self.pixel_range is None:
            return None
        try:
            low, high = map(float, self.pixel_range.split(":"))
            if -math.inf < low < high < math.inf:
                return low, high
        except ValueError:
            pass
        raise UserError(f"pixel_range {self.pixel_range!r} is not valid; write LOW:HIGH, as in 0:4095")


def parse_part(text: str) -> tuple[int, int]:
    match = re.fullmatch(r"(\d+)/(\d+)", text)
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise UserError(f"part {text!r} is not valid; write 1/2 for the first of two parts")
    return int(match[1]), int(match[2])


@dataclass(frozen=True, kw_only=True)
class BaseSettings(Record):
    """What every model has. A run holds a subclass, with every value filled in."""

    takes_steps: ClassVar[bool]  # whether the model is trained by gradient steps, and so has a budget

    model: str = setting(
        "features for photographs and microscopy, shape for line art and masks, vae for vectors (default: by the data)",
        choices=MODELS,
    )
    seed: int = setting("seed of the weights, batches and views", 0, least=0)
    part: str | None = setting("train on one of several disjoint parts, as in 1/2", None)
    policy: str = setting("paper, affine, none, or terms as in rotate=-20:20,translate=0.15")
    latents: int = setting("number of latents (a flow's: those that the prior conditions)", least=1)
    kinds: int | None = setting("find this many kinds (default: as many as the data shows)", None, least=1)
    axes: str = setting("the latent axes to deliver", choices=AXES)
    device: str = setting("auto, cpu, cuda, cuda:N or mps", "auto")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.part is not None:
            parse_part(self.part)

    @property
    def weight_seed(self) -> int:
        """Each part starts from weights of its own, or runs on parts could agree for that reason alone."""
        return self.seed if self.part is None else zlib.crc32(f"{self.seed} {parse_part(self.part)}".encode())

    def with_paths(self, change: Callable[[str], str]) -> Self:
        """Return these settings with `change` applied to each one that may be a path."""
        return self


@dataclass(frozen=True, kw_only=True)
class FeatureSettings(BaseSettings):
    """The fit has a closed form, so there is no budget."""

    takes_steps = False

    backbone: str = setting(f"a timm name, a file or folder of its weights, or {PIXELS} (default: DINOv2-small)")
    backbone_size: int = setting("the longer side at which the backbone sees the images", least=8)
    backbone_sha256: str | None = setting("refuse weights with another checksum (default: that of the first)", None)
    ignore: str | None = setting("drop the differences between the values of these columns, such as plate", None)
    colours: bool = setting("take three channels as red, green and blue, and not each alone (default: if they look so)")
    outline: str = setting(
        "the object that is measured: the mask, what stands out from the background, the central one among neighbours, "
        "the part beyond Otsu's threshold, or none (default: by the images)",
        choices=("mask", "background", "central", "otsu", NONE),
    )
    within: int = setting("latents for what varies within a thing of --same", least=0)
    amp: bool | None = setting(AMP, None)

    def with_paths(self, change: Callable[[str], str]) -> Self:
        return replace(self, backbone=change(self.backbone))


@dataclass(frozen=True, kw_only=True)
class Settings(BaseSettings):
    """Of a model whose networks are trained. The budget is either `steps` or `minutes`."""

    takes_steps = True

    steps: int | None = setting("train for this many steps", None, least=0)
    minutes: float | None = setting("take this long in all, in place of --steps", None, least=0)
    batch_size: int = setting("views in a step, over all processes", least=1)
    views: int = setting("views of each data point in a step", 1, least=1)
    learning_rate: float = setting("the peak learning rate", least=1e-12)
    weight_decay: float = setting("the decay of the weight matrices", 0.0, least=0)
    optimiser: str = setting("AdamW, or Muon for the dense layers with AdamW for the rest", "adam", ("adam", "muon"))
    schedule: str = setting(
        "the rate falls linearly; or falls only in the second half (plateau); or drops to a tenth there (step)",
        "linear",
        ("linear", "plateau", "step"),
    )
    validation: bool = setting(
        "on a small set, choose the best weights on a tenth of the training rows, and not on the held-out ones", True
    )
    amp: bool | None = setting(AMP, False)
    compile: bool = setting("compile the networks of the training step with torch.compile", False)
    recipe: str | None = setting("the defaults to start from (default: by the pixels)", None, RECIPE_NAMES)
    invert: bool = setting("let the encoders read the negative (default: for dark ink on light paper)", False)
    architecture: str = setting(
        "the networks (multiscale and gin: flows only)", choices=(*ARCHITECTURES, *FLOW_ARCHITECTURES)
    )
    width: int = setting("units in a hidden layer", least=1)
    depth: int = setting("hidden layers in a network", least=1)
    likelihood: str = setting("the noise on top of the decoded item", choices=("gaussian", "laplace"))
    noise: float | None = setting("the likelihood's scale; in a flow, that of the added noise", None, least=1e-6)
    scaling: str | None = setting(
        "how vectors are normalised; damped is whiten, but for directions that are faint, or mostly noise in the views",
        None,
        ("damped", "whiten", "standardise", "none"),
    )
    axes_blur: float = setting("blur of the pictures that fix the axes, as a share of the side", AXES_BLUR, least=0)

    def __post_init__(self) -> None:
        super().__post_init__()
        if (self.steps is None) == (self.minutes is None):
            raise UserError("give steps or minutes, not both")
        if self.batch_size % self.views:
            raise UserError(f"--batch-size {self.batch_size} must be a multiple of --views {self.views}")


@dataclass(frozen=True, kw_only=True)
class ConditionalSettings(Settings):
    """For a prior that is an exponential family of a condition."""

    preset: str | None = setting("paper: the flow that `ivae-da paper` trains, for ten minutes", None, PRESETS)
    condition: str = setting("what the prior is conditioned on", "data", ("data", "label", "none"))
    family: str = setting("the prior's exponential family", "gaussian", FAMILY_NAMES)
    prior: str = setting(
        "lambda(x) from a network; or, in a flow, from the moments of several views, from the item's own latents with "
        "shared variances, or from those shifted by the view's parameters",
        "network",
        ("network", "views", "shared", "shifted"),
    )


@dataclass(frozen=True, kw_only=True)
class BetaSettings(Settings):
    beta: float = setting("weight of the divergence (beta-vae: 4) or the total correlation (beta-tcvae: 6)", least=1e-6)


@dataclass(frozen=True, kw_only=True)
class EquivariantSettings(Settings):
    pull: float = setting("equivariant, shape: weight of the content's divergence from a standard normal", least=0)
    pin: float = setting("equivariant, shape: weight of the pose's following its parameters", least=1e-6)
    compass: bool = setting("equivariant, shape: read the angle around the whole circle (default: for wide turns)")


AnySettings = Settings | FeatureSettings


class ModelEntry(NamedTuple):
    settings: type[AnySettings]
    model: str


MODELS |= {
    "vae": ModelEntry(ConditionalSettings, "ivae_da.models.vae:VAE"),
    "flow": ModelEntry(ConditionalSettings, "ivae_da.models.flow:Flow"),
    "equivariant": ModelEntry(EquivariantSettings, "ivae_da.models.equivariant:EquivariantVAE"),
    "shape": ModelEntry(EquivariantSettings, "ivae_da.models.shape:ShapeVAE"),
    "beta-vae": ModelEntry(BetaSettings, "ivae_da.models.vae:BetaVAE"),
    "beta-tcvae": ModelEntry(BetaSettings, "ivae_da.models.vae:BetaTCVAE"),
    "features": ModelEntry(FeatureSettings, "ivae_da.models.features:Features"),
}


def model_fields() -> dict[str, Field]:
    """The settings of all the models together."""
    return {spec.name: spec for entry in MODELS.values() for spec in fields(entry.settings)}


def data_fields() -> dict[str, Field]:
    return {spec.name: spec for spec in fields(DataOptions)}


def split_choices(given: Choices) -> tuple[dict[str, Any], dict[str, Any]]:
    """Sort one flat mapping into the model's choices and the data's. None stands for no choice."""
    known = model_fields() | data_fields()
    chosen = {}
    for name, value in given.items():
        require_choice("setting", name, known)
        if value is not None:
            chosen[name] = _plain(known[name], value)
            require_valid(known[name], chosen[name])
    if {"steps", "minutes"} <= chosen.keys():
        raise UserError("give steps or minutes, not both")
    if "part" in chosen:
        parse_part(chosen["part"])
    options = {name: chosen.pop(name) for name in data_fields() if name in chosen}
    DataOptions(**options)
    return chosen, options


def split_data_choices(given: Choices) -> dict[str, Any]:
    """The same, where only data options belong."""
    for name in given:
        require_choice("data option", name, data_fields())
    return split_choices(given)[1]


def with_preset(chosen: Choices) -> dict[str, Any]:
    """The choices, on top of their preset's. Chosen steps replace its minutes."""
    values = {**PRESETS.get(chosen.get("preset", ""), {}), **chosen}
    if "steps" in chosen:
        values.pop("minutes", None)
    return values


def settings_of(model: str) -> list[str]:
    return [spec.name for spec in fields(MODELS[model].settings)]


def _plain(spec: Field, value: Any) -> Any:
    """Paths, pairs and NumPy numbers, as the text or number that a flag would give."""
    name, value = spec.name, value.item() if getattr(value, "ndim", None) == 0 else value
    if name == "image_size" or setting_type(spec) is int:
        value = list(map(_whole, value)) if name == "image_size" and isinstance(value, tuple | list) else _whole(value)
    if isinstance(value, Path) or (name == "image_size" and isinstance(value, int | float)):
        return str(value)
    if name in ("image_size", "pixel_range") and isinstance(value, tuple | list):
        return ("x" if name == "image_size" else ":").join(map(str, value))
    if name == "keys" and isinstance(value, Mapping):
        return ",".join(f"{role}={key or ''}" for role, key in value.items())
    return (
        ",".join(map(str, value))
        if name in ("columns", "channels", "groups", "same", "ignore") and isinstance(value, tuple | list)
        else value
    )


def _whole(value: Any) -> Any:
    """Some tools write every number of a JSON file with a point."""
    return int(value) if isinstance(value, float) and value.is_integer() else value
