"""The commands that go on from the latents: `kinds`, `contrast`, `outliers`, `map`, `methods` and `figures`."""

import sys
from argparse import Namespace
from pathlib import Path

from ivae_da import api
from ivae_da.checks.charts import check_figures
from ivae_da.checks.layout import wrapped
from ivae_da.cli import outputs
from ivae_da.cli.parser import given
from ivae_da.data import Dataset
from ivae_da.data.loading import locate
from ivae_da.errors import UserError
from ivae_da.figures import canvas
from ivae_da.run import Run
from ivae_da.runs.drawing import reconstructions_of, spectrum_of, usual_magnification
from ivae_da.studies.contrast import contrast_of
from ivae_da.studies.kinds import KindsStudy, kinds_of
from ivae_da.studies.maps import map_of
from ivae_da.studies.outliers import has_own_data
from ivae_da.system.files import write_bytes, write_csv


def kinds(arguments: Namespace) -> None:
    """The run changes last, once all else has worked."""
    run, asked = api.load(arguments.run), given(arguments, ("count", "size", "pose"))
    if arguments.restore and asked:
        raise UserError(f"--restore takes the kinds as they were; drop --{next(iter(asked))}")
    data = _read(run, arguments)
    usual = Path(arguments.run, "kinds")
    other = Path(arguments.run, f"kinds-{Path(data.name).stem}-{data.fingerprint[:8]}")
    folder = arguments.out or (usual if run._trained.is_own(data) else other)
    _require_outputs(arguments, run, folder, "kinds.csv", "evidence.csv", f"kinds.{arguments.format}")
    found = run._earlier_kinds(arguments.restore) if arguments.restore else kinds_of(run._trained, data, **asked)
    if found is run._trained.kinds and arguments.exclude and found.given_names and not found.has_left_out(data):
        print("ivae-da: these kinds have names, so they stay; to fit them again, give --count", file=sys.stderr)
    study = KindsStudy(run._trained, found.named(dict(arguments.name)) if arguments.name else found, data)
    paths = study.save(folder, arguments.format)
    run._keep_kinds(study.kinds, is_saved=folder.resolve() == usual.resolve())
    print(wrapped(str(study)), *paths, sep="\n")


def _read(run: Run, arguments: Namespace) -> Dataset:
    """Other data need not have the run's groups."""
    is_other = arguments.data and locate(arguments.data) != run.settings["data"]
    return outputs.read_data(run, arguments, **({"groups": None} if is_other else {}))


def contrast(arguments: Namespace) -> None:
    run = api.load(arguments.run)
    _require_outputs(arguments, run, arguments.out, "effects.csv", "units.csv", "shares.csv", "summary.txt")
    data, asked = (
        outputs.read_data(run, arguments),
        given(arguments, ("unit", "batch", "reference", "dose", "size", "pose")),
    )
    result = contrast_of(run._trained, data, arguments.by, **asked)
    paths = result.save(arguments.out, arguments.format)
    run._keep_contrast(result, data)
    print(result, *paths, sep="\n")


def outliers(arguments: Namespace) -> None:
    run, out = api.load(arguments.run), arguments.out
    outputs.require_output(out, (".csv",), *outputs.inputs_of(arguments, run))
    _require_outputs(arguments, run, out.parent, f"{out.stem}.{arguments.format}")
    found = run.outliers(_read(run, arguments), **given(arguments, ("size", "pose")))
    print(wrapped(str(found)), *found.save(out, arguments.format), sep="\n")


def draw_map(arguments: Namespace) -> None:
    run = api.load(arguments.run)
    outputs.require_output(arguments.out, (*outputs.PICTURES, ".csv", ".npy"), *outputs.inputs_of(arguments, run))
    if arguments.colour and arguments.out.suffix.lower() == ".npy":
        raise UserError("--colour does not apply to a .npy file; drop it, or write a picture or a .csv")
    data = outputs.read_data(run, arguments, groups=None)
    found = map_of(run._trained, data, colour=arguments.colour, **given(arguments, ("size", "pose")))
    print(*filter(None, [found.scope]), found.save(arguments.out, arguments.colour), sep="\n")


def methods(arguments: Namespace) -> None:
    run = api.load(arguments.run)
    if arguments.out:
        outputs.require_output(arguments.out, (".txt", ".md"), *outputs.inputs_of(arguments, run))
        write_bytes(arguments.out, f"{run.methods()}\n".encode(errors="replace"))
    print(arguments.out or run.methods())


def figures(arguments: Namespace) -> None:
    run, kind = api.load(arguments.run), arguments.format
    trained, folder = run._trained, arguments.out or Path(arguments.run, "figures")
    charts = {"spectrum": spectrum_of(trained)} | (check_figures(run.last_check) if run.last_check else {})
    if has_own_data(trained):
        charts["reconstructions"] = reconstructions_of(trained, run.read())
    _require_outputs(arguments, run, folder, "traversals.csv", *(f"{name}.csv" for name in charts))
    traversal = run.traverse(magnify=usual_magnification(trained))
    paths = [path for name, chart in charts.items() for path in canvas.save_chart(chart, folder / f"{name}.{kind}")]
    print(*paths, *traversal.save(folder, kind), write_csv(folder / "traversals.csv", traversal.numbers()), sep="\n")


def _require_outputs(arguments: Namespace, run: Run, folder: Path, *names: str) -> None:
    if folder.exists() and not folder.is_dir():
        raise UserError(f"--out {folder} must be a folder")
    for name in names:
        outputs.require_output(folder / name, (Path(name).suffix.lower(),), *outputs.inputs_of(arguments, run))
