"""The table of a comparison: each score's mean and standard deviation over the seeds, in three formats."""

import statistics
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from ivae_da.files import write_bytes

Scores = dict[str, float]  # by the title of the score


@dataclass
class Table:
    """The scores of several models.

    Attributes:
        rows: For each model's name, its scores with each seed. A model lacks the scores that do not apply to it.
    """

    rows: dict[str, list[Scores]]

    @property
    def columns(self) -> list[str]:
        """The titles of all the scores, in the order in which they first occur."""
        return list(dict.fromkeys(title for seeds in self.rows.values() for scores in seeds for title in scores))

    def statistics(self, model: str, column: str) -> tuple[float | None, float | None]:
        """Return a score's mean and standard deviation over a model's seeds. Each is None if the seeds are too few."""
        values = [scores[column] for scores in self.rows[model] if column in scores]
        mean = statistics.mean(values) if values else None
        std = statistics.stdev(values) if len(values) > 1 else None
        return mean, std

    def markdown(self) -> str:
        """Return the table in Markdown."""
        header = ["Model", *self.columns]
        lines = [header, ["---"] * len(header), *self._cells("±")]
        return "".join(f"| {' | '.join(line)} |\n" for line in lines)

    def latex(self) -> str:
        """Return the table in LaTeX. It needs the booktabs package."""
        frame = pd.DataFrame(self._cells(r"$\pm$"), columns=["Model", *self.columns])
        return frame.to_latex(index=False, column_format="l" + "c" * len(self.columns))

    def csv(self) -> str:
        """Return the table as CSV, with a column for each mean and each standard deviation, in full precision."""
        header = ["model", "seeds", *(f"{column} {part}" for column in self.columns for part in ("mean", "std"))]
        rows = [
            [model, len(seeds), *(value for column in self.columns for value in self.statistics(model, column))]
            for model, seeds in self.rows.items()
        ]
        return pd.DataFrame(rows, columns=header).to_csv(index=False)

    def save(self, folder: Path) -> list[Path]:
        """Write the table to a folder in all three formats, and return the files' paths."""
        contents = {
            folder / "table.md": self.markdown(),
            folder / "table.csv": self.csv(),
            folder / "table.tex": self.latex(),
        }
        for path, content in contents.items():
            write_bytes(path, content.encode())
        return list(contents)

    def _cells(self, plus_minus: str) -> list[list[str]]:
        return [[model, *(self._cell(model, column, plus_minus) for column in self.columns)] for model in self.rows]

    def _cell(self, model: str, column: str, plus_minus: str) -> str:
        mean, std = self.statistics(model, column)
        if mean is None:
            return "-"
        if std is None:
            return f"{mean:.3f}"
        return f"{mean:.3f} {plus_minus} {std:.3f}"
