"""A latent gets a name only from evidence, or from the user."""

import csv
import shutil
from pathlib import Path

import numpy as np
import torch
from sklearn.feature_selection import f_classif

import ivae_da
from ivae_da.identify import FactorMatch
from ivae_da.identify.factors import associate, is_line_art, is_shown
from tests.helpers import fit, strokes


def test_chance_alone_names_nothing_even_with_few_items_and_many_latents():
    random = np.random.default_rng(0)
    z = torch.from_numpy(random.normal(size=(12, 20)))
    found = [associate(z, {"luck": random.normal(size=12)})[0] for _ in range(200)]
    assert np.mean([association.strength > 0.5 for association in found]) > 0.7
    assert np.mean([association.match is not None for association in found]) < 0.03


def test_categories_score_their_correlation_ratio_without_the_missing_rows():
    random = np.random.default_rng(0)
    sites = random.choice(["a", "b", "c", ""], 400)
    z = random.normal(size=(400, 3)) + 3 * np.outer(sites == "b", [0, 1, 0])
    gaps = np.where(np.arange(400) % 3, z[:, 2], np.nan)
    site, size, serial = associate(torch.from_numpy(z), {"site": sites, "size": gaps, "id": np.arange(400).astype(str)})
    known = sites != ""
    between = f_classif(z[known], sites[known])[0] * 2 / (known.sum() - 3)
    np.testing.assert_allclose(site.scores**2, between / (1 + between))
    assert (site.latent, site.items) == (1, known.sum())
    assert (size.latent, size.items) == (2, 266)
    assert serial.match is None
    assert "explains" in site.match.strength
    assert "r = +" in size.match.strength


def test_only_line_art_has_ink():
    bars = torch.from_numpy(strokes(50)["x"][:, None]) / 255
    assert is_line_art(bars)
    assert is_line_art(1 - bars)
    assert not is_line_art(0.6 * bars + 0.4 * torch.rand_like(bars))
    assert not is_line_art(torch.rand(50, 1, 12, 12).round())


def test_a_position_must_move_the_whole_picture():
    y, x = torch.meshgrid(torch.arange(28.0), torch.arange(28.0), indexing="ij")

    def dot(place):
        return torch.exp(-((x - place[:, None, None, None]) ** 2 + (y - 14) ** 2) / 8)

    def shifted(z):
        return dot(8 + z[:, 0]) + dot(20 + z[:, 0])

    def reshaped(z):
        return dot(torch.full_like(z[:, 0], 8)) + dot(20 + 2 * z[:, 0])

    centres, stds = torch.zeros(1, 1), torch.ones(1, 1)
    match = FactorMatch("x position", 0, 0.9)
    assert is_shown(shifted, centres, stds, match)
    assert not is_shown(reshaped, centres, stds, match)
    assert not is_shown(shifted, centres, stds, FactorMatch("x position", 0, -0.9))


def test_the_shipped_vae_has_no_position():
    titles = " ".join(ivae_da.load(Path(__file__).parents[2] / "checkpoints" / "emnist-vae").traverse().titles)
    assert "slant" in titles
    assert "position" not in titles


def test_shaded_pictures_get_no_names_from_ink():
    data = strokes(300)["x"] // 2 + np.random.default_rng(0).integers(0, 100, (300, 12, 12), np.uint8)
    run = fit(data, steps=200, width=64)
    assert run.check()["factor.slant"].verdict.endswith("not line art")
    assert not any(":" in title for title in run.traverse().titles)


def test_a_users_names_stay_text_and_stay_with_the_run(trained, tmp_path, cli, refused):
    folder = shutil.copytree(trained, tmp_path / "run")
    names = ["=1+1,$\\x$", "笑 <b>"]
    assert cli("name", folder, f"1={names[0]}", f"2={names[1]}", "3=x") == f"1={names[0]}\n2={names[1]}\n3=x\n"
    cli("name", folder, "3=")
    taken = "z4" if trained.name == "flow" else names[1]
    for words in ([f"3={taken}"], ["3=label"], ["3=a\nb"], ["3=ok", "999=a"], ["3"]):
        refused("name", folder, *words)
    run = ivae_da.load(ivae_da.load(folder).save(tmp_path / "copy"))
    assert run.names[:3] == [*names, "z3"]
    assert run.traverse(2).titles == [f"Latent {i + 1} (found): {names[i]}" for i in (0, 1)]
    cli("traverse", folder, "--top", 2)
    cli("encode", folder, "--out", tmp_path / "z.csv")
    assert next(csv.reader((tmp_path / "z.csv").open(encoding="utf-8-sig")))[2:4] == [f"'{names[0]}", names[1]]
    cli("decode", folder, "--latents", tmp_path / "z.csv", "--out", tmp_path / "x.npy")
    np.testing.assert_allclose(np.load(tmp_path / "x.npy"), run.decode(run.encode()), atol=1e-4)
