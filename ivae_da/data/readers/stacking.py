"""Pictures from many files become one array, with one size, depth and number of channels."""

import struct
import warnings
import zlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import numpy as np
from PIL import Image, UnidentifiedImageError
from tqdm import tqdm

from ivae_da.data.limits import MAX_CHANNELS, MAX_FILE_PIXELS, check_bytes, check_sides
from ivae_da.data.pixels import common_scale, flatten_alpha, framed, resize
from ivae_da.data.ranges import without_spikes
from ivae_da.data.readers.pictures import PAGE, Picture, from_other_formats
from ivae_da.data.readers.tiff import STARTS, Siblings, read_tiff
from ivae_da.data.records import Records, RunOptions, reading_of
from ivae_da.errors import UserError
from ivae_da.settings.data import DataOptions

Opener = Callable[[], Iterable[Picture]]

BYTE_WHITE, DEEP_WHITE = 255, 65535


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
    if picture.is_deep_png and reading_of(options).legacy:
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
        values = values if is_bytes or is_float or reading_of(options).legacy else without_spikes(values)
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
