"""Random augmentations of images. A `Policy` is a distribution over augmentations, written as text.

The augmented copy of an item is called a view. Training draws views from a policy, and `ivae_da.moments` integrates
over the same policy.

- `parsing` reads a policy's text.
- `term` says what a term such as `rotate` is, and `table` lists every term.
- `warp` applies the terms to a batch. `elastic` and `deformation` hold the two random displacements.
- `pose` and `coordinates` turn a view's parameters into numbers that a model can learn.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from ivae_da.augment.deformation import WEIGHTS, deformed
from ivae_da.augment.elastic import MODES
from ivae_da.augment.parsing import PAPER_TERMS, alternatives, parse
from ivae_da.augment.table import neutral_values, terms_among
from ivae_da.augment.term import DRAWS_OF, Parameters, Recolour, Term, support
from ivae_da.augment.warp import recolour, warp
from ivae_da.errors import UserError, require_choice

__all__ = ["PAPER_TERMS", "Policy", "alternatives"]


class Policy:
    """A distribution over augmentations. Call it on a batch to get one random view of each item.

        views = Policy("rotate=-20:20,translate=0.15")(images)

    To know which augmentation each item got, call `draw` and then `apply`.

    Arguments:
        text: `paper`, `affine`, `none`, or terms such as `rotate=-20:20,translate=0.15`. Terms that are joined by `,`
            apply together, and `|` separates equally likely alternatives.
        padding: What a warp reads outside the image: `zeros`, or the nearest `border` pixel.

    Attributes:
        recipes: The alternatives. Each maps the names of its parameters to their distributions.
        parameters: The names of the parameters of all the alternatives, in the order in which they are applied.
        switches: The names of those parameters that are either on or off, such as `hflip`.
        neutral: For every parameter that a policy can have, the value at which it does nothing.
    """

    def __init__(self, text: str = "paper", padding: str = "zeros") -> None:
        require_choice("padding", padding, ("zeros", "border"))
        self.text = text
        self.padding = padding
        self.recipes = parse(text)
        self.neutral = neutral_values()
        self.parameters = [name for name in self.neutral if any(name in recipe for recipe in self.recipes)]
        self.switches = [term.name for term in terms_among(self.parameters, Term) if term.switch]

    def __repr__(self) -> str:
        return f"Policy({self.text!r}, padding={self.padding!r})"

    def __call__(self, items: Tensor, generator: torch.Generator | None = None) -> Tensor:
        """Return one random view of each item, in the shape of `items`.

        Arguments:
            items: Float images (B, C, H, W) with values from 0 to 1, or vectors (B, D), which take only `noise`.
            generator: The source of the random draws, on the items' device. By default it is torch's global one.
        """
        return self.apply(items, self.draw(len(items), generator, items.device), generator)

    def draw(
        self, count: int, generator: torch.Generator | None = None, device: torch.device | None = None
    ) -> dict[str, Tensor]:
        """Draw the parameters of `count` independent views, and return them by name, each shaped (count,).

        Each view picks one alternative, and the parameters that this alternative lacks get their neutral values.
        `elastic` and `deform` also bring standard normal weights (count, M) for their patterns, under the names
        `elastic_modes` and `deform_weights`.

        Arguments:
            count: The number of views.
            generator: The source of the random draws. By default it is torch's global one.
            device: Where the parameters are made.
        """
        choice = torch.randint(len(self.recipes), (count,), generator=generator, device=device)
        levels = torch.rand(len(self.parameters), count, generator=generator, device=device)
        masks = [choice == index for index in range(len(self.recipes))]
        drawn = {}
        for name, level in zip(self.parameters, levels):
            values = torch.full_like(level, self.neutral[name])
            for recipe, uses_recipe in zip(self.recipes, masks):
                if name in recipe:
                    values = torch.where(uses_recipe, recipe[name].quantile(level), values)
            drawn[name] = values
        for name, size in (("elastic", MODES), ("deform", WEIGHTS)):
            if name in drawn:
                drawn[DRAWS_OF[name]] = torch.randn(count, size, generator=generator, device=device)
        return drawn

    def apply(self, items: Tensor, parameters: Parameters, generator: torch.Generator | None = None) -> Tensor:
        """Return the views that given parameters make, in the shape of `items`.

        The order is `deform`, then one warp for all other geometry, then colour and blur, and then noise.

        Arguments:
            items: Float images (B, C, H, W), or vectors (B, D).
            parameters: Values for B views, as `draw` returns them. A term that is left out does nothing.
            generator: The source of the noise, if `parameters` has that term.
        """
        self.require_fits(items.shape[1:])
        if not items.is_floating_point():
            raise UserError(f"a policy takes floats, not {items.dtype}; divide the pixels by 255")
        if "deform" in parameters:
            weights = parameters["deform"][:, None] * parameters[DRAWS_OF["deform"]]
            items = deformed(items, weights, self.padding)
        items = warp(items, parameters, self.padding)
        items = recolour(items, parameters)
        if "noise" in parameters:
            noise = torch.randn(items.shape, generator=generator, device=items.device).to(items.dtype)
            one_per_item = (-1,) + (1,) * (items.ndim - 1)
            items = items + noise * parameters["noise"].view(one_per_item)
        return items

    def without_and_with_pose(self, items: Tensor, drawn: Parameters) -> tuple[Tensor, Tensor]:
        """Return two views (B, C, H, W) of each image that differ by a known pose, to test a model's pose latents.

        The first gets only the switches, such as a flip, which have no latent. The second gets the continuous terms
        too. Neither gets `elastic` or `deform`, which would change the pose by an amount that no parameter states.

        Arguments:
            items: Float images (B, C, H, W).
            drawn: Values for B views, as `draw` returns them.
        """
        deformations = (*DRAWS_OF, *DRAWS_OF.values())
        switches = {name: drawn[name] for name in self.switches}
        posed = {name: values for name, values in drawn.items() if name not in deformations}
        return self.apply(items, switches), self.apply(items, posed)

    def reach(self, name: str) -> tuple[float, float]:
        """Return the least and the greatest value that the policy's text gives to the parameter `name`.

        If no alternative has the parameter, both are its neutral value.
        """
        supports = [support(recipe[name]) for recipe in self.recipes if name in recipe]
        if not supports:
            return self.neutral[name], self.neutral[name]
        return min(low for low, _ in supports), max(high for _, high in supports)

    def require_fits(self, item_shape: Sequence[int]) -> None:
        """Raise a `UserError` unless the policy can augment items of this shape, which is (C, H, W) or (D,)."""
        needs_images = any(name != "noise" for name in self.parameters)
        if needs_images and len(item_shape) != 3:
            raise UserError(
                f"policy {self.text!r} needs images (C, H, W), but items have shape {tuple(item_shape)}; "
                "vectors take --policy noise=STD, or their own views as `a`"
            )
        for term in terms_among(self.parameters, Recolour):
            if term.needs_colour and item_shape[0] not in (1, 3):
                raise UserError(f"{term.name} needs red, green and blue, but the images have {item_shape[0]} channels")
