"""The commands that take items in and out of a run's model, and draw its latents."""

import sys
from argparse import Namespace
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ivae_da import api
from ivae_da.analysis.kinds import Sorting, kept_kinds, kinds_of
from ivae_da.analysis.pictures import spectrum_chart, usual_magnification
from ivae_da.checks.record import ranges
from ivae_da.cli import outputs
from ivae_da.cli.parser import FORMATS, given
from ivae_da.data.dataset import Dataset
from ivae_da.errors import UserError, reading, require_choice
from ivae_da.figures import canvas
from ivae_da.figures.examples import RECONSTRUCTED, reconstructions_figure
from ivae_da.files import write_array, write_csv
from ivae_da.models.latents import ASKED, places
from ivae_da.run import Run
from ivae_da.settings import data_fields

MAX_DRAWN = 600  # Matplotlib's pictures end at 2^16 pixels


def traverse(arguments: Namespace) -> None:
    run, choices = api.load(arguments.run), given(arguments, ("latents", "image", "range", "spread", "rows", "magnify"))
    if arguments.paper:
        require_choice("format for --paper", arguments.format, FORMATS)
        choices.setdefault("magnify", usual_magnification(run.model))
    traversal = run.traverse(**_top(arguments), **choices, real=arguments.real)
    places = {"paper": arguments.paper, "real": arguments.real, "chosen": arguments.latents or arguments.image}
    place = next((name for name, is_asked in places.items() if is_asked), "")
    folder = arguments.out or Path(arguments.run, "figures", place)
    if arguments.paper:
        spectrum = canvas.save(spectrum_chart(run.model), folder / f"figure-04.{arguments.format}")
        print(spectrum, *traversal.save_as_paper(folder, arguments.format), sep="\n")
    else:
        print(*traversal.save(folder, arguments.format), sep="\n")


def _top(arguments: Namespace) -> dict[str, Any]:
    if arguments.latents:
        _refuse_unused(arguments, ["top"], "beside --latents")
    return given(arguments, ["top"])


def examples(arguments: Namespace) -> None:
    run = api.load(arguments.run)
    folder = arguments.out or Path(arguments.run, "figures")
    for picture in ("examples", "worst-explained"):
        outputs.require_output(
            folder / f"{picture}.{arguments.format}", outputs.PICTURES, arguments.data, run.settings["data"]
        )
    data = outputs.read_data(run, arguments, groups=None)
    print(
        *run.draw_examples(folder, data, **_top(arguments), latents=arguments.latents, kind=arguments.format), sep="\n"
    )


def name(arguments: Namespace) -> None:
    run = api.load(arguments.run)
    if arguments.names:
        run.name(dict(arguments.names))
    for number, each in enumerate(run.names, 1):
        if each != f"z{number}":
            print(f"{number}={each}")
    _tell_origins(run)


def _tell_origins(run: Run) -> None:
    """Beside a list of names that programs read."""
    if asked := places(run.latents.origin == ASKED):
        print(f"Of the latents, {ranges(asked)} were asked for, and any others found.", file=sys.stderr)


def encode(arguments: Namespace) -> None:
    run = api.load(arguments.run)
    outputs.require_output(arguments.out, (".npy", ".csv"), *outputs.inputs_of(arguments, run))
    if arguments.uncertainty and (arguments.raw or arguments.pose):
        raise UserError("--uncertainty is that of the delivered latents; drop --raw and --pose")
    data, split = _read_split(run, arguments), arguments.split

    names = _pose_names(run) if arguments.pose else _raw_names(run) if arguments.raw else run.names
    columns = dict(zip(names, run.encode(data, split=split, raw=arguments.raw, pose=arguments.pose).T))
    if arguments.uncertainty:
        columns |= zip((f"sd_{each}" for each in run.names), run.uncertainty(data, split=split).T)
    if arguments.kinds:
        kept = kept_kinds(run) or kinds_of(run, data)
        sorting = Sorting(run.model, kept, replace(data, kept=data.rows(split)))
        found = sorting.kind, sorting.confidence
        columns |= zip(("kind" if "kind" not in columns else "kind_number", "kind_confidence"), found)
    if arguments.traits:
        columns |= run.encode_traits(data, split=split).items()
    if arguments.log_likelihood:
        columns["log_likelihood"] = run.log_likelihood(data, split=split)
    if arguments.out.suffix.lower() == ".csv":
        write_csv(arguments.out, data.table(data.rows(split), columns, bool(data.options.metadata) or data.is_images))
    else:
        write_array(arguments.out, np.stack(list(columns.values()), 1, dtype=np.float32, casting="unsafe"))
    if not (arguments.raw or arguments.pose):
        _tell_origins(run)
    print(arguments.out)


def _pose_names(run: Run) -> list[str]:
    return run.model.latents.name[list(run.model.pinned.values())].tolist()


def _raw_names(run: Run) -> list[str]:
    table = run.latents.sort_values("raw")
    return [(term and does) or f"z{i + 1}" for i, (term, does) in enumerate(zip(table.term, table.does))]


def canonical(arguments: Namespace) -> None:
    run = api.load(arguments.run)
    outputs.require_output(arguments.out, (".npy",), *outputs.inputs_of(arguments, run))
    write_array(arguments.out, run.canonical(_read_split(run, arguments), split=arguments.split))
    print(arguments.out)


def reconstruct(arguments: Namespace) -> None:
    run = api.load(arguments.run)
    outputs.require_output(arguments.out, (".npy", *outputs.PICTURES), *outputs.inputs_of(arguments, run))
    data = _read_split(run, arguments)
    if arguments.out.suffix.lower() == ".npy":
        write_array(arguments.out, run.reconstruct(data, split=arguments.split))
    else:
        first = data.only(data.rows(arguments.split)[:RECONSTRUCTED])
        figure = reconstructions_figure(first.items(slice(None)), torch.from_numpy(run.reconstruct(first)), "given")
        canvas.save(figure, arguments.out)
    print(arguments.out)


def interpolate(arguments: Namespace) -> None:
    run, out = api.load(arguments.run), arguments.out or Path(arguments.run, "figures", "interpolation.png")
    _require_drawable(out, arguments.steps, "--steps", outputs.inputs_of(arguments, run))
    ends = [arguments.a, arguments.b]
    if any(map(str.isdecimal, ends)):
        data = outputs.read_data(run, arguments)
        if any(end.isdecimal() and int(end) >= len(data) for end in ends):
            raise UserError(f"{data.origin} has only the rows 0 to {len(data) - 1}")
        ends = [data.only(torch.tensor([int(end)])) if end.isdecimal() else end for end in ends]
    else:
        _refuse_unused(arguments, ["data", *data_fields()], "when both ends are files")
    way = run.interpolate(ends[0], ends[1], arguments.steps)
    outputs.write_items(out, way if out.suffix.lower() == ".npy" else way[None], [""], "From one item to another")
    print(out)


def _require_drawable(out: Path, count: int, flag: str, inputs: list) -> None:
    outputs.require_output(out, (*outputs.PICTURES, ".npy"), *inputs)
    if out.suffix.lower() != ".npy" and count > MAX_DRAWN:
        raise UserError(f"a picture holds at most {MAX_DRAWN} items in a row; lower {flag}, or write a .npy file")


def _read_split(run: Run, arguments: Namespace) -> Dataset:
    return outputs.read_data(run, arguments, **({"groups": None} if arguments.split == "all" else {}))


def _refuse_unused(arguments: Namespace, names: Iterable[str], reason: str) -> None:
    for name in given(arguments, names):
        raise UserError(f"--{name.replace('_', '-')} does not apply {reason}; drop it")


def decode(arguments: Namespace) -> None:
    run = api.load(arguments.run)
    outputs.require_output(arguments.out, (".npy",), *outputs.inputs_of(arguments, run))
    z = outputs.read_latents(arguments.latents, _raw_names(run) if arguments.raw else run.names)
    with reading(arguments.latents):
        items = run.decode(z, raw=arguments.raw)
    write_array(arguments.out, items)
    print(arguments.out)


def sample(arguments: Namespace) -> None:
    out = arguments.out or Path(arguments.run, "figures", "samples.png")
    run = api.load(arguments.run)
    _require_drawable(out, arguments.count, "--count", outputs.inputs_of(arguments, run))
    views = run.sample(arguments.image, arguments.count, seed=arguments.seed, label=arguments.label)
    outputs.write_items(out, views, [""] * len(views), "Views drawn from the model")
    print(out)
