"""Data as the rest of the package sees it."""

import hashlib
from dataclasses import dataclass, field, replace
from functools import cached_property

import torch
from torch import Tensor

from ivae_da.config import parse_part
from ivae_da.data.splits import part_of
from ivae_da.errors import UserError, require_choice

DARK = 0.05


def as_float(items: Tensor) -> Tensor:
    return items / 255 if items.dtype == torch.uint8 else items


@dataclass
class Dataset:
    """Images (N, C, H, W), as uint8 or as floats in [0, 1], or float vectors (N, D).

    `a` holds the user's own views (N, K, ...), and `z` the true latents (N, K, n).
    `train` and `test` are row numbers.
    """

    x: Tensor
    train: Tensor
    test: Tensor
    y: Tensor | None = None
    classes: list[str] = field(default_factory=list)
    a: Tensor | None = None
    z: Tensor | None = None
    groups: Tensor | None = None
    file_names: list[str] | None = None
    columns: list[str] | None = None
    origin: str = "the array"
    notes: list[str] = field(default_factory=list)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.x.shape[1:])

    @property
    def is_images(self) -> bool:
        return self.x.ndim == 4

    def items(self, rows: Tensor | slice) -> Tensor:
        return as_float(self.x[rows])

    def rows(self, split: str = "all") -> Tensor:
        require_choice("split", split, ("all", "train", "test"))
        return {"all": torch.arange(len(self.x)), "train": self.train, "test": self.test}[split]

    def pick(self, split: str, count: int) -> Tensor:
        """At most `count` row numbers of a split, shuffled the same way every time."""
        rows = self.rows(split)
        return rows[torch.randperm(len(rows), generator=torch.Generator().manual_seed(0))[:count]]

    def part(self, part: str, split_seed: int = 0) -> "Dataset":
        """The same data with only one of several disjoint parts, such as "1/2", left for training."""
        groups = None if self.groups is None else self.groups.numpy()
        return replace(self, train=torch.from_numpy(part_of(self.train.numpy(), groups, parse_part(part), split_seed)))

    @cached_property
    def padding(self) -> str:
        """How a warp should fill what it uncovers: with black only where the background is black."""
        if not self.is_images:
            return "zeros"
        return "zeros" if border_level(self.items(self.pick("all", 512))).median() < DARK else "border"

    @cached_property
    def fingerprint(self) -> str:
        digest = hashlib.sha256(str(tuple(self.x.shape)).encode())
        for tensor in (self.x, self.y, self.a, self.test):
            if tensor is not None:
                digest.update(tensor.contiguous().numpy().data)
        return digest.hexdigest()

    def with_columns(self, columns: list[str] | None) -> "Dataset":
        """The same vectors with their named columns in the given order."""
        if not columns or not self.columns or columns == self.columns:
            return self
        if missing := [name for name in columns if name not in self.columns]:
            raise UserError(
                f"{self.origin} has no column {missing[0]!r}, which the run was trained on; add or rename it"
            )
        return replace(self, x=self.x[:, [self.columns.index(name) for name in columns]], columns=columns)

    def require_shape(self, shape: tuple[int, ...]) -> None:
        if self.shape != shape:
            raise UserError(f"{self.origin}: items have shape {self.shape}, but the run was trained on {shape}")

    def describe(self) -> str:
        kind = "images" if self.is_images else "vectors"
        low, high = as_float(self.x.min()), as_float(self.x.max())
        classes = ", ".join(self.classes[:12]) + (", ..." if len(self.classes) > 12 else "")
        lines = [
            f"{self.origin}: {len(self.x):,} {kind} of shape {self.shape}, values {low:.3g} to {high:.3g}",
            f"{len(self.train):,} for training, {len(self.test):,} held out",
            f"{len(self.classes)} classes: {classes}" if self.classes else "no labels",
            *([f"{self.a.shape[1]} given views of each"] if self.a is not None else []),
            *(["the background is not black, so warps repeat the edge"] if self.padding == "border" else []),
            *self.notes,
        ]
        return "\n  ".join(lines)


def border_level(images: Tensor) -> Tensor:
    """Each image's median brightness along its edges, shaped (N,)."""
    grey = images.mean(1)
    return torch.cat([grey[:, 0], grey[:, -1], grey[:, :, 0], grey[:, :, -1]], 1).median(1).values
