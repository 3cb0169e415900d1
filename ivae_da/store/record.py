"""What a run's config.json says: its settings, its data and how that was read."""

from collections.abc import Callable
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from ivae_da.data.pixels import check_item_shape
from ivae_da.data.preprocessing import Preprocessing
from ivae_da.errors import UserError
from ivae_da.files import absolute, relative
from ivae_da.models import model_class
from ivae_da.models.base import Model
from ivae_da.models.custom import Custom
from ivae_da.settings import MODELS, SIDE_FILES, VERSION, AnySettings, DataOptions

FORMAT = 9


@dataclass(kw_only=True)
class RunRecord:
    """Everything about a run but its weights.

    Attributes:
        chosen: The settings that the user gave; the others are the model's defaults for this data.
        data: A name or a path, or None for arrays. Paths are whole in memory, and relative to the run on the disk.
        own: The user's own parts, whose code is not stored.
        init: The folder of the run whose weights it started from.
        ancestors: The digests of those weights, and of any that they started from.
        beginnings: What its first weights came from: a seed, and the digest of the user's modules.
        version: Of the release that trained it.
        counts: Of the data's items, those held out and those excluded, and its groups.
        split: Each item's key, and whether it is held out. It outlasts the deletion of some files.
    """

    config: AnySettings
    chosen: list[str]
    options: DataOptions
    data: str | None
    fingerprint: str
    preprocessing: Preprocessing
    classes: list[str]
    own: list[str]
    init: str | None = None
    ancestors: list[str] = field(default_factory=list)
    beginnings: list[str] = field(default_factory=list)
    version: str | None = VERSION
    counts: dict[str, int] = field(default_factory=dict)
    split: np.ndarray | None = field(default=None, compare=False)

    def to_dict(self, folder: Path) -> dict[str, Any]:
        stored = asdict(self.with_paths(lambda path: relative(path, folder)))
        return {"format": FORMAT, **{name: value for name, value in stored.items() if name != "split"}}

    def with_paths(self, change: Callable[[str], str]) -> "RunRecord":
        """With this change made to everything that may be a path."""
        named = {name: getattr(self.options, name) for name in ("data_dir", *SIDE_FILES)}
        changed: dict[str, Any] = {name: path and change(path) for name, path in named.items()}
        data, init = (path and change(path) for path in (self.data, self.init))
        config = self.config.with_paths(change)
        return replace(self, data=data, init=init, options=replace(self.options, **changed), config=config)

    @staticmethod
    def from_dict(content: dict[str, Any], folder: Path) -> "RunRecord":
        rest = {name: value for name, value in content.items() if name != "format"}
        typed = {
            "config": MODELS[rest["config"]["model"]].settings(**rest["config"]),
            "options": DataOptions(**rest["options"]),
            "preprocessing": Preprocessing.from_dict(rest["preprocessing"]),
        }
        record = RunRecord(**{**rest, **typed})
        shape = record.preprocessing.shape
        if len(shape) not in (1, 3) or not all(isinstance(side, int) and side > 0 for side in shape):
            raise ValueError("the shape is not valid")
        check_item_shape((1, *shape), DataOptions(image_size="x".join(map(str, shape[1:])) or None))
        return record.with_paths(lambda path: absolute(path, folder))

    def model(self, own: Custom) -> Model:
        """Not yet initialised."""
        self.require_own(encoder=own.encoder, decoder=own.decoder, prior=own.prior, backbone=own.backbone)
        return model_class(self.config.model)(self.config, self.preprocessing, self.classes, own)

    def require_own(self, **parts: object) -> None:
        for name, part in parts.items():
            if part is None and name in self.own:
                raise UserError(f"this run was trained with your own {name}; pass it again in Python, as {name}=...")
            if part is not None and name not in self.own:
                raise UserError(f"this run was not trained with your own {name}; leave {name} out")

    def settings(self) -> dict[str, Any]:
        return {"data": self.data, **asdict(self.options), **asdict(self.config)}
