"""Find near copies among the items, from their pixels alone."""

from collections.abc import Callable

import numpy as np
import torch
from scipy import sparse
from torch import Tensor
from torch.nn import functional

from ivae_da.data.limits import chunk_rows
from ivae_da.data.stored import Items

SIDE = 32  # larger images are compared at this size
WAVES = 4  # the lowest frequencies along each axis, by whose strengths neighbours are sought
SEARCHED_AXES = 12  # the principal components in which neighbours are sought
QUICK_NEIGHBOURS = 6  # that any item is compared with
ALL_NEIGHBOURS = 24  # that an item is compared with once it seems to have a copy
YARDSTICK_NEIGHBOUR = 16  # the difference from this neighbour shows how much items differ that are not copies
PROBED = 200  # images, which show the usual difference and whether a set has near copies at all

# Limits on `aligned_differences`. The "usual difference" is the median difference from the yardstick neighbour.
COPY_ERROR = 0.08  # no copy differs by more
COPY_SHARE = 0.15  # a copy differs by at most this share of the item's difference from its yardstick neighbour,
CROWDED = 0.2  # which counts as at least this share of the usual difference, as an item may have many copies
GAP = 3  # the nearest item that is not a copy differs this many times as much as the farthest copy,
SURE = 0.005  # but under this share of the usual difference no such gap is needed
ROUNDING_ERROR = 1e-5


def coarse_spectra(images: Tensor) -> Tensor:
    """Return the strengths (N, F) of the widest waves in images (N, C, H, W), which a shift leaves alone."""
    return torch.fft.rfft2(images.mean(1))[:, range(1 - WAVES, WAVES), :WAVES].abs().flatten(1)


def aligned_differences(first: Tensor, second: Tensor) -> Tensor:
    """Return the squared differences (N,) of pairs of images (N, C, H, W) at their best shift, over their variance."""
    first = first - first.mean((2, 3), keepdim=True)
    second = second - second.mean((2, 3), keepdim=True)
    correlations = torch.fft.irfft2((torch.fft.rfft2(first) * torch.fft.rfft2(second).conj()).sum(1), first.shape[2:])
    flat = correlations.flatten(1)
    peak, place = flat.max(1, keepdim=True)
    best = peak[:, 0]
    places = torch.arange(flat.shape[1]).view_as(correlations[0])
    for axis in (0, 1):  # the best shift lies between pixels, at the top of a parabola through three of them
        before = flat.gather(1, places.roll(1, axis).flatten()[place])
        after = flat.gather(1, places.roll(-1, axis).flatten()[place])
        best = best + ((before - after).square() / (8 * (2 * peak - before - after)).clamp_min(1e-9))[:, 0]
    energy = (first.square().sum((1, 2, 3)) + second.square().sum((1, 2, 3))) / 2
    return (2 * (energy - best) / energy.clamp_min(1e-9)).clamp_min(0)


def neighbour_finder(points: np.ndarray) -> Callable[[np.ndarray, int], np.ndarray]:
    """Return a function from rows (M,) of the points (N, D) and a count k to the rows (M, k) of the nearest points.

    A point counts as its own neighbour. The search is approximate and in the widest directions only, which keeps it
    quick.
    """
    from scipy.spatial import KDTree

    centred = points - points.mean(0)
    projected = centred @ np.linalg.eigh(np.atleast_2d(centred.T @ centred)).eigenvectors[:, -SEARCHED_AXES:]
    tree = KDTree(projected)

    def nearest(rows: np.ndarray, count: int) -> np.ndarray:
        ranks = range(1, min(count, len(points)) + 1)
        return tree.query(projected[rows], ranks, eps=1.0, workers=torch.get_num_threads())[1]

    return nearest


def families(first: np.ndarray, second: np.ndarray, count: int) -> np.ndarray:
    """Number the connected components (count,) of the graph whose edges link `first[i]` to `second[i]`."""
    from scipy.sparse.csgraph import connected_components

    links = sparse.coo_array((np.ones(len(first)), (first.astype(np.int32), second.astype(np.int32))), (count, count))
    return connected_components(links, directed=False)[1]


class Copies:
    """A search for the copies of some items, and for the copies of those, which together are a family.

    The work grows with what is asked, and not with the set. Equal items are linked at the start, and vectors are
    copies only if they are equal. The private methods number the distinct items, and not the rows.

    Attributes:
        distinct_rows: The first row of each distinct item.
        distinct_of: For each row, the number of its distinct item.
        links: Pairs of arrays of rows that are copies of each other. The first pair links the equal ones.
        is_searched: For each distinct item, whether its copies have been sought.
    """

    def __init__(self, items: Items) -> None:
        self.items = items
        is_images = items.ndim == 4
        if is_images:
            chunks = torch.arange(len(items)).split(chunk_rows(items.shape[1:]))
            points = torch.cat([coarse_spectra(self._small(rows)) for rows in chunks]).numpy()
        else:
            points = items[:].numpy()
        as_bytes = np.ascontiguousarray(points).view(f"V{points[0].nbytes}").ravel()
        _, self.distinct_rows, self.distinct_of = np.unique(as_bytes, return_index=True, return_inverse=True)
        self.links = [(np.arange(len(items)), self.distinct_rows[self.distinct_of])]
        count = len(self.distinct_rows)
        self.is_searched = np.full(count, not is_images)
        if is_images:
            self.nearest = neighbour_finder(points[self.distinct_rows].astype(np.float64))
            self.usual_difference = np.median(self._yardsticks(np.arange(0, count, 1 + count // PROBED)))

    def follow(self, rows: np.ndarray, most: int) -> None:
        """Link these rows to their families, until `most` distinct items have been searched."""
        asked = self._unsearched(np.unique(self.distinct_of[rows]))
        if not len(asked):
            return
        _, _, is_close = self._compared(asked, QUICK_NEIGHBOURS)
        has_copy = is_close.any(1)
        self.is_searched[asked[~has_copy]] = True
        frontier = asked[has_copy]
        while len(frontier) and self.is_searched.sum() < most:
            self.is_searched[frontier] = True
            frontier = self._unsearched(self._link_to_copies(frontier))

    def families(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the number (N,) of each row's family, and whether (N,) all of that family has been found."""
        first, second = map(np.concatenate, zip(*self.links))
        family = families(first, second, len(self.items))
        unfinished = family[~self.is_searched[self.distinct_of]]
        return family, ~np.isin(family, unfinished)

    def _unsearched(self, asked: np.ndarray) -> np.ndarray:
        return asked[~self.is_searched[asked]]

    def _small(self, rows: Tensor) -> Tensor:
        """Return small images with unit contrast, so that a brighter copy is a copy too."""
        images = self.items[rows].float()
        sides = images.shape[2:]
        if max(sides) > SIDE:
            size = [min(SIDE, side) for side in sides]
            images = functional.interpolate(images, size, mode="bilinear", antialias=True)
        images = images - images.mean((2, 3), keepdim=True)
        return images / images.std((1, 2, 3), keepdim=True).clamp_min(1e-6)

    def _differences(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        pairs = torch.from_numpy(self.distinct_rows[np.column_stack([first, second])])
        chunks = pairs.split(max(1, chunk_rows(self.items.shape[1:]) // 8))  # a comparison holds many temporaries
        differences = [aligned_differences(self._small(chunk[:, 0]), self._small(chunk[:, 1])) for chunk in chunks]
        return torch.cat(differences).numpy()

    def _yardsticks(self, asked: np.ndarray) -> np.ndarray:
        """Return each item's difference (M,) from a neighbour that is far enough to be no copy."""
        rank = min(YARDSTICK_NEIGHBOUR, len(self.distinct_rows) // 4)
        return self._differences(asked, self.nearest(asked, rank + 1)[:, -1])

    def _compared(self, asked: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return each item's neighbours, its differences from them, and which are small enough for a copy.

        All three are shaped (M, count + 1), with NaN for an item's difference from itself.
        """
        neighbours = self.nearest(asked, count + 1)
        differences = self._differences(asked.repeat(neighbours.shape[1]), neighbours.ravel()).reshape(neighbours.shape)
        differences[neighbours == asked[:, None]] = np.nan
        # Where plain items crowd, as the digit 1 does, it takes a closer likeness.
        yardsticks = self._yardsticks(asked).clip(CROWDED * self.usual_difference, self.usual_difference)
        limits = (COPY_SHARE * yardsticks).clip(max=COPY_ERROR)
        return neighbours, differences, differences <= limits[:, None] + ROUNDING_ERROR

    def _link_to_copies(self, asked: np.ndarray) -> np.ndarray:
        """Link these items to their copies, and return those.

        A gap must lie between an item's copies and its other neighbours. Without one, the items only blend into each
        other.
        """
        neighbours, differences, is_close = self._compared(asked, ALL_NEIGHBOURS)
        rising = np.sort(np.where(np.isnan(differences), np.inf, differences))
        is_before_gap = (GAP * rising[:, :-1] <= rising[:, 1:]) & np.isfinite(rising[:, 1:])
        is_before_gap &= np.arange(is_before_gap.shape[1]) < is_close.sum(1, keepdims=True)
        farthest_copy = np.where(is_before_gap, rising[:, :-1], 0).max(1, keepdims=True, initial=0)
        limits = farthest_copy.clip(SURE * self.usual_difference + ROUNDING_ERROR)
        rows, places = np.nonzero(is_close & (differences <= limits))
        copies = neighbours[rows, places]
        self.links.append((self.distinct_rows[asked[rows]], self.distinct_rows[copies]))
        return np.unique(copies)


def without_copies(images: Items, near: bool) -> np.ndarray:
    """Return the place of the first image of each family of copies: exact ones, and if asked also `near` ones."""
    copies = Copies(images)
    if near:
        rows = np.arange(len(images))
        copies.follow(rows[:: 1 + len(rows) // PROBED], most=len(rows))
        if any(len(linked) for linked, _ in copies.links[1:]):  # else they are too rare to repay the search
            copies.follow(rows, most=len(rows) + 1)
    family, _ = copies.families()
    return np.sort(np.unique(family, return_index=True)[1])
