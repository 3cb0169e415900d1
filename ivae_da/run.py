"""The object that users hold: a trained model and what can be done with it."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from ivae_da.augment.pairs import Augment
from ivae_da.data import Dataset, Source
from ivae_da.data.arrays import as_array
from ivae_da.data.pixels import to_vectors
from ivae_da.errors import UserError
from ivae_da.figures import canvas, plots, traversals
from ivae_da.figures.report import report_page
from ivae_da.figures.traversals import Traversal
from ivae_da.files import write_bytes
from ivae_da.identify.axes import fit_axes
from ivae_da.identify.checking import Subject, run_checks
from ivae_da.identify.findings import Check
from ivae_da.identify.summary import TOP, Summary
from ivae_da.inputs import read_examples, read_measurements
from ivae_da.models.build import Blueprint
from ivae_da.models.prior import Prior
from ivae_da.models.representation import Representation
from ivae_da.seeding import seeded
from ivae_da.training.folder import RunFolder
from ivae_da.training.record import RunRecord

SLIDER_STEPS = 17


class Run:
    """A trained model, from `fit` or `load`. Results are float32 NumPy arrays, and latents count from 0."""

    def __init__(
        self,
        record: RunRecord,
        blueprint: Blueprint,
        representation: Representation,
        summary: Summary,
        folder: RunFolder | None,
        data: Dataset | None,
        augment: Augment | None,
    ) -> None:
        self._record, self._blueprint, self._representation, self._summary = (
            record,
            blueprint,
            representation,
            summary,
        )
        self._folder, self._data, self._augment = folder, data, augment
        self._check = folder.read_check() if folder else None

    def __repr__(self) -> str:
        counts = f"{self.informative.sum()} informative latents of {len(self.spectrum)}"
        return f"<Run {self._name}: {self._record.config.model} on items of shape {self._record.shape}, {counts}>"

    @property
    def settings(self) -> dict[str, Any]:
        """Every setting, with the defaults filled in."""
        return self._record.settings()

    @property
    def spectrum(self) -> np.ndarray:
        """Each latent's standard deviation over clean held-out items, largest first."""
        return self._summary.spectrum.numpy().copy()

    @property
    def informative(self) -> np.ndarray:
        """For each latent, whether its spread is over twice its noise floor."""
        return self._summary.informative.numpy()

    @property
    def prior(self) -> Prior:
        """The module p(z | x), with `natural_parameters(x)` for lambda and `statistics(z)` for T."""
        return self._representation.prior

    @property
    def _name(self) -> str:
        return self._folder.path.resolve().name if self._folder else f"seed {self._record.config.seed}"

    def read(self, data: Source | None = None, **options: Any) -> Dataset:
        """The run's own data, or other data read as that was. `options` override the stored data options."""
        if data is None and self._data is not None and not options:
            return self._data
        return self._record.read_data(data, **options)

    def prepare(self, data: Source) -> Tensor:
        """Items as `prior` takes them: images as floats in [0, 1], and vectors after their scaling."""
        return self._representation.prepare(self.read(data, groups=None).x)

    def encode(self, data: Source | None = None, *, split: str = "all", raw: bool = False) -> np.ndarray:
        """Latents (N, n), most significant first; or with `raw`, in the model's own axes and order."""
        dataset = (
            self.read()
            if data is None
            else self.read(data, groups=None if split == "all" else self._record.options.groups)
        )
        return self._representation.encode(dataset.x if split == "all" else dataset.x[dataset.rows(split)], raw).numpy()

    def decode(self, latents: ArrayLike, *, raw: bool = False) -> np.ndarray:
        """Items for latents (N, n): images (N, C, H, W) in [0, 1], or vectors in the data's units."""
        z, count = as_array(latents), len(self.spectrum)
        if z.ndim != 2 or z.shape[1] != count or not len(z):
            raise UserError(f"the latents have shape {z.shape}, but this run takes (N, {count})")
        return self._representation.decode(to_vectors(z), raw).numpy()

    def traverse(
        self,
        top: int = TOP,
        *,
        latents: Sequence[int] | None = None,
        image: Source | None = None,
        steps: int = traversals.STEPS,
    ) -> Traversal:
        """Move the `top` latents, or the chosen ones, from each class's mean or from your own image."""
        summary, count = self._summary, len(self.spectrum)
        chosen = list(range(min(top, count)) if latents is None else latents)
        if not chosen or not all(0 <= latent < count for latent in chosen):
            raise UserError(f"choose one or more of this run's {count} latents")
        if steps < 5 or steps % 4 != 1:
            raise UserError(f"steps must be 5, 9, 13, ... so that -1 and +1 are among them, not {steps}")
        starts, spreads, names = summary.centres, summary.spreads, summary.row_names
        if image is not None:
            items, names = read_examples(image, self._record)
            starts = self._representation.encode(items)
            spreads = spreads.mean(0).expand_as(starts)
        factors = self._check.factors if self._check else summary.factors
        return traversals.traverse(self._representation, starts, spreads, chosen, names, factors, steps)

    @torch.no_grad()
    def sample(self, image: Source, count: int = 8, *, seed: int = 0, label: str | None = None) -> np.ndarray:
        """New views (images, count, ...), decoded from z ~ p(z | x). A run conditioned on labels needs `label`."""
        if count < 1:
            raise UserError(f"count must be at least 1, not {count}")
        model, classes = self._representation, self._record.classes
        items = read_examples(image, self._record)[0]
        condition = model.prepare(items)
        if self._record.config.condition == "label":
            if str(label) not in classes:
                raise UserError(f"this run is conditioned on labels; give --label, one of {', '.join(classes[:30])}")
            condition = torch.full((len(items),), classes.index(str(label)))
        with seeded(seed):
            drawn = model.prior.to_raw(model.prior(condition).sample((count,))).transpose(0, 1).flatten(0, 1)
        z = model.axes.undo(self._summary.centres.mean(0, keepdim=True)).repeat(len(drawn), 1)
        z[:, : drawn.shape[1]] = drawn  # a flow's residual stays at its mean, where a draw would only add speckle
        return model.decode(z, raw=True).unflatten(0, (-1, count)).numpy()

    def check(
        self,
        against: Sequence["Run"] = (),
        *,
        data: Source | None = None,
        factors: str | Path | Mapping[str, ArrayLike] | None = None,
    ) -> Check:
        """Test the theorem's conditions and score the latents. The run keeps the result.

        Arguments:
            against: Other runs on the same kind of items.
            factors: Your own measurements, as a CSV file or by name, with a value for each row of the data.
        """
        dataset = self.read(data)
        if len(dataset.test) < 2 or len(dataset.train) < 2:
            raise UserError(f"{dataset.origin} has too few items to check on")
        measured = read_measurements(factors, dataset)
        others = [other._subject(dataset) for other in ([against] if isinstance(against, Run) else against)]
        self._check = run_checks(self._subject(dataset), self._summary, others, measured)
        if self._folder and os.access(self._folder.path, os.W_OK):
            self._folder.write_check(self._check)
            for name, figure in plots.check_figures(self._check).items():
                canvas.save(figure, self._folder.figures / f"{name}.png")
        return self._check

    @property
    def last_check(self) -> Check | None:
        return self._check

    def report(self, path: str | Path | None = None) -> Path:
        """Write one HTML page that works offline, with the last check if there is one."""
        if path is None and self._folder is None:
            raise UserError("this run has no folder; give the report a path")
        target = Path(path) if path is not None else self._folder.path / "report.html"  # type: ignore[union-attr]
        small = self._summary.centres.shape[0] * np.prod(self._record.shape) <= 200_000
        traversal = self.traverse(steps=SLIDER_STEPS if small else 5)
        page = report_page(self._name, traversal, self._summary, self._check, self.settings, self._record.command())
        write_bytes(target, page.encode(errors="replace"))
        return target

    def draw_figures(self, folder: str | Path) -> list[Path]:
        """Write the spectrum and the top latents' traversals."""
        spectrum = canvas.save(plots.spectrum_figure(self._summary), Path(folder) / "spectrum.png")
        return [spectrum, *self.traverse().save(folder)]

    def save(self, path: str | Path) -> Path:
        """Write the settings, the weights and the last check to a new run folder."""
        folder = RunFolder(path)
        if self._folder and self._folder.path.resolve() == folder.path.resolve():
            return folder.path
        folder.require_unused()
        folder.write_weights(self._representation, self._summary)
        if self._check:
            folder.write_check(self._check)
        folder.write_record(self._record)
        return folder.path

    def _subject(self, data: Dataset) -> Subject:
        data.require_shape(self._record.shape)
        config, pairs = self._record.config, self._record.pairs(data, self._augment)
        untrained = self._blueprint.afresh().build(pairs.data)
        fit_axes(untrained, pairs, config.given("axes"), config.steps)
        return Subject(self._name, config, self._representation, untrained, pairs)
