"""The object that users hold: a trained model and what can be done with it."""

import warnings
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from torch import Tensor, nn

from ivae_da.checks import check_run
from ivae_da.checks.findings import Check
from ivae_da.checks.keeping import forget_kinds, halves_of, show_names, store_check, stored_checks
from ivae_da.data import Dataset, Source
from ivae_da.data.pixels import to_vectors
from ivae_da.data.readers.arrays import as_array
from ivae_da.data.readers.columns import listed
from ivae_da.data.stored import Items
from ivae_da.errors import UserError
from ivae_da.figures import canvas
from ivae_da.figures.traversals import REACH, STEPS, Traversal
from ivae_da.models.priors.conditional import Prior
from ivae_da.report import report_page
from ivae_da.runs import export, generating, likelihood
from ivae_da.runs.drawing import (
    chosen_latents,
    examples_of,
    latent_titles,
    reconstructions_of,
    spectrum_of,
    traversal_of,
    usual_magnification,
)
from ivae_da.runs.folder import RunFolder
from ivae_da.runs.inputs import Measurements, read_examples
from ivae_da.runs.kinds import FILES, RunKinds
from ivae_da.runs.migrations import contrast_to_remake
from ivae_da.runs.names import renamed
from ivae_da.runs.reading import has_changed, read_as_run
from ivae_da.runs.summary import TOP, Outcome
from ivae_da.runs.trained import Trained
from ivae_da.settings.choices import split_choices
from ivae_da.studies.contrast import Contrast, contrast_of
from ivae_da.studies.designs import Names
from ivae_da.studies.kinds import kinds_of
from ivae_da.studies.maps import Map, map_of
from ivae_da.studies.methods import methods_text
from ivae_da.studies.outliers import Outliers, outliers_of
from ivae_da.system.files import write_bytes
from ivae_da.system.memory import require_memory
from ivae_da.system.results import write_result


class Run:
    """A trained model, from `fit` or `load`. Results are float32 NumPy arrays, and latents count from 0."""

    def __init__(self, trained: Trained) -> None:
        self._trained, self._record = trained, trained.record
        self._representation, self._summary = trained.representation, trained.summary
        self._checked_data: Dataset | None = None

    @cached_property
    def _checks(self) -> dict[str, Check]:
        return stored_checks(self._trained)

    def __repr__(self) -> str:
        counts = f"{self.informative.sum()} informative latents of {len(self.spectrum)}"
        kind = f"{self._record.config.model} on items of shape {self._representation.shape}"
        return f"<Run {self._trained.name}: {kind}, {counts}>"

    @property
    def settings(self) -> dict[str, Any]:
        """Every setting, with the defaults filled in."""
        return self._record.settings()

    @property
    def spectrum(self) -> np.ndarray:
        """Each latent's standard deviation over clean training items, largest first."""
        return self._summary.spectrum.numpy().copy()

    @property
    def informative(self) -> np.ndarray:
        """For each latent, whether its standard deviation is over twice its noise floor."""
        return self._summary.informative.numpy()

    @property
    def names(self) -> list[str]:
        """For each latent, the name that you gave it, or its term, or what it does, or else z1, z2, ..."""
        return self._trained.names

    @property
    def roles(self) -> list[str]:
        """For each latent, whether it is one of `pose`, `shape` or `content`."""
        return self._representation.roles

    def name(self, names: Mapping[int, str | None]) -> None:
        """Name latents, for titles, the report and CSV files. None takes a name away. The run keeps them."""
        given = renamed(self._trained.given_names, names, self._trained.default_names)
        if self._trained.folder:
            self._trained.folder.write_names(given)
        self._trained.given_names = given
        show_names(self._checks.values(), self._trained)

    @property
    def pinned(self) -> list[str]:
        """The terms that have a latent, in the order of the columns of `encode(pose=True)`."""
        return list(self._representation.pinned)

    @property
    def outcome(self) -> Outcome | None:
        """The held-out `error` and `pca_error` at the end of training."""
        return self._summary.outcome

    @property
    def prior(self) -> Prior:
        """The module p(z | x), with `natural_parameters(x)` for lambda and `statistics(z)` for T."""
        return self._representation.prior

    @property
    def _titles(self) -> list[str]:
        return latent_titles(self._trained, self.last_check.factors if self.last_check else self._summary.factors)

    def read(self, data: Source | None = None, **options: Any) -> Dataset:
        """The run's own data, or other data read as that was. `options` override the stored data options."""
        if data is None and self._trained.data is not None and not options:
            return self._trained.data
        source = self._trained.data if data is None and self._record.data is None else data
        return read_as_run(self._record, source, **options)

    def prepare(self, data: Source) -> Tensor:
        """Items as `prior` takes them: images as floats in [0, 1], and vectors after their scaling."""
        return self._representation.prepare(self.read(data, groups=None).x[:])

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
        return self._representation.canonical(self._few_items(data, split)).numpy()

    def reconstruct(self, data: Source | None = None, *, split: str = "all") -> np.ndarray:
        """The items drawn again from their `latents` most significant latents."""
        return self._trained.reconstruct(self._few_items(data, split)).numpy()

    def log_likelihood(self, data: Source | None = None, *, split: str = "all") -> np.ndarray:
        """log p(item) in nats, shaped (N,): for a VAE its evidence lower bound, and for a flow the exact value.

        The prior is a mixture of Gaussians over the run's classes or clusters, in place of the conditional one.
        """
        return likelihood.log_likelihood(self._representation, self._summary, self._stored_items(data, split)).numpy()

    def uncertainty(self, data: Source | None = None, *, split: str = "all") -> np.ndarray:
        """The standard deviation (N, n) of each latent: under q(z | item), or if pinned, of its error on views."""
        return likelihood.uncertainty(self._representation, self._summary, self._stored_items(data, split)).numpy()

    def _few_items(self, data: Source | None, split: str) -> Items:
        items = self._stored_items(data, split)
        require_memory(items.shape.numel(), "the items as floats", "give fewer, or choose a split")
        return items

    def _stored_items(self, data: Source | None, split: str) -> Items:
        dataset = self.read(data) if data is None or split != "all" else self.read(data, groups=None)

        if split != "all" and has_changed(self._record, dataset):
            raise UserError(
                f"{dataset.origin} has changed since training, so its {split} rows are no longer the run's; "
                "restore it, or encode all of it"
            )
        return dataset.of_split(split)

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
        steps: int = STEPS,
        range: float = REACH,
        spread: str | None = None,
        rows: int | Sequence[str] | None = None,
        magnify: float = 1.0,
        real: bool = False,
    ) -> Traversal:
        """Move the `top` latents, or the chosen ones, from the mean of each class or kind, or from your own image.

        Arguments:
            range: How far to each side, in standard deviations.
            spread: Whose standard deviations: each `class`'s, or all the `data`'s, the default without labels.
            rows: How many rows, or their names.
            magnify: Lengthen the steps of the latents of shape by this much. The captions say so.
            real: Make the pictures from real images, aligned and averaged at their own size.
        """
        return traversal_of(
            self._trained,
            self._titles,
            chosen_latents(self._trained, top, latents),
            image,
            steps,
            range,
            spread,
            rows,
            magnify,
            self.read() if real else None,
        )

    def interpolate(self, a: Source, b: Source, steps: int = STEPS) -> np.ndarray:
        """Items (steps, ...) along the straight line from the latents of one item to those of another."""
        first, last = (read_examples(item, self._record)[0] for item in (a, b))
        return generating.interpolate(self._representation, first, last, steps).numpy()

    def sample(self, image: Source, count: int = 8, *, seed: int = 0, label: str | None = None) -> np.ndarray:
        """New views (images, count, ...), decoded from z ~ p(z | x). A run conditioned on labels needs `label`."""
        return generating.sample_views(self._trained, read_examples(image, self._record)[0], count, seed, label).numpy()

    def module(self) -> nn.Module:
        """A differentiable copy of `encode`, for float images (N, C, H, W) in [0, 1] or vectors in their own units."""
        return export.Encoder(self._representation)

    def export(self, path: str | Path) -> Path:
        """Save `module()` as a .pt2 file, which `torch.export.load(path).module()` opens without this package."""
        return export.export(self._representation, Path(path))

    def check(
        self,
        against: Sequence["Run"] = (),
        *,
        data: Source | None = None,
        factors: Measurements | None = None,
        repeat: bool = False,
    ) -> Check:
        """Whether it trained, which latents can be trusted, and what to run next. The run keeps the result.

        Comparisons and measurements from earlier checks on the same data stay in it.

        Arguments:
            against: Other runs on the same kind of items.
            factors: Your own measurements, as a CSV file or by name, with a value for each row of the data.
            repeat: Train two runs on halves of the training rows, unless the run has them already.
        """
        others, dataset = (
            [other._trained for other in ([against] if isinstance(against, Run) else against)],
            self.read(data),
        )
        check = check_run(self._trained, dataset, others, factors, repeat, self._checks.get(dataset.fingerprint))
        self._checks.pop(check.fingerprint, None)
        self._checks[check.fingerprint], self._checked_data = check, dataset
        show_names([check], self._trained)
        store_check(check, self._trained)
        return check

    @property
    def last_check(self) -> Check | None:
        """The latest check. In a run that has just been opened, the one on its own data comes first."""
        return next(reversed(self._checks.values()), None)

    def kinds(
        self,
        data: Source | None = None,
        *,
        count: int | None = None,
        split: str = "all",
        size: bool | None = None,
        pose: bool | None = None,
    ) -> np.ndarray:
        """Each item's kind, in whole numbers from 0 for the largest. Kinds are fitted on the run's own data, and kept.

        Those that they replace can be had back with `restore_kinds`.

        Arguments:
            count: How many to find. By default those that the run has, or else as many as the data shows.
            size: Whether the latents of size count; and `pose`, those of position and angle. By default neither.
        """
        dataset = self.read(data) if split != "all" or data is None else self.read(data, groups=None)
        kinds = kinds_of(self._trained, dataset, count, size, pose)
        found = kinds.assign(self._representation.encode(self._stored_items(dataset, split)))[0]
        self._keep_kinds(kinds)
        return found

    def _keep_kinds(self, kinds: RunKinds, is_saved: bool = False) -> None:
        """What described the kinds before them goes, unless the run's table of them `is_saved` anew."""
        old, folder = self._trained.kinds, self._trained.writable
        if not self._trained.keep_kinds(kinds):
            return
        forget_kinds(self._checks.values(), self._trained)
        if folder and not is_saved:
            write_result(folder.kinds_result, {}, FILES)
        if old and old.given_names:
            warnings.warn(
                f"the kinds called {listed(list(old.given_names.values()))} are replaced; `kinds --restore` or "
                "`restore_kinds()` brings them back",
                stacklevel=3,
            )

    def _earlier_kinds(self, back: int) -> RunKinds:
        if not 1 <= back <= len(earlier := self._trained.earlier_kinds):
            raise UserError(
                f"this run has {len(self._trained.earlier_kinds)} earlier sets of kinds, so none is {back} back"
            )
        return earlier[-back]

    def restore_kinds(self, back: int = 1) -> None:
        """Go back to the kinds, with their names, from before the last replacement, or from `back` replacements ago."""
        self._keep_kinds(self._earlier_kinds(back))

    @property
    def kind_names(self) -> list[str]:
        return kinds_of(self._trained).names

    def name_kinds(self, names: Mapping[int, str | None]) -> None:
        """As `name` does for latents."""
        self._keep_kinds(kinds_of(self._trained).named(names))

    def contrast(
        self,
        by: str,
        *,
        unit: Names | None = None,
        batch: Names | None = None,
        data: Source | None = None,
        reference: str | None = None,
        dose: bool | None = None,
        size: bool = True,
        pose: bool = False,
        **options: Any,
    ) -> Contrast:
        """What differs between the groups of a column of the metadata, or along it. "label" is the labels.

        Arguments:
            unit: The column of what was treated independently, such as a well or an animal; or several
                columns, where names are reused. By default the run's `groups`. "none" says that each item was.
            batch: The column of plates or days. Groups are compared only within one.
            reference: The group that the others are compared with; by default one called control, or the first.
            dose: Whether the column is a dose; by default, if it has three or more different numbers.
            size: Whether the latents of size count; and `pose`, those of position and angle.
            options: Of reading the data, such as `metadata` and `exclude`.
        """
        dataset = self.read(data, **options)
        result = contrast_of(self._trained, dataset, by, unit, batch, reference, dose, size, pose)
        self._keep_contrast(result, dataset)
        return result

    def _keep_contrast(self, result: Contrast, data: Dataset) -> None:
        if self._trained.is_own(data):
            self._trained.keep_contrast(result.to_dict())

    @property
    def _kept_contrast(self) -> Contrast | None:
        if not (content := self._trained.contrast):
            return None
        try:
            place = self._trained.folder.path if self._trained.folder else Path()
            if (remade := contrast_to_remake(content, self._record, place)) is None:
                return Contrast.from_dict(content).as_named_now(self._trained)
            return contrast_of(self._trained, self.read(**remade[1]), **remade[0])
        except (ValueError, KeyError, TypeError) as error:
            warnings.warn(f"the run's last contrast is left out ({error}); make it again", stacklevel=3)
            return None

    def outliers(
        self, data: Source | None = None, *, size: bool = True, pose: bool = False, **options: Any
    ) -> Outliers:
        """Every item's score and reason, the worst first, and the near copies."""
        return outliers_of(self._trained, self.read(data, **options), size, pose)

    def map(self, data: Source | None = None, *, size: bool = True, pose: bool = False, **options: Any) -> Map:
        """The items in two dimensions, for looking."""
        return map_of(self._trained, self.read(data, **options), size, pose)

    def methods(self) -> str:
        """A paragraph for a paper, with its references."""
        return self._methods(self._kept_contrast)

    def _methods(self, contrast: Contrast | None) -> str:
        check = self._checks.get(self._record.fingerprint)
        statuses = Counter(latent.status for latent in check.latents) if check and check.summary else {}
        return methods_text(self._trained, statuses, bool(check and check.disjoint), contrast)

    def refit_axes(self, axes: str | None = None, *, blur: float | None = None, data: Source | None = None) -> "Run":
        """A new run with the same model in other axes. It has no folder until you `save` it.

        Arguments:
            axes: As `--axes`; by default the run's own.
            blur: As `--axes-blur`; by default the run's own.
            data: The training data, if the run cannot find it.
        """
        changes = split_choices({"axes": axes, "axes_blur": blur})[0]
        return Run(self._trained.with_new_axes(self.read(data), changes))

    def report(self, path: str | Path | None = None, *, show: Sequence[str] = ()) -> Path:
        """Write one HTML page that works offline, with the last check and the last contrast if there are any.

        Arguments:
            show: Columns to colour the map by. The page holds no others but the labels and those that were contrasted.
        """
        if path is None and self._trained.folder is None:
            raise UserError("this run has no folder; give the report a path")
        target = Path(path) if path is not None else self._trained.folder.path / "report.html"  # type: ignore[union-attr]
        contrast, columns = self._kept_contrast, show.split(",") if isinstance(show, str) else list(show)
        page = report_page(
            self._trained, self._titles, self.last_check, self._checked_data, self._methods(contrast), contrast, columns
        )
        write_bytes(target, page.encode(errors="replace"))
        return target

    def draw_figures(self, folder: str | Path, kind: str = "png") -> list[Path]:
        """Write the spectrum and the top latents' traversals; with the data at hand, held-out reconstructions too."""
        figures = {"spectrum": spectrum_of(self._trained)}
        if self._trained.data is not None:
            figures["reconstructions"] = reconstructions_of(self._trained, self._trained.data)
        paths = [canvas.save(figure, Path(folder) / f"{name}.{kind}") for name, figure in figures.items()]
        return [paths[0], *self.traverse(magnify=usual_magnification(self._trained)).save(folder, kind), *paths[1:]]

    def draw_examples(
        self,
        folder: str | Path,
        data: Source | None = None,
        *,
        top: int = 10,
        latents: Sequence[int] | None = None,
        kind: str = "png",
    ) -> list[Path]:
        """Write a picture of real items along each latent, and one of the items that are explained worst."""
        chosen = chosen_latents(self._trained, top, latents)
        figures = examples_of(self._trained, self._titles, self.read(data), chosen)
        return [canvas.save(figure, Path(folder) / f"{name}.{kind}") for name, figure in figures.items()]

    def save(self, path: str | Path) -> Path:
        """Write the settings, the weights, the names, the checks and the runs on halves to a new run folder."""
        folder = RunFolder(path)
        if self._trained.folder and self._trained.folder.path.resolve() == folder.path.resolve():
            return folder.path
        folder.require_unused()
        for check in self._checks.values():
            folder.write_check(check.to_dict(), self._record)
        for number, half in enumerate(halves_of(self._trained), 1):
            half.write(folder.half(number))
        self._trained.write(folder)
        return folder.path
