"""Names for the shape model's latents of shape, from the motion that each makes."""

import torch
from torch import Tensor

from ivae_da.identify.pca import squared_errors
from ivae_da.identify.sources import within
from ivae_da.models.latent_model import LatentModel
from ivae_da.models.latents import NAMED_MODES, SHAPE
from ivae_da.models.modes import shape_groups
from ivae_da.models.motions import FAITHFUL, FAVOUR, fields_of, nearest_motions, typical_ink
from ivae_da.nn import ShapeVAE

REDRAWN = 500  # items, which a latent must help to redraw to earn its name
LEAST_T = 3.0  # the standard errors by which it must help


def shape_fields(model: LatentModel, module: ShapeVAE) -> dict[int, Tensor]:
    """For each delivered latent of shape, give how far a unit moves each node (2, H, W), in shares of the sides."""
    columns = model.raw_columns(SHAPE)
    places = model.axes.order.argsort()[columns].tolist()
    directions = model.axes.matrix[columns[:, None], columns].inverse()
    return dict(zip(places, fields_of(module, directions)))


def shape_names(model: LatentModel, module: ShapeVAE, items: Tensor) -> dict[int, str]:
    """Name the leading latents of shape, by their delivered places.

    An aimed latent gets the name of its nearest motion, which may fit "loosely". A latent that was found gets a name
    only if that motion is like its own, and if the latent helps to redraw these items.
    """
    raw = model.embed(items, raw=True)
    is_aimed = model.settings.axes == "local"
    places, fields = zip(*list(shape_fields(model, module).items())[:NAMED_MODES])
    nearest = nearest_motions(torch.stack(fields), typical_ink(model, raw), FAVOUR if is_aimed else 0.0)
    if is_aimed:
        return {
            place: name if cosine >= FAITHFUL else f"{name} (loosely)"
            for place, (name, cosine) in zip(places, nearest)
            if cosine > 0
        }
    z = model.axes(raw)
    deviations = within(z, shape_groups(model, module, items, raw))
    return {
        place: name
        for place, (name, cosine) in zip(places, nearest)
        if cosine >= FAITHFUL and _helps_to_redraw(model, items[:REDRAWN], z[:REDRAWN], deviations[:REDRAWN], place)
    }


def _helps_to_redraw(model: LatentModel, items: Tensor, z: Tensor, deviations: Tensor, place: int) -> bool:
    """Say whether the items are drawn better with this latent than with their group's mean of it. Noise only harms."""
    without = z.clone()
    without[:, place] -= deviations[:, place]
    images = model.prepare(items)
    gains = squared_errors(model.render(without), images) - squared_errors(model.render(z), images)
    return bool(gains.mean() > LEAST_T * gains.std() / len(gains) ** 0.5)
