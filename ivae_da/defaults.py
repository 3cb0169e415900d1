"""Fill in the settings that suit the data, and refuse combinations that cannot work."""

import math
from dataclasses import replace
from typing import Any

from ivae_da.augment import Policy
from ivae_da.config import Config
from ivae_da.data import Dataset
from ivae_da.errors import UserError

MAX_DENSE_VALUES = 2048
MAX_GIN_VALUES = 4096
MAX_LATENTS = 1024
MIN_ROWS = 4
MIN_STEPS = 500
IMAGE_PASSES, VECTOR_PASSES = 500, 150  # over a small set, beyond which more steps only memorise it

IMAGES: dict[str, Any] = {
    "latents": 24,
    "policy": "paper",
    "axes": "principal",
    "width": 256,
    "depth": 3,
    "likelihood": "laplace",
    "batch_size": 256,
    "learning_rate": 4e-3,
    "steps": 15_000,
}
VECTORS: dict[str, Any] = {
    "policy": "none",
    "axes": "likelihood",
    "architecture": "dense",
    "width": 64,
    "depth": 3,
    "likelihood": "gaussian",
    "scaling": "whiten",
    "batch_size": 512,
    "learning_rate": 1.5e-2,
    "steps": 20_000,
}
NOISE = {("vae", True): 0.15, ("flow", True): 0.005, ("flow", False): 0.01}  # the VAE learns it on vectors
# 23 million views, as in GIN's published run.
PAPER = {
    "model": "flow",
    "architecture": "gin",
    "noise": 0.01,
    "batch_size": 240,
    "learning_rate": 3e-4,
    "schedule": "step",
    "steps": 96_000,
}


def resolve(config: Config, data: Dataset, own_augment: bool = False, own_modules: bool = False) -> Config:
    size = math.prod(data.shape)
    own_views = own_augment or data.a is not None
    if own_views and config.policy not in (None, "none"):
        raise UserError("the views come from `a` or from your own augment, so a policy has no use; drop one")
    if config.preset == "paper":
        config = _filled(config, {**PAPER, "prior": "views" if config.condition == "data" else "network"})
    config = _filled(config, {"model": "vae", "prior": "network", "schedule": "linear"})
    if own_views:
        config = _filled(config, {"policy": "none"})
    if config.architecture == "gin":
        config = _filled(config, {"latents": size, "axes": "raw", "width": 392, "depth": 2})
    if config.prior == "views":
        config = _filled(config, {"views": 8, "axes": "principal" if data.is_images else "raw"})
    if not data.is_images and (config.condition == "none" or config.family == "gaussian-mean"):
        config = _filled(config, {"axes": "raw"})

    if data.is_images:
        defaults = {**IMAGES, "architecture": "dense" if size <= MAX_DENSE_VALUES else "conv"}
        if (config.architecture or defaults["architecture"]) == "conv":
            defaults |= {"batch_size": 32, "learning_rate": 2e-3, "steps": min(15_000, 150_000_000 // size)}
    else:
        defaults = {**VECTORS, "latents": min(size, MAX_LATENTS if config.model == "flow" else 10)}
        if config.model == "flow":
            defaults |= {"depth": 2, "learning_rate": 3e-3, "steps": 6000}
    views = (IMAGE_PASSES if data.is_images else VECTOR_PASSES) * len(data.train)
    defaults["steps"] = min(defaults["steps"], max(MIN_STEPS, views // (config.batch_size or defaults["batch_size"])))
    config = _filled(config, {**defaults, "views": 1, "noise": NOISE.get((config.given("model"), data.is_images))})
    _check(config, data, own_views, own_modules)
    return config


def _filled(config: Config, defaults: dict[str, Any]) -> Config:
    missing = {name: value for name, value in defaults.items() if getattr(config, name) is None}
    if config.minutes is not None:
        missing.pop("steps", None)
    return replace(config, **missing)


def _check(config: Config, data: Dataset, own_views: bool, own_modules: bool) -> None:
    size, latents, views = math.prod(data.shape), config.given("latents"), config.given("views")
    flow, gin = config.model == "flow", config.architecture == "gin"
    policy = Policy(config.given("policy"))
    policy.require_fits(data.shape)
    problems = {
        f"{data.origin}: {len(data.train)} items to train on and {len(data.test)} held out are too few; "
        f"it takes at least {MIN_ROWS} and 2": len(data.train) < MIN_ROWS or len(data.test) < 2,
        f"--condition label needs two or more classes, and {data.origin} has {len(data.classes)}": (
            config.condition == "label" and len(data.classes) < 2
        ),
        "vectors need views: store them as `a` in an .npz, or pass --policy noise=STD, or --condition label or none": (
            not data.is_images and config.condition == "data" and not own_views and not policy.parameters
        ),
        f"--architecture {config.architecture} needs images": not data.is_images and config.architecture != "dense",
        "--scaling is for vectors; images are always scaled to [0, 1]": data.is_images and bool(config.scaling),
        "--architecture gin is a flow, with every pixel a latent and raw axes; drop --model, --latents and --axes": (
            gin and (not flow or latents != size or config.axes != "raw")
        ),
        f"--architecture gin takes sides that are multiples of 4 and at most {MAX_GIN_VALUES} values; "
        "use --image-size": gin and (size > MAX_GIN_VALUES or any(side % 4 for side in data.shape[1:])),
        f"--latents {latents} is over the limit of {MAX_LATENTS}": not gin and latents > MAX_LATENTS,
        f"a flow on items of {size} values cannot have {latents} latents; use fewer, or --model vae": (
            flow and not gin and (size < 2 or latents > size - data.is_images)
        ),
        "--prior views needs --model flow, --condition data, a policy, and 3 or more --views": (
            config.prior == "views" and (not flow or config.condition != "data" or own_views or views < 3)
        ),
        "--axes likelihood needs a network prior whose scales depend on a condition; use principal or raw": (
            config.axes == "likelihood"
            and (config.prior == "views" or config.condition == "none" or config.family == "gaussian-mean")
        ),
        "this flow has no place for your own encoder or decoder; use the VAE, or the default image flow": (
            own_modules and flow and (gin or not data.is_images)
        ),
        f"--batch-size {config.batch_size} must be a multiple of --views {views}": (
            config.given("batch_size") % views != 0
        ),
    }
    for message, applies in problems.items():
        if applies:
            raise UserError(message)
