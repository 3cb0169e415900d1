"""The commands that ask a run a question, and those that show what it keeps.

A command that changes the run does so last, so that one which fails leaves the run as it was.
"""

import json
import sys
from argparse import Namespace
from pathlib import Path
from typing import TYPE_CHECKING

from ivae_da import api
from ivae_da.cli import outputs
from ivae_da.cli.parser import given
from ivae_da.errors import UserError
from ivae_da.files import write_bytes
from ivae_da.run import Run
from ivae_da.settings import data_fields

if TYPE_CHECKING:
    from ivae_da.checks.record import Check
    from ivae_da.data.dataset import Dataset

CONTRAST_FILES = ("findings.csv", "effects.csv", "units.csv", "shares.csv", "summary.txt", "caption.txt")
CONTRAST_FLAGS = ("unit", "batch", "reference", "dose", "size", "pose", "only", "noun")


def kinds(arguments: Namespace) -> None:
    """Find, name or restore the run's kinds, and write each item's kind with the sheets."""
    run = api.load(arguments.run)
    asked = given(arguments, ("count", "size", "pose"))
    if arguments.restore and asked:
        raise UserError(f"--restore takes the kinds as they were; drop --{next(iter(asked))}")
    data = _read_own_or_other(run, arguments)
    usual_name = "kinds" if run.is_own(data) else f"kinds-{Path(data.name).stem}-{data.fingerprint[:8]}"
    folder = arguments.out or Path(arguments.run, usual_name)
    names = ("kinds.csv", "evidence.csv", f"kinds.{arguments.format}")
    outputs.require_outputs(folder, names, outputs.inputs_of(arguments, run))

    sorting = run.sort(data, back=arguments.restore, **asked)
    if arguments.exclude and not arguments.restore and sorting.is_held_by_names:
        print("ivae-da: these kinds have names, so they stay; to fit them again, give --count", file=sys.stderr)
    if arguments.name:
        sorting = sorting.named(dict(arguments.name))
    paths = sorting.save(folder, arguments.format)
    run.keep_kinds(sorting)
    outputs.print_wrapped(sorting)
    outputs.print_paths(paths)


def traits(arguments: Namespace) -> None:
    """Find what varies within each kind, and write its table and sheets."""
    run = api.load(arguments.run)
    folder = arguments.out or Path(arguments.run, "traits")
    outputs.require_outputs(folder, ("traits.csv", f"traits.{arguments.format}"), outputs.inputs_of(arguments, run))
    result = run.traits(repeat=arguments.repeat)
    paths = result.save(folder, arguments.format)
    print(result)
    outputs.print_paths(paths)


def contrast(arguments: Namespace) -> None:
    """Say what differs between groups, and write the tables and figures."""
    run = api.load(arguments.run)
    folder = arguments.out or Path(arguments.run, "contrast")
    outputs.require_outputs(folder, CONTRAST_FILES, outputs.inputs_of(arguments, run))
    data = outputs.read_data(run, arguments)
    result = run.contrast(arguments.by, data=data, keep=False, **given(arguments, CONTRAST_FLAGS))
    paths = result.save(folder, arguments.format)
    if run.is_own(data):
        run.keep_contrast(result)
    outputs.print_wrapped(result)
    for reason, command in run.advice(result):
        print(f"{reason}\n    {command}")
    outputs.print_paths(paths)


def outliers(arguments: Namespace) -> None:
    """Write the table of damaged items, unusual ones and copies, with their sheets beside it."""
    run, out = api.load(arguments.run), arguments.out
    inputs = outputs.inputs_of(arguments, run)
    outputs.require_output(out, (".csv",), inputs)
    sheets = [f"{out.stem}{ending}.{arguments.format}" for ending in ("", "-unusual", "-copies")]
    outputs.require_outputs(out.parent, sheets, inputs)
    result = run.outliers(_read_own_or_other(run, arguments), **given(arguments, ("size", "pose")))
    paths = result.save(out, arguments.format)
    outputs.print_wrapped(result)
    outputs.print_paths(paths)


def draw_map(arguments: Namespace) -> None:
    """Write a map of the items, or its coordinates."""
    run = api.load(arguments.run)
    outputs.require_output(arguments.out, (*outputs.PICTURES, ".csv", ".npy"), outputs.inputs_of(arguments, run))
    if arguments.colour and arguments.out.suffix.lower() == ".npy":
        raise UserError("--colour does not apply to a .npy file; drop it, or write a picture or a .csv")
    data = outputs.read_data(run, arguments, groups=None)
    result = run.map(data, **given(arguments, ("size", "pose", "colour")))
    path = result.save(arguments.out, arguments.colour)
    if result.scope:
        print(result.scope)
    print(path)


def label(arguments: Namespace) -> None:
    """Write every item's label, with a sheet of the items to name next."""
    run, out = api.load(arguments.run), arguments.out
    inputs = outputs.inputs_of(arguments, run)
    outputs.require_output(out, (".csv",), inputs)
    outputs.require_outputs(out.parent, [f"{out.stem}-next.{arguments.format}"], inputs)
    data = _read_own_or_other(run, arguments)
    if arguments.as_kinds and not run.is_own(data):
        raise UserError("--as-kinds needs the run's own data, since other data never changes a run; drop one")
    result = run.label(arguments.examples, data)
    paths = result.save(out, arguments.format)
    outputs.print_wrapped(result)
    if arguments.as_kinds:
        run.keep_kinds(result)
        print("The labels are now the run's kinds; `kinds --restore` brings back any that it had before.")
    outputs.print_paths(paths)


def similar(arguments: Namespace) -> None:
    """List the items that are most like a given one, and write their sheet or their table."""
    run = api.load(arguments.run)
    out = arguments.out or Path(arguments.run, "figures", "similar.png")
    outputs.require_output(out, (*outputs.PICTURES, ".csv"), outputs.inputs_of(arguments, run))
    data = _read_own_or_other(run, arguments)
    to = arguments.to
    if to.isdecimal():
        to = int(to)
    elif data.file_names and to in data.file_names and not Path(to).exists():  # a name as our own tables give it
        to = data.file_names.index(to)
    result = run.similar(to, arguments.count, data=data)
    path = result.save(out)
    print(result)
    print(path)


def methods(arguments: Namespace) -> None:
    """Print the paragraph of methods, or write it to a file."""
    run = api.load(arguments.run)
    if arguments.out is None:
        print(run.methods())
        return
    outputs.require_output(arguments.out, (".txt", ".md"), outputs.inputs_of(arguments, run))
    write_bytes(arguments.out, f"{run.methods()}\n".encode(errors="replace"))
    print(arguments.out)


def figures(arguments: Namespace) -> None:
    """Write the run's figures, each with its numbers."""
    run = api.load(arguments.run)
    folder = arguments.out or Path(arguments.run, "figures")
    result = run.figures()
    tables = [f"{name}.csv" for name in ("traversals", *result.charts)]
    outputs.require_outputs(folder, tables, outputs.inputs_of(arguments, run))
    outputs.print_paths(result.save(folder, arguments.format))


def check(arguments: Namespace) -> None:
    """Check the run, or the files of latents, and print the result as text or as JSON."""
    if bool(arguments.run) == bool(arguments.latents):
        raise UserError("give either a run's folder, or files of latents with --latents")
    if arguments.latents:
        for_runs = ("data", "repeat", "against", *data_fields())
        outputs.refuse_unused([name for name in for_runs if getattr(arguments, name)], "to --latents")
        result = api.check_latents(*arguments.latents, factors=arguments.factors)
    else:
        run = api.load(arguments.run)
        result = _check(run, outputs.read_data(run, arguments), arguments)
    print(json.dumps(result.to_dict(), indent=2) if arguments.json else result)


def report(arguments: Namespace) -> None:
    """Write the page. The run is checked first if the flags ask for a check, or if it has no statuses yet."""
    run = api.load(arguments.run)
    if arguments.out:
        outputs.require_output(arguments.out, (".html", ".htm"))
    if arguments.show:  # a wrong name is refused before a check is made and kept
        api.require_columns(outputs.read_data(run, arguments), arguments.show.split(","), "--show")
    if arguments.against or arguments.factors or arguments.repeat or given(arguments, ["data", *data_fields()]):
        _check(run, outputs.read_data(run, arguments), arguments)
    elif run.last_check is None or run.last_check.summary is None:
        try:
            data = outputs.read_data(run, arguments)
        except UserError as error:
            print(f"ivae-da: the report goes without a new check: {error}", file=sys.stderr)
        else:
            _check(run, data, arguments)
    print(run.report(arguments.out, show=arguments.show or ()))


def _check(run: Run, data: "Dataset", arguments: Namespace) -> "Check":
    others = [api.load(path) for path in arguments.against]
    return run.check(others, data=data, factors=arguments.factors, repeat=arguments.repeat)


def _read_own_or_other(run: Run, arguments: Namespace) -> "Dataset":
    """Read the data. If it is not the run's own, it need not have the column of the run's groups."""
    if arguments.data and not run.is_own_source(arguments.data):
        return outputs.read_data(run, arguments, groups=None)
    return outputs.read_data(run, arguments)
