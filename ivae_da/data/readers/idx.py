"""Read IDX files, the format in which MNIST and EMNIST come."""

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
from ivae_da.settings import DataOptions

IMAGES_FILE = re.compile(r"(?P<prefix>(?!\.).*?)(?P<split>train|test|t10k)-images[-.]idx3-ubyte(\.gz)?")
GZIP_MAGIC = b"\x1f\x8b"
IDX_MAGICS = (b"\0\0\x08\x01", b"\0\0\x08\x03")  # of bytes, and the last is the number of axes
BLOCK_BYTES = 1 << 22  # that are unpacked at once

MERGED_CLASSES = string.digits + string.ascii_uppercase + "abdefghnqrt"  # other small letters look like their capitals
EMNIST_CLASSES = {
    "digits": dict(enumerate(string.digits)),
    "mnist": dict(enumerate(string.digits)),
    "letters": dict(enumerate(string.ascii_uppercase, start=1)),
    "balanced": dict(enumerate(MERGED_CLASSES)),
    "bymerge": dict(enumerate(MERGED_CLASSES)),
    "byclass": dict(enumerate(string.digits + string.ascii_uppercase + string.ascii_lowercase)),
}


def emnist_classes(file_name: str) -> dict[int, str] | None:
    """Return the class names if this is an official EMNIST file, whose images are stored transposed."""
    name = file_name.lower()
    return next((names for split, names in EMNIST_CLASSES.items() if name.startswith(f"emnist-{split}")), None)


def find_images(folder: Path) -> dict[str, dict[str, Path]]:
    """Return the image files of each IDX set in a folder, by their prefix and then by "train" or "test"."""
    sets: dict[str, dict[str, Path]] = {}
    for path in sorted(folder.glob("*idx3-ubyte*")):
        if path.is_file() and (match := IMAGES_FILE.fullmatch(path.name)):
            split = "train" if match["split"] == "train" else "test"
            sets.setdefault(match["prefix"], {})[split] = path
    return sets


def find_labels(images: Path) -> Path | None:
    """Return the file of labels that belongs to a file of images, if it exists."""
    stem = re.sub(r"images([-.])idx3", r"labels\1idx1", images.name.removesuffix(".gz"))
    return next((path for path in (images.with_name(stem), images.with_name(stem + ".gz")) if path.is_file()), None)


def read_idx(path: Path, options: DataOptions | None = None) -> np.ndarray:
    """Read labels (N,) or images (N, H, W), compressed or not. With `options`, they are first checked as items."""
    with path.open("rb") as file:
        is_compressed = file.read(len(GZIP_MAGIC)) == GZIP_MAGIC
    try:
        with gzip.open(path, "rb") if is_compressed else path.open("rb") as stream:
            magic = stream.read(4)
            if magic not in IDX_MAGICS:
                raise UserError(f"{path.name} is not an IDX file of bytes; fetch it again")
            axes = magic[3]
            shape = struct.unpack(f">{axes}I", stream.read(4 * axes))
            check_bytes(shape, 1)
            if options is not None:
                check_item_shape(shape, options)
            array = np.empty(shape, np.uint8)
            blocks = np.array_split(array.reshape(-1), 1 + array.size // BLOCK_BYTES)
            # Reading past the end makes gzip verify its checksum.
            if sum(stream.readinto(block.data) for block in blocks) != array.size or stream.read(1):
                raise EOFError("its size differs from its header")
    except (EOFError, gzip.BadGzipFile, zlib.error, struct.error) as error:
        raise UserError(f"{path.name} is damaged ({error}); fetch it again") from error
    return array


def read_idx_set(files: dict[str, Path], options: DataOptions) -> Records:
    """Read one set that `find_images` found, with its labels if it has any."""
    paths = [files[split] for split in ("train", "test") if split in files]
    images = [read_idx(path, options) for path in paths]
    labels = [read_idx(path) for path in map(find_labels, paths) if path]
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
    """Read the one IDX set that a folder holds."""
    sets = find_images(folder)
    if len(sets) > 1:
        names = ", ".join(prefix.rstrip("-") or "mnist" for prefix in sets)
        raise UserError(f"it holds several sets ({names}); choose one with --data NAME --data-dir {folder}")
    return read_idx_set(next(iter(sets.values())), options)
