"""The run folder. Every file is replaced atomically, and reading one never executes code."""

import hashlib
import io
import json
import pickle
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import filelock
import safetensors
import safetensors.torch
import torch
from torch import Tensor

from ivae_da.checks.findings import Check
from ivae_da.checks.outcome import Outcome
from ivae_da.checks.summary import Summary
from ivae_da.errors import UserError
from ivae_da.files import write_bytes, write_json
from ivae_da.identify.factors import FactorMatch
from ivae_da.models.representation import Representation
from ivae_da.runs.migrations import FORMAT
from ivae_da.runs.record import RunRecord

SUMMARY = "summary."
STORED_AS = {"stds": "spreads"}
DAMAGE = (ValueError, KeyError, TypeError, AttributeError, RuntimeError, EOFError, OSError)


class RunFolder:
    def __init__(self, path: str | Path) -> None:
        self.path = Path(path).expanduser()
        self.config = self.path / "config.json"
        self.weights = self.path / "weights.safetensors"
        self.checkpoint = self.path / "resume.pt"
        self.check = self.path / "check.json"
        self.timing = self.path / "timing.json"  # apart from the weights, which repeat bit for bit
        self.names = self.path / "names.json"
        self.halves = self.path / "halves"
        self.earlier = self.path / "earlier"
        self.lock = self.path / ".lock"
        self.figures = self.path / "figures"
        self.events = self.path / "tensorboard"

    def half(self, number: int) -> "RunFolder":
        return RunFolder(self.halves / str(number))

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
    def _reading(self, file: Path) -> Iterator[None]:
        try:
            yield
        except (*DAMAGE, safetensors.SafetensorError, zipfile.BadZipFile, pickle.UnpicklingError) as error:
            cause = " ".join(str(error).split())[:160]
            raise UserError(f"{file} is damaged or does not fit this run ({cause}); restore it from a copy") from error

    def write_record(self, record: RunRecord) -> None:
        write_json(self.config, record.to_dict())

    def read_record(self) -> RunRecord:
        if not self.config.is_file():
            raise UserError(
                f"{self.path} holds no run (no config.json); check the path, or start one with `ivae-da train`"
            )
        with self._reading(self.config):
            content = json.loads(self.config.read_bytes())
            if content["format"] <= FORMAT:
                return RunRecord.from_dict(content)
        raise UserError(
            f"{self.path} has format {content['format']}, and this release reads up to {FORMAT}; upgrade ivae_da"
        )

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
            "outcome": summary.outcome and asdict(replace(summary.outcome, seconds=None)),
            "sha256": digest(tensors),
        }
        if summary.outcome and summary.outcome.seconds is not None:
            write_json(self.timing, {"seconds": summary.outcome.seconds})
        write_bytes(self.weights, safetensors.torch.save(tensors, {"about": json.dumps(about)}))

    def read_weights(self, representation: Representation) -> Summary:
        if not self.weights.exists():
            raise UserError(
                f"{self.path} has no {self.weights.name} yet; finish it with `ivae-da train --out {self.path} --resume`"
            )
        with self._reading(self.weights), safetensors.safe_open(self.weights, "pt") as file:
            names, about = file.keys(), json.loads(file.metadata()["about"])
            tensors = {name: file.get_tensor(name) for name in names}
            if digest(tensors) != about["sha256"]:
                raise ValueError("wrong checksum")
            kept = {
                name.removeprefix(SUMMARY): tensors.pop(name).clone()
                for name in list(tensors)
                if name.startswith(SUMMARY)
            }
            for name, stored in STORED_AS.items():
                kept[name] = kept.pop(stored)
            representation.load_state_dict(tensors)
            summary = Summary(
                **kept,
                row_names=about["row_names"],
                factors=[FactorMatch(**match) for match in about["factors"]],
                outcome=Outcome(**about["outcome"]) if about.get("outcome") else None,
            )
        if summary.outcome and self.timing.exists():
            with self._reading(self.timing):
                summary.outcome.seconds = float(json.loads(self.timing.read_bytes())["seconds"])
        return summary

    def write_names(self, names: dict[int, str]) -> None:
        write_json(self.names, {str(latent): name for latent, name in names.items()})

    def read_names(self) -> dict[int, str]:
        with self._reading(self.names):
            stored = json.loads(self.names.read_bytes()) if self.names.exists() else {}
            return {int(latent): str(name) for latent, name in stored.items()}

    def check_file(self, fingerprint: str, record: RunRecord) -> Path:
        """A check on other data than the run's own gets a file of its own."""
        return self.check if fingerprint == record.fingerprint else self.path / f"check-{fingerprint[:12]}.json"

    def write_check(self, check: Check, record: RunRecord) -> Path:
        stored = _read_check(self.check)
        if stored and stored.fingerprint != record.fingerprint:  # format 1 kept any check in this file
            self.check.replace(self.check_file(stored.fingerprint, record))
        path = self.check_file(check.fingerprint, record)
        write_json(path, check.to_dict())
        return path

    def read_checks(self) -> list[Check]:
        """Those on other data from the oldest on, and last the one on the run's own."""
        others = sorted(self.path.glob(f"check-{'[0-9a-f]' * 12}.json"), key=lambda path: path.stat().st_mtime_ns)
        return [check for path in (*others, self.check) if (check := _read_check(path))]


def _read_check(path: Path) -> Check | None:
    if not path.exists():
        return None
    try:
        return Check.from_dict(json.loads(path.read_bytes()))
    except DAMAGE as error:
        raise UserError(f"{path} is damaged ({error}); delete it and run `ivae-da check` again") from error


def digest(tensors: dict[str, Tensor]) -> str:
    sha256 = hashlib.sha256()
    for name in sorted(tensors):
        sha256.update(name.encode() + tensors[name].numpy().tobytes())
    return sha256.hexdigest()
