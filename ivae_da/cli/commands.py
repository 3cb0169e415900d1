"""One function for each command. Results go to stdout and progress to stderr."""

import json
import sys
from argparse import Namespace
from dataclasses import replace
from pathlib import Path

import torch

from ivae_da import api
from ivae_da.checks.findings import Check
from ivae_da.cli import outputs
from ivae_da.cli.augmenting import augment as augment
from ivae_da.cli.augmenting import moments as moments
from ivae_da.cli.augmenting import regress as regress
from ivae_da.cli.parser import SHARED, given
from ivae_da.cli.training import train as train
from ivae_da.comparison import Comparison
from ivae_da.data import Dataset, load_data
from ivae_da.data.conforming import conform
from ivae_da.data.loading import reading
from ivae_da.errors import UserError
from ivae_da.figures import canvas, examples
from ivae_da.run import Run
from ivae_da.settings import DEFAULT_DATA
from ivae_da.settings.choices import data_fields, split_choices

MAX_DRAWN = 600  # Matplotlib's pictures end at 2^16 pixels


def traverse(arguments: Namespace) -> None:
    traversal = api.load(arguments.run).traverse(arguments.top, latents=arguments.latents, image=arguments.image)
    folder = Path(arguments.run, "figures", "chosen" if arguments.latents or arguments.image else "")
    print(*traversal.save(arguments.out or folder, arguments.format), sep="\n")


def encode(arguments: Namespace) -> None:
    run = api.load(arguments.run)
    outputs.require_output(arguments.out, (".npy", ".csv"), *outputs.inputs_of(arguments, run))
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
    outputs.require_output(arguments.out, (".npy",), *outputs.inputs_of(arguments, run))
    outputs.write_array(arguments.out, run.canonical(_read_split(run, arguments), split=arguments.split))
    print(arguments.out)


def _read_split(run: Run, arguments: Namespace) -> Dataset:
    options = {"groups": None} if arguments.split == "all" else {}
    return run.read(arguments.data, **(options | given(arguments, data_fields())))


def decode(arguments: Namespace) -> None:
    run = api.load(arguments.run)
    outputs.require_output(arguments.out, (".npy",), *outputs.inputs_of(arguments, run))
    z = outputs.read_latents(arguments.latents)
    with reading(arguments.latents):
        items = run.decode(z, raw=arguments.raw)
    outputs.write_array(arguments.out, items)
    print(arguments.out)


def sample(arguments: Namespace) -> None:
    out = arguments.out or Path(arguments.run, "figures", "samples.png")
    run = api.load(arguments.run)
    outputs.require_output(out, (*outputs.PICTURES, ".npy"), *outputs.inputs_of(arguments, run))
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
