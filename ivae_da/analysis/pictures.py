"""A run's pictures, gathered from its model and its data: traversals, the spectrum, reconstructions and examples."""

from collections.abc import Mapping, Sequence

import numpy as np
import torch
from matplotlib.figure import Figure
from scipy.optimize import linear_sum_assignment
from torch import Tensor

from ivae_da.analysis import AVERAGED, mean_picture, sharpest
from ivae_da.analysis.kinds import kept_kinds
from ivae_da.data import Source
from ivae_da.data.dataset import Dataset, as_float
from ivae_da.errors import UserError, require_choice
from ivae_da.figures.examples import (
    PERCENTILES,
    RECONSTRUCTED,
    SCATTERED,
    WORST,
    along_figure,
    reconstructions_figure,
    worst_figure,
)
from ivae_da.figures.plots import columns_figure, spectrum_figure
from ivae_da.figures.traversals import REACH, STEPS, Traversal, evenly_spaced, sweep
from ivae_da.models.backbones import shrunk
from ivae_da.models.base import Model, needs
from ivae_da.models.latents import CONTENT, MARGIN, MEASURED, SHAPE, TOP
from ivae_da.models.summary import MAX_CLASS_ROWS
from ivae_da.models.using import item_errors, redrawn
from ivae_da.store import BaseRun
from ivae_da.store.reading import read_examples

MAX_REACH = 100
NEAREST = 12
ITEM_ROWS, ITEM_SIDE, SEARCHED = 5, 96, 5000


def chosen_latents(model: Model, top: int, latents: Sequence[int] | None) -> list[int]:
    count = len(model.latents)
    chosen = list(range(min(top, count)) if latents is None else latents)
    if not chosen or not all(0 <= latent < count for latent in chosen):
        raise UserError(f"choose one or more of this run's {count} latents")
    return chosen


def usual_magnification(model: Model) -> float:
    """Real changes of shape are subtle at two standard deviations."""
    return 2.0 if (model.latents.role == SHAPE).any() else 1.0


def usual_traversal(run: BaseRun, titles: list[str], data: Dataset | None, steps: int = STEPS) -> Traversal | None:
    """Without a decoder it takes images."""
    latents, magnify = chosen_latents(run.model, TOP, None), usual_magnification(run.model)
    if "decoder" in run.model.parts:
        return traversal_of(run, titles, latents, steps=steps, magnify=magnify)
    return traversal_of(run, titles, latents, steps=STEPS, real=data) if data and data.is_images else None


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
    """With `real` data, the pictures are made from its images and not by the decoder."""
    summary, model, record, kinds = run.model.summary, run.model, run.record, kept_kinds(run)
    if steps < 5 or steps % 4 != 1:
        raise UserError(f"steps must be 5, 9, 13, ... so that -1 and +1 are among them, not {steps}")
    if not 0 < reach <= MAX_REACH:
        raise UserError(f"the range must be above 0 and at most {MAX_REACH} standard deviations, not {reach}")
    spread = spread or ("class" if record.classes else "data")
    require_choice("spread", spread, ("data", "class"))
    fields = model.shape_fields()
    if not 0 < magnify <= MAX_REACH or (magnify != 1 and not fields):
        raise UserError(f"--magnify is for the latents of --model shape, from above 0 to {MAX_REACH}")
    is_items = "decoder" not in model.parts and real is not None and real.is_images
    if not is_items:
        model.require("decoder")
    if real is not None and not is_items and (image is not None or not real.is_images):
        raise UserError("--real makes its pictures from the run's own images, so it needs those and takes no --image")
    starts, stds, names = summary.centres, summary.stds, summary.row_names
    asks_for_clusters = not isinstance(rows, int | None) and set([rows] if isinstance(rows, str) else rows) <= set(
        names
    )
    if (is_items or not record.classes) and kinds and kinds.found.count > 1 and not asks_for_clusters:
        starts, stds, names = kinds.centres[:MAX_CLASS_ROWS], kinds.stds[:MAX_CLASS_ROWS], kinds.names[:MAX_CLASS_ROWS]
    stds = stds if spread == "class" else summary.spectrum.expand_as(stds)
    if image is not None:
        examples, names = read_examples(image, record)
        starts = model.embed(examples)
        stds = stds.mean(0).expand_as(starts)
    if real is not None and is_items:
        kept = _rows(names, ITEM_ROWS if rows is None and image is None else rows)
        items = _items_along(model, real, starts[kept], latents, torch.linspace(-reach, reach, steps))
        shown = [titles[latent] for latent in latents], [f"like {names[row]}".strip() for row in kept]
        return Traversal(items, latents, *shown, reach=reach, rows_chosen=True, is_items=True)
    kept = _rows(names, rows)
    lengthening = torch.tensor([magnify if i in fields else 1.0 for i in range(stds.shape[1])])
    starts, stds = starts[kept], stds[kept] * lengthening
    return Traversal(
        sweep(model.render, starts, stds, latents, steps, reach)
        if real is None
        else _real_sweep(model, real, starts, stds, latents, torch.linspace(-reach, reach, steps)),
        latents,
        [titles[latent] for latent in latents],
        [names[row] for row in kept],
        reach=reach,
        columns=_columns(model),
        rows_chosen=rows is not None or image is not None,
        displacements={i: (reach * stds[:, i].mean() * fields[i]).numpy() for i in latents if i in fields},
        magnified=magnify,
        is_real=real is not None,
    )


def _items_along(model: Model, data: Dataset, starts: Tensor, latents: Sequence[int], offsets: Tensor) -> np.ndarray:
    """For each step, the items at that percentile of the latent which are most like each start in the other latents.

    Real latents are skewed, so a step of s stands for the percentile that s standard deviations have in a Gaussian.
    """
    table, rows = model.latents, data.pick("all", SEARCHED)
    z, learned = model.embed(data.subset(rows)), torch.tensor(list(table.role != MEASURED))
    chosen = torch.empty(len(latents), len(starts), len(offsets), dtype=torch.long)
    for position, latent in enumerate(latents):
        others = learned & (torch.arange(len(learned)) != latent)
        unlike = ((z - starts[:, None]) * others).square().sum(2)
        scores = torch.special.ndtri((z[:, latent].argsort().argsort() + 0.5) / len(z))
        for step, offset in enumerate(offsets):
            gaps = (scores - offset).abs()
            near = gaps.argsort()[: max(len(starts), int((gaps < (offsets[1] - offsets[0]) / 2).sum()))]
            starts_at, items_at = linear_sum_assignment(unlike[:, near].numpy())  # so that no item shows twice
            chosen[position, :, step] = near[0]
            chosen[position, starts_at, step] = near[items_at]
    shown, places = rows[chosen].unique(return_inverse=True)
    side = min(ITEM_SIDE, max(data.shape[1:]))
    return model.in_chunks(lambda chunk: shrunk(as_float(chunk), side), data.subset(shown))[places].numpy()


@torch.no_grad()
def _real_sweep(
    model: Model, data: Dataset, starts: Tensor, stds: Tensor, latents: Sequence[int], offsets: Tensor
) -> np.ndarray:
    """A traversal from real images: the items nearest to each point, aligned, averaged and given that point's warp."""
    table, rows, sharp, has_pose = model.latents, model.rows(data, "all"), sharpest(data), "pose" in model.parts
    z, is_content = model.embed(data.subset(rows)), torch.tensor(list((table.role == CONTENT) & table.in_code))
    count = min(len(rows), max(NEAREST, min(AVERAGED, len(rows) // (8 * len(starts)))) if has_pose else NEAREST)

    def template(point: Tensor, latent: int) -> Tensor:
        """The latent that moves counts most, or its items would be drowned by those that match in the others."""
        weights = is_content * (1 + 2 * (torch.arange(len(point)) == latent))
        near = ((z - point) * weights).square().sum(1).topk(count, largest=False).indices
        return mean_picture(model, sharp, rows[near], model.axes.undo(z[near]))

    items = torch.empty(len(latents), len(starts), len(offsets), *sharp.shape)
    for row, start in enumerate(starts):
        still = template(start, -1)
        for position, latent in enumerate(latents):
            points = start.repeat(len(offsets), 1)
            points[:, latent] += stds[row, latent] * offsets
            pictures = torch.stack([template(point, latent) if is_content[latent] else still for point in points])
            if has_pose:
                pictures = model.space.apply_to(pictures, model.warp_of(model.axes.undo(points)), "bicubic")
            items[position, row] = pictures.clamp(0, 1)
    return items.numpy()


def _rows(names: list[str], wanted: int | Sequence[str] | None) -> list[int]:
    if wanted is None:
        return list(range(len(names)))
    if isinstance(wanted, int):
        chosen = evenly_spaced(len(names), max(wanted, 0))
    else:
        wanted = [wanted] if isinstance(wanted, str) else list(map(str, wanted))
        for name in wanted:
            require_choice("row", name, names)
        chosen = [names.index(name) for name in wanted]
    if not chosen:
        raise UserError("choose one or more rows")
    return chosen


def _columns(model: Model) -> list[tuple[str, float]]:
    names, stds = model.preprocessing.columns, model.summary.column_stds
    return [] if stds is None else list(zip(names or [f"column {i + 1}" for i in range(len(stds))], stds.tolist()))


def spectrum_chart(model: Model) -> Figure:
    """Measurements come last, and have units of their own."""
    summary, table = model.summary, model.latents[model.latents.role != MEASURED]
    initial, floor = (each[: len(table)].numpy() for each in (summary.initial_spectrum, summary.floor))
    if model.settings.axes == "motions":  # whose order is another than that of the spreads
        table = table.sort_values("spread", ascending=False, kind="stable")
        table, floor = table.reset_index(drop=True), floor[table.index]
    return spectrum_figure(table, initial, MARGIN * floor)


@needs("decoder")
def reconstructions_chart(model: Model, data: Dataset) -> Figure:
    outcome, columns = model.summary.outcome, _columns(model)
    items = data.items(data.pick("test", SCATTERED if columns else RECONSTRUCTED))
    rebuilt = model.reconstruct(items, outcome.count if outcome else model.settings.latents)
    return (
        columns_figure(items, rebuilt, [name for name, _ in columns])
        if columns
        else reconstructions_figure(items, rebuilt)
    )


def charts_of(model: Model, data: Dataset | None) -> dict[str, Figure]:
    """The spectrum, and with the data held-out reconstructions."""
    return _made(
        {"spectrum": spectrum_chart(model), "reconstructions": reconstructions_chart(model, data) if data else None}
    )


def examples_of(model: Model, titles: list[str], data: Dataset, latents: list[int]) -> dict[str, Figure]:
    """Real items from the low end of each latent to the high end, and those that are rebuilt worst."""
    rows = model.rows(data, "all")
    order = model.embed(data.take(rows))[:, latents].argsort(0)
    ranks = (torch.tensor(PERCENTILES) / 100 * (len(rows) - 1)).round().long()
    along = along_figure([data.items(rows[column[ranks]]) for column in order.T], [titles[i] for i in latents])
    return _made({"examples": along, "worst-explained": _worst_explained(model, data)})


@needs("decoder")
def _worst_explained(model: Model, data: Dataset) -> Figure | None:
    if (errors := item_errors(model, items := data.of_split(), model.embed(items))) is None:
        return None
    worst = errors.argsort(descending=True, stable=True)[:WORST]
    rows, ratios = data.rows()[worst], errors[worst] / errors.median()
    return worst_figure(
        data.items(rows), redrawn(model, data.take(rows)), list(map(data.item_name, rows.tolist())), ratios
    )


def _made(figures: Mapping[str, Figure | None]) -> dict[str, Figure]:
    return {name: figure for name, figure in figures.items() if figure is not None}
