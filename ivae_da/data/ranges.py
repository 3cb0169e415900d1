"""Which stored values are black and white."""

from collections.abc import Sequence

import numpy as np

from ivae_da.data.limits import row_budget
from ivae_da.data.pixels import Range, value_range
from ivae_da.errors import UserError

FLOAT_RANGES = ((0.0, 1.0), (-1.0, 1.0), (0.0, 255.0))
INTEGER_RANGES = ((0.0, 1.0), (0.0, 255.0), (0.0, 4095.0), (0.0, 65535.0))
USUAL_RANGES = {"8-bit": (0.0, 255.0), "integer": (0.0, 65535.0), "float": (0.0, 1.0)}
OVERSHOOT = 0.01  # resampled floats stray a little outside their range
EXAMINED = 4096
STRAY_PIXELS, STRAY_IMAGES = 4, 0.01  # that may be hot or dead without moving the range
FILLED = 0.8  # of a usual range, from where that one is kept
DIM = 0.2  # of the common range, under which a channel gets its own


def number_type(array: np.ndarray) -> str:
    """Arrays of one type are expected to share a range. Other integers than bytes do not show theirs."""
    return "float" if array.dtype.kind == "f" else "8-bit" if array.dtype == np.uint8 else "integer"


def _extremes(arrays: Sequence[np.ndarray]) -> Range:
    lows, highs = zip(*map(value_range, arrays))
    return min(lows), max(highs)


def _within(extremes: Range, limits: Range, floating: bool) -> bool:
    slack = OVERSHOOT * (limits[1] - limits[0]) if floating else 0
    return limits[0] - slack <= extremes[0] and extremes[1] <= limits[1] + slack


def holds(limits: Range, arrays: Sequence[np.ndarray]) -> bool:
    """But for a camera's stray pixels."""
    extremes = _robust_extremes(arrays) if number_type(arrays[0]) == "integer" else _extremes(arrays)
    return _within(extremes, limits, arrays[0].dtype.kind == "f")


def usual_range(arrays: Sequence[np.ndarray]) -> Range:
    """The narrowest usual range that holds arrays of one number type."""
    (low, high), floating = _extremes(arrays), arrays[0].dtype.kind == "f"
    for black, white in FLOAT_RANGES if floating else INTEGER_RANGES:
        if _within((low, high), (black, white), floating):
            if floating and white == 255 and high < 16:
                break  # more likely standardised, or overshooting 1, than nearly black
            return black, white
    raise UserError(
        f"pixels run from {low:g} to {high:g}, which is no usual range; "
        f"say which values are black and white, as in --pixel-range={low:g}:{high:g}"
    )


def infer_range(arrays: Sequence[np.ndarray], stated_white: int | None = None) -> Range:
    """A camera uses any part of its 16 bits, so there the range is what the images show."""
    if number_type(arrays[0]) != "integer" or (arrays[0].itemsize == 8 and _within(_extremes(arrays), (0, 255), False)):
        return usual_range(arrays)
    low, high = _robust_extremes(arrays)
    for _, white in sorted([*INTEGER_RANGES, (0, float(stated_white or 1))]):
        if low >= 0 and high <= white and (high - low >= FILLED * white or high == low):
            return 0.0, white
    return low, max(high, low + 1)


def channel_ranges(channels: Sequence[np.ndarray], common: Range) -> list[Range]:
    """One for each, if some stain is far dimmer than the others; and otherwise none."""
    own = [_robust_extremes([channel]) for channel in channels]
    ranges = [(low, high) if 0 < high - low < DIM * (common[1] - common[0]) else common for low, high in own]
    return ranges if set(ranges) != {common} else []


def without_spikes(image: np.ndarray) -> np.ndarray:
    """Resizing would smear a hot pixel of a (C, H, W) image over too many others for it to count as stray."""
    stray = min(STRAY_PIXELS + image[0].size // 4000, image[0].size // 2)
    low, high = np.sort(image.reshape(len(image), -1))[:, [stray, -1 - stray]].T[:, :, None, None]
    return np.where(high > low, image.clip(2 * low - high, 2 * high - low), image)


def _robust_extremes(arrays: Sequence[np.ndarray]) -> Range:
    """Without what lies far beyond nearly all pixels of nearly all images."""
    ends = []
    for array in arrays:
        few = array[:: 1 + len(array) // row_budget(array.shape[1:], EXAMINED)]
        value_range(few)
        stray = STRAY_PIXELS + few[0].size // 4000
        places = [0, stray, -1 - stray, -1]
        ends.append(np.sort(few.reshape(len(few), -1))[:, places].astype(np.float64))
    levels = np.concatenate(ends)
    low = np.quantile(levels[:, 1], STRAY_IMAGES, method="higher")
    high = np.quantile(levels[:, 2], 1 - STRAY_IMAGES, method="lower")
    near = levels[(2 * low - high <= levels) & (levels <= 2 * high - low)] if high > low else levels
    return float(near.min()), float(near.max())
