"""The commands that train: `train` and `compare`."""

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
from ivae_da.analysis.kinds import kept_kinds
from ivae_da.analysis.pictures import spectrum_chart
from ivae_da.cli import outputs
from ivae_da.cli.parser import OF_THE_PAPER, SHARED, given
from ivae_da.comparison import Comparison
from ivae_da.data import load_data
from ivae_da.data.conversion import conform
from ivae_da.errors import TrainingFailed, UserError
from ivae_da.figures import canvas
from ivae_da.figures.examples import augmentation_figure
from ivae_da.files import write_bytes
from ivae_da.models.shape import ShapeVAE
from ivae_da.run import Run
from ivae_da.settings import DEFAULT_DATA, PRESETS, data_fields, model_fields, split_choices
from ivae_da.store.commands import data_settings, read_settings
from ivae_da.store.folder import RunFolder
from ivae_da.store.reading import only_for_own_data
from ivae_da.trust.findings import ranges, wrapped
from ivae_da.trust.statuses import in_words

NEARLY_ALL = 0.9
NEW = 0.25
# GIN's batch and rate are for 23 million views. Within hours on a CPU, smaller and faster steps get further.
SHORT_PAPER = {"preset": "paper", "batch_size": 96, "learning_rate": 2e-3, "schedule": "linear"}
SHOWN = 5  # items, as in the paper's Fig. 3


def train(arguments: Namespace) -> None:
    flags = given(arguments, model_fields() | data_fields())
    model = flags.get("model", PRESETS.get(arguments.preset, {}).get("model"))
    settings = read_settings(arguments.config, model) if arguments.config else {}
    settings |= data_settings(RunFolder(arguments.data_of).read_record()) if arguments.data_of else {}
    if flags.keys() & {"steps", "minutes"}:
        settings |= {"steps": None, "minutes": None}
    if "backbone" in flags:
        settings["backbone_sha256"] = None
    data, out = settings.pop("data", None), settings.pop("out", None)
    data, out = arguments.data or data, arguments.out or out
    leads = os.environ.get("RANK", "0") == "0"
    with ExitStack() as stack:
        if out is None and not arguments.resume and leads:
            out = stack.enter_context(outputs.new_run_folder(Path(data or DEFAULT_DATA).resolve().stem))
        written = _written_at(out)
        with _failures_held_back() as failures:
            run = api.fit(
                data, out=out, resume=arguments.resume, init=arguments.init, began=arguments.began, **settings | flags
            )
    if leads and _written_at(out) != written:
        _print_results(run, out)
        for failure in failures:
            warnings.warn(failure, stacklevel=1)


def paper(arguments: Namespace) -> None:
    folder, flags = RunFolder(arguments.out), given(arguments, [*OF_THE_PAPER, *data_fields()])
    if goes_on := folder.config.exists():
        if folder.read_record().settings().get("preset") != "paper":
            raise UserError(f"{folder.path} holds a run of another model; choose another --out")
    elif flags.keys() & {"steps", "minutes"}:
        flags |= SHORT_PAPER
    else:
        raise UserError("give a budget, as --minutes 60 or --steps N; `train --preset paper` has GIN's full schedule")
    with _failures_held_back() as failures:
        run = api.fit(arguments.data, out=folder.path, resume=goes_on, began=arguments.began, **flags)
    data, out, kind = run.read(arguments.data), folder.path / "paper", arguments.format
    views = augmentation_figure(data.items(data.pick("all", SHOWN)), run.model.policy)
    paths = [
        canvas.save(each, out / f"figure-0{number}.{kind}")
        for number, each in ((3, views), (4, spectrum_chart(run.model)))
    ]
    paths += run.traverse().save_as_paper(out, kind)
    check = run.check(data=data)
    write_bytes(out / "check.txt", f"{check}\n".encode(errors="replace"))
    print(*(wrapped(str(each)) for each in check.theorem), *paths, out / "check.txt", sep="\n")
    for failure in failures:  # whose remedies are flags of `train`
        warnings.warn(f"{str(failure).partition(';')[0]}; a larger budget goes on from here", TrainingFailed, 1)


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
        print(wrapped("\n".join([*lines, str(kept_kinds(run))])), flush=True)
        return
    if informative >= NEARLY_ALL * latents and latents < math.prod(run.read().shape):
        print(f"That is nearly all of --latents {latents}, so this setting is the limit, and not the data")
    if isinstance(model := run.model, ShapeVAE) and not model.atlas.is_fitted:
        print("Templates do not suit this data, or training was short, so the modes of shape are rougher")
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
