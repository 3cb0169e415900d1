"""Folders of images, in the formats and layouts in which people keep them."""

import numpy as np
import pytest
import torch
from PIL import Image

from ivae_da import Policy, UserError, load_data
from tests.helpers import strokes

X = 255 - strokes(12, 10, 14)["x"]


def sideways(image, path):
    exif = Image.Exif()
    exif[0x0112] = 6
    image.transpose(Image.Transpose.ROTATE_90).save(path, exif=exif, lossless=True)


def black_ink_on_transparency(image, path):
    ink = Image.new("RGBA", image.size)
    ink.putalpha(Image.fromarray(255 - np.asarray(image)))
    ink.save(path)


SAVERS = [
    ("00.png", Image.Image.save),
    ("01.PNG", lambda image, path: image.convert("RGB").save(path)),
    ("02 café 字.bmp", Image.Image.save),
    ("03.TIFF", Image.Image.save),
    ("04.webp", lambda image, path: image.save(path, lossless=True)),
    ("05.png", lambda image, path: image.convert("P").save(path)),
    ("06.png", black_ink_on_transparency),
    ("07.png", sideways),
    ("08.tif", sideways),
    ("09.webp", sideways),
    ("10.png", lambda image, path: Image.fromarray(np.asarray(image).astype(np.uint16) * 257).save(path)),
    ("11.png", lambda image, path: image.convert("LA").save(path)),
]


@pytest.fixture
def folder(tmp_path):
    for i, (image, (name, save)) in enumerate(zip(X, SAVERS)):
        path = tmp_path / ("a" if i < 6 else "ü") / name
        path.parent.mkdir(exist_ok=True)
        save(Image.fromarray(image), path)
    for stray in (".DS_Store", "a/._00.png", "a/Thumbs.db", "__MACOSX/a/00.png"):
        (tmp_path / stray).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / stray).write_bytes(b"junk")
    return tmp_path


def test_files_as_people_keep_them_equal_the_clean_array(folder):
    data = load_data(folder)
    torch.testing.assert_close(data.items(slice(None)), load_data(X).items(slice(None)))
    assert (data.classes, data.y.tolist()) == (["a", "ü"], [0] * 6 + [1] * 6)
    assert "Thumbs.db" in data.describe()


def test_a_rotated_colour_jpeg_loads_upright(tmp_path):
    colour = np.stack([X[0], X[0] // 2, X[0] // 4], 2).repeat(4, 0).repeat(4, 1)
    sideways(Image.fromarray(colour), tmp_path / "photo.JPG")
    assert np.abs(load_data(tmp_path).x[0].permute(1, 2, 0).numpy() - colour.astype(int)).mean() < 5


def test_a_stray_overview_does_not_set_the_size(folder):
    Image.new("L", (300, 200)).save(folder / "a" / "big.png")
    with pytest.warns(UserWarning, match="1 images are too large"):
        assert max(load_data(folder).shape) < 20
    assert load_data(folder, image_size=16).shape == (1, 16, 16)


def test_a_truncated_image_is_named(folder):
    (folder / "a" / "00.png").write_bytes((folder / "a" / "00.png").read_bytes()[:70])
    with pytest.raises(UserError, match=r"a/00\.png cannot be read"):
        load_data(folder)


def test_an_empty_folder_is_refused(tmp_path):
    with pytest.raises(UserError, match="holds no PNG"):
        load_data(tmp_path)


def test_train_and_test_folders_are_splits_and_names_give_groups(tmp_path):
    for i, image in enumerate(X):
        path = tmp_path / ("train" if i < 8 else "test") / str(i % 2) / f"writer{i // 3}_{i}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(path)
    data = load_data(tmp_path)
    assert (data.classes, data.test.tolist()) == (["0", "1"], [8, 9, 10, 11])
    data = load_data(tmp_path, groups=r"writer(\d+)")
    assert len(data.test) == 3
    assert len({data.file_names[row].split("writer")[1][0] for row in data.test}) == 1


def test_shifts_keep_a_light_background_light():
    data = load_data(255 - strokes(50, 28, 28)["x"] // 4)
    assert Policy("translate=0.3", data.padding)(data.items(slice(None))).min() > 0.7
    assert load_data(255 - X).padding == "zeros"
