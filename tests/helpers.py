"""What many tests need: small generated data sets, tiny runs, and ways to measure them."""

import gzip
import struct
import sys

import numpy as np
import torch
from PIL import Image
from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator

import ivae_da
from ivae_da.data import load_data
from ivae_da.data.pairs import Pairs
from ivae_da.machine import seeded
from ivae_da.models import new_model
from ivae_da.models.base import Batch

# The settings of a run that trains in a moment, as keywords and, without the steps, as flags.
TINY = {"steps": 10, "latents": 3, "width": 16, "batch_size": 32}
TINY_FLAGS = ["--latents", "3", "--width", "16", "--batch-size", "32"]
COMMAND = [sys.executable, "-m", "ivae_da"]  # for a subprocess


def strokes(count, height=12, width=12, seed=0):
    """Return bytes `x` (count, height, width) and labels `y`: random bars, upright in class 0, lying in class 1."""
    random = np.random.default_rng(seed)
    y, x = np.meshgrid(np.linspace(-1, 1, height), np.linspace(-1, 1, width), indexing="ij")
    labels = np.arange(count) % 2
    angle = (random.uniform(-0.5, 0.5, count) + labels * np.pi / 2)[:, None, None]
    thickness = random.uniform(0.1, 0.3, (count, 1, 1))
    ink = np.exp(-(((x * np.cos(angle) + y * np.sin(angle)) / thickness) ** 2) - ((x**2 + y**2) / 0.6) ** 3)
    return {"x": np.rint(255 * ink).astype(np.uint8), "y": labels}


def vectors(count=200, size=4, seed=0):
    """Return vectors `x` (count, size) of very unequal scales, two noisy views `a` of each, and three classes `y`."""
    random = np.random.default_rng(seed)
    x = random.normal(size=(count, size)) * np.logspace(0, 2, size) + 50
    return {"x": x, "a": x[:, None] + random.normal(size=(count, 2, size)), "y": np.arange(count) % 3}


def coloured_strokes(count):
    """Return `strokes` of shape (count, 3, 12, 12), with another bar in each channel."""
    return {"x": np.stack([strokes(count, seed=seed)["x"] for seed in range(3)], 1), "y": strokes(count)["y"]}


def specimens(count, side=16, seed=0):
    """Return bytes `x` (count, 3, side, side) and labels `y`: shaded cells on a mottled slide.

    Each cell has a stain of its own, and those of class 1 have a dark nucleus.
    """
    random = np.random.default_rng(seed)
    labels = np.arange(count) % 2
    radius = np.hypot(*np.mgrid[-1 : 1 : side * 1j, -1 : 1 : side * 1j])
    body = np.exp(-((radius / random.uniform(0.6, 0.7, (count, 1, 1))) ** 4))
    levels = 0.2 + body * (0.5 - 0.45 * labels[:, None, None] * np.exp(-((radius / 0.3) ** 2)))
    levels = levels + random.normal(0, 0.06, levels.shape)
    images = levels[:, None] * random.uniform(0.6, 1.3, (count, 3, 1, 1))
    return {"x": np.rint(255 * images.clip(0, 1)).astype(np.uint8), "y": labels}


def disc(random, radius, centre=None, side=32):
    """Return a bright disc (side, side) in 0..1. Its radius and its centre are shares of half the side."""
    steps = (np.arange(side) + 0.5) * 2 / side - 1
    y, x = random.normal(0, 0.03, 2) if centre is None else centre
    return 1 / (1 + np.exp(40 * (np.hypot(steps[:, None] - y, steps - x) - radius)))


def about(random, value, spread):
    """Return `value` times a random factor, whose logarithm has the standard deviation `spread`."""
    return value * random.lognormal(0, spread)


def shot(random, image, background=0.05, noise=0.01):
    """Return an image in 0..1 as an 8-bit camera would give it: in bytes, with a background and noise."""
    return np.rint(255 * (image + random.normal(background, noise, image.shape)).clip(0, 1)).astype(np.uint8)


class Counting(torch.nn.Module):
    """A backbone that counts the images which it and its copies are given."""

    seen = 0

    def forward(self, images):
        Counting.seen += len(images)
        return torch.nn.functional.avg_pool2d(images, 2)


def write_pictures(folder, images, name="{i:02d}.png"):
    """Save each image in `folder`, and return that. `name` may use the row `i` and a `label`, which is a or b."""
    for i, image in enumerate(images):
        path = folder / name.format(i=i, label="ab"[i % 2])
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(path)
    return folder


def fit(data, **settings):
    """Train a tiny run that prints nothing."""
    return ivae_da.fit(data, quiet=True, **{**TINY, **settings})


def error_ratio(run, data=None):
    """Return the held-out squared error of decoding the top latents, divided by the error of the mean item."""
    data = run.read(data)
    x = data.items(data.test).numpy()
    z = run.encode(data, split="test")
    count = run.settings["latents"]
    z[:, count:] = z[:, count:].mean(0)
    return np.square(run.decode(z) - x).mean() / x.var(0).mean()


@torch.no_grad()
def held_out_loss(run, data):
    """Return the model's own loss on views of the held-out items."""
    model = run.model
    data = run.read(data)
    with seeded(0):
        drawn = run.pairs(data).draw(data.test, 8, model.prepare)
        return float(sum(model(Batch(*drawn, torch.randn(len(data.test), 8, *model.noise_shape))).values()))


def build(source, **settings):
    """Return an untrained model of this data, and the `Pairs` that draw its views."""
    data = load_data(source)
    model = new_model({name: value for name, value in settings.items() if value is not None}, data)
    return model.initialise(data), Pairs(data, model.policy, model.condition == "label")


def randomise(module, spread=0.2):
    """Add noise to a module's weights, since a fresh coupling is the identity, which would pass any test."""
    with torch.no_grad():
        for parameter in module.parameters():
            parameter.add_(spread * torch.randn_like(parameter))
    return module


def idx_bytes(array):
    """Return an array as the content of a compressed IDX file, which is MNIST's format."""
    header = struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape)
    return gzip.compress(header + array.astype(np.uint8).tobytes())


def idx_files(prefix, x, y, test="test"):
    """Return the names and contents of a data set's four IDX files, with the last 4 items as the test split."""
    files = {}
    for split, rows in (("train", slice(-4)), (test, slice(-4, None))):
        files[f"{prefix}{split}-images-idx3-ubyte.gz"] = idx_bytes(x[rows])
        files[f"{prefix}{split}-labels-idx1-ubyte.gz"] = idx_bytes(y[rows])
    return files


def logged_steps(run):
    """Return the steps at which each tag was logged in this run folder, as TensorBoard reads them."""
    board = EventAccumulator(str(run / "tensorboard"), tensor_size_guidance={"scalars": 0, "images": 0}).Reload()
    return {tag: [event.step for event in board.Tensors(tag)] for tag in board.Tags()["tensors"]}
