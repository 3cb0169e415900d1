"""TIFF in the layouts that microscopes, ImageJ and tifffile write."""

import numpy as np
import pytest
import tifffile
from PIL import Image

from ivae_da import load_data
from ivae_da.errors import UserError
from tests.helpers import strokes

X = np.stack([strokes(6, 16, 20, seed)["x"] for seed in range(3)], 1)
GREY = X[:, :1]


def read(path):
    data = load_data(path)
    return data.items(slice(None)).numpy()


def write_series(folder, planes, files):
    """`planes` is (T, C, H, W), and `files[t][c]` numbers the file that holds each."""
    names = sorted(set(np.ravel(files)))
    held = {
        name: [place for place in np.ndindex(planes.shape[:2]) if files[place[0]][place[1]] == name] for name in names
    }
    places = "".join(
        f'<TiffData FirstT="{t}" FirstC="{c}" IFD="{page}" PlaneCount="1">'
        f'<UUID FileName="{name}.ome.tif">urn:uuid:{name}</UUID></TiffData>'
        for name in names
        for page, (t, c) in enumerate(held[name])
    )
    sizes = " ".join(f'Size{axis}="{side}"' for axis, side in zip("TCYXZ", (*planes.shape, 1)))
    for name in names:
        xml = (
            '<?xml version="1.0"?><OME xmlns="http://www.openmicroscopy.org/Schemas/OME/2016-06" '
            f'UUID="urn:uuid:{name}">'
            '<Image ID="Image:0"><Pixels ID="Pixels:0" DimensionOrder="XYCZT" Type="uint8" '
            f"{sizes}>{places}</Pixels></Image></OME>"
        )
        pages = np.stack([planes[place] for place in held[name]])
        tifffile.imwrite(folder / f"{name}.ome.tif", pages, description=xml, metadata=None, photometric="minisblack")


@pytest.mark.parametrize(
    "files",
    [[[t, t] for t in range(6)], [[t // 3] * 2 for t in range(6)], [[t, t + 10] for t in range(6)], [[1, 0]] * 6],
    ids=["a time in each file", "three times in each", "a plane in each", "a channel in each"],
)
def test_a_series_over_several_files_gives_each_item_once(files, tmp_path):
    write_series(tmp_path, X[:, :2], files)
    np.testing.assert_allclose(read(tmp_path), X[:, :2] / 255, atol=1e-6)


def test_an_item_that_lacks_a_plane_is_skipped_and_said(tmp_path):
    write_series(tmp_path, X[:, :2], [[t, t + 10] for t in range(6)])
    (tmp_path / "12.ome.tif").unlink()
    np.testing.assert_allclose(read(tmp_path), np.delete(X[:, :2], 2, 0) / 255, atol=1e-6)
    assert "missing" in load_data(tmp_path).describe()


RAMP = (np.arange(256) * np.array([[0], [257], [100]])).astype(np.uint16)
SAVED = {
    "zstd": (GREY, {"compression": "zstd"}, GREY / 255),
    "tiles": (GREY, {"compression": "lzw", "tile": (16, 16), "bigtiff": True, "byteorder": ">"}, GREY / 255),
    "float predictor": (np.float32(GREY / 255), {"compression": "zlib", "predictor": 3}, GREY / 255),
    "dim 12 bits": (np.uint16(GREY), {"bitspersample": 12}, GREY / 255),
    "10 bits": (np.uint16(GREY) * 4, {"bitspersample": 10}, GREY / 1023 * 4),
    "4 bits": (GREY // 16, {"bitspersample": 4}, GREY // 16 / 15),
    "1 bit": (GREY > 99, {}, GREY <= 99),  # tifffile marks it as white at zero
    "ImageJ's colour table": (GREY, {"imagej": True, "colormap": RAMP[:, np.arange(256) * 7 % 256]}, GREY / 255),
    "a smooth colour table": (GREY, {"colormap": RAMP}, GREY / 255),
    "planes of RGB": (X, {"photometric": "rgb", "planarconfig": "separate"}, X / 255),
    "ImageJ's channels": (X, {"imagej": True, "metadata": {"axes": "CYX"}}, X / 255),
    "OME's channels": (X, {"ome": True, "photometric": "minisblack", "metadata": {"axes": "CYX"}}, X / 255),
    "unmarked channels last": (X[:, :2].transpose(0, 2, 3, 1), {}, X[:, :2] / 255),
}


@pytest.mark.parametrize("name", SAVED)
def test_each_file_gives_the_values_that_its_tags_state(name, tmp_path):
    images, options, expected = SAVED[name]
    for i, image in enumerate(images):
        tifffile.imwrite(tmp_path / f"{i}.tif", image.squeeze(), **options)
    np.testing.assert_allclose(read(tmp_path), expected, atol=1e-6)


@pytest.mark.parametrize(
    ("mode", "compression"),
    [
        ("P", None),
        ("CMYK", None),
        ("YCbCr", None),
        ("RGB", "jpeg"),
        ("YCbCr", "jpeg"),
        ("1", "group4"),
        ("1", "group3"),
        ("1", None),
    ],
)
def test_what_pillow_writes_is_read_as_pillow_reads_it(mode, compression, tmp_path):
    image = Image.fromarray(X[0].transpose(1, 2, 0)).convert(mode)
    image.save(tmp_path / "a.tif", compression=compression)
    expected = np.asarray((Image.open(tmp_path / "a.tif") if compression else image).convert("RGB")).transpose(2, 0, 1)
    assert np.abs(read(tmp_path)[0] - expected / 255).mean() < 0.01


def test_files_of_two_depths_are_refused(tmp_path):
    for bits in (12, 16):
        tifffile.imwrite(tmp_path / f"{bits}.tif", np.uint16(GREY[0, 0]), bitspersample=bits)
    with pytest.raises(UserError, match="differ in their bits"):
        load_data(tmp_path)
