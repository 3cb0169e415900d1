"""The equivariant VAE: what the policy changes becomes a latent, and the other latents do not change with it."""

from typing import Any, ClassVar

import pyro
import torch
from pyro import poutine
from pyro.distributions import Delta, Laplace, Normal
from torch import Tensor, nn
from torch.distributions import kl_divergence

from ivae_da.augment import Policy
from ivae_da.augment.pose import SHIFTS, Pose
from ivae_da.augment.table import terms_among
from ivae_da.augment.term import Warp
from ivae_da.data import Dataset
from ivae_da.errors import UserError
from ivae_da.models.base import Batch
from ivae_da.models.builder import Builder
from ivae_da.models.elbo import PyroModel, view_plates
from ivae_da.models.networks.layers import Network
from ivae_da.models.networks.pose import Compass, PosedEncoder, Reading, Standardise, direction_log_prob, pose_network
from ivae_da.models.noise import Noise
from ivae_da.models.posterior import Posterior, posterior_from
from ivae_da.models.priors.posed import PosedPrior
from ivae_da.models.recipes import data_defaults
from ivae_da.models.vae import autoencoder
from ivae_da.settings.choices import Choices
from ivae_da.settings.models import EquivariantSettings

POSE_WEIGHT = 3.0
CENTRING = 10.0
MAX_PARTIAL_TURN = 180.0
ANGLE_STRAY = 0.02  # half turns


class EquivariantVAE(PyroModel):
    """a = T_p(g(c)) + noise, where g draws a canonical picture and T is the policy's own warp.

    The raw latents are the free ones c, then the pinned ones p.

    Arguments:
        pull: The weight of a second divergence, of c from a standard normal, which prunes and orders c.
    """

    prior: PosedPrior
    is_on_line: Tensor  # whether a coordinate has a Laplace prior, as an angle on the circle has not
    centring: Tensor
    term_names: ClassVar = {"a": "reconstruction", "content": "divergence"}

    def __init__(
        self,
        encoder: PosedEncoder,
        decoder: nn.Module,
        noise: Noise,
        policy: Policy,
        shape: tuple[int, ...],
        latents: int,
        pull: float,
    ) -> None:
        super().__init__()
        self.encoder, self.decoder, self.noise, self.space = encoder, decoder, noise, encoder.space
        self.prior = PosedPrior(latents, self.space, encoder.forward)
        self.policy, self.shape, self.pull, self.pinned = policy, shape, pull, self.space.names
        self.latents = self.code = latents
        self._read: dict[str, Reading] = {}
        self.noise_shape = (self.content,)
        on_line = [name != "rotate" or not self.space.is_circular for name in self.pinned]
        self.register_buffer("is_on_line", torch.tensor([False] * self.space.deformations + on_line), persistent=False)
        self.register_buffer(
            "centring", CENTRING * torch.tensor([True] * self.space.deformations + on_line), persistent=False
        )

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
            with poutine.scale(scale=POSE_WEIGHT):
                pose = pyro.sample("pose", Laplace(loc[..., count:], scale[count:]).mask(self.is_on_line).to_event(1))
            if clean.directions is not None:
                self._orient(clean, theta, pose)
            pictures = self.posed(
                self.draw(torch.cat([content, pose], 2).flatten(0, 1)), pose, loc[..., count:], clean, batch
            )
            pyro.sample("a", self.noise(pictures.view(views, points, -1)), obs=batch.views.transpose(0, 1).flatten(2))
        # Without this, the canonical pictures could all drift into some pose, and every p with them.
        pyro.factor("centring", -points * views * (self.centring * clean.pose.mean(0).square()).sum())

    def posed(self, pictures: Tensor, pose: Tensor, due: Tensor, clean: Reading, batch: Batch) -> Tensor:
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
            with poutine.scale(scale=POSE_WEIGHT):
                pyro.sample("pose", Delta(pose, event_dim=1))
            standard = Normal(torch.zeros_like(posterior.loc), 1.0).to_event(1)
            pyro.factor("pull", self.pull * kl_divergence(posterior, standard), has_rsample=True)

    def _switched(self, batch: Batch) -> Tensor:
        """A switch has no latent, so it is taken as part of the clean image: one for each point, or for each view."""
        if not self.policy.switches:
            return batch.condition
        repeated = batch.condition.repeat_interleave(batch.views.shape[1], 0)
        return self.policy.apply(repeated, {name: batch.parameters[name].flatten() for name in self.policy.switches})

    def _orient(self, clean: Reading, theta: Tensor, pose: Tensor) -> None:
        """The angle's prior is the clean image's own logits, turned by theta. A symmetric shape keeps all its peaks."""
        assert clean.directions is not None
        angle = self.pinned.index("rotate") - len(self.pinned)
        logits = clean.directions.unflatten(0, (len(theta), -1)).transpose(0, 1)
        pyro.factor("orientation", direction_log_prob(logits, (pose[..., angle] - theta[..., angle].T).detach()))

    def encode(self, items: Tensor) -> Tensor:
        return self.encoder(items).latents

    def draw(self, z: Tensor) -> Tensor:
        return self.decoder(z[:, : self.content]).reshape(-1, *self.shape)

    def decode(self, z: Tensor) -> Tensor:
        # Training's bilinear warp matches the blur that the views have, and clean images do not.
        return self.space.apply_to(self.draw(z), z[:, self.content :], "bilinear" if z.is_mps else "bicubic")

    def decode_as_trained(self, z: Tensor) -> Tensor:
        return self.space.apply_to(self.draw(z), z[:, self.content :])

    def posterior(self, items: Tensor) -> Posterior:
        """The pose is read as a point. Its spread is how far it strays from its parameter, alike for all items."""
        reading = self.encoder(items)
        strays = torch.where(self.centring > 0, self.prior.scale[self.content :], ANGLE_STRAY).expand(len(items), -1)
        stds = torch.cat([posterior_from(reading.content, self.content).stddev, strays], 1)
        return Posterior(reading.latents, stds, stds.log().sum(1))


class EquivariantBuilder(Builder[EquivariantSettings]):
    kind: ClassVar[type[EquivariantVAE]] = EquivariantVAE

    @classmethod
    def defaults(cls, data: Dataset, chosen: Choices) -> dict[str, Any]:
        if not data.is_images:
            raise UserError("a model with a pose needs images; for vectors use --model vae")
        low, high = Policy(chosen.get("policy", "affine")).reach("rotate")
        own = {"policy": "affine", "axes": "common", "axes_blur": 2 / 28, "pull": 0.15}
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

    @property
    def condition(self) -> str:
        return "data"

    @property
    def warps(self) -> bool:
        return True

    @property
    def space(self) -> Pose:
        return Pose(self.policy, self.shape, self.settings.compass)

    @property
    def pose_width(self) -> int:
        return max(1, self.settings.width // 2)

    @property
    def network_latents(self) -> int:
        return self.settings.latents - len(self.space.names) - self.space.deformations

    def model(self, data: Dataset | None) -> EquivariantVAE:
        settings, space = self.settings, self.space
        content, decoder, noise = autoencoder(self, self.networks(data))
        standardise = Standardise(None if data is None else data.items(data.pick("train", 256)), self.shape[0])

        def reader(outputs: int) -> Network:
            return Network(pose_network(standardise, self.shape, self.pose_width, outputs), settings.amp)

        later = space.deformations if space.is_circular else 0
        pose = reader(space.deformations - later + len(space.names))
        compass = Compass(standardise, self.shape, space.padding) if space.is_circular else None
        encoder = PosedEncoder(space, pose, compass, reader(later) if later else None, content)
        return self.kind(encoder, decoder, noise, self.policy, self.shape, settings.latents, settings.pull)


def _directed(policy: Policy) -> list[str]:
    """The warps that would act differently on an image that had been turned."""
    warps = terms_among(policy.parameters, Warp)
    return [
        term.name
        for term in warps
        if not term.switch and term.name not in ("rotate", "zoom", "crop", "elastic", *SHIFTS)
    ]
