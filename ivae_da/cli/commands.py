"""One function for each command. Results go to stdout and progress to stderr."""

import json
import sys
from argparse import Namespace
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from tqdm import tqdm

from ivae_da import api
from ivae_da import moments as analytic
from ivae_da.augment import Policy
from ivae_da.checks.findings import Check
from ivae_da.cli import outputs
from ivae_da.cli.parser import SHARED, given
from ivae_da.cli.training import train as train
from ivae_da.comparison import Comparison
from ivae_da.data import Dataset, load_data
from ivae_da.data.conforming import conform
from ivae_da.data.limits import check_bytes, chunk_rows
from ivae_da.data.loading import reading
from ivae_da.errors import UserError
from ivae_da.figures import canvas, examples
from ivae_da.files import atomic_write
from ivae_da.memory import require_memory
from ivae_da.run import Run
from ivae_da.settings import DEFAULT_DATA
from ivae_da.settings.choices import data_fields, split_choices

PICTURES = tuple(f".{kind}" for kind in canvas.FORMATS)
SHOWN = 5
MAX_DRAWN = 600  # Matplotlib's pictures end at 2^16 pixels


def _inputs(arguments: Namespace, run: Run | None = None) -> list[Any]:
    """Every file or folder that the command, or the run, reads its data from."""
    stored = [run.settings[name] for name in ("data", "groups")] if run else []
    return [*stored, *(getattr(arguments, name, None) for name in ("data", "groups", "image", "latents"))]


def traverse(arguments: Namespace) -> None:
    traversal = api.load(arguments.run).traverse(arguments.top, latents=arguments.latents, image=arguments.image)
    folder = Path(arguments.run, "figures", "chosen" if arguments.latents or arguments.image else "")
    print(*traversal.save(arguments.out or folder, arguments.format), sep="\n")


def encode(arguments: Namespace) -> None:
    run = api.load(arguments.run)
    outputs.require_output(arguments.out, (".npy", ".csv"), *_inputs(arguments, run))
    data = _read_split(run, arguments)
    z = run.encode(data, split=arguments.split, raw=arguments.raw, pose=arguments.pose)
    if arguments.out.suffix.lower() == ".csv":
        raw_names = [f"z{i + 1}" for i in range(len(run.names) - len(run.pinned))] + run.pinned
        names = run.pinned if arguments.pose else raw_names if arguments.raw else run.names
        outputs.write_latents_csv(arguments.out, z, names, data, data.rows(arguments.split).tolist())
    else:
        outputs.write_array(arguments.out, z)
    print(arguments.out)


def canonical(arguments: Namespace) -> None:
    run = api.load(arguments.run)
    outputs.require_output(arguments.out, (".npy",), *_inputs(arguments, run))
    outputs.write_array(arguments.out, run.canonical(_read_split(run, arguments), split=arguments.split))
    print(arguments.out)


def _read_split(run: Run, arguments: Namespace) -> Dataset:
    options = {"groups": None} if arguments.split == "all" else {}
    return run.read(arguments.data, **(options | given(arguments, data_fields())))


def decode(arguments: Namespace) -> None:
    run = api.load(arguments.run)
    outputs.require_output(arguments.out, (".npy",), *_inputs(arguments, run))
    z = outputs.read_latents(arguments.latents)
    with reading(arguments.latents):
        items = run.decode(z, raw=arguments.raw)
    outputs.write_array(arguments.out, items)
    print(arguments.out)


def sample(arguments: Namespace) -> None:
    out = arguments.out or Path(arguments.run, "figures", "samples.png")
    run = api.load(arguments.run)
    outputs.require_output(out, (*PICTURES, ".npy"), *_inputs(arguments, run))
    if out.suffix.lower() != ".npy" and arguments.count > MAX_DRAWN:
        raise UserError(f"a picture holds at most {MAX_DRAWN} views of each image; lower --count, or write a .npy file")
    views = run.sample(arguments.image, arguments.count, seed=arguments.seed, label=arguments.label)
    if out.suffix.lower() == ".npy":
        outputs.write_array(out, views)
    else:
        canvas.save(
            examples.rows_figure(list(torch.from_numpy(views)), [""] * len(views), "Views drawn from the model"),
            out,
        )
    print(out)


def _check(run: Run, data: Dataset, arguments: Namespace) -> Check:
    return run.check([api.load(path) for path in arguments.against], data=data, factors=arguments.factors)


def check(arguments: Namespace) -> None:
    run = api.load(arguments.run)
    result = _check(run, run.read(arguments.data, **given(arguments, data_fields())), arguments)
    print(json.dumps(result.to_dict(), indent=2) if arguments.json else result)


def report(arguments: Namespace) -> None:
    run = api.load(arguments.run)
    if arguments.out:
        outputs.require_output(arguments.out, (".html", ".htm"))
    compares = arguments.against or arguments.factors
    if compares or arguments.data or run.last_check is None:
        try:
            data = run.read(arguments.data, **given(arguments, data_fields()))
        except UserError as error:
            if compares or arguments.data:
                raise
            print(f"ivae-da: the report goes without checks: {error}", file=sys.stderr)
        else:
            if compares or run.last_check is None or run.last_check.fingerprint != data.fingerprint:
                _check(run, data, arguments)
    print(run.report(arguments.out))


def compare(arguments: Namespace) -> None:
    settings = split_choices({**given(arguments, SHARED), "minutes": arguments.minutes})[0]
    options = given(arguments, data_fields())
    data, scored = api.load_data(arguments.data or DEFAULT_DATA, **options), None
    if arguments.scored_on:
        fitted = data.preprocessing()
        scored = conform(load_data(arguments.scored_on, replace(data.options, groups=None), fitted), fitted)
    comparison = Comparison(data, arguments.out, settings.pop("minutes"), settings, scored)
    entrants = {name: comparison.entrant(name) for name in map(str.strip, arguments.models.split(","))}
    table = comparison.run(entrants, arguments.seeds)
    print(table.markdown(), *table.save(arguments.out), sep="\n")


def _data_and_policy(arguments: Namespace, images_only: bool = True) -> tuple[Dataset, Policy]:
    Policy(arguments.policy)  # a mistyped policy should not wait for the data
    data = api.load_data(arguments.data or DEFAULT_DATA, **given(arguments, data_fields()))
    if images_only and not data.is_images:
        raise UserError(
            f"{data.origin} holds vectors, and `{arguments.command}` takes images shaped (N, H, W) or (N, C, H, W)"
        )
    return data, Policy(arguments.policy, data.padding)


def augment(arguments: Namespace) -> None:
    outputs.require_output(arguments.out, PICTURES, *_inputs(arguments))
    data, policy = _data_and_policy(arguments, images_only=False)
    print(
        canvas.save(
            examples.augmentation_figure(data.items(data.pick("all", SHOWN)), policy, arguments.seed),
            arguments.out,
        )
    )


def moments(arguments: Namespace) -> None:
    picture = arguments.out.with_suffix(".png")
    outputs.require_output(arguments.out, (".npz",), *_inputs(arguments))
    outputs.require_output(picture, (".png",), *_inputs(arguments))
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
