"""Each condition of Theorem 1 gets one answer, which is the same wherever it is shown."""

import shutil
from pathlib import Path

import pytest
import torch
from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator

import ivae_da
from ivae_da.models.theorem import NAMES, statistics_rank
from ivae_da.nn.families import FAMILIES, Gaussian
from tests.helpers import fit, strokes, vectors


def assert_one_answer(check):
    """Assert that each condition is printed once, and that its line says the same."""
    assert str(check).count("(iii)") == 1
    for key, condition in zip(NAMES, check.theorem):
        line = check[key]
        assert (line.name, line.verdict, line.value) == (condition.name, condition.verdict, condition.rank)


class Folded(Gaussian):
    """A family whose two statistics are equal for positive z."""

    def statistics(self, z):
        return torch.stack([z, z.abs()], -1)


def test_statistics_that_agree_on_one_side_are_not_independent():
    for family in FAMILIES.values():
        assert statistics_rank(family) == len(family.statistic_names)
    assert statistics_rank(Folded()) == 1
    assert fit(strokes(100), prior=Folded()).check().theorem[1].verdict == "fails"


@pytest.mark.parametrize(
    ("data", "settings", "verdict", "number"),
    [
        (strokes(100), {"latents": 2}, "holds", "rank 4 of 4"),
        (strokes(100), {"condition": "none"}, "fails", "rank 0 of 6"),
        (strokes(100), {"condition": "label"}, "cannot be tested", "2 labels"),
        (vectors(), {}, "fails", "rank at most 4 of 6"),
        (strokes(100), {"model": "flow", "prior": "views"}, "fails", "rank at most 144 of 288"),
        (strokes(100), {"model": "flow", "prior": "shared"}, "holds by construction", "rank 144 of 144"),
    ],
)
def test_each_condition_gets_one_answer(data, settings, verdict, number):
    check = fit(data, **{"model": "vae", **settings}).check()
    noise, statistics, jacobian, _ = check.theorem
    assert noise.verdict == statistics.verdict == "holds by construction"
    assert (jacobian.verdict, jacobian.number) == (verdict, number)
    assert f"{verdict} ({number})" in " ".join(str(check).split())
    assert_one_answer(check)


def test_tensorboard_gives_the_checks_answer(trained, tmp_path):
    board = EventAccumulator(str(trained / "tensorboard")).Reload()
    condition = ivae_da.load(shutil.copytree(trained, tmp_path / "run")).check().theorem[2]
    assert board.Tensors("theorem/condition_iii/text_summary")[-1].tensor_proto.string_val == [str(condition).encode()]
    assert board.Tensors("share_of_full_rank/jacobian")[-1].tensor_proto.float_val == [
        condition.rank / condition.needed
    ]


def test_a_check_of_format_8_is_told_with_one_answer():
    check = ivae_da.load(Path(__file__).parents[1] / "fixtures" / "format-8" / "flow-paper").last_check
    assert (check["jacobian"].verdict, check["jacobian"].value, check["jacobian"].needed) == ("fails", 144, 288)
    assert_one_answer(check)
