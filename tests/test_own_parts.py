"""The custom model, prior and loss that the manual shows work with no other change to the package."""

import re
import sys
from pathlib import Path
from types import ModuleType

import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn

import ivae_da
from ivae_da import UserError, settings
from ivae_da.identify import accuracy
from ivae_da.nn.families import Gaussian
from tests.helpers import fit, logged_steps, strokes, vectors
from tests.projects import write_wells

DOCS = Path(__file__).parents[1] / "docs"


def examples(page):
    """Return the code of each Python block on a page of the manual."""
    return re.findall(r"```python\n(.*?)```", (DOCS / page).read_text(), re.S)


@pytest.fixture
def linear(monkeypatch):
    """Add the model of extending.md to the package for one test, as the page tells its reader to."""
    code, line = examples("extending.md")
    module = ModuleType("ivae_da.models.linear")
    exec(code, vars(module))
    monkeypatch.setitem(sys.modules, module.__name__, module)
    for name, entry in eval(f"{{{line}}}", vars(settings)).items():
        monkeypatch.setitem(settings.MODELS, name, entry)


def test_a_model_with_no_decoder_goes_through_the_commands(linear, tmp_path, monkeypatch, cli, refused):
    write_wells(tmp_path)
    monkeypatch.chdir(tmp_path)
    data = ["--data", "cells", "--metadata", "cells.csv", "--groups", "well"]
    printed = cli("train", "--model", "linear", *data, "--latents", 3, "--steps", 100, "--out", "run")
    assert "spectrum.png" in printed
    assert "sheet" in printed
    assert "error" not in printed
    assert {"train/pairs", "train/spread", "latents/spectrum"} <= logged_steps(Path("run")).keys()
    cli("encode", "run", "--out", "z.csv")
    assert "2 kinds" in cli("kinds", "run", "--count", 2)
    assert "100% against 0%" in cli("contrast", "run", "--by", "treatment", "--out", "found")
    assert "of 48 images" in cli("outliers", "run", "--out", "bad.csv")
    cli("map", "run", "--out", "map.png")
    checked = cli("check", "run", "--repeat")
    assert "The fit redraws nothing" in checked
    assert "Between halves" in checked
    assert "Reconstruction" not in checked
    assert "Theorem" not in checked
    page = Path(cli("report", "run").strip()).read_text()
    for section in ("kinds", "contrast", "map", "outliers", "latent-3", "checks"):
        assert f'id="{section}"' in page
    assert "A linear encoder" in page
    assert 'id="reconstructions"' not in page
    assert "shows real items" in page
    assert "a linear encoder of" in cli("methods", "run")
    assert "spectrum.csv" in cli("figures", "run")
    assert cli("examples", "run").split() == [str(Path("run/figures/examples.png"))]

    copy = ivae_da.load(ivae_da.load("run").save("copy"))
    np.testing.assert_allclose(copy.encode(), pd.read_csv("z.csv")[copy.names], rtol=1e-6)
    assert len(copy.kind_names) == 2
    assert copy.last_check["repeat.shared"].verdict == "disjoint"
    for command in (["reconstruct", "run", "--out", "x.npy"], ["interpolate", "run", 0, 1]):
        assert "no decoder" in refused(*command)
    assert "no prior" in refused("sample", "run", "--image", "cells/w00_00.png")
    assert "has none" in refused("train", "--model", "linear", *data, "--axes", "principal", "--out", "other")


def test_a_model_with_no_decoder_learns_and_is_judged_by_its_views(linear):
    data = strokes(300)
    run = fit(data, model="linear", latents=2, steps=300, policy="translate=0.05")
    assert run.informative.all()
    assert run.check().summary.trained == "yes"
    assert accuracy(run.kinds(count=2), data["y"]) > 0.95
    noise = np.random.default_rng(0).random((300, 12, 12))
    assert fit(noise, model="linear", steps=50, policy="translate=0.3").check().summary.trained == "no"


@pytest.fixture(scope="module")
def manual():
    """Run the examples of own.md with small settings. Return the names that they leave, and each one's run."""
    names = {}
    imports, *blocks = examples("own.md")
    exec(imports, names)
    runs = {}
    for part, code in zip(("lambda", "family", "loss"), blocks, strict=True):
        exec(code.replace("steps=200", "steps=60, width=32, batch_size=32, quiet=True"), names)
        runs[part] = names["run"]
    return names, runs


def test_the_manuals_lambda_is_the_runs_prior_and_is_saved(manual, tmp_path):
    names, runs = manual
    run = runs["lambda"]
    x = run.prepare(names["data"].x[:5])
    torch.testing.assert_close(run.prior(x).mean, names["linear"](x)[:, :8])
    folder = run.save(tmp_path / "run")
    with pytest.raises(UserError, match="your own prior"):
        ivae_da.load(folder)
    again = ivae_da.load(folder, prior=nn.Sequential(nn.Flatten(), nn.Linear(784, 16)))
    torch.testing.assert_close(again.prior.natural_parameters(x), run.prior.natural_parameters(x))


def test_the_manuals_family_has_the_exponential_form_and_is_checked(manual):
    names, runs = manual
    run = runs["family"]
    prior = run.prior
    x = run.prepare(names["data"].x[:2])
    z = torch.randn(9, 1, 8)
    remainder = prior(x).log_prob(z) - (prior.natural_parameters(x) * prior.statistics(z)).sum((2, 3))
    assert (remainder[:, 0] - remainder[:, 1]).std() < 1e-4  # log Q(z) cancels, and log Z does not depend on z
    assert run.last_check["variability"].needed == 8


def test_the_manuals_loss_makes_the_latents_smaller(manual):
    names, runs = manual
    run = runs["loss"]
    plain = ivae_da.fit(names["data"], latents=8, steps=60, width=32, batch_size=32, quiet=True)
    assert abs(run.encode(raw=True)).mean() < 0.8 * abs(plain.encode(raw=True)).mean()


def test_a_familys_fisher_metric_from_draws_is_near_the_closed_form():
    loc = torch.full((400, 1), 0.5).double()
    scale = torch.full((400, 1), 1.5).double()
    drawn = ivae_da.Family.fisher_root(Gaussian(), loc, scale)
    exact = Gaussian().fisher_root(loc, scale)
    torch.testing.assert_close((drawn.mT @ drawn).mean(0), (exact.mT @ exact).mean(0), rtol=0.03, atol=0)


@pytest.mark.parametrize("model", ["vae", "flow"])
def test_own_parts_resume_and_repeat(model, tmp_path, no_figures):
    def parts():
        torch.manual_seed(0)
        return {
            "prior": (Gaussian(), nn.Embedding(3, 6)),
            "loss": lambda model, batch: model.encode(batch.views[:, 0]).var(),
        }

    data = vectors()
    out = tmp_path / "run"
    run = fit(data, model=model, condition="label", out=out, **parts())
    assert run.settings["axes"] == "raw"
    assert "train/own" in logged_steps(out)
    assert "our own prior and loss" in run.methods()
    assert run.check(repeat=True).disjoint
    with pytest.raises(UserError, match="your own loss"):
        ivae_da.fit(data, out=out, resume=True, steps=20, prior=parts()["prior"])
    assert ivae_da.fit(data, out=out, resume=True, steps=20, quiet=True, **parts()).outcome.steps == 20


@pytest.mark.parametrize(
    ("parts", "message"),
    [
        ({"prior": nn.Flatten()}, "the prior must map items of shape"),
        ({"prior": len}, "a torch module"),
        ({"prior": Gaussian(), "model": "beta-vae"}, "no place for a prior"),
        ({"prior": Gaussian(), "family": "laplace"}, "takes the place of --family"),
        ({"prior": nn.Flatten(), "condition": "none"}, "needs --condition"),
        ({"loss": lambda model, batch: batch.views}, "one number"),
        ({"loss": lambda model, batch: {"divergence": batch.views.sum()}}, "nor those of the model's terms"),
    ],
)
def test_faulty_parts_are_refused_before_a_folder_is_made(parts, message, tmp_path):
    with pytest.raises(UserError, match=message):
        fit(strokes(40), out=tmp_path / "run", **parts)
    assert not (tmp_path / "run").exists()
