"""The commands that need a policy and no run: `augment`, `moments` and `regress`."""

import json
from argparse import Namespace

import numpy as np
import torch
from tqdm import tqdm

from ivae_da import api
from ivae_da import moments as analytic
from ivae_da.augment import Policy
from ivae_da.cli import outputs
from ivae_da.cli.parser import given
from ivae_da.data.dataset import Dataset
from ivae_da.data.limits import check_bytes, chunk_rows
from ivae_da.errors import UserError, reading
from ivae_da.figures import canvas, examples
from ivae_da.files import atomic_write
from ivae_da.machine import require_memory
from ivae_da.settings import DEFAULT_DATA, data_fields

SHOWN = 5


def _data_and_policy(arguments: Namespace, images_only: bool = True) -> tuple[Dataset, Policy]:
    Policy(arguments.policy)  # a mistyped policy should not wait for the data
    data = api.load_data(arguments.data or DEFAULT_DATA, **given(arguments, data_fields()))
    if images_only and not data.is_images:
        raise UserError(
            f"{data.origin} holds vectors, and `{arguments.command}` takes images shaped (N, H, W) or (N, C, H, W)"
        )
    return data, Policy(arguments.policy, data.padding)


def augment(arguments: Namespace) -> None:
    outputs.require_output(arguments.out, outputs.PICTURES, *outputs.inputs_of(arguments))
    data, policy = _data_and_policy(arguments, images_only=False)
    print(
        canvas.save(
            examples.augmentation_figure(data.items(data.pick("all", SHOWN)), policy, arguments.seed),
            arguments.out,
        )
    )


def moments(arguments: Namespace) -> None:
    picture = arguments.out.with_suffix(".png")
    outputs.require_output(arguments.out, (".npz",), *outputs.inputs_of(arguments))
    outputs.require_output(picture, (".png",), *outputs.inputs_of(arguments))
    data, policy = _data_and_policy(arguments)
    rows = data.rows(arguments.split)[: arguments.size]
    if not len(rows):
        raise UserError(f"{data.origin} has no {arguments.split} rows; use --split all")
    with reading("the means and variances (choose rows with --size or --split)"):
        check_bytes((2, len(rows), *data.shape), 4)
    mean, variance = torch.empty(2, len(rows), *data.shape)
    step = chunk_rows(data.shape)
    for start in tqdm(range(0, len(rows), step), "moments", disable=None):
        part = slice(start, start + step)
        mean[part], variance[part] = analytic.mean_and_variance(data.items(rows[part]), policy)
    with atomic_write(arguments.out) as file:
        np.savez(file, mean=mean.numpy(), variance=variance.numpy())
    print(arguments.out)
    shown = torch.linspace(0, len(rows) - 1, min(SHOWN, len(rows))).long()
    images = data.items(rows[shown])
    eigen_images = [analytic.eigen_images(image, policy, 6, nodes=128)[1] for image in images]
    print(canvas.save(examples.moments_figure(images, mean[shown], variance[shown], eigen_images, policy), picture))


def regress(arguments: Namespace) -> None:
    data, policy = _data_and_policy(arguments)
    data = data.labelled()
    if data.y is None or not len(data.test):
        raise UserError(f"{data.origin} has no labels to fit; add y, a label column, or class subfolders")
    size = arguments.size or len(data.train)
    if size > len(data.train):
        raise UserError(f"--size {size} is more than the {len(data.train)} training images")
    with reading("the images as floats (use a smaller --size)"):
        check_bytes((size, *data.shape), 4)
    require_memory(3 * size * len(data.classes), f"targets for {len(data.classes):,} classes", "use a smaller --size")
    rows = data.pick("train", size)
    images, targets = data.items(rows), torch.nn.functional.one_hot(data.y[rows], len(data.classes)).float()
    if arguments.samples is None:
        model = analytic.fit_expected(images, targets, policy, arguments.ridge)
    else:
        model = analytic.fit_sampled(images, targets, policy, arguments.samples, arguments.ridge, arguments.seed)
    accuracy = model.accuracy(data.items(data.test), data.y[data.test])
    result = {"accuracy": accuracy, "size": size, "samples": arguments.samples, "ridge": arguments.ridge}
    lines = [f"{accuracy:.2f}% correct on {len(data.test):,} clean held-out images"]
    if arguments.precision is not None:
        views = analytic.views_needed(analytic.loss_variance(model, images, targets, policy), arguments.precision)
        result["views_needed"] = views
        lines.append(
            f"{views:,} views of each image give the mean loss to within {arguments.precision:g}, 95% of the time"
        )
    print(json.dumps(result) if arguments.json else "\n".join(lines))
