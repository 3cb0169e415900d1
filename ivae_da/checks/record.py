"""The record that `Run.check` returns, and how it is printed. The fields here are the keys of check.json."""

import html
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, asdict, astuple, dataclass, field, replace
from typing import Any

from matplotlib.figure import Figure

from ivae_da.errors import wrapped
from ivae_da.figures.plots import correlations_figure, singular_values_figure
from ivae_da.identify.factors import FactorMatch
from ivae_da.models.latents import CONTENT, FOUND, SHAPE, WITHIN
from ivae_da.models.status import UNTESTED
from ivae_da.models.theorem import NAMES, Condition

# How the keys of a comparison's lines start.
AGAINST = "against_"  # with another run, as in "against_1.strong"
REPEAT = "repeat"  # between the run's two halves, as in "repeat.strong"

TRUTH = "Against the true latents"  # the title of that comparison
DRAWN = "drawn."  # how the keys of the lines on a trained decoder start
COPIES = "copies training images"  # the verdict on a decoder that does so

LEAST_FOLLOWING = 0.5  # of the change that is asked of a latent, which its drawn pictures must show
BLANK = "-"  # a cell without a number


@dataclass
class Line:
    """One row of a check's tables. `key` is stable for programs; `name`, `verdict` and `note` are for people.

    Attributes:
        section: The title of its table.
        value: The model's score. If that is a rank or a count, it is out of `needed`.
        pca: The same score for PCA, as `untrained` is that for the model before training.
        not_told: The same score for a decoder that is not told the learned latents.
        mixed: The same score after a random rotation of the latents, where there is no model to make a baseline from.
        items: How many items were scored.
        interval: The 95% interval of `value` over the choice of those items.
        too_few: Whether there were too few items for a score.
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
    not_told: float | None = None
    mixed: float | None = None
    note: str = ""
    items: int | None = None
    interval: list[float] | None = None
    too_few: bool = False

    @staticmethod
    def scored(key: str, section: str, name: str, verdict: str, scores: Mapping[str, float], **rest: Any) -> "Line":
        """Return a line whose `scores` hold the model's "value", and any baselines by name."""
        return Line(key, section, name, verdict, **{**scores, **rest})

    @staticmethod
    def unscored(key: str, section: str, name: str, items: int, needed: int) -> "Line":
        """Return a line which says that there are only `items` held-out items, where the score needs more."""
        return Line(key, section, name, f"too few held-out items: {items}, where it takes {needed}", too_few=True)

    def against_baseline(self) -> "Line":
        """Return the line with its verdict, which is "above PCA" or "above mixed" only if its whole interval is."""
        name, baseline = ("PCA", self.pca) if self.mixed is None else ("mixed", self.mixed)
        assert self.value is not None and baseline is not None
        if self.value > baseline:
            is_clear = self.interval is not None and self.interval[0] > baseline
            return replace(self, verdict=f"above {name}" if is_clear else f"not clearly above {name}")
        return replace(self, verdict=f"not above {name}")

    def cells(self) -> dict[str, str]:
        """Return the line's numbers as text, by the heading of their column."""
        cells = {
            "model": number(self.value) + ("" if self.needed is None else f" of {self.needed}"),
            "95% interval": " to ".join(map(number, self.interval)) if self.interval else BLANK,
            "items": number(self.items),
            "PCA": number(self.pca),
            "untrained": number(self.untrained),
            "mixed": number(self.mixed),
        }
        return cells | ({"not told": number(self.not_told)} if self.key.startswith(DRAWN) else {})


@dataclass
class Drawing:
    """How well a trained decoder's pictures show one latent. Each control is that decoder when it is not told it.

    Attributes:
        read_back: The correlation between the latent that was asked for, and the one that is read in the picture.
        follows: In a traversal across all the items, the change that is read in the pictures, over the change asked.
    """

    read_back: float
    read_back_control: float
    follows: float
    follows_control: float

    @property
    def is_followed(self) -> bool:
        """Whether a drawn traversal of the latent shows enough of it to be looked at."""
        return self.follows >= LEAST_FOLLOWING


@dataclass
class Latent:
    """What a check says about one latent. `index` and `mixes_with` count from 0, and are shown from 1.

    Attributes:
        spread: Its standard deviation. It is `informative` if that stands clearly above its noise floor.
        information: What it tells about the condition, in nats; None without a prior.
        reproduces: Its mean correlation with other runs; with only those on disjoint data, if there are any.
        recovers: Its correlation with a true latent, if the data has those.
        pinned: The augmentation's parameter that it is trained to measure, if any.
        status: What `models.status.status_of` makes of the evidence.
        mixes_with: The latents from which it could not be told.
        separation: Its least gain in nats against another latent, where that could be tested.
        name: The name that the user gave it.
        role: As in the table of latents, like `origin`.
        does: For a latent of shape or a measurement, what it measures.
        drawing: How well the pictures of a decoder from `train-decoder` show it.
    """

    index: int
    spread: float
    informative: bool
    information: float | None
    reproduces: float | None = None
    recovers: float | None = None
    pinned: str | None = None
    status: str = UNTESTED
    mixes_with: list[int] = field(default_factory=list)
    separation: float | None = None
    name: str | None = None
    role: str = CONTENT
    does: str | None = None
    origin: str = FOUND
    drawing: Drawing | None = None

    @property
    def standing(self) -> str:
        """The status, with the partners of a latent that mixes, as in "mixes with 2, 5"."""
        partners = ", ".join(str(index + 1) for index in self.mixes_with)
        return f"mixes with {partners}" if partners else self.status


@dataclass
class Answers:
    """The answers to three questions: did it train, which latents can be trusted, and what to run next.

    Attributes:
        trained: yes, poorly or no.
        problems: Any of collapse, worse_than_pca, overfitting and unlike_data.
        training: The first answer in words.
        trust: The second answer in words.
        advice: The commands to run next, each with its entry in `reasons`.
    """

    trained: str
    problems: list[str]
    training: str
    trust: str = ""
    advice: list[str] = field(default_factory=list)
    reasons: list[str] = field(default_factory=list)


@dataclass(repr=False)
class Check:
    """All that a check of a run has found. Print it for the answers and the tables. `check[key]` gives one `Line`.

    Attributes:
        conclusion: What follows from the tables, in words.
        data: The name of the data on which the scores were taken, as `fingerprint` is its hash.
        factors: The measurements after which latents are named.
        singular_values: Those behind each rank, for a figure.
        correlations: The matrix of each comparison, for a figure. `true_names` names the true factors in it.
        summary: The three answers, if the check has them.
        disjoint: Whether the latents' `reproduces` comes from runs that share no training rows.
        left_out: How many held-out items were not scored, because the run was trained on them.
        theorem: The answer to each condition of Theorem 1, for a model with a prior.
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
    true_names: list[str] = field(default_factory=list)

    def __getitem__(self, key: str) -> Line:
        return {line.key: line for line in self.lines}[key]

    @property
    def scope(self) -> str:
        """The sentences that say on which items the scores were taken."""
        if not self.data:
            return ""
        text = f"Scores are on the held-out items of {self.data}."
        if self.left_out:
            text += f" {self.left_out:,} others were left out, since the run was trained on them."
        return text

    def name_latents(self, matches: Iterable[FactorMatch]) -> None:
        """Add each match to `factors`, unless its latent has one there already."""
        for match in matches:
            if all(known.latent != match.latent for known in self.factors):
                self.factors.append(match)

    def with_status(self, *statuses: str) -> list[int]:
        """Return the indices of the latents that have one of these statuses."""
        return [latent.index for latent in self.latents if latent.status in statuses]

    @property
    def unfollowed(self) -> list[int]:
        """The indices of the latents that a trained decoder's pictures were found not to follow."""
        return [latent.index for latent in self.latents if latent.drawing and not latent.drawing.is_followed]

    def to_dict(self) -> dict[str, Any]:
        """Return the content of check.json, with the summary first."""
        content = asdict(self)
        summary = content.pop("summary")
        return {"summary": summary, **content}

    @staticmethod
    def from_dict(content: dict[str, Any]) -> "Check":
        """Rebuild a check from what `to_dict` gave."""
        classes = {"lines": Line, "latents": Latent, "factors": FactorMatch, "theorem": Condition}
        typed: dict[str, Any] = {name: [build(**row) for row in content[name]] for name, build in classes.items()}
        typed["summary"] = Answers(**content["summary"]) if content["summary"] else None
        for latent in typed["latents"]:
            latent.drawing = Drawing(**latent.drawing) if latent.drawing else None
        return Check(**(content | typed))

    def figures(self) -> dict[str, Figure]:
        """Draw the singular values and the correlations, where there are any. The keys name the files."""
        figures: dict[str, Figure] = {}
        if self.singular_values:
            figures["singular-values"] = singular_values_figure(self.singular_values)
        if self.correlations:
            figures["correlations"] = correlations_figure(self.correlations, {TRUTH: self.true_names})
        return figures

    def sections(self) -> dict[str, list[Line]]:
        """Return the lines of each table, by its title. The theorem's conditions are told in sentences instead."""
        sections: dict[str, list[Line]] = {}
        for line in self.lines:
            if not (self.theorem and line.key in NAMES):
                sections.setdefault(line.section, []).append(line)
        return sections

    def __repr__(self) -> str:
        counts = Counter(latent.status for latent in self.latents)
        statuses = ", ".join(f"{count} {status}" for status, count in counts.items())
        trained = f"trained: {self.summary.trained}; " if self.summary else ""
        return f"<Check: {trained}{statuses}>"

    def __str__(self) -> str:
        return _paragraphs(self._answers(), self._tables(), wrapped(self.conclusion), *self._tables_of_latents())

    def _repr_html_(self) -> str:
        """Show the answers and the latents in a notebook, with the tables folded away."""
        shown = html.escape(_paragraphs(self._answers(), *self._tables_of_latents()))
        folded = html.escape(_paragraphs(self._tables(), wrapped(self.conclusion)))
        return f"<pre>{shown}</pre><details><summary>All the checks</summary><pre>{folded}</pre></details>"

    def _answers(self) -> str:
        if self.summary is None:
            return ""
        text = ["Did it train?", wrapped(self.summary.training, 2)]
        text += ["Which latents can be trusted?", wrapped(self.summary.trust, 2)]
        text.append("What to run next?")
        for reason, command in zip(self.summary.reasons, self.summary.advice):
            text += [wrapped(reason, 2), f"    {command}"]
        if self.theorem:
            text.append("Do Theorem 1's conditions hold? The answers concern the theory, and change no status.")
            text += [wrapped(str(condition), 2) for condition in self.theorem]
        return "\n".join(text)

    def _tables(self) -> str:
        text = [wrapped(self.scope)]
        for section, lines in self.sections().items():
            rows = [[f"  {line.name}", *line.cells().values(), line.verdict] for line in lines]
            header, *body = aligned([[section, *lines[0].cells(), "verdict"], *rows])
            text += ["", header]
            for row, line in zip(body, lines):
                text.append(row)
                if line.note:
                    text.append(wrapped(line.note, 6))
        return "\n".join(text).lstrip("\n")

    def _tables_of_latents(self) -> list[str]:
        rows = [["Latent in drawn pictures", "read back", "not told", "follows", "not told", ""]]
        for latent in self.latents:
            if latent.drawing:
                mark = "" if latent.drawing.is_followed else "not followed"
                rows.append([f"{latent.index + 1:4}", *(f"{score:.2f}" for score in astuple(latent.drawing)), mark])
        drawn = aligned(rows) if len(rows) > 1 else []
        if self.unfollowed:
            drawn.append("Look at a latent that is not followed with `traverse --real`, or train the decoder further.")
        return [self._latent_table(), "\n".join(drawn)]

    def _latent_table(self) -> str:
        shown = [latent for latent in self.latents if latent.informative or latent.pinned or latent.name]
        if not shown:
            return ""
        by_information = sorted(shown, key=lambda latent: -(latent.information or 0))
        rows = [["Latent and status", "spread", "information (nats)", "its rank", "reproduces", "recovers z", "name"]]
        for latent in shown:
            scores = (
                latent.spread,
                latent.information,
                None if latent.information is None else by_information.index(latent) + 1,
                latent.reproduces if self.disjoint else None,
                latent.recovers,
            )
            rows.append([f"{latent.index + 1:4} {latent.standing}", *map(number, scores), self._names_of(latent)])
        return "\n".join(aligned(rows))

    def _names_of(self, latent: Latent) -> str:
        """List all that a latent is called, followed by its origin."""
        shows_roles = any(other.role in (SHAPE, WITHIN) for other in self.latents)
        follows = {match.latent: f"{match.factor} ({match.strength})" for match in self.factors}
        names = [
            latent.name,
            latent.role if shows_roles else None,
            latent.does,
            f"pinned to {latent.pinned}" if latent.pinned else None,
            follows.get(latent.index),
        ]
        listed = ", ".join(name for name in names if name)
        return f"{listed} ({latent.origin})" if listed else ""


def _paragraphs(*parts: str) -> str:
    return "\n\n".join(part for part in parts if part)


def number(value: float | None) -> str:
    """Format a number for a table: with three decimals, or with three digits if it is very small or large."""
    if value is None:
        return BLANK
    if isinstance(value, int):
        return str(value)
    return f"{value:.3f}" if 0.01 <= abs(value) < 1000 else f"{value:.3g}"


def aligned(rows: Sequence[Sequence[str]]) -> list[str]:
    """Lay out a table whose first row is its header, and return its lines.

    The first and the last column hold words, and those between hold numbers. One without any number is left out.
    """
    names, *numbers, remarks = zip(*rows)
    columns = [[name.ljust(max(map(len, names))) for name in names]]
    for column in numbers:
        if set(column[1:]) != {BLANK}:
            columns.append([cell.rjust(max(map(len, column))) for cell in column])
    return ["  ".join(cells).rstrip() for cells in zip(*columns, remarks)]


def ranges(indices: Sequence[int]) -> str:
    """List latents as people count them, from 1: the indices 0, 1, 4, 5, 6 become "1, 2, 5-7"."""
    stretches: list[list[int]] = []  # of consecutive numbers
    for index in sorted(indices):
        if stretches and stretches[-1][-1] == index:
            stretches[-1].append(index + 1)
        else:
            stretches.append([index + 1])
    parts = []
    for stretch in stretches:
        if len(stretch) < 3:
            parts += [str(shown) for shown in stretch]
        else:
            parts.append(f"{stretch[0]}-{stretch[-1]}")
    return ", ".join(parts)
