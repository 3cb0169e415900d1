"""A run's kinds: which of its latents they are found in, and how it stores them."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import safetensors.torch
import torch
from torch import Tensor
from torch.nn import functional

from ivae_da.analysis.kinds import FITTED, Kinds, Trial, find_kinds
from ivae_da.data import Dataset
from ivae_da.models.representation import Representation
from ivae_da.runs.names import renamed
from ivae_da.runs.summary import Summary
from ivae_da.system.results import PICTURE

PLACE = ("translate_x", "translate_y", "rotate")
SIZE = ("zoom", "stretch_x", "stretch_y")
FILES = rf"(kinds(-\d+)?|evidence){PICTURE}|(kinds|evidence)\.csv"
MOST_AXES = 32
GAUSSIANS = ("means", "whiteners", "shares", "owners")
SHAPE_SHARE, ASPECT_SHARE = 1.0, 0.7  # of the content's spread. A shirt and a coat differ by a deformation alone


@dataclass(kw_only=True)
class RunKinds:
    """`matrix` takes delivered latents to the points of `found`. `centres` and `stds` have a row for each kind."""

    found: Kinds
    matrix: Tensor
    centres: Tensor
    stds: Tensor
    shares: list[float]
    size: bool
    pose: bool
    given_names: dict[int, str] = field(default_factory=dict)
    excluded: list[str] = field(default_factory=list)  # the items that they were fitted without

    @property
    def digest(self) -> str:
        """The same for the same kinds, whatever they are called."""
        return hashlib.sha256(self.found.means.numpy().tobytes()).hexdigest()[:16]

    def named(self, names: Mapping[int, str | None]) -> "RunKinds":
        defaults = replace(self, given_names={}).names
        return replace(self, given_names=renamed(self.given_names, names, defaults, "kinds"))

    def has_left_out(self, data: Dataset) -> bool:
        """Whether they were fitted without just those items that this data excludes."""
        return set(data.excluded_names()) == set(self.excluded) & set(map(data.item_name, range(len(data))))

    @property
    def names(self) -> list[str]:
        return [self.given_names.get(kind, f"kind {kind}") for kind in range(self.found.count)]

    def assign(self, z: Tensor) -> tuple[np.ndarray, np.ndarray]:
        return self.found.assign((z @ self.matrix).numpy())

    def to_bytes(self) -> bytes:
        tensors = {name: value.contiguous() for name, value in vars(self).items() if isinstance(value, Tensor)}
        tensors |= {name: getattr(self.found, name).contiguous() for name in GAUSSIANS}
        about = {name: getattr(self, name) for name in ("shares", "size", "pose", "given_names", "excluded")}
        about["found"] = {name: getattr(self.found, name) for name in ("trials", "was_given")}
        return safetensors.torch.save(tensors, {"about": json.dumps(about)})

    @staticmethod
    def read(path: Path) -> "RunKinds":
        with safetensors.safe_open(path, "pt") as file:
            names, about = file.keys(), json.loads(file.metadata()["about"])
            tensors = {name: file.get_tensor(name).clone() for name in names}
        found = about.pop("found") | {name: tensors.pop(name) for name in GAUSSIANS}
        found["trials"] = [Trial(*each) for each in found["trials"]]
        about["given_names"] = {int(kind): str(name) for kind, name in about["given_names"].items()}
        return RunKinds(found=Kinds(**found), **tensors, **about)


def fit_kinds(
    representation: Representation,
    summary: Summary,
    data: Dataset,
    count: int | None,
    size: bool = False,
    pose: bool = False,
) -> RunKinds:
    """On the training rows. Of the pinned latents, only `size` and position and angle (`pose`) can count."""
    rows = data.pick("train", FITTED if representation.model.latents <= 1024 else representation.row_budget(FITTED))
    z = representation.encode(data.subset(rows))
    matrix = _points_matrix(representation, summary, z, (SIZE if size else ()) + (PLACE if pose else ()))
    found = find_kinds((z @ matrix).numpy(), count)
    kinds = found.assign((z @ matrix).numpy())[0]
    groups = [z[kinds == kind] if (kinds == kind).any() else z for kind in range(found.count)]
    return RunKinds(
        found=found,
        matrix=matrix,
        centres=torch.stack([group.mean(0) for group in groups]),
        stds=torch.stack([(group if len(group) > 2 else z).std(0) for group in groups]),
        shares=(np.bincount(kinds, minlength=found.count) / len(z)).tolist(),
        size=size,
        pose=pose,
    )


def _points_matrix(representation: Representation, summary: Summary, z: Tensor, terms: tuple[str, ...]) -> Tensor:
    """Delivered latents are in units of change to the picture, and most models' are taken as they are."""
    model, axes, roles = representation.model, representation.axes, np.array(representation.roles)
    content, shape = (torch.from_numpy(roles == role) & (axes.order < model.code) for role in ("content", "shape"))

    def picking(chosen: Tensor) -> Tensor:
        return functional.one_hot(chosen.nonzero()[:, 0], len(chosen)).T.float()

    def spread(matrix: Tensor) -> Tensor:
        return (z @ matrix).var(0).sum().sqrt().clamp_min(1e-9)

    if shape.any():  # in the prior's own axes, where kinds that look alike lie as far apart as any others
        raw = axes.matrix.inverse()[axes.order, : model.content]
        parts = [
            raw * spread(picking(content)) / spread(raw),
            picking(shape) * SHAPE_SHARE * spread(picking(content)) / spread(picking(shape)),
        ]
    else:
        content = content & summary.informative if (content & summary.informative).any() else content
        parts = [picking(content)[:, :MOST_AXES]]
    if {"stretch_x", "stretch_y"} <= representation.pinned.keys():  # their ratio is no size
        wide, tall = (
            axes.matrix.inverse()[axes.order, model.free + list(model.pinned).index(name)] for name in SIZE[1:]
        )
        parts.append((wide - tall)[:, None] * ASPECT_SHARE * spread(parts[0]) / spread((wide - tall)[:, None]))
    asked = [place for name, place in representation.pinned.items() if name in terms]
    return torch.cat([*parts, picking(torch.isin(torch.arange(len(roles)), torch.tensor(asked)))], 1)
