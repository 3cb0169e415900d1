"""What a features run draws once it has a decoder, and the paths through the latents that stay among real items."""

import torch
from torch import Tensor

from ivae_da.analysis.kinds import Kinds
from ivae_da.errors import UserError
from ivae_da.models.base import Model
from ivae_da.models.decoder import DECODER_FILE, Decoder, Population
from ivae_da.models.latents import MEASURED
from ivae_da.store import BaseRun

AVERAGED_MEMBERS = 30  # a step of a path is a mean of about so many real items' latents
MOVING_WEIGHT = 3  # of the latent that moves, in choosing those items
FEWEST_MEMBERS = 10  # a smaller group cannot show how its latents vary, so all the items stand in for it


def kept_decoder(run: BaseRun) -> Decoder | None:
    """Return the decoder that `train-decoder` has given the run, if any."""
    if DECODER_FILE not in run.files:  # which spares the checksum of the weights
        return None
    return run.results.get(DECODER_FILE, Decoder.from_bytes, weights=run.digest)


def drawn_from(model: Model, decoder: Decoder, z: Tensor, raw: bool = False, seed: int = 0) -> Tensor:
    """Draw images for delivered or `raw` latents (N, n). All start from one noise, so only their latents differ."""
    return decoder.draw(model.axes(z) if raw else z, decoder.noise(1, seed))


def drawn_alike(model: Model, decoder: Decoder, images: Tensor, count: int, seed: int) -> Tensor:
    """Draw `count` new images (N, count, C, H, W) with the latents of each of these (N, ...), from other noise."""
    if count < 1:
        raise UserError(f"count must be at least 1, not {count}")
    return torch.stack([decoder.draw(z.expand(count, -1), decoder.noise(count, seed)) for z in model.embed(images)])


def kinds_in(population: Population, kinds: Kinds) -> Tensor:
    """Return the kind (N,) of each item of a population."""
    points = torch.cat([population.z @ kinds.matrix, population.further], 1)
    return torch.from_numpy(kinds.found.assign(points.numpy())[0])


def nearest_rows(model: Model, z: Tensor, centres: Tensor) -> Tensor:
    """Return, for latents z (N, n), the number (N,) of the centre (K, n) that is nearest in the learned latents."""
    is_learned = _is_learned(model)
    return torch.cdist(z[:, is_learned], centres[:, is_learned]).argmin(1)


def at_least_a_few(is_member: Tensor) -> Tensor:
    """Return the marks (rows, N) of each row's members, with all the items marked for a row that has too few."""
    return is_member | (is_member.sum(1, keepdim=True) < FEWEST_MEMBERS)


def path_among(
    model: Model, members: Tensor, start: Tensor, latent: int, offsets: Tensor, through_start: bool = False
) -> Tensor:
    """Move one latent through the range that it has among real `members` (M, n), and return the latents (steps, n).

    Real latents are skewed and bounded, so the ends are the percentiles that the first and the last of the offsets
    (steps,) have in a Gaussian. The steps between them are even. No real item differs in one latent alone, so the
    others move too: by regression from `start` (n,), and then to the mean of the members nearest to each step.

    Arguments:
        through_start: Whether the middle step is `start` itself, whose peculiarities all the steps then keep.
    """
    low, high = members[:, latent].quantile(torch.special.ndtr(offsets[[0, -1]]))
    shares = offsets / offsets[-1]  # from -1 to 1
    if through_start:
        own = start[latent]
        values = own + shares * torch.where(shares < 0, own - low, high - own).relu()
    else:
        values = low.lerp(high, (shares + 1) / 2)

    centred = members - members.mean(0)
    slopes = centred[:, latent] @ centred / centred[:, latent].square().sum().clamp_min(1e-20)
    path = _drawn_to(model, members, start + (values - start[latent]).outer(slopes), latent)
    path[:, latent] = values
    return start + (path - path[len(path) // 2]) if through_start else path


def _drawn_to(model: Model, members: Tensor, points: Tensor, latent: int) -> Tensor:
    """Replace each point (steps, n) by a weighted mean of the members (M, n) near it, above all in `latent`."""
    weights = _is_learned(model).float()
    stds = members.std(0, correction=0)
    weights[latent] = MOVING_WEIGHT * stds[_is_learned(model)].mean() / stds[latent].clamp_min(1e-12)
    squared = ((points[:, None] - members) * weights).square().sum(2)
    beyond_nearest = squared - squared.min(1, keepdim=True).values
    reach = beyond_nearest.kthvalue(min(AVERAGED_MEMBERS, len(members) // 2 + 1), 1, keepdim=True).values
    return (-2 * beyond_nearest / reach.clamp_min(1e-12)).softmax(1) @ members


def _is_learned(model: Model) -> Tensor:
    """Mark the latents (n,) that are no measurements. The measurements come last."""
    count = len(model.axes.order)
    return torch.arange(count) < count - len(model.raw_columns(MEASURED))
