"""The training pairs: a condition, and views of the same data point."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor

from ivae_da.augment import Policy
from ivae_da.data.dataset import Dataset, as_float
from ivae_da.errors import UserError

Augment = Callable[[Tensor], Tensor]


class Drawn(NamedTuple):
    """B conditions, K views of each (B, K, ...), and the policy's parameters for those views, each (B, K)."""

    condition: Tensor
    views: Tensor
    parameters: dict[str, Tensor]


@dataclass
class Pairs:
    """Views come from the user's own `augment`, else from the data's `a`, else from the policy.

    Where the data has `things`, a view is made from another item of the same thing.
    """

    data: Dataset
    policy: Policy
    by_label: bool = False
    augment: Augment | None = None

    def to(self, device: torch.device) -> "Pairs":
        tensors = {name: getattr(self.data, name) for name in ("x", "y", "a", "train")}
        moved = {name: tensor.to(device) for name, tensor in tensors.items() if tensor is not None}
        return replace(self, data=replace(self.data, **moved))

    def draw(self, rows: Tensor, count: int, prepare: Callable[[Tensor], Tensor]) -> Drawn:
        """The rows' conditions and `count` random views of each, as `prepare` gives them to a model."""
        items = as_float(self.data.take(rows))
        repeated = items if count == 1 else items.repeat_interleave(count, 0)
        if self.data.identities is not None:
            repeated = as_float(self.data.take(self.data.partners(rows.repeat_interleave(count)).to(rows.device)))
        parameters = {}
        if self.augment is not None:
            # One call an item, since torchvision's transforms draw once a call.
            views = torch.stack([_checked(self.augment(item.clone()), item) for item in repeated])
        elif self.data.a is not None:
            chosen = torch.randint(self.data.a.shape[1], (len(rows), count), device=rows.device)
            views = self.data.a[rows[:, None], chosen].flatten(0, 1)
        else:
            parameters = self.policy.draw(len(repeated), device=repeated.device)
            views = self.policy.apply(repeated, parameters)
        views = prepare(views).unflatten(0, (len(rows), count))
        condition = self.data.y[rows] if self.by_label and self.data.y is not None else prepare(items)
        by_point = {name: values.unflatten(0, (-1, count)).to(views.device) for name, values in parameters.items()}
        return Drawn(condition.to(views.device), views, by_point)


def _checked(view: object, item: Tensor) -> Tensor:
    if not isinstance(view, Tensor) or view.shape != item.shape:
        got = f"shape {tuple(view.shape)}" if isinstance(view, Tensor) else type(view).__name__
        raise UserError(f"augment must return a tensor of its input's shape {tuple(item.shape)}, but gave {got}")
    return view
