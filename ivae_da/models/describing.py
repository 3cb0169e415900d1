"""The words in which the models describe themselves, for the methods of a paper."""

from typing import NamedTuple

from ivae_da.augment import Policy
from ivae_da.errors import in_prose

TERM_WORDS = {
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
AXES_WORDS = {
    "principal": "principal axes",
    "found": "found in the data",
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
