"""The user's own parts. A run stores their weights, and not their code."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from ivae_da.data.pairs import Augment
from ivae_da.errors import UserError
from ivae_da.machine import seeded
from ivae_da.nn.networks import Network
from ivae_da.nn.priors import Family

CustomPrior = Family | nn.Module | tuple[Family, nn.Module]
Loss = Callable[[Any, Any], Tensor | Mapping[str, Tensor]]  # of the model and a step's `Batch`


class Custom(NamedTuple):
    """As `fit` takes them."""

    augment: Augment | None = None
    encoder: nn.Module | None = None
    decoder: nn.Module | None = None
    prior: CustomPrior | None = None
    loss: Loss | None = None
    backbone: nn.Module | None = None

    @property
    def given(self) -> list[str]:
        return [name for name, part in self._asdict().items() if part is not None]

    @property
    def networks(self) -> "Custom":
        """Those that are part of the model, and are copied with it."""
        return self._replace(augment=None, loss=None)

    @property
    def family(self) -> Family | None:
        return self._of_prior(Family)

    @property
    def conditioner(self) -> nn.Module | None:
        """The network of lambda(x)."""
        return self._of_prior(nn.Module)

    def _of_prior(self, kind: type) -> Any:
        parts = self.prior if isinstance(self.prior, tuple) else (self.prior,)
        if self.prior is not None and not all(isinstance(part, Family | nn.Module) for part in parts):
            raise UserError("prior must be network or views, a torch module, an ivae_da.Family, or (family, module)")
        return next((part for part in parts if isinstance(part, kind)), None)

    @property
    def modules(self) -> nn.ModuleList:
        return nn.ModuleList(each for each in (self.encoder, self.decoder, self.conditioner) if each is not None)

    def reset(self, seed: int) -> None:
        """Initialise the networks again. What the user has frozen stays."""
        with seeded(seed), torch.no_grad():
            _initialise(self.modules)

    @torch.no_grad()
    def require_shapes(self, shape: tuple[int, ...], condition: Tensor, latents: int, outputs: Sequence[int]) -> None:
        """`outputs` is what the encoder may give for each latent."""
        trials = [
            ("encoder", self.encoder, torch.zeros(2, *shape), [latents * count for count in outputs]),
            ("decoder", self.decoder, torch.zeros(2, latents), [math.prod(shape)]),
            ("prior", self.conditioner, condition, [2 * latents]),
        ]
        for name, module, inputs, accepted in trials:
            if module is None:
                continue
            wanted = (
                f"with these latents, the {name} must map items of shape {tuple(inputs.shape[1:])} to "
                f"{accepted[0]} values"
            )
            try:
                found = Network(module.cpu())(inputs)
            except RuntimeError as error:
                raise UserError(f"{wanted}, but it failed: {error}") from error
            if found[0].numel() not in accepted:
                raise UserError(f"{wanted}, but it gave shape {tuple(found.shape[1:])}")


def _initialise(module: nn.Module) -> None:
    """Some modules reset their children's parameters too, so the frozen ones are put back afterwards."""
    frozen = [(each, each.clone()) for each in module.parameters() if not each.requires_grad]
    if frozen and len(frozen) == len(list(module.parameters())):
        return
    if hasattr(module, "reset_parameters"):
        module.reset_parameters()  # type: ignore[operator]
    else:
        for parameter in module.parameters(recurse=False):  # shuffling keeps its scale and nothing learned
            parameter.copy_(parameter.flatten()[torch.randperm(parameter.numel())].view_as(parameter))
    for child in module.children():
        _initialise(child)
    for parameter, values in frozen:
        parameter.copy_(values)
