"""Damaged items, which are flagged; unusual ones, which are only shown; and copies."""

import csv
import io
import itertools
import json
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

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
from ivae_da.store.migrations import tells_damage
from ivae_da.store.reading import has_own_data

OUTLIERS_FILE = "outliers.json"
USUAL, SHOWN = 5000, 24
SCORE_COLUMNS = ("score", "reason", "flagged", "same_as", "unusual")
DAMAGED = [each.words for each in DAMAGE]
ENDINGS = "", "-unusual", "-copies"  # of the sheets' names


@dataclass(repr=False)
class Outliers:
    """Each array has an entry for every item, the worst first.

    Attributes:
        score: Its largest deviation in any signal, in robust standard deviations. From 4.5 it is `flagged` as
            damaged, or else `unusual`.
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
        return (self.score >= FLAGGED) & np.isin(self.reason, DAMAGED)

    @property
    def unusual(self) -> np.ndarray:
        return (self.score >= FLAGGED) & ~self.flagged

    def __repr__(self) -> str:
        return f"<Outliers: {self.flagged.sum():,} of {len(self.row):,} flagged>"

    def __str__(self) -> str:
        return f"{self.in_brief} {self.scope}".strip()

    @property
    def in_brief(self) -> str:
        damaged, unusual, copies = (int(each.sum()) for each in (self.flagged, self.unusual, self.same_as >= 0))
        counts = Counter(np.array(self.reason)[self.flagged]).most_common()
        reasons = f": {in_prose([f'{count:,} {reason}' for reason, count in counts])}" if counts else ""
        first = f"{_some(damaged, f' of {len(self.row):,} images')} damaged{reasons}."
        words = [
            first if self.data.is_images else f"There are {len(self.row):,} items.",
            f"{_some(unusual)} unusual{' but whole, and not flagged' * bool(unusual)}.",
            f"{_some(copies)} {'near copies of others' if copies > 1 else 'a near copy of another'}.",
        ]
        return " ".join(words)

    def files(self) -> dict[str, bytes]:
        names = "row", "score", "reason", "same_as", "flagged"
        columns = {name: np.asarray(getattr(self, name)).tolist() for name in names}
        return {OUTLIERS_FILE: json_bytes({"basis": vars(self.basis), "scope": self.scope, **columns}, indent=None)}

    def figures(self) -> dict[str, Figure]:
        """A sheet of each sort that there is. Without damage, "outliers" shows the items that come nearest to it."""
        damaged = self.flagged if self.flagged.any() else ~self.unusual
        title = "Damaged, and flagged" if self.flagged.any() else "None is damaged. These have the next highest scores"
        sheets = {"outliers": self._sheet(damaged, title)} if damaged.any() else {}
        if self.unusual.any():
            sheets["outliers-unusual"] = self._sheet(self.unusual, "Unusual but whole, and not flagged")
        if len(places := np.flatnonzero(self.same_as >= 0)):
            pairs = np.column_stack([self.same_as, self.row])[places[: SHOWN // 2]].ravel()
            title = f"Near copies, side by side{_first(SHOWN // 2, len(places))}"
            sheets["outliers-copies"] = self._captioned(pairs, ["first", "its copy"] * (len(pairs) // 2), title, 2)
        return sheets

    def _sheet(self, chosen: np.ndarray, title: str) -> Figure:
        places = np.flatnonzero(chosen)
        captions = [f"{self.score[place]:.1f}: {self.reason[place]}" for place in places[:SHOWN]]
        title += _first(SHOWN, len(places)) if self.score[places[0]] >= FLAGGED else ""
        return self._captioned(self.row[places[:SHOWN]], captions, title)

    def _captioned(self, rows: np.ndarray, captions: list[str], title: str, together: int = 1) -> Figure:
        names = [self.data.item_name(row) for row in rows.tolist()]
        return captioned_figure(self.data.items(torch.tensor(rows)), names, captions, title, together)

    def save(self, path: str | Path, kind: str = "png") -> list[Path]:
        """Write the table, and beside it the sheets. A table that has been edited is never replaced."""
        require_choice("picture format", kind, canvas.FORMATS)
        copies = [
            "" if row < 0 else self.data.file_names[row] if self.data.file_names else str(row) for row in self.same_as
        ]
        flagged, unusual = (np.where(each, "yes", "no").tolist() for each in (self.flagged, self.unusual))
        scores = np.floor(100 * self.score.astype(float)) / 100
        values = {"row": self.row} | dict(zip(SCORE_COLUMNS, (scores, self.reason, flagged, copies, unusual)))
        table = self.data.table(torch.tensor(self.row), values)
        table = {"row": self.row} | {name: cells for name, cells in table.items() if name != "index"}
        path, content = Path(path), csv_bytes(table)
        sheets = {
            path.with_name(f"{path.stem}{name.removeprefix('outliers')}.{kind}"): canvas.render(figure, kind)
            for name, figure in self.figures().items()
        }
        if path.exists() and path.read_bytes() != content:
            if not _is_unedited(path.read_bytes(), content):
                raise UserError(
                    f"{path} has been edited, or is about other items, and would be lost; choose another --out, or "
                    "delete it"
                )
            for ending, other in itertools.product(ENDINGS, canvas.FORMATS):  # they show the table that is replaced
                path.with_name(f"{path.stem}{ending}.{other}").unlink(missing_ok=True)
        for each, written in {path: content, **sheets}.items():
            write_bytes(each, written)
        return [path, *sheets]


def _some(count: int, of: str = "") -> str:
    return f"{f'{count:,}' if count else 'None'}{of} {'are' if count > 1 else 'is'}"


def _first(shown: int, count: int) -> str:
    return f" (the first {shown} of {count:,})" * (count > shown)


def _is_unedited(old: bytes, new: bytes) -> bool:
    """Whether a table differs from the new one only as another scoring of the same items would."""
    before, now = (
        list(csv.DictReader(io.StringIO(each.decode("utf-8-sig", "replace"), newline=""))) for each in (old, new)
    )

    def facts(rows: list[dict[str, str]]) -> list[str]:
        return sorted(str({name: cell for name, cell in row.items() if name not in SCORE_COLUMNS}) for row in rows)

    def is_as_scored(row: dict[str, str]) -> bool:
        stands_out, is_damage = to_number(row.get("score") or "") >= FLAGGED, row.get("reason") in DAMAGED
        answers = ["yes" if stands_out and is_damage == damage else "no" for damage in (True, False)]
        is_known = row.get("reason") in {each.words for each in DAMAGE + ODDITIES}
        return is_known and [row.get("flagged"), row.get("unusual")] == answers

    return facts(before) == facts(now) and all(map(is_as_scored, before))


def outliers_of(
    run: BaseRun, data: Dataset, size: bool = True, pose: bool = False, z: Tensor | None = None
) -> Outliers:
    """Other data is held against the run's own where that is at hand, so that a few items can be judged too."""
    model, rows, counted = run.model, data.rows(), counted_latents(run, data, size, pose)
    is_at_hand = run.data is not None or data.fingerprint == run.record.fingerprint or has_own_data(run.record)
    own, items = run.training_data(data) if is_at_hand else None, data.of_split()
    usual_z = z = model.latents_of(data) if z is None else z
    usual = signals = _signals(model, items, z, data.is_padded)
    if own is not None and own is not data:
        usual_z = model.embed(items := own.subset(own.pick("all", USUAL)))
        usual = _signals(model, items, usual_z, own.is_padded)
    if model.is_images:
        signals, usual = allowing_for_size(signals, usual, size), allowing_for_size(usual, usual, size)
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

    def parse(content: bytes) -> Outliers | None:
        if not tells_damage(stored := json.loads(content)):
            return None
        row, score, same_as = (np.array(stored[name]) for name in ("row", "score", "same_as"))
        return Outliers(row, score, stored["reason"], same_as, data, stored["scope"], Basis(**stored["basis"]))

    kept = run.kept(OUTLIERS_FILE, parse)
    return kept if kept and kept.basis.key == Basis.of(data).key else None


def _of_images(images: Tensor, is_padded: bool) -> Tensor:
    """Return the signals (N, signals). Damage is sought without any padding, which is flawless and hides the border."""
    signals = image_signals(images)
    if is_padded:
        crops = [image_signals(unpadded(image)[None]) for image in images]
        signals |= {name: torch.cat([crop[name] for crop in crops]) for name in OF_CROP}
    return torch.stack(list(signals.values()), 1)


def _signals(model: Model, items: Items, z: Tensor, is_padded: bool) -> dict[str, np.ndarray]:
    signals = {}
    if model.is_images:
        values = model.in_chunks(lambda chunk: _of_images(as_float(chunk), is_padded), items)
        signals = dict(zip(image_signals(as_float(items[:1])), values.T.numpy()))
    if (errors := item_errors(model, items, z)) is not None:
        signals["error"] = (errors + 1e-6).log().numpy()
    return signals
