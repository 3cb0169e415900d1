"""The commands that take items in and out of a run's model, and that draw or name its latents."""

import sys
from argparse import Namespace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from ivae_da import api
from ivae_da.cli import outputs
from ivae_da.cli.parser import FORMATS, given
from ivae_da.errors import UserError, reading, require_choice
from ivae_da.files import write_array, write_csv
from ivae_da.run import Run
from ivae_da.settings import data_fields

if TYPE_CHECKING:
    from ivae_da.data.dataset import Dataset

MOST_IN_A_ROW = 600  # items of a picture, since Matplotlib's pictures end at 2^16 pixels
TRAVERSE_FLAGS = ("top", "latents", "image", "steps", "range", "spread", "rows", "magnify", "real")
ENCODE_FLAGS = ("split", "raw", "pose", "uncertainty", "kinds", "traits", "log_likelihood")


def traverse(arguments: Namespace) -> None:
    """Draw the latents' traversals, as sheets, as one image's grid, or in the paper's layout."""
    run = api.load(arguments.run)
    choices = given(arguments, TRAVERSE_FLAGS)
    if arguments.paper:
        require_choice("format for --paper", arguments.format, FORMATS)
        choices.setdefault("magnify", None)
    _require_top_or_latents(arguments)
    folder = arguments.out or _folder_of_traversals(arguments)
    if arguments.grid:
        if choices.get("image", "").isdecimal():
            choices["image"] = int(choices["image"])
        outputs.require_outputs(folder, [f"grid.{arguments.format}"], outputs.inputs_of(arguments, run))
        print(run.grid(**choices).save(folder / f"grid.{arguments.format}"))
        return
    traversal = run.traverse(**choices)
    if arguments.paper:
        outputs.print_paths(run.draw_as_paper(folder, traversal, image_format=arguments.format))
    else:
        outputs.print_paths(traversal.save(folder, arguments.format))


def _folder_of_traversals(arguments: Namespace) -> Path:
    """Return a folder for each sort of traversal, so that one sort does not replace another."""
    figures = Path(arguments.run, "figures")
    if arguments.paper:
        return figures / "paper"
    if arguments.real:
        return figures / "real"
    if arguments.latents or arguments.image:
        return figures / "chosen"
    return figures


def examples(arguments: Namespace) -> None:
    """Draw real items along each latent, and those that are explained worst."""
    run = api.load(arguments.run)
    folder = arguments.out or Path(arguments.run, "figures")
    inputs = [arguments.data, run.settings["data"]]
    for picture in ("examples", "worst-explained"):
        outputs.require_output(folder / f"{picture}.{arguments.format}", outputs.PICTURES, inputs)
    _require_top_or_latents(arguments)
    data = outputs.read_data(run, arguments, groups=None)
    outputs.print_paths(run.draw_examples(folder, data, kind=arguments.format, **given(arguments, ("top", "latents"))))


def name(arguments: Namespace) -> None:
    """Name latents, and list all that have a name."""
    run = api.load(arguments.run)
    if arguments.names:
        run.name(dict(arguments.names))
    for number, latent_name in enumerate(run.names, 1):
        if latent_name != f"z{number}":
            print(f"{number}={latent_name}")
    _tell_origins(run)


def encode(arguments: Namespace) -> None:
    """Write the latents of the data, and any further columns, as a .csv or .npy file."""
    run = api.load(arguments.run)
    outputs.require_output(arguments.out, (".npy", ".csv"), outputs.inputs_of(arguments, run))
    if arguments.uncertainty and (arguments.raw or arguments.pose):  # refused before the data is read
        raise UserError("--uncertainty is given for the ordinary latents only; drop --raw and --pose")
    data = _read_for_split(run, arguments)
    columns = run.encode_columns(data, **given(arguments, ENCODE_FLAGS))
    if arguments.out.suffix.lower() == ".csv":
        with_metadata = bool(data.options.metadata) or data.is_images
        write_csv(arguments.out, data.table(data.rows(arguments.split), columns, with_metadata))
    else:
        write_array(arguments.out, np.stack(list(columns.values()), 1, dtype=np.float32, casting="unsafe"))
    if not (arguments.raw or arguments.pose):
        _tell_origins(run)
    print(arguments.out)


def decode(arguments: Namespace) -> None:
    """Write the items that a file of latents stands for."""
    run = api.load(arguments.run)
    outputs.require_output(arguments.out, (".npy",), outputs.inputs_of(arguments, run))
    z = run.read_latents(arguments.latents, raw=arguments.raw)
    with reading(arguments.latents):  # so that a wrong shape is blamed on the file
        items = run.decode(z, raw=arguments.raw, seed=arguments.seed)
    write_array(arguments.out, items)
    print(arguments.out)


def canonical(arguments: Namespace) -> None:
    """Write the images with their pose undone."""
    run = api.load(arguments.run)
    outputs.require_output(arguments.out, (".npy",), outputs.inputs_of(arguments, run))
    write_array(arguments.out, run.canonical(_read_for_split(run, arguments), split=arguments.split))
    print(arguments.out)


def reconstruct(arguments: Namespace) -> None:
    """Write the items as the model draws them again: all as an array, or the first ones as a picture."""
    run = api.load(arguments.run)
    outputs.require_output(arguments.out, (".npy", *outputs.PICTURES), outputs.inputs_of(arguments, run))
    data = _read_for_split(run, arguments)
    if _is_array(arguments.out):
        write_array(arguments.out, run.reconstruct(data, split=arguments.split))
    else:
        run.draw_reconstructions(arguments.out, data, split=arguments.split)
    print(arguments.out)


def interpolate(arguments: Namespace) -> None:
    """Write the items on the way from one item to another."""
    run = api.load(arguments.run)
    out = arguments.out or Path(arguments.run, "figures", "interpolation.png")
    _require_drawable(out, arguments.steps, "--steps", outputs.inputs_of(arguments, run))
    first, last = _ends(run, arguments)
    way = run.interpolate(first, last, arguments.steps)
    if _is_array(out):
        write_array(out, way)
    else:
        title = "Drawn pictures between two real items" if run.has_trained_decoder else "From one item to another"
        api.draw_items(out, way[None], title)
    print(out)


def _ends(run: Run, arguments: Namespace) -> list[Any]:
    """Return the two ends of an interpolation. A number stands for that row of the data, and all else for a file."""
    ends = [arguments.a, arguments.b]
    if not any(end.isdecimal() for end in ends):
        outputs.refuse_unused(given(arguments, ["data", *data_fields()]), "when both ends are files")
        return ends
    data = outputs.read_data(run, arguments)
    return [data.one(int(end)) if end.isdecimal() else end for end in ends]


def sample(arguments: Namespace) -> None:
    """Write new views of an image, drawn from the model."""
    run = api.load(arguments.run)
    out = arguments.out or Path(arguments.run, "figures", "samples.png")
    _require_drawable(out, arguments.count, "--count", outputs.inputs_of(arguments, run))
    views = run.sample(arguments.image, arguments.count, seed=arguments.seed, label=arguments.label)
    if _is_array(out):
        write_array(out, views)
    else:
        api.draw_items(out, views, "Views drawn from the model")
    print(out)


def _tell_origins(run: Run) -> None:
    """Say which latents were asked for. It goes to stderr, since programs read the rest of the output."""
    sentence = run.describe_origins()
    if sentence:
        print(sentence, file=sys.stderr)


def _read_for_split(run: Run, arguments: Namespace) -> "Dataset":
    """Read the data. The groups decide the split, so they are not needed for `--split all`."""
    if arguments.split == "all":
        return outputs.read_data(run, arguments, groups=None)
    return outputs.read_data(run, arguments)


def _is_array(out: Path) -> bool:
    return out.suffix.lower() == ".npy"


def _require_drawable(out: Path, count: int, flag: str, inputs: list[Any]) -> None:
    """Refuse an output that is no picture or array, or a picture with more items in a row than can be drawn."""
    outputs.require_output(out, (*outputs.PICTURES, ".npy"), inputs)
    if not _is_array(out) and count > MOST_IN_A_ROW:
        raise UserError(f"a picture holds at most {MOST_IN_A_ROW} items in a row; lower {flag}, or write a .npy file")


def _require_top_or_latents(arguments: Namespace) -> None:
    if arguments.latents:
        outputs.refuse_unused(given(arguments, ["top"]), "beside --latents")
