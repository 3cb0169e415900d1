"""`--model equivariant`: the family that trains `nn.EquivariantVAE`."""

import math
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from ivae_da.augment import Policy
from ivae_da.augment.pose import PLACE, SHIFTS, SIZE, Pose
from ivae_da.augment.table import terms_among
from ivae_da.augment.term import Parameters, Warp
from ivae_da.data.dataset import Dataset
from ivae_da.data.limits import row_budget
from ivae_da.data.pairs import Pairs
from ivae_da.errors import UserError
from ivae_da.identify.clustering import Mixture
from ivae_da.identify.pca import SCORED_ITEMS
from ivae_da.machine import seeded
from ivae_da.models.architectures import networks_for
from ivae_da.models.base import Batch
from ivae_da.models.job import FindKinds
from ivae_da.models.latents import CONTENT, POSE, RawLatent
from ivae_da.models.recipes import data_defaults
from ivae_da.models.vae import VAE_CITED, VariationalModel
from ivae_da.nn import EquivariantVAE, PosedEncoder
from ivae_da.nn.compass import wrapped_angle
from ivae_da.settings import Choices, EquivariantSettings

MAX_PARTIAL_TURN = 180.0  # degrees. A policy that turns through more gets the compass
UNDIRECTED = ("rotate", "zoom", "crop", "elastic", *SHIFTS)  # the warps that act alike on an image at any angle
Z_90 = 1.645  # 90% of a Gaussian lies within this many standard deviations


class EquivariantModel(VariationalModel):
    """A VAE with a latent for each continuous term of the policy. Its raw latents are the content and then the pose."""

    about = "An equivariant VAE"
    method = (
        f"{VAE_CITED} whose prior is conditioned on the clean image and the augmentation's parameters (Khemakhem et "
        "al., 2020), and whose decoder ends in the augmentation's own warp"
    )
    condition = "data"
    takes_custom_views = False
    module_class = EquivariantVAE
    module: EquivariantVAE
    settings: EquivariantSettings

    @classmethod
    def defaults(cls, data: Dataset, chosen: Choices) -> dict[str, Any]:
        if not data.is_images:
            raise UserError("a model with a pose needs images; for vectors use --model vae")
        low, high = Policy(chosen.get("policy", "affine")).reach("rotate")
        return data_defaults(data, chosen, posed=True) | {
            "policy": "affine",
            "axes": "common",
            "axes_blur": 2 / 28,
            "pull": 0.15,
            "pin": 3.0,
            "compass": high - low > MAX_PARTIAL_TURN,
        }

    def check(self, data: Dataset, custom_views: bool) -> None:
        super().check(data, custom_views)
        space = self.space
        if custom_views:
            raise UserError("this model has to know what made each view, so it takes a policy and no views of your own")
        if not space.names:
            raise UserError(
                f"--model {self.settings.model} needs a policy with a continuous term, such as affine, not "
                f"{self.policy.text}"
            )
        if self.network_latents < 1:
            raise UserError(
                f"--latents counts the policy's {len(space.names)} pinned latents too, so give more than that"
            )
        if self.settings.compass and not space.is_circular:
            raise UserError("--compass needs a policy that rotates, such as rotate=180")
        for term in terms_among(self.policy.parameters, Warp):
            if space.is_circular and not term.switch and term.name not in UNDIRECTED:
                raise UserError(
                    f"{term.name} has no fixed direction in an image at any angle; drop it, or pass --no-compass"
                )

    @cached_property
    def space(self) -> Pose:  # type: ignore[override]
        """The coordinates of the warp. They exist before the module does, so that the settings can be checked."""
        return Pose(self.policy, self.shape, self.settings.compass)

    @property
    def network_latents(self) -> int:
        """The number of latents of content."""
        return self.settings.latents - len(self.space.names) - self.space.deformations

    @property
    def pose_width(self) -> int:
        """The units in each hidden layer of the networks that read the warp."""
        return max(1, self.settings.width // 2)

    @property
    def raw_latents(self) -> list[RawLatent]:
        pose = [
            RawLatent(POSE, term.name, term.unit, reach, name=term.name, is_asked=True)
            for term, reach in zip(self.space.terms, self.space.reaches())
        ]
        return [RawLatent()] * self.network_latents + pose

    def build(self, data: Dataset | None) -> None:
        settings, content = self.settings, self.network_latents
        content_encoder, decoder, likelihood = self.autoencoder(networks_for(self, content, data))
        examples = None if data is None else data.items(data.pick("train", 256))
        encoder = PosedEncoder(self.space, content_encoder, self.shape, self.pose_width, examples, settings.amp)
        self.module = self.module_class(encoder, decoder, likelihood, self.policy, content, settings.pull, settings.pin)

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        return self.module.loss(*batch.flat())

    def encode(self, items: Tensor) -> Tensor:
        """Return the raw latents (B, n). In training the pose is held for a custom loss, as for our own."""
        if self.training:
            return self.module.encoder(items, hold_pose=True).latents
        return self.module.encode(items)

    def draw(self, z: Tensor) -> Tensor:
        return self.module.draw(z)

    def warp_of(self, raw: Tensor) -> Tensor:
        return self.module.warp_of(raw)

    def decode_as_trained(self, z: Tensor) -> Tensor:
        return self.module.decode(z, "bilinear")

    def describe_measuring(self) -> Iterator[str]:
        terms = self.pinned.keys()
        yield f"We trained {len(terms)} of the latents to follow one known change of the views each."
        if not terms.isdisjoint(SIZE):
            yield (
                "Size was therefore not taken from an outline. It was the factor by which the model had to enlarge its "
                "own picture of an object to match the image."
            )

    def difference(self, end: Tensor, start: Tensor) -> Tensor:
        """Return the change (B, n) from `start` to `end`, in which an angle takes the shorter way round."""
        change = end - start
        if self.space.is_circular:
            change[:, self.module.angle] = wrapped_angle(change[:, self.module.angle])
        return change

    def settle(self, pairs: Pairs, steps: int | None, find_kinds: FindKinds) -> Mixture | None:
        super().settle(pairs, steps, find_kinds)
        self._calibrate(pairs)
        return None

    @torch.no_grad()
    def _calibrate(self, pairs: Pairs) -> None:
        """Measure the errors of the latents that are read as a point, on views of training items, for the summary.

        With latents of shape, their noise floor is their error when the same item is only moved or turned.
        """
        policy, summary = pairs.policy, self.summary
        rows = self.rows(pairs.data.validated(), "test", SCORED_ITEMS)
        items = pairs.data.items(rows.repeat(max(1, row_budget(self.shape, SCORED_ITEMS) // len(rows))))
        is_point = torch.tensor(list(self.latents.role != CONTENT))
        with seeded(0):
            drawn = policy.draw(len(items))
            clean = policy.apply(items, {name: drawn[name] for name in policy.switches})
            summary.strays = self._errors_on_views(items, clean, drawn).where(is_point, 0)
            if self.space.deformations:
                moved = {name: drawn[name] for name in (*PLACE, *policy.switches) if name in drawn}
                if not moved:  # a policy that neither moves nor turns is taken without its deformation
                    moved = drawn | {"elastic": torch.zeros_like(drawn["elastic"])}
                retest_error = self._errors_on_views(items, clean, moved) / math.sqrt(2)
                summary.floor = retest_error.where(is_point, summary.floor)

    def _errors_on_views(self, items: Tensor, clean: Tensor, parameters: Parameters) -> Tensor:
        """Return each delivered latent's error (n,), as the deviation whose 90% interval holds 90% of the views.

        `clean` holds the items with their views' switches.
        """
        expected, _ = self.module.prior.location_and_scale(clean, parameters)
        seen = self.embed(self.policy.apply(items, parameters), raw=True)
        errors = (self.difference(seen, expected) @ self.axes.matrix)[:, self.axes.order]
        return errors.abs().quantile(0.9, 0) / Z_90
