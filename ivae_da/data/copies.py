"""Near copies among the items, from their pixels alone."""

from collections.abc import Callable

import numpy as np
import torch
from scipy import sparse
from torch import Tensor
from torch.nn import functional

from ivae_da.data.limits import chunk_rows
from ivae_da.data.stored import Items

SEARCHED_AXES, WAVES = 12, 4
COPY_ERROR = 0.08
COPY_SHARE = 0.15  # of the usual difference between neighbours
CROWDED = 0.2  # of the usual difference, which is the least that is taken for an item with many copies
GAP = 3  # the factor between the difference from the farthest copy and that from the next item
SURE, EXACT = 0.005, 1e-5  # under this share of the usual difference, or this rounding error, no gap is needed
PROBED = 200  # images, which show whether a set has near copies
SIDE = 32  # at which images are compared
NEIGHBOURS, CROWD, YARDSTICK = 6, 24, 16  # compared with any item; with one that has a copy; for the usual difference


def coarse_spectra(images: Tensor) -> Tensor:
    """The strengths of the widest waves in each image, which a shift leaves alone."""
    return torch.fft.rfft2(images.mean(1))[:, range(1 - WAVES, WAVES), :WAVES].abs().flatten(1)


def aligned_differences(first: Tensor, second: Tensor) -> Tensor:
    """For two batches of images: their squared difference at the best shift, over their variance."""
    first, second = (each - each.mean((2, 3), keepdim=True) for each in (first, second))
    products = torch.fft.irfft2((torch.fft.rfft2(first) * torch.fft.rfft2(second).conj()).sum(1), first.shape[2:])
    peak, place = products.flatten(1).max(1, keepdim=True)
    best = peak[:, 0]
    places = torch.arange(products[0].numel()).view_as(products[0])
    for axis in (0, 1):  # between the pixels, by a parabola
        before, after = (products.flatten(1).gather(1, places.roll(shift, axis).flatten()[place]) for shift in (1, -1))
        best = best + ((before - after).square() / (8 * (2 * peak - before - after)).clamp_min(1e-9))[:, 0]
    energy = (first.square().sum((1, 2, 3)) + second.square().sum((1, 2, 3))) / 2
    return (2 * (energy - best) / energy.clamp_min(1e-9)).clamp_min(0)


def neighbour_finder(points: np.ndarray) -> Callable[[np.ndarray, int], np.ndarray]:
    """From rows to those of their nearest points. Roughly, and in the widest directions only, which keeps it quick."""
    from scipy.spatial import KDTree

    centred = points - points.mean(0)
    centred = centred @ np.linalg.eigh(np.atleast_2d(centred.T @ centred)).eigenvectors[:, -SEARCHED_AXES:]
    tree = KDTree(centred)
    return lambda rows, count: tree.query(centred[rows], range(1, min(count, len(points)) + 1), eps=1.0)[1]


def families(first: np.ndarray, second: np.ndarray, count: int) -> np.ndarray:
    """A number for each of `count` items, which is the same for those that these pairs link."""
    from scipy.sparse.csgraph import connected_components

    links = sparse.coo_array((np.ones(len(first)), (first.astype(np.int32), second.astype(np.int32))), (count, count))
    return connected_components(links, directed=False)[1]


class Copies:
    """Finds the copies of some items, and the copies of those. So the work grows with what is asked, not with the set.

    Vectors are copies only if they are equal.
    """

    def __init__(self, items: Items) -> None:
        self.items, rows = items, np.arange(len(items))
        chunks = torch.arange(len(items)).split(chunk_rows(items.shape[1:]))
        points = (
            torch.cat([coarse_spectra(self._small(each)) for each in chunks]) if items.ndim == 4 else items[:]
        ).numpy()
        as_bytes = np.ascontiguousarray(points).view(f"V{points[0].nbytes}").ravel()
        _, firsts, equal = np.unique(as_bytes, return_index=True, return_inverse=True)
        self.distinct, self.equal, self.links = firsts, equal, [(rows, firsts[equal])]
        self.is_asked = np.full(len(firsts), items.ndim != 4)
        if items.ndim == 4:
            self.nearest = neighbour_finder(points[firsts].astype(np.float64))
            self.usual = np.median(self._yardsticks(np.arange(0, len(firsts), 1 + len(firsts) // 200)))

    def _yardsticks(self, asked: np.ndarray) -> np.ndarray:
        return self._differences(asked, self.nearest(asked, min(YARDSTICK, len(self.distinct) // 4) + 1)[:, -1])

    def _small(self, rows: Tensor) -> Tensor:
        """With unit contrast, so that a brighter copy is one too."""
        images = self.items[rows].float()
        if max(sides := images.shape[2:]) > SIDE:
            images = functional.interpolate(
                images, [min(SIDE, side) for side in sides], mode="bilinear", antialias=True
            )
        images = images - images.mean((2, 3), keepdim=True)
        return images / images.std((1, 2, 3), keepdim=True).clamp_min(1e-6)

    def _differences(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        pairs = torch.from_numpy(self.distinct[np.column_stack([first, second])])
        chunks = pairs.split(max(1, chunk_rows(self.items.shape[1:]) // 8))
        return torch.cat([aligned_differences(*map(self._small, chunk.T)) for chunk in chunks]).numpy()

    def _compared(self, asked: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each one's neighbours, its differences from them, and which of those are small enough for a copy."""
        near = self.nearest(asked, count + 1)
        found = self._differences(asked.repeat(near.shape[1]), near.ravel()).reshape(near.shape)
        found[near == asked[:, None]] = np.nan
        # Where plain items crowd, as the digit 1 does, it takes a closer likeness.
        limits = (COPY_SHARE * self._yardsticks(asked).clip(CROWDED * self.usual, self.usual)).clip(max=COPY_ERROR)
        return near, found, found <= limits[:, None] + EXACT

    def _linked(self, asked: np.ndarray) -> np.ndarray:
        """A gap lies between an item's copies and its other neighbours. Without one, they only blend."""
        near, found, is_close = self._compared(asked, CROWD)
        rising = np.sort(np.where(np.isnan(found), np.inf, found))
        before_gap = (GAP * rising[:, :-1] <= rising[:, 1:]) & np.isfinite(rising[:, 1:])
        before_gap &= np.arange(before_gap.shape[1]) < is_close.sum(1, keepdims=True)
        farthest = np.where(before_gap, rising[:, :-1], 0).max(1, keepdims=True, initial=0)
        rows, places = np.nonzero(is_close & (found <= farthest.clip(SURE * self.usual + EXACT)))
        self.links.append((self.distinct[asked[rows]], self.distinct[near[rows, places]]))
        return np.unique(near[rows, places])

    def follow(self, rows: np.ndarray, most: int) -> None:
        """Link these rows to their families, until `most` items have been looked at."""
        asked = np.unique(self.equal[rows])
        if len(asked := asked[~self.is_asked[asked]]):
            crowded = asked[self._compared(asked, NEIGHBOURS)[2].any(1)]
            self.is_asked[np.setdiff1d(asked, crowded)] = True
            while len(crowded := crowded[~self.is_asked[crowded]]) and self.is_asked.sum() < most:
                self.is_asked[crowded] = True
                crowded = self._linked(crowded)

    def families(self) -> tuple[np.ndarray, np.ndarray]:
        """Each item's family, and whether all of that has been found."""
        first, second = map(np.concatenate, zip(*self.links))
        family = families(first, second, len(self.items))
        return family, ~np.isin(family, family[~self.is_asked[self.equal]])


def without_copies(images: Items, near: bool) -> np.ndarray:
    """Return the place of the first image of each family of copies: exact ones, and if asked also `near` ones."""
    copies, rows = Copies(images), np.arange(len(images))
    if near:
        copies.follow(rows[:: 1 + len(rows) // PROBED], len(rows))
        if any(len(linked) for linked, _ in copies.links[1:]):  # else they are too rare to repay the search
            copies.follow(rows, len(rows) + 1)
    return np.sort(np.unique(copies.families()[0], return_index=True)[1])
