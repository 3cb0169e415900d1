"""What differs between groups of items, or along a dose: the result, as sentences, tables and figures."""

import json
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
from ivae_da.analysis.contrast.record import PLOTTED, Compared
from ivae_da.analysis.kinds import kept_kinds
from ivae_da.data.dataset import Dataset
from ivae_da.figures import canvas
from ivae_da.figures.groups import MOST_BARS, Groups, Panel, composed_chart, means_figure, units_chart
from ivae_da.files import PICTURE, csv_bytes, json_bytes, write_result
from ivae_da.store import BaseRun
from ivae_da.store.migrations import contrast_to_remake, migrate_contrast
from ivae_da.store.reading import read_as_run

CONTRAST_FILE = "contrast.json"
FILES = rf"(findings|effects|units|shares)\.csv|(summary|caption)\.txt|(figure|units|means|ends-\d+){PICTURE}"
MOST_PANELS = 4
TOLD = ("number", "group", "about", "effect", "low", "high", "unit", "p")
WITHIN_KINDS = ("effect_within_kinds", "low_within_kinds", "high_within_kinds")


class Contrast(Compared):
    """Print it for the findings in words."""

    def __repr__(self) -> str:
        return f"<Contrast by {self.by}: {len({each.number for each in self.findings})} findings>"

    def __str__(self) -> str:
        return "\n".join([*self.sentences(), *filter(None, [" ".join(self.notes)])])

    def sentences(self) -> list[str]:
        return words.sentences(self)

    @property
    def is_brief(self) -> bool:
        return len(self.sentences()) <= words.BRIEF

    @property
    def caption(self) -> str:
        """Of the composed figure."""
        return words.caption(self, self._parts())

    def _parts(self) -> list[str]:
        has_bars = self.unit is not None and len(self.units["group"]) <= MOST_BARS
        parts = {
            "kinds": "kinds" in self.galleries,
            "shares" if has_bars else "group shares": self.unit_shares,
            "dots": self._panels(),
            "ends": self._ends(),
        }
        return [name for name, is_there in parts.items() if is_there]

    def _panels(self) -> list[Panel]:
        """One for each amount that was found; or else for the leading latents. An item's kind makes no dot."""
        titles: dict[str, list[str]] = {}
        for finding in self.findings:
            is_further_channel = " " in finding.does and finding is not self._first_of(finding)
            if not is_further_channel and (finding.kind is None or (self.unit and self.unit_shares)):
                column = finding.column if finding.kind is None else self.share_columns[finding.kind]
                group = f"{finding.group}: " * (len(self.groups) > 1)
                titles.setdefault(column, []).append(group + words.in_brief(finding))
        panels = [Panel(name, name, "\n".join(lines * (len(lines) <= 2))) for name, lines in titles.items() if name]
        leading = [Panel(name, "standard deviations", name) for name in self.leading]
        return panels[:PLOTTED] if panels or (self.findings and self.is_familywise) else leading

    def _first_of(self, finding: Finding) -> Finding:
        return next(each for each in self.findings if each.number == finding.number)

    def _ends(self) -> dict[str, list[str]]:
        """The names of each direction's two ends."""
        directed = [each for each in self.findings if each.column in self.galleries]
        return {
            each.column: [f"towards {words.called(self, level)}" for level in (self.levels[0], each.group)]
            for each in directed
        }

    def figures(self) -> dict[str, Figure]:
        panels, parts, ends = self._panels(), self._parts(), self._ends()
        drawn = ["group", "pair", "dose", *self.share_columns * ("shares" in parts), *(each.column for each in panels)]
        table = self.unit_table().filter(dict.fromkeys(drawn))
        groups = Groups(self.levels, self.by * any(words.called(self, each) != each for each in self.levels))
        by_group = pd.DataFrame(self.group_shares, columns=self.share_columns) * 100
        shares = table if "shares" in parts else by_group.assign(group=self.levels[: len(by_group)])
        figures: dict[str, Figure] = {
            "figure": composed_chart(
                table,
                groups,
                self.kind_names,
                self.galleries.get("kinds"),
                shares[["group", *self.share_columns]] if self.unit_shares else None,
                panels[: MOST_PANELS if self.findings else 2],
                next(((self.galleries[column], names) for column, names in ends.items()), None),
            )
        }
        figures |= {"units": units_chart(table, groups, panels)} if panels else {}
        for number, (column, names) in enumerate(ends.items(), 1):
            figures[f"ends-{number}"] = canvas.tile_figure(
                self.galleries[column], names, f"Both ends of direction {number}"
            )
        return figures | ({} if self.pictures is None else {"means": means_figure(self.pictures, self.pictured)})

    def save(self, folder: str | Path, kind: str = "png") -> list[Path]:
        """Write the sentences, the tables and the figures. The composed one is also a PDF, whose text stays text."""
        tables = {"effects": self.effects, "shares": self.shares}
        frames = {name: pd.DataFrame(records) for name, records in tables.items() if records}
        frames["findings"] = self._findings_table()
        texts = {"summary.txt": self, "caption.txt": self.caption}
        files = {name: f"{text}\n".encode(errors="replace") for name, text in texts.items()}
        files |= {f"{name}.csv": csv_bytes(table) for name, table in (frames | {"units": self.unit_table()}).items()}
        figures = self.figures()
        files |= canvas.rendered({"figure": figures["figure"]}, "pdf") | canvas.rendered(figures, kind)
        return write_result(Path(folder), files, FILES)

    def _findings_table(self) -> pd.DataFrame:
        """Return a row for each amount, and the columns even if there is none."""
        rows = []
        for each in self.findings:
            of = "; ".join(words.names_of(self, each.latents)) if each.kind is None else self.kind_names[each.kind]
            measured_on = (
                "image" if each.of_image else "object" if each.does and each.about not in (DIRECTION, MANY) else ""
            )
            within_kinds = each.within_kinds or [math.nan] * 3
            rows.append([*(getattr(each, name) for name in TOLD), of, measured_on, *within_kinds])
        return pd.DataFrame(rows, columns=[*TOLD, "of", "measured_on", *WITHIN_KINDS])

    def files(self) -> dict[str, bytes]:
        return {CONTRAST_FILE: json_bytes(self.to_dict(), indent=None)}

    def as_named_now(self, run: BaseRun) -> "Contrast":
        """The same result under the run's present names. It says so if the run's kinds are others by now."""
        now, kinds = run.latents, kept_kinds(run)
        names = {each["name"]: now.name[each["latent"] - 1] for each in self.effects}
        renamed = replace(
            self,
            effects=[
                each | {"name": names[each["name"]], "origin": now.origin[each["latent"] - 1]} for each in self.effects
            ],
            unit_means={names[name]: means for name, means in self.unit_means.items()},
        )
        if not self.kind_names:
            return renamed
        if kinds and kinds.digest == self.kinds:
            shares = [each | {"name": kinds.names[each["kind"]]} for each in self.shares]
            return replace(renamed, shares=shares, kind_names=kinds.names)
        stale = "It was made with kinds that have since been replaced."
        return replace(
            renamed, notes=[*self.notes, stale], advice=[*self.advice, ("To ask again, with the present kinds:", {})]
        )


def contrast_of(run: BaseRun, data: Dataset, by: str, **asked: Any) -> Contrast:
    return Contrast(**vars(compare(run, data, by, **asked)))


def kept_contrast(run: BaseRun) -> Contrast | None:
    if (content := run.kept(CONTRAST_FILE, lambda content: dict(json.loads(content)))) is None:
        return None
    try:
        if (remade := contrast_to_remake(content, run.record, run.place)) is None:
            return Contrast.from_dict(migrate_contrast(content)).as_named_now(run)
        return contrast_of(run, read_as_run(run.record, **remade[1]), **remade[0])
    except (ValueError, KeyError, TypeError) as error:
        warnings.warn(f"the run's last contrast is left out ({error}); make it again", stacklevel=3)
        return None
