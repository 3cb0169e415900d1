"""A policy: a distribution over augmentations, shared by the sampler and the moments."""

from collections.abc import Sequence

import torch
from torch import Tensor

from ivae_da.augment.distributions import support
from ivae_da.augment.elastic import MODES
from ivae_da.augment.grammar import parse
from ivae_da.augment.table import neutral_values, terms_among
from ivae_da.augment.term import MODE_DRAWS, Parameters, Recolour, Term
from ivae_da.augment.warp import recolour, warp
from ivae_da.errors import UserError, require_choice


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
        """Independent parameters for `count` views, each shaped (count,). `elastic` has its modes too."""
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
        if "elastic" in drawn:
            drawn[MODE_DRAWS] = torch.randn(count, MODES, generator=generator, device=device)
        return drawn

    def apply(self, items: Tensor, parameters: Parameters, generator: torch.Generator | None = None) -> Tensor:
        """The views for given parameters: the warp, then colour and blur, then noise."""
        self.require_fits(items.shape[1:])
        if not items.is_floating_point():
            raise UserError(f"a policy takes floats, not {items.dtype}; divide the pixels by 255")
        items = recolour(warp(items, parameters, self.padding), parameters)
        if "noise" in parameters:
            noise = torch.randn(items.shape, generator=generator, device=items.device).to(items.dtype)
            items = items + noise * parameters["noise"].view(-1, *[1] * (items.ndim - 1))
        return items
