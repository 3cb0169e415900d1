"""Fig. 6 of Balestriero et al.: where each pixel of a zoomed image reads from."""

import numpy as np
import torch
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from scipy.ndimage import gaussian_filter

from experiments.common import arguments, save_figure
from ivae_da.moments import warp_matrix

SIDE, ZOOM = 12, 1.3


def main() -> None:
    args = arguments(__doc__, "coordinates").parse_args()
    image = gaussian_filter(np.random.default_rng(0).normal(size=(SIDE, SIDE)), 1.2)
    matrix = warp_matrix({"zoom": ZOOM}, SIDE, SIDE)
    pixels = torch.cartesian_prod(torch.arange(SIDE), torch.arange(SIDE)).flip(1).double()
    sources = matrix @ pixels  # interpolating the coordinates themselves gives the place that is read
    figure = Figure(figsize=(11, 3.9), layout="constrained")
    before, after, operator = figure.subplots(1, 3)
    before.imshow(image)
    before.add_collection(LineCollection(list(torch.stack([pixels, sources], 1).numpy()), colors="red", linewidths=1))
    before.scatter(*pixels.T, color="white", s=12, zorder=2)
    before.scatter(*sources.T, color="black", s=12, zorder=3)
    before.set_title("Each pixel (white) reads from a place (black)", fontsize=10)
    after.imshow((matrix @ torch.from_numpy(image).flatten()).view(SIDE, SIDE), vmin=image.min(), vmax=image.max())
    after.set_title(f"The image zoomed by {ZOOM}", fontsize=10)
    operator.imshow(matrix.to_dense(), cmap="Greys")
    operator.set_title(r"The same zoom as a matrix $M(\theta)$", fontsize=10)
    operator.set(xlabel="input pixel", ylabel="output pixel")
    save_figure(figure, args.out / "coordinates.png")


if __name__ == "__main__":
    main()
