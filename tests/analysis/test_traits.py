"""A planted crossbar is found as a trait, and traits are kept with their kinds."""

import numpy as np
import pandas as pd
import pytest
import torch

import ivae_da
from ivae_da.analysis.traits import principal_traits
from tests.helpers import fit, strokes


def posts(count, seed=0):
    """Return images of posts (class 0) and rings (class 1) of any thickness, their labels, and which have a crossbar.

    Only a post shows its crossbar.
    """
    random = np.random.default_rng(seed)
    labels = np.arange(count) % 2
    y, x = np.mgrid[-1:1:16j, -1:1:16j][:, None] + random.normal(0, 0.04, (2, count, 1, 1))
    has_bar = random.random(count) < 0.3
    thickness = random.uniform(0.12, 0.25, (count, 1, 1))
    # Each pixel's distance from a stroke. Adding 1 puts it out of the ink's reach.
    to_stem = abs(x) + (abs(y) > 0.7)
    to_bar = abs(y) + (abs(x) > 0.4) + ~has_bar[:, None, None]
    to_ring = abs(np.hypot(x, y) - 0.55)
    distance = np.where(labels[:, None, None] == 1, to_ring, np.minimum(to_stem, to_bar))
    ink = np.exp(-((distance / thickness) ** 2))
    return np.rint(255 * ink).astype(np.uint8), labels, has_bar


def test_a_crossbar_leads_and_thickness_does_not():
    x, labels, has_bar = posts(1000)
    x, has_bar = x[labels == 0], has_bar[labels == 0]
    images = torch.from_numpy(x[:, None] / 255).float()
    reader, offset, shares = principal_traits(images)
    scores = (images.flatten(1) @ reader - offset).numpy()
    np.testing.assert_allclose(np.cov(scores.T), np.eye(4), atol=0.01)
    assert abs(scores.mean(0)).max() < 1e-3
    assert 0 < shares[-1] < shares[0] < 1
    assert abs(np.corrcoef(scores.T, x.mean((1, 2)))[-1, :4]).max() < 1e-3
    assert abs(np.corrcoef(scores.T, has_bar)[-1, :4]).max() > 0.6


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("traits")
    np.save(folder / "x.npy", posts(600)[0])
    settings = {
        "policy": "translate=0.08,elastic=0.03",
        "latents": 10,
        "width": 32,
        "steps": 150,
        "learning_rate": 0.006,
    }
    return fit(folder / "x.npy", model="shape", kinds=2, **settings).save(folder / "run")


def test_traits_have_sheets_statuses_and_columns(folder, tmp_path, cli):
    assert "None is tested" in cli("traits", folder)
    assert (folder / "traits" / "traits.png").exists()
    assert "reproduces" in cli("traits", folder, "--repeat")
    cli("kinds", folder, "--name", "0==first")  # a name that a spreadsheet would run as a formula
    x, labels, has_bar = posts(200, seed=1)
    np.save(tmp_path / "new.npy", x)
    cli("encode", folder, "--data", tmp_path / "new.npy", "--kinds", "--traits", "--out", tmp_path / "z.csv")
    z = pd.read_csv(tmp_path / "z.csv")
    table = ivae_da.load(folder).traits().table
    assert list(z["'=first: trait 1"].notna()) == list(z.kind == 0)
    assert len(table) == 8
    of_posts = z[labels == 0].filter(like="trait").dropna(axis=1)
    likeness = of_posts.corrwith(pd.Series(has_bar[labels == 0], of_posts.index)).abs()
    assert likeness.max() > 0.6
    assert table.set_index("name").status[likeness.idxmax().lstrip("'")] == "reproduces"


def test_traits_go_with_their_kinds(folder, tmp_path):
    run = ivae_da.load(ivae_da.load(folder).save(tmp_path / "run"))
    run.traits()
    assert "Each kind&#39;s traits" in run.report().read_text()
    run.name_kinds({0: None})
    run.kinds(count=1)
    assert "Each kind&#39;s traits" not in run.report().read_text()
    assert run.encode_traits().notna().to_numpy().all()


def test_traits_need_a_pose_and_members():
    with pytest.raises(ivae_da.UserError, match="--model equivariant or shape"):
        fit(strokes(40), model="vae").traits()
    with pytest.raises(ivae_da.UserError, match="40 training items"):
        fit(strokes(40), model="shape", latents=14).traits()
