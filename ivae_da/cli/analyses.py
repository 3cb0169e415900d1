"""The commands that ask a run a question, and those that show what it keeps."""

import json
import sys
from argparse import Namespace
from pathlib import Path

from ivae_da import api
from ivae_da.analysis.contrast import contrast_of, kept_contrast
from ivae_da.analysis.kinds import Sorting, earlier_kinds, kept_kinds, kinds_of
from ivae_da.analysis.maps import map_of
from ivae_da.analysis.outliers import ENDINGS
from ivae_da.analysis.pictures import charts_of, usual_traversal
from ivae_da.checks.advice import Adviser
from ivae_da.checks.record import Check, wrapped
from ivae_da.cli import outputs
from ivae_da.cli.parser import given
from ivae_da.data import locate
from ivae_da.data.columns import column
from ivae_da.data.dataset import Dataset
from ivae_da.errors import UserError
from ivae_da.figures import canvas
from ivae_da.files import write_bytes, write_csv
from ivae_da.run import Run
from ivae_da.settings import data_fields
from ivae_da.store.reading import has_own_data


def kinds(arguments: Namespace) -> None:
    """The run changes last, once all else has worked."""
    run, asked = api.load(arguments.run), given(arguments, ("count", "size", "pose"))
    if arguments.restore and asked:
        raise UserError(f"--restore takes the kinds as they were; drop --{next(iter(asked))}")
    data = _read(run, arguments)
    usual = Path(arguments.run, "kinds")
    other = Path(arguments.run, f"kinds-{Path(data.name).stem}-{data.fingerprint[:8]}")
    folder = arguments.out or (usual if run.is_own(data) else other)
    _require_outputs(arguments, run, folder, "kinds.csv", "evidence.csv", f"kinds.{arguments.format}")
    found = earlier_kinds(run, arguments.restore) if arguments.restore else kinds_of(run, data, **asked)
    stays = (kept := kept_kinds(run)) and kept.digest == found.digest and not arguments.restore
    if stays and arguments.exclude and found.given_names and not found.has_left_out(data):
        print("ivae-da: these kinds have names, so they stay; to fit them again, give --count", file=sys.stderr)
    sorting = Sorting(run.model, found.named(dict(arguments.name)) if arguments.name else found, data)
    paths = sorting.save(folder, arguments.format)
    run.keep(sorting)
    print(wrapped(str(sorting)), *paths, sep="\n")


def traits(arguments: Namespace) -> None:
    run, folder = api.load(arguments.run), arguments.out or Path(arguments.run, "traits")
    _require_outputs(arguments, run, folder, "traits.csv", f"traits.{arguments.format}")
    found = run.traits(repeat=arguments.repeat)
    print(found, *found.save(folder, arguments.format), sep="\n")


def _read(run: Run, arguments: Namespace) -> Dataset:
    """Other data need not have the run's groups."""
    is_other = arguments.data and locate(arguments.data) != run.settings["data"]
    return outputs.read_data(run, arguments, **({"groups": None} if is_other else {}))


def contrast(arguments: Namespace) -> None:
    run, folder = api.load(arguments.run), arguments.out or Path(arguments.run, "contrast")
    tables = (f"{name}.csv" for name in ("findings", "effects", "units", "shares"))
    _require_outputs(arguments, run, folder, *tables, "summary.txt", "caption.txt")
    data = outputs.read_data(run, arguments)
    asked = given(arguments, ("unit", "batch", "reference", "dose", "size", "pose", "only", "noun"))
    result = contrast_of(run, data, arguments.by, **asked)
    paths = result.save(folder, arguments.format)
    if run.is_own(data):
        run.keep(result)
    steps = (f"{reason}\n    {each}" for reason, each in Adviser.of(run).after(result))
    print(wrapped(str(result)), *steps, *paths, sep="\n")


def outliers(arguments: Namespace) -> None:
    run, out = api.load(arguments.run), arguments.out
    outputs.require_output(out, (".csv",), *outputs.inputs_of(arguments, run))
    _require_outputs(arguments, run, out.parent, *(f"{out.stem}{each}.{arguments.format}" for each in ENDINGS))
    found = run.outliers(_read(run, arguments), **given(arguments, ("size", "pose")))
    print(wrapped(str(found)), *found.save(out, arguments.format), sep="\n")


def draw_map(arguments: Namespace) -> None:
    run = api.load(arguments.run)
    outputs.require_output(arguments.out, (*outputs.PICTURES, ".csv", ".npy"), *outputs.inputs_of(arguments, run))
    if arguments.colour and arguments.out.suffix.lower() == ".npy":
        raise UserError("--colour does not apply to a .npy file; drop it, or write a picture or a .csv")
    data = outputs.read_data(run, arguments, groups=None)
    found = map_of(run, data, colour=arguments.colour, **given(arguments, ("size", "pose")))
    print(*filter(None, [found.scope]), found.save(arguments.out, arguments.colour), sep="\n")


def methods(arguments: Namespace) -> None:
    run = api.load(arguments.run)
    if arguments.out:
        outputs.require_output(arguments.out, (".txt", ".md"), *outputs.inputs_of(arguments, run))
        write_bytes(arguments.out, f"{run.methods()}\n".encode(errors="replace"))
    print(arguments.out or run.methods())


def figures(arguments: Namespace) -> None:
    run, kind = api.load(arguments.run), arguments.format
    folder, data = arguments.out or Path(arguments.run, "figures"), run.read() if has_own_data(run.record) else None
    traversal, charts = usual_traversal(run, run.titles, data), charts_of(run.model, data)
    charts |= run.last_check.figures() if run.last_check else {}
    charts |= {"contrast": made.figures()["figure"]} if (made := kept_contrast(run)) else {}
    _require_outputs(arguments, run, folder, "traversals.csv", *(f"{name}.csv" for name in charts))
    paths = [path for name, chart in charts.items() for path in canvas.save_chart(chart, folder / f"{name}.{kind}")]
    if traversal:
        paths += [*traversal.save(folder, kind), write_csv(folder / "traversals.csv", traversal.numbers())]
    print(*paths, sep="\n")


def _check(run: Run, data: Dataset, arguments: Namespace) -> Check:
    others = [api.load(path) for path in arguments.against]
    return run.check(others, data=data, factors=arguments.factors, repeat=arguments.repeat)


def check(arguments: Namespace) -> None:
    run = api.load(arguments.run)
    result = _check(run, outputs.read_data(run, arguments), arguments)
    print(json.dumps(result.to_dict(), indent=2) if arguments.json else result)


def report(arguments: Namespace) -> None:
    run = api.load(arguments.run)
    if arguments.out:
        outputs.require_output(arguments.out, (".html", ".htm"))
    if arguments.show:  # before a check is made and kept
        data = outputs.read_data(run, arguments)
        for name in arguments.show.split(","):
            column(data, name.strip(), "--show")
    compares = arguments.against or arguments.factors or arguments.repeat
    is_asked = compares or given(arguments, ["data", *data_fields()])
    if is_asked or run.last_check is None or run.last_check.summary is None:
        try:
            data = outputs.read_data(run, arguments)
        except UserError as error:
            if is_asked:
                raise
            print(f"ivae-da: the report goes without a new check: {error}", file=sys.stderr)
        else:
            _check(run, data, arguments)
    print(run.report(arguments.out, show=arguments.show or ()))


def _require_outputs(arguments: Namespace, run: Run, folder: Path, *names: str) -> None:
    if folder.exists() and not folder.is_dir():
        raise UserError(f"--out {folder} must be a folder")
    for name in names:
        outputs.require_output(folder / name, (Path(name).suffix.lower(),), *outputs.inputs_of(arguments, run))
