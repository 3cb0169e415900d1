"""The table of a comparison: each score's mean and standard deviation over the seeds."""

import statistics
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from ivae_da.comparison.scores import Scores
from ivae_da.system.files import write_bytes


@dataclass
class Table:
    """`rows` holds each model's scores, one set for each seed."""

    rows: dict[str, list[Scores]]

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys(name for runs in self.rows.values() for scores in runs for name in scores))

    def statistics(self, model: str, column: str) -> tuple[float | None, float | None]:
        values = [scores[column] for scores in self.rows[model] if column in scores]
        return statistics.mean(values) if values else None, statistics.stdev(values) if len(values) > 1 else None

    def _cells(self, plus_minus: str) -> list[list[str]]:
        def cell(mean: float | None, std: float | None) -> str:
            return "-" if mean is None else f"{mean:.3f}" + ("" if std is None else f" {plus_minus} {std:.3f}")

        return [[model, *(cell(*self.statistics(model, column)) for column in self.columns)] for model in self.rows]

    def markdown(self) -> str:
        lines = [["Model", *self.columns], ["---"] * (1 + len(self.columns)), *self._cells("±")]
        return "".join(f"| {' | '.join(line)} |\n" for line in lines)

    def latex(self) -> str:
        """It needs the booktabs package."""
        frame = pd.DataFrame(self._cells(r"$\pm$"), columns=["Model", *self.columns])
        return frame.to_latex(index=False, column_format="l" + "c" * len(self.columns))

    def csv(self) -> str:
        header = ["model", "seeds", *(f"{column} {part}" for column in self.columns for part in ("mean", "std"))]
        rows = [
            [model, len(runs), *(value for column in self.columns for value in self.statistics(model, column))]
            for model, runs in self.rows.items()
        ]
        return pd.DataFrame(rows, columns=header).to_csv(index=False)

    def save(self, folder: Path) -> list[Path]:
        contents = {
            folder / "table.md": self.markdown(),
            folder / "table.csv": self.csv(),
            folder / "table.tex": self.latex(),
        }
        for path, content in contents.items():
            write_bytes(path, content.encode())
        return list(contents)
