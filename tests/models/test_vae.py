"""The family of the iVAE, as `fit` builds and trains it."""

import numpy as np
import pyro
import pytest
import torch

import ivae_da
from ivae_da.models.base import Batch
from tests.helpers import TINY, build, randomise, strokes, vectors


@pytest.mark.parametrize("points", [1, 3, 5])
@pytest.mark.parametrize("source", [strokes(20), vectors()], ids=["grey images", "vectors"])
def test_a_step_reaches_every_trained_parameter_with_validation_on(source, points):
    model, pairs = build(source, latents=3, width=8)
    batch = Batch(*pairs.draw(torch.arange(points), 2, model.prepare), torch.randn(points, 2, 3))
    with pyro.validation_enabled(True):
        sum(randomise(model, 0.1)(batch).values()).backward()
    for parameter in model.trained_parameters():
        assert 0 < parameter.grad.abs().sum() < torch.inf


def test_models_in_one_process_leave_each_other_and_the_global_state_alone():
    data, state = strokes(40), torch.get_rng_state()
    first, other, again = (ivae_da.fit(data, seed=seed, quiet=True, **TINY).encode() for seed in (0, 1, 0))
    assert np.array_equal(first, again)
    assert not np.allclose(first, other)
    assert not pyro.get_param_store().keys()
    assert torch.equal(state, torch.get_rng_state())
