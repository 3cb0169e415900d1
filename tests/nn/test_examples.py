"""The examples of `ivae_da.nn` run as they are written, for fewer steps."""

import re
import runpy
from pathlib import Path

import numpy as np
import pyro
import pytest
from PIL import Image

ROOT = Path(__file__).parents[2]
EXAMPLES = ("ivae_with_svi.py", "flow_with_torch.py")
CELL = 30  # a digit's 28 pixels, and the gap between two


@pytest.fixture
def run_example(tmp_path, monkeypatch, capsys):
    """Run an example for 101 steps, and return what it prints."""

    def run(name):
        monkeypatch.chdir(tmp_path)
        monkeypatch.setattr("sys.argv", [name, "101"])
        with pyro.get_param_store().scope():
            runpy.run_path(str(ROOT / "examples" / name))
        return capsys.readouterr().out

    return run


def fall_of_loss(printed):
    first, last = map(float, re.findall(r"loss (\S+)", printed))
    return first - last


def change_along_first_row(path, rows):
    """Return the mean difference in grey levels between the ends of a grid's first row."""
    grid = np.asarray(Image.open(path).convert("L"), float)[2:, 2:].reshape(rows, CELL, 9, CELL)
    return np.abs(grid[0, :, 0] - grid[0, :, -1]).mean()


@pytest.mark.parametrize("name", EXAMPLES)
def test_an_example_has_at_most_40_lines(name):
    assert len((ROOT / "examples" / name).read_text().splitlines()) <= 40


def test_the_page_runs_and_gives_the_shapes_that_it_states(capsys):
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / "library.md").read_text(), re.S)
    with pyro.get_param_store().scope():
        exec("\n".join(blocks), {})
    printed = re.findall(r"torch.Size\(\[(.*?)\]\)", capsys.readouterr().out)
    assert printed == ["50, 4, 8", "50, 4, 1, 28, 28", "64", "64, 1, 28, 28", "64, 11"]


def test_the_ivae_trains_with_svi_has_full_rank_and_draws_a_traversal(run_example):
    printed = run_example("ivae_with_svi.py")
    assert fall_of_loss(printed) > 100
    assert "rank 20 of 20" in printed
    assert change_along_first_row("ivae-traversal.png", rows=10) > 5


def test_the_papers_flow_trains_with_a_torch_optimiser_and_draws_a_traversal(run_example):
    assert fall_of_loss(run_example("flow_with_torch.py")) > 100
    assert change_along_first_row("flow-traversal.png", rows=8) > 5
