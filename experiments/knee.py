"""Where the spectrum's knee falls, on generated images with a known number of factors."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure

import ivae_da
from experiments.common import arguments, cached, print_table, save_figure

IMAGES = 4000
SIDE = 16
PIXEL_NOISE = 0.02
FACTORS = (3, 8)  # how many of the 8 factors vary
VARIANCE_SHARE = 0.95  # the table counts the latents that hold this much of the variance


def blobs(factors: int) -> np.ndarray:
    """Return images (IMAGES, SIDE, SIDE) of two blobs on grey, in which the first so many factors vary.

    Each blob has four factors: two for its place, its size, and its brightness.
    """
    random = np.random.default_rng(0)
    values = random.uniform(-1, 1, (8, IMAGES, 1, 1))
    values[factors:] = 0
    line = np.linspace(-1, 1, SIDE)
    y, x = np.meshgrid(line, line, indexing="ij")
    images = 0.2 + PIXEL_NOISE * random.normal(size=(IMAGES, SIDE, SIDE))
    for centre, (across, down, size, brightness) in zip((-0.45, 0.45), (values[:4], values[4:])):
        distance = np.hypot(x - centre - 0.15 * across, y - centre - 0.15 * down) / (0.4 + 0.1 * size)
        images += (0.45 + 0.15 * brightness) * np.exp(-(distance**2))
    return images.clip(0, 1)


def measure(model: str, factors: int) -> dict[str, Any]:
    """Train the model on blobs, and return its spectrum and its number of informative latents."""
    run = ivae_da.fit(blobs(factors), model=model, quiet=True)
    return {"spectrum": run.spectrum[: run.settings["latents"]].tolist(), "informative": int(run.informative.sum())}


def knees(spectrum: np.ndarray) -> tuple[int, int]:
    """Return the latent after which the spectrum (n,) drops most steeply, and how many hold most of the variance."""
    steepest = int((spectrum[:-1] / spectrum[1:]).argmax()) + 1
    variances = np.square(spectrum)
    holding = int((variances.cumsum() < VARIANCE_SHARE * variances.sum()).sum()) + 1
    return steepest, holding


def main() -> None:
    """Plot each model's spectra, and print where their knees fall."""
    parser = arguments(__doc__, "knee")
    parser.add_argument("--models", nargs="+", default=["vae", "flow"])
    args = parser.parse_args()
    figure = Figure(figsize=(3.2 * len(args.models), 3), layout="constrained")
    rows = []
    for model, axes in zip(args.models, figure.subplots(1, len(args.models), squeeze=False, sharey=True)[0]):
        for factors in FACTORS:
            result = cached(args.out, f"{model}-{factors}", measure, model, factors)
            spectrum = np.array(result["spectrum"])
            (line,) = axes.semilogy(np.arange(1, len(spectrum) + 1), spectrum, ".-", label=f"{factors} true factors")
            axes.axvline(factors + 0.5, color=line.get_color(), linewidth=0.8, linestyle=":")
            rows.append([model, factors, *knees(spectrum), result["informative"]])
        axes.set(title=model, xlabel="latent")
    figure.axes[0].set_ylabel("standard deviation")
    figure.axes[0].legend()
    holding = f"hold {VARIANCE_SHARE:.0%} of the variance"
    print_table(["Model", "true factors", "steepest drop after", holding, "informative"], rows)
    save_figure(figure, args.out / "knee.png")
