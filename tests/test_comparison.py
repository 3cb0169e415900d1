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
    score = Scorer(ivae_da.load_data(strokes(400)), tmp_path)
    first, crispness = score.items[score.labels == 0][0], score.items.square().sum() / score.items.sum()
    measured = np.column_stack([image_factors(score.items)[name] for name in STYLE])
    result = score(Coder(lambda _: measured, lambda z: first.expand(len(z), -1, -1, -1) / 2, 4))
    crisp = float(first.square().sum() / first.sum() / 2 / crispness)
    assert result.pop("error over PCA's") > 10 and 0.5 <= result.pop("kinds' accuracy") <= 1
    assert result == pytest.approx({"named factors": 1, "legible": 0.5, "crisp": crisp, "moves": 0}, abs=1e-5)
    assert score(Coder.pca(score.data, 4).with_our_axes(score.data, 0.1))["error over PCA's"] == pytest.approx(
        1, abs=1e-3
    )


def test_the_table_gives_means_and_deviations_in_three_forms():
    table = Table({"ours": [{"MIG": 0.2}, {"MIG": 0.4}], "pca": [{"MIG": 0.1, "SAP": 0.5}]})
    assert "| ours | 0.300 ± 0.141 | - |\n| pca | 0.100 | 0.500 |" in table.markdown()
    assert r"ours & 0.300 $\pm$ 0.141 & - \\" in table.latex() and "{lcc}" in table.latex()
    ours, pca = csv.DictReader(table.csv().splitlines())
    assert (float(ours["MIG std"]), pca["MIG std"], pca["seeds"]) == (pytest.approx(0.02**0.5), "", "1")


def test_a_comparison_is_stopped_and_goes_on(strokes_file, tmp_path, monkeypatch, cli, refused):
    words = ["compare", "--data", strokes_file, "--models", "equivariant,beta-vae,pca", "--seeds", 2, "--latents", 4]
    words += ["--policy", "translate=0.1", "--out", tmp_path / "out", "--minutes", 0.002]
    started, advance = [], Trainer.advance

    def watched(trainer):
        if trainer.step == 0:
            started.append((trainer.settings.model, trainer.settings.seed, trainer.settings.policy))
            if len(started) == 2:
                signal.raise_signal(signal.SIGINT)
        return advance(trainer)

    monkeypatch.setattr(Trainer, "advance", watched)
    assert main(list(map(str, words))) == 130
    assert cli(*words) == cli(*words)
    assert started == [
        (*run[:1], seed, run[1]) for seed in (0, 1) for run in (("equivariant", "translate=0.1"), ("beta-vae", "none"))
    ]
    rows = list(csv.DictReader((tmp_path / "out" / "table.csv").read_text().splitlines()))
    assert [row["model"] for row in rows] == [
        "equivariant",
        "beta-vae",
        "beta-vae, principal axes",
        "pca",
        "pca, principal axes",
    ]
    assert float(rows[0]["named factors std"]) > 0 and float(rows[3]["error over PCA's mean"]) == 1
    assert "differs in its minutes" in refused(*words[:-1], 1)
    assert "unknown model 'gan'" in refused(*words, "--models", "vae,gan")


@pytest.mark.parametrize("model", ["no-pairs", "shape"])
def test_the_ablation_lacks_the_pairs(model):
    trained = fit(strokes(40), model=model, latents=14, steps=5).model
    assert (trained.prior.log_scale[: trained.content] == -1).all() == isinstance(trained, ablations.WithoutPairs)
