"""The shape model: the equivariant VAE with a smooth deformation beside the pose."""

import torch
from pyro.distributions import Laplace
from torch import Tensor, nn
from torch.nn import functional

from ivae_da.augment import Policy
from ivae_da.augment.pose import Pose, PoseAndShape
from ivae_da.augment.table import terms_among
from ivae_da.augment.term import Warp
from ivae_da.augment.warp import LATTICE, Step, at_every_pixel, places_on, read_from, recolour, resample, warp_steps
from ivae_da.errors import UserError
from ivae_da.images import ink_of
from ivae_da.nn.atlas import Atlas
from ivae_da.nn.compass import wrapped_angle
from ivae_da.nn.distributions import Likelihood
from ivae_da.nn.equivariant import EquivariantVAE, ReadPairs, Warping
from ivae_da.nn.posed import Encoded, PosedEncoder
from ivae_da.nn.units import TrueUnits

PAIR_WEIGHT = 30.0  # of the logarithm of the distance between a view's warp and the one that it should have
SMOOTHNESS = 0.015  # the weight of the deformation's own standard normal prior
LEAST_INK = 0.02  # is added everywhere, so that the empty parts of a warp stay in place too
SAME_ANGLE = 1 / 6  # in half turns. Within this, a view is read at the angle that it should have
POSE_FROM_ATLAS = (
    0.3  # the share of the atlas's pose, which suits its deformation but is less steady than the network's
)


class ShapeVAE(EquivariantVAE):
    """An `EquivariantVAE` whose warp first deforms the canonical picture, and then gives it its pose.

        view = warp(deform(decoder(content), shape), pose) + noise

    The latents are the content, the shape and the pose, in that order. A reconstruction cannot say whether a bend
    belongs to the warp or to the picture. The pairs decide it: whatever the policy can do must go into the warp, and
    the content keeps only what no deformation explains.

    The arguments are those of `EquivariantVAE`. The encoder's space is a `PoseAndShape`, and the policy has `elastic`.

    Attributes:
        atlas: A template for each kind (cluster), against which `encode` refines the warp.
        units: Gives the pose its true size. `ivae_da.fit` fits it and the atlas after training. Until then `encode`
            gives the network's own reading, which is also what the loss, the model and the guide use.
    """

    space: PoseAndShape

    def __init__(
        self,
        encoder: PosedEncoder,
        decoder: nn.Module,
        likelihood: Likelihood,
        policy: Policy,
        content: int,
        pull: float = 1.0,
        pin: float = 20.0,
    ) -> None:
        if not encoder.space.deformations or "elastic" not in policy.parameters:
            raise UserError("a ShapeVAE needs an encoder of a PoseAndShape, and a policy with `elastic`")
        super().__init__(encoder, decoder, likelihood, policy, content, pull, pin)
        self.atlas = Atlas(self.space)
        self.units = TrueUnits(self.space)

    def read(self, images: Tensor) -> Encoded:
        """Read images (B, C, H, W), with the atlas and the units as far as they are fitted."""
        if not self.units.is_fitted:
            return self.encoder(images)
        if not self.atlas.is_fitted:
            seen = self.encoder(images)
            return seen._replace(pose=self.units(seen.pose))
        pose, directions = self.encoder.read_pose(images)
        refined, modes = self.units(self.atlas(images, pose)), self.space.deformations
        latents = torch.cat([refined[:, :modes], self.units(pose).lerp(refined, POSE_FROM_ATLAS)[:, modes:]], 1)
        # The content is read under the refined warp, which leaves less for it to explain.
        return Encoded(self.encoder.read_content(images, self.units.undo(latents)), latents, directions)

    def warp_of(self, z: Tensor) -> Tensor:
        latents = z[:, self.content :]
        return self.units.undo(latents) if self.units.is_fitted else latents

    def warps_along(self, directions: Tensor) -> Tensor:
        """Map directions of shape (k, S) to warp coordinates (k, S + P), subtracting the pose that each imitates."""
        return self.warp_of(functional.pad(directions.float(), (self.content, len(self.space.names))))

    def upright(self, images: Tensor, warps: Tensor) -> Tensor:
        """Return the images on the coarse grid, without the pose of their warps (B, S + P) but still deformed."""
        return resample(self.atlas.shrink(images), Pose.undoing_steps(self.space, warps), self.space.padding)

    def template_kinds(self, images: Tensor) -> Tensor:
        """Return the kind (B,) of the template against which each image is read."""
        return self.atlas.kinds_of(images, self.encoder.read_pose(images)[0])

    def sureness(self, images: Tensor) -> Tensor:
        """Return the chance (B,) that each image gets the right template. After it, a doubtful image looks typical."""
        return self.atlas.sureness(images, self.encoder.read_pose(images)[0])

    def _warping(self, pose: Tensor) -> Warping:
        return Warping(pose, self._places(self.space.steps(pose)))

    def _places(self, steps: list[Step]) -> Tensor:
        """Return where these warps send the lattice, shaped (N, 2, points), with each side running from -1 to 1."""
        height, width = self.space.size
        return places_on(LATTICE, steps, height, width, (2 / width, 2 / height))

    def _warped(self, pictures: Tensor, warping: Warping) -> Tensor:
        """Warp the pictures by interpolating the lattice, which the pairs need anyway, unless a term bends too much."""
        if warping.places is None or not all(term.affine for term in terms_among(self.space.names, Warp)):
            return super()._warped(pictures, warping)
        warped = read_from(pictures, at_every_pixel(warping.places, *self.space.size), self.space.padding)
        return recolour(warped, self.space.values(warping.pose))

    def _penalties(self, pairs: ReadPairs) -> dict[str, Tensor]:
        shape = pairs.warping.pose[:, : self.space.deformations]
        is_comparable = self._has_same_angle(pairs)
        distances = self._warp_distances(pairs)
        mean_distance = (distances @ is_comparable.to(distances) + 1e-6) / is_comparable.sum().clamp_min(1)
        return super()._penalties(pairs) | {
            # The logarithm of the mean is the loss of a Laplace residual whose scale is maximised out.
            "pairs": PAIR_WEIGHT * mean_distance.log().expand(len(shape)),
            "smoothness": SMOOTHNESS / 2 * shape.square().sum(1),
            "shape_scale": self._scale_loss(pairs, is_comparable),
        }

    def _has_same_angle(self, pairs: ReadPairs) -> Tensor:
        """Say whether each view is read at the expected angle. A symmetric item may not be, which changes its shape."""
        pose = pairs.warping.pose
        if not self.space.is_circular:
            return torch.ones(len(pose), dtype=torch.bool, device=pose.device)
        return wrapped_angle(pose[:, self.angle] - pairs.expected[:, self.angle]).abs() < SAME_ANGLE

    def _warp_distances(self, pairs: ReadPairs) -> Tensor:
        """Return the mean distance (N,), where the ink is, from each view's warp to its clean image's after theta's.

        Warps are compared and not their coordinates, since two deformations in a row are none of the same modes.
        """
        theta = {name: values for name, values in pairs.parameters.items() if name not in self.policy.switches}
        expected = self._places(warp_steps(theta) + self.space.steps(pairs.clean.pose))
        assert pairs.warping.places is not None
        offsets = pairs.warping.places - expected
        ink = ink_of(pairs.views, LATTICE).flatten(1) + LEAST_INK
        return ((offsets.square().sum(1) + 1e-6).sqrt() * ink).sum(1) / ink.sum(1)

    def _scale_loss(self, pairs: ReadPairs, is_comparable: Tensor) -> Tensor:
        """Return the loss (N,) that fits the prior's scales of shape, and teaches the networks nothing.

        They are fitted to how far the shape strays in the least deformed quarter of the views.
        """
        modes = self.space.deformations
        columns = slice(self.content, self.content + modes)
        strength = pairs.parameters["elastic"]
        is_mild = strength <= strength.sort().values[len(strength) // 4]
        strays = Laplace(pairs.expected[:, columns].detach(), self.prior.scale[columns])
        return -strays.log_prob(pairs.warping.pose[:, :modes].detach()).sum(1).where(is_comparable & is_mild, 0)
