"""The training pairs: a condition, and views of the same data point."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor

from ivae_da.augment import Policy
from ivae_da.data.dataset import Dataset, as_float
from ivae_da.errors import UserError

Augment = Callable[[Tensor], Tensor]  # from one item to a random view of it


class Drawn(NamedTuple):
    """B conditions, K views of each (B, K, ...), and the policy's parameters for those views, each (B, K)."""

    condition: Tensor
    views: Tensor
    parameters: dict[str, Tensor]


@dataclass
class Pairs:
    """A source of training pairs, whose condition is the item itself, or its label if `by_label`.

    Views come from a custom `augment`, else from the data's `a`, else from the policy. Where the data has
    `identities`, a view is made from another item of the same identity.
    """

    data: Dataset
    policy: Policy
    by_label: bool = False
    augment: Augment | None = None

    def to(self, device: torch.device) -> "Pairs":
        """Return the same pairs, with the tensors that training reads on a device."""
        tensors = {name: getattr(self.data, name) for name in ("x", "y", "a", "train")}
        moved = {name: tensor.to(device) for name, tensor in tensors.items() if tensor is not None}
        return replace(self, data=replace(self.data, **moved))

    def draw(self, rows: Tensor, count: int, prepare: Callable[[Tensor], Tensor]) -> Drawn:
        """Draw `count` random views for each of the rows (B,). `prepare` brings items and views to a model's form."""
        items = as_float(self.data.take(rows))
        originals = self._originals(rows, items, count)
        parameters = {}
        if self.augment is not None:
            # One call for each item, since torchvision's transforms draw once a call.
            views = torch.stack([_checked(self.augment(item.clone()), item) for item in originals])
        elif self.data.a is not None:
            chosen = torch.randint(self.data.a.shape[1], (len(rows), count), device=rows.device)
            views = self.data.a[rows[:, None], chosen].flatten(0, 1)
        else:
            parameters = self.policy.draw(len(originals), device=originals.device)
            views = self.policy.apply(originals, parameters)
        views = prepare(views).unflatten(0, (len(rows), count))
        condition = self.data.y[rows] if self.by_label and self.data.y is not None else prepare(items)
        by_point = {name: values.unflatten(0, (-1, count)).to(views.device) for name, values in parameters.items()}
        return Drawn(condition.to(views.device), views, by_point)

    def _originals(self, rows: Tensor, items: Tensor, count: int) -> Tensor:
        """Return the item (B * count, ...) that each view is made from."""
        if self.data.identities is not None:
            partners = self.data.partners(rows.repeat_interleave(count))
            return as_float(self.data.take(partners.to(rows.device)))
        return items if count == 1 else items.repeat_interleave(count, 0)


def _checked(view: object, item: Tensor) -> Tensor:
    if not isinstance(view, Tensor) or view.shape != item.shape:
        got = f"shape {tuple(view.shape)}" if isinstance(view, Tensor) else type(view).__name__
        raise UserError(f"augment must return a tensor of its input's shape {tuple(item.shape)}, but gave {got}")
    return view
