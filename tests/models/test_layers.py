"""The convolutional networks."""

import pytest
import torch
from torch.nn.functional import interpolate

import ivae_da


def tint(images):
    return (images - images.mean(1, keepdim=True)).mean((2, 3))


@pytest.mark.parametrize("model", ["vae", "flow"])
def test_convolutional_networks_learn_colour(model):
    blobs = interpolate(torch.rand(400, 1, 4, 4), size=12, mode="bilinear") > 0.6
    images = blobs * (0.2 + 0.8 * torch.rand(400, 3, 1, 1))
    run = ivae_da.fit(images, model=model, architecture="conv", width=64, steps=200, learning_rate=0.008, quiet=True)
    z = run.encode(images)
    z[:, 24:] = z[:, 24:].mean(0)  # with all its latents a flow is exact, whatever it learned
    error = tint(images) - tint(torch.from_numpy(run.decode(z)))
    assert error.square().sum() < 0.7 * tint(images).square().sum()  # grey pictures would miss all of it
