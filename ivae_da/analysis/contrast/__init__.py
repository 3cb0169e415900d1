"""What differs between groups of items, or along a dose: the result, as sentences, tables and figures."""

import math
import warnings
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from ivae_da.analysis.contrast import words
from ivae_da.analysis.contrast.comparing import compare
from ivae_da.analysis.contrast.findings import DIRECTION, MANY, Finding
from ivae_da.analysis.contrast.record import DRAWN_EFFECTS, PLOTTED, Compared, differing_groups
from ivae_da.analysis.kinds import kept_kinds
from ivae_da.data.dataset import Dataset
from ivae_da.figures import canvas
from ivae_da.figures.groups import MOST_BARS, Groups, Panel, composed_chart, means_figure, units_chart
from ivae_da.files import PICTURE, csv_bytes, json_bytes, write_result
from ivae_da.store import BaseRun
from ivae_da.store.folder import CONTRAST_FILE
from ivae_da.store.reading import read_as_run

# All that `save` may write.
SAVED_FILES = (
    rf"(findings|effects|units|shares)\.csv|(summary|caption)\.txt|(figure|units|means|drawn|ends-\d+){PICTURE}"
)
MOST_PANELS = 4  # of dots, in the composed figure
PANELS_WITHOUT_FINDINGS = 2
MOST_TITLE_LINES = 2  # a panel that would need more gets no title
FINDING_COLUMNS = ("number", "group", "about", "effect", "low", "high", "unit", "p")
WITHIN_KINDS_COLUMNS = ("effect_within_kinds", "low_within_kinds", "high_within_kinds")


class Contrast(Compared):
    """What differs between groups of items. Print it for the findings in words.

    Attributes:
        findings: What differs. Each has a `group`, what it is `about`, and an `effect` from `low` to `high` in a
            `unit`.
        effects: A record for each latent and each group but the reference.
        shares: A record for each kind's share and each group but the reference.
        p: The p-value of the one test of whether the groups differ at all, or NaN if no test can be made.
        notes: What else to know before believing the findings.
        basis: What it was made from.
    """

    file_name = CONTRAST_FILE

    def __repr__(self) -> str:
        return f"<Contrast by {self.by}: {len({finding.number for finding in self.findings})} findings>"

    def __str__(self) -> str:
        notes = " ".join(self.notes)
        return "\n".join([*self.sentences(), notes] if notes else self.sentences())

    def sentences(self) -> list[str]:
        """Return the findings in words, without the `notes`."""
        return words.sentences(self)

    @property
    def is_brief(self) -> bool:
        """Whether the sentences are few enough to head a report."""
        return len(self.sentences()) <= words.BRIEF

    @property
    def caption(self) -> str:
        """The caption of the composed figure, for a paper."""
        return words.caption(self, self._parts())

    def _parts(self) -> list[str]:
        """Name the parts that the composed figure has."""
        parts = []
        if "kinds" in self.galleries:
            parts.append("kinds")
        if self.unit_shares:
            has_bar_for_each_unit = self.unit is not None and len(self.units["group"]) <= MOST_BARS
            parts.append("shares" if has_bar_for_each_unit else "group shares")
        if self._panels():
            parts.append("dots")
        if self._ends():
            parts.append("ends")
        return parts

    def _panels(self) -> list[Panel]:
        """Return a panel of dots for each amount that was found, or else for each of the leading latents."""
        titles: dict[str, list[str]] = {}
        for finding in self.findings:
            column = self._dotted_column(finding)
            if column:
                group = f"{finding.group}: " if len(self.groups) > 1 else ""
                titles.setdefault(column, []).append(group + words.in_brief(finding))
        if not titles and not (self.findings and self.is_familywise):
            return [Panel(name, "standard deviations", name) for name in self.leading]
        panels = [
            Panel(column, column, "\n".join(lines) if len(lines) <= MOST_TITLE_LINES else "")
            for column, lines in titles.items()
        ]
        return panels[:PLOTTED]

    def _dotted_column(self, finding: Finding) -> str | None:
        """Return the column of `unit_table` that shows a finding as dots, if it gets any."""
        first = next(other for other in self.findings if other.number == finding.number)
        is_further_channel = " " in finding.does and finding is not first
        if is_further_channel:
            return None
        if finding.kind is None:
            return finding.column
        # A single item has a kind, but no share of it to draw.
        return self.share_columns[finding.kind] if self.unit and self.unit_shares else None

    def _ends(self) -> dict[str, list[str]]:
        """Return the names of each direction's two ends, by the direction's column."""
        return {
            finding.column: [f"towards {words.group_name(self, level)}" for level in (self.levels[0], finding.group)]
            for finding in self.findings
            if finding.column in self.galleries
        }

    def figures(self) -> dict[str, Figure]:
        """Return the figures by name.

        "figure" is the composed one, "units" has a dot for each unit, "ends-1" and so on show items from both ends of
        a direction, and "means" has each group's mean picture. If the run has a decoder from `train_decoder`, "drawn"
        shows real items of the reference as they would look with each differing group's average effect.
        """
        panels = self._panels()
        share_columns = self.share_columns if "shares" in self._parts() else []
        drawn = ["unit", "group", "pair", "dose", *share_columns, *(panel.column for panel in panels)]
        table = self.unit_table().filter(dict.fromkeys(drawn))
        needs_column_name = any(words.group_name(self, level) != level for level in self.levels)
        groups = Groups(self.levels, self.by if needs_column_name else "")

        figures = {"figure": self._composed_figure(table, groups, panels)}
        if panels:
            figures["units"] = units_chart(table, groups, panels)
        for number, (column, names) in enumerate(self._ends().items(), 1):
            title = f"Both ends of direction {number}"
            figures[f"ends-{number}"] = canvas.tile_figure(self.galleries[column], names, title)
        if self.pictures is not None:
            figures["means"] = means_figure(self.pictures, self.pictured)
        if DRAWN_EFFECTS in self.galleries:
            names = [f"real: {self.levels[0]}", *(f"drawn: {group}" for group in differing_groups(self.findings))]
            title = "Real items, and drawn with each average effect"
            figures["drawn"] = canvas.tile_figure(self.galleries[DRAWN_EFFECTS], names, title)
        return figures

    def _composed_figure(self, table: pd.DataFrame, groups: Groups, panels: list[Panel]) -> Figure:
        parts = self._parts()
        shares = None
        if "shares" in parts:
            shares = table[["group", *self.share_columns]]
        elif "group shares" in parts:
            shares = 100 * pd.DataFrame(self.group_shares, columns=self.share_columns)
            shares.insert(0, "group", self.levels[: len(shares)])
        shown = panels[: MOST_PANELS if self.findings else PANELS_WITHOUT_FINDINGS]
        first_ends = next(((self.galleries[column], names) for column, names in self._ends().items()), None)
        return composed_chart(table, groups, self.kind_names, self.galleries.get("kinds"), shares, shown, first_ends)

    def save(self, folder: str | Path, kind: str = "png") -> list[Path]:
        """Write the sentences, the tables and the figures to a folder, and return their paths.

        `kind` is png, pdf or svg. The composed figure is always written as a PDF too, whose text stays text.
        """
        texts = {"summary.txt": str(self), "caption.txt": self.caption}
        files = {name: f"{text}\n".encode(errors="replace") for name, text in texts.items()}
        for name, records in (("effects.csv", self.effects), ("shares.csv", self.shares)):
            if records:
                files[name] = csv_bytes(pd.DataFrame(records))
        files["findings.csv"] = csv_bytes(self._findings_table())
        files["units.csv"] = csv_bytes(self.unit_table())
        figures = self.figures()
        files |= canvas.rendered({"figure": figures["figure"]}, "pdf")
        files |= canvas.rendered(figures, kind)
        return write_result(Path(folder), files, SAVED_FILES)

    def _findings_table(self) -> pd.DataFrame:
        """Return a row for each amount that was found. The table has its columns even if there is none."""
        rows = []
        for finding in self.findings:
            if finding.kind is None:
                subject = "; ".join(words.names_of(self, finding.latents))
            else:
                subject = self.kind_names[finding.kind]
            amounts = [getattr(finding, name) for name in FINDING_COLUMNS]
            within_kinds = finding.within_kinds or [math.nan] * len(WITHIN_KINDS_COLUMNS)
            rows.append([*amounts, subject, _measured_on(finding), *within_kinds])
        return pd.DataFrame(rows, columns=[*FINDING_COLUMNS, "of", "measured_on", *WITHIN_KINDS_COLUMNS])

    @property
    def inputs(self) -> dict[str, object]:
        """What the contrast was made from: the checksums of the items and of the kinds."""
        return {"items": self.basis.key if self.basis else None, "kinds": self.kinds}

    def to_bytes(self) -> bytes:
        """Return the content of `contrast.json`."""
        return json_bytes(self.to_dict(), indent=None)


def _measured_on(finding: Finding) -> str:
    if finding.of_image:
        return "image"
    is_plain_amount = bool(finding.does) and finding.about not in (DIRECTION, MANY)
    return "object" if is_plain_amount else ""


def contrast_of(run: BaseRun, data: Dataset, by: str, **asked: Any) -> Contrast:
    """Test what differs between the groups in column `by`. `asked` holds the further arguments of `Run.contrast`."""
    return Contrast(**vars(compare(run, data, by, **asked)))


def kept_contrast(run: BaseRun) -> Contrast | None:
    """Return the run's last contrast as it was made, but under the present names of the latents and the kinds."""
    kept = run.results.get(CONTRAST_FILE, lambda stored: _as_named_now(Contrast.from_dict(stored), run))
    if kept is not None:
        return kept
    question = run.results.contrast_question()
    if question is None:
        return None
    asked, options = question
    try:
        return contrast_of(run, read_as_run(run.record, **options), **asked)
    except (ValueError, KeyError, TypeError) as error:
        warnings.warn(f"the run's last contrast is left out ({error}); make it again", stacklevel=3)
        return None


def _as_named_now(contrast: Contrast, run: BaseRun) -> Contrast:
    """Give a contrast the run's present names. If its kinds have been replaced, it keeps their names and says so."""
    latents = run.latents
    new_names, effects = {}, []
    for effect in contrast.effects:
        index = effect["latent"] - 1
        new_names[effect["name"]] = latents.name[index]
        effects.append(effect | {"name": latents.name[index], "origin": latents.origin[index]})
    unit_means = {new_names[name]: means for name, means in contrast.unit_means.items()}
    contrast = replace(contrast, effects=effects, unit_means=unit_means)
    if not contrast.kind_names:
        return contrast

    kinds = kept_kinds(run)
    if kinds and kinds.digest == contrast.kinds:
        shares = [share | {"name": kinds.names[share["kind"]]} for share in contrast.shares]
        return replace(contrast, shares=shares, kind_names=kinds.names)
    return replace(
        contrast,
        notes=[*contrast.notes, "It was made with kinds that have since been replaced."],
        advice=[*contrast.advice, ("To ask again, with the present kinds:", {})],
    )
