import numpy as np
import torch
from sklearn.linear_model import Ridge

import ivae_da
from experiments import common, regression_tables
from experiments.common import cached
from ivae_da.moments.losses import LinearModel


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
    """Every view of a flip is the same, so each cell must hold the model that plain least squares gives."""
    monkeypatch.setattr(regression_tables, "SIZES", (10, 30))
    monkeypatch.setattr(regression_tables, "RUNS", 2)
    monkeypatch.setattr(LinearModel, "accuracy", lambda model, *_: model.weight)
    data = ivae_da.load_data({"x": torch.rand(400, 8, 8), "y": np.arange(400) % 3})
    cells, rows = regression_tables.measure(data, ivae_da.Policy("hflip=1"), ridge=1.0), data.pick("train", 30)
    for size in (10, 30):
        expected = Ridge(1.0).fit(data.items(rows[:size]).flip(3).flatten(1), np.eye(3)[data.y[rows[:size]]]).coef_
        for column in regression_tables.COLUMNS:
            np.testing.assert_allclose(cells[f"{size},{column}"][-1], expected, atol=1e-4)
