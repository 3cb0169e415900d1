"""A run's traversals and figures, gathered from its model and its data."""

from collections.abc import Sequence

import torch
from matplotlib.figure import Figure
from torch import Tensor

from ivae_da.data import Dataset, Source
from ivae_da.errors import UserError, require_choice
from ivae_da.figures import examples, plots
from ivae_da.figures.traversals import REACH, STEPS, Traversal, evenly_spaced, sweep
from ivae_da.identify.factors import FactorMatch
from ivae_da.models.local import shape_fields
from ivae_da.models.representation import ROWS
from ivae_da.runs.aligning import real_sweep
from ivae_da.runs.inputs import read_examples
from ivae_da.runs.summary import MAX_CLASS_ROWS
from ivae_da.runs.trained import Trained

MAX_REACH = 100


def chosen_latents(trained: Trained, top: int, latents: Sequence[int] | None) -> list[int]:
    count = len(trained.summary.spectrum)
    chosen = list(range(min(top, count)) if latents is None else latents)
    if not chosen or not all(0 <= latent < count for latent in chosen):
        raise UserError(f"choose one or more of this run's {count} latents")
    return chosen


def latent_titles(trained: Trained, matches: list[FactorMatch]) -> list[str]:
    """The user's name stands alone. Otherwise a latent has what it does, and the measurement that it follows."""
    does = {place: name for name, place in trained.representation.pinned.items()} | trained.summary.shape_names
    found = [(match.latent, f"{match.factor} ({match.strength})") for match in matches]
    measured = {(match.latent, match.factor) for match in matches}
    found = [each for each in does.items() if each not in measured] + found
    roles = trained.representation.roles
    about = {latent: ", ".join(name for place, name in found if place == latent) for latent in range(len(roles))}
    about |= trained.given_names
    marks = [f" ({role})" if "shape" in roles else "" for role in roles]
    return [f"Latent {i + 1}{mark}" + (f": {about[i]}" if about[i] else "") for i, mark in enumerate(marks)]


def traversal_of(
    trained: Trained,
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
    summary, model, record, kinds = trained.summary, trained.representation, trained.record, trained.kinds
    if steps < 5 or steps % 4 != 1:
        raise UserError(f"steps must be 5, 9, 13, ... so that -1 and +1 are among them, not {steps}")
    if not 0 < reach <= MAX_REACH:
        raise UserError(f"the range must be above 0 and at most {MAX_REACH} standard deviations, not {reach}")
    spread = spread or ("class" if record.classes else "data")
    require_choice("spread", spread, ("data", "class"))
    fields = shape_fields(model)
    if not 0 < magnify <= MAX_REACH or (magnify != 1 and not fields):
        raise UserError(f"--magnify is for the latents of --model shape, from above 0 to {MAX_REACH}")
    if real is not None and (image is not None or not real.is_images):
        raise UserError("--real makes its pictures from the run's own images, so it needs those and takes no --image")
    starts, stds, names = summary.centres, summary.stds, summary.row_names
    asks_for_clusters = (
        rows is not None and not isinstance(rows, int) and set([rows] if isinstance(rows, str) else rows) <= set(names)
    )
    if not record.classes and kinds and kinds.found.count > 1 and not asks_for_clusters:
        starts, stds, names = kinds.centres[:MAX_CLASS_ROWS], kinds.stds[:MAX_CLASS_ROWS], kinds.names[:MAX_CLASS_ROWS]
    stds = stds if spread == "class" else summary.spectrum.expand_as(stds)
    if image is not None:
        items, names = read_examples(image, record)
        starts = model.encode(items)
        stds = stds.mean(0).expand_as(starts)
    kept = _rows(names, rows)
    starts, stds = (
        starts[kept],
        stds[kept] * torch.tensor([magnify if i in fields else 1.0 for i in range(stds.shape[1])]),
    )
    return Traversal(
        sweep(model.decode, starts, stds, latents, steps, reach)
        if real is None
        else real_sweep(model, real, starts, stds, latents, torch.linspace(-reach, reach, steps)),
        latents,
        [titles[latent] for latent in latents],
        [names[row] for row in kept],
        reach=reach,
        columns=_columns(trained),
        rows_chosen=rows is not None or image is not None,
        displacements={i: (reach * stds[:, i].mean() * fields[i]).numpy() for i in latents if i in fields},
        magnified=magnify,
        is_real=real is not None,
    )


def _columns(trained: Trained) -> list[tuple[str, float]]:
    names, stds = trained.record.preprocessing.columns, trained.summary.column_stds
    return [] if stds is None else list(zip(names or [f"column {i + 1}" for i in range(len(stds))], stds.tolist()))


def spectrum_of(trained: Trained) -> Figure:
    return plots.spectrum_figure(*trained.summary.curves(), trained.representation.pinned, trained.representation.roles)


def reconstructions_of(trained: Trained, data: Dataset) -> Figure:
    if columns := _columns(trained):
        items = data.items(data.pick("test", examples.SCATTERED))
        return plots.columns_figure(items, _rebuilt(trained, items), [name for name, _ in columns])
    items = data.items(data.pick("test", examples.RECONSTRUCTED))
    return examples.reconstructions_figure(items, _rebuilt(trained, items))


def _rebuilt(trained: Trained, items: Tensor) -> Tensor:
    outcome = trained.summary.outcome
    count = outcome.count if outcome else trained.record.config.latents
    return trained.representation.reconstruct(items, count)


def examples_of(trained: Trained, titles: list[str], data: Dataset, latents: list[int]) -> dict[str, Figure]:
    """Real items from the low end of each latent to the high end, and those that are rebuilt worst."""
    model, rows = trained.representation, data.pick("all", trained.representation.row_budget(ROWS))
    order = model.encode(data.take(rows))[:, latents].argsort(0)
    places = (torch.tensor(examples.PERCENTILES) / 100 * (len(rows) - 1)).round().long()
    along = [data.items(rows[column[places]]) for column in order.T]
    errors = model.in_chunks(trained.item_errors, data.of_split())
    worst = errors.argsort(descending=True, stable=True)[: examples.WORST]
    ratios, worst = errors[worst] / errors.median(), data.rows()[worst]
    names = list(map(data.item_name, worst.tolist()))
    return {
        "examples": examples.along_figure(along, [titles[latent] for latent in latents]),
        "worst-explained": examples.worst_figure(
            data.items(worst), trained.reconstruct(data.take(worst)), names, ratios
        ),
    }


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


def usual_magnification(trained: Trained) -> float:
    """Real changes of shape are subtle at two standard deviations."""
    return 2.0 if "shape" in trained.representation.roles else 1.0
