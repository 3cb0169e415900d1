"""One optimisation step, for any model, and the state that resumes it."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from ivae_da.augment.pairs import Pairs
from ivae_da.config import Config
from ivae_da.errors import UserError
from ivae_da.models.layers import Network
from ivae_da.models.representation import Representation
from ivae_da.seeding import reseed
from ivae_da.training.team import Team, choose_device

WARM_UP_STEPS = 200
MAX_VECTOR_GRADIENT = 10.0


class Trainer:
    """Each step seeds its own draws from its number, so no random state needs saving."""

    def __init__(self, representation: Representation, pairs: Pairs, config: Config, team: Team) -> None:
        self.device = choose_device(config.device)
        self.points = config.given("batch_size") // config.given("views")
        if self.points % team.size:
            raise UserError(
                f"a step's {self.points} data points do not divide among {team.size} processes; change --batch-size"
            )
        self.representation, self.pairs = representation.to(self.device), pairs.to(self.device)
        self.config, self.team, self.model = config, team, representation.model.train()
        self.step, self.seconds = 0, 0.0
        self.parameters = [parameter for parameter in self.model.parameters() if parameter.requires_grad]
        self.optimiser = torch.optim.Adam(self.parameters, config.given("learning_rate"), betas=(0.9, 0.99), fused=True)
        if config.compile:
            for network in self.model.modules():
                if isinstance(network, Network):
                    network.compile()
        self.objective: nn.Module = self.model
        if team.size > 1:
            self.objective = DistributedDataParallel(self.model, find_unused_parameters=True)

    @property
    def progress(self) -> float:
        done, budget = (
            (self.step, self.config.given("steps"))
            if self.config.minutes is None
            else (self.seconds, 60 * self.config.minutes)
        )
        return min(1.0, done / budget) if budget else 1.0

    def learning_rate(self) -> float:
        decay = 1 - self.progress if self.config.schedule == "linear" else 1.0 if self.progress < 0.5 else 0.1
        warm_up = max((self.step + 1) / WARM_UP_STEPS, 10 * self.progress)
        return self.config.given("learning_rate") * min(warm_up, decay)

    def batch(self) -> list[Tensor]:
        """This process's share of the step's batch, which is the same whatever the team's size."""
        # The CPU's generator uses a seed's low 32 bits; an odd multiplier spreads the runs over them.
        reseed((self.config.seed * 2_654_435_761 + self.step + 1) % 2**32, self.device)
        train = self.pairs.data.train
        rows = train[torch.randint(len(train), (self.points,), device=train.device)]
        condition, views = self.pairs.draw(rows, self.config.given("views"), self.representation.prepare)
        noise = torch.randn(*views.shape[:2], *self.model.noise_shape, device=views.device)
        return [self.team.share(tensor) for tensor in (condition, views, noise)]

    def advance(self) -> dict[str, Tensor]:
        """Take a step. The loss terms stay on the device, so nothing waits for it."""
        terms = self.objective(*self.batch())
        self.optimiser.zero_grad()
        torch.stack(list(terms.values())).sum().backward()
        if not self.pairs.data.is_images:  # outliers give vector models rare huge gradients
            nn.utils.clip_grad_norm_(self.parameters, MAX_VECTOR_GRADIENT, foreach=self.device.type != "mps")
        self.optimiser.param_groups[0]["lr"] = self.learning_rate()
        self.optimiser.step()
        self.step += 1
        return {name: term.detach() for name, term in terms.items()}

    def state(self) -> dict[str, Any]:
        return {
            "step": self.step,
            "seconds": self.seconds,
            "model": self.model.state_dict(),
            "optimiser": self.optimiser.state_dict(),
        }

    def restore(self, state: dict[str, Any]) -> None:
        self.model.load_state_dict(state["model"])
        self.optimiser.load_state_dict(state["optimiser"])
        self.step, self.seconds = int(state["step"]), float(state["seconds"])
