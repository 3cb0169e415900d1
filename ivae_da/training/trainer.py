"""One optimisation step, for any model, and the state that resumes it."""

from typing import Any

import torch
from torch import Tensor, nn

from ivae_da.augment.pairs import Pairs
from ivae_da.errors import UserError
from ivae_da.models.base import Batch
from ivae_da.models.networks.layers import Network
from ivae_da.models.representation import Representation
from ivae_da.settings.models import Settings
from ivae_da.system.seeding import reseed
from ivae_da.training.devices import placed, step_threads
from ivae_da.training.optimiser import AdamW
from ivae_da.training.processes import ProcessGroup

WARM_UP_STEPS = 200
MAX_VECTOR_GRADIENT = 10.0
ENDING_STEPS = 250  # the axes, kinds and figures of a command take about as long as this many steps
LEAST_TRAINED = 1 / 3  # of the minutes of a command


class Trainer:
    """Each step seeds its own draws from its number, so no random state needs saving."""

    def __init__(
        self,
        representation: Representation,
        pairs: Pairs,
        settings: Settings,
        group: ProcessGroup,
        device: torch.device,
    ) -> None:
        self.points = settings.batch_size // settings.views
        if self.points % group.size:
            raise UserError(
                f"a step's {self.points} data points do not divide among {group.size} processes; change --batch-size"
            )
        self.representation, self.pairs = representation.to(device), placed(pairs, device)
        self.settings, self.group, self.device, self.model = settings, group, device, representation.model.train()
        self.step, self.seconds = 0, 0.0
        self.spent = 0.0  # the minutes that it has used up, even if it trained for less
        self.lead: float | None = None  # a command's seconds before the first step, if the minutes are to cover them
        self.parameters = [parameter for parameter in self.model.parameters() if parameter.requires_grad]
        self.optimiser = AdamW(self.parameters, settings.weight_decay)
        if settings.compile:
            for network in self.model.modules():
                if isinstance(network, Network):
                    network.compile_for_training()
        self.threads = step_threads(self.model, settings.batch_size // group.size, pairs.data.shape)
        self.objective = group.synchronised(self.model, device)

    @property
    def progress(self) -> float:
        steps, minutes = self.settings.steps, self.settings.minutes
        if minutes is None:
            return min(1.0, self.step / steps) if steps else 1.0
        return min(1.0, self.seconds / self._training_seconds(60 * minutes)) if minutes > self.spent else 1.0

    def _training_seconds(self, budget: float) -> float:
        if self.lead is None:
            return budget
        return max(LEAST_TRAINED * budget, budget - self.lead - ENDING_STEPS * self.seconds / max(self.step, 1))

    def learning_rate(self) -> float:
        decay = 1 - self.progress if self.settings.schedule == "linear" else 1.0 if self.progress < 0.5 else 0.1
        warm_up = max((self.step + 1) / WARM_UP_STEPS, 10 * self.progress)
        return self.settings.learning_rate * min(warm_up, decay)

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
        drawn = self.pairs.draw(rows.to(self.pairs.data.x.device), self.settings.views, self.representation.prepare)
        return Batch(*drawn, torch.randn(*drawn.views.shape[:2], *self.model.noise_shape, device=self.device))

    def advance(self) -> dict[str, Tensor]:
        """Take a step. The loss terms stay on the device, so nothing waits for it."""
        terms = self.objective(self.batch())
        self.model.zero_grad()
        torch.stack(list(terms.values())).sum().backward()
        if not self.pairs.data.is_images:  # outliers give vector models rare huge gradients
            nn.utils.clip_grad_norm_(self.parameters, MAX_VECTOR_GRADIENT, foreach=self.device.type != "mps")
        self.optimiser.step(self.learning_rate())
        self.step += 1
        return {name: term.detach() for name, term in terms.items()}

    def state(self) -> dict[str, Any]:
        return {
            "step": self.step,
            "seconds": self.seconds,
            "spent": (self.settings.minutes or 0.0) if self.progress == 1 else 0.0,
            "model": self.model.state_dict(),
            "scaling": self.representation.scaling.state_dict(),
            "optimiser": {"state": self.optimiser.state},
        }

    def restore(self, state: dict[str, Any]) -> None:
        self.model.load_state_dict(state["model"])
        if "scaling" in state:  # a fine-tuned run's does not follow from its data
            self.representation.scaling.load_state_dict(state["scaling"])
        for i, moments in state["optimiser"]["state"].items():
            self.optimiser.state[i] = {name: each.to(self.device) for name, each in moments.items()}
        self.step, self.seconds, self.spent = int(state["step"]), float(state["seconds"]), state.get("spent", 0.0)
