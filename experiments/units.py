"""Whether a shape model reads a stretch of other images at its true size, and gives its kinds a true confidence."""

import argparse
from dataclasses import replace

import numpy as np
from scipy import ndimage
from scipy.optimize import linear_sum_assignment

import ivae_da
from experiments.common import print_table
from ivae_da.analysis.kinds import Sorting, fit_kinds, kinds_of
from ivae_da.data.dataset import Dataset
from ivae_da.training.halves import halves_of

STRETCH_FACTORS = (1.15, 1 / 1.15)
STRETCHED_IMAGES = 2000
LEAST_SURE_SHARES = (0.01, 0.05, 1)  # each gets a row, for that share of the items with the lowest confidence


def stretch_slopes(run: ivae_da.Run, images: np.ndarray, factor: float) -> np.ndarray:
    """Stretch the images (N, C, H, W) sideways, and return each one's change (N,) of `stretch_x` over the true one.

    SciPy stretches them, so that a fault in our own warp cannot hide itself.
    """
    shift = (images.shape[3] - 1) / 2 * (1 - 1 / factor)  # which keeps the centre in place
    stretched = ndimage.affine_transform(images, [1, 1, 1, 1 / factor], [0, 0, 0, shift], order=1)
    column = run.pinned.index("stretch_x")
    before = run.encode(images, pose=True)[:, column]
    after = run.encode(stretched, pose=True)[:, column]
    return np.log(after / before) / np.log(factor)


def agreement(run: ivae_da.Run, training_data: Dataset, sorting: Sorting) -> np.ndarray:
    """Return for each sorted item (N,) the share of the run's two halves that give it the same kind."""
    count = sorting.kinds.found.count
    agrees = []
    for half in halves_of(run, training_data):
        kinds = fit_kinds(half.model, half.pairs(training_data).data, count)
        theirs, _ = kinds.assign(half.model, sorting.data.of_split())
        shared = np.bincount(sorting.kind * count + theirs, minlength=count**2).reshape(count, count)
        _, their_number = linear_sum_assignment(-shared)  # of each of the run's kinds
        agrees.append(their_number[sorting.kind] == theirs)
    return np.mean(agrees, 0)


def print_slopes(run: ivae_da.Run, scored: Dataset) -> None:
    """Print the slopes for each stretch, which should be 1."""
    images = scored.items(scored.pick("test", STRETCHED_IMAGES)).numpy()
    rows = []
    for factor in STRETCH_FACTORS:
        slopes = stretch_slopes(run, images, factor)
        rows.append([factor, float(slopes.mean()), float(np.median(slopes))])
    print_table(["Stretch", "Mean slope", "Median slope"], rows)


def print_confidences(run: ivae_da.Run, training_data: Dataset, scored: Dataset) -> None:
    """Print the mean confidence of the least sure items beside their mean agreement, which it should equal."""
    sorting = Sorting(run.model, kinds_of(run), replace(scored, kept=scored.test))
    agrees = agreement(run, training_data, sorting)
    order = sorting.confidence.argsort()
    rows = []
    for share in LEAST_SURE_SHARES:
        items = order[: round(share * len(order))]
        rows.append([len(items) / len(order), float(sorting.confidence[items].mean()), float(agrees[items].mean())])
    print_table(["Least sure share", "Confidence", "Agreement"], rows)


def main() -> None:
    """Print both tables."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", help="a run of the shape model; it gets two runs on halves, unless it has them")
    parser.add_argument("data", help="the run's training data")
    parser.add_argument("scored", help="other images, of which the held-out ones are scored")
    args = parser.parse_args()
    run = ivae_da.load(args.run)
    training_data, scored = run.read(args.data), run.read(args.scored)
    print_slopes(run, scored)
    print_confidences(run, training_data, scored)
