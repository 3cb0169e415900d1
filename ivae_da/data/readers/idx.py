"""Reader for folders of IDX files, the format of MNIST and EMNIST."""

import gzip
import re
import string
import struct
import zlib
from pathlib import Path

import numpy as np

from ivae_da.data.limits import check_bytes
from ivae_da.data.pixels import check_item_shape
from ivae_da.data.records import Records
from ivae_da.errors import UserError
from ivae_da.settings.data import DataOptions

IMAGES = re.compile(r"(?P<prefix>(?!\.).*?)(?P<split>train|test|t10k)-images[-.]idx3-ubyte(\.gz)?")
MERGED = string.digits + string.ascii_uppercase + "abdefghnqrt"
EMNIST_CLASSES = {
    "digits": dict(enumerate(string.digits)),
    "mnist": dict(enumerate(string.digits)),
    "letters": dict(enumerate(string.ascii_uppercase, start=1)),
    "balanced": dict(enumerate(MERGED)),
    "bymerge": dict(enumerate(MERGED)),
    "byclass": dict(enumerate(string.digits + string.ascii_uppercase + string.ascii_lowercase)),
}


def emnist_classes(file_name: str) -> dict[int, str] | None:
    """The class names if this is an official EMNIST file, whose images are stored transposed."""
    name = file_name.lower()
    return next((names for split, names in EMNIST_CLASSES.items() if name.startswith(f"emnist-{split}")), None)


def find_images(folder: Path) -> dict[str, dict[str, Path]]:
    """The image files of each IDX set in a folder, by prefix and then by split."""
    sets: dict[str, dict[str, Path]] = {}
    for path in sorted(folder.glob("*idx3-ubyte*")):
        if path.is_file() and (match := IMAGES.fullmatch(path.name)):
            sets.setdefault(match["prefix"], {})["train" if match["split"] == "train" else "test"] = path
    return sets


def read_idx(path: Path, options: DataOptions | None = None) -> np.ndarray:
    with path.open("rb") as file:
        compressed = file.read(2) == b"\x1f\x8b"
    try:
        with (gzip.open if compressed else open)(path, "rb") as stream:
            magic = stream.read(4)
            if magic not in (b"\0\0\x08\x01", b"\0\0\x08\x03"):
                raise UserError(f"{path.name} is not an IDX file of bytes; fetch it again")
            shape = struct.unpack(f">{magic[3]}I", stream.read(4 * magic[3]))
            check_bytes(shape, 1)
            if options is not None:
                check_item_shape(shape, options)
            array = np.empty(shape, np.uint8)
            blocks = np.array_split(array.reshape(-1), 1 + array.size // (1 << 22))
            # Reading past the end makes gzip verify its checksum.
            if sum(stream.readinto(block.data) for block in blocks) != array.size or stream.read(1):
                raise EOFError("its size differs from its header")
    except (EOFError, gzip.BadGzipFile, zlib.error, struct.error) as error:
        raise UserError(f"{path.name} is damaged ({error}); fetch it again") from error
    return array


def find_labels(images: Path) -> Path | None:
    stem = re.sub(r"images([-.])idx3", r"labels\1idx1", images.name.removesuffix(".gz"))
    return next((path for path in (images.with_name(stem), images.with_name(stem + ".gz")) if path.is_file()), None)


def read_idx_set(files: dict[str, Path], options: DataOptions) -> Records:
    paths = [files[split] for split in ("train", "test") if split in files]
    images = [read_idx(path, options) for path in paths]
    labels = [read_idx(found) for path in paths if (found := find_labels(path))]
    if labels and [len(y) for y in labels] != [len(x) for x in images]:
        raise UserError("the label files do not match the image files in number or length; fetch them again")
    if images[0].shape[1:] != images[-1].shape[1:]:
        raise UserError(f"{paths[0].name} and {paths[-1].name} hold images of different sizes")
    classes = emnist_classes(paths[0].name)
    return Records(
        np.concatenate(images),
        np.concatenate(labels) if labels else None,
        label_names=classes,
        test_rows=len(images[1]) if len(images) == 2 else 0,
        transposed=classes is not None,
    )


def read_idx_folder(folder: Path, options: DataOptions) -> Records:
    sets = find_images(folder)
    if len(sets) > 1:
        names = ", ".join(prefix.rstrip("-") or "mnist" for prefix in sets)
        raise UserError(f"it holds several sets ({names}); choose one with --data NAME --data-dir {folder}")
    return read_idx_set(next(iter(sets.values())), options)
