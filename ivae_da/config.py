"""Settings, their defaults and their checks. Free of torch, so that `--help` is instant."""

import json
import math
import re
import tomllib
import typing
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

from ivae_da.errors import UserError, require_choice
from ivae_da.files import text_encoding

DEFAULT_DATA = "emnist-digits"
RIDGE = 10.0


def setting(about: str, default: Any = None, choices: tuple[str, ...] = (), least: float | None = None) -> Any:
    return field(default=default, metadata={"about": about, "choices": choices, "least": least})


def setting_type(owner: type, name: str) -> type:
    """The type of a setting, without its `| None`."""
    annotation = owner.__annotations__[name]
    return (typing.get_args(annotation) or (annotation,))[0]


def _validate(settings: Any) -> None:
    for spec in fields(settings):
        value, kind = getattr(settings, spec.name), setting_type(type(settings), spec.name)
        if value is None and spec.default is None:
            continue
        if not issubclass(type(value), (int, float) if kind is float else kind) or (
            isinstance(value, bool) and kind is not bool
        ):
            words = {int: "a whole number", float: "a number", str: "text", bool: "true or false"}[kind]
            raise UserError(f"{spec.name} must be {words}, not {value!r}")
        if spec.metadata["choices"]:
            require_choice(spec.name, value, spec.metadata["choices"])
        least = spec.metadata["least"]
        if least is not None and not least <= value < 2**31:
            raise UserError(f"{spec.name} must be at least {least:g} and below 2^31, not {value!r}")


def parse_part(text: str) -> tuple[int, int]:
    match = re.fullmatch(r"(\d+)/(\d+)", text)
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise UserError(f"part {text!r} is not valid; write 1/2 for the first of two parts")
    return int(match[1]), int(match[2])


@dataclass(frozen=True, kw_only=True)
class DataOptions:
    """How to read a data source."""

    data_dir: str | None = setting("folder that holds, or is to hold, the files of a named set")
    image_size: str | None = setting("resize images to SIDE, or to HEIGHTxWIDTH")
    pixel_range: str | None = setting("the values that are black and white, as LOW:HIGH (default: inferred)")
    background: str | None = setting(
        "what shows through transparency (default: white, but black behind white ink)",
        choices=("white", "black"),
    )
    transpose: bool | None = setting("swap the images' rows and columns (default: only official EMNIST files)")
    vectors: bool = setting("read a CSV as vectors even if it looks like images", False)
    label_column: str | None = setting("the CSV column that holds the labels")
    groups: str | None = setting("hold out whole groups: an .npz key, a CSV column, a file, or a file name (pattern)")
    split_seed: int = setting("seed of the held-out split and of --part", 0, least=0)

    def __post_init__(self) -> None:
        _validate(self)
        _ = self.size, self.black_and_white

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


@dataclass(frozen=True, kw_only=True)
class Config:
    """How to train. A setting left at None is chosen to suit the data: see `ivae_da.defaults`."""

    model: str | None = setting("the generative model (default: vae)", choices=("vae", "flow"))
    preset: str | None = setting("paper: GIN's flow and schedule, for a GPU", choices=("paper",))
    seed: int = setting("seed of the weights, batches and views", 0, least=0)
    steps: int | None = setting("train for this many steps", least=0)
    minutes: float | None = setting("train for this long, in place of --steps", least=0)
    latents: int | None = setting("number of latents that the prior conditions", least=1)
    policy: str | None = setting("paper, none, or terms as in rotate=-20:20,translate=0.15")
    condition: str = setting("what the prior is conditioned on", "data", ("data", "label", "none"))
    part: str | None = setting("train on one of several disjoint parts, as in 1/2")
    family: str = setting(
        "the prior's exponential family",
        "gaussian",
        ("gaussian", "gaussian-mean", "gaussian-variance", "laplace"),
    )
    prior: str | None = setting("lambda(x) from a network, or (flows) from several views", choices=("network", "views"))
    axes: str | None = setting("the latent axes to deliver", choices=("principal", "likelihood", "raw"))
    architecture: str | None = setting("the networks (gin: flows only)", choices=("dense", "conv", "gin"))
    width: int | None = setting("units in a hidden layer", least=1)
    depth: int | None = setting("hidden layers in a network", least=1)
    likelihood: str | None = setting("the noise on top of the decoded image", choices=("gaussian", "laplace"))
    noise: float | None = setting("VAE: the likelihood's scale; flow: deviation of the added noise", least=1e-6)
    scaling: str | None = setting("how vectors are normalised", choices=("whiten", "standardise", "none"))
    batch_size: int | None = setting("views in a step, over all processes", least=1)
    views: int | None = setting("views of each data point in a step", least=1)
    learning_rate: float | None = setting("the peak learning rate", least=1e-12)
    schedule: str | None = setting(
        "linear decay, or a tenth of the rate for the second half", choices=("linear", "step")
    )
    device: str = setting("auto, cpu, cuda, cuda:N or mps", "auto")
    amp: bool = setting("run the networks in bfloat16", False)
    compile: bool = setting("compile the networks with torch.compile", False)

    def __post_init__(self) -> None:
        _validate(self)
        if self.steps is not None and self.minutes is not None:
            raise UserError("give steps or minutes, not both")
        if self.part is not None:
            parse_part(self.part)

    def given(self, name: str) -> Any:
        """A setting that resolving the defaults must have filled in."""
        if (value := getattr(self, name)) is None:
            raise UserError(f"the setting {name} is missing")
        return value


def split_settings(settings: Mapping[str, Any]) -> tuple[Config, DataOptions]:
    """Sort one flat mapping into its two records, accepting paths and NumPy numbers."""
    known = {spec.name: owner for owner in (Config, DataOptions) for spec in fields(owner)}
    groups: dict[type, dict[str, Any]] = {Config: {}, DataOptions: {}}
    for name, value in settings.items():
        require_choice("setting", name, known)
        if isinstance(value, Path) or (name == "image_size" and isinstance(value, int)):
            value = str(value)
        elif name in ("image_size", "pixel_range") and isinstance(value, tuple | list):
            value = ("x" if name == "image_size" else ":").join(map(str, value))
        elif getattr(value, "ndim", None) == 0:
            value = value.item()
        if value is not None:
            groups[known[name]][name] = value
    return Config(**groups[Config]), DataOptions(**groups[DataOptions])


def read_settings(path: Path) -> dict[str, Any]:
    """Flat settings from a TOML or JSON file, or from a run's config.json."""
    try:
        text = path.read_text(text_encoding(path)).strip()
        is_json = path.suffix.lower() == ".json" or text.startswith("{")
        content = json.loads(text, object_pairs_hook=_unique) if is_json else tomllib.loads(text)
    except OSError as error:
        raise UserError(f"{path}: cannot be read ({error.strerror}); check the path") from error
    except ValueError as error:
        raise UserError(f"{path}: not valid TOML or JSON ({error}); mend that place") from error
    if not isinstance(content, dict):
        raise UserError(f'{path}: must hold settings by name, as in {{"steps": 1000}}')
    if "format" in content and all(isinstance(content.get(key), dict) for key in ("config", "options")):
        content = {**content["config"], **content["options"], "data": content.get("data")}
    try:
        settings = _unique([(name.replace("-", "_"), value) for name, value in content.items()])
        split_settings({name: value for name, value in settings.items() if name not in ("data", "out")})
        if not all(isinstance(settings.get(name), str | None) and settings.get(name) != "" for name in ("data", "out")):
            raise UserError("data and out must be names or paths")
    except UserError as error:
        raise UserError(f"{path}: {error}") from error
    return {name: value for name, value in settings.items() if value is not None}


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    names = [name for name, _ in pairs]
    if repeated := [name for name in names if names.count(name) > 1]:
        raise UserError(f"{repeated[0]} is given twice")
    return dict(pairs)
