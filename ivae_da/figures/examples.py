"""Figures of real items: a preview, reconstructions, examples, the tree of kinds, views (Fig. 3) and moments."""

import math
import textwrap
from typing import Any

import numpy as np
import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy.cluster import hierarchy
from torch import Tensor

from ivae_da.augment import PAPER_TERMS, Policy
from ivae_da.data.dataset import Dataset
from ivae_da.figures.canvas import (
    MAX_LABEL,
    TILE,
    Picture,
    add_axes_in_inches,
    as_rgb,
    as_tiles,
    fonts_for,
    heat_tiles,
    label_width,
    mosaic,
    plain,
    text_style,
    tile_figure,
    tile_rows,
)
from ivae_da.machine import require_seed

COLUMNS = 10  # items in a row
PREVIEWED_CLASSES = 12  # the most classes that get a row in the preview
PREVIEWED_ROWS = 4  # for data without labels
RECONSTRUCTED = 3 * COLUMNS  # the images that are shown with their reconstructions
PERCENTILES = (0, 1, 5, 15, 30, 50, 70, 85, 95, 99, 100)  # at which real items show a latent
MAX_ITEM_NAME = 16  # characters, in the label of a row

# A card is an item with its name and a caption. Its lengths are in inches.
CARDS_ACROSS = 6
CARD_WIDTH = 1.3
CARD_HEIGHT = CARD_WIDTH + 0.4
CARD_PICTURE = CARD_WIDTH - 0.15


def rows_figure(rows: list[Tensor], names: list[str], title: str, columns: list[str] | None = None) -> Figure:
    """Draw rows of images (N, C, H, W) or vectors (N, D), with a name for each row and optionally for each column."""
    return tile_figure(tile_rows(rows), names, title, columns)


def preview_figure(data: Dataset) -> Figure:
    """Draw some items as they were read, with a row for each class if there are labels."""
    order = data.pick("all", len(data))
    if data.y is None:
        rows = list(order[: PREVIEWED_ROWS * COLUMNS].split(COLUMNS))
    else:
        labels = range(min(PREVIEWED_CLASSES, len(data.classes)))
        rows = [order[data.y[order] == label][:COLUMNS] for label in labels]
    names = data.classes[: len(rows)] or [""] * len(rows)
    return rows_figure([data.items(row) for row in rows], names, "The data as read")


def reconstructions_figure(
    items: Tensor, rebuilt: Tensor, count: int, label: str = "held out", is_drawn: bool = False
) -> Figure:
    """Draw rows of items, called `label`, each above the row that was rebuilt, or drawn anew, from `count` latents."""
    rows, names = [], []
    for originals, reconstructions in zip(items.split(COLUMNS), rebuilt.split(COLUMNS)):
        rows += [originals, reconstructions]
        names += [label, "drawn" if is_drawn else "rebuilt"]
    pictures = "pictures drawn" if is_drawn else "their reconstructions"
    return rows_figure(rows, names, f"Items above {pictures} from {count} {'latent' if count == 1 else 'latents'}")


def along_figure(rows: list[Tensor], titles: list[str]) -> Figure:
    """Draw a row for each latent, with the real items that lie at its `PERCENTILES`."""
    # A row has room for the latent's number and name, but not for the scores at the end of its title.
    names = [title.removeprefix("Latent ").partition(" (r = ")[0].partition(" (explains ")[0] for title in titles]
    return rows_figure(rows, names, "Real items along each latent, by percentile", list(map(str, PERCENTILES)))


def worst_figure(items: Tensor, rebuilt: Tensor, names: list[str], ratios: Tensor) -> Figure:
    """Draw the items that are rebuilt worst beside their reconstructions. `ratios` are their errors over the median."""
    labels = []
    for name, ratio in zip(names, ratios):
        if len(name) > MAX_ITEM_NAME:
            name = "..." + name[3 - MAX_ITEM_NAME :]  # files differ at the ends of their paths
        labels.append(f"{name} ({ratio:.3g}x)")
    rows = list(torch.stack([items, rebuilt], 1))
    return rows_figure(rows, labels, "Worst explained (times the median error)", ["item", "rebuilt"])


def captioned_figure(items: Tensor, names: list[str], captions: list[str], title: str, together: int = 1) -> Figure:
    """Draw each item with its name above and a caption below. With `together=2`, the items stand in close pairs."""
    lines = math.ceil(len(items) / CARDS_ACROSS)
    width = CARD_WIDTH * np.clip(len(items), 4, CARDS_ACROSS) + 0.1
    height = CARD_HEIGHT * lines + 0.4
    figure = Picture(figsize=(width, height))
    for place, (tile, name, caption) in enumerate(zip(as_tiles(items.numpy()), names, captions)):
        line, column = divmod(place, CARDS_ACROSS)
        towards_partner = 0.06 * (together - 1) * (1 - 2 * (place % together))
        left = 0.1 + CARD_WIDTH * column + towards_partner
        bottom = CARD_HEIGHT * (lines - 1 - line) + 0.36
        axes = add_axes_in_inches(figure, left, bottom, CARD_PICTURE, CARD_PICTURE)
        axes.imshow(mosaic(tile[None, None]), interpolation="none")
        axes.set_axis_off()
        centred: dict[str, Any] = {"ha": "center", "transform": axes.transAxes}
        axes.text(0.5, 1.03, **text_style(name[-20:], 7), va="bottom", **centred)
        axes.text(0.5, -0.04, **text_style(textwrap.fill(caption, 22), 7), va="top", **centred)
    figure.suptitle(title, y=1 - 0.08 / height, fontsize=11)
    return figure


def tree_figure(linkage: np.ndarray, names: list[str], shares: np.ndarray, items: Tensor) -> Figure:
    """Draw the kinds as a tree, with coarse groups on the left, and each kind with one of its `items` on the right.

    `linkage` is SciPy's, and `shares` (kinds,) holds the share of the data in each kind.
    """
    order = hierarchy.leaves_list(linkage)
    count = len(names)
    tiles = as_tiles(items.numpy())[order]
    # All lengths are in inches.
    tile_width = TILE * min(tiles.shape[3] / tiles.shape[2], 4)
    margin, tree_width = 0.1, 3.5
    width = margin + tree_width + tile_width + label_width(names) + 0.8
    height = TILE * count + 0.5
    figure = Picture(figsize=(width, height))
    _draw_tree(add_axes_in_inches(figure, margin, margin, tree_width, TILE * count), linkage, order, shares)

    leaves = add_axes_in_inches(figure, margin + tree_width, margin, tile_width, TILE * count)
    leaves.imshow(mosaic(tiles[:, None]), interpolation="none", extent=(0, 1, count - 0.5, -0.5), aspect="auto")
    labels = [f"{plain(names[kind], MAX_LABEL)} ({shares[kind]:.0%})" for kind in order]
    leaves.set_yticks(range(count), labels, fontfamily=fonts_for("".join(labels)))
    leaves.tick_params(length=0, labelsize=9, labelleft=False, labelright=True, labelbottom=False)
    leaves.set_frame_on(False)
    figure.suptitle("The kinds from coarse to fine, each with a real item", y=1 - margin / height, fontsize=11)
    return figure


def _draw_tree(axes: Axes, linkage: np.ndarray, order: np.ndarray, shares: np.ndarray) -> None:
    """Draw the branches to leaves that stand in this `order`. Each fork is labelled with the share of its branch."""
    nodes = {kind: (0.0, float(row), shares[kind]) for row, kind in enumerate(order)}  # x, y and share
    for fork, (first, second, distance, _) in enumerate(linkage, len(order)):
        x1, y1, share1 = nodes[int(first)]
        x2, y2, share2 = nodes[int(second)]
        middle, share = (y1 + y2) / 2, share1 + share2
        axes.plot([x1, distance, distance, x2], [y1, y1, y2, y2], color="0.3", linewidth=1)
        axes.annotate(f" {share:.0%}", (distance, middle), va="center", fontsize=8)
        nodes[fork] = distance, middle, share
    root_distance = linkage[-1, 2]
    axes.set(xlim=(1.15 * root_distance + 1e-9, 0), ylim=(len(order) - 0.5, -0.5))
    axes.set_axis_off()


def augmentation_figure(items: Tensor, policy: Policy, seed: int = 0) -> Figure:
    """Draw items above their views: a row for each of the paper's transformations, or three for any other policy."""
    require_seed(seed)
    generator = torch.Generator().manual_seed(seed)
    if policy.text == "paper":
        names = ["shifted", "rotated", "zoomed"]
        policies = [Policy(term, policy.padding) for term in PAPER_TERMS.values()]
    else:
        names = ["view 1", "view 2", "view 3"]
        policies = [policy] * len(names)
    views = [augment(items, generator) for augment in policies]
    return rows_figure([items, *views], ["original", *names], f"Policy: {policy.text}")


def moments_figure(
    images: Tensor, mean: Tensor, variance: Tensor, eigen_images: list[Tensor], policy: Policy
) -> Figure:
    """Draw a row for each image, with the mean, the variance and the leading eigen-images of its views.

    `images`, `mean` and `variance` are shaped (N, C, H, W), and `eigen_images` has one (K, C, H, W) for each image.
    Every variance and eigen-image is scaled to its own peak.
    """
    image_tiles, mean_tiles, variance_tiles = (as_tiles(batch.numpy()) for batch in (images, mean, variance))
    rows = []
    for image, mean_tile, variance_tile, vectors in zip(image_tiles, mean_tiles, variance_tiles, eigen_images):
        heat = heat_tiles(_over_peak(variance_tile).mean(0), "inferno")
        rows.append([as_rgb(image), as_rgb(mean_tile), heat, *map(_signed_tile, as_tiles(vectors.numpy()))])
    names = ["image", "mean", "variance", *(f"eigen {number}" for number in range(1, len(eigen_images[0]) + 1))]
    return tile_figure(np.array(rows), [""] * len(rows), f"Moments under {policy.text}", names)


def _over_peak(values: np.ndarray) -> np.ndarray:
    return values / max(np.abs(values).max(), 1e-12)


def _signed_tile(values: np.ndarray) -> np.ndarray:
    """Colour a tile whose values have signs. RGB is shown about a middle grey. Otherwise red is positive."""
    levels = 0.5 + _over_peak(values) / 2
    return levels if len(levels) == 3 else heat_tiles(levels[0], "RdBu_r")
