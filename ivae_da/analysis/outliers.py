"""Items that do not belong, and items that are there twice.

A likelihood alone ranks blank and blurred images highest. So several plain signals are each read both ways.
"""

import csv
import io
import json
import textwrap
import warnings
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from matplotlib.figure import Figure
from scipy import special
from torch import Tensor

from ivae_da.analysis import Basis, aligned, counted_latents, on_one_scale, scope_words
from ivae_da.augment.pose import PLACE
from ivae_da.data.copies import (
    COPY_ERROR,
    COPY_SHARE,
    CROWDED,
    aligned_differences,
    coarse_spectra,
    families,
    neighbour_finder,
)
from ivae_da.data.dataset import Dataset, as_float
from ivae_da.data.limits import row_budget
from ivae_da.data.preprocessing import border_level, border_pixels
from ivae_da.data.readers.table import to_number
from ivae_da.data.stored import Items
from ivae_da.errors import CopiesAcrossSplit, UserError, require_choice
from ivae_da.figures import canvas
from ivae_da.files import csv_bytes, json_bytes, write_bytes
from ivae_da.models.base import Model
from ivae_da.models.latents import MEASURED, places
from ivae_da.models.using import item_errors
from ivae_da.store import BaseRun
from ivae_da.store.reading import has_own_data

OUTLIERS_FILE = "outliers.json"
USUAL = COMPARED = 5000
SHOWN, ACROSS = 24, 6
SCORE_COLUMNS = ("score", "reason", "flagged", "same_as")

REASONS = {  # for a signal that is too low, and too high
    "contrast": ("blank or faint", "unusual contrast"),
    "brightness": ("too dark", "too bright or saturated"),
    "sharpness": ("blurred", "noisy"),
    "border": ("", "cut off at the border"),
    "ink": ("little in it", "too much in it, such as two objects"),
    "extent": ("small or cut off", "spread out, such as two objects"),
    "error": ("unusually simple", "unlike what the model can draw"),
    "distance": ("", "far from the others in the latents"),
}
TAIL = 0.1  # a signal's unit on each side reaches from the median to this quantile, which bad items barely move
FLAGGED = 4.5
CANDIDATES = 4


@dataclass(repr=False)
class Outliers:
    """Each array has an entry for every item, the worst first.

    Attributes:
        score: The item's largest deviation in any signal, in robust standard deviations. From 4.5 it is `flagged`.
        same_as: The row of the first item of which it is a near copy, or -1.
    """

    row: np.ndarray
    score: np.ndarray
    reason: list[str]
    same_as: np.ndarray
    data: Dataset
    scope: str
    basis: Basis

    @property
    def flagged(self) -> np.ndarray:
        return self.score >= FLAGGED

    def __repr__(self) -> str:
        return f"<Outliers: {self.flagged.sum():,} of {len(self.row):,} flagged>"

    def __str__(self) -> str:
        counts = Counter(self.reason[: self.flagged.sum()]).most_common()
        reasons = f": {'; '.join(f'{count:,} {reason}' for reason, count in counts)}" if counts else ""
        copies = f"{(self.same_as >= 0).sum():,} are near copies of another."
        return f"{self.flagged.sum():,} of {len(self.row):,} items stand out{reasons}. {copies} {self.scope}".strip()

    def files(self) -> dict[str, bytes]:
        columns = {name: np.asarray(getattr(self, name)).tolist() for name in ("row", "score", "reason", "same_as")}
        return {OUTLIERS_FILE: json_bytes({"basis": vars(self.basis), "scope": self.scope, **columns}, indent=None)}

    def figures(self) -> dict[str, Figure]:
        return {"outliers": self.sheet()}

    def sheet(self) -> Figure:
        rows = self.row[:SHOWN]
        figure = Figure(figsize=(1.45 * ACROSS, 1.9 * -(-len(rows) // ACROSS) + 0.3), layout="constrained")
        for place, (row, tile) in enumerate(zip(rows, canvas.as_tiles(self.data.items(torch.tensor(rows)).numpy()))):
            axes = figure.add_subplot(-(-len(rows) // ACROSS), ACROSS, place + 1, xticks=[], yticks=[])
            axes.imshow(canvas.mosaic(tile[None, None]), interpolation="none")
            canvas.set_title(axes, self.data.item_name(row)[-22:], fontsize=7, most=22)
            axes.set_xlabel(textwrap.fill(f"{self.score[place]:.1f}: {self.reason[place]}", 24), fontsize=7)
        figure.suptitle(f"The worst items, with their scores. From {FLAGGED:g} an item is flagged", fontsize=11)
        return figure

    def save(self, path: str | Path, kind: str = "png") -> list[Path]:
        """Write the table, and beside it the sheet of the worst. A table that has been edited is never replaced."""
        require_choice("picture format", kind, canvas.FORMATS)
        copies = [
            "" if row < 0 else self.data.file_names[row] if self.data.file_names else str(row) for row in self.same_as
        ]
        flags = ["yes" if flagged else "no" for flagged in self.flagged]
        scores = np.floor(100 * self.score.astype(float)) / 100
        values = {"row": self.row} | dict(zip(SCORE_COLUMNS, (scores, self.reason, flags, copies)))
        table = self.data.table(torch.tensor(self.row), values)
        table = {"row": self.row} | {name: cells for name, cells in table.items() if name != "index"}
        path, content, sheet = Path(path), csv_bytes(table), canvas.render(self.sheet(), kind)
        if path.exists() and path.read_bytes() != content:
            if not _is_unedited(path.read_bytes(), content):
                raise UserError(
                    f"{path} has been edited, or is about other items, and would be lost; choose another --out, or "
                    "delete it"
                )
            for other in canvas.FORMATS:  # they show the table that is replaced
                path.with_suffix(f".{other}").unlink(missing_ok=True)
        write_bytes(path, content)
        write_bytes(path.with_suffix(f".{kind}"), sheet)
        return [path, path.with_suffix(f".{kind}")]


def _is_unedited(old: bytes, new: bytes) -> bool:
    """Whether a table differs from the new one only as another scoring of the same items would."""
    before, now = (
        list(csv.DictReader(io.StringIO(each.decode("utf-8-sig", "replace"), newline=""))) for each in (old, new)
    )

    def facts(rows: list[dict[str, str]]) -> list[str]:
        return sorted(str({name: cell for name, cell in row.items() if name not in SCORE_COLUMNS}) for row in rows)

    reasons = {reason for both in REASONS.values() for reason in both}
    return facts(before) == facts(now) and all(
        row.get("reason") in reasons
        and row.get("flagged") == ("yes" if to_number(row.get("score") or "") >= FLAGGED else "no")
        for row in before
    )


def outliers_of(run: BaseRun, data: Dataset, size: bool = True, pose: bool = False) -> Outliers:
    """Other data is held against the run's own where that is at hand, so that a few items can be judged too."""
    model, rows, counted = run.model, data.rows(), counted_latents(run, data, size, pose)
    is_at_hand = run.data is not None or data.fingerprint == run.record.fingerprint or has_own_data(run.record)
    own, (z, signals) = run.training_data(data) if is_at_hand else None, _signals(model, data.of_split(), size)
    usual_z, usual = (
        (z, signals) if own is None or own is data else _signals(model, own.subset(own.pick("all", USUAL)), size)
    )
    for each, latents in ((signals, z), (usual, usual_z)):
        each["distance"] = latent_distances(
            *(on_one_scale(counted, one).double().numpy() for one in (latents, usual_z))
        )
    score, reasons = outlier_scores(signals, usual)
    copies, order = copies_among(model, data, rows, z), np.argsort(-score, kind="stable")
    same_as = np.where(copies < 0, -1, rows.numpy()[copies])
    about = data, scope_words(model, data, size, pose), Basis.of(data, size=size, pose=pose)
    return Outliers(rows.numpy()[order], score[order], [reasons[i] for i in order], same_as[order], *about)


def kept_outliers(run: BaseRun, data: Dataset) -> Outliers | None:
    """If they are of these very items."""

    def parse(content: bytes) -> Outliers:
        stored = json.loads(content)
        row, score, same_as = (np.array(stored[name]) for name in ("row", "score", "same_as"))
        return Outliers(row, score, stored["reason"], same_as, data, stored["scope"], Basis(**stored["basis"]))

    kept = run.kept(OUTLIERS_FILE, parse)
    return kept if kept and kept.basis.key == Basis.of(data).key else None


def _signals(model: Model, items: Items, size: bool) -> tuple[Tensor, dict[str, np.ndarray]]:
    signals = {}
    if model.is_images:
        values = model.in_chunks(lambda chunk: torch.stack(list(image_signals(as_float(chunk)).values()), 1), items)
        named = zip(image_signals(as_float(items[:1])), values.T.numpy())
        signals = {name: each for name, each in named if size or name not in ("ink", "extent", "brightness")}
    if (errors := item_errors(model, items)) is not None:
        signals["error"] = (errors + 1e-6).log().numpy()
    return model.embed(items), signals


def image_signals(images: Tensor) -> dict[str, Tensor]:
    """Each on a scale where a ratio is a difference."""
    grey, flat = images.mean(1), images.flatten(1)
    ink = (grey - border_level(images)[:, None, None]).abs()
    total = ink.sum((1, 2)).clamp_min(1e-6)
    fine = (grey.diff(n=2, dim=1).square().mean((1, 2)) + grey.diff(n=2, dim=2).square().mean((1, 2))) / 2
    spreads = [_variance(ink.sum(axis) / total[:, None]) for axis in (1, 2)]
    return {
        "contrast": (flat.std(1) + 1e-3).log(),
        "brightness": flat.mean(1),
        "sharpness": ((fine + 1e-9) / (grey.flatten(1).var(1) + 1e-9)).log(),
        "border": (border_pixels(ink[:, None]).mean(1) / ink.mean((1, 2)).clamp_min(1e-6) + 0.1).log(),
        "ink": (ink.mean((1, 2)) + 1e-3).log(),
        "extent": (spreads[0] + spreads[1] + 1).log(),
    }


def _variance(profiles: Tensor) -> Tensor:
    """Of the place along a line, under each row's weights."""
    place = torch.arange(profiles.shape[1], dtype=profiles.dtype)
    return (profiles * (place - (profiles @ place)[:, None]).square()).sum(1)


def latent_distances(z: np.ndarray, usual: np.ndarray) -> np.ndarray:
    """The logarithm of the Mahalanobis distance from the usual items."""
    covariance = np.atleast_2d(np.cov(usual.T))
    root = np.linalg.cholesky(
        np.linalg.inv(covariance + (1e-3 * covariance.trace() / len(covariance) + 1e-30) * np.eye(len(covariance)))
    )
    return np.log(np.linalg.norm((z - usual.mean(0)) @ root, axis=1) + 0.1)


def outlier_scores(signals: Mapping[str, np.ndarray], usual: Mapping[str, np.ndarray]) -> tuple[np.ndarray, list[str]]:
    """Each item's largest deviation, in robust standard deviations of the usual items, and what it says."""
    deviations, reasons = [], []
    for name, values in signals.items():
        low, median, high = np.quantile(usual[name], [TAIL, 0.5, 1 - TAIL])
        for side, reach, reason in zip((-1, 1), (median - low, high - median), REASONS[name]):
            if reason:
                least = max((high - low) / 4, 0.01 if name == "brightness" else 0.15 if name == "border" else 0.05)
                deviations.append(side * (values - median) / (max(reach, least) / special.ndtri(1 - TAIL)))
                reasons.append(reason)
    table = np.stack(deviations, 1)
    # What is plain to see comes first: a blank image is also far from the others.
    is_strong = table >= np.maximum(FLAGGED, table.max(1, keepdims=True) / 2)
    fired = np.where(is_strong.any(1), is_strong.argmax(1), table.argmax(1))
    return table.max(1), [reasons[each] for each in fired]


def near_copies(
    spaces: list[np.ndarray], differences: Callable[[np.ndarray, np.ndarray], np.ndarray], start: int = 0
) -> np.ndarray:
    """For each item, the first of its near copies, or -1. Copies are far more alike than other neighbours are.

    Arguments:
        spaces: The items as points (N, D). A neighbour in any of them may be a copy.
        differences: Of the items in two lists of rows, once aligned, as shares of their variance.
        start: Copies are sought only for the items from this one on, which saves time.
    """
    size = len(spaces[0])
    count = min(CANDIDATES + 1, size)
    asked = np.arange(start, size)
    partners = np.hstack([neighbour_finder(points)(asked, count) for points in spaces])
    pairs = np.unique(np.sort(np.column_stack([asked.repeat(partners.shape[1]), partners.ravel()]), axis=1), axis=0)
    first, second = pairs[pairs[:, 0] != pairs[:, 1]].T
    if not len(first):
        return np.full(size, -1)
    found = differences(first, second)
    ends, both = np.concatenate([first, second]), np.tile(found, 2)
    order = np.lexsort((both, ends))
    local = np.full(size, np.inf)
    local[asked] = both[order][np.searchsorted(ends[order], asked) + count - 2]
    usual = np.median(found)
    limit = COPY_SHARE * np.minimum(local[first], local[second]).clip(CROWDED * usual, usual)
    alike = found <= np.minimum(limit, COPY_ERROR) + 1e-6
    family = families(first[alike], second[alike], size)
    earliest = np.unique(family, return_index=True)[1][family]
    return np.where(earliest == np.arange(size), -1, earliest)


def copies_among(model: Model, data: Dataset, rows: Tensor, z: Tensor, start: int = 0) -> np.ndarray:
    """For each of these rows from `start` on, the place among them of its first near copy, or -1."""
    table = model.latents
    spaces = [
        z[:, places(table.in_code & ~table.term.isin(PLACE) & (table.role != MEASURED))],
        *([model.in_chunks(_spectra, data.subset(rows))] if data.is_images else []),
    ]

    def compared(ends: Tensor) -> Tensor:
        items = [data.items(rows[end]) for end in ends]
        if not data.is_images:
            return (items[0] != items[1]).any(1).float()
        found = aligned_differences(*items)
        if "rotate" not in set(table.term):
            return found
        raws = (model.axes.undo(z[end]) for end in ends)
        return found.minimum(aligned_differences(*(aligned(model, *each, PLACE) for each in zip(items, raws))))

    def differences(first: np.ndarray, second: np.ndarray) -> np.ndarray:
        pairs = torch.from_numpy(np.column_stack([first, second]))
        return model.in_chunks(lambda chunk: compared(chunk.T), pairs).numpy()

    return near_copies([points.double().numpy() for points in spaces], differences, start)[start:]


def _spectra(items: Tensor) -> Tensor:
    return coarse_spectra(as_float(items))


def warn_of_copies(model: Model, data: Dataset) -> None:
    """In a split that the user gave, by folders or by groups. Of a large set, only some thousands are compared."""
    if data.keeps_copies_together:
        return
    train, test = model.rows(data, "train", COMPARED), data.pick("test", row_budget(data.shape, COMPARED) // 4)
    rows = torch.cat([train, test])
    first = copies_among(model, data, rows, model.embed(data.subset(rows)), len(train))
    if len(copies := np.flatnonzero((first >= 0) & (first < len(train)))):
        example = f"{data.item_name(int(test[copies[0]]))} and {data.item_name(int(rows[first[copies[0]]]))}"
        warnings.warn(
            f"{len(copies):,} of {len(test):,} held-out items have a near copy among the training ones, such as "
            f"{example}, which flatters the scores; see `ivae-da outliers`, then use --exclude",
            CopiesAcrossSplit,
            stacklevel=4,
        )
