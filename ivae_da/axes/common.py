"""Common axes: principal axes that count most what a latent does alike in every picture.

E[J^T J] is E[J]^T E[J] plus the part of J that varies between pictures. That part depends on how each run
happens to curve its latents, so giving it less weight makes the axes repeat better.
"""

from dataclasses import replace

from ivae_da.augment.pairs import Pairs
from ivae_da.axes.fitted import geometry_of, set_axes
from ivae_da.models.representation import Representation
from ivae_da.settings.models import Settings

VARYING_WEIGHT = 0.25


def fit(representation: Representation, pairs: Pairs, settings: Settings) -> None:
    geometry = geometry_of(representation, pairs.data, settings)
    common = geometry.mean_jacobian @ geometry.mean_jacobian.T
    geometry = replace(geometry, metric=common.lerp(geometry.metric, VARYING_WEIGHT))
    set_axes(representation, geometry, geometry.principal())
