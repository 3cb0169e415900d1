"""How a batch of views lines up with its conditions: B conditions have K views each, in B K rows."""

from torch import Tensor

from ivae_da.errors import UserError


def views_per_condition(x: Tensor, views: Tensor | None) -> int:
    """Return K for conditions (B, ...) and views (B K, ...). Without views it is 1."""
    if views is None:
        return 1
    if not len(views) or len(views) % len(x):
        raise UserError(f"{len(x)} conditions need the same number of views each, but there are {len(views)} views")
    return len(views) // len(x)


def for_each_view(values: Tensor, count: int) -> Tensor:
    """Repeat each row of `values` (B, ...) for its `count` views, which gives (B count, ...)."""
    return values if count == 1 else values.repeat_interleave(count, 0)
