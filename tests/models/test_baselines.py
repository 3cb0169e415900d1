"""The beta-VAE and the beta-TCVAE."""

import pytest
import torch

from ivae_da import UserError
from ivae_da.models.base import Batch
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
    assert once > 0
    assert terms("beta-tcvae", 5) == pytest.approx({**plain, "total_correlation": 4 * once})


@BASELINES
def test_a_baseline_learns_without_views_and_is_checked(model):
    run = fit(strokes(300), model=model, steps=300, width=64)
    settings = run.settings
    assert (settings["policy"], settings["axes"]) == ("none", "raw")
    assert settings["beta"] == {"beta-vae": 4, "beta-tcvae": 6}[model]
    assert error_ratio(run) < 0.6
    assert "ignores x" in run.check()["jacobian"].note
    assert fit(vectors()["x"], model=model).encode().shape == (200, 3)


@pytest.mark.parametrize("settings", [{"model": "vae", "beta": 2}, {"model": "beta-vae", "condition": "label"}])
def test_another_models_setting_is_refused(settings):
    with pytest.raises(UserError, match="has no setting"):
        fit(strokes(40), **settings)
