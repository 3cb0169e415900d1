"""Everything that a user can set, as typed records, and the tables of models, axes and networks.

Each field of a record is at once a flag of `ivae-da train`, a keyword of `fit` and a key of a settings file.

This module imports neither torch nor NumPy, so that `--help` is instant. For the same reason the tables name their code
as "module:attribute", which is imported only when it is used.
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
DEFAULT_BACKBONE = "vit_small_patch14_dinov2.lvd142m"  # timm's name for DINOv2-small
PIXELS = "pixels"  # the value of --backbone for which the pixels themselves are the features
CUSTOM_BACKBONE = "own"  # what a run stores as its backbone if that was a custom module
AXES_BLUR = 1.6 / 28  # the default of --axes-blur: 1.6 pixels of a 28-pixel digit, as a share of the side
MAX_DRAWN_SIDE = 256  # pixels, for `train-decoder`
MAX_DECODER_WIDTH = 8
COMPARED_MODELS = ("equivariant", "vae", "beta-vae", "beta-tcvae", "pca")  # by `compare`, unless settings are varied
RIDGE = 10.0  # the default weight of the penalty on a linear classifier's weights

NONE = "none"  # the value that turns off --masks, --channels or --outline
BESIDE = "beside"  # the value of --masks for mask files that lie beside their images
SIDE_FILES = ("groups", "metadata", "masks", "exclude")  # the data options that may name a file or folder

# The roles that --keys can give to an array: items, labels, views, true latents, and the true latents' names.
ARRAY_ROLES = ("x", "y", "a", "z", "z_names")
LIST_SETTINGS = ("columns", "channels", "groups", "same", "ignore")  # a list in Python, and text with commas as a flag
TYPE_WORDS = {int: "a whole number", float: "a number", str: "text", bool: "true or false"}  # for messages

# The values of --model. The table is filled further down, once the records that it refers to exist.
MODELS: dict[str, "ModelEntry"] = {}

# The values of --axes, each with the function that fits such axes.
AXES = {
    "principal": "ivae_da.models.axes:principal_axes",
    "common": "ivae_da.models.axes:common_axes",
    "independent": "ivae_da.models.axes:independent_axes",
    "likelihood": "ivae_da.models.likelihood_axes:likelihood_axes",
    "pairs": "ivae_da.models.axes:pairs_axes",
    "raw": "ivae_da.models.axes:raw_axes",
    "found": "ivae_da.models.axes:found_axes",
    "local": "ivae_da.models.axes:local_axes",
    "motions": "ivae_da.models.motion_axes:motion_axes",
}
ARCHITECTURES = {
    "dense": "ivae_da.models.architectures:DenseNetworks",
    "conv": "ivae_da.models.architectures:ConvolutionalNetworks",
    "coarse": "ivae_da.models.architectures:CoarseNetworks",
    "pca": "ivae_da.models.architectures:SubspaceNetworks",
}
RECIPE_NAMES = ("strokes", "masks", "photographs", "vectors")
FAMILY_NAMES = ("gaussian", "gaussian-mean", "gaussian-variance", "laplace")
FLOW_ARCHITECTURES = ("multiscale", "gin")  # the values of --architecture that only the flow takes

# The values of --preset, each with the settings that it stands for. The model's own defaults give the rest.
PRESETS: dict[str, dict[str, Any]] = {"paper": {"model": "flow", "minutes": 10}}

Choices = Mapping[str, Any]  # the settings that the user gave, by name


def setting(
    about: str,
    default: Any = MISSING,
    choices: Collection[str] = (),
    least: float | None = None,
    *,
    if_unset: str | None = None,
) -> Any:
    """Declare one field of a record of settings.

    Arguments:
        about: What the setting does. It is the help of the setting's flag.
        default: Its value if the user gives none. Without a default, the model fills in a value that suits the data.
        choices: The values that it may take, if there are only a few.
        least: The smallest value that a number may take.
        if_unset: The default in words, for the help, where `default` alone does not tell what happens.
    """
    metadata = {"about": about, "choices": choices, "least": least, "if_unset": if_unset}
    return field(default=default, metadata=metadata)


def setting_type(spec: Field) -> Any:
    """Return the type of a setting, without its `| None`."""
    alternatives = typing.get_args(spec.type)
    return alternatives[0] if alternatives else spec.type


def require_valid(spec: Field, value: Any) -> None:
    """Raise `UserError` unless `value` has the setting's type and lies among its choices or within its range."""
    may_be_none = type(None) in typing.get_args(spec.type)
    if value is None and may_be_none:
        return
    wanted = setting_type(spec)
    if not _has_type(value, wanted):
        raise UserError(f"{spec.name} must be {TYPE_WORDS[wanted]}, not {value!r}")
    if spec.metadata["choices"]:
        require_choice(spec.name, value, spec.metadata["choices"])
    least = spec.metadata["least"]
    if least is not None and not least <= value < 2**31:
        raise UserError(f"{spec.name} must be at least {least:g} and below 2^31, not {value!r}")


def _has_type(value: Any, wanted: type) -> bool:
    """Say whether `value` can serve as a `wanted`. A whole number serves as a float, but True is no number."""
    if isinstance(value, bool):
        return wanted is bool
    if wanted is float:
        return isinstance(value, int | float)
    return isinstance(value, wanted)


@dataclass(frozen=True, kw_only=True)
class Record:
    """A group of settings that checks its values when it is made."""

    def __post_init__(self) -> None:
        for spec in fields(self):
            require_valid(spec, getattr(self, spec.name))


@dataclass(frozen=True, kw_only=True)
class DataOptions(Record):
    """The options that say how to read a data source."""

    data_dir: str | None = setting(
        "the folder that holds the files of a named data set, or into which they are downloaded",
        None,
        if_unset="~/.cache/ivae_da",
    )
    image_size: str | None = setting(
        "resize the images to SIDE or to HEIGHTxWIDTH pixels, all by the same factor, and pad them",
        None,
        if_unset="only large images and those of mixed sizes are resized",
    )
    stretch: bool = setting("stretch each image to fill --image-size, which loses its size and its aspect ratio", False)
    channels: str | None = setting(
        "join several files into the channels of one image; give the parts of their names, as in w1,w2, or the "
        "table's columns that name them, or none to keep every file apart",
        None,
        if_unset="detected from the names",
    )
    pixel_range: str | None = setting(
        "the pixel values that stand for black and white, as LOW:HIGH", None, if_unset="judged from the data"
    )
    background: str | None = setting(
        "the colour that shows through transparent pixels, or none to keep the transparency as a channel",
        None,
        choices=("white", "black", "none"),
        if_unset="white, but black behind white ink",
    )
    transpose: bool | None = setting(
        "swap the rows and columns of every image", None, if_unset="only for the official EMNIST files"
    )
    vectors: bool = setting("read each row as a vector, even if it looks like the pixels of an image", False)
    keys: str | None = setting(
        "say which array of the file holds the items (x), labels (y), views (a) or true latents (z, z_names), as in "
        "x=imgs,y=labels",
        None,
        if_unset="judged from the arrays' names and sizes",
    )
    columns: str | None = setting(
        "the columns of a table to use as features, as in Area*,Length",
        None,
        if_unset="every column of numbers that is not an identifier",
    )
    header: bool | None = setting(
        "whether a table's first row names its columns, when that row holds numbers",
        None,
        if_unset="judged from the numbers",
    )
    metadata: str | None = setting(
        "a table with a row for each item, well or animal, which is matched to the items by their names", None
    )
    join: str | None = setting(
        "how to match the rows of --metadata to the items: by COLUMNS, by COLUMNS=(PATTERN) to say where in a file's "
        "name their values stand, or by order",
        None,
        if_unset="detected",
    )
    label_column: str | None = setting(
        "the column of the table, or of --metadata, that holds the labels",
        None,
        if_unset="in a table of items, label, class, target, or the only column of repeated words",
    )
    groups: str | None = setting(
        "hold out whole groups, such as wells or patients, for testing; give their columns, an array's key, a file "
        "that lists them, or a (pattern) in the file names",
        None,
    )
    same: str | None = setting(
        "treat items that share a value in these columns, or share a label, as views of one object or person", None
    )
    masks: str | None = setting(
        "keep only what lies inside each image's mask; give a folder of masks that are named like the images, an "
        "array's key, or none",
        None,
        if_unset="any mask files that lie beside the images",
    )
    exclude: str | None = setting("leave out the items that this list names, or that this table flags", None)
    split_seed: int = setting("the seed that chooses the held-out items, and the parts of --part", 0, least=0)

    def __post_init__(self) -> None:
        super().__post_init__()
        # Each of these properties parses an option's text, so reading them now refuses a mistake before any data is.
        _ = self.size, self.black_and_white, self.chosen_keys

    @property
    def chosen_keys(self) -> dict[str, str]:
        """The key of the array that --keys gives to each role. An empty key leaves the role unused."""
        if not self.keys:
            return {}
        chosen = {}
        for part in self.keys.split(","):
            role, equals_sign, key = (word.strip() for word in part.partition("="))
            key = key.strip("/")
            names_no_items = role == "x" and not key
            if not equals_sign or role not in ARRAY_ROLES or role in chosen or names_no_items:
                raise UserError(
                    f"keys {self.keys!r} is not valid; write x=imgs,y=labels, with roles among {', '.join(ARRAY_ROLES)}"
                )
            chosen[role] = key
        return chosen

    def features_among(self, names: list[str]) -> list[str] | None:
        """Return those of a table's column `names` that --columns asks for, in the table's order, or None if unset."""
        if self.columns is None:
            return None
        found = set()
        for pattern in map(str.strip, self.columns.split(",")):
            # An exact name comes first, since a name such as "Area [px]" would mean something else as a pattern.
            matches = [pattern] if pattern in names else fnmatch.filter(names, pattern)
            if not matches:
                raise UserError(f"no column matches --columns {pattern!r}; it has {names[:12]}")
            found.update(matches)
        return [name for name in names if name in found]

    @property
    def size(self) -> tuple[int, int] | None:
        """The height and width that --image-size asks for, or None if it is unset."""
        if self.image_size is None:
            return None
        match = re.fullmatch(r"(\d+)(?:x(\d+))?", self.image_size)
        if not match:
            raise UserError(f"image_size {self.image_size!r} is not valid; write 32, or 32x48 for height and width")
        height, width = match.groups()
        return int(height), int(width or height)

    @property
    def black_and_white(self) -> tuple[float, float] | None:
        """The pixel values of black and of white that --pixel-range gives, or None if it is unset."""
        if self.pixel_range is None:
            return None
        mistake = UserError(f"pixel_range {self.pixel_range!r} is not valid; write LOW:HIGH, as in 0:4095")
        try:
            low, high = map(float, self.pixel_range.split(":"))
        except ValueError:
            raise mistake from None
        if not -math.inf < low < high < math.inf:
            raise mistake
        return low, high


def parse_part(text: str) -> tuple[int, int]:
    """Read a value of --part, such as "1/2", as the part's number (from 1) and the count of parts."""
    match = re.fullmatch(r"(\d+)/(\d+)", text)
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise UserError(f"part {text!r} is not valid; write 1/2 for the first of two parts")
    return int(match[1]), int(match[2])


def _amp_setting(default: bool | None) -> Any:
    """Declare --amp, which two records have with different defaults. None means "where it is quicker"."""
    return setting(
        "run the networks in bfloat16, which is slow on a processor that has no instructions for it",
        default,
        if_unset="only a backbone, the paper's flow and conv networks, on hardware where that is quicker",
    )


@dataclass(frozen=True, kw_only=True)
class BaseSettings(Record):
    """The settings that every model has. A run holds a subclass of this, with every value filled in."""

    takes_steps: ClassVar[bool]  # whether the model is trained by gradient steps, and so has a budget

    model: str = setting(
        "the model to train",
        choices=MODELS,
        if_unset="features for photographs and microscopy, shape for line art and masks, vae for vectors",
    )
    seed: int = setting("the seed of the starting weights, the batches and the views", 0, least=0)
    part: str | None = setting(
        "train on one of several disjoint parts of the training items, as in 1/2 for the first half",
        None,
        if_unset="all training items",
    )
    policy: str = setting(
        "the augmentation that makes the views: paper, affine, none, any of translation, rotation and scaling joined "
        "by +, or terms as in rotate=-20:20,translate=0.15; its term noise=STD corrupts each view"
    )
    latents: int = setting("the number of latents; in a flow, the number that the prior conditions", least=1)
    kinds: int | None = setting(
        "the number of kinds (clusters) to find", None, least=1, if_unset="as many as the data shows"
    )
    axes: str = setting(
        "the method that fixes the latents' axes after training; raw keeps the model's own", choices=AXES
    )
    device: str = setting("where to train: cpu, cuda, cuda:N, mps, or auto for a GPU if there is one", "auto")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.part is not None:
            parse_part(self.part)

    @property
    def weight_seed(self) -> int:
        """The seed of the starting weights.

        It differs for each --part. Otherwise runs on disjoint parts could agree only because they started alike.
        """
        if self.part is None:
            return self.seed
        return zlib.crc32(f"{self.seed} {parse_part(self.part)}".encode())

    def with_paths(self, change: Callable[[str], str]) -> Self:
        """Return these settings with `change` applied to each one that may be a path."""
        return self


@dataclass(frozen=True, kw_only=True)
class FeatureSettings(BaseSettings):
    """The settings of the features model. Its fit has a closed form, so it has no budget of steps or minutes."""

    takes_steps = False

    backbone: str = setting(
        f"the pretrained network that gives the features: a timm name, a file or folder of weights, or {PIXELS} to use "
        "no network",
        if_unset="DINOv2-small",
    )
    backbone_size: int = setting("the length in pixels of an image's longer side when the backbone sees it", least=8)
    backbone_sha256: str | None = setting(
        "refuse the backbone's weights unless they have this checksum",
        None,
        if_unset="that of the weights with which the run was first fitted",
    )
    ignore: str | None = setting(
        "features model: remove from the latents what differs between the values of these columns, such as plate", None
    )
    colours: bool = setting(
        "give three channels to the backbone together as red, green and blue, and not one by one",
        if_unset="if they look like colours",
    )
    outline: str = setting(
        "how to find the object whose size and brightness are measured: by its mask, as what stands out from the "
        "background, as the central one of several that touch, by Otsu's threshold, or not at all",
        choices=("mask", "background", "central", "otsu", NONE),
        if_unset="judged from the images",
    )
    within: int = setting(
        "the number of latents for what varies between the items that --same puts together",
        least=0,
        if_unset="8 with --same",
    )
    amp: bool | None = _amp_setting(None)

    def with_paths(self, change: Callable[[str], str]) -> Self:
        return replace(self, backbone=change(self.backbone))


@dataclass(frozen=True, kw_only=True)
class Settings(BaseSettings):
    """The settings of a model whose networks are trained. Its budget is either `steps` or `minutes`."""

    takes_steps = True

    steps: int | None = setting("train for this many steps", None, least=0, if_unset="chosen to suit the data")
    minutes: float | None = setting(
        "take this many minutes in all, with reading and figures, in place of --steps", None, least=0
    )
    batch_size: int = setting("the number of views in one step, summed over all processes", least=1)
    views: int = setting(
        "the number of views of each item in one step",
        1,
        least=1,
        if_unset="1, but 4 with --prior shared or shifted, and 8 with --prior views",
    )
    learning_rate: float = setting("the learning rate at its peak", least=1e-12)
    weight_decay: float = setting(
        "the weight decay, which applies to the weight matrices alone",
        0.0,
        least=0,
        if_unset="0, but 1 with --recipe photographs and 0.05 with --architecture conv",
    )
    optimiser: str = setting(
        "adam is AdamW; muon is Muon for the dense layers, with AdamW for the rest",
        "adam",
        choices=("adam", "muon"),
        if_unset="adam, but muon for the paper's flow and with --architecture conv",
    )
    schedule: str = setting(
        "how the learning rate falls: throughout (linear), only in the second half (plateau), or at once to a tenth "
        "at halfway (step)",
        "linear",
        choices=("linear", "plateau", "step"),
        if_unset="linear, but plateau for the paper's flow",
    )
    validation: bool = setting(
        "on a small data set, choose the best weights on a tenth of the training items, and not on the held-out items",
        True,
    )
    amp: bool | None = _amp_setting(False)
    compile: bool = setting("compile the networks with torch.compile for training, which needs a C++ compiler", False)
    recipe: str | None = setting(
        "the named set of defaults to start from", None, choices=RECIPE_NAMES, if_unset="judged from the pixels"
    )
    invert: bool = setting(
        "let the encoders read the negative of each image", False, if_unset="only for dark ink on light paper"
    )
    architecture: str = setting(
        "the type of network; multiscale and gin are for the flow alone", choices=(*ARCHITECTURES, *FLOW_ARCHITECTURES)
    )
    width: int = setting("the number of units in a hidden layer", least=1)
    depth: int = setting("the number of hidden layers in a network", least=1)
    likelihood: str = setting("the distribution of a view about its decoded mean", choices=("gaussian", "laplace"))
    noise: float | None = setting(
        "in a VAE, the scale of the likelihood, which adds nothing to the items; in a flow, the deviation of the "
        "Gaussian noise that is added to its inputs in training, or 0 for none",
        None,
        least=0,
        if_unset="fixed for strokes and for a flow, and otherwise learned",
    )
    scaling: str | None = setting(
        "how vectors are normalised; damped whitens them, but does not scale up directions that are faint, or in "
        "which the views are mostly noise",
        None,
        choices=("damped", "whiten", "standardise", "none"),
        if_unset="damped",
    )
    axes_blur: float = setting(
        "how much the pictures are blurred when the axes are fitted to them, as a share of the side",
        AXES_BLUR,
        least=0,
        if_unset="1.6/28, but 2/28 for the equivariant model and 1/28 for the shape model",
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if (self.steps is None) == (self.minutes is None):
            raise UserError("give steps or minutes, not both")
        if self.batch_size % self.views:
            raise UserError(f"--batch-size {self.batch_size} must be a multiple of --views {self.views}")


@dataclass(frozen=True, kw_only=True)
class DecoderSettings(Record):
    """The settings of `train-decoder`. Its budget is either `steps` or `minutes`."""

    schedule: ClassVar[str] = "plateau"

    minutes: float | None = setting(
        "train until this many minutes are spent, counting those of earlier commands", None, least=0.001, if_unset="5"
    )
    steps: int | None = setting("train up to this many steps, in place of --minutes", None, least=1)
    size: int = setting(
        f"the most pixels on the longer side of a drawn picture, up to {MAX_DRAWN_SIDE}",
        least=4,
        if_unset="64 on a CPU and 128 on a GPU",
    )
    width: int = setting(
        f"a factor on the network's channels, up to {MAX_DECODER_WIDTH}", least=1, if_unset="1 on a CPU and 2 on a GPU"
    )
    batch_size: int = setting(
        "the number of images in one step, summed over all processes", least=1, if_unset="32 on a CPU and 64 on a GPU"
    )
    learning_rate: float = setting("the learning rate at its peak", 0.0025, least=1e-12)
    seed: int = setting("the seed of the starting weights, the batches and the noise", 0, least=0)
    device: str = setting("where to train: cpu, cuda, cuda:N, mps, or auto for a GPU if there is one", "auto")
    amp: bool | None = setting("train in bfloat16", None, if_unset="on hardware where that is quicker")

    def __post_init__(self) -> None:
        super().__post_init__()
        if (self.steps is None) == (self.minutes is None):
            raise UserError("give steps or minutes, not both")
        if self.size > MAX_DRAWN_SIDE or self.width > MAX_DECODER_WIDTH:
            raise UserError(f"a decoder's limits are a size of {MAX_DRAWN_SIDE} and a width of {MAX_DECODER_WIDTH}")


@dataclass(frozen=True, kw_only=True)
class ConditionalSettings(Settings):
    """The settings of the VAE and the flow, whose prior is an exponential family that depends on a condition."""

    preset: str | None = setting(
        "start from a named set of settings; paper is the flow that `ivae-da paper` trains, for ten minutes",
        None,
        choices=PRESETS,
    )
    condition: str = setting(
        "what the prior is conditioned on: the clean item, its label, or nothing",
        "data",
        choices=("data", "label", "none"),
    )
    family: str = setting(
        "the prior's exponential family; with gaussian-mean or gaussian-variance, the condition sets only that",
        "gaussian",
        choices=FAMILY_NAMES,
        if_unset="gaussian, but gaussian-mean with --prior shared or shifted",
    )
    prior: str = setting(
        "where the prior's parameters lambda(x) come from: a network of x; or, in a flow only, the mean and variance "
        "of several views' latents (views), the item's own latents with variances that all items share (shared), or "
        "those latents moved by the augmentation's parameters (shifted)",
        "network",
        choices=("network", "views", "shared", "shifted"),
        if_unset="network, but shifted for the paper's flow",
    )


@dataclass(frozen=True, kw_only=True)
class BetaSettings(Settings):
    """The settings of the two baselines, the beta-VAE and the beta-TCVAE."""

    beta: float = setting(
        "the weight of the KL divergence in beta-vae, or of the total correlation in beta-tcvae",
        least=1e-6,
        if_unset="4 for beta-vae, 6 for beta-tcvae",
    )


@dataclass(frozen=True, kw_only=True)
class EquivariantSettings(Settings):
    """The settings of the two models that warp their pictures: the equivariant model and the shape model."""

    pull: float = setting(
        "the weight of the loss that pulls the latents of content towards a standard normal",
        least=0,
        if_unset="0.15 for the equivariant model, 1 for the shape model",
    )
    pin: float = setting(
        "the weight of the loss that makes the latents of pose follow the augmentation's parameters",
        least=1e-6,
        if_unset="3 for the equivariant model, 20 for the shape model",
    )
    compass: bool = setting(
        "read an object's angle around the whole circle", if_unset="if the policy rotates by wide angles"
    )


AnySettings = Settings | FeatureSettings


class ModelEntry(NamedTuple):
    """One row of `MODELS`: the model's record of settings, and its class as "module:attribute"."""

    settings: type[AnySettings]
    model: str


MODELS |= {
    "vae": ModelEntry(ConditionalSettings, "ivae_da.models.vae:IVAEModel"),
    "flow": ModelEntry(ConditionalSettings, "ivae_da.models.flow:FlowModel"),
    "equivariant": ModelEntry(EquivariantSettings, "ivae_da.models.equivariant:EquivariantModel"),
    "shape": ModelEntry(EquivariantSettings, "ivae_da.models.shape:ShapeModel"),
    "beta-vae": ModelEntry(BetaSettings, "ivae_da.models.vae:BetaVAEModel"),
    "beta-tcvae": ModelEntry(BetaSettings, "ivae_da.models.vae:BetaTCVAEModel"),
    "features": ModelEntry(FeatureSettings, "ivae_da.models.features:Features"),
}


def model_fields() -> dict[str, Field]:
    """Return the field of every setting that some model has, by name."""
    return {spec.name: spec for entry in MODELS.values() for spec in fields(entry.settings)}


def data_fields() -> dict[str, Field]:
    """Return the field of every data option, by name."""
    return {spec.name: spec for spec in fields(DataOptions)}


def settings_of(model: str) -> list[str]:
    """Return the names of the settings that this model has."""
    return [spec.name for spec in fields(MODELS[model].settings)]


def split_choices(given: Choices) -> tuple[dict[str, Any], dict[str, Any]]:
    """Check the user's settings, and return those of the model and the data options apart.

    A value of None stands for no choice, and is dropped. An unknown name or a bad value raises `UserError`.
    """
    known = model_fields() | data_fields()
    chosen = {}
    for name, value in given.items():
        require_choice("setting", name, known)
        if value is not None:
            chosen[name] = _as_flag_value(known[name], value)
            require_valid(known[name], chosen[name])
    if "steps" in chosen and "minutes" in chosen:
        raise UserError("give steps or minutes, not both")
    if "part" in chosen:
        parse_part(chosen["part"])
    options = {name: chosen.pop(name) for name in data_fields() if name in chosen}
    DataOptions(**options)  # making the record checks the options' text
    return chosen, options


def split_data_choices(given: Choices) -> dict[str, Any]:
    """Check and return the user's data options, and refuse any other setting."""
    for name in given:
        require_choice("data option", name, data_fields())
    _, options = split_choices(given)
    return options


def with_preset(chosen: Choices) -> dict[str, Any]:
    """Return the user's settings on top of those of their preset. Steps that the user chose replace its minutes."""
    preset = PRESETS.get(chosen.get("preset", ""), {})
    values = {**preset, **chosen}
    if "steps" in chosen:
        values.pop("minutes", None)
    return values


def _as_flag_value(spec: Field, value: Any) -> Any:
    """Convert a value from Python, such as a path, a pair or a NumPy number, to what the setting's flag would give."""
    if getattr(value, "ndim", None) == 0:  # one number from NumPy or torch
        value = value.item()
    is_list = isinstance(value, tuple | list)

    if isinstance(value, Path):
        return str(value)
    if setting_type(spec) is int:
        return _int_if_whole(value)
    if spec.name == "image_size" and is_list:
        return "x".join(str(_int_if_whole(side)) for side in value)
    if spec.name == "image_size" and isinstance(value, int | float):
        return str(_int_if_whole(value))
    if spec.name == "pixel_range" and is_list:
        return ":".join(map(str, value))
    if spec.name == "keys" and isinstance(value, Mapping):
        return ",".join(f"{role}={key or ''}" for role, key in value.items())
    if spec.name in LIST_SETTINGS and is_list:
        return ",".join(map(str, value))
    return value


def _int_if_whole(value: Any) -> Any:
    """Return a float such as 3.0 as an int, since some tools write every number of a JSON file with a point."""
    return int(value) if isinstance(value, float) and value.is_integer() else value


def decoder_choices(given: Choices) -> dict[str, Any]:
    """Check the settings of a decoder that the user gave, and return those that are not None."""
    specs = {spec.name: spec for spec in fields(DecoderSettings)}
    chosen = {name: value for name, value in given.items() if value is not None}
    for name, value in chosen.items():
        require_choice("setting of a decoder", name, specs)
        require_valid(specs[name], value)
    return chosen
