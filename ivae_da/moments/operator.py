"""A warp as a sparse matrix M(theta) on the pixels, with four entries a row."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import chain
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from ivae_da.augment import Policy
from ivae_da.augment.table import neutral_values, terms_among
from ivae_da.augment.term import MODE_DRAWS, Parameters, Recolour, Warp
from ivae_da.augment.warp import recolour, source_places, warp_steps
from ivae_da.errors import UserError, require_choice
from ivae_da.moments.quadrature import quadrature

PIXELS_AT_ONCE = 1 << 16
STRIP = 16  # columns of a second moment at a time, which stay in the cache


def bilinear_taps(parameters: Parameters, height: int, width: int, padding: str) -> tuple[Tensor, Tensor]:
    """The four input pixels that each output pixel reads and their weights, both (B, H W, 4)."""
    places = source_places(warp_steps(parameters), height, width)
    axes = []
    for place, side in zip(places.unbind(1), (width, height)):
        place = place + (side - 1) / 2
        before = place.floor()
        taps = []
        for tap, weight in ((before, 1 - (place - before)), (before + 1, place - before)):
            inside = tap.clamp(0, side - 1)
            taps.append((inside.int(), weight * (inside == tap) if padding == "zeros" else weight))
        axes.append(taps)
    pairs = [(y * width + x, y_weight * x_weight) for y, y_weight in axes[1] for x, x_weight in axes[0]]
    return torch.stack([index for index, _ in pairs], 2), torch.stack([weight for _, weight in pairs], 2)


def warp_matrix(parameters: Mapping[str, Any], height: int, width: int, padding: str = "zeros") -> Tensor:
    """The sparse float64 matrix M for which M @ channel.flatten() is the sampler's warp.

    Arguments:
        parameters: theta, as in {"rotate": 10, "translate_x": 0.1}.
    """
    neutral = {name: value for name, value in neutral_values(Warp).items() if name != "elastic"}
    for name in parameters:
        require_choice("warp parameter", name, [*neutral, "elastic", MODE_DRAWS])
    if ("elastic" in parameters) != (MODE_DRAWS in parameters):
        raise UserError(f"elastic and {MODE_DRAWS} go together, as `Policy.draw` gives them")
    theta = {name: torch.tensor([value], dtype=torch.float64) for name, value in {**neutral, **parameters}.items()}
    columns, weights = bilinear_taps(theta, height, width, padding)
    pixels = height * width
    places = torch.stack([torch.arange(pixels).repeat_interleave(4), columns.flatten().long()])
    return torch.sparse_coo_tensor(places, weights.flatten(), (pixels, pixels), check_invariants=True).coalesce()


@dataclass
class Operator:
    """The linear map of one quadrature node, with that node's weight and noise."""

    weight: float
    noise: float
    taps: tuple[Tensor, Tensor] | None
    colour: Parameters

    def __call__(self, images: Tensor) -> Tensor:
        """Apply it to every image. It is fastest on the memory layout of `by_pixel`, and keeps that."""
        if self.taps is not None:
            count, channels, height, width = images.shape
            rows = by_pixel(images).permute(2, 3, 1, 0).view(height * width, -1)
            images = _sparse_product(*self.taps, rows).view(height, width, channels, count).permute(3, 2, 0, 1)
        return recolour(images, self.colour)


def by_pixel(images: Tensor) -> Tensor:
    """The same images, stored so that a pixel's values in all of them lie side by side."""
    return images.permute(2, 3, 1, 0).contiguous().permute(3, 2, 0, 1)


def transposed(images: Tensor) -> Tensor:
    """D images of D values as a matrix, transposed, and stored `by_pixel`."""
    count, channels, height, width = images.shape
    if channels > 1:
        return by_pixel(images.flatten(1).T.reshape(images.shape))
    stored = by_pixel(images).permute(2, 3, 1, 0).view(1, -1, count)
    return _each_transposed(stored).view(height, width, 1, count).permute(3, 2, 0, 1)


def _each_transposed(matrices: Tensor) -> Tensor:
    """Shuffling channels that come last is the one transposition that torch vectorises: three times as fast."""
    count, rows, columns = matrices.shape
    shuffled = functional.channel_shuffle(matrices.view(count, 1, 1, -1).permute(0, 3, 1, 2), rows)
    return shuffled.view(count, columns, rows)


@dataclass
class Block:
    """Several nodes' operators. Each tensor has a row for each node."""

    weights: Tensor
    noise: float
    taps: tuple[Tensor, Tensor] | None
    colour: Parameters

    def __iter__(self) -> Iterator[Operator]:
        for i, weight in enumerate(self.weights.tolist()):
            colour = {name: values[i] for name, values in self.colour.items()}
            yield Operator(weight, self.noise, self.taps and (self.taps[0][i], self.taps[1][i]), colour)

    def add_warped(self, total: Tensor, gram: Tensor, shape: tuple[int, ...]) -> None:
        """Add the warps' weighted sum of M G M^T to `total` (D, D), on and below the diagonal. G is symmetric."""
        if self.taps is None:
            total.add_(gram, alpha=float(self.weights.sum()))
            return
        size, count = len(gram), len(self.weights)
        reads = torch.cat([self.taps[0] + start for start in range(0, size, shape[1] * shape[2])], 1)
        shares = self.taps[1].repeat(1, shape[0], 1)
        # The nodes' matrices side by side, so that one product also sums over them.
        all_reads = (reads + size * torch.arange(count, dtype=reads.dtype)[:, None, None]).transpose(0, 1).flatten(1)
        all_shares = (shares * self.weights.to(shares)[:, None, None]).transpose(0, 1).flatten(1)
        for start in range(0, size, STRIP):
            strip = slice(start, start + STRIP)
            rows = _sparse_product(reads[:, strip].flatten(0, 1), shares[:, strip].flatten(0, 1), gram)
            columns = _each_transposed(rows.view(count, -1, size)).flatten(0, 1)
            total[start:, strip] += _sparse_product(all_reads[start:], all_shares[start:], columns)


def _sparse_product(reads: Tensor, shares: Tensor, matrix: Tensor) -> Tensor:
    """Row i is the sum over j of shares[i, j] matrix[reads[i, j]]."""
    return functional.embedding_bag(reads, matrix, per_sample_weights=shares, mode="sum")


def blocks(policy: Policy, shape: tuple[int, ...], dtype: torch.dtype, nodes: int) -> Iterator[Block]:
    _, height, width = shape
    step = max(1, PIXELS_AT_ONCE // (height * width))
    for alternative in quadrature(policy, shape, nodes):
        for start in range(0, len(alternative.weights), step):
            theta = {name: values[start : start + step] for name, values in alternative.parameters.items()}
            taps = bilinear_taps(theta, height, width, policy.padding) if terms_among(theta, Warp) else None
            colour = {term.name: theta[term.name] for term in terms_among(theta, Recolour)}
            weights = alternative.weights[start : start + step]
            yield Block(weights, alternative.noise, taps and (taps[0], taps[1].to(dtype)), colour)


def operators(policy: Policy, shape: tuple[int, ...], dtype: torch.dtype, nodes: int) -> Iterator[Operator]:
    return chain.from_iterable(blocks(policy, shape, dtype, nodes))
