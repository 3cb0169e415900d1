"""The modes of shape that the model found: whether held-out items fix them one by one, and whether they repeat."""

import torch

from ivae_da.checks.agreement import grade
from ivae_da.checks.record import Line
from ivae_da.checks.subject import Evidence, Inquiry, Result
from ivae_da.identify import intervals
from ivae_da.identify.agreement import MIN_ROWS, mcc
from ivae_da.identify.sources import within
from ivae_da.models.latents import FOUND, SHAPE, indices_where

SECTION = "Separation of the found modes, by the kinds or by their own distributions"
MIN_ITEMS = 200

# Two modes are separated if the prior fits them better than it fits their sum and difference, and they do not
# correlate within kinds. docs/results.md measures how often these limits pass a wrong mode.
MIN_GAIN = 0.02  # nats for each item
MIN_STANDARD_ERRORS = 2.5  # by which the gain must also stand above 0
MAX_COUPLING = 0.2


@torch.no_grad()
def check_modes(inquiry: Inquiry) -> Result | None:
    """Test whether each mode can be told from every other. Only modes whose axes the theorem's prior gave count."""
    count, items = inquiry.model.separated_modes, len(inquiry.rows)
    if not count:
        return None
    if items < MIN_ITEMS:
        return Result([Line.unscored("modes", SECTION, "least gain in nats", items, MIN_ITEMS)])

    found, indices = inquiry.model.mode_separation(inquiry.items)
    needed_gains = (MIN_STANDARD_ERRORS * found.errors).clamp_min(MIN_GAIN)
    is_mixed = (found.gains <= needed_gains) | (found.coupling > MAX_COUPLING)
    lines, least_gains, partners = [], {}, {}
    for mode, index in enumerate(indices.tolist()):
        is_other = torch.arange(count) != mode
        partners[index] = indices[is_mixed[mode] & is_other].tolist()
        worst = found.gains[mode].where(is_other, torch.inf).argmin()
        gain = float(found.gains[mode, worst])
        margin = intervals.NORMAL_QUANTILE * float(found.errors[mode, worst])
        least_gains[index] = gain
        lines.append(
            Line(
                f"separation.{index + 1}",
                SECTION,
                f"latent {index + 1}: least gain in nats",
                "not separated" if partners[index] else "separated",
                value=gain,
                items=items,
                interval=[gain - margin, gain + margin],
            )
        )
    # A mode that is not separated gets no entry, so that it is judged only by whether it repeats.
    separated = {index: True for index in partners if not partners[index]}
    return Result(lines, Evidence(separated=separated, partners=partners, separation=least_gains))


def check_modes_repeat(inquiry: Inquiry) -> Result | None:
    """Compare the found modes of the run's two halves, within kinds.

    Modes that were asked for are left out. They are aimed at fixed motions, and so agree whatever was learned.
    """
    table = inquiry.model.latents
    modes = indices_where((table.role == SHAPE) & ~table.is_fine & (table.origin == FOUND))
    if not inquiry.halves or not modes or len(inquiry.rows) < MIN_ROWS:
        return None
    kinds = inquiry.model.template_kinds(inquiry.items)
    codes = {
        "value": [half.model.embed(inquiry.items)[:, modes] for half in inquiry.halves],
        "pca": [half.pca.encode(inquiry.items)[:, : len(modes)] for half in inquiry.halves],
    }
    scores = {name: mcc(within(first, kinds), within(second, kinds)).strong for name, (first, second) in codes.items()}
    scored = len(inquiry.rows) // 2  # the other half is used to match the modes
    interval = intervals.of_correlation(scores["value"], scored)
    title = "strong MCC of the found modes between halves"
    return Result([Line.scored("shape.repeat", "Shape", title, grade(scores), scores, items=scored, interval=interval)])
