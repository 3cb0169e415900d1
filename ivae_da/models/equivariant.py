"""The equivariant VAE: what the policy changes becomes a latent, and the other latents do not change with it."""

import math
from typing import Any, ClassVar

import pyro
import torch
from pyro import poutine
from pyro.distributions import Delta, Laplace, Normal
from torch import Tensor
from torch.distributions import kl_divergence

from ivae_da.augment import Policy
from ivae_da.augment.pose import PLACE, SHIFTS, Pose
from ivae_da.augment.table import terms_among
from ivae_da.augment.term import Warp
from ivae_da.data.dataset import Dataset
from ivae_da.data.limits import row_budget
from ivae_da.data.pairs import Pairs
from ivae_da.errors import UserError
from ivae_da.identify.pca import SCORED
from ivae_da.machine import seeded
from ivae_da.models.base import Batch
from ivae_da.models.latents import CONTENT, POSE, RawLatent
from ivae_da.models.recipes import data_defaults
from ivae_da.models.vae import CITED, PyroModel, view_plates
from ivae_da.nn.distributions import Posterior, posterior_from
from ivae_da.nn.networks import Network
from ivae_da.nn.posed import (
    Compass,
    Encoded,
    PosedEncoder,
    PosedPrior,
    Standardise,
    direction_log_prob,
    pose_network,
)
from ivae_da.settings import Choices, EquivariantSettings

CENTRING = 10.0
MAX_PARTIAL_TURN = 180.0
ANGLE_STRAY = 0.02  # half turns
Z_90 = 1.645


class EquivariantVAE(PyroModel):
    """a = T_p(g(c)) + noise, where g draws a canonical picture and T is the policy's own warp.

    The raw latents are the `content` ones c, then the coordinates p of `space`. The setting `pull` weighs a second
    divergence, of c from a standard normal, which prunes and orders c.
    """

    about, condition = "An equivariant VAE", "data"
    method = (
        f"{CITED} whose prior is conditioned on the clean image and the augmentation's parameters (Khemakhem et al., "
        "2020), and whose decoder ends in the augmentation's own warp"
    )
    takes_custom_views = False
    settings: EquivariantSettings
    prior: PosedPrior
    is_on_line: Tensor  # whether a coordinate has a Laplace prior, as an angle on the circle has not
    centring: Tensor
    term_names: ClassVar = {"a": "reconstruction", "content": "divergence"}

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.space = self.new_space()
        self.content = self.settings.latents - len(self.space.names) - self.space.deformations
        self._read: dict[str, Encoded] = {}

    def new_space(self) -> Pose:
        return Pose(self.policy, self.shape, self.settings.compass)

    @property
    def raw_latents(self) -> list[RawLatent]:
        pose = [
            RawLatent(POSE, term.name, term.unit, reach, name=term.name, is_asked=True)
            for term, reach in zip(self.space.terms, self.space.reaches())
        ]
        return [RawLatent()] * self.content + pose

    @property
    def network_latents(self) -> int:
        return self.content

    @property
    def pose_width(self) -> int:
        return max(1, self.settings.width // 2)

    @classmethod
    def defaults(cls, data: Dataset, chosen: Choices) -> dict[str, Any]:
        if not data.is_images:
            raise UserError("a model with a pose needs images; for vectors use --model vae")
        low, high = Policy(chosen.get("policy", "affine")).reach("rotate")
        own = {"policy": "affine", "axes": "common", "axes_blur": 2 / 28, "pull": 0.15, "pin": 3.0}
        return data_defaults(data, chosen, posed=True) | own | {"compass": high - low > MAX_PARTIAL_TURN}

    def check(self, data: Dataset, own_views: bool) -> None:
        super().check(data, own_views)
        space = self.space
        if own_views:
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
        if space.is_circular and (directed := _directed(self.policy)):
            raise UserError(
                f"{directed[0]} has no fixed direction in an image at any angle; drop it, or pass --no-compass"
            )

    def build(self, data: Dataset | None) -> None:
        settings, space = self.settings, self.space
        content, decoder, noise = self.autoencoder(self.networks(data))
        standardise = Standardise(None if data is None else data.items(data.pick("train", 256)), self.shape[0])

        def reader(outputs: int) -> Network:
            return Network(pose_network(standardise, self.shape, self.pose_width, outputs), settings.amp)

        later = space.deformations if space.is_circular else 0
        pose = reader(space.deformations - later + len(space.names))
        compass = Compass(standardise, self.shape, space.padding) if space.is_circular else None
        encoder = PosedEncoder(space, pose, compass, reader(later) if later else None, content)
        self.encoder, self.decoder, self.noise, self.noise_shape = encoder, decoder, noise, (self.content,)
        self.prior = PosedPrior(settings.latents, space, self.read)
        is_term = torch.arange(len(space.has_mean)) >= space.deformations
        self.register_buffer("is_on_line", space.has_mean & is_term, persistent=False)
        self.register_buffer("centring", CENTRING * space.has_mean, persistent=False)

    def model(self, batch: Batch) -> None:
        points, views = batch.views.shape[:2]
        parameters = {name: values.flatten(0, 1) for name, values in batch.parameters.items()}
        theta = self.space.of(parameters).view(points, views, -1)
        clean = self._read.pop("clean", None) or self.encoder(self._switched(batch))
        loc = (
            self.prior.location(clean, theta.view(len(clean.pose), -1, theta.shape[2]))
            .view(points, views, -1)
            .transpose(0, 1)
        )
        scale, count = self.prior.scale, self.content
        with view_plates(batch):
            content = pyro.sample("content", Normal(loc[..., :count], scale[:count]).to_event(1))
            with poutine.scale(scale=self.settings.pin):
                pose = pyro.sample("pose", Laplace(loc[..., count:], scale[count:]).mask(self.is_on_line).to_event(1))
            if clean.directions is not None:
                self._orient(clean, theta, pose)
            pictures = self.posed(
                self.draw(torch.cat([content, pose], 2).flatten(0, 1)), pose, loc[..., count:], clean, batch
            )
            pyro.sample("a", self.noise(pictures.view(views, points, -1)), obs=batch.views.transpose(0, 1).flatten(2))
        # Without this, the canonical pictures could all drift into some pose, and every p with them.
        pyro.factor("centring", -points * views * (self.centring * clean.pose.mean(0).square()).sum())

    def posed(self, pictures: Tensor, pose: Tensor, due: Tensor, clean: Encoded, batch: Batch) -> Tensor:
        """The canonical pictures in the views' poses (K, B, P). A subclass adds its own terms of the loss here."""
        return self.space.apply_to(pictures, pose.flatten(0, 1))

    def guide(self, batch: Batch) -> None:
        views = batch.views.flatten(0, 1)
        # One pass over the views and the clean images is much faster than two. The model takes its share from here.
        seen, self._read["clean"] = self.encoder(torch.cat([views, self._switched(batch)])).split(len(views))
        outputs, pose = (each.unflatten(0, batch.views.shape[:2]).transpose(0, 1) for each in (seen.content, seen.pose))
        posterior = posterior_from(outputs, self.content, batch.noise.transpose(0, 1))
        with view_plates(batch):
            pyro.sample("content", posterior)
            with poutine.scale(scale=self.settings.pin):
                pyro.sample("pose", Delta(pose, event_dim=1))
            standard = Normal(torch.zeros_like(posterior.loc), 1.0).to_event(1)
            pyro.factor("pull", self.settings.pull * kl_divergence(posterior, standard), has_rsample=True)

    def _switched(self, batch: Batch) -> Tensor:
        """A switch has no latent, so it is taken as part of the clean image: one for each point, or for each view."""
        if not self.policy.switches:
            return batch.condition
        repeated = batch.condition.repeat_interleave(batch.views.shape[1], 0)
        return self.policy.apply(repeated, {name: batch.parameters[name].flatten() for name in self.policy.switches})

    def _orient(self, clean: Encoded, theta: Tensor, pose: Tensor) -> None:
        """The angle's prior is the clean image's own logits, turned by theta. A symmetric shape keeps all its peaks."""
        assert clean.directions is not None
        logits = clean.directions.unflatten(0, (len(theta), -1)).transpose(0, 1)
        pyro.factor(
            "orientation", direction_log_prob(logits, (pose[..., self.angle] - theta[..., self.angle].T).detach())
        )

    def read(self, items: Tensor) -> Encoded:
        return self.encoder(items)

    def encode(self, items: Tensor) -> Tensor:
        return self.read(items).latents

    def draw(self, z: Tensor) -> Tensor:
        return self.decoder(z[:, : self.content]).reshape(-1, *self.shape)

    def decode(self, z: Tensor) -> Tensor:
        # Training's bilinear warp matches the blur that the views have, and clean images do not.
        return self.space.apply_to(self.draw(z), self.warp_of(z), "bilinear" if z.is_mps else "bicubic")

    def decode_as_trained(self, z: Tensor) -> Tensor:
        return self.space.apply_to(self.draw(z), self.warp_of(z))

    def posterior(self, items: Tensor) -> Posterior:
        """The pose is read as a point. Its spread is how far it strays from its parameter, alike for all items."""
        reading = self.read(items)
        strays = torch.where(self.centring > 0, self.prior.scale[self.content :], ANGLE_STRAY).expand(len(items), -1)
        stds = torch.cat([posterior_from(reading.content, self.content).stddev, strays], 1)
        return Posterior(reading.latents, stds, stds.log().sum(1))

    @property
    def angle(self) -> int:
        """The column of `rotate`, counted from the end of the raw latents or of a pose."""
        return self.space.names.index("rotate") - len(self.space.names)

    def difference(self, end: Tensor, start: Tensor) -> Tensor:
        """An angle takes the shorter way round."""
        change = end - start
        if self.space.is_circular:
            change[:, self.angle] = (change[:, self.angle] + 1) % 2 - 1
        return change

    @torch.no_grad()
    def calibrate(self, pairs: Pairs) -> None:
        """Measure the errors of the latents that are read as a point, on views of training items.

        Their uncertainty is the standard deviation whose 90% interval holds 90% of the true values. With latents of
        shape, their noise floor is their error when the same item is only moved or turned.
        """
        policy, summary, rows = pairs.policy, self.summary, self.rows(pairs.data.validated(), "test", SCORED)
        items = pairs.data.items(rows.repeat(max(1, row_budget(self.shape, SCORED) // len(rows))))
        is_point = torch.tensor(list(self.latents.role != CONTENT))
        with seeded(0):
            drawn = policy.draw(len(items))
            clean = policy.apply(items, {name: drawn[name] for name in policy.switches})

            def errors(parameters: dict[str, Tensor]) -> Tensor:
                due = self.prior.location_and_scale(clean, parameters)[0]
                seen = self.embed(policy.apply(items, parameters), raw=True)
                return (self.difference(seen, due) @ self.axes.matrix)[:, self.axes.order].abs().quantile(0.9, 0) / Z_90

            summary.strays = errors(drawn) * is_point
            if self.space.deformations:
                placed = {name: drawn[name] for name in (*PLACE, *policy.switches) if name in drawn}
                retest = errors(placed or drawn | {"elastic": 0 * drawn["elastic"]}) / math.sqrt(2)
                summary.floor = retest.where(is_point, summary.floor)


def _directed(policy: Policy) -> list[str]:
    """The warps that would act differently on an image that had been turned."""
    warps = terms_among(policy.parameters, Warp)
    return [
        term.name
        for term in warps
        if not term.switch and term.name not in ("rotate", "zoom", "crop", "elastic", *SHIFTS)
    ]
