"""A map of the items in two dimensions. It is for looking: no kind and no test is computed on it."""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from matplotlib.figure import Figure
from torch import Tensor

from ivae_da.analysis import MOST_LATENTS, Basis, counted_latents, on_one_scale, scope_words
from ivae_da.analysis.kinds import kept_kinds
from ivae_da.data.columns import columns_of
from ivae_da.data.dataset import Dataset
from ivae_da.data.labels import one_spelling
from ivae_da.data.metadata import column_named, typed
from ivae_da.data.readers.table import holds_numbers
from ivae_da.errors import UserError, listed
from ivae_da.figures import canvas
from ivae_da.figures.canvas import COLOURS
from ivae_da.figures.maps import map_chart
from ivae_da.files import json_bytes, write_array, write_csv
from ivae_da.identify.pca import nearest
from ivae_da.models.latents import MEASURED
from ivae_da.store import BaseRun
from ivae_da.store.folder import MAP_FILE

EXCLUDED = "excluded"  # in place of the kind of an item that the kinds were fitted without
FEWEST_MAPPED = 5
MOST_EMBEDDED = 5000  # items that t-SNE places. The others go among their neighbours
NEIGHBOURS = 3  # among which such an item is placed
FAR = 3  # a neighbour lies on another island if it is this many times further away than is usual


@dataclass(repr=False)
class Map:
    """The items in two dimensions, with like items close together.

    Attributes:
        coordinates: Each item's place, shaped (N, 2).
        of_run: Each item's kind and latents, by name, as arrays (N,) to colour the map by.
        data: The items.
        scope: The sentences that say which latents did not count.
        basis: What it was made from.
        embedded: How many of the items t-SNE placed, if that is known. The others lie among their neighbours.
    """

    coordinates: np.ndarray
    of_run: dict[str, np.ndarray]
    data: Dataset
    scope: str
    basis: Basis
    embedded: int | None = None

    file_name = MAP_FILE

    def __repr__(self) -> str:
        return f"<Map of {len(self.coordinates):,} items>"

    def __str__(self) -> str:
        return f"A map of {len(self.coordinates):,} items. {self.scope}".strip()

    @property
    def inputs(self) -> dict[str, object]:
        """What the map was made from, by which a run finds it again."""
        return {"items": self.basis.key}

    def to_bytes(self) -> bytes:
        """Return the content of `map.json`."""
        places = self.coordinates.tolist()
        return json_bytes({"basis": vars(self.basis), "places": places, "embedded": self.embedded}, indent=None)

    @cached_property
    def colourings(self) -> dict[str, np.ndarray]:
        """All that the map can be coloured by, as arrays (N,): the data's columns, then the kinds and the latents."""
        columns = {
            name: _categories_or_numbers(cells[self.basis.rows]) for name, cells in columns_of(self.data).items()
        }
        return columns | {name: values for name, values in self.of_run.items() if name not in columns}

    def _colouring(self, name: str) -> np.ndarray:
        values = column_named(self.colourings, name)
        if values is None:
            known = listed(list(self.colourings))
            raise UserError(f"--colour {name!r} is no column, latent or kind; choose from {known}")
        return values

    def figures(self) -> dict[str, Figure]:
        """Return the map's one figure, under the name "map"."""
        return {"map": self.figure()}

    def figure(self, colour: str | None = None) -> Figure:
        """Draw the map, coloured by a column, "label", "kind" or a latent's name. The default is the label or kind."""
        colour = colour or next((name for name in ("label", "kind") if name in self.colourings), None)
        table = pd.DataFrame(self.coordinates, columns=["x", "y"])
        title = f"Map of {self.data.name}"
        if colour:
            table["colour"] = self._colouring(colour)
            title += f", by {colour}"
        return map_chart(table, title)

    def save(self, path: str | Path, colour: str | None = None) -> Path:
        """Write the map as a picture, or its coordinates as a .csv or .npy file, and return the path.

        A .csv file also has each item's name, kind and metadata, and the values of `colour`.
        """
        path = Path(path)
        if path.suffix.lower() == ".npy":
            write_array(path, self.coordinates)
            return path
        if path.suffix.lower() != ".csv":
            return canvas.save(self.figure(colour), path)
        added = ["kind"] if "kind" in self.colourings else []
        if colour:
            added.append(colour)
        columns = dict(zip("xy", self.coordinates.T))
        columns |= {name: self._colouring(name) for name in added if name not in columns_of(self.data)}
        return write_csv(path, self.data.table(self.data.rows(), columns))


def map_of(
    run: BaseRun,
    data: Dataset,
    size: bool = True,
    pose: bool = False,
    colour: str | None = None,
    most: int = MOST_EMBEDDED,
    z: Tensor | None = None,
) -> Map:
    """Map the items of `data`.

    Arguments:
        size: Whether the latents of size count.
        pose: Whether those of position and angle count.
        colour: What the map will be coloured by. A wrong name is then refused before the slow step.
        most: How many items t-SNE places.
        z: The items' latents (N, n), if they are known already.
    """
    counted = counted_latents(run, data, size, pose)
    if z is None:
        z = run.model.latents_of(data)
    basis = Basis.of(data, size=size, pose=pose)
    unplaced = Map(np.empty((0, 2)), _of_run(run, data, z), data, scope_words(run.model, data, size, pose), basis)
    if colour is not None:
        unplaced._colouring(colour)
    points = on_one_scale(counted, z).numpy()
    embedded = min(most, len(points)) if points.shape[1] > 2 else 0
    return replace(unplaced, coordinates=embed(points, most), embedded=embedded)


def kept_map(run: BaseRun, data: Dataset, z: Tensor) -> Map | None:
    """Return the run's map if it is of these very items, whose latents are `z`, with the present kinds and names."""

    def parse(stored: dict[str, Any]) -> Map:
        basis = Basis(**stored["basis"])
        scope = scope_words(run.model, data, **basis.options)
        return Map(np.array(stored["places"], np.float32), {}, data, scope, basis, stored.get("embedded"))

    kept = run.results.get(MAP_FILE, parse, items=Basis.of(data).key)
    return replace(kept, of_run=_of_run(run, data, z)) if kept else None


class MapSize(NamedTuple):
    """How many items a map holds, and how many of those t-SNE placed, if that is known."""

    items: int
    embedded: int | None


def kept_map_size(run: BaseRun) -> MapSize | None:
    """Return the size of the map that the run keeps, if it keeps one."""
    return run.results.read(MAP_FILE, lambda stored: MapSize(len(stored["places"]), stored.get("embedded")))


def _of_run(run: BaseRun, data: Dataset, z: Tensor) -> dict[str, np.ndarray]:
    """Return the kind and the leading latents, by name, of the items whose latents are `z`."""
    kinds, table = kept_kinds(run), run.latents
    columns = {}
    if kinds and kinds.count > 1:
        columns["kind"] = np.array(kinds.names, object)[kinds.assign(run.model, data.of_split(), z)[0]]
        if kinds.excluded and run.is_own(data):
            left_out = set(kinds.excluded)
            columns["kind"][[data.item_name(row) in left_out for row in data.rows().tolist()]] = EXCLUDED
    names = table.name[(table.index < MOST_LATENTS) | (table.role == MEASURED)]
    return columns | dict(zip(names, z[:, names.index.tolist()].T.numpy()))


def _categories_or_numbers(cells: np.ndarray) -> np.ndarray:
    """Return a column as numbers if it has many different ones, and otherwise as categories, each with a colour."""
    has_many_numbers = holds_numbers(cells) and len(set(cells)) > len(COLOURS) // 2
    return typed(cells) if has_many_numbers else one_spelling(cells)


def embed(points: np.ndarray, most: int = MOST_EMBEDDED) -> np.ndarray:
    """Place points (N, D) in the plane (N, 2), by t-SNE of at most `most` of them.

    Each other point goes among its nearest neighbours, so the time grows only in step with their number.
    """
    from openTSNE import TSNE  # only here, since it is slow to import

    if len(points) < FEWEST_MAPPED:
        raise UserError(f"a map takes {FEWEST_MAPPED} or more items, not {len(points)}")
    if np.allclose(points, points[0], rtol=1e-4, atol=1e-6):
        raise UserError("the items are all alike, so there is nothing to map")
    if points.shape[1] <= 2:
        return np.pad(points, [(0, 0), (0, 2 - points.shape[1])])
    rows = np.random.default_rng(0).permutation(len(points))[:most]
    method = TSNE(
        perplexity=min(30, (len(rows) - 1) / 3),
        n_iter=300,
        early_exaggeration_iter=150,
        neighbors="exact",
        negative_gradient_method="bh",
        n_jobs=torch.get_num_threads(),
        random_state=0,
    )
    anchors = np.asarray(method.fit(points[rows].astype(np.float64)))
    places = _among(anchors[nearest(points, points[rows], NEIGHBOURS)])
    places[rows] = anchors
    return places.astype(np.float32)


def _among(neighbours: np.ndarray) -> np.ndarray:
    """Return a random place (N, 2) among each point's neighbours (N, k, 2), of which the nearest comes first."""
    # A neighbour that landed on another island must not pull the point into the gap between the two.
    distances = np.linalg.norm(neighbours - neighbours[:, :1], axis=2, keepdims=True)
    is_close = distances <= FAR * np.median(distances[:, 1])
    weights = np.where(is_close, np.random.default_rng(0).random(distances.shape), 0)
    return (neighbours * weights).sum(1) / weights.sum(1)
