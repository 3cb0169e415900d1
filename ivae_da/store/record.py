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

FORMAT = 9  # of the run folder. `migrations` brings older ones up to it


@dataclass(kw_only=True)
class RunRecord:
    """Everything about a run but its weights.

    Attributes:
        config: The settings of the model and its training.
        chosen: The names of the settings that the user gave. The others are the model's defaults for this data.
        options: How the data is read.
        data: A name or a path, or None for arrays. Paths are absolute in memory, and relative to the run on the disk.
        fingerprint: A checksum of the data and its split.
        preprocessing: What is needed to read other data in the same way.
        classes: The names of the data's classes, if it has labels.
        own: The names of the user's custom parts, whose code is not stored.
        init: The folder of the run whose weights it started from.
        ancestors: The digests of those weights, and of any that they started from.
        beginnings: What its first weights came from: a seed, and the digest of the user's modules.
        version: The release that trained it.
        counts: The numbers of items, of held-out and excluded ones, and of groups in the data.
        excluded_for: How many items were excluded for each reason, where the list gave reasons.
        split: Each item's key, and whether it is held out, shaped (N, 2). It outlasts the deletion of some files.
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
    excluded_for: dict[str, int] = field(default_factory=dict)
    split: np.ndarray | None = field(default=None, compare=False)

    def to_dict(self, folder: Path) -> dict[str, Any]:
        """Return the content of `config.json` for a run in `folder`. The split has a file of its own."""
        stored = asdict(self.with_paths(lambda path: relative(path, folder)))
        del stored["split"]
        return {"format": FORMAT, **stored}

    @staticmethod
    def from_dict(content: dict[str, Any], folder: Path) -> "RunRecord":
        """Build the record from the content, in the present format, of the `config.json` in `folder`."""
        values = {name: value for name, value in content.items() if name != "format"}
        values["config"] = MODELS[content["config"]["model"]].settings(**content["config"])
        values["options"] = DataOptions(**content["options"])
        values["preprocessing"] = Preprocessing.from_dict(content["preprocessing"])
        record = RunRecord(**values)
        _require_valid_shape(record.preprocessing.shape)
        return record.with_paths(lambda path: absolute(path, folder))

    def with_paths(self, change: Callable[[str], str]) -> "RunRecord":
        """Return a copy in which `change` has been applied to every value that may be a path."""

        def changed(path: str | None) -> str | None:
            return change(path) if path else path

        paths: dict[str, Any] = {name: changed(getattr(self.options, name)) for name in ("data_dir", *SIDE_FILES)}
        return replace(
            self,
            data=changed(self.data),
            init=changed(self.init),
            options=replace(self.options, **paths),
            config=self.config.with_paths(change),
        )

    def model(self, custom: Custom) -> Model:
        """Return a model with these settings, which is not yet initialised."""
        self.require_custom(
            encoder=custom.encoder, decoder=custom.decoder, prior=custom.prior, backbone=custom.backbone
        )
        return model_class(self.config.model)(self.config, self.preprocessing, self.classes, custom)

    def require_custom(self, **parts: object) -> None:
        """Raise `UserError` unless, of these custom parts, just those are given that the run was trained with."""
        for name, part in parts.items():
            if part is None and name in self.own:
                raise UserError(f"this run was trained with your own {name}; pass it again in Python, as {name}=...")
            if part is not None and name not in self.own:
                raise UserError(f"this run was not trained with your own {name}; leave {name} out")

    def settings(self) -> dict[str, Any]:
        """Return the data, its options and the model's settings in one flat dictionary."""
        return {"data": self.data, **asdict(self.options), **asdict(self.config)}


def _require_valid_shape(shape: tuple[int, ...]) -> None:
    """Refuse a stored shape that no item can have, before a model of that size is built."""
    if len(shape) not in (1, 3) or not all(isinstance(side, int) and side > 0 for side in shape):
        raise ValueError("the shape is not valid")
    image_size = "x".join(map(str, shape[1:])) or None
    check_item_shape((1, *shape), DataOptions(image_size=image_size))
