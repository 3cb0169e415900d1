"""The check of any model's latents, on codes whose faults are known."""

import json

import numpy as np
import pandas as pd
import pytest

import ivae_da
from ivae_da import identify
from tests.helpers import fit, strokes

RANDOM = np.random.default_rng(0)
SOURCES = RANDOM.uniform(-1, 1, (1200, 4))
FACTORS = pd.DataFrame(SOURCES, columns=["size", "angle", "x", "y"])
TURNED = SOURCES @ np.array([[1, 0, 0, 0], [0, 1, 0, 0], [0, 0, 1, 1], [0, 0, 1, -1]])  # mixes the last two


def statuses(check):
    return [latent.status for latent in check.latents]


def test_latents_that_differ_only_in_order_sign_and_scale_reproduce_and_keep_the_factors_names():
    check = ivae_da.check_latents(SOURCES, -3 * SOURCES[:, ::-1] + 1, factors=FACTORS)
    assert statuses(check) == ["reproduces"] * 4
    assert check["against_1.strong"].value == pytest.approx(1)
    assert check["against_1.strong"].mixed < 0.9
    assert check["against_1.relation.z"].value == pytest.approx(1)
    assert check["mig"].value == identify.mig(*[SOURCES[np.random.default_rng(0).permutation(1200)]] * 2)
    assert check["mig"].verdict == "above mixed"
    assert {match.factor: match.latent for match in check.factors} == {"size": 0, "angle": 1, "x": 2, "y": 3}
    (_, against_truth, _) = check.figures()["correlations"].axes
    assert [label.get_text() for label in against_truth.get_xticklabels()] == list(FACTORS)


def test_a_rotation_of_two_latents_mixes_those_and_keeps_the_linear_relation():
    unused = 1e-3 * RANDOM.normal(size=(1200, 1))
    check = ivae_da.check_latents(np.hstack([SOURCES, unused]), TURNED)
    assert statuses(check) == ["reproduces", "reproduces", "mixes", "mixes", "inactive"]
    assert check.latents[2].mixes_with == [3]
    low, high = check["against_1.strong"].interval
    assert low < (2 + 2 * 0.5**0.5) / 4 < high
    assert check["against_1.weak"].value == pytest.approx(1)
    assert check["against_1.relation.z"].value == pytest.approx(1)


def test_unrelated_latents_score_nothing_and_a_narrow_true_one_still_counts():
    check = ivae_da.check_latents(SOURCES, RANDOM.normal(size=(1200, 4)))
    assert abs(check["against_1.strong"].value) < 0.1
    assert statuses(check) == ["mixes"] * 4
    alone = ivae_da.check_latents(SOURCES * [1000, 1, 1, 1], factors=SOURCES)
    assert statuses(alone) == ["untested"] * 4
    assert alone["truth.strong"].value == pytest.approx(1)


def test_the_command_reads_files_as_people_save_them(tmp_path, cli):
    np.save(tmp_path / "a.npy", SOURCES.astype(np.float32))
    pd.DataFrame(TURNED, columns=list("abcd")).to_csv(tmp_path / "b.csv")  # with the index that pandas writes
    table = FACTORS.assign(y=np.where(FACTORS.y > 0, "low", "high"), file=[f"{i}.png" for i in range(1200)], colour=1)
    table.to_csv(tmp_path / "true.csv", sep=";", decimal=",", index=False)
    words = ["check", "--latents", tmp_path / "a.npy", tmp_path / "b.csv", "--factors", tmp_path / "true.csv"]
    result = json.loads(cli(*words, "--json"))
    assert [latent["status"] for latent in result["latents"]] == ["reproduces", "reproduces", "mixes", "mixes"]
    assert {match["factor"]: match["latent"] for match in result["factors"]} == {"size": 0, "angle": 1, "x": 2, "y": 3}
    assert "mixes with 4" in cli(*words)


def test_tables_that_name_their_items_are_matched_by_those_names(tmp_path, refused):
    named = FACTORS.assign(file=[f"{i}.png" for i in range(1200)])
    named.to_csv(tmp_path / "a.csv", index=False)
    named.sample(frac=1, random_state=0).to_csv(tmp_path / "shuffled.csv", index=False)
    named.assign(file="other" + named.file).to_csv(tmp_path / "other.csv", index=False)
    check = ivae_da.check_latents(tmp_path / "a.csv", tmp_path / "shuffled.csv", factors=tmp_path / "shuffled.csv")
    assert [latent.name for latent in check.latents] == list(FACTORS)
    assert check["against_1.strong"].value == pytest.approx(1)
    assert check["truth.strong"].value == pytest.approx(1)
    assert "different items" in refused("check", "--latents", tmp_path / "a.csv", tmp_path / "other.csv")


def test_a_runs_check_takes_a_factor_of_words(tmp_path):
    run = fit(strokes(300), model="vae", steps=300, width=64)
    pd.DataFrame({"side": np.where(run.encode()[:, 0] > 0, "high", "low")}).to_csv(tmp_path / "f.csv", index=False)
    assert run.check(factors=tmp_path / "f.csv")["measured.side"].verdict == "latent 1"


def test_bad_input_is_refused_with_its_cause(tmp_path, refused, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("a.npy", SOURCES)
    np.save("short.npy", SOURCES[:100])
    np.save("nan.npy", SOURCES * np.nan)
    FACTORS.mask(FACTORS > 0.99).to_csv("gaps.csv", index=False)
    assert "short.npy has 100" in refused("check", "--latents", "a.npy", "short.npy")
    assert "nan.npy: give an array of finite" in refused("check", "--latents", "a.npy", "nan.npy")
    FACTORS.astype(object).mask(FACTORS > 0.99, "#DIV/0!").to_csv("errors.csv", index=False)
    assert "but also '#DIV/0!'" in refused("check", "--latents", "a.npy", "--factors", "errors.csv")
    assert "size must have one finite value" in refused("check", "--latents", "a.npy", "--factors", "gaps.csv")
    assert "something to check the latents against" in refused("check", "--latents", "a.npy")
    assert "--repeat does not apply" in refused("check", "--latents", "a.npy", "a.npy", "--repeat")
    assert "either a run" in refused("check")
