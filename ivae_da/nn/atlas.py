"""A template for each kind (cluster), against which the shape model refines its reading of a warp."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from ivae_da.augment.pose import PLACE, Pose, PoseAndShape
from ivae_da.augment.warp import resample
from ivae_da.images import blurred
from ivae_da.machine import seeded
from ivae_da.nn.classifier import SHARPENING, new_classifier
from ivae_da.nn.fitted import Fitted
from ivae_da.nn.networks import Resize, coarse_shape
from ivae_da.nn.picture_metric import image_gradients, picture_metric, unit_motions

GAUSS_NEWTON_STEPS = 5
DAMPING = 0.7
ROUNDS = 3  # of expectation maximisation
BLUR = 0.5 / 28  # of the errors, as a share of the side
ALIKE_PIXELS = 50  # so many pixels' errors count as one, since a template misses whole strokes
LEAST_ERROR = 1e-4
POSE_STRAY = 0.6  # how far the network's pose may be wrong, in coordinates
LEARNED_SHARE = 0.85  # of the deformations' prior. With all of it, the first modes to grow would crowd out the others
AT_ONCE = 500  # images


class Atlas(Fitted):
    """Refines the warp that a network has read, by damped Gauss-Newton steps against the template of the image's kind.

    The network reads a deformation roughly, and leaves some of it to the content, differently in each run. The steps
    finish it, under a Gaussian prior whose covariance is learned from the items. For T kinds and n coordinates:

    Attributes:
        frames: Each kind's mean warp (T, n). Its template already has that, and so looks like its members.
        templates: Each kind's mean aligned image (T, C, H, W), on the coarse grid.
        weights: The weight (T,) of each kind's squared errors. It is 0 where the members are too unlike to share a
            template, and they then keep the network's reading.
        motions: How far each coordinate moves each pixel, shaped (n, 2, H W).
        precision: The prior's inverse covariance (n, n).
        covariances: Each kind's posterior covariance (T, n, n).
        sources: How many of the first delivered modes were unmixed into independent sources.
        classifier: Tells an image's kind. A lone kind needs none.
    """

    tensors = ("frames", "templates", "weights", "motions", "precision", "covariances", "sources")
    frames: Tensor
    templates: Tensor
    weights: Tensor
    motions: Tensor
    precision: Tensor
    covariances: Tensor
    sources: Tensor

    def __init__(self, space: PoseAndShape) -> None:
        super().__init__(space)
        shape = (1, *space.size)
        self.shrink = Resize(shape, coarse_shape(shape))
        self.is_place = [False] * space.deformations + [name in PLACE for name in space.names]
        self.classifier: nn.Module | None = None

    def forward(self, images: Tensor, read: Tensor) -> Tensor:
        """Return the refined warps (B, n) of images, from the warps (B, n) that the network has read."""
        kinds = self.kinds_of(images, read)
        return self.frames[kinds] + self._refined(self.shrink(images), kinds, read - self.frames[kinds])

    def train(self, mode: bool = True) -> "Atlas":
        """Stay in evaluation mode, in which the classifier's batch statistics cannot drift."""
        return super().train(False)

    def centred(self, images: Tensor, read: Tensor) -> Tensor:
        """Return what the classifier sees: coarse images (B, C, H, W) whose position and angle are undone."""
        columns = [
            column if is_place else torch.zeros_like(column) for column, is_place in zip(read.unbind(1), self.is_place)
        ]
        steps = Pose.undoing_steps(self.space, torch.stack(columns, 1))
        return resample(self.shrink(images), steps, self.space.padding)

    def kinds_of(self, images: Tensor, read: Tensor) -> Tensor:
        """Return each image's kind (B,)."""
        if self.classifier is None:
            return torch.zeros_like(read[:, 0], dtype=torch.long)
        return self.classifier(self.centred(images, read)).argmax(1)

    def sureness(self, images: Tensor, read: Tensor) -> Tensor:
        """Return the chance (B,) that another fit's classifier would give each image the kind that this one does."""
        if self.classifier is None:
            return torch.ones(len(images))
        return (SHARPENING * self.classifier(self.centred(images, read))).softmax(1).amax(1)

    @property
    def responses(self) -> Tensor:
        """Each kind's matrix (T, n, n) from a true warp to the one read. A slide along a stroke is unseen."""
        return torch.eye(len(self.precision)) - self.precision @ self.covariances

    def fit(self, images: Tensor, read: Tensor, kinds: Tensor, is_alike: Tensor) -> None:
        """Fit the templates and the prior by expectation maximisation.

        Arguments:
            images: N training images.
            read: The network's reading (N, n) of their warps.
            kinds: Their kinds (N,).
            is_alike: For each kind, whether its members are alike enough to share a template.
        """
        space, modes = self.space, self.space.deformations
        images = self.shrink(images)
        prior = torch.tensor([1.0] * modes + [POSE_STRAY**2] * len(space.names)).diag()
        self.motions = unit_motions(space, *images.shape[2:])
        self.frames = _means(read, kinds, len(is_alike)) * space.has_mean
        self.sources = torch.tensor(0)
        start = read - self.frames[kinds]
        self._fit_templates(space.undo(images, start), kinds, is_alike, prior)
        for _ in range(ROUNDS):
            chunks = zip(images.split(AT_ONCE), kinds.split(AT_ONCE), start.split(AT_ONCE))
            warps = torch.cat([self._refined(*chunk) for chunk in chunks])
            deviations = warps - _means(warps, kinds, len(is_alike))[kinds]
            covariance = deviations.T.cov() + self.covariances[kinds].mean(0)
            prior[:modes, :modes] = torch.eye(modes).lerp(covariance[:modes, :modes], LEARNED_SHARE)
            self._fit_templates(space.undo(images, warps), kinds, is_alike, prior)

    def _fit_templates(self, aligned: Tensor, kinds: Tensor, is_alike: Tensor, prior: Tensor) -> None:
        """Fit all that follows from the aligned images and the prior's covariance (n, n)."""
        self.templates = _means(aligned, kinds, len(is_alike))
        self.precision = prior.inverse()
        errors = blurred(aligned - self.templates[kinds], BLUR).square()
        self.weights = is_alike / (ALIKE_PIXELS * _means(errors, kinds, len(is_alike)).mean((1, 2, 3)) + LEAST_ERROR)
        metrics = torch.stack([picture_metric(template[None], self.motions, BLUR) for template in self.templates])
        self.covariances = (self.weights[:, None, None] * metrics + self.precision).inverse().float()

    def _refined(self, images: Tensor, kinds: Tensor, start: Tensor) -> Tensor:
        """Take the Gauss-Newton steps on coarse images, from the warps `start` (B, n) relative to their frames."""
        space, templates, covariances = self.space, self.templates[kinds], self.covariances[kinds]
        weights = self.weights[kinds, None]
        # The prior is centred on no deformation, and on the pose that the network has read.
        shape, pose = start.tensor_split([space.deformations], 1)
        origin = torch.cat([torch.zeros_like(shape), pose], 1)
        change = torch.cat([shape, torch.zeros_like(pose)], 1)
        for _ in range(GAUSS_NEWTON_STEPS):
            aligned = space.undo(images, space.compose(origin, change))
            errors = blurred(aligned - templates, 2**0.5 * BLUR).flatten(2)[:, :, None]
            slopes = image_gradients((aligned + templates) / 2)
            pull = (slopes * errors).sum(1).flatten(1) @ self.motions.flatten(1).T
            gradient = weights * pull + change @ self.precision
            change = change - DAMPING * (covariances @ gradient[..., None])[..., 0]
        return space.compose(origin, change).where(weights > 0, start)

    def _load_from_state_dict(self, state: dict[str, Tensor], prefix: str, *rest: Any) -> None:
        templates = state.get(f"{prefix}templates", torch.empty(0))
        with seeded(0):  # so that loading leaves the caller's random numbers alone
            self.classifier = new_classifier(templates.shape[1:], len(templates)) if len(templates) > 1 else None
        super()._load_from_state_dict(state, prefix, *rest)


def _means(values: Tensor, kinds: Tensor, count: int) -> Tensor:
    """Return the mean (count, ...) of the values (N, ...) in each of `count` kinds."""
    shares = functional.normalize(functional.one_hot(kinds, count).T.float(), p=1)
    return (shares @ values.flatten(1)).unflatten(1, values.shape[1:])
