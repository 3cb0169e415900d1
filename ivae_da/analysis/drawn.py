"""What a features run draws once it has a decoder, and the paths through the latents that stay among real items."""

import numpy as np
import torch
from torch import Tensor

from ivae_da.analysis.kinds import Kinds
from ivae_da.errors import UserError
from ivae_da.models.base import Model
from ivae_da.models.decoder import DECODER_FILE, Decoder, Population
from ivae_da.models.latents import MEASURED
from ivae_da.store import BaseRun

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
    is_learned = torch.tensor(list(model.latents.role != MEASURED))
    return torch.cdist(z[:, is_learned], centres[:, is_learned]).argmin(1)


def at_least_a_few(is_member: Tensor) -> Tensor:
    """Return the marks (rows, N) of each row's members, with all the items marked for a row that has too few."""
    return is_member | (is_member.sum(1, keepdim=True) < FEWEST_MEMBERS)


def path_among(members: Tensor, start: Tensor, latent: int, offsets: Tensor, from_median: bool = False) -> Tensor:
    """Move one latent from `start` (n,) through the range that it has among `members` (M, n). Return (steps, n).

    Real latents are skewed and bounded, so an offset (steps,) of s does not add s standard deviations. It moves as many
    percentiles on as s would in a Gaussian. The other latents move as they do among the members, by regression, since
    no real item differs in one latent alone.

    Arguments:
        from_median: Whether the offset 0 stands for the members' median, and not for `start` itself.
    """
    values = members[:, latent].sort().values
    rank = 0.5 if from_median else ((values < start[latent]).sum() + 0.5) / (len(values) + 1)
    own_score = torch.special.ndtri(torch.as_tensor(rank))
    percentiles = torch.special.ndtr(own_score + torch.cat([offsets.new_zeros(1), offsets]))
    at_zero, *along = np.interp(percentiles, (np.arange(len(values)) + 0.5) / len(values), values)
    changes = torch.tensor(along, dtype=start.dtype) - (start[latent] if from_median else float(at_zero))
    changes[(offsets == 0) & (not from_median)] = 0

    centred = members - members.mean(0)
    slopes = centred[:, latent] @ centred / centred[:, latent].square().sum().clamp_min(1e-20)
    return start + changes.outer(slopes)
