"""A run's items on a map."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from ivae_da.analysis.maps import EMBEDDED, embed
from ivae_da.data import Dataset
from ivae_da.data.labels import one_spelling
from ivae_da.data.metadata import column_named, typed
from ivae_da.data.readers.columns import listed
from ivae_da.data.readers.table import holds_numbers
from ivae_da.errors import UserError
from ivae_da.figures import canvas
from ivae_da.figures.findings import MOST_COLOURS, map_figure
from ivae_da.runs.trained import Trained
from ivae_da.studies.choosing import MOST_LATENTS, columns_of, scope_of
from ivae_da.system.files import write_array, write_csv


@dataclass(repr=False)
class Map:
    """`coordinates` (N, 2) has a row for each item, and `colourings` a value for each under every name."""

    coordinates: np.ndarray
    colourings: dict[str, np.ndarray]
    data: Dataset
    scope: str

    def __repr__(self) -> str:
        return f"<Map of {len(self.coordinates):,} items>"

    def figure(self, colour: str | None = None) -> Figure:
        colour = colour or next((name for name in ("label", "kind") if name in self.colourings), None)
        return map_figure(
            self.coordinates,
            None if colour is None else colouring(self.colourings, colour),
            f"Map of {self.data.name}" + (f", by {colour}" if colour else ""),
        )

    def save(self, path: str | Path, colour: str | None = None) -> Path:
        """As a picture, or as coordinates in a .csv or .npy file."""
        path = Path(path)
        if path.suffix.lower() == ".npy":
            write_array(path, self.coordinates)
            return path
        if path.suffix.lower() != ".csv":
            return canvas.save(self.figure(colour), path)
        values = dict(zip("xy", self.coordinates.T))
        added = [
            name
            for name in ("kind", colour)
            if name and name not in columns_of(self.data) and (name == colour or name in self.colourings)
        ]
        return write_csv(
            path, self.data.table(self.data.rows(), values | {name: colouring(self.colourings, name) for name in added})
        )


def colouring(colourings: dict[str, np.ndarray], name: str) -> np.ndarray:
    if (values := column_named(colourings, name)) is None:
        raise UserError(f"--colour {name!r} is no column, latent or kind; choose from {listed(list(colourings))}")
    return values


def map_of(
    trained: Trained,
    data: Dataset,
    size: bool = True,
    pose: bool = False,
    colour: str | None = None,
    most: int = EMBEDDED,
) -> Map:
    """A `colour` that is to be used is checked before the work."""
    scope, z, rows = (
        scope_of(trained, data, size, pose),
        trained.representation.encode(data.of_split()),
        data.rows().numpy(),
    )
    colourings = {name: _few_or_numbers(cells[rows]) for name, cells in columns_of(data).items()}
    if trained.kinds and trained.kinds.found.count > 1:
        colourings.setdefault("kind", np.array(trained.kinds.names)[trained.kinds.assign(z)[0]])
    colourings |= {
        name: values for name, values in zip(trained.names[:MOST_LATENTS], z.T.numpy()) if name not in colourings
    }
    if colour is not None:
        colouring(colourings, colour)
    return Map(embed(z[:, scope.latents].numpy(), most), colourings, data, scope.words)


def _few_or_numbers(cells: np.ndarray) -> np.ndarray:
    return typed(cells) if holds_numbers(cells) and len(set(cells)) > MOST_COLOURS // 2 else one_spelling(cells)
