"""A trained model with all that belongs to it, and the work on it that needs its training data."""

import copy
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn

from ivae_da.augment.pairs import Augment, Pairs
from ivae_da.axes import fit_axes
from ivae_da.checks.subject import Subject
from ivae_da.checks.summary import Summary, summarise
from ivae_da.data import Dataset, as_float
from ivae_da.data.readers.arrays import as_array
from ivae_da.data.stored import Items
from ivae_da.errors import UserError
from ivae_da.files import readable
from ivae_da.models.builder import Builder
from ivae_da.models.representation import Representation
from ivae_da.runs.folder import RunFolder, digest
from ivae_da.runs.reading import find_training_data
from ivae_da.runs.record import RunRecord

BASELINE_STEPS = 300  # the untrained model's axes are fitted as those of so short a run


@dataclass(kw_only=True)
class Trained:
    """`data` is the training data, where that is already in memory."""

    record: RunRecord
    builder: Builder
    representation: Representation
    summary: Summary
    data: Dataset | None
    augment: Augment | None
    folder: RunFolder | None = None
    given_names: dict[int, str] = field(default_factory=dict)

    @staticmethod
    def open(
        folder: RunFolder,
        encoder: nn.Module | None = None,
        decoder: nn.Module | None = None,
        augment: Augment | None = None,
    ) -> "Trained":
        record = folder.read_record()
        builder = record.builder(encoder, decoder)
        representation = builder.build()
        summary = folder.read_weights(representation)
        builder, representation = builder.detached(representation)
        return Trained(
            record=record,
            builder=builder,
            representation=representation,
            summary=summary,
            data=None,
            augment=augment,
            folder=folder,
            given_names=folder.read_names(),
        )

    def open_alike(self, folder: RunFolder) -> "Trained":
        """Another run that has the same modules and views of the user's."""
        fresh = self.builder.afresh()
        return replace(Trained.open(folder, fresh.encoder, fresh.decoder, self.augment), data=self.data)

    def write(self, folder: RunFolder) -> None:
        folder.write_weights(self.representation, self.summary)
        if self.given_names:
            folder.write_names(self.given_names)
        folder.write_record(self.record)

    @property
    def name(self) -> str:
        return readable(self.folder.path.resolve().name) if self.folder else f"seed {self.record.config.seed}"

    @cached_property
    def digest(self) -> str:
        return digest(self.representation.state_dict())

    @cached_property
    def steps(self) -> int | None:
        """How many these weights were trained for. For a run timed in minutes, format 1 has them in its checkpoint."""
        if self.summary.outcome:
            return self.summary.outcome.steps
        if self.record.config.steps is None and self.folder and self.folder.checkpoint.exists():
            with self.folder.reading_checkpoint() as state:
                return int(state["step"])
        return self.record.config.steps

    @property
    def default_names(self) -> list[str]:
        pinned = {place: name for name, place in self.representation.pinned.items()}
        return [pinned.get(i, f"z{i + 1}") for i in range(len(self.summary.spectrum))]

    def completed(self, top: ArrayLike) -> Tensor:
        """The most significant latents, followed by the others at their mean."""
        z = torch.tensor(as_array(top), dtype=torch.float32)
        return torch.cat([z, self.summary.centres.mean(0)[z.shape[1] :].expand(len(z), -1)], 1)

    def reconstruct(self, items: Items) -> Tensor:
        """Through the `latents` most significant latents. With all of its own, a flow would only copy."""
        model, count = self.representation, self.record.config.latents
        return model.in_chunks(lambda chunk: model.decode(self.completed(model.encode(chunk)[:, :count])), items)

    def squared_errors(self, items: Tensor) -> Tensor:
        """Each item's mean, with vectors free of their units."""
        stds = self.summary.column_stds
        difference = (self.reconstruct(items) - as_float(items)).flatten(1)
        return (difference if stds is None else difference / stds.where(stds > 0, 1)).square().mean(1)

    def pairs(self, data: Dataset) -> Pairs:
        return self.record.pairs(data, self.builder.condition, self.augment)

    def training_data(self, known: Dataset) -> Dataset | None:
        """The very data that the run was trained on: `known`, if it is that, or else wherever it can be found."""
        for data in (known, self.data):
            if data is not None and data.fingerprint == self.record.fingerprint:
                return data
        return find_training_data(self.record)

    def subject(self, data: Dataset) -> Subject:
        """For a check on `data`. Its baselines are fitted on the training data, if that can be found."""
        own, config = self.training_data(data), self.record.config
        fitted_on = self.pairs(data if own is None else own)

        def build_untrained() -> Representation:
            untrained = self.builder.afresh().build(fitted_on.data)
            fit_axes(untrained, fitted_on, replace(config, steps=min(self.steps or 0, BASELINE_STEPS), minutes=None))
            return untrained

        return Subject(
            name=f"{self.name} [{self.digest[:6]}]",  # folders often share a name
            settings=config,
            condition=self.builder.condition,
            trained=self.representation,
            build_untrained=build_untrained,
            pairs=self.pairs(data),
            training=None if own is None else fitted_on.data,
            preprocessing=self.record.preprocessing,
            digest=self.digest,
            ancestors=self.record.ancestors,
            split=(self.record.fingerprint, self.record.options.split_seed),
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
        summary = summarise(representation, pairs.data, self.summary.initial_spectrum)
        return Trained(
            record=replace(self.record, config=settings, chosen=sorted({*self.record.chosen, *changes})),
            builder=builder,
            representation=representation,
            summary=replace(summary, outcome=self.summary.outcome),
            data=data,
            augment=self.augment,
        )
