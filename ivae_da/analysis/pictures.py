"""A run's pictures, gathered from its model and its data: traversals, the spectrum, reconstructions and examples."""

from collections.abc import Sequence

import numpy as np
import torch
from matplotlib.figure import Figure
from torch import Tensor

from ivae_da.analysis import AVERAGED, mean_picture, sharpest
from ivae_da.analysis.among_items import Rows, Starts, Sweep, drawn_traversal, real_traversal
from ivae_da.analysis.drawn import kept_decoder
from ivae_da.analysis.kinds import kept_kinds
from ivae_da.data import Source
from ivae_da.data.dataset import Dataset
from ivae_da.errors import UserError, require_choice
from ivae_da.figures.examples import (
    PERCENTILES,
    RECONSTRUCTED,
    along_figure,
    reconstructions_figure,
    worst_figure,
)
from ivae_da.figures.plots import columns_figure, spectrum_figure
from ivae_da.figures.traversals import REACH, STEPS, Traversal, evenly_spaced, offsets_of, sweep
from ivae_da.models.base import Model
from ivae_da.models.latent_model import WITHOUT, needs
from ivae_da.models.latents import CONTENT, MEASURED, NOISE_MARGIN, SHAPE, TOP
from ivae_da.models.summary import MAX_CLASS_ROWS
from ivae_da.models.using import item_errors, redrawn
from ivae_da.store import BaseRun
from ivae_da.store.reading import read_examples

MAX_REACH = 100  # standard deviations
MAX_MAGNIFICATION = 100
SHAPE_MAGNIFICATION = 2.0  # real changes of shape are subtle at two standard deviations
SCATTERED = 300  # the vectors that are plotted against their reconstructions
WORST = 12  # the items that are shown as the worst explained

ITEM_ROWS = 6  # in a traversal of a model without a decoder of its own, unless the user chooses the rows

# A traversal of means of real images.
FEWEST_AVERAGED = 12  # images for each picture. A model that can align them averages more
MOVING_WEIGHT = 3  # of the latent that moves, without which its items are drowned by those that match in the others


def chosen_latents(model: Model, top: int, latents: Sequence[int] | None) -> list[int]:
    """Return the `latents` that the user chose, once they are checked, or else the first `top`."""
    count = len(model.latents)
    chosen = list(range(min(top, count)) if latents is None else latents)
    if not chosen or not all(0 <= latent < count for latent in chosen):
        raise UserError(f"choose one or more of this run's {count} latents")
    return chosen


def usual_magnification(model: Model) -> float:
    """Return the factor by which the steps of shape are lengthened in the figures that a run makes by itself."""
    return SHAPE_MAGNIFICATION if (model.latents.role == SHAPE).any() else 1.0


def usual_traversal(run: BaseRun, titles: list[str], data: Dataset | None, steps: int = STEPS) -> Traversal | None:
    """Return the traversal of the top latents that a run shows by itself.

    A run that cannot draw shows real images from `data`. Without images, return None. Real images and a decoder from
    `train-decoder` always take the default steps.
    """
    latents = chosen_latents(run.model, TOP, None)
    if "decoder" in run.model.parts:
        return traversal_of(run, titles, latents, steps=steps, magnify=usual_magnification(run.model))
    if kept_decoder(run):
        return traversal_of(run, titles, latents)
    if data and data.is_images:
        return traversal_of(run, titles, latents, real=data)
    return None


def traversal_of(
    run: BaseRun,
    titles: list[str],
    latents: list[int],
    image: Source | None = None,
    steps: int = STEPS,
    reach: float = REACH,
    spread: str | None = None,
    rows: int | Sequence[str] | None = None,
    magnify: float = 1.0,
    real: Dataset | None = None,
) -> Traversal:
    """Make the pictures of what each of the `latents` does. `titles` has one for every latent of the run.

    A decoder draws them, unless `real` data is given. Then they are means of its images, or single images if the
    model has no decoder of its own. `Run.traverse` describes the other arguments.
    """
    model = run.model
    fields = model.shape_fields()
    _require_traversal(steps, reach, spread or "data", magnify, has_shape=bool(fields))
    titles = [titles[latent] for latent in latents]
    offsets = offsets_of(steps, reach)
    if "decoder" not in model.parts:
        return _among_items(run, Sweep(latents, titles, offsets), image, spread, rows, real)
    if real is not None and (image is not None or not real.is_images):
        raise UserError("--real makes its pictures from the run's own images, so it needs those and takes no --image")

    spread = spread or ("class" if run.record.classes else "data")
    starts = _starts(run, image, spread, rows, prefers_kinds=not run.record.classes)
    rows_chosen = rows is not None or image is not None
    points, stds, names = starts.only(_chosen_rows(starts.names, rows))
    stds = stds * torch.tensor([magnify if latent in fields else 1.0 for latent in range(stds.shape[1])])
    if real is None:
        items = sweep(model.render, points, stds, latents, steps, reach)
    else:
        items = _real_sweep(model, real, points, stds, latents, offsets)
    displacements = {
        latent: (reach * stds[:, latent].mean() * fields[latent]).numpy() for latent in latents if latent in fields
    }
    return Traversal(
        items,
        latents,
        titles,
        names,
        reach=reach,
        columns=_columns(model),
        rows_chosen=rows_chosen,
        displacements=displacements,
        magnified=magnify,
        is_real=real is not None,
    )


def _among_items(
    run: BaseRun,
    sweep: Sweep,
    image: Source | None,
    spread: str | None,
    rows: int | Sequence[str] | None,
    real: Dataset | None,
) -> Traversal:
    """Make the traversal of a model without a decoder of its own: of `real` items, or by the run's trained decoder."""
    groups = _starts(run, None, "class", rows if image is None else None, prefers_kinds=True)
    if image is None:
        wanted = Rows.of_groups(groups, *_across_and_within(groups.names, spread, ITEM_ROWS if rows is None else rows))
    else:
        images, names = read_examples(image, run.record)
        chosen = _chosen_rows(names, rows)
        images, names = images[chosen], [names[row] for row in chosen]
        wanted = Rows(run.model.embed(images), names, [spread == "class"] * len(names), images=images)
    if real is not None and real.is_images:
        return real_traversal(run, sweep, groups, wanted, real)
    decoder = kept_decoder(run)
    if decoder is None:
        raise UserError(WITHOUT["decoder"])
    return drawn_traversal(run, sweep, groups, wanted, decoder)


def _across_and_within(names: list[str], spread: str | None, rows: int | Sequence[str]) -> tuple[list[int], list[int]]:
    """Return the groups whose rows cross all the items, and those whose rows stay within the group.

    Unless `spread` says which, rows that are named stay within, and a number of rows is shared out between both sorts.
    """
    if spread == "data":
        return _chosen_rows(names, rows), []
    if spread == "class" or not isinstance(rows, int):
        return [], _chosen_rows(names, rows)
    return _chosen_rows(names, rows - rows // 2), evenly_spaced(len(names), rows // 2)


def _require_traversal(steps: int, reach: float, spread: str, magnify: float, has_shape: bool) -> None:
    """Raise `UserError` unless these choices can make a traversal."""
    if steps < 5 or steps % 2 == 0:
        raise UserError(f"steps must be 5, 7, 9, ... so that the start is among them, not {steps}")
    if not 0 < reach <= MAX_REACH:
        raise UserError(f"the range must be above 0 and at most {MAX_REACH} standard deviations, not {reach}")
    require_choice("spread", spread, ("data", "class"))
    if not 0 < magnify <= MAX_MAGNIFICATION or (magnify != 1 and not has_shape):
        raise UserError(
            f"--magnify is for the latents of --model shape, and must be above 0 and at most {MAX_MAGNIFICATION}"
        )


def _starts(
    run: BaseRun, image: Source | None, spread: str, rows: int | Sequence[str] | None, prefers_kinds: bool
) -> Starts:
    """Return all the rows that a traversal can have: the user's images, the kinds' means, or the summary's own rows."""
    summary = run.model.summary
    points, stds, names = summary.centres, summary.stds, summary.row_names
    kinds = kept_kinds(run)
    names_summary_rows = rows is not None and not isinstance(rows, int) and set(_as_list(rows)) <= set(names)
    if prefers_kinds and kinds and kinds.found.count > 1 and not names_summary_rows:
        points, stds, names = kinds.centres[:MAX_CLASS_ROWS], kinds.stds[:MAX_CLASS_ROWS], kinds.names[:MAX_CLASS_ROWS]
    if spread == "data":
        stds = summary.spectrum.expand_as(stds)
    if image is not None:
        examples, names = read_examples(image, run.record)
        points = run.model.embed(examples)
        stds = stds.mean(0).expand_as(points)
    return Starts(points, stds, names)


def _as_list(names: Sequence[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


def _chosen_rows(names: list[str], wanted: int | Sequence[str] | None) -> list[int]:
    """Return the places of the `wanted` rows: all of them, so many evenly spaced, or those with these names."""
    if wanted is None:
        return list(range(len(names)))
    if isinstance(wanted, int):
        chosen = evenly_spaced(len(names), max(wanted, 0))
    else:
        chosen = []
        for name in map(str, _as_list(wanted)):
            require_choice("row", name, names)
            chosen.append(names.index(name))
    if not chosen:
        raise UserError("choose one or more rows")
    return chosen


@torch.no_grad()
def _real_sweep(
    model: Model, data: Dataset, starts: Tensor, stds: Tensor, latents: Sequence[int], offsets: Tensor
) -> np.ndarray:
    """Make a traversal's pictures (latents, rows, steps, C, H, W) from real images.

    For each point, the images that are nearest to it in content are aligned and averaged, and get the point's warp.
    """
    rows = model.rows(data, "all")
    sharp = sharpest(data)
    z = model.embed(data.subset(rows))
    is_content = torch.tensor(list((model.latents.role == CONTENT) & model.latents.in_code))
    has_pose = "pose" in model.parts
    count = FEWEST_AVERAGED
    if has_pose:  # aligned images blur less, so up to an eighth of a row's items are taken
        count = max(count, min(AVERAGED, len(rows) // (8 * len(starts))))
    count = min(count, len(rows))

    def mean_near(point: Tensor, moving: int | None = None) -> Tensor:
        weights = is_content.long()
        if moving is not None:
            weights[moving] = MOVING_WEIGHT
        nearest = ((z - point) * weights).square().sum(1).topk(count, largest=False).indices
        return mean_picture(model, sharp, rows[nearest], model.axes.undo(z[nearest]))

    items = torch.empty(len(latents), len(starts), len(offsets), *sharp.shape)
    for row, start in enumerate(starts):
        at_start = mean_near(start)
        for position, latent in enumerate(latents):
            points = start.repeat(len(offsets), 1)
            points[:, latent] += stds[row, latent] * offsets
            pictures = torch.stack([mean_near(point, latent) if is_content[latent] else at_start for point in points])
            if has_pose:
                pictures = model.space.apply_to(pictures, model.warp_of(model.axes.undo(points)), "bicubic")
            items[position, row] = pictures.clamp(0, 1)
    return items.numpy()


def _columns(model: Model) -> list[tuple[str, float]]:
    """Return the name and the standard deviation of each column of vectors. Images have none."""
    stds = model.summary.column_stds
    if stds is None:
        return []
    names = model.preprocessing.columns or [f"column {number}" for number in range(1, len(stds) + 1)]
    return list(zip(names, stds.tolist()))


def spectrum_chart(model: Model) -> Figure:
    """Draw the spread of each learned latent. The measurements are left out, since they have units of their own."""
    table = model.latents[model.latents.role != MEASURED]  # they come last, so the others keep their places
    initial = model.summary.initial_spectrum[: len(table)].numpy()
    floor = model.summary.floor[: len(table)].numpy()
    if model.settings.axes == "motions":  # these axes are not in the order of their spreads
        table = table.sort_values("spread", ascending=False, kind="stable")
        floor = floor[table.index]
        table = table.reset_index(drop=True)
    return spectrum_figure(table, initial, NOISE_MARGIN * floor)


@needs("decoder")
def reconstructions_chart(model: Model, data: Dataset) -> Figure:
    """Draw held-out items with their reconstructions from the top latents."""
    column_names = [name for name, _ in _columns(model)]
    items = data.items(data.pick("test", SCATTERED if column_names else RECONSTRUCTED))
    outcome = model.summary.outcome
    count = outcome.count if outcome else model.settings.latents
    rebuilt = model.reconstruct(items, count)
    if column_names:
        return columns_figure(items, rebuilt, column_names, count)
    return reconstructions_figure(items, rebuilt, count)


def charts_of(model: Model, data: Dataset | None) -> dict[str, Figure]:
    """Return by name the spectrum, and held-out reconstructions if there are data and a decoder."""
    charts = {"spectrum": spectrum_chart(model)}
    reconstructions = reconstructions_chart(model, data) if data else None
    if reconstructions is not None:
        charts["reconstructions"] = reconstructions
    return charts


def examples_of(model: Model, titles: list[str], data: Dataset, latents: list[int]) -> dict[str, Figure]:
    """Return by name a figure of real items along each latent, and one of the items that a decoder rebuilds worst."""
    rows = model.rows(data, "all")
    orders = model.embed(data.take(rows))[:, latents].argsort(0).T
    ranks = (torch.tensor(PERCENTILES) / 100 * (len(rows) - 1)).round().long()
    along = [data.items(rows[order[ranks]]) for order in orders]
    figures = {"examples": along_figure(along, [titles[latent] for latent in latents])}
    worst = _worst_explained(model, data)
    if worst is not None:
        figures["worst-explained"] = worst
    return figures


@needs("decoder")
def _worst_explained(model: Model, data: Dataset) -> Figure | None:
    """Draw the items with the largest errors of reconstruction, or return None if the model gives no such errors."""
    items = data.of_split()
    errors = item_errors(model, items, model.embed(items))
    if errors is None:
        return None
    worst = errors.argsort(descending=True, stable=True)[:WORST]
    rows = data.rows()[worst]
    names = [data.item_name(row) for row in rows.tolist()]
    return worst_figure(data.items(rows), redrawn(model, data.take(rows)), names, errors[worst] / errors.median())
