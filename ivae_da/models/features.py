"""The features model: the paper's model with a linear f, on the features of a frozen network.

Its parts are in files of their own, none of which imports this one:

- `backbones.py` turns images into features, and `cache.py` keeps them.
- `head.py` maps features to latents.
- `feature_samples.py` chooses the items and views to fit, and `solving.py` fits the head to them in closed form.
- `measurements.py` adds plain measurements, inside the outlines of `outlines.py`.
- `feature_defaults.py` suits the policy and the backbone's size to the images.
"""

import copy
import math
import time
import uuid
from collections.abc import Collection, Iterator
from functools import cached_property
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
from ivae_da.identify.agreement import correlations, explained
from ivae_da.identify.factors import STRONG, FactorMatch
from ivae_da.identify.pca import PCA
from ivae_da.machine import CPU, choose_device, has_quick_bfloat16
from ivae_da.models.backbones import (
    Pixels,
    Pretrained,
    Setup,
    find_weights,
    is_default,
    module_checksum,
    pixel_side,
    pretrained,
    require_weights,
)
from ivae_da.models.base import Model
from ivae_da.models.cache import Cached
from ivae_da.models.custom import Custom
from ivae_da.models.describing import OUTLINE_WORDS, History, describe_views
from ivae_da.models.feature_defaults import affordable_size, channel_gains, default_policy
from ivae_da.models.feature_samples import Sample, Sampler
from ivae_da.models.head import FeatureEncoder, Head
from ivae_da.models.heuristics import are_colours
from ivae_da.models.job import FindKinds, Job
from ivae_da.models.latents import CONTENT, MEASURED, NOISE_MARGIN, WITHIN, Outcome, RawLatent, Verdict, indices_where
from ivae_da.models.measurements import cached_measure, measured_latents
from ivae_da.models.outlines import MASK, outline_for
from ivae_da.models.solving import Solver
from ivae_da.models.summary import summarise
from ivae_da.settings import CUSTOM_BACKBONE, DEFAULT_BACKBONE, NONE, PIXELS, Choices, FeatureSettings

# The defaults.
LATENTS = 24
IDENTITY_LATENTS = 128  # with --same: the first few tell only the known identities apart, and new ones need more
WITHIN_LATENTS = 8
USUAL_BACKBONE_SIZE = 224  # pixels
OUTLINED_IMAGES = 100  # images are outlined to see whether a set has clear outlines

# The limits.
MOST_LATENTS = 256
LARGEST_BACKBONE_SIZE = 1024
LARGEST_CHUNK = 128  # images that are encoded at once
VALUES_AT_ONCE = 1 << 24  # of the images in one chunk
CPU_PIXELS_AT_ONCE = 300_000  # of the resized images in one call of the backbone

LEAST_KEPT_VARIANCE = 1 / 3  # a latent is informative if the views of an item share this much of its variance
MOST_COMPONENT_SHARE = 0.9  # of the squared distances between items, which the backbone's own components may have
CONTROL_ROWS = 2000  # items to which the control's principal components are fitted
INTERRUPTED = 130  # the exit code after Ctrl-C


class Features(Model):
    """A linear map of a frozen backbone's features, fitted in closed form, followed by plain measurements.

    A run stores only the head. The backbone is opened only for an image that the cache has not seen.

    Attributes:
        cache_name: Under which the features of a custom backbone are cached. A module's code may change while its
            weights stay the same, so no other model shares this name.
    """

    about = "A features model"
    method = "a linear map of frozen features, under a prior that is conditioned on the clean image"
    always_finds_kinds = True
    counts_all_latents = True
    merges_near_copies = True
    axes_methods: tuple[str, ...] = ("pairs", "raw")
    takes_custom_loss = False
    settings: FeatureSettings  # type: ignore[assignment]

    def __init__(
        self, settings: FeatureSettings, preprocessing: Preprocessing, classes: list[str], custom: Custom
    ) -> None:
        if custom.backbone is not None:
            frozen = copy.deepcopy(custom.backbone).eval().requires_grad_(False)
            if module_checksum(frozen) != settings.backbone_sha256:
                raise UserError(
                    "this backbone has other weights than the one that the run was fitted on; pass that one"
                )
            custom = custom._replace(backbone=frozen)
        super().__init__(settings, preprocessing, classes, custom)
        self.cache_name = uuid.uuid4().hex

    # Its settings.

    @classmethod
    def defaults(cls, data: Dataset, chosen: Choices) -> dict[str, Any]:
        if not data.is_images:
            raise UserError("--model features needs images; use --model vae for vectors")
        images = data.examples()
        colours = False
        if data.shape[0] == 3:  # channels that came with names are stains, and the images decide for the others
            colours = chosen.get("colours", not data.reading.channels and are_colours(images))
        backbone = chosen.get("backbone", DEFAULT_BACKBONE)
        sizes = {PIXELS: pixel_side(data.shape), CUSTOM_BACKBONE: max(data.shape[1:])}
        values = {
            "backbone": backbone,
            "backbone_size": sizes.get(backbone, USUAL_BACKBONE_SIZE),
            "colours": colours,
            "outline": _default_outline(data),
            "axes": "pairs",
        }
        if data.identities is None:
            return values | {"policy": default_policy(images, colours), "latents": LATENTS, "within": 0}
        return values | {"policy": NONE, "latents": IDENTITY_LATENTS, "within": WITHIN_LATENTS}

    def fetched_defaults(self, data: Dataset, chosen: Choices) -> dict[str, Any]:
        """Find a pretrained backbone's weights, and return their checksum and the size that suits that network."""
        settings = self.settings
        if not self.is_pretrained:
            return {}
        device = choose_device(settings.device)
        weights = find_weights(settings.backbone)
        if settings.backbone_sha256:
            require_weights(settings.backbone, settings.backbone_sha256)
        size = settings.backbone_size
        if is_default(weights):
            size = affordable_size(data, settings.colours, device)
        else:
            network = pretrained(weights, self._resized_sides)
            if network.has_fixed_size:
                size = max(network.setup.size)
                if chosen.get("backbone_size", size) != size:
                    raise UserError(f"{network.setup.network} sees every image at {size} pixels; drop --backbone-size")
        return {"backbone_size": size, "backbone_sha256": weights.sha256}

    def check(self, data: Dataset, custom_views: bool) -> None:
        settings = self.settings
        if settings.backbone == CUSTOM_BACKBONE and self.custom.backbone is None:
            raise UserError("--model features takes a backbone of your own only as a module in Python")
        self.check_data(data)
        self.check_axes()
        trained_parts = [name for name in self.custom.given if name != "backbone"]
        if trained_parts:
            raise UserError(f"--model features trains no {trained_parts[0]}; give a frozen module as its backbone")
        if not custom_views and data.identities is None and not self.policy.parameters:
            raise UserError("--model features needs pairs; give a --policy other than none, or --same COLUMN")
        if settings.within and data.identities is None:
            raise UserError("--within needs --same COLUMN; drop it")
        if settings.colours and self.shape[0] != 3:
            raise UserError(f"--colours needs three channels, and the images have {self.shape[0]}; drop it")
        if max(settings.latents, settings.within) > MOST_LATENTS or settings.backbone_size > LARGEST_BACKBONE_SIZE:
            raise UserError(f"the limits are {MOST_LATENTS} latents and a --backbone-size of {LARGEST_BACKBONE_SIZE:,}")
        largest_for_pixels = 2 * pixel_side(self.shape)
        if settings.backbone == PIXELS and settings.backbone_size > largest_for_pixels:
            raise UserError(f"--backbone pixels takes a --backbone-size of at most {largest_for_pixels} here")

    def check_architecture(self) -> None:
        """Accept anything, since this model trains no network."""

    def check_axes(self) -> None:
        if self.settings.axes not in self.axes_methods:
            usable = " or ".join(self.axes_methods)
            raise UserError(f"--model features has no --axes {self.settings.axes}; use {usable}")

    @classmethod
    def image_size(cls, shape: tuple[int, ...], chosen: Choices) -> None:
        """Leave images at any size, since this model draws none."""

    # Its backbone.

    @property
    def is_pretrained(self) -> bool:
        """Whether the backbone is one of timm's, and not the pixels or a custom module."""
        return self.settings.backbone not in (PIXELS, CUSTOM_BACKBONE)

    @property
    def backbone(self) -> nn.Module:
        """The frozen map from images to features. Asking for a pretrained one opens its weights."""
        if self.custom.backbone is not None:
            return self.custom.backbone
        if self.settings.backbone == PIXELS:
            return Pixels(self.settings.backbone_size)
        return self._open_pretrained()

    @property
    def cached_backbone(self) -> Cached | None:
        """The backbone behind its cache; None for the pixels, which cost nothing to compute."""
        if self.custom.backbone is not None:
            return Cached(self._through_backbone, self.cache_name, lasting=False)
        if not self.is_pretrained:
            return None
        return Cached(self._through_backbone, f"{self.settings.backbone_sha256} {self.setup} {self.in_bfloat16}")

    @property
    def setup(self) -> Setup:
        """How the pretrained backbone is used. The summary keeps it, so that the network is opened for it only once."""
        if not self.summary.backbone:
            self.summary.backbone = self._open_pretrained().setup._asdict()
        return Setup(**self.summary.backbone)

    @cached_property
    def device(self) -> torch.device:
        """Where the backbone runs. A run may come from another machine, so only a stored "cpu" is binding."""
        return choose_device("cpu" if self.settings.device == "cpu" else "auto")

    @property
    def in_bfloat16(self) -> bool:
        """Whether the backbone runs in bfloat16. By default a pretrained one does, where that is quick."""
        if self.settings.amp is not None:
            return self.settings.amp
        return self.is_pretrained and has_quick_bfloat16(self.device)

    @property
    def _resized_sides(self) -> tuple[float, ...]:
        """The images' height and width once their longer side is `--backbone-size`."""
        sides = self.shape[1:]
        return tuple(side * self.settings.backbone_size / max(sides) for side in sides)

    def _open_pretrained(self) -> Pretrained:
        """Open timm's network, and refuse it if it is no longer set up as it was for the fit."""
        weights = require_weights(self.settings.backbone, self.settings.backbone_sha256)
        network = pretrained(weights, self._resized_sides)
        for name, fitted in (self.summary.backbone or {}).items():
            now = getattr(network.setup, name)
            if now != fitted:
                raise UserError(
                    f"{self.settings.backbone} has the {name} {now}, and this run was fitted with {fitted}; restore "
                    "its name and its config.json, or train again"
                )
        return network

    @torch.no_grad()
    def _through_backbone(self, images: Tensor) -> Tensor:
        """Run the backbone on its device and in its precision, and return float features (N, D) on the CPU."""
        backbone = self.backbone.to(self.device)
        batch_size = len(images)
        if self.device == CPU:
            batch_size = max(1, CPU_PIXELS_AT_ONCE // self.settings.backbone_size**2)
        with torch.autocast(self.device.type, torch.bfloat16, self.in_bfloat16):
            outputs = [backbone(batch.to(self.device)) for batch in images.split(batch_size)]
        if not all(isinstance(output, Tensor) and output.ndim > 1 and output.isfinite().all() for output in outputs):
            raise UserError("the backbone must map a batch of images to a tensor with a row of finite numbers for each")
        return torch.cat(outputs).flatten(1).float().cpu()

    # Its latents.

    def build(self, data: Dataset | None) -> None:
        channels = self.shape[0]
        splits_channels = self.is_pretrained and channels > 1 and not self.settings.colours
        self.head = Head(channels, self.settings.latents, splits_channels)
        if data is not None:
            self.head.gains = channel_gains(data.examples())

    @property
    def raw_latents(self) -> list[RawLatent]:
        settings = self.settings
        learned = [RawLatent(CONTENT)] * settings.latents + [RawLatent(WITHIN)] * settings.within
        return learned + measured_latents(self.preprocessing, settings.outline, settings.colours)

    @property
    def unit(self) -> str:
        return "arbitrary"

    @property
    def ignored(self) -> str | None:
        return self.settings.ignore

    @property
    def chunk(self) -> int:
        return max(1, min(LARGEST_CHUNK, VALUES_AT_ONCE // math.prod(self.shape)))

    def encode(self, items: Tensor) -> Tensor:
        """Map images (N, C, H, W) to their raw latents: first the learned ones, and then the measurements."""
        return torch.cat([self.head(self.features(items)), self.measurements(items)], 1)

    def features(self, items: Tensor) -> Tensor:
        """Return the backbone's features (N, D) of images (N, C, H, W), from the cache where it has them."""
        cached = self.cached_backbone
        return self.head.features(items, self.backbone if cached is None else cached)

    @property
    def measurements(self) -> Cached:
        """The cached map from images (N, C, H, W), read as the training items were, to their measurements."""
        return cached_measure(self.settings.outline, self.preprocessing.reading.scale)

    def measured(self, data: Dataset, rows: Tensor, outline: str) -> Tensor:
        """Measure these rows (N,) in the pixels of their own files, and with none of their levels clipped."""
        measure = cached_measure(outline, data.reading.scale)
        return self.in_chunks(lambda chunk: measure(data.unclipped_items(chunk)), rows)

    def latents_of(self, data: Dataset, split: str = "all", raw: bool = False) -> Tensor:
        """Encode a split, and measure it again if reading it clipped it or gave it another scale than the run's."""
        z = super().latents_of(data, split, raw)
        fitted = self.preprocessing.reading
        has_lost_sizes = data.options.stretch and fitted.mixed_sizes  # so the run measures in its frame's pixels
        has_another_scale = data.reading.scale != fitted.scale and not has_lost_sizes
        if data.unclipped is not None or has_another_scale:
            z[:, self.raw_columns(MEASURED)] = self.measured(data, data.rows(split), self.settings.outline)
        return z

    def content_lengths(self, items: Items) -> Tensor:
        return self.in_chunks(lambda chunk: self.head.content_lengths(self.features(self.prepare(chunk))), items)

    def further_coordinates(self, items: Items) -> Tensor:
        """Return the backbone's own principal components (N, m), where `_keep_components` found that they count."""
        components, length = self.summary.components, self.summary.component_length
        if components is None or length is None:
            return super().further_coordinates(items)
        scores = self.in_chunks(lambda chunk: (self.features(self.prepare(chunk)) - self.head.mean) @ components, items)
        return length * functional.normalize(scores)

    def uncertainty(self, items: Tensor, matrix: Tensor) -> Tensor:
        """Return each latent's standard deviation between views (N, n), which is the same for every item."""
        variances = (self.head.noise @ matrix * matrix).sum(0)  # the diagonal of matrix.T @ noise @ matrix
        return variances.clamp_min(0).sqrt().expand(len(items), -1)

    def noise_floor(self, items: Tensor, matrix: Tensor) -> Tensor:
        """Return the floor (n,) at which a latent is informative if views keep `LEAST_KEPT_VARIANCE` of its variance.

        This model's views are harsh on purpose, so the usual `NOISE_MARGIN` over their noise would ask too much.
        """
        return self.uncertainty(items, matrix)[0] / math.sqrt(1 - LEAST_KEPT_VARIANCE) / NOISE_MARGIN

    def as_encoder(self) -> nn.Module:
        """Return a differentiable copy of the map to the learned latents. It leaves out the measurements."""
        learned = self.settings.latents + self.settings.within
        return FeatureEncoder(
            copy.deepcopy(self.backbone).cpu(),
            copy.deepcopy(self.head),
            self.axes.centre[:learned].clone(),
            self.axes.matrix[:learned, :learned].clone(),
        )

    # Its fit.

    def fit(self, job: Job) -> None:
        """Pass the images through the backbone, and solve the closed form.

        There is no checkpoint, since the cache keeps all that takes time.
        """
        began = time.monotonic()
        pairs = job.pairs
        self.device = job.choose_device()
        solver, sampler = self._prepare_fit(pairs)
        # A faulty custom backbone or augment fails here, before a folder is made.
        self.features(pairs.draw(pairs.data.train[:2], 1, as_float).condition)
        job.begin(self.device, self.in_bfloat16)
        try:
            self.cache_name = job.group.gathered(self.cache_name)[0]  # so that the processes can exchange features
            sampler.fill_caches(self.head, self.cached_backbone, self.measurements, job.group, job.quiet)
        except KeyboardInterrupt:
            going_on = f"; go on with {job.resume_command}" if job.resume_command else ""
            raise TrainingStopped(f"stopped, and the features so far are kept{going_on}", INTERRUPTED) from None
        self._solve(solver, sampler)
        cast(Outcome, self.summary.outcome).seconds = time.monotonic() - began

    def refit(self, trained: Model, pairs: Pairs, steps: int | None, find_kinds: FindKinds) -> None:
        """Solve the closed form again, since it gives the axes too."""
        solver, sampler = self._prepare_fit(pairs)
        self._solve(solver, sampler)

    def _prepare_fit(self, pairs: Pairs) -> tuple[Solver, Sampler]:
        """Initialise the model, read the columns of `--ignore`, and choose the items to fit."""
        self.initialise(pairs.data)
        return Solver(self.settings, pairs.data, self.policy, self.head), Sampler(pairs, self.settings, self.chunk)

    @torch.no_grad()
    def _solve(self, solver: Solver, sampler: Sampler) -> None:
        """Give the model its head and its axes, and a summary that says how far each latent can be trusted."""
        data = sampler.data
        train, test = sampler.samples(self.features)
        solution = solver.solve(train)

        learned, all_latents = len(solution.axes), len(self.axes.order)
        self.head = solution.head
        self.head.noise = torch.zeros(all_latents, all_latents)  # the measurements have none
        self.head.noise[:learned, :learned] = solver.noise(solution.head, test)
        self.axes.matrix[:learned, :learned] = solution.axes
        summarise(self, data)
        self._keep_components(train, data)

        z = solution(train.features)
        measured = self.in_chunks(lambda chunk: self.measurements(self.prepare(chunk)), data.subset(train.rows))
        table = self.latents
        names = table.name[indices_where(table.role == MEASURED)].tolist()
        repetitions = solver.repetitions(solution, train, test)
        shares = explained(z, measured).tolist()
        self.summary.verdicts = [
            Verdict(is_apart, repetition.correlation, repetition.partners, share)
            for is_apart, repetition, share in zip(solution.is_apart.tolist(), repetitions, shares)
        ]
        self.summary.factors = _followed_measurements(z, measured, names)
        self.summary.outcome = Outcome(error=None, pca_error=None, count=self.settings.latents, items=len(train.rows))

    def _keep_components(self, train: Sample, data: Dataset) -> None:
        """Keep the backbone's principal components, if they differ more between items than between an item's views.

        The content gives all its directions much the same weight, and so hides how far apart a pretrained network puts
        different sorts of photograph. In cells, the same components mostly follow the angle and the stain. They would
        also bring back what `--same` and `--ignore` take out.
        """
        if not self.is_pretrained or self.settings.ignore or data.identities is not None or not len(train.changes):
            return
        is_last = self._open_pretrained().is_last_output(train.features.shape[1])
        pca = PCA.fit(train.features * is_last, LATENTS, passes=2)
        of_views = (train.changes @ pca.directions).square().mean(0).sum() / pca.stds.square().sum().clamp_min(1e-20)
        share = (1 - 2 * of_views).clamp(max=MOST_COMPONENT_SHARE)  # of the squared distances between items
        if share > 0:
            self.summary.components = pca.directions
            self.summary.component_length = (self.head.matrix.shape[1] * share / (1 - share)).sqrt()

    def control(self, pairs: Pairs, steps: int) -> "Features":
        """Return a model with the same backbone and measurements, whose content is principal components."""
        control = copy.deepcopy(self)
        items = pairs.data.subset(self.rows(pairs.data, "train", CONTROL_ROWS))
        features = self.in_chunks(lambda chunk: self.features(self.prepare(chunk)), items)
        pca = PCA.fit(features, MOST_LATENTS, passes=2)
        directions = functional.pad(pca.directions, (0, MOST_LATENTS - pca.directions.shape[1]))
        control.head.mean = pca.mean
        control.head.matrix = directions[:, : self.head.matrix.shape[1]]
        control.axes.matrix.copy_(torch.eye(len(control.axes.matrix)))
        return control

    # What it says of itself.

    def announce(self, data: Dataset, chosen: Collection[str]) -> list[str]:
        settings = self.settings
        return [f"backbone: {settings.backbone}, at {settings.backbone_size} pixels", f"policy: {settings.policy}"]

    def describe(self, history: History) -> Iterator[str]:
        settings = self.settings
        yield f"The model was {self.method} (Khemakhem et al., 2020)."
        yield _describe_features(settings, self.summary.backbone)
        yield describe_views(self.policy)
        further_pairs = "" if history.same else ", with nearest neighbours as further pairs"
        yield (
            f"We kept the {settings.latents} combinations of the features that varied most between items and least "
            f"within pairs{further_pairs}, which is a generalised eigenproblem. We call these the latents."
        )
        if settings.ignore:
            yield f"Differences between the means of each {settings.ignore} were dropped too."
        if settings.axes == "pairs":
            turn = "rigidly" if history.same else "obliquely"
            yield f"Latents that this left undecided were rotated {turn}, towards the most skewed directions."
        if settings.within:
            yield f"A further {settings.within} latents held what varied between the items of one identity."

    def describe_measuring(self) -> Iterator[str]:
        outline = self.settings.outline
        if outline == NONE:
            yield "We measured the total, the mean and the standard deviation of each channel, over the whole image."
            return
        yield f"In each image, the object was {OUTLINE_WORDS[outline]}."
        yield (
            "Its area was the number of pixels inside that outline, at the scale of the files, and its size across was "
            "the square root of the area. Its elongation and solidity came from scikit-image (van der Walt et al., "
            "2014). We also measured the total, the mean and the standard deviation of each channel within it."
        )

    def how_fitted(self, source: str, history: History) -> str:
        if self.settings.backbone == PIXELS:
            return f"fitted to {source}"
        return f"fitted to {source}, through a pretrained network"


def _default_outline(data: Dataset) -> str:
    """Choose how the objects are outlined. Images that were stretched from several sizes have no true size."""
    if data.has_lost_sizes:
        return NONE
    if data.options.masks not in (None, NONE):
        return MASK
    return outline_for(data, data.pick("train", OUTLINED_IMAGES))


def _followed_measurements(z: Tensor, measured: Tensor, names: list[str]) -> list[FactorMatch]:
    """Match each latent of z (N, n) with the measurement (N, m) that it follows best, if it follows one strongly."""
    matches = []
    for latent, row in enumerate(correlations(z.double().numpy(), measured.double().numpy())):
        best = int(abs(row).argmax())
        if abs(row[best]) >= STRONG:
            matches.append(FactorMatch(names[best], latent, float(row[best])))
    return matches


def _describe_features(settings: FeatureSettings, setup: dict[str, Any] | None) -> str:
    """Say what the backbone gave, and at which size. A run without a `setup` knows only the size that was asked."""
    if settings.backbone == PIXELS:
        return f"The features were the pixels, taken at {settings.backbone_size} pixels."
    if settings.backbone == CUSTOM_BACKBONE:
        return f"The features were those of our own network, taken at {settings.backbone_size} pixels."
    weights = shown(settings.backbone)
    name = setup["network"] if setup else weights
    network = f"DINOv2 (Oquab et al., 2024; {name})" if "dinov2" in name else f"the network {name}"
    source = f"{network}, run in timm (Wightman, 2019; weights {weights}; SHA-256 {settings.backbone_sha256})"
    if setup is None:
        return f"The features were those of {source}, with --backbone-size {settings.backbone_size}."
    height, width = setup["size"]
    size = height if height == width else f"{height} x {width}"
    return f"The features were {setup['features']} of {source}, taken at {size} pixels."
