"""A trained model with all that belongs to it, and the work on it that needs its training data."""

import copy
from dataclasses import dataclass, replace
from typing import Any

from ivae_da.augment.pairs import Augment, Pairs
from ivae_da.axes import fit_axes
from ivae_da.checks.subject import Subject
from ivae_da.checks.summary import Summary, summarise
from ivae_da.data import Dataset
from ivae_da.errors import UserError
from ivae_da.models.builder import Builder
from ivae_da.models.representation import Representation
from ivae_da.runs.folder import digest
from ivae_da.runs.reading import find_training_data
from ivae_da.runs.record import RunRecord


@dataclass(kw_only=True)
class Trained:
    """`data` is the training data, where that is already in memory."""

    record: RunRecord
    builder: Builder
    representation: Representation
    summary: Summary
    data: Dataset | None
    augment: Augment | None

    def pairs(self, data: Dataset) -> Pairs:
        return self.record.pairs(data, self.builder.condition, self.augment)

    def subject(self, name: str, data: Dataset) -> Subject:
        """For a check on `data`. Its baselines are fitted on the training data, if that can be found."""
        own = data if data.fingerprint == self.record.fingerprint else self.data or find_training_data(self.record)
        fitted_on = self.pairs(data if own is None else own)
        untrained = self.builder.afresh().build(fitted_on.data)
        fit_axes(untrained, fitted_on, self.record.config)
        return Subject(
            name=f"{name} [{digest(self.representation.state_dict())[:6]}]",  # folders often share a name
            settings=self.record.config,
            condition=self.builder.condition,
            trained=self.representation,
            untrained=untrained,
            pairs=self.pairs(data),
            training=None if own is None else fitted_on.data,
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
