"""The custom parts that a user may give a model in Python. A run stores their weights, and not their code."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from ivae_da.data.pairs import Augment
from ivae_da.errors import UserError
from ivae_da.machine import seeded
from ivae_da.nn.families import Family
from ivae_da.nn.networks import Network

CustomPrior = Family | nn.Module | tuple[Family, nn.Module]
Loss = Callable[[Any, Any], Tensor | Mapping[str, Tensor]]  # takes the model and a step's `Batch`


class Custom(NamedTuple):
    """The user's parts, as `fit` takes them. A part that was not given is None.

    Attributes:
        augment: Makes a view of one item, in place of a policy.
        prior: An exponential family, the network lambda(x) of its parameters, or both.
        loss: Gives further terms of the loss.
        backbone: The frozen network of the features model.
    """

    augment: Augment | None = None
    encoder: nn.Module | None = None
    decoder: nn.Module | None = None
    prior: CustomPrior | None = None
    loss: Loss | None = None
    backbone: nn.Module | None = None

    @property
    def given(self) -> list[str]:
        """The names of the parts that were given."""
        return [name for name, part in self._asdict().items() if part is not None]

    @property
    def networks(self) -> "Custom":
        """The parts that belong to the model and are copied with it, without those that only training uses."""
        return self._replace(augment=None, loss=None)

    @property
    def family(self) -> Family | None:
        """The prior's exponential family, if the user gave one."""
        return self._part_of_prior(Family)

    @property
    def conditioner(self) -> nn.Module | None:
        """The prior's network lambda(x), if the user gave one."""
        return self._part_of_prior(nn.Module)

    def _part_of_prior(self, wanted: type) -> Any:
        if self.prior is None:
            return None
        parts = self.prior if isinstance(self.prior, tuple) else (self.prior,)
        if not all(isinstance(part, Family | nn.Module) for part in parts):
            raise UserError("prior must be network or views, a torch module, an ivae_da.Family, or (family, module)")
        return next((part for part in parts if isinstance(part, wanted)), None)

    @property
    def modules(self) -> nn.ModuleList:
        """The given networks that are trained. A backbone is frozen, and so is not among them."""
        return nn.ModuleList(part for part in (self.encoder, self.decoder, self.conditioner) if part is not None)

    def reset(self, seed: int) -> None:
        """Give the trained networks new first weights. Parameters that the user has frozen keep their values."""
        with seeded(seed), torch.no_grad():
            _initialise(self.modules)

    @torch.no_grad()
    def require_shapes(self, shape: tuple[int, ...], condition: Tensor, latents: int, outputs: Sequence[int]) -> None:
        """Try each given network on a batch of two, and raise `UserError` if it fails or gives the wrong size.

        Arguments:
            shape: That of one item.
            condition: A batch of two inputs to the prior's network.
            outputs: The numbers of values that the encoder may give for each latent.
        """
        if self.encoder is not None:
            _require_size("encoder", self.encoder, torch.zeros(2, *shape), [latents * count for count in outputs])
        if self.decoder is not None:
            _require_size("decoder", self.decoder, torch.zeros(2, latents), [math.prod(shape)])
        if self.conditioner is not None:
            _require_size("prior", self.conditioner, condition, [2 * latents])


def _require_size(name: str, module: nn.Module, inputs: Tensor, accepted: list[int]) -> None:
    """Raise `UserError` unless the module gives one of the accepted numbers of values for each input."""
    wanted = f"with these latents, the {name} must map items of shape {tuple(inputs.shape[1:])} to {accepted[0]} values"
    try:
        outputs = Network(module.cpu())(inputs)
    except RuntimeError as error:
        raise UserError(f"{wanted}, but it failed: {error}") from error
    if outputs[0].numel() not in accepted:
        raise UserError(f"{wanted}, but it gave shape {tuple(outputs.shape[1:])}")


def _initialise(module: nn.Module) -> None:
    """Draw new values for the parameters of a module and of its children, except for the frozen ones."""
    parameters = list(module.parameters())
    frozen = [(parameter, parameter.clone()) for parameter in parameters if not parameter.requires_grad]
    if frozen and len(frozen) == len(parameters):
        return
    if hasattr(module, "reset_parameters"):
        module.reset_parameters()  # type: ignore[operator]
    else:
        for parameter in module.parameters(recurse=False):  # shuffling keeps its scale, and nothing that was learned
            parameter.copy_(parameter.flatten()[torch.randperm(parameter.numel())].view_as(parameter))
    for child in module.children():
        _initialise(child)
    for parameter, values in frozen:  # last, since some modules reset their children's parameters too
        parameter.copy_(values)
