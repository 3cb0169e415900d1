import numpy as np
import torch

import ivae_da
from experiments import common, regression_tables
from experiments.common import cached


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
