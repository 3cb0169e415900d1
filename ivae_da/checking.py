"""A run's checks: making one, the two runs on halves that it may need, and keeping both."""

import os
import sys
import warnings
from collections.abc import Sequence
from dataclasses import replace

from ivae_da.checks import run_checks
from ivae_da.checks.findings import Check
from ivae_da.checks.subject import Inquiry
from ivae_da.data import Dataset
from ivae_da.errors import UserError
from ivae_da.figures import canvas, plots
from ivae_da.inputs import Measurements, read_measurements
from ivae_da.models.resolving import MIN_ROWS
from ivae_da.runs.advice import Adviser
from ivae_da.runs.commands import reachable_data
from ivae_da.runs.folder import RunFolder
from ivae_da.runs.reading import has_changed, read_again
from ivae_da.runs.trained import Trained
from ivae_da.settings.training import parse_part
from ivae_da.training.job import train
from ivae_da.training.processes import ProcessGroup

HALVES = (1, 2)


class Checking:
    def __init__(self, trained: Trained) -> None:
        self.trained, self.folder = trained, trained.folder
        self.checks = {check.fingerprint: check for check in self.folder.read_checks()} if self.folder else {}
        self.halves: dict[int, Trained] = {}
        self.data: Dataset | None = None  # of the last check
        if own := self.checks.get(trained.record.fingerprint):  # the run or its data may have moved since
            self._adviser(None).advise(own)
        self.show_names()

    @property
    def last(self) -> Check | None:
        return next(reversed(self.checks.values()), None)

    @property
    def _writable(self) -> RunFolder | None:
        return self.folder if self.folder and os.access(self.folder.path, os.W_OK) else None

    def check(self, data: Dataset, others: Sequence[Trained], factors: Measurements | None, repeat: bool) -> Check:
        trained, record = self.trained, self.trained.record
        if len(data.test) < 2 or len(data.train) < 2:
            raise UserError(f"{data.origin} has too few items to check on")
        if has_changed(record, data):
            warnings.warn(
                f"{data.origin} has changed since training, and may now hold out items that were trained on",
                stacklevel=3,
            )
        measured = read_measurements(factors, data)
        subjects = [other.subject(read_again(other.record, data, record)) for other in others]
        distinct = list({subject.name: subject for subject in subjects}.values())
        halves = [half.subject(data) for half in self._halves(data if repeat else None)]
        earlier = self.checks.get(data.fingerprint)
        inquiry = Inquiry(trained.subject(data), trained.summary, distinct, measured, halves, earlier)
        check = run_checks(inquiry)
        self._adviser(data).advise(check)
        self.checks.pop(check.fingerprint, None)
        self.checks[check.fingerprint], self.data = check, data
        self.show_names()
        if folder := self._writable:
            suffix = folder.write_check(check, record).stem.removeprefix("check")
            for name, figure in plots.check_figures(check).items():
                canvas.save(figure, folder.figures / f"{name}{suffix}.png")
        return check

    def show_names(self) -> None:
        for check in self.checks.values():
            for latent in check.latents:
                latent.name = self.trained.given_names.get(latent.index)

    def save(self, folder: RunFolder) -> None:
        for check in self.checks.values():
            folder.write_check(check, self.trained.record)
        for number, half in zip(HALVES, self._halves(None)):
            half.write(folder.half(number))

    def _adviser(self, data: Dataset | None) -> Adviser:
        record = self.trained.record
        checked = (reachable_data(record), record.options) if data is None else (data.location, data.options)
        return Adviser(self.trained, self.folder.path if self.folder else None, *checked)

    def _halves(self, data: Dataset | None) -> list[Trained]:
        """Both or none. With `data`, missing ones are trained: on the run's own data, or on this if that is gone."""
        for number in HALVES:
            if number not in self.halves and self.folder and self.folder.half(number).config.exists():
                self.halves[number] = self.trained.open_alike(self.folder.half(number))
            if number not in self.halves and data is not None:
                print(f"Training half {number} of 2", file=sys.stderr)
                self.halves[number] = _train_half(self.trained, self.trained.training_data(data) or data, number)
                if folder := self._writable:
                    self.halves[number].write(folder.half(number))
        return [self.halves[number] for number in HALVES] if len(self.halves) == len(HALVES) else []


def _train_half(trained: Trained, data: Dataset, number: int) -> Trained:
    """With the run's settings and steps but another seed, on one half of the run's own rows."""
    config = trained.record.config
    trained.record.require_own(augment=trained.augment)
    part, parts = parse_part(config.part or "1/1")
    config = replace(config, part=f"{part + (number - 1) * parts}/{2 * parts}", seed=(config.seed + number) % 2**32)
    if trained.steps is not None:
        config = replace(config, steps=trained.steps, minutes=None)
    if config.device != "cpu":  # the run may come from another machine
        config = replace(config, device="auto")
    record = replace(
        trained.record, config=config, data=data.location, fingerprint=data.fingerprint, init=None, ancestors=[]
    )
    builder = replace(trained.builder.afresh(), settings=config)
    pairs = record.pairs(data, builder.condition, trained.augment)
    if len(pairs.data.train) < MIN_ROWS:
        raise UserError(f"{data.origin} has too few training items or groups to divide in halves")
    representation, summary = train(record, builder, pairs, ProcessGroup(), None, resume=False, quiet=False)
    return Trained(
        record=record,
        builder=builder,
        representation=representation,
        summary=summary,
        data=data,
        augment=trained.augment,
    )
