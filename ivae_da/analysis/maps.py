"""A map of the items in two dimensions. It is for looking: no kind and no test is computed on it."""

import json
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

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

MAP_FILE = "map.json"
EMBEDDED = 5000
PLACED_BY = 3


@dataclass(repr=False)
class Map:
    """`coordinates` (N, 2) has a row for each item, and `of_run` each one's kind and latents, by name."""

    coordinates: np.ndarray
    of_run: dict[str, np.ndarray]
    data: Dataset
    scope: str
    basis: Basis

    def __repr__(self) -> str:
        return f"<Map of {len(self.coordinates):,} items>"

    def __str__(self) -> str:
        return f"A map of {len(self.coordinates):,} items. {self.scope}".strip()

    @cached_property
    def colourings(self) -> dict[str, np.ndarray]:
        """The data's columns come first."""
        columns = {name: _few_or_numbers(cells[self.basis.rows]) for name, cells in columns_of(self.data).items()}
        return columns | {name: values for name, values in self.of_run.items() if name not in columns}

    def files(self) -> dict[str, bytes]:
        return {MAP_FILE: json_bytes({"basis": vars(self.basis), "places": self.coordinates.tolist()}, indent=None)}

    def figures(self) -> dict[str, Figure]:
        return {"map": self.figure()}

    def figure(self, colour: str | None = None) -> Figure:
        colour = colour or next((name for name in ("label", "kind") if name in self.colourings), None)
        colours = {"colour": colouring(self.colourings, colour)} if colour else {}
        table = pd.DataFrame(dict(zip("xy", self.coordinates.T)) | colours)
        return map_chart(table, f"Map of {self.data.name}" + (f", by {colour}" if colour else ""))

    def save(self, path: str | Path, colour: str | None = None) -> Path:
        """As a picture, or as coordinates in a .csv or .npy file."""
        path = Path(path)
        if path.suffix.lower() == ".npy":
            write_array(path, self.coordinates)
            return path
        if path.suffix.lower() != ".csv":
            return canvas.save(self.figure(colour), path)
        values = dict(zip("xy", self.coordinates.T))
        added = ["kind"] * ("kind" in self.colourings) + [colour] * bool(colour)
        values |= {
            name: colouring(self.colourings, name) for name in added if name and name not in columns_of(self.data)
        }
        return write_csv(path, self.data.table(self.data.rows(), values))


def colouring(colourings: dict[str, np.ndarray], name: str) -> np.ndarray:
    if (values := column_named(colourings, name)) is None:
        raise UserError(f"--colour {name!r} is no column, latent or kind; choose from {listed(list(colourings))}")
    return values


def map_of(
    run: BaseRun,
    data: Dataset,
    size: bool = True,
    pose: bool = False,
    colour: str | None = None,
    most: int = EMBEDDED,
    z: Tensor | None = None,
) -> Map:
    """A `colour` that is to be used is checked before the work."""
    counted, z = counted_latents(run, data, size, pose), run.model.latents_of(data) if z is None else z
    unplaced = _map_at(np.empty((0, 2)), run, data, z, Basis.of(data, size=size, pose=pose))
    if colour is not None:
        colouring(unplaced.colourings, colour)
    return replace(unplaced, coordinates=embed(on_one_scale(counted, z).numpy(), most))


def kept_map(run: BaseRun, data: Dataset, z: Tensor) -> Map | None:
    """If it is of these very items, whose latents are `z`. Its colours are the run's present kinds and names."""

    def parse(content: bytes) -> tuple[np.ndarray, Basis]:
        stored = json.loads(content)
        return np.array(stored["places"], np.float32), Basis(**stored["basis"])

    if (kept := run.kept(MAP_FILE, parse)) is None or kept[1].key != Basis.of(data).key:
        return None
    return _map_at(kept[0], run, data, z, kept[1])


def _map_at(coordinates: np.ndarray, run: BaseRun, data: Dataset, z: Tensor, basis: Basis) -> Map:
    kinds, table = kept_kinds(run), run.latents
    shown = table.name[(table.index < MOST_LATENTS) | (table.role == MEASURED)]
    latents = dict(zip(shown, z[:, shown.index.tolist()].T.numpy()))
    sorted_as = {"kind": np.array(kinds.names)[kinds.assign(z)[0]]} if kinds and kinds.found.count > 1 else {}
    return Map(coordinates, sorted_as | latents, data, scope_words(run.model, data, **basis.options), basis)


def _few_or_numbers(cells: np.ndarray) -> np.ndarray:
    return typed(cells) if holds_numbers(cells) and len(set(cells)) > len(COLOURS) // 2 else one_spelling(cells)


def embed(points: np.ndarray, most: int = EMBEDDED) -> np.ndarray:
    """t-SNE of at most `most` points. Each other one goes among its nearest, so time grows only with their number."""
    from openTSNE import TSNE

    if len(points) < 5:
        raise UserError(f"a map takes 5 or more items, not {len(points)}")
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
    around = anchors[nearest(points, points[rows], PLACED_BY)]
    # A neighbour that landed on another island must not pull the point into the sea between.
    gaps = np.linalg.norm(around - around[:, :1], axis=2, keepdims=True)
    weights = np.random.default_rng(0).random(gaps.shape) * (gaps <= 3 * np.median(gaps[:, 1]))
    places = (around * weights).sum(1) / weights.sum(1)
    places[rows] = anchors
    return places.astype(np.float32)
