"""Which latents and which columns a study looks at."""

from dataclasses import dataclass

import numpy as np
import torch

from ivae_da.data import Dataset
from ivae_da.data.labels import as_cells
from ivae_da.data.metadata import column_named
from ivae_da.data.readers.columns import listed
from ivae_da.errors import UserError
from ivae_da.runs.kinds import PLACE, SIZE
from ivae_da.runs.trained import Trained

MOST_LATENTS = 64


@dataclass
class Scope:
    """The latents that count, and the sentence that says which."""

    latents: list[int]
    words: str


def scope_of(trained: Trained, data: Dataset, size: bool, pose: bool) -> Scope:
    """Where an object lies in its crop is no biology. Latents that carry nothing are left out too."""
    model, informative = trained.representation, trained.summary.informative.tolist()
    has_size = size and not data.has_lost_sizes
    dropped = {
        place for name, place in model.pinned.items() if (name in PLACE and not pose) or (name in SIZE and not has_size)
    }
    code = [i for i in range(len(informative)) if model.axes.order[i] < model.model.code and i not in dropped]
    latents = [
        i for i in code if informative[i] or i in model.pinned.values() or i in trained.summary.shape_names
    ] or code
    if not size and not set(SIZE) & model.pinned.keys():
        raise UserError("--no-size does not apply: no latent of this run is pinned to size; train with --model shape")
    return Scope(latents[:MOST_LATENTS], scope_words(trained, data, size, pose))


def scope_words(trained: Trained, data: Dataset, size: bool, pose: bool) -> str:
    pinned = trained.representation.pinned
    lost = "Size: not tested, since each image was stretched to fill the frame." if data.has_lost_sizes else ""
    if not trained.record.preprocessing.is_images:
        return ""
    if not pinned:
        what = "position and angle" if lost else "position, angle and size"
        return f"This model cannot tell {what} from the rest, so they count; --model shape can. {lost}".strip()
    places = [word for word, terms in (("position", PLACE[:2]), ("angle", PLACE[2:])) if pinned.keys() & set(terms)]
    words = [f"{' and '.join(places).capitalize()}: {'included' if pose else 'left out'}."] if places else []
    words += ["Angle has no latent of its own here, so it counts."] if "rotate" not in pinned else []
    if not pinned.keys() & set(SIZE):
        return " ".join([*words, lost or "Size has no latent of its own, so it counts."])
    return " ".join([*words, lost or f"Size: {'included' if size else 'left out'}."])


def columns_of(data: Dataset) -> dict[str, np.ndarray]:
    """The metadata, the labels and a container's further arrays, as text."""
    labels = data.label_names(torch.arange(len(data)))
    extras = {name: as_cells(values) for name, values in data.extras.items() if values.shape == (len(data),)}
    return extras | ({"label": np.array(labels, object)} if labels else {}) | data.metadata


def column(data: Dataset, name: str, flag: str) -> np.ndarray:
    """For the rows that are not excluded, with "" for an empty cell."""
    columns = columns_of(data)
    if (cells := column_named(columns, name)) is None:
        known = f"choose from {listed(list(columns))}" if columns else "give a table with --metadata"
        raise UserError(f"{flag} {name!r} is no column of {data.name}; {known}")
    return cells[data.rows().numpy()]
