"""Whether the pictures of a features run's decoder follow its latents, and whether they copy training images.

A drawn picture is encoded again. The decoder's loss never goes through the encoder, so this is a fair test. Every score
stands beside that of the same decoder when it is told only the measurements, and none of the learned latents.
"""

import numpy as np
import torch
from torch import Tensor

from ivae_da.analysis.drawn import at_least_a_few, kept_decoder, kinds_in, path_among
from ivae_da.analysis.kinds import Kinds, kept_kinds
from ivae_da.checks.record import COPIES, Drawing, Line
from ivae_da.checks.subject import Evidence, Inquiry, Result
from ivae_da.figures.traversals import REACH
from ivae_da.identify.agreement import MIN_ROWS, correlations
from ivae_da.models.backbones import shrunk
from ivae_da.models.base import Model
from ivae_da.models.decoder import Decoder, Population, resized
from ivae_da.models.feature_defaults import symmetries_of
from ivae_da.models.latents import MEASURED

SECTION = "Drawn pictures"
MOST_SCORED = 24  # latents
LEADING = 8  # latents, which get a line of their own
READ_BACK_ITEMS = 200
TRAVERSED_ITEMS = 6  # for each latent
CLEAR_MARGIN = 0.1  # by which a mean score must pass the control's

# The test for copies.
DRAWN_FOR_COPIES = 100
COMPARED_SIDE = 32  # pixels
COMPARED_NEIGHBOUR = 5  # a copy is far nearer to one training image than to the one of this rank
COPY_RATIO = 0.5
MOST_COPIES = 0.05  # the share of copies that is let pass, beyond that among real held-out images


def check_decoder(inquiry: Inquiry) -> Result | None:
    """Score the run's trained decoder on the held-out items, if it has one."""
    decoder = kept_decoder(inquiry.subject.run)
    if decoder is None:
        return None
    if len(inquiry.rows) < MIN_ROWS:
        return Result([Line.unscored("drawn.read_back", SECTION, "read back", len(inquiry.rows), MIN_ROWS)])
    model = inquiry.model
    held_out = Population.of(model, inquiry.subject.data, inquiry.rows[:READ_BACK_ITEMS])
    count = min(MOST_SCORED, int((model.latents.role != MEASURED).sum()))
    read_back, read_back_untold = (_read_back(model, decoder, held_out.z, told)[:count] for told in (True, False))
    ends = _traversal_ends(model, decoder, held_out, count, None)
    follows, follows_untold = (_follows(model, decoder, ends, told) for told in (True, False))

    top, items = min(LEADING, count), len(held_out.z)
    lines = [
        _mean_line("read_back_top", f"read back, top {top}", read_back[:top], read_back_untold[:top], items),
        _mean_line("read_back", f"read back, all {count}", read_back, read_back_untold, items),
        _mean_line("follows", f"follows, all {count}", follows, follows_untold, ends.shape[1]),
    ]
    kinds = kept_kinds(inquiry.subject.run)
    if kinds and kinds.count > 1:
        ends = _traversal_ends(model, decoder, held_out, top, kinds)
        within, within_untold = (_follows(model, decoder, ends, told) for told in (True, False))
        name = f"follows within a kind, top {top}"
        lines.append(_mean_line("follows_within", name, within, within_untold, ends.shape[1]))
    copies = _copies_line(inquiry, decoder)
    by_latent = np.column_stack([read_back, read_back_untold, follows, follows_untold]).tolist()
    drawings = {index: Drawing(*scores) for index, scores in enumerate(by_latent)}
    return Result([*lines, copies] if copies else lines, Evidence(drawings=drawings))


def _mean_line(key: str, name: str, scores: np.ndarray, untold: np.ndarray, items: int) -> Line:
    value, control = float(scores.mean()), float(untold.mean())
    verdict = "above the control" if value > control + CLEAR_MARGIN else "not clearly above the control"
    return Line(f"drawn.{key}", SECTION, name, verdict, value=value, not_told=control, items=items)


def _drawn_and_encoded(model: Model, decoder: Decoder, z: Tensor, noise: Tensor, is_told: bool) -> Tensor:
    """Return the latents (N, n) that the model reads in the pictures that are drawn for latents z (N, n)."""
    pictures = decoder.draw(z, noise, is_told)
    return model.in_chunks(lambda chunk: model.embed(resized(chunk, model.shape[1:])), pictures)


def _read_back(model: Model, decoder: Decoder, z: Tensor, is_told: bool) -> np.ndarray:
    """Return each latent's correlation (n,) between what was asked, z (N, n), and what is read in the pictures."""
    read = _drawn_and_encoded(model, decoder, z, decoder.noise(len(z)), is_told)
    return correlations(z.double().numpy(), read.double().numpy()).diagonal()


def _traversal_ends(model: Model, decoder: Decoder, held_out: Population, count: int, kinds: Kinds | None) -> Tensor:
    """Return the latents (count, items, 2, n) at both ends of each latent's traversal, from some held-out items.

    Given `kinds`, each item stays within its own.
    """
    population, starts = decoder.population, held_out.z[:TRAVERSED_ITEMS]
    is_member = torch.ones(len(starts), len(population.z), dtype=torch.bool)
    if kinds:
        is_member = at_least_a_few(kinds_in(held_out, kinds)[: len(starts), None] == kinds_in(population, kinds))
    offsets = torch.tensor([-REACH, REACH])
    ends = [
        path_among(model, population.z[members], start, latent, offsets)
        for latent in range(count)
        for start, members in zip(starts, is_member)
    ]
    return torch.stack(ends).unflatten(0, (count, -1))


def _follows(model: Model, decoder: Decoder, ends: Tensor, is_told: bool) -> np.ndarray:
    """Return each latent's change (count,) in the pictures, over that between the `ends` (count, items, 2, n)."""
    count, items = ends.shape[:2]
    noise = decoder.noise(items).repeat_interleave(2, 0).repeat(count, 1, 1, 1)  # both ends share their noise
    read = _drawn_and_encoded(model, decoder, ends.flatten(0, 2), noise, is_told).view_as(ends)
    asked, shown = ((z[:, :, 1] - z[:, :, 0]).sum(1).diagonal() for z in (ends, read))
    return (shown / asked.clamp_min(1e-12)).numpy()


def _copies_line(inquiry: Inquiry, decoder: Decoder) -> Line | None:
    """Count the copies among pictures that are drawn from training images' own latents. It needs those images."""
    data, model = inquiry.subject.training, inquiry.model
    if data is None or len(data.train) < COMPARED_NEIGHBOUR:
        return None
    side = min(COMPARED_SIDE, max(decoder.flow.shape[1:]))
    population = decoder.population.z
    trained_on = data.subset(data.pick("train", len(population)))
    training = model.in_chunks(lambda chunk: shrunk(model.prepare(chunk), side), trained_on)
    z = population[:DRAWN_FOR_COPIES]
    symmetries = symmetries_of(model.policy, decoder.flow.shape)
    drawn, real = (
        share_of_copies(resized(images, training.shape[2:]), training, symmetries)
        for images in (decoder.draw(z, decoder.noise(len(z))), inquiry.items[:READ_BACK_ITEMS])
    )
    verdict = COPIES if drawn > real + MOST_COPIES else "no sign of copying"
    note = (
        "The share of drawn pictures that are far nearer to one training image than to the others. "
        f"Of real held-out images, {real:.0%} are."
    )
    return Line("drawn.copies", SECTION, "copies", verdict, value=drawn, items=len(z), note=note)


def share_of_copies(images: Tensor, training: Tensor, symmetries: list[tuple[int, bool]]) -> float:
    """Return the share of images (N, C, H, W) that are far nearer to one training image (M, C, H, W) than to others.

    The distance to the nearest alone would not do, since a blurred picture is near to every image. Each image is
    compared in the best of the `symmetries`, which are numbers of quarter turns with or without a mirroring.
    """
    variants = [(images.flip(3) if is_mirrored else images).rot90(turns, (2, 3)) for turns, is_mirrored in symmetries]
    distances = torch.stack([torch.cdist(variant.flatten(1), training.flatten(1)) for variant in variants]).amin(0)
    nearest = distances.topk(COMPARED_NEIGHBOUR, largest=False).values
    return float((nearest[:, 0] < COPY_RATIO * nearest[:, -1]).float().mean())
