"""Files as instruments and tools save them."""

import h5py
import numpy as np
import pandas as pd
import pytest
import tifffile
import torch
from PIL import Image

import ivae_da
from ivae_da import UserError, load_data
from ivae_da.data import limits
from tests.helpers import specimens, write_pictures

GUID = "0A1B2C3D-0000-1111-2222-ABCDEF01234{}"
WELLS = [(row, column) for row in range(1, 9) for column in (1, 2, 11)]


def noise(seed=0, shape=(16, 16)):
    return np.random.default_rng(seed).integers(60, 200, shape, np.uint8)


def write(folder, names):
    for seed, name in enumerate(names):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(noise(seed)).save(folder / name)
    return folder


def plate_map(folder, column="well"):
    wells = [f"{row}{number:02}" for row in "ABCDEFGH" for number in range(1, 13)]
    pd.DataFrame({column: wells, "treatment": [f"of {well}" for well in wells]}).to_csv(folder / "map.csv", index=False)
    return folder / "map.csv"


@pytest.mark.parametrize("name", ["r{r:02}c{c:02}f01p01-ch1sk1.tif", "Row{r}_Col{c}.tif", "x_{l}{c:02}f01.tif"])
@pytest.mark.parametrize("join", [None, "well"])
def test_each_image_gets_its_own_well(name, join, tmp_path):
    wells = {name.format(r=r, c=c, l="abcdefgh"[r - 1]): f"of {'ABCDEFGH'[r - 1]}{c:02}" for r, c in WELLS}
    data = load_data(write(tmp_path / "cells", wells), metadata=plate_map(tmp_path), join=join)
    assert dict(zip(data.file_names, data.metadata["treatment"])) == wells


def test_the_number_of_a_field_is_no_well_but_one_row_of_a_plate_is(tmp_path):
    with pytest.raises(UserError, match="--join"):
        load_data(write(tmp_path / "a", [f"scan_f{i:02}.png" for i in range(1, 9)]), metadata=plate_map(tmp_path))
    data = load_data(write(tmp_path / "b", [f"scan_F{i:02}.png" for i in range(1, 9)]), metadata=plate_map(tmp_path))
    assert data.metadata["treatment"][0] == "of F01"


@pytest.mark.parametrize("join", [None, "well_position"])
def test_wells_are_joined_under_another_name_and_not_by_their_order(join, tmp_path):
    table = plate_map(tmp_path, "well_position")
    wells = pd.read_csv(table).well_position[::-1]
    profiles = pd.DataFrame(np.random.default_rng(0).normal(size=(96, 2)), columns=["a", "b"])
    data = load_data(profiles.assign(Metadata_Well=wells.to_numpy()), metadata=table, join=join)
    assert data.metadata["treatment"].tolist() == [f"of {well}" for well in wells]


@pytest.mark.parametrize(
    ("first", "second", "channels"),
    [
        ("B - {}(fld 1 wv UV - DAPI).tif", "B - {}(fld 1 wv Blue - FITC).tif", None),
        ("A{}_01_1_1_DAPI_001.tif", "A{}_01_2_1_Texas Red_001.tif", None),
        ("p_B{}_T0001F001L01A01Z01C01.tif", "p_B{}_T0001F001L01A02Z01C02.tif", "c01,c02"),
        ("C1-cell{}.tif", "C2-cell{}.tif", "c1,c2"),
        ("xy{}c1t1.tif", "xy{}c2t1.tif", "c1,c2"),
        ("cell{}_DAPI.tif", "cell{}_Lamin.tif", "dapi,lamin"),
        ("cell{}_405nm.tif", "cell{}_488nm.tif", "405nm,488nm"),
        ("cell{}_blue.png", "cell{}_red.png", "blue,red"),
    ],
)
def test_the_files_of_one_field_are_its_channels_or_the_flag_is_asked_for(first, second, channels, tmp_path):
    write(tmp_path, [name.format(number) for number in range(10, 18) for name in (first, second)])
    if channels:
        with pytest.raises(UserError, match=f"--channels {channels}"):
            load_data(tmp_path)
    assert load_data(tmp_path, channels=channels).x.shape == (8, 2, 16, 16)


@pytest.mark.parametrize(
    ("image", "thumbnail"),
    [
        (f"s_A{{}}_s1{GUID.format(0)}.tif", f"s_A{{}}_s1_thumb{GUID.format(1)}.tif"),
        ("{}.png", "thumbnails/{}.jpg"),
        ("cell{}.tif", "cell{}_thumbnail.png"),
    ],
)
def test_thumbnails_are_no_items(image, thumbnail, tmp_path):
    write(tmp_path, [name.format(number) for number in range(8) for name in (image, thumbnail)])
    assert load_data(tmp_path).file_names == [image.format(number) for number in range(8)]


def test_pictures_of_thumbs_are_items_and_jfif_is_jpeg(tmp_path):
    write(tmp_path, [name.format(i) for i in range(3) for name in ("left{}_thumb.png", "thumb/{}.png", "palm/{}.jfif")])
    assert len(load_data(tmp_path)) == 9


def indexed(path, labels):
    image = Image.fromarray(labels, "P")
    image.putpalette([255, 255, 255, 0, 0, 0, 9, 0, 0, *[200] * 759])
    image.save(f"{path}.png")


@pytest.mark.parametrize(
    "save",
    [
        lambda path, labels: tifffile.imwrite(f"{path}.tif", np.float32(labels), imagej=True),
        lambda path, labels: tifffile.imwrite(f"{path}.tif", np.where(labels, labels, np.nan).astype("f4")),
        lambda path, labels: tifffile.imwrite(f"{path}.tif", np.uint8(255 * (labels > 0)), photometric="miniswhite"),
        lambda path, labels: tifffile.imwrite(f"{path}.tif", -labels.astype(np.int16)),
        lambda path, labels: Image.fromarray(labels).save(f"{path}.png"),
        indexed,
    ],
)
def test_in_a_mask_every_value_but_zero_is_inside(save, tmp_path):
    labels = np.zeros((16, 16), np.uint8)
    labels[:4], labels[6:10], labels[12:] = 1, 2, 200
    (tmp_path / "masks").mkdir()
    for number in range(8):
        save(tmp_path / "masks" / str(number), labels)
    data = load_data(write(tmp_path / "cells", [f"{i}.png" for i in range(8)]), masks=tmp_path / "masks")
    assert ((data.x[:, 0].numpy() > 0) == (labels > 0)).all()


@pytest.mark.parametrize(
    ("stored", "read"),
    [((32, 32, 9), (1, 9, 32, 32)), ((45, 38, 16), (1, 16, 45, 38)), ((40, 16, 12), (40, 1, 16, 12))],
)
def test_a_tiff_of_many_channels_last_is_one_item_and_a_stack_is_many(stored, read, tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", noise(shape=stored))
    assert load_data(tmp_path / "a.tif").x.shape == read


@pytest.mark.parametrize(
    ("factor", "compression"), [(np.uint8(1), None), (np.uint8(1), "jpeg"), (np.uint16(257), None)]
)
def test_cmyk_is_read_as_its_colours(factor, compression, tmp_path):
    colours = Image.fromarray(noise(shape=(3, 3, 3))).resize((32, 32))
    inks = np.asarray(colours.convert("CMYK")) * factor
    tifffile.imwrite(tmp_path / "a.tif", inks, photometric="separated", compression=compression)
    read = load_data(tmp_path / "a.tif", pixel_range=(0, 255 * int(factor))).items(slice(1))[0].permute(1, 2, 0)
    assert np.abs(255 * read.numpy() - np.asarray(colours)).mean() < 2


@pytest.mark.parametrize("ending", ["gz", "bz2", "xz", "zip"])
def test_a_compressed_table_is_read_as_the_plain_one(ending, tmp_path):
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(12, 2)), columns=["a", "b"]).assign(kind=["x", "y"] * 6)
    path = tmp_path / f"t.csv.{ending}"
    frame.to_csv(path, index=False)
    np.testing.assert_allclose(load_data(path).x, frame[["a", "b"]], rtol=1e-6)
    assert load_data(np.eye(12), metadata=path).metadata["kind"].tolist() == frame.kind.tolist()


def test_a_dataframe_in_hdf5_is_refused_by_name(tmp_path):
    with h5py.File(tmp_path / "t.h5", "w") as file:
        file.create_group("df").attrs["pandas_type"] = "frame"
        file["df/block0_values"], file["df/axis1"] = np.ones((50, 9)), np.arange(50)
    with pytest.raises(UserError, match=r"DataFrame.*to_parquet"):
        load_data(tmp_path / "t.h5")


@pytest.mark.parametrize(
    ("header", "names"),
    [
        (",Nucleus,,Cell,\nlabel,area,mean,area,mean", ["Nucleus_area", "Nucleus_mean", "Cell_area", "Cell_mean"]),
        ("label,Nucleus,,Cell,\n,area,mean,area,mean", ["Nucleus_area", "Nucleus_mean", "Cell_area", "Cell_mean"]),
        ("label,A,A,B,B\n,405,488,405,488", ["A_405", "A_488", "B_405", "B_488"]),
    ],
)
def test_a_header_of_two_rows_names_the_columns(header, names, tmp_path):
    values = np.random.default_rng(0).normal(size=(12, 4))
    rows = (",".join(["ab"[i % 2], *map(str, row)]) for i, row in enumerate(values))
    (tmp_path / "t.csv").write_text("\n".join([header, *rows]))
    data = load_data(tmp_path / "t.csv")
    assert (data.columns, data.classes) == (names, ["a", "b"])
    np.testing.assert_allclose(data.x, values, rtol=1e-6)


def test_metadata_may_have_a_header_of_two_rows(tmp_path):
    (tmp_path / "t.csv").write_text("file,drug,\n,name,dose\n" + "".join(f"{i}.png,x,{i}\n" for i in range(8)))
    data = load_data(write(tmp_path / "cells", [f"{i}.png" for i in range(8)]), metadata=tmp_path / "t.csv")
    assert {name: cells[3] for name, cells in data.metadata.items()} == {"drug_name": "x", "drug_dose": "3"}


@pytest.mark.parametrize(("key", "first"), [("y_names", 0), ("classes", 0), ("y_names", 1)])
def test_an_arrays_classes_have_their_names(key, first):
    data = load_data({"x": np.eye(12), "y": first + np.arange(12) % 2, key: np.array(["wild type", "knock-out"])})
    assert data.label_names(torch.arange(2)) == ["wild type", "knock-out"]


def test_labels_are_spelled_as_groups_are_but_an_alphabet_keeps_its_cases():
    typed = np.array(["Control", "control ", "control", "drug  A", "drug A", "1.0"] * 2)
    assert load_data({"x": np.eye(12), "y": typed}).classes == ["1.0", "control", "drug A"]
    letters = np.array([*"abcdefghijkl", *"ABCDEFGHIJKL"])
    assert len(load_data({"x": np.eye(24), "y": letters}).classes) == 24


def test_the_estimator_takes_a_series_of_paths(tmp_path):
    paths = pd.Series(sorted(map(str, write(tmp_path, [f"{i}.png" for i in range(20)]).iterdir())))
    assert ivae_da.Estimator(backbone="pixels", latents=4).fit_transform(paths).shape == (20, 4)


@pytest.fixture
def large(tmp_path, monkeypatch):
    """A folder that is read in place, in which each image is there twice."""
    monkeypatch.setattr(limits, "LAZY_BYTES", 1000)
    monkeypatch.setattr("ivae_da.data.stored.SAMPLE_ROWS", 4)
    return write_pictures(tmp_path / "cells", specimens(50)["x"].transpose(0, 2, 3, 1).repeat(2, 0))


def test_a_large_folder_is_split_as_a_small_one_is(large, monkeypatch):
    in_place = load_data(large)
    monkeypatch.undo()
    assert in_place.is_on_disk
    assert in_place.test.tolist() == load_data(large).test.tolist()
    assert not np.isin(in_place.test // 2, in_place.train // 2).any()


def test_a_large_folder_outlasts_a_deleted_file_and_notices_a_changed_one(large):
    run = ivae_da.fit(large, backbone="pixels", quiet=True)
    before = run.read()
    (large / before.file_names[before.train[0]]).unlink()
    after = run.read(large)
    assert [after.file_names[row] for row in after.test] == [before.file_names[row] for row in before.test]
    write(large, [after.file_names[5]])
    with pytest.raises(UserError, match="has changed"):
        run.encode(large, split="test")
    with pytest.raises(UserError, match="has changed"):
        after.items(torch.tensor([5]))
