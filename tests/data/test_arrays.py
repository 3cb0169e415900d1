"""Arrays in every layout and range, with their labels, splits and options."""

import numpy as np
import pytest
import torch

from ivae_da import UserError, load_data
from ivae_da.data import limits
from tests.helpers import strokes

X = strokes(40, 9, 13)["x"]
FORMS = {
    "channels first": X[:, None],
    "channels last": X[..., None],
    "Fortran order": np.asfortranarray(X),
    "int64": X.astype(np.int64),
    "uint16": X.astype(np.uint16) * 257,
    "big-endian uint16": (X.astype(np.uint16) * 257).astype(">u2"),
    "floats in 0..1": X / 255,
    "floats in 0..255": X.astype(np.float32),
    "floats in -1..1": X / 127.5 - 1,
    "opaque alpha": np.stack([X, np.full_like(X, 255)], 3),
    "white ink on transparency": np.stack([np.full_like(X, 255), X], 3),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_the_same_images_loads_alike(form, tmp_path):
    np.save(tmp_path / "x.npy", FORMS[form])
    loaded = load_data(tmp_path / "x.npy").items(slice(None))
    torch.testing.assert_close(loaded, torch.from_numpy(X[:, None]) / 255)


@pytest.mark.parametrize("seed", range(20))
def test_layouts_agree_for_random_shapes(seed):
    random = np.random.default_rng(seed)
    x = random.integers(0, 256, (random.integers(1, 6), random.choice([1, 3]), *random.integers(8, 129, 2)), np.uint8)
    for source in (x, torch.from_numpy(x), x.transpose(0, 2, 3, 1)):
        assert np.array_equal(load_data(source).x, x)
    assert np.array_equal(load_data(x, transpose=True).x, x.swapaxes(2, 3))
    assert load_data(x, image_size=(9, 20)).shape == (x.shape[1], 9, 20)


def test_booleans_are_black_and_white():
    assert np.array_equal(load_data(X > 99).items(slice(None))[:, 0], X > 99)


def test_an_unusual_range_is_refused_until_it_is_given():
    with pytest.raises(UserError, match="--pixel-range"):
        load_data(X / 50 - 2)
    torch.testing.assert_close(load_data(X / 51 - 2, pixel_range="-2:3").x[:, 0], torch.from_numpy(X) / 255)


def with_nan():
    x = X / 255
    x[7, 2, 2] = np.nan
    return x


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"x": with_nan()}, "item 7 holds NaN"),
        ({"x": np.array([{}, {}])}, "pickled"),
        ({"x": X[:0]}, "empty"),
        ({"x": X[0, 0]}, "shape"),
        ({"x": X[:, :5]}, "8 to 256"),
        ({"x": np.full((9, 3), "a")}, "give numbers"),
        ({"x": X, "y": np.arange(3)}, r"y has shape \(3,\)"),
        ({"x": X, "a": X[:, :8]}, "a has shape"),
        ({"x_train": X, "x_test": X[:, :8]}, "x_test has"),
        ({"x_train": X, "x_test": X, "a_train": X}, "x_test has no a"),
        ({"pictures": X, "more": X}, "name the items x"),
    ],
)
def test_bad_arrays_get_a_message_that_names_the_file(arrays, message, tmp_path):
    np.savez(tmp_path / "bad.npz", **arrays)
    with pytest.raises(UserError, match=rf"bad\.npz: .*{message}"):
        load_data(tmp_path / "bad.npz")


@pytest.mark.parametrize("name", ["x.npy", "x.npz"])
@pytest.mark.parametrize("kept", [0, 5, 60, 2000])
def test_a_truncated_file_is_named(name, kept, tmp_path):
    path = tmp_path / name
    save = np.save if name == "x.npy" else np.savez
    save(path, X)
    path.write_bytes(path.read_bytes()[:kept])
    with pytest.raises(UserError, match=f"{name}: damaged"):
        load_data(path)


def test_limits_are_enforced_before_anything_is_read(tmp_path, monkeypatch):
    np.lib.format.open_memmap(tmp_path / "wide.npy", "w+", np.uint8, (10, 999, 999))
    np.savez(tmp_path / "many.npz", x=X)
    monkeypatch.setattr(limits, "MAX_BYTES", 1000)
    monkeypatch.setattr(np.lib.format, "read_array", None)
    for name in ("wide.npy", "many.npz"):
        with pytest.raises(UserError, match="over the limit"):
            load_data(tmp_path / name)


@pytest.mark.parametrize(
    ("labels", "classes"),
    [
        (["b", "ä"], ["b", "ä"]),
        ([b"b", b"c"], ["b", "c"]),
        (["9", "10"], ["9", "10"]),
        ([1.0, 7.0], ["1", "7"]),
        (np.eye(2), ["0", "1"]),
    ],
)
def test_labels_of_any_kind_count_from_zero(labels, classes):
    data = load_data({"x": X, "y": np.concatenate([labels] * 20)})
    assert (data.y.tolist(), data.classes) == ([0, 1] * 20, classes)


def test_a_given_test_split_comes_last():
    data = load_data({"x_train": X[:30], "x_test": X[30:]})
    assert np.array_equal(data.x[:, 0], X)
    assert data.test.tolist() == list(range(30, 40))


@pytest.mark.parametrize("seed", range(10))
def test_splits_and_parts_never_divide_a_group(seed):
    writers = np.random.default_rng(seed).integers(0, 12, len(X))
    data = load_data({"x": X, "writer": writers}, groups="writer", split_seed=seed)
    pieces = [data.test, data.part("1/2", seed).train, data.part("2/2", seed).train]
    assert sorted(torch.cat(pieces).tolist()) == list(range(len(X)))
    assert sum(len(set(writers[piece.numpy()])) for piece in pieces) == len(set(writers))
    assert all(map(len, pieces))


@pytest.mark.parametrize(
    ("labels", "classes"),
    [
        ([-1, 0, 1, 1], ["0", "1"]),
        (["-1", "9", "10", "9"], ["9", "10"]),
        ([-1, 1], ["-1", "1"]),
        ([-2, -1], ["-2", "-1"]),
    ],
)
def test_minus_one_is_no_label_unless_it_is_plainly_a_class(labels, classes):
    data = load_data({"x": X, "y": np.resize(labels, 40)})
    assert data.classes == classes
    assert (data.y[0] == -1) == ("-1" not in classes)


def test_masked_values_are_never_data():
    with pytest.raises(UserError, match="masked"):
        load_data(list(np.ma.masked_equal(X, 0)))
    assert np.array_equal(load_data(np.ma.masked_array(X)).x[:, 0], X)
    assert load_data({"x": X, "y": np.ma.masked_equal(np.arange(40) % 3, 2)}).y[:3].tolist() == [0, 1, -1]


@pytest.mark.parametrize(
    ("source", "option"),
    [
        (X, {"keys": "x=a"}),
        (X, {"label_column": "a"}),
        (X, {"vectors": True}),
        (X, {"data_dir": "."}),
        (X, {"columns": "a"}),
        (X[:, 0], {"image_size": 9}),
        (X[:, 0], {"pixel_range": "0:9"}),
        (X[:, 0], {"transpose": True}),
        (X[:, 0], {"background": "none"}),
        ({"x": X, "kind": np.arange(40)}, {"label_column": "kind"}),
    ],
)
def test_an_option_that_would_do_nothing_is_refused(source, option):
    with pytest.raises(UserError, match=f"--{next(iter(option)).replace('_', '-')} does not apply"):
        load_data(source, **option)


def test_a_whole_number_may_have_a_point():
    expected = load_data(X, image_size=8, split_seed=2)
    assert load_data(X, image_size=8.0, split_seed=2.0).fingerprint == expected.fingerprint
