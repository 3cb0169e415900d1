"""A trained model with all that belongs to it, in memory."""

import copy
import os
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from ivae_da.augment.pairs import Augment, Pairs
from ivae_da.data import Dataset, as_float
from ivae_da.data.limits import row_budget
from ivae_da.data.readers.arrays import as_array
from ivae_da.data.stored import Items
from ivae_da.errors import UserError
from ivae_da.identify.pca import ONE, squared_errors
from ivae_da.models.axes import fit_axes
from ivae_da.models.builder import Builder
from ivae_da.models.representation import Representation
from ivae_da.runs import migrations
from ivae_da.runs.folder import RunFolder, digest
from ivae_da.runs.kinds import RunKinds, fit_kinds
from ivae_da.runs.reading import COMPARED_ITEMS, find_training_data
from ivae_da.runs.record import Own, RunRecord
from ivae_da.runs.summary import Summary, calibrated, summarise
from ivae_da.system.files import read_json, readable, write_array, write_bytes

HASHED = 1_000_000


@dataclass(kw_only=True)
class Trained:
    """What training returns and a run folder stores.

    Attributes:
        steps: How many these weights were trained for, if that is known.
        data: The training data, where that is already in memory.
        contrast: The last one on its own data as it is stored, for the report and the methods.
        earlier_kinds: Those that were replaced, the oldest first.
        seen: The hashes of the items that it was trained on, if they are in memory.
        halves: Two runs like it, on disjoint halves of its training rows, once they have been needed.
    """

    record: RunRecord
    builder: Builder
    representation: Representation
    summary: Summary
    steps: int | None
    data: Dataset | None = None
    augment: Augment | None = None
    folder: RunFolder | None = None
    given_names: dict[int, str] = field(default_factory=dict)
    kinds: RunKinds | None = None
    earlier_kinds: list[RunKinds] = field(default_factory=list)
    contrast: dict[str, Any] | None = None
    seen: np.ndarray | None = None
    halves: dict[int, "Trained"] = field(default_factory=dict)

    @staticmethod
    def open(folder: RunFolder, own: Own) -> "Trained":
        record = folder.read_record()
        builder = record.builder(own.encoder, own.decoder)
        representation = builder.build()
        summary = folder.read_weights(representation)
        builder, representation = builder.detached(representation)
        migrations.fill_gaps(record, representation, summary)
        return Trained(
            record=record,
            builder=builder,
            representation=representation,
            summary=summary,
            steps=migrations.steps_of(record, summary, folder.checkpoint_step),
            augment=own.augment,
            folder=folder,
            given_names=folder.read_names(),
            kinds=folder.read_extra(folder.kinds, RunKinds.read),
            earlier_kinds=list(filter(None, (folder.read_extra(file, RunKinds.read) for file in folder.kinds_files()))),
            contrast=folder.read_extra(folder.contrast, lambda file: dict(read_json(file))),
        )

    def write(self, folder: RunFolder) -> None:
        if (seen := self.seen_hashes()) is not None:
            write_array(folder.seen, seen)
        if self.kinds:
            write_bytes(folder.kinds, self.kinds.to_bytes())
        for kinds in self.earlier_kinds:
            folder.add_earlier_kinds(kinds.to_bytes())
        if self.contrast:
            folder.write_contrast(self.contrast)
        folder.keep_tables(self.record.options)
        folder.write_weights(self.representation, self.summary)
        if self.given_names:
            folder.write_names(self.given_names)
        folder.write_record(self.record)

    @property
    def writable(self) -> RunFolder | None:
        return self.folder if self.folder and os.access(self.folder.path, os.W_OK) else None

    @property
    def name(self) -> str:
        return readable(self.folder.path.resolve().name) if self.folder else f"seed {self.record.config.seed}"

    @cached_property
    def digest(self) -> str:
        return digest(self.representation.state_dict())

    @property
    def default_names(self) -> list[str]:
        """A pinned latent has its term. In a shape run, every other one says what it does or stands for."""
        names, roles = {place: name for name, place in self.representation.pinned.items()}, self.representation.roles
        if "shape" in roles:
            names = (
                {i: f"{role} {roles[: i + 1].count(role)}" for i, role in enumerate(roles)}
                | names
                | self.summary.shape_names
            )
        return [names.get(i, f"z{i + 1}") for i in range(len(roles))]

    @property
    def names(self) -> list[str]:
        return [self.given_names.get(i, name) for i, name in enumerate(self.default_names)]

    def is_own(self, data: Dataset) -> bool:
        """Whether these are the run's own items, with whatever table and exclusions."""
        if data.location is not None or self.data is None:
            is_there = data.location is not None and data.location == self.record.data
            return is_there or data.fingerprint == self.record.fingerprint
        rows = self.data.pick("all", COMPARED_ITEMS)
        return len(data) == len(self.data) and data.take(rows).equal(self.data.take(rows))

    def keep_kinds(self, kinds: RunKinds) -> bool:
        """Whether they replace other kinds, which the run then keeps among its earlier ones."""
        old, folder = self.kinds, self.writable
        replaces = old is not None and old.digest != kinds.digest
        if old and replaces:
            if folder:
                folder.add_earlier_kinds(old.to_bytes())
            self.earlier_kinds = [*self.earlier_kinds, old]
        if folder and kinds is not old:
            write_bytes(folder.kinds, kinds.to_bytes())
        self.kinds = kinds
        return replaces

    def keep_contrast(self, content: dict[str, Any]) -> None:
        if folder := self.writable:
            folder.write_contrast(content)
        self.contrast = content

    def completed(self, top: ArrayLike) -> Tensor:
        """The most significant latents, followed by the others at their mean."""
        z = torch.tensor(as_array(top), dtype=torch.float32)
        return torch.cat([z, self.summary.centres.mean(0)[z.shape[1] :].expand(len(z), -1)], 1)

    def reconstruct(self, items: Items) -> Tensor:
        """Through the `latents` most significant latents. With all of its own, a flow would only copy."""
        model, count = self.representation, self.record.config.latents
        return model.in_chunks(lambda chunk: model.decode(self.completed(model.encode(chunk)[:, :count])), items)

    def pairs(self, data: Dataset) -> Pairs:
        return self.record.pairs(data, self.builder, self.augment)

    def training_data(self, known: Dataset | None) -> Dataset | None:
        """The very data that the run was trained on: `known`, if it is that, or else wherever it can be found."""
        for data in (known, self.data):
            if data is not None and data.fingerprint == self.record.fingerprint:
                return data
        return find_training_data(self.record)

    def seen_hashes(self) -> np.ndarray | None:
        if self.seen is None and self.folder:
            self.seen = self.folder.read_extra(self.folder.seen, np.load)
        return self.seen

    def item_errors(self, items: Tensor) -> Tensor:
        """Each item's mean squared error, with vectors free of their units."""
        stds = self.summary.column_stds
        return squared_errors(
            self.reconstruct(items), as_float(items), ONE if stds is None else stds.where(stds > 0, 1)
        )

    def with_new_axes(self, data: Dataset, changes: dict[str, Any]) -> "Trained":
        """A copy whose axes are fitted again, on the training data, with these settings changed."""
        settings = replace(self.record.config, **changes)
        builder = replace(copy.deepcopy(self.builder), settings=settings)
        builder.check_architecture()
        builder.check_axes()
        if data.fingerprint != self.record.fingerprint:
            raise UserError(f"{data.origin} is not the data that this run was trained on; give that as `data`")
        pairs = self.pairs(data)
        representation = builder.build(pairs.data)
        representation.model.load_state_dict(self.representation.model.state_dict())
        representation.scaling.load_state_dict(self.representation.scaling.state_dict())
        fit_axes(representation, pairs, settings)
        summary = calibrated(
            summarise(representation, pairs.data, self.summary.initial_spectrum), representation, pairs
        )
        old = self.kinds
        kinds = old and fit_kinds(
            representation, summary, pairs.data, old.found.count if old.found.was_given else None, old.size, old.pose
        )
        return Trained(
            kinds=kinds,
            record=replace(self.record, config=settings, chosen=sorted({*self.record.chosen, *changes})),
            builder=builder,
            representation=representation,
            summary=replace(summary, outcome=self.summary.outcome),
            steps=self.steps,
            seen=self.seen_hashes(),
            data=data,
            augment=self.augment,
        )


def training_hashes(data: Dataset) -> np.ndarray:
    """By which the training items are recognised in other data."""
    return np.unique(data.hashes(data.pick("train", row_budget(data.shape, HASHED) if data.is_on_disk else HASHED)))
