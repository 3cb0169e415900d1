"""New items from a run: views drawn from its prior, and the way from one item to another."""

import torch
from torch import Tensor

from ivae_da.errors import UserError
from ivae_da.models.representation import Representation
from ivae_da.runs.trained import Trained
from ivae_da.system.memory import require_memory
from ivae_da.system.seeding import seeded


@torch.no_grad()
def sample_views(trained: Trained, items: Tensor, count: int, seed: int, label: str | None) -> Tensor:
    if count < 1:
        raise UserError(f"count must be at least 1, not {count}")
    model, classes = trained.representation, trained.record.classes
    require_memory(2 * count * items.numel(), f"{count:,} views of each item", "lower --count")
    if label is not None and trained.builder.condition != "label":
        raise UserError("--label does not apply: this run is not conditioned on labels; drop it")
    condition = model.prepare(items)
    if trained.builder.condition == "label":
        if str(label) not in classes:
            raise UserError(f"this run is conditioned on labels; give --label, one of {', '.join(classes[:30])}")
        condition = torch.full((len(items),), classes.index(str(label)))
    with seeded(seed):
        drawn = model.prior.to_raw(model.prior(condition).sample((count,))).transpose(0, 1).flatten(0, 1)
    z = model.axes.undo(trained.summary.centres.mean(0, keepdim=True)).repeat(len(drawn), 1)
    z[:, : drawn.shape[1]] = drawn  # a flow's residual stays at its mean, where a draw would only add speckle
    return model.decode(z, raw=True).unflatten(0, (-1, count))


def interpolate(representation: Representation, first: Tensor, last: Tensor, steps: int) -> Tensor:
    """Along the straight line between two items' latents. An angle takes the shorter way round."""
    if steps < 2:
        raise UserError(f"steps must be at least 2, for the two ends, not {steps}")
    if len(first) != 1 or len(last) != 1:
        raise UserError(f"give one item for each end, not {len(first)} and {len(last)}")
    require_memory(2 * steps * first.numel(), f"{steps:,} steps", "lower --steps")
    model, (start, end) = representation.model, (representation.encode(item, raw=True) for item in (first, last))
    change = model.difference(end, start)
    return representation.decode(start + torch.linspace(0, 1, steps)[:, None] * change, raw=True)
