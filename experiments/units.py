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

FACTORS = 1.15, 1 / 1.15
STRETCHED = 2000
LEAST_SURE = 0.01, 0.05, 1  # shares of the items


def stretch_slopes(run: ivae_da.Run, images: np.ndarray, factor: float) -> np.ndarray:
    """Return each image's change of `stretch_x` over the true one. SciPy stretches them, and not our own warp."""
    shift = (images.shape[3] - 1) / 2 * (1 - 1 / factor)
    stretched = ndimage.affine_transform(images, [1, 1, 1, 1 / factor], [0, 0, 0, shift], order=1)
    before, after = (run.encode(each, pose=True)[:, run.pinned.index("stretch_x")] for each in (images, stretched))
    return np.log(after / before) / np.log(factor)


def agreement(run: ivae_da.Run, own: Dataset, sorting: Sorting) -> np.ndarray:
    """Return for each item the share of the run's two halves that give it the same kind."""
    count, agrees = sorting.kinds.found.count, []
    for half in halves_of(run, own):
        kinds = fit_kinds(half.model, half.pairs(own).data, count)
        theirs = kinds.assign(half.model.embed(sorting.data.of_split()))[0]
        shared = np.bincount(sorting.kind * count + theirs, minlength=count**2).reshape(count, count)
        agrees.append(linear_sum_assignment(-shared)[1][sorting.kind] == theirs)
    return np.mean(agrees, 0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", help="it gets two runs on halves, unless it has them")
    parser.add_argument("data", help="the run's own")
    parser.add_argument("scored", help="other images, of which the held-out ones are scored")
    args = parser.parse_args()
    run = ivae_da.load(args.run)
    own, scored = run.read(args.data), run.read(args.scored)
    slopes = [stretch_slopes(run, scored.items(scored.pick("test", STRETCHED)).numpy(), each) for each in FACTORS]
    rows = [[factor, float(each.mean()), float(np.median(each))] for factor, each in zip(FACTORS, slopes)]
    print_table(["Stretch", "Mean slope", "Median slope"], rows)
    sorting = Sorting(run.model, kinds_of(run), replace(scored, kept=scored.test))
    agrees, order = agreement(run, own, sorting), sorting.confidence.argsort()
    least = (order[: round(share * len(order))] for share in LEAST_SURE)
    rows = [
        [len(each) / len(order), float(sorting.confidence[each].mean()), float(agrees[each].mean())] for each in least
    ]
    print_table(["Least sure share", "Confidence", "Agreement"], rows)
