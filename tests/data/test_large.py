"""Large images, mixed sizes, and folders that stay on the disk."""

import numpy as np
import pytest
import torch
from PIL import Image

import ivae_da
from ivae_da import UserError, load_data
from ivae_da.data import limits
from ivae_da.data.readers import stacking
from tests.helpers import TINY, specimens, write_pictures


def pictures(sizes):
    images = specimens(len(sizes))["x"].transpose(0, 2, 3, 1)
    return [np.asarray(Image.fromarray(image).resize(size[::-1])) for image, size in zip(images, sizes)]


@pytest.mark.parametrize(
    ("sizes", "shape", "stretch"),
    [
        ([(200, 200)] * 8, (200, 200), False),
        ([(300, 600)] * 8, (112, 224), False),
        ([(20, 30), (40, 24)] * 4, (40, 40), False),
        ([(300, 400)] * 7 + [(500, 350)], (168, 224), True),
    ],
)
def test_large_or_mixed_sizes_need_no_flag_and_are_read_again_alike(sizes, shape, stretch, tmp_path):
    run = ivae_da.fit(write_pictures(tmp_path / "images", pictures(sizes)), backbone="pixels", quiet=True)
    again = ivae_da.load(run.save(tmp_path / "run"))
    assert (run.read().shape[1:], run.settings["stretch"]) == (shape, stretch)
    assert again.read().fingerprint == run.read().fingerprint
    np.testing.assert_allclose(again.encode(tmp_path / "images" / "01.png"), run.encode()[1:2], atol=1e-3, rtol=1e-5)


def test_a_model_that_draws_gets_large_images_smaller():
    run = ivae_da.fit(np.stack(pictures([(150, 300)] * 8)), model="vae", quiet=True, **TINY)
    assert run.read().shape == (3, 32, 64)


@pytest.mark.parametrize("name", ["{label}/{i:02d}.png", "cell{i}_w1.png"])
def test_a_folder_that_stays_on_the_disk_gives_the_same_items(name, tmp_path, monkeypatch):
    images = pictures([(20, 30), (40, 24)] * 20)
    if "_w1" in name:
        images = [image[..., 0] for image in images]
        write_pictures(tmp_path, [255 - image for image in images], "cell{i}_w2.png")
    whole = load_data(write_pictures(tmp_path, images, name))
    monkeypatch.setattr(limits, "LAZY_BYTES", 0)
    lazy, rows = load_data(tmp_path), torch.tensor([7, 3, 3, 39])
    assert lazy.is_on_disk
    assert not whole.is_on_disk
    assert lazy.file_names == whole.file_names
    assert lazy.take(rows).equal(whole.take(rows))
    assert lazy.x[:].equal(whole.x)
    (tmp_path / lazy.file_names[3]).write_bytes(b"")
    with pytest.raises(UserError, match=f"{lazy.file_names[3]} has changed"):
        lazy.take(rows)


def test_worker_processes_read_what_one_process_reads(tmp_path, monkeypatch):
    expected = load_data(write_pictures(tmp_path, pictures([(20, 20)] * 40))).x
    monkeypatch.setattr(stacking, "HEAVY_FOLDER_BYTES", 0)
    monkeypatch.setattr(stacking, "HEAVY_FILE_BYTES", 0)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 2)
    assert load_data(tmp_path).x.equal(expected)


def test_one_message_names_all_the_unreadable_files(tmp_path):
    write_pictures(tmp_path, pictures([(20, 20)] * 8))
    (tmp_path / "02.png").write_bytes(b"no image")
    (tmp_path / "05.png").write_bytes((tmp_path / "05.png").read_bytes()[:200])
    with pytest.raises(UserError, match=r"02\.png cannot be read.*05\.png"):
        load_data(tmp_path)
