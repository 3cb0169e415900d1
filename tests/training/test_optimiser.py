import copy

import torch
from torch import nn

from ivae_da.training.optimiser import BETAS, AdamW


def test_steps_and_moments_are_those_of_torchs_class_also_where_a_gradient_comes_late():
    ours = nn.Sequential(nn.Linear(3, 4), nn.Linear(4, 2))
    theirs, items = copy.deepcopy(ours), torch.randn(8, 3)
    groups = [
        {"params": [layer.weight for layer in theirs], "weight_decay": 0.3},
        {"params": [layer.bias for layer in theirs], "weight_decay": 0.0},
    ]
    optimiser, reference = AdamW(list(ours.parameters()), 0.3), torch.optim.AdamW(groups, betas=BETAS)
    for rate, layers in [(0.1, 1), (0.05, 1), (0.2, 2), (0.01, 1), (0.1, 2)]:
        for network in (ours, theirs):
            network.zero_grad()
            network[:layers](items).square().sum().backward()
        for group in reference.param_groups:
            group["lr"] = rate
        optimiser.step(rate)
        reference.step()
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())
    torch.testing.assert_close(optimiser.state, dict(enumerate(map(reference.state.get, theirs.parameters()))))
