import numpy as np
import pytest
import torch

import ivae_da
from experiments import common, regression_tables, scores
from experiments.common import cached
from tests.helpers import strokes


def test_the_scores_have_their_known_values_for_codes_with_known_faults(tmp_path, monkeypatch):
    monkeypatch.setattr(scores, "JUDGE_STEPS", 40)
    score = scores.Scorer(ivae_da.load_data(strokes(400)), tmp_path)
    first, crispness = score.images[score.labels == 0][0], score.images.square().sum() / score.images.sum()

    def encode(_):
        return np.column_stack(list(score.factors.values()))

    result = score(encode, lambda z: first.expand(len(z), -1, -1, -1) / 2)
    crisp = float(first.square().sum() / first.sum() / 2 / crispness)
    assert result == pytest.approx({"named factors": 1, "legible": 0.5, "crisp": crisp, "moves": 0}, abs=1e-5)


def test_a_finished_part_is_computed_again_only_when_the_code_has_changed(tmp_path, monkeypatch):
    source = tmp_path / "package" / "inner" / "model.py"
    source.parent.mkdir(parents=True)
    source.write_text("width = 1")
    monkeypatch.setattr(common, "SOURCES", [tmp_path / "package"])
    assert [cached(tmp_path, "part", abs, value) for value in (-1, -2)] == [1, 1]
    source.write_text("width = 2")
    common.code_digest.cache_clear()  # as in a new process
    assert cached(tmp_path, "part", abs, -3) == 3


def test_nested_table_cells_equal_separate_fits(monkeypatch):
    monkeypatch.setattr(regression_tables, "SIZES", (10, 30))
    monkeypatch.setattr(regression_tables, "RUNS", 2)
    data = ivae_da.load_data({"x": torch.rand(400, 8, 8), "y": np.arange(400) % 3})
    cells = regression_tables.measure(data, ivae_da.Policy("hflip=1"), ridge=1.0)
    for size in (10, 30):
        assert cells[f"{size},1"] == cells[f"{size},10"] == 2 * cells[f"{size},expectation"]
