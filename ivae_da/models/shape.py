"""The shape model: the equivariant VAE with a deformation beside the pose.

A reconstruction cannot say whether a bend belongs to the warp or to the picture. The pairs decide it: whatever
the policy can do must go into the warp, and the content keeps only what no deformation explains.
"""

from typing import Any

import pyro
import torch
from pyro.distributions import Laplace
from torch import Tensor
from torch.nn import functional

from ivae_da.augment import Policy, alternatives
from ivae_da.augment.elastic import MODES
from ivae_da.augment.pose import Pose, PoseAndShape
from ivae_da.augment.table import terms_among
from ivae_da.augment.term import Warp
from ivae_da.augment.warp import LATTICE, Step, at_every_pixel, places_on, read_from, recolour, resample, warp_steps
from ivae_da.data.dataset import Dataset
from ivae_da.data.limits import row_budget
from ivae_da.data.pairs import Pairs
from ivae_da.data.stored import Items
from ivae_da.errors import UserError
from ivae_da.identify.clustering import Mixture
from ivae_da.identify.pca import k_means
from ivae_da.identify.sources import Separation, separation, within
from ivae_da.images import ink_of
from ivae_da.models.base import Batch
from ivae_da.models.equivariant import EquivariantVAE
from ivae_da.models.heuristics import lie_at_any_angle
from ivae_da.models.job import FindKinds
from ivae_da.models.latents import LOCAL, SHAPE, RawLatent
from ivae_da.nn.atlas import Atlas, TrueUnits
from ivae_da.nn.posed import Encoded
from ivae_da.settings import Choices

PAIR_WEIGHT = 30.0
SMOOTHNESS = 0.015  # the weight of the deformation's own prior
LEAST_INK = 0.02  # so that the empty parts of a warp stay in place too
AGREEING = 1 / 6  # of a half turn
ELASTIC = "elastic=0.08"
ANY_ANGLE, ANGLES_SEEN = (
    "rotate=180,translate=0.1,zoom=0.8:1.25",
    1000,
)  # for objects with no top; and the images that tell
PIN = 20.0
POSE_FROM_ATLAS = 0.3  # its pose suits its deformation, but is less steady than the network's
CLUSTERS = 20
CONTENT_LATENTS = 8


class ShapeVAE(EquivariantVAE):
    """a = F(g(c)) + noise, where F is a smooth deformation by s and then the pose p. The raw latents are (c, s, p)."""

    about, method = "A shape model", f"{EquivariantVAE.method} and a smooth deformation"

    space: PoseAndShape
    ending_steps = 1000

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.atlas, self.units = Atlas(self.space, self.shape), TrueUnits(self.space)

    def new_space(self) -> Pose:
        """With fewer latents than the default, shape and content keep their shares."""
        self.policy = _with_elastic(self.policy)
        rest = self.settings.latents - len(Pose(self.policy, self.shape).names)
        deformations = min(MODES, max(0, rest) * MODES // (MODES + CONTENT_LATENTS) // 2 * 2)
        return PoseAndShape(self.policy, self.shape, self.settings.compass, deformations)

    @property
    def pose_width(self) -> int:
        return self.settings.width

    @classmethod
    def defaults(cls, data: Dataset, chosen: Choices) -> dict[str, Any]:
        if data.is_images and "policy" not in chosen and chosen.get("compass") is not False:
            is_turned = lie_at_any_angle(data.items(data.pick("train", row_budget(data.shape, ANGLES_SEEN))))
            chosen = {**chosen, "policy": ANY_ANGLE} if is_turned else chosen
        values = super().defaults(data, chosen)
        poses = "affine,thickness=1" if values["recipe"] == "strokes" else "affine"
        policy = chosen.get("policy", f"{poses},{ELASTIC}|{poses}|{ELASTIC}")
        content = (2 if values["recipe"] == "photographs" else 1) * CONTENT_LATENTS
        latents, steps = len(Pose(Policy(policy), data.shape).names) + MODES + content, min(values["steps"], 2000)
        own = {"policy": policy, "latents": latents, "steps": steps, "pull": 1.0, "pin": PIN}
        return values | own | {"axes": "found", "axes_blur": 1 / 28}

    def check(self, data: Dataset, own_views: bool) -> None:
        if self.space.names and self.space.deformations < 2:
            raise UserError(
                f"--latents counts the policy's {len(self.space.names)} pinned latents too, so give 3 or more beyond "
                "those"
            )
        super().check(data, own_views)

    def check_axes(self) -> None:
        if self.settings.axes not in ("found", "local"):
            super().check_axes()

    @property
    def raw_latents(self) -> list[RawLatent]:
        latents, is_asked = super().raw_latents, self.settings.axes in ("local", "raw")
        shape = [RawLatent(SHAPE, is_fine=i >= LOCAL, is_asked=is_asked) for i in range(self.space.deformations)]
        pose = latents[self.content :]
        if self.units.is_fitted:
            pose = [each._replace(name=each.name * is_ok) for each, is_ok in zip(pose, self.units.is_measured.tolist())]
        return latents[: self.content] + shape + pose

    @property
    def named_shapes(self) -> int:
        return min(LOCAL, self.space.deformations)

    def read(self, items: Tensor) -> Encoded:
        """The content is read again, since the finished warp leaves less for it to explain."""
        seen, count = self.encoder(items), self.space.deformations
        if not self.units.is_fitted:
            return seen
        latents = self.units(seen.pose)
        if not self.atlas.is_fitted:
            return seen._replace(pose=latents)
        finished = self.units(self.atlas(items, seen.pose))
        latents = torch.cat([finished[:, :count], latents.lerp(finished, POSE_FROM_ATLAS)[:, count:]], 1)
        return Encoded(self.encoder.content(self.space.undo(items, self.units.undo(latents))), latents, seen.directions)

    def warp_of(self, raw: Tensor) -> Tensor:
        return self.units.undo(self.pose_of(raw)) if self.units.is_fitted else self.pose_of(raw)

    def warps_along(self, directions: Tensor) -> Tensor:
        """Of these raw latents of shape alone, which give back to the pose what they would hide of it."""
        return self.warp_of(functional.pad(directions.float(), (self.content, len(self.space.names))))

    def upright(self, items: Tensor, warps: Tensor) -> Tensor:
        """Coarse images that keep their deformation, and lose the pose of these warps."""
        return resample(self.atlas.shrink(items), Pose.undoing_steps(self.space, warps), self.space.padding)

    def conditions(self, items: Tensor, raw: Tensor) -> Tensor:
        """The groups whose mean deformation is no variation: the atlas's kinds, or else small clusters of content."""
        if self.atlas.is_fitted:
            return self.template_kinds(items)
        count = min(CLUSTERS, max(1, len(raw) // 50))
        return torch.from_numpy(k_means(raw[:, : self.content].numpy(), count)).long()

    @property
    def separated_modes(self) -> int:  # type: ignore[override]
        # The choice of each item's angle on the whole circle bends the modes' distributions.
        return int(self.atlas.sources) if self.atlas.is_fitted and not self.space.is_circular else 0

    def mode_separation(self, items: Tensor) -> tuple[Separation, Tensor]:
        from ivae_da.models.modes import as_if_seen_alike

        raw, columns, count = self.embed(items, raw=True), self.raw_columns(SHAPE), self.separated_modes
        kinds, places = self.template_kinds(items), self.axes.order.argsort()[columns[:count]]
        code, matrix = within(raw[:, columns], kinds).double(), self.axes.matrix[columns[:, None], columns].double()
        return separation(as_if_seen_alike(self, code, matrix, count, kinds), kinds), places

    def shape_fields(self) -> dict[int, Tensor]:
        from ivae_da.models.motions import shape_fields

        return shape_fields(self)

    def settle(self, pairs: Pairs, steps: int | None, find_kinds: FindKinds) -> Mixture:
        from ivae_da.models.finishing import finish

        kinds = finish(self, pairs, steps, find_kinds)
        super().settle(pairs, steps, find_kinds)
        return kinds

    def describe_finishing(self) -> list[str]:
        sentences = []
        if self.atlas.is_fitted:
            sentences.append("Each deformation was then refined by Gauss-Newton steps against its kind's mean image.")
        if self.units.is_fitted:
            sentences.append("The pose was calibrated on views of the training images.")
        return sentences

    def caveats(self) -> list[str]:
        if self.atlas.is_fitted:
            return []
        return ["Templates do not suit this data, or training was short, so the modes of shape are rougher"]

    def template_kinds(self, items: Tensor) -> Tensor:
        if not self.atlas.is_fitted:
            return super().template_kinds(items)
        return self.in_chunks(lambda chunk: self.atlas.kinds_of(x := self.prepare(chunk), self.encoder(x).pose), items)

    def sureness(self, items: Items) -> Tensor:
        """Return the chance (N,) that each item gets the right template. After it, a doubtful one looks typical."""
        return self.in_chunks(lambda chunk: self.atlas.sureness(x := self.prepare(chunk), self.encoder(x).pose), items)

    def posed(self, pictures: Tensor, pose: Tensor, due: Tensor, clean: Encoded, batch: Batch) -> Tensor:
        count, flat = self.space.deformations, pose.flatten(0, 1)
        warps = self._warps(self.space.steps(flat))
        agrees = self._same_angle(pose, due)
        mismatch = (self._mismatch(warps, clean, batch) @ agrees.flatten().to(warps) + 1e-6) / agrees.sum().clamp_min(1)
        pyro.factor("pairs", -PAIR_WEIGHT * mismatch.log().expand(pose.shape[:2]))
        pyro.factor("smoothness", -SMOOTHNESS / 2 * pose[..., :count].square().sum(2))
        # The scales of shape teach nothing. They are fitted to how far it strays in the least deformed views.
        strength = batch.parameters["elastic"].T
        is_mild = strength <= strength.flatten().sort().values[strength.numel() // 4]
        spread = Laplace(due[..., :count].detach(), self.prior.scale[self.content : self.content + count])
        pyro.factor("shape_scale", spread.log_prob(pose[..., :count].detach()).sum(2) * (agrees & is_mild))
        if any(not term.affine for term in terms_among(self.space.names, Warp)):
            return self.space.apply_to(pictures, flat)
        warped = read_from(pictures, at_every_pixel(warps, *self.shape[1:]), self.space.padding)
        return recolour(warped, self.space.values(flat))

    def _warps(self, steps: list[Step]) -> Tensor:
        height, width = self.shape[1:]
        return places_on(LATTICE, steps, height, width, (2 / width, 2 / height))

    def _mismatch(self, warps: Tensor, clean: Encoded, batch: Batch) -> Tensor:
        """For each view the mean distance, where the ink is, from its warp to its clean image's after theta's.

        The logarithm of their mean is a Laplace residual with the scale maximised out. Warps are compared and not
        their coordinates, since two deformations together are no deformation of the same modes.
        """
        points, views = batch.views.shape[:2]
        theta = {
            name: values.transpose(0, 1).flatten(0, 1)
            for name, values in batch.parameters.items()
            if name not in self.policy.switches
        }
        before = clean.pose.view(points, -1, clean.pose.shape[1]).expand(-1, views, -1).transpose(0, 1).flatten(0, 1)
        offsets = warps - self._warps(warp_steps(theta) + self.space.steps(before))
        ink = ink_of(batch.views.transpose(0, 1).flatten(0, 1), LATTICE).flatten(1) + LEAST_INK
        return ((offsets.square().sum(1) + 1e-6).sqrt() * ink).sum(1) / ink.sum(1)

    def _same_angle(self, pose: Tensor, due: Tensor) -> Tensor:
        """A symmetric item may be read at another angle in its view, and then has another deformation too."""
        if not self.space.is_circular:
            return pose.new_ones(pose.shape[:2]).bool()
        return (((pose - due)[..., self.angle] + 1) % 2 - 1).abs() < AGREEING


def _with_elastic(policy: Policy) -> Policy:
    """Without `elastic` nothing would teach the shape latents, so a policy that lacks it gets it."""
    if "elastic" in policy.parameters or not policy.parameters:
        return policy
    texts = (ELASTIC if text == "none" else f"{text},{ELASTIC}" for text in alternatives(policy.text))
    return Policy("|".join(texts), policy.padding)
