"""The commands that train: `train`, `paper` and `compare`."""

import math
import os
import warnings
from argparse import Namespace
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from ivae_da import api
from ivae_da.analysis.kinds import kept_kinds, left_out
from ivae_da.analysis.pictures import spectrum_chart
from ivae_da.checks.record import ranges, wrapped
from ivae_da.checks.statuses import in_words, what_follows_columns
from ivae_da.cli import outputs
from ivae_da.cli.parser import SHARED, given
from ivae_da.comparison import Comparison
from ivae_da.data import load_data
from ivae_da.data.conversion import conform
from ivae_da.data.dataset import Dataset
from ivae_da.errors import TrainingFailed, UserError
from ivae_da.figures import canvas
from ivae_da.figures.examples import augmentation_figure
from ivae_da.files import write_bytes
from ivae_da.run import Run
from ivae_da.settings import DEFAULT_DATA, PRESETS, data_fields, model_fields, split_choices
from ivae_da.store.commands import data_settings, read_settings
from ivae_da.store.folder import RunFolder
from ivae_da.store.reading import only_for_own_data

NEARLY_ALL = 0.9
NEW = 0.25
SHOWN = 5  # items, as in the paper's Fig. 3


def train(arguments: Namespace) -> None:
    settings, leads = _settings_of(arguments), os.environ.get("RANK", "0") == "0"
    data, out = settings.pop("data"), settings.pop("out")
    with ExitStack() as stack:
        if out is None and not arguments.resume and leads:
            out = stack.enter_context(outputs.new_run_folder(Path(data or DEFAULT_DATA).resolve().stem))
        written = _written_at(out)
        with _failures_held_back() as failures:
            run = api.fit(
                data, out=out, resume=arguments.resume, init=arguments.init, began=arguments.began, **settings
            )
    if leads and _written_at(out) != written:
        _print_results(run, out)
        for failure in failures:
            warnings.warn(failure, stacklevel=1)


def paper(arguments: Namespace) -> None:
    """Train as `train --preset paper` does, or go on with such a run, and write its figures and its check."""
    settings, leads = _settings_of(arguments), os.environ.get("RANK", "0") == "0"
    data, out = settings.pop("data"), settings.pop("out")
    if settings.get("model", "flow") != "flow":
        raise UserError("`paper` trains a flow; drop --model, or use `train` and then `traverse --paper`")
    with ExitStack() as stack:
        if out is None and not arguments.resume and leads:
            out = stack.enter_context(outputs.new_run_folder("paper"))
        goes_on = arguments.resume or (out is not None and RunFolder(out).config.exists())
        if goes_on and out is not None and RunFolder(out).read_record().settings().get("preset") != "paper":
            raise UserError(f"{out} holds a run of another model; choose another --out")
        if not goes_on:
            settings["preset"] = "paper"
        with _failures_held_back() as failures:
            run = api.fit(data, out=out, resume=goes_on, init=arguments.init, began=arguments.began, **settings)
    if leads:
        _write_paper(run, run.read(data) if run.data is None else run.data, Path(out) / "paper", arguments.format)
        for failure in failures:
            warnings.warn(f"{str(failure).partition(';')[0]}; a larger budget goes on from here", TrainingFailed, 1)


def _settings_of(arguments: Namespace) -> dict[str, Any]:
    """Merge --config, --data-of and the flags, of which the later win. `data` and `out` are always among them."""
    flags = given(arguments, ["data", "out", *model_fields(), *data_fields()])
    model = flags.get("model", PRESETS.get(arguments.preset, {}).get("model"))
    settings = read_settings(arguments.config, model) if arguments.config else {}
    settings |= data_settings(RunFolder(arguments.data_of).read_record()) if arguments.data_of else {}
    if flags.keys() & {"steps", "minutes"}:
        settings |= {"steps": None, "minutes": None}
    if "backbone" in flags:
        settings["backbone_sha256"] = None
    return {"data": None, "out": None} | settings | flags


def _write_paper(run: Run, data: Dataset, out: Path, kind: str) -> None:
    check = run.check(data=data)  # first, so that the titles have its names
    views = augmentation_figure(data.items(data.pick("all", SHOWN)), run.model.policy)
    paths = [
        canvas.save(figure, out / f"figure-0{number}.{kind}")
        for number, figure in ((3, views), (4, spectrum_chart(run.model)))
    ]
    paths += run.traverse(spread="class").save_as_paper(out, kind)
    write_bytes(out / "check.txt", f"{check}\n".encode(errors="replace"))
    print(*(wrapped(str(condition)) for condition in check.theorem), *paths, out / "check.txt", sep="\n")


def _written_at(out: str | Path | None) -> tuple[int, int] | None:
    """Tells one writing of the run's weights from another."""
    weights = RunFolder(out or "").weights
    return (weights.stat().st_ino, weights.stat().st_mtime_ns) if weights.is_file() else None


@contextmanager
def _failures_held_back() -> Iterator[list[Warning]]:
    """The warning of a failed run belongs on the last line. Others are shown as they come."""
    failures: list[Warning] = []
    show = warnings.showwarning

    def hold(message: Any, *place: Any, **more: Any) -> None:
        if isinstance(message, TrainingFailed):
            failures.append(message)
        else:
            show(message, *place, **more)

    with warnings.catch_warnings():
        warnings.showwarning = hold
        yield failures


def _print_results(run: Run, out: str | Path) -> None:
    figures, informative, latents = Path(out) / "figures", int(run.informative.sum()), run.settings["latents"]
    for name, file in {
        "Spectrum": "spectrum.png",
        "Reconstructions": "reconstructions.png",
        "Kinds": "kinds.png",
    }.items():
        if (figures / file).exists():
            print(f"{name}: {figures / file}")
    if (figures / "sheet-1.png").exists():
        print(f"Traversals: {figures}, starting with {figures / 'sheet-1.png'}")
    print(f"Trained {out}: {informative} informative latents of {len(run.spectrum)}")
    if verdicts := run.model.summary.verdicts:
        lines, table = in_words(run.latents), run.latents
        if new := [i for i, each in enumerate(verdicts) if each.measured < NEW and table.informative[i]]:
            lines.append(f"New beyond size and brightness, which explain under {NEW:.0%} of each: {ranges(new)}")
        lines += [f"{kept_kinds(run)} {left_out(run.model)}".strip(), what_follows_columns(run, table, run.read())]
        print(wrapped("\n".join(filter(None, lines))), flush=True)
        return
    if informative >= NEARLY_ALL * latents and latents < math.prod(run.read().shape):
        print(f"That is nearly all of --latents {latents}, so this setting is the limit, and not the data")
    for caveat in run.model.caveats():
        print(caveat)
    print(run.outcome, flush=True)


def compare(arguments: Namespace) -> None:
    settings = split_choices({**given(arguments, SHARED), "minutes": arguments.minutes})[0]
    options = given(arguments, data_fields())
    data, scored = api.load_data(arguments.data or DEFAULT_DATA, **options), None
    if arguments.scored_on:
        fitted = data.preprocessing()
        alike = replace(data.options, **only_for_own_data(data.options))
        scored = conform(load_data(arguments.scored_on, replace(alike, groups=None), fitted), fitted)
    comparison = Comparison(data, arguments.out, settings.pop("minutes"), settings, scored)
    entrants = {name: comparison.entrant(name) for name in map(str.strip, arguments.models.split(","))}
    table = comparison.run(entrants, arguments.seeds)
    print(table.markdown(), *table.save(arguments.out), sep="\n")
