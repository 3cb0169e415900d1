"""Kinds: clusters that repeat between halves of the items, with a valley in the density between every two.

`Kinds` is what a run keeps, and `Sorting` gives the items of some data their kinds. Below those is the clustering:
points are gathered in many small cells, and each method then groups the cells.
"""

import hashlib
import itertools
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import safetensors.torch
import torch
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from scipy.cluster import hierarchy
from torch import Tensor
from torch.nn import functional

from ivae_da.analysis import Basis, mean_picture, scope_words, sharpest
from ivae_da.augment.pose import PLACE, SIZE
from ivae_da.data.dataset import Dataset
from ivae_da.data.limits import chunk_rows, row_budget
from ivae_da.errors import UserError, listed
from ivae_da.figures import canvas
from ivae_da.figures.examples import rows_figure
from ivae_da.files import PICTURE, csv_bytes, write_result
from ivae_da.identify.agreement import accuracy
from ivae_da.identify.pca import k_means, nearest
from ivae_da.models.base import Model
from ivae_da.models.latents import CONTENT, SHAPE, places, renamed
from ivae_da.store import BaseRun

FITTED = 12_000
NEIGHBOURS = 10
MOST_CELLS, CELL_SIZE, CELLS_A_KIND = 300, 10, 3
MOST_CHOSEN, SMALLEST = 30, 10  # kinds that are chosen without a count, and the members of each in a half
REPEATS, VALLEY = 0.85, 0.6
REFITS = 2  # of the Gaussians; more draw the kinds away from the gaps between them
METHODS = ("merged", "spectral")
CLEARLY = 0.05  # by how much more the second method must repeat to be chosen
TRIED = 6000  # items, for the evidence
PATIENCE = 9  # numbers of kinds in a row that fail, after which no larger one is tried
WINDOW = 0.15  # of the way from one kind's centre to the next, to each side
FLOOR = 0.01  # of the points' mean variance, which every kind has in every direction
PARTS, PART_SIZE = 4, 250  # a large kind ends as several Gaussians, which follow its border more closely
TAILS = 15  # Student's degrees of freedom
KINDS_FILE, EARLIER = "kinds.safetensors", "earlier-kinds/"
TABLE_FILES = rf"(kinds(-\d+)?|evidence){PICTURE}|(kinds|evidence)\.csv"
MOST_AXES = 32
GAUSSIANS = ("means", "whiteners", "shares", "owners")
SHAPE_SHARE, ASPECT_SHARE = 1.0, 0.7  # of the content's spread. A shirt and a coat differ by a deformation alone
TYPICAL, BORDERLINE, ON_A_SHEET = 6, 3, 20


@dataclass(kw_only=True)
class Kinds:
    """`matrix` takes delivered latents to the points of `found`. `centres` and `stds` have a row for each kind."""

    found: "Mixture"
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

    def named(self, names: Mapping[int, str | None]) -> "Kinds":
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
    def from_bytes(content: bytes) -> "Kinds":
        tensors: dict[str, Any] = safetensors.torch.load(content)  # which leaves out the header's text
        about = json.loads(json.loads(content[8 : 8 + int.from_bytes(content[:8], "little")])["__metadata__"]["about"])
        found = about.pop("found") | {name: tensors.pop(name) for name in GAUSSIANS}
        found["trials"] = [Trial(*each) for each in found["trials"]]
        about["given_names"] = {int(kind): str(name) for kind, name in about["given_names"].items()}
        return Kinds(found=Mixture(**found), **tensors, **about)

    def __str__(self) -> str:
        found, trial = self.found, self.found.trial
        if found.count == 1 and found.was_given:
            return "One kind, as asked."
        if found.count == 1:
            return "The items form a continuum: no division into kinds both repeats and has gaps between its parts."
        shares = listed([f"{name} {share:.0%}" for name, share in zip(self.names, self.shares)])
        words = f"{found.count} kinds{', as asked' if found.was_given else ''}: {shares}."
        words += f" They were fitted without {len(self.excluded):,} excluded items." if self.excluded else ""
        if trial is None:
            return f"{words} There are too few items to test them."
        words += f" Two halves of the items agree on {trial.repeats:.0%}."
        if trial.valley > VALLEY:
            return f"{words} There is no gap between some of them, so those are slices of a continuum."
        return f"{words} Between the closest two, the density falls to {trial.valley:.0%} or less."

    def figures(self) -> dict[str, Figure]:
        return {"evidence": _evidence_figure(self.found.trials, self.found.count)} if self.found.trials else {}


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
    found = find_kinds((z @ matrix).numpy(), count)
    kinds = found.assign((z @ matrix).numpy())[0]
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


def _points_matrix(model: Model, z: Tensor, terms: tuple[str, ...]) -> Tensor:
    """Delivered latents are in units of change to the picture, and most models' are taken as they are."""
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

    if shape.any():  # in the prior's own axes, where kinds that look alike lie as far apart as any others
        parts = [scaled(in_raw_axes(content), picking(content)), scaled(picking(shape), picking(content), SHAPE_SHARE)]
    elif "decoder" not in model.parts:  # the weak ones are short already
        parts = [picking(content)]
    else:
        parts = [
            picking(content & table.informative if (content & table.informative).any() else content)[:, :MOST_AXES]
        ]
    if {"stretch_x", "stretch_y"} <= set(table.term):  # their ratio is no size
        aspect = in_raw_axes(table.term == "stretch_x") - in_raw_axes(table.term == "stretch_y")
        parts.append(scaled(aspect, parts[0], ASPECT_SHARE))
    return torch.cat([*parts, picking(table.term.isin(terms))], 1)


class Sorting:
    """Each item's `kind`, with its `confidence`."""

    saved_in: Path | None = None

    def __init__(self, model: Model, kinds: Kinds, data: Dataset) -> None:
        self.model, self.kinds, self.data = model, kinds, data
        self.basis = Basis.of(data, count=kinds.found.count, size=kinds.size, pose=kinds.pose)
        self.rows, self.z = data.rows(), model.embed(data.of_split())
        self.kind, self.confidence = kinds.assign(self.z)

    def __str__(self) -> str:
        return f"{self.kinds} {scope_words(self.model, self.data, self.kinds.size, self.kinds.pose)}".strip()

    def sheets(self) -> list[Figure]:
        """A row for each kind that has items: its template, its most typical members, and its least sure ones."""
        sharp, rows, names = sharpest(self.data), [], []
        for kind in np.unique(self.kind):
            members = torch.from_numpy(np.flatnonzero(self.kind == kind))
            typical = members[((self.z[members] - self.kinds.centres[kind]) @ self.kinds.matrix).norm(dim=1).argsort()]
            unsure = members[self.confidence[members.numpy()].argsort(kind="stable")]
            core = typical[: len(typical) // 2 + 1]
            template = mean_picture(self.model, sharp, self.rows[core], self.z[core])
            shown = torch.cat([typical[:TYPICAL], unsure[: min(BORDERLINE, max(0, len(members) - TYPICAL))]])
            rows.append(torch.cat([template[None], sharp.items(self.rows[shown])]))
            names.append(f"{self.kinds.names[kind]} ({len(members) / len(self.z):.0%})")
        columns = ["template", "typical", *[""] * (TYPICAL - 1), "borderline", *[""] * (BORDERLINE - 1)]
        title = "Kinds. A template is a mean of real items" + ", aligned" * bool(self.model.pinned)
        pages = [slice(start, start + ON_A_SHEET) for start in range(0, len(rows), ON_A_SHEET)]
        return [rows_figure(rows[page], names[page], title, columns[: max(map(len, rows[page]))]) for page in pages]

    def figures(self) -> dict[str, Figure]:
        sheets = {f"kinds{f'-{i + 1}' if i else ''}": sheet for i, sheet in enumerate(self.sheets())}
        return sheets | self.kinds.figures()

    def save(self, folder: Path, kind: str = "png") -> list[Path]:
        names, figures = np.array(self.kinds.names), self.figures()
        values = {"kind": self.kind, "kind_name": names[self.kind].tolist(), "kind_confidence": self.confidence}
        tables = {"kinds.csv": csv_bytes(self.data.table(self.rows, values))}
        if "evidence" in figures:
            tables["evidence.csv"] = csv_bytes(canvas.chart_numbers(figures["evidence"]))
        paths = write_result(folder, tables | canvas.rendered(figures, kind), TABLE_FILES)
        self.saved_in = folder.resolve()
        return paths


def _evidence_figure(trials: Sequence["Trial"], chosen: int) -> Figure:
    figure = Figure(figsize=(6, 3.4), layout="constrained")
    axes, (counts, repeats, valleys) = figure.subplots(), np.array(trials).reshape(-1, 3).T
    for values, limit, label in (
        (repeats, REPEATS, "repeats between halves (high is good)"),
        (valleys, VALLEY, "density between the closest two (low is good)"),
    ):
        axes.axhline(limit, linestyle=":", color=axes.plot(counts, values, ".-", label=label)[0].get_color())
    axes.axvline(chosen, color="0.8", zorder=0)
    axes.set(xlabel="number of kinds", ylim=(-0.03, 1.25), title="Evidence for each number of kinds")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    figure.legend(loc="outside lower center", fontsize=9, frameon=False)
    return figure


class Trial(NamedTuple):
    """The evidence for one number of kinds.

    Attributes:
        repeats: The share of items that get the same kind from two halves of the data.
        valley: The density between the two closest kinds over that of the thinner one, at its upper bound.
    """

    kinds: int
    repeats: float
    valley: float

    @property
    def passes(self) -> bool:
        return self.repeats >= REPEATS and self.valley <= VALLEY


@dataclass
class Mixture:
    """Gaussians, each with a mean (G, D), a matrix that whitens it (G, D, D), its share of the items and its kind."""

    means: Tensor
    whiteners: Tensor
    shares: Tensor
    owners: Tensor
    trials: list[Trial] = field(default_factory=list)
    was_given: bool = False

    @staticmethod
    def of(points: np.ndarray, kinds: np.ndarray, most_parts: int = 1) -> "Mixture":
        """A small Gaussian borrows its shape from the others."""
        groups, size = [], points.shape[1]
        owners: list[int] = []
        for owner, kind in enumerate(np.unique(kinds)):
            members = points[kinds == kind]
            wanted = min(most_parts, len(members) // PART_SIZE)
            parts = k_means(members, wanted, tries=1) if wanted > 1 else np.zeros(len(members))
            groups += [torch.from_numpy(members[parts == part]).double() for part in np.unique(parts)]
            owners += [owner] * (len(groups) - len(owners))
        means, counts = torch.stack([group.mean(0) for group in groups]), torch.tensor(list(map(len, groups)))
        scatters = torch.stack([(group - mean).T @ (group - mean) for group, mean in zip(groups, means)])
        floor = FLOOR * max(float(points.var(0).mean()), 1e-20) * torch.eye(size)
        pooled = scatters.sum(0) / len(points) + floor
        covariances = (scatters + size * pooled) / (counts + size)[:, None, None] + floor
        whiteners = torch.linalg.cholesky(covariances).inverse().mT
        return Mixture(means.float(), whiteners.float(), counts / len(points), torch.tensor(owners))

    @property
    def count(self) -> int:
        return int(self.owners.max()) + 1

    @property
    def trial(self) -> Trial | None:
        return next((trial for trial in self.trials if trial.kinds == self.count), None)

    def assign(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each point's likeliest kind, and its probability, which is the confidence."""
        offsets = self.shares.log() + self.whiteners.diagonal(0, 1, 2).log().sum(1)
        kinds, confidence = np.empty(len(points), np.int64), np.empty(len(points), np.float32)
        step = chunk_rows(self.means.shape)
        for start in range(0, len(points), step):  # the memory does not grow with the kinds times the points
            part, x = slice(start, start + step), torch.from_numpy(points[start : start + step]).float()
            distances = ((x - self.means[:, None]) @ self.whiteners).square().sum(2).T
            chances = (offsets - (TAILS + x.shape[1]) / 2 * (distances / TAILS).log1p()).softmax(1)
            best = torch.zeros(len(x), self.count).index_add(1, self.owners, chances).max(1)
            kinds[part], confidence[part] = best.indices.numpy(), best.values.numpy()
        return kinds, confidence.clip(max=1)


def find_kinds(points: np.ndarray, count: int | None = None) -> Mixture:
    """Without a count: the most kinds that pass, or one if no number does. `points` (N, D) are in a random order."""
    points = np.ascontiguousarray(points, np.float32)
    most = min(MOST_CHOSEN, len(points) // (2 * SMALLEST))
    counts = range(2, most + 1) if count is None else [count] if 2 <= count <= len(points) // 8 else []
    trials, methods = _trials(points[:TRIED], counts) if counts and points.std(0).any() else ([], {})
    chosen = count or max((trial.kinds for trial in trials if trial.passes), default=1)
    kinds = (
        np.zeros(len(points), int)
        if chosen == 1
        else Graph(points, CELLS_A_KIND * chosen).kinds(methods.get(chosen, METHODS[0]), chosen)
    )
    found = Mixture.of(points, kinds, PARTS)
    order = np.argsort(-np.bincount(found.assign(points)[0], minlength=found.count), kind="stable")
    return replace(found, owners=torch.from_numpy(order.argsort())[found.owners], trials=trials, was_given=bool(count))


def _trials(points: np.ndarray, counts: Sequence[int]) -> tuple[list[Trial], dict[int, str]]:
    """Each half is clustered alone, and judged on the other half. Also the method that repeats best for each count."""
    first, second = (Graph(points[start::2], CELLS_A_KIND * max(counts)) for start in (0, 1))
    across, trials, methods = nearest(second.points, first.points, 1)[:, 0], [], {}
    for count in counts:
        found = {method: (first.kinds(method, count), second.kinds(method, count)) for method in METHODS}
        repeats = {method: accuracy(ours[across], theirs) for method, (ours, theirs) in found.items()}
        methods[count] = method = METHODS[repeats[METHODS[1]] > repeats[METHODS[0]] + CLEARLY]
        ours = found[method][0]
        trials.append(
            Trial(count, repeats[method], _shallowest_valley(first.points, ours, second.points, ours[across], count))
        )
        if len(trials) > PATIENCE and not any(trial.passes for trial in trials[-PATIENCE:]):
            break
    return trials, methods


def _shallowest_valley(
    fitted: np.ndarray, kinds: np.ndarray, tested: np.ndarray, tested_kinds: np.ndarray, count: int
) -> float:
    """For each kind and its nearest, along the line that tells them apart best; from 0 for a gap to 1 for none."""
    if kinds.max() + 1 < count or np.bincount(tested_kinds, minlength=count).min() < SMALLEST // 2:
        return 1.0
    groups = [fitted[kinds == kind].astype(np.float64) for kind in range(count)]
    means = np.stack([group.mean(0) for group in groups])
    scatters = [(group - mean).T @ (group - mean) for group, mean in zip(groups, means)]
    closest = np.linalg.norm(means[:, None] - means, axis=2).argsort(1)[:, 1:4]
    valleys = []
    for one, two in {tuple(sorted((kind, other))) for kind in range(count) for other in closest[kind]}:
        scatter = scatters[one] + scatters[two]
        line = np.linalg.solve(
            scatter + (0.1 * scatter.trace() / len(scatter) + 1e-20) * np.eye(len(scatter)), means[two] - means[one]
        )
        places = (
            (tested[np.isin(tested_kinds, (one, two))] - means[one])
            @ line
            / max((means[two] - means[one]) @ line, 1e-20)
        )
        counts = (np.abs(places[:, None] - np.linspace(0, 1, 9)) < WINDOW).sum(0)
        low, high = counts[2:-2].min(), min(counts[:2].max(), counts[-2:].max())
        valleys.append((low + 2 * (low + 1) ** 0.5) / max(high, 1))
    return min(1.0, float(max(valleys)))


class Graph:
    """Points in cells, with the number of neighbours that every two cells share."""

    def __init__(self, points: np.ndarray, least_cells: int) -> None:
        self.points = points
        wanted = min(len(points), max(least_cells, min(MOST_CELLS, len(points) // CELL_SIZE)))
        self.cells = np.unique(k_means(points, wanted, tries=1, rough=True), return_inverse=True)[1]
        self.neighbours = nearest(
            points, points, min(len(points), min(NEIGHBOURS, max(2, len(points) // least_cells)) + 1)
        )
        size, ends = self.cells.max() + 1, self.cells[self.neighbours]
        links = np.bincount((self.cells[:, None] * size + ends).ravel(), minlength=size * size).reshape(size, size)
        self.links = (links + links.T).astype(np.float64)

    @cached_property
    def _modes(self) -> np.ndarray:
        root = self.links.sum(1) ** -0.5
        return np.linalg.eigh(root[:, None] * self.links * root)[1][:, ::-1]

    def spectral(self, count: int) -> np.ndarray:
        rows = self._modes[:, :count]
        rows = rows / np.linalg.norm(rows, axis=1, keepdims=True).clip(1e-12)
        return self._smoothed(k_means(rows, min(count, len(rows)), tries=5)[self.cells])

    @cached_property
    def _tree(self) -> np.ndarray:
        """Cells are joined where their neighbours link them most, for their size."""
        sizes = self.links.sum(1)
        closeness = self.links / np.outer(sizes, sizes)
        return hierarchy.average((1 - closeness / closeness.max())[np.triu_indices(len(sizes), 1)])

    def merged(self, count: int) -> np.ndarray:
        if len(self.links) <= count:
            return self.cells
        return self._smoothed(hierarchy.fcluster(self._tree, count, "maxclust")[self.cells])

    def kinds(self, method: str, count: int) -> np.ndarray:
        """Numbered from 0 without gaps."""
        found = np.unique(getattr(self, method)(count), return_inverse=True)[1]
        if found.max() + 1 < count:
            found = np.unique(k_means(self.points, count), return_inverse=True)[1]
        for _ in range(REFITS):
            found = _keeping_all(found, Mixture.of(self.points, found).assign(self.points)[0])
        return self._smoothed(found)

    def _smoothed(self, kinds: np.ndarray) -> np.ndarray:
        """A cell may straddle a border, so each point takes the kind of most of its neighbours."""
        for _ in range(3):
            kinds = _keeping_all(kinds, np.eye(kinds.max() + 1, dtype=np.int8)[kinds[self.neighbours]].sum(1).argmax(1))
        return kinds


def _keeping_all(before: np.ndarray, after: np.ndarray) -> np.ndarray:
    """`after`, except that a kind which would vanish keeps its members."""
    while (is_lost := ~np.isin(before, after)).any():
        after = np.where(is_lost, before, after)
    return after
