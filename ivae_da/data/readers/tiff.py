"""Decode the pictures of a TIFF file. Its axes, depth and colours come from its own tags."""

import logging
import math
from collections import defaultdict
from pathlib import Path
from typing import IO, Any

import numpy as np
from PIL import Image

from ivae_da.data.limits import MAX_CHANNELS, MIN_SIDE, check_bytes
from ivae_da.data.readers.pictures import Picture, require_small, upright

Siblings = dict[Path, list[Picture]]  # the pictures of an OME series' other files, so that it is read only once

TIFF_MAGICS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")  # a file's first bytes
WHITE_IS_ZERO, PALETTE, CMYK = 0, 3, 5  # values of the photometric tag
OTHER_COLOURS = {6: "YCbCr", 8: "LAB"}  # Pillow's modes, by the photometric tag
JPEG_COMPRESSIONS = (6, 7, 33007, 34892)  # which are decoded to RGB
PREMULTIPLIED, ALPHA = 1, 2  # values of the tag for extra samples; any other says that they are data
SMOOTH_STEP = 0.1  # the largest step of a colour table that only shows intensities
NO_FILE = object()  # in place of the file of a missing plane


def read_tiff(source: Path | IO[bytes], siblings: Siblings) -> list[Picture]:
    """Return a TIFF's pictures.

    An OME series may lie in several files. Each picture then belongs to the file that holds its first plane, and those
    of the other files wait in `siblings` until their turn comes.
    """
    import tifffile

    logging.getLogger("tifffile").setLevel(logging.CRITICAL)  # it logs what it also raises
    path = source.resolve() if isinstance(source, Path) else None
    if path in siblings:
        return siblings.pop(path)
    by_file: dict[Path | None, list[Picture]] = defaultdict(list)
    notes = set()
    with tifffile.TiffFile(source) as tiff:
        all_series = [series for series in tiff.series if not series.keyframe.is_reduced] or tiff.series
        if not all_series:
            raise ValueError("it has no pages")
        if len(all_series) < len(tiff.series):
            notes.add("a TIFF's thumbnails are skipped")
        for series in all_series:
            pictures = _pictures(series)
            plane_files = _plane_files(series, tiff, path) or [[path]] * len(pictures)
            for picture, files in zip(pictures, plane_files, strict=True):
                if NO_FILE in files:
                    notes.add("planes of an OME series are missing, and the items that lack one are skipped")
                    continue
                by_file[files[0]].append(picture)
                for file in files[1:]:
                    by_file.setdefault(file, [])
    note = "; ".join(sorted(notes))
    noted = {file: [picture._replace(note=note) for picture in pictures] for file, pictures in by_file.items()}
    siblings |= {file: pictures for file, pictures in noted.items() if file is not None and file != path}
    return noted.get(path, [])


def _axes(series: Any) -> str:
    """Return a series' axes in tifffile's letters: Y, X, C for channels, S for samples and Q for unknown ones.

    Given (H, W, C) and no word on it, tifffile writes H pages of W by C, just as it would write a stack.
    """
    if series.kind != "shaped" or not series.axes.endswith("QYX"):
        return series.axes
    first, middle, last = series.shape[-3:]
    is_squarer = abs(math.log(first / middle)) < abs(math.log(middle / last))
    is_channels_last = last < MIN_SIDE or (last <= MAX_CHANNELS and is_squarer) or first == middle > last
    return series.axes[:-3] + "YXS" if is_channels_last else series.axes


def _by_picture(array: np.ndarray, axes: str) -> np.ndarray:
    """Reshape to (pictures, C, H, W). Samples and channels are a picture's own, and any other axis counts pictures."""
    for axis in "CSYX":
        if axis not in axes:
            array, axes = array[..., None], axes + axis
    array = np.moveaxis(array, [axes.index(axis) for axis in "CSYX"], range(-4, 0))
    channels, samples, height, width = array.shape[-4:]
    return array.reshape(-1, channels * samples, height, width)


def _plane_files(series: Any, tiff: Any, path: Path | None) -> list[list[Any]] | None:
    """Return the files of each picture's planes, if the series is OME. tifffile fills a missing plane with black."""
    if series.kind != "ome":
        return None

    def file_of(page: Any) -> Any:
        if page is None:
            return NO_FILE
        return path if page.parent is tiff else Path(page.parent.filehandle.path).resolve()

    files = [file_of(page) for page in series]
    across_pages = [(axis, side) for axis, side in zip(series.axes, series.shape) if axis not in series.keyframe.axes]
    axes = "".join(axis for axis, _ in across_pages)
    shape = [side for _, side in across_pages]
    if math.prod(shape) != len(files):
        return None
    return _by_picture(np.array(files, object).reshape(shape), axes)[:, :, 0, 0].tolist()


def _pictures(series: Any) -> list[Picture]:
    page = series.keyframe
    require_small(page.imagewidth * page.imagelength)
    check_bytes(series.shape, series.dtype.itemsize)
    stored = upright(_by_picture(series.asarray(), _axes(series)), int(page.tags.valueof("Orientation", 1)))
    array, white = _intensities(stored, page)
    has_alpha = array.shape[1] in (2, 4) and tuple(page.extrasamples) in ((PREMULTIPLIED,), (ALPHA,))
    if has_alpha and page.extrasamples[0] == PREMULTIPLIED:
        array = _without_premultiplying(array, page.bitspersample)
    opaque = 1 if array.dtype.kind == "f" else white or np.iinfo(array.dtype).max
    is_doubtful = has_alpha and page.extrasamples[0] == ALPHA and bool((array[:, -1] != opaque).any())
    is_recoloured = page.photometric in (WHITE_IS_ZERO, PALETTE)
    is_lossy = page.compression in JPEG_COMPRESSIONS
    return [
        Picture(
            pixels,
            has_alpha,
            white=white,
            is_alpha_doubtful=is_doubtful,
            stored=values[:1] if is_recoloured else None,
            is_lossy=is_lossy,
        )
        for pixels, values in zip(array, stored)
    ]


def _without_premultiplying(array: np.ndarray, bits: int) -> np.ndarray:
    """Divide the colours of pictures (N, C + 1, H, W) by their opacity, which is the last channel."""
    is_float = array.dtype.kind == "f"
    colours, alpha = array[:, :-1], array[:, -1:]
    opacity = np.maximum(alpha / (1 if is_float else 2**bits - 1), 1e-9)
    colours = (colours / opacity).clip(max=alpha / opacity)
    return np.concatenate([colours if is_float else colours.round(), alpha], 1).astype(array.dtype)


def _intensities(array: np.ndarray, page: Any) -> tuple[np.ndarray, int | None]:
    """Return stored pictures (N, C, H, W) as grey or RGB, and their white if the number type does not show it."""
    bits = page.bitspersample if isinstance(page.bitspersample, int) else 8
    white = 1 if array.dtype.kind == "f" else 2**bits - 1
    if page.photometric == PALETTE and page.colormap is not None and not _is_display_table(page):
        table = page.colormap >> 8 if page.colormap.max() > 255 else page.colormap
        return table.astype(np.uint8)[:, array[:, 0].astype(int)].swapaxes(0, 1), None
    if page.photometric == CMYK and array.shape[1] >= 4:
        return _from_cmyk(array, white), None
    if page.photometric in OTHER_COLOURS and page.compression not in JPEG_COMPRESSIONS:
        return _from_mode(array, OTHER_COLOURS[page.photometric], bits), None
    if bits < 8:
        array = np.rint(array * (255 / white)).astype(np.uint8)
        white = 255
    if page.photometric == WHITE_IS_ZERO:
        array = white - array
    has_odd_depth = bits > 8 and bits % 8 != 0
    return array, white if has_odd_depth else None


def _from_cmyk(array: np.ndarray, white: int) -> np.ndarray:
    """Convert the first four channels of pictures (N, C, H, W) from inks to RGB."""
    let_through = 1 - array[:, :4] / white  # the share of the light that each ink lets through
    colours = white * let_through[:, :3] * let_through[:, 3:]
    if array.dtype.kind != "f":
        colours = colours.round()
    return np.concatenate([colours.astype(array.dtype), array[:, 4:]], 1)


def _from_mode(array: np.ndarray, mode: str, bits: int) -> np.ndarray:
    """Convert pictures (N, 3, H, W) from one of Pillow's modes to RGB."""
    if bits != 8 or array.shape[1] != Image.getmodebands(mode):
        raise ValueError(f"{mode} is read only at 8 bits and without further samples")
    height, width = array.shape[2:]
    images = (Image.frombytes(mode, (width, height), pixels.transpose(1, 2, 0).tobytes()) for pixels in array)
    return np.stack([np.asarray(image.convert("RGB")).transpose(2, 0, 1) for image in images])


def _is_display_table(page: Any) -> bool:
    """Return whether a colour table only shows a microscope's intensities. A real palette jumps between colours."""
    table = page.colormap / max(1, page.colormap.max())
    return page.parent.is_imagej or page.parent.is_ome or np.abs(np.diff(table)).max() < SMOOTH_STEP
