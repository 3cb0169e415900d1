"""The items to look at before any other result."""

import csv
import io
import textwrap
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from matplotlib.figure import Figure
from torch import Tensor

from ivae_da.analysis.outliers import FLAGGED, REASONS, image_signals, latent_distances, outlier_scores
from ivae_da.data import Dataset, as_float
from ivae_da.data.readers.table import to_number
from ivae_da.data.stored import Items
from ivae_da.errors import UserError, require_choice
from ivae_da.figures import canvas
from ivae_da.runs.aligning import copies_among
from ivae_da.runs.trained import Trained
from ivae_da.studies.choosing import scope_of
from ivae_da.system.files import csv_bytes, write_bytes

USUAL = 5000
SHOWN, ACROSS = 24, 6
SCORED = ("score", "reason", "flagged", "same_as")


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
        table = self.data.table(
            torch.tensor(self.row),
            {
                "row": self.row,
                "score": np.floor(100 * self.score.astype(float)) / 100,
                "reason": self.reason,
                "flagged": flags,
                "same_as": copies,
            },
        )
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
        return sorted(str({name: cell for name, cell in row.items() if name not in SCORED}) for row in rows)

    reasons = {reason for both in REASONS.values() for reason in both}
    return facts(before) == facts(now) and all(
        row.get("reason") in reasons
        and row.get("flagged") == ("yes" if to_number(row.get("score") or "") >= FLAGGED else "no")
        for row in before
    )


def outliers_of(trained: Trained, data: Dataset, size: bool = True, pose: bool = False) -> Outliers:
    """Other data is held against the run's own where that is at hand, so that a few items can be judged too."""
    scope, model, rows = scope_of(trained, data, size, pose), trained.representation, data.rows()
    own = trained.training_data(data) if has_own_data(trained, data) else None
    z, signals = _signals(trained, data.of_split(), size)
    usual_z, usual = (
        (z, signals) if own is None or own is data else _signals(trained, own.subset(own.pick("all", USUAL)), size)
    )
    for each, latents in ((signals, z), (usual, usual_z)):
        each["distance"] = latent_distances(
            latents[:, scope.latents].double().numpy(), usual_z[:, scope.latents].double().numpy()
        )
    score, reasons = outlier_scores(signals, usual)
    copies, order = copies_among(model, data, rows, z), np.argsort(-score, kind="stable")
    same_as = np.where(copies < 0, -1, rows.numpy()[copies])
    return Outliers(rows.numpy()[order], score[order], [reasons[i] for i in order], same_as[order], data, scope.words)


def has_own_data(trained: Trained, data: Dataset | None = None) -> bool:
    """Whether it can be had without a download."""
    record = trained.record
    is_given = data is not None and data.fingerprint == record.fingerprint
    return (
        is_given
        or trained.data is not None
        or record.data == "sample"
        or bool(record.data and Path(record.data).exists())
    )


def _signals(trained: Trained, items: Items, size: bool) -> tuple[Tensor, dict[str, np.ndarray]]:
    model = trained.representation
    names: list[str] = []

    def measure(chunk: Tensor) -> Tensor:
        found = image_signals(as_float(chunk)) if chunk.ndim == 4 else {}
        found = {name: values for name, values in found.items() if size or name not in ("ink", "extent", "brightness")}
        found["error"] = (trained.item_errors(chunk) + 1e-6).log()
        names[:] = found
        return torch.stack(list(found.values()), 1)

    values = model.in_chunks(measure, items)
    return model.encode(items), dict(zip(names, values.T.numpy()))
