"""What a policy of augmentations does to a data set, which takes no run: its views, its moments, and a linear fit."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from matplotlib.figure import Figure
from torch import Tensor
from torch.nn import functional
from tqdm import tqdm

from ivae_da.augment import Policy
from ivae_da.data.dataset import Dataset
from ivae_da.data.limits import check_bytes, chunk_rows
from ivae_da.errors import UserError, reading
from ivae_da.figures import canvas
from ivae_da.figures.examples import augmentation_figure, moments_figure
from ivae_da.files import atomic_write
from ivae_da.machine import require_memory
from ivae_da.settings import RIDGE

# `moments` is imported inside the functions that use it, since the commands that open a run would pay for it.

SHOWN = 5  # items in a figure, as in the paper's Fig. 3
EIGEN_IMAGES = 6  # of each item that is shown
EIGEN_NODES = 128  # of the quadrature for those, which need only be good enough to look at
FLOAT_BYTES = 4


def draw_views(path: str | Path, data: Dataset, policy: Policy, seed: int = 0) -> Path:
    """Write a picture of five items above their augmented views, and return its path."""
    return canvas.save(augmentation_figure(data.items(data.pick("all", SHOWN)), policy, seed), Path(path))


@dataclass(repr=False)
class Moments:
    """The mean and the variance of each image's views.

    Attributes:
        mean: The mean of each pixel over the views, shaped (N, C, H, W).
        variance: Its variance, in the same shape.
        data: The images.
        rows: The rows (N,) of `data` that were taken.
        policy: The policy that makes the views.
    """

    mean: Tensor
    variance: Tensor
    data: Dataset
    rows: Tensor
    policy: Policy

    def figure(self) -> Figure:
        """Draw five of the images, each with its mean, its variance and the leading eigen-images of its views."""
        from ivae_da.moments import eigen_images

        shown = torch.linspace(0, len(self.rows) - 1, min(SHOWN, len(self.rows))).long()
        images = self.data.items(self.rows[shown])
        leading = [eigen_images(image, self.policy, EIGEN_IMAGES, nodes=EIGEN_NODES)[1] for image in images]
        return moments_figure(images, self.mean[shown], self.variance[shown], leading, self.policy)

    def save(self, path: str | Path) -> Path:
        """Write `mean` and `variance` to a .npz file, or the `figure` to a picture, and return the path."""
        path = Path(path)
        if path.suffix.lower() != ".npz":
            return canvas.save(self.figure(), path)
        with atomic_write(path) as file:
            np.savez(file, mean=self.mean.numpy(), variance=self.variance.numpy())
        return path


def moments_of(data: Dataset, policy: Policy, *, split: str = "all", size: int | None = None) -> Moments:
    """Compute the mean and the variance of each image's views, for the first `size` rows of a split."""
    from ivae_da.moments import mean_and_variance

    rows = data.rows(split)[:size]
    if not len(rows):
        raise UserError(f"{data.origin} has no {split} rows; use --split all")
    with reading("the means and variances (choose rows with --size or --split)"):
        check_bytes((2, len(rows), *data.shape), FLOAT_BYTES)
    mean, variance = torch.empty(2, len(rows), *data.shape)
    step = chunk_rows(data.shape)
    for start in tqdm(range(0, len(rows), step), "moments", disable=None):
        part = slice(start, start + step)
        mean[part], variance[part] = mean_and_variance(data.items(rows[part]), policy)
    return Moments(mean, variance, data, rows, policy)


@dataclass(kw_only=True)
class Regression:
    """The score of a linear classifier that was fitted on augmented images. Print it for the same in words.

    Attributes:
        accuracy: The percentage of the clean held-out images that it classifies correctly.
        held_out: The number of those images.
        size: The number of training images.
        samples: The views that were sampled of each, or None if the loss was their expectation.
        ridge: The weight of the penalty on the classifier's weights.
        precision: How closely the mean loss was to be known, if that was asked.
        views_needed: The views of each image that give the mean loss so closely, 95% of the time.
    """

    accuracy: float
    held_out: int
    size: int
    samples: int | None
    ridge: float
    precision: float | None = None
    views_needed: int | None = None

    def __str__(self) -> str:
        lines = [f"{self.accuracy:.2f}% correct on {self.held_out:,} clean held-out images"]
        if self.views_needed is not None:
            lines.append(
                f"{self.views_needed:,} views of each image give the mean loss to within {self.precision:g}, "
                "95% of the time"
            )
        return "\n".join(lines)

    def to_dict(self) -> dict[str, Any]:
        """Return what `regress --json` prints."""
        content = {"accuracy": self.accuracy, "size": self.size, "samples": self.samples, "ridge": self.ridge}
        return content if self.views_needed is None else content | {"views_needed": self.views_needed}


def regress(
    data: Dataset,
    policy: Policy,
    *,
    size: int | None = None,
    samples: int | None = None,
    ridge: float = RIDGE,
    precision: float | None = None,
    seed: int = 0,
) -> Regression:
    """Fit a linear classifier to augmented images by least squares, and score it on the clean held-out ones.

    Arguments:
        data: Images with labels.
        policy: The augmentations.
        size: How many training images to draw. The default is all.
        samples: How many views of each to sample. By default the loss is the expectation over all views.
        ridge: The weight of |W|^2 beside the summed loss.
        precision: Also work out how many views it takes to know the mean loss this closely.
        seed: The seed of the sampled views.
    """
    from ivae_da import moments

    data = data.labelled()
    if data.y is None or not len(data.test):
        raise UserError(f"{data.origin} has no labels to fit; add y, a label column, or class subfolders")
    size = size or len(data.train)
    if size > len(data.train):
        raise UserError(f"--size {size} is more than the {len(data.train)} training images")
    with reading("the images as floats (use a smaller --size)"):
        check_bytes((size, *data.shape), FLOAT_BYTES)
    # The one-hot targets are 8-byte integers before they become floats, so each takes the room of three floats.
    require_memory(3 * size * len(data.classes), f"targets for {len(data.classes):,} classes", "use a smaller --size")

    rows = data.pick("train", size)
    images = data.items(rows)
    targets = functional.one_hot(data.y[rows], len(data.classes)).float()
    if samples is None:
        model = moments.fit_expected(images, targets, policy, ridge)
    else:
        model = moments.fit_sampled(images, targets, policy, samples, ridge, seed)
    accuracy = model.accuracy(data.items(data.test), data.y[data.test])
    result = Regression(accuracy=accuracy, held_out=len(data.test), size=size, samples=samples, ridge=ridge)
    if precision is not None:
        result.precision = precision
        result.views_needed = moments.views_needed(moments.loss_variance(model, images, targets, policy), precision)
    return result
