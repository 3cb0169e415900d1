"""The object that users hold: a trained model and what can be done with it."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from torch import Tensor, nn

from ivae_da.analysis.contrast import Contrast, contrast_of, kept_contrast
from ivae_da.analysis.contrast.design import Names
from ivae_da.analysis.kinds import TABLE_FILES, Kinds, Sorting, earlier_kinds, kept_kinds, kinds_files, kinds_of
from ivae_da.analysis.maps import Map, map_of
from ivae_da.analysis.outliers import Outliers, outliers_of
from ivae_da.analysis.pictures import charts_of, chosen_latents, examples_of, traversal_of, usual_traversal
from ivae_da.analysis.traits import Traits, traits_of
from ivae_da.checks import Measurements, check_run
from ivae_da.checks.keeping import check_files, kept_checks, show_names
from ivae_da.checks.record import Check
from ivae_da.checks.statuses import with_statuses
from ivae_da.data import Source
from ivae_da.data.dataset import Dataset
from ivae_da.data.pixels import to_vectors
from ivae_da.data.readers.arrays import as_array
from ivae_da.data.stored import Items
from ivae_da.errors import UserError, listed
from ivae_da.figures import canvas
from ivae_da.figures.traversals import REACH, STEPS, Traversal
from ivae_da.files import json_bytes, write_bytes, write_result
from ivae_da.machine import require_memory
from ivae_da.models.latents import TOP, Outcome, renamed, titles_of
from ivae_da.models.using import (
    encoder_of,
    export_encoder,
    log_likelihoods,
    redrawn,
    sample_views,
    uncertainties,
    way_between,
    without_pose,
)
from ivae_da.nn.priors import Prior
from ivae_da.report import report_page
from ivae_da.report.methods import methods_text
from ivae_da.report.sections import survey_of
from ivae_da.settings import split_choices
from ivae_da.store import NAMES_FILE, BaseRun, parse_names
from ivae_da.store.folder import RunFolder, intact
from ivae_da.store.reading import data_at_hand, has_changed, read_as_run, read_examples
from ivae_da.training import with_new_axes
from ivae_da.training.halves import halves_of

SORTED = 5000  # items, for the sheet of kinds that training draws


class Run(BaseRun):
    """A trained model, from `fit` or `load`. Results are float32 NumPy arrays, and latents count from 0."""

    _checked_data: Dataset | None = None  # that of the last check, which the report then shows

    def __repr__(self) -> str:
        counts = f"{self.informative.sum()} informative latents of {len(self.spectrum)}"
        return f"<Run {self.title}: {self.record.config.model} on items of shape {self.model.shape}, {counts}>"

    # What it is.

    @property
    def settings(self) -> dict[str, Any]:
        """Every setting, with the defaults filled in."""
        return self.record.settings()

    @property
    def latents(self) -> pd.DataFrame:
        """A row for each column of `encode`.

        Columns:
            name: The one that you gave it, or what it `does`, or else its number.
            role: pose, shape, content, within or measured.
            unit: A latent of 1 is `step` in this unit.
            origin: Whether the model `found` it, or it was `asked for`, by the policy or by `--axes local`.
            status: From the last check, or from a closed-form fit itself.
            spread: Its standard deviation over clean training items; `informative` if over twice its noise floor.
            term: Of the policy, if it is pinned to one.
            raw: Its column in `encode(raw=True)`, before the axes mix it with others of its role.
            in_code: False for a flow's residual.
            is_fine: Whether it is of shape, and too slight to be named.
        """
        return with_statuses(self.unchecked_latents, self.last_check)

    @property
    def names(self) -> list[str]:
        return self.latents.name.tolist()

    @property
    def roles(self) -> list[str]:
        return self.latents.role.tolist()

    @property
    def spectrum(self) -> np.ndarray:
        return self.latents.spread.to_numpy(copy=True)

    @property
    def informative(self) -> np.ndarray:
        return self.latents.informative.to_numpy(copy=True)

    @property
    def pinned(self) -> list[str]:
        """The terms that have a latent, in the order of the columns of `encode(pose=True)`."""
        return list(self.model.pinned)

    @property
    def titles(self) -> list[str]:
        matches = self.last_check.factors if self.last_check else self.model.summary.factors
        return titles_of(self.latents, self.given_names, matches)

    @property
    def outcome(self) -> Outcome | None:
        """The held-out `error` and `pca_error` at the end of training."""
        return self.model.summary.outcome

    @property
    def prior(self) -> Prior:
        """The module p(z | x), with `natural_parameters(x)` for lambda and `statistics(z)` for T."""
        return self.model.fitted_prior

    # Items in and out.

    def read(self, data: Source | None = None, **options: Any) -> Dataset:
        """The run's own data, or other data read as that was. `options` override the stored data options."""
        if data is None and self.data is not None and not options:
            return self.data
        return read_as_run(self.record, self.data if data is None and self.record.data is None else data, **options)

    def prepare(self, data: Source) -> Tensor:
        """Items as `prior` takes them: images as floats in [0, 1], and vectors after their scaling."""
        return self.model.prepare(self.read(data, groups=None).x[:])

    def encode(
        self, data: Source | None = None, *, split: str = "all", raw: bool = False, pose: bool = False
    ) -> np.ndarray:
        """Latents (N, n), most significant first.

        Arguments:
            raw: In the model's own axes and order.
            pose: Only the `pinned` latents, in degrees, pixels and factors.
        """
        z = self.model.latents_of(self._with_split(data, split), split, raw or pose)
        if not pose:
            return z.numpy()
        coordinates = self.model.pose_of(z)
        return self.model.space.in_own_units(coordinates).numpy()

    def decode(self, latents: ArrayLike, *, raw: bool = False) -> np.ndarray:
        """Items for latents (N, n): images (N, C, H, W) in [0, 1], or vectors in the data's units."""
        z, count = as_array(latents), len(self.spectrum)
        if z.ndim != 2 or z.shape[1] != count or not len(z):
            raise UserError(f"the latents have shape {z.shape}, but this run takes (N, {count})")
        return self.model.render(to_vectors(z), raw).numpy()

    def canonical(self, data: Source | None = None, *, split: str = "all") -> np.ndarray:
        """The images (N, C, H, W) with their pose undone."""
        return without_pose(self.model, self._few_items(data, split)).numpy()

    def reconstruct(self, data: Source | None = None, *, split: str = "all") -> np.ndarray:
        """The items drawn again from their `latents` most significant latents."""
        return redrawn(self.model, self._few_items(data, split)).numpy()

    def log_likelihood(self, data: Source | None = None, *, split: str = "all") -> np.ndarray:
        """log p(item) in nats, shaped (N,): for a VAE its evidence lower bound, and for a flow the exact value."""
        return log_likelihoods(self.model, self._items(data, split)).numpy()

    def uncertainty(self, data: Source | None = None, *, split: str = "all") -> np.ndarray:
        """The standard deviation (N, n) of each latent: under q(z | item), or if pinned, of its error on views."""
        return uncertainties(self.model, self._items(data, split)).numpy()

    def interpolate(self, a: Source, b: Source, steps: int = STEPS) -> np.ndarray:
        """Items (steps, ...) along the straight line from the latents of one item to those of another."""
        first, last = (read_examples(item, self.record)[0] for item in (a, b))
        return way_between(self.model, first, last, steps).numpy()

    def sample(self, image: Source, count: int = 8, *, seed: int = 0, label: str | None = None) -> np.ndarray:
        """New views (images, count, ...), decoded from z ~ p(z | x). A run conditioned on labels needs `label`."""
        return sample_views(self.model, read_examples(image, self.record)[0], count, seed, label).numpy()

    def module(self) -> nn.Module:
        """A differentiable copy of `encode`, for float images (N, C, H, W) in [0, 1] or vectors in their own units.

        It leaves out the `measured` latents, which come last.
        """
        return encoder_of(self.model)

    def export(self, path: str | Path) -> Path:
        """Save `module()` as a .pt2 file, which `torch.export.load(path).module()` opens without this package."""
        return export_encoder(self.model, Path(path))

    def _read_ungrouped(self, data: Source | None, options: dict[str, Any]) -> Dataset:
        """Other data need not have the run's groups."""
        return self.read(data, **({} if data is None else {"groups": None}) | options)

    def _few_items(self, data: Source | None, split: str) -> Items:
        items = self._items(data, split)
        require_memory(items.shape.numel(), "the items as floats", "give fewer, or choose a split")
        return items

    def _items(self, data: Source | None, split: str) -> Items:
        return self._with_split(data, split).of_split(split)

    def _with_split(self, data: Source | None, split: str) -> Dataset:
        dataset = self.read(data) if data is None or split != "all" else self.read(data, groups=None)
        if split != "all" and has_changed(self.record, dataset):
            raise UserError(
                f"{dataset.origin} has changed since training, so its {split} rows are no longer the run's; "
                "restore it, or encode all of it"
            )
        return dataset

    # Questions. Those that keep their result say so, and do it through `keep`.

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
        others, dataset = [against] if isinstance(against, Run) else against, self.read(data)
        halves = partial(halves_of, self, dataset if repeat else None)
        check = check_run(self, dataset, others, halves, factors, self._checks.get(dataset.fingerprint))
        self.keep(check)
        self._checked_data = dataset
        return check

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
        kinds = kinds_of(self, dataset, count, size, pose)
        found = kinds.assign(self.model.embed(self._items(dataset, split)))[0]
        self.keep(kinds)
        return found

    def traits(self, *, repeat: bool = False) -> Traits:
        """What varies within each kind once the warps are undone. The run keeps them, with its kinds.

        Arguments:
            repeat: Train two runs on halves, unless the run has them already. Without those the traits are untested.
        """
        self.model.require("pose")
        kinds = kinds_of(self)
        traits = traits_of(self, kinds, halves_of(self, self.read() if repeat else None))
        self.keep(kinds)
        self.keep(traits)
        return traits

    def encode_traits(self, data: Source | None = None, *, split: str = "all") -> pd.DataFrame:
        """A column for each row of `traits().table`, in standard deviations, with NaN for items of other kinds."""
        self.model.require("pose")
        traits = traits_of(self, kinds := kinds_of(self))
        scores = traits.scores(self.model, kinds, self._items(data, split))
        return pd.DataFrame(scores.numpy(), columns=traits.table.name.tolist())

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
        only: Names | None = None,
        noun: str | None = None,
        **options: Any,
    ) -> Contrast:
        """What differs between the groups of a column of the metadata, or along it. "label" is the labels.

        The run keeps the last one on its own data.

        Arguments:
            unit: The column of what was treated independently, such as a well or an animal; or several
                columns, where names are reused. By default the run's `groups`. "none" says that each item was.
            batch: The column of plates or days. Groups are compared only within one.
            reference: The group that the others are compared with; by default one called control, or the first.
            dose: Whether the column is a dose; by default, if it has three or more different numbers.
            size: Whether the latents of size count; and `pose`, those of position and angle.
            only: The latents or roles to test, chosen beforehand; "kinds" stands for their shares.
            noun: What the sentences call the items, as in "cells".
            options: Of reading the data, such as `metadata` and `exclude`.
        """
        dataset = self.read(data, **options)
        asked = {"reference": reference, "dose": dose, "size": size, "pose": pose, "only": only, "noun": noun}
        result = contrast_of(self, dataset, by, unit=unit, batch=batch, **asked)
        if self.is_own(dataset):
            self.keep(result)
        return result

    def outliers(
        self, data: Source | None = None, *, size: bool = True, pose: bool = False, **options: Any
    ) -> Outliers:
        """Every item's score and reason, the worst first, and the near copies."""
        return outliers_of(self, self._read_ungrouped(data, options), size, pose)

    def map(self, data: Source | None = None, *, size: bool = True, pose: bool = False, **options: Any) -> Map:
        """The items in two dimensions, for looking."""
        return map_of(self, self._read_ungrouped(data, options), size, pose)

    def refit_axes(self, axes: str | None = None, *, blur: float | None = None, data: Source | None = None) -> "Run":
        """A new run with the same model in other axes. It has no folder until you `save` it.

        Arguments:
            axes: As `--axes`; by default the run's own.
            blur: As `--axes-blur`; by default the run's own.
            data: The training data, if the run cannot find it.
        """
        return with_new_axes(self, self.read(data), split_choices({"axes": axes, "axes_blur": blur})[0])

    # What it keeps.

    def keep(self, result: Kinds | Sorting | Traits | Contrast | Check | Outliers | Map) -> None:
        """The one door through which a result enters the run, and its folder."""
        if isinstance(result, Kinds):
            self._keep_kinds(result)
        elif isinstance(result, Sorting):
            self._keep_kinds(result.kinds, result.saved_in)
        elif isinstance(result, Check):
            self._keep_check(result)
        else:
            self.write(result.files())

    def _keep_kinds(self, kinds: Kinds, saved_in: Path | None = None) -> None:
        """The scores and the table of any kinds that they replace no longer hold, and go."""
        old = kept_kinds(self)
        self.write(kinds_files(self, kinds))
        if old is None or old.digest == kinds.digest:
            return
        for check in self._checks.values():
            check.lines = [line for line in check.lines if not line.key.startswith("kinds.")]
            check.following = ""
        self.write(check_files(self._checks.values(), self.record))
        if (folder := self.writable) and saved_in != folder.kinds_table.resolve():
            write_result(folder.kinds_table, {}, TABLE_FILES)
        if old.given_names:
            names = listed(list(old.given_names.values()))
            message = f"the kinds called {names} are replaced; `kinds --restore` or `restore_kinds()` brings them back"
            warnings.warn(message, stacklevel=4)

    def _keep_check(self, check: Check) -> None:
        self._checks.pop(check.fingerprint, None)
        self._checks[check.fingerprint] = check
        self.write(files := check_files(self._checks.values(), self.record))
        if folder := self.writable:
            suffix = Path(list(files)[-1]).stem.removeprefix("check")
            for name, figure in check.figures().items():
                canvas.save(figure, folder.figures / f"{name}{suffix}.png")

    @cached_property
    def _checks(self) -> dict[str, Check]:
        return kept_checks(self)

    @property
    def last_check(self) -> Check | None:
        """The latest check. In a run that has just been opened, the one on its own data comes first."""
        return next(reversed(self._checks.values()), None)

    def name(self, names: Mapping[int, str | None]) -> None:
        """Name latents, for titles, the report and CSV files. None takes a name away. The run keeps them."""
        with intact(self.place / NAMES_FILE, "mend or delete it, since new names would replace it"):
            before = parse_names(self.files.get(NAMES_FILE, b"{}"))
        given = renamed(before, names, self.model.latents.name.tolist())
        self.write({NAMES_FILE: json_bytes(given)})
        show_names(self._checks.values(), self)

    @property
    def kind_names(self) -> list[str]:
        return kinds_of(self).names

    def name_kinds(self, names: Mapping[int, str | None]) -> None:
        """As `name` does for latents."""
        self.keep(kinds_of(self).named(names))

    def restore_kinds(self, back: int = 1) -> None:
        """Go back to the kinds, with their names, from before the last replacement, or from `back` replacements ago."""
        self.keep(earlier_kinds(self, back))

    def save(self, path: str | Path) -> Path:
        """Write the settings, the weights, all that the run keeps and its runs on halves to a new run folder."""
        folder = RunFolder(path)
        if not self.folder or self.folder.path.resolve() != folder.path.resolve():
            folder.require_unused()
            for number, half in enumerate(halves_of(self), 1):
                half.copy_to(folder.half(number))
            self.copy_to(folder)
        return folder.path

    # Words and pictures.

    def methods(self) -> str:
        """A paragraph for a paper, with its references."""
        return methods_text(self, kept_contrast(self))

    def report(self, path: str | Path | None = None, *, show: Sequence[str] = ()) -> Path:
        """Write one HTML page that works offline, with all that the run keeps.

        If it has no map and no outliers of its data yet, they are made first, and kept.

        Arguments:
            show: Columns to colour the map by. The page holds no others but the labels and those that were contrasted.
        """
        if path is None and self.folder is None:
            raise UserError("this run has no folder; give the report a path")
        data = self._checked_data or self.data or data_at_hand(self.record)
        survey, columns = survey_of(self, data), show.split(",") if isinstance(show, str) else list(show)
        page = report_page(self, self.titles, self.last_check, kept_contrast(self), survey, data, columns)
        write_bytes(target := Path(path or self.place / "report.html"), page.encode(errors="replace"))
        if data and survey and self.is_own(data):
            self.keep(survey.outliers)
            self.keep(survey.map)
        return target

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

        A model with no decoder shows real items along each latent, matched in the others, so it needs its data.

        Arguments:
            range: How far to each side, in standard deviations.
            spread: Whose standard deviations: each `class`'s, or all the `data`'s, the default without labels.
            rows: How many rows, or their names.
            magnify: Lengthen the steps of the latents of shape by this much. The captions say so.
            real: Make the pictures from real images, aligned and averaged at their own size.
        """
        chosen = chosen_latents(self.model, top, latents)
        data = self.read() if real or "decoder" not in self.model.parts else None
        return traversal_of(self, self.titles, chosen, image, steps, range, spread, rows, magnify, data)

    def draw_figures(self, folder: str | Path, kind: str = "png") -> list[Path]:
        """Write the spectrum and the top latents' traversals; with the data at hand, reconstructions or kinds too."""
        traversal, charts = usual_traversal(self, self.titles, self.data), charts_of(self.model, self.data)
        sheets = traversal.save(folder, kind) if traversal else []
        if traversal and traversal.is_items and self.data and (kinds := kept_kinds(self)) and kinds.found.count > 1:
            few = replace(self.data, kept=self.data.pick("all", SORTED))
            charts |= Sorting(self.model, kinds, few).figures()
        *others, spectrum = (canvas.save(charts[name], Path(folder) / f"{name}.{kind}") for name in reversed(charts))
        return [spectrum, *sheets, *others]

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
        figures = examples_of(self.model, self.titles, self.read(data), chosen_latents(self.model, top, latents))
        return [canvas.save(figure, Path(folder) / f"{name}.{kind}") for name, figure in figures.items()]
