import gzip
import struct
import sys

import numpy as np
import torch
from tensorboard.backend.event_processing.event_file_loader import LegacyEventFileLoader

from ivae_da.augment.pairs import Pairs
from ivae_da.config import Config
from ivae_da.data import load_data
from ivae_da.defaults import resolve
from ivae_da.models.build import Blueprint

TINY = {"steps": 10, "latents": 3, "width": 16, "batch_size": 32}
TINY_FLAGS = ["--latents", "3", "--width", "16", "--batch-size", "32"]
COMMAND = [sys.executable, "-m", "ivae_da"]


def strokes(count, height=12, width=12, seed=0):
    """Bars of random slant and thickness, upright in class 0 and lying in class 1."""
    random = np.random.default_rng(seed)
    y, x = np.meshgrid(np.linspace(-1, 1, height), np.linspace(-1, 1, width), indexing="ij")
    labels = np.arange(count) % 2
    angle = (random.uniform(-0.5, 0.5, count) + labels * np.pi / 2)[:, None, None]
    thickness = random.uniform(0.1, 0.3, (count, 1, 1))
    ink = np.exp(-(((x * np.cos(angle) + y * np.sin(angle)) / thickness) ** 2) - ((x**2 + y**2) / 0.6) ** 3)
    return {"x": np.rint(255 * ink).astype(np.uint8), "y": labels}


def vectors(count=200, size=4, seed=0):
    random = np.random.default_rng(seed)
    x = random.normal(size=(count, size)) * np.logspace(0, 2, size) + 50
    return {"x": x, "a": x[:, None] + random.normal(size=(count, 2, size)), "y": np.arange(count) % 3}


def build(source, **settings):
    """An untrained representation, its pairs and its resolved settings."""
    data = load_data(source)
    config = resolve(Config(**settings), data)
    blueprint = Blueprint(config, data.shape, data.classes, data.padding)
    return blueprint.build(data), Pairs(data, blueprint.policy, config.condition == "label"), config


def randomise(module, spread=0.2):
    """A fresh coupling is the identity, which would pass any test."""
    with torch.no_grad():
        for parameter in module.parameters():
            parameter.add_(spread * torch.randn_like(parameter))
    return module


def idx_bytes(array):
    header = struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape)
    return gzip.compress(header + array.astype(np.uint8).tobytes())


def idx_files(prefix, x, y, test="test"):
    """File names and contents, with the last 4 items as the test split."""
    files = {}
    for split, rows in (("train", slice(-4)), (test, slice(-4, None))):
        files[f"{prefix}{split}-images-idx3-ubyte.gz"] = idx_bytes(x[rows])
        files[f"{prefix}{split}-labels-idx1-ubyte.gz"] = idx_bytes(y[rows])
    return files


def logged_steps(run):
    """Each tag's steps as they stand in the files, without TensorBoard's own clean-up."""
    steps = {}
    for path in sorted((run / "tensorboard").glob("*tfevents*")):
        for event in LegacyEventFileLoader(str(path)).Load():
            for value in event.summary.value:
                steps.setdefault(value.tag, []).append(event.step)
    return steps
