"""The machinery of the scripts in experiments/. The scripts themselves take too long to run here."""

import json

import numpy as np
import pytest
import torch
from sklearn.linear_model import Ridge

import ivae_da
from experiments import common, every_command, regression_tables
from experiments.common import cached
from ivae_da.cli.parser import COMMANDS, build_parser
from ivae_da.moments.losses import LinearModel


def test_a_finished_part_is_computed_again_only_when_the_code_has_changed(tmp_path, monkeypatch):
    source = tmp_path / "package" / "inner" / "model.py"
    source.parent.mkdir(parents=True)
    source.write_text("width = 1")
    monkeypatch.setattr(common, "SOURCES", [tmp_path / "package"])
    common.code_digest.cache_clear()
    assert cached(tmp_path, "part", abs, -1) == 1
    assert cached(tmp_path, "part", abs, -2) == 1
    source.write_text("width = 2")
    common.code_digest.cache_clear()  # as in a new process
    assert cached(tmp_path, "part", abs, -3) == 3


def test_nested_table_cells_equal_separate_fits(monkeypatch):
    """Every view of a flip is the same, so each cell must hold the model that plain least squares gives."""
    monkeypatch.setattr(regression_tables, "SIZES", (10, 30))
    monkeypatch.setattr(regression_tables, "RUNS", 2)
    monkeypatch.setattr(LinearModel, "accuracy", lambda model, *_: model.weight)
    data = ivae_da.load_data({"x": torch.rand(400, 8, 8), "y": np.arange(400) % 3})
    cells = regression_tables.measure(data, ivae_da.Policy("hflip=1"), ridge=1.0)
    rows = data.pick("train", 30)
    for size in (10, 30):
        expected = Ridge(1.0).fit(data.items(rows[:size]).flip(3).flatten(1), np.eye(3)[data.y[rows[:size]]]).coef_
        for column in regression_tables.COLUMNS:
            np.testing.assert_allclose(cells[f"{size},{column}"][-1], expected, atol=1e-4)


def test_the_benchmark_times_every_command_with_flags_that_exist():
    lines = [line.split() for name, line in every_command.COMMANDS.items() if name != "help"]
    timed = {build_parser().parse_args(words).command for words in lines}
    assert timed == {command.name for commands in COMMANDS.values() for command in commands}


def fake_checkout(folder, program):
    (folder / "ivae_da").mkdir(parents=True)
    (folder / "ivae_da" / "__init__.py").touch()
    (folder / "ivae_da" / "__main__.py").write_text(program)
    return folder


@pytest.fixture
def digits(tmp_path):
    path = tmp_path / "digits.npz"
    np.savez(path, x_train=np.zeros((20, 8, 8), np.uint8), y_train=np.arange(20) % 2)
    return path


def test_the_benchmark_runs_each_checkouts_own_code_in_turns(digits, tmp_path, monkeypatch):
    log = tmp_path / "log.txt"
    ours = fake_checkout(tmp_path / "a", f"open({str(log)!r}, 'a').write('a')")
    theirs = fake_checkout(tmp_path / "b", f"open({str(log)!r}, 'a').write('b'); held = b'1' * 100_000_000")
    monkeypatch.setattr(every_command, "THIS_CHECKOUT", ours)
    every_command.time_commands(["help"], digits, None, theirs, rounds=2, out=tmp_path)
    assert log.read_text() == "ab" + "abba"  # the warm-up, and then the rounds
    usages = json.loads((tmp_path / "all.json").read_text())["help"]
    assert usages["other"][0]["GB"] - usages["this"][0]["GB"] == pytest.approx(0.1, abs=0.02)


def test_the_benchmark_stops_at_a_failed_command_and_shows_its_message(digits, tmp_path, monkeypatch):
    monkeypatch.setattr(every_command, "THIS_CHECKOUT", fake_checkout(tmp_path / "a", "raise SystemExit('no luck')"))
    with pytest.raises(SystemExit, match="no luck"):
        every_command.time_commands(["help"], digits, None, None, rounds=1, out=tmp_path)
