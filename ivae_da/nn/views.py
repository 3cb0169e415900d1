"""How a batch of views lines up with its conditions: B conditions have K views each, in B K rows."""

import math

from torch import Tensor

from ivae_da.errors import UserError


def views_per_condition(x: Tensor, views: Tensor | None) -> int:
    """Return K for conditions (B, ...) and views (B K, ...), which must have that form. Without views it is 1."""
    if views is None:
        return 1
    if not views.is_floating_point():
        raise UserError(f"the views must be floats, not {views.dtype}; divide the pixels by 255")
    if x.ndim > 2 and views.shape[2:] == x.shape[1:]:
        raise UserError(f"the views have shape {tuple(views.shape)}; give a row for each, with `views.flatten(0, 1)`")
    if not len(views) or len(views) % len(x):
        raise UserError(f"{len(x)} conditions need the same number of views each, but there are {len(views)} views")
    return len(views) // len(x)


def for_each_view(values: Tensor, count: int) -> Tensor:
    """Repeat each row of `values` (B, ...) for its `count` views, which gives (B count, ...)."""
    return values if count == 1 else values.repeat_interleave(count, 0)


def in_shape(views: Tensor, shape: tuple[int, ...]) -> Tensor:
    """Return the views (N, ...) in the shape of a decoder's items. One of the two may be flat."""
    given = tuple(views.shape[1:])
    one_is_flat = len(given) == 1 or len(shape) == 1
    if given != tuple(shape) and not (one_is_flat and math.prod(given) == math.prod(shape)):
        raise UserError(f"the views have shape {given}, but the decoder gives {tuple(shape)}")
    return views.reshape(-1, *shape)
