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
from ivae_da.training.devices import placed
from ivae_da.training.optimisers import Optimisers

WARM_UP_STEPS = 200
MAX_GRADIENT = 10.0
LEAST_TRAINED = 1 / 3  # of the minutes of a command


class Objective(nn.Module):
    """The model's terms of the loss, and the user's."""

    def __init__(self, model: Model, loss: Loss | None) -> None:
        super().__init__()
        self.model, self.further = model, loss and partial(loss, model)

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        terms = self.model(batch)
        further = self.further(batch) if self.further else {}
        for name, term in (further if isinstance(further, Mapping) else {"own": further}).items():
            if not isinstance(term, Tensor) or term.ndim or name in (*terms, "loss"):
                raise UserError("loss must return a tensor of one number, or a dict of those under names of their own")
            terms[name] = term
        return terms


class Trainer:
    """Each step seeds its own draws from its number, so no random state needs saving."""

    def __init__(
        self, model: Model, pairs: Pairs, group: ProcessGroup, device: torch.device, loss: Loss | None = None
    ) -> None:
        settings = model.settings
        self.points = settings.batch_size // settings.views
        if self.points % group.size:
            raise UserError(
                f"a step's {self.points} data points do not divide among {group.size} processes; change --batch-size"
            )
        self.model, self.pairs = model.to(device).train(), placed(pairs, device)
        self.settings, self.group, self.device = settings, group, device
        self.step, self.seconds = 0, 0.0
        self.spent = 0.0  # the minutes that it has used up, even if it trained for less
        self.lead: float | None = None  # a command's seconds before the first step, if the minutes are to cover them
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

    @property
    def progress(self) -> float:
        steps, minutes = self.settings.steps, self.settings.minutes
        if minutes is None:
            return min(1.0, self.step / steps) if steps else 1.0
        return min(1.0, self.seconds / self._training_seconds(60 * minutes)) if minutes > self.spent else 1.0

    def _training_seconds(self, budget: float) -> float:
        if self.lead is None:
            return budget
        ending = self.model.ending_steps * self.seconds / max(self.step, 1)
        return max(LEAST_TRAINED * budget, budget - self.lead - ending)

    def learning_rate(self) -> float:
        left = 1 - self.progress
        decay = {"linear": left, "plateau": min(1.0, 2 * left), "step": 1.0 if left > 0.5 else 0.1}
        warm_up = max((self.step + 1) / WARM_UP_STEPS, 10 * self.progress)
        return self.settings.learning_rate * min(warm_up, decay[self.settings.schedule])

    def batch(self) -> Batch:
        """This process's share of the step's batch, which is the same whatever the group's size."""
        # The CPU's generator uses a seed's low 32 bits; an odd multiplier spreads the runs over them.
        reseed((self.settings.seed * 2_654_435_761 + self.step + 1) % 2**32, self.device)
        train = self.pairs.data.train
        rows = train[torch.randint(len(train), (self.points,), device=train.device)]
        condition, views, parameters, noise = self.batch_of(rows)
        share = self.group.share
        return Batch(
            share(condition), share(views), {name: share(each) for name, each in parameters.items()}, share(noise)
        )

    def batch_of(self, rows: Tensor) -> Batch:
        drawn = self.pairs.draw(rows.to(self.pairs.data.x.device), self.settings.views, self.model.prepare)
        return Batch(*drawn, torch.randn(*drawn.views.shape[:2], *self.model.noise_shape, device=self.device))

    @torch.no_grad()
    def try_own_code(self) -> None:
        """Draw a batch and take the user's loss of it, which changes nothing and raises if either is faulty."""
        with seeded(0, self.device):
            batch = self.batch()
            if self.objective.further:
                self.objective.eval()(batch)
                self.objective.train()

    def advance(self) -> dict[str, Tensor]:
        """Take a step. The loss terms stay on the device, so nothing waits for it."""
        terms = self.shared_objective(self.batch())
        self.model.zero_grad()
        torch.stack(list(terms.values())).sum().backward()
        # Outliers give vector models rare huge gradients, and one of those would rule Muon's momentum for long.
        if not self.pairs.data.is_images or self.settings.optimiser == "muon":
            nn.utils.clip_grad_norm_(self.parameters, MAX_GRADIENT, foreach=self.device.type != "mps")
        self.optimisers.step(self.learning_rate())
        self.step += 1
        return {name: term.detach() for name, term in terms.items()}

    def state(self) -> dict[str, Any]:
        return {
            "step": self.step,
            "seconds": self.seconds,
            "spent": (self.settings.minutes or 0.0) if self.progress == 1 else 0.0,
            "model": self.model.weights(),
            "scaling": self.model.scaling.state_dict(),
            "optimiser": {"state": self.optimisers.state()},
        }

    def restore(self, state: dict[str, Any]) -> None:
        self.model.load_weights(state["model"])
        if state["scaling"]:  # a fine-tuned run's does not follow from its data
            self.model.scaling.load_state_dict(state["scaling"])
        self.optimisers.restore(state["optimiser"]["state"], self.device)
        self.step, self.seconds, self.spent = int(state["step"]), float(state["seconds"]), state["spent"]
