"""The policy language: text in, one distribution for each parameter out."""

import math
import re

from ivae_da.augment.distributions import Discrete, Distribution, Gaussian, Uniform, support
from ivae_da.errors import UserError

Recipe = dict[str, Distribution]

# Every parameter, with the value at which it does nothing.
GEOMETRY = {
    "hflip": 0.0,
    "vflip": 0.0,
    "crop": 1.0,
    "crop_x": 0.0,
    "crop_y": 0.0,
    "zoom": 1.0,
    "shear_x": 0.0,
    "shear_y": 0.0,
    "rotate": 0.0,
    "translate_x": 0.0,
    "translate_y": 0.0,
}
COLOUR = {"brightness": 1.0, "contrast": 1.0, "saturation": 1.0, "hue": 0.0, "grayscale": 0.0, "blur": 0.0}
NEUTRAL = {**GEOMETRY, **COLOUR, "noise": 0.0}

SHORTHANDS = {
    "translate": ("translate_x", "translate_y"),
    "shear": ("shear_x", "shear_y"),
    "flip": ("hflip",),
    "jitter": ("brightness", "contrast", "saturation"),
}
TERMS = sorted({*NEUTRAL, *SHORTHANDS} - {"crop_x", "crop_y"})
SWITCHES = ("hflip", "vflip", "grayscale", "blur")
BOUNDS = {
    "zoom": (0.01, 100),
    "crop": (0.01, 1),
    "shear_x": (-80, 80),
    "shear_y": (-80, 80),
    "translate_x": (-1, 1),
    "translate_y": (-1, 1),
    "noise": (0, math.inf),
}

PAPER_TERMS = ("translate=0.1", "rotate=0:5", "zoom=0.8:1.25")
PAPER_TYPES = [
    ",".join(term for bit, term in enumerate(PAPER_TERMS) if subset >> bit & 1) for subset in (1, 2, 4, 3, 5, 6, 7)
]


def parse(text: str) -> list[Recipe]:
    """The equally likely alternatives of a policy."""
    expanded = "|".join(PAPER_TYPES) if text.strip() == "paper" else text
    try:
        return [_recipe(alternative.strip()) for alternative in expanded.split("|")]
    except UserError as error:
        raise UserError(
            f"policy {text!r}: {error}. Write paper, none, or terms as in rotate=-20:20,translate=0.15"
        ) from None


def _recipe(text: str) -> Recipe:
    recipe: Recipe = {}
    for term in [] if text == "none" else text.split(","):
        name, _, value = (part.strip() for part in term.partition("="))
        if name not in TERMS:
            raise UserError(f"unknown term {name!r}; the terms are {', '.join(TERMS)}")
        for parameter in SHORTHANDS.get(name, (name,)):
            if parameter in recipe:
                raise UserError(f"{parameter} is given twice")
            recipe[parameter] = _distribution(parameter, value)
            low, high = support(recipe[parameter])
            least, most = BOUNDS.get(parameter, (-1e6, 1e6))
            if low < least or high > most:
                raise UserError(f"{name} reaches {low:g} to {high:g}, but must stay within {least:g} to {most:g}")
    if "crop" in recipe:
        recipe["crop_x"] = recipe["crop_y"] = Uniform(-1, 1)
    return recipe


def _distribution(parameter: str, text: str) -> Distribution:
    if parameter in SWITCHES:
        chance = _number(text)
        if not 0 <= chance <= 1:
            raise UserError(f"{parameter} takes a probability from 0 to 1, not {text}")
        return Discrete((0.0, 1.0), (1 - chance, chance))
    if parameter == "noise":
        return Discrete.of(_number(text))
    if match := re.fullmatch(r"normal\((.*);(.*)\)", text):
        mean, std = map(_number, match.groups())
        if std < 0:
            raise UserError(f"{text} has a negative deviation")
        return Gaussian(mean, std) if std else Discrete.of(mean)
    if "/" in text:
        return Discrete.of(*map(_number, text.split("/")))
    if ":" in text:
        low, high = map(_number, text.split(":", 1))
    elif parameter == "crop":
        low = high = _number(text)
    else:
        low, high = NEUTRAL[parameter] - _number(text), NEUTRAL[parameter] + _number(text)
    if low > high:
        raise UserError(f"{parameter}={text} is an empty range; write low:high")
    return Uniform(low, high) if low < high else Discrete.of(low)


def _number(text: str) -> float:
    try:
        if math.isfinite(value := float(text)):
            return value
    except ValueError:
        pass
    raise UserError(f"{text!r} is not a number")
