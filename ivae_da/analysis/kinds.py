"""A run's kinds. `Kinds` is what it keeps, and `Sorting` gives the items of some data their kinds."""

import hashlib
import itertools
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import safetensors.torch
import torch
from matplotlib.figure import Figure
from scipy.cluster import hierarchy
from torch import Tensor
from torch.nn import functional

from ivae_da.analysis import Basis, as_typical, mean_picture, scope_words, sharpest
from ivae_da.analysis.following import what_follows
from ivae_da.augment.pose import PLACE, SIZE
from ivae_da.data.copies import without_copies
from ivae_da.data.dataset import Dataset
from ivae_da.data.limits import row_budget
from ivae_da.errors import UserError, in_prose
from ivae_da.figures import canvas
from ivae_da.figures.examples import rows_figure, tree_figure
from ivae_da.figures.plots import evidence_chart
from ivae_da.files import PICTURE, csv_bytes, write_result
from ivae_da.identify.clustering import REPEATS, VALLEY, Mixture, Origin, Trial, find_kinds
from ivae_da.models.base import Model
from ivae_da.models.choosing import FEW_OUTLINES
from ivae_da.models.latents import CONTENT, MEASURED, SHAPE, places, renamed
from ivae_da.store import BaseRun

FITTED = 12_000
KINDS_FILE, EARLIER = "kinds.safetensors", "earlier-kinds/"
TABLE_FILES = rf"(kinds(-\d+)?|evidence|tree){PICTURE}|(kinds|evidence|tree)\.csv"
MOST_AXES = 32
GAUSSIANS = ("means", "whiteners", "shares", "owners", "calibration")
SHAPE_SHARE, ASPECT_SHARE = 1.0, 0.7  # of the content's spread. A shirt and a coat differ by a deformation alone
OVERALL = {  # the terms of a policy that recolour a whole image
    **dict.fromkeys(("stain", "hue", "saturation", "grayscale"), "colour"),
    **dict.fromkeys(("brightness", "contrast"), "brightness"),
}
TYPICAL, BORDERLINE, ON_A_SHEET, ON_A_TREE = 6, 3, 20, 60


@dataclass(kw_only=True)
class Kinds:
    """`matrix` takes delivered latents to the points of `found`. `centres` and `stds` have a row for each kind."""

    found: Mixture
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

    @property
    def has_gaps(self) -> bool:
        """Whether the kinds were shown to lie apart, and so are no slices of a continuum."""
        return self.found.trial is not None and self.found.trial.valley <= VALLEY

    def named(self, names: Mapping[int, str | None]) -> "Kinds":
        defaults = replace(self, given_names={}).names
        return replace(self, given_names=renamed(self.given_names, names, defaults, "kinds"))

    def has_left_out(self, data: Dataset) -> bool:
        """Whether they were fitted without just those items that this data excludes."""
        return set(data.excluded_names()) == set(self.excluded) & set(map(data.item_name, range(len(data))))

    @property
    def names(self) -> list[str]:
        return [self.given_names.get(kind, f"kind {kind}") for kind in range(self.found.count)]

    @property
    def tree(self) -> np.ndarray:
        """From fine to coarse, as SciPy's linkage: Ward's merging of the kinds' centres, each with the same weight."""
        return hierarchy.ward((self.centres @ self.matrix).double().numpy())

    def assign(self, z: Tensor) -> tuple[np.ndarray, np.ndarray]:
        return self.found.assign((z @ self.matrix).numpy())

    def to_bytes(self) -> bytes:
        tensors = {name: value.contiguous() for name, value in vars(self).items() if isinstance(value, Tensor)}
        tensors |= {name: each.contiguous() for name in GAUSSIANS if (each := getattr(self.found, name)) is not None}
        about = {name: getattr(self, name) for name in ("shares", "size", "pose", "given_names", "excluded")}
        about["found"] = {name: getattr(self.found, name) for name in ("trials", "was_given")}
        return safetensors.torch.save(tensors, {"about": json.dumps(about)})

    @staticmethod
    def from_bytes(content: bytes) -> "Kinds":
        tensors: dict[str, Any] = safetensors.torch.load(content)  # which leaves out the header's text
        about = json.loads(json.loads(content[8 : 8 + int.from_bytes(content[:8], "little")])["__metadata__"]["about"])
        found = about.pop("found") | {name: tensors.pop(name) for name in GAUSSIANS if name in tensors}
        found["trials"] = [Trial(*each) for each in found["trials"]]
        about["given_names"] = {int(kind): str(name) for kind, name in about["given_names"].items()}
        return Kinds(found=Mixture(**found), **tensors, **about)

    def __str__(self) -> str:
        return f"{self.in_brief(self.shares)} {self.evidence}".strip()

    def in_brief(self, shares: Sequence[float]) -> str:
        if (count := self.found.count) == 1:
            return "One kind, as asked." if self.found.was_given else "The items form a continuum, with no clear kinds."
        each = in_prose([f"{name} ({share:.0%})" for name, share in zip(self.names, shares)])
        return f"There are {count} kinds{', as asked' * self.found.was_given}: {each}."

    @property
    def evidence(self) -> str:
        found, trial = self.found, self.found.trial
        if found.count == 1:
            return "" if found.was_given else "No division of them both repeats and has gaps between its parts."
        words = f"They were fitted without {len(self.excluded):,} excluded items. " * bool(self.excluded)
        if trial is None:
            return f"{words}There are too few items to test them."
        words += f"Found twice, in separate halves of the items, they agree on {trial.repeats:.0%}."
        if trial.valley > VALLEY:
            return f"{words} There is no gap between some of them, so those are slices of a continuum."
        words += " There are gaps between them."
        if finer := [each.kinds for each in found.trials if each.kinds > found.count and each.repeats >= REPEATS]:
            words += f" A division into {max(finer)} repeats too, but has no gaps between some of its parts."
        return words

    def figures(self) -> dict[str, Figure]:
        return {"evidence": evidence_chart(self.found.trials, self.found.count)} if self.found.trials else {}


def kept_kinds(run: BaseRun) -> Kinds | None:
    return run.kept(KINDS_FILE, Kinds.from_bytes)


def earlier_kinds(run: BaseRun, back: int) -> Kinds:
    """Those from before the last `back` replacements."""
    names = sorted(name for name in run.files if name.startswith(EARLIER))
    earlier = [kinds for name in names if (kinds := run.kept(name, Kinds.from_bytes))]
    if not 1 <= back <= len(earlier):
        raise UserError(f"this run has {len(earlier)} earlier sets of kinds, so none is {back} back")
    return earlier[-back]


def kinds_files(run: BaseRun, kinds: Kinds) -> dict[str, bytes]:
    """What keeping these would write. Any that they replace join the earlier ones."""
    old, files = kept_kinds(run), {KINDS_FILE: kinds.to_bytes()}
    if old is None or old.digest == kinds.digest:
        return {} if old and old.to_bytes() == files[KINDS_FILE] else files
    names = (f"{EARLIER}{number:04}.safetensors" for number in itertools.count(1))
    free = next(name for name in names if name not in run.files and not (run.folder and (run.place / name).exists()))
    return {free: old.to_bytes()} | files


def kinds_of(
    run: BaseRun,
    known: Dataset | None = None,
    count: int | None = None,
    size: bool | None = None,
    pose: bool | None = None,
) -> Kinds:
    """The kept ones, unless others are asked for. New ones are fitted on the run's own data.

    Other exclusions ask for new kinds too, but by themselves they never replace kinds that have names.
    """
    old, is_own = kept_kinds(run), known is not None and run.is_own(known)
    excludes = known is not None and is_own and known.options.exclude != run.record.options.exclude
    if old and count in (None, old.found.count) and size in (None, old.size) and pose in (None, old.pose):
        is_protected = old.given_names and (count, size, pose) == (None, None, None)
        if known is None or not excludes or is_protected or old.has_left_out(known):
            return old
    own = known if excludes else run.training_data(known) or (known if is_own else None)
    if own is None:
        raise UserError("kinds are fitted on the run's own data, which was not found; give that with --data")
    data = run.pairs(own).data
    if count is not None and not 1 <= count <= (most := len(data.train) // 2):
        raise UserError(f"the count must be from 1 to {most:,}, half of the training items, not {count}")
    if (size or pose) and not run.model.pinned:
        raise UserError("--size and --pose need pinned latents; train with --model shape")
    if old:
        count = old.found.count if count is None and old.found.was_given else count
        size, pose = old.size if size is None else size, old.pose if pose is None else pose
    return fit_kinds(run.model, data, count, bool(size), bool(pose))


def fit_kinds(model: Model, data: Dataset, count: int | None, size: bool = False, pose: bool = False) -> Kinds:
    """On the training rows. Of the pinned latents, only `size` and position and angle (`pose`) can count."""
    rows = data.pick("train", row_budget([len(model.axes.order)], FITTED))
    z = model.embed(data.subset(rows))
    matrix = _points_matrix(model, z, (SIZE if size else ()) + (PLACE if pose else ()))
    distinct = _distinct(model, data, rows, count)
    points, origin = (z @ matrix).numpy(), None
    if (lengths := model.content_lengths(data.subset(rows[distinct]))) is not None:
        measurements = z[:, model.raw_columns(MEASURED)].abs().clamp_min(1e-6).log().numpy()
        origin = Origin(points[distinct] * lengths.numpy()[:, None], measurements[distinct])
    found = find_kinds(points[distinct], count, origin).largest_first(points)
    kinds = found.assign(points)[0]
    groups = [z[kinds == kind] if (kinds == kind).any() else z for kind in range(found.count)]
    return Kinds(
        found=found,
        matrix=matrix,
        centres=torch.stack([group.mean(0) for group in groups]),
        stds=torch.stack([(group if len(group) > 2 else z).std(0) for group in groups]),
        shares=(np.bincount(kinds, minlength=found.count) / len(z)).tolist(),
        size=size,
        pose=pose,
        excluded=data.excluded_names(),
    )


def _distinct(model: Model, data: Dataset, rows: Tensor, count: int | None) -> np.ndarray:
    """Return the places among `rows` that are no copies, since a copy would make two halves agree on anything.

    A model that is trained may be meant to tell shifted images apart, so there only exact copies count.
    """
    every = np.arange(len(rows))
    distinct = without_copies(data.subset(rows), near=model.merges_near_copies) if data.is_images else every
    return distinct if len(distinct) >= (count or 1) else every


def _points_matrix(model: Model, z: Tensor, terms: tuple[str, ...]) -> Tensor:
    """Delivered latents are in units of change to the picture, and most models' are taken as they are."""
    if model.summary.kind_directions is not None:
        return model.summary.kind_directions
    table = model.latents
    content, shape = (table.role == CONTENT) & table.in_code, table.role == SHAPE
    content = content if content.any() else table.in_code  # a VAE may find that everything varies within a thing

    def picking(chosen: pd.Series) -> Tensor:
        return functional.one_hot(torch.tensor(places(chosen), dtype=torch.long), len(chosen)).T.float()

    def in_raw_axes(chosen: pd.Series) -> Tensor:
        return model.axes.matrix.inverse()[model.axes.order][:, sorted(table.raw[chosen])]

    def scaled(matrix: Tensor, like: Tensor, share: float = 1.0) -> Tensor:
        ours, theirs = ((z @ each).var(0).sum().sqrt().clamp_min(1e-9) for each in (matrix, like))
        return matrix * share * theirs / ours

    # Among few outlines the content has learned little, and must not be given the weight of the aspect and the shear.
    is_plain = shape.any() and model.settings.recipe == "masks" and len(z) < FEW_OUTLINES
    if is_plain:
        parts = [picking(content | shape | table.term.str.startswith("shear"))]
    elif shape.any():  # in the prior's own axes, where kinds that look alike lie as far apart as any others
        parts = [scaled(in_raw_axes(content), picking(content)), scaled(picking(shape), picking(content), SHAPE_SHARE)]
    elif "decoder" not in model.parts:  # its own axes give distances their meaning, and keep weak latents short
        parts = [in_raw_axes(content)]
    else:
        parts = [
            picking(content & table.informative if (content & table.informative).any() else content)[:, :MOST_AXES]
        ]
    if {"stretch_x", "stretch_y"} <= set(table.term):  # their ratio is no size
        wide, tall = table.term == "stretch_x", table.term == "stretch_y"
        aspect = in_raw_axes(wide) - in_raw_axes(tall)
        parts.append((picking(wide) - picking(tall)) / 2**0.5 if is_plain else scaled(aspect, parts[0], ASPECT_SHARE))
    return torch.cat([*parts, picking(table.term.isin(terms))], 1)


def kinds_following(kinds: Kinds, kind: np.ndarray, data: Dataset, rows: Tensor) -> str:
    """Say which kinds only follow a column of the data. `kind` is that of each of the `rows`."""

    def named(places: list[int]) -> str:
        return "the kinds" if len(places) == kinds.found.count else in_prose([kinds.names[place] for place in places])

    return what_follows(np.eye(kinds.found.count)[kind], data, rows.numpy(), named)


def left_out(model: Model) -> str:
    """Say what the views have taken out of the latents in which kinds are found."""
    varied = dict.fromkeys(words for term, words in OVERALL.items() if term in model.policy.parameters)
    if not varied:
        return ""
    return (
        f"The views vary the overall {in_prose(list(varied))}, so items that differ only in that are one kind; "
        "a --policy without those terms keeps them apart."
    )


class Sorting:
    """Each item's `kind`, with its `confidence`."""

    saved_in: Path | None = None

    def __init__(self, model: Model, kinds: Kinds, data: Dataset, z: Tensor | None = None) -> None:
        self.model, self.kinds, self.data = model, kinds, data
        self.basis = Basis.of(data, count=kinds.found.count, size=kinds.size, pose=kinds.pose)
        self.rows, self.z = data.rows(), model.embed(data.of_split()) if z is None else z
        self.kind, self._chances = kinds.assign(self.z)

    @cached_property
    def confidence(self) -> np.ndarray:
        """The chance that a fit on other items gives each the same kind. With templates, it must get the right one."""
        if self.kinds.found.count > 1:
            return self._chances * self.model.sureness(self.data.of_split()).numpy()
        return self._chances

    def __str__(self) -> str:
        scope = scope_words(self.model, self.data, self.kinds.size, self.kinds.pose)
        words = (
            self.kinds.in_brief(self.shares.tolist()),
            self.kinds.evidence,
            self.followed,
            left_out(self.model),
            scope,
        )
        return " ".join(filter(None, words))

    @property
    def followed(self) -> str:
        return kinds_following(self.kinds, self.kind, self.data, self.rows)

    @cached_property
    def sharp(self) -> Dataset:
        return sharpest(self.data)

    @property
    def shares(self) -> np.ndarray:
        return np.bincount(self.kind, minlength=self.kinds.found.count) / len(self.kind)

    def gallery(self, most: int | None = None) -> list[Tensor]:
        """A row for each kind: its template, its most typical members, and its least sure ones. It may have none."""
        return list(map(self._row, range(self.kinds.found.count)[:most]))

    def _row(self, kind: int) -> Tensor:
        if not len(members := torch.from_numpy(np.flatnonzero(self.kind == kind))):
            return self.sharp.items(self.rows[:1])[:0]
        typical = members[((self.z[members] - self.kinds.centres[kind]) @ self.kinds.matrix).norm(dim=1).argsort()]
        unsure = members[self.confidence[members.numpy()].argsort(kind="stable")]
        core = typical[: len(typical) // 2 + 1]
        raw = as_typical(self.model, self.z[core], self.z[members].mean(0, True))
        shown = torch.cat([typical[:TYPICAL], unsure[: min(BORDERLINE, max(0, len(members) - TYPICAL))]])
        template = mean_picture(self.model, self.sharp, self.rows[core], raw)
        return torch.cat([template[None], self.sharp.items(self.rows[shown])])

    def sheets(self) -> list[Figure]:
        labels = [f"{name} ({share:.0%})" for name, share in zip(self.kinds.names, self.shares)]
        rows, names = zip(*((row, label) for row, label in zip(self.gallery(), labels) if len(row)))
        columns = ["template", "typical", *[""] * (TYPICAL - 1), "borderline", *[""] * (BORDERLINE - 1)]
        title = "Kinds. A template is a mean of real items" + ", aligned" * bool(self.model.pinned)
        pages = [slice(start, start + ON_A_SHEET) for start in range(0, len(rows), ON_A_SHEET)]
        return [
            rows_figure([*rows[page]], [*names[page]], title, columns[: max(map(len, rows[page]))]) for page in pages
        ]

    def figures(self) -> dict[str, Figure]:
        sheets = {f"kinds{f'-{i + 1}' if i else ''}": sheet for i, sheet in enumerate(self.sheets())}
        return sheets | self.trees() | self.kinds.figures()

    def trees(self) -> dict[str, Figure]:
        """Of three kinds or more, each with its most typical item."""
        if not 3 <= self.kinds.found.count <= ON_A_TREE:
            return {}
        points, centres = self.z @ self.kinds.matrix, self.kinds.centres @ self.kinds.matrix
        typical = self.data.items(self.rows[torch.cdist(centres, points).argmin(1)])
        return {"tree": tree_figure(self.kinds.tree, self.kinds.names, self.shares, typical)}

    def save(self, folder: Path, kind: str = "png") -> list[Path]:
        names, figures = np.array(self.kinds.names), self.figures()
        values = {"kind": self.kind, "kind_name": names[self.kind].tolist(), "kind_confidence": self.confidence}
        tables = {"kinds.csv": csv_bytes(self.data.table(self.rows, values))}
        if isinstance(evidence := figures.get("evidence"), canvas.Chart):
            tables["evidence.csv"] = csv_bytes(evidence.table)
        if self.kinds.found.count > 2:
            counts = range(2, self.kinds.found.count)
            levels = {f"of_{count}": hierarchy.cut_tree(self.kinds.tree, count)[:, 0] for count in counts}
            tables["tree.csv"] = csv_bytes({"kind": range(len(names)), "kind_name": names.tolist(), **levels})
        paths = write_result(folder, tables | canvas.rendered(figures, kind), TABLE_FILES)
        self.saved_in = folder.resolve()
        return paths
