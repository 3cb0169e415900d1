"""The table of terms, in the order in which they are applied."""

from collections.abc import Container
from typing import TypeVar

from ivae_da.augment.colour import RECOLOURS
from ivae_da.augment.geometric import WARPS
from ivae_da.augment.term import Term

TERMS: list[Term] = [*WARPS, *RECOLOURS]
SHORTHANDS = {
    "translate": ("translate_x", "translate_y"),
    "shear": ("shear_x", "shear_y"),
    "stretch": ("stretch_x", "stretch_y"),
    "flip": ("hflip",),
    "jitter": ("brightness", "contrast", "saturation"),
}

Kind = TypeVar("Kind", bound=Term)


def terms_among(names: Container[str], kind: type[Kind]) -> list[Kind]:
    """The named terms of one kind, in the table's order."""
    return [term for term in TERMS if term.name in names and isinstance(term, kind)]


def neutral_values(kind: type[Term] = Term) -> dict[str, float]:
    """Every parameter of one kind, with the value at which it does nothing."""
    return {
        name: value
        for term in TERMS
        if isinstance(term, kind)
        for name, value in {term.name: term.neutral, **dict.fromkeys(term.companions, 0.0)}.items()
    }
