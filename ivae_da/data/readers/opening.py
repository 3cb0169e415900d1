"""Open image files, and bring each picture to the wanted size and depth at once, so large ones never fill memory."""

import struct
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO

import numpy as np
import torch
from PIL import Image, UnidentifiedImageError

from ivae_da.data import limits
from ivae_da.data.limits import MAX_CHANNELS, MAX_FILE_PIXELS, check_sides
from ivae_da.data.pixels import flatten_alpha, framed, resize
from ivae_da.data.ranges import without_spikes
from ivae_da.data.readers.pictures import Picture, read_with_pillow
from ivae_da.data.readers.tiff import TIFF_MAGICS, Siblings, read_tiff
from ivae_da.data.records import RunOptions, follows
from ivae_da.data.rules import Rule
from ivae_da.errors import UserError
from ivae_da.settings import DataOptions

File = tuple[str, Callable[[], Iterable[Picture]]]  # its name, and what decodes it

BYTE_WHITE, DEEP_WHITE = 255, 65535
MAX_WORKERS = 8
WORKER_FILES = 32  # worker processes repay their cost only if at least so many files are opened at once


def pictures_in(source: Path | IO[bytes], siblings: Siblings) -> Iterator[Picture]:
    """Yield the pictures of an image file, whose format is told by its content."""
    with source.open("rb") if isinstance(source, Path) else source as file:
        is_tiff = file.read(4) in TIFF_MAGICS
        file.seek(0)
        yield from read_tiff(source, siblings) if is_tiff else read_with_pillow(file)


@dataclass
class Opened:
    """One file: its converted pages, their sizes before that, the backgrounds put behind them, or why it failed."""

    pages: list[Picture] = field(default_factory=list)
    sizes: list[tuple[int, ...]] = field(default_factory=list)
    backgrounds: set[str] = field(default_factory=set)
    problems: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Opener:
    """One way to convert the pictures of a set of files.

    Attributes:
        white: The white to which 8-bit files are scaled.
        scale: The factor by which every picture is resized, or None for as large as fits the frame.
        in_workers: Whether files may be decoded by worker processes.
    """

    options: DataOptions
    white: int = BYTE_WHITE
    scale: float | None = None
    in_workers: bool = False

    @property
    def has_no_size(self) -> bool:
        """Whether neither the user nor a run has settled the size, so that it is still to be chosen."""
        return self.options.size is None and not isinstance(self.options, RunOptions)

    def open(self, name: str, decode: Callable[[], Iterable[Picture]]) -> Opened:
        """Decode and convert one file. A page that needs a size which is not yet chosen is only measured."""
        opened = Opened()
        with _noting_damage(name, opened.problems):
            for decoded in decode():
                picture = _as_meant(decoded, self.options)
                size = picture.pixels.shape[1:]
                opened.sizes.append(size)
                if not self.has_no_size or max(size) <= limits.MAX_SIDE:
                    pixels = self._converted(picture, opened.backgrounds)
                    opened.pages.append(picture._replace(pixels=pixels, stored=None))
        return opened

    def open_all(self, files: Sequence[File]) -> Iterator[Opened]:
        """Open the files in their order, in worker processes where that is quicker."""
        if not self.in_workers or len(files) < WORKER_FILES or torch.get_num_threads() == 1:
            return (self.open(*file) for file in files)
        import joblib  # which can warn as it starts

        count = min(MAX_WORKERS, torch.get_num_threads())
        workers = joblib.Parallel(count, return_as="generator", batch_size=WORKER_FILES // 4)
        return workers(joblib.delayed(self.open)(*file) for file in files)

    def _converted(self, picture: Picture, backgrounds: set[str]) -> np.ndarray:
        """Return pixels (C, H, W) at the wanted size and without transparency: float32, bytes, or int32 if deeper."""
        options, pixels = self.options, picture.pixels
        has_alpha = picture.has_alpha and options.background != "none"
        size = options.size or pixels.shape[1:]
        check_sides(*size)
        if (len(pixels) - 1 if has_alpha else len(pixels)) > MAX_CHANNELS:
            raise UserError(f"it has {len(pixels)} channels, over the limit of {MAX_CHANNELS}")
        is_bytes, is_float = pixels.dtype == np.uint8, pixels.dtype.kind == "f"
        stays_bytes = is_bytes and self.white == BYTE_WHITE
        keeps_size = size == pixels.shape[1:] and self.scale in (None, 1)
        if stays_bytes and keeps_size and not has_alpha:
            return pixels

        values: np.ndarray = pixels.astype(np.float32)
        if not np.isfinite(values).all():
            raise UserError("it holds NaN or infinite pixels; remove or replace it")
        if is_bytes or has_alpha:
            stored_white = _white_of(picture)
            values = values / stored_white
            if has_alpha:
                values = flatten_alpha(values, options.background, backgrounds)
            values *= self.white if is_bytes else stored_white
        if not keeps_size:
            if not is_bytes and not is_float and follows(options, Rule.CLIP_HOT_PIXELS):
                values = without_spikes(values)
            sharp = follows(options, Rule.PAD_WITHOUT_RESAMPLING)
            values = resize(values, size) if options.stretch else framed(values, size, self.scale, sharp)
        if is_float:
            return values
        return np.rint(values).astype(np.uint8 if stays_bytes else np.int32)


def _white_of(picture: Picture) -> int:
    if picture.pixels.dtype == np.uint8:
        return BYTE_WHITE
    if picture.pixels.dtype.kind == "f":
        return 1
    return picture.white or DEEP_WHITE


@contextmanager
def _noting_damage(name: str, problems: list[str]) -> Iterator[None]:
    """Note a damaged file in `problems`, so that one message can name them all. A file over a limit stops at once."""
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
    """Settle what a file leaves open, as the user or the run says: whether it is a mask, and its last channel."""
    if isinstance(options, RunOptions) and options.binary:
        return Picture(_inside(picture, options))
    if picture.is_deep_png and not follows(options, Rule.KEEP_DEEP_PNGS):
        return picture._replace(pixels=(picture.pixels >> 8).astype(np.uint8))
    channels = len(picture.pixels)
    all_are_data = channels == options.fitted.shape[0] if isinstance(options, RunOptions) else not options.background
    if picture.is_alpha_doubtful and all_are_data:
        note = f"all {channels} channels are data; if the last is transparency, pass --background white or black"
        return picture._replace(has_alpha=False, note=note)
    return picture


def _inside(mask: Picture, options: DataOptions) -> np.ndarray:
    """Return white (1, H, W) where a mask stores any value but zero. JPEG keeps no exact zero, so it is cut halfway."""
    values = mask.pixels
    if mask.has_alpha:
        values = values[:-1] * (values[-1] > 0)
    if follows(options, Rule.MASK_BY_STORED_VALUES):
        values = np.abs(np.nan_to_num(values if mask.stored is None else mask.stored).astype(np.float64))
        is_cut_halfway = mask.is_lossy
    else:  # a mask that looks drawn may have soft edges
        is_cut_halfway = values.dtype.kind == "f" or (values.dtype == np.uint8 and values.max() > BYTE_WHITE // 2)
    threshold = values.max() / 2 if is_cut_halfway else 0
    return np.where(values.max(0, keepdims=True) > threshold, np.uint8(BYTE_WHITE), np.uint8(0))
