"""Our Muon against torch's."""

import pytest
import torch
from torch import nn

from ivae_da.training.optimisers import NEWTON_SCHULZ_STEPS, Muon


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_muon_takes_the_steps_of_torchs_own(dtype):
    starts = [torch.randn(shape) for shape in ((12, 5), (5, 12), (12, 5))]
    ours = [nn.Parameter(start.clone()) for start in starts]
    theirs = [nn.Parameter(start.clone()) for start in starts]
    reference = torch.optim.Muon(
        theirs, lr=0.1, weight_decay=0.05, ns_steps=NEWTON_SCHULZ_STEPS, adjust_lr_fn="match_rms_adamw"
    )
    muon = Muon(ours, weight_decay=0.05, dtype=dtype)
    for group in muon.param_groups:
        group["lr"] = 0.1
    for _ in range(3):
        for first, second in zip(ours, theirs):
            first.grad = torch.randn_like(first)
            second.grad = first.grad.clone()
        muon.step()
        reference.step()
    for start, first, second in zip(starts, ours, theirs):
        assert (first - second).norm() < 0.05 * (second - start).norm()
