"""Every model of `ivae_da.nn` is a real Pyro model."""

import copy

import pyro
import pytest
import torch
from pyro import poutine
from pyro.infer import SVI, Predictive, Trace_ELBO, TraceMeanField_ELBO

import ivae_da
from ivae_da import UserError, nn
from ivae_da.machine import seeded
from ivae_da.nn.families import FAMILIES
from tests.helpers import fit, specimens, strokes, vectors
from tests.nn import small
from tests.nn.small import FLOWS, VAES, randomised

EVERY_MODEL = pytest.mark.parametrize("build", VAES + FLOWS)


@pytest.fixture(autouse=True)
def clean_store():
    """Give each test an empty store of parameters, with Pyro's validation on."""
    with pyro.get_param_store().scope(), pyro.validation_enabled(True):
        yield


def total_loss(module, batch):
    with seeded(0):
        return sum(module.loss(*batch).values())


def trained_by_svi(case, steps, elbo=None, seed=0):
    svi = SVI(case.module.model, case.module.guide, pyro.optim.Adam({"lr": 0.005}), elbo or Trace_ELBO())
    with seeded(seed):
        for _ in range(steps):
            svi.step(*case.batch(16))
    return case.module


def flat_weights(module):
    return torch.nn.utils.parameters_to_vector(module.parameters()).detach()


@pytest.mark.parametrize("build", VAES)
@pytest.mark.parametrize(("points", "views"), [(1, 1), (3, 1), (5, 2)])
def test_a_vaes_loss_and_its_gradient_are_those_of_pyros_elbo(build, points, views):
    case = randomised(build())
    module, batch = case.module, case.batch(points, views)
    ours = total_loss(module, batch)
    with seeded(0):
        elbo = TraceMeanField_ELBO(max_plate_nesting=1)
        pyros = elbo.differentiable_loss(module.model, module.guide, *batch) / (points * views)
    assert ours.item() == pytest.approx(pyros.item(), rel=1e-4)
    gradients = [torch.autograd.grad(loss, list(module.parameters()), materialize_grads=True) for loss in (ours, pyros)]
    torch.testing.assert_close(*gradients, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("build", FLOWS)
@pytest.mark.parametrize("points", [1, 3])
def test_a_flows_loss_is_pyros_elbo(build, points):
    case = randomised(build())
    flow, batch = case.module, case.batch(points)
    flow.noise = 0.0  # the two draw their noise in different orders
    pyros = Trace_ELBO().loss(flow.model, flow.guide, *batch) / points
    assert total_loss(flow, batch).item() == pytest.approx(pyros, rel=1e-4)


def test_the_papers_flow_adds_the_same_noise_in_its_loss_and_in_pyro():
    case = randomised(small.paper_flow())
    flow, (x, views, parameters) = case.module, case.batch(1)
    many = [values.expand(3000, *values.shape[1:]) for values in (x, views)]
    many.append({name: values.expand(3000, *values.shape[1:]) for name, values in parameters.items()})
    noisy = total_loss(flow, many).item()
    assert Trace_ELBO().loss(flow.model, flow.guide, *many) / 3000 == pytest.approx(noisy, abs=1.0)
    flow.noise = 0.0
    assert total_loss(flow, many).item() < noisy - 10


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("build", [small.ivae, small.ivae_of_labelled_vectors])
def test_the_exact_divergence_agrees_with_sampling(build, family):
    case = randomised(build(FAMILIES[family]))
    module, batch = case.module, case.batch(2, views=10_000)
    with torch.no_grad(), seeded(0):
        sampled = Trace_ELBO(max_plate_nesting=1).loss(module.model, module.guide, *batch) / 20_000
    assert total_loss(module, batch).item() == pytest.approx(sampled, abs=0.05)


@EVERY_MODEL
@pytest.mark.parametrize("particles", [1, 3])
def test_svi_trains_the_modules_own_parameters(build, particles):
    case = randomised(build())
    batch, start = case.batch(16), copy.deepcopy(case.module)
    trained_by_svi(case, 20, Trace_ELBO(num_particles=particles, vectorize_particles=particles > 1))
    assert total_loss(case.module, batch) < total_loss(start, batch) - 0.1
    stored = {parameter for _, parameter in pyro.get_param_store().named_parameters()}
    assert stored == set(case.module.parameters())


@EVERY_MODEL
def test_vectorised_particles_are_different_draws_of_the_same_elbo(build):
    case = randomised(build())
    module, batch = case.module, case.batch(4)
    with torch.no_grad():
        singles = torch.tensor([Trace_ELBO().loss(module.model, module.guide, *batch) for _ in range(20)])
        together = Trace_ELBO(num_particles=200, vectorize_particles=True).loss(module.model, module.guide, *batch)
    assert singles.std() > 0
    assert abs(together - singles.mean()) < singles.std()  # which is over four standard errors


@EVERY_MODEL
@pytest.mark.parametrize("parallel", [False, True])
def test_predictive_samples_from_the_prior_and_from_the_posterior(build, parallel):
    case = randomised(build())
    module, batch = case.module.eval(), case.batch(2)
    from_prior = Predictive(module.model, num_samples=5, parallel=parallel)(batch[0])
    from_posterior = Predictive(module.model, guide=module.guide, num_samples=5, parallel=parallel)(*batch)
    latent = "content" if "content" in from_prior else "z"
    for site in (from_prior["view"], from_prior[latent], from_posterior[latent], from_posterior["mean"]):
        assert site.shape[:2] == (5, 2)
        assert len(site.unique(dim=0)) == 5
    assert from_prior["view"].shape[2:] == case.items.shape[1:]


def test_the_predictive_samples_have_the_moments_of_the_prior_and_the_posterior():
    case = randomised(small.ivae())
    module, (x, views) = case.module, case.batch(2)
    from_prior = Predictive(module.model, num_samples=4000, parallel=True)(x)
    from_posterior = Predictive(module.model, guide=module.guide, num_samples=4000, parallel=True)(x, views)
    for z, law in ((from_prior["z"], module.prior(x)), (from_posterior["z"], module.posterior(views))):
        assert ((z.mean(0) - law.mean) / law.stddev).abs().max() < 0.07
        torch.testing.assert_close(z.std(0), law.stddev, rtol=0.05, atol=0)
    noise = from_prior["view"] - from_prior["mean"]
    assert noise.abs().mean().item() == pytest.approx(0.2, rel=0.02)  # the scale of the Laplace noise


@EVERY_MODEL
def test_render_model_draws_the_latents_pointing_at_the_view(build):
    case = build()
    graph = pyro.render_model(case.module.model, case.batch(2)).source
    assert "content -> view" in graph or "z -> view" in graph


@pytest.mark.parametrize("make_second", [lambda _: small.ivae(), copy.deepcopy], ids=["another", "a copy"])
def test_two_models_in_one_store_train_as_they_would_apart(make_second):
    first = small.ivae()
    second = make_second(first)
    alone = copy.deepcopy(second)
    with pyro.get_param_store().scope():
        trained_by_svi(alone, 3, seed=1)

    first_weights = flat_weights(trained_by_svi(first, 3))
    trained_by_svi(second, 3, seed=1)
    assert torch.equal(flat_weights(second.module), flat_weights(alone.module))
    assert torch.equal(flat_weights(first.module), first_weights)


def test_training_with_svi_resumes_exactly_from_the_saved_states(tmp_path):
    def train(case, optimiser, steps):
        svi = SVI(case.module.model, case.module.guide, optimiser, Trace_ELBO())
        for step in steps:
            with seeded(step):
                svi.step(*case.batch(16))

    unbroken, optimiser = small.ivae(), pyro.optim.Adam({"lr": 0.01})
    train(unbroken, optimiser, range(3))
    torch.save({"module": unbroken.module.state_dict(), "optimiser": optimiser.get_state()}, tmp_path / "state.pt")
    train(unbroken, optimiser, range(3, 6))

    pyro.clear_param_store()  # as in a new process
    resumed, optimiser, state = small.ivae(), pyro.optim.Adam({"lr": 0.01}), torch.load(tmp_path / "state.pt")
    resumed.module.load_state_dict(state["module"])
    optimiser.set_state(state["optimiser"])
    train(resumed, optimiser, range(3, 6))
    assert torch.equal(flat_weights(resumed.module), flat_weights(unbroken.module))


@pytest.mark.parametrize("build", FLOWS)
@pytest.mark.parametrize("library", [pyro.distributions, torch.distributions])
def test_a_flow_is_a_transform_of_pyro_and_torch(build, library):
    case = randomised(build())
    flow, items = case.module, case.items[:3]
    size = items[0].numel()
    base = library.Independent(library.Normal(torch.zeros(size), 1.0), 1)
    law = library.TransformedDistribution(base, [flow.transform()])
    assert law.event_shape == items.shape[1:]
    torch.testing.assert_close(law.log_prob(items), base.log_prob(flow.encode(items)))
    with seeded(0):
        drawn = law.sample((2, 3))
    with seeded(0):
        torch.testing.assert_close(flow.transform().inv(drawn), base.sample((2, 3)), atol=1e-3, rtol=0)


def test_a_prior_and_a_flow_make_a_site_of_ones_own_model():
    case = randomised(small.paper_flow())
    flow, (x, views, _) = case.module, case.batch(3)

    def model():
        pyro.sample("view", pyro.distributions.TransformedDistribution(flow.prior(x), [flow.transform()]), obs=views)

    expected = flow.prior(x).log_prob(flow.encode(views)).sum()
    torch.testing.assert_close(poutine.trace(model).get_trace().log_prob_sum(), expected)


@pytest.mark.parametrize(
    ("data", "settings", "module_class"),
    [
        (strokes(40), {"model": "vae"}, nn.IVAE),
        (vectors(), {"model": "vae"}, nn.IVAE),
        (strokes(40), {"model": "beta-tcvae"}, nn.BetaTCVAE),
        (strokes(40), {"model": "flow"}, nn.Flow),
        (strokes(40), {"preset": "paper", "latents": None}, nn.PaperFlow),
        (strokes(40), {"model": "equivariant", "latents": 8}, nn.EquivariantVAE),
        (strokes(40), {"model": "shape", "latents": 14}, nn.ShapeVAE),
    ],
)
def test_a_saved_run_hands_out_a_copy_of_its_module(data, settings, module_class, tmp_path):
    run = ivae_da.load(fit(data, steps=2, **settings).save(tmp_path / "run"))
    module, x = run.pyro_module(), run.prepare(data)[:4]
    raw = torch.from_numpy(run.encode(data, raw=True)[:4])
    assert type(module) is module_class
    torch.testing.assert_close(module.encode(x), raw, atol=1e-4, rtol=1e-4)
    assert Predictive(module.model, num_samples=3)(x)["view"].shape == (3, *x.shape)

    torch.nn.utils.vector_to_parameters(torch.zeros_like(flat_weights(module)), module.parameters())
    assert torch.equal(torch.from_numpy(run.encode(data, raw=True)[:4]), raw)


def test_the_features_model_has_no_pyro_module():
    run = ivae_da.fit(specimens(40), model="features", backbone="pixels", quiet=True)
    with pytest.raises(UserError, match="no Pyro model"):
        run.pyro_module()
