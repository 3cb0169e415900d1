"""Read a policy's text, such as `rotate=-20:20,translate=0.15|none`, into a distribution for each parameter."""

import itertools
import math
import re

from ivae_da.augment.table import SHORTHANDS, TERMS
from ivae_da.augment.term import Discrete, Distribution, Gaussian, Term, Uniform, support
from ivae_da.errors import UserError

Alternative = dict[str, Distribution]  # the terms that apply together: the distribution of each parameter, by name

# The three transformations of the paper's Table 1. Their seven non-empty combinations are the policy `paper`.
PAPER_TERMS = {"translation": "translate=0.1", "rotation": "rotate=0:5", "scaling": "zoom=0.8:1.25"}
PAPER_TYPES = ["+".join(names) for size in (1, 2, 3) for names in itertools.combinations(PAPER_TERMS, size)]

NAMED_TERMS = {**PAPER_TERMS, "affine": "translate=0.1,stretch=0.8:1.25,shear_x=17"}
NAME = re.compile(rf"\b({'|'.join(NAMED_TERMS)})\b(?!\s*=)(\+?)")  # one of those, and any + that joins it to more


def alternatives(text: str) -> list[str]:
    """Split a policy's text into the texts of its alternatives, with names such as `paper` written out."""
    if text.strip() == "paper":
        text = "|".join(PAPER_TYPES)
    written_out = NAME.sub(lambda found: NAMED_TERMS[found[1]] + found[2].replace("+", ","), text)
    return [alternative.strip() for alternative in written_out.split("|")]


def parse(text: str) -> list[Alternative]:
    """Return the equally likely alternatives of a policy, or raise a `UserError` that says what is wrong with it."""
    try:
        return [_parse_alternative(alternative) for alternative in alternatives(text)]
    except UserError as error:
        raise UserError(
            f"policy {text!r}: {error}. Write paper, affine, none, or terms as in rotate=-20:20,translate=0.15"
        ) from None


def _parse_alternative(text: str) -> Alternative:
    """Parse `none`, or terms that are joined by commas."""
    alternative: Alternative = {}
    if text == "none":
        return alternative
    for written in text.split(","):
        name, _, value = (part.strip() for part in written.partition("="))
        for term in _terms_called(name):
            if term.name in alternative:
                raise UserError(f"{term.name} is given twice")
            distribution = _parse_distribution(term, value)
            low, high = support(distribution)
            least, most = term.bounds
            if low < least or high > most:
                raise UserError(f"{name} reaches {low:g} to {high:g}, but must stay within {least:g} to {most:g}")
            alternative |= {term.name: distribution, **term.companions}
    return alternative


def _terms_called(name: str) -> list[Term]:
    """Return the term with this name, or the terms that a shorthand such as `translate` stands for."""
    terms = {term.name: term for term in TERMS}
    if name in SHORTHANDS:
        return [terms[full_name] for full_name in SHORTHANDS[name]]
    if name not in terms:
        raise UserError(f"unknown term {name!r}; the terms are {', '.join(sorted({*terms, *SHORTHANDS}))}")
    return [terms[name]]


def _parse_distribution(term: Term, text: str) -> Distribution:
    """Parse what follows a term's `=`: `low:high`, `normal(mean;std)`, a choice `a/b/c`, or one number."""
    if term.switch:
        chance = _parse_number(text)
        if not 0 <= chance <= 1:
            raise UserError(f"{term.name} takes a probability from 0 to 1, not {text}")
        return Discrete((0.0, 1.0), (1 - chance, chance))
    if term.name in ("noise", "deform"):  # the number is the deviation of Gaussian draws, so it is not drawn itself
        return Discrete.of(_parse_number(text))
    if match := re.fullmatch(r"normal\((.*);(.*)\)", text):
        mean, std = map(_parse_number, match.groups())
        if std < 0:
            raise UserError(f"{text} has a negative deviation")
        return Gaussian(mean, std) if std else Discrete.of(mean)
    if "/" in text:
        return Discrete.of(*map(_parse_number, text.split("/")))
    low, high = _parse_range(term, text)
    if low > high:
        raise UserError(f"{term.name}={text} is an empty range; write low:high")
    return Uniform(low, high) if low < high else Discrete.of(low)


def _parse_range(term: Term, text: str) -> tuple[float, float]:
    """Parse `low:high`, or one number, which means that much to each side of the neutral value."""
    if ":" in text:
        low, high = text.split(":", 1)
        return _parse_number(low), _parse_number(high)
    number = _parse_number(text)
    if term.neutral == term.bounds[1]:  # a crop cannot keep more than everything, so its number is the value itself
        return number, number
    return max(term.least, term.neutral - number), term.neutral + number


def _parse_number(text: str) -> float:
    """Parse a finite number."""
    try:
        value = float(text)
    except ValueError:
        value = math.nan
    if not math.isfinite(value):
        raise UserError(f"{text!r} is not a number")
    return value
