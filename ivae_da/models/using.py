"""What a trained model gives beside its latents: items drawn again or anew, likelihoods, and a plain module."""

import io
import math
from pathlib import Path

import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn
from torch.distributions import Normal

from ivae_da.augment.term import Parameters
from ivae_da.data.dataset import as_float
from ivae_da.data.readers.arrays import as_array
from ivae_da.data.stored import Items
from ivae_da.errors import UserError
from ivae_da.files import write_bytes
from ivae_da.identify.pca import ONE, squared_errors
from ivae_da.machine import require_memory, seeded
from ivae_da.models.base import Model
from ivae_da.models.latent_model import needs

SLOPES = 0.8, 1.2  # a pinned latent measures its parameter if its slope on that lies between these


def completed(model: Model, top: ArrayLike) -> Tensor:
    """Return all the delivered latents (N, n) for the most significant ones (N, k), with the others at their mean."""
    z = torch.tensor(as_array(top), dtype=torch.float32)
    return torch.cat([z, model.summary.centres.mean(0)[z.shape[1] :].expand(len(z), -1)], 1)


def redrawn(model: Model, items: Items) -> Tensor:
    """Draw the items again from their first `--latents` latents. With all of its own, a flow would only copy."""
    count = model.settings.latents
    return model.in_chunks(lambda chunk: model.render(completed(model, model.embed(chunk)[:, :count])), items)


@needs("decoder")
def item_errors(model: Model, items: Items, z: Tensor) -> Tensor:
    """Return each item's mean squared error (N,) when it is drawn from its latents z, free of any vectors' units."""
    stds = model.summary.column_stds
    unit = ONE if stds is None else stds.where(stds > 0, 1)

    def errors(rows: Tensor) -> Tensor:
        drawn = model.render(completed(model, z[rows, : model.settings.latents]))
        return squared_errors(drawn, as_float(items[int(rows[0]) : int(rows[-1]) + 1]), unit)

    return model.in_chunks(errors, torch.arange(len(z)))


def pose_changes(model: Model, items: Tensor, drawn: Parameters) -> dict[str, tuple[Tensor, Tensor]]:
    """For each pinned term, return how its latent changes (N,) from the items to their views, and how it should.

    The views have the parameters `drawn`.
    """
    space = model.space
    clean, views = model.policy.without_and_with_pose(items, drawn)
    before, after = model.pose_of(model.embed(clean, raw=True)), model.pose_of(model.embed(views, raw=True))
    changes = (after - before)[:, space.deformations :].T
    expected = (space.compose(space.of(drawn), before) - before)[:, space.deformations :].T
    return dict(zip(space.names, zip(changes, expected)))


def slope_of(change: Tensor, expected: Tensor) -> float:
    """Return the least-squares slope, through zero, of a latent's changes (N,) on the expected ones (N,)."""
    return float(change @ expected / (expected @ expected).clamp_min(1e-12))


def without_pose(model: Model, items: Items) -> Tensor:
    """Return the images themselves (N, C, H, W), with their warp undone."""

    def undo(chunk: Tensor) -> Tensor:
        images = model.prepare(chunk)
        pose = model.warp_of(model.encode(images))
        return model.space.undo(images, pose).clamp(0, 1)

    return model.in_chunks(undo, items)


@torch.no_grad()
def sample_views(model: Model, items: Tensor, count: int, seed: int, label: str | None) -> Tensor:
    """Draw new views (N, count, ...) of N items, by decoding z ~ p(z | x). A prior of labels takes `label` for x."""
    if count < 1:
        raise UserError(f"count must be at least 1, not {count}")
    require_memory(2 * count * items.numel(), f"{count:,} views of each item", "lower --count")
    if label is not None and model.condition != "label":
        raise UserError("--label does not apply: this run is not conditioned on labels; drop it")
    model.require("prior")
    classes = model.classes
    condition = model.prepare(items)
    if model.condition == "label":
        if str(label) not in classes:
            raise UserError(f"this run is conditioned on labels; give --label, one of {', '.join(classes[:30])}")
        condition = torch.full((len(items),), classes.index(str(label)))
    with seeded(seed):
        return drawn_from_prior(model, condition, count)


def drawn_from_prior(model: Model, condition: Tensor, count: int) -> Tensor:
    """Decode `count` draws of z ~ p(z | x) for each of N prepared items or labels, to items (N, count, ...)."""
    drawn = model.fitted_prior.draw(condition, count).transpose(0, 1).flatten(0, 1)
    z = model.axes.undo(model.summary.centres.mean(0, keepdim=True)).repeat(len(drawn), 1)
    z[:, : drawn.shape[1]] = drawn  # a flow's residual stays at its mean, where a draw would only add speckle
    return model.render(z, raw=True).unflatten(0, (-1, count))


def require_two_ends(first: Tensor, last: Tensor, steps: int) -> None:
    """Raise `UserError` unless each end is a batch of one item, and so many steps can lead from one to the other."""
    if steps < 2:
        raise UserError(f"steps must be at least 2, for the two ends, not {steps}")
    if len(first) != 1 or len(last) != 1:
        raise UserError(f"give one item for each end, not {len(first)} and {len(last)}")
    require_memory(2 * steps * first.numel(), f"{steps:,} steps", "lower --steps")


def way_between(model: Model, first: Tensor, last: Tensor, steps: int) -> Tensor:
    """Draw items (steps, ...) along the straight line between the latents of two, each given as a batch of one."""
    start, end = model.embed(first, raw=True), model.embed(last, raw=True)
    return model.render(start + torch.linspace(0, 1, steps)[:, None] * model.difference(end, start), raw=True)


def log_likelihoods(model: Model, items: Items) -> Tensor:
    """Return log p(item), shaped (N,), in nats, for images in [0, 1] and for vectors in their own units.

    The trained prior needs a condition, which a lone item lacks. In its place stands a mixture of Gaussians, with one
    for each class or cluster of the summary.
    """
    model.require("likelihood")
    axes, summary = model.axes, model.summary
    scales = summary.stds.hypot(summary.floor).clamp_min(1e-12)
    log_volume = axes.matrix.double().slogdet().logabsdet + model.scaling.matrix.double().slogdet().logabsdet

    def log_prior(raw: Tensor, count: int) -> Tensor:
        places = axes.order.argsort()[:count]
        z = axes(raw)[:, places]
        components = zip(summary.centres[:, places], scales[:, places])
        parts = [Normal(loc, scale, validate_args=False).log_prob(z).sum(1) for loc, scale in components]
        return torch.stack(parts).logsumexp(0) - math.log(len(parts)) + float(log_volume)

    return model.in_chunks(lambda chunk: model.log_density(model.prepare(chunk), log_prior), items)


def uncertainties(model: Model, items: Items) -> Tensor:
    """Return each delivered latent's deviation (N, n). For those read as a point it is the calibrated one."""
    axes, strays = model.axes, model.summary.strays
    stds = model.in_chunks(lambda chunk: model.uncertainty(model.prepare(chunk), axes.matrix)[:, axes.order], items)
    return stds if strays is None else stds.where(strays == 0, strays)


def encoder_of(model: Model) -> nn.Module:
    """Return a differentiable copy of the model's encoder, which `torch.export` can take."""
    encoder = model.as_encoder()
    for tensor in encoder.state_dict(keep_vars=True).values():  # torch.export wants each in plain memory of its own
        tensor.data = tensor.data.clone(memory_format=torch.contiguous_format)
    return encoder.eval()


def export_encoder(model: Model, path: Path) -> Path:
    """Save the model's encoder as a .pt2 file that needs only torch, and runs on any device."""
    if path.suffix != ".pt2":
        raise UserError(f"{path} must end in .pt2, which is the only name that torch.export.load takes")
    example, batch = torch.zeros(2, *model.shape), torch.export.Dim.DYNAMIC
    program = torch.export.export(encoder_of(model), (example,), dynamic_shapes=({0: batch},))
    assertion = torch.ops.aten._assert_tensor_metadata.default
    for node in list(program.graph.find_nodes(op="call_function", target=assertion)):
        program.graph.erase_node(node)  # it would insist on the CPU
    for node in program.graph.nodes:
        node.meta.pop("stack_trace", None)  # it holds paths of this machine
    program.graph_module.recompile()
    buffer = io.BytesIO()
    torch.export.save(program, buffer)
    write_bytes(path, buffer.getvalue())
    return path
