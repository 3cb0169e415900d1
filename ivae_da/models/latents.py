"""The table of latents, and what it is made from: the fitted axes, and the summary of the training items.

A model says what each of its raw latents stands for. All other code learns that from the table, by role or by name.
"""

import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn
from torch.nn import functional

from ivae_da.data.readers.header import is_number
from ivae_da.errors import UserError
from ivae_da.identify.factors import FactorMatch

TOP = 20  # latents, which figures show and comparisons match
MARGIN = 2.0  # an informative latent's standard deviation is this many times its noise floor
LOCAL = 14  # latents of shape that get a name. Further ones move a picture too little to be seen
CONTENT, SHAPE, POSE = "content", "shape", "pose"
WITHIN, MEASURED = "within", "measured"  # what varies between the items of one thing; a plain measurement
ASKED, FOUND = "asked for", "found"
IDENTIFIED, REPRODUCES, MIXES, UNTESTED, INACTIVE = "identified", "reproduces", "mixes", "untested", "inactive"
ON_AVERAGE, FAILS = "on average", "fails"  # statuses of a pinned latent that does not pass its test
HIGH = 0.9  # the correlation from which a latent repeats
RESIDUAL = "residual"  # content beyond the code, which no axes mix: most of a flow's latents
MAX_LENGTH = 80
OTHER_COLUMNS = ("file", "index", "label", "log_likelihood", "kind_confidence")


class RawLatent(NamedTuple):
    """One of the model's own outputs.

    Attributes:
        term: Of the policy, if it is pinned to one. A raw value of 1 is then `reach` in `unit`.
        is_fine: Whether it is of shape, and moves a picture too little to be named or to count beside PCA.
        name: Of its term, if it measures that; or of a measurement, which is in `unit` itself.
        is_asked: Whether the user or the model's authors chose what it measures, and not the data.
    """

    role: str = CONTENT
    term: str = ""
    unit: str = ""
    reach: float = 1.0
    is_fine: bool = False
    name: str = ""
    is_asked: bool = False


class Verdict(NamedTuple):
    """What a closed-form fit knows at once of a learned latent.

    Attributes:
        is_apart: Whether its eigenvalue stands apart from the others. That fixes an axis, which may blend causes.
        repeats: Its correlation between fits on disjoint halves, on held-out items; None if those are too few.
        partners: The latents together with which it repeats, if it does not alone.
        measured: The share of its variance that the measurements explain.
    """

    is_apart: bool
    repeats: float | None
    partners: list[int]
    measured: float

    @property
    def status(self) -> str:
        if self.repeats is None:
            return UNTESTED
        return REPRODUCES if self.repeats >= HIGH else MIXES


class Axes(nn.Module):
    """Raw latents to delivered ones: the code is centred and mixed by `matrix`, then all are reordered."""

    centre: Tensor
    matrix: Tensor
    order: Tensor

    def __init__(self, code: int, latents: int) -> None:
        super().__init__()
        self.register_buffer("centre", torch.zeros(code))
        self.register_buffer("matrix", torch.eye(code))
        self.register_buffer("order", torch.arange(latents))

    def forward(self, raw: Tensor) -> Tensor:
        code = len(self.matrix)
        return torch.cat([(raw[:, :code] - self.centre) @ self.matrix, raw[:, code:]], 1)[:, self.order]

    def undo(self, z: Tensor) -> Tensor:
        code, z = len(self.matrix), z[:, self.order.argsort()]
        return torch.cat([z[:, :code] @ self.matrix.double().inverse().to(z) + self.centre, z[:, code:]], 1)


@dataclass(kw_only=True)
class Outcome:
    """How training ended.

    Attributes:
        error: The held-out mean squared error through `count` latents; None without a decoder.
        pca_error: That through as many principal components.
        steps: How many were trained, in `seconds`, on `items` training items.
        kept_step: The step whose weights were kept as the best, on a small set.
        collapsed: Whether training was stopped because every item got the same picture.
    """

    error: float | None
    pca_error: float | None
    count: int
    steps: int = 0
    seconds: float | None = None
    items: int | None = None
    kept_step: int | None = None
    collapsed: bool = False

    def __str__(self) -> str:
        lines = []
        if self.error is not None and self.pca_error is not None:
            ratio = f" ({self.error / self.pca_error:.2f} times)" if self.pca_error > 1e-6 * self.error else ""
            lines.append(
                f"Held-out squared error through {self.count} latents: {self.error:.3g}; "
                f"PCA's: {self.pca_error:.3g}{ratio}"
            )
        if self.kept_step is not None:
            lines.append(
                f"The set is small, so the weights with the best validation loss were kept: "
                f"step {self.kept_step:,} of {self.steps:,}"
            )
        return "\n".join(lines)


@dataclass
class Summary:
    """What a model keeps of its training items, in delivered axes, so that figures need no data.

    Attributes:
        spectrum: Each latent's standard deviation; `initial_spectrum` before training; `floor` if it carried nothing.
        centres: The mean of each class, or without labels of each cluster. `stds` and `row_names` have the same rows.
        factors: Measurements of ink that follow a latent.
        strays: The uncertainty of each latent that is read as a point, and 0 for the others.
        column_stds: The spreads of vectors' columns.
        kind_directions: Where the axes give them, the directions (latents, k) in which the kinds lie apart.
        within: The latents of content that turned out to vary more within a thing than between things.
        verdicts: One for each of the first latents, if the fit gives any.
        backbone: How a pretrained network gave the features, as the fields of `backbones.Setup`.
    """

    spectrum: Tensor
    initial_spectrum: Tensor
    floor: Tensor
    centres: Tensor
    stds: Tensor
    row_names: list[str]
    factors: list[FactorMatch]
    outcome: Outcome | None = None
    strays: Tensor | None = None
    column_stds: Tensor | None = None
    kind_directions: Tensor | None = None
    shape_names: dict[int, str] = field(default_factory=dict)
    within: list[int] = field(default_factory=list)
    verdicts: list[Verdict] = field(default_factory=list)
    backbone: dict[str, Any] | None = None

    @staticmethod
    def blank(size: int) -> "Summary":
        """Of a model that has seen no item yet."""
        zeros = torch.zeros(size)
        return Summary(zeros, zeros, zeros, zeros[None], zeros[None], [""], [])

    @property
    def informative(self) -> Tensor:
        return self.spectrum > MARGIN * self.floor


def latent_table(raw_latents: Sequence[RawLatent], axes: Axes, summary: Summary, unit: str) -> pd.DataFrame:
    """A row for each delivered latent. `Run.latents` documents the columns, and `unit` is that of the unpinned ones."""
    order = axes.order.tolist()
    raw = pd.DataFrame([raw_latents[i] for i in order])
    lengths = functional.pad(axes.matrix.diagonal(), (0, len(order) - len(axes.matrix)), value=1)[order].numpy(
        force=True
    )
    role, is_pinned, informative = raw.role.replace(RESIDUAL, CONTENT), raw.term != "", summary.informative.numpy()
    role = role.mask(raw.index.isin(summary.within), WITHIN)
    does = pd.Series([summary.shape_names.get(i, name) for i, name in enumerate(raw.name)], dtype=str)
    statuses = [each.status for each in summary.verdicts] + [UNTESTED] * (len(raw) - len(summary.verdicts))
    is_active = informative & (not (summary.outcome and summary.outcome.collapsed))
    numbered = [f"z{i + 1}" for i in raw.index]
    if (role == SHAPE).any():
        numbered = role + " " + (role.groupby(role).cumcount() + 1).astype(str)
    return pd.DataFrame(
        {
            "name": does.where(does != "", numbered),
            "role": role,
            "unit": raw.unit.where(is_pinned | (role == MEASURED), unit),
            "step": (raw.reach / lengths).where(is_pinned, 1.0),
            "origin": np.where(raw.is_asked | (role == MEASURED), ASKED, FOUND),
            "status": np.where(is_active, np.where(role == MEASURED, MEASURED, statuses), INACTIVE),
            "spread": summary.spectrum.numpy(),
            "informative": informative,
            "term": raw.term,
            "does": does,
            "raw": order,
            "in_code": raw.role != RESIDUAL,
            "is_fine": raw.is_fine,
        }
    )


def places(chosen: pd.Series) -> list[int]:
    """The latents for which a condition on the table holds."""
    return np.flatnonzero(chosen).tolist()


def titles_of(table: pd.DataFrame, given: Mapping[int, str], matches: Sequence[FactorMatch]) -> list[str]:
    """The user's name stands alone. Otherwise a latent has what it does, and the measurement that it follows.

    Every name comes with the latent's origin.
    """
    has_shape, titles = (table.role == SHAPE).any(), []
    for i, (role, does, origin) in enumerate(zip(table.role, table.does, table.origin)):
        follows = {match.factor: f"{match.factor} ({match.strength})" for match in matches if match.latent == i}
        about = given.get(i) or ", ".join(({does: does} | follows if does else follows).values())
        marks = [role] * bool(has_shape or role in (WITHIN, MEASURED)) + [origin] * bool(has_shape or about)
        marked = f" ({', '.join(marks)})" if marks else ""
        titles.append(f"Latent {i + 1}{marked}{f': {about}' * bool(about)}")
    return titles


def renamed(
    names: Mapping[int, str], changes: Mapping[int, str | None], defaults: list[str], what: str = "latents"
) -> dict[int, str]:
    """An empty name takes one away. Names head the columns of a CSV file, so each must be told from the others."""
    result = dict(names)
    for latent, name in changes.items():
        if latent not in range(len(defaults)):
            raise UserError(f"choose among this run's {len(defaults)} {what}")
        if name is not None and not isinstance(name, str):
            raise UserError(f"a name must be text, not {name!r}")
        result[int(latent)] = name = (name or "").strip()
        if len(name) > MAX_LENGTH or any(unicodedata.category(letter) in ("Cc", "Cs") for letter in name):
            raise UserError(f"a name is one line of at most {MAX_LENGTH} characters, and {name[:20]!r} is not")
        if is_number(name) or name.lower() in OTHER_COLUMNS:
            raise UserError(f"{name!r} would be misread at the head of a CSV column; choose another name")
    every = [result.get(latent) or default for latent, default in enumerate(defaults)]
    for name in filter(None, result.values()):
        if every.count(name) > 1:
            raise UserError(f"two {what} would be called {name!r}; choose another name")
    return {latent: name for latent, name in sorted(result.items()) if name}
