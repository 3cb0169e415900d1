"""The recipes: named sets of defaults, and the one rule that chooses among them. A model changes what it needs."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from torch import Tensor

from ivae_da.data.dataset import Dataset
from ivae_da.data.preprocessing import border_level
from ivae_da.errors import UserError
from ivae_da.nn.networks import COARSE_SIDE, coarse_shape
from ivae_da.settings import Choices

FEWEST_STEPS = 500
IMAGE_PASSES, VECTOR_PASSES = 500, 150  # over a small set, beyond which more steps only memorise it
NEAR = 0.03  # to the background or to full ink, where black to white is 1
TWO_TONED, TWO_TONED_IN_COLOUR = 0.4, 0.9  # a coloured object on a plain background is still a photograph
FAINT, OVERLAP = 0.5, 0.4
EDGE = 0.1  # of the strongest line's variation, below which a line of pixels is only margin


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """`steps` keeps a run within minutes on two cores, and `posed` is what the equivariant model changes."""

    architecture: str
    likelihood: str
    learning_rate: float
    steps: Callable[[Dataset], int]
    noise: float | None = None
    width: int = 256
    depth: int = 3
    batch_size: int = 128
    weight_decay: float = 0.0
    posed: dict[str, Any] = field(default_factory=lambda: {"batch_size": 64})


def _size(data: Dataset) -> int:
    return math.prod(data.shape)


RECIPES = {
    # A Laplace likelihood keeps strokes sharp. It starts by fitting the median image, so that must not be blank.
    "strokes": Recipe(
        architecture="dense",
        likelihood="laplace",
        noise=0.15,
        batch_size=256,
        learning_rate=4e-3,
        steps=lambda data: min(9000, max(3000, len(data.train) // 8)),
        posed={"latents": 32, "batch_size": 128, "learning_rate": 3e-3, "steps": 3500},
    ),
    # A sigmoid on a coarse grid draws large areas of pure black and white well.
    "masks": Recipe(
        architecture="coarse",
        likelihood="gaussian",
        learning_rate=3e-3,
        steps=lambda data: min(5000, 30_000_000 // (_size(data) + 4 * math.prod(coarse_shape(data.shape)))),
    ),
    # A sigmoid draws shades badly, so these networks start as PCA.
    "photographs": Recipe(
        architecture="pca",
        likelihood="gaussian",
        width=512,
        depth=2,
        learning_rate=2e-3,
        weight_decay=1.0,
        steps=lambda data: min(3000, max(1200, 30_000_000 // _size(data))),
    ),
    "vectors": Recipe(
        architecture="dense",
        likelihood="gaussian",
        width=64,
        batch_size=512,
        learning_rate=1.5e-2,
        steps=lambda _: 20_000,
    ),
}
CONVOLUTIONAL = {"width": 256, "depth": 3, "batch_size": 32, "learning_rate": 2e-3}  # with any recipe


class Suggestion(NamedTuple):
    recipe: str
    reason: str


def suggest(data: Dataset) -> Suggestion:
    """The rule. It measures from the background's own level, and only inside the margins that no image uses."""
    if not data.is_images:
        return Suggestion("vectors", "the items are not images")
    images = data.examples()
    background, images = border_level(images).median(), _without_margins(images)
    ink = (images - background).abs()
    full = ink.amax((1, 2, 3)).median()
    two_toned = float(((ink < NEAR) | (ink > full - NEAR)).float().mean())
    has_colour = (images - images[:, :1]).abs().mean() > NEAR / 10
    if full < FAINT or two_toned < (TWO_TONED_IN_COLOUR if has_colour else TWO_TONED):
        return Suggestion("photographs", "the images are mostly shades or colours, and not ink on a plain background")
    if has_colour or max(images.shape[2:]) > COARSE_SIDE or ink.median(0).values.max() < OVERLAP:
        return Suggestion("masks", "the images are ink on a plain background, and large, coloured or scattered")
    return Suggestion("strokes", "the images are small, grey and centred ink on a plain background")


def _without_margins(images: Tensor) -> Tensor:
    variation = images.std(0, correction=0).amax(0)
    rows, columns = ((each >= EDGE * each.max()).nonzero()[:, 0] for each in (variation.amax(1), variation.amax(0)))
    return images[..., rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1]


def data_defaults(data: Dataset, chosen: Choices, posed: bool = False) -> dict[str, Any]:
    """The settings of the chosen recipe, or else of the suggested one."""
    name = chosen.get("recipe") or suggest(data).recipe
    if (name == "vectors") == data.is_images:
        raise UserError(f"--recipe {name} is not for {'images' if data.is_images else 'vectors'}; drop it")
    recipe = RECIPES[name]
    values = {key: value for key, value in vars(recipe).items() if key != "posed"}
    values |= {"recipe": name, "steps": recipe.steps(data)}
    if not data.is_images:
        return values | {"latents": min(_size(data), 10), "policy": "none", "scaling": "damped"}
    architecture = chosen.get("architecture", recipe.architecture)
    is_light = bool(border_level(data.examples()).median() > 0.5)
    values |= {"latents": 24, "policy": "paper"}
    values["invert"] = is_light and name != "photographs" and architecture not in ("pca", "gin")
    if architecture == "conv":
        values |= {**CONVOLUTIONAL, "steps": min(15_000, 150_000_000 // _size(data))}
    if posed:
        values |= {**recipe.posed, "steps": min(values["steps"], recipe.posed.get("steps", math.inf))}
    return values


def most_steps(data: Dataset, batch_size: int) -> int:
    return max(FEWEST_STEPS, (IMAGE_PASSES if data.is_images else VECTOR_PASSES) * len(data.train) // batch_size)
