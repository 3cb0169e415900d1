from pathlib import Path

import numpy as np
import pytest
import torch
from ivae_da.trust.theorem import statistics_rank

import ivae_da
from ivae_da.models.priors import FAMILIES, Gaussian
from tests.helpers import fit, strokes, vectors


class Folded(Gaussian):
    def statistics(self, z):
        return torch.stack([z, z.abs()], -1)


def test_statistics_that_agree_on_one_side_are_not_independent():
    assert all(statistics_rank(each) == len(each.kinds) for each in FAMILIES.values())
    assert fit(strokes(100), prior=Folded()).check().theorem[1].verdict == "fails"


@pytest.mark.parametrize(
    ("data", "settings", "verdict", "number"),
    [
        (strokes(100), {"latents": 2}, "holds", "rank 4 of 4"),
        (strokes(100), {"condition": "none"}, "fails", "rank 0 of 6"),
        (strokes(100), {"condition": "label"}, "cannot be tested", "2 labels"),
        (vectors(), {}, "fails", "rank at most 4 of 6"),
    ],
)
def test_each_condition_gets_one_answer(data, settings, verdict, number):
    check = fit(data, model="vae", **settings).check()
    noise, statistics, jacobian, _ = check.theorem
    assert (noise.verdict, statistics.verdict, jacobian.verdict, jacobian.number) == ("holds", "holds", verdict, number)
    assert f"{verdict} ({number})" in " ".join(str(check).split())


def test_one_command_trains_the_papers_model_and_draws_its_figures(tmp_path, cli, refused):
    np.savez(tmp_path / "x.npz", **strokes(60, 8, 8))
    words = ("paper", "--data", tmp_path / "x.npz", "--out", tmp_path / "run")
    assert "give a budget" in refused(*words) and not (tmp_path / "run").exists()
    printed = cli(*words, "--steps", 2, "--format", "svg")
    drawn = [Path(line).stem for line in printed.splitlines() if line.endswith(".svg")]
    assert drawn == [f"figure-{number:02}" for number in range(3, 11)] and "rank at most 64 of 128" in printed
    settings = ivae_da.load(tmp_path / "run").settings
    assert [settings[name] for name in ("architecture", "policy", "condition")] == ["gin", "paper", "data"]
    cli("paper", "--out", tmp_path / "run", "--steps", 3, "--format", "svg")
    assert ivae_da.load(tmp_path / "run").steps == 3
    assert "another model" in refused("paper", "--out", fit(strokes(40), model="vae").save(tmp_path / "vae"))
