"""What a release offered keeps working. Each released-COMMIT.json was written by that release."""

import inspect
import json
import shlex
import shutil
from pathlib import Path
from pkgutil import resolve_name

import numpy as np
import pytest
import torch

import ivae_da
from ivae_da.cli.parser import build_parser
from ivae_da.data.rules import Rule
from ivae_da.identify import image_factors, match_factors
from ivae_da.store.commands import repeat_command
from ivae_da.store.migrations import SWITCHES, migrate
from ivae_da.store.record import RunRecord
from tests import projects
from tests.helpers import coloured_strokes, error_ratio, fit, strokes, vectors

ROOT = Path(__file__).parents[1]
FIXTURES = ROOT / "tests" / "fixtures"
RELEASES = pytest.mark.parametrize(
    "release", [pytest.param(json.loads(path.read_text()), id=path.stem) for path in FIXTURES.glob("released-*.json")]
)


def runs_with(file):
    """Parametrise a test by the stored runs that have this file."""
    folders = sorted(path.parent for path in FIXTURES.glob(f"format-*/*/{file}"))
    return pytest.mark.parametrize("fixture", folders, ids=lambda path: f"{path.parent.name}-{path.name}")


RUNS = runs_with("weights.safetensors")


@RELEASES
def test_released_flags_and_their_choices_remain(release):
    commands = build_parser()._subparsers._group_actions[0].choices
    for command, flags in release["flags"].items():
        for flag, _, choices in (word.partition("=") for word in flags.split()):
            action = commands[command]._option_string_actions[flag]
            if choices:
                assert set(choices.split("|")) <= set(action.choices)


@RELEASES
def test_released_names_take_the_same_calls(release):
    """In a stored signature, * marks a keyword-only argument and = one with a default."""
    for name, signature in release["names"].items():
        found = resolve_name(name)
        if signature is None:
            continue
        now, words = inspect.signature(found), [word for word in signature.split() if not word.startswith("**")]
        positional = [word.rstrip("=") for word in words if not word.startswith("*")]
        assert list(now.parameters)[: len(positional)] == positional
        now.bind(*positional, **{word.strip("*="): 0 for word in words if word.startswith("*")})
        now.bind(**{word.strip("*"): 0 for word in words if not word.endswith("=")})


@RELEASES
def test_released_settings_and_check_keys_remain(release):
    data = {**strokes(100), "z": np.random.default_rng(0).random((100, 2))}
    run, expected = fit(data), release["check"]
    check = run.check([run], factors={"mine": data["z"][:, 0]}).to_dict()
    assert set(release["settings"].split()) <= run.settings.keys()
    assert set(expected["keys"]) <= {line["key"] for line in check["lines"]}
    for part, found in (("fields", check), ("line", check["lines"][0]), ("latent", check["latents"][0])):
        assert set(expected[part].split()) <= found.keys()


def test_what_447e537_added_to_checks_and_results_remains():
    release = json.loads((FIXTURES / "released-447e537.json").read_text())
    data, expected = {**strokes(1000), "z": np.random.default_rng(0).random((1000, 2))}, release["equivariant"]
    run = fit(data, model="equivariant", latents=8)
    check = run.check([run], factors={"mine": data["z"][:, 0]}, repeat=True)
    assert set(expected["settings"].split()) <= run.settings.keys()
    assert set(expected["summary"].split()) <= check.to_dict()["summary"].keys()
    assert set(expected["keys"]) <= {line.key for line in check.lines}
    results = {"data": run.read(), "traversal": run.traverse(1), "check": check, "outcome": run.outcome}
    for name, result in {**results, "prior": run.prior}.items():
        assert [attribute for attribute in release["attributes"][name].split() if not hasattr(result, attribute)] == []


def data_of(fixture):
    """Return the data that a stored run was trained on."""
    if "vector" in fixture.name:
        return vectors(60)
    return coloured_strokes(60) if "conv" in fixture.name else strokes(60)


@RUNS
def test_runs_of_every_released_format_open_whole(fixture, tmp_path):
    run, expected = ivae_da.load(shutil.copytree(fixture, tmp_path / "run")), np.load(fixture / "expected.npz")
    np.testing.assert_allclose(run.encode(data_of(fixture))[:4], expected["z"], atol=1e-4, rtol=1e-5)
    np.testing.assert_allclose(run.decode(expected["z"]), expected["x"], atol=1e-4, rtol=1e-5)
    assert run.traverse(2).row_names == run.read(data_of(fixture)).classes
    assert run.last_check["noise"].verdict in run.report().read_text()


@RUNS
def test_runs_of_every_released_format_resume_to_the_same_weights(fixture, tmp_path, no_figures):
    """Each was stopped at step 10 of 20, then finished; resume.pt is from the stop."""
    folder = shutil.copytree(fixture, tmp_path / "run")
    stopped = torch.load(folder / "resume.pt", weights_only=True)["model"]
    finished = ivae_da.load(folder).model.weights()
    resumed = ivae_da.fit(data_of(fixture), out=folder, resume=True, quiet=True).model.weights()

    def distance(weights):
        return sum(float((weights[name] - finished[name]).abs().sum()) for name in finished)

    assert distance(resumed) < 0.01 * distance(stopped)


def test_the_command_that_repeats_a_paper_run_of_format_8_builds_that_model(tmp_path, cli, no_figures):
    np.savez(tmp_path / "data.npz", **strokes(60))
    old = ivae_da.load(FIXTURES / "format-8" / "flow-paper")
    words = shlex.split(repeat_command(old.record, old.steps, None)[0])[1:]
    cli(*words, "--data", tmp_path / "data.npz", "--out", tmp_path / "run")
    assert ivae_da.load(tmp_path / "run").record.config == old.record.config


def test_a_contrast_of_format_4_is_shown_as_it_was_made():
    stored = json.loads((FIXTURES / "format-4" / "vae" / "contrast.json").read_text())
    assert f"gave p = {stored['p']:.2g}" in ivae_da.load(FIXTURES / "format-4" / "vae").methods()


def test_an_unfinished_run_ends_as_its_release_would_have_ended_it(tmp_path, no_figures):
    folder = shutil.copytree(FIXTURES / "format-2" / "equivariant-unfinished", tmp_path / "run")
    run, expected = ivae_da.fit(strokes(60), out=folder, resume=True, quiet=True), np.load(folder / "expected.npz")
    np.testing.assert_allclose(run.encode()[:4], expected["z"], atol=2e-3)
    np.testing.assert_allclose(run.decode(expected["z"]), expected["x"], atol=2e-3)


@RUNS
def test_a_stored_runs_settings_build_the_networks_that_it_had(fixture, tmp_path, cli, no_figures):
    np.savez(tmp_path / "data.npz", **data_of(fixture))
    flags = ["--data", tmp_path / "data.npz", "--steps", 0, "--out", tmp_path / "run"]
    cli("train", "--config", fixture / "config.json", *flags)
    old, new = (ivae_da.load(folder).model.weights() for folder in (fixture, tmp_path / "run"))
    assert {name: old[name].shape for name in old} == {name: new[name].shape for name in new}


@pytest.mark.parametrize("folder", sorted((ROOT / "checkpoints").glob("*/")), ids=lambda path: path.name)
def test_the_shipped_models_explain_other_digits(folder):
    """They were trained on EMNIST, and `sample` is MNIST."""
    assert sum(path.stat().st_size for path in folder.glob("*.*")) < 10_000_000
    run, data = ivae_da.load(folder), ivae_da.load_data("sample")
    assert error_ratio(run, data) < 0.45
    matches = match_factors(run.encode(data)[:, :20], image_factors(data.x), data.y)
    least = 0.55 if folder.name == "emnist-paper" else 0.6  # its latent of width also thins the strokes
    titles = " ".join(run.traverse().titles)
    for factor in ("slant", "width", "thickness"):
        assert min(abs(match.correlation) for match in matches if match.factor == factor) > least
        assert factor in titles


@pytest.mark.parametrize("name", ["crops", "stains"])
def test_a_moved_project_of_format_3_is_read_as_it_was_trained(name, tmp_path):
    """Today its files would be scaled, masked, merged as channels, ranged and split in other ways."""
    getattr(projects, f"write_{name}")(tmp_path)
    folder = shutil.copytree(FIXTURES / "projects-3" / name, tmp_path / "run")
    expected = np.load(folder / "expected.npz")
    for run in (ivae_da.load(folder), ivae_da.load(ivae_da.load(folder).save(tmp_path / "copy"))):
        np.testing.assert_allclose(run.encode(), expected["z"], atol=1e-5)
        assert run.read().test.tolist() == expected["test"].tolist()
        assert run.kind_names[0] == "round"
        assert len(run.encode(split="test")) == len(expected["test"])
    if name == "crops":
        assert "within each animal" in run.methods()
        assert "Size was ignored" in run.methods()


def with_switch_off(switch, folder, shape):
    """Return the record of a run of format 9 that stored switches of reading, one of which is off."""
    content = json.loads((ROOT / "checkpoints" / "emnist-shape" / "config.json").read_text())
    content["preprocessing"]["shape"] = shape
    content["preprocessing"]["reading"]["rules"] = {name: name != switch for name in SWITCHES}
    return RunRecord.from_dict(migrate(content), folder)


def test_every_rule_of_reading_came_with_just_one_switch():
    assert sorted(rule for rules in SWITCHES.values() for rule in rules) == sorted(Rule)


@pytest.mark.parametrize("switch", SWITCHES)
def test_a_stored_switch_turns_off_its_own_rules_also_after_saving(switch, tmp_path):
    record = with_switch_off(switch, tmp_path, shape=[3, 28, 28])
    assert {rule for rule in Rule if not record.preprocessing.reading.follows(rule)} == set(SWITCHES[switch])
    assert record.options.channels == ("none" if switch == "finds_channels" else None)
    saved = json.loads(json.dumps(record.to_dict(tmp_path)))
    assert RunRecord.from_dict(migrate(saved), tmp_path) == record


def test_a_run_of_one_channel_needs_no_option_to_keep_its_files_apart(tmp_path):
    assert with_switch_off("finds_channels", tmp_path, shape=[1, 28, 28]).options.channels is None


def test_the_kinds_and_the_contrast_of_format_5_stay_as_they_were(tmp_path):
    folder = shutil.copytree(FIXTURES / "format-5" / "vae", tmp_path / "run")
    run, stored = ivae_da.load(folder), json.loads((folder / "contrast.json").read_text())
    assert run.kinds(strokes(60)).tolist() == np.load(folder / "expected.npz")["kinds"].tolist()
    assert f"gave p = {stored['p']:.2g}" in run.methods()


def test_a_shape_model_of_format_6_keeps_its_aimed_axes_and_their_names():
    folder = FIXTURES / "format-6" / "shape"
    run = ivae_da.load(folder)
    expected, shapes = np.load(folder / "expected.npz"), run.latents.role == "shape"
    assert run.names == expected["names"].tolist()
    assert set(run.latents.origin[shapes]) == {"asked for"}
    assert run.kinds(strokes(60)).tolist() == expected["kinds"].tolist()


def test_the_contrast_of_format_7_is_told_as_it_was_made_and_its_outliers_are_scored_again(tmp_path):
    run = ivae_da.load(shutil.copytree(FIXTURES / "format-7" / "equivariant", tmp_path / "run"))
    assert "false discovery rate" in run.methods()
    assert "Position was left out." in run.methods()
    run.check(data=strokes(60))
    page = run.report().read_text()
    assert "fewer items with label 1 are of kind 0: 0% against 100%" in page
    assert "of 60 images is damaged" in page


def test_a_pinned_latent_that_an_older_check_passed_for_repeating_has_its_own_tests_status(tmp_path):
    folder = shutil.copytree(ROOT / "checkpoints" / "emnist-shape", tmp_path / "run")
    check = json.loads((folder / "check.json").read_text())
    check["latents"][ivae_da.load(folder).names.index("stretch_x")]["status"] = "reproduces"
    (folder / "check.json").write_text(json.dumps(check))
    run = ivae_da.load(folder)
    assert run.latents.set_index("name").status["stretch_x"] == "on average"
    assert "(stretch_x): on average" in run.last_check.summary.trust
