"""One optimisation step, for any model, and the state that resumes it."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from ivae_da.data.pairs import Pairs
from ivae_da.errors import UserError
from ivae_da.machine import keep_freed_memory, reseed, seeded, uses_bfloat16
from ivae_da.models.base import Batch, Model
from ivae_da.models.custom import Loss
from ivae_da.nn.networks import Network
from ivae_da.processes import ProcessGroup
from ivae_da.training.devices import place_data
from ivae_da.training.optimisers import Optimisers

WARM_UP_STEPS = 200  # the learning rate rises to its peak over this many steps, or over a tenth of a shorter run
MAX_GRADIENT_NORM = 10.0
MIN_TRAINING_SHARE = 1 / 3  # of a command's minutes, which goes to steps however slowly the command starts and ends
SEED_SPREAD = 2_654_435_761  # the CPU's generator uses a seed's low 32 bits; this odd factor spreads the runs over them
CUSTOM_TERM = "own"  # TensorBoard's name for a custom loss that names no terms


class Objective(nn.Module):
    """The named terms of the loss: those of the model, and any that a custom loss adds."""

    def __init__(self, model: Model, loss: Loss | None) -> None:
        super().__init__()
        self.model = model
        self.custom_loss = None if loss is None else partial(loss, model)

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        """Return each term as a tensor of one number. Training minimises their sum."""
        terms = self.model(batch)
        if self.custom_loss is None:
            return terms
        custom = self.custom_loss(batch)
        custom_terms = custom if isinstance(custom, Mapping) else {CUSTOM_TERM: custom}
        for name, term in custom_terms.items():
            is_scalar = isinstance(term, Tensor) and term.ndim == 0
            is_taken = name in terms or name == "loss"  # the sum is logged as "loss"
            if not is_scalar or is_taken:
                raise UserError(
                    "loss must return a tensor of one number, or a dict of such tensors whose names are neither "
                    "'loss' nor those of the model's terms"
                )
            terms[name] = term
        return terms


class Trainer:
    """A model in training, with its optimisers and its place in the budget of steps or minutes.

    Each step seeds its random draws from its own number, so a checkpoint needs no random state.

    Attributes:
        points: How many data points a step draws, over all processes. Each gives `settings.views` views.
        step: How many steps have been taken.
        seconds: How long those steps took. The loop keeps it up to date.
        spent_minutes: A budget that an earlier command used up, even though its steps took less time than that.
        startup_seconds: How long the command ran before the first step, if the minutes are to cover the whole command.
    """

    def __init__(
        self, model: Model, pairs: Pairs, group: ProcessGroup, device: torch.device, loss: Loss | None = None
    ) -> None:
        settings = model.settings
        self.points = settings.batch_size // settings.views
        if self.points % group.size:
            raise UserError(
                f"a step's {self.points} data points do not divide among {group.size} processes; change --batch-size"
            )
        self.model = model.to(device).train()
        self.pairs = place_data(pairs, device)
        self.settings = settings
        self.group = group
        self.device = device

        self.step = 0
        self.seconds = 0.0
        self.spent_minutes = 0.0
        self.startup_seconds: float | None = None

        self.parameters = model.trained_parameters()
        precision = torch.bfloat16 if uses_bfloat16(settings.amp, device) else torch.float32
        self.optimisers = Optimisers(model, self.parameters, settings, precision)
        keep_freed_memory()
        if settings.compile:
            for network in self.model.modules():
                if isinstance(network, Network):
                    network.compile_for_training()
        self.objective = Objective(model, loss)
        self.shared_objective = group.synchronised(self.objective, device)

    def advance(self) -> dict[str, Tensor]:
        """Take one gradient step, and return the loss terms. They stay on the device, so nothing waits for a GPU."""
        terms = self.shared_objective(self.next_batch())
        self.model.zero_grad()
        torch.stack(list(terms.values())).sum().backward()
        # Outliers give vector models rare huge gradients, and one of those would rule Muon's momentum for long.
        if not self.pairs.data.is_images or self.settings.optimiser == "muon":
            nn.utils.clip_grad_norm_(self.parameters, MAX_GRADIENT_NORM, foreach=self.device.type != "mps")
        self.optimisers.step(self.learning_rate())
        self.step += 1
        return {name: term.detach() for name, term in terms.items()}

    def next_batch(self) -> Batch:
        """Draw this process's share of the next step's batch. The whole is the same for any number of processes."""
        reseed((self.settings.seed * SEED_SPREAD + self.step + 1) % 2**32, self.device)
        train = self.pairs.data.train
        rows = train[torch.randint(len(train), (self.points,), device=train.device)]
        whole, share = self.batch_of(rows), self.group.share
        parameters = {name: share(values) for name, values in whole.parameters.items()}
        return Batch(share(whole.condition), share(whole.views), parameters, share(whole.noise))

    def batch_of(self, rows: Tensor) -> Batch:
        """Draw views of the data's `rows` (B,), and the noise that the model needs for them."""
        drawn = self.pairs.draw(rows.to(self.pairs.data.x.device), self.settings.views, self.model.prepare)
        noise = torch.randn(*drawn.views.shape[:2], *self.model.noise_shape, device=self.device)
        return Batch(*drawn, noise)

    @torch.no_grad()
    def try_custom_code(self) -> None:
        """Run any custom augmentation and loss once, so that a fault in either raises now. It changes nothing."""
        with seeded(0, self.device):
            batch = self.next_batch()
            if self.objective.custom_loss:
                self.objective.eval()
                self.objective(batch)
                self.objective.train()

    @property
    def progress(self) -> float:
        """The share of the budget that has been used, from 0 to exactly 1."""
        steps, minutes = self.settings.steps, self.settings.minutes
        if minutes is None:
            return min(1.0, self.step / steps) if steps else 1.0
        if minutes <= self.spent_minutes:
            return 1.0
        return min(1.0, self.seconds / self._seconds_for_steps(60 * minutes))

    def _seconds_for_steps(self, budget: float) -> float:
        """Return how many of the `budget`'s seconds are left for steps, once the command's start and end are paid."""
        if self.startup_seconds is None:
            return budget
        ending_seconds = self.model.ending_steps * self.seconds / max(self.step, 1)
        return max(MIN_TRAINING_SHARE * budget, budget - self.startup_seconds - ending_seconds)

    def learning_rate(self) -> float:
        """Return the rate of the next step: it warms up linearly, and then decays as the schedule says."""
        left = 1 - self.progress
        decays = {"linear": left, "plateau": min(1.0, 2 * left), "step": 1.0 if left > 0.5 else 0.1}
        warm_up = max((self.step + 1) / WARM_UP_STEPS, 10 * self.progress)
        return self.settings.learning_rate * min(warm_up, decays[self.settings.schedule])

    def state(self) -> dict[str, Any]:
        """Return all that `restore` needs to go on exactly. The keys are those of the checkpoint file."""
        spent_minutes = (self.settings.minutes or 0.0) if self.progress == 1 else 0.0
        return {
            "step": self.step,
            "seconds": self.seconds,
            "spent": spent_minutes,
            "model": self.model.weights(),
            "scaling": self.model.scaling.state_dict(),
            "optimiser": {"state": self.optimisers.state()},
        }

    def restore(self, state: dict[str, Any]) -> None:
        """Go back to the point at which `state` was taken."""
        self.model.load_weights(state["model"])
        if state["scaling"]:  # a fine-tuned run inherits its scaling, so that cannot be fitted again from the data
            self.model.scaling.load_state_dict(state["scaling"])
        self.optimisers.restore(state["optimiser"]["state"], self.device)
        self.step = int(state["step"])
        self.seconds = float(state["seconds"])
        self.spent_minutes = state["spent"]
