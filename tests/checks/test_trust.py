"""The statuses and the verdict on training, on runs whose truth is known."""

import json
import shlex
import shutil

import numpy as np
import pytest
import torch

import ivae_da
from experiments.calibration import planted
from experiments.pairs import fit_blind
from ivae_da.checks.agreement import grade
from ivae_da.checks.separation import coupling, pair_gains
from ivae_da.identify import intervals
from ivae_da.training import halves
from tests.helpers import TINY, fit, strokes

GOOD = {"steps": 300, "width": 64}


def statuses(check):
    return [latent.status for latent in check.latents]


@pytest.mark.parametrize(
    ("case", "identified"), [("intact", 5), ("shared spread", 0), ("constant spread", 0), ("two share a spread", 3)]
)
def test_only_latents_whose_spreads_differ_are_identified(case, identified):
    arrays = planted(case, seed=0)
    run = fit_blind(arrays, steps=600, batch_size=256)
    check = run.check(data={name: arrays[name] for name in "xa"})
    assert sorted(statuses(check)) == ["identified"] * identified + ["mixes"] * (5 - identified)
    mixed = check.with_status("mixes")
    for index in mixed:
        assert check.latents[index].mixes_with == [other for other in mixed if other != index]
    agreement = ivae_da.identify.mcc(run.encode(arrays["a"]), arrays["z"])
    assert (agreement.per_latent[check.with_status("identified")] > 0.95).all()


def test_the_gain_and_the_coupling_have_their_closed_forms():
    side = torch.randint(2, (200_000, 1)).double() * 2 - 1
    scales = 2.0 ** torch.cat([side, -side], 1)
    other = torch.tensor([1])
    residuals = scales * torch.randn_like(scales) * torch.tensor([3.0, 0.1])
    assert pair_gains(residuals, scales, 0, other).mean() == pytest.approx(np.log((4 + 1 / 4) / 2), abs=0.01)
    assert coupling(residuals, scales, side.repeat(1, 2), 0, other) < 0.02
    first, second = torch.randn_like(scales).T
    coupled = torch.stack([first, 0.6 * side[:, 0] * first + 0.8 * second], 1)
    assert coupling(coupled * scales, scales, side.repeat(1, 2), 0, other) == pytest.approx(0.6, abs=0.02)


def test_intervals_hold_the_truth_19_times_in_20():
    random = np.random.default_rng(0)
    held = []
    for _ in range(1500):
        x, noise = random.normal(size=(2, 80))
        y = 0.8 * x + 0.6 * noise
        found = [
            (0.8, intervals.of_correlation(np.corrcoef(x, y)[0, 1], 80)),
            (0.5, intervals.of_share((x > 0).mean(), 80)),
            (0.0, intervals.of_mean(y)),
            (0.8, intervals.of_ratio(x * y, x * x)),
            (0.64, intervals.of_fit(1 - np.square(y - 0.8 * x).mean() / y.var(), 80)),
        ]
        held.append([low <= truth <= high for truth, (low, high) in found])
    np.testing.assert_allclose(np.mean(held, 0), 0.95, atol=0.025)


@pytest.mark.parametrize("trained", ["vae"], indirect=True)
def test_repeating_trains_halves_once_and_keeps_them(trained, tmp_path, cli, monkeypatch, no_figures):
    folder = shutil.copytree(trained, tmp_path / "my run")
    before = json.loads(cli("check", folder, "--json"))
    assert before["summary"]["trained"] == "yes"
    assert "untested" in {latent["status"] for latent in before["latents"]}
    assert cli(*shlex.split(before["summary"]["advice"][0])[1:]).startswith("Did it train?\n  Yes.")
    first, second = (ivae_da.load(folder / "halves" / name) for name in "12")
    assert [half.settings["part"] for half in (first, second)] == ["1/2", "2/2"]

    monkeypatch.setattr("ivae_da.training.halves.train", None)
    (folder / "check.json").unlink()
    check = ivae_da.load(ivae_da.load(folder).save(tmp_path / "copy")).check()
    assert check["repeat.shared"].verdict == "disjoint"
    assert "untested" not in statuses(check)
    assert "reproduces" in statuses(check)
    for latent in check.latents:
        if latent.informative:
            assert (latent.reproduces >= 0.9) == (latent.status == "reproduces")
    for command in check.summary.advice:
        cli(*shlex.split(command)[1:])


def test_halves_side_by_side_equal_halves_in_turn(monkeypatch, capsys):
    data = strokes(100)
    in_turn, side_by_side = fit(data), fit(data)
    in_turn.check(repeat=True)
    monkeypatch.setattr(halves, "MIN_PARALLEL_STEPS", 1)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 2)
    side_by_side.check(repeat=True)
    assert "both halves" in capsys.readouterr().err
    for number in (1, 2):
        torch.testing.assert_close(*(run.halves[number].model.state_dict() for run in (in_turn, side_by_side)))


def test_only_a_run_on_disjoint_rows_counts():
    data = strokes(400)
    run, other = (fit(data, part=part, seed=seed, **GOOD) for seed, part in enumerate(["1/2", "2/2"]))
    assert run.check([run])["against_1.strong"].verdict == "the same run"
    assert "with itself" in run.last_check.summary.trust
    copied = fit({"x": data["x"][::-1][:300]})
    for overlapping in (fit(data, part="1/4"), copied):
        assert run.check([overlapping])["against_1.shared"].verdict == "shares training rows"
    fine_tuned = fit(strokes(60, seed=1), init=run, width=64)
    assert run.check([fine_tuned])["against_1.shared"].verdict == "shares its starting weights"
    assert set(statuses(run.last_check)) == {"untested"}
    assert "reproduces" in statuses(run.check([other]))
    assert statuses(run.check([run])) == statuses(run.check([other]))


def test_agreement_that_the_untrained_model_reaches_is_not_high():
    assert grade({"value": 0.97, "untrained": 0.3}) == "high"
    assert "untrained" in grade({"value": 0.97, "untrained": 0.96})


def test_too_few_held_out_items_give_words_and_no_score():
    run, other = (fit(strokes(300), latents=12, seed=seed) for seed in range(2))
    check = run.check([other])
    assert check["against_1.weak"].value is None
    assert check["against_1.weak"].verdict.startswith("too few")
    low, high = check["against_1.strong"].interval
    assert low < check["against_1.strong"].value < high
    assert check["against_1.strong"].items == 15


NOISE = np.random.default_rng(0).integers(0, 256, (100, 16, 16), np.uint8)


@pytest.mark.parametrize(
    ("data", "settings", "trained", "problem"),
    [
        (strokes(200)["x"], {"learning_rate": 1e-9}, "no", "collapse"),
        (NOISE, {"steps": 100}, "no", "collapse"),
        (strokes(200)["x"], {"steps": 150, "latents": 12, "width": 32}, "poorly", "worse_than_pca"),
    ],
)
def test_a_failed_run_is_named_and_its_advice_runs(
    data, settings, trained, problem, tmp_path, cli, monkeypatch, no_figures
):
    monkeypatch.chdir(tmp_path)
    np.save("it's.npy", data)
    check = ivae_da.fit("it's.npy", out="run", quiet=True, **{**TINY, **settings}).check()
    assert (check.summary.trained, check.summary.problems) == (trained, [problem])
    if trained == "no":
        assert set(statuses(check)) == {"inactive"}
        assert not check.factors
    assert "Trained" in cli(*shlex.split(check.summary.advice[0])[1:], "--steps", 1)


def test_overfitting_is_named():
    random = np.random.default_rng(0)
    x = random.normal(size=(40, 6)) @ random.normal(size=(6, 30)) + random.normal(size=(40, 30))
    check = fit(x, condition="none", steps=400, width=64, latents=6, learning_rate=0.005).check()
    assert check.summary.trained == "poorly"
    assert "overfitting" in check.summary.problems
    assert "width=32" in check.summary.advice[0]


@pytest.mark.parametrize("trained", ["vae"], indirect=True)
def test_data_unlike_the_training_data_is_named(trained):
    run = ivae_da.load(trained)
    run.folder = None  # the fixture is shared
    assert run.check(data=strokes(200, seed=1)).summary.problems == []
    with pytest.warns(UserWarning, match="unlike"):
        summary = run.check(data=255 - strokes(200)["x"]).summary
    assert (summary.trained, summary.problems) == ("yes", ["unlike_data"])
    assert run.check(data=np.roll(strokes(200)["x"], 3, (1, 2))).summary.problems == ["unlike_data"]
