"""The optimisers: AdamW alone, or Muon for the matrices of hidden layers with AdamW for the rest."""

from collections import defaultdict
from collections.abc import Iterable
from functools import reduce
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import AdamW, Optimizer

ADAM_BETAS = (0.9, 0.99)

MUON_MOMENTUM = 0.95
NEWTON_SCHULZ_COEFFICIENTS = (3.4445, -4.775, 2.0315)  # an iteration takes a singular value s to a s + b s^3 + c s^5
NEWTON_SCHULZ_STEPS = 4
WIDE = 4  # from this ratio of a matrix's sides on, it is cheaper to iterate on its Gram matrix
ADAM_RMS = 0.2  # the typical size of an entry of Adam's update, to which Muon's is scaled


def orthogonalised(matrices: Tensor) -> Tensor:
    """Bring the singular values of each matrix (B, m, n) near 1, by a Newton-Schulz iteration."""
    if matrices.shape[1] > matrices.shape[2]:  # the Gram matrix of the shorter side is the cheaper one
        return orthogonalised(matrices.mT).mT
    a, b, c = NEWTON_SCHULZ_COEFFICIENTS
    x = matrices / matrices.norm(dim=(1, 2), keepdim=True).clamp_min(1e-7)
    if x.shape[2] >= WIDE * x.shape[1] and x.dtype == torch.float32:  # bfloat16 is too coarse for this shortcut
        return _orthogonalising_factor(x @ x.mT) @ x
    for _ in range(NEWTON_SCHULZ_STEPS):
        gram = x @ x.mT
        polynomial = torch.baddbmm(gram, gram, gram, beta=b, alpha=c)  # b gram + c gram @ gram
        x = torch.baddbmm(x, polynomial, x, beta=a)  # a x + polynomial @ x
    return x


def _orthogonalising_factor(gram: Tensor) -> Tensor:
    """Return the product (B, m, m) of the iteration's factors, from the matrices' Gram matrices (B, m, m) alone."""
    a, b, c = NEWTON_SCHULZ_COEFFICIENTS
    factors: list[Tensor] = []
    for _ in range(NEWTON_SCHULZ_STEPS):
        if factors:
            gram = factors[-1] @ gram @ factors[-1]
        factors.append(torch.baddbmm(gram, gram, gram, beta=b, alpha=c))
        factors[-1].diagonal(dim1=1, dim2=2).add_(a)
    return reduce(torch.matmul, reversed(factors))


class Muon(Optimizer):
    """Nesterov momentum whose update is orthogonalised, at the scale of Adam's (Jordan et al., 2024).

    It takes the same steps as `torch.optim.Muon`. That class always works in bfloat16, which is many times slower on a
    processor that lacks it, and takes one matrix at a time. This one works in `dtype`, on all matrices of one shape
    at once. A convolution's kernel counts as a matrix with a row for each output.
    """

    def __init__(self, matrices: list[nn.Parameter], weight_decay: float, dtype: torch.dtype) -> None:
        by_shape = defaultdict(list)
        for matrix in matrices:
            by_shape[matrix.shape].append(matrix)
        super().__init__([{"params": alike} for alike in by_shape.values()], {"lr": 0.0, "weight_decay": weight_decay})
        self.dtype = dtype

    @torch.no_grad()
    def step(self, closure: Any = None) -> None:  # type: ignore[override]
        """Update every matrix that has a gradient. The closure is not used."""
        for group in self.param_groups:
            matrices = [matrix for matrix in group["params"] if matrix.grad is not None]
            if not matrices:
                continue
            directions = torch.stack([self._direction(matrix).flatten(1) for matrix in matrices])
            for matrix, update in zip(matrices, orthogonalised(directions.to(self.dtype))):
                if group["weight_decay"]:
                    matrix.mul_(1 - group["lr"] * group["weight_decay"])
                matrix.add_(update.view(matrix.shape), alpha=-group["lr"] * ADAM_RMS * max(update.shape) ** 0.5)

    def _direction(self, matrix: Tensor) -> Tensor:
        """Add the matrix's gradient to its momentum, and return Nesterov's direction, of the same shape."""
        state, gradient = self.state[matrix], matrix.grad
        assert gradient is not None
        if not state:
            state["momentum"] = torch.zeros_like(matrix)
        state["momentum"].lerp_(gradient, 1 - MUON_MOMENTUM)
        return gradient.lerp(state["momentum"], MUON_MOMENTUM)


class Optimisers:
    """The optimisers of all the trained `parameters`, which step and are saved together.

    Arguments:
        muon_weights: Those that Muon trains, in the precision `dtype`. AdamW trains the rest.
        adam_rate: AdamW's learning rate, as a multiple of the one that `step` is given.

    Attributes:
        relative_rates: Each optimiser, with its learning rate as such a multiple.
        moments: For each parameter, the very dictionary in which its optimiser keeps its state.
    """

    def __init__(
        self,
        parameters: list[nn.Parameter],
        muon_weights: Iterable[Tensor],
        weight_decay: float,
        dtype: torch.dtype,
        adam_rate: float,
    ) -> None:
        self.parameters = parameters
        suit_muon = set(muon_weights)
        for_muon = [parameter for parameter in parameters if parameter in suit_muon]
        for_adam = [parameter for parameter in parameters if parameter not in suit_muon]

        adam = _adam(for_adam, weight_decay)
        self.relative_rates: dict[Optimizer, float] = {adam: adam_rate}
        states = {parameter: adam.state[parameter] for parameter in for_adam}
        if for_muon:
            muon = Muon(for_muon, weight_decay, dtype)
            self.relative_rates[muon] = 1.0
            states |= {parameter: muon.state[parameter] for parameter in for_muon}
        self.moments = [states[parameter] for parameter in parameters]

    def step(self, learning_rate: float) -> None:
        """Update the parameters from their gradients."""
        for optimiser, relative_rate in self.relative_rates.items():
            for group in optimiser.param_groups:
                group["lr"] = learning_rate * relative_rate
            optimiser.step()

    def state(self) -> dict[int, dict[str, Tensor]]:
        """Return the moments of each parameter that has any, by its place among the parameters."""
        return {place: moments for place, moments in enumerate(self.moments) if moments}

    def restore(self, state: dict[int, dict[str, Tensor]], device: torch.device) -> None:
        """Load the moments that `state` gave, and put them on the device."""
        for place, moments in state.items():
            self.moments[place].update({name: moment.to(device) for name, moment in moments.items()})


def _adam(parameters: list[nn.Parameter], weight_decay: float) -> AdamW:
    """Return an AdamW that decays matrices and kernels, but not biases and scales."""
    groups = [
        {"params": [parameter for parameter in parameters if parameter.ndim > 1], "weight_decay": weight_decay},
        {"params": [parameter for parameter in parameters if parameter.ndim <= 1], "weight_decay": 0.0},
    ]
    return AdamW(groups, betas=ADAM_BETAS, fused=True)
