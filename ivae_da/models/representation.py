"""A model with its input scaling and its fitted axes: the map between data and the latents that users get."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from ivae_da.augment.pose import Pose
from ivae_da.data import Dataset, as_float
from ivae_da.data.limits import row_budget
from ivae_da.data.scaling import Scaling
from ivae_da.data.stored import Items
from ivae_da.errors import UserError
from ivae_da.identify.pca import ONE, squared_errors
from ivae_da.models.base import Model
from ivae_da.models.priors.conditional import Prior, RefittedPrior

VALUES_AT_ONCE = 1 << 20
ROWS, SUMMARISED, FLOOR_ROWS = 20_000, 5000, 2000
MARGIN = 2.0  # an informative latent's standard deviation is this many times its noise floor
LOCAL = 14  # latents of shape that get a name. Further ones move a picture too little to be seen


class Axes(nn.Module):
    """Raw latents to delivered ones: the code is centred and mixed by `matrix`, then all are reordered."""

    centre: Tensor
    matrix: Tensor
    order: Tensor

    def __init__(self, code: int, latents: int) -> None:
        super().__init__()
        self.register_buffer("centre", torch.zeros(code))
        self.register_buffer("matrix", torch.eye(code))
        self.register_buffer("order", torch.arange(latents))

    def forward(self, raw: Tensor) -> Tensor:
        code = len(self.matrix)
        return torch.cat([(raw[:, :code] - self.centre) @ self.matrix, raw[:, code:]], 1)[:, self.order]

    def undo(self, z: Tensor) -> Tensor:
        code, z = len(self.matrix), z[:, self.order.argsort()]
        return torch.cat([z[:, :code] @ self.matrix.double().inverse().to(z) + self.centre, z[:, code:]], 1)


class Representation(nn.Module):
    """`refitted_prior` is the prior fitted along with likelihood axes, in which it factorises."""

    def __init__(self, model: Model, shape: tuple[int, ...], refitted_prior: RefittedPrior | None) -> None:
        super().__init__()
        self.model, self.shape, self.refitted_prior = model, shape, refitted_prior
        self.scaling = Scaling(shape)
        self.axes = Axes(model.code, model.latents)

    @property
    def prior(self) -> Prior:
        return self.refitted_prior or self.model.prior

    @property
    def pinned(self) -> dict[str, int]:
        """Each pinned latent's place among the delivered ones, in the policy's order."""
        places = self.axes.order.argsort()[self.model.free : self.model.code]
        return dict(zip(self.model.pinned, places.tolist()))

    @property
    def roles(self) -> list[str]:
        """What each delivered latent stands for: pose, shape or content."""
        model = self.model
        return [
            "shape" if model.content <= i < model.free else "pose" if model.free <= i < model.code else "content"
            for i in self.axes.order.tolist()
        ]

    @property
    def by_significance(self) -> Tensor:
        """The delivered latents in their own order, but with the finest of shape after the content."""
        return self._is_fine.long().argsort(stable=True)

    def compared(self, latents: int) -> int:
        """How many of its `latents` a model is held to, against as many principal components."""
        return latents - int(self._is_fine.sum())

    @property
    def _is_fine(self) -> Tensor:
        return (self.axes.order >= self.model.content + LOCAL) & (self.axes.order < self.model.free)

    @property
    def pose(self) -> Pose:
        if not self.model.pinned:
            raise UserError("this run has no pinned latents; train one with --model equivariant or shape")
        return self.model.space

    def canonical(self, items: Items) -> Tensor:
        """The items themselves, with their pose undone."""

        def undo(chunk: Tensor) -> Tensor:
            images = self.prepare(chunk)
            return self.pose.undo(images, self.model.encode(images)[:, self.model.content :]).clamp(0, 1)

        return self.in_chunks(undo, items)

    def from_prior_axes(self, z: Tensor) -> Tensor:
        """The delivered latents of values in the prior's axes, with zero for any that the prior leaves out."""
        return self.axes(nn.functional.pad(self.prior.to_raw(z), (0, self.model.latents - self.prior.size)))

    def row_budget(self, most: int) -> int:
        return row_budget(self.shape, most)

    def rows(self, data: Dataset, split: str, most: int = ROWS) -> Tensor:
        """As many of a split's rows as can be held at once. What is fitted takes "train", and what is scored "test"."""
        return data.pick(split, self.row_budget(most))

    def spectrum(self, data: Dataset) -> Tensor:
        """Each latent's standard deviation over clean training items: its significance."""
        return self.encode(data.take(self.rows(data, "train", SUMMARISED))).std(0)

    def prepare(self, items: Tensor) -> Tensor:
        """Stored items as the model takes them."""
        return self.scaling(as_float(items).to(self.axes.matrix))

    def encode(self, items: Items, raw: bool = False) -> Tensor:
        axes: Callable[[Tensor], Tensor] = nn.Identity() if raw else self.axes
        return self.in_chunks(lambda chunk: axes(self.model.encode(self.prepare(chunk))), items)

    def decode(self, z: Tensor, raw: bool = False) -> Tensor:
        def decode_chunk(chunk: Tensor) -> Tensor:
            chunk = chunk.to(self.axes.matrix)
            decoded = self.scaling.undo(self.model.decode(chunk if raw else self.axes.undo(chunk)))
            return decoded.clamp(0, 1) if len(self.shape) == 3 else decoded

        return self.in_chunks(decode_chunk, z)

    def reconstruct(self, items: Tensor, count: int) -> Tensor:
        """Through the `count` most significant latents, with the others at their mean over these items."""
        z = self.encode(items)
        others = self.by_significance[count:]
        z[:, others] = z[:, others].mean(0)
        return self.decode(z)

    def errors(self, items: Tensor, count: int, unit: Tensor = ONE) -> Tensor:
        """Each item's mean squared error through the `count` most significant latents."""
        return squared_errors(self.reconstruct(items, count), items, unit)

    @torch.no_grad()
    def in_chunks(self, function: Callable[[Tensor], Tensor], rows: Items) -> Tensor:
        step = max(1, min(4096, VALUES_AT_ONCE // torch.Size(self.shape).numel()))
        first = function(rows[:step])
        result = torch.empty(len(rows), *first.shape[1:], dtype=first.dtype)
        for start in range(0, len(rows), step):
            result[start : start + step] = function(rows[start : start + step]) if start else first
        return result
