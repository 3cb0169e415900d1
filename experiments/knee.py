"""Where the spectrum's knee falls, on generated images with a known number of factors."""

import numpy as np
from matplotlib.figure import Figure

import ivae_da
from experiments.common import arguments, cached, print_table, save_figure

IMAGES, SIDE, NOISE = 4000, 16, 0.02
FACTORS = (3, 8)
SHARE = 0.95


def blobs(factors: int) -> np.ndarray:
    """Two blobs on grey, with pixel noise. Each has a place, a size and a brightness; `factors` of the 8 vary."""
    random = np.random.default_rng(0)
    values = random.uniform(-1, 1, (8, IMAGES, 1, 1)) * (np.arange(8) < factors)[:, None, None, None]
    y, x = np.meshgrid(*[np.linspace(-1, 1, SIDE)] * 2, indexing="ij")
    images = 0.2 + NOISE * random.normal(size=(IMAGES, SIDE, SIDE))
    for centre, (across, down, size, brightness) in zip((-0.45, 0.45), (values[:4], values[4:])):
        distance = np.hypot(x - centre - 0.15 * across, y - centre - 0.15 * down) / (0.4 + 0.1 * size)
        images += (0.45 + 0.15 * brightness) * np.exp(-(distance**2))
    return images.clip(0, 1)


def measure(model: str, factors: int) -> dict:
    run = ivae_da.fit(blobs(factors), model=model, quiet=True)
    return {"spectrum": run.spectrum[: run.settings["latents"]].tolist(), "informative": int(run.informative.sum())}


def main() -> None:
    parser = arguments(__doc__, "knee")
    parser.add_argument("--models", nargs="+", default=["vae", "flow"])
    args = parser.parse_args()
    figure, rows = Figure(figsize=(3.2 * len(args.models), 3), layout="constrained"), []
    for model, axes in zip(args.models, figure.subplots(1, len(args.models), squeeze=False, sharey=True)[0]):
        for factors in FACTORS:
            result = cached(args.out, f"{model}-{factors}", measure, model, factors)
            spectrum = np.array(result["spectrum"])
            (line,) = axes.semilogy(np.arange(1, len(spectrum) + 1), spectrum, ".-", label=f"{factors} true factors")
            axes.axvline(factors + 0.5, color=line.get_color(), linewidth=0.8, linestyle=":")
            holding = int((np.square(spectrum).cumsum() < SHARE * np.square(spectrum).sum()).sum()) + 1
            rows.append(
                [model, factors, int((spectrum[:-1] / spectrum[1:]).argmax()) + 1, holding, result["informative"]]
            )
        axes.set(title=model, xlabel="latent")
    figure.axes[0].set_ylabel("standard deviation")
    figure.axes[0].legend()
    print_table(
        ["Model", "true factors", "steepest drop after", f"hold {SHARE:.0%} of the variance", "informative"], rows
    )
    save_figure(figure, args.out / "knee.png")
