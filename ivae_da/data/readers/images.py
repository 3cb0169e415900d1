"""Image files, alone or in a folder with subfolders for splits and classes, become one array."""

import json
import os
import re
import struct
import warnings
import zlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import IO

import numpy as np
from PIL import Image, UnidentifiedImageError
from tqdm import tqdm

from ivae_da.data.labels import nfc
from ivae_da.data.limits import MAX_CHANNELS, MAX_FILE_PIXELS, check_bytes, check_sides
from ivae_da.data.pixels import common_scale, flatten_alpha, framed, resize, without_spikes
from ivae_da.data.readers.pictures import PAGE, STARTS, SUFFIXES, Picture, Siblings, from_other_formats, read_tiff
from ivae_da.data.records import Records, RunOptions, reading_of, rules_of
from ivae_da.errors import UserError
from ivae_da.files import readable
from ivae_da.settings import DataOptions

HELD_OUT_FOLDERS = {"test", "val", "valid", "validation"}
MASK_FOLDER = re.compile(r"(?i)(^|/)(masks|labels|segmentations)/")
RESULT = re.compile(r"(?i)(.+?)[_-](cp_)?(?:(masks?|seg)|outlines|flows|dP|output)")  # as Cellpose names its results

Opener = Callable[[], Iterable[Picture]]

BYTE_WHITE, DEEP_WHITE = 255, 65535


def read_image_file(path: Path, options: DataOptions) -> Records:
    return read_files(path.parent, [path.name], options)


def read_image_folder(folder: Path, options: DataOptions) -> Records:
    found = list(walk(folder))
    names = [name for name in found if f".{name.rpartition('.')[2].lower()}" in SUFFIXES]
    if options.masks and Path(options.masks) != folder.resolve():  # which may lie among the images
        names = [name for name in names if not (folder.resolve() / name).is_relative_to(options.masks)]
    if not names:
        raise UserError("it holds no PNG, JPEG, BMP, TIFF, WebP, PGM or IDX files; check the path")
    notes = _skipped(set(found) - set(names), "files that are not images")
    results = _results_among(names) if rules_of(options).finds_masks else {}
    names = [name for name in names if name not in results]
    notes += _skipped({name for name, is_mask in results.items() if not is_mask}, "pictures of a segmentation")
    tops = set(map(_top, names))
    has_split = "train" in tops and (tops <= {"train", ""} or bool(tops & HELD_OUT_FOLDERS))
    if has_split:
        strays = {name for name in names if _top(name) not in ("train", *HELD_OUT_FOLDERS)}
        names, notes = (
            [name for name in names if name not in strays],
            notes + _skipped(strays, "images outside the splits"),
        )
    names.sort(key=lambda name: (has_split and _top(name) != "train", nfc(name)))
    records = read_files(folder, names, options)
    names = [names[place] for place in records.sources or []]
    folders = [name.split("/")[has_split:-1] for name in names]
    classes = [readable(parts[0]) if parts else "" for parts in folders]
    records.y, records.labels_are_names = np.array(classes) if len(set(classes)) > 1 else None, True
    records.test_rows = sum(_top(name) != "train" for name in names) if has_split else 0
    records.notes += notes
    records.mask_files = sorted(name for name, is_mask in results.items() if is_mask)
    return records


def _results_among(names: list[str]) -> dict[str, bool]:
    """The files that a segmentation has left beside the images, and whether each is a mask."""
    stems = {name: name.rpartition("/")[2].rpartition(".")[0] for name in names}
    matches = {name: match for name, stem in stems.items() if (match := RESULT.fullmatch(stem))}
    in_folder = {name for name in names if MASK_FOLDER.search(name)}
    images = {stem for name, stem in stems.items() if name not in matches and name not in in_folder}
    images |= {re.sub(r"(?i)[_-](w|ch)\d+$", "", stem) for stem in images}  # one mask may serve all the channels
    endings = {match[0].removeprefix(match[1]) for match in matches.values() if match[1] in images}
    results = dict.fromkeys(in_folder, True) if any(stems[name] in images for name in in_folder) else {}
    return results | {
        name: bool(match[3]) for name, match in matches.items() if match[0].removeprefix(match[1]) in endings
    }


def _top(name: str) -> str:
    return name.partition("/")[0].lower() if "/" in name else ""


def _skipped(names: set[str], what: str) -> list[str]:
    return [f"skipped {len(names)} {what}, such as {readable(min(names))}"] if names else []


def read_files(folder: Path, names: list[str], options: DataOptions) -> Records:
    siblings = Siblings()
    return stack_pictures([(readable(name), partial(pictures_in, folder / name, siblings)) for name in names], options)


def walk(folder: Path) -> Iterator[str]:
    """The relative paths of the visible files, without those of runs that were trained inside the folder."""

    def refuse(error: OSError) -> None:
        raise UserError(
            f"the folder {readable(error.filename)} cannot be read ({error.strerror}); allow it, or move it"
        )

    seen = set()
    for parent, children, files in os.walk(folder, onerror=refuse, followlinks=True):
        real = Path(parent).resolve()
        if real in seen:  # a link back to a folder already read
            children.clear()
            continue
        seen.add(real)
        children[:] = sorted(
            child for child in children if not child.startswith((".", "__MACOSX")) and not _is_run(Path(parent, child))
        )
        prefix = "".join(f"{part}/" for part in Path(parent).relative_to(folder).parts)
        yield from (prefix + file for file in files if not file.startswith("."))


def _is_run(folder: Path) -> bool:
    try:
        return {"format", "fingerprint"} <= json.loads((folder / "config.json").read_bytes()).keys()
    except (OSError, ValueError, AttributeError):
        return False


def pictures_in(source: Path | IO[bytes], siblings: Siblings) -> Iterator[Picture]:
    with source.open("rb") if isinstance(source, Path) else source as file:
        is_tiff = file.read(4) in STARTS
        file.seek(0)
        yield from read_tiff(source, siblings) if is_tiff else from_other_formats(file)


def stack_pictures(
    files: Sequence[tuple[str, Opener]], options: DataOptions, white: int = BYTE_WHITE, scale: float | None = None
) -> Records:
    """Each page of a file is an item, named FILE#PAGE. `sources` gives each item's place among the files."""
    stored = reading_of(options)
    scale = scale or (stored.scale if stored.mixed_sizes else None)
    images: list[np.ndarray] = []
    sizes: list[tuple[int, ...]] = []
    whites: dict[int | None, str] = {}
    records, names, sources, notes = Records(np.empty(0), channels_first=True), [], [], set()
    for place, (name, opener) in enumerate(
        tqdm(files, "reading images", unit=" files", delay=1, leave=False, disable=None)
    ):
        with _decoding(name):
            pages = []
            for each in (_as_meant(picture, options) for picture in opener()):
                sizes.append(each.pixels.shape[1:])
                pages.append(each._replace(pixels=_converted(each, white, scale, options, records.backgrounds)))
        for page, (image, has_alpha, note, own_white, *_) in enumerate(pages, 1):
            whites.setdefault(own_white, name)
            images.append(image)
            names.append(name if len(pages) == 1 else f"{name}{PAGE}{page}")
            sources.append(place)
            if has_alpha and options.background is None:
                notes.add("transparency shows white, or black behind white ink; choose with --background")
            notes.add(note)
        if pages:
            check_bytes((max(len(files), len(images)), *images[-1].shape), images[-1].itemsize)
    if not images:
        raise UserError("no item is whole: planes of its OME series are missing, or lie in other files")
    if len(whites) > 1:
        raise UserError(f"{' and '.join(whites.values())} differ in their bits a pixel; save them all alike")
    records.white = next(iter(whites))
    kinds = {image.dtype for image in images}
    if np.dtype(np.float32) in kinds and len(kinds) > 1:
        odd = next(name for name, image in zip(names, images) if image.dtype == np.float32)
        raise UserError(f"{odd} holds floats and other files do not; save them all alike")
    is_mixed = len(set(sizes)) > 1
    if is_mixed and options.size and not options.stretch and scale is None:  # only now are all the sizes known
        return stack_pictures(files, options, white, stored.scale or common_scale(np.array(sizes), options.size))
    if len(kinds) > 1:
        records = stack_pictures(files, options, DEEP_WHITE, scale)
        records.notes.append("8-bit files are scaled up to the 16 bits of the others")
        return records
    if len(images) > len(files):
        notes.add(f"each page is an item, which makes {len(images):,} from {len(files):,} files")
    records.x, records.file_names, records.sources = _stacked(images, names), names, sources
    if records.x.shape[1] == 3 and all((image == image[:1]).all() for image in records.x):
        records.x = records.x[:, :1]
        notes.add("the three colours are equal everywhere, so the images are read as grey")
    records.reading.mixed_sizes = is_mixed
    if options.size and not options.stretch:
        records.reading.scale = scale = scale or common_scale(np.array(sizes), options.size)
        if is_mixed:
            notes.add(f"the images differ in size, so all are scaled by {scale:.3g} and padded with their background")
        if cut := int((np.array(sizes) * scale > np.array(options.size) + 0.5).any(1).sum()):
            warnings.warn(
                f"{cut:,} images are too large for the set's scale, so only their middles are read", stacklevel=2
            )
    elif is_mixed:
        notes.add("each image is stretched to fill the frame, so its size is lost")
    records.notes += sorted(notes - {""})
    return records


@contextmanager
def _decoding(name: str) -> Iterator[None]:
    try:
        yield
    except UserError as error:
        raise UserError(f"{name}: {error}") from error
    except Image.DecompressionBombError as error:
        raise UserError(f"{name} is over the limit of {MAX_FILE_PIXELS:,} pixels; shrink it first") from error
    except UnidentifiedImageError as error:
        raise UserError(f"{name} cannot be read as an image; remove or replace it") from error
    except (OSError, SyntaxError, ValueError, EOFError, IndexError, RuntimeError, struct.error, zlib.error) as error:
        raise UserError(f"{name} cannot be read as an image ({error}); remove or replace it") from error


def _as_meant(picture: Picture, options: DataOptions) -> Picture:
    """Settle what a file leaves open, as the user or the run says."""
    pixels, run = picture.pixels, options if isinstance(options, RunOptions) else None
    if picture.is_deep_png and not rules_of(options).measures_depth:
        pixels = (pixels >> 8).astype(np.uint8)
    if run and run.binary:
        return Picture(_inside(picture))
    if picture.is_alpha_doubtful and (len(pixels) == run.fitted.shape[0] if run else not options.background):
        note = f"all {len(pixels)} channels are data; if the last is transparency, pass --background white or black"
        return picture._replace(has_alpha=False, note=note)
    return picture._replace(pixels=pixels)


def _inside(mask: Picture) -> np.ndarray:
    """Every label of a label image is inside. A mask that is drawn in white has soft edges, which are cut halfway."""
    levels = (mask.pixels[:-1] * (mask.pixels[-1] > 0) if mask.has_alpha else mask.pixels).max(0, keepdims=True)
    is_drawn = levels.dtype.kind == "f" or (levels.dtype == np.uint8 and levels.max() > 127)
    return (levels > (levels.max() / 2 if is_drawn else 0)).astype(np.uint8) * BYTE_WHITE


def _converted(
    picture: Picture, white: int, scale: float | None, options: DataOptions, backgrounds: set[str]
) -> np.ndarray:
    """Without transparency and at the wanted size: as float32, as bytes, or as int32 from more than 8 bits."""
    pixels, has_alpha = picture.pixels, picture.has_alpha and options.background != "none"
    size, is_bytes, is_float = options.size or pixels.shape[1:], pixels.dtype == np.uint8, pixels.dtype.kind == "f"
    check_sides(*size)
    if len(pixels) - has_alpha > MAX_CHANNELS:
        raise UserError(f"it has {len(pixels)} channels, over the limit of {MAX_CHANNELS}")
    is_as_wanted = size == pixels.shape[1:] and scale in (None, 1)
    if is_bytes and white == BYTE_WHITE and not has_alpha and is_as_wanted:
        return pixels
    values: np.ndarray = pixels.astype(np.float32)
    if not np.isfinite(values).all():
        raise UserError("it holds NaN or infinite pixels; remove or replace it")
    if is_bytes or has_alpha:
        full = BYTE_WHITE if is_bytes else 1 if is_float else picture.white or DEEP_WHITE
        values = flatten_alpha(values / full, options.background, backgrounds) if has_alpha else values / full
        values *= white if is_bytes else full
    if not is_as_wanted:
        values = values if is_bytes or is_float or not rules_of(options).measures_depth else without_spikes(values)
        values = resize(values, size) if options.stretch else framed(values, size, scale)
    return values if is_float else np.rint(values).astype(np.uint8 if is_bytes and white == BYTE_WHITE else np.int32)


def _stacked(images: list[np.ndarray], names: list[str]) -> np.ndarray:
    """Grey pictures among colour ones become colour."""
    for what, values, remedy in (
        ("size", ["{}x{}".format(*image.shape[1:]) for image in images], "resize them with --image-size"),
        (
            "channels",
            [str(len(image)) for image in images],
            "save them all alike, or if one is transparency, pass --background",
        ),
    ):
        (usual, _), *others = Counter(values).most_common()
        if others and set(values) != {"1", "3"}:
            odd, typical = (names[values.index(value)] for value in (others[0][0], usual))
            raise UserError(f"the images differ in {what}: {odd} is {others[0][0]}, but {typical} is {usual}; {remedy}")
    stack = np.empty((len(images), max(map(len, images)), *images[0].shape[1:]), images[0].dtype)
    for row, image in enumerate(images):
        stack[row] = image
    return stack
