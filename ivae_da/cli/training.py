"""The commands that train: `train`, `train-decoder`, `paper` and `compare`."""

import os
import sys
import warnings
from argparse import Namespace
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import fields
from pathlib import Path
from typing import Any

from ivae_da import api, comparison
from ivae_da.cli import outputs
from ivae_da.cli.flags import varied_settings
from ivae_da.cli.parser import given
from ivae_da.errors import TrainingFailed, UserError
from ivae_da.files import write_bytes
from ivae_da.run import Run
from ivae_da.settings import DEFAULT_DATA, PRESETS, DecoderSettings, data_fields, model_fields

FIRST_FIGURES = {"Spectrum": "spectrum.png", "Reconstructions": "reconstructions.png", "Kinds": "kinds.png"}


def train(arguments: Namespace) -> None:
    """Train a model or go on with one, and say where its figures are and how it ended."""
    settings = _settings_of(arguments)
    data = settings.pop("data")
    stem = Path(data or DEFAULT_DATA).resolve().stem
    with _run_folder(settings.pop("out"), stem, arguments.resume) as out, _failures_held_back() as failures:
        weights_before = _stamp_of_weights(out)
        run = api.fit(data, out=out, resume=arguments.resume, init=arguments.init, began=arguments.began, **settings)
    if _is_leader() and _stamp_of_weights(out) != weights_before:  # or else the run was finished already
        _print_results(run, out)
        for failure in failures:
            warnings.warn(failure, stacklevel=1)


def _print_results(run: Run, out: str | Path) -> None:
    figures = Path(out, "figures")
    for title, name in FIRST_FIGURES.items():
        if (figures / name).exists():
            print(f"{title}: {figures / name}")
    if (figures / "sheet-1.png").exists():
        print(f"Traversals: {figures}, starting with {figures / 'sheet-1.png'}")
    print(f"Trained {out}: {run.informative.sum()} informative latents of {len(run.spectrum)}")
    print(run.describe(), flush=True)
    if run.settings["model"] == "features":
        print("The traversals show real items. `train-decoder` takes five minutes, and then they can be drawn.")


def train_decoder(arguments: Namespace) -> None:
    """Train a decoder for a features run or go on with one, and draw some held-out items with it."""
    run = api.load(arguments.run)
    settings = given(arguments, [spec.name for spec in fields(DecoderSettings)])
    has_trained = run.train_decoder(data=arguments.data, restart=arguments.restart, began=arguments.began, **settings)
    if not _is_leader():
        return
    if not has_trained:
        print("Nothing left to do: a larger --minutes or --steps trains the decoder further", file=sys.stderr)
        return
    picture = run.draw_reconstructions(Path(arguments.run, "figures", "drawn.png"), arguments.data, split="test")
    print(f"Held-out images, above what the decoder draws from their latents: {picture}")
    print("`traverse` now draws each latent, and `check` says which latents the pictures follow.")


def paper(arguments: Namespace) -> None:
    """Train as `train --preset paper` does, or go on with such a run, and write its figures and its check."""
    settings = _settings_of(arguments)
    data = settings.pop("data")
    if settings.get("model", "flow") != "flow":
        raise UserError("`paper` trains a flow; drop --model, or use `train` and then `traverse --paper`")
    with _run_folder(settings.pop("out"), "paper", arguments.resume) as out, _failures_held_back() as failures:
        resume = _holds_paper_run(out) or arguments.resume
        if not resume:
            settings["preset"] = "paper"
        run = api.fit(data, out=out, resume=resume, init=arguments.init, began=arguments.began, **settings)
    if _is_leader():
        _write_paper(run, data, Path(out, "paper"), arguments.format)
        for failure in failures:
            problem = str(failure).partition(";")[0]  # the remedy that follows is for `train`
            warnings.warn(f"{problem}; a larger budget goes on from here", TrainingFailed, stacklevel=1)


def _holds_paper_run(out: str | Path | None) -> bool:
    """Return whether the folder holds a run of `paper` already, and refuse it if it holds any other run."""
    if out is None:
        return False
    config = Path(out, "config.json").expanduser()
    if config.exists() and api.read_settings(config).get("preset") != "paper":
        raise UserError(f"{out} holds a run of another model; choose another --out")
    return config.exists()


def _write_paper(run: Run, source: str | None, folder: Path, image_format: str) -> None:
    data = run.data or run.read(source)  # a run that was finished already has not read its data
    check = run.check(data=data)  # first, so that the figures' titles have the names that it finds
    paths = run.draw_as_paper(folder, run.traverse(spread="class"), data, image_format=image_format)
    write_bytes(folder / "check.txt", f"{check}\n".encode(errors="replace"))
    for condition in check.theorem:
        outputs.print_wrapped(condition)
    outputs.print_paths([*paths, folder / "check.txt"])


def compare(arguments: Namespace) -> None:
    """Train a sweep or score existing runs, and print and write the table."""
    settings = {name: value for name, value in _settings_of(arguments).items() if value is not None}
    out = settings.pop("out", None)
    sweep = given(arguments, ("models", "seeds", "jobs"))
    if arguments.runs:
        varied = ["vary"] if arguments.vary else []
        outputs.refuse_unused([*settings, *sweep, *varied], "to runs that exist")
        if out:
            outputs.require_outputs(Path(out), (), [])
        table = comparison.compare_runs(arguments.runs, scored_on=arguments.scored_on)
    elif out is None:
        raise UserError("give --out, the folder for the runs and their table; or name runs that exist")
    else:
        if "models" in sweep:
            sweep["models"] = [model.strip() for model in sweep["models"].split(",")]
        vary = varied_settings(arguments.vary)
        table = comparison.compare(out=out, vary=vary, scored_on=arguments.scored_on, **sweep, **settings)
    print(table)
    if out:
        outputs.print_paths(table.save(Path(out).expanduser()))


def _settings_of(arguments: Namespace) -> dict[str, Any]:
    """Merge --config, --data-of and the flags, of which the later win. `data` and `out` are always among the keys."""
    flags = given(arguments, ["data", "out", *model_fields(), *data_fields()])
    settings: dict[str, Any] = {"data": None, "out": None}
    if arguments.config:
        model = flags.get("model", PRESETS.get(arguments.preset, {}).get("model"))
        settings |= api.read_settings(arguments.config, model)
    if arguments.data_of:
        settings |= api.data_settings_of(arguments.data_of)
    if "steps" in flags or "minutes" in flags:  # either budget replaces the file's
        settings |= {"steps": None, "minutes": None}
    if "backbone" in flags:  # the file's checksum is that of another backbone
        settings["backbone_sha256"] = None
    return settings | flags


def _is_leader() -> bool:
    """Return whether this is the one process, of those that torchrun starts, which writes and prints."""
    return os.environ.get("RANK", "0") == "0"


def _run_folder(out: str | None, stem: str, resume: bool) -> AbstractContextManager[Any]:
    """Return a context that gives the run folder: `out`, or else a new one in runs/ that is called after `stem`."""
    if out is None and not resume and _is_leader():
        return outputs.new_run_folder(stem)
    return nullcontext(out)


def _stamp_of_weights(out: str | Path | None) -> tuple[int, int] | None:
    """Return a value that changes whenever the run's weights are written, or None if there are none yet."""
    weights = Path(out or "", "weights.safetensors").expanduser()
    return (weights.stat().st_ino, weights.stat().st_mtime_ns) if weights.is_file() else None


@contextmanager
def _failures_held_back() -> Iterator[list[Warning]]:
    """Collect the warnings that training has failed, which belong on the last line. Others are shown as they come."""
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
