import pyro
import pytest
import torch
from pyro.infer import Trace_ELBO, TraceMeanField_ELBO
from torch.distributions import Laplace, Normal

import ivae_da
from ivae_da.models.base import Batch
from ivae_da.nn.distributions import Residual
from ivae_da.nn.priors import FAMILIES
from tests.helpers import TINY, build, randomise, strokes, vectors


def batch_for(source, points, views=1, **settings):
    model, pairs = build(source, latents=3, width=8, **settings)
    vae = randomise(model, 0.1)
    return vae, Batch(*pairs.draw(torch.arange(points), views, model.prepare), torch.randn(points, views, 3))


@pytest.mark.parametrize("points", [1, 3, 5])
@pytest.mark.parametrize("source", [strokes(20), vectors()], ids=["grey images", "vectors"])
def test_the_terms_sum_to_pyros_elbo_with_validation_on(source, points):
    vae, batch = batch_for(source, points, views=2)
    with pyro.validation_enabled(True):
        loss = sum(vae(batch).values())
        loss.backward()
        expected = TraceMeanField_ELBO(max_plate_nesting=2).loss(vae.model, vae.guide, batch) / (2 * points)
    assert loss.item() == pytest.approx(expected, rel=1e-5)
    assert all(parameter.grad.isfinite().all() for name, parameter in vae.named_parameters() if name in vae.weights())


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("source", [strokes(20), vectors()], ids=["diagonal", "full covariance"])
def test_the_exact_divergence_agrees_with_sampling(source, family):
    vae, batch = batch_for(source, 2, views=10_000, family=family)
    with torch.no_grad():
        sampled = Trace_ELBO(max_plate_nesting=2).loss(vae.model, vae.guide, batch) / 20_000
        assert float(sum(vae(batch).values())) == pytest.approx(sampled, abs=0.05)


@pytest.mark.parametrize("name", FAMILIES)
def test_a_family_has_the_exponential_form_and_its_fisher_information(name):
    family = FAMILIES[name]
    loc = torch.randn(2, 1).double() * family.has_location
    scale = torch.rand(2, 1).double() + 0.5 if family.has_scale else torch.ones(2, 1).double()
    z = torch.linspace(-3, 3, 9).double()
    remainder = family.distribution(loc, scale).log_prob(z) - (family.natural(loc, scale) * family.statistics(z)).sum(
        -1
    )
    assert (remainder[0] - remainder[1]).std() < 1e-12  # log Q(z) cancels, and log Z does not depend on z
    draws = family.distribution(loc[0, 0], scale[0, 0]).sample((400_000,))
    root = family.fisher_root(loc[0, 0], scale[0, 0])
    torch.testing.assert_close(root.T @ root, torch.atleast_2d(family.statistics(draws).T.cov()), rtol=0.03, atol=0.02)
    assert float(family.estimate(draws[None, :, None])[1]) == pytest.approx(float(scale[0]), rel=0.01)


@pytest.mark.parametrize(("kind", "reference"), [("gaussian", Normal), ("laplace", Laplace)])
def test_the_noise_has_torchs_density(kind, reference):
    loc, value, scale = torch.randn(4, 5), torch.randn(4, 5), torch.rand(5) + 0.1
    torch.testing.assert_close(Residual(kind, loc, scale).log_prob(value), reference(loc, scale).log_prob(value).sum(1))


def test_models_in_one_process_leave_each_other_and_the_global_state_alone():
    data, state = strokes(40), torch.get_rng_state()
    first, other, again = (ivae_da.fit(data, seed=seed, quiet=True, **TINY).encode() for seed in (0, 1, 0))
    assert (first == again).all() and (first != other).any()
    assert not pyro.get_param_store().keys()
    assert torch.equal(state, torch.get_rng_state())
