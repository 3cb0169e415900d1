"""The object that users hold: a trained model, and what can be done with it."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn

from ivae_da.analysis import latent_tables
from ivae_da.analysis.contrast import Contrast, contrast_of, kept_contrast
from ivae_da.analysis.contrast.design import Names
from ivae_da.analysis.drawn import drawn_alike, drawn_from, kept_decoder
from ivae_da.analysis.kinds import CLUSTERING, Kinds, Sorting, earlier_kinds, keep_kinds, kept_kinds, kinds_of
from ivae_da.analysis.labelling import Labelling
from ivae_da.analysis.likeness import Similar, similar_to
from ivae_da.analysis.maps import Map, kept_map_size, map_of
from ivae_da.analysis.outliers import Outliers, outliers_of
from ivae_da.analysis.pictures import chosen_latents, examples_of, traversal_of, usual_magnification
from ivae_da.analysis.traits import Traits, traits_of
from ivae_da.checks import Measurements, check_run
from ivae_da.checks.advice import Adviser, Step
from ivae_da.checks.keeping import drop_scores_of_decoder, drop_scores_of_kinds, keep_check, kept_checks, show_names
from ivae_da.checks.record import Check
from ivae_da.checks.statuses import with_statuses
from ivae_da.data import Source, locate
from ivae_da.data.dataset import Dataset
from ivae_da.data.examples import Examples, read_labels
from ivae_da.data.pixels import to_vectors
from ivae_da.data.readers.arrays import as_array
from ivae_da.data.stored import Items
from ivae_da.errors import UserError, listed
from ivae_da.figures import canvas
from ivae_da.figures.examples import RECONSTRUCTED, reconstructions_figure
from ivae_da.figures.grids import GRID_LATENTS, Grid
from ivae_da.figures.traversals import REACH, STEPS, Traversal
from ivae_da.files import json_bytes, write_bytes
from ivae_da.machine import require_memory
from ivae_da.models.decoder import resized
from ivae_da.models.latents import TOP, Outcome, renamed, titles_of
from ivae_da.models.using import (
    encoder_of,
    export_encoder,
    log_likelihoods,
    redrawn,
    require_two_ends,
    sample_views,
    uncertainties,
    way_between,
    without_pose,
)
from ivae_da.nn.priors import Prior
from ivae_da.processes import joined_group
from ivae_da.report import drawing, report_page, terminal
from ivae_da.report.drawing import Figures
from ivae_da.report.methods import methods_text
from ivae_da.report.sections import survey_of
from ivae_da.settings import decoder_choices, split_choices
from ivae_da.store import BaseRun, parse_names
from ivae_da.store.folder import NAMES_FILE, RunFolder
from ivae_da.store.reading import data_at_hand, has_changed, has_own_data, read_as_run, read_examples
from ivae_da.training import with_new_axes
from ivae_da.training.decoding import require_decodable, train_decoder
from ivae_da.training.halves import halves_of


class Run(BaseRun):
    """A trained model with its data and its kept results, as `fit` and `load` return it.

    Arrays are float32, images are (N, C, H, W) in [0, 1], and latents and kinds count from 0. A method's `data` is
    anything that `fit` takes, and is the run's own data by default. Its `split` is "all", "train" or "test".
    """

    _checked_data: Dataset | None = None  # that of the last check, which the report then shows

    def __repr__(self) -> str:
        counts = f"{self.informative.sum()} informative latents of {len(self.spectrum)}"
        return f"<Run {self.title}: {self.record.config.model} on items of shape {self.model.shape}, {counts}>"

    # What the run is.

    @property
    def settings(self) -> dict[str, Any]:
        """Every setting and data option by name, with the defaults filled in."""
        return self.record.settings()

    @property
    def latents(self) -> pd.DataFrame:
        """The table of latents, with a row for each column of `encode`.

        Columns:
            name: The name that you gave it, or else what it `does`, or else its number.
            role: pose, shape, content, within or measured.
            unit: What a latent is measured in. A value of 1 is `step` of this unit.
            origin: Whether the model `found` it, or it was `asked for`, by the policy or by `--axes local`.
            status: Whether it may be reported, from the last check, or from a closed-form fit itself.
            spread: Its standard deviation over clean training items.
            informative: Whether that spread is over twice its noise floor.
            term: The term of the policy that supervises it, if it is pinned to one.
            does: What it measures, in words, where that is known.
            raw: Its column in `encode(raw=True)`, before the axes mix it with others of its role.
            in_code: False for a flow's residual.
            is_fine: Whether it is a latent of shape that moves a picture too little to be named.
        """
        return with_statuses(self.unchecked_latents, self.last_check)

    @property
    def names(self) -> list[str]:
        """Each latent's name. Change them with `name`."""
        return self.latents.name.tolist()

    @property
    def roles(self) -> list[str]:
        """Each latent's role: pose, shape, content, within or measured."""
        return self.latents.role.tolist()

    @property
    def spectrum(self) -> np.ndarray:
        """Each latent's standard deviation (n,) over clean training items."""
        return self.latents.spread.to_numpy(copy=True)

    @property
    def informative(self) -> np.ndarray:
        """Whether each latent (n,) varies over twice as much as one that carries only noise."""
        return self.latents.informative.to_numpy(copy=True)

    @property
    def pinned(self) -> list[str]:
        """The terms of the policy that have a latent, in the order of the columns of `encode(pose=True)`."""
        return list(self.model.pinned)

    @property
    def titles(self) -> list[str]:
        """Each latent's title in figures, with its number, and its name or the measurement that it follows."""
        matches = self.last_check.factors if self.last_check else self.model.summary.factors
        return titles_of(self.latents, self.given_names, matches)

    @property
    def outcome(self) -> Outcome | None:
        """How training ended: the held-out `error` and `pca_error` through `count` latents, `steps` and `seconds`."""
        return self.model.summary.outcome

    @property
    def prior(self) -> Prior:
        """The module p(z | x), with `natural_parameters(x)` for lambda and `statistics(z)` for T."""
        return self.model.fitted_prior

    def module(self) -> nn.Module:
        """Return a differentiable copy of `encode`, for float images (N, C, H, W) or vectors in their own units.

        It leaves out the `measured` latents, which come last.
        """
        return encoder_of(self.model)

    def pyro_module(self) -> nn.Module:
        """Return a copy of the trained module of `ivae_da.nn`, such as an `IVAE` or a `Flow`.

        It takes items as `prepare` gives them, and works in the raw axes, as `encode(raw=True)` does. The features
        model has no such module, and raises `UserError`.
        """
        return self.model.pyro_module()

    def export(self, path: str | Path) -> Path:
        """Save `module()` as a .pt2 file, which `torch.export.load(path).module()` opens without this package."""
        return export_encoder(self.model, Path(path))

    def refit_axes(self, axes: str | None = None, *, blur: float | None = None, data: Source | None = None) -> "Run":
        """Return a new run with the same model in other axes. It has no folder until you `save` it.

        Arguments:
            axes: As `--axes`. The default is the run's own.
            blur: As `--axes-blur`. The default is the run's own.
            data: The training data, if the run cannot find it.
        """
        changes, _ = split_choices({"axes": axes, "axes_blur": blur})
        return with_new_axes(self, self.read(data), changes)

    @property
    def has_trained_decoder(self) -> bool:
        """Whether the run draws with a decoder from `train_decoder`."""
        return kept_decoder(self) is not None

    def train_decoder(
        self,
        minutes: float | None = None,
        *,
        data: Source | None = None,
        restart: bool = False,
        quiet: bool = False,
        began: float | None = None,
        **settings: Any,
    ) -> bool:
        """Give a features run a decoder, or train its decoder further. Return whether there was any training left.

        The run keeps the decoder. Its latents, kinds and other results do not change.

        Arguments:
            minutes: The budget, which counts the minutes of earlier calls too. The default is 5, or the last call's.
            data: The training data, if the run cannot find it.
            restart: Begin a new decoder, which replaces the present one when it is finished.
            quiet: Print nothing while training.
            began: As in `fit`.
            settings: The flags of `ivae-da train-decoder`, such as steps=2000 or size=128.
        """
        require_decodable(self)
        chosen = decoder_choices({"minutes": minutes, **settings})
        dataset = self.read(data)
        if dataset.fingerprint != self.record.fingerprint:
            raise UserError(f"{dataset.origin} is not the data that this run was trained on; give that with --data")
        with joined_group() as group:
            has_trained = train_decoder(self, dataset, chosen, group, restart, quiet, began)
            if has_trained and group.leads:
                drop_scores_of_decoder(self._checks.values(), self)
        return has_trained

    def save(self, path: str | Path) -> Path:
        """Write the settings, the weights, the kept results and the runs on halves to a new run folder."""
        folder = RunFolder(path)
        if not self.folder or self.folder.path.resolve() != folder.path.resolve():
            folder.require_unused()
            for number, half in enumerate(halves_of(self), 1):
                half.copy_to(folder.half(number))
            self.copy_to(folder)
        return folder.path

    # Reading data.

    def read(self, data: Source | None = None, **options: Any) -> Dataset:
        """Return the run's own data, or other data read in the same way. `options` override the stored data options."""
        if data is None and self.data is not None and not options:
            return self.data
        if data is None and self.record.data is None:  # the run was trained on arrays, which it may still hold
            data = self.data
        return read_as_run(self.record, data, **options)

    def is_own_source(self, data: Source) -> bool:
        """Return whether this name or path is the one that the run's own data has. Nothing is read."""
        return self.record.data is not None and locate(data) == self.record.data

    def prepare(self, data: Source) -> Tensor:
        """Return items as `prior` and `pyro_module()` take them: images as floats, and vectors after their scaling."""
        return self.model.prepare(self.read(data, groups=None).x[:])

    def _read_ungrouped(self, data: Source | None, options: dict[str, Any]) -> Dataset:
        """Read as `read` does, but without asking other data for the column of the run's groups."""
        if data is not None:
            options = {"groups": None} | options
        return self.read(data, **options)

    def _read_for_split(self, data: Source | None, split: str) -> Dataset:
        """Read data to take a split of. The groups decide the split, so they are not needed for "all"."""
        return self._read_ungrouped(data, {}) if split == "all" else self.read(data)

    def _require_same_split(self, dataset: Dataset, split: str) -> None:
        if split != "all" and has_changed(self.record, dataset):
            raise UserError(
                f"{dataset.origin} has changed since training, so its {split} rows are no longer the run's; "
                "restore it, or encode all of it"
            )

    def _items(self, data: Source | None, split: str) -> Items:
        dataset = self._read_for_split(data, split)
        self._require_same_split(dataset, split)
        return dataset.of_split(split)

    def _items_that_fit_memory(self, data: Source | None, split: str) -> Items:
        items = self._items(data, split)
        require_memory(items.shape.numel(), "the items as floats", "give fewer, or choose a split")
        return items

    # Items in and out.

    def encode(
        self, data: Source | None = None, *, split: str = "all", raw: bool = False, pose: bool = False
    ) -> np.ndarray:
        """Return the items' latents (N, n), with the most significant first.

        Arguments:
            raw: Give them in the model's own axes and order.
            pose: Give only the `pinned` latents, in degrees, pixels and factors.
        """
        dataset = self._read_for_split(data, split)
        self._require_same_split(dataset, split)
        z = self.model.latents_of(dataset, split, raw or pose)
        if not pose:
            return z.numpy()
        coordinates = self.model.pose_of(z)  # which refuses a model without a pose
        return self.model.space.in_natural_units(coordinates).numpy()

    def encode_columns(
        self,
        data: Source | None = None,
        *,
        split: str = "all",
        raw: bool = False,
        pose: bool = False,
        uncertainty: bool = False,
        kinds: bool = False,
        traits: bool = False,
        log_likelihood: bool = False,
    ) -> dict[str, np.ndarray]:
        """Return the columns (N,) of `encode` by name, and any further ones that are asked for. The run is not changed.

        Arguments:
            raw: As in `encode`.
            pose: As in `encode`.
            uncertainty: Add each latent's standard deviation, as sd_NAME.
            kinds: Add `kind` and `kind_confidence`.
            traits: Add the columns of `encode_traits`.
            log_likelihood: Add `log_likelihood`.
        """
        if uncertainty and (raw or pose):
            raise UserError("uncertainty is given for the ordinary latents only; leave out raw and pose")
        dataset = self._read_for_split(data, split)
        z = self.encode(dataset, split=split, raw=raw, pose=pose)
        names = latent_tables.column_names(self, raw, pose)
        columns = dict(zip(names, z.T))
        if uncertainty:
            stds = self.uncertainty(dataset, split=split)
            columns |= {latent_tables.UNCERTAINTY_PREFIX + name: column for name, column in zip(names, stds.T)}
        if kinds:
            found = kept_kinds(self) or kinds_of(self, dataset)
            sorting = Sorting(self.model, found, replace(dataset, kept=dataset.rows(split)))
            columns["kind_number" if "kind" in columns else "kind"] = sorting.kind  # a latent may be called "kind"
            columns["kind_confidence"] = sorting.confidence
        if traits:
            columns |= {name: column.to_numpy() for name, column in self.encode_traits(dataset, split=split).items()}
        if log_likelihood:
            columns["log_likelihood"] = self.log_likelihood(dataset, split=split)
        return columns

    def read_latents(self, path: str | Path, *, raw: bool = False) -> np.ndarray:
        """Read latents (N, n) for `decode` from a .npy or .csv file, such as the command `encode` writes."""
        return latent_tables.read_latents(Path(path), latent_tables.column_names(self, raw))

    def decode(self, latents: ArrayLike, *, raw: bool = False, seed: int = 0) -> np.ndarray:
        """Return the items that latents (N, n) stand for: images (N, C, H, W), or vectors in the data's units.

        Arguments:
            raw: Whether the latents are in the model's own axes and order.
            seed: For a decoder from `train_decoder`, the seed of the one noise that all the pictures start from.
        """
        z, count = as_array(latents), len(self.spectrum)
        if z.ndim != 2 or z.shape[1] != count or not len(z):
            raise UserError(f"the latents have shape {z.shape}, but this run takes (N, {count})")
        if decoder := kept_decoder(self):
            return drawn_from(self.model, decoder, to_vectors(z), raw, seed).numpy()
        return self.model.render(to_vectors(z), raw).numpy()

    def canonical(self, data: Source | None = None, *, split: str = "all") -> np.ndarray:
        """Return the images (N, C, H, W) with their pose undone."""
        return without_pose(self.model, self._items_that_fit_memory(data, split)).numpy()

    def reconstruct(self, data: Source | None = None, *, split: str = "all") -> np.ndarray:
        """Return the items (N, ...) drawn again from their leading latents, as many as the setting `latents` says."""
        if decoder := kept_decoder(self):
            return drawn_from(self.model, decoder, self.model.embed(self._items(data, split))).numpy()
        return redrawn(self.model, self._items_that_fit_memory(data, split)).numpy()

    def log_likelihood(self, data: Source | None = None, *, split: str = "all") -> np.ndarray:
        """Return log p(item) (N,) in nats: for a VAE its evidence lower bound, and for a flow the exact value."""
        return log_likelihoods(self.model, self._items(data, split)).numpy()

    def uncertainty(self, data: Source | None = None, *, split: str = "all") -> np.ndarray:
        """Return each latent's standard deviation (N, n): under q(z | item), or if pinned, of its error on views."""
        return uncertainties(self.model, self._items(data, split)).numpy()

    def interpolate(self, a: Source, b: Source, steps: int = STEPS) -> np.ndarray:
        """Return items (steps, ...) along the straight line from the latents of item `a` to those of item `b`."""
        first, _ = read_examples(a, self.record)
        last, _ = read_examples(b, self.record)
        require_two_ends(first, last, steps)
        if decoder := kept_decoder(self):
            ends = torch.cat([first, last])
            return decoder.between(ends, self.model.embed(ends), steps).numpy()
        return way_between(self.model, first, last, steps).numpy()

    def sample(self, image: Source, count: int = 8, *, seed: int = 0, label: str | None = None) -> np.ndarray:
        """Return new views (images, count, ...) of one image or a few, decoded from z ~ p(z | x).

        A run that is conditioned on labels needs the `label` of the class to draw. A decoder from `train_decoder` draws
        the image's own latents from fresh noise.
        """
        images, _ = read_examples(image, self.record)
        if label is None and (decoder := kept_decoder(self)):
            return drawn_alike(self.model, decoder, images, count, seed).numpy()
        return sample_views(self.model, images, count, seed, label).numpy()

    # Checking, and naming latents.

    def check(
        self,
        against: Sequence["Run"] = (),
        *,
        data: Source | None = None,
        factors: Measurements | None = None,
        repeat: bool = False,
    ) -> Check:
        """Test whether the model trained and which latents can be trusted, and say what to run next.

        The run keeps the result. Comparisons and measurements from earlier checks on the same data stay in it.

        Arguments:
            against: Other runs on like items, to compare the latents with.
            factors: Your own measurements, as a CSV file or by name, with a value for each row of the data.
            repeat: Train two runs on halves of the training rows, unless the run has them already.
        """
        others = [against] if isinstance(against, Run) else against
        dataset = self.read(data)
        halves = partial(halves_of, self, dataset if repeat else None)
        check = check_run(self, dataset, others, halves, factors, self._checks.get(dataset.fingerprint))
        self._checks.pop(check.fingerprint, None)  # so that the new one comes last
        self._checks[check.fingerprint] = check
        keep_check(self, check)
        self._checked_data = dataset
        return check

    @cached_property
    def _checks(self) -> dict[str, Check]:
        """The kept checks by their data's fingerprint. They are read once, since every look at `latents` needs one."""
        return kept_checks(self)

    @property
    def last_check(self) -> Check | None:
        """The latest check, or None. In a run that has just been opened, it is the one on its own data, if any."""
        return next(reversed(self._checks.values()), None)

    def name(self, names: Mapping[int, str | None]) -> None:
        """Name latents by their index, for titles, the report and CSV files. The run keeps the names.

        None takes a name away.
        """
        self.results.require_whole(NAMES_FILE, parse_names, "mend or delete it, since new names would replace it")
        given = renamed(self.given_names, names, self.model.latents.name.tolist())
        self.results.write(NAMES_FILE, json_bytes(given))
        show_names(self._checks.values(), self)

    # Kinds, and their traits.

    def kinds(
        self,
        data: Source | None = None,
        *,
        count: int | None = None,
        split: str = "all",
        size: bool | None = None,
        pose: bool | None = None,
    ) -> np.ndarray:
        """Return each item's kind (cluster) as a whole number (N,), from 0 for the largest kind.

        Kinds are fitted on the run's own data, and kept. `restore_kinds` brings back any that they replace.

        Arguments:
            count: How many to find. The default is the kinds that the run has, or else as many as the data shows.
            size: Whether the latents of size count. They do not, unless they did for the kept kinds.
            pose: The same for the latents of position and angle.
        """
        dataset = self._read_for_split(data, split)
        kinds = kinds_of(self, dataset, count, size, pose)
        assigned, _ = kinds.assign(self.model, self._items(dataset, split))
        self._keep_kinds(kinds)
        return assigned

    def sort(
        self,
        data: Source | None = None,
        *,
        count: int | None = None,
        size: bool | None = None,
        pose: bool | None = None,
        back: int | None = None,
    ) -> Sorting:
        """Sort the items into kinds as `kinds` does, and return a result with confidences, sentences and figures.

        The run is not changed until you pass the result to `keep_kinds`.

        Arguments:
            count: As in `kinds`, like `size` and `pose`.
            back: Take the kinds from this many replacements ago, as `restore_kinds` would, and fit none.
        """
        if back is not None and (count, size, pose) != (None, None, None):
            raise UserError("back takes the kinds as they were; leave out count, size and pose")
        dataset = self._read_ungrouped(data, {})
        kinds = kinds_of(self, dataset, count, size, pose) if back is None else earlier_kinds(self, back)
        return Sorting(self.model, kinds, dataset)

    def keep_kinds(self, sorting: Sorting | Labelling) -> None:
        """Make the kinds of a result of `sort`, with their names, the run's kinds; or the labels of one of `label`."""
        if isinstance(sorting, Labelling):
            self._keep_kinds(sorting.as_kinds())
        else:
            self._keep_kinds(sorting.kinds, sorting.saved_in)

    @property
    def kind_names(self) -> list[str]:
        """Each kind's name. Change them with `name_kinds`."""
        return kinds_of(self).names

    def name_kinds(self, names: Mapping[int, str | None]) -> None:
        """Name kinds by their number. The run keeps the names, and None takes one away.

        Kinds that get the same name are merged, and all are then numbered again from the largest. `restore_kinds`
        undoes that.
        """
        self._keep_kinds(kinds_of(self).named(names))

    def restore_kinds(self, back: int = 1) -> None:
        """Go back to the kinds, with their names, from before the last replacement, or from `back` replacements ago."""
        self._keep_kinds(earlier_kinds(self, back))

    def _keep_kinds(self, kinds: Kinds, saved_in: Path | None = None) -> None:
        replaced = keep_kinds(self, kinds, saved_in)
        if replaced is None:
            return
        drop_scores_of_kinds(self._checks.values(), self)
        carried_over = [] if kinds.made_by == CLUSTERING else kinds.names
        lost_names = [name for name in replaced.given_names.values() if name not in carried_over]
        if lost_names:
            names = listed(lost_names)
            message = f"the kinds called {names} are replaced; `kinds --restore` or `restore_kinds()` brings them back"
            warnings.warn(message, stacklevel=3)

    def traits(self, *, repeat: bool = False) -> Traits:
        """Find what varies within each kind once the warps are undone. The run keeps the traits, and their kinds.

        Arguments:
            repeat: Train two runs on halves, unless the run has them already. Without those the traits are untested.
        """
        self.model.require("pose")
        kinds = kinds_of(self)
        traits = traits_of(self, kinds, halves_of(self, self.read() if repeat else None))
        self._keep_kinds(kinds)
        self.results.put(traits)
        return traits

    def encode_traits(self, data: Source | None = None, *, split: str = "all") -> pd.DataFrame:
        """Return the items' traits in standard deviations, with a column for each row of `traits().table`.

        An item has NaN in the traits of other kinds than its own.
        """
        self.model.require("pose")
        kinds = kinds_of(self)
        traits = traits_of(self, kinds)
        scores = traits.scores(self.model, kinds, self._items(data, split))
        return pd.DataFrame(scores.numpy(), columns=traits.table.name.tolist())

    # Items like those that you know.

    def label(self, examples: Examples, data: Source | None = None, **options: Any) -> Labelling:
        """Label every item from a few that you have named, and say which to name next. The run is not changed.

        Arguments:
            examples: A table with the columns `label`, and `file` or `row`; or each label by its row or file name.
            options: Data options, such as `metadata` and `exclude`.
        """
        dataset = self._read_ungrouped(data, options)
        return Labelling(self.model, dataset, read_labels(examples, dataset))

    def similar(self, to: Source | int, count: int = 11, *, data: Source | None = None, **options: Any) -> Similar:
        """Find the items that are most like one, whatever their position and angle.

        Arguments:
            to: An image or a vector, a file that holds one, or the number of a row of the data.
            count: How many items to find.
            options: Data options, such as `metadata` and `exclude`.
        """
        dataset = self._read_ungrouped(data, options)
        if isinstance(to, int | np.integer):
            items, names = dataset.one(int(to)).items(slice(None)), [dataset.item_name(int(to))]
        else:
            items, names = read_examples(to, self.record)
        if len(items) != 1:
            raise UserError(f"give one item to compare with, not {len(items)}")
        return similar_to(self.model, dataset, items[0], names[0] or "the given item", count)

    # Other questions about the data.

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
        keep: bool = True,
        **options: Any,
    ) -> Contrast:
        """Test which latents and which kinds' shares differ between the groups of a column, or along a dose.

        The run keeps the last contrast on its own data, for `report` and `methods`.

        Arguments:
            by: The column of the metadata, or "label" for the labels.
            unit: The column of what was treated independently, such as a well or an animal; or several
                columns, where names are reused. The default is the run's `groups`. "none" says that each item was.
            batch: The column of plates or days. Groups are compared only within one.
            reference: The group that the others are compared with. The default is one called control, or the first.
            dose: Whether to fit a straight line to the column's numbers, or to take them as names. By default they
                are tested as groups, and then for a trend.
            size: Whether the latents of size count.
            pose: Whether the latents of position and angle count.
            only: The latents or roles to test, chosen beforehand. "kinds" stands for the kinds' shares.
            noun: What the sentences call the items, as in "cells".
            keep: False leaves the run as it is, until you pass the result to `keep_contrast`.
            options: Data options, such as `metadata` and `exclude`.
        """
        dataset = self.read(data, **options)
        asked = {"reference": reference, "dose": dose, "size": size, "pose": pose, "only": only, "noun": noun}
        result = contrast_of(self, dataset, by, unit=unit, batch=batch, **asked)
        if keep and self.is_own(dataset):
            self.keep_contrast(result)
        return result

    def keep_contrast(self, contrast: Contrast) -> None:
        """Make a contrast on the run's own data the one that `report` and `methods` show."""
        self.results.put(contrast)

    def advice(self, contrast: Contrast) -> list[Step]:
        """Return what to run after a contrast, as pairs of a `reason` and a `command`."""
        return Adviser.of(self).after(contrast)

    def outliers(
        self, data: Source | None = None, *, size: bool = True, pose: bool = False, **options: Any
    ) -> Outliers:
        """Score every item by how damaged or unusual it is, and find the near copies.

        Arguments:
            size: Whether an unusual size counts.
            pose: Whether the latents of position and angle count.
            options: Data options, such as `metadata` and `exclude`.
        """
        return outliers_of(self, self._read_ungrouped(data, options), size, pose)

    def map(
        self,
        data: Source | None = None,
        *,
        size: bool = True,
        pose: bool = False,
        colour: str | None = None,
        **options: Any,
    ) -> Map:
        """Place the items in two dimensions, with like items close together. It is for looking, and not for testing.

        Arguments:
            size: Whether the latents of size count.
            pose: Whether the latents of position and angle count.
            colour: The column, latent or "kind" that you will pass to the map's `save`. A wrong name is then refused
                before the slow step.
            options: Data options, such as `metadata` and `exclude`.
        """
        return map_of(self, self._read_ungrouped(data, options), size, pose, colour)

    # Words.

    def describe(self) -> str:
        """Return what `train` says last: the held-out error beside PCA's, or a closed-form fit's statuses and kinds."""
        if self.model.summary.verdicts:
            return terminal.describe_verdicts(self, self.data or data_at_hand(self.record))
        return terminal.describe_training(self)

    def describe_origins(self) -> str:
        """Return the sentence that says which latents were asked for, or "" if the model found them all."""
        return terminal.describe_origins(self)

    def methods(self) -> str:
        """Return the methods for a paper, in a few paragraphs, with their references."""
        return methods_text(self, kept_contrast(self), kept_map_size(self))

    def report(self, path: str | Path | None = None, *, show: Sequence[str] = ()) -> Path:
        """Write one HTML page that works offline and shows all that the run keeps, and return its path.

        If the run has no map and no outliers of its data yet, they are made first, and kept.

        Arguments:
            path: The default is `report.html` in the run folder.
            show: Columns to colour the map by. The page holds no others but the labels and those that were contrasted.
        """
        if path is None and self.folder is None:
            raise UserError("this run has no folder; give the report a path")
        target = Path(path or self.place / "report.html")
        columns = show.split(",") if isinstance(show, str) else list(show)
        data = self._checked_data or self.data or data_at_hand(self.record)
        survey = survey_of(self, data)
        page = report_page(self, self.titles, self.last_check, kept_contrast(self), survey, data, columns)
        write_bytes(target, page.encode(errors="replace"))
        if data and survey and self.is_own(data):
            self.results.put(survey.outliers)
            self.results.put(survey.map)
        return target

    # Pictures.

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
        magnify: float | None = 1.0,
        real: bool = False,
    ) -> Traversal:
        """Move each latent in turn while the others stay, and return the items along the way.

        Each row starts from the mean of a class or a kind. A run that cannot draw shows real items along each latent,
        so it needs its data. With a decoder from `train_decoder`, the other latents move as they do in the data.

        Arguments:
            top: How many of the leading latents to move.
            latents: The latents to move, in place of the leading ones.
            image: Start from this image of your own, or from a few. A decoder from `train_decoder` edits that image.
            steps: How many pictures each row has: 5, 7, 9 and so on.
            range: How far to go to each side, in standard deviations.
            spread: Whose standard deviations: each `class`'s, or all the `data`'s, the default without labels. For
                the features model, `class` keeps every row within its kind, and the default keeps half of them.
            rows: How many rows, or their names.
            magnify: Lengthen the steps of the latents of shape by this much, which the captions then say. None
                doubles them if the model has any, as the figures that follow training do.
            real: Make the pictures from real images, aligned and averaged at their own size. The features model shows
                single real items.
        """
        chosen = chosen_latents(self.model, top, latents)
        if magnify is None:
            magnify = usual_magnification(self.model)
        can_draw = "decoder" in self.model.parts or self.has_trained_decoder
        data = self.read() if real or not can_draw else None
        traversal = traversal_of(self, self.titles, chosen, image, steps, range, spread, rows, magnify, data)
        return drawing.marked(traversal, self.last_check)

    def grid(self, top: int = GRID_LATENTS, *, image: Source | int | None = None, **choices: Any) -> Grid:
        """Return the traversals of one image, with a row for each latent and a column for each step.

        Arguments:
            top: How many of the leading latents to move.
            image: An image, or the number of a row of the data. The default is a held-out item, or else, without the
                data or with `rows`, the mean of a class or kind.
            choices: The other arguments of `traverse`. Of several `rows`, the first is taken.
        """
        if isinstance(image, int | np.integer):
            image = self.read().one(int(image))
        elif image is None and "rows" not in choices and not choices.get("real"):
            data = self.data or data_at_hand(self.record)
            image = data.only(data.pick("test", 1)) if data else None
        choices = {"rows": 1, "spread": "data", **choices}
        return self.traverse(top, image=image, **choices).as_grid()

    def figures(self) -> Figures:
        """Return the figures of the run, its last check and its contrast, which `save` writes with their numbers."""
        data = self.read() if self.data is not None or has_own_data(self.record) else None
        return drawing.figures_of(self, self.titles, self.last_check, data)

    def draw_figures(self, folder: str | Path, kind: str = "png") -> list[Path]:
        """Write the spectrum and the top latents' traversals, and return the paths. `kind` is png, pdf or svg.

        A run that holds its data, as one from `fit` does, also draws reconstructions, or its kinds.
        """
        return drawing.draw_first_figures(self, self.titles, Path(folder), kind)

    def draw_examples(
        self,
        folder: str | Path,
        data: Source | None = None,
        *,
        top: int = 10,
        latents: Sequence[int] | None = None,
        kind: str = "png",
    ) -> list[Path]:
        """Write a picture of real items along each latent, and one of those explained worst, and return the paths.

        Arguments:
            top: How many of the leading latents to show.
            latents: The latents to show, in place of the leading ones.
            kind: png, pdf or svg.
        """
        figures = examples_of(self.model, self.titles, self.read(data), chosen_latents(self.model, top, latents))
        return [canvas.save(figure, Path(folder) / f"{name}.{kind}") for name, figure in figures.items()]

    def draw_reconstructions(self, path: str | Path, data: Source | None = None, *, split: str = "all") -> Path:
        """Write a picture of the first items above their reconstructions, and return its path."""
        dataset = self._read_for_split(data, split)
        first = dataset.only(dataset.rows(split)[:RECONSTRUCTED])
        rebuilt = torch.from_numpy(self.reconstruct(first))
        items = first.items(slice(None))
        if self.has_trained_decoder:
            items = resized(items, rebuilt.shape[2:])
            figure = reconstructions_figure(items, rebuilt, len(self.spectrum), "real", is_drawn=True)
        else:
            figure = reconstructions_figure(items, rebuilt, self.model.settings.latents, "given")
        return canvas.save(figure, Path(path))

    def draw_as_paper(
        self, folder: str | Path, traversal: Traversal, data: Source | None = None, *, image_format: str = "png"
    ) -> list[Path]:
        """Write the spectrum as the paper's Fig. 4 and a traversal as its Figs. 5 to 10, and return the paths.

        With `data`, a few of its items above their views come first, as Fig. 3.
        """
        dataset = None if data is None else self._read_ungrouped(data, {})
        return drawing.draw_as_paper(self.model, traversal, dataset, Path(folder), image_format)
