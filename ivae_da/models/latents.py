"""The table of latents, and what it is made from: the fitted axes, and the summary of the training items.

An encoder's outputs are the *raw* latents. The *delivered* latents, which users get, are the raw ones in the fitted
axes and in order of significance. The *code* is the leading part of the raw latents, which the axes may mix.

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
from ivae_da.models.status import MEASURED, LatentEvidence, status_of

TOP = 20  # how many of the leading latents figures show and comparisons match
NOISE_MARGIN = 2.0  # a latent is informative if its standard deviation is over this many times its noise floor
NAMED_MODES = 14  # how many latents of shape get a name. Further ones move a picture too little to be seen

# The roles of a latent. One more is MEASURED, for a plain measurement such as the area.
CONTENT = "content"
SHAPE = "shape"
POSE = "pose"
WITHIN = "within"  # what varies between the items of one identity
RESIDUAL = "residual"  # content beyond the code, which no axes mix: most of a flow's latents

# The origins of a latent: either somebody chose what it measures, or the data did.
ASKED = "asked for"
FOUND = "found"

MAX_NAME_LENGTH = 80
OTHER_COLUMNS = ("file", "index", "label", "log_likelihood", "kind_confidence")  # beside the latents in a CSV file
UNPRINTABLE = ("Cc", "Cs")  # Unicode's categories of control characters and of lone surrogates


class RawLatent(NamedTuple):
    """What one of the encoder's outputs stands for.

    Attributes:
        role: One of the roles above.
        term: The term of the policy to which it is pinned, if any. A raw value of 1 then means `reach` in `unit`.
        is_fine: Whether it is of shape, and moves a picture too little to be named or to count beside PCA.
        name: The name of its term, if it measures that term, or the name of a measurement, which is in `unit` itself.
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
    """What a closed-form fit knows about a learned latent, before any check.

    Attributes:
        is_apart: Whether its eigenvalue stands apart from the others. That fixes an axis, which may still blend causes.
        repeats: Its correlation between fits on disjoint halves, on held-out items; None if those are too few.
        partners: The latents together with which it repeats, if it does not repeat alone.
        measured: The share of its variance that the measurements explain.
    """

    is_apart: bool
    repeats: float | None
    partners: list[int]
    measured: float


class Axes(nn.Module):
    """The map from raw latents to delivered ones. It centres the code, mixes it, and then reorders all latents.

    Attributes:
        centre: The mean (code,) that is subtracted from the code.
        matrix: The matrix (code, code) by which the centred code is multiplied, from the right.
        order: For each delivered latent, its column before the reordering, shaped (latents,).
    """

    centre: Tensor
    matrix: Tensor
    order: Tensor

    def __init__(self, code: int, latents: int) -> None:
        """Start as the identity on `latents` latents, of which the first `code` are the code."""
        super().__init__()
        self.register_buffer("centre", torch.zeros(code))
        self.register_buffer("matrix", torch.eye(code))
        self.register_buffer("order", torch.arange(latents))

    def forward(self, raw: Tensor) -> Tensor:
        """Map raw latents (N, latents) to delivered ones (N, latents)."""
        size = len(self.matrix)
        code = (raw[:, :size] - self.centre) @ self.matrix
        return torch.cat([code, raw[:, size:]], 1)[:, self.order]

    def undo(self, z: Tensor) -> Tensor:
        """Map delivered latents (N, latents) back to raw ones (N, latents)."""
        size = len(self.matrix)
        z = z[:, self.order.argsort()]
        code = z[:, :size] @ self.matrix.double().inverse().to(z) + self.centre
        return torch.cat([code, z[:, size:]], 1)


@dataclass(kw_only=True)
class Outcome:
    """How training ended.

    Attributes:
        error: The held-out mean squared error through `count` latents; None without a decoder.
        pca_error: The same error through as many principal components.
        steps: How many steps were trained. They took `seconds`, on `items` training items.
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
            is_pca_exact = self.pca_error <= 1e-6 * self.error  # the ratio would then only show rounding
            ratio = "" if is_pca_exact else f" ({self.error / self.pca_error:.2f} times)"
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
        spectrum: Each latent's standard deviation, shaped (latents,).
        initial_spectrum: The same before training.
        floor: The standard deviation that each latent would have if it carried nothing.
        centres: The mean (rows, latents) of each class, or without labels of each cluster.
        stds: The standard deviations within the same rows, whose names are `row_names`.
        factors: The measurements of the images that follow a latent.
        strays: The uncertainty of each latent that is read as a point, and 0 for the others.
        column_stds: For vectors, the standard deviation of each of their columns.
        kind_directions: The directions (latents, k) in which the kinds lie apart, where the axes give them.
        components: The map (D, m) from a backbone's centred features to its principal components, where those count in
            the distances between items. `component_length` is the length that each item's components are brought to.
        shape_names: What a latent does to a picture, by the latent's index, for those that have such a name.
        within: The latents of content that turned out to vary more within an identity than between identities.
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
    components: Tensor | None = None
    component_length: Tensor | None = None
    shape_names: dict[int, str] = field(default_factory=dict)
    within: list[int] = field(default_factory=list)
    verdicts: list[Verdict] = field(default_factory=list)
    backbone: dict[str, Any] | None = None

    @staticmethod
    def blank(size: int) -> "Summary":
        """Return the summary of a model with `size` latents that has seen no item yet."""
        zeros = torch.zeros(size)
        return Summary(zeros, zeros, zeros, zeros[None], zeros[None], [""], [])

    @property
    def informative(self) -> Tensor:
        """Whether each latent stands clearly above its noise floor, shaped (latents,)."""
        return self.spectrum > NOISE_MARGIN * self.floor


def latent_table(raw_latents: Sequence[RawLatent], axes: Axes, summary: Summary, unit: str) -> pd.DataFrame:
    """Return a table with a row for each delivered latent. `Run.latents` documents its columns.

    `unit` is the unit of the latents that are neither pinned nor measured.
    """
    order = axes.order.tolist()
    raw = pd.DataFrame([raw_latents[i] for i in order])
    role = raw.role.replace(RESIDUAL, CONTENT).mask(raw.index.isin(summary.within), WITHIN)
    is_pinned = raw.term != ""
    is_measured = role == MEASURED
    does = pd.Series([summary.shape_names.get(i, name) for i, name in enumerate(raw.name)], dtype=str)

    # The axes only rescale a pinned latent, so the diagonal says by how much. They leave a residual as it is.
    scales = functional.pad(axes.matrix.diagonal(), (0, len(order) - len(axes.matrix)), value=1)[order]

    numbered = [f"z{i + 1}" for i in raw.index]
    if (role == SHAPE).any():  # number them within each role, as in "shape 2"
        numbered = role + " " + (role.groupby(role).cumcount() + 1).astype(str)
    return pd.DataFrame(
        {
            "name": does.where(does != "", numbered),
            "role": role,
            "unit": raw.unit.where(is_pinned | is_measured, unit),
            "step": (raw.reach / scales.numpy(force=True)).where(is_pinned, 1.0),
            "origin": np.where(raw.is_asked | is_measured, ASKED, FOUND),
            "status": _statuses_before_a_check(summary, is_measured.tolist()),
            "spread": summary.spectrum.numpy(),
            "informative": summary.informative.numpy(),
            "term": raw.term,
            "does": does,
            "raw": order,
            "in_code": raw.role != RESIDUAL,
            "is_fine": raw.is_fine,
        }
    )


def _statuses_before_a_check(summary: Summary, is_measured: list[bool]) -> list[str]:
    """Return each latent's status from what the fit itself has found."""
    collapsed = summary.outcome is not None and summary.outcome.collapsed
    repeats = {i: verdict.repeats for i, verdict in enumerate(summary.verdicts)}
    return [
        status_of(LatentEvidence(informative, collapsed, is_measurement=is_measured[i], repeats=repeats.get(i)))
        for i, informative in enumerate(summary.informative.tolist())
    ]


def indices_where(chosen: pd.Series) -> list[int]:
    """Return the indices of the latents for which a condition on the table holds."""
    return np.flatnonzero(chosen).tolist()


def titles_of(table: pd.DataFrame, given: Mapping[int, str], matches: Sequence[FactorMatch]) -> list[str]:
    """Return a title for each latent, such as "Latent 2 (found): slant (r = +0.93)".

    A name that the user has `given` stands alone. Without one, the title says what the latent does and which
    measurements it follows. A title with any such name also gives the latent's origin.
    """
    has_shape = (table.role == SHAPE).any()
    titles = []
    for i, (role, does, origin) in enumerate(zip(table.role, table.does, table.origin)):
        name = given.get(i) or _describe(does, [match for match in matches if match.latent == i])
        marks = []
        if has_shape or role in (WITHIN, MEASURED):
            marks.append(role)
        if has_shape or name:
            marks.append(origin)
        title = f"Latent {i + 1}"
        if marks:
            title += f" ({', '.join(marks)})"
        titles.append(f"{title}: {name}" if name else title)
    return titles


def _describe(does: str, matches: list[FactorMatch]) -> str:
    """List what a latent does and the measurements that it follows. A word that is both is listed once."""
    phrases = {does: does} if does else {}
    for match in matches:
        phrases[match.factor] = f"{match.factor} ({match.strength})"
    return ", ".join(phrases.values())


def renamed(
    names: Mapping[int, str],
    changes: Mapping[int, str | None],
    defaults: list[str],
    what: str = "latents",
    may_share: bool = False,
) -> dict[int, str]:
    """Return the user's `names`, by index, after these `changes`. An empty name or None takes a name away.

    `defaults` has the name that each latent or kind bears without the user's, and `what` says which of the two they
    are. Names head the columns of a CSV file, so no two may be alike, unless the user's own `may_share` one.
    """
    result = dict(names)
    for index, name in changes.items():
        if index not in range(len(defaults)):
            raise UserError(f"choose among this run's {len(defaults)} {what}")
        result[int(index)] = _valid_name(name)
    all_names = [result.get(index) or default for index, default in enumerate(defaults)]
    for name in result.values():
        allowed = list(result.values()).count(name) if may_share else 1
        if name and all_names.count(name) > allowed:
            raise UserError(f"two {what} would be called {name!r}; choose another name")
    return {index: name for index, name in sorted(result.items()) if name}


def _valid_name(name: str | None) -> str:
    """Return the name without the space around it, or raise `UserError` if it cannot head a column."""
    if name is not None and not isinstance(name, str):
        raise UserError(f"a name must be text, not {name!r}")
    name = (name or "").strip()
    if len(name) > MAX_NAME_LENGTH or any(unicodedata.category(letter) in UNPRINTABLE for letter in name):
        raise UserError(f"a name is one line of at most {MAX_NAME_LENGTH} characters, and {name[:20]!r} is not")
    if is_number(name) or name.lower() in OTHER_COLUMNS:
        raise UserError(f"{name!r} would be misread at the head of a CSV column; choose another name")
    return name
