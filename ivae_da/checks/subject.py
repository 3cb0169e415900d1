"""What every check takes and returns: an `Inquiry` about a `Subject`, and a `Result` with its `Evidence`."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from ivae_da.checks.record import Answers, Check, Drawing, Latent, Line
from ivae_da.data.dataset import Dataset
from ivae_da.identify.factors import FactorMatch
from ivae_da.identify.pca import PCA, baseline_pca
from ivae_da.models.base import Model
from ivae_da.models.latent_model import needs
from ivae_da.models.latents import TOP
from ivae_da.models.ranks import informative_in_prior_axes
from ivae_da.models.status import Pinning
from ivae_da.models.theorem import Condition
from ivae_da.store import BaseRun, training_hashes

MAX_LISTED = 64  # the most latents that a check lists or compares
BASELINE_STEPS = 300  # the untrained model's axes are fitted like those of a run of at most this many steps

# Latents (N, n) of the same items, keyed as a line's columns are: "value" for the model, then "pca" and "untrained".
Codes = dict[str, Tensor]


class Subject:
    """A run that is being checked on some data, with its two baselines: PCA and the untrained model.

    Attributes:
        pairs: The pairs of the data that is being checked, read as this run reads it. `data` is their data set.
        training: The data that the run was trained on; None if it cannot be found.
        fitted_on: The pairs to which the baselines are fitted: those of `training` if it was found, or else `pairs`.
    """

    def __init__(self, run: BaseRun, data: Dataset) -> None:
        self.run = run
        self.model = run.model
        self.settings = run.record.config
        self.name = f"{run.title} [{run.digest[:6]}]"  # folders often share a name
        self.pairs = run.pairs(data)
        self.data = self.pairs.data
        training = run.training_data(data)
        self.fitted_on = self.pairs if training is None else run.pairs(training)
        self.training = None if training is None else self.fitted_on.data

    @cached_property
    def rows(self) -> Tensor:
        """The held-out rows (N,) that are scored."""
        return self.model.rows(self.data, "test")

    @cached_property
    def items(self) -> Tensor:
        """The items (N, ...) in those rows."""
        return self.data.items(self.rows)

    @cached_property
    def seen(self) -> np.ndarray | None:
        """The hashes of the items that the run was trained on, if they are known."""
        stored = self.run.seen
        if stored is None and self.training is not None:
            return training_hashes(self.training)
        return stored

    @cached_property
    def untrained(self) -> Model:
        """The same model with its first weights."""
        return self.model.control(self.fitted_on, min(self.run.steps or 0, BASELINE_STEPS))

    @cached_property
    def pca(self) -> PCA:
        """PCA with as many components as the model has latents, up to `MAX_LISTED`."""
        return baseline_pca(self.fitted_on.data, min(self.model.compared, MAX_LISTED))

    @cached_property
    def checked(self) -> Tensor:
        """The indices of the informative latents in the prior's axes, on which the ranks are taken."""
        return informative_in_prior_axes(self.model, self.pairs)

    @cached_property
    def _latents(self) -> Tensor:
        return self.model.embed(self.items)

    def embed(self, items: Tensor) -> Tensor:
        """Return the model's latents (N, n) of any items. Those of the scored `items` are computed only once."""
        return self._latents if items is self.items else self.model.embed(items)

    def encoders(self) -> dict[str, Callable[[Tensor], Tensor]]:
        """Return the maps from items to latents of the model and of its baselines, keyed as `Codes` are."""
        return {"value": self.embed, "pca": self.pca.encode, "untrained": self.untrained.embed}

    def top_latents(self, items: Tensor) -> Codes:
        """Return the leading delivered latents of these items."""
        count = min(TOP, self.settings.latents)
        return {name: encode(items)[:, :count] for name, encode in self.encoders().items()}

    @needs("prior")
    @torch.no_grad()
    def prior_latents(self, items: Tensor) -> Codes:
        """Return the informative latents in the prior's axes, or the leading delivered ones if it prefers no axes."""
        if not self.model.fitted_prior.has_own_axes:
            return self.top_latents(items)
        trained, untrained = (
            model.fitted_prior.factorised(model.embed(items, raw=True))[:, self.checked]
            for model in (self.model, self.untrained)
        )
        return {"value": trained, "pca": self.pca.encode(items)[:, : len(self.checked)], "untrained": untrained}


@dataclass(frozen=True)
class Evidence:
    """What checks have found about the latents. Each dictionary is keyed by a latent's index.

    Attributes:
        collapsed: Whether training collapsed, so that no latent counts.
        disjoint: Whether `reproduces` comes from models that share no training rows.
        pinned: How well a pinned latent follows its parameter.
        separated: Whether held-out items or pairs tell a latent from all the others.
        partners: The latents from which it could not be told.
        blends: The latents that correlate with its match in a run on disjoint rows.
        information, separation, reproduces, recovers, drawings: The scores that `Latent` describes.
    """

    collapsed: bool = False
    disjoint: bool = False
    pinned: dict[int, Pinning] = field(default_factory=dict)
    separated: dict[int, bool] = field(default_factory=dict)
    partners: dict[int, list[int]] = field(default_factory=dict)
    blends: dict[int, set[int]] = field(default_factory=dict)
    information: dict[int, float] = field(default_factory=dict)
    separation: dict[int, float] = field(default_factory=dict)
    reproduces: dict[int, float] = field(default_factory=dict)
    recovers: dict[int, float] = field(default_factory=dict)
    drawings: dict[int, Drawing] = field(default_factory=dict)

    def __or__(self, later: "Evidence") -> "Evidence":
        """Join two records. A flag is set if either sets it, and of two entries for one latent the later counts."""
        names = [entry.name for entry in fields(self)]
        return Evidence(**{name: getattr(self, name) | getattr(later, name) for name in names})


@dataclass(frozen=True)
class Result:
    """What a check has found. Every part is optional, and two results are joined with `+`.

    Attributes:
        lines: Rows for the tables.
        evidence: What it has found about single latents, from which their statuses follow.
        matches: Measurements that follow a latent well enough to name it. A latent takes the first of its matches.
        conclusions: Sentences to print below the tables.
        summary, theorem, singular_values, correlations: As in `Check`.
    """

    lines: list[Line] = field(default_factory=list)
    evidence: Evidence = field(default_factory=Evidence)
    matches: list[FactorMatch] = field(default_factory=list)
    conclusions: list[str] = field(default_factory=list)
    summary: Answers | None = None
    theorem: list[Condition] = field(default_factory=list)
    singular_values: dict[str, list[float]] = field(default_factory=dict)
    correlations: dict[str, list[list[float]]] = field(default_factory=dict)

    def __add__(self, later: "Result") -> "Result":
        return Result(
            lines=self.lines + later.lines,
            evidence=self.evidence | later.evidence,
            matches=self.matches + later.matches,
            conclusions=self.conclusions + later.conclusions,
            summary=later.summary or self.summary,
            theorem=self.theorem + later.theorem,
            singular_values=self.singular_values | later.singular_values,
            correlations=self.correlations | later.correlations,
        )


@dataclass(frozen=True, kw_only=True)
class Inquiry:
    """All that a check may look at. A check changes none of it.

    Attributes:
        subject: The run that is being checked.
        latents: Those of its latents that the check lists, without any scores yet.
        others: The runs to compare it with.
        halves: Two runs like it, on disjoint halves of its training rows, or none.
        measured: The user's own measurements by name, with a value for every row of the data.
        earlier: The last check on the same data.
        evidence: What the checks before this one have found.
    """

    subject: Subject
    latents: Sequence[Latent]
    others: Sequence[Subject]
    halves: Sequence[Subject]
    measured: Mapping[str, np.ndarray]
    earlier: Check | None
    evidence: Evidence = field(default_factory=Evidence)

    @property
    def model(self) -> Model:
        """The model that is being checked."""
        return self.subject.model

    @property
    def rows(self) -> Tensor:
        """The held-out rows (N,) that are scored."""
        return self.subject.rows

    @property
    def items(self) -> Tensor:
        """The items (N, ...) in those rows."""
        return self.subject.items

    @property
    def listed(self) -> list[int]:
        """The indices of the listed latents."""
        return [latent.index for latent in self.latents]

    @property
    def active(self) -> list[int]:
        """The indices of the listed latents that carry something. After a collapse, none does."""
        if self.evidence.collapsed:
            return []
        return [latent.index for latent in self.latents if latent.informative]
