"""The data sets that are known by name. Every download comes from a server on the loopback address."""

import hashlib
import io
import threading
import urllib.request
import zipfile
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, HTTPServer
from unittest.mock import Mock

import numpy as np
import pooch
import pytest
import torch
from torchvision.datasets import EMNIST, MNIST, FashionMNIST

from ivae_da import UserError, load_data
from ivae_da.data.readers import named
from ivae_da.data.readers.idx import EMNIST_CLASSES
from ivae_da.settings import VERSION
from tests.helpers import TINY_FLAGS, idx_files, strokes

X = strokes(66, 12, 10)["x"]
COUNTS = {"digits": 10, "mnist": 10, "letters": 26, "balanced": 47, "bymerge": 47, "byclass": 62}


def md5(content):
    return hashlib.md5(content).hexdigest()


def write(folder, files):
    folder.mkdir(exist_ok=True)
    for name, content in files.items():
        (folder / name).write_bytes(content)


@pytest.fixture
def served(monkeypatch):
    """The files on a loopback server, which every download address now points at."""
    files = {}

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            if self.headers["User-Agent"] != f"ivae_da/{VERSION}":
                return self.send_error(403)
            if self.path[1:] not in files:
                return self.send_error(404)
            self.send_response(200)
            self.end_headers()
            self.wfile.write(files[self.path[1:]])

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        base = f"http://127.0.0.1:{server.server_port}/"
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr(EMNIST, "url", base + "gzip.zip")
        for source in (MNIST, FashionMNIST):
            monkeypatch.setattr(source, "mirrors", [base + "dead/", base])
        yield files
        server.shutdown()


def serve_emnist(split, served, cache, monkeypatch):
    first_label = 1 if split == "letters" else 0
    labels = first_label + np.arange(len(X)) % COUNTS[split]
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as zipped:
        for name, content in idx_files(f"gzip/emnist-{split}-", X.transpose(0, 2, 1), labels).items():
            zipped.writestr(name, content)
    served["gzip.zip"] = archive.getvalue()
    monkeypatch.setattr(EMNIST, "md5", md5(archive.getvalue()))
    monkeypatch.setenv("XDG_CACHE_HOME", str(cache))


def test_the_main_command_runs_from_download_to_traversal_sheet(served, tmp_path, monkeypatch, cli):
    serve_emnist("digits", served, tmp_path, monkeypatch)
    with pytest.raises(urllib.error.HTTPError, match="403"):
        urllib.request.urlopen(EMNIST.url)
    cli("train", "--data", "emnist-digits", "--steps", 2, "--out", tmp_path / "run", *TINY_FLAGS)
    assert (tmp_path / "run" / "figures" / "sheet-1.png").exists()


def test_processes_that_start_together_download_once(served, tmp_path, monkeypatch):
    serve_emnist("digits", served, tmp_path, monkeypatch)
    retrieve = Mock(wraps=pooch.retrieve)
    monkeypatch.setattr(pooch, "retrieve", retrieve)
    with ThreadPoolExecutor(4) as pool:
        fingerprints = {data.fingerprint for data in pool.map(load_data, ["emnist-digits"] * 4)}
    assert len(fingerprints) == 1
    assert retrieve.call_count == 1


@pytest.mark.parametrize("split", COUNTS)
def test_emnist_downloads_once_and_loads_upright_with_its_classes(split, served, tmp_path, monkeypatch):
    serve_emnist(split, served, tmp_path, monkeypatch)
    load_data(f"emnist-{split}")
    served.clear()
    data = load_data(f"emnist-{split}")
    assert np.array_equal(data.x[:, 0], X)
    assert data.y.tolist() == (np.arange(len(X)) % COUNTS[split]).tolist()
    assert data.classes[0] == ("A" if split == "letters" else "0")
    assert len(set(data.classes)) == COUNTS[split]
    assert len(data.test) == 4


@pytest.mark.parametrize(
    ("name", "source", "first"), [("mnist", MNIST, "0"), ("fashion-mnist", FashionMNIST, "T-shirt")]
)
@pytest.mark.parametrize("fault", ["web page", "cut short", "dead link"])
def test_a_failed_download_says_what_to_do_and_is_not_cached(name, source, first, fault, served, tmp_path, monkeypatch):
    files = idx_files("", X, np.arange(len(X)) % 10, "t10k")
    monkeypatch.setattr(source, "resources", [(file, md5(content)) for file, content in files.items()])
    if fault != "dead link":
        served.update({file: b"<html>" if fault == "web page" else content[:-9] for file, content in files.items()})
    with pytest.raises(UserError, match=r"download failed.*Put train-images.* by hand"):
        load_data(name, data_dir=tmp_path)
    assert not [path for path in tmp_path.rglob("*") if path.is_file() and path.suffix != ".lock"]
    served.update(files)
    data = load_data(name, data_dir=tmp_path)
    assert np.array_equal(data.x[:, 0], X)
    assert data.classes[0] == first


def test_dsprites_downloads_with_its_factors_and_leaves_its_pickle_shut(served, tmp_path, monkeypatch):
    archive, factors = io.BytesIO(), np.random.default_rng(0).random((len(X), 6))
    np.savez(archive, imgs=(X > 99).astype(np.uint8), latents_values=factors, metadata=np.array({}))
    served["sprites.npz"] = content = archive.getvalue()
    monkeypatch.setattr(named, "DSPRITES_URL", EMNIST.url.replace("gzip.zip", "sprites.npz"))
    with pytest.raises(UserError, match="checksum is wrong"):
        load_data("dsprites", data_dir=tmp_path)
    monkeypatch.setattr(
        named, "DSPRITES_BLOB_ID", hashlib.sha1(f"blob {len(content)}\0".encode() + content).hexdigest()
    )
    data = load_data("dsprites", data_dir=tmp_path)
    assert data.x.dtype == torch.uint8
    assert np.array_equal(data.items(slice(None))[:, 0], X > 99)
    assert data.z_names[0] == "shape"
    assert np.allclose(data.z[:, 0], factors[:, 1:])


def test_mnists_files_are_not_read_as_fashion(tmp_path):
    write(tmp_path, idx_files("", np.tile(X, (3, 1, 1)), np.resize([5, 0, 4, 1, 9, 2, 1, 3, 1, 4], 3 * len(X)), "t10k"))
    with pytest.raises(UserError, match="holds mnist"):
        load_data("fashion-mnist", data_dir=tmp_path)


def test_local_files_work_offline_by_name_and_as_a_folder(served, tmp_path):
    write(tmp_path, idx_files("", X, np.arange(len(X)) % 10, "t10k"))
    assert load_data("mnist", data_dir=tmp_path).fingerprint == load_data(tmp_path).fingerprint


@pytest.mark.parametrize(
    "damage", [lambda good: good[:-30], lambda good: b"<html>", lambda good: good[:40] + b"x" + good[41:]]
)
def test_a_damaged_idx_file_is_named(damage, tmp_path):
    files = idx_files("", X, np.arange(len(X)) % 10)
    write(tmp_path, files | {"train-images-idx3-ubyte.gz": damage(files["train-images-idx3-ubyte.gz"])})
    with pytest.raises(UserError, match="train-images"):
        load_data(tmp_path)


def test_the_sample_holds_out_every_class():
    data = load_data("sample")
    assert data.x.shape == (5000, 1, 28, 28)
    assert data.y[data.test].bincount().min() > 30


def test_official_emnist_equals_the_upright_copy(shared):
    def as_set(images):
        return {image.numpy().tobytes() for image in images}

    upright = torch.from_numpy(np.load(shared / "emnist-digits.npz")["x_test"])
    assert as_set(load_data(shared / "emnist").x) == as_set(upright)


@pytest.mark.parametrize("split", COUNTS)
def test_class_names_equal_the_official_mapping(split, shared):
    table = np.loadtxt(shared / "emnist" / f"emnist-{split}-mapping.txt", int)
    assert EMNIST_CLASSES[split] == {row[0]: chr(row[1]) for row in table}
