"""The record that a check returns, and its table."""

import textwrap
from collections.abc import Iterable, Mapping
from dataclasses import KW_ONLY, asdict, dataclass, field
from typing import Any

from ivae_da.identify.factors import STRONG, FactorMatch

AGAINST = "against_"


@dataclass
class Line:
    """One finding. `key` is stable for programs; `name`, `verdict` and `note` are for people."""

    key: str
    section: str
    name: str
    verdict: str
    _: KW_ONLY
    value: float | None = None
    needed: int | None = None
    pca: float | None = None
    untrained: float | None = None
    note: str = ""

    @staticmethod
    def scored(key: str, section: str, name: str, verdict: str, scores: Mapping[str, float], note: str = "") -> "Line":
        """`scores` holds the model's "value", and the baselines by name."""
        columns: dict[str, Any] = dict(scores)
        return Line(key, section, name, verdict, note=note, **columns)

    def cells(self) -> list[str]:
        value = _number(self.value) + ("" if self.needed is None else f" of {self.needed}")
        return [self.name, value, _number(self.pca), _number(self.untrained), self.verdict]


@dataclass
class Latent:
    """`index` counts from 0, and is shown from 1. `reproduces` is its mean correlation with the other runs."""

    index: int
    spread: float
    informative: bool
    information: float
    reproduces: float | None = None
    recovers: float | None = None
    pinned: str | None = None


@dataclass
class Check:
    """Print it for the table. `check[key]` gives one `Line`. `data` names what the scores were taken on."""

    conclusion: str = ""
    fingerprint: str = ""
    data: str = ""
    lines: list[Line] = field(default_factory=list)
    latents: list[Latent] = field(default_factory=list)
    factors: list[FactorMatch] = field(default_factory=list)
    singular_values: dict[str, list[float]] = field(default_factory=dict)
    correlations: dict[str, list[list[float]]] = field(default_factory=dict)

    def __getitem__(self, key: str) -> Line:
        return {line.key: line for line in self.lines}[key]

    def name_latents(self, matches: Iterable[FactorMatch]) -> None:
        """A strong match names its latent, unless that has a name already."""
        for match in matches:
            if abs(match.correlation) >= STRONG and all(known.latent != match.latent for known in self.factors):
                self.factors.append(match)

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    @staticmethod
    def from_dict(content: dict[str, Any]) -> "Check":
        records = {"lines": Line, "latents": Latent, "factors": FactorMatch}
        return Check(**{**content, **{name: [kind(**row) for row in content[name]] for name, kind in records.items()}})

    def sections(self) -> dict[str, list[Line]]:
        return {line.section: [other for other in self.lines if other.section == line.section] for line in self.lines}

    def __str__(self) -> str:
        header = ["", "model", "PCA", "untrained", "verdict"]
        rows = [header, *(line.cells() for line in self.lines)]
        widths = [max(len(row[i]) for row in rows) for i in range(4)]
        widths[0] = max(widths[0], *(len(section) - 2 for section in self.sections()))

        def aligned(cells: list[str], indent: str) -> str:
            numbers = "  ".join(cell.rjust(width) for cell, width in zip(cells[1:4], widths[1:]))
            return f"{(indent + cells[0]).ljust(widths[0] + 2)}  {numbers}  {cells[4]}"

        text = ["", f"Scores are on the held-out items of {self.data}."] if self.data else []
        for section, lines in self.sections().items():
            text += ["", aligned([section, *header[1:]], "")]
            for line in lines:
                text += [
                    aligned(line.cells(), "  "),
                    *textwrap.wrap(line.note, 100, initial_indent=" " * 6, subsequent_indent=" " * 6),
                ]
        return "\n".join([*text[1:], "", *self._latent_table(), "", *textwrap.wrap(self.conclusion, 100)])

    def _latent_table(self) -> list[str]:
        shown = [latent for latent in self.latents if latent.informative]
        ranked = sorted(shown, key=lambda latent: -latent.information)
        names = {match.latent: f"{match.factor} ({match.correlation:+.2f})" for match in self.factors}
        rows = [
            [
                "Informative latent",
                "spread",
                "information (nats)",
                "its rank",
                "reproduces",
                "recovers z",
                "follows",
            ]
        ]
        for latent in shown:
            scores = map(
                _number,
                (
                    latent.spread,
                    latent.information,
                    ranked.index(latent) + 1,
                    latent.reproduces,
                    latent.recovers,
                ),
            )
            rows.append(
                [
                    str(latent.index + 1),
                    *scores,
                    ", ".join(filter(None, [latent.pinned and f"pinned to {latent.pinned}", names.get(latent.index)])),
                ]
            )
        return [
            "  ".join(cell.rjust(len(title)) for cell, title in zip(row[:-1], rows[0])) + f"  {row[-1]}".rstrip()
            for row in rows
        ]


def _number(value: float | None) -> str:
    if value is None:
        return "-"
    if isinstance(value, int):
        return str(value)
    return f"{value:.3f}" if 0.01 <= abs(value) < 1000 else f"{value:.3g}"
