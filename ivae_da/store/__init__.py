"""What a run is made of, in memory and in its folder.

`record` holds the settings, `folder` the files, `results` the kept results, `reading` finds and reads a run's data,
`commands` turns settings into command lines, and `migrations` opens older formats.
"""

import copy
import io
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Self, TypeVar

import numpy as np
import pandas as pd

from ivae_da.data.dataset import Dataset
from ivae_da.data.limits import row_budget
from ivae_da.data.pairs import Augment, Pairs
from ivae_da.errors import UserError
from ivae_da.files import readable, write_bytes
from ivae_da.models.base import Model
from ivae_da.models.custom import Custom, Loss
from ivae_da.store.folder import NAMES_FILE, SEEN_FILE, RunFolder, digest, stored_tensors
from ivae_da.store.migrations import fill_gaps, steps_of
from ivae_da.store.reading import COMPARED_ITEMS, find_training_data
from ivae_da.store.record import RunRecord
from ivae_da.store.results import Results

MOST_HASHED = 1_000_000  # training items whose hashes a run keeps


@dataclass(kw_only=True, repr=False, eq=False)
class BaseRun:
    """A run's state, which is all that training, the analyses and the checks need. `Run` adds what users call.

    Attributes:
        record: The settings, and how the data was read.
        model: The model, which is trained unless the run comes from `untrained`.
        steps: How many steps the model was trained for, if that is known.
        data: The training data, where that is already in memory.
        augment: The user's function that makes views, if there is one.
        loss: The user's further term of the loss, if there is one.
        folder: The run folder, if the run has one.
        files: The bytes of each kept result, by the name of its file. Read and write them through `results`.
        halves: Two runs like this one, on disjoint halves of its training rows, once they have been needed.
    """

    record: RunRecord
    model: Model
    steps: int | None = None
    data: Dataset | None = None
    augment: Augment | None = None
    loss: Loss | None = None
    folder: RunFolder | None = None
    files: dict[str, bytes] = field(default_factory=dict)
    halves: dict[int, Self] = field(default_factory=dict)

    @classmethod
    def untrained(cls, record: RunRecord, custom: Custom, **attributes: Any) -> Self:
        """Return a run with these settings, whose model has no weights yet."""
        return cls(record=record, model=record.model(custom), augment=custom.augment, loss=custom.loss, **attributes)

    @classmethod
    def open(cls, folder: RunFolder, custom: Custom) -> Self:
        """Read a finished run from its folder. `custom` holds the user's parts, whose code is not stored."""
        run = cls.untrained(folder.read_record(), custom, folder=folder, files=folder.read_kept())
        folder.read_weights(run.model.initialise())
        run.detach_custom_networks()
        fill_gaps(run.record, run.model)
        run.steps = steps_of(run.record, run.model.summary.outcome, folder.checkpoint_step)
        return run

    def copy_to(self, folder: RunFolder) -> None:
        """Write the kept results, the tables, the weights and the settings to another folder."""
        for name, content in self.files.items():
            write_bytes(folder.path / name, content)
        folder.keep_tables(self.record.options)
        folder.write_weights(self.model)
        folder.write_record(self.record)

    def detach_custom_networks(self) -> None:
        """Go on with copies of any custom networks, since the user may train the originals again."""
        if self.model.custom.modules:
            self.model = copy.deepcopy(self.model)

    @property
    def results(self) -> Results:
        """The store through which every kept result is read and written."""
        return Results(self)

    @property
    def place(self) -> Path:
        """The path of the run folder, or of the working folder if the run has none."""
        return self.folder.path if self.folder else Path()

    @property
    def writable(self) -> RunFolder | None:
        """The run folder, if there is one that can be written."""
        return self.folder if self.folder and os.access(self.folder.path, os.W_OK) else None

    @property
    def title(self) -> str:
        """A short name for people: that of the folder, or else the seed."""
        return readable(self.folder.path.resolve().name) if self.folder else f"seed {self.record.config.seed}"

    @cached_property
    def digest(self) -> str:
        """A checksum of the weights, which tells one trained model from another."""
        return digest(stored_tensors(self.model))

    @property
    def given_names(self) -> dict[int, str]:
        """The names that the user gave to latents, by their index."""
        return self.results.read(NAMES_FILE, parse_names) or {}

    @property
    def latents(self) -> pd.DataFrame:
        """The table of latents. `Run` adds the statuses of the last check."""
        return self.unchecked_latents

    @property
    def unchecked_latents(self) -> pd.DataFrame:
        """The model's table of latents with the user's names, and without the statuses of any check."""
        table, given = self.model.latents, self.given_names
        return table.assign(name=[given.get(i, name) for i, name in enumerate(table.name)])

    @property
    def seen(self) -> np.ndarray | None:
        """The hashes of the items that the run was trained on, if it has kept them."""
        return self.results.read(SEEN_FILE, lambda content: np.load(io.BytesIO(content)))

    def pairs(self, data: Dataset) -> Pairs:
        """Return the pairs of conditions and views for those rows of `data` that this run would train on."""
        record = self.record
        by_label = self.model.condition == "label"
        if by_label and data.classes != record.classes:
            raise UserError(f"{data.origin} must have the same classes as the data that this run was conditioned on")
        if record.config.part:
            data = data.part(record.config.part, record.options.split_seed)
        if by_label:
            data = data.labelled()
        return Pairs(data, self.model.policy, by_label, self.augment)

    def is_own(self, data: Dataset) -> bool:
        """Return whether `data` holds the run's own items, whatever table and exclusions it was read with."""
        if data.location is not None or self.data is None:
            is_in_same_place = data.location is not None and data.location == self.record.data
            return is_in_same_place or data.fingerprint == self.record.fingerprint
        rows = self.data.pick("all", COMPARED_ITEMS)
        return len(data) == len(self.data) and data.take(rows).equal(self.data.take(rows))

    def training_data(self, known: Dataset | None) -> Dataset | None:
        """Return the very data that the run was trained on, or None. `known` saves reading it, if it is that data."""
        for data in (known, self.data):
            if data is not None and data.fingerprint == self.record.fingerprint:
                return data
        return find_training_data(self.record)


AnyRun = TypeVar("AnyRun", bound=BaseRun)


def parse_names(stored: Mapping[str, object]) -> dict[int, str]:
    """Return names by their index, from JSON, in which every key is text."""
    return {int(index): str(name) for index, name in stored.items()}


def training_hashes(data: Dataset) -> np.ndarray:
    """Return the sorted hashes by which the training items of `data` are recognised in other data."""
    most = row_budget(data.shape, MOST_HASHED) if data.is_sampled else MOST_HASHED
    return np.unique(data.hashes(data.pick("train", most)))


def beginnings(model: Model) -> list[str]:
    """Name the sources of a model's first weights. Two runs that have a source in common share weights."""
    states = [module.state_dict() for module in model.custom.modules]
    return [f"seed {model.settings.weight_seed}", *(digest(state) for state in states if state)]
