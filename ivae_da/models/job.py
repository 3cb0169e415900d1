"""What a model may ask of the program that fits it. `training` provides it, so no model knows of run folders."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor

from ivae_da.data.dataset import Dataset
from ivae_da.data.pairs import Pairs
from ivae_da.data.stored import Items
from ivae_da.identify.clustering import Mixture
from ivae_da.processes import ProcessGroup


class Descent(NamedTuple):
    """How the gradient steps went.

    Attributes:
        kept_step: The step whose weights were kept as the best, on a small set.
        collapsed: Whether training was stopped because every item got the same picture.
    """

    steps: int
    seconds: float
    kept_step: int | None
    collapsed: bool


class FoundKinds(Protocol):
    """The kinds (clusters) of a data set in a model's latents."""

    @property
    def found(self) -> Mixture:
        """The clusters, with the evidence for their number."""

    def assign(self, model: Any, items: Items, z: Tensor | None = None) -> tuple[np.ndarray, np.ndarray]:
        """Return the kind (N,) and the confidence (N,) of each item, whose delivered latents in the model are z."""


FindKinds = Callable[[Dataset, int | None], FoundKinds]  # as `Job.find_kinds`


class Job(Protocol):
    """One fit of one model.

    Attributes:
        pairs: The training items and their views.
        group: The processes that share the work.
        quiet: Whether to print nothing.
    """

    pairs: Pairs
    group: ProcessGroup
    quiet: bool

    @property
    def is_fine_tuning(self) -> bool:
        """Whether the model starts from the weights of another run."""

    @property
    def resume_command(self) -> str | None:
        """The command that goes on after an interruption, if the run has a folder."""

    def find_kinds(self, data: Dataset, count: int | None) -> FoundKinds:
        """Cluster the model's latents of the data into `count` kinds, or into as many as the data shows."""

    def choose_device(self) -> torch.device:
        """Return the device that the settings ask for and that every process can use."""

    def begin(self, device: torch.device, in_bfloat16: bool) -> None:
        """Tell the user what is about to be fitted, and start the run's folder. `descend` does this by itself."""

    def descend(self) -> Descent:
        """Initialise the model and minimise its loss. Its best weights end on the CPU."""
