"""The table of latents."""

import numpy as np
import pytest

import ivae_da
from tests.helpers import coloured_strokes, fit, strokes


def test_a_pinned_latent_times_its_step_is_in_its_unit():
    policy = "rotate=20,translate_x=0.1,zoom=0.8:1.25,hue=0.1"
    run = fit(coloured_strokes(60), model="shape", policy=policy, latents=24, steps=30)
    table = run.latents
    pose = table[table.role == "pose"].sort_values("raw")
    assert dict(zip(pose.term, pose.unit)) == {
        "zoom": "log factor",
        "rotate": "degrees",
        "translate_x": "pixels",
        "hue": "turns",
    }
    expected = run.encode(pose=True)
    expected[:, 0] = np.log(expected[:, 0])
    np.testing.assert_allclose(run.encode()[:, pose.index] * pose.step.to_numpy(), expected, rtol=1e-3, atol=1e-6)
    origins = {"pose": "asked for", "shape": "found", "content": "found"}
    assert table.origin.tolist() == table.role.map(origins).tolist()
    assert table.role.tolist() == ["pose"] * 4 + ["shape"] * 16 + ["content"] * 4
    assert table.is_fine.tolist() == [False] * 18 + [True] * 2 + [False] * 4


def test_the_table_follows_the_names_and_the_last_check_and_is_a_copy(tmp_path):
    run = fit(strokes(300), model="equivariant", policy="translate_x=0.15", latents=4, steps=200, width=32)
    assert set(run.latents.status) <= {"untested", "inactive"}
    run.name({1: "mine"})
    statuses = [latent.status for latent in run.check().latents]
    table = run.latents
    table.loc[0, "name"] = "changed"
    assert "identified" in statuses
    for held_or_loaded in (run, ivae_da.load(run.save(tmp_path / "run"))):
        assert held_or_loaded.latents.status.tolist() == statuses
        assert held_or_loaded.latents.name[1] == "mine"
        assert "changed" not in held_or_loaded.names
    assert run.latents.spread.to_numpy() == pytest.approx(run.encode(split="train").std(0, ddof=1), rel=1e-3)


def test_a_flows_residual_is_content_outside_its_code():
    table = fit(strokes(40), model="flow").latents
    assert len(table) == 12 * 12  # a latent for each pixel
    assert table.in_code.sum() == 3
    assert set(table.role) == {"content"}
