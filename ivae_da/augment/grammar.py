"""The policy language: text in, one distribution for each parameter out."""

import math
import re

from ivae_da.augment.distributions import Discrete, Distribution, Gaussian, Uniform, support
from ivae_da.augment.table import SHORTHANDS, TERMS
from ivae_da.augment.term import Term
from ivae_da.errors import UserError

Alternative = dict[str, Distribution]

AFFINE = "translate=0.1,stretch=0.8:1.25,shear_x=17"
PAPER_TERMS = ("translate=0.1", "rotate=0:5", "zoom=0.8:1.25")
PAPER_TYPES = [
    ",".join(term for bit, term in enumerate(PAPER_TERMS) if subset >> bit & 1) for subset in (1, 2, 4, 3, 5, 6, 7)
]


def alternatives(text: str) -> list[str]:
    if text.strip() == "paper":
        return PAPER_TYPES
    return [each.strip() for each in re.sub(r"\baffine\b", AFFINE, text).split("|")]


def parse(text: str) -> list[Alternative]:
    """The equally likely alternatives of a policy."""
    try:
        return list(map(_recipe, alternatives(text)))
    except UserError as error:
        raise UserError(
            f"policy {text!r}: {error}. Write paper, affine, none, or terms as in rotate=-20:20,translate=0.15"
        ) from None


def _recipe(text: str) -> Alternative:
    recipe: Alternative = {}
    terms = {term.name: term for term in TERMS}
    for written in [] if text == "none" else text.split(","):
        name, _, value = (part.strip() for part in written.partition("="))
        if name not in terms and name not in SHORTHANDS:
            raise UserError(f"unknown term {name!r}; the terms are {', '.join(sorted({*terms, *SHORTHANDS}))}")
        for term in (terms[parameter] for parameter in SHORTHANDS.get(name, (name,))):
            if term.name in recipe:
                raise UserError(f"{term.name} is given twice")
            recipe |= {term.name: _distribution(term, value), **term.companions}
            (low, high), (least, most) = support(recipe[term.name]), term.bounds
            if low < least or high > most:
                raise UserError(f"{name} reaches {low:g} to {high:g}, but must stay within {least:g} to {most:g}")
    return recipe


def _distribution(term: Term, text: str) -> Distribution:
    if term.switch:
        chance = _number(text)
        if not 0 <= chance <= 1:
            raise UserError(f"{term.name} takes a probability from 0 to 1, not {text}")
        return Discrete((0.0, 1.0), (1 - chance, chance))
    if term.name == "noise":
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
    elif term.neutral == term.bounds[1]:  # no range lies about such a neutral value
        low = high = _number(text)
    else:
        low, high = max(term.least, term.neutral - _number(text)), term.neutral + _number(text)
    if low > high:
        raise UserError(f"{term.name}={text} is an empty range; write low:high")
    return Uniform(low, high) if low < high else Discrete.of(low)


def _number(text: str) -> float:
    try:
        if math.isfinite(value := float(text)):
            return value
    except ValueError:
        pass
    raise UserError(f"{text!r} is not a number")
