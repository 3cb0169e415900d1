"""Sizes, channels, masks and depths, as microscopes and their programs write them."""

import warnings

import numpy as np
import pandas as pd
import pytest
import tifffile
import torch
from PIL import Image

from ivae_da import UserError, load_data
from ivae_da.data.pixels import framed
from tests.helpers import fit
from tests.projects import cell, save


def blobs(count, radius=0.5, side=16, seed=0):
    random = np.random.default_rng(seed)
    return np.stack([cell(random, radius, side) for _ in range(count)])


def everything(data):
    return data.items(slice(None)).numpy()


@pytest.mark.parametrize("seed", range(20))
def test_framing_keeps_area_aspect_centre_and_background(seed):
    random = np.random.default_rng(seed)
    sides, frame = random.integers(20, 90, 2), random.integers(24, 48, 2)
    scale, level = random.uniform(0.6, 1) * (frame / sides).min(), random.random()
    y, x = np.meshgrid(*((np.arange(side) + 0.5) / side - 0.5 for side in sides), indexing="ij")
    ink = np.exp(-(x**2 + y**2) / 0.03)
    found = framed((level + ink[None]).astype(np.float32), frame.tolist(), scale, sharp=True)[0] - level
    assert found.shape == tuple(frame)
    assert abs(found[0, 0]) < 1e-3
    assert found.sum() == pytest.approx(ink.sum() * scale**2, rel=0.02)
    blur = max(1, scale) / 6**0.5  # of a triangular filter
    for axis in (0, 1):
        places, profile = np.arange(frame[axis]) + 0.5, found.sum(1 - axis) / found.sum()
        assert places @ profile == pytest.approx(frame[axis] / 2, abs=0.05)
        spread = ((places - frame[axis] / 2) ** 2 @ profile) ** 0.5
        assert spread == pytest.approx(np.hypot(0.015**0.5 * sides[axis] * scale, blur), rel=0.03)


def test_ink_along_most_of_a_tight_crops_border_is_not_its_background():
    image = np.ones((1, 20, 8), np.float32)
    image[:, :, 0], image[:, :12, -1], image[:, 0] = np.linspace(0, 0.5, 20), np.linspace(0.1, 0.6, 12), 0.2
    assert framed(image, (32, 32), 1, sharp=True)[0, 0, 0] == 1


SIDES = np.array([20, 30, 24, 36] * 6)


@pytest.fixture
def crops(tmp_path):
    """Dark cells, cropped tightly."""
    for i, side in enumerate(SIDES):
        save(tmp_path / "crops" / f"{i:02}.png", 1 - blobs(1, 0.7, side, seed=1)[0])
    pd.DataFrame({"file": [f"{i:02}" for i in range(24)], "large": SIDES > 25}).to_csv(tmp_path / "t.csv", index=False)
    return tmp_path / "crops"


def test_crops_share_one_scale_also_in_later_data(crops, tmp_path):
    run = fit(crops, image_size=18)
    areas = (1 - everything(run.read())).sum((1, 2, 3))
    np.testing.assert_allclose(areas / areas.max(), (SIDES / 36) ** 2, atol=0.01)
    np.testing.assert_allclose(run.encode([crops / "00.png"]), run.encode()[:1], atol=1e-5)
    np.testing.assert_allclose(run.encode(everything(run.read())), run.encode(), atol=1e-5)


def test_a_stray_overview_does_not_shrink_the_crops(crops):
    before = everything(load_data(crops, image_size=18))
    save(crops / "overview.png", np.ones((400, 400)))
    with pytest.warns(UserWarning, match="1 images are too large"):
        np.testing.assert_array_equal(everything(load_data(crops, image_size=18))[:-1], before)


def test_after_stretching_nothing_claims_to_have_tested_size(crops, tmp_path):
    settings = {"model": "equivariant", "policy": "zoom=0.8:1.25", "metadata": tmp_path / "t.csv"}
    run = fit(crops, image_size=16, stretch=True, **settings)
    found = run.contrast("large", unit="none")
    assert "zoom" not in [effect["name"] for effect in found.effects]
    for result in (found, run.outliers(), run.methods()):
        assert "Size was ignored" in str(result)


STAINS = np.stack([blobs(8, radius) for radius in (0.3, 0.6)], 1)
DEEP = np.rint(65535 * STAINS).astype(np.uint16)


def write_channels(folder, naming, channels):
    for i, channel in np.ndindex(8, 2):
        save(folder / naming.format(i=i, c=channels[channel]), DEEP[i, channel])
    return folder


@pytest.mark.parametrize(
    ("naming", "channels"),
    [
        ("A01_s{i}_{c}.tif", ["w1", "w2"]),
        ("A01_s{i}_{c}.tif", ["w1DAPI", "w2GFP"]),
        ("s{i}_{c}8F3C0A1B-1234-4ABC-9DEF-0123456789A{i}.tif", ["w1", "w2"]),
        ("r01c0{i}f01p01-{c}sk1fk1fl1.tif", ["ch1", "ch2"]),
        ("cell{i}_{c}.png", ["DAPI", "GFP"]),
    ],
)
def test_a_file_for_each_channel_makes_one_item(naming, channels, tmp_path):
    write_channels(tmp_path, naming, channels)
    np.testing.assert_allclose(everything(load_data(tmp_path)), STAINS, atol=1e-4)
    assert load_data(tmp_path, channels="none").x.shape[:2] == (16, 1)
    np.testing.assert_allclose(everything(load_data(tmp_path, channels=channels[::-1])), STAINS[:, ::-1], atol=1e-4)


@pytest.mark.parametrize(("naming", "channels"), [("p_{c}_{i}.tif", ["w1", "w2"]), ("{c}/{i}.tif", ["dapi", "gfp"])])
def test_what_may_be_wells_or_classes_is_asked_about(naming, channels, tmp_path):
    write_channels(tmp_path, naming, channels)
    with pytest.raises(UserError, match=f"--channels {','.join(channels)} if they are, and else --channels none"):
        load_data(tmp_path)
    data = load_data(tmp_path, channels=",".join(channels))
    assert data.x.shape[:2] == (8, 2)
    assert data.classes == []


def test_a_column_for_each_channel_in_a_listing_or_in_the_metadata(tmp_path):
    write_channels(tmp_path / "cells", "{c}{i}.tif", "nb")
    names = {f"FileName_{stain}": [f"{c}{i}.tif" for i in range(8)] for stain, c in (("DNA", "n"), ("Actin", "b"))}
    table = pd.DataFrame(names).assign(PathName_DNA="cells", PathName_Actin="cells", well=list("abcdefgh"))
    table.to_csv(tmp_path / "t.csv", index=False)
    for data in (load_data(tmp_path / "t.csv"), load_data(tmp_path / "cells", metadata=tmp_path / "t.csv")):
        np.testing.assert_allclose(everything(data), STAINS, atol=1e-4)
        assert data.metadata["well"].tolist() == list("abcdefgh")


def test_any_channels_file_names_its_item_and_an_item_that_lacks_one_is_skipped(tmp_path):
    folder = write_channels(tmp_path / "cells", "s{i}_{c}.tif", ["w1", "w2"])
    (folder / "s0_w1.tif").unlink()
    (tmp_path / "t.csv").write_text("file,n\n" + "".join(f"s{i}_w2.tif,n{i}\n" for i in range(7, 0, -1)))
    (tmp_path / "bad.txt").write_text("s3_w2.tif\n")
    data = load_data(folder, metadata=tmp_path / "t.csv", exclude=tmp_path / "bad.txt")
    assert data.metadata["n"].tolist() == [f"n{i}" for i in range(1, 8)]
    assert data.excluded_names() == ["s3_w1.tif"]
    assert "skipped 1 files" in data.describe()


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_a_tiffs_fourth_channel_is_a_stain_unless_it_is_opaque_or_said_to_be_transparency(dtype, tmp_path):
    stains = np.rint(np.iinfo(dtype).max * np.concatenate([STAINS[0], STAINS[1]])).astype(dtype)
    tifffile.imwrite(tmp_path / "a.tif", stains.transpose(1, 2, 0), photometric="rgb")
    np.testing.assert_allclose(everything(load_data(tmp_path))[0], stains / np.iinfo(dtype).max, atol=1e-6)
    assert load_data(tmp_path, background="white").shape[0] == 3
    Image.new("RGBA", (16, 16), (9, 99, 199, 255)).save(tmp_path / "a.tif")
    assert load_data(tmp_path).shape[0] == 3


def test_a_deep_colour_png_keeps_its_levels(tmp_path):
    colour = np.rint(4095 * np.concatenate([STAINS[0], STAINS[1, :1]])).astype(np.uint16)
    save(tmp_path / "a.png", colour.transpose(1, 2, 0))
    np.testing.assert_allclose(everything(load_data(tmp_path))[0], colour / 4095, atol=1e-6)


@pytest.mark.parametrize("offset", [100, 33_000])
@pytest.mark.parametrize("stray", ["none", "hot once", "hot in all", "dead in all", "a saturated image"])
def test_a_cameras_range_comes_from_its_images(offset, stray):
    clean = blobs(150)
    frames = (offset + 600 * clean).astype(np.uint16)
    places = {"hot once": np.s_[3, 0, 0], "a saturated image": np.s_[3], "none": np.s_[:0]}
    frames[places.get(stray, np.s_[:, 0, 0])] = 0 if "dead" in stray else 65535
    found = everything(load_data(frames))[4:, 0, 1:]
    assert np.ptp(found) > 0.8
    assert np.corrcoef(found.ravel(), clean[4:, 1:].ravel())[0, 1] > 0.9999


@pytest.mark.parametrize("side", [16, 48])
def test_hot_pixels_do_not_set_the_range_of_resized_files(side, tmp_path):
    frames = (100 + 600 * blobs(20, side=32)).astype(np.uint16)
    frames[:, [2, 9, 28], [5, 30, 3]] = 65535
    for i, frame in enumerate(frames):
        save(tmp_path / f"{i}.tif", frame)
    assert np.quantile(everything(load_data(tmp_path, image_size=side)), 0.95) > 0.45


def test_a_dim_stain_gets_its_own_range_and_a_brighter_plate_stays_brighter():
    frames = (100 + np.array([30_000, 500])[:, None, None] * np.tile(STAINS, (4, 1, 1, 1))).astype(np.uint16)
    run = fit(frames)
    assert everything(run.read()).max((0, 2, 3)).min() > 0.99
    np.testing.assert_allclose(run.encode(load_data(frames // 2)), run.encode(frames // 2), atol=5e-3)
    with pytest.warns(UserWarning, match="clipped|unlike"):
        assert everything(run.read(frames // 10 * 21)).mean() > 1.1 * everything(run.read()).mean()


def write_segmented(folder, seed=0):
    """Each cell has a neighbour in its corner, and two labels of its own."""
    images = blobs(12, seed=seed)
    labels = (images > 0.5) * np.where(np.arange(16) < 8, 1, 300)
    images[:, :2, :2] = 1
    for i in range(12):
        save(folder / f"c{i:02}.png", images[i])
        save(folder / f"c{i:02}_cp_masks.png", labels[i].astype(np.uint16))
        save(folder / f"c{i:02}_outlines.png", images[i])
    return images, labels > 0


def test_cellposes_results_are_masks_and_not_items(tmp_path):
    images, inside = write_segmented(tmp_path)
    np.testing.assert_allclose(everything(load_data(tmp_path))[:, 0], images * inside, atol=0.003)
    np.testing.assert_allclose(everything(load_data(tmp_path, masks="none"))[:, 0], images, atol=0.003)
    (tmp_path / "c00.png").unlink()
    assert len(load_data(tmp_path)) == 11


@pytest.mark.parametrize(
    ("image", "mask"),
    [
        ("images/a{i}_{c}.tif", "masks/a{i}.png"),
        ("a{i}_{c}.tif", "a{i}_mask.png"),
        ("a{i}_{c}.tif", "a{i}_w2_cp_masks.png"),
    ],
)
def test_one_mask_serves_all_of_an_items_channels(image, mask, tmp_path):
    write_channels(tmp_path, image, ["w1", "w2"])
    for i in range(8):
        save(tmp_path / mask.format(i=i), (STAINS[i, 1] > 0.5).astype(np.uint8))
    np.testing.assert_allclose(everything(load_data(tmp_path)), STAINS * (STAINS[:, 1:] > 0.5), atol=1e-4)


def test_masks_follow_crops_of_mixed_sizes(crops):
    for i, side in enumerate(SIDES):
        save(crops / f"{i:02}_mask.png", np.pad(np.ones((side // 2, side - 4)), [(2, side // 2 - 2), (2, 2)]))
    whole, masked = (1 - everything(load_data(crops, image_size=36, masks=masks))[:, 0] for masks in ("none", None))
    np.testing.assert_allclose(masked[:, :20].sum((1, 2)), whole[:, :20].sum((1, 2)), rtol=0.02)
    assert masked[:, 20:].max() < 0.05


def test_later_data_has_its_own_masks_or_is_refused(tmp_path):
    for i, image in enumerate(blobs(12, 0.3)):
        save(tmp_path / "one" / f"c{i:02}.png", image)
        save(tmp_path / "masks" / f"c{i:02}.png", 1.0 * (image > 0.5))
        save(tmp_path / "bare" / f"c{i:02}.png", image[::-1])
    run = fit(tmp_path / "one", masks=tmp_path / "masks")
    images, inside = write_segmented(tmp_path / "two", seed=1)
    with warnings.catch_warnings(action="ignore"):
        np.testing.assert_allclose(everything(run.read(tmp_path / "two"))[:, 0], images * inside, atol=0.003)
    with pytest.raises(UserError, match=r"--masks FOLDER.*--masks none"):
        run.read(tmp_path / "bare")
    assert run.read(tmp_path / "bare", masks="none").x.equal(load_data(tmp_path / "bare").x)


@pytest.mark.parametrize("copies", [2, 5, 12])
def test_near_copies_stay_on_one_side_of_the_split(copies):
    random, originals = np.random.default_rng(0), 600 // copies
    source = random.permutation(600) % originals
    x = np.stack([np.roll(image, random.integers(-1, 2, 2), (0, 1)) for image in blobs(originals)[source]])
    data = load_data((x * random.uniform(0.9, 1, (600, 1, 1)) + random.normal(0, 0.003, x.shape)).clip(0, 1))
    assert not set(source[data.train]) & set(source[data.test])
    assert 45 <= len(data.test) <= 75


def test_equal_vectors_do_too_and_other_data_is_split_by_rows():
    x = np.random.default_rng(0).normal(size=(200, 3))
    twice = load_data(np.tile(x, (2, 1)))
    assert not set((twice.train % 200).tolist()) & set((twice.test % 200).tolist())
    assert torch.equal(
        load_data(x).test, torch.from_numpy(np.random.RandomState(0).permutation(200) < 20).nonzero()[:, 0]
    )
