"""Principal axes: the directions in which the latents change the decoded item most."""

from ivae_da.augment.pairs import Pairs
from ivae_da.axes.fitted import geometry_of, set_axes
from ivae_da.models.representation import Representation
from ivae_da.settings.models import Settings


def fit(representation: Representation, pairs: Pairs, settings: Settings) -> None:
    geometry = geometry_of(representation, pairs.data, settings)
    set_axes(representation, geometry, geometry.principal())
