"""Pictures become one array of one size and depth. Those of a large folder stay in their files."""

import hashlib
import struct
import warnings
import zlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

import numpy as np
import torch
from PIL import Image, UnidentifiedImageError
from tqdm import tqdm

from ivae_da.data import limits
from ivae_da.data.limits import MAX_CHANNELS, MAX_FILE_PIXELS, check_bytes, check_sides
from ivae_da.data.pixels import common_scale, flatten_alpha, framed, resize, sizing_for, stretched_scale, without_spikes
from ivae_da.data.preprocessing import Rules
from ivae_da.data.readers.pictures import PAGE, Picture, Siblings, pictures_in
from ivae_da.data.records import Records, RunOptions, reading_of, rules_of
from ivae_da.data.stored import Decoded, OnDisk
from ivae_da.errors import UserError, listed
from ivae_da.files import readable
from ivae_da.settings import DataOptions

File = tuple[str, Callable[[], Iterable[Picture]]]  # its name, and what opens it

BYTE_WHITE, DEEP_WHITE = 255, 65535
SIZED, MANY_FILES = 16, 2000  # files that are looked at first to choose a size, if there are more than so many
SHARED_BYTES, SHARED_FILES = 1 << 26, 32  # of a folder, and at once, from which worker processes repay their cost
HEAVY_BYTES = 1 << 18  # of the mean file. Lighter ones take a millisecond or two, and a worker takes 400 MB


@dataclass
class Opened:
    """One file: its pages as they are converted, their sizes before that, or why it cannot be read."""

    pages: list[Picture] = field(default_factory=list)
    sizes: list[tuple[int, ...]] = field(default_factory=list)
    backgrounds: set[str] = field(default_factory=set)
    problems: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Reader:
    """Each file is converted as it is opened, so large images are never all in memory."""

    options: DataOptions
    white: int = BYTE_WHITE
    scale: float | None = None
    in_workers: bool = False

    @property
    def chooses_size(self) -> bool:
        return self.options.size is None and not isinstance(self.options, RunOptions)

    def open(self, name: str, opener: Callable[[], Iterable[Picture]]) -> Opened:
        found, options = Opened(), self.options
        with _decoding(name, found.problems):
            for each in (_as_meant(picture, options) for picture in opener()):
                found.sizes.append(each.pixels.shape[1:])
                if not self.chooses_size or max(found.sizes[-1]) <= limits.MAX_SIDE:
                    pixels = _converted(each, self.white, self.scale, options, found.backgrounds)
                    found.pages.append(each._replace(pixels=pixels, stored=None))
        return found

    def each(self, files: Sequence[File]) -> Iterator[Opened]:
        if not self.in_workers or len(files) < SHARED_FILES or torch.get_num_threads() == 1:
            return (self.open(*file) for file in files)
        import joblib  # which can warn as it starts

        workers = joblib.Parallel(min(8, torch.get_num_threads()), return_as="generator", batch_size=SHARED_FILES // 4)
        return workers(joblib.delayed(self.open)(*file) for file in files)


def stack_files(folder: Path, names: list[str], options: DataOptions, may_stay: bool = False) -> Records:
    """The files of an OME series belong together, so they are read by one process, and once."""
    is_series, siblings = any(".ome." in name.lower() for name in names), Siblings()
    size = sum(path.stat().st_size for name in names if (path := folder / name).is_file())
    files = [(readable(name), partial(pictures_in, folder / name, siblings)) for name in names]
    is_heavy = size > max(SHARED_BYTES, HEAVY_BYTES * len(names))
    return stack_pictures(files, options, is_heavy and not is_series, may_stay and not is_series)


def stack_pictures(
    files: Sequence[File], options: DataOptions, in_workers: bool = False, may_stay: bool = False
) -> Records:
    """Each page of a file is an item, named FILE#PAGE. `sources` gives each item's place among the files."""
    stored = reading_of(options)
    reader = Reader(options, scale=stored.scale if stored.mixed_sizes else None, in_workers=in_workers)
    is_slow = in_workers or len(files) > MANY_FILES
    few = files[:: 1 + len(files) // SIZED] if reader.chooses_size and is_slow else []  # which saves a pass
    sizes = [size for file in few for size in reader.open(*file).sizes]
    is_large = sizes and np.median(np.max(sizes, 1)) > limits.MAX_SIDE
    return _in_our_size(files, reader, sizes, may_stay) if is_large else _stacked(files, reader, may_stay)


def _in_our_size(files: Sequence[File], reader: Reader, sizes: list[tuple[int, ...]], may_stay: bool) -> Records:
    sizing = sizing_for(np.array(sizes))
    records = _stacked(files, replace(reader, options=replace(reader.options, **sizing)), may_stay)
    return replace(records, sizing=sizing)


def _stacked(files: Sequence[File], reader: Reader, may_stay: bool) -> Records:
    options, records = reader.options, Records(np.empty(0), channels_first=True)
    images: list[np.ndarray] = []
    sizes: list[tuple[int, ...]] = []
    digests: list[int] = []
    whites: dict[int | None, str] = {}
    problems: dict[str, str] = {}
    places, names, notes, stays, is_grey = [], [], set(), False, True
    bar = tqdm(reader.each(files), "reading images", len(files), unit=" files", delay=1, leave=False, disable=None)
    for place, ((name, _), opened) in enumerate(zip(files, bar)):
        if opened.problems:
            problems[name] = opened.problems[0]
        sizes += opened.sizes
        records.backgrounds |= opened.backgrounds
        if opened.pages and not images:
            stays = (
                may_stay and len(opened.pages) == 1 and len(files) * opened.pages[0].pixels.nbytes > limits.LAZY_BYTES
            )
        for page, (image, has_alpha, note, own_white, *_) in enumerate(opened.pages):
            whites.setdefault(own_white, name)
            is_grey = is_grey and bool((image == image[:1]).all())
            images.append(np.broadcast_to(image.dtype.type(), image.shape) if stays else image)  # only its form
            names.append(name if len(opened.pages) == 1 else f"{name}{PAGE}{page + 1}")
            places.append((place, page))
            digests.append(_digest(image))
            if has_alpha and options.background is None:
                notes.add("transparency shows white, or black behind white ink; choose with --background")
            notes.add(note)
        if opened.pages and not stays:
            check_bytes((max(len(files), len(images)), *images[-1].shape), images[-1].itemsize)
    _require_readable(problems)
    if sizes and reader.chooses_size and sizing_for(np.array(sizes)):
        images.clear()
        return _in_our_size(files, reader, sizes, may_stay)
    kinds, is_mixed = _depths(images, names, whites), len(set(sizes)) > 1
    if is_mixed and options.size and not options.stretch and reader.scale is None:  # only now are all the sizes known
        images.clear()
        scale = reading_of(options).scale or common_scale(np.array(sizes), options.size)
        return _stacked(files, replace(reader, scale=scale), may_stay)
    if len(kinds) > 1:
        records = _stacked(files, replace(reader, white=DEEP_WHITE), may_stay)
        records.notes.append("8-bit files are scaled up to the 16 bits of the others")
        return records
    if len(images) > len(files):
        notes.add(f"each page is an item, which makes {len(images):,} from {len(files):,} files")
    shape = _common_shape(images, names)
    if shape[0] == 3 and is_grey:
        shape = (1, *shape[1:])
        notes.add("the three colours are equal everywhere, so the images are read as grey")
    read = partial(_read_again, files, places, digests, reader, shape)
    decoded = Decoded((len(images), *shape), images[0].dtype, read)
    records.digests = np.array(digests, np.int64) if rules_of(options).digests_files else None
    records.x = OnDisk([decoded]) if stays else _as_one(images, shape)
    records.white, records.file_names, records.sources = next(iter(whites)), names, [place for place, _ in places]
    records.reading.mixed_sizes = is_mixed
    records.notes += sorted((notes | _scale_notes(records, reader, np.array(sizes))) - {""})
    return records


def _digest(image: np.ndarray) -> int:
    return int.from_bytes(hashlib.sha256(np.ascontiguousarray(image).data).digest()[:8], "little", signed=True)


def _read_again(
    files: Sequence[File],
    places: list[tuple[int, int]],
    digests: list[int],
    reader: Reader,
    shape: tuple[int, ...],
    rows: np.ndarray,
) -> np.ndarray:
    images = []
    for row, opened in zip(rows, reader.each([files[places[row][0]] for row in rows])):
        name, page = files[places[row][0]][0], places[row][1]
        if opened.problems or len(opened.pages) <= page or _digest(opened.pages[page].pixels) != digests[row]:
            raise UserError(f"{name} has changed or gone since it was first read; restore it, or start again")
        images.append(opened.pages[page].pixels)
    return _as_one(images, shape)


def _require_readable(problems: dict[str, str]) -> None:
    if problems:
        (_, first), *others = problems.items()
        raise UserError(first + (f". Nor can these: {listed([name for name, _ in others])}" if others else ""))


def _depths(images: list[np.ndarray], names: list[str], whites: dict[int | None, str]) -> set[np.dtype]:
    """The types of number among them, if those can be brought to one."""
    if not images:
        raise UserError("no item is whole: planes of its OME series are missing, or lie in other files")
    if len(whites) > 1:
        raise UserError(f"{' and '.join(whites.values())} differ in their bits a pixel; save them all alike")
    kinds = {image.dtype for image in images}
    if np.dtype(np.float32) in kinds and len(kinds) > 1:
        odd = next(name for name, image in zip(names, images) if image.dtype == np.float32)
        raise UserError(f"{odd} holds floats and other files do not; save them all alike")
    return kinds


def _scale_notes(records: Records, reader: Reader, sizes: np.ndarray) -> set[str]:
    """Also give the records their scale."""
    frame, is_mixed = reader.options.size, records.reading.mixed_sizes
    if not frame or reader.options.stretch:
        if frame and not is_mixed and rules_of(reader.options).keeps_pixels:
            records.reading.scale = stretched_scale(sizes[0].tolist(), frame)
        return {"each image is stretched to fill the frame, so its size is lost"} if is_mixed else set()
    records.reading.scale = scale = reader.scale or common_scale(sizes, frame)
    if cut := int((sizes * scale > np.array(frame) + 0.5).any(1).sum()):
        warnings.warn(
            f"{cut:,} images are too large for the set's scale, so the model sees their middles", stacklevel=2
        )
        records.whole_frame = tuple(np.maximum(np.ceil(sizes.max(0) * scale), frame).astype(int).tolist())
    note = f"the images differ in size, so all are scaled by {scale:.3g} and padded with their background"
    return {note} if is_mixed else set()


@contextmanager
def _decoding(name: str, problems: list[str]) -> Iterator[None]:
    """A file over a limit stops the reading at once. Damaged ones are noted, so that one message names them all."""
    try:
        yield
    except UserError as error:
        raise UserError(f"{name}: {error}") from error
    except Image.DecompressionBombError as error:
        raise UserError(f"{name} is over the limit of {MAX_FILE_PIXELS:,} pixels; shrink it first") from error
    except UnidentifiedImageError:
        problems.append(f"{name} cannot be read as an image; remove or replace it")
    except (OSError, SyntaxError, ValueError, EOFError, IndexError, RuntimeError, struct.error, zlib.error) as error:
        problems.append(f"{name} cannot be read as an image ({error}); remove or replace it")


def _as_meant(picture: Picture, options: DataOptions) -> Picture:
    """Settle what a file leaves open, as the user or the run says."""
    pixels, run = picture.pixels, options if isinstance(options, RunOptions) else None
    if picture.is_deep_png and not rules_of(options).measures_depth:
        pixels = (pixels >> 8).astype(np.uint8)
    if run and run.binary:
        return Picture(_inside(picture, rules_of(options)))
    if picture.is_alpha_doubtful and (len(pixels) == run.fitted.shape[0] if run else not options.background):
        note = f"all {len(pixels)} channels are data; if the last is transparency, pass --background white or black"
        return picture._replace(has_alpha=False, note=note)
    return picture._replace(pixels=pixels)


def _inside(mask: Picture, rules: Rules) -> np.ndarray:
    """Return white (1, H, W) where a mask stores any value but zero. JPEG keeps no exact zero, so it is cut halfway."""
    values = mask.pixels[:-1] * (mask.pixels[-1] > 0) if mask.has_alpha else mask.pixels
    if rules.knows_instruments:
        values, is_drawn = np.abs(np.nan_to_num(values if mask.stored is None else mask.stored) * 1.0), mask.is_lossy
    else:
        is_drawn = values.dtype.kind == "f" or (values.dtype == np.uint8 and values.max() > 127)
    return (values.max(0, keepdims=True) > (values.max() / 2 if is_drawn else 0)).astype(np.uint8) * BYTE_WHITE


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
        sharp = rules_of(options).keeps_pixels
        values = resize(values, size) if options.stretch else framed(values, size, scale, sharp)
    return values if is_float else np.rint(values).astype(np.uint8 if is_bytes and white == BYTE_WHITE else np.int32)


def _common_shape(images: list[np.ndarray], names: list[str]) -> tuple[int, ...]:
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
    return max(map(len, images)), *images[0].shape[1:]


def _as_one(images: list[np.ndarray], shape: tuple[int, ...]) -> np.ndarray:
    stack = np.empty((len(images), *shape), images[0].dtype)
    for row, image in enumerate(images):
        stack[row] = image[: shape[0]]
    return stack
