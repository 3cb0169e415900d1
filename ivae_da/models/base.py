"""One class for each family of models gives its defaults, checks its settings, builds it, fits it and describes it."""

import copy
from collections.abc import Collection, Iterator
from dataclasses import replace
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor, nn

from ivae_da.data.dataset import Dataset
from ivae_da.data.limits import MAX_DECODER_SIDE, MIN_SIDE
from ivae_da.data.pairs import Pairs
from ivae_da.data.pixels import fitted_into
from ivae_da.data.preprocessing import Scaling
from ivae_da.data.stored import Items
from ivae_da.errors import UserError
from ivae_da.identify.clustering import Mixture
from ivae_da.identify.sources import Separation
from ivae_da.machine import seeded
from ivae_da.models.axes import fit_axes
from ivae_da.models.describing import History, budget_words, describe_training
from ivae_da.models.job import FindKinds, Job
from ivae_da.models.latent_model import FLOOR_ROWS, Encoder, LatentModel
from ivae_da.models.latents import RESIDUAL, Axes, Summary
from ivae_da.models.recipes import data_defaults, suggest
from ivae_da.models.summary import measure_outcome, summarise
from ivae_da.nn.priors import RefittedPrior
from ivae_da.settings import ARCHITECTURES, AXES_BLUR, FLOW_ARCHITECTURES, AnySettings, Choices

DRAWN_UNASKED = 64  # the side to which large images are brought, for a model that draws them
MAX_LATENTS = 1024
SCALING_ROWS = 50_000  # vectors to which their normalisation is fitted


class Batch(NamedTuple):
    """One step's inputs. The caller draws the noise, so a batch gives the same gradient however it is shared out.

    Attributes:
        condition: B data points or labels.
        views: K views of each, shaped (B, K, ...).
        parameters: The policy's parameters for those views, each shaped (B, K).
        noise: Standard normal draws, shaped (B, K, *noise_shape).
    """

    condition: Tensor
    views: Tensor
    parameters: dict[str, Tensor]
    noise: Tensor

    def flat(self) -> "Batch":
        """Return the batch with one row for each of the B K views, as `ivae_da.nn` takes them."""
        parameters = {name: values.flatten(0, 1) for name, values in self.parameters.items()}
        return Batch(self.condition, self.views.flatten(0, 1), parameters, self.noise.flatten(0, 1))


class Model(LatentModel):
    """A family of models. A subclass defines `build`, `encode` and `forward`, and may override anything else.

    The families that ship build a module of `ivae_da.nn` as `self.module`, and leave the maths to it.

    Attributes:
        about: The model in a few words, for the report.
        method: The same with references, for the methods of a paper.
        noise_shape: The shape of the standard normal draws that the loss takes for one view.
        encoder_outputs: How many values a custom encoder may give for each latent.
        ending_steps: A command's axes, kinds and figures take about as long as this many steps.
        axes_methods: The values of `--axes` that it takes, or None if only its `check` can say.
        takes_custom_views: Whether views may come from the user's `augment`, the data's `a` or `--same`.
        takes_custom_prior: Whether it has a place for a prior of the user's.
        takes_custom_loss: Whether it can be trained with a further term of the user's.
        always_finds_kinds: Whether training looks for kinds even in data with labels.
        counts_all_latents: Whether the analyses take every latent, and not only the informative ones.
        merges_near_copies: Whether a slightly shifted copy of an image is the same image to this model.
        separated_modes: How many of the first latents of shape were unmixed, and so have a `mode_separation`.
    """

    about = "An encoder"
    method = "an encoder"
    noise_shape: tuple[int, ...] = ()
    encoder_outputs: tuple[int, ...] = (1,)
    ending_steps = 300
    axes_methods: tuple[str, ...] | None = None
    takes_custom_views = True
    takes_custom_prior = False
    takes_custom_loss = True
    always_finds_kinds = False
    counts_all_latents = False
    merges_near_copies = False
    separated_modes = 0

    def build(self, data: Dataset | None) -> None:
        """Make the networks. Without `data` they are only to have weights loaded into them."""
        raise NotImplementedError

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        """Return the named terms of the loss. Training minimises their sum."""
        raise NotImplementedError

    # Defaults

    @classmethod
    def defaults(cls, data: Dataset, chosen: Choices) -> dict[str, Any]:
        """Return a value for each setting that has no fixed default. The user's choices override them."""
        return data_defaults(data, chosen) | {"axes": "raw"}

    def fetched_defaults(self, data: Dataset, chosen: Choices) -> dict[str, Any]:
        """Return the defaults that may need a download, which waits until the settings have passed `check`."""
        return {}

    @classmethod
    def image_size(cls, shape: tuple[int, ...], chosen: Choices) -> str | None:
        """Return the size to which images of this shape are brought unasked, or None if they can stay as they are."""
        return fitted_into(shape[1:], DRAWN_UNASKED) if max(shape[1:]) > MAX_DECODER_SIDE else None

    # Checking the settings

    def check(self, data: Dataset, custom_views: bool) -> None:
        """Raise `UserError` if the settings cannot work on this data. `custom_views` come from no policy."""
        settings = self.settings
        self.check_data(data)
        if self.is_images and max(self.shape[1:]) > MAX_DECODER_SIDE:
            raise UserError(
                f"images are {self.shape[1]}x{self.shape[2]}, and the limits of --model {settings.model} are "
                f"{MIN_SIDE} to {MAX_DECODER_SIDE} pixels a side; resize them with --image-size, or use "
                "--model features"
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
        if self.custom.prior is not None and not self.takes_custom_prior:
            raise UserError(f"--model {settings.model} has no place for a prior of your own; use vae or flow")
        self.check_architecture()
        self.check_axes()

    def check_data(self, data: Dataset) -> None:
        """Raise `UserError` if the policy, the number of kinds or `--same` does not suit this data."""
        self.policy.require_fits(self.shape)
        if self.settings.kinds and self.settings.kinds > len(data.train) // 2:
            raise UserError(f"--kinds {self.settings.kinds} is too many for {len(data.train):,} training items")
        if data.identities is not None and data.a is not None:
            raise UserError("the views come from `a`, so --same has no use; drop one")

    def check_architecture(self) -> None:
        """Raise `UserError` if this family has no such networks, or none with so many latents."""
        if self.settings.architecture not in ARCHITECTURES:
            raise UserError(f"--architecture {self.settings.architecture} is a flow; use it with --model flow")
        if self.settings.latents > MAX_LATENTS:
            raise UserError(f"--latents {self.settings.latents} is over the limit of {MAX_LATENTS}")

    def check_axes(self) -> None:
        """Raise `UserError` if these axes cannot be fitted. A family with axes of its own lets those pass first."""
        axes = self.settings.axes
        if axes in ("found", "local"):
            raise UserError(f"--axes {axes} is for --model shape; use principal or raw")
        if axes == "motions":
            raise UserError("--axes motions is for a flow with --architecture multiscale or gin; use principal or raw")
        if axes == "likelihood":
            raise UserError(
                "--axes likelihood needs a network prior whose scales depend on a condition; use principal or raw"
            )
        if axes != "raw" and "decoder" not in self.parts:
            raise UserError(f"--axes {axes} is fitted to a decoder, and this model has none; use raw")

    # Building

    def initialise(self, data: Dataset | None = None) -> Self:
        """Build the model with its first weights, in raw axes, and return it."""
        with seeded(self.settings.weight_seed):
            self.build(data)
            self.refitted_prior = self.new_refitted_prior(data)
        roles = [latent.role for latent in self.raw_latents]
        self.scaling = Scaling(self.shape)
        self.axes = Axes(len(roles) - roles.count(RESIDUAL), len(roles))
        self.summary = Summary.blank(len(roles))
        if data is not None and not self.is_images:
            self._fit_scaling(data)
        self.eval()
        condition = torch.zeros(2).long() if self.condition == "label" else torch.zeros(2, *self.shape)
        self.custom.require_shapes(self.shape, condition, self.network_latents, self.encoder_outputs)
        return self

    def _fit_scaling(self, data: Dataset) -> None:
        if not self.settings.scaling:
            return
        rows = data.pick("train", SCALING_ROWS)
        items, few = data.items(rows), rows[:FLOOR_ROWS]
        with seeded(0):
            views = self.policy(data.items(few)) if data.a is None else data.a[few, 0]
        self.scaling.fit(items, self.settings.scaling, self.settings.latents, views - items[:FLOOR_ROWS])

    @property
    def network_latents(self) -> int:
        """The number of latents that the encoder network gives and the decoder network takes."""
        return self.settings.latents

    def new_refitted_prior(self, data: Dataset | None) -> RefittedPrior | None:
        """Build the prior that is fitted along with the axes, if they fit one."""
        return None

    def another(self, settings: AnySettings | None = None, afresh: bool = False) -> Self:
        """Return a model like this one, not yet initialised, with copies of the custom networks or `afresh` ones."""
        settings = settings or self.settings
        custom = copy.deepcopy(self.custom)
        if afresh:
            custom.reset(settings.weight_seed)
        return type(self)(settings, self.preprocessing, self.classes, custom)

    def start_from(self, start: "Model") -> None:
        """Take the weights and the scaling of a trained model. A prior that does not suit this model starts afresh."""
        weights = start.weights()
        if not self.can_take_prior_of(start):
            weights = {name: weight for name, weight in weights.items() if not name.startswith("prior.")}
            weights |= self.prior.state_dict(prefix="prior.")
        self.load_weights(weights)
        self.scaling.load_state_dict(start.scaling.state_dict())

    def can_take_prior_of(self, start: "Model") -> bool:
        """Say whether the trained prior of `start` suits this model. It does not if it was for other classes."""
        return start.condition != "label" or start.classes == self.classes

    # Fitting. Each of these returns any kinds that it had to find on its way.

    def fit(self, job: Job) -> Mixture | None:
        """Train the model, fit its axes, and measure it on held-out items."""
        descent = job.descend()
        kinds = self.settle(job.pairs, None if job.is_fine_tuning else descent.steps, job.find_kinds)
        self.summary.outcome = replace(measure_outcome(self, job.pairs.data), **descent._asdict())
        return kinds

    def refit(self, trained: "Model", pairs: Pairs, steps: int | None, find_kinds: FindKinds) -> Mixture | None:
        """Initialise this model with the weights of a trained one, and fit all that follows training again."""
        self.initialise(pairs.data).start_from(trained)
        return self.settle(pairs, steps, find_kinds)

    def settle(self, pairs: Pairs, steps: int | None, find_kinds: FindKinds) -> Mixture | None:
        """Fit all that follows training: the axes, and the summary of the training items in them.

        `steps` is how long the weights were trained, or None if they started from another run's.
        """
        fit_axes(self, pairs, self.settings)
        summarise(self, pairs.data)
        return None

    def control(self, pairs: Pairs, steps: int) -> "Model":
        """Return a model that has everything but the learning: first weights, in axes fitted as after `steps`."""
        untrained = self.another(afresh=True).initialise(pairs.data)
        fit_axes(untrained, pairs, replace(self.settings, steps=steps, minutes=None))
        return untrained

    # Describing

    def announce(self, data: Dataset, chosen: Collection[str]) -> list[str]:
        """Give the lines that tell the user, before training, what was decided beyond the `chosen` settings."""
        settings, suggestion = self.settings, suggest(data)
        lines = []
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

    def caveats(self) -> list[str]:
        """Give the sentences that a user should read once the model is trained."""
        return []

    def remedy(self, data: Dataset) -> str:
        """Say what to try when training has failed: the defaults that were overridden, or else more training."""
        usual = self.defaults(data, {"recipe": self.settings.recipe})
        for name in ("likelihood", "noise", "architecture", "learning_rate"):
            if getattr(self.settings, name) != usual.get(name):
                return f"train again without --{name.replace('_', '-')}, or with more --steps"
        if self.settings.likelihood == "laplace":
            return "train again with more --steps, or with --recipe photographs"
        return "train again with more --steps, more items, or a milder --policy; or check figures/preview.png"

    def how_fitted(self, source: str, history: History) -> str:
        """Complete the sentence "The model was ...", where `source` names the data."""
        return f"trained on {source}, for {budget_words(self.settings, history)}"

    def describe(self, history: History) -> Iterator[str]:
        """Give the sentences about the model and its training for the methods of a paper. Some may be empty."""
        return describe_training(self, self.method, history, self.describe_finishing())

    def describe_measuring(self) -> Iterator[str]:
        """Give the sentences about how size and the like are measured, if the model measures any."""
        yield from ()

    def describe_finishing(self) -> list[str]:
        """Give the sentences about what was fitted between the last step and the axes."""
        return []

    def stated_noise(self) -> tuple[str, float] | None:
        """Return the law and the scale of the noise in view = f(z) + noise, if the model states them."""
        return None

    # Handing it out

    def as_encoder(self) -> nn.Module:
        """Return a differentiable copy of the map from float items to the delivered latents."""
        return Encoder(self)

    def pyro_module(self) -> nn.Module:
        """Return a copy of the module of `ivae_da.nn` that this model trains."""
        if not hasattr(self, "module"):
            raise UserError("this run's model is no Pyro model; `module()` gives its encoder")
        return copy.deepcopy(self.get_submodule("module"))

    # What the analyses and the checks ask, and only some families have an answer to

    @property
    def ignored(self) -> str | None:
        """The columns, as `--ignore` names them, whose differences were dropped from the learned latents."""
        return None

    def content_lengths(self, items: Items) -> Tensor | None:
        """Return the length (N,) that each item's content had, if the model brings all to one length."""
        return None

    def further_coordinates(self, items: Items) -> Tensor:
        """Return whatever counts in the distances between items beside their latents, shaped (N, m). Here m is 0."""
        return torch.empty(len(items), 0)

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
