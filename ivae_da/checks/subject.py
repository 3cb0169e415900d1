"""What a check is given: the model under test with its baselines, and what to compare it with."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from ivae_da.augment.pairs import Pairs
from ivae_da.checks.findings import Check
from ivae_da.checks.ranks import informative_in_prior_axes
from ivae_da.checks.summary import ROWS, TOP, Summary, held_out_rows
from ivae_da.data import Dataset
from ivae_da.data.preprocessing import Preprocessing
from ivae_da.identify.pca import PCA
from ivae_da.models.representation import Representation
from ivae_da.settings.models import Settings

MAX_LISTED = 64

Codes = dict[str, Tensor]  # keyed as a Line's columns: the model's "value", then the baselines "pca" and "untrained"


@dataclass
class Subject:
    """A model under test, and its state at initialisation.

    Attributes:
        condition: What the prior sees: the `data` point, its `label`, or `none`.
        pairs: Of the data that is being checked, read as this model reads it.
        training: The data that the model was trained on, for the baselines; None if it cannot be found.
        digest: Of the weights; `ancestors` are those of the weights that it was fine-tuned from.
        split: The training data's fingerprint and the seed of its parts.
    """

    name: str
    settings: Settings
    condition: str
    trained: Representation
    build_untrained: Callable[[], Representation]
    pairs: Pairs
    training: Dataset | None
    preprocessing: Preprocessing
    digest: str
    ancestors: list[str]
    split: tuple[str, int]

    @property
    def data(self) -> Dataset:
        return self.pairs.data

    @cached_property
    def untrained(self) -> Representation:
        return self.build_untrained()

    @cached_property
    def checked(self) -> Tensor:
        return informative_in_prior_axes(self.trained, self.pairs)

    @cached_property
    def pca(self) -> PCA:
        data = self.data if self.training is None else self.training
        items = data.items(data.pick("train", self.trained.row_budget(ROWS)))
        return PCA.fit(items, min(self.settings.latents, MAX_LISTED))

    def encoders(self) -> dict[str, Callable[[Tensor], Tensor]]:
        return {"value": self.trained.encode, "pca": self.pca.encode, "untrained": self.untrained.encode}

    def top_latents(self, items: Tensor) -> Codes:
        return {name: encode(items)[:, : min(TOP, self.settings.latents)] for name, encode in self.encoders().items()}

    @torch.no_grad()
    def prior_latents(self, items: Tensor) -> Codes:
        trained, untrained = (
            model.prior.factorised(model.encode(items, raw=True))[:, self.checked]
            for model in (self.trained, self.untrained)
        )
        return {"value": trained, "pca": self.pca.encode(items)[:, : len(self.checked)], "untrained": untrained}


@dataclass
class Inquiry:
    """`measured` holds the user's own factors, with a value for every row of the data.

    `halves` are two runs like the subject, on disjoint halves of its training rows, or none.
    `earlier` is the last check on the same data.
    """

    subject: Subject
    summary: Summary
    others: Sequence[Subject]
    measured: Mapping[str, np.ndarray]
    halves: Sequence[Subject] = ()
    earlier: Check | None = None

    @cached_property
    def rows(self) -> Tensor:
        return held_out_rows(self.subject.trained, self.subject.data)

    @cached_property
    def items(self) -> Tensor:
        return self.subject.data.items(self.rows)
