"""Fix the linear freedom that training leaves in the latents, from nothing but what training saw.

A method is a function `fit(representation, pairs, settings)`, listed in `settings.models.AXES`.
"""

from pkgutil import resolve_name

import torch

from ivae_da.augment.pairs import Pairs
from ivae_da.axes.fitted import ROWS
from ivae_da.models.representation import Representation
from ivae_da.settings.models import AXES, Settings


def fit_axes(representation: Representation, pairs: Pairs, settings: Settings) -> None:
    """Set the delivered axes, and order them by their standard deviation over clean held-out items."""
    data, order = pairs.data, representation.axes.order
    resolve_name(AXES[settings.axes])(representation, pairs, settings)
    order.copy_(torch.arange(len(order)))
    held_out = data.take(data.pick("test", representation.row_budget(ROWS)))
    order.copy_(representation.encode(held_out).std(0).argsort(descending=True, stable=True))
