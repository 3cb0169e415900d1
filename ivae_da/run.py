"""The object that users hold: a trained model and what can be done with it."""

import os
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from ivae_da.checks import run_checks
from ivae_da.checks.findings import Check
from ivae_da.checks.merging import keep_earlier
from ivae_da.checks.outcome import Outcome
from ivae_da.checks.subject import Inquiry
from ivae_da.checks.summary import TOP
from ivae_da.data import Dataset, Source
from ivae_da.data.pixels import to_vectors
from ivae_da.data.readers.arrays import as_array
from ivae_da.errors import UserError
from ivae_da.figures import canvas, examples, plots, traversals
from ivae_da.figures.report import report_page
from ivae_da.figures.traversals import Traversal
from ivae_da.files import readable, write_bytes
from ivae_da.inputs import read_examples, read_measurements
from ivae_da.memory import require_memory
from ivae_da.priors.conditional import Prior
from ivae_da.runs.folder import RunFolder
from ivae_da.runs.reading import has_changed, read_again, read_as_run
from ivae_da.runs.trained import Trained
from ivae_da.seeding import seeded
from ivae_da.settings.choices import split_choices

SLIDER_STEPS = 17


class Run:
    """A trained model, from `fit` or `load`. Results are float32 NumPy arrays, and latents count from 0."""

    def __init__(self, trained: Trained, folder: RunFolder | None) -> None:
        self._trained, self._folder = trained, folder
        self._record, self._representation, self._summary = trained.record, trained.representation, trained.summary
        self._checks = {check.fingerprint: check for check in folder.read_checks()} if folder else {}

    def __repr__(self) -> str:
        counts = f"{self.informative.sum()} informative latents of {len(self.spectrum)}"
        return (
            f"<Run {self._name}: {self._record.config.model} on items of shape {self._representation.shape}, {counts}>"
        )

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
        """For each latent, whether its standard deviation is over twice its noise floor."""
        return self._summary.informative.numpy()

    @property
    def names(self) -> list[str]:
        """For each latent, the term that it is pinned to, or else z1, z2, ... by its place."""
        pinned = {place: name for name, place in self._representation.pinned.items()}
        return [pinned.get(i, f"z{i + 1}") for i in range(len(self.spectrum))]

    @property
    def pinned(self) -> list[str]:
        """The terms that have a latent, in the order of the columns of `encode(pose=True)`."""
        return list(self._representation.pinned)

    @property
    def outcome(self) -> Outcome | None:
        """The held-out `error` and `pca_error` at the end of training. A run of format 1 has none."""
        return self._summary.outcome

    @property
    def prior(self) -> Prior:
        """The module p(z | x), with `natural_parameters(x)` for lambda and `statistics(z)` for T."""
        return self._representation.prior

    @property
    def _name(self) -> str:
        return readable(self._folder.path.resolve().name) if self._folder else f"seed {self._record.config.seed}"

    def read(self, data: Source | None = None, **options: Any) -> Dataset:
        """The run's own data, or other data read as that was. `options` override the stored data options."""
        if data is None and self._trained.data is not None and not options:
            return self._trained.data
        return read_as_run(self._record, data, **options)

    def prepare(self, data: Source) -> Tensor:
        """Items as `prior` takes them: images as floats in [0, 1], and vectors after their scaling."""
        return self._representation.prepare(self.read(data, groups=None).x)

    def encode(
        self, data: Source | None = None, *, split: str = "all", raw: bool = False, pose: bool = False
    ) -> np.ndarray:
        """Latents (N, n), most significant first.

        Arguments:
            raw: In the model's own axes and order.
            pose: Only the `pinned` latents, in degrees, pixels and factors.
        """
        model, items = self._representation, self._stored_items(data, split)
        if pose:
            return model.pose.in_own_units(model.encode(items, raw=True)[:, model.model.free :]).numpy()
        return model.encode(items, raw).numpy()

    def canonical(self, data: Source | None = None, *, split: str = "all") -> np.ndarray:
        """The images (N, C, H, W) with their pose undone."""
        items = self._stored_items(data, split)
        require_memory(items.numel(), "the images as floats", "give fewer, or choose a split")
        return self._representation.canonical(items).numpy()

    def _stored_items(self, data: Source | None, split: str) -> Tensor:
        dataset = self.read(data) if data is None or split != "all" else self.read(data, groups=None)
        rows = dataset.rows(split)
        if split != "all" and has_changed(self._record, dataset):
            raise UserError(
                f"{dataset.origin} has changed since training, so its {split} rows are no longer the run's; "
                "restore it, or encode all of it"
            )
        return dataset.x if split == "all" else dataset.take(rows)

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
        starts, stds, names = summary.centres, summary.stds, summary.row_names
        if image is not None:
            items, names = read_examples(image, self._record)
            starts = self._representation.encode(items)
            stds = stds.mean(0).expand_as(starts)
        factors = self.last_check.factors if self.last_check else summary.factors
        return traversals.traverse(
            self._representation.decode, starts, stds, chosen, names, factors, steps, self._representation.pinned
        )

    @torch.no_grad()
    def sample(self, image: Source, count: int = 8, *, seed: int = 0, label: str | None = None) -> np.ndarray:
        """New views (images, count, ...), decoded from z ~ p(z | x). A run conditioned on labels needs `label`."""
        if count < 1:
            raise UserError(f"count must be at least 1, not {count}")
        model, classes = self._representation, self._record.classes
        items = read_examples(image, self._record)[0]
        require_memory(2 * count * items.numel(), f"{count:,} views of each item", "lower --count")
        condition = model.prepare(items)
        if self._trained.builder.condition == "label":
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

        Comparisons and measurements from earlier checks on the same data stay in it.

        Arguments:
            against: Other runs on the same kind of items.
            factors: Your own measurements, as a CSV file or by name, with a value for each row of the data.
        """
        dataset = self.read(data)
        if len(dataset.test) < 2 or len(dataset.train) < 2:
            raise UserError(f"{dataset.origin} has too few items to check on")
        if has_changed(self._record, dataset):
            warnings.warn(
                f"{dataset.origin} has changed since training, and may now hold out items that were trained on",
                stacklevel=2,
            )
        measured = read_measurements(factors, dataset)
        others = [against] if isinstance(against, Run) else against
        subjects = [
            other._trained.subject(other._name, read_again(other._record, dataset, self._record)) for other in others
        ]
        check = run_checks(Inquiry(self._trained.subject(self._name, dataset), self._summary, subjects, measured))
        if earlier := self._checks.pop(check.fingerprint, None):
            keep_earlier(check, earlier)
        self._checks[check.fingerprint] = check
        if self._folder and os.access(self._folder.path, os.W_OK):
            suffix = self._folder.write_check(check, self._record).stem.removeprefix("check")
            for name, figure in plots.check_figures(check).items():
                canvas.save(figure, self._folder.figures / f"{name}{suffix}.png")
        return check

    @property
    def last_check(self) -> Check | None:
        """The latest check. In a run that has just been opened, the one on its own data comes first."""
        return next(reversed(self._checks.values()), None)

    def refit_axes(self, axes: str | None = None, *, blur: float | None = None, data: Source | None = None) -> "Run":
        """A new run with the same model in other axes. It has no folder until you `save` it.

        Arguments:
            axes: As `--axes`; by default the run's own.
            blur: As `--axes-blur`; by default the run's own.
            data: The training data, if the run cannot find it.
        """
        changes = split_choices({"axes": axes, "axes_blur": blur})[0]
        return Run(self._trained.with_new_axes(self.read(data), changes), None)

    def report(self, path: str | Path | None = None) -> Path:
        """Write one HTML page that works offline, with the last check if there is one."""
        if path is None and self._folder is None:
            raise UserError("this run has no folder; give the report a path")
        target = Path(path) if path is not None else self._folder.path / "report.html"  # type: ignore[union-attr]
        small = self._summary.centres.shape[0] * np.prod(self._representation.shape) <= 200_000
        traversal = self.traverse(steps=SLIDER_STEPS if small else 5)
        page = report_page(
            self._name,
            traversal,
            self._summary,
            self.last_check,
            self.settings,
            self._record.command(),
            self._representation.pinned,
        )
        write_bytes(target, page.encode(errors="replace"))
        return target

    def draw_figures(self, folder: str | Path) -> list[Path]:
        """Write the spectrum and the top latents' traversals; with the data at hand, held-out reconstructions too."""
        figures = {"spectrum": plots.spectrum_figure(*self._summary.curves(), self._representation.pinned)}
        if self._trained.data is not None:
            items = self._trained.data.items(self._trained.data.pick("test", examples.RECONSTRUCTED))
            rebuilt = self._representation.reconstruct(
                items, self.outcome.count if self.outcome else self._record.config.latents
            )
            figures["reconstructions"] = examples.reconstructions_figure(items, rebuilt)
        paths = [canvas.save(figure, Path(folder) / f"{name}.png") for name, figure in figures.items()]
        return [paths[0], *self.traverse().save(folder), *paths[1:]]

    def save(self, path: str | Path) -> Path:
        """Write the settings, the weights and the checks to a new run folder."""
        folder = RunFolder(path)
        if self._folder and self._folder.path.resolve() == folder.path.resolve():
            return folder.path
        folder.require_unused()
        folder.write_weights(self._representation, self._summary)
        for check in self._checks.values():
            folder.write_check(check, self._record)
        folder.write_record(self._record)
        return folder.path
