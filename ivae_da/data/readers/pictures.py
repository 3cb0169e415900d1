"""One image file as its pictures, upright and with the values that it stores."""

import logging
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
from PIL import ExifTags, Image, ImageOps, ImageSequence

from ivae_da.data.limits import MAX_FILE_PIXELS, check_bytes

SUFFIXES = {".png", ".jpg", ".jpeg", ".bmp", ".tif", ".tiff", ".webp", ".pgm", ".ppm", ".pbm", ".pnm"}
FORMATS = ("PNG", "JPEG", "BMP", "TIFF", "WEBP", "PPM")
TIFF_STARTS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
GREY_MODES = ("1", "L", "LA")
DEEP_MODES = ("I", "F")  # more than 8 bits, and so no fixed white
WHITE_IS_ZERO, BLACK_IS_ZERO, RGB = 0, 1, 2
ALPHAS = (1, 2)  # of a TIFF's extra samples; any other is data


class Picture(NamedTuple):
    """`pixels` is shaped (C, H, W), and its last channel may be transparency."""

    pixels: np.ndarray
    has_alpha: bool = False
    note: str = ""


def from_path(path: Path) -> Iterator[Picture]:
    # Given a path, Pillow maps the file and scrambles a TIFF that has an orientation tag.
    with path.open("rb") as file:
        yield from from_file(file)


def from_file(file: IO[bytes]) -> Iterator[Picture]:
    is_tiff = file.read(4) in TIFF_STARTS
    file.seek(0)
    if is_tiff and (found := _from_tiff(file)) is not None:
        yield from found
        return
    file.seek(0)
    with Image.open(file, formats=FORMATS) as image:
        if image.format == "MPO" or getattr(image, "n_frames", 1) == 1:  # a camera's further frames are previews
            yield from_pillow(image)
        else:
            yield from map(from_pillow, ImageSequence.Iterator(image))


def from_pillow(image: Image.Image) -> Picture:
    _require_small(image.width * image.height)
    image.load()  # a PNG may give its orientation after its pixels
    if image.getexif().get(ExifTags.Base.Orientation, 1) != 1:
        image = ImageOps.exif_transpose(image)
    if image.mode.partition(";")[0] in DEEP_MODES:
        return Picture(np.asarray(image)[None])
    has_alpha = image.has_transparency_data
    mode = ("L" if image.mode in GREY_MODES else "RGB") + ("A" if has_alpha else "")
    pixels = np.asarray(image if image.mode == mode else image.convert(mode))
    return Picture(np.atleast_3d(pixels).transpose(2, 0, 1), has_alpha)


def _require_small(pixels: int) -> None:
    if pixels > MAX_FILE_PIXELS:
        raise Image.DecompressionBombError


def _from_tiff(file: IO[bytes]) -> list[Picture] | None:
    """None for a palette, a printer's colours or a compression that only Pillow knows."""
    import tifffile

    logging.getLogger("tifffile").setLevel(logging.CRITICAL)  # it logs what it also raises
    with tifffile.TiffFile(file) as tiff:
        series = [each for each in tiff.series if not each.keyframe.is_reduced] or tiff.series
        if not series:
            raise ValueError("it has no pages")
        pages = [each.keyframe for each in series]
        if any(page.photometric not in (WHITE_IS_ZERO, BLACK_IS_ZERO, RGB) or page.bitspersample < 8 for page in pages):
            return None
        if any(page.compression not in tifffile.TIFF.DECOMPRESSORS for page in pages):
            has_more = any("C" in each.axes for each in series) or any(set(p.extrasamples) - set(ALPHAS) for p in pages)
            if has_more or any(page.photometric == RGB and page.bitspersample > 8 for page in pages):
                raise ValueError("its compression needs `pip install imagecodecs`")
            return None
        note = "a TIFF's thumbnails are skipped" if len(series) < len(tiff.series) else ""
        return [picture._replace(note=note) for each in series for picture in _of_series(each)]


def _of_series(series: Any) -> list[Picture]:
    """Samples and channels are a picture's own. Pages along any other axis, such as time or depth, are pictures."""
    page, axes = series.keyframe, series.axes
    _require_small(page.imagewidth * page.imagelength)
    check_bytes(series.shape, series.dtype.itemsize)
    inner = [axes.index(axis) for axis in "CSYX" if axis in axes]
    array = series.asarray().transpose([*(i for i in range(len(axes)) if i not in inner), *inner])
    channels = np.prod([series.shape[i] for i in inner[:-2]], dtype=int)
    array = array.reshape(-1, channels, *array.shape[-2:])
    if page.photometric == WHITE_IS_ZERO:
        array = (1 if array.dtype.kind == "f" else 2**page.bitspersample - 1) - array
    orientation = int(page.tags.valueof("Orientation", 1))
    array = array.swapaxes(2, 3) if orientation > 4 else array
    flipped = {2: (3,), 3: (2, 3), 4: (2,), 6: (3,), 7: (2, 3), 8: (2,)}.get(orientation, ())
    has_alpha = channels in (2, 4) and len(page.extrasamples) == 1 and page.extrasamples[0] in ALPHAS
    return [Picture(pixels, bool(has_alpha)) for pixels in np.flip(array, flipped)]
