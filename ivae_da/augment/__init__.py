"""A policy: a distribution over augmentations, written as text, which the sampler and the moments share."""

import math
import re
from collections.abc import Sequence

import torch
from torch import Tensor

from ivae_da.augment.deformation import WEIGHTS, deformed
from ivae_da.augment.elastic import MODES
from ivae_da.augment.table import SHORTHANDS, TERMS, neutral_values, terms_among
from ivae_da.augment.term import (
    DRAWS_OF,
    Discrete,
    Distribution,
    Gaussian,
    Parameters,
    Recolour,
    Term,
    Uniform,
    support,
)
from ivae_da.augment.warp import recolour, warp
from ivae_da.errors import UserError, require_choice

Alternative = dict[str, Distribution]

AFFINE = "translate=0.1,stretch=0.8:1.25,shear_x=17"
PAPER_TERMS = ("translate=0.1", "rotate=0:5", "zoom=0.8:1.25")
PAPER_TYPES = [
    ",".join(term for bit, term in enumerate(PAPER_TERMS) if subset >> bit & 1) for subset in (1, 2, 4, 3, 5, 6, 7)
]


class Policy:
    """Call it on float images (B, C, H, W) or vectors (B, D) for one random view of each.

    Arguments:
        text: `paper`, `affine`, `none`, or terms such as `rotate=-20:20,translate=0.15`.
        padding: What a warp reads outside the image: `zeros`, or the nearest `border` pixel.
    """

    def __init__(self, text: str = "paper", padding: str = "zeros") -> None:
        require_choice("padding", padding, ("zeros", "border"))
        self.text, self.padding = text, padding
        self.recipes = parse(text)
        self.neutral = neutral_values()
        self.parameters = [name for name in self.neutral if any(name in recipe for recipe in self.recipes)]
        self.switches = [term.name for term in terms_among(self.parameters, Term) if term.switch]

    def __repr__(self) -> str:
        return f"Policy({self.text!r}, padding={self.padding!r})"

    def __call__(self, items: Tensor, generator: torch.Generator | None = None) -> Tensor:
        return self.apply(items, self.draw(len(items), generator, items.device), generator)

    def without_and_with_pose(self, items: Tensor, drawn: Parameters) -> tuple[Tensor, Tensor]:
        """Both get the switches, which have no latent. Neither gets a deformation, whose pose is not stated."""
        switches = {name: drawn[name] for name in self.switches}
        posed = {name: each for name, each in drawn.items() if name not in (*DRAWS_OF, *DRAWS_OF.values())}
        return self.apply(items, switches), self.apply(items, posed)

    def reach(self, name: str) -> tuple[float, float]:
        """The least and the greatest value that a parameter is given."""
        supports = [support(recipe[name]) for recipe in self.recipes if name in recipe] or [(self.neutral[name],) * 2]
        return min(low for low, _ in supports), max(high for _, high in supports)

    def require_fits(self, item_shape: Sequence[int]) -> None:
        if len(item_shape) != 3 and set(self.parameters) - {"noise"}:
            raise UserError(
                f"policy {self.text!r} needs images (C, H, W), but items have shape {tuple(item_shape)}; "
                "vectors take --policy noise=STD, or their own views as `a`"
            )
        for term in terms_among(self.parameters, Recolour):
            if term.needs_colour and item_shape[0] not in (1, 3):
                raise UserError(f"{term.name} needs red, green and blue, but the images have {item_shape[0]} channels")

    def draw(
        self, count: int, generator: torch.Generator | None = None, device: torch.device | None = None
    ) -> dict[str, Tensor]:
        """Independent parameters for `count` views, each shaped (count,). Deformations have their draws too."""
        choice = torch.randint(len(self.recipes), (count,), generator=generator, device=device)
        levels = torch.rand(len(self.parameters), count, generator=generator, device=device)
        chosen = [choice == index for index in range(len(self.recipes))]
        drawn = {}
        for name, level in zip(self.parameters, levels):
            values = torch.full_like(level, self.neutral[name])
            for recipe, mask in zip(self.recipes, chosen):
                if name in recipe:
                    values = torch.where(mask, recipe[name].quantile(level), values)
            drawn[name] = values
        for name, size in (("elastic", MODES), ("deform", WEIGHTS)):
            if name in drawn:
                drawn[DRAWS_OF[name]] = torch.randn(count, size, generator=generator, device=device)
        return drawn

    def apply(self, items: Tensor, parameters: Parameters, generator: torch.Generator | None = None) -> Tensor:
        """The views for given parameters: `deform`, the warp, then colour and blur, then noise."""
        self.require_fits(items.shape[1:])
        if not items.is_floating_point():
            raise UserError(f"a policy takes floats, not {items.dtype}; divide the pixels by 255")
        if "deform" in parameters:
            items = deformed(items, parameters["deform"][:, None] * parameters[DRAWS_OF["deform"]], self.padding)
        items = recolour(warp(items, parameters, self.padding), parameters)
        if "noise" in parameters:
            noise = torch.randn(items.shape, generator=generator, device=items.device).to(items.dtype)
            items = items + noise * parameters["noise"].view(-1, *[1] * (items.ndim - 1))
        return items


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
    if term.name in ("noise", "deform"):  # each is the deviation of Gaussian draws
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
