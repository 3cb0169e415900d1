"""Containers, channels, objects in memory, and data that stays on the disk."""

import io
import os
import sys

import anndata
import h5py
import hdf5plugin
import numpy as np
import pandas as pd
import pytest
import scipy.io
import tifffile
import torch
from PIL import Image
from scipy import sparse

import ivae_da
from ivae_da import UserError, load_data
from ivae_da.data import limits, splits
from ivae_da.data.stored import StoredItems
from tests.helpers import TINY_FLAGS, fit, strokes, vectors, write_pictures

X, Y = strokes(40, 9, 13).values()


def write_hdf5(path, arrays, **options):
    with h5py.File(path, "w") as file:
        for key, array in arrays.items():
            file.create_dataset(key, data=array, **options)
    return path


def write_mat_7_3(path, arrays):
    with h5py.File(path, "w", userblock_size=512) as file:
        file.update({key: array.T for key, array in arrays.items()})
    with path.open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\2IM")


WRITERS = {
    "a.npz": lambda path, arrays: np.savez(path, **arrays),
    "a.h5": write_hdf5,
    "a.mat": scipy.io.savemat,
    "b.mat": write_mat_7_3,
}


@pytest.mark.parametrize("name", WRITERS)
def test_any_container_gives_its_one_large_array_or_the_chosen_keys(name, tmp_path):
    path = tmp_path / name
    WRITERS[name](path, {"scans": X, "kind": Y[:, None], "dose": np.ones((40, 1))})
    assert np.array_equal(load_data(path).x[:, 0], X)
    assert "unused keys: " in load_data(path).describe()
    data = load_data(path, keys="x=scans,y=kind")
    assert data.fingerprint == load_data({"x": X, "y": Y}).fingerprint
    assert "unused keys: dose;" in data.describe()
    with pytest.raises(UserError, match=r"no key 'nope'.*scans"):
        load_data(path, keys="y=nope")
    WRITERS[name](path, {"before": X, "after": X})
    with pytest.raises(UserError, match="--keys x=KEY"):
        load_data(path)
    path.write_bytes(path.read_bytes()[:700])
    with pytest.raises(UserError, match=rf"{name}: (damaged|cannot be read|it has no key)"):
        load_data(path, keys="x=after")


@pytest.mark.parametrize(
    "keys",
    [
        "x y x_test y_test",
        "x_train y_train x_val y_val",
        "train_images train_labels test_images test_labels",
        "train/imgs train/label valid/imgs valid/label",
    ],
)
def test_splits_are_read_under_their_usual_names(keys, tmp_path):
    data = load_data(write_hdf5(tmp_path / "a.h5", dict(zip(keys.split(), (X[:30], Y[:30], X[30:], Y[30:])))))
    assert np.array_equal(data.x[:, 0], X)
    assert np.array_equal(data.y, Y)
    assert data.test.tolist() == list(range(30, 40))


def test_a_split_may_lack_labels_and_an_alias_may_mean_something_else():
    assert load_data({"x": X[:30], "y": Y[:30], "x_test": X[30:]}).y[28:32].tolist() == [0, 1, -1, -1]
    assert "unused keys: labels, target" in load_data({"x": X, "labels": ["up", "down"], "target": X}).describe()


def test_dsprites_own_file_gives_its_factors_and_keeps_its_pickle_shut(tmp_path):
    factors = np.column_stack([np.ones(40), np.random.default_rng(0).random((40, 5))])
    np.savez(tmp_path / "d.npz", imgs=(X > 99).view(np.uint8), latents_values=factors, metadata=np.array({"a": 1}))
    data = load_data(tmp_path / "d.npz")
    assert data.z_names[:2] == ["shape", "scale"]
    assert "unused keys: metadata" in data.describe()
    with pytest.raises(UserError, match="pickled"):
        load_data(tmp_path / "d.npz", keys="y=metadata")


def test_matlab_keeps_its_items_on_the_last_axis(tmp_path):
    colour = np.stack([X, X // 2, X // 3], 1)
    scipy.io.savemat(
        tmp_path / "svhn.mat", {"X": colour.transpose(2, 3, 1, 0), "y": np.array(["ab"[y] for y in Y], object)}
    )
    data = load_data(tmp_path / "svhn.mat")
    assert np.array_equal(data.x, colour)
    assert np.array_equal(data.y, Y)
    assert data.classes == ["a", "b"]
    scipy.io.savemat(tmp_path / "frey.mat", {"ff": X.reshape(40, -1).T})
    assert np.array_equal(load_data(tmp_path / "frey.mat", image_size="9x13").x[:, 0], X)


def test_a_frame_parquet_and_h5ad_read_as_the_csv_does(tmp_path):
    x = vectors(40)["x"].astype(np.float32)
    frame = pd.DataFrame(x, [f"cell{i}" for i in range(40)], list("abcd")).assign(
        kind=pd.Categorical(["u", None, "v", "u"] * 10)
    )
    frame.to_csv(tmp_path / "t.csv")
    frame.to_parquet(tmp_path / "t.parquet")
    anndata.AnnData(
        sparse.csr_matrix(x), frame[["kind"]], pd.DataFrame(index=list("abcd")), layers={"raw": 2 * x}
    ).write_h5ad(tmp_path / "t.h5ad")
    for source in (frame, *(tmp_path / f"t.{suffix}" for suffix in ("csv", "parquet", "h5ad"))):
        data = load_data(source)
        assert np.array_equal(data.x, x)
        assert data.y[:4].tolist() == [0, -1, 1, 0]
        assert (data.columns, data.classes, data.file_names[1]) == (list("abcd"), ["u", "v"], "cell1")
    assert np.array_equal(load_data(tmp_path / "t.h5ad", keys="x=raw,y=kind").x, 2 * x)
    with pytest.raises(UserError, match="row 0 has no finite value for 'b'"):
        load_data(frame.assign(b=np.nan))


def test_a_missing_library_is_named(tmp_path, monkeypatch):
    write_hdf5(tmp_path / "a.h5", {"x": X})
    monkeypatch.setitem(sys.modules, "h5py", None)
    with pytest.raises(UserError, match="pip install h5py"):
        load_data(tmp_path / "a.h5")


def test_images_one_by_one_read_as_the_array_does(tmp_path):
    def png(image):
        buffer = io.BytesIO()
        Image.fromarray(image).save(buffer, "PNG")
        return {"bytes": buffer.getvalue(), "path": None}

    pictures = list(map(Image.fromarray, X))
    paths = sorted(write_pictures(tmp_path, X).glob("*.png"))
    pd.DataFrame({"image": list(map(png, X)), "label": Y}).to_parquet(tmp_path / "hub.parquet")
    pairs = torch.utils.data.TensorDataset(torch.from_numpy(X)[:, None], torch.from_numpy(Y))
    labelled = [
        pairs,
        torch.utils.data.StackDataset(image=pictures, label=Y),
        list(zip(pictures, Y)),
        tmp_path / "hub.parquet",
    ]
    for source in (pictures, paths, list(map(str, paths)), list(X), X.tolist(), *labelled):
        assert np.array_equal(load_data(source).x[:, 0], X)
    assert all(np.array_equal(load_data(source).y, Y) for source in labelled)
    run = fit(pictures)
    np.testing.assert_allclose(run.encode(pictures[3].convert("RGB")), run.encode()[3:4], atol=1e-5)
    for source, message in (([], "it is empty"), ([pictures[0], 3], "among images or paths"), (object(), "is no data")):
        with pytest.raises(UserError, match=message):
            load_data(source)


@pytest.mark.parametrize("channels", [2, 4, 5, 16])
def test_every_channel_is_data(channels, tmp_path):
    x = np.stack([strokes(6, 20, 20, seed)["x"] for seed in range(channels)], 1)
    (tmp_path / "samples").mkdir()
    for i, image in enumerate(x):
        tifffile.imwrite(tmp_path / "samples" / f"{i}.tif", image, photometric="minisblack", planarconfig="separate")
    tifffile.imwrite(tmp_path / "movie.tif", x, imagej=True, metadata={"axes": "TCYX"})
    for source in (x, x.transpose(0, 2, 3, 1), tmp_path / "samples", tmp_path / "movie.tif"):
        assert np.array_equal(load_data(source).x, x)


def test_five_channels_work_with_the_commands(tmp_path, cli, refused):
    np.save(tmp_path / "x.npy", np.stack([strokes(40, seed=seed)["x"] for seed in range(5)], 1))
    data = ["--data", tmp_path / "x.npy"]
    cli("train", *data, "--out", tmp_path / "run", "--steps", 5, *TINY_FLAGS, "--latents", 9, "--model", "shape")
    cli("report", tmp_path / "run")
    assert ivae_da.load(tmp_path / "run").traverse(1).tiles(0).shape[2:] == (1, 2 * 13, 3 * 13)
    cli("moments", *data, "--size", 1, "--out", tmp_path / "m.npz")
    assert "5 channels" in refused("train", *data, "--policy", "hue=0.1", "--out", tmp_path / "other")


@pytest.mark.parametrize("orientation", range(1, 9))
def test_tiffs_turn_as_pillow_turns_a_png(orientation, tmp_path):
    exif = Image.Exif()
    exif[274] = orientation
    Image.fromarray(X[0]).save(tmp_path / "a.png", exif=exif)
    content = (tmp_path / "a.png").read_bytes()
    start = content.index(b"eXIf") - 4
    end = start + 12 + int.from_bytes(content[start : start + 4])
    (tmp_path / "late.png").write_bytes(content[:start] + content[end:-12] + content[start:end] + content[-12:])
    tifffile.imwrite(
        tmp_path / "a.tif",
        65535 - 257 * X[0].astype(np.uint16),
        photometric="miniswhite",
        extratags=[(274, "H", 1, orientation)],
    )
    Image.fromarray(X[0]).save(tmp_path / "lzw.tif", compression="tiff_lzw", exif=exif)
    expected = load_data(tmp_path / "a.png").items(slice(None))
    assert expected.shape[2:] == ((9, 13) if orientation < 5 else (13, 9))
    for name in ("late.png", "a.tif", "lzw.tif"):
        torch.testing.assert_close(load_data(tmp_path / name).items(slice(None)), expected)


@pytest.mark.parametrize("compression", [None, "tiff_lzw"])
def test_each_page_is_an_item(compression, tmp_path):
    for name, pages in (("a/s.tif", X[:30]), ("b/s.tif", X[30:])):
        (tmp_path / name).parent.mkdir()
        first, *rest = map(Image.fromarray, pages)
        first.save(tmp_path / name, save_all=True, append_images=rest, compression=compression)
    data = load_data(tmp_path)
    assert np.array_equal(data.x[:, 0], X)
    assert data.y.sum() == 10
    assert data.file_names[31] == "b/s.tif#2"


def test_folders_keep_their_split_and_lose_no_class(tmp_path, cli, monkeypatch):
    write_pictures(tmp_path, X[:30], "train/{label}/{i:02d}.pgm")
    write_pictures(tmp_path, X[30:], "val/{i}.pgm")
    write_pictures(tmp_path, X[:1], "overview.png")
    data = load_data(tmp_path)
    assert (data.classes, len(data.test), set(data.y[data.test].tolist())) == (["a", "b"], 10, {-1})
    assert "overview.png" in data.describe()
    assert "10 items have no label" in data.describe()
    assert "100.00% correct on 3 " in cli("regress", "--data", tmp_path, "--policy", "none", "--ridge", 0.1)
    assert fit(tmp_path, condition="label").traverse(1).row_names == ["a", "b"]

    def scandir(path, real=os.scandir):
        if str(path).endswith("b"):
            raise PermissionError(13, "Permission denied", str(path))
        return real(path)

    monkeypatch.setattr("os.scandir", scandir)
    with pytest.raises(UserError, match=r"train.b cannot be read"):
        load_data(tmp_path)


def test_flat_rows_are_images_given_their_size():
    assert np.array_equal(load_data(X.reshape(40, -1), image_size="9x13").x[:, 0], X)
    assert load_data(X.reshape(40, -1), image_size="9x13", vectors=True).shape == (117,)


LARGE = {
    "bytes.npy": lambda path: np.save(path, strokes(200)["x"]),
    "deep.npy": lambda path: np.save(path, np.asfortranarray(strokes(200)["x"][..., None].astype(">u2") * 257)),
    "vectors.npy": lambda path: np.save(path, vectors(400, 20)["x"]),
    "plain.h5": lambda path: write_hdf5(path, strokes(200)),
    "split.h5": lambda path: write_hdf5(
        path,
        {"x_train": strokes(180)["x"], "x_test": X[:, :9, :9].repeat(2, 1).repeat(2, 2)[:, :12, :12]},
        compression="gzip",
    ),
}


@pytest.mark.parametrize("name", LARGE)
def test_data_past_the_limit_trains_resumes_and_encodes_as_it_would_in_memory(name, tmp_path, monkeypatch, no_figures):
    path = tmp_path / name
    LARGE[name](path)
    monkeypatch.setattr(splits, "MAX_SEARCHED", 0)  # data that is read in place is not searched for copies

    def results(out):
        fit(path, out=out, steps=5, policy="noise=0.1")
        ivae_da.fit(out=out, resume=True, steps=10, quiet=True)
        run = ivae_da.load(out)
        return run.read(), run.encode(), run.encode(split="test"), run.check()["reconstruction"].value

    _, *expected = results(tmp_path / "in memory")
    monkeypatch.setattr(limits, "MAX_BYTES", 10_000)
    data, *found = results(tmp_path / "in place")
    assert isinstance(data.x, StoredItems)
    assert "in place" in data.describe()
    for ours, theirs in zip(found, expected):
        np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-5)


def test_hdf5_links_filters_and_open_handles(tmp_path):
    write_hdf5(tmp_path / "raw.h5", {"frames": X}, **hdf5plugin.Blosc())
    with h5py.File(tmp_path / "a.h5", "a") as file:
        file["scan/frames"] = h5py.ExternalLink("raw.h5", "/frames")
        file["scan/labels"] = Y
        file["alias"] = h5py.SoftLink("/scan/frames")
        file["scan/loop"] = h5py.SoftLink("/")
        file["broken"] = h5py.SoftLink("/gone")
        file.flush()
        for source in (tmp_path / "a.h5", file, file["scan"], file["alias"]):
            assert np.array_equal(load_data(source).x[:, 0], X)
        assert np.array_equal(load_data(file, keys="x=alias,y=scan/labels").y, Y)
    with pytest.raises(UserError, match="closed"):
        load_data(file)


def test_a_virtual_dataset_whose_source_is_gone_is_refused(tmp_path):
    layout = h5py.VirtualLayout(X.shape, X.dtype)
    layout[:] = h5py.VirtualSource("gone.h5", "x", X.shape)
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_virtual_dataset("x", layout)
    with pytest.raises(UserError, match=r"gone\.h5, which is missing"):
        load_data(tmp_path / "a.h5")


@pytest.mark.parametrize("as_cells", [False, True])
def test_matlab_7_3_text_labels_are_text_and_its_objects_are_skipped(as_cells, tmp_path):
    names = np.array(["up  ", "flat"])[Y]
    write_mat_7_3(tmp_path / "a.mat", {"x": X})
    with h5py.File(tmp_path / "a.mat", "r+") as file:

        def text(key, rows):
            file[key] = np.array([list(map(ord, row)) for row in rows], np.uint16).T
            file[key].attrs["MATLAB_class"] = np.bytes_("char")
            return file[key].ref

        if as_cells:
            file["labels"] = np.array(
                [[text(f"#refs#/{i}", [name.strip()]) for i, name in enumerate(names)]], h5py.ref_dtype
            )
        else:
            text("labels", names)
        file["y"] = np.zeros((1, 6), np.uint32)
        file["y"].attrs["MATLAB_object_decode"] = 3
    data = load_data(tmp_path / "a.mat")
    assert data.label_names(data.rows()) == list(np.char.strip(names))
    assert "1 MATLAB objects" in data.describe()


def test_anndata_in_memory_is_read_and_a_loader_is_refused():
    x = vectors(40)["x"].astype(np.float32)
    data = load_data(anndata.AnnData(sparse.csr_matrix(x), {"kind": ["u", "v"] * 20})[10:], columns="1,3")
    assert np.array_equal(data.x, x[10:, 1::2])
    assert data.classes == ["u", "v"]
    with pytest.raises(UserError, match=r"\.dataset"):
        load_data(torch.utils.data.DataLoader(torch.from_numpy(X), batch_size=8))
