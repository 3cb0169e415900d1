"""The scores of a comparison, its table, and the command that can be stopped and started again."""

import csv
import signal

import numpy as np
import pytest

import ivae_da
from experiments import ablations
from ivae_da.cli import main
from ivae_da.comparison import Table, judge
from ivae_da.comparison.scores import Coder, Scorer
from ivae_da.identify import image_factors
from ivae_da.identify.factors import STYLE
from ivae_da.training.trainer import Trainer
from tests.helpers import fit, strokes


@pytest.fixture(autouse=True)
def quick(monkeypatch, no_figures):
    monkeypatch.setattr(judge, "JUDGE_STEPS", 40)


def test_the_scores_have_their_known_values_for_codes_with_known_faults(tmp_path):
    """The code is the named factors themselves, and the decoder draws one item of class 0, half as bright."""
    scorer = Scorer(ivae_da.load_data(strokes(400)), tmp_path)
    factors = np.column_stack([image_factors(scorer.items)[name] for name in STYLE])
    picture = scorer.items[scorer.labels == 0][0] / 2
    scores = scorer(Coder(lambda _: factors, lambda z: picture.expand(len(z), -1, -1, -1), 4))

    crispness_of_data = scorer.items.square().sum() / scorer.items.sum()
    crisp = float(picture.square().sum() / picture.sum() / crispness_of_data)
    assert scores.pop("error over PCA's") > 10
    del scores["kinds' accuracy"]  # which has no known value for this code
    assert scores == pytest.approx({"named factors": 1, "legible": 0.5, "crisp": crisp, "moves": 0}, abs=1e-5)


def test_the_kinds_accuracy_tells_a_code_that_holds_the_classes_from_one_that_does_not(tmp_path):
    random = np.random.default_rng(0)
    labels = np.arange(1000) % 2
    vectors = random.normal(size=(1000, 4))
    vectors[:, 0] += 20 * labels
    scorer = Scorer(ivae_da.load_data({"x": vectors, "y": labels}), tmp_path)
    assert scorer(Coder(lambda items: items[:, :2], None, 2)) == {"kinds' accuracy": 1}
    assert scorer(Coder(lambda items: items[:, 2:], None, 2))["kinds' accuracy"] < 0.65


def test_our_axes_leave_the_error_of_pca_as_it_is(tmp_path):
    scorer = Scorer(ivae_da.load_data(strokes(400)["x"]), tmp_path)
    turned = Coder.pca(scorer.data, 4).with_our_axes(scorer.data, 0.1)
    assert scorer(turned)["error over PCA's"] == pytest.approx(1, abs=1e-3)


def test_the_table_gives_means_and_deviations_in_three_forms():
    table = Table({"ours": [{"MIG": 0.2}, {"MIG": 0.4}], "pca": [{"MIG": 0.1, "SAP": 0.5}]})
    assert "| ours | 0.300 ± 0.141 | - |\n| pca | 0.100 | 0.500 |" in table.markdown()
    assert r"ours & 0.300 $\pm$ 0.141 & - \\" in table.latex()
    assert "{lcc}" in table.latex()
    ours, pca = csv.DictReader(table.csv().splitlines())
    assert float(ours["MIG std"]) == pytest.approx(0.02**0.5)
    assert pca["MIG std"] == ""
    assert pca["seeds"] == "1"


def test_a_comparison_is_stopped_and_goes_on(strokes_file, tmp_path, monkeypatch, cli, refused):
    words = ["compare", "--data", strokes_file, "--models", "equivariant,beta-vae,pca", "--seeds", 2, "--latents", 4]
    words += ["--policy", "translate=0.1", "--out", tmp_path / "out", "--minutes", 0.002]
    started = []
    advance = Trainer.advance

    def interrupt_second_run(trainer):
        if trainer.step == 0:
            started.append((trainer.settings.model, trainer.settings.seed, trainer.settings.policy))
            if len(started) == 2:
                signal.raise_signal(signal.SIGINT)
        return advance(trainer)

    monkeypatch.setattr(Trainer, "advance", interrupt_second_run)
    assert main(list(map(str, words))) == 130
    assert cli(*words) == cli(*words)
    assert started == [
        ("equivariant", 0, "translate=0.1"),
        ("beta-vae", 0, "none"),
        ("equivariant", 1, "translate=0.1"),
        ("beta-vae", 1, "none"),
    ]
    rows = list(csv.DictReader((tmp_path / "out" / "table.csv").read_text().splitlines()))
    assert [row["model"] for row in rows] == [
        "equivariant",
        "beta-vae",
        "beta-vae, principal axes",
        "pca",
        "pca, principal axes",
    ]
    assert float(rows[0]["named factors std"]) > 0
    assert float(rows[3]["error over PCA's mean"]) == 1
    assert "differs in its minutes" in refused(*words[:-1], 1)
    assert "unknown model 'gan'" in refused(*words, "--models", "vae,gan")


@pytest.mark.parametrize("model", ["no-pairs", "shape"])
def test_the_ablation_lacks_the_pairs(model):
    trained = fit(strokes(40), model=model, latents=14, steps=5).model
    is_prior_untrained = (trained.prior.log_scale[: trained.module.content] == -1).all()
    assert is_prior_untrained == isinstance(trained, ablations.WithoutPairs)
