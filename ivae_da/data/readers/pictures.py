"""A file's pictures, upright and with the values that it stores. A TIFF's axes and depth come from its own tags."""

import logging
import math
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
from PIL import ExifTags, Image, ImageOps, ImageSequence

from ivae_da.data.limits import MAX_CHANNELS, MAX_FILE_PIXELS, MIN_SIDE, check_bytes

OTHER_JPEGS = {".jfif", ".jpe", ".jif", ".pjpeg", ".pjp"}
SUFFIXES = {".png", ".jpg", ".jpeg", *OTHER_JPEGS, ".bmp", ".tif", ".tiff", ".webp", ".pgm", ".ppm", ".pbm", ".pnm"}
PAGE = "#"
FLIPPED = {2: (-1,), 3: (-2, -1), 4: (-2,), 6: (-1,), 7: (-2, -1), 8: (-2,)}  # by the orientation tag
FORMATS = ("PNG", "JPEG", "BMP", "WEBP", "PPM")
GREY_MODES = ("1", "L", "LA")
DEEP_PNGS = ("RGB;16B", "RGBA;16B", "LA;16B")
DEEP_MODES = ("I", "F")  # more than 8 bits, and so no fixed white

STARTS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
WHITE_IS_ZERO, PALETTE, CMYK = 0, 3, 5
OTHER_COLOURS = {6: "YCbCr", 8: "LAB"}  # Pillow's modes, by the photometric tag
JPEG = (6, 7, 33007, 34892)  # these compressions give RGB
PREMULTIPLIED, ALPHA = 1, 2  # of the extra samples; any other is data
SMOOTH = 0.1  # the largest step of a colour table that only shows intensities
NO_FILE = object()


class Picture(NamedTuple):
    """`pixels` is shaped (C, H, W), and its last channel may be transparency."""

    pixels: np.ndarray
    has_alpha: bool = False
    note: str = ""
    white: int | None = None  # of a depth such as 12 bits
    is_alpha_doubtful: bool = False  # its tag says so, but writers put that on any last channel
    is_deep_png: bool = False  # of 16 bits, with colour or transparency
    stored: np.ndarray | None = None  # the file's own values (1, H, W), if a palette or a tag shows them otherwise
    is_lossy: bool = False


Siblings = dict[Path, list[Picture]]  # the pictures of an OME series' other files, so that it is read only once


def pictures_in(source: Path | IO[bytes], siblings: Siblings) -> Iterator[Picture]:
    with source.open("rb") if isinstance(source, Path) else source as file:
        is_tiff = file.read(4) in STARTS
        file.seek(0)
        yield from read_tiff(source, siblings) if is_tiff else from_other_formats(file)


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
    is_lossy = image.format in ("JPEG", "MPO")
    if image.getexif().get(ExifTags.Base.Orientation, 1) != 1:
        image = ImageOps.exif_transpose(image)
    if image.mode.partition(";")[0] in DEEP_MODES:
        return Picture(np.asarray(image)[None])
    has_alpha = image.has_transparency_data
    mode = ("L" if image.mode in GREY_MODES else "RGB") + ("A" if has_alpha else "")
    pixels = np.asarray(image if image.mode == mode else image.convert(mode))
    stored = np.asarray(image)[None] if image.mode == "P" else None
    return Picture(np.atleast_3d(pixels).transpose(2, 0, 1), has_alpha, stored=stored, is_lossy=is_lossy)


def require_small(pixels: int) -> None:
    if pixels > MAX_FILE_PIXELS:
        raise Image.DecompressionBombError


def read_tiff(source: Path | IO[bytes], siblings: Siblings) -> list[Picture]:
    """A picture belongs to the file that holds its first plane."""
    import tifffile

    logging.getLogger("tifffile").setLevel(logging.CRITICAL)  # it logs what it also raises
    own = source.resolve() if isinstance(source, Path) else None
    found: dict[Path | None, list[Picture]] = defaultdict(list)
    if own in siblings:
        return siblings.pop(own)
    with tifffile.TiffFile(source) as tiff:
        series = [each for each in tiff.series if not each.keyframe.is_reduced] or tiff.series
        if not series:
            raise ValueError("it has no pages")
        notes = ["a TIFF's thumbnails are skipped"] if len(series) < len(tiff.series) else []
        for each in series:
            pictures, planes = _pictures(each), _planes(each, tiff, own)
            for picture, files in zip(pictures, planes or [[own]] * len(pictures), strict=True):
                if NO_FILE in files:
                    notes.append("planes of an OME series are missing, and the items that lack one are skipped")
                    continue
                found[files[0]].append(picture)
                found.update({file: [] for file in files if file not in found})
    noted = {file: [each._replace(note="; ".join(sorted(set(notes)))) for each in found[file]] for file in found}
    siblings |= {file: pictures for file, pictures in noted.items() if file is not None and file != own}
    return noted.get(own, [])


def _axes(series: Any) -> str:
    """Return the axes. Given (H, W, C) and no word on it, tifffile writes H pages of W by C, as it would a stack."""
    if series.kind != "shaped" or not series.axes.endswith("QYX"):
        return series.axes
    first, middle, last = series.shape[-3:]
    is_squarer = abs(math.log(first / middle)) < abs(math.log(middle / last))
    is_channels_last = last < MIN_SIDE or (last <= MAX_CHANNELS and is_squarer) or first == middle > last
    return series.axes[:-3] + "YXS" if is_channels_last else series.axes


def _by_picture(array: np.ndarray, axes: str) -> np.ndarray:
    """As (pictures, C, H, W). Samples and channels are a picture's own, and any other axis counts pictures."""
    for axis in "CSYX":
        if axis not in axes:
            array, axes = array[..., None], axes + axis
    array = np.moveaxis(array, [axes.index(axis) for axis in "CSYX"], range(-4, 0))
    return array.reshape(-1, array.shape[-4] * array.shape[-3], *array.shape[-2:])


def _planes(series: Any, tiff: Any, own: Path | None) -> list[list[Any]] | None:
    """For each picture of an OME series, the files of its planes. tifffile fills a missing plane with black."""
    if series.kind != "ome":
        return None
    files = [
        NO_FILE if page is None else own if page.parent is tiff else Path(page.parent.filehandle.path).resolve()
        for page in series
    ]
    paged = [(axis, side) for axis, side in zip(series.axes, series.shape) if axis not in series.keyframe.axes]
    if math.prod(side for _, side in paged) != len(files):
        return None
    axes, shape = "".join(axis for axis, _ in paged), [side for _, side in paged]
    return _by_picture(np.array(files, object).reshape(shape), axes)[:, :, 0, 0].tolist()


def _pictures(series: Any) -> list[Picture]:
    page = series.keyframe
    require_small(page.imagewidth * page.imagelength)
    check_bytes(series.shape, series.dtype.itemsize)
    values = upright(_by_picture(series.asarray(), _axes(series)), int(page.tags.valueof("Orientation", 1)))
    array, white = _intensities(values, page)
    has_alpha = array.shape[1] in (2, 4) and tuple(page.extrasamples) in ((PREMULTIPLIED,), (ALPHA,))
    if has_alpha and page.extrasamples[0] == PREMULTIPLIED:
        alpha = array[:, -1:] / (1 if array.dtype.kind == "f" else 2**page.bitspersample - 1)
        colours = (array[:, :-1] / np.maximum(alpha, 1e-9)).clip(max=array[:, -1:] / np.maximum(alpha, 1e-9))
        array = np.concatenate([colours if array.dtype.kind == "f" else colours.round(), array[:, -1:]], 1).astype(
            array.dtype
        )
    opaque = 1 if array.dtype.kind == "f" else white or np.iinfo(array.dtype).max
    is_doubtful = has_alpha and page.extrasamples[0] == ALPHA and bool((array[:, -1] != opaque).any())
    is_recoloured, is_lossy = page.photometric in (WHITE_IS_ZERO, PALETTE), page.compression in JPEG
    shared = Picture(array[0], has_alpha, white=white, is_alpha_doubtful=is_doubtful, is_lossy=is_lossy)
    return [
        shared._replace(pixels=shown, stored=own[:1] if is_recoloured else None) for shown, own in zip(array, values)
    ]


def _intensities(array: np.ndarray, page: Any) -> tuple[np.ndarray, int | None]:
    """Grey or RGB values, with their white if the number type does not show it."""
    bits = page.bitspersample if isinstance(page.bitspersample, int) else 8
    white = 1 if array.dtype.kind == "f" else 2**bits - 1
    if page.photometric == PALETTE and page.colormap is not None and not _is_display_table(page):
        table = page.colormap >> 8 if page.colormap.max() > 255 else page.colormap
        return table.astype(np.uint8)[:, array[:, 0].astype(int)].swapaxes(0, 1), None
    if page.photometric == CMYK and array.shape[1] >= 4:
        paper = 1 - array[:, :4] / white  # the share of the light that each ink lets through
        colours = white * paper[:, :3] * paper[:, 3:]
        colours = colours if array.dtype.kind == "f" else colours.round()
        return np.concatenate([colours.astype(array.dtype), array[:, 4:]], 1), None
    if page.photometric in OTHER_COLOURS and page.compression not in JPEG:
        mode, size = OTHER_COLOURS[page.photometric], array.shape[:1:-1]
        if bits != 8 or array.shape[1] != Image.getmodebands(mode):
            raise ValueError(f"{mode} is read only at 8 bits and without further samples")
        images = (Image.frombytes(mode, size, each.transpose(1, 2, 0).tobytes()) for each in array)
        return np.stack([np.asarray(image.convert("RGB")).transpose(2, 0, 1) for image in images]), None
    if bits < 8:
        array, white = np.rint(array * (255 / white)).astype(np.uint8), 255
    return white - array if page.photometric == WHITE_IS_ZERO else array, white if bits > 8 and bits % 8 else None


def _is_display_table(page: Any) -> bool:
    """A microscope's colour table only shows intensities. A picture's own palette jumps from colour to colour."""
    table = page.colormap / max(1, page.colormap.max())
    return page.parent.is_imagej or page.parent.is_ome or np.abs(np.diff(table)).max() < SMOOTH
