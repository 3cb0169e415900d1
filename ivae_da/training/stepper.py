"""The gradient steps of any training: their budget, their learning rate, and the state that resumes them."""

from typing import Any

import torch
from torch import Tensor, nn

from ivae_da.errors import UserError
from ivae_da.machine import keep_freed_memory, reseed
from ivae_da.processes import ProcessGroup
from ivae_da.settings import DecoderSettings, Settings
from ivae_da.training.optimisers import Optimisers

WARM_UP_STEPS = 200  # the learning rate rises to its peak over this many steps, or over a tenth of a shorter run
MAX_GRADIENT_NORM = 10.0
MIN_TRAINING_SHARE = 1 / 3  # of a command's minutes, which goes to steps however slowly the command starts and ends
SEED_SPREAD = 2_654_435_761  # the CPU's generator uses a seed's low 32 bits; this odd factor spreads the runs over them


class Stepper:
    """Optimisers with their place in a budget of steps or minutes. A subclass gives the loss of the next step.

    Each step seeds its random draws from its own number, so a checkpoint needs no random state.

    Attributes:
        ending_steps: What follows the training in a command takes about as long as this many steps.
        clips_gradients: Whether a gradient that is too long is shortened.
        unclipped_norm: If so, the length that the last one had.
        step: How many steps have been taken.
        seconds: How long those steps took. The loop keeps it up to date.
        spent_minutes: A budget that an earlier command used up, even though its steps took less time than that.
        startup_seconds: How long the command ran before the first step, if the minutes are to cover the whole command.
    """

    ending_steps = 0
    clips_gradients = True

    def __init__(
        self, settings: Settings | DecoderSettings, optimisers: Optimisers, group: ProcessGroup, device: torch.device
    ) -> None:
        self.settings = settings
        self.optimisers = optimisers
        self.parameters = optimisers.parameters
        self.group = group
        self.device = device

        self.step = 0
        self.seconds = 0.0
        self.spent_minutes = 0.0
        self.startup_seconds: float | None = None
        self.unclipped_norm: Tensor | None = None
        keep_freed_memory()

    def next_terms(self) -> dict[str, Tensor]:
        """Return the named terms of the loss on this process's share of the next batch."""
        raise NotImplementedError

    def advance(self) -> dict[str, Tensor]:
        """Take one gradient step, and return the loss terms. They stay on the device, so nothing waits for a GPU."""
        terms = self.next_terms()
        for parameter in self.parameters:
            parameter.grad = None
        torch.stack(list(terms.values())).sum().backward()
        if self.clips_gradients:
            foreach = self.device.type != "mps"
            self.unclipped_norm = nn.utils.clip_grad_norm_(self.parameters, MAX_GRADIENT_NORM, foreach=foreach)
        self.optimisers.step(self.learning_rate())
        self.step += 1
        return {name: term.detach() for name, term in terms.items()}

    def gradient_norm(self) -> float:
        """Return the length of the last step's gradient, before any clipping."""
        if self.unclipped_norm is not None:
            return float(self.unclipped_norm)
        gradients = [parameter.grad for parameter in self.parameters if parameter.grad is not None]
        return float(nn.utils.get_total_norm(gradients))

    def seed_next_step(self) -> None:
        """Seed the random draws of the next step, alike in every process."""
        reseed((self.settings.seed * SEED_SPREAD + self.step + 1) % 2**32, self.device)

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
        ending_seconds = self.ending_steps * self.seconds / max(self.step, 1)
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
        optimiser = {"state": self.optimisers.state()}
        return {"step": self.step, "seconds": self.seconds, "spent": spent_minutes, "optimiser": optimiser}

    def restore(self, state: dict[str, Any]) -> None:
        """Go back to the point at which `state` was taken."""
        self.optimisers.restore(state["optimiser"]["state"], self.device)
        self.step = int(state["step"])
        self.seconds = float(state["seconds"])
        self.spent_minutes = state["spent"]


def require_divisible(points: int, group: ProcessGroup) -> None:
    """Raise `UserError` unless the processes can take equal shares of a step's data points."""
    if points % group.size:
        raise UserError(
            f"a step's {points} data points do not divide among {group.size} processes; change --batch-size"
        )
