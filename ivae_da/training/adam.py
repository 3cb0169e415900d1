"""Fused Adam. torch.optim.Adam does the same, but making one imports torch's compiler, which takes seconds."""

from typing import Any

import torch
from torch import Tensor
from torch.optim.adam import adam

BETAS, EPSILON = (0.9, 0.99), 1e-8
MOMENTS = ("exp_avg", "exp_avg_sq")


class Adam:
    """Its state is stored as torch.optim.Adam's is. As in AdamW, the weight matrices decay apart from the gradient."""

    def __init__(self, parameters: list[Tensor], weight_decay: float) -> None:
        self.parameters, self.weight_decay = parameters, weight_decay
        self.state = [
            {"step": torch.zeros((), device=each.device), **{name: torch.zeros_like(each) for name in MOMENTS}}
            for each in parameters
        ]

    @torch.no_grad()
    def step(self, rate: float) -> None:
        used = [(each, each.grad, state) for each, state in zip(self.parameters, self.state) if each.grad is not None]
        parameters, gradients, states = map(list, zip(*used))
        if self.weight_decay:
            for matrix in (each for each in parameters if each.ndim > 1):
                matrix.mul_(1 - rate * self.weight_decay)
        means, squares, steps = ([state[name] for state in states] for name in (*MOMENTS, "step"))
        adam(
            *(parameters, gradients, means, squares, [], steps),
            fused=True,
            amsgrad=False,
            beta1=BETAS[0],
            beta2=BETAS[1],
            lr=rate,
            weight_decay=0.0,
            eps=EPSILON,
            maximize=False,
        )

    def state_dict(self) -> dict[str, Any]:
        return {"state": dict(enumerate(self.state))}

    def load_state_dict(self, stored: dict[str, Any]) -> None:
        for index, state in stored["state"].items():
            for name, value in self.state[index].items():
                value.copy_(state[name])
