"""Bring the config.json of an older format up to today's, in memory. The weights of every format load as they are."""

from collections.abc import Callable
from typing import Any

Content = dict[str, Any]

FORMAT = 2


def migrate(content: Content) -> Content:
    for number in range(content["format"], FORMAT):
        content = MIGRATIONS[number](content)
    return content


def _from_format_1(content: Content) -> Content:
    """Format 1 kept no pixel range, which `reading` recovers from the data, and no record of what the user chose."""
    rest = dict(content)
    preprocessing = {name: rest.pop(name) for name in ("shape", "padding", "columns")}
    usual = _format_1_defaults(content["config"], len(content["shape"]) == 3)
    chosen = [name for name, value in content["config"].items() if value not in (None, *usual.get(name, ()))]
    config = {**content["config"], "axes_blur": 1.6 / 28, "weight_decay": 0.0}
    return {
        **rest,
        "format": 2,
        "config": config,
        "chosen": chosen,
        "preprocessing": {**preprocessing, "pixel_ranges": {}, "appearance": {}},
    }


def _format_1_defaults(config: Content, is_images: bool) -> dict[str, tuple]:
    """The values that format 1 filled in by itself, for any of its models."""
    shared: dict[str, tuple] = {
        "prior": ("network",),
        "schedule": ("linear",),
        "views": (1,),
        "steps": (15_000, 20_000, 6000),
    }
    shared |= {"condition": ("data",), "family": ("gaussian",)}
    if is_images:
        noise = 0.15 if config["model"] == "vae" else 0.005
        sized: dict[str, tuple] = {
            "width": (256,),
            "depth": (3,),
            "batch_size": (256, 32),
            "learning_rate": (4e-3, 2e-3),
        }
        named: dict[str, tuple] = {
            "policy": ("paper",),
            "axes": ("principal",),
            "likelihood": ("laplace",),
            "latents": (24,),
        }
        return {**shared, **sized, **named, "architecture": ("dense", "conv"), "noise": (noise,)}
    sized = {"width": (64,), "depth": (3, 2), "batch_size": (512,), "learning_rate": (1.5e-2, 3e-3)}
    named = {"axes": ("likelihood", "raw"), "likelihood": ("gaussian",), "scaling": ("whiten",), "policy": ("none",)}
    return {
        **shared,
        **sized,
        **named,
        "architecture": ("dense",),
        "noise": (0.01,) if config["model"] == "flow" else (),
    }


MIGRATIONS: dict[int, Callable[[Content], Content]] = {1: _from_format_1}
