"""An augmentation as a linear operator on the pixels.

A bilinear warp with the parameters theta is a sparse matrix M(theta). Each of its rows has four entries, which are
called taps: the four input pixels that one output pixel reads, with their weights.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import chain
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from ivae_da.augment import Policy
from ivae_da.augment.table import neutral_values, terms_among
from ivae_da.augment.term import MODE_DRAWS, Parameters, Recolour, Warp
from ivae_da.augment.warp import recolour, source_places, warp_steps
from ivae_da.errors import UserError, require_choice
from ivae_da.moments.quadrature import quadrature

PIXELS_AT_ONCE = 1 << 16  # a block holds the taps of this many output pixels, over all its nodes
STRIP_COLUMNS = 16  # the columns of a second moment that are computed at a time, so that they stay in the cache


class Taps(NamedTuple):
    """The entries of a sparse matrix: for each row, the `indices` of the columns that it reads, and their `weights`."""

    indices: Tensor
    weights: Tensor


def bilinear_taps(parameters: Parameters, height: int, width: int, padding: str) -> Taps:
    """Return the four input pixels that each output pixel of B warps reads, and their weights, both (B, H W, 4)."""
    x, y = source_places(warp_steps(parameters), height, width).unbind(1)
    columns = _taps_along_axis(x, width, padding)
    rows = _taps_along_axis(y, height, padding)
    indices = [row.indices * width + column.indices for row in rows for column in columns]
    weights = [row.weights * column.weights for row in rows for column in columns]
    return Taps(torch.stack(indices, 2), torch.stack(weights, 2))


def _taps_along_axis(places: Tensor, side: int, padding: str) -> list[Taps]:
    """Return the pixel before each place (B, H W) and the pixel after it, with their weights in the interpolation."""
    places = places + (side - 1) / 2  # from the first pixel, and not from the centre
    before = places.floor()
    fraction = places - before
    taps = []
    for pixel, weight in ((before, 1 - fraction), (before + 1, fraction)):
        nearest_inside = pixel.clamp(0, side - 1)
        if padding == "zeros":
            weight = weight.where(nearest_inside == pixel, 0)
        taps.append(Taps(nearest_inside.int(), weight))
    return taps


def warp_matrix(parameters: Mapping[str, Any], height: int, width: int, padding: str = "zeros") -> Tensor:
    """Return one warp as a sparse float64 matrix M (H W, H W), so that `M @ channel.flatten()` warps a channel.

    It is the very warp that `Policy.apply` makes, with its bilinear interpolation and its borders.

    Arguments:
        parameters: The value of each term that moves pixels, as in `{"rotate": 10, "translate_x": 0.1}`. A term that
            is left out does nothing. `elastic` needs `elastic_modes` too, as a list of the modes' weights.
        height: H, in pixels.
        width: W, in pixels.
        padding: What the warp reads outside the image: `zeros`, or the nearest `border` pixel.
    """
    neutral = {name: value for name, value in neutral_values(Warp).items() if name != "elastic"}
    for name in parameters:
        require_choice("warp parameter", name, [*neutral, "elastic", MODE_DRAWS])
    if ("elastic" in parameters) != (MODE_DRAWS in parameters):
        raise UserError(f"elastic and {MODE_DRAWS} go together, as `Policy.draw` gives them")
    theta = {name: torch.tensor([value], dtype=torch.float64) for name, value in {**neutral, **parameters}.items()}
    taps = bilinear_taps(theta, height, width, padding)
    pixels = height * width
    rows = torch.arange(pixels).repeat_interleave(4)
    entries = torch.stack([rows, taps.indices.flatten().long()])
    return torch.sparse_coo_tensor(entries, taps.weights.flatten(), (pixels, pixels), check_invariants=True).coalesce()


@dataclass
class Operator:
    """The linear map of one quadrature node: a warp, and then changes of colour.

    Attributes:
        weight: The node's weight.
        noise: The deviation of the noise that its views get. Calling the operator does not add it.
        taps: The warp's taps, both shaped (H W, 4), or None if no pixel moves.
        colour: The node's value of each term that changes colour.
    """

    weight: float
    noise: float
    taps: Taps | None
    colour: Parameters

    def __call__(self, images: Tensor) -> Tensor:
        """Apply the map to all images (N, C, H, W). It is fastest on the layout of `by_pixel`, and keeps that."""
        if self.taps is not None:
            count, channels, height, width = images.shape
            row_per_pixel = by_pixel(images).permute(2, 3, 1, 0).view(height * width, -1)
            warped = _sparse_product(self.taps.indices, self.taps.weights, row_per_pixel)
            images = warped.view(height, width, channels, count).permute(3, 2, 0, 1)
        return recolour(images, self.colour)


def by_pixel(images: Tensor) -> Tensor:
    """Return the same images (N, C, H, W), stored so that one pixel's values in all of them lie side by side."""
    return images.permute(2, 3, 1, 0).contiguous().permute(3, 2, 0, 1)


def transposed(images: Tensor) -> Tensor:
    """Transpose a matrix (D, D) that is held as D images (D, C, H, W). The result is stored as `by_pixel` does."""
    count, channels, height, width = images.shape
    if channels > 1:
        return by_pixel(images.flatten(1).T.reshape(images.shape))
    stored = by_pixel(images).permute(2, 3, 1, 0).view(1, -1, count)
    return _transpose_matrices(stored).view(height, width, 1, count).permute(3, 2, 0, 1)


def _transpose_matrices(matrices: Tensor) -> Tensor:
    """Return `matrices.mT.contiguous()` for matrices (K, rows, columns), three times as fast.

    Shuffling channels that are stored last is the one transposition that torch vectorises.
    """
    count, rows, columns = matrices.shape
    shuffled = functional.channel_shuffle(matrices.view(count, 1, 1, -1).permute(0, 3, 1, 2), rows)
    return shuffled.view(count, columns, rows)


@dataclass
class Block:
    """The operators of K nodes, which iterating yields one by one. Its tensors are theirs, with a row for each node."""

    weights: Tensor
    noise: float
    taps: Taps | None
    colour: Parameters

    def __iter__(self) -> Iterator[Operator]:
        for node, weight in enumerate(self.weights.tolist()):
            taps = None if self.taps is None else Taps(self.taps.indices[node], self.taps.weights[node])
            colour = {name: values[node] for name, values in self.colour.items()}
            yield Operator(weight, self.noise, taps, colour)

    def add_warped(self, total: Tensor, gram: Tensor, shape: tuple[int, ...]) -> None:
        """Add the weighted sum of M G M^T over the block's warps M to `total`. Changes of colour are ignored.

        Arguments:
            total: The running sum (D, D). Only its diagonal and what lies below that are kept right.
            gram: G, which is symmetric and shaped (D, D).
            shape: The images' shape (C, H, W), where D = C H W.
        """
        if self.taps is None:
            total.add_(gram, alpha=float(self.weights.sum()))
            return
        size = len(gram)
        count = len(self.weights)
        channels, height, width = shape
        # Every channel is warped alike, so these are the taps (K, D, 4) of each node's whole M.
        indices = torch.cat([self.taps.indices + start for start in range(0, size, height * width)], 1)
        weights = self.taps.weights.repeat(1, channels, 1)
        # The taps (D, 4 K) of the nodes' weighted matrices side by side, so that one product also sums over the nodes.
        node_starts = size * torch.arange(count, dtype=indices.dtype)[:, None, None]
        joined_indices = (indices + node_starts).transpose(0, 1).flatten(1)
        joined_weights = (weights * self.weights.to(weights)[:, None, None]).transpose(0, 1).flatten(1)
        for start in range(0, size, STRIP_COLUMNS):
            strip = slice(start, start + STRIP_COLUMNS)
            # Some rows of each M G are, since G is symmetric, those columns of G M^T.
            rows = _sparse_product(indices[:, strip].flatten(0, 1), weights[:, strip].flatten(0, 1), gram)
            columns = _transpose_matrices(rows.view(count, -1, size)).flatten(0, 1)
            total[start:, strip] += _sparse_product(joined_indices[start:], joined_weights[start:], columns)


def _sparse_product(indices: Tensor, weights: Tensor, matrix: Tensor) -> Tensor:
    """Multiply a sparse matrix by a dense one: row i is the sum over j of weights[i, j] matrix[indices[i, j]]."""
    return functional.embedding_bag(indices, matrix, per_sample_weights=weights, mode="sum")


def blocks(policy: Policy, shape: tuple[int, ...], dtype: torch.dtype, nodes: int) -> Iterator[Block]:
    """Yield the operators of all a policy's nodes for images of shape (C, H, W), in blocks of a bounded size."""
    _, height, width = shape
    nodes_at_once = max(1, PIXELS_AT_ONCE // (height * width))
    for alternative in quadrature(policy, shape, nodes):
        for start in range(0, len(alternative.weights), nodes_at_once):
            chosen = slice(start, start + nodes_at_once)
            theta = {name: values[chosen] for name, values in alternative.parameters.items()}
            taps = None
            if terms_among(theta, Warp):
                indices, weights = bilinear_taps(theta, height, width, policy.padding)
                taps = Taps(indices, weights.to(dtype))
            colour = {term.name: theta[term.name] for term in terms_among(theta, Recolour)}
            yield Block(alternative.weights[chosen], alternative.noise, taps, colour)


def operators(policy: Policy, shape: tuple[int, ...], dtype: torch.dtype, nodes: int) -> Iterator[Operator]:
    """Yield the operator of each of a policy's nodes, for images of shape (C, H, W)."""
    return chain.from_iterable(blocks(policy, shape, dtype, nodes))
