import pytest
import torch
from torch import nn
from torch.nn.functional import cross_entropy

from ivae_da import moments
from ivae_da.moments import LinearModel, Policy

POLICY = Policy("rotate=15,zoom=0.1|translate=0.1,noise=0.2")


@pytest.fixture
def problem():
    """A random linear model, with four images and their targets."""
    model = LinearModel(torch.randn(3, 64).double() / 4, torch.randn(3).double())
    return model, torch.rand(4, 1, 8, 8).double(), torch.randn(4, 3).double()


def sampled_losses(model, images, targets, count):
    """Return the squared losses (count, N) of `count` random views of each image."""
    outputs = model(POLICY(images.repeat(count, 1, 1, 1)))
    return (outputs.view(count, *targets.shape) - targets).square().sum(2)


def test_the_loss_has_its_monte_carlo_mean_and_variance(problem):
    losses = sampled_losses(*problem, 20_000)
    error_of_mean = losses.mean(1).std() / len(losses) ** 0.5
    assert abs(moments.expected_loss(*problem, POLICY) - losses.mean()) < 4 * error_of_mean
    error_of_variance = (losses - losses.mean(0)).square().std(0) / len(losses) ** 0.5
    assert ((moments.loss_variance(*problem, POLICY) - losses.var(0)).abs() < 4 * error_of_variance).all()


def test_the_views_needed_give_the_precision_as_often_as_promised(problem):
    views = moments.views_needed(moments.loss_variance(*problem, POLICY), precision=0.3)
    means = sampled_losses(*problem, 1000 * views).view(1000, -1).mean(1)
    assert views > 10
    is_within_precision = (means - moments.expected_loss(*problem, POLICY)).abs() < 0.3
    assert is_within_precision.float().mean() == pytest.approx(0.95, abs=0.025)


@pytest.mark.parametrize("ridge", [0.0, 2.0])
def test_the_closed_form_is_where_the_gradient_vanishes(problem, ridge):
    _, images, targets = problem
    model = moments.fit_expected(images, targets, POLICY, ridge, nodes=32)
    parameters = model.weight.requires_grad_(), model.bias.requires_grad_()
    loss = len(images) * moments.expected_loss(model, images, targets, POLICY, 32) + ridge * model.weight.square().sum()
    assert max(gradient.abs().max() for gradient in torch.autograd.grad(loss, parameters)) < 1e-10


def test_sampled_fits_approach_the_expectation(problem):
    images = torch.rand(50, 1, 8, 8)
    targets = torch.randn(50, 3)
    limit = moments.fit_expected(images, targets, POLICY).weight
    few, many = ((moments.fit_sampled(images, targets, POLICY, views).weight - limit).norm() for views in (4, 400))
    assert float(many) == pytest.approx(float(few) / 10, rel=0.4)  # the error falls with the root of the views


@pytest.mark.parametrize("form", ["full", "gauss-newton"])
@pytest.mark.parametrize("rank", [None, 64])
def test_the_taylor_estimate_is_exact_for_a_linear_model(problem, form, rank):
    model, images, targets = problem
    estimate = moments.taylor_loss(model, lambda y, t: (y - t).square().sum(1), images, targets, POLICY, form, rank, 64)
    torch.testing.assert_close(estimate, moments.expected_loss(*problem, POLICY, 64))


@pytest.mark.parametrize("form", ["full", "gauss-newton"])
def test_the_taylor_estimate_and_its_gradient_equal_those_from_a_dense_hessian(form):
    network = nn.Sequential(nn.Flatten(), nn.Linear(64, 6), nn.Tanh(), nn.Linear(6, 3)).double()
    image = torch.rand(1, 1, 8, 8).double()
    label = torch.tensor([1])
    policy = Policy("rotate=20")
    mean = moments.mean_and_variance(image, policy, 32)[0].flatten()
    derive = torch.autograd.functional
    if form == "full":
        hessian = derive.hessian(lambda x: cross_entropy(network(x[None]), label), mean, create_graph=True)
    else:
        jacobian = derive.jacobian(lambda x: network(x[None])[0], mean, create_graph=True)
        chances = network(mean[None])[0].softmax(0)
        hessian = jacobian.T @ (chances.diag() - chances.outer(chances)) @ jacobian
    covariance = moments.covariance(image[0], policy, 32)
    expected = cross_entropy(network(mean[None]), label) + (hessian * covariance).sum() / 2
    estimate = moments.taylor_loss(network, cross_entropy, image, label, policy, form, nodes=32)
    torch.testing.assert_close(estimate, expected)
    weights = list(network.parameters())
    torch.testing.assert_close(torch.autograd.grad(estimate, weights), torch.autograd.grad(expected, weights))
