"""Synthetic pairs with known latents, and the scores of a model on them."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.stats import ortho_group
from sklearn.decomposition import FastICA

import ivae_da
from ivae_da.identify import Agreement, mcc

POINTS = 20_000
SHORT_STEPS = 3000  # for the studies that compare many cases
# The mixing network's activation is a smooth leaky ReLU.
LEAK = 0.2  # its slope far below zero
BEND = 4.0  # how sharply it bends

Arrays = dict[str, np.ndarray]


def synthetic_pairs(
    latents: int,
    observed: int,
    seed: int,
    noise: float = 0.01,
    alter_spread: Callable[[np.ndarray], np.ndarray] = lambda spread: spread,
) -> Arrays:
    """Return data points `x` and views `a`, both (POINTS, observed), and the views' latents `z` (POINTS, latents).

    For uniform sources s and a random network f, x = f(s) and a = f(z) + noise. The latents z are s with Gaussian
    jitter, whose spread (POINTS, latents) depends on s, and passes through `alter_spread`.
    """
    random = np.random.default_rng(seed)
    sources = random.uniform(-(3**0.5), 3**0.5, (POINTS, latents))
    weights = random.normal(0, 2.25 / latents**0.5, (latents, latents))
    spread = 0.3 * np.exp(np.sin(sources @ weights + random.uniform(0, 2 * np.pi, latents)))
    z = sources + alter_spread(spread) * random.normal(size=sources.shape)
    layers = [ortho_group.rvs(observed, random_state=random)[:rows] for rows in (latents, observed, observed)]

    def mix(values: np.ndarray) -> np.ndarray:
        for layer in layers:
            values = values @ layer
            values = LEAK * values + (1 - LEAK) * np.logaddexp(0, BEND * values) / BEND
        return values

    return {"x": mix(sources), "a": mix(z) + noise * random.normal(size=(POINTS, observed)), "z": z}


def fit_blind(arrays: Arrays, **settings: Any) -> ivae_da.Run:
    """Train a run with the true number of latents, and without showing it their values `z`."""
    hidden = {name: values for name, values in arrays.items() if name != "z"}
    return ivae_da.fit(hidden, latents=arrays["z"].shape[1], quiet=True, **settings)


def recovery(arrays: Arrays, encode: Callable[[np.ndarray], np.ndarray]) -> Agreement:
    """Compare the held-out views' encodings with their true latents, each of which gets a score in `per_latent`."""
    rows = ivae_da.load_data(arrays).test.numpy()
    return mcc(arrays["z"][rows], encode(arrays.get("a", arrays["x"])[rows]))


def fast_ica(arrays: Arrays) -> Agreement:
    """Return the recovery by FastICA, which is fitted to the training rows."""
    rows = ivae_da.load_data(arrays).train.numpy()
    with warnings.catch_warnings(action="ignore"):
        ica = FastICA(arrays["z"].shape[1], random_state=0, max_iter=1000).fit(arrays.get("a", arrays["x"])[rows])
    return recovery(arrays, ica.transform)
