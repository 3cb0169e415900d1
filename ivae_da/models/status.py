"""The status of a latent, which says whether it may be reported. `status_of` is the one place that decides it."""

from enum import Enum, auto
from typing import NamedTuple

IDENTIFIED = "identified"
REPRODUCES = "reproduces"
MEASURED = "measured"  # which is also the role of such a latent
ON_AVERAGE = "on average"
MIXES = "mixes"
FAILS = "fails"
UNTESTED = "untested"
INACTIVE = "inactive"

HIGH = 0.9  # a latent repeats if it correlates this well with its match in a model of other items


class Pinning(Enum):
    """How well a pinned latent follows the parameter of the augmentation that supervises it."""

    FOLLOWS = auto()
    FOLLOWS_ON_AVERAGE = auto()
    DOES_NOT_FOLLOW = auto()


class LatentEvidence(NamedTuple):
    """All that is known about one latent. A test that has not been made is None.

    Attributes:
        informative: Whether its spread stands clearly above its noise floor.
        collapsed: Whether the model's training collapsed.
        trained_well: Whether a check has judged the training and found no problem.
        is_measurement: Whether it is computed from the item by a formula, and was not learned.
        is_shape: Whether it is a latent of shape.
        pinning: How well it follows its parameter, if it is pinned to one.
        separated: Whether held-out items or pairs tell it from every other latent.
        repeats: Its correlation with its match in models that were fitted to disjoint items.
    """

    informative: bool
    collapsed: bool = False
    trained_well: bool = False
    is_measurement: bool = False
    is_shape: bool = False
    pinning: Pinning | None = None
    separated: bool | None = None
    repeats: float | None = None


def status_of(evidence: LatentEvidence) -> str:
    """Return the status that this evidence earns. The first rule that applies decides."""
    if evidence.collapsed:
        return INACTIVE

    # A pinned latent is judged by its own test alone. It can pass even if the items hardly vary in that way, and no
    # amount of repeating makes up for a failure.
    if evidence.pinning is Pinning.FOLLOWS:
        return IDENTIFIED
    if evidence.pinning is Pinning.FOLLOWS_ON_AVERAGE:
        return ON_AVERAGE
    if not evidence.informative:
        return INACTIVE
    if evidence.pinning is Pinning.DOES_NOT_FOLLOW:
        return FAILS

    if evidence.is_measurement:
        return MEASURED

    was_compared = evidence.repeats is not None
    repeats = evidence.repeats is not None and evidence.repeats >= HIGH
    is_unstable_shape = evidence.is_shape and was_compared and not repeats
    if evidence.separated and evidence.trained_well and not is_unstable_shape:
        return IDENTIFIED

    # The data has not been shown to fix this latent, so the most that it can do is repeat.
    if was_compared:
        return REPRODUCES if repeats else MIXES
    return MIXES if evidence.separated is False else UNTESTED
