"""Whether held-out items fix the found modes of shape one by one."""

import torch

from ivae_da.checks.record import Check, Line
from ivae_da.checks.subject import Inquiry

SECTION = "Separation of the found modes, by the kinds or by their own distributions"
FEWEST_ITEMS = 200
LEAST_GAIN, LEAST_T, MOST_COUPLING = 0.02, 2.5, 0.2


@torch.no_grad()
def check_modes(inquiry: Inquiry, check: Check) -> None:
    """Only for modes whose axes the theorem's prior gave."""
    model = inquiry.model
    if not (count := model.separated_modes):
        return
    if len(inquiry.rows) < FEWEST_ITEMS:
        check.lines.append(Line.unscored("modes", SECTION, "least gain in nats", len(inquiry.rows), FEWEST_ITEMS))
        return
    found, places = model.mode_separation(inquiry.items)
    is_mixed = (found.gains <= (LEAST_T * found.errors).clamp_min(LEAST_GAIN)) | (found.coupling > MOST_COUPLING)
    for mode, place in enumerate(places.tolist()):
        others = torch.arange(count) != mode
        partners, worst = places[is_mixed[mode] & others].tolist(), found.gains[mode].where(others, torch.inf).argmin()
        gain, margin = float(found.gains[mode, worst]), 1.96 * float(found.errors[mode, worst])
        if not partners:  # the others are judged by whether they repeat
            inquiry.evidence.separated[place] = True
        inquiry.evidence.partners[place] = partners
        name, verdict = f"latent {place + 1}: least gain in nats", "not separated" if partners else "separated"
        rest = {"items": len(inquiry.rows), "interval": [gain - margin, gain + margin]}
        check.lines.append(Line.scored(f"separation.{place + 1}", SECTION, name, verdict, {"value": gain}, **rest))
        for latent in check.latents:
            latent.separation = gain if latent.index == place else latent.separation
