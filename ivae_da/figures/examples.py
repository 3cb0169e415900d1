"""Pictures of data: a preview, augmented views (Fig. 3) and moments."""

import textwrap
from typing import Any

import numpy as np
import torch
from matplotlib import colormaps
from matplotlib.figure import Figure
from scipy.cluster import hierarchy
from torch import Tensor

from ivae_da.augment import PAPER_TERMS, Policy
from ivae_da.data.dataset import Dataset
from ivae_da.figures.canvas import (
    MAX_LABEL,
    TILE,
    Picture,
    as_tiles,
    fonts_for,
    label_width,
    mosaic,
    plain,
    text_style,
    tile_figure,
    tile_rows,
)
from ivae_da.machine import require_seed

COLUMNS = 10
MAX_ROWS = 12
ACROSS, CARD = 6, 1.3  # captioned items in a line, and the inches of each
RECONSTRUCTED, SCATTERED, WORST = 3 * COLUMNS, 300, 12
PERCENTILES = (0, 1, 5, 15, 30, 50, 70, 85, 95, 99, 100)


def rows_figure(rows: list[Tensor], names: list[str], title: str, columns: list[str] | None = None) -> Figure:
    """Rows of images or vectors."""
    return tile_figure(tile_rows(rows), names, title, columns)


def preview_figure(data: Dataset) -> Figure:
    order = data.pick("all", len(data))
    if data.y is None:
        rows = list(order[: 4 * COLUMNS].split(COLUMNS))
    else:
        rows = [order[data.y[order] == label][:COLUMNS] for label in range(min(MAX_ROWS, len(data.classes)))]
    return rows_figure(
        [data.items(row) for row in rows], data.classes[: len(rows)] or [""] * len(rows), "The data as read"
    )


def reconstructions_figure(items: Tensor, rebuilt: Tensor, kind: str = "held out") -> Figure:
    rows = [row for pair in zip(items.split(COLUMNS), rebuilt.split(COLUMNS)) for row in pair]
    return rows_figure(rows, [kind, "rebuilt"] * (len(rows) // 2), "Items above their reconstructions")


def along_figure(rows: list[Tensor], titles: list[str]) -> Figure:
    names = [title.removeprefix("Latent ").partition(" (r = ")[0].partition(" (explains ")[0] for title in titles]
    return rows_figure(rows, names, "Real items along each latent, by percentile", list(map(str, PERCENTILES)))


def worst_figure(items: Tensor, rebuilt: Tensor, names: list[str], ratios: Tensor) -> Figure:
    """`ratios` are the errors over the median one. A long name keeps its end."""
    labels = [f"{name if len(name) < 17 else '...' + name[-13:]} ({ratio:.3g}x)" for name, ratio in zip(names, ratios)]
    rows = list(torch.stack([items, rebuilt], 1))
    return rows_figure(rows, labels, "Worst explained (times the median error)", ["item", "rebuilt"])


def captioned_figure(items: Tensor, names: list[str], captions: list[str], title: str, together: int = 1) -> Figure:
    """Each item has its name above and a caption below, and stands close to those that it belongs `together` with."""
    tiles, lines = as_tiles(items.numpy()), -(-len(items) // ACROSS)
    figure = Picture(
        figsize=(width := CARD * np.clip(len(items), 4, ACROSS) + 0.1, height := (CARD + 0.4) * lines + 0.4)
    )
    for place, (tile, name, caption) in enumerate(zip(tiles, names, captions)):
        left = 0.1 + CARD * (place % ACROSS) + 0.06 * (together - 1) * (1 - 2 * (place % together))
        bottom, side = (CARD + 0.4) * (lines - 1 - place // ACROSS) + 0.36, CARD - 0.15
        axes = figure.add_axes((left / width, bottom / height, side / width, side / height))
        axes.imshow(mosaic(tile[None, None]), interpolation="none")
        axes.set_axis_off()
        style: dict[str, Any] = {"ha": "center", "transform": axes.transAxes}
        axes.text(0.5, 1.03, **text_style(name[-20:], 7), va="bottom", **style)
        axes.text(0.5, -0.04, **text_style(textwrap.fill(caption, 22), 7), va="top", **style)
    figure.suptitle(title, y=1 - 0.08 / height, fontsize=11)
    return figure


def tree_figure(linkage: np.ndarray, names: list[str], shares: np.ndarray, items: Tensor) -> Figure:
    """Coarse groups on the left, and on the right each kind with one item. A fork has the share of its branch."""
    order, count = hierarchy.leaves_list(linkage), len(names)
    places = {kind: (0.0, float(row), shares[kind]) for row, kind in enumerate(order)}
    tiles = as_tiles(items.numpy())[order]
    labels = [f"{plain(names[kind], MAX_LABEL)} ({shares[kind]:.0%})" for kind in order]
    tile = TILE * min(tiles.shape[3] / tiles.shape[2], 4)
    width, height = 3.6 + tile + label_width(names) + 0.8, TILE * count + 0.5
    figure = Picture(figsize=(width, height))
    lines = figure.add_axes((0.1 / width, 0.1 / height, 3.5 / width, TILE * count / height))
    for fork, (first, second, distance, _) in enumerate(linkage, count):
        (x1, y1, one), (x2, y2, two) = places[int(first)], places[int(second)]
        lines.plot([x1, distance, distance, x2], [y1, y1, y2, y2], color="0.3", linewidth=1)
        lines.annotate(f" {one + two:.0%}", (distance, (y1 + y2) / 2), va="center", fontsize=8)
        places[fork] = distance, (y1 + y2) / 2, one + two
    lines.set(xlim=(1.15 * linkage[-1, 2] + 1e-9, 0), ylim=(count - 0.5, -0.5))
    lines.set_axis_off()
    pictures = figure.add_axes((3.6 / width, 0.1 / height, tile / width, TILE * count / height))
    pictures.imshow(mosaic(tiles[:, None]), interpolation="none", extent=(0, 1, count - 0.5, -0.5), aspect="auto")
    pictures.set_yticks(range(count), labels, fontfamily=fonts_for("".join(labels)))
    pictures.tick_params(length=0, labelsize=9, labelleft=False, labelright=True, labelbottom=False)
    pictures.set_frame_on(False)
    figure.suptitle("The kinds from coarse to fine, each with a real item", y=1 - 0.1 / height, fontsize=11)
    return figure


def augmentation_figure(items: Tensor, policy: Policy, seed: int = 0) -> Figure:
    """Items above their views: one row for each of the paper's transformations, or three from any other policy."""
    require_seed(seed)
    generator = torch.Generator().manual_seed(seed)
    policies = {f"view {i + 1}": policy for i in range(3)}
    if policy.text == "paper":
        policies = {
            name: Policy(term, policy.padding) for name, term in zip(("shifted", "rotated", "zoomed"), PAPER_TERMS)
        }
    rows = [items, *(each(items, generator) for each in policies.values())]
    return rows_figure(rows, ["original", *policies], f"Policy: {policy.text}")


def moments_figure(
    images: Tensor, mean: Tensor, variance: Tensor, eigen_images: list[Tensor], policy: Policy
) -> Figure:
    """A row for each image. Variances and eigen-images are each scaled to their own peak; red is positive."""

    images, mean, variance, *eigen_images = (
        torch.from_numpy(as_tiles(each.numpy())) for each in (images, mean, variance, *eigen_images)
    )

    def coloured(values: Tensor, signed: bool) -> np.ndarray:
        level = (values / values.abs().max().clamp_min(1e-12)).numpy()
        if signed and len(level) == 3:
            return 0.5 + level / 2
        rgba = colormaps["RdBu_r"](0.5 + level[0] / 2) if signed else colormaps["inferno"](level.mean(0))
        return rgba[..., :3].transpose(2, 0, 1)

    rows = [
        [
            image.expand(3, -1, -1),
            centre.expand(3, -1, -1),
            coloured(spread, False),
            *(coloured(v, True) for v in vectors),
        ]
        for image, centre, spread, vectors in zip(images, mean, variance, eigen_images)
    ]
    names = ["image", "mean", "variance", *(f"eigen {i + 1}" for i in range(len(eigen_images[0])))]
    return tile_figure(
        np.array([[np.asarray(tile) for tile in row] for row in rows]),
        [""] * len(rows),
        f"Moments under {policy.text}",
        names,
    )
