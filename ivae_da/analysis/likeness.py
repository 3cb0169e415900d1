"""How alike items are, and the items that are most like a given one."""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import pandas as pd
import torch
from matplotlib.figure import Figure
from torch import Tensor

from ivae_da.analysis.kinds import points_matrix
from ivae_da.augment.pose import SIZE
from ivae_da.data.dataset import Dataset
from ivae_da.errors import UserError
from ivae_da.figures import canvas
from ivae_da.figures.examples import captioned_figure
from ivae_da.files import write_csv
from ivae_da.models.base import Model
from ivae_da.models.latents import MEASURED

MEASURED_SHARE = 0.3  # the measurements together get this share of the other coordinates' spread
MOST_PICTURED = 59  # similar items on the sheet, beside the one that they are like


class Likeness(NamedTuple):
    """Items as points, in which like items lie close together.

    They are the points in which kinds are found, with size and any measurements. Position and angle do not count.

    Attributes:
        z: The items' latents (N, n).
        matrix: The map from latents to the points, but for the model's further coordinates.
        points: Shaped (N, D).
    """

    z: Tensor
    matrix: Tensor
    points: Tensor

    @staticmethod
    def of(model: Model, data: Dataset) -> "Likeness":
        """Place the items of the data that are not excluded."""
        items = data.of_split()
        z, further = model.embed(items), model.further_coordinates(items)
        learned = points_matrix(model, z, () if data.has_lost_sizes else SIZE)
        spread = torch.cat([z @ learned, further], 1).var(0, correction=0).sum().sqrt()

        spreads = model.summary.spectrum
        is_measured = torch.tensor(list(model.latents.role == MEASURED)) & (spreads > 0)
        measured = torch.eye(len(spreads))[:, is_measured] / spreads[is_measured]
        matrix = torch.cat([learned, measured * MEASURED_SHARE * spread / is_measured.sum().sqrt()], 1)
        return Likeness(z, matrix, torch.cat([z @ matrix, further], 1))


@dataclass(repr=False)
class Similar:
    """The items that are most like a given one, from the nearest. Print it for their names.

    Attributes:
        rows: Their rows in the data.
        distances: Their distances from the given item, where 1 is its median distance from all the items.
        data: The items among which they were sought.
        item: The given item, and `name` its name.
    """

    rows: Tensor
    distances: Tensor
    data: Dataset
    item: Tensor
    name: str

    def __repr__(self) -> str:
        return f"<Similar: {len(self.rows)} items like {self.name}>"

    def __str__(self) -> str:
        lines = [f"{distance:8.2f}  {name}" for distance, name in zip(self.distances.tolist(), self.names)]
        return "\n".join([f"distance  most like {self.name} (a typical item is at 1)", *lines])

    @property
    def names(self) -> list[str]:
        """The name of each item's file, or else its row."""
        return [self.data.item_name(row) for row in self.rows.tolist()]

    @property
    def table(self) -> pd.DataFrame:
        """Each item's file or index, its `distance`, and its label and metadata."""
        return pd.DataFrame(self.data.table(self.rows, {"distance": self.distances.numpy()}))

    def figure(self) -> Figure:
        """Draw the given item, followed by the items that are most like it."""
        items = torch.cat([self.item[None], self.data.items(self.rows[:MOST_PICTURED])])
        captions = ["the given item", *(f"distance {distance:.2f}" for distance in self.distances.tolist())]
        return captioned_figure(items, [self.name, *self.names], captions, "The most similar real items")

    def save(self, path: str | Path) -> Path:
        """Write the sheet as a picture, or the table as a .csv file, and return the path."""
        path = Path(path)
        return write_csv(path, self.table) if path.suffix.lower() == ".csv" else canvas.save(self.figure(), path)


def similar_to(model: Model, data: Dataset, item: Tensor, name: str, count: int) -> Similar:
    """Find the `count` items of the data that are most like a float item. If the data holds it, it is left out."""
    if count < 1:
        raise UserError(f"count must be at least 1, not {count}")
    likeness = Likeness.of(model, data)
    point = torch.cat([model.embed(item[None]) @ likeness.matrix, model.further_coordinates(item[None])], 1)
    distances = (likeness.points - point).norm(dim=1)
    nearest = distances.argsort(stable=True)[: count + 1]
    rows = data.rows()[nearest]
    equal = [place for place, row in enumerate(rows) if data.items(row[None])[0].equal(item)]
    named = [place for place in equal if Path(data.item_name(int(rows[place]))).name == Path(name).name]
    itself = (named or equal)[:1]  # its copies stay in the list
    others = [place for place in range(len(rows)) if place not in itself][:count]
    return Similar(rows[others], distances[nearest[others]] / distances.median().clamp_min(1e-20), data, item, name)
