"""The table of a comparison: each score's mean and standard deviation over the seeds, in three formats."""

import re
import statistics
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd

from ivae_da.figures import canvas
from ivae_da.figures.grids import Grid, grids_animation, grids_figure
from ivae_da.files import csv_bytes, write_result

Scores = dict[str, float]  # by the title of the score

FULL_RANK = "full rank"  # the score that is the denominator of the ranks
RANKS = ("variability rank", "tangent rank")
# The scores that lead the table, in this order. Any others follow.
LEADING = (
    *("steps", "ELBO", "log-likelihood", *RANKS, FULL_RANK, "MCC between seeds", "MCC with truth"),
    *("MIG", "DCI", "FactorVAE score", "SAP", "rank MCC"),
)
DECIMALS = {"steps": 0, "ELBO": 1, "log-likelihood": 1, **dict.fromkeys(RANKS, 0)}  # any other score has 3
LOWER_IS_BETTER = ("error over PCA's",)
NO_DIRECTION = ("steps", "moves")
MOST_GRIDS = 32  # in the figure that has them side by side

LATEX_SIGNS = {
    **{sign: f"\\{sign}" for sign in "&%$#_{}"},
    **{"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"},
    **{"<": r"\textless{}", ">": r"\textgreater{}", "±": r"$\pm$", "↑": r"$\uparrow$", "↓": r"$\downarrow$"},
}


@dataclass
class Row:
    """One model with one combination of settings.

    Attributes:
        model: As `--model` spells it, followed by any variant, as in "vae, untrained".
        name: The same for a reader, as in "iVAE, untrained".
        varied: The value of each varied setting that the model has.
        seeds: Its scores with each seed. It lacks those that do not apply to it.
        grid: The traversals of the first seed, if the model draws images.
    """

    model: str
    name: str
    varied: dict[str, Any]
    seeds: list[Scores]
    grid: Grid | None = None

    def statistics(self, column: str) -> tuple[float | None, float | None]:
        """Return a score's mean and standard deviation over the seeds. Each is None if the seeds are too few."""
        values = [scores[column] for scores in self.seeds if column in scores]
        mean = statistics.fmean(values) if values else None
        return mean, float(pd.Series(values).std()) if len(values) > 1 else None

    def cell(self, column: str) -> str:
        """Return a score as text, such as "0.300 ± 0.141", or for a rank "12 ± 1 / 48"."""
        mean, std = self.statistics(column)
        if mean is None:
            return "-"
        shown = [mean] if std is None or (std == 0 and column in DECIMALS) else [mean, std]
        text = " ± ".join(f"{value:.{DECIMALS.get(column, 3)}f}" for value in shown)
        return f"{text} / {self.seeds[0][FULL_RANK]}" if column in RANKS else text

    @property
    def title(self) -> str:
        """Its name with its varied settings."""
        return ", ".join([self.name, *(f"{setting} {_as_text(value)}" for setting, value in self.varied.items())])


@dataclass(repr=False)
class Table:
    """The scores of several models. Print it for Markdown.

    Attributes:
        rows: One for each model and combination of settings, and for each control.
        about: The sentence with which the caption starts, on the data and the budget.
    """

    rows: list[Row]
    about: str = ""
    varied: list[str] = field(init=False)
    columns: list[str] = field(init=False)

    def __post_init__(self) -> None:
        self.varied = list(dict.fromkeys(setting for row in self.rows for setting in row.varied))
        titles = dict.fromkeys(title for row in self.rows for scores in row.seeds for title in scores)
        self.columns = list(dict.fromkeys([*(title for title in LEADING if title in titles), *titles]))

    def __repr__(self) -> str:
        return f"<Table: {len(self.rows)} rows, {len(self.columns)} scores>"

    def __str__(self) -> str:
        return self.markdown()

    def _repr_markdown_(self) -> str:
        return self.markdown()

    @property
    def caption(self) -> str:
        """What a reader needs in order to understand the table."""
        sentences = [self.about]
        seeds = max(len(row.seeds) for row in self.rows)
        if seeds > 1:
            sentences.append(f"Cells give the mean ± the standard deviation over up to {seeds} seeds.")
        else:
            sentences.append("Each row is one seed, so small differences mean little.")
        sentences.append("Arrows point in the better direction.")
        if {"ELBO", "log-likelihood"} & set(self.columns):
            sentences.append("Likelihoods are of clean items, in nats for each item.")
        if FULL_RANK in self.columns:
            sentences.append("Ranks are those of the prior's parameters, over the rank that the theorem needs.")
        if any(row.name.endswith("untrained") for row in self.rows):
            sentences.append("An untrained row has the model's first weights, in axes that are fitted in the same way.")
        return " ".join(filter(None, sentences))

    def frame(self) -> pd.DataFrame:
        """Return the table with a column for each mean and each standard deviation, in full precision."""
        records = []
        for row in self.rows:
            record = {"model": row.model, "name": row.name, **{name: row.varied.get(name) for name in self.varied}}
            record["seeds"] = len(row.seeds)
            for column in self.columns:
                record[f"{column} mean"], record[f"{column} std"] = row.statistics(column)
            records.append(record)
        return pd.DataFrame(records)

    def markdown(self) -> str:
        """Return the table in Markdown, with its caption below."""
        header, *body = ([_in_markdown(cell) for cell in line] for line in self._cells())
        lines = [header, ["---"] * len(header), *body]
        return "".join(f"| {' | '.join(line)} |\n" for line in lines) + f"\n{_in_markdown(self.caption)}\n"

    def latex(self) -> str:
        """Return the table in LaTeX, scaled to the width of the text. It needs the packages booktabs and adjustbox."""
        header, *body = ([_in_latex(cell) for cell in line] for line in self._cells())
        words = 1 + len(self.varied)
        alignment = "l" * words + "c" * (len(header) - words)
        tabular = pd.DataFrame(body, columns=header).to_latex(index=False, column_format=alignment)
        return (
            f"\\begin{{table}}\n\\centering\n\\caption{{{_in_latex(self.caption)}}}\n"
            f"\\begin{{adjustbox}}{{max width=\\linewidth}}\n{tabular}\\end{{adjustbox}}\n\\end{{table}}\n"
        )

    def save(self, folder: str | Path) -> list[Path]:
        """Write the table in all three formats, and the grids as PNG, PDF and GIF. Return the files' paths."""
        contents = {
            "table.md": self.markdown().encode(),
            "table.csv": csv_bytes(self.frame()),
            "table.tex": self.latex().encode(),
        }
        grids = {row.title: row.grid for row in self.rows if row.grid}
        grids = dict(list(grids.items())[:MOST_GRIDS])
        if grids:
            figure = grids_figure(grids)
            contents |= {f"grids.{suffix}": canvas.render(figure, suffix) for suffix in ("png", "pdf")}
        if len({grid.tiles.shape[1:] for grid in grids.values()}) == 1:
            contents["grids.gif"] = grids_animation(grids)
        return write_result(Path(folder), contents, r"table\.(md|csv|tex)|grids\.(png|pdf|gif)")

    def _cells(self) -> list[list[str]]:
        """Return the header, and then each row, as plain text."""
        columns = [column for column in self.columns if column != FULL_RANK and column not in self.varied]
        lines = [["Model", *(name.replace("_", " ") for name in self.varied), *map(_with_arrow, columns)]]
        for row in self.rows:
            settings = [_as_text(row.varied.get(name)) for name in self.varied]
            lines.append([row.name, *settings, *map(row.cell, columns)])
        return lines


def _with_arrow(column: str) -> str:
    if column in NO_DIRECTION:
        return column
    return f"{column} {'↓' if column in LOWER_IS_BETTER else '↑'}"


def _as_text(value: Any) -> str:
    if value is None:
        return "-"
    return f"{value:g}" if isinstance(value, float) else str(value)


def _in_markdown(text: str) -> str:
    """Escape what would end a cell, or be read as markup. A policy may hold |, and a file's name anything."""
    return re.sub(r"[\\|*<`\[]", r"\\\g<0>", " ".join(text.split()))


def _in_latex(text: str) -> str:
    return text.translate(str.maketrans(LATEX_SIGNS))
