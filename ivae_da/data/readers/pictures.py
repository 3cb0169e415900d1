"""Decode the pictures of an image file with Pillow, upright and with the values that the file stores."""

from collections.abc import Iterator
from typing import IO, NamedTuple

import numpy as np
from PIL import ExifTags, Image, ImageOps, ImageSequence

from ivae_da.data.limits import MAX_FILE_PIXELS

OTHER_JPEGS = {".jfif", ".jpe", ".jif", ".pjpeg", ".pjp"}
SUFFIXES = {".png", ".jpg", ".jpeg", *OTHER_JPEGS, ".bmp", ".tif", ".tiff", ".webp", ".pgm", ".ppm", ".pbm", ".pnm"}
PAGE = "#"  # between a file's name and the number of its page, in an item's name

# By the orientation tag, the axes to flip. For the tags over 4, the rows and the columns are swapped first.
FLIPPED = {2: (-1,), 3: (-2, -1), 4: (-2,), 6: (-1,), 7: (-2, -1), 8: (-2,)}
# In Pillow's words:
FORMATS = ("PNG", "JPEG", "BMP", "WEBP", "PPM")
GREY_MODES = ("1", "L", "LA")
DEEP_MODES = ("I", "F")  # more than 8 bits, and so no fixed white
DEEP_PNGS = ("RGB;16B", "RGBA;16B", "LA;16B")


class Picture(NamedTuple):
    """One page of an image file.

    Attributes:
        pixels: Its values (C, H, W).
        has_alpha: Whether the last channel is transparency.
        note: What the summary should say about it.
        white: The largest value of a depth that no number type has, such as 12 bits.
        is_alpha_doubtful: Whether only a tag says that it has transparency. Writers put that on any last channel.
        is_deep_png: Whether it is a PNG of 16 bits, with colour or transparency.
        stored: The file's own values (1, H, W), if a palette or a tag shows them otherwise.
        is_lossy: Whether it was compressed as JPEG.
    """

    pixels: np.ndarray
    has_alpha: bool = False
    note: str = ""
    white: int | None = None
    is_alpha_doubtful: bool = False
    is_deep_png: bool = False
    stored: np.ndarray | None = None
    is_lossy: bool = False


def read_with_pillow(file: IO[bytes]) -> Iterator[Picture]:
    """Yield the pictures of a file in any format but TIFF."""
    with Image.open(file, formats=FORMATS) as image:
        if image.format == "PNG" and image.tile and image.tile[0][3] in DEEP_PNGS:
            yield _from_deep_png(image, file)
        elif image.format == "MPO" or getattr(image, "n_frames", 1) == 1:  # a camera's further frames are previews
            yield from_pillow(image)
        else:
            yield from map(from_pillow, ImageSequence.Iterator(image))


def _from_deep_png(image: Image.Image, file: IO[bytes]) -> Picture:
    """Decode all 16 bits, of which Pillow would keep only 8."""
    import imagecodecs

    require_small(image.width * image.height)
    orientation = image.getexif().get(ExifTags.Base.Orientation, 1)
    file.seek(0)
    pixels = upright(imagecodecs.png_decode(file.read()).transpose(2, 0, 1), orientation)
    return Picture(pixels, has_alpha=len(pixels) in (2, 4), is_deep_png=True)


def from_pillow(image: Image.Image) -> Picture:
    """Return a PIL image as an upright picture in grey or RGB, with its transparency if it has any."""
    require_small(image.width * image.height)
    image.load()  # a PNG may give its orientation after its pixels
    is_lossy = image.format in ("JPEG", "MPO")
    if image.getexif().get(ExifTags.Base.Orientation, 1) != 1:
        image = ImageOps.exif_transpose(image)
    if image.mode.partition(";")[0] in DEEP_MODES:
        return Picture(np.asarray(image)[None])
    has_alpha = image.has_transparency_data
    mode = "L" if image.mode in GREY_MODES else "RGB"
    if has_alpha:
        mode += "A"
    pixels = np.asarray(image if image.mode == mode else image.convert(mode))
    stored = np.asarray(image)[None] if image.mode == "P" else None
    return Picture(np.atleast_3d(pixels).transpose(2, 0, 1), has_alpha, stored=stored, is_lossy=is_lossy)


def upright(array: np.ndarray, orientation: int) -> np.ndarray:
    """Turn images (..., H, W) as the orientation tag of EXIF and TIFF says."""
    return np.flip(array.swapaxes(-2, -1) if orientation > 4 else array, FLIPPED.get(orientation, ()))


def require_small(pixels: int) -> None:
    """Refuse to decode an image of too many pixels, with the error that Pillow has for that."""
    if pixels > MAX_FILE_PIXELS:
        raise Image.DecompressionBombError
