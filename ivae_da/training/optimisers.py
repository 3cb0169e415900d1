"""The optimisers: AdamW alone, or Muon for the matrices of dense layers with AdamW for the rest."""

from collections import defaultdict
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import AdamW, Optimizer

from ivae_da.settings import Settings

BETAS = (0.9, 0.99)
BESIDE_MUON = 5.0  # AdamW's rate over Muon's. Its few weights are biases, scales and small kernels, which move far

MOMENTUM = 0.95
NEWTON_SCHULZ, NEWTON_SCHULZ_STEPS = (3.4445, -4.775, 2.0315), 4
ADAM_RMS = 0.2  # the typical size of an entry of Adam's update, which Muon's is scaled to


def orthogonalised(matrices: Tensor) -> Tensor:
    """Bring the singular values of each matrix (B, m, n) near 1, by a Newton-Schulz iteration."""
    if matrices.shape[1] > matrices.shape[2]:  # the Gram matrix of the shorter side is the cheaper one
        return orthogonalised(matrices.mT).mT
    a, b, c = NEWTON_SCHULZ
    x = matrices / matrices.norm(dim=(1, 2), keepdim=True).clamp_min(1e-7)
    for _ in range(NEWTON_SCHULZ_STEPS):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x


class Muon(Optimizer):
    """Nesterov momentum whose update is orthogonalised, at the scale of Adam's (Jordan et al., 2024).

    It takes the steps of `torch.optim.Muon`. That one always works in bfloat16, which is many times slower on a
    processor without it, and takes one matrix at a time.
    """

    def __init__(self, matrices: list[nn.Parameter], weight_decay: float, dtype: torch.dtype) -> None:
        by_shape = defaultdict(list)
        for matrix in matrices:
            by_shape[matrix.shape].append(matrix)
        super().__init__([{"params": alike} for alike in by_shape.values()], {"lr": 0.0, "weight_decay": weight_decay})
        self.dtype = dtype

    @torch.no_grad()
    def step(self, closure: Any = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            if not (matrices := [matrix for matrix in group["params"] if matrix.grad is not None]):
                continue
            updates = orthogonalised(torch.stack(list(map(self._direction, matrices))).to(self.dtype))
            for matrix, update in zip(matrices, updates):
                if group["weight_decay"]:
                    matrix.mul_(1 - group["lr"] * group["weight_decay"])
                matrix.add_(update, alpha=-group["lr"] * ADAM_RMS * max(matrix.shape) ** 0.5)

    def _direction(self, matrix: Tensor) -> Tensor:
        state, gradient = self.state[matrix], matrix.grad
        assert gradient is not None
        if not state:
            state["momentum"] = torch.zeros_like(matrix)
        return gradient.lerp(state["momentum"].lerp_(gradient, 1 - MOMENTUM), MOMENTUM)


class Optimisers:
    """Steps all of a model's `parameters`, each with the optimiser that the settings give it."""

    def __init__(
        self, model: nn.Module, parameters: list[nn.Parameter], settings: Settings, dtype: torch.dtype
    ) -> None:
        uses_muon = settings.optimiser == "muon"
        dense = {layer.weight for layer in model.modules() if isinstance(layer, nn.Linear) and uses_muon}
        others = [parameter for parameter in parameters if parameter not in dense]
        groups = [
            {
                "params": [parameter for parameter in others if parameter.ndim > 1],
                "weight_decay": settings.weight_decay,
            },
            {"params": [parameter for parameter in others if parameter.ndim <= 1], "weight_decay": 0.0},
        ]
        self.relative_rates: dict[Optimizer, float] = {
            AdamW(groups, betas=BETAS, fused=True): BESIDE_MUON if uses_muon else 1.0
        }
        if matrices := [parameter for parameter in parameters if parameter in dense]:
            self.relative_rates[Muon(matrices, settings.weight_decay, dtype)] = 1.0
        owners = {
            parameter: optimiser
            for optimiser in self.relative_rates
            for group in optimiser.param_groups
            for parameter in group["params"]
        }
        self.moments = [owners[parameter].state[parameter] for parameter in parameters]

    def step(self, learning_rate: float) -> None:
        for optimiser, relative_rate in self.relative_rates.items():
            for group in optimiser.param_groups:
                group["lr"] = learning_rate * relative_rate
            optimiser.step()

    def state(self) -> dict[int, dict[str, Tensor]]:
        """Return the moments of each parameter that has any, by its place among the parameters."""
        return {place: moments for place, moments in enumerate(self.moments) if moments}

    def restore(self, state: dict[int, dict[str, Tensor]], device: torch.device) -> None:
        for place, moments in state.items():
            self.moments[place].update({name: moment.to(device) for name, moment in moments.items()})
