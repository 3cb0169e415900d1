"""Whether held-out items fix the found modes of shape one by one."""

import torch

from ivae_da.identify.sources import separation, within
from ivae_da.models.latents import SHAPE
from ivae_da.models.modes import as_if_seen_alike
from ivae_da.models.shape import ShapeVAE
from ivae_da.trust.findings import Check, Line
from ivae_da.trust.subject import Inquiry

SECTION = "Separation of the found modes, by the kinds or by their own distributions"
FEWEST_ITEMS = 200
LEAST_GAIN, LEAST_T, MOST_COUPLING = 0.02, 2.5, 0.2


@torch.no_grad()
def check_modes(inquiry: Inquiry, check: Check) -> None:
    """Only for modes whose axes the theorem's prior gave."""
    model = inquiry.model
    if not isinstance(model, ShapeVAE) or not model.atlas.is_fitted or not (count := int(model.atlas.sources)):
        return
    if model.space.is_circular:  # the choice of each item's angle bends the modes' distributions
        return
    if len(inquiry.rows) < FEWEST_ITEMS:
        check.lines.append(Line.unscored("modes", SECTION, "least gain in nats", len(inquiry.rows), FEWEST_ITEMS))
        return
    raw, columns = model.embed(inquiry.items, raw=True), model.raw_columns(SHAPE)
    kinds, places = model.sorted_by_atlas(inquiry.items), model.axes.order.argsort()[columns[:count]]
    code, matrix = within(raw[:, columns], kinds).double(), model.axes.matrix[columns[:, None], columns].double()
    found = separation(as_if_seen_alike(model, code, matrix, count, kinds), kinds)
    is_mixed = (found.gains <= (LEAST_T * found.errors).clamp_min(LEAST_GAIN)) | (found.coupling > MOST_COUPLING)
    for mode, place in enumerate(places.tolist()):
        others = torch.arange(count) != mode
        partners, worst = places[is_mixed[mode] & others].tolist(), found.gains[mode].where(others, torch.inf).argmin()
        gain, margin = float(found.gains[mode, worst]), 1.96 * float(found.errors[mode, worst])
        if not partners:  # the others are judged by whether they repeat
            inquiry.evidence.separated[place] = True
        inquiry.evidence.partners[place] = partners
        name, verdict = f"latent {place + 1}: least gain in nats", "not separated" if partners else "separated"
        rest = {"items": len(raw), "interval": [gain - margin, gain + margin]}
        check.lines.append(Line.scored(f"separation.{place + 1}", SECTION, name, verdict, {"value": gain}, **rest))
        for latent in check.latents:
            latent.separation = gain if latent.index == place else latent.separation
