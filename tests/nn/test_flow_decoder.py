"""The flow decoder, against closed forms and on pictures whose latents are known."""

import numpy as np
import pytest
import torch

from ivae_da.nn import FlowDecoder
from ivae_da.training.optimisers import NEWTON_SCHULZ_COEFFICIENTS, NEWTON_SCHULZ_STEPS, orthogonalised


def gaussian_images(count):
    """Return images (count, 1, 4, 4) whose patches are independent draws from one correlated Gaussian."""
    mixing = torch.tensor([[3.0, 3, 3, 3], [1, -1, 1, -1], [0.5, 0.5, -0.5, -0.5], [0.2, -0.2, -0.2, 0.2]]) / 40
    patches = torch.randn(count, 2, 2, 4) @ mixing
    return 0.5 + torch.nn.functional.pixel_shuffle(patches.movedim(3, 1), 2)


def untrained(images):
    flow = FlowDecoder(images.shape[1:], latents=2).eval()
    flow.fit_scales(images, torch.randn(len(images), 2))
    return flow


def test_the_untrained_flow_is_the_exact_one_for_gaussian_patches():
    images = gaussian_images(4000)
    flow = untrained(images)
    drawn = flow.decode(torch.zeros(4000, 2), torch.randn(4000, *flow.grid_shape))
    wanted, found = (np.linalg.eigvalsh(np.cov(batch[:, 0, :2, :2].flatten(1).T)) for batch in (images, drawn))
    np.testing.assert_allclose(found, wanted, rtol=0.2)


def test_the_untrained_velocity_is_the_regression_of_the_true_one():
    flow = untrained(gaussian_images(4000))
    target, noise = flow.stds * torch.randn(20_000, *flow.grid_shape), torch.randn(20_000, *flow.grid_shape)
    grid = noise.lerp(target, 0.3)
    slopes = (grid * (target - noise)).mean((0, 2, 3)) / grid.square().mean((0, 2, 3))
    velocity = flow.velocity(grid[:1], torch.tensor([0.3]), torch.zeros(1, 2), torch.tensor([True]))
    np.testing.assert_allclose((velocity / grid[:1])[0, :, 0, 0].detach(), slopes, atol=0.02)


@pytest.mark.parametrize("shape", [(1, 28, 20), (3, 13, 13), (16, 8, 8), (2, 5, 40)])
def test_any_shape_comes_back_from_its_noise(shape):
    images = torch.rand(6, *shape)
    flow, z = untrained(images), torch.zeros(6, 2)
    again = flow.redraw(flow.invert(images, z), z)
    assert again.shape == images.shape
    assert (again - images).square().mean() < 0.01 * images.var()


def test_it_learns_what_a_latent_stands_for_and_cannot_know_it_when_not_told():
    def pictures(z):
        """The latent is the level of the left half."""
        images = 0.5 + 0.03 * torch.randn(len(z), 1, 8, 8)
        images[..., :4] += 0.1 * z[:, :, None, None]
        return images

    flow = FlowDecoder((1, 8, 8), latents=1)
    z = torch.randn(500, 1)
    flow.fit_scales(pictures(z), z)
    optimiser = torch.optim.Adam(flow.network.parameters(), 0.003)
    for step in range(150):
        batch = z[torch.randint(500, (16,))]
        optimiser.zero_grad()
        flow.loss(pictures(batch), batch)["flow_matching"].backward()
        optimiser.step()
        if step == 100:
            flow.keep_as_guide()
    noise = torch.randn(100, *flow.grid_shape)
    told, untold = (flow.eval().decode(z[:100], noise, is_told)[..., :4].mean((1, 2, 3)) for is_told in (True, False))
    assert np.corrcoef(told, z[:100, 0])[0, 1] > 0.9
    assert abs(np.corrcoef(untold, z[:100, 0])[0, 1]) < 0.3


def test_the_shortcut_for_wide_matrices_takes_the_same_newton_schulz_steps():
    matrices = torch.randn(2, 12, 108) * torch.logspace(0, -2, 12)[:, None]
    left, values, right = torch.linalg.svd(matrices.double(), full_matrices=False)
    values = values / values.norm(dim=1, keepdim=True)
    a, b, c = NEWTON_SCHULZ_COEFFICIENTS
    for _ in range(NEWTON_SCHULZ_STEPS):
        values = a * values + b * values**3 + c * values**5
    np.testing.assert_allclose(orthogonalised(matrices), left * values[:, None] @ right, atol=2e-3)
