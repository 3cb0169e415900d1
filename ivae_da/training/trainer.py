"""The batches and the loss of any model in training."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from ivae_da.data.pairs import Pairs
from ivae_da.errors import UserError
from ivae_da.machine import seeded, uses_bfloat16
from ivae_da.models.base import Batch, Model
from ivae_da.models.custom import Loss
from ivae_da.nn.networks import Network
from ivae_da.processes import ProcessGroup
from ivae_da.settings import Settings
from ivae_da.training.devices import place_data
from ivae_da.training.optimisers import Optimisers
from ivae_da.training.stepper import Stepper, require_divisible

# AdamW's learning rate as a multiple of Muon's. It is left with biases, scales and small kernels, which must move far.
ADAM_RATE_BESIDE_MUON = 5.0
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


class Trainer(Stepper):
    """A model in training, with its data and its objective.

    Attributes:
        points: How many data points a step draws, over all processes. Each gives `settings.views` views.
    """

    settings: Settings

    def __init__(
        self, model: Model, pairs: Pairs, group: ProcessGroup, device: torch.device, loss: Loss | None = None
    ) -> None:
        settings = model.settings
        self.points = settings.batch_size // settings.views
        require_divisible(self.points, group)
        self.model = model.to(device).train()
        self.pairs = place_data(pairs, device)
        self.ending_steps = model.ending_steps
        uses_muon = settings.optimiser == "muon"
        # Outliers give vector models rare huge gradients, and one of those would rule Muon's momentum for long.
        self.clips_gradients = uses_muon or not pairs.data.is_images

        precision = torch.bfloat16 if uses_bfloat16(settings.amp, device) else torch.float32
        for_muon = [layer.weight for layer in model.modules() if uses_muon and isinstance(layer, nn.Linear)]
        adam_rate = ADAM_RATE_BESIDE_MUON if uses_muon else 1.0
        optimisers = Optimisers(model.trained_parameters(), for_muon, settings.weight_decay, precision, adam_rate)
        super().__init__(settings, optimisers, group, device)
        if settings.compile:
            for network in self.model.modules():
                if isinstance(network, Network):
                    network.compile_for_training()
        self.objective = Objective(model, loss)
        self.shared_objective = group.synchronised(self.objective, device)

    def next_terms(self) -> dict[str, Tensor]:
        return self.shared_objective(self.next_batch())

    def next_batch(self) -> Batch:
        """Draw this process's share of the next step's batch. The whole is the same for any number of processes."""
        self.seed_next_step()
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

    def state(self) -> dict[str, Any]:
        return super().state() | {"model": self.model.weights(), "scaling": self.model.scaling.state_dict()}

    def restore(self, state: dict[str, Any]) -> None:
        self.model.load_weights(state["model"])
        if state["scaling"]:  # a fine-tuned run inherits its scaling, so that cannot be fitted again from the data
            self.model.scaling.load_state_dict(state["scaling"])
        super().restore(state)
