"""The ranks, the mutual information and the comparisons of a check, against known answers."""

import json
import math

import numpy as np
import pytest
import torch

import ivae_da
from experiments.pairs import synthetic_pairs
from ivae_da.checks.information import mutual_information
from ivae_da.identify import mcc
from ivae_da.models.axes import fit_axes
from ivae_da.models.ranks import measure_ranks
from tests.helpers import TINY, build, strokes


@pytest.fixture(scope="module")
def square():
    """Pairs with as many latents as values, and a run on them."""
    arrays = {name: values[:4000] for name, values in synthetic_pairs(2, 2, seed=0).items()}
    arrays["z"] = arrays["z"][:, None]  # they are those of the views
    return arrays, ivae_da.fit(arrays, steps=1200, batch_size=256, quiet=True)


def test_the_square_case_fails_condition_iii_and_is_still_recovered(square):
    check = square[1].check()
    assert (check["jacobian"].verdict, check["jacobian"].value) == ("fails", 2)
    assert "lambda has 4 values and x only 2" in check["jacobian"].note
    assert check["variability"].verdict == "not contradicted"
    assert "sufficient and not necessary" in check.conclusion
    assert check["truth.strong"].value > max(0.95, check["truth.strong"].pca)
    assert "identifiable" not in str(check)


def test_shuffled_pairs_fail_whatever_rank_the_network_has(square):
    arrays, run = square
    assert run.check()["dependence"].verdict == "not contradicted"
    shuffled = {**arrays, "x": np.random.default_rng(0).permutation(arrays["x"])}
    check = ivae_da.fit(shuffled, steps=100, quiet=True).check()
    assert check["dependence"].verdict == "fails"
    assert "no theorem applies" in check.conclusion


def test_own_measurements_name_latents_in_the_titles(square, tmp_path):
    arrays, run = square
    z = run.encode()
    rows = [f"{-value:.5f};{i % 7}\n" for i, value in enumerate(z[:, 1])]
    (tmp_path / "table.csv").write_text("age;luck\n" + "".join(rows).replace(".", ","))  # with decimal commas
    assert run.check(factors=tmp_path / "table.csv")["measured.luck"].verdict == "unrelated"
    assert run.traverse().titles == ["Latent 1", "Latent 2 (found): age (r = -1.00)"]
    with pytest.raises(ivae_da.UserError, match="4000 rows"):
        run.check(factors={"age": arrays["x"][:9, 0]})


@pytest.mark.parametrize(
    ("settings", "verdicts", "words"),
    [
        ({"condition": "none"}, ["fails", "fails"], "ignores x"),
        ({"condition": "label"}, ["cannot be tested", "fails"], "labels, and there are 2"),
        ({"family": "gaussian-mean"}, None, "only up to a linear map"),
    ],
)
def test_priors_that_cannot_identify_are_called_out(settings, verdicts, words):
    check = ivae_da.fit(strokes(100), quiet=True, **TINY, **settings).check()
    if verdicts is not None:
        assert [check["jacobian"].verdict, check["variability"].verdict] == verdicts
    assert words in " ".join(str(check).split())


@pytest.mark.parametrize("scale", [0.0, 1e-5])
def test_a_constant_or_nearly_constant_lambda_fails(scale):
    model, pairs = build(strokes(200), latents=3)
    checked = torch.arange(3)
    assert measure_ranks(model, pairs, checked).variability.effective == 6
    list(model.prior.parameters())[-2].data.mul_(scale)
    ranks = measure_ranks(model, pairs, checked)
    assert (ranks.tangent.effective, ranks.variability.effective) == (0, 0)


def test_a_trained_32_latent_prior_on_a_surface_fails():
    random = np.random.default_rng(0)
    x = np.sin(random.random((1500, 2)) @ random.normal(size=(2, 80)))
    check = ivae_da.fit(
        x, latents=32, policy="noise=0.02", scaling="standardise", steps=200, batch_size=64, quiet=True
    ).check()
    assert (check["tangent"].verdict, check["tangent"].value) == ("fails", 2)
    # The rank is the surface's whatever the weights, so show that these weights were trained.
    assert check["reconstruction"].value < 0.1 * check["reconstruction"].untrained
    assert check["dependence"].value > 0.9


def test_likelihood_axes_undo_a_linear_mixture_of_labelled_sources():
    random = np.random.default_rng(0)
    labels = np.arange(6000) % 12
    z = random.normal(size=(6000, 3)) * random.uniform(0.3, 3, (12, 3))[labels]
    model, pairs = build({"x": z @ random.normal(size=(3, 3)), "y": labels}, model="flow", condition="label", steps=600)
    assert mcc(model.embed(pairs.data.x), z).strong < 0.9
    fit_axes(model, pairs, model.settings)
    assert mcc(model.embed(pairs.data.x), z).strong > 0.995


def test_mutual_information_has_its_closed_form():
    labels = np.arange(1000) % 4
    x = np.random.default_rng(0).normal(size=(1000, 2)) + 50 * labels[:, None] * [1, 0]
    model, pairs = build({"x": x, "y": labels}, model="flow", condition="label", scaling="none", axes="raw")
    z = model.embed(pairs.data.x)
    model.prior.network.rows.data[:, :2] = z.view(-1, 4, 2).mean(0)
    information = mutual_information(model, pairs.data.y, pairs.data.x, [0, 1])
    assert sorted(information) == pytest.approx([0, math.log(4)], abs=0.01)


def test_check_compares_runs_with_baselines_and_keeps_its_results(trained, strokes_file, tmp_path, cli):
    ivae_da.fit(strokes_file, seed=1, part="2/2", quiet=True, **TINY).save(tmp_path / "other")
    run = ivae_da.load(trained).save(tmp_path / "run")
    result = json.loads(cli("check", run, "--against", run, tmp_path / "other", "--json"))
    lines = {line["key"]: line for line in result["lines"]}
    assert lines["against_1.strong"]["value"] == pytest.approx(1)
    assert lines["against_2.strong"]["value"] < 0.99
    assert lines["reconstruction"]["value"] < lines["reconstruction"]["untrained"]
    for baseline in ("pca", "untrained"):
        assert 0 < lines["factor.slant"][baseline] < 1
        assert lines["against_2.relation.z^2"][baseline] is not None
    assert lines["against_1.strong"]["pca"] == pytest.approx(1)
    assert "augmentation.zoom" in lines
    assert ivae_da.load(run).last_check.to_dict() == result
    assert {path.name for path in (run / "figures").iterdir()} == {"singular-values.png", "correlations.png"}
