"""The record that a check returns, and its text."""

import html
import itertools
import textwrap
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, asdict, dataclass, field, replace
from typing import Any

from matplotlib.figure import Figure

from ivae_da.figures.plots import correlations_figure, singular_values_figure
from ivae_da.identify.factors import FactorMatch
from ivae_da.models.theorem import NAMES, Condition

AGAINST, REPEAT = "against_", "repeat"

WIDTH = 100


@dataclass
class Line:
    """One finding. `key` is stable for programs; `name`, `verdict` and `note` are for people.

    `items` is how many were scored, and `interval` the 95% interval of `value` over the choice of them.
    `too_few` says that there were not enough for a score.
    """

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
    items: int | None = None
    interval: list[float] | None = None
    too_few: bool = False

    @staticmethod
    def scored(key: str, section: str, name: str, verdict: str, scores: Mapping[str, float], **rest: Any) -> "Line":
        """`scores` holds the model's "value", and the baselines by name."""
        return Line(key, section, name, verdict, **{**scores, **rest})

    @staticmethod
    def unscored(key: str, section: str, name: str, items: int, needed: int) -> "Line":
        return Line(key, section, name, f"too few held-out items: {items}, where it takes {needed}", too_few=True)

    def against_pca(self) -> "Line":
        """Return the line with its verdict, which is "above PCA" only if its whole interval is."""
        assert self.value is not None and self.pca is not None
        is_clear = self.interval is not None and self.interval[0] > self.pca
        above = "above PCA" if is_clear else "not clearly above PCA"
        return replace(self, verdict=above if self.value > self.pca else "not above PCA")

    def cells(self) -> dict[str, str]:
        return {
            "model": number(self.value) + ("" if self.needed is None else f" of {self.needed}"),
            "95% interval": " to ".join(map(number, self.interval)) if self.interval else "-",
            "items": number(self.items),
            "PCA": number(self.pca),
            "untrained": number(self.untrained),
        }


@dataclass
class Latent:
    """`index` and `mixes_with` count from 0, and are shown from 1.

    Attributes:
        information: What it tells about the condition, in nats; None without a prior.
        reproduces: Its mean correlation with other runs; with only those on disjoint data, if there are any.
        separation: Its least gain in nats against another latent, where it is one of the prior's own axes.
        name: The one that the user gave it.
        role: As in the table of latents, like `origin`; and `does`, for a latent of shape or a measurement, what it is.
    """

    index: int
    spread: float
    informative: bool
    information: float | None
    reproduces: float | None = None
    recovers: float | None = None
    pinned: str | None = None
    status: str = "untested"
    mixes_with: list[int] = field(default_factory=list)
    separation: float | None = None
    name: str | None = None
    role: str = "content"
    does: str | None = None
    origin: str = "found"

    @property
    def standing(self) -> str:
        partners = ", ".join(str(index + 1) for index in self.mixes_with)
        return f"mixes with {partners}" if partners else self.status


@dataclass
class Answers:
    """Did it train, which latents can be trusted, and what to run next.

    Attributes:
        trained: yes, poorly or no.
        problems: Any of collapse, worse_than_pca, overfitting and unlike_data.
        training: The first answer in words, as `trust` is the second.
        advice: Commands, each with its entry in `reasons`.
    """

    trained: str
    problems: list[str]
    training: str
    trust: str = ""
    advice: list[str] = field(default_factory=list)
    reasons: list[str] = field(default_factory=list)


@dataclass(repr=False)
class Check:
    """Print it for the table. `check[key]` gives one `Line`.

    Attributes:
        data: Names what the scores were taken on.
        left_out: How many of its held-out items were not scored, because the run was trained on them.
        summary: The three answers, if the check has them.
        disjoint: Whether the latents' `reproduces` comes from runs that share no training rows.
        following: The kinds and the reliable latents that only follow a column of the data, in words.
    """

    conclusion: str = ""
    fingerprint: str = ""
    data: str = ""
    lines: list[Line] = field(default_factory=list)
    latents: list[Latent] = field(default_factory=list)
    factors: list[FactorMatch] = field(default_factory=list)
    singular_values: dict[str, list[float]] = field(default_factory=dict)
    correlations: dict[str, list[list[float]]] = field(default_factory=dict)
    summary: Answers | None = None
    disjoint: bool = False
    left_out: int = 0
    theorem: list[Condition] = field(default_factory=list)
    following: str = ""

    def __getitem__(self, key: str) -> Line:
        return {line.key: line for line in self.lines}[key]

    @property
    def scope(self) -> str:
        left_out = (
            f" {self.left_out:,} others were left out, since the run was trained on them." if self.left_out else ""
        )
        return f"Scores are on the held-out items of {self.data}.{left_out}" if self.data else ""

    def name_latents(self, matches: Iterable[FactorMatch]) -> None:
        """A match names its latent, unless that has a name already."""
        for match in matches:
            if all(known.latent != match.latent for known in self.factors):
                self.factors.append(match)

    def with_status(self, *statuses: str) -> list[int]:
        return [latent.index for latent in self.latents if latent.status in statuses]

    def to_dict(self) -> dict[str, Any]:
        content = asdict(self)
        return {"summary": content.pop("summary"), **content}

    @staticmethod
    def from_dict(content: dict[str, Any]) -> "Check":
        records = {"lines": Line, "latents": Latent, "factors": FactorMatch, "theorem": Condition}
        typed: dict[str, Any] = {name: [kind(**row) for row in content[name]] for name, kind in records.items()}
        typed["summary"] = content["summary"] and Answers(**content["summary"])
        return Check(**{**content, **typed})

    def figures(self) -> dict[str, Figure]:
        figures = {"singular-values": singular_values_figure(self.singular_values)} if self.singular_values else {}
        return figures | ({"correlations": correlations_figure(self.correlations)} if self.correlations else {})

    def sections(self) -> dict[str, list[Line]]:
        """The tables. The theorem's conditions are left out of them, since they are told in sentences."""
        lines = [line for line in self.lines if not (self.theorem and line.key in NAMES)]
        return {line.section: [other for other in lines if other.section == line.section] for line in lines}

    def __repr__(self) -> str:
        counts = [f"{count} {status}" for status, count in Counter(each.status for each in self.latents).items()]
        return f"<Check: {f'trained: {self.summary.trained}; ' if self.summary else ''}{', '.join(counts)}>"

    def _repr_html_(self) -> str:
        first, rest = (html.escape("\n\n".join(filter(None, parts))) for parts in self._parts())
        return f"<pre>{first}</pre><details><summary>All the checks</summary><pre>{rest}</pre></details>"

    def __str__(self) -> str:
        (answers, latents), (tables, conclusion) = self._parts()
        return "\n\n".join(filter(None, [answers, tables, conclusion, latents]))

    def _parts(self) -> tuple[tuple[str, str], tuple[str, str]]:
        return (self._answers(), self._latent_table()), (self._tables(), wrapped(self.conclusion))

    def _answers(self) -> str:
        if self.summary is None:
            return ""
        text = ["Did it train?", wrapped(self.summary.training, 2)]
        text += ["Which latents can be trusted?", wrapped(self.summary.trust, 2), "What to run next?"]
        for reason, command in zip(self.summary.reasons, self.summary.advice):
            text += [wrapped(reason, 2), f"    {command}"]
        text += ["Do Theorem 1's conditions hold? They concern the theory, and change no status."] * bool(self.theorem)
        return "\n".join([*text, *(wrapped(str(each), 2) for each in self.theorem)])

    def _tables(self) -> str:
        text = [wrapped(self.scope)]
        for section, lines in self.sections().items():
            rows = [[f"  {line.name}", *line.cells().values(), line.verdict] for line in lines]
            header, *body = aligned([[section, *lines[0].cells(), "verdict"], *rows])
            text += ["", header]
            for row, line in zip(body, lines):
                text += filter(None, [row, wrapped(line.note, 6)])
        return "\n".join(text).lstrip("\n")

    def _latent_table(self) -> str:
        shown = [latent for latent in self.latents if latent.informative or latent.pinned or latent.name]
        ranked = sorted(shown, key=lambda latent: -(latent.information or 0))
        follows = {match.latent: f"{match.factor} ({match.strength})" for match in self.factors}
        rows = [["Latent and status", "spread", "information (nats)", "its rank", "reproduces", "recovers z", "name"]]
        for latent in shown:
            scores = (
                latent.spread,
                latent.information,
                None if latent.information is None else ranked.index(latent) + 1,
                latent.reproduces if self.disjoint else None,
                latent.recovers,
            )
            role = latent.role if any(each.role in ("shape", "within") for each in self.latents) else None
            names = [
                latent.name,
                role,
                latent.does,
                latent.pinned and f"pinned to {latent.pinned}",
                follows.get(latent.index),
            ]
            about = ", ".join(filter(None, names))
            about += f" ({latent.origin})" * bool(about)
            rows.append([f"{latent.index + 1:4} {latent.standing}", *map(number, scores), about])
        return "\n".join(aligned(rows)) if shown else ""


def number(value: float | None) -> str:
    if value is None:
        return "-"
    if isinstance(value, int):
        return str(value)
    return f"{value:.3f}" if 0.01 <= abs(value) < 1000 else f"{value:.3g}"


def wrapped(text: str, indent: int = 0) -> str:
    wrapper = textwrap.TextWrapper(WIDTH, " " * indent, " " * indent, break_on_hyphens=False)
    return "\n".join(map(wrapper.fill, text.splitlines()))


def aligned(rows: Sequence[Sequence[str]]) -> list[str]:
    """Words in the first and the last column, and numbers between. A column without any number is left out."""
    names, *numbers, remarks = zip(*rows)
    columns = [[name.ljust(max(map(len, names))) for name in names]]
    for column in numbers:
        if set(column[1:]) != {"-"}:
            columns.append([cell.rjust(max(map(len, column))) for cell in column])
    return ["  ".join(cells).rstrip() for cells in zip(*columns, remarks)]


def ranges(indices: Sequence[int]) -> str:
    """Latents counted from 0, as people count them: 1, 2, 5-9."""
    parts = []
    for _, run in itertools.groupby(enumerate(sorted(indices)), lambda pair: pair[1] - pair[0]):
        shown = [str(index + 1) for _, index in run]
        parts += shown if len(shown) < 3 else [f"{shown[0]}-{shown[-1]}"]
    return ", ".join(parts)
