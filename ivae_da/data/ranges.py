"""Which stored values are black and which are white."""

from collections.abc import Sequence

import numpy as np

from ivae_da.data.limits import row_budget
from ivae_da.errors import UserError

Range = tuple[float, float]  # black and white

# The usual ranges, narrowest first.
FLOAT_RANGES = ((0.0, 1.0), (-1.0, 1.0), (0.0, 255.0))
INTEGER_RANGES = ((0.0, 1.0), (0.0, 255.0), (0.0, 4095.0), (0.0, 65535.0))
USUAL_RANGES = {"8-bit": (0.0, 255.0), "integer": (0.0, 65535.0), "float": (0.0, 1.0)}  # by `number_type`
OVERSHOOT = 0.01  # the share of their range by which resampled floats may stray outside it
NEARLY_BLACK = 16  # floats that all lie below this are more likely standardised than on a scale of 0 to 255

EXAMINED_IMAGES = 4096  # from which a camera's range is measured
STRAY_PIXELS = 4  # in each image may be hot or dead without moving the range,
PIXELS_PER_STRAY = 4000  # and one more for every so many pixels
STRAY_IMAGES = 0.01  # the share of the images that may be saturated without moving the range
FILLED = 0.8  # data that spans this share of a usual range keeps that range
DIM = 0.2  # a channel that spans less than this share of the common range gets a range of its own


def number_type(array: np.ndarray) -> str:
    """Return "float", "8-bit" or "integer". Arrays of one such type are expected to share a range."""
    if array.dtype.kind == "f":
        return "float"
    return "8-bit" if array.dtype == np.uint8 else "integer"


def value_range(array: np.ndarray) -> tuple[float, float]:
    """Return the least and the greatest value of items (N, ...). Refuse them unless all are finite as float32."""
    if array.dtype.kind not in "buif":
        raise UserError(f"the values have type {array.dtype}; give numbers")
    low, high = float(array.min()), float(array.max())
    largest = np.finfo(np.float32).max
    if not max(abs(low), abs(high)) <= largest.item():  # written so that NaN fails too
        row = next(row for row, item in enumerate(array) if not (abs(item) <= largest).all())
        raise UserError(f"item {row} holds NaN or infinite values; remove or fill them")
    return low, high


def holds(limits: Range, arrays: Sequence[np.ndarray]) -> bool:
    """Return whether arrays of images of one number type lie within a range, apart from a camera's stray pixels."""
    extremes = _robust_extremes(arrays) if number_type(arrays[0]) == "integer" else _extremes(arrays)
    return _is_within(extremes, limits, is_float=arrays[0].dtype.kind == "f")


def usual_range(arrays: Sequence[np.ndarray]) -> Range:
    """Return the narrowest usual range that holds arrays of one number type."""
    low, high = _extremes(arrays)
    is_float = arrays[0].dtype.kind == "f"
    for black, white in FLOAT_RANGES if is_float else INTEGER_RANGES:
        if _is_within((low, high), (black, white), is_float):
            if is_float and white == 255 and high < NEARLY_BLACK:
                break
            return black, white
    raise UserError(
        f"pixels run from {low:g} to {high:g}, which is no usual range; "
        f"say which values are black and white, as in --pixel-range={low:g}:{high:g}"
    )


def infer_range(arrays: Sequence[np.ndarray], stated_white: int | None = None) -> Range:
    """Return black and white for arrays of images of one number type.

    A camera may use any part of its 16 bits, so the range of deep integers is the one that the images show.
    `stated_white` is the largest value of the depth that the files state, such as 1023 for 10 bits.
    """
    if number_type(arrays[0]) != "integer":
        return usual_range(arrays)
    if arrays[0].itemsize == 8 and _is_within(_extremes(arrays), (0, 255), is_float=False):
        return usual_range(arrays)  # no camera writes int64: these are bytes in NumPy's default type
    low, high = _robust_extremes(arrays)
    for _, white in sorted([*INTEGER_RANGES, (0, float(stated_white or 1))]):
        if low >= 0 and high <= white and (high - low >= FILLED * white or high == low):
            return 0.0, white
    return low, max(high, low + 1)


def channel_ranges(channels: Sequence[np.ndarray], common: Range) -> list[Range]:
    """Return a range for each channel (N, H, W) if some stain is far dimmer than the others, and otherwise none."""
    measured = [_robust_extremes([channel]) for channel in channels]
    ranges = [(low, high) if 0 < high - low < DIM * (common[1] - common[0]) else common for low, high in measured]
    return ranges if set(ranges) != {common} else []


def without_spikes(image: np.ndarray) -> np.ndarray:
    """Clip the hot and dead pixels of an image (C, H, W).

    Resizing would smear such a pixel over so many others that it no longer counted as stray.
    """
    stray = min(_stray_count(image[0].size), image[0].size // 2)
    low, high = np.sort(image.reshape(len(image), -1))[:, [stray, -1 - stray]].T[:, :, None, None]
    return np.where(high > low, image.clip(2 * low - high, 2 * high - low), image)


def _stray_count(pixels: int) -> int:
    return STRAY_PIXELS + pixels // PIXELS_PER_STRAY


def _extremes(arrays: Sequence[np.ndarray]) -> Range:
    lows, highs = zip(*map(value_range, arrays))
    return min(lows), max(highs)


def _is_within(extremes: Range, limits: Range, is_float: bool) -> bool:
    slack = OVERSHOOT * (limits[1] - limits[0]) if is_float else 0
    return limits[0] - slack <= extremes[0] and extremes[1] <= limits[1] + slack


def _robust_extremes(arrays: Sequence[np.ndarray]) -> Range:
    """Return the least and the greatest value, without those far beyond nearly all pixels of nearly all images."""
    parts = []
    for array in arrays:
        sample = array[:: 1 + len(array) // row_budget(array.shape[1:], EXAMINED_IMAGES)]
        value_range(sample)  # refuses what is not a number
        stray = _stray_count(sample[0].size)
        parts.append(np.sort(sample.reshape(len(sample), -1))[:, [0, stray, -1 - stray, -1]].astype(np.float64))
    # For each image: its darkest value, the darkest and the brightest without stray pixels, and its brightest.
    levels = np.concatenate(parts)
    low = np.quantile(levels[:, 1], STRAY_IMAGES, method="higher")
    high = np.quantile(levels[:, 2], 1 - STRAY_IMAGES, method="lower")
    if high > low:  # keep what lies within one width of that range
        levels = levels[(2 * low - high <= levels) & (levels <= 2 * high - low)]
    return float(levels.min()), float(levels.max())
