"""Reader for image files, alone or in a folder with optional class subfolders."""

import json
import os
import unicodedata
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from ivae_da.data.limits import MAX_FILE_PIXELS, check_bytes, check_sides
from ivae_da.data.pixels import flatten_alpha, resize
from ivae_da.data.records import Records
from ivae_da.errors import UserError
from ivae_da.files import readable
from ivae_da.settings.data import DataOptions

SUFFIXES = {".png", ".jpg", ".jpeg", ".bmp", ".tif", ".tiff", ".webp"}
FORMATS = ("PNG", "JPEG", "BMP", "TIFF", "WEBP")
GREY_MODES = ("1", "L", "LA")
DEEP_MODES = ("I", "F")  # more than 8 bits, and so no fixed white
SPLIT_FOLDERS = {"train", "test", "val", "valid", "validation"}


def read_image_file(path: Path, options: DataOptions) -> Records:
    return _read_files(path.parent, [path.name], options)


def read_image_folder(folder: Path, options: DataOptions) -> Records:
    found = list(walk(folder))
    names = [name for name in found if Path(name).suffix.lower() in SUFFIXES]
    if not names:
        raise UserError("it holds no PNG, JPEG, BMP, TIFF, WebP or IDX files; check the path")
    tops = {name.partition("/")[0].lower() for name in names}
    has_split = "train" in tops and tops <= SPLIT_FOLDERS

    def is_test(name: str) -> bool:
        return has_split and not name.lower().startswith("train/")

    names.sort(key=lambda name: (is_test(name), unicodedata.normalize("NFC", name)))
    folders = [name.split("/")[has_split:-1] for name in names]
    classes = [unicodedata.normalize("NFC", readable(parts[0])) if parts else "(no folder)" for parts in folders]
    records = _read_files(folder, names, options)
    records.y = np.array(classes) if len(set(classes)) > 1 else None
    records.test_rows = sum(map(is_test, names))
    if skipped := sorted(set(found) - set(names)):
        records.notes.append(f"skipped {len(skipped)} files that are not images, such as {skipped[0]}")
    return records


def walk(folder: Path) -> Iterator[str]:
    """The relative paths of the visible files, without those of runs that were trained inside the folder."""
    seen = set()
    for parent, children, files in os.walk(folder, followlinks=True):
        real = Path(parent).resolve()
        if real in seen:  # a link back to a folder already read
            children.clear()
            continue
        seen.add(real)
        children[:] = sorted(
            child for child in children if not child.startswith((".", "__MACOSX")) and not _is_run(Path(parent, child))
        )
        yield from (Path(parent, file).relative_to(folder).as_posix() for file in files if not file.startswith("."))


def _is_run(folder: Path) -> bool:
    try:
        return {"format", "fingerprint"} <= json.loads((folder / "config.json").read_bytes()).keys()
    except (OSError, ValueError, AttributeError):
        return False


@contextmanager
def _opened(folder: Path, name: str) -> Iterator[Image.Image]:
    try:
        # Given a path, Pillow maps the file and scrambles a TIFF that has an orientation tag.
        with (folder / name).open("rb") as file, Image.open(file, formats=FORMATS) as image:
            if image.width * image.height > MAX_FILE_PIXELS:
                raise Image.DecompressionBombError
            yield image
    except Image.DecompressionBombError as error:
        raise UserError(f"{name} is over the limit of {MAX_FILE_PIXELS:,} pixels; shrink it first") from error
    except UnidentifiedImageError as error:
        raise UserError(f"{name} cannot be read as an image; remove or replace it") from error
    except (OSError, SyntaxError, ValueError) as error:
        raise UserError(f"{name} cannot be read as an image ({error}); remove or replace it") from error


def _read_files(folder: Path, names: list[str], options: DataOptions) -> Records:
    sizes, modes, transparent = [], [], False
    for name in names:
        with _opened(folder, name) as image:
            # The base class reads what the header holds; PNG's own method decodes the pixels.
            sideways = Image.Image.getexif(image).get(ExifTags.Base.Orientation, 1) in (5, 6, 7, 8)
            stored = image.size if sideways and image.format != "TIFF" else image.size[::-1]
            sizes.append(stored)
            modes.append(image.mode.partition(";")[0])
            transparent |= image.has_transparency_data
    size = options.size or _common_size(names, sizes)
    check_sides(*size)
    deep = any(mode in DEEP_MODES for mode in modes)
    if "F" in modes and len(set(modes)) > 1:
        raise UserError(f"{names[modes.index('F')]} holds floats and other files do not; save them all alike")
    channels = 1 if all(mode in GREY_MODES + DEEP_MODES for mode in modes) else 3
    dtype = np.dtype(np.float32 if "F" in modes else np.int32 if deep else np.uint8)
    check_bytes((len(names), channels, *size), dtype.itemsize)
    images = np.empty((len(names), channels, *size), dtype)
    backgrounds: set[str] = set()
    for row, name in enumerate(names):
        with _opened(folder, name) as image:
            pixels = _decode(ImageOps.exif_transpose(image), 65535 if deep else 255, options.background, backgrounds)
        if not np.isfinite(pixels).all():
            raise UserError(f"{name} holds NaN or infinite pixels; remove or replace it")
        pixels = pixels if pixels.shape[1:] == size else resize(pixels, size)
        images[row] = pixels if "F" in modes else np.rint(pixels)
    is_grey = all((image == image[:1]).all() for image in images)
    records = Records(
        images[:, :1] if is_grey else images, file_names=list(map(readable, names)), backgrounds=backgrounds
    )
    if transparent and options.background is None:
        records.notes.append("transparency shows white, or black behind white ink; choose with --background")
    return records


def _common_size(names: list[str], sizes: list[tuple[int, int]]) -> tuple[int, int]:
    (usual, _), *others = Counter(sizes).most_common()
    if others:
        odd = others[0][0]
        raise UserError(
            f"the images differ in size: {names[sizes.index(odd)]} is {odd[0]}x{odd[1]}, but "
            f"{names[sizes.index(usual)]} is {usual[0]}x{usual[1]}; resize them with --image-size"
        )
    return usual


def _decode(image: Image.Image, white: int, background: str | None, used: set[str]) -> np.ndarray:
    if image.mode.partition(";")[0] in DEEP_MODES:
        return np.asarray(image, dtype=np.float32)[None]
    planes = np.asarray(image.convert("LA" if image.mode in GREY_MODES else "RGBA")).transpose(2, 0, 1)
    return flatten_alpha(planes.astype(np.float32) / 255, background, used) * white
