"""The family of the flow, in each of its architectures."""

import numpy as np
import pyro.distributions as dist
import pytest
import torch
from torch.autograd.functional import jacobian

from ivae_da.models.base import Batch
from tests.helpers import build, fit, held_out_loss, randomise, strokes

CASES = {
    "2 values": ((2,), {"condition": "none"}),
    "odd vectors": ((5,), {"condition": "none", "latents": 2}),
    "odd images": ((1, 9, 11), {"latents": 5, "architecture": "dense"}),
    "coarse": ((1, 33, 8), {"latents": 2, "architecture": "coarse"}),
    "colour, convolutional": ((3, 9, 8), {"latents": 12, "architecture": "conv"}),
    "GIN": ((1, 8, 8), {"architecture": "gin"}),
    "multiscale": ((1, 8, 10), {"architecture": "multiscale"}),
    "two scales, in colour": ((3, 20, 20), {"architecture": "multiscale"}),
}
EVERY_CASE = {**CASES, "starting as PCA": ((1, 8, 9), {"latents": 3, "architecture": "pca"})}


def fresh_flow(shape, settings):
    return build(np.random.default_rng(0).random((20, *shape)), model="flow", width=8, **settings)[0].double()


@pytest.mark.parametrize(("shape", "settings"), EVERY_CASE.values(), ids=EVERY_CASE)
def test_the_flow_inverts_and_preserves_volume(shape, settings):
    flow = randomise(fresh_flow(shape, settings), 0.05)
    x = torch.rand(2, *shape).double().requires_grad_()
    z = flow.encode(x)
    torch.testing.assert_close(flow.decode(z), x, atol=1e-5, rtol=0)
    matrix = jacobian(flow.encode, x[:1], vectorize=True).view(z.shape[1], -1)
    assert abs(matrix.slogdet().logabsdet) < 1e-5
    assert (matrix @ matrix.T - torch.eye(len(matrix))).abs().max() > 0.01
    assert torch.autograd.gradcheck(flow.encode, x, fast_mode=True)
    assert torch.autograd.gradcheck(flow.decode, z.detach().requires_grad_(), fast_mode=True)


@pytest.mark.parametrize(("shape", "settings"), CASES.values(), ids=CASES)
def test_the_flow_starts_as_an_orthogonal_map(shape, settings):
    x = torch.rand(6, *shape).double()
    z = fresh_flow(shape, settings).encode(x)
    torch.testing.assert_close(z @ z.T, x.flatten(1) @ x.flatten(1).T, atol=1e-4, rtol=0)


@pytest.mark.parametrize(("shape", "settings"), CASES.values(), ids=CASES)
def test_huge_network_outputs_leave_gradients_finite(shape, settings):
    flow = fresh_flow(shape, settings).float()
    for name, parameter in flow.module.bijection.named_parameters():
        if name.endswith("bias"):
            parameter.data.normal_(0, 1e4)
    x = torch.rand(3, *shape, requires_grad=True)
    flow.encode(x).abs().sum().backward()
    assert x.grad.isfinite().all()


def test_the_likelihood_is_a_density():
    flow = randomise(fresh_flow((2,), {"condition": "none"}), 0.1)
    line = torch.linspace(-9, 9, 121).double()
    grid = torch.cartesian_prod(line, line)
    density = flow.prior(grid).log_prob(flow.encode(grid)).exp().detach()
    assert float(density.sum() * (line[1] - line[0]) ** 2) == pytest.approx(1, abs=1e-3)


def test_the_loss_is_the_exact_likelihood_of_a_pyro_distribution():
    flow = randomise(fresh_flow((1, 8, 8), {"latents": 4, "likelihood": "laplace"}), 0.05)
    x = torch.rand(3, 1, 8, 8).double()
    loss = sum(flow(Batch(x, x[:, None], {}, torch.zeros(3, 1, 1, 8, 8))).values())
    z = flow.encode(x)
    rest = dist.Laplace(flow.module.residual_centre, flow.module.residual.scale)
    torch.testing.assert_close(loss, -(flow.prior(x).log_prob(z[:, :4]) + rest.log_prob(z[:, 4:]).sum(1)).mean())


def test_a_prior_from_views_is_a_differentiable_function_of_x():
    prior = randomise(fresh_flow((1, 8, 8), {"prior": "views", "latents": 4}), 0.05).prior
    x = torch.rand(2, 1, 8, 8).double().requires_grad_()
    torch.testing.assert_close(prior.natural_parameters(x)[1:], prior.natural_parameters(x[1:]))
    assert torch.autograd.gradcheck(prior.natural_parameters, x, fast_mode=True)


@pytest.mark.parametrize(
    "settings",
    [
        {"architecture": "gin", "condition": "label", "latents": None},
        {"prior": "views"},
        {"architecture": "gin", "prior": "views", "latents": None},
    ],
    ids=["GIN", "views prior", "both"],
)
def test_the_other_flows_learn(settings, monkeypatch):
    monkeypatch.setattr("ivae_da.data.splits.MAX_SEARCHED", 0)  # the bounds are for the split by rows
    data = strokes(100, 8, 8)
    before, after = (
        held_out_loss(fit(data, model="flow", steps=steps, learning_rate=0.008, **settings), data) for steps in (0, 120)
    )
    assert after < before - (0.5 if "prior" in settings else 10)  # that flow can change only its 3 latents
