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
from ivae_da.identify.factors import FactorMatch
from ivae_da.models.representation import Representation
from ivae_da.runs.commands import command
from ivae_da.runs.migrations import migrate
from ivae_da.runs.reading import relocated
from ivae_da.runs.record import FORMAT, RunRecord
from ivae_da.runs.summary import Outcome, Summary
from ivae_da.settings.data import DataOptions
from ivae_da.system.files import read_json, write_array, write_bytes, write_json
from ivae_da.system.places import without_whole_paths

SUMMARY = "summary."
STORED_AS = {"stds": "spreads"}
KEPT_TABLES = {"metadata": "metadata", "exclude": "excluded"}  # the options, and the names of their copies
DAMAGE = (ValueError, KeyError, TypeError, AttributeError, RuntimeError, EOFError, OSError)
T = TypeVar("T")


class RunFolder:
    def __init__(self, path: str | Path) -> None:
        self.path = Path(path).expanduser()
        self.config = self.path / "config.json"
        self.weights = self.path / "weights.safetensors"
        self.checkpoint = self.path / "resume.pt"
        self.check = self.path / "check.json"
        self.timing = self.path / "timing.json"  # apart from the weights, which repeat bit for bit
        self.names = self.path / "names.json"
        self.seen = self.path / "seen.npy"
        self.kinds = self.path / "kinds.safetensors"
        self.earlier_kinds = self.path / "earlier-kinds"
        self.kinds_result = self.path / "kinds"
        self.split = self.path / "split.npy"
        self.contrast = self.path / "contrast.json"
        self.halves = self.path / "halves"
        self.earlier = self.path / "earlier"
        self.lock = self.path / ".lock"
        self.figures = self.path / "figures"
        self.events = self.path / "tensorboard"

    def half(self, number: int) -> "RunFolder":
        return RunFolder(self.halves / str(number))

    @property
    def has_figures(self) -> bool:
        return (self.figures / "sheet-1.png").exists()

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

    @contextmanager
    def _reading(self, file: Path, remedy: str = "restore it from a copy") -> Iterator[None]:
        try:
            yield
        except (*DAMAGE, safetensors.SafetensorError, zipfile.BadZipFile, pickle.UnpicklingError) as error:
            cause = " ".join(str(error).split())[:160]
            raise UserError(f"{file} is damaged or does not fit this run ({cause}); {remedy}") from error

    def read_extra(self, file: Path, read: Callable[[Path], T]) -> T | None:
        """A file that the run can do without. None if it is not there, and with a warning if it is damaged."""
        try:
            with self._reading(file, "going on without it"):
                return read(file) if file.exists() else None
        except UserError as error:
            warnings.warn(str(error), stacklevel=2)
            return None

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
        with self._reading(self.config):
            content = read_json(self.config)
            if content["format"] <= FORMAT:
                record = RunRecord.from_dict(migrate(content), self.path)
                record.split = self.read_extra(self.split, np.load)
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
            if kept and not (named and Path(named).is_file()) and (named or record.preprocessing.reading.legacy):
                copy: dict[str, Any] = {option: str(kept.resolve())}
                record.options = replace(record.options, **copy)
        return record

    def kinds_files(self) -> list[Path]:
        """Of the earlier kinds, from the oldest on."""
        return sorted(self.earlier_kinds.glob("[0-9]*.safetensors"))

    def add_earlier_kinds(self, content: bytes) -> None:
        last = max((int(file.stem) for file in self.kinds_files() if file.stem.isdecimal()), default=0)
        write_bytes(self.earlier_kinds / f"{last + 1:04}.safetensors", content)

    def write_contrast(self, content: dict[str, Any]) -> None:
        write_bytes(self.contrast, json.dumps(content, allow_nan=False).encode())

    def write_checkpoint(self, state: dict[str, Any]) -> None:
        buffer = io.BytesIO()  # torch's own writer hides a full disk behind an obscure error
        torch.save(state, buffer)
        write_bytes(self.checkpoint, buffer.getvalue())

    @contextmanager
    def reading_checkpoint(self) -> Iterator[dict[str, Any]]:
        with self._reading(self.checkpoint):
            with zipfile.ZipFile(self.checkpoint) as archive:
                if archive.testzip():
                    raise ValueError("wrong checksum")
            try:
                state = torch.load(self.checkpoint, map_location="cpu", weights_only=True)
            except pickle.UnpicklingError:
                raise ValueError("it holds more than tensors and numbers") from None
            yield state

    def checkpoint_step(self) -> int | None:
        """None without a whole checkpoint."""
        with suppress(UserError), self.reading_checkpoint() as state:
            return int(state["step"])
        return None

    def write_weights(self, representation: Representation, summary: Summary) -> None:
        tensors = representation.state_dict() | {
            SUMMARY + STORED_AS.get(name, name): value
            for name, value in vars(summary).items()
            if isinstance(value, Tensor)
        }
        tensors = {name: tensor.clone(memory_format=torch.contiguous_format) for name, tensor in tensors.items()}
        about = {
            "row_names": summary.row_names,
            "factors": list(map(asdict, summary.factors)),
            "shape_names": summary.shape_names,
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
            with self._reading(self.weights), safetensors.safe_open(self.weights, "pt") as file:
                names, about = file.keys(), json.loads(file.metadata()["about"])
                tensors = {name: file.get_tensor(name).clone() for name in names}
                if digest(tensors) != about["sha256"]:
                    raise ValueError("wrong checksum")
        except UserError as error:
            if self.checkpoint_step() is None:
                raise
            with self._reading(self.weights, f"rebuild it from the checkpoint with {self.resume_command}"):
                raise error.__cause__ or error from None
        return tensors, about

    def read_weights(self, representation: Representation) -> Summary:
        tensors, about = self.read_tensors()
        with self._reading(self.weights):
            kept = {name.removeprefix(SUMMARY): tensors.pop(name) for name in list(tensors) if name.startswith(SUMMARY)}
            for name, stored in STORED_AS.items():
                kept[name] = kept.pop(stored)
            representation.load_state_dict(tensors)
            summary = Summary(
                **kept,
                row_names=about["row_names"],
                shape_names={int(place): name for place, name in about.get("shape_names", {}).items()},
                factors=[FactorMatch(**match) for match in about["factors"]],
                outcome=Outcome(**about["outcome"]) if about.get("outcome") else None,
            )
        if summary.outcome:
            summary.outcome.seconds = self.read_extra(self.timing, lambda file: float(read_json(file)["seconds"]))
        return summary

    def write_names(self, names: dict[int, str]) -> None:
        if self.names.exists():
            with self._reading(self.names, "mend or delete it, since new names would replace it"):
                _read_names(self.names)
        write_json(self.names, {str(latent): name for latent, name in names.items()})

    def read_names(self) -> dict[int, str]:
        return self.read_extra(self.names, _read_names) or {}

    def check_file(self, fingerprint: str, record: RunRecord) -> Path:
        """A check on other data than the run's own gets a file of its own."""
        return self.check if fingerprint == record.fingerprint else self.path / f"check-{fingerprint[:12]}.json"

    def write_check(self, check: dict[str, Any], record: RunRecord) -> Path:
        """No check on other data is lost, whichever file it was in."""
        stored = self.read_extra(self.check, lambda file: str(read_json(file)["fingerprint"]))
        if stored is not None and stored != record.fingerprint:
            self.check.replace(self.check_file(stored, record))
        path = self.check_file(check["fingerprint"], record)
        if summary := check.get("summary"):
            check = check | {"summary": summary | {"advice": list(map(without_whole_paths, summary["advice"]))}}
        write_json(path, check)
        return path

    def check_files(self) -> list[Path]:
        """Those on other data from the oldest on, and last the one on the run's own."""
        others = sorted(self.path.glob(f"check-{'[0-9a-f]' * 12}.json"), key=lambda path: path.stat().st_mtime_ns)
        return [*others, self.check]


def _read_names(file: Path) -> dict[int, str]:
    return {int(latent): str(name) for latent, name in read_json(file).items()}


def digest(tensors: dict[str, Tensor]) -> str:
    sha256 = hashlib.sha256()
    for name in sorted(tensors):
        sha256.update(name.encode() + tensors[name].cpu().numpy().tobytes())
    return sha256.hexdigest()
