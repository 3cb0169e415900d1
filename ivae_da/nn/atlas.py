"""What finishes the shape model's reading of a warp: a template for each kind, and true units for the pose.

Both are fitted after training. A model that lacks them reads as its network does.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from ivae_da.augment.pose import PLACE, SIZE, Pose, PoseAndShape
from ivae_da.augment.warp import resample, source_places
from ivae_da.images import blurred
from ivae_da.machine import seeded
from ivae_da.nn.classifier import SHARPENING, new_sorter
from ivae_da.nn.networks import Resize, coarse_shape

STEPS, DAMPING, ROUNDS = 5, 0.7, 3
BLUR = 0.5 / 28
ALIKE_PIXELS = 50  # whose errors count as one, since a template misses whole strokes
LEAST_ERROR = 1e-4
POSE_STRAY = 0.6  # how far the network's pose may be wrong, in coordinates
LEARNED = 0.85  # of the deformations' prior. With all of it, the first modes to grow would crowd out the others
AT_ONCE = 500
RIDGE = 0.01  # so that a term which hardly changes the pictures takes nothing over
LEAST_SLOPE, LEAST_CORRELATION = 0.5, 0.7  # from a term to its latent, for it to count as measured
MOST_GAIN = 4 / 3  # a bare stroke shows no width at all, and more would overstate other narrow items
PIECES, FAR = 6, 1e3  # of the curve that makes a size true for narrow and wide items alike; and where it ends


class Fitted(nn.Module):
    """A subclass's annotated tensors are missing until it is fitted, and then have the sizes that the data gave."""

    space: PoseAndShape

    def __init__(self, space: PoseAndShape) -> None:
        super().__init__()
        vars(self)["space"] = space  # as a submodule it would be saved twice
        for name in type(self).__annotations__:
            self.register_buffer(name, None)

    @property
    def is_fitted(self) -> bool:
        return all(each is not None for each in self._buffers.values())

    def _load_from_state_dict(self, state: dict[str, Tensor], prefix: str, *rest: Any) -> None:
        for name in self._buffers:
            setattr(self, name, torch.empty_like(state[prefix + name]) if prefix + name in state else None)
        super()._load_from_state_dict(state, prefix, *rest)


def unit_motions(space: PoseAndShape, height: int, width: int) -> Tensor:
    """How far each coordinate moves each pixel of an upright picture, shaped (n, 2, H W)."""
    steps = 0.01 * torch.eye(space.deformations + len(space.names))
    after, before = (source_places(space.undoing_steps(each), height, width) for each in (steps, -steps))
    return (after - before) / 0.02


def slopes_of(pictures: Tensor) -> Tensor:
    """Across and down, shaped (B, C, 2, H W)."""
    padded = functional.pad(pictures, [1] * 4, "replicate")
    across, down = padded[..., 1:-1, 2:] - padded[..., 1:-1, :-2], padded[..., 2:, 1:-1] - padded[..., :-2, 1:-1]
    return torch.stack([across, down], 2).flatten(3) / 2


def picture_metric(pictures: Tensor, motions: Tensor, blur: float) -> Tensor:
    """The mean of J^T J, for the Jacobian of each blurred picture along these motions."""
    metric = torch.zeros(len(motions), len(motions), dtype=torch.float64)
    for slopes in slopes_of(pictures):
        transposed = blurred((slopes * motions[:, None]).sum(2).unflatten(2, pictures.shape[2:]), blur).flatten(1)
        metric += transposed @ transposed.T
    return metric / len(pictures)


class Atlas(Fitted):
    """The network reads a deformation roughly, and leaves some of it to the content, differently in each run.

    Damped Gauss-Newton steps against the template of the item's kind finish it, under a Gaussian prior whose
    covariance is learned from the items. Their slope is the mean of the template's and the aligned item's.

    Attributes:
        frames: Each kind's mean warp. Its template already has that, and so looks like its members.
        weights: Of each kind's squared errors; 0 where the members are too unlike, and keep the network's reading.
        precision: Of the prior; and `covariances`, each kind's posterior.
        sources: How many of the first delivered modes the theorem's prior fits.
    """

    frames: Tensor
    templates: Tensor
    weights: Tensor
    motions: Tensor
    precision: Tensor
    covariances: Tensor
    sources: Tensor

    def __init__(self, space: PoseAndShape, shape: tuple[int, ...]) -> None:
        super().__init__(space)
        self.shrink = Resize(shape, coarse_shape(shape))
        self.is_place = [False] * space.deformations + [name in PLACE for name in space.names]
        self.sorter: nn.Module | None = None  # a lone kind needs none

    def _load_from_state_dict(self, state: dict[str, Tensor], prefix: str, *rest: Any) -> None:
        templates = state.get(f"{prefix}templates", torch.empty(0))
        with seeded(0):
            self.sorter = new_sorter(templates.shape[1:], len(templates)) if len(templates) > 1 else None
        super()._load_from_state_dict(state, prefix, *rest)

    def forward(self, images: Tensor, read: Tensor) -> Tensor:
        """The finished warp, from the one that the network has read."""
        kinds = self.kinds_of(images, read)
        return self.frames[kinds] + self._finished(self.shrink(images), kinds, read - self.frames[kinds])

    def centred(self, images: Tensor, read: Tensor) -> Tensor:
        """What the sorter sees: coarse images with their place and angle undone."""
        place = torch.stack([each * is_kept for each, is_kept in zip(read.unbind(1), self.is_place)], 1)
        return resample(self.shrink(images), Pose.undoing_steps(self.space, place), self.space.padding)

    def sureness(self, images: Tensor, read: Tensor) -> Tensor:
        """Return the chance (B,) that another fit's sorter would give each image the kind that this one does."""
        if self.sorter is None:
            return torch.ones(len(images))
        return (SHARPENING * self.sorter(self.centred(images, read))).softmax(1).amax(1)

    def kinds_of(self, images: Tensor, read: Tensor) -> Tensor:
        return (0 * read[:, 0]).long() if self.sorter is None else self.sorter(self.centred(images, read)).argmax(1)

    def _finished(self, images: Tensor, kinds: Tensor, start: Tensor) -> Tensor:
        space, templates, covariances = self.space, self.templates[kinds], self.covariances[kinds]
        shape, pose = start.tensor_split([space.deformations], 1)
        origin, change = torch.cat([0 * shape, pose], 1), torch.cat([shape, 0 * pose], 1)
        for _ in range(STEPS):
            aligned = space.undo(images, space.compose(origin, change))
            errors = blurred(aligned - templates, 2**0.5 * BLUR).flatten(2)[:, :, None]
            pull = (slopes_of((aligned + templates) / 2) * errors).sum(1).flatten(1) @ self.motions.flatten(1).T
            gradient = self.weights[kinds, None] * pull + change @ self.precision
            change = change - DAMPING * (covariances @ gradient[..., None])[..., 0]
        return space.compose(origin, change).where(self.weights[kinds, None] > 0, start)

    def fit(self, images: Tensor, read: Tensor, kinds: Tensor, is_alike: Tensor) -> None:
        """Expectation maximisation of the templates and the prior."""
        space, count, images = self.space, self.space.deformations, self.shrink(images)
        members = functional.normalize(functional.one_hot(kinds, len(is_alike)).T.float(), p=1)

        def means(values: Tensor) -> Tensor:
            return (members @ values.flatten(1)).unflatten(1, values.shape[1:])

        prior = torch.tensor([1.0] * count + [POSE_STRAY**2] * len(space.names)).diag()
        self.motions = unit_motions(space, *images.shape[2:])
        self.frames, self.sources = means(read) * space.has_mean, torch.tensor(0)
        warps = start = read - self.frames[kinds]
        for done in range(ROUNDS + 1):
            if done:
                warps = torch.cat(list(map(self._finished, *(each.split(AT_ONCE) for each in (images, kinds, start)))))
                spread = (warps - means(warps)[kinds]).T.cov() + self.covariances[kinds].mean(0)
                prior[:count, :count] = torch.eye(count).lerp(spread[:count, :count], LEARNED)
            aligned = space.undo(images, warps)
            self.templates, self.precision = means(aligned), prior.inverse()
            errors = means(blurred(aligned - self.templates[kinds], BLUR).square()).mean((1, 2, 3))
            self.weights = is_alike / (ALIKE_PIXELS * errors + LEAST_ERROR)
            metrics = torch.stack([picture_metric(each[None], self.motions, BLUR) for each in self.templates])
            self.covariances = (self.weights[:, None, None] * metrics + self.precision).inverse().float()

    @property
    def responses(self) -> Tensor:
        """For each kind, the matrix from a true warp to the one that is read. A stroke hides a slide along itself."""
        return torch.eye(len(self.precision)) - self.precision @ self.covariances


class Curve(Fitted):
    """A rising, piecewise linear map of each coordinate, since a network reads a narrow item's stretch as too small.

    Attributes:
        edges: Of the pieces, shaped (n, PIECES + 1); and `gains` (n, PIECES), their slopes.
    """

    edges: Tensor
    gains: Tensor

    def forward(self, latents: Tensor) -> Tensor:
        return _along_pieces(latents, self.edges, self.gains) if self.is_fitted else latents

    def undo(self, latents: Tensor) -> Tensor:
        return _along_pieces(latents, self(self.edges.T).T, 1 / self.gains) if self.is_fitted else latents

    def fit(self, before: Tensor, after: Tensor, due: Tensor, is_bent: Tensor) -> None:
        """Give each piece the gain at which the latents (B, n) that pass through it change by what is `due`."""
        middles = (before + after) / 2
        inner = middles.quantile(torch.linspace(0, 1, PIECES + 1)[1:-1], 0).T
        in_piece = functional.one_hot((middles[..., None] > inner).sum(2), PIECES)
        moved, wanted = (((each * due)[..., None] * in_piece).sum(0) for each in (after - before, due))
        self.gains = (wanted / moved.clamp_min(1e-12)).clamp(1 / MOST_GAIN, MOST_GAIN).where(is_bent[:, None], 1)
        self.edges = functional.pad(functional.pad(inner, (1, 0), value=-FAR), (0, 1), value=FAR)


def _along_pieces(values: Tensor, edges: Tensor, gains: Tensor) -> Tensor:
    """Return the way from 0 to each of the values (B, n), with each piece of it times its gain."""
    low, high = edges[:, :-1], edges[:, 1:]
    return ((values[..., None].clamp(low, high) - torch.zeros_like(low).clamp(low, high)) * gains).sum(2)


class TrueUnits(Fitted):
    """From a warp to latents whose pose holds all that its terms can express, at the size that views show to be true.

    Attributes:
        hidden: For each coordinate of shape, the pose that changes real pictures most like it.
        slopes: Of each term's latent on its parameter, before it was divided by that.
        is_measured: Whether the latent follows its term well enough to be divided so, and to have its name.
    """

    hidden: Tensor
    slopes: Tensor
    is_measured: Tensor

    def __init__(self, space: PoseAndShape) -> None:
        super().__init__(space)
        self.curve = Curve(space)

    def forward(self, warp: Tensor) -> Tensor:
        return self.curve(self.space.compose(warp, warp @ self.hidden) / self.slopes)

    def undo(self, latents: Tensor) -> Tensor:
        latents = self.curve.undo(latents)
        return self.space.compose(latents * self.slopes, -latents @ self.hidden)

    def fit(self, upright: Tensor) -> None:
        """To images whose pose is undone. The slopes are 1 until `calibrate`."""
        count, terms = self.space.deformations, len(self.space.names)
        metric = picture_metric(upright, unit_motions(self.space, *upright.shape[2:]), 2 * BLUR)
        of_pose = metric[count:, count:] + (RIDGE * metric.diagonal()[count:].mean() + 1e-12) * torch.eye(terms)
        hidden = (metric[:count, count:] @ of_pose.inverse()).float()
        self.hidden, self.slopes = functional.pad(hidden, (count, 0, 0, terms)), torch.ones(count + terms)
        self.is_measured = torch.ones(terms, dtype=torch.bool)

    def calibrate(self, before: Tensor, after: Tensor, theta: Tensor) -> None:
        """From the latents of items, and those of their views in the poses theta."""
        space = self.space
        change, due = after - before, space.compose(theta, before) - before
        slopes = (change * due).sum(0) / due.square().sum(0).clamp_min(1e-12)
        follows = (slopes >= LEAST_SLOPE) & (functional.cosine_similarity(change, due, 0) >= LEAST_CORRELATION)
        self.slopes = slopes.where(follows & space.has_mean, 1)  # a compass turns exactly as the image does
        is_stretch = torch.tensor([False] * space.deformations + [name in SIZE for name in space.names])
        self.curve.fit(before / self.slopes, after / self.slopes, due, follows & is_stretch)
        self.is_measured = (follows | ~space.has_mean)[space.deformations :]
