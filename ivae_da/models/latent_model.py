"""What every model does once it has weights: it takes items to latents, and with a decoder back again."""

import copy
import math
from collections.abc import Callable, Mapping
from functools import wraps
from typing import Any, Concatenate, NamedTuple, ParamSpec, TypeVar

import pandas as pd
import torch
from torch import Tensor, nn
from torch.nn import functional

from ivae_da.augment import Policy
from ivae_da.augment.pose import Pose
from ivae_da.data.dataset import Dataset, as_float
from ivae_da.data.limits import row_budget
from ivae_da.data.preprocessing import Preprocessing, Scaling
from ivae_da.data.stored import Items
from ivae_da.errors import UserError
from ivae_da.identify.pca import ONE, squared_errors
from ivae_da.machine import on_threads, seeded
from ivae_da.models.custom import Custom
from ivae_da.models.latents import POSE, SHAPE, Axes, RawLatent, Summary, latent_table
from ivae_da.models.stored_names import FITTED, name_in_module, stored_name
from ivae_da.nn.distributions import Posterior
from ivae_da.nn.priors import Prior, RefittedPrior
from ivae_da.settings import Settings

VALUES_AT_ONCE = 1 << 19  # of items that are encoded together
ROWS = 20_000  # the most items that anything is fitted or scored on
SUMMARISED = 5000  # items from which the latents' spreads and means are taken
FLOOR_ROWS = 2000  # items on which the noise floor is measured

# The parts that a model may have, each with the attribute that a model defines for it.
PARTS = {
    "decoder": "decode",
    "prior": "prior",
    "likelihood": "log_density",
    "pose": "space",
    "measurements": "measured",
}
WITHOUT = {
    "decoder": (
        "this run's model has no decoder, so it cannot draw items; for images, `train-decoder` gives it one, and "
        "`traverse` shows real ones along each latent"
    ),
    "prior": "this run's model has no prior; train one with --model vae or flow",
    "likelihood": "this run's model gives no likelihood; `outliers` finds the unusual items",
    "pose": "this run has no pinned latents; train one with --model equivariant or shape",
}

LogPrior = Callable[[Tensor, int], Tensor]  # gives the log-density (B,) of the first so many of the raw latents (B, n)
P = ParamSpec("P")
T = TypeVar("T")


class FittedAxes(NamedTuple):
    """What a method of `--axes` finds. The delivered latents are ((code - centre) @ matrix, residual)[:, order].

    Attributes:
        centre: The mean (n,) of the raw code.
        matrix: From the raw code to the new axes, shaped (n, n).
        order: Of all the latents. With None, they are ordered by their spread.
        prior: The prior that was fitted in these axes, if one was.
        kind_directions: The directions (latents, k) in which the kinds lie apart, if the method finds those.
        sources: How many of the first latents of shape were unmixed into independent sources.
    """

    centre: Tensor
    matrix: Tensor
    order: Tensor | None = None
    prior: RefittedPrior | None = None
    kind_directions: Tensor | None = None
    sources: int = 0


class LatentModel(nn.Module):
    """An encoder with its fitted axes, and perhaps a decoder, a prior and a pose. `Model` adds how it is fitted.

    Items and latents each come in two forms:

    - `encode` and `decode` take one batch, of *prepared* items (floats, with vectors scaled) and *raw* latents (in the
      networks' own axes).
    - `embed` and `render` are what users get. They take any number of *stored* items, and *delivered* latents (in the
      fitted axes, the most significant first).

    Attributes:
        condition: What the prior sees: the `data` point, its `label`, or `none`.
        invertible: Whether `decode` undoes `encode` exactly.
        encodes_on_threads: Whether chunks are encoded side by side, which suits an encoder of many small operations.
        scaling: Normalises vectors, and leaves images alone.
        axes: Maps raw latents to delivered ones.
        summary: What the model keeps of its training items, so that figures need no data.
        refitted_prior: The prior in the delivered axes, if those fit one.
    """

    condition = "none"
    invertible = False
    encodes_on_threads = False

    settings: Settings
    scaling: Scaling
    axes: Axes
    summary: Summary
    refitted_prior: RefittedPrior | None
    decode: Callable[[Tensor], Tensor]
    log_density: Callable[[Tensor, LogPrior], Tensor]  # log p(item) under another prior, or a lower bound on it
    prior: Prior
    space: Pose

    def __init__(self, settings: Any, preprocessing: Preprocessing, classes: list[str], custom: Custom) -> None:
        """Take the settings. The networks come later, so that the settings can be checked first."""
        super().__init__()
        self.settings = settings
        self.preprocessing = preprocessing
        self.classes = classes
        self.custom = custom.networks
        self.shape = preprocessing.shape
        self.is_images = preprocessing.is_images
        self.policy = Policy(settings.policy, preprocessing.padding)

    def encode(self, items: Tensor) -> Tensor:
        """Return the raw latents (B, n) of prepared items."""
        raise NotImplementedError

    # Its parts

    @property
    def parts(self) -> set[str]:
        """Those of `PARTS` that it has."""
        return {part for part, attribute in PARTS.items() if hasattr(self, attribute)}

    def require(self, part: str) -> None:
        """Raise a `UserError` that says what to do, unless it has this part."""
        if part not in self.parts:
            raise UserError(WITHOUT[part])

    @property
    def fitted_prior(self) -> Prior:
        """The prior that factorises in the delivered axes, if those fit one, and else the trained prior."""
        self.require("prior")
        return self.refitted_prior or self.prior

    # Its tensors

    def stored_state(self) -> dict[str, Tensor]:
        """Return all its tensors, under the names that they have in a run's files."""
        return {stored_name(name): tensor for name, tensor in self.state_dict().items()}

    def load_stored_state(self, state: Mapping[str, Tensor]) -> None:
        """Load all its tensors, as `stored_state` names them."""
        if hasattr(self, "module"):
            beside = self.state_dict()  # the tensors outside the module have the same names in the files
            state = {name if name in beside else name_in_module(name): tensor for name, tensor in state.items()}
        self.load_state_dict(state)

    def weights(self) -> dict[str, Tensor]:
        """Return the tensors of the networks, without those of the parts that are fitted after training."""
        return {name: tensor for name, tensor in self.stored_state().items() if not name.startswith(FITTED)}

    def load_weights(self, weights: Mapping[str, Tensor]) -> None:
        """Load the tensors of the networks, as `weights` gives them, and keep the fitted parts."""
        fitted = {name: tensor for name, tensor in self.stored_state().items() if name.startswith(FITTED)}
        self.load_stored_state(fitted | dict(weights))

    def trained_parameters(self) -> list[nn.Parameter]:
        """Return the parameters that training changes, in the order in which checkpoints store their moments."""
        return [
            parameter
            for name, parameter in self.named_parameters()
            if parameter.requires_grad and not stored_name(name).startswith(FITTED)
        ]

    # What its latents are

    @property
    def raw_latents(self) -> list[RawLatent]:
        """What each column of `encode` stands for."""
        return [RawLatent()] * self.settings.latents

    def raw_columns(self, *roles: str) -> Tensor:
        """Return the columns of `encode` that have one of these roles."""
        columns = [column for column, latent in enumerate(self.raw_latents) if latent.role in roles]
        return torch.tensor(columns, dtype=torch.long)

    @property
    def unit(self) -> str:
        """The unit of the latents that are neither pinned nor measured."""
        if self.settings.axes == "raw":
            return "arbitrary"
        return "change of the picture" if self.is_images else "change of the item"

    @property
    def latents(self) -> pd.DataFrame:
        """A row for each delivered latent, with the columns that `Run.latents` describes."""
        return latent_table(self.raw_latents, self.axes, self.summary, self.unit)

    @property
    def pinned(self) -> dict[str, int]:
        """Each pinned term of the policy, with the place of its latent among the delivered ones."""
        terms = [latent.term for latent in self.raw_latents if latent.role == POSE]
        return dict(zip(terms, self.axes.order.argsort()[self.raw_columns(POSE)].tolist()))

    @property
    def compared(self) -> int:
        """The number of principal components that it is compared with: one for each latent but the finest of shape."""
        return self.settings.latents - sum(latent.is_fine for latent in self.raw_latents)

    def take_axes(self, fitted: FittedAxes) -> None:
        """Deliver the latents in these axes from now on. Without an order, they keep that of the raw latents."""
        self.axes.centre.copy_(fitted.centre)
        self.axes.matrix.copy_(fitted.matrix)
        self.axes.order.copy_(torch.arange(len(self.axes.order)) if fitted.order is None else fitted.order)
        self.summary.kind_directions = fitted.kind_directions
        if self.refitted_prior is not None and fitted.prior is not None:
            self.refitted_prior.load_state_dict(fitted.prior.state_dict())

    def names_of_shapes(self, items: Tensor) -> dict[int, str]:
        """Name the latents of shape, by their delivered places, after the motions that these items bear out."""
        return {}

    def pose_of(self, raw: Tensor) -> Tensor:
        """Return the latents of shape and pose among the raw ones (B, n), in the order of `space`."""
        self.require("pose")
        return raw[:, self.raw_columns(SHAPE, POSE)]

    def warp_of(self, raw: Tensor) -> Tensor:
        """Return the coordinates (B, P) with which `space` takes the drawn pictures to the items."""
        return self.pose_of(raw)

    def difference(self, end: Tensor, start: Tensor) -> Tensor:
        """Return the change (B, n) from the raw latents `start` to `end`."""
        return end - start

    def from_prior_axes(self, z: Tensor) -> Tensor:
        """Map latents (B, size) in the prior's axes to delivered ones. Any that the prior leaves out count as zero."""
        prior = self.fitted_prior
        return self.axes(functional.pad(prior.to_raw(z), (0, len(self.axes.order) - prior.size)))

    # Items in and out

    def prepare(self, items: Tensor) -> Tensor:
        """Turn stored items (B, ...) into the floats that `encode` takes, on the model's device."""
        return self.scaling(as_float(items).to(self.axes.matrix))

    def embed(self, items: Items, raw: bool = False) -> Tensor:
        """Return the delivered latents (N, n) of any number of stored items, or their `raw` ones."""

        def embed_chunk(chunk: Tensor) -> Tensor:
            z = self.encode(self.prepare(chunk))
            return z if raw else self.axes(z)

        return self.in_chunks(embed_chunk, items, threaded=self.encodes_on_threads)

    def latents_of(self, data: Dataset, split: str = "all", raw: bool = False) -> Tensor:
        """Encode a split. Unlike `embed`, it knows how the items were read, which a measurement has to undo."""
        return self.embed(data.of_split(split), raw)

    def draw(self, z: Tensor) -> Tensor:
        """Return the prepared items for raw latents (B, n), before any pose acts on them."""
        return self.decode(z)

    def render(self, z: Tensor, raw: bool = False) -> Tensor:
        """Decode delivered or `raw` latents (N, n) to images in [0, 1] or to vectors in their own units."""

        def render_chunk(chunk: Tensor) -> Tensor:
            chunk = chunk.to(self.axes.matrix)
            items = self.scaling.undo(self.decode(chunk if raw else self.axes.undo(chunk)))
            return items.clamp(0, 1) if self.is_images else items

        self.require("decoder")
        return self.in_chunks(render_chunk, z)

    def reconstruct(self, items: Tensor, count: int) -> Tensor:
        """Draw the items again from their first `count` latents, with the others at these items' mean.

        The finest latents of shape count as the last.
        """
        z = self.embed(items)
        others = self.latents.is_fine.argsort(kind="stable")[count:].tolist()
        z[:, others] = z[:, others].mean(0)
        return self.render(z)

    def errors(self, items: Tensor, count: int, unit: Tensor = ONE) -> Tensor:
        """Return each item's mean squared error (N,) in `reconstruct`, with each value divided by its `unit`."""
        return squared_errors(self.reconstruct(items, count), items, unit)

    def rows(self, data: Dataset, split: str, most: int = ROWS) -> Tensor:
        """Pick as many of a split's rows as can be held at once. Fits take "train", and scores take "test"."""
        return data.pick(split, row_budget(self.shape, most))

    @property
    def chunk(self) -> int:
        """The number of items that are encoded at once."""
        return max(1, min(4096, VALUES_AT_ONCE // math.prod(self.shape)))

    @torch.no_grad()
    def in_chunks(
        self, function: Callable[[Tensor], Tensor], rows: Items, most: int | None = None, threaded: bool = False
    ) -> Tensor:
        """Apply a function to rows (N, ...), `most` or `chunk` of them at a time, and gather its results on the CPU.

        If `threaded`, rows in memory go to several threads at once, so the function must have no side effects.
        """
        step = most or self.chunk
        first = function(rows[:step])
        result = torch.empty(len(rows), *first.shape[1:], dtype=first.dtype)
        result[:step] = first

        @torch.no_grad()  # which holds for one thread only
        def fill(start: int) -> None:
            result[start : start + step] = function(rows[start : start + step])

        threads = torch.get_num_threads() if threaded and isinstance(rows, Tensor) else 1
        on_threads(fill, range(step, len(rows), step), threads)
        return result

    # How sure it is. In these, `items` are prepared, and the latents are the raw code times `matrix`.

    def posterior(self, items: Tensor) -> Posterior | None:
        """Return q(z | item) over raw latents (B, n), if the model has a posterior."""
        return None

    def uncertainty(self, items: Tensor, matrix: Tensor) -> Tensor:
        """Return each item's standard deviation (B, n) in each latent."""
        raise UserError("this run's model gives no uncertainty")

    def noise_floor(self, items: Tensor, matrix: Tensor) -> Tensor:
        """Return the standard deviation (n,) that each latent would have if it carried nothing.

        By default that is its deviation between the views of one item.
        """

        def latents_of_a_view() -> Tensor:
            return self.encode(self.scaling(self.policy(self.scaling.undo(items))))

        with seeded(0):
            change = latents_of_a_view() - latents_of_a_view()
        return (change @ matrix).square().mean(0).sqrt() / math.sqrt(2)

    def prior_noise_floor(self, items: Tensor, basis: Tensor) -> Tensor:
        """Return the noise floor (size,) of the prior's latents, which are the raw ones times `basis` (n, n)."""
        return self.noise_floor(items, basis)[: self.prior.size]


def needs(part: str) -> Callable[[Callable[Concatenate[Any, P], T]], Callable[Concatenate[Any, P], T | None]]:
    """Make a figure or a check return None for a model that lacks this part.

    The function's first argument is the model, or has it as `model`.
    """

    def decorate(function: Callable[Concatenate[Any, P], T]) -> Callable[Concatenate[Any, P], T | None]:
        @wraps(function)
        def if_able(subject: Any, /, *arguments: P.args, **keywords: P.kwargs) -> T | None:
            model = subject if isinstance(subject, LatentModel) else subject.model
            return function(subject, *arguments, **keywords) if part in model.parts else None

        return if_able

    return decorate


class Encoder(nn.Module):
    """A copy of a model that maps float images (N, C, H, W), or vectors in their units, to delivered latents."""

    def __init__(self, model: LatentModel) -> None:
        super().__init__()
        self.model = copy.deepcopy(model)
        del self.model.summary  # which describes the training items

    def train(self, mode: bool = True) -> "Encoder":
        """Set the mode, but keep the model out of training mode, which holds some gradients back."""
        super().train(mode)
        self.model.eval()
        return self

    def forward(self, items: Tensor) -> Tensor:
        return self.model.axes(self.model.encode(self.model.scaling(items)))
