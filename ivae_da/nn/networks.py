"""The small parts that all the networks are made of."""

import math
from collections.abc import Callable, Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn

from ivae_da.machine import uses_bfloat16

COARSE_SIDE = 32  # the most pixels along a side of the coarse grid, on which dense networks work


def soft_clamp(values: Tensor, bound: float) -> Tensor:
    """Squeeze values smoothly into (-bound, bound). Small ones stay nearly as they are."""
    return bound * torch.tanh(values / bound)


def joined(outputs: Tensor | Sequence[Tensor]) -> Tensor:
    """Return a network's outputs as one tensor (B, n), even if it gives them in parts, such as means and log-scales."""
    return outputs if isinstance(outputs, Tensor) else torch.cat(list(outputs), 1)


def over_rows(function: Callable[[Tensor], Tensor], inputs: Tensor, item_dims: int = 1) -> Tensor:
    """Apply a function of a batch (B, ...) to inputs with any number of batch dimensions, such as Pyro's particles.

    The last `item_dims` dimensions of `inputs` are those of one item.
    """
    outputs = function(inputs.reshape(-1, *inputs.shape[-item_dims:]))
    return outputs.reshape(*inputs.shape[:-item_dims], *outputs.shape[1:])


def mlp(
    inputs: int, width: int, depth: int, outputs: int, normalised: bool = False, activation: type[nn.Module] = nn.SiLU
) -> nn.Sequential:
    """Build a dense network from (B, inputs) to (B, outputs), with `depth` hidden layers of `width` units.

    If `normalised`, a LayerNorm follows each hidden layer.
    """
    layers: list[nn.Module] = []
    sizes = [inputs] + [width] * depth
    for before, after in pairwise(sizes):
        layers.append(nn.Linear(before, after))
        if normalised:
            layers.append(nn.LayerNorm(after))
        layers.append(activation())
    return nn.Sequential(*layers, nn.Linear(sizes[-1], outputs))


def zero_last_layer(network: nn.Module) -> nn.Module:
    """Set the weights of the network's last layer to zero, so that it starts by giving zeros, and return it."""
    layers = [layer for layer in network.modules() if isinstance(layer, nn.Linear | nn.Conv2d | nn.ConvTranspose2d)]
    for parameter in layers[-1].parameters():
        nn.init.zeros_(parameter)
    return network


class Network(nn.Module):
    """A wrapper that can train its `body` in bfloat16 or compiled. Outside training the body always runs as it is.

    Arguments:
        amp: Whether to train in bfloat16. With None, only on a device where that is quicker.
        shape: The shape to give each row of the outputs, if the body may give them flat.
    """

    def __init__(self, body: nn.Module, amp: bool | None = False, shape: tuple[int, ...] | None = None) -> None:
        super().__init__()
        self.body = body
        self.amp = amp
        self.shape = shape
        self.compiled: Callable[[Tensor], Tensor] | None = None

    def compile_for_training(self) -> None:
        """Use `torch.compile` for the calls in training mode."""
        self.compiled = torch.compile(self._outputs)

    def forward(self, inputs: Tensor) -> Tensor:
        if not self.training:
            return self._outputs(inputs)
        run = self.compiled or self._outputs
        if not uses_bfloat16(self.amp, inputs.device):
            return run(inputs)
        with torch.autocast(inputs.device.type, torch.bfloat16):
            return run(inputs).float()

    def _outputs(self, inputs: Tensor) -> Tensor:
        outputs = joined(self.body(inputs))
        return outputs if self.shape is None else outputs.reshape(-1, *self.shape)


class Negative(nn.Module):
    """Turns images into their negatives. Light paper is a large offset, under which a dense network learns slowly."""

    def forward(self, images: Tensor) -> Tensor:
        return 1 - images


def coarse_shape(shape: tuple[int, ...]) -> tuple[int, ...]:
    """Return the shape (C, H, W) that images of this shape have on the coarse grid."""
    channels, *sides = shape
    return (channels, *(min(side, COARSE_SIDE) for side in sides))


class Resize(nn.Module):
    """Resizes images from the shape `before` to the shape `after`, and keeps the cosine patterns that fit in both."""

    down: Tensor
    across: Tensor

    def __init__(self, before: tuple[int, ...], after: tuple[int, ...]) -> None:
        super().__init__()
        self.changes = before != after
        self.register_buffer("down", _resampling(before[1], after[1]), persistent=False)
        self.register_buffer("across", _resampling(before[2], after[2]).T.contiguous(), persistent=False)

    def forward(self, images: Tensor) -> Tensor:
        return self.down @ (images @ self.across) if self.changes else images


def _resampling(before: int, after: int) -> Tensor:
    """Return the matrix (after, before) that resizes along one side."""
    frequencies = torch.arange(min(before, after), dtype=torch.float64)

    def cosines(side: int) -> Tensor:
        return (math.pi * frequencies.outer((torch.arange(side) + 0.5).double() / side)).cos()

    read, drawn = cosines(before), cosines(after)
    return (drawn.T @ (read / read.square().sum(1, keepdim=True))).float()
