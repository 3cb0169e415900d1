"""The qualities that a contrast can name in everyday words, such as size and brightness, and those words."""

from typing import NamedTuple

from ivae_da.models.measurements import NEIGHBOURS

SIZE = "size"
BRIGHTNESS = "brightness"
CONTRAST = "contrast"
TOTAL = "total signal"


class Wording(NamedTuple):
    """The words for a difference in one measurement.

    Attributes:
        quality: What it shows. All measurements of one quality that differ make one finding.
        noun: Its name in a sentence.
        more: What to say of "cells" that have more of it, with braces where the amount goes; `less` is the opposite.
    """

    quality: str
    noun: str
    more: str
    less: str


# The keys are what a latent does. The most concrete come first, and get the first chance to explain the others.
WORDINGS = {
    NEIGHBOURS: Wording(
        NEIGHBOURS, "neighbours' area", "have {} more area of neighbours", "have {} less area of neighbours"
    ),
    "zoom": Wording(SIZE, SIZE, "are {} larger across", "are {} smaller across"),
    "area": Wording(SIZE, SIZE, "are {} larger across", "are {} smaller across"),
    "stretch_x": Wording(SIZE, "width", "are {} wider", "are {} narrower"),
    "stretch_y": Wording(SIZE, "height", "are {} taller", "are {} shorter"),
    "brightness": Wording(BRIGHTNESS, BRIGHTNESS, "are {} brighter", "are {} darker"),
    "mean": Wording(BRIGHTNESS, BRIGHTNESS, "are {} brighter", "are {} darker"),
    "elongation": Wording("elongation", "elongation", "are {} more elongated", "are {} less elongated"),
    "thickness": Wording("thickness", "thickness", "have edges {} further out", "have edges {} further in"),
    "rotate": Wording("angle", "angle", "are turned {} further anticlockwise", "are turned {} further clockwise"),
    "shear_x": Wording("angle", "slant", "lean {} further to the right", "lean {} further to the left"),
    "shear_y": Wording("angle", "tilt", "rise {} more to the right", "rise {} more to the left"),
    "translate_x": Wording("position", "horizontal position", "lie {} further right", "lie {} further left"),
    "translate_y": Wording("position", "vertical position", "lie {} further down", "lie {} further up"),
    "saturation": Wording("colour", "saturation", "are {} more saturated", "are {} less saturated"),
    "solidity": Wording(
        "solidity", "solidity", "fill {} more of their convex hull", "fill {} less of their convex hull"
    ),
    "contrast": Wording(CONTRAST, CONTRAST, "have {} more contrast", "have {} less contrast"),
    "spread": Wording(CONTRAST, CONTRAST, "have {} more contrast", "have {} less contrast"),
    "total": Wording(TOTAL, TOTAL, "have {} more total signal", "have {} less total signal"),
}
QUALITIES = list(dict.fromkeys(words.quality for words in WORDINGS.values()))  # in that order
ENTAILED = {SIZE: {TOTAL}, BRIGHTNESS: {TOTAL, CONTRAST}}  # the qualities that change with each, by their definitions


def channel_of(does: str) -> str:
    """Return the channel of a measurement such as "DNA mean", or "" if it belongs to no channel."""
    return does.rpartition(" ")[0]


def wording(does: str) -> Wording:
    """Return the words for what a latent does. They name its channel, unless the images are grey."""
    channel, _, measurement = does.rpartition(" ")
    words = WORDINGS[measurement]
    where = "" if channel in ("", "grey") else f" in {channel}"
    return Wording(words.quality, words.noun + where, words.more + where, words.less + where)
