"""What can be done with a trained run."""

import json
import math
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

import ivae_da
from ivae_da.figures import examples
from tests.helpers import fit, strokes, vectors, write_pictures

X = strokes(60, seed=1)["x"]
CASES = {  # data and settings
    "vae": (strokes(60), {}),
    "flow": (strokes(60), {"model": "flow"}),
    "equivariant": (strokes(60), {"model": "equivariant", "latents": 8}),
    "compass": (strokes(60), {"model": "equivariant", "policy": "rotate=180,translate=0.1", "latents": 5}),
    "shape": (strokes(60), {"model": "shape", "latents": 14}),
    "vectors": (vectors(), {}),
}


@pytest.fixture(scope="module", params=CASES)
def any_run(request):
    data, settings = CASES[request.param]
    return fit(data, **{"steps": 30, **settings})


def test_an_items_results_do_not_depend_on_what_is_read_with_it(any_run):
    data = any_run.read()
    for method in (any_run.reconstruct, any_run.log_likelihood, any_run.uncertainty):
        np.testing.assert_allclose(method(data.only(torch.tensor([3]))), method()[3:4], rtol=2e-3, atol=1e-3)
    assert any_run.uncertainty().shape == any_run.encode().shape
    way = any_run.interpolate(data.x[0], data.x[1], 5)
    np.testing.assert_allclose(way[[0, -1]], any_run.decode(any_run.encode()[:2]), atol=2e-3, rtol=1e-4)


def test_the_module_is_encode_with_its_true_gradient(any_run):
    module, items = any_run.module().train(), any_run.read().items(slice(4))
    np.testing.assert_allclose(module(items).detach(), any_run.encode()[:4], atol=1e-4, rtol=1e-4)
    module, items = module.double(), items.double().requires_grad_()
    step = 1e-6 * torch.randn_like(items)
    (gradient,) = torch.autograd.grad(module(items).sum(), items)
    change = (module(items + step) - module(items - step)).sum().item() / 2
    assert float((gradient * step).sum()) == pytest.approx(change, rel=1e-3)
    assert any_run.encode().dtype == np.float32


def test_an_export_loads_without_the_package(tmp_path):
    exported = ["flow", "compass", "shape", "vectors"]  # the others have no layer that these lack
    for name in exported:
        data, settings = CASES[name]
        run = fit(data, **settings)
        run.export(tmp_path / f"{name}.pt2")
        torch.save((run.read().items(slice(5)), torch.from_numpy(run.encode()[:5])), tmp_path / f"{name}.pt")
    script = f"""
import sys, torch
sys.modules["ivae_da"] = sys.modules["pyro"] = None
for name in {exported}:
    module, (x, z) = torch.export.load(name + ".pt2").module(), torch.load(name + ".pt")
    for count in (1, 5):
        torch.testing.assert_close(module(x[:count]), z[:count], atol=1e-4, rtol=1e-4)
    assert module.to("meta")(x.to("meta")).is_meta, name  # nothing in it is tied to the CPU
"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)


@pytest.mark.parametrize("model", ["flow", "vae"])
def test_the_likelihood_is_a_density_in_the_datas_units(model):
    """A flow's integrates to 1, and a lower bound's to a little less."""
    x = np.random.default_rng(0).normal(size=(600, 2)) @ [[3, 0.1], [1, -0.2]] + [100, 0]
    noise = 0.3 if model == "vae" else None
    run = fit(x, model=model, condition="none", latents=2, steps=600, axes="principal", noise=noise)
    sides = np.linspace(80, 120, 150), np.linspace(-1.5, 1.5, 150)
    grid = np.stack(np.meshgrid(*sides), -1).reshape(-1, 2)
    mass = np.exp(run.log_likelihood(grid)).sum() * math.prod(side[1] - side[0] for side in sides)
    assert (0.99 if model == "flow" else 0.8) < mass < 1.01


def test_a_vaes_uncertainty_is_the_spread_of_its_posteriors_draws():
    run = fit(vectors(), steps=50)
    model = run.model
    draws = model.posterior(run.prepare(vectors()["x"][:1])).rsample((20_000,))[:, 0]
    np.testing.assert_allclose(run.uncertainty()[0], model.axes(draws).std(0).detach(), rtol=0.03)


def test_strangers_are_unlikely_and_explained_worst(trained, tmp_path, monkeypatch):
    run = ivae_da.load(trained)
    mixed = X.copy()
    mixed[[7, 30]] = np.roll(mixed[[7, 30]], 4, (1, 2))
    assert set(run.log_likelihood(mixed).argsort()[:2]) == {7, 30}

    drawn = {}  # each figure's rows and their names, by the first word of its title
    rows_figure = examples.rows_figure

    def recording(rows, names, title, *more):
        drawn[title.split()[0]] = rows, names
        return rows_figure(rows, names, title, *more)

    monkeypatch.setattr(examples, "rows_figure", recording)
    paths = run.draw_examples(tmp_path, mixed, latents=[1])
    assert [path.name for path in paths if path.exists()] == ["examples.png", "worst-explained.png"]
    _, worst_names = drawn["Worst"]
    assert {name.split()[1] for name in worst_names[:2]} == {"7", "30"}
    (along,), _ = drawn["Real"]
    expected = np.percentile(run.encode(mixed)[:, 1], examples.PERCENTILES, method="nearest")
    np.testing.assert_allclose(run.encode(along)[:, 1], expected, atol=1e-3)


def test_encode_adds_columns_which_decode_leaves_out(trained, tmp_path, cli):
    run = ivae_da.load(trained)
    cli("encode", trained, "--uncertainty", "--log-likelihood", "--split", "test", "--out", tmp_path / "z.csv")
    table = pd.read_csv(tmp_path / "z.csv")
    np.testing.assert_allclose(table.log_likelihood, run.log_likelihood(split="test"), rtol=1e-5)
    np.testing.assert_allclose(table.sd_z2, run.uncertainty(split="test")[:, 1], rtol=1e-5)
    cli("decode", trained, "--latents", tmp_path / "z.csv", "--out", tmp_path / "x.npy")
    np.testing.assert_allclose(np.load(tmp_path / "x.npy"), run.decode(run.encode(split="test")), atol=1e-5)
    with pytest.raises(ivae_da.UserError, match="leave out raw"):
        run.encode_columns(raw=True, uncertainty=True)


def test_reconstruct_interpolate_and_examples_write_what_the_calls_give(trained, tmp_path, cli, refused):
    run = ivae_da.load(trained)
    write_pictures(tmp_path, X[:1])
    for out in ("rebuilt.png", "rebuilt.npy"):
        cli("reconstruct", trained, "--out", tmp_path / out)
    assert np.array_equal(np.load(tmp_path / "rebuilt.npy"), run.reconstruct())
    for out in ("way.png", "way.npy"):
        cli("interpolate", trained, tmp_path / "00.png", 5, "--steps", 4, "--out", tmp_path / out)
    np.testing.assert_allclose(np.load(tmp_path / "way.npy"), run.interpolate(X[0], run.read().x[5], 4), atol=1e-5)
    for picture in ("rebuilt.png", "way.png"):
        assert (tmp_path / picture).read_bytes().startswith(b"\x89PNG")
    assert "rows 0 to 299" in refused("interpolate", trained, 0, 300)
    assert "input" in refused("interpolate", trained, tmp_path / "00.png", 5, "--out", tmp_path / "00.png")
    assert len(cli("examples", trained, "--out", tmp_path).split()) == 2


def test_results_draw_themselves_and_have_short_reprs(trained):
    run = ivae_da.load(trained)
    run.folder = None  # the fixture is shared
    traversal, check = run.traverse(2), run.check(factors={"<b>": np.arange(300)})
    assert traversal._repr_png_().startswith(b"\x89PNG")
    assert "&lt;b&gt;" in check._repr_html_()
    for result in (run, traversal, check, run.read()):
        assert len(repr(result)) < 100


def test_the_notebook_goes_from_a_folder_to_a_figure(tmp_path, monkeypatch, no_figures):
    examples = Path(__file__).parents[2] / "examples"
    cells = json.loads((examples / "folder-to-latents.ipynb").read_text())["cells"]
    code = "\n".join("".join(cell["source"]) for cell in cells if cell["cell_type"] == "code")
    monkeypatch.chdir(tmp_path)
    Path("make_cells.py").write_text((examples / "make_cells.py").read_text().replace("24, 80, 32", "24, 10, 16"))
    scope = {}
    exec(code.replace("STEPS = 1000", "STEPS = 10"), scope)
    assert scope["contrast"].p < 0.05
    assert (scope["folder"] / "figure" / "figure.pdf").exists()
    assert "Compared with control" in (scope["folder"] / "report.html").read_text()
