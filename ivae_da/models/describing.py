"""The words in which the models describe themselves, for the methods of a paper."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from ivae_da.augment import Policy
from ivae_da.errors import in_prose
from ivae_da.models.latent_model import LatentModel
from ivae_da.models.latents import ASKED, CONTENT, POSE, SHAPE, WITHIN
from ivae_da.settings import Settings

TERM_WORDS = {  # for the terms of a policy
    "rotate": "rotation",
    "translate": "translation",
    "hflip": "mirroring",
    "vflip": "mirroring",
    "crop": "cropping",
    "zoom": "scaling",
    "stretch": "stretching",
    "elastic": "elastic deformation",
    "deform": "smooth deformation",
    "thickness": "thickening",
    "stain": "restaining",
    "shear": "shearing",
    "blur": "blurring",
    "grayscale": "loss of colour",
    **{name: f"{name} changes" for name in ("brightness", "contrast", "saturation", "hue")},
}
ROLE_WORDS = {  # which follow a count of latents
    POSE: "the changes that the views make",
    SHAPE: "smooth deformations",
    CONTENT: "appearance",
    WITHIN: "what varies within one identity",
}
OUTLINE_WORDS = {  # which complete "the object was ..."
    "mask": "given by its mask",
    "background": "outlined halfway up its edge against the background, which was read from the image's border",
    "central": "outlined halfway up its edge against the background, and divided from any that touched it",
    "otsu": "the largest region beyond Otsu's threshold",
}
AXES_WORDS = {  # which complete "The axes were ..."
    "principal": "the principal components of the latents, weighted by how much they change the picture",
    "common": "the principal components of the latents, weighted by the change that they make in every picture",
    "independent": "found by independent component analysis",
    "likelihood": "those in which the conditional prior fitted best",
    "pairs": "those that the items of one identity share most",
    "found": "principal components; those of the deformation were unmixed further if that made them independent",
    "local": "aimed at fixed local motions",
    "motions": "fitted afterwards, from the views and from how items vary within clusters",
    "raw": "the model's own",
}


class History(NamedTuple):
    """What a run knows of its model's fit, and the model itself does not.

    Attributes:
        steps: How many it was trained for, if that is known.
        same: The columns of `--same`.
        custom_parts: The names of the parts that the user supplied, such as "encoder".
    """

    steps: int | None
    same: str | None
    custom_parts: list[str]
    is_fine_tuned: bool


def describe_views(policy: Policy) -> str:
    """Say in a sentence what the policy does to an item. A policy that does nothing gives no sentence."""
    if not policy.parameters:
        return ""
    terms = [name.partition("_")[0] for name in policy.parameters]
    changes = dict.fromkeys(TERM_WORDS.get(term, term) for term in terms if term != "mode")
    return f'Each item was paired with views of it under random {in_prose(list(changes))} (the policy "{policy.text}").'


def budget_words(settings: Settings, history: History) -> str:
    """Say how long the model was trained, as in "2,000 steps"."""
    return f"{settings.minutes:g} minutes" if history.steps is None else f"{history.steps:,} steps"


def describe_training(model: LatentModel, method: str, history: History, finishing: list[str]) -> Iterator[str]:
    """Give the sentences about a model that is trained by gradient steps.

    Arguments:
        method: Completes the sentence "The model was ...".
        finishing: The sentences about what was fitted between the last step and the axes.
    """
    settings = model.settings
    yield f"The model was {method}."
    yield _describe_size(model)
    if history.custom_parts:
        yield f"We supplied our own {in_prose(history.custom_parts)}."
    if history.is_fine_tuned:
        yield "It started from the weights of an earlier run."
    yield describe_views(model.policy)
    muon = "Muon (Jordan et al., 2024) and " if settings.optimiser == "muon" else ""
    yield (
        f"We trained for {budget_words(settings, history)} in batches of {settings.batch_size} with {muon}AdamW "
        f"(Loshchilov and Hutter, 2019), at a peak learning rate of {settings.learning_rate:g}."
    )
    yield from finishing
    axes = AXES_WORDS.get(settings.axes, f"those called {settings.axes}")
    if asked := (model.latents.origin == ASKED).sum():
        yield f"We chose what {asked} of the latents measure. The axes of the others were {axes}."
    else:
        yield f"The axes were {axes}."


def _describe_size(model: LatentModel) -> str:
    settings, counts = model.settings, Counter(model.latents.role)
    size = f"It described each item by {settings.latents} numbers, called latents"
    if len(counts) > 1:
        roles = [f"{counts[role]} for {words}" for role, words in ROLE_WORDS.items() if counts[role]]
        size += f" ({in_prose(roles)})"
    if "decoder" not in model.parts:
        return f"{size}."
    networks = f"{settings.architecture} networks of width {settings.width}"
    return f"{size}. It had {networks} and a {settings.likelihood.capitalize()} likelihood."
