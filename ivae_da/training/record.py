"""What a run's config.json says: its settings, its data and its format."""

import shlex
from dataclasses import asdict, dataclass, fields, replace
from typing import Any

from torch import nn

from ivae_da.augment import Policy
from ivae_da.augment.pairs import Augment, Pairs
from ivae_da.config import Config, DataOptions
from ivae_da.data import Dataset, Source, load_data
from ivae_da.data.pixels import check_item_shape
from ivae_da.errors import UserError
from ivae_da.models.build import Blueprint

FORMAT = 1


@dataclass
class RunRecord:
    """`data` is a name or a path, or None for arrays. `own` names the user's own parts, whose code is not stored."""

    config: Config
    options: DataOptions
    data: str | None
    fingerprint: str
    shape: tuple[int, ...]
    classes: list[str]
    padding: str
    own: list[str]
    columns: list[str] | None = None

    def to_dict(self) -> dict[str, Any]:
        return {"format": FORMAT, **asdict(self)}

    @staticmethod
    def from_dict(content: dict[str, Any]) -> "RunRecord":
        rest = {name: value for name, value in content.items() if name != "format"}
        typed = {
            "config": Config(**rest["config"]),
            "options": DataOptions(**rest["options"]),
            "shape": tuple(rest["shape"]),
        }
        record = RunRecord(**{**rest, **typed})
        if len(record.shape) not in (1, 3) or not all(isinstance(side, int) and side > 0 for side in record.shape):
            raise ValueError("the shape is not valid")
        check_item_shape((1, *record.shape), DataOptions())
        for name in ("model", "latents", "policy", "axes", "width", "depth"):
            record.config.given(name)
        return record

    def blueprint(self, encoder: nn.Module | None, decoder: nn.Module | None) -> Blueprint:
        self.require_own(encoder=encoder, decoder=decoder)
        return Blueprint(self.config, self.shape, self.classes, self.padding, encoder, decoder)

    def require_own(self, **parts: object) -> None:
        for name, part in parts.items():
            if part is None and name in self.own:
                raise UserError(f"this run was trained with your own {name}; pass it again in Python, as {name}=...")
            if part is not None and name not in self.own:
                raise UserError(f"this run was not trained with your own {name}; leave {name} out")

    def read_data(self, source: Source | None = None, **changes: Any) -> Dataset:
        """The run's own data, or other data read the same way but for `changes` to the options."""
        if source is None and self.data is None:
            raise UserError("this run was trained on arrays in memory; give the data again")
        try:
            data = load_data(self.data if source is None else source, replace(self.options, **changes))  # type: ignore[arg-type]
        except UserError as error:
            if source is None:
                raise UserError(f"{error}. If the run's data has moved, give it with --data") from error
            raise
        if data.is_images and data.shape[0] == 1 and self.shape[0] == 3:
            data = replace(data, x=data.x.expand(-1, 3, -1, -1))
        data = data.with_columns(self.columns)
        data.require_shape(self.shape)
        return data

    def pairs(self, data: Dataset, augment: Augment | None = None) -> Pairs:
        by_label = self.config.condition == "label"
        if by_label and data.classes != self.classes:
            raise UserError(f"{data.origin} must have the same classes as the data that this run was conditioned on")
        data = data.part(self.config.part, self.options.split_seed) if self.config.part else data
        return Pairs(data, Policy(self.config.given("policy"), self.padding), by_label, augment)

    def settings(self) -> dict[str, Any]:
        return {"data": self.data, **asdict(self.options), **asdict(self.config)}

    def command(self) -> str:
        """The command line that repeats the run."""
        words = ["ivae-da", "train", f"--data={self.data or 'YOUR_DATA'}"]
        for settings in (self.options, self.config):
            for spec in fields(settings):
                flag, value = spec.name.replace("_", "-"), getattr(settings, spec.name)
                if value != spec.default:
                    words.append(
                        {True: f"--{flag}", False: f"--no-{flag}"}[value]
                        if isinstance(value, bool)
                        else f"--{flag}={value}"
                    )
        return shlex.join(words) + (f"  # but in Python, with your own {' and '.join(self.own)}" if self.own else "")
