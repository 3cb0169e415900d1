"""A picture, upright and with the values that its file stores."""

from collections.abc import Iterator
from typing import IO, NamedTuple

import numpy as np
from PIL import ExifTags, Image, ImageOps, ImageSequence

from ivae_da.data.limits import MAX_FILE_PIXELS

SUFFIXES = {".png", ".jpg", ".jpeg", ".bmp", ".tif", ".tiff", ".webp", ".pgm", ".ppm", ".pbm", ".pnm"}
PAGE = "#"
FLIPPED = {2: (-1,), 3: (-2, -1), 4: (-2,), 6: (-1,), 7: (-2, -1), 8: (-2,)}  # by the orientation tag
FORMATS = ("PNG", "JPEG", "BMP", "WEBP", "PPM")
GREY_MODES = ("1", "L", "LA")
DEEP_PNGS = ("RGB;16B", "RGBA;16B", "LA;16B")
DEEP_MODES = ("I", "F")  # more than 8 bits, and so no fixed white


class Picture(NamedTuple):
    """`pixels` is shaped (C, H, W), and its last channel may be transparency."""

    pixels: np.ndarray
    has_alpha: bool = False
    note: str = ""
    white: int | None = None  # of a depth such as 12 bits
    is_alpha_doubtful: bool = False  # its tag says so, but writers put that on any last channel
    is_deep_png: bool = False  # of 16 bits, with colour or transparency


def from_other_formats(file: IO[bytes]) -> Iterator[Picture]:
    with Image.open(file, formats=FORMATS) as image:
        if image.format == "PNG" and image.tile and image.tile[0][3] in DEEP_PNGS:
            yield _from_deep_png(image, file)
        elif image.format == "MPO" or getattr(image, "n_frames", 1) == 1:  # a camera's further frames are previews
            yield from_pillow(image)
        else:
            yield from map(from_pillow, ImageSequence.Iterator(image))


def _from_deep_png(image: Image.Image, file: IO[bytes]) -> Picture:
    """Pillow would keep only 8 of the bits."""
    import imagecodecs

    require_small(image.width * image.height)
    orientation = image.getexif().get(ExifTags.Base.Orientation, 1)
    file.seek(0)
    pixels = upright(imagecodecs.png_decode(file.read()).transpose(2, 0, 1), orientation)
    return Picture(pixels, len(pixels) in (2, 4), is_deep_png=True)


def upright(array: np.ndarray, orientation: int) -> np.ndarray:
    return np.flip(array.swapaxes(-2, -1) if orientation > 4 else array, FLIPPED.get(orientation, ()))


def from_pillow(image: Image.Image) -> Picture:
    require_small(image.width * image.height)
    image.load()  # a PNG may give its orientation after its pixels
    if image.getexif().get(ExifTags.Base.Orientation, 1) != 1:
        image = ImageOps.exif_transpose(image)
    if image.mode.partition(";")[0] in DEEP_MODES:
        return Picture(np.asarray(image)[None])
    has_alpha = image.has_transparency_data
    mode = ("L" if image.mode in GREY_MODES else "RGB") + ("A" if has_alpha else "")
    pixels = np.asarray(image if image.mode == mode else image.convert(mode))
    return Picture(np.atleast_3d(pixels).transpose(2, 0, 1), has_alpha)


def require_small(pixels: int) -> None:
    if pixels > MAX_FILE_PIXELS:
        raise Image.DecompressionBombError
