"""The paper's model with a linear f, on the features of a frozen network. `solving.py` fits it."""

import copy
import math
import time
import uuid
from collections.abc import Callable, Collection, Iterator
from functools import cached_property, partial
from typing import Any, cast

import torch
from torch import Tensor, nn
from torch.nn import functional

from ivae_da.data.dataset import Dataset, as_float
from ivae_da.data.pairs import Pairs
from ivae_da.data.preprocessing import Preprocessing
from ivae_da.data.stored import Items
from ivae_da.errors import TrainingStopped, UserError
from ivae_da.files import shown
from ivae_da.identify.pca import PCA
from ivae_da.machine import CPU, choose_device, has_quick_bfloat16
from ivae_da.models.backbones import (
    Pretrained,
    Setup,
    find_weights,
    is_default,
    module_checksum,
    pixel_side,
    pretrained,
    require_weights,
    shrunk,
)
from ivae_da.models.base import Model
from ivae_da.models.cache import Cached
from ivae_da.models.custom import Custom
from ivae_da.models.describing import History, describe_views
from ivae_da.models.heuristics import are_colours, has_top
from ivae_da.models.job import FindKinds, Job
from ivae_da.models.latents import CONTENT, MARGIN, MEASURED, WITHIN, Outcome, RawLatent
from ivae_da.models.measurements import measure, measured_latents
from ivae_da.models.outlines import MASK, outline_for
from ivae_da.settings import DEFAULT_BACKBONE, NONE, OWN_BACKBONE, PIXELS, Choices, FeatureSettings

LATENTS, WITHIN_LATENTS, MOST_LATENTS = 24, 8, 256
THING_LATENTS = 128  # the first few tell only the known things apart, and new ones need more
UPRIGHT, ANY_ANGLE = "hflip=0.5,rotate=10,crop=0.6:1", "hflip=0.5,rotate=180,crop=0.75:1"
PATCH, USUAL_SIZE = 14, 224
# The least and the most patches along a side, and those that a whole set may cost on a CPU. Photographs gain from the
# size that the backbone knows, and cells hardly from more than their own.
SCENE_PATCHES, SPECIMEN_PATCHES = (8, 16, 2_000_000), (5, 8, 65_000)
QUICKER = 2  # times as many with bfloat16
OUTLINED = 100  # images, which show whether the set has clear outlines
LEAST_KEPT = 1 / 3
VALUES_AT_ONCE, PIXELS_AT_ONCE = 1 << 24, 300_000


class Head(nn.Module):
    """All that is fitted. It takes the images apart for a backbone, and turns that one's features into latents.

    Attributes:
        gains: For each channel, by which a dim stain is brightened.
        matrix: To the content, which then gets one length; and `inner` to what varies within a thing.
        noise: The covariance of the raw latents between the views of a held-out item.
    """

    gains: Tensor
    mean: Tensor
    matrix: Tensor
    inner: Tensor
    noise: Tensor

    def __init__(self, settings: FeatureSettings, channels: int) -> None:
        super().__init__()
        self.latents, self.is_pretrained = settings.latents, settings.backbone not in (PIXELS, OWN_BACKBONE)
        self.splits = self.is_pretrained and channels > 1 and not settings.colours
        self.register_buffer("gains", torch.ones(channels, 1, 1))
        for name in ("mean", "matrix", "inner", "noise"):
            self.register_buffer(name, torch.empty(0))

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *rest: Any) -> None:
        """Only the backbone knows how many features there are, and a run opens without it."""
        for name in self._buffers:
            setattr(self, name, torch.empty_like(state[prefix + name]))
        super()._load_from_state_dict(state, prefix, *rest)

    def planes(self, images: Tensor) -> Tensor:
        """Channels that are no colours go through the backbone one by one, as grey images."""
        return (images * self.gains).clamp(0, 1).flatten(0, 1)[:, None] if self.splits else images

    def features(self, images: Tensor, backbone: Callable[[Tensor], Tensor]) -> Tensor:
        found = backbone(self.planes(images)).flatten(1)
        return found.unflatten(0, (-1, len(self.gains))).flatten(1) / len(self.gains) ** 0.5 if self.splits else found

    def forward(self, features: Tensor) -> Tensor:
        centred = features - self.mean
        content = functional.normalize(centred @ self.matrix) * math.sqrt(self.matrix.shape[1])
        return torch.cat([content[:, : self.latents], centred @ self.inner], 1)


class Pixels(nn.Module):
    def __init__(self, side: int) -> None:
        super().__init__()
        self.side = side

    def forward(self, images: Tensor) -> Tensor:
        return shrunk(images, self.side)


class Learned(nn.Module):
    """The content and what varies within a thing, by torch alone and with no cache. Measurements have no gradient."""

    centre: Tensor
    matrix: Tensor

    def __init__(self, model: "Features") -> None:
        super().__init__()
        self.backbone, self.head = copy.deepcopy(model.backbone).cpu(), copy.deepcopy(model.head)
        count = model.settings.latents + model.settings.within
        self.register_buffer("centre", model.axes.centre[:count].clone())
        self.register_buffer("matrix", model.axes.matrix[:count, :count].clone())

    def train(self, mode: bool = True) -> "Learned":
        """The backbone stays frozen."""
        return super().train(False)

    def forward(self, items: Tensor) -> Tensor:
        return (self.head(self.head.features(items, self.backbone)) - self.centre) @ self.matrix


class Features(Model):
    """The run stores the head. The backbone is opened only for an image that the cache has not seen."""

    about = "A features model"
    method = "a linear map of frozen features, under a prior that is conditioned on the clean image"
    always_finds_kinds = True
    counts_all_latents = True
    merges_near_copies = True
    settings: FeatureSettings  # type: ignore[assignment]

    def __init__(
        self, settings: FeatureSettings, preprocessing: Preprocessing, classes: list[str], own: Custom
    ) -> None:
        frozen = None if own.backbone is None else copy.deepcopy(own.backbone).eval().requires_grad_(False)
        if frozen is not None and module_checksum(frozen) != settings.backbone_sha256:
            raise UserError("this backbone has other weights than the one that the run was fitted on; pass that one")
        super().__init__(settings, preprocessing, classes, own._replace(backbone=frozen))
        self.instance = uuid.uuid4().hex  # a module's code may change, so its features are this model's alone

    @classmethod
    def defaults(cls, data: Dataset, chosen: Choices) -> dict[str, Any]:
        if not data.is_images:
            raise UserError("--model features needs images; use --model vae for vectors")
        images, backbone = data.examples(), chosen.get("backbone", DEFAULT_BACKBONE)
        colours = data.shape[0] == 3 and chosen.get("colours", not data.reading.channels and are_colours(images))
        recolouring = "jitter=0.2" if colours else "brightness=0.2,contrast=0.2"
        framing = UPRIGHT if _is_upright(images, colours) else ANY_ANGLE
        policy = f"{framing},{recolouring}" + ",stain=1" * (data.shape[0] > 1)
        is_masked = data.options.masks not in (None, NONE)
        sizes = {PIXELS: pixel_side(data.shape), OWN_BACKBONE: max(data.shape[1:])}
        return {
            "backbone": backbone,
            "backbone_size": sizes.get(backbone, USUAL_SIZE),
            "colours": colours,
            "outline": NONE
            if data.has_lost_sizes
            else MASK
            if is_masked
            else outline_for(data, data.pick("train", OUTLINED)),
            "policy": policy if data.identities is None else NONE,
            "latents": LATENTS if data.identities is None else THING_LATENTS,
            "within": 0 if data.identities is None else WITHIN_LATENTS,
            "axes": "pairs",
        }

    def fetched_defaults(self, data: Dataset, chosen: Choices) -> dict[str, Any]:
        settings = self.settings
        if settings.backbone in (PIXELS, OWN_BACKBONE):
            return {}
        device, weights = choose_device(settings.device), find_weights(settings.backbone)
        require_weights(settings.backbone, settings.backbone_sha256 or weights.sha256)
        size = settings.backbone_size
        if is_default(weights):
            size = _size(data, settings.colours, device)
        elif (network := pretrained(weights, self._sides)).has_fixed_size:
            size = max(network.setup.size)
            if chosen.get("backbone_size", size) != size:
                raise UserError(f"{network.setup.network} sees every image at {size} pixels; drop --backbone-size")
        return {"backbone_size": size, "backbone_sha256": weights.sha256}

    def check(self, data: Dataset, own_views: bool) -> None:
        settings = self.settings
        self.check_data(data)
        self.check_axes()
        if parts := [name for name in self.custom.given if name != "backbone"]:
            raise UserError(f"--model features trains no {parts[0]}; give a frozen module as its backbone")
        if not own_views and data.identities is None and not self.policy.parameters:
            raise UserError("--model features needs pairs; give a --policy other than none, or --same COLUMN")
        if settings.within and data.identities is None:
            raise UserError("--within needs --same COLUMN; drop it")
        if settings.colours and self.shape[0] != 3:
            raise UserError(f"--colours needs three channels, and the images have {self.shape[0]}; drop it")
        if max(settings.latents, settings.within) > MOST_LATENTS or settings.backbone_size > 1024:
            raise UserError(f"the limits are {MOST_LATENTS} latents and a --backbone-size of 1,024")
        if settings.backbone == PIXELS and settings.backbone_size > 2 * pixel_side(self.shape):
            raise UserError(f"--backbone pixels takes a --backbone-size of at most {2 * pixel_side(self.shape)} here")

    def check_architecture(self) -> None:
        """It trains none."""

    def check_axes(self) -> None:
        if self.settings.axes not in ("pairs", "raw"):
            raise UserError(f"--model features has no --axes {self.settings.axes}; use pairs or raw")

    def build(self, data: Dataset | None) -> None:
        self.head = Head(self.settings, self.shape[0])
        if data is not None:
            peaks = data.examples().amax((2, 3)).quantile(0.9, 0).clamp_min(1 / 64)
            self.head.gains = 2 ** (-peaks.log2()).floor()[:, None, None]  # in steps, so other rows find the cache

    @property
    def raw_latents(self) -> list[RawLatent]:
        settings = self.settings
        learned = [RawLatent(CONTENT)] * settings.latents + [RawLatent(WITHIN)] * settings.within
        return learned + measured_latents(self.preprocessing, settings.outline, settings.colours)

    @property
    def unit(self) -> str:
        return "arbitrary"

    @property
    def backbone(self) -> nn.Module:
        settings = self.settings
        if self.custom.backbone is not None:
            return self.custom.backbone
        if settings.backbone == PIXELS:
            return Pixels(settings.backbone_size)
        return self._pretrained()

    @property
    def _sides(self) -> tuple[float, ...]:
        return tuple(side * self.settings.backbone_size / max(self.shape[1:]) for side in self.shape[1:])

    def _pretrained(self) -> Pretrained:
        """Open timm's network, and refuse it if it is no longer set up as it was for the fit."""
        network = pretrained(require_weights(self.settings.backbone, self.settings.backbone_sha256), self._sides)
        for name, fitted in (self.summary.backbone or {}).items():
            if (now := getattr(network.setup, name)) != fitted:
                raise UserError(
                    f"{self.settings.backbone} has the {name} {now}, and this run was fitted with {fitted}; restore "
                    "its name and its config.json, or train again"
                )
        return network

    @property
    def setup(self) -> Setup:
        """How timm's network is used. Once the run has stored that, the network need not be opened to say it."""
        self.summary.backbone = self.summary.backbone or self._pretrained().setup._asdict()
        return Setup(**self.summary.backbone)

    @cached_property
    def device(self) -> torch.device:
        """Of the backbone. The run may come from another machine."""
        return choose_device("cpu" if self.settings.device == "cpu" else "auto")

    @property
    def in_bfloat16(self) -> bool:
        amp = self.settings.amp
        return self.head.is_pretrained and has_quick_bfloat16(self.device) if amp is None else amp

    @torch.no_grad()
    def _through_backbone(self, planes: Tensor) -> Tensor:
        backbone = self.backbone.to(self.device)
        step = max(1, PIXELS_AT_ONCE // self.settings.backbone_size**2) if self.device == CPU else len(planes)
        with torch.autocast(self.device.type, torch.bfloat16, self.in_bfloat16):
            found = [backbone(each.to(self.device)) for each in planes.split(step)]
        if not all(isinstance(each, Tensor) and each.ndim > 1 and each.isfinite().all() for each in found):
            raise UserError("the backbone must map a batch of images to a tensor with a row of finite numbers for each")
        return torch.cat(found).flatten(1).float().cpu()

    @property
    def cached_backbone(self) -> Cached | None:
        """None for the pixels, which cost nothing."""
        if self.custom.backbone is not None:
            return Cached(self._through_backbone, self.instance, lasting=False)
        if not self.head.is_pretrained:
            return None
        return Cached(self._through_backbone, f"{self.settings.backbone_sha256} {self.setup} {self.in_bfloat16}")

    @property
    def measurements(self) -> Cached:
        return _measuring(self.settings.outline, self.preprocessing.reading.scale)

    def measured(self, data: Dataset, rows: Tensor, outline: str) -> Tensor:
        """Measure these rows in the pixels of their own files, and with none of their levels clipped."""
        measuring = _measuring(outline, data.reading.scale)
        return self.in_chunks(lambda chunk: measuring(data.unclipped_items(chunk)), rows)

    def latents_of(self, data: Dataset, split: str = "all", raw: bool = False) -> Tensor:
        z = super().latents_of(data, split, raw)
        reading = self.preprocessing.reading
        has_lost_sizes = data.options.stretch and reading.mixed_sizes  # so the run measures in its frame's pixels
        if data.unclipped is not None or (data.reading.scale != reading.scale and not has_lost_sizes):
            z[:, self.raw_columns(MEASURED)] = self.measured(data, data.rows(split), self.settings.outline)
        return z

    def features(self, items: Tensor) -> Tensor:
        return self.head.features(items, self.cached_backbone or self.backbone)

    def content_lengths(self, items: Items) -> Tensor:
        def lengths(chunk: Tensor) -> Tensor:
            return ((self.features(self.prepare(chunk)) - self.head.mean) @ self.head.matrix).norm(dim=1)

        return self.in_chunks(lengths, items)

    def encode(self, items: Tensor) -> Tensor:
        return torch.cat([self.head(self.features(items)), self.measurements(items)], 1)

    @property
    def chunk(self) -> int:
        return max(1, min(128, VALUES_AT_ONCE // math.prod(self.shape)))

    def noise_floor(self, items: Tensor, matrix: Tensor) -> Tensor:
        """Views are made harsh on purpose. So a latent counts if its views keep a third of its variance or more."""
        return self.uncertainty(items, matrix)[0] / math.sqrt(1 - LEAST_KEPT) / MARGIN

    def uncertainty(self, items: Tensor, matrix: Tensor) -> Tensor:
        return (self.head.noise @ matrix * matrix).sum(0).clamp_min(0).sqrt().expand(len(items), -1)

    @classmethod
    def image_size(cls, shape: tuple[int, ...], chosen: Choices) -> None:
        """It draws nothing, so it takes images of any size."""

    def fit(self, job: Job) -> None:
        """Solve the closed form. It has no checkpoint, since the cache keeps all that takes time."""
        from ivae_da.models.solving import Solver

        began, pairs, self.device = time.monotonic(), job.pairs, job.choose_device()
        solver = Solver(self.initialise(pairs.data), pairs)
        # A faulty part fails here, before a folder is made.
        self.features(pairs.draw(pairs.data.train[:2], 1, as_float).condition)
        job.begin(self.device, self.in_bfloat16)
        try:
            solver.share_pass(job.group, job.quiet)
        except KeyboardInterrupt:
            going_on = f"; go on with {job.resume_command}" if job.resume_command else ""
            raise TrainingStopped(f"stopped, and the features so far are kept{going_on}", 130) from None
        solver.fit()
        cast(Outcome, self.summary.outcome).seconds = time.monotonic() - began

    def refit(self, trained: Model, pairs: Pairs, steps: int | None, find_kinds: FindKinds) -> None:
        """Solve the closed form again, since it gives the axes too."""
        from ivae_da.models.solving import Solver

        Solver(self.initialise(pairs.data), pairs).fit()

    def announce(self, data: Dataset, chosen: Collection[str]) -> list[str]:
        settings = self.settings
        return [f"backbone: {settings.backbone}, at {settings.backbone_size} pixels", f"policy: {settings.policy}"]

    def as_encoder(self) -> nn.Module:
        return Learned(self)

    def describe(self, history: History) -> Iterator[str]:
        config, same, measured = self.settings, history.same, (self.latents.role == MEASURED).sum()
        yield f"The model was {self.method} (Khemakhem et al., 2020)."
        yield _features(config, self.summary.backbone)
        yield describe_views(self.policy)
        yield (
            f"The {config.latents} latents of content solved the generalised eigenproblem of the covariance between items "  # noqa: E501
            f"against that within pairs{'' if same else ', with nearest neighbours as further pairs'}."
        )
        yield f"Differences between the means of each {config.ignore} were dropped too." * bool(config.ignore)
        if config.axes == "pairs":
            turn = "rigidly" if same else "obliquely"
            yield f"Axes whose eigenvalues did not stand apart were rotated {turn}, by their skewness."
        yield f"A further {config.within} latents held what varied within a thing." * bool(config.within)
        shapes = ", and of size and outline with scikit-image (van der Walt et al., 2014)" * (config.outline != NONE)
        yield f"We added {measured} plain measurements, of brightness{shapes}."

    def how_fitted(self, source: str, history: History) -> str:
        if self.settings.backbone == PIXELS:
            return f"fitted to {source}"
        return f"fitted to {source}, through a pretrained network"

    @property
    def ignored(self) -> str | None:
        return self.settings.ignore

    def control(self, pairs: Pairs, steps: int) -> "Features":
        """The control: the same backbone and measurements, with principal components for the latents."""
        data = pairs.data
        control, rows = copy.deepcopy(self), self.rows(data, "train", 2000)
        pca = PCA.fit(
            self.in_chunks(lambda chunk: self.features(self.prepare(chunk)), data.subset(rows)), MOST_LATENTS, 2
        )
        directions = functional.pad(pca.directions, (0, MOST_LATENTS - pca.directions.shape[1]))
        control.head.mean, control.head.matrix = pca.mean, directions[:, : self.head.matrix.shape[1]]
        control.axes.matrix.copy_(torch.eye(len(control.axes.matrix)))
        return control


def _features(config: FeatureSettings, setup: dict[str, Any] | None) -> str:
    """Say what the backbone gave, and at which size. A run without a `setup` knows only the size that was asked."""
    if source := {PIXELS: "the pixels", OWN_BACKBONE: "those of our own network"}.get(config.backbone):
        return f"The features were {source}, taken at {config.backbone_size} pixels."
    network = setup["network"] if setup else shown(config.backbone)
    network = f"DINOv2 (Oquab et al., 2024; {network})" if "dinov2" in network else f"the network {network}"
    source = (
        f"{network}, run in timm (Wightman, 2019; weights {shown(config.backbone)}; SHA-256 {config.backbone_sha256})"
    )
    if setup is None:
        return f"The features were those of {source}, with --backbone-size {config.backbone_size}."
    height, width = setup["size"]
    size = height if height == width else f"{height} x {width}"
    return f"The features were {setup['features']} of {source}, taken at {size} pixels."


def _measuring(outline: str, scale: float | None) -> Cached:
    return Cached(partial(measure, outline=outline, scale=scale or 1.0), f"measurements 3 {outline} {scale or 1.0}")


def _is_upright(images: Tensor, colours: bool) -> bool:
    return (colours or images.shape[1] == 1) and has_top(images)


def _size(data: Dataset, colours: bool, device: torch.device) -> int:
    least, most, budget = SCENE_PATCHES if _is_upright(data.examples(), colours) else SPECIMEN_PATCHES
    planes = 1 if colours else data.shape[0]
    afforded = math.isqrt(budget * (QUICKER if has_quick_bfloat16(device) else 1) // (len(data) * planes))
    own = math.ceil(max(data.shape[1:]) / PATCH)
    return PATCH * (min(most, max(least, own, afforded)) if device == CPU else most)
