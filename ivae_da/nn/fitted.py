"""The base of the shape model's parts that are fitted after training."""

from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from ivae_da.augment.pose import PoseAndShape


class Fitted(nn.Module):
    """A module whose `tensors` are missing until it is fitted, and then have the sizes that the data gave."""

    tensors: ClassVar[tuple[str, ...]]
    space: PoseAndShape

    def __init__(self, space: PoseAndShape) -> None:
        super().__init__()
        vars(self)["space"] = space  # as a submodule it would be saved once more
        for name in self.tensors:
            self.register_buffer(name, None)

    @property
    def is_fitted(self) -> bool:
        """Whether it has its tensors."""
        return all(getattr(self, name) is not None for name in self.tensors)

    def _load_from_state_dict(self, state: dict[str, Tensor], prefix: str, *rest: Any) -> None:
        for name in self.tensors:
            stored = state.get(prefix + name)
            setattr(self, name, None if stored is None else torch.empty_like(stored))
        super()._load_from_state_dict(state, prefix, *rest)
