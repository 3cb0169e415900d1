"""AdamW, with a weight decay on matrices alone."""

import torch
from torch import Tensor, nn
from torch.optim.adamw import adamw

BETAS = (0.9, 0.99)
EPSILON = 1e-8


# torch's class imports its compiler, which takes an eighth of a run of 100 steps. Its function does not.
class AdamW:
    """`state` has torch's moments for each parameter that has had a gradient, by its place in `parameters`."""

    def __init__(self, parameters: list[nn.Parameter], weight_decay: float) -> None:
        self.parameters, self.weight_decay = parameters, weight_decay
        self.state: dict[int, dict[str, Tensor]] = {}

    @torch.no_grad()
    def step(self, learning_rate: float) -> None:
        gradients = {i: each.grad for i, each in enumerate(self.parameters) if each.grad is not None}
        for i in sorted(gradients.keys() - self.state.keys()):
            moments = {name: torch.zeros_like(self.parameters[i]) for name in ("exp_avg", "exp_avg_sq")}
            self.state[i] = {"step": gradients[i].new_zeros((), dtype=torch.float32), **moments}
        for decays in (True, False):
            places = [i for i in gradients if (gradients[i].ndim > 1) == decays]
            adamw(
                params=[self.parameters[i] for i in places],
                grads=[gradients[i] for i in places],
                exp_avgs=[self.state[i]["exp_avg"] for i in places],
                exp_avg_sqs=[self.state[i]["exp_avg_sq"] for i in places],
                max_exp_avg_sqs=[],
                state_steps=[self.state[i]["step"] for i in places],
                fused=True,
                amsgrad=False,
                beta1=BETAS[0],
                beta2=BETAS[1],
                lr=learning_rate,
                weight_decay=self.weight_decay * decays,
                eps=EPSILON,
                maximize=False,
            )
