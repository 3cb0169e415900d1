"""Interpretable, reproducible latent factors from unlabelled images."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from ivae_da.errors import TrainingStopped, UserError

if TYPE_CHECKING:
    from ivae_da.api import fit, load, load_data
    from ivae_da.augment import Policy
    from ivae_da.checks.arrays import check_latents
    from ivae_da.comparison import compare, compare_runs
    from ivae_da.estimator import Estimator
    from ivae_da.nn.families import Family
    from ivae_da.run import Run

__all__ = [
    "Estimator",
    "Family",
    "Policy",
    "Run",
    "TrainingStopped",
    "UserError",
    "check_latents",
    "compare",
    "compare_runs",
    "fit",
    "load",
    "load_data",
]

_HOMES = {
    "fit": "api",
    "load": "api",
    "load_data": "api",
    "check_latents": "checks.arrays",
    "compare": "comparison",
    "compare_runs": "comparison",
    "Run": "run",
    "Policy": "augment",
    "Estimator": "estimator",
    "Family": "nn.families",
}


def __getattr__(name: str) -> Any:
    # Importing torch takes seconds, so it waits until something needs it.
    if name in ("identify", "moments", "nn"):
        return import_module(f"ivae_da.{name}")
    if name in _HOMES:
        return getattr(import_module(f"ivae_da.{_HOMES[name]}"), name)
    raise AttributeError(f"module 'ivae_da' has no attribute {name!r}")
