"""The scores of a comparison, its table, and the command that can be stopped and started again."""

import csv
import shutil
import signal

import numpy as np
import pandas as pd
import pytest

import ivae_da
from experiments import ablations
from ivae_da.augment import alternatives
from ivae_da.cli import main
from ivae_da.cli.flags import varied_settings
from ivae_da.comparison import judge
from ivae_da.comparison.scores import Coder, Scorer
from ivae_da.comparison.table import Row, Table
from ivae_da.identify import image_factors
from ivae_da.identify.factors import STYLE
from ivae_da.training.trainer import Trainer
from tests.helpers import TINY_FLAGS, fit, strokes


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


def test_the_table_gives_means_and_deviations_in_three_forms_and_text_stays_text(tmp_path):
    ranks = {"tangent rank": 5, "full rank": 8}
    ours = Row("vae", "iVAE", {"policy": "shear_x=5|none"}, [{"MIG": 0.2, **ranks}, {"MIG": 0.4, **ranks}])
    table = Table([ours, Row("pca", "PCA", {}, [{"error over PCA's": 1, "MIG": 0.1}])], "On 50% of =data.")
    assert table.markdown().splitlines()[:4:2] == [
        "| Model | policy | tangent rank ↑ | MIG ↑ | error over PCA's ↓ |",
        r"| iVAE | shear_x=5\|none | 5 / 8 | 0.300 ± 0.141 | - |",
    ]
    assert r"iVAE & shear\_x=5\textbar{}none & 5 / 8 & 0.300 $\pm$ 0.141 & - \\" in table.latex()
    assert r"\caption{On 50\% of =data." in table.latex()
    table.save(tmp_path)
    ours, pca = csv.DictReader((tmp_path / "table.csv").read_text().splitlines())
    assert float(ours["MIG std"]) == pytest.approx(0.02**0.5)
    assert (pca["MIG std"], pca["seeds"], pca["policy"]) == ("", "1", "")


def test_a_sweep_trains_every_combination_once_and_its_runs_give_the_same_table(tmp_path, cli, monkeypatch):
    data = strokes(1100)["x"]
    np.savez(tmp_path / "x.npz", x=data, z=np.column_stack([data.mean((1, 2)), data[:, 0].mean(1)]))
    out = tmp_path / "out"
    words = [
        "compare",
        "--data",
        tmp_path / "x.npz",
        "--out",
        out,
        "--steps",
        6,
        "--seeds",
        2,
        "--kinds",
        1,
        *TINY_FLAGS,
    ]
    words += ["--vary", "policy", "rotation", "rotate=9,zoom=0.2", "--vary"]
    cli(*words, "family=gaussian")
    first_weights = {path: path.stat().st_mtime_ns for path in out.glob("*/weights.safetensors")}
    printed = cli(*words, "family=gaussian,laplace")
    assert {path: path.stat().st_mtime_ns for path in first_weights} == first_weights

    table = pd.read_csv(out / "table.csv")
    assert table.name.tolist() == ["iVAE"] * 4 + ["iVAE, untrained"]
    assert table["steps mean"].tolist() == [6, 6, 6, 6, 0]
    assert table["full rank mean"].tolist() == [6, 3, 6, 3, 6]  # a Laplace prior has one statistic for each latent
    runs = [ivae_da.load(path.parent) for path in sorted(out.glob("*/config.json"))]
    asked = [(policy, family, seed) for policy, family in zip(table.policy[:4], table.family) for seed in (0, 1)]
    assert sorted(tuple(run.settings[name] for name in ("policy", "family", "seed")) for run in runs) == sorted(asked)
    of_row = [run for run in runs if (run.settings["policy"], run.settings["family"]) == ("rotation", "laplace")]
    assert table["ELBO mean"][1] == pytest.approx(np.mean([run.log_likelihood(split="test") for run in of_row]))
    assert "| MCC between seeds ↑ | MCC with truth ↑ | MIG ↑ | DCI ↑ | FactorVAE score ↑ |" in printed
    assert {"grids.png", "grids.pdf", "grids.gif"} <= {path.name for path in out.iterdir()}

    monkeypatch.setattr(Trainer, "advance", None)
    cli("compare", *(run.folder.path for run in runs), "--out", tmp_path / "again")
    again = pd.read_csv(tmp_path / "again" / "table.csv")
    in_order = [
        frame[:4].sort_values(["policy", "family"], ignore_index=True)[table.columns] for frame in (table, again)
    ]
    pd.testing.assert_frame_equal(*in_order)


def test_jobs_give_the_same_table_and_every_grid_starts_from_the_same_image(strokes_file, tmp_path):
    asked = {"models": ["flow", "pca"], "vary": {"noise": [0, 0.1]}, "seeds": 1, "steps": 3, "latents": 3, "width": 16}
    ivae_da.compare(strokes_file, out=tmp_path / "1", quiet=True, **asked)
    shutil.copytree(tmp_path / "1", tmp_path / "2", ignore=shutil.ignore_patterns("flow-*"))  # which keeps the judge
    one, two = (ivae_da.compare(strokes_file, out=tmp_path / f"{jobs}", jobs=jobs, **asked) for jobs in (1, 2))
    pd.testing.assert_frame_equal(one.frame(), two.frame(), rtol=1e-3)
    assert [row.varied for row in two.rows[:3]] == [{"noise": 0}, {"noise": 0.1}, {}]
    data = ivae_da.load_data(strokes_file)
    for row in two.rows[:2]:  # a flow draws its starting image exactly
        np.testing.assert_allclose(row.grid.tiles[0, 4], data.items(data.pick("test", 1))[0], atol=2e-3)


def test_a_run_that_diverges_is_told_in_the_table_and_the_others_go_on(strokes_file, tmp_path):
    vary = {"learning_rate": [1e9, 1e-3]}
    table = ivae_da.compare(strokes_file, out=tmp_path, vary=vary, seeds=1, steps=60, latents=3, width=16, noise=1e-6)
    assert [row.name for row in table.rows[:2]] == ["iVAE (1 of 1 diverged)", "iVAE"]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--vary policy=rotate=5,zoom=0.2", "a word of its own"),
        ("--vary latents=2,many", "must be a whole number"),
        ("--vary colour=a,b", "unknown setting 'colour'"),
        ("--vary noise=0.1,0", "vae --noise 0.0: in a VAE"),
        ("--vary width=8,16 --width 8", "both given and varied"),
        ("--vary beta=1,2 --models vae", "--beta does not apply to vae"),
        ("--vary seed=1,2", "--seeds"),
        ("--vary steps=1,2 --minutes 1", "steps or minutes"),
        ("a-run", "--data does not apply to runs that exist"),
    ],
)
def test_a_sweep_that_cannot_work_is_refused_before_anything_is_written(
    words, message, strokes_file, tmp_path, refused
):
    assert message in refused("compare", *words.split(), "--data", strokes_file, "--out", tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_varied_values_have_their_settings_types_and_the_seven_types_have_names():
    flags = [["weight-decay=0,1e-2"], ["amp=true,False"], ["policy", "affine,thickness=1", "none"]]
    assert varied_settings(flags) == {"weight_decay": [0, 0.01], "amp": [True, False], "policy": flags[2][1:]}
    assert alternatives("translation+scaling|rotation,noise=1e+0") == [
        "translate=0.1,zoom=0.8:1.25",
        "rotate=0:5,noise=1e+0",
    ]
    assert len(set(alternatives("paper"))) == 7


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
        "equivariant, untrained",
        "beta-vae, untrained",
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
