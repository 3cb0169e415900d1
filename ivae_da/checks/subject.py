"""What a check is given: the model under test with its baselines, and what to compare it with."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from ivae_da.checks.record import Check, Latent
from ivae_da.data.dataset import Dataset
from ivae_da.identify.pca import PCA, baseline_pca
from ivae_da.models.base import Model, needs
from ivae_da.models.latents import TOP
from ivae_da.models.ranks import informative_in_prior_axes
from ivae_da.store import BaseRun, training_hashes

MAX_LISTED = 64
BASELINE_STEPS = 300  # the untrained model's axes are fitted as those of so short a run

Codes = dict[str, Tensor]  # keyed as a Line's columns: the model's "value", then the baselines "pca" and "untrained"


class Subject:
    """A run under test on `data`, with its baselines.

    Attributes:
        pairs: Of the data that is being checked, read as this run reads it.
        training: The data that the run was trained on, for the baselines; None if it cannot be found.
    """

    def __init__(self, run: BaseRun, data: Dataset) -> None:
        self.run, self.model, self.settings = run, run.model, run.record.config
        self.name = f"{run.title} [{run.digest[:6]}]"  # folders often share a name
        self.pairs, own = run.pairs(data), run.training_data(data)
        self.data, self.fitted_on = self.pairs.data, self.pairs if own is None else run.pairs(own)
        self.training = None if own is None else self.fitted_on.data

    @cached_property
    def seen(self) -> np.ndarray | None:
        """The hashes of the items that it was trained on, if they are known."""
        stored = self.run.seen
        return training_hashes(self.training) if stored is None and self.training is not None else stored

    @cached_property
    def untrained(self) -> Model:
        return self.model.control(self.fitted_on, min(self.run.steps or 0, BASELINE_STEPS))

    @cached_property
    def pca(self) -> PCA:
        return baseline_pca(self.fitted_on.data, min(self.model.compared, MAX_LISTED))

    @cached_property
    def checked(self) -> Tensor:
        return informative_in_prior_axes(self.model, self.pairs)

    def encoders(self) -> dict[str, Callable[[Tensor], Tensor]]:
        return {"value": self.model.embed, "pca": self.pca.encode, "untrained": self.untrained.embed}

    def top_latents(self, items: Tensor) -> Codes:
        return {name: encode(items)[:, : min(TOP, self.settings.latents)] for name, encode in self.encoders().items()}

    @needs("prior")
    @torch.no_grad()
    def prior_latents(self, items: Tensor) -> Codes:
        """The informative latents in the prior's axes, or the top delivered ones if it prefers no axes."""
        if not self.model.fitted_prior.has_own_axes:
            return self.top_latents(items)
        trained, untrained = (
            model.fitted_prior.factorised(model.embed(items, raw=True))[:, self.checked]
            for model in (self.model, self.untrained)
        )
        return {"value": trained, "pca": self.pca.encode(items)[:, : len(self.checked)], "untrained": untrained}


@dataclass
class Evidence:
    """What the checks have found about the latents, by index. Their statuses follow from it.

    Attributes:
        pinned: The status that its own test gives to each of those.
        separated: Whether the pairs tell it from all the others, with those that they do not as its `partners`.
        blends: Those that correlate with its match in a run on disjoint rows.
    """

    collapsed: bool = False
    pinned: dict[int, str] = field(default_factory=dict)
    separated: dict[int, bool] = field(default_factory=dict)
    partners: dict[int, list[int]] = field(default_factory=dict)
    blends: dict[int, set[int]] = field(default_factory=dict)

    def is_active(self, latent: Latent) -> bool:
        return latent.informative and not self.collapsed


@dataclass
class Inquiry:
    """`measured` holds the user's own factors, with a value for every row of the data.

    `halves` are two runs like the subject, on disjoint halves of its training rows, or none.
    `earlier` is the last check on the same data.
    """

    subject: Subject
    others: Sequence[Subject]
    measured: Mapping[str, np.ndarray]
    halves: Sequence[Subject] = ()
    earlier: Check | None = None
    evidence: Evidence = field(default_factory=Evidence)

    @property
    def model(self) -> Model:
        return self.subject.model

    @cached_property
    def rows(self) -> Tensor:
        return self.model.rows(self.subject.data, "test")

    @cached_property
    def items(self) -> Tensor:
        return self.subject.data.items(self.rows)
