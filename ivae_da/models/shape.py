"""`--model shape`: the family that trains `nn.ShapeVAE`, and finishes it with templates and true units."""

from functools import cached_property
from typing import Any

from torch import Tensor

from ivae_da.augment import Policy, alternatives
from ivae_da.augment.elastic import MODES
from ivae_da.augment.pose import Pose, PoseAndShape
from ivae_da.data.dataset import Dataset
from ivae_da.data.limits import row_budget
from ivae_da.data.pairs import Pairs
from ivae_da.data.stored import Items
from ivae_da.errors import UserError
from ivae_da.identify.clustering import Mixture
from ivae_da.identify.sources import Separation, separation, within
from ivae_da.models.equivariant import EquivariantModel
from ivae_da.models.finishing import finish
from ivae_da.models.heuristics import lie_at_any_angle
from ivae_da.models.job import FindKinds
from ivae_da.models.latent_model import FittedAxes
from ivae_da.models.latents import NAMED_MODES, SHAPE, RawLatent
from ivae_da.models.modes import as_if_seen_alike
from ivae_da.models.shape_names import shape_fields, shape_names
from ivae_da.nn import ShapeVAE
from ivae_da.settings import Choices

ELASTIC = "elastic=0.08"  # the deformation that teaches the latents of shape
ANY_ANGLE = "rotate=180,translate=0.1,zoom=0.8:1.25"  # the policy for objects that have no top
ANGLES_SEEN = 1000  # images, which show whether the objects have a top
CONTENT_LATENTS = 8


class ShapeModel(EquivariantModel):
    """An equivariant VAE that also deforms its pictures. Its raw latents are the content, the shape and the pose."""

    about = "A shape model"
    method = f"{EquivariantModel.method} and a smooth deformation"
    ending_steps = 1000
    module_class = ShapeVAE
    module: ShapeVAE

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.policy = _with_elastic(self.policy)
        self.encodes_on_threads = self.custom.encoder is None  # the user's own may keep a state

    @classmethod
    def defaults(cls, data: Dataset, chosen: Choices) -> dict[str, Any]:
        may_choose_policy = data.is_images and "policy" not in chosen and chosen.get("compass") is not False
        if may_choose_policy and lie_at_any_angle(data.items(data.pick("train", row_budget(data.shape, ANGLES_SEEN)))):
            chosen = {**chosen, "policy": ANY_ANGLE}
        values = super().defaults(data, chosen)
        poses = "affine,thickness=1" if values["recipe"] == "strokes" else "affine"
        policy = chosen.get("policy", f"{poses},{ELASTIC}|{poses}|{ELASTIC}")
        content = 2 * CONTENT_LATENTS if values["recipe"] == "photographs" else CONTENT_LATENTS
        return values | {
            "policy": policy,
            "latents": content + MODES + len(Pose(Policy(policy), data.shape).names),
            "steps": min(values["steps"], 2000),
            "pull": 1.0,
            "pin": 20.0,
            "axes": "found",
            "axes_blur": 1 / 28,
        }

    def check(self, data: Dataset, custom_views: bool) -> None:
        if self.space.names and self.space.deformations < 2:
            raise UserError(
                f"--latents counts the policy's {len(self.space.names)} pinned latents too, so give 3 or more beyond "
                "those"
            )
        super().check(data, custom_views)

    def check_axes(self) -> None:
        if self.settings.axes not in ("found", "local"):
            super().check_axes()

    @cached_property
    def space(self) -> PoseAndShape:  # type: ignore[override]
        """The coordinates of the warp. With fewer latents than the default, shape and content keep their shares."""
        unpinned = max(0, self.settings.latents - len(Pose(self.policy, self.shape).names))
        share = unpinned * MODES // (MODES + CONTENT_LATENTS)
        return PoseAndShape(self.policy, self.shape, self.settings.compass, min(MODES, share - share % 2))

    @property
    def pose_width(self) -> int:
        return self.settings.width

    @property
    def raw_latents(self) -> list[RawLatent]:
        latents = super().raw_latents
        content, pose = latents[: self.network_latents], latents[self.network_latents :]
        is_asked = self.settings.axes in ("local", "raw")
        shape = [
            RawLatent(SHAPE, is_fine=mode >= NAMED_MODES, is_asked=is_asked) for mode in range(self.space.deformations)
        ]
        if self.module.units.is_fitted:  # a latent that does not follow its term loses the term's name
            is_measured = self.module.units.is_measured.tolist()
            pose = [latent if follows else latent._replace(name="") for latent, follows in zip(pose, is_measured)]
        return content + shape + pose

    def settle(self, pairs: Pairs, steps: int | None, find_kinds: FindKinds) -> Mixture:
        kinds = finish(self, self.module, pairs, steps, find_kinds)
        super().settle(pairs, steps, find_kinds)
        return kinds

    def names_of_shapes(self, items: Tensor) -> dict[int, str]:
        return shape_names(self, self.module, items)

    def take_axes(self, fitted: FittedAxes) -> None:
        super().take_axes(fitted)
        if self.module.atlas.is_fitted:
            self.module.atlas.sources.fill_(fitted.sources)

    def describe_finishing(self) -> list[str]:
        sentences = []
        if self.module.atlas.is_fitted:
            sentences.append("Each deformation was then refined by Gauss-Newton steps against its kind's mean image.")
        if self.module.units.is_fitted:
            sentences.append("The pose was calibrated on views of the training images.")
        return sentences

    def caveats(self) -> list[str]:
        if self.module.atlas.is_fitted:
            return []
        return ["Templates do not suit this data, or training was short, so the modes of shape are rougher"]

    def template_kinds(self, items: Tensor) -> Tensor:
        if not self.module.atlas.is_fitted:
            return super().template_kinds(items)
        return self.in_chunks(lambda chunk: self.module.template_kinds(self.prepare(chunk)), items)

    def sureness(self, items: Items) -> Tensor:
        return self.in_chunks(lambda chunk: self.module.sureness(self.prepare(chunk)), items)

    @property
    def separated_modes(self) -> int:  # type: ignore[override]
        """The number of unmixed modes. It is 0 with a compass, whose choice of angles bends their distributions."""
        if not self.module.atlas.is_fitted or self.space.is_circular:
            return 0
        return int(self.module.atlas.sources)

    def mode_separation(self, items: Tensor) -> tuple[Separation, Tensor]:
        columns, count = self.raw_columns(SHAPE), self.separated_modes
        kinds = self.template_kinds(items)
        code = within(self.embed(items, raw=True)[:, columns], kinds).double()
        matrix = self.axes.matrix[columns[:, None], columns].double()
        modes = as_if_seen_alike(self.module, code, matrix, count, kinds)
        return separation(modes, kinds), self.axes.order.argsort()[columns[:count]]

    def shape_fields(self) -> dict[int, Tensor]:
        return shape_fields(self, self.module)


def _with_elastic(policy: Policy) -> Policy:
    """Add `elastic` to each alternative of a policy that lacks it, since nothing else teaches the latents of shape."""
    if "elastic" in policy.parameters or not policy.parameters:
        return policy
    texts = [ELASTIC if text == "none" else f"{text},{ELASTIC}" for text in alternatives(policy.text)]
    return Policy("|".join(texts), policy.padding)
