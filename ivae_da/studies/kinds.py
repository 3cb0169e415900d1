"""The kinds of a run, with the items of some data assigned to them."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from matplotlib.figure import Figure

from ivae_da.analysis.kinds import VALLEY
from ivae_da.data import Dataset
from ivae_da.data.readers.columns import listed
from ivae_da.errors import UserError
from ivae_da.figures import canvas
from ivae_da.figures.examples import rows_figure
from ivae_da.figures.findings import evidence_figure
from ivae_da.runs.aligning import mean_picture, sharpest
from ivae_da.runs.kinds import FILES, RunKinds, fit_kinds
from ivae_da.runs.trained import Trained
from ivae_da.studies.choosing import scope_words
from ivae_da.system.files import csv_bytes
from ivae_da.system.results import write_result

TYPICAL, BORDERLINE = 6, 3
ON_A_SHEET = 20


def kinds_of(
    trained: Trained,
    known: Dataset | None = None,
    count: int | None = None,
    size: bool | None = None,
    pose: bool | None = None,
) -> RunKinds:
    """The stored ones, unless others are asked for. New ones are fitted on the run's own data, and not yet kept.

    Other exclusions ask for new kinds too, but by themselves they never replace kinds that have names.
    """
    old, is_own = trained.kinds, known is not None and trained.is_own(known)
    excludes = known is not None and is_own and known.options.exclude != trained.record.options.exclude
    if old and count in (None, old.found.count) and size in (None, old.size) and pose in (None, old.pose):
        is_protected = old.given_names and (count, size, pose) == (None, None, None)
        if known is None or not excludes or is_protected or old.has_left_out(known):
            return old
    own = known if excludes else trained.training_data(known) or (known if is_own else None)
    if own is None:
        raise UserError("kinds are fitted on the run's own data, which was not found; give that with --data")
    data = trained.pairs(own).data
    if count is not None and not 1 <= count <= len(data.train) // 2:
        raise UserError(
            f"the count must be from 1 to {len(data.train) // 2:,}, half of the training items, not {count}"
        )
    if (size or pose) and not trained.representation.pinned:
        raise UserError("--size and --pose need pinned latents; train with --model shape")
    if old and count is None and old.found.was_given:
        count = old.found.count
    size, pose = (
        bool(old and getattr(old, name)) if given is None else given for name, given in (("size", size), ("pose", pose))
    )
    kinds = fit_kinds(trained.representation, trained.summary, data, count, size, pose)
    return replace(kinds, excluded=own.excluded_names())


def kinds_in_words(kinds: RunKinds) -> str:
    found, trial = kinds.found, kinds.found.trial
    if found.count == 1:
        return (
            "One kind, as asked."
            if found.was_given
            else "The items form a continuum: no division into kinds both repeats and has gaps between its parts."
        )
    shares = listed([f"{name} {share:.0%}" for name, share in zip(kinds.names, kinds.shares)])
    words = f"{found.count} kinds{', as asked' if found.was_given else ''}: {shares}."
    words += f" They were fitted without {len(kinds.excluded):,} excluded items." if kinds.excluded else ""
    if trial is None:
        return f"{words} There are too few items to test them."
    words += f" Two halves of the items agree on {trial.repeats:.0%}."
    if trial.valley > VALLEY:
        return f"{words} There is no gap between some of them, so those are slices of a continuum."
    return f"{words} Between the closest two, the density falls to {trial.valley:.0%} or less."


@dataclass(repr=False)
class KindsStudy:
    trained: Trained
    kinds: RunKinds
    data: Dataset

    def __post_init__(self) -> None:
        self.rows, self.z = self.data.rows(), self.trained.representation.encode(self.data.of_split())
        self.kind, self.confidence = self.kinds.assign(self.z)

    def __str__(self) -> str:
        scope = scope_words(self.trained, self.data, self.kinds.size, self.kinds.pose)
        return f"{kinds_in_words(self.kinds)} {scope}".strip()

    def sheets(self) -> list[Figure]:
        """A row for each kind that has items: its template, its most typical members, and its least sure ones."""
        sharp, rows, names = sharpest(self.data), [], []
        for kind in np.unique(self.kind):
            members = torch.from_numpy(np.flatnonzero(self.kind == kind))
            distances = ((self.z[members] - self.kinds.centres[kind]) @ self.kinds.matrix).norm(dim=1)
            typical, unsure = (
                members[distances.argsort()],
                members[self.confidence[members.numpy()].argsort(kind="stable")],
            )
            core = typical[: len(typical) // 2 + 1]
            template = (
                sharp.items(self.rows[core]).mean(0)
                if not sharp.is_images
                else mean_picture(self.trained.representation, sharp, self.rows[core], self.z[core])
            )
            shown = torch.cat([typical[:TYPICAL], unsure[: min(BORDERLINE, max(0, len(members) - TYPICAL))]])
            rows.append(torch.cat([template[None], sharp.items(self.rows[shown])]))
            names.append(f"{self.kinds.names[kind]} ({len(members) / len(self.z):.0%})")
        columns = ["template", "typical", *[""] * (TYPICAL - 1), "borderline", *[""] * (BORDERLINE - 1)]
        title = "Kinds. A template is a mean of real items" + (
            ", aligned" if self.trained.representation.pinned else ""
        )
        pages = [slice(start, start + ON_A_SHEET) for start in range(0, len(rows), ON_A_SHEET)]
        return [rows_figure(rows[page], names[page], title, columns[: max(map(len, rows[page]))]) for page in pages]

    def save(self, folder: Path, kind: str = "png") -> list[Path]:
        found, names = self.kinds.found, np.array(self.kinds.names)
        values = {"kind": self.kind, "kind_name": names[self.kind].tolist(), "kind_confidence": self.confidence}
        figures = {f"kinds{f'-{i + 1}' if i else ''}": sheet for i, sheet in enumerate(self.sheets())}
        tables = {"kinds.csv": csv_bytes(self.data.table(self.rows, values))}
        if found.trials:
            figures["evidence"] = evidence_figure(found.trials, found.count)
            tables["evidence.csv"] = csv_bytes(canvas.chart_numbers(figures["evidence"]))
        return write_result(folder, tables | canvas.rendered(figures, kind), FILES)
