"""Nothing that is fitted sees the rows that are reported, and runs count as independent only if they are."""

import copy

import numpy as np
import pytest
import torch
from torch import nn

import ivae_da
from ivae_da import load_data
from ivae_da.comparison.scores import Scorer
from ivae_da.errors import UserError
from tests.helpers import fit, strokes

X = strokes(240)["x"]


def test_the_held_out_rows_change_nothing_that_is_fitted():
    first, second = (fit({"x_train": X[:200], "x_test": held_out}, steps=120) for held_out in (X[200:], X[200:] // 2))
    assert np.array_equal(first.encode(X), second.encode(X))
    assert np.array_equal(first.log_likelihood(X), second.log_likelihood(X))
    assert first.outcome.error != second.outcome.error


def test_runs_that_start_alike_are_not_independent():
    first, second = (fit(X, part=part, steps=0) for part in ("1/2", "2/2"))
    assert not np.allclose(first.encode(raw=True), second.encode(raw=True), atol=0.01)
    assert first.check([second])["against_1.shared"].verdict == "disjoint"
    check = fit(X[:120]).check([fit(X[120:])])
    assert check["against_1.shared"].verdict == "shares its starting weights"
    assert not check.disjoint


class Plain(nn.Module):
    """An encoder that has no `reset_parameters`."""

    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.randn(144, 6) / 12)

    def forward(self, images):
        return images.flatten(1) @ self.weight


@pytest.mark.parametrize("encoder", [Plain, lambda: nn.Sequential(nn.Flatten(), nn.Linear(144, 6))])
def test_your_own_modules_start_afresh_in_each_half(encoder):
    module = encoder()
    run, twin = (fit(X, encoder=copy.deepcopy(module), part=part, steps=0) for part in ("1/2", "2/2"))
    check = run.check([twin], repeat=True)
    assert check["against_1.shared"].verdict == "shares its starting weights"
    assert check["repeat.shared"].verdict == "disjoint"
    assert not np.allclose(*(half.model.embed(run.read().x, raw=True) for half in run.halves.values()))


def test_training_items_are_known_by_their_content_without_the_runs_data(tmp_path):
    run = ivae_da.load(fit(X).save(tmp_path / "run"))
    new = strokes(10, seed=1)["x"]
    trained_on = X[load_data(X).train]
    check = run.check(data={"x_train": X / 255, "x_test": np.concatenate([trained_on[:30], new]) / 255})
    assert check.left_out == 30
    assert check["reconstruction"].items == 10
    assert "trained on them" in check.scope
    with pytest.raises(UserError, match="only items that were trained on"):
        run.check(data=trained_on[::-1])
    with pytest.warns(UserWarning, match="left out 216"):
        assert len(Scorer(load_data(X), tmp_path, load_data(X[::-1])).items) == 24


def test_constant_items_are_refused():
    with pytest.raises(UserError, match="constant"):
        fit(X[:1].repeat(40, 0))
    assert ivae_da.identify.leakage(np.ones((9, 2)), np.eye(9, 2)) == 1
