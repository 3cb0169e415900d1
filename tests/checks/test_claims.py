"""Kinds, statuses and verdicts claim no more than was shown."""

import numpy as np
import pytest

import ivae_da
from ivae_da import identify
from ivae_da.analysis.kinds import Sorting, kept_kinds
from ivae_da.checks.record import Line
from ivae_da.comparison.rows import Result, with_stability
from ivae_da.comparison.table import Row
from ivae_da.identify.clustering import Origin, find_kinds
from tests.helpers import about, disc, shot, specimens, write_pictures


def fitted(data, **settings):
    return ivae_da.fit(data, backbone="pixels", quiet=True, **settings)


def count_of_kinds(unscaled, measurement=None):
    """Count the kinds among points that are brought to unit length, with or without knowing where they came from."""
    points = unscaled / np.linalg.norm(unscaled, axis=1, keepdims=True)
    return find_kinds(points, origin=None if measurement is None else Origin(unscaled, measurement[:, None])).count


def test_bringing_one_bell_curve_to_unit_length_makes_no_kinds():
    random = np.random.default_rng(0)
    points = random.normal(size=(800, 3)) * [8, 1, 1]
    unrelated = random.normal(size=800)
    assert count_of_kinds(points) == 2
    assert count_of_kinds(points, unrelated) == 1
    points[:, 0] = random.normal(np.resize([-8, 8], 800))
    assert count_of_kinds(points, unrelated) == 2


def test_a_network_that_stretches_one_range_of_sizes_makes_no_kinds():
    random = np.random.default_rng(0)
    size = random.normal(size=800)
    points = random.normal(size=(800, 3))
    points[:, 0] += 4 * size + 6 * np.tanh(5 * size)
    assert count_of_kinds(points, random.normal(size=800)) == 2
    assert count_of_kinds(points, size) == 1


@pytest.mark.parametrize("noise", [0, 2])
def test_copies_are_no_evidence_for_kinds_or_latents(noise):
    random = np.random.default_rng(0)
    images = random.integers(20, 235, (60, 4, 4)).repeat(4, 1).repeat(4, 2).repeat(6, 0)
    run = fitted((images + random.integers(-noise, noise + 1, images.shape)).astype(np.uint8))
    assert run.outcome.items <= 60
    assert run.kinds().max() == 0
    assert "reproduces" not in set(run.latents.status)


def test_kinds_and_latents_that_are_the_plates_say_so(tmp_path, cli):
    data = specimens(400)
    np.savez(tmp_path / "x.npz", x=data["x"], well=data["y"] + 2 * (np.arange(400) % 10 // 2), plate=data["y"])
    said = cli("train", "--data", tmp_path / "x.npz", "--backbone", "pixels", "--kinds", 2, "--out", tmp_path / "run")
    run = ivae_da.load(tmp_path / "run")
    words = "the kinds mostly follow the column plate"
    sorting = Sorting(run.model, kept_kinds(run), run.read())
    for text in (said, str(sorting), str(run.check()), run.report().read_text()):
        assert words in " ".join(text.split())
    assert "latent 1 mostly follows the column plate" in run.last_check.following
    assert "The views vary the overall colour" in str(sorting)


def test_a_column_that_the_kinds_do_not_follow_is_not_named():
    run = fitted({"x": specimens(200)["x"], "plate": np.arange(200) // 100}, kinds=2)
    assert run.check().following == ""


@pytest.mark.parametrize(
    ("pca", "interval", "verdict"),
    [
        (0.421, [0.362, 0.505], "not clearly above PCA"),
        (0.421, None, "not clearly above PCA"),
        (0.3, [0.362, 0.505], "above PCA"),
        (0.45, [0.362, 0.505], "not above PCA"),
    ],
)
def test_a_score_is_above_pca_only_with_its_whole_interval(pca, interval, verdict):
    assert Line("mig", "", "", "", value=0.434, pca=pca, interval=interval).against_baseline().verdict == verdict


def test_rare_large_cells_are_not_damaged_and_a_noisy_one_is(tmp_path):
    random = np.random.default_rng(0)
    sides = [round(about(random, 48 if row < 10 else 30, 0.05)) for row in range(200)]
    cells = [shot(random, 0.6 * disc(random, 0.7, side=side), 0.1, 0.02) for side in sides]
    cells[-1] = shot(random, 0.6 * disc(random, 0.7, side=30), 0.1, 0.15)
    found = fitted(write_pictures(tmp_path, cells, "{i:03}.png"), backbone_size=8).outliers()
    assert found.row[found.flagged].tolist() == [199]
    assert found.reason[found.row.tolist().index(199)] == "noisy"


def test_two_seeds_are_one_pair_and_have_no_spread():
    entries = [Result({}, np.random.default_rng(seed).normal(size=(50, 3))) for seed in range(3)]
    rows = [Row("vae", "iVAE", {}, with_stability(entries[:seeds])) for seeds in (2, 3)]
    assert ["±" in row.cell("MCC between seeds") for row in rows] == [False, True]


def test_equal_items_get_no_map_and_words_no_score():
    images = specimens(40)["x"]
    with pytest.raises(ivae_da.UserError, match="all alike"):
        fitted(images).map(images[:1].repeat(20, 0))
    with pytest.raises(ivae_da.UserError, match="give numbers"):
        identify.mig(np.eye(30), np.array(["heart", "square"] * 15))
