"""Find damaged items, which are flagged; unusual ones, which are only shown; and near copies."""

import csv
import io
import itertools
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from matplotlib.figure import Figure
from torch import Tensor

from ivae_da.analysis import Basis, counted_latents, on_one_scale, scope_words
from ivae_da.analysis.duplicates import copies_among
from ivae_da.analysis.signals import (
    DAMAGE,
    FLAGGED,
    ODDITIES,
    OF_CROP,
    allowing_for_size,
    image_signals,
    latent_distances,
    outlier_scores,
)
from ivae_da.data.dataset import Dataset, as_float
from ivae_da.data.pixels import unpadded
from ivae_da.data.readers.table import to_number
from ivae_da.data.stored import Items
from ivae_da.errors import UserError, in_prose, require_choice
from ivae_da.figures import canvas
from ivae_da.figures.examples import captioned_figure
from ivae_da.files import csv_bytes, json_bytes, write_bytes
from ivae_da.models.base import Model
from ivae_da.models.using import item_errors
from ivae_da.store import BaseRun
from ivae_da.store.folder import OUTLIERS_FILE
from ivae_da.store.reading import has_own_data

MOST_USUAL = 5000  # of the run's own items, against which other data is judged
SHOWN = 24  # items on a sheet
SCORE_COLUMNS = ("score", "reason", "flagged", "same_as", "unusual")  # of the table, which another scoring may change
DAMAGE_REASONS = [reason.words for reason in DAMAGE]
ALL_REASONS = {reason.words for reason in DAMAGE + ODDITIES}
SHEET_ENDINGS = ("", "-unusual", "-copies")


@dataclass(repr=False)
class Outliers:
    """A score for every item, with the worst first. Print it for the numbers of damaged items, unusual ones and copies.

    Attributes:
        row: Each item's row in the data, shaped (N,).
        score: Its largest deviation in any signal, in robust standard deviations. From 4.5 it is `flagged` as
            damaged, or else `unusual`.
        reason: That signal, in words.
        same_as: The row of the first item of which it is a near copy, or -1.
        data: The items.
        scope: The sentences that say which latents did not count.
        basis: What it was made from.
    """

    row: np.ndarray
    score: np.ndarray
    reason: list[str]
    same_as: np.ndarray
    data: Dataset
    scope: str
    basis: Basis

    file_name = OUTLIERS_FILE

    @property
    def flagged(self) -> np.ndarray:
        """Whether each item (N,) is damaged, and so is left out by `--exclude`."""
        return (self.score >= FLAGGED) & np.isin(self.reason, DAMAGE_REASONS)

    @property
    def unusual(self) -> np.ndarray:
        """Whether each item (N,) stands out although it is whole. It may be of a rare kind, so it is not flagged."""
        return (self.score >= FLAGGED) & ~self.flagged

    def __repr__(self) -> str:
        return f"<Outliers: {self.flagged.sum():,} of {len(self.row):,} flagged>"

    def __str__(self) -> str:
        return f"{self.in_brief} {self.scope}".strip()

    @property
    def in_brief(self) -> str:
        """Three sentences, which count the damaged items, the unusual ones and the copies."""
        damaged = int(self.flagged.sum())
        unusual = int(self.unusual.sum())
        copies = int((self.same_as >= 0).sum())
        if self.data.is_images:
            counts = Counter(np.array(self.reason)[self.flagged]).most_common()
            reasons = f": {in_prose([f'{count:,} {reason}' for reason, count in counts])}" if counts else ""
            first = f"{_so_many_are(damaged, f' of {len(self.row):,} images')} damaged{reasons}."
        else:
            first = f"There are {len(self.row):,} items."
        but_whole = " but whole, and not flagged" if unusual else ""
        a_copy = "near copies of others" if copies > 1 else "a near copy of another"
        return f"{first} {_so_many_are(unusual)} unusual{but_whole}. {_so_many_are(copies)} {a_copy}."

    @property
    def inputs(self) -> dict[str, object]:
        """What the scores were made from, by which a run finds them again."""
        return {"items": self.basis.key}

    def to_bytes(self) -> bytes:
        """Return the content of `outliers.json`."""
        names = ("row", "score", "reason", "same_as", "flagged")
        columns = {name: np.asarray(getattr(self, name)).tolist() for name in names}
        return json_bytes({"basis": vars(self.basis), "scope": self.scope, **columns}, indent=None)

    def figures(self) -> dict[str, Figure]:
        """Return by name a sheet of the damaged items, one of the unusual ones and one of the copies, if there are any.

        Without damage, the first sheet shows the items that come nearest to it.
        """
        sheets = {}
        if self.flagged.any():
            sheets["outliers"] = self._sheet(self.flagged, "Damaged, and flagged")
        elif not self.unusual.all():
            sheets["outliers"] = self._sheet(~self.unusual, "None is damaged. These have the next highest scores")
        if self.unusual.any():
            sheets["outliers-unusual"] = self._sheet(self.unusual, "Unusual but whole, and not flagged")
        if (self.same_as >= 0).any():
            sheets["outliers-copies"] = self._sheet_of_copies()
        return sheets

    def _sheet(self, chosen: np.ndarray, title: str) -> Figure:
        places = np.flatnonzero(chosen)
        captions = [f"{self.score[place]:.1f}: {self.reason[place]}" for place in places[:SHOWN]]
        if self.score[places[0]] >= FLAGGED:
            title += _only_the_first(SHOWN, len(places))
        return self._captioned(self.row[places[:SHOWN]], captions, title)

    def _sheet_of_copies(self) -> Figure:
        places = np.flatnonzero(self.same_as >= 0)
        pairs = np.column_stack([self.same_as, self.row])[places[: SHOWN // 2]]
        title = "Near copies, side by side" + _only_the_first(SHOWN // 2, len(places))
        return self._captioned(pairs.ravel(), ["first", "its copy"] * len(pairs), title, together=2)

    def _captioned(self, rows: np.ndarray, captions: list[str], title: str, together: int = 1) -> Figure:
        names = [self.data.item_name(row) for row in rows.tolist()]
        return captioned_figure(self.data.items(torch.tensor(rows)), names, captions, title, together)

    def save(self, path: str | Path, kind: str = "png") -> list[Path]:
        """Write the table as a CSV file with the sheets beside it, and return their paths. `kind` is png, pdf or svg.

        A table that has been edited, or that is about other items, is never replaced.
        """
        require_choice("picture format", kind, canvas.FORMATS)
        path = Path(path)
        table = csv_bytes(self._columns())
        files = {path: table}
        for name, figure in self.figures().items():
            ending = name.removeprefix("outliers")
            files[path.with_name(f"{path.stem}{ending}.{kind}")] = canvas.render(figure, kind)
        if path.exists() and path.read_bytes() != table:
            _make_way(path, table)
        for file, content in files.items():
            write_bytes(file, content)
        return list(files)

    def _columns(self) -> dict[str, Any]:
        values = {
            "row": self.row,
            "score": np.floor(100 * self.score.astype(float)) / 100,  # rounded down, so that none reaches the limit
            "reason": self.reason,
            "flagged": np.where(self.flagged, "yes", "no").tolist(),
            "same_as": [self._name_of_original(row) for row in self.same_as],
            "unusual": np.where(self.unusual, "yes", "no").tolist(),
        }
        table = self.data.table(torch.tensor(self.row), values)
        return {"row": self.row} | {name: cells for name, cells in table.items() if name != "index"}

    def _name_of_original(self, row: int) -> str:
        if row < 0:
            return ""
        return self.data.file_names[row] if self.data.file_names else str(row)


def _so_many_are(count: int, of_what: str = "") -> str:
    """Return the start of a sentence, as in "None is" or "3 of 60 images are"."""
    number = f"{count:,}" if count else "None"
    return f"{number}{of_what} {'are' if count > 1 else 'is'}"


def _only_the_first(shown: int, count: int) -> str:
    return f" (the first {shown} of {count:,})" if count > shown else ""


def _make_way(path: Path, table: bytes) -> None:
    """Before `table` replaces the one at `path`, refuse to lose any edit, and delete the sheets of the old one."""
    if not _is_unedited(path.read_bytes(), table):
        raise UserError(
            f"{path} has been edited, or is about other items, and would be lost; choose another --out, or delete it"
        )
    for ending, image_format in itertools.product(SHEET_ENDINGS, canvas.FORMATS):
        path.with_name(f"{path.stem}{ending}.{image_format}").unlink(missing_ok=True)


def _is_unedited(old: bytes, new: bytes) -> bool:
    """Return whether a table differs from the new one only as another scoring of the same items would."""
    old_rows = _rows_of(old)
    return _without_scores(old_rows) == _without_scores(_rows_of(new)) and all(map(_is_as_scored, old_rows))


def _rows_of(table: bytes) -> list[dict[str, str]]:
    return list(csv.DictReader(io.StringIO(table.decode("utf-8-sig", "replace"), newline="")))


def _without_scores(rows: list[dict[str, str]]) -> list[str]:
    return sorted(str({name: cell for name, cell in row.items() if name not in SCORE_COLUMNS}) for row in rows)


def _is_as_scored(row: dict[str, str]) -> bool:
    """Return whether a row's `flagged` and `unusual` follow from its score and its reason."""
    stands_out = to_number(row.get("score") or "") >= FLAGGED
    is_damage = row.get("reason") in DAMAGE_REASONS
    flagged = "yes" if stands_out and is_damage else "no"
    unusual = "yes" if stands_out and not is_damage else "no"
    return row.get("reason") in ALL_REASONS and (row.get("flagged"), row.get("unusual")) == (flagged, unusual)


def outliers_of(
    run: BaseRun, data: Dataset, size: bool = True, pose: bool = False, z: Tensor | None = None
) -> Outliers:
    """Score every item of `data` by how far it lies from the usual items, and find the near copies.

    The usual items are the run's own where those are at hand, so that a few new items can be judged too.

    Arguments:
        size: Whether the latents of size count.
        pose: Whether those of position and angle count.
        z: The items' latents (N, n), if they are known already.
    """
    model, rows = run.model, data.rows()
    counted = counted_latents(run, data, size, pose)
    own = _own_data_at_hand(run, data)
    if z is None:
        z = model.latents_of(data)
    signals = _signals(model, data.of_split(), z, data.is_padded)
    if own is None or own is data:
        usual_z, usual = z, signals
    else:
        usual_items = own.subset(own.pick("all", MOST_USUAL))
        usual_z = model.embed(usual_items)
        usual = _signals(model, usual_items, usual_z, own.is_padded)
    if model.is_images:
        signals = allowing_for_size(signals, usual, size)
        usual = allowing_for_size(usual, usual, size)
    usual_points = on_one_scale(counted, usual_z).double().numpy()
    signals["distance"] = latent_distances(on_one_scale(counted, z).double().numpy(), usual_points)
    usual["distance"] = latent_distances(usual_points, usual_points)

    score, reasons = outlier_scores(signals, usual)
    originals = copies_among(model, data, rows, z)
    same_as = np.where(originals < 0, -1, rows.numpy()[originals])
    order = np.argsort(-score, kind="stable")
    return Outliers(
        row=rows.numpy()[order],
        score=score[order],
        reason=[reasons[i] for i in order],
        same_as=same_as[order],
        data=data,
        scope=scope_words(model, data, size, pose),
        basis=Basis.of(data, size=size, pose=pose),
    )


def kept_outliers(run: BaseRun, data: Dataset) -> Outliers | None:
    """Return the run's outliers, if they are of these very items."""

    def parse(stored: dict[str, Any]) -> Outliers:
        row, score, same_as = (np.array(stored[name]) for name in ("row", "score", "same_as"))
        return Outliers(row, score, stored["reason"], same_as, data, stored["scope"], Basis(**stored["basis"]))

    return run.results.get(OUTLIERS_FILE, parse, items=Basis.of(data).key)


def _own_data_at_hand(run: BaseRun, data: Dataset) -> Dataset | None:
    """Return the run's training data, if that takes no download."""
    is_at_hand = run.data is not None or data.fingerprint == run.record.fingerprint or has_own_data(run.record)
    return run.training_data(data) if is_at_hand else None


def _signals(model: Model, items: Items, z: Tensor, is_padded: bool) -> dict[str, np.ndarray]:
    """Return by name the signals (N,) of the images, and the logarithm of each item's error when it is redrawn."""
    signals = {}
    if model.is_images:
        names = image_signals(as_float(items[:1])).keys()
        values = model.in_chunks(lambda chunk: _of_images(as_float(chunk), is_padded), items, threaded=True)
        signals = dict(zip(names, values.T.numpy()))
    errors = item_errors(model, items, z)
    if errors is not None:
        signals["error"] = (errors + 1e-6).log().numpy()
    return signals


def _of_images(images: Tensor, is_padded: bool) -> Tensor:
    """Return the signals (N, signals). Damage is sought without any padding, which is flawless and hides the border."""
    signals = image_signals(images)
    if is_padded:
        crops = [image_signals(unpadded(image)[None]) for image in images]
        signals |= {name: torch.cat([crop[name] for crop in crops]) for name in OF_CROP}
    return torch.stack(list(signals.values()), 1)
