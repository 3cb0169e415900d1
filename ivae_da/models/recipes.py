"""The recipes, which are named sets of defaults for the trained models, and the one rule that chooses among them.

Each family of models starts from a recipe, and changes what it needs.
"""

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

MIN_TRAINED = 4  # the fewest training items that any model takes
MIN_HELD_OUT = 2

IMAGE_LATENTS = 24
VECTOR_LATENTS = 10  # or as many as a vector has values, if those are fewer

# More passes than these over a small set only memorise it. But any set gets FEWEST_STEPS.
MOST_IMAGE_PASSES = 500
MOST_VECTOR_PASSES = 150
FEWEST_STEPS = 500

# Larger images get fewer steps: the steps times an image's values are kept within these.
DENSE_WORK = 30_000_000
CONVOLUTIONAL_WORK = 30_000_000
MOST_CONVOLUTIONAL_STEPS = 3000

# The rule's thresholds. Ink is the distance from the background's level, where black to white is 1.
TONE_TOLERANCE = 0.03  # a pixel this near to the background, or to full ink, has one of the two tones
LEAST_TWO_TONED = 0.4  # the share of such pixels in line art and masks
LEAST_TWO_TONED_IN_COLOUR = 0.9  # higher, since a coloured object on a plain background is still a photograph
LEAST_FULL_INK = 0.5  # of the typical image's strongest pixel; fainter images are taken for photographs
LEAST_COLOUR = TONE_TOLERANCE / 10  # the mean difference from the first channel, above which images have colour
LEAST_MEDIAN_INK = 0.4  # at the median image's strongest pixel; with less, the objects are scattered over the frame
MARGIN_VARIATION = 0.1  # of the most varied line's variation; a line of pixels that varies less is only margin
LIGHT_BACKGROUND = 0.5  # above this level, the ink is dark on light paper


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """Defaults that suit one sort of data. All but `steps` and `posed` are the settings of the same names.

    Attributes:
        steps: Gives the number of steps that keeps a run on this data within minutes on two cores.
        posed: The defaults that differ for the models with a pose. Its "steps" is an upper limit.
    """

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


def _values_per_item(data: Dataset) -> int:
    return math.prod(data.shape)


def _steps_for_strokes(data: Dataset) -> int:
    return min(9000, max(3000, len(data.train) // 8))


def _steps_for_masks(data: Dataset) -> int:
    cost_of_step = _values_per_item(data) + 4 * math.prod(coarse_shape(data.shape))
    return min(5000, DENSE_WORK // cost_of_step)


def _steps_for_photographs(data: Dataset) -> int:
    return min(3000, max(1200, DENSE_WORK // _values_per_item(data)))


RECIPES = {
    # A Laplace likelihood keeps strokes sharp. It starts by fitting the median image, so that must not be blank.
    "strokes": Recipe(
        architecture="dense",
        likelihood="laplace",
        noise=0.15,
        batch_size=256,
        learning_rate=4e-3,
        steps=_steps_for_strokes,
        posed={"latents": 32, "batch_size": 128, "learning_rate": 3e-3, "steps": 3500},
    ),
    # A sigmoid on a coarse grid draws large areas of pure black and white well.
    "masks": Recipe(
        architecture="coarse",
        likelihood="gaussian",
        learning_rate=3e-3,
        steps=_steps_for_masks,
    ),
    # A sigmoid draws shades badly, so these networks start as PCA.
    "photographs": Recipe(
        architecture="pca",
        likelihood="gaussian",
        width=512,
        depth=2,
        learning_rate=2e-3,
        weight_decay=1.0,
        steps=_steps_for_photographs,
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
# What --architecture conv changes in any recipe.
CONVOLUTIONAL = {
    "width": 256,
    "depth": 3,
    "batch_size": 128,
    "optimiser": "muon",
    "learning_rate": 5e-3,
    "weight_decay": 0.05,
    "amp": None,
}


class Suggestion(NamedTuple):
    """A recipe's name, and the reason for it, which completes the sentence "recipe: NAME, since ..."."""

    recipe: str
    reason: str


def suggest(data: Dataset) -> Suggestion:
    """Suggest the recipe that suits the data.

    Ink is measured from the background's own level, and the margins that no image uses are left out. So inverting the
    images, or padding them, does not change the recipe.
    """
    if not data.is_images:
        return Suggestion("vectors", "the items are not images")
    examples = data.examples()
    images = _without_margins(examples)
    ink = (images - border_level(examples).median()).abs()
    full_ink = ink.amax((1, 2, 3)).median()
    two_toned_share = float(((ink < TONE_TOLERANCE) | (ink > full_ink - TONE_TOLERANCE)).float().mean())
    has_colour = (images - images[:, :1]).abs().mean() > LEAST_COLOUR

    least_two_toned = LEAST_TWO_TONED_IN_COLOUR if has_colour else LEAST_TWO_TONED
    if full_ink < LEAST_FULL_INK or two_toned_share < least_two_toned:
        return Suggestion("photographs", "the images are mostly shades or colours, and not ink on a plain background")
    is_large = max(images.shape[2:]) > COARSE_SIDE
    if has_colour or is_large or _is_scattered(ink):
        return Suggestion("masks", "the images are ink on a plain background, and large, coloured or scattered")
    return Suggestion("strokes", "the images are small, grey and centred ink on a plain background")


def _is_scattered(ink: Tensor) -> bool:
    """Return whether the objects in this ink (N, C, H, W) overlap so little that the median image is nearly blank."""
    return bool(ink.median(0).values.max() < LEAST_MEDIAN_INK)


def _without_margins(images: Tensor) -> Tensor:
    """Crop from images (N, C, H, W) the outer rows and columns that hardly vary between the images."""
    variation = images.std(0, correction=0).amax(0)
    return images[..., _used_lines(variation.amax(1)), _used_lines(variation.amax(0))]


def _used_lines(variation: Tensor) -> slice:
    used = (variation >= MARGIN_VARIATION * variation.max()).nonzero()[:, 0]
    return slice(int(used[0]), int(used[-1]) + 1)


def data_defaults(data: Dataset, chosen: Choices, posed: bool = False) -> dict[str, Any]:
    """Return the settings of the chosen recipe, or else of the suggested one. `posed` is for a model with a pose."""
    name = chosen.get("recipe") or suggest(data).recipe
    is_for_images = name != "vectors"
    if is_for_images != data.is_images:
        raise UserError(f"--recipe {name} is not for {'images' if data.is_images else 'vectors'}; drop it")
    recipe = RECIPES[name]
    values = {key: value for key, value in vars(recipe).items() if key != "posed"}
    values |= {"recipe": name, "steps": recipe.steps(data)}
    if not data.is_images:
        return values | {"latents": min(_values_per_item(data), VECTOR_LATENTS), "policy": "none", "scaling": "damped"}

    values |= {"latents": IMAGE_LATENTS, "policy": "paper"}
    architecture = chosen.get("architecture", recipe.architecture)
    is_on_light_paper = bool(border_level(data.examples()).median() > LIGHT_BACKGROUND)
    values["invert"] = is_on_light_paper and name != "photographs" and architecture not in ("pca", "gin")
    if architecture == "conv":
        values |= CONVOLUTIONAL
        values["steps"] = min(MOST_CONVOLUTIONAL_STEPS, CONVOLUTIONAL_WORK // _values_per_item(data))
    if posed:
        steps = min(values["steps"], recipe.posed.get("steps", math.inf))
        values |= {**recipe.posed, "steps": steps}
    return values


def most_steps(data: Dataset, batch_size: int) -> int:
    """Return the most steps that a default gives this data, since more would only memorise a small set."""
    passes = MOST_IMAGE_PASSES if data.is_images else MOST_VECTOR_PASSES
    return max(FEWEST_STEPS, passes * len(data.train) // batch_size)
