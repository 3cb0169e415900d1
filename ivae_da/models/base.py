"""A model is an encoder. A decoder, a prior and a pose are parts that it may have."""

import copy
import math
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import replace
from functools import wraps
from pkgutil import resolve_name
from typing import Any, Concatenate, NamedTuple, ParamSpec, Self, TypeVar

import pandas as pd
import torch
from torch import Tensor, nn
from torch.nn import functional

from ivae_da.augment import Policy
from ivae_da.augment.pose import Pose
from ivae_da.data.dataset import Dataset, as_float
from ivae_da.data.limits import DRAWN_SIDE, MIN_SIDE, row_budget
from ivae_da.data.pairs import Pairs
from ivae_da.data.pixels import fitted_into
from ivae_da.data.preprocessing import Preprocessing, Scaling
from ivae_da.data.stored import Items
from ivae_da.errors import UserError, in_prose
from ivae_da.identify.clustering import Mixture
from ivae_da.identify.pca import ONE, squared_errors
from ivae_da.identify.sources import Separation
from ivae_da.machine import seeded
from ivae_da.models.architectures import Networks
from ivae_da.models.custom import Custom
from ivae_da.models.describing import AXES_WORDS, History, describe_views
from ivae_da.models.job import FindKinds, Job
from ivae_da.models.latents import ASKED, CONTENT, POSE, RESIDUAL, SHAPE, WITHIN, Axes, RawLatent, Summary, latent_table
from ivae_da.models.recipes import data_defaults, suggest
from ivae_da.nn.networks import Negative
from ivae_da.nn.priors import Prior, RefittedPrior
from ivae_da.settings import (
    ARCHITECTURES,
    AXES_BLUR,
    FLOW_ARCHITECTURES,
    AnySettings,
    Choices,
    ConditionalSettings,
    Settings,
)

VALUES_AT_ONCE = 1 << 20
ROWS, SUMMARISED, FLOOR_ROWS = 20_000, 5000, 2000
DRAWN_UNASKED = 64  # the side of large images, for a model that draws them
MAX_LATENTS, SCALING_ROWS = 1024, 50_000
FITTED_PARTS = (
    "scaling.",
    "axes.",
    "refitted_prior.",
    "atlas.",
    "units.",
)  # which are fitted, and not trained
PARTS = {
    "decoder": "decode",
    "prior": "prior",
    "pose": "space",
    "measurements": "measured",
}  # with the attribute that a model defines for each
WITHOUT = {
    "decoder": "this run's model has no decoder, so it cannot draw items; `traverse` shows real ones along each latent",
    "prior": "this run's model has no prior; train one with --model vae or flow",
    "pose": "this run has no pinned latents; train one with --model equivariant or shape",
}

LogPrior = Callable[[Tensor, int], Tensor]  # the log-density of the first so many of the raw latents
P = ParamSpec("P")
T = TypeVar("T")


class Batch(NamedTuple):
    """One step's inputs. The caller draws the noise, so a batch gives the same gradient however it is shared out.

    Attributes:
        condition: B data points or labels.
        views: Shaped (B, K, ...).
        parameters: The policy's parameters for those views, each shaped (B, K).
        noise: Standard normal draws, shaped (B, K, *noise_shape).
    """

    condition: Tensor
    views: Tensor
    parameters: dict[str, Tensor]
    noise: Tensor


class Model(nn.Module):
    """A subclass defines `build`, `encode` and `forward`, and gets everything below them here.

    `encode` and `decode` work on a batch of prepared items and raw latents. `embed` and `render` are what users get:
    they take any number of stored items, and latents in the fitted axes.

    Attributes:
        about: The model in a few words, for the report, and `method` the same with references.
        condition: What the prior sees: the `data` point, its `label`, or `none`.
        noise_shape: The standard normal draws that one view consumes.
        invertible: Whether `decode` undoes `encode` exactly.
        encoder_outputs: How many values a user's own encoder may give for each latent.
        ending_steps: A command's axes, kinds and figures take about as long as this many steps.
        always_finds_kinds: Whether training looks for kinds even in data with labels.
        counts_all_latents: Whether the analyses take every latent, and not only the informative ones.
        merges_near_copies: Whether a slightly shifted copy of an image is the same image to this model.
        separated_modes: How many of the first latents of shape were unmixed, and so have a `mode_separation`.
        axes_methods: The values of `--axes` that it takes, or None if only its `check` can say.
        takes_custom_views: Whether views may come from the user's `augment`, the data's `a` or `--same`.
        takes_custom_loss: Whether it can be trained with a further term of the user's.
    """

    about, method = "An encoder", "an encoder"
    condition = "none"
    noise_shape: tuple[int, ...] = ()
    invertible = False
    encoder_outputs: tuple[int, ...] = (1,)
    ending_steps = 300
    always_finds_kinds = False
    counts_all_latents = False
    merges_near_copies = False
    separated_modes = 0
    axes_methods: tuple[str, ...] | None = None
    takes_custom_views = True
    takes_custom_loss = True

    settings: Settings
    decode: Callable[[Tensor], Tensor]
    prior: Prior
    space: Pose

    def __init__(self, settings: Any, preprocessing: Preprocessing, classes: list[str], own: Custom) -> None:
        """It has no networks until `initialise`, so that its settings can be checked first."""
        super().__init__()
        self.settings, self.preprocessing, self.classes, self.custom = settings, preprocessing, classes, own.networks
        self.shape, self.is_images = preprocessing.shape, preprocessing.is_images
        self.policy = Policy(settings.policy, preprocessing.padding)

    def build(self, data: Dataset | None) -> None:
        """Make the networks. Without `data` they are only to have weights loaded into them."""
        raise NotImplementedError

    def encode(self, items: Tensor) -> Tensor:
        raise NotImplementedError

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        """The named terms of the loss. Training minimises their sum."""
        raise NotImplementedError

    # What a subclass may change.

    @classmethod
    def defaults(cls, data: Dataset, chosen: Choices) -> dict[str, Any]:
        """A value for each setting that has no fixed default. The user's choices override them."""
        return data_defaults(data, chosen) | {"axes": "raw"}

    def check(self, data: Dataset, own_views: bool) -> None:
        """Raise `UserError` if the settings cannot work on this data."""
        settings = self.settings
        self.check_data(data)
        if self.is_images and max(self.shape[1:]) > DRAWN_SIDE:
            raise UserError(
                f"images are {self.shape[1]}x{self.shape[2]}, and the limits of --model {settings.model} are "
                f"{MIN_SIDE} to {DRAWN_SIDE} pixels a side; resize them with --image-size, or use --model features"
            )
        if data.identities is not None and self.condition != "data":
            raise UserError("--same needs --model features, or a vae or flow with --condition data")
        if settings.axes == "pairs" and data.identities is None:
            raise UserError("--axes pairs needs --same COLUMN, or --model features")
        if not self.is_images and settings.architecture != "dense":
            raise UserError(f"--architecture {settings.architecture} needs images")
        if not self.is_images and settings.axes_blur != AXES_BLUR:
            raise UserError("--axes-blur is for images; drop it")
        if self.is_images and settings.scaling:
            raise UserError("--scaling is for vectors; images are always scaled to [0, 1]")
        if settings.invert and (not self.is_images or settings.architecture in ("pca", *FLOW_ARCHITECTURES)):
            raise UserError("--invert is for images, and the dense, coarse or conv networks; drop it")
        if self.custom.prior is not None and not isinstance(settings, ConditionalSettings):
            raise UserError(f"--model {settings.model} has no place for a prior of your own; use vae or flow")
        self.check_architecture()
        self.check_axes()

    def fetched_defaults(self, data: Dataset, chosen: Choices) -> dict[str, Any]:
        """Defaults that may need a download, which waits until the settings have passed `check`."""
        return {}

    def check_data(self, data: Dataset) -> None:
        self.policy.require_fits(self.shape)
        if self.settings.kinds and self.settings.kinds > len(data.train) // 2:
            raise UserError(f"--kinds {self.settings.kinds} is too many for {len(data.train):,} training items")
        if data.identities is not None and data.a is not None:
            raise UserError("the views come from `a`, so --same has no use; drop one")

    def check_architecture(self) -> None:
        if self.settings.architecture not in ARCHITECTURES:
            raise UserError(f"--architecture {self.settings.architecture} is a flow; use it with --model flow")
        if self.settings.latents > MAX_LATENTS:
            raise UserError(f"--latents {self.settings.latents} is over the limit of {MAX_LATENTS}")

    def check_axes(self) -> None:
        if self.settings.axes in ("found", "local"):
            raise UserError(f"--axes {self.settings.axes} is for --model shape; use principal or raw")
        if self.settings.axes == "motions":
            raise UserError("--axes motions is for a flow with --architecture multiscale or gin; use principal or raw")
        if self.settings.axes == "likelihood":
            raise UserError(
                "--axes likelihood needs a network prior whose scales depend on a condition; use principal or raw"
            )
        if self.settings.axes != "raw" and "decoder" not in self.parts:
            raise UserError(f"--axes {self.settings.axes} is fitted to a decoder, and this model has none; use raw")

    @property
    def raw_latents(self) -> list[RawLatent]:
        """What each column of `encode` stands for."""
        return [RawLatent()] * self.settings.latents

    @property
    def network_latents(self) -> int:
        """How many latents the encoder network gives and the decoder network takes."""
        return self.settings.latents

    def remedy(self, data: Dataset) -> str:
        """What to try when training has failed: the defaults that were overridden, or else more training."""
        usual, settings = self.defaults(data, {"recipe": self.settings.recipe}), self.settings
        for name in ("likelihood", "noise", "architecture", "learning_rate"):
            if getattr(settings, name) != usual.get(name):
                return f"train again without --{name.replace('_', '-')}, or with more --steps"
        if settings.likelihood == "laplace":
            return "train again with more --steps, or with --recipe photographs"
        return "train again with more --steps, more items, or a milder --policy; or check figures/preview.png"

    def networks(self, data: Dataset | None) -> Networks:
        kind = resolve_name(ARCHITECTURES[self.settings.architecture])
        return kind(self.shape, self.network_latents, data, self.policy)

    def new_encoder(self, networks: Networks, outputs: int) -> nn.Module:
        depth = max(1, self.settings.depth - 1) if self.is_images else self.settings.depth
        return self.on_ink(networks.encoder(self.settings.width, depth, outputs))

    def on_ink(self, encoder: nn.Module) -> nn.Module:
        return nn.Sequential(Negative(), encoder) if self.settings.invert else encoder

    def new_refitted_prior(self, data: Dataset | None) -> RefittedPrior | None:
        """The prior that is fitted along with the axes, if they fit one."""
        return None

    def draw(self, z: Tensor) -> Tensor:
        """The item before its pose acts on it."""
        return self.decode(z)

    def difference(self, end: Tensor, start: Tensor) -> Tensor:
        """Between raw latents."""
        return end - start

    def log_density(self, items: Tensor, log_prior: LogPrior) -> Tensor:
        """log p(item) under another prior, or a lower bound on it."""
        raise UserError("this run's model gives no likelihood; `outliers` finds the unusual items")

    def uncertainty(self, items: Tensor, matrix: Tensor) -> Tensor:
        """Each item's standard deviation in each latent, with the code times `matrix`."""
        raise UserError("this run's model gives no uncertainty")

    def noise_floor(self, items: Tensor, matrix: Tensor) -> Tensor:
        """The standard deviation of a latent that carries nothing. Here, that between the views of one item."""
        with seeded(0):
            first, second = (self.encode(self.scaling(self.policy(self.scaling.undo(items)))) for _ in range(2))
        return ((first - second) @ matrix).square().mean(0).sqrt() / math.sqrt(2)

    def prior_noise_floor(self, items: Tensor, basis: Tensor) -> Tensor:
        """The same for the prior's latents, which are the raw ones times `basis`."""
        return self.noise_floor(items, basis)[: self.prior.size]

    def calibrate(self, pairs: Pairs) -> None:
        """Add to the summary what only views can show."""

    @classmethod
    def image_size(cls, shape: tuple[int, ...], chosen: Choices) -> str | None:
        """Return the size to which images of this shape are brought unasked, or None if they can stay as they are."""
        return fitted_into(shape[1:], DRAWN_UNASKED) if max(shape[1:]) > DRAWN_SIDE else None

    def fit(self, job: Job) -> Mixture | None:
        """Train the model, fit its axes and measure it. Return any kinds that it had to find on the way."""
        from ivae_da.models.summary import measure_outcome

        descent = job.descend()
        kinds = self.settle(job.pairs, None if job.is_fine_tuning else descent.steps, job.find_kinds)
        self.summary.outcome = replace(measure_outcome(self, job.pairs.data), **descent._asdict())
        return kinds

    def settle(self, pairs: Pairs, steps: int | None, find_kinds: FindKinds) -> Mixture | None:
        from ivae_da.models.axes import fit_axes
        from ivae_da.models.summary import summarise

        fit_axes(self, pairs, self.settings)
        summarise(self, pairs.data)
        self.calibrate(pairs)
        return None

    def refit(self, trained: "Model", pairs: Pairs, steps: int | None, find_kinds: FindKinds) -> Mixture | None:
        """Initialise this model with the weights of a trained one, and fit all that follows training again."""
        self.initialise(pairs.data).start_from(trained)
        return self.settle(pairs, steps, find_kinds)

    def start_from(self, start: "Model") -> None:
        """A prior starts afresh if it was for other classes, or shifted by the parameters of another policy."""
        weights = start.weights()
        is_shifted = getattr(start.settings, "prior", None) == "shifted"
        if (start.condition == "label" and start.classes != self.classes) or (
            is_shifted and start.policy.text != self.policy.text
        ):
            weights = {name: weight for name, weight in weights.items() if not name.startswith("prior.")}
            weights |= self.prior.state_dict(prefix="prior.")
        self.load_weights(weights)
        self.scaling.load_state_dict(start.scaling.state_dict())

    def announce(self, data: Dataset, chosen: Collection[str]) -> list[str]:
        """Give the lines that tell the user, before training, what was decided beyond the `chosen` settings."""
        settings, suggestion, lines = self.settings, suggest(data), []
        if "recipe" in chosen:
            lines.append(f"recipe: {settings.recipe}, since you chose it")
        elif settings.recipe == suggestion.recipe:
            lines.append(f"recipe: {settings.recipe}, since {suggestion.reason}")
        elif settings.recipe:
            lines.append(f"recipe: {settings.recipe}, since the run that it starts from has it")
        if data.is_images and "policy" not in chosen:
            lines.append(f"policy: {settings.policy}")
        if settings.invert:
            lines.append("the networks read the negative, and draw dark on light")
        return lines

    def as_encoder(self) -> nn.Module:
        """Return a differentiable copy of the map from float items to the delivered latents."""
        return Encoder(self)

    def control(self, pairs: Pairs, steps: int) -> "Model":
        """Return a model that has everything but the learning: first weights, in axes fitted as after `steps`."""
        from ivae_da.models.axes import fit_axes

        untrained = self.another(afresh=True).initialise(pairs.data)
        fit_axes(untrained, pairs, replace(self.settings, steps=steps, minutes=None))
        return untrained

    def describe(self, history: History) -> Iterator[str]:
        """Give the sentences about the model and its training for the methods of a paper. Some may be empty."""
        settings, counts, asked = self.settings, Counter(self.latents.role), (self.latents.origin == ASKED).sum()
        roles = in_prose([f"{counts[role]} of {role}" for role in (POSE, SHAPE, CONTENT, WITHIN) if counts[role]])
        size = f"It had {settings.latents} latents" + (f" ({roles})" if len(counts) > 1 else "")
        networks = f"{settings.architecture} networks of width {settings.width}"
        likelihood = f"a {settings.likelihood.capitalize()} likelihood"
        yield f"The model was {self.method}."
        yield f"{size}, {networks} and {likelihood}." if "decoder" in self.parts else f"{size}."
        if history.custom_parts:
            yield f"We supplied our own {in_prose(history.custom_parts)}."
        if history.is_fine_tuned:
            yield "It started from the weights of an earlier run."
        yield describe_views(self.policy)
        muon = "Muon (Jordan et al., 2024) and " if settings.optimiser == "muon" else ""
        yield (
            f"We trained for {self._budget(history)} in batches of {settings.batch_size} with {muon}AdamW "
            f"(Loshchilov and Hutter, 2019), at a peak learning rate of {settings.learning_rate:g}."
        )
        yield from self.describe_finishing()
        axes = AXES_WORDS.get(settings.axes, f"those called {settings.axes}")
        if asked:
            yield f"We chose what {asked} of the latents measure. The axes of the others were {axes}."
        else:
            yield f"The axes were {axes}."

    def describe_finishing(self) -> list[str]:
        """Give the sentences about what was fitted between the last step and the axes."""
        return []

    def how_fitted(self, source: str, history: History) -> str:
        """Complete the sentence "The model was ...", where `source` names the data."""
        return f"trained on {source}, for {self._budget(history)}"

    def _budget(self, history: History) -> str:
        return f"{self.settings.minutes:g} minutes" if history.steps is None else f"{history.steps:,} steps"

    def stated_noise(self) -> tuple[str, float] | None:
        """Return the law and the scale of the noise in view = f(z) + noise, if the model states them."""
        return None

    def pyro_module(self) -> nn.Module:
        """Return a copy of the module of `ivae_da.nn` that this model trains."""
        raise UserError("this run's model is no Pyro model; `module()` gives its encoder")

    def trained_parameters(self) -> list[nn.Parameter]:
        """Return the parameters that training changes, in the order in which checkpoints store their moments."""
        weights = self.weights()
        return [parameter for name, parameter in self.named_parameters() if parameter.requires_grad and name in weights]

    def caveats(self) -> list[str]:
        """Give the sentences that a user should read once the model is trained."""
        return []

    @property
    def ignored(self) -> str | None:
        """The columns, as `--ignore` names them, whose differences were dropped from the learned latents."""
        return None

    def content_lengths(self, items: Items) -> Tensor | None:
        """Return the length (N,) that each item's content had, if the model brings all to one length."""
        return None

    def template_kinds(self, items: Tensor) -> Tensor:
        """Return the kind (N,) of the template against which each item is read. Without templates all are 0."""
        return torch.zeros(len(items), dtype=torch.long)

    def sureness(self, items: Items) -> Tensor:
        """Return the chance (N,) that each item is read against the right template. Without templates all are 1."""
        return torch.ones(len(items))

    def mode_separation(self, items: Tensor) -> tuple[Separation, Tensor]:
        """Test on these items how well the `separated_modes` are told apart, and return their delivered places too."""
        raise NotImplementedError

    def shape_fields(self) -> dict[int, Tensor]:
        """For each delivered latent of shape, give how far a unit moves each node (2, H, W), in shares of the sides."""
        return {}

    # Its parts, and its weights.

    @property
    def parts(self) -> set[str]:
        return {part for part, attribute in PARTS.items() if hasattr(self, attribute)}

    def require(self, part: str) -> None:
        if part not in self.parts:
            raise UserError(WITHOUT[part])

    def initialise(self, data: Dataset | None = None) -> Self:
        """Give it its first weights, in raw axes."""
        settings, roles = self.settings, [latent.role for latent in self.raw_latents]
        with seeded(settings.weight_seed):
            self.build(data)
            self.refitted_prior = self.new_refitted_prior(data)
        self.scaling, self.axes = Scaling(self.shape), Axes(len(roles) - roles.count(RESIDUAL), len(roles))
        self.summary = Summary.blank(len(roles))
        if data is not None and not self.is_images and settings.scaling:
            rows = data.pick("train", SCALING_ROWS)
            items, few = data.items(rows), rows[:FLOOR_ROWS]
            with seeded(0):
                views = self.policy(data.items(few)) if data.a is None else data.a[few, 0]
            self.scaling.fit(items, settings.scaling, settings.latents, views - items[:FLOOR_ROWS])
        condition = torch.zeros(2).long() if self.condition == "label" else torch.zeros(2, *self.shape)
        self.eval().custom.require_shapes(self.shape, condition, self.network_latents, self.encoder_outputs)
        return self

    def another(self, settings: AnySettings | None = None, afresh: bool = False) -> Self:
        """One like it that is not initialised, with copies of the user's networks: as they are, or `afresh`."""
        settings, own = settings or self.settings, copy.deepcopy(self.custom)
        if afresh:
            own.reset(settings.weight_seed)
        return type(self)(settings, self.preprocessing, self.classes, own)

    def weights(self) -> dict[str, Tensor]:
        """Those that training changes."""
        return {name: each for name, each in self.state_dict().items() if not name.startswith(FITTED_PARTS)}

    def load_weights(self, weights: Mapping[str, Tensor]) -> None:
        fitted = {name: each for name, each in self.state_dict().items() if name.startswith(FITTED_PARTS)}
        self.load_state_dict(fitted | dict(weights))

    @property
    def fitted_prior(self) -> Prior:
        """The one that factorises in the delivered axes, if they fit one, and else the trained one."""
        self.require("prior")
        return self.refitted_prior or self.prior

    # Its latents.

    @property
    def unit(self) -> str:
        """Of the latents that are neither pinned nor measured."""
        return (
            "arbitrary" if self.settings.axes == "raw" else f"change of the {'picture' if self.is_images else 'item'}"
        )

    @property
    def latents(self) -> pd.DataFrame:
        return latent_table(self.raw_latents, self.axes, self.summary, self.unit)

    @property
    def pinned(self) -> dict[str, int]:
        """Each pinned latent's place among the delivered ones, in the policy's order."""
        places = self.axes.order.argsort()[self.raw_columns(POSE)].tolist()
        return dict(zip((latent.term for latent in self.raw_latents if latent.role == POSE), places))

    def raw_columns(self, *roles: str) -> Tensor:
        """Those of `encode` that have one of these roles."""
        return torch.tensor([i for i, latent in enumerate(self.raw_latents) if latent.role in roles], dtype=torch.long)

    def pose_of(self, raw: Tensor) -> Tensor:
        """The latents of shape and pose, in the order of `space`."""
        self.require("pose")
        return raw[:, self.raw_columns(SHAPE, POSE)]

    def warp_of(self, raw: Tensor) -> Tensor:
        """The coordinates with which `space` takes the drawn picture to the item."""
        return self.pose_of(raw)

    @property
    def compared(self) -> int:
        """How many principal components it is held against."""
        return self.settings.latents - sum(latent.is_fine for latent in self.raw_latents)

    def from_prior_axes(self, z: Tensor) -> Tensor:
        """The delivered latents of values in the prior's axes, with zero for any that the prior leaves out."""
        prior = self.fitted_prior
        return self.axes(functional.pad(prior.to_raw(z), (0, len(self.axes.order) - prior.size)))

    # Items in and out.

    def prepare(self, items: Tensor) -> Tensor:
        """Stored items as `encode` takes them."""
        return self.scaling(as_float(items).to(self.axes.matrix))

    def embed(self, items: Items, raw: bool = False) -> Tensor:
        axes: Callable[[Tensor], Tensor] = nn.Identity() if raw else self.axes
        return self.in_chunks(lambda chunk: axes(self.encode(self.prepare(chunk))), items)

    def latents_of(self, data: Dataset, split: str = "all", raw: bool = False) -> Tensor:
        """Encode a split. Unlike `embed`, it knows how the items were read, which a measurement has to undo."""
        return self.embed(data.of_split(split), raw)

    def render(self, z: Tensor, raw: bool = False) -> Tensor:
        def render_chunk(chunk: Tensor) -> Tensor:
            chunk = chunk.to(self.axes.matrix)
            items = self.scaling.undo(self.decode(chunk if raw else self.axes.undo(chunk)))
            return items.clamp(0, 1) if self.is_images else items

        self.require("decoder")
        return self.in_chunks(render_chunk, z)

    def reconstruct(self, items: Tensor, count: int) -> Tensor:
        """Through the first `count` latents, with the finest of shape last. The others are at these items' mean."""
        z, others = self.embed(items), self.latents.is_fine.argsort(kind="stable")[count:].tolist()
        z[:, others] = z[:, others].mean(0)
        return self.render(z)

    def errors(self, items: Tensor, count: int, unit: Tensor = ONE) -> Tensor:
        """Each item's mean squared error in `reconstruct`."""
        return squared_errors(self.reconstruct(items, count), items, unit)

    def rows(self, data: Dataset, split: str, most: int = ROWS) -> Tensor:
        """As many of a split's rows as can be held at once. What is fitted takes "train", and what is scored "test"."""
        return data.pick(split, row_budget(self.shape, most))

    @property
    def chunk(self) -> int:
        """How many items are encoded at once."""
        return max(1, min(4096, VALUES_AT_ONCE // math.prod(self.shape)))

    @torch.no_grad()
    def in_chunks(self, function: Callable[[Tensor], Tensor], rows: Items, most: int | None = None) -> Tensor:
        step = most or self.chunk
        first = function(rows[:step])
        result = torch.empty(len(rows), *first.shape[1:], dtype=first.dtype)
        for start in range(0, len(rows), step):
            result[start : start + step] = function(rows[start : start + step]) if start else first
        return result


class Encoder(nn.Module):
    """From float images (N, C, H, W) in [0, 1], or vectors in their own units, to the delivered latents."""

    def __init__(self, model: Model) -> None:
        super().__init__()
        self.model = copy.deepcopy(model)
        del self.model.summary  # which describes the training items

    def train(self, mode: bool = True) -> "Encoder":
        """The model's own training mode stops some gradients, which only its own loss wants."""
        super().train(mode)
        self.model.eval()
        return self

    def forward(self, items: Tensor) -> Tensor:
        return self.model.axes(self.model.encode(self.model.scaling(items)))


def needs(part: str) -> Callable[[Callable[Concatenate[Any, P], T]], Callable[Concatenate[Any, P], T | None]]:
    """The one place where a figure or a check is left out: it gives None for a model that lacks this part.

    Its first argument is the model, or has it as `model`.
    """

    def decorate(function: Callable[Concatenate[Any, P], T]) -> Callable[Concatenate[Any, P], T | None]:
        @wraps(function)
        def if_able(subject: Any, /, *arguments: P.args, **keywords: P.kwargs) -> T | None:
            model = subject if isinstance(subject, Model) else subject.model
            return function(subject, *arguments, **keywords) if part in model.parts else None

        return if_able

    return decorate
