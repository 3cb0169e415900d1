import math

import pyro
import pytest
import torch
from pyro.distributions import Normal, StudentT
from pyro.infer import TraceMeanField_ELBO

from ivae_da import UserError
from ivae_da.models.base import Batch
from ivae_da.models.custom import Custom
from ivae_da.models.vae import PyroModel, total_correlation, view_plates
from tests.helpers import build, error_ratio, fit, strokes, vectors

BASELINES = pytest.mark.parametrize("model", ["beta-vae", "beta-tcvae"])


def terms(name, beta):
    model, pairs = build(strokes(40), model=name, beta=beta, latents=3, width=8)
    torch.manual_seed(0)
    batch = Batch(*pairs.draw(torch.arange(8), 1, model.prepare), torch.randn(8, 1, 3))
    return {name: term.item() for name, term in model(batch).items()}


def test_beta_weighs_the_divergence_or_only_the_total_correlation():
    plain = terms("beta-vae", 1)
    assert terms("beta-vae", 4) == pytest.approx({**plain, "divergence": 4 * plain["divergence"]})
    assert terms("beta-tcvae", 1) == pytest.approx({**plain, "total_correlation": 0})
    once = terms("beta-tcvae", 2)["total_correlation"]
    assert once > 0 and terms("beta-tcvae", 5) == pytest.approx({**plain, "total_correlation": 4 * once})


@pytest.mark.parametrize("shared", [0.0, 1.0])
def test_the_total_correlation_has_the_gaussians_closed_form(shared):
    """Means that share a part give q(z) a correlation r, and a total correlation of -log(1 - r^2) / 2."""
    loc, scale = shared * torch.randn(3000, 1) + 0.5 * torch.randn(3000, 2), torch.full((3000, 2), 0.5)
    r = shared**2 / (shared**2 + 0.5)
    estimate = total_correlation(loc + scale * torch.randn(3000, 2), loc, scale).mean()
    assert float(estimate) == pytest.approx(-math.log(1 - r**2) / 2, abs=0.03)


def test_the_loss_sums_every_kind_of_pyro_site():
    class Many(PyroModel):
        def model(self, batch):
            offset = pyro.sample("global", StudentT(3.0))  # torch has no exact divergence for it
            with view_plates(batch):
                with pyro.poutine.scale(scale=2.5):
                    z = pyro.sample("z", Normal(0.0, 1.0))
                pyro.sample("a", Normal(z + offset, 1.0), obs=batch.views.T)
                pyro.factor("bonus", z.square())

        def guide(self, batch):
            pyro.sample("global", Normal(0.5, 0.1))
            with view_plates(batch), pyro.poutine.scale(scale=2.5):
                pyro.sample("z", Normal(batch.views.T, 0.3))

    like = build(strokes(40))[0]
    model, batch = Many(like.settings, like.preprocessing, [], Custom()), Batch(None, torch.randn(4, 2), {}, None)
    torch.manual_seed(1)
    found = model(batch)
    torch.manual_seed(1)
    expected = TraceMeanField_ELBO(max_plate_nesting=2).loss(model.model, model.guide, batch) / 8
    assert set(found) == {"global", "z", "a", "bonus"} and float(sum(found.values())) == pytest.approx(
        expected, rel=1e-5
    )


@BASELINES
def test_a_baseline_learns_without_views_and_is_checked(model):
    run = fit(strokes(300), model=model, steps=300, width=64)
    settings = run.settings
    assert (settings["policy"], settings["axes"], settings["beta"]) == ("none", "raw", 4 if model == "beta-vae" else 6)
    assert error_ratio(run) < 0.6
    assert "ignores x" in run.check()["jacobian"].note
    assert fit(vectors()["x"], model=model).encode().shape == (200, 3)


@pytest.mark.parametrize("settings", [{"model": "vae", "beta": 2}, {"model": "beta-vae", "condition": "label"}])
def test_another_models_setting_is_refused(settings):
    with pytest.raises(UserError, match="has no setting"):
        fit(strokes(40), **settings)
