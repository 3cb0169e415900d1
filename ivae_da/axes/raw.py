"""The model's own axes."""

import torch

from ivae_da.augment.pairs import Pairs
from ivae_da.models.representation import Representation
from ivae_da.settings.models import Settings


def fit(representation: Representation, pairs: Pairs, settings: Settings) -> None:
    axes = representation.axes
    axes.centre.zero_()
    axes.matrix.copy_(torch.eye(len(axes.matrix)))
