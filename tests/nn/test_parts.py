"""The maths of the parts of `ivae_da.nn`, against independent answers."""

import math
import subprocess
import sys

import pytest
import torch
from torch.distributions import Laplace, MultivariateNormal, Normal, kl_divergence

from ivae_da import Policy, UserError, nn
from ivae_da.nn.compass import ANGLES, Compass, peak
from ivae_da.nn.distributions import AdditiveNoise, Posterior, divergence
from ivae_da.nn.families import FAMILIES
from ivae_da.nn.ivae import total_correlation
from tests.nn import small


def test_importing_the_method_loads_nothing_of_the_application():
    code = "import sys, ivae_da.nn; print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    assert "ivae_da.nn.ivae" in loaded
    assert not loaded & {"ivae_da.data", "ivae_da.settings", "ivae_da.store", "pandas", "matplotlib"}


def two_members(family):
    """Return the locations and the scales (2, 1) of two random members of the family."""
    loc = torch.randn(2, 1) if family.has_location else torch.zeros(2, 1)
    scale = torch.rand(2, 1) + 0.5 if family.has_scale else torch.ones(2, 1)
    return loc.double(), scale.double()


@pytest.mark.parametrize("family", FAMILIES.values(), ids=FAMILIES)
def test_a_family_has_the_exponential_form(family):
    (loc, scale), z = two_members(family), torch.linspace(-3, 3, 9).double()
    exponent = (family.natural(loc, scale) * family.statistics(z)).sum(-1)
    remainder = family.distribution(loc, scale).log_prob(z) - exponent
    assert (remainder[0] - remainder[1]).std() < 1e-12  # log Q(z) cancels, and log Z does not depend on z


@pytest.mark.parametrize("family", FAMILIES.values(), ids=FAMILIES)
def test_a_familys_fisher_information_and_estimate_agree_with_its_draws(family):
    loc, scale = (values[0, 0] for values in two_members(family))
    draws = family.distribution(loc, scale).sample((400_000,))
    root, covariance = family.fisher_root(loc, scale), torch.atleast_2d(family.statistics(draws).T.cov())
    torch.testing.assert_close(root.T @ root, covariance, rtol=0.03, atol=0.02)
    _, estimated_scale = family.estimate(draws[None, :, None])
    assert float(estimated_scale) == pytest.approx(float(scale), rel=0.01)


@pytest.mark.parametrize(("law", "reference"), [("gaussian", Normal), ("laplace", Laplace)])
def test_the_noise_has_torchs_density(law, reference):
    loc, value, scale = torch.randn(4, 2, 3), torch.randn(4, 2, 3), torch.rand(6) + 0.1
    expected = reference(loc, scale.view(2, 3)).log_prob(value).sum((1, 2))
    torch.testing.assert_close(AdditiveNoise(law, loc, scale, item_dims=2).log_prob(value), expected)


@pytest.mark.parametrize("outputs", [6, 15], ids=["diagonal", "full covariance"])
def test_the_posterior_has_torchs_density_and_divergence(outputs):
    posterior = Posterior.from_outputs(torch.randn(4, outputs).double(), 3)
    reference, z = MultivariateNormal(posterior.loc, scale_tril=posterior.full_root()), posterior.rsample()
    loc, scale = torch.randn(4, 3).double(), torch.rand(4, 3).double() + 0.5
    prior = torch.distributions.Independent(Normal(loc, scale), 1)
    torch.testing.assert_close(posterior.log_prob(z), reference.log_prob(z))
    expected = kl_divergence(reference, MultivariateNormal(loc, scale_tril=scale.diag_embed()))
    torch.testing.assert_close(divergence(posterior, prior, z), expected)


def test_a_divergence_with_no_formula_is_estimated_from_the_sample():
    posterior = Posterior(torch.zeros(50_000, 1), torch.ones(50_000, 1), torch.zeros(50_000))
    nearly_gaussian = torch.distributions.Independent(torch.distributions.StudentT(1e4, torch.ones(1), 1.0), 1)
    assert divergence(posterior, nearly_gaussian, posterior.rsample()).mean().item() == pytest.approx(0.5, abs=0.02)


@pytest.mark.parametrize("shared", [0.0, 1.0])
def test_the_total_correlation_has_the_gaussians_closed_form(shared):
    """Means that share a part give q(z) a correlation r, and a total correlation of -log(1 - r^2) / 2."""
    loc = shared * torch.randn(3000, 1) + 0.5 * torch.randn(3000, 2)
    scale = torch.full((3000, 2), 0.5)
    r = shared**2 / (shared**2 + 0.5)
    estimate = total_correlation(loc + scale * torch.randn(3000, 2), loc, scale).mean()
    assert float(estimate) == pytest.approx(-math.log(1 - r**2) / 2, abs=0.03)


def test_the_compass_turns_with_the_image():
    compass, images = Compass(torch.nn.Identity(), (1, 16, 16), "zeros"), torch.rand(8, 1, 16, 16)
    before = compass(images, torch.zeros(8, 2))
    after = compass(Policy("rotate=90:90")(images), torch.zeros(8, 2))
    torch.testing.assert_close(after, before.roll(ANGLES // 4, 1), atol=1e-3, rtol=0)
    torch.testing.assert_close((peak(after) - peak(before)) % 2, torch.full((8,), 0.5), atol=1e-3, rtol=0)


@pytest.mark.parametrize("build", [small.ivae, small.flow_with_residual, small.equivariant])
def test_several_views_of_an_item_count_as_that_item_repeated(build):
    case = small.randomised(build())
    x, *rest = case.batch(3, views=2)
    losses = []
    for condition in (x, x.repeat_interleave(2, 0)):
        torch.manual_seed(0)
        losses.append(case.module.loss(condition, *rest))
    torch.testing.assert_close(*losses, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("build", [small.equivariant_at_any_angle, small.shape])
def test_the_loss_has_the_same_gradient_in_evaluation_mode(build):
    case = small.randomised(build())
    batch, gradients = case.batch(8), []
    for is_training in (True, False):
        torch.manual_seed(0)
        loss = sum(case.module.train(is_training).loss(*batch).values())
        gradients.append(torch.autograd.grad(loss, list(case.module.encoder.parameters())))
    torch.testing.assert_close(*gradients)


def test_encoding_has_its_true_gradient_in_training_mode():
    module = small.randomised(small.equivariant()).module.double().train()
    assert torch.autograd.gradcheck(
        module.encode, torch.rand(2, *small.SHAPE).double().requires_grad_(), fast_mode=True
    )


@pytest.mark.parametrize("build", [small.ivae, small.paper_flow, small.shape])
def test_decoding_takes_any_batch_dimensions(build):
    module = small.randomised(build()).module
    z = module.encode(small.IMAGES[:6])
    torch.testing.assert_close(module.decode(z.unflatten(0, (2, 3))), module.decode(z).unflatten(0, (2, 3)))


def test_a_dense_network_with_no_hidden_layer_is_linear():
    (layer,) = nn.mlp(5, width=8, depth=0, outputs=6)
    assert layer.weight.shape == (6, 5)


def test_networks_may_give_pairs_and_flat_images():
    class MeansAndLogScales(torch.nn.Linear):
        def forward(self, images):
            return super().forward(images.flatten(1)).chunk(2, 1)

    prior = nn.NetworkPrior(nn.Gaussian(), 3, MeansAndLogScales(64, 6))
    ivae = nn.IVAE(MeansAndLogScales(64, 6), torch.nn.Linear(3, 64), prior, nn.Likelihood(scale=1.0))
    x = small.IMAGES[:4]
    errors = (ivae.decode(ivae.encode(x)) - x.flatten(1)).square().sum(1)
    expected = (errors + 64 * math.log(2 * math.pi)).mean() / 2
    torch.testing.assert_close(ivae.loss(x, x, draws=torch.zeros(4, 3))["reconstruction"], expected)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: small.ivae().module.loss(small.IMAGES[:4], small.IMAGES[:6]), "same number of views"),
        (lambda: small.paper_flow().module.loss(small.IMAGES, small.IMAGES), "needs the views' parameters"),
        (lambda: small.equivariant().module.model(small.IMAGES, small.IMAGES), "needs the views' parameters"),
        (lambda: nn.Flow(nn.vector_bijection(4), (4,), nn.StandardPrior(2)), "a `residual` for the others"),
        (lambda: nn.multiscale_bijection((1, 9, 8)), "even sides"),
        (lambda: small.ivae().module.loss(small.IMAGES, small.IMAGES.permute(0, 2, 3, 1)), "but the decoder gives"),
        (lambda: small.ivae().module.loss(small.IMAGES, torch.stack([small.IMAGES] * 2, 1)), "views.flatten"),
        (lambda: small.flow_with_residual().module.loss(small.IMAGES, small.IMAGES.byte()), "divide the pixels"),
        (lambda: nn.NetworkPrior(nn.GaussianMean(), 2, small.encoder(2))(small.IMAGES), "2 locations and then"),
        (lambda: Posterior.from_outputs(torch.zeros(4, 3), 3), "3 means and then 3 log-scales"),
        (lambda: nn.LabelTable(3, 2)(torch.eye(3)), "whole numbers"),
        (lambda: nn.IVAE(None, None, None, None, beta=0), "above 0"),
        (lambda: nn.Likelihood("bernoulli"), "choose from gaussian, laplace"),
        (lambda: small.warping(nn.ShapeVAE, Policy("affine"), nn.Pose(Policy("affine"), small.SHAPE)), "elastic"),
    ],
)
def test_a_mistake_gets_a_message_that_names_it(mistake, message):
    with pytest.raises(UserError, match=message):
        mistake()
