"""What a run is made of, in memory and in its folder."""

import copy
import io
import json
import os
from collections.abc import Callable, Mapping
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
from ivae_da.store.folder import RunFolder, digest, if_whole, stored_tensors
from ivae_da.store.migrations import fill_gaps, steps_of
from ivae_da.store.reading import COMPARED_ITEMS, find_training_data
from ivae_da.store.record import RunRecord

HASHED = 1_000_000
NAMES_FILE, SEEN_FILE = "names.json", "seen.npy"
T = TypeVar("T")


@dataclass(kw_only=True, repr=False, eq=False)
class BaseRun:
    """A run's state, which is all that training, the analyses and the checks need. `Run` adds what users call.

    Attributes:
        steps: How many the model was trained for, if that is known.
        data: The training data, where that is already in memory.
        files: The results that it keeps, as their files in its folder are called. Only `write` changes them.
        halves: Two runs like it, on disjoint halves of its training rows, once they have been needed.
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
    def untrained(cls, record: RunRecord, own: Custom, **rest: Any) -> Self:
        return cls(record=record, model=record.model(own), augment=own.augment, loss=own.loss, **rest)

    @classmethod
    def open(cls, folder: RunFolder, own: Custom) -> Self:
        run = cls.untrained(folder.read_record(), own, folder=folder, files=folder.read_kept())
        folder.read_weights(run.model.initialise())
        run.detach_own_networks()
        fill_gaps(run.record, run.model)
        run.steps = steps_of(run.record, run.model.summary.outcome, folder.checkpoint_step)
        return run

    def copy_to(self, folder: RunFolder) -> None:
        for name, content in self.files.items():
            write_bytes(folder.path / name, content)
        folder.keep_tables(self.record.options)
        folder.write_weights(self.model)
        folder.write_record(self.record)

    def detach_own_networks(self) -> None:
        """The user may train theirs again, so the run goes on with copies."""
        if self.model.custom.modules:
            self.model = copy.deepcopy(self.model)

    def write(self, files: Mapping[str, bytes]) -> None:
        """Keep these, in the folder too if there is one that can be written."""
        for name, content in files.items():
            if (folder := self.writable) and content != self.files.get(name):
                write_bytes(folder.path / name, content)
            self.files = {**self.files, name: content}

    def kept(self, name: str, parse: Callable[[bytes], T]) -> T | None:
        """None if the run has no such file, and with a warning if that is damaged."""
        return if_whole(self.place / name, lambda: parse(self.files[name])) if name in self.files else None

    @property
    def place(self) -> Path:
        return self.folder.path if self.folder else Path()

    @property
    def writable(self) -> RunFolder | None:
        return self.folder if self.folder and os.access(self.folder.path, os.W_OK) else None

    @property
    def title(self) -> str:
        return readable(self.folder.path.resolve().name) if self.folder else f"seed {self.record.config.seed}"

    @cached_property
    def digest(self) -> str:
        return digest(stored_tensors(self.model))

    @property
    def given_names(self) -> dict[int, str]:
        return self.kept(NAMES_FILE, parse_names) or {}

    @property
    def latents(self) -> pd.DataFrame:
        return self.unchecked_latents

    @property
    def unchecked_latents(self) -> pd.DataFrame:
        """The model's table, with the user's names."""
        table, given = self.model.latents, self.given_names
        return table.assign(name=[given.get(i, name) for i, name in enumerate(table.name)])

    @property
    def seen(self) -> np.ndarray | None:
        """The hashes of the items that it was trained on."""
        return self.kept(SEEN_FILE, lambda content: np.load(io.BytesIO(content)))

    def pairs(self, data: Dataset) -> Pairs:
        """Of the rows that this run would train on."""
        record, by_label = self.record, self.model.condition == "label"
        if by_label and data.classes != record.classes:
            raise UserError(f"{data.origin} must have the same classes as the data that this run was conditioned on")
        data = data.part(record.config.part, record.options.split_seed) if record.config.part else data
        return Pairs(data.labelled() if by_label else data, self.model.policy, by_label, self.augment)

    def is_own(self, data: Dataset) -> bool:
        """Whether these are the run's own items, with whatever table and exclusions."""
        if data.location is not None or self.data is None:
            is_there = data.location is not None and data.location == self.record.data
            return is_there or data.fingerprint == self.record.fingerprint
        rows = self.data.pick("all", COMPARED_ITEMS)
        return len(data) == len(self.data) and data.take(rows).equal(self.data.take(rows))

    def training_data(self, known: Dataset | None) -> Dataset | None:
        """The very data that the run was trained on: `known`, if it is that, or else wherever it can be found."""
        for data in (known, self.data):
            if data is not None and data.fingerprint == self.record.fingerprint:
                return data
        return find_training_data(self.record)


AnyRun = TypeVar("AnyRun", bound=BaseRun)


def parse_names(content: bytes) -> dict[int, str]:
    return {int(latent): str(name) for latent, name in json.loads(content).items()}


def training_hashes(data: Dataset) -> np.ndarray:
    """By which the training items are recognised in other data."""
    return np.unique(data.hashes(data.pick("train", row_budget(data.shape, HASHED) if data.is_sampled else HASHED)))


def beginnings(model: Model) -> list[str]:
    """Two runs that have one of these in common share weights."""
    own = [digest(weights) for module in model.custom.modules if (weights := module.state_dict())]
    return [f"seed {model.settings.weight_seed}", *own]
