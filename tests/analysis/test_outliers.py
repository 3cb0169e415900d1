"""Planted faults are flagged, rare cells are only unusual, and copies are told from look-alikes."""

import numpy as np
import pandas as pd
import pytest
import torch

from experiments.cells import cells, with_faults
from ivae_da import load_data
from ivae_da.errors import CopiesAcrossSplit, UserError
from tests.helpers import fit, strokes, write_pictures

X = cells(700, side=16)[0]


@pytest.fixture(scope="module")
def run():
    return fit(X, latents=8, width=64, steps=200)


def test_planted_faults_come_first_with_their_reasons(run):
    images, faults = with_faults(
        torch.from_numpy(cells(700, seed=1, side=16)[0])[:, None] / 255,
        torch.from_numpy(strokes(9, 16, 16)["x"])[:, None] / 255,
    )
    found = run.outliers(images)
    assert set(np.flatnonzero(faults != "")) <= set(found.row[:28])
    assert (np.diff(found.score) <= 0).all()
    reasons = dict(zip(faults[found.row], found.reason))
    assert "blank" in reasons["blank"]
    assert reasons["noise"] == "noisy"
    assert found.flagged.sum() < 28


def test_a_rare_cell_is_unusual_and_only_damage_is_flagged(run, tmp_path):
    x = X.copy()
    x[:7] = cells(28, seed=2, kinds=4, side=16)[0][3::4]  # of a fourth kind, which the run has not seen
    x[7:10] = 0
    found = run.outliers(x)
    assert sorted(found.row[found.flagged]) == [7, 8, 9]
    assert set(range(7)) <= set(found.row[found.unusual])
    assert (found.same_as == -1).all()  # one blank crop is no copy of another
    assert [path.name for path in found.save(tmp_path / "bad.csv")] == ["bad.csv", "bad.png", "bad-unusual.png"]
    assert set(load_data(x, exclude=tmp_path / "bad.csv").rows().tolist()) == set(range(700)) - {7, 8, 9}


def test_among_plain_outlines_copies_are_told_from_look_alikes_and_shown_side_by_side(run):
    exact, dimmed, shifted, striped = X[0], 0.8 * X[1], np.roll(X[2], 1, 1), X[3] + np.resize([0, 2], X[3].shape)
    x = np.concatenate([X, [exact, dimmed, shifted, striped]])
    found = run.outliers(np.rint(x).clip(0, 255).astype(np.uint8))
    is_copy = found.same_as >= 0
    assert dict(zip(found.row[is_copy], found.same_as[is_copy])) == {700 + i: i for i in range(4)}
    names = [int(axes.texts[0].get_text().split()[-1]) for axes in found.figures()["outliers-copies"].axes]
    assert (np.diff(np.reshape(names, (4, 2))) == 700).all()


def test_near_copies_are_marked_and_warned_of_in_a_given_split(run):
    x = (0.9 * X + np.random.default_rng(0).integers(25, size=X.shape)).astype(np.uint8)
    test = load_data(X).test.numpy()
    assert (run.outliers(x).same_as == -1).all()
    originals = np.setdiff1d(range(20), test)[:3]
    x[test[:3]] = np.roll(x[originals], 1, 2)
    given = {"x": x, "side": np.isin(np.arange(700), test)}
    settings = {"policy": "translate=0.15", "latents": 6, "width": 32, "steps": 200, "split_seed": 3}
    with pytest.warns(CopiesAcrossSplit, match="3 of 70 held-out"):
        grouped = fit(given, groups="side", model="equivariant", **settings)
    found = grouped.outliers()
    pairs = {frozenset((row, original)) for row, original in zip(found.row, found.same_as) if original >= 0}
    assert pairs == set(map(frozenset, zip(test, originals)))
    assert len(grouped.outliers(x[:9]).row) == 9  # other data need not have the groups


def test_the_table_of_outliers_excludes_its_flagged_items_and_rows_keep_their_numbers(tmp_path, cli, refused):
    x = X.copy()
    x[5] = 0
    np.save(tmp_path / "x.npy", x)
    run = fit(tmp_path / "x.npy", latents=8, width=64, steps=100).save(tmp_path / "run")
    cli("outliers", run, "--out", tmp_path / "bad.csv")
    table = pd.read_csv(tmp_path / "bad.csv")
    data = load_data(tmp_path / "x.npy", exclude=tmp_path / "bad.csv")
    assert table.row[0] == 5
    assert set(data.rows().tolist()) == set(table.row[table.flagged == "no"])
    assert set(data.test.tolist()) <= set(load_data(X).test.tolist())
    (tmp_path / "skip.txt").write_text("700")
    assert "'700' is no item" in refused("encode", run, "--exclude", tmp_path / "skip.txt", "--out", tmp_path / "z.npy")


def test_masks_from_a_key_or_a_folder_keep_the_neighbours_out(tmp_path):
    inside = X[:20] > 128
    crowded = np.where(inside, X[:20], 90).astype(np.uint8)
    write_pictures(tmp_path / "crops", crowded)
    write_pictures(tmp_path / "masks", inside.astype(np.uint8) * 3, "{i:02d}_mask.tif")
    for data in (
        load_data({"x": crowded, "cell": inside}, masks="cell"),
        load_data(tmp_path / "crops", masks=tmp_path / "masks"),
    ):
        assert np.array_equal(data.x[:, 0], X[:20] * inside)
    (tmp_path / "masks" / "07_mask.tif").unlink()
    with pytest.raises(UserError, match=r"no mask.*07\.png"):
        load_data(tmp_path / "crops", masks=tmp_path / "masks")
