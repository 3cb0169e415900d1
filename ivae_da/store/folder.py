"""The run folder. Every file is replaced atomically, and reading one never executes code."""

import hashlib
import io
import json
import pickle
import warnings
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, TypeVar

import filelock
import numpy as np
import safetensors
import safetensors.torch
import torch
from torch import Tensor

from ivae_da.errors import UserError
from ivae_da.files import read_json, write_array, write_bytes, write_json
from ivae_da.identify.factors import FactorMatch
from ivae_da.models.base import Model
from ivae_da.models.latents import Outcome, Summary, Verdict
from ivae_da.settings import DataOptions
from ivae_da.store.commands import command
from ivae_da.store.migrations import has_unnamed_tables, migrate, migrate_about, migrate_checkpoint
from ivae_da.store.reading import relocated
from ivae_da.store.record import FORMAT, RunRecord

TRAINED, SUMMARY = "model.", "summary."
STORED_AS = {"stds": "spreads"}
# The files of the results that a run keeps. Checks on other data come before the one on its own.
KEPT = (
    *("names.json", "seen.npy", "kinds.safetensors", "earlier-kinds/[0-9]*.safetensors"),
    *(
        "traits.safetensors",
        "contrast.json",
        "outliers.json",
        "map.json",
        f"check-{'[0-9a-f]' * 12}.json",
        "check.json",
    ),
)
KEPT_TABLES = {"metadata": "metadata", "exclude": "excluded"}  # the options, and the names of their copies
DAMAGE = (ValueError, KeyError, TypeError, AttributeError, RuntimeError, EOFError, OSError)
T = TypeVar("T")


class RunFolder:
    def __init__(self, path: str | Path) -> None:
        self.path = Path(path).expanduser()
        self.config = self.path / "config.json"
        self.weights = self.path / "weights.safetensors"
        self.checkpoint = self.path / "resume.pt"
        self.timing = self.path / "timing.json"  # apart from the weights, which repeat bit for bit
        self.split = self.path / "split.npy"
        self.kinds_table = self.path / "kinds"
        self.report = self.path / "report.html"
        self.halves = self.path / "halves"
        self.earlier = self.path / "earlier"
        self.lock = self.path / ".lock"
        self.figures = self.path / "figures"
        self.events = self.path / "tensorboard"

    def half(self, number: int) -> "RunFolder":
        return RunFolder(self.halves / str(number))

    @property
    def has_figures(self) -> bool:
        return (self.figures / "spectrum.png").exists()  # which is drawn last

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Where the system has `flock`, it holds the lock for this process, so a killed one leaves none behind."""
        self.path.mkdir(parents=True, exist_ok=True)
        lock = filelock.FileLock(self.lock)
        try:
            lock.acquire(blocking=False)
        except filelock.Timeout:
            raise UserError(
                f"another process is training {self.path}; wait for it, or choose another --out. "
                f"If that process is dead, delete {self.lock}"
            ) from None
        try:
            for leftover in self.path.rglob(".*.partial"):
                leftover.unlink()
            yield
        finally:
            lock.release()

    def require_unused(self) -> None:
        if self.config.exists():
            raise UserError(f"{self.path} already holds a run; choose another --out, or go on with --resume")
        if self.path.exists() and (not self.path.is_dir() or any(self.path.glob("[!.]*"))):
            raise UserError(f"{self.path} exists and is not an empty folder; choose another --out")

    def kept_files(self) -> list[Path]:
        """Those of one sort from the oldest on."""
        by_sort = (sorted(self.path.glob(pattern), key=lambda path: path.stat().st_mtime_ns) for pattern in KEPT)
        return [path for paths in by_sort for path in paths]

    def read_kept(self) -> dict[str, bytes]:
        contents = {path: if_whole(path, path.read_bytes) for path in self.kept_files()}
        return {path.relative_to(self.path).as_posix(): each for path, each in contents.items() if each is not None}

    @property
    def resume_command(self) -> str:
        return f"`{command('train', '--out', self.path, '--resume')}`"

    def write_record(self, record: RunRecord) -> None:
        if record.split is not None:
            write_array(self.split, record.split)
        write_json(self.config, record.to_dict(self.path))

    def read_record(self) -> RunRecord:
        if not self.config.is_file():
            raise UserError(
                f"{self.path} holds no run (no config.json); check the path, or start one with `ivae-da train`"
            )
        with intact(self.config):
            content = read_json(self.config)
            if content["format"] <= FORMAT:
                record = RunRecord.from_dict(migrate(content), self.path)
                record.split = if_whole(self.split, lambda: np.load(self.split)) if self.split.exists() else None
                return relocated(self._with_kept_tables(record), self.path)
        raise UserError(
            f"{self.path} has format {content['format']}, and this release reads up to {FORMAT}; upgrade ivae_da"
        )

    def keep_tables(self, options: DataOptions) -> None:
        """Copies of the metadata and the exclusions that the run was trained with."""
        for option, name in KEPT_TABLES.items():
            if (table := getattr(options, option)) and Path(table).is_file():
                write_bytes(self.path / f"{name}{Path(table).suffix.lower() or '.txt'}", Path(table).read_bytes())

    def _with_kept_tables(self, record: RunRecord) -> RunRecord:
        """The run's copy of a table serves where the record names none that is there."""
        for option, name in KEPT_TABLES.items():
            kept, named = next(self.path.glob(f"{name}.*"), None), getattr(record.options, option)
            if kept and not (named and Path(named).is_file()) and (named or has_unnamed_tables(record)):
                copy: dict[str, Any] = {option: str(kept.resolve())}
                record.options = replace(record.options, **copy)
        return record

    def write_checkpoint(self, state: dict[str, Any]) -> None:
        buffer = io.BytesIO()  # torch's own writer hides a full disk behind an obscure error
        torch.save(state, buffer)
        write_bytes(self.checkpoint, buffer.getvalue())

    @contextmanager
    def reading_checkpoint(self) -> Iterator[dict[str, Any]]:
        with intact(self.checkpoint):
            with zipfile.ZipFile(self.checkpoint) as archive:
                if archive.testzip():
                    raise ValueError("wrong checksum")
            try:
                state = torch.load(self.checkpoint, map_location="cpu", weights_only=True)
            except pickle.UnpicklingError:
                raise ValueError("it holds more than tensors and numbers") from None
            yield migrate_checkpoint(state)

    def checkpoint_step(self) -> int | None:
        """None without a whole checkpoint."""
        with suppress(UserError), self.reading_checkpoint() as state:
            return int(state["step"])
        return None

    def write_weights(self, model: Model) -> None:
        summary = model.summary
        tensors = stored_tensors(model) | {
            SUMMARY + STORED_AS.get(name, name): value
            for name, value in vars(summary).items()
            if isinstance(value, Tensor)
        }
        tensors = {name: tensor.clone(memory_format=torch.contiguous_format) for name, tensor in tensors.items()}
        about = {
            "row_names": summary.row_names,
            "factors": list(map(asdict, summary.factors)),
            "shape_names": summary.shape_names,
            "within": summary.within,
            "verdicts": summary.verdicts,
            "backbone": summary.backbone,
            "outcome": summary.outcome and asdict(replace(summary.outcome, seconds=None)),
            "sha256": digest(tensors),
        }
        if summary.outcome and summary.outcome.seconds is not None:
            write_json(self.timing, {"seconds": summary.outcome.seconds})
        write_bytes(self.weights, safetensors.torch.save(tensors, {"about": json.dumps(about)}))

    def read_tensors(self) -> tuple[dict[str, Tensor], dict[str, Any]]:
        """All that the weights file holds, checked against its checksum."""
        if not self.weights.exists():
            raise UserError(f"{self.path} has no {self.weights.name} yet; finish it with {self.resume_command}")
        try:
            with intact(self.weights), safetensors.safe_open(self.weights, "pt") as file:
                names, about = file.keys(), json.loads(file.metadata()["about"])
                tensors = {name: file.get_tensor(name).clone() for name in names}
                if digest(tensors) != about["sha256"]:
                    raise ValueError("wrong checksum")
        except UserError as error:
            if self.checkpoint_step() is None:
                raise
            with intact(self.weights, f"rebuild it from the checkpoint with {self.resume_command}"):
                raise error.__cause__ or error from None
        return tensors, migrate_about(about)

    def read_weights(self, model: Model) -> None:
        """Into the model, with its summary."""
        tensors, about = self.read_tensors()
        with intact(self.weights):
            kept = {name.removeprefix(SUMMARY): tensors.pop(name) for name in list(tensors) if name.startswith(SUMMARY)}
            for name, stored in STORED_AS.items():
                kept[name] = kept.pop(stored)
            model.load_state_dict({name.removeprefix(TRAINED): tensor for name, tensor in tensors.items()})
            model.summary = Summary(
                **kept,
                row_names=about["row_names"],
                shape_names={int(place): name for place, name in about["shape_names"].items()},
                within=about["within"],
                backbone=about["backbone"],
                verdicts=[Verdict(*each) for each in about["verdicts"]],
                factors=[FactorMatch(**match) for match in about["factors"]],
                outcome=about["outcome"] and Outcome(**about["outcome"]),
            )
        if model.summary.outcome and self.timing.exists():
            model.summary.outcome.seconds = if_whole(self.timing, lambda: float(read_json(self.timing)["seconds"]))


@contextmanager
def intact(file: object, remedy: str = "restore it from a copy") -> Iterator[None]:
    try:
        yield
    except (*DAMAGE, safetensors.SafetensorError, zipfile.BadZipFile, pickle.UnpicklingError) as error:
        cause = " ".join(str(error).split())[:160]
        raise UserError(f"{file} is damaged or does not fit this run ({cause}); {remedy}") from error


def if_whole(file: object, read: Callable[[], T]) -> T | None:
    """For a file that the run can do without: None, with a warning, if it is damaged."""
    try:
        with intact(file, "going on without it"):
            return read()
    except UserError as error:
        warnings.warn(str(error), stacklevel=2)
        return None


def stored_tensors(model: Model) -> dict[str, Tensor]:
    trained = model.weights()
    return {TRAINED * (name in trained) + name: tensor for name, tensor in model.state_dict().items()}


def digest(tensors: dict[str, Tensor]) -> str:
    sha256 = hashlib.sha256()
    for name in sorted(tensors):
        sha256.update(name.encode() + tensors[name].cpu().numpy().tobytes())
    return sha256.hexdigest()
