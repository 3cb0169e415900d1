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
from ivae_da.models.decoder import DECODER_FILE
from ivae_da.models.latents import Outcome, Summary, Verdict
from ivae_da.settings import DataOptions
from ivae_da.store.commands import command
from ivae_da.store.migrations import has_unnamed_tables, migrate, migrate_about, migrate_checkpoint
from ivae_da.store.reading import relocated
from ivae_da.store.record import FORMAT, RunRecord

# The files of the results that a run keeps.
NAMES_FILE = "names.json"
SEEN_FILE = "seen.npy"
KINDS_FILE = "kinds.safetensors"
EARLIER_KINDS_FILE = "earlier-kinds/{number:04}.safetensors"
EARLIER_KINDS_PATTERN = "earlier-kinds/[0-9]*.safetensors"
TRAITS_FILE = "traits.safetensors"
CONTRAST_FILE = "contrast.json"
OUTLIERS_FILE = "outliers.json"
MAP_FILE = "map.json"
OWN_CHECK_FILE = "check.json"
OTHER_CHECK_FILE = "check-{fingerprint:.12}.json"  # a check on other data is named after that data
OTHER_CHECK_PATTERN = f"check-{'[0-9a-f]' * 12}.json"
KEPT_PATTERNS = (
    NAMES_FILE,
    SEEN_FILE,
    KINDS_FILE,
    EARLIER_KINDS_PATTERN,
    TRAITS_FILE,
    CONTRAST_FILE,
    OUTLIERS_FILE,
    MAP_FILE,
    DECODER_FILE,
    OTHER_CHECK_PATTERN,
    OWN_CHECK_FILE,  # last, so that it counts as the latest check of a run that has just been opened
)
KEPT_TABLES = {"metadata": "metadata", "exclude": "excluded"}  # each data option, and the name of its table's copy

# The weights file holds the model's tensors and those of its summary. A prefix of each name tells them apart.
TRAINED_PREFIX = "model."
SUMMARY_PREFIX = "summary."
STORED_AS = {"stds": "spreads"}  # the summary's fields that have another name in the file

DAMAGE_ERRORS = (  # what reading a damaged file can raise
    ValueError,
    KeyError,
    TypeError,
    AttributeError,
    RuntimeError,
    EOFError,
    OSError,
    safetensors.SafetensorError,
    zipfile.BadZipFile,
    pickle.UnpicklingError,
)
LONGEST_CAUSE = 160  # characters of such an error that the message repeats
T = TypeVar("T")


class RunFolder:
    """The paths in one run folder, and the reading and writing of its settings, weights and checkpoint."""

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
        """Return the folder of the run on half 1 or half 2 of the training rows."""
        return RunFolder(self.halves / str(number))

    @property
    def has_figures(self) -> bool:
        """Whether the figures that follow training are all there."""
        return (self.figures / "spectrum.png").exists()  # it is drawn last

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Claim the folder for this process, and clear away files that an earlier one left half written.

        Where the system has `flock`, a process that is killed leaves no lock behind.
        """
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
        """Raise `UserError` unless the folder is missing or empty."""
        if self.config.exists():
            raise UserError(f"{self.path} already holds a run; choose another --out, or go on with --resume")
        if self.path.exists() and (not self.path.is_dir() or any(self.path.glob("[!.]*"))):
            raise UserError(f"{self.path} exists and is not an empty folder; choose another --out")

    def kept_files(self) -> list[Path]:
        """Return the files of the kept results, in the order of `KEPT_PATTERNS` and then from the oldest on."""
        return [
            path
            for pattern in KEPT_PATTERNS
            for path in sorted(self.path.glob(pattern), key=lambda path: path.stat().st_mtime_ns)
        ]

    def read_kept(self) -> dict[str, bytes]:
        """Return the bytes of each kept result, by the name of its file. One that cannot be read gives a warning."""
        contents = {}
        for path in self.kept_files():
            content = if_whole(path, path.read_bytes)
            if content is not None:
                contents[path.relative_to(self.path).as_posix()] = content
        return contents

    @property
    def resume_command(self) -> str:
        """The command that goes on with this run, in backticks for a message."""
        return f"`{command('train', '--out', self.path, '--resume')}`"

    def write_record(self, record: RunRecord) -> None:
        """Write `config.json`, and the split if the record has one."""
        if record.split is not None:
            write_array(self.split, record.split)
        write_json(self.config, record.to_dict(self.path))

    def read_record(self) -> RunRecord:
        """Read `config.json` of any format up to the present one, and find its data if that has moved."""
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
        """Copy the metadata and the list of exclusions that the run was trained with into the folder."""
        for option, name in KEPT_TABLES.items():
            table = getattr(options, option)
            if table and Path(table).is_file():
                suffix = Path(table).suffix.lower() or ".txt"
                write_bytes(self.path / f"{name}{suffix}", Path(table).read_bytes())

    def _with_kept_tables(self, record: RunRecord) -> RunRecord:
        """Point the record at the folder's copy of each table whose original is gone."""
        for option, name in KEPT_TABLES.items():
            copy = next(self.path.glob(f"{name}.*"), None)
            original = getattr(record.options, option)
            is_gone = not Path(original).is_file() if original else has_unnamed_tables(record)
            if copy and is_gone:
                change: dict[str, Any] = {option: str(copy.resolve())}
                record.options = replace(record.options, **change)
        return record

    def write_checkpoint(self, state: dict[str, Any]) -> None:
        """Write the state from which training can go on."""
        buffer = io.BytesIO()  # torch's own writer hides a full disk behind an obscure error
        torch.save(state, buffer)
        write_bytes(self.checkpoint, buffer.getvalue())

    @contextmanager
    def reading_checkpoint(self) -> Iterator[dict[str, Any]]:
        """Yield the checkpoint. A failure to use it inside the block is reported as damage to the file."""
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
        """Return the step that the checkpoint has reached, or None if there is no whole checkpoint."""
        with suppress(UserError), self.reading_checkpoint() as state:
            return int(state["step"])
        return None

    def write_weights(self, model: Model) -> None:
        """Write the model's tensors and its summary, with a checksum."""
        summary = model.summary
        tensors = stored_tensors(model)
        for name, value in vars(summary).items():
            if isinstance(value, Tensor):
                tensors[SUMMARY_PREFIX + STORED_AS.get(name, name)] = value
        tensors = {name: tensor.clone(memory_format=torch.contiguous_format) for name, tensor in tensors.items()}
        about = {
            "row_names": summary.row_names,
            "factors": list(map(asdict, summary.factors)),
            "shape_names": summary.shape_names,
            "within": summary.within,
            "verdicts": summary.verdicts,
            "backbone": summary.backbone,
            "outcome": asdict(replace(summary.outcome, seconds=None)) if summary.outcome else None,
            "sha256": digest(tensors),
        }
        if summary.outcome and summary.outcome.seconds is not None:
            write_json(self.timing, {"seconds": summary.outcome.seconds})
        write_bytes(self.weights, safetensors.torch.save(tensors, {"about": json.dumps(about)}))

    def read_tensors(self) -> tuple[dict[str, Tensor], dict[str, Any]]:
        """Return the tensors of the weights file, checked against its checksum, and the content of its header."""
        if not self.weights.exists():
            raise UserError(f"{self.path} has no {self.weights.name} yet; finish it with {self.resume_command}")
        try:
            with intact(self.weights), safetensors.safe_open(self.weights, "pt") as file:
                about = json.loads(file.metadata()["about"])
                names = file.keys()
                tensors = {name: file.get_tensor(name).clone() for name in names}
                if digest(tensors) != about["sha256"]:
                    raise ValueError("wrong checksum")
        except UserError as error:
            if self.checkpoint_step() is None:
                raise
            # With a whole checkpoint there is a better remedy, so report the same cause again.
            with intact(self.weights, f"rebuild it from the checkpoint with {self.resume_command}"):
                raise error.__cause__ or error from None
        return tensors, migrate_about(about)

    def read_weights(self, model: Model) -> None:
        """Load the weights file into an initialised model, along with its summary."""
        tensors, about = self.read_tensors()
        with intact(self.weights):
            of_model, of_summary = {}, {}
            for name, tensor in tensors.items():
                if name.startswith(SUMMARY_PREFIX):
                    of_summary[name.removeprefix(SUMMARY_PREFIX)] = tensor
                else:
                    of_model[name.removeprefix(TRAINED_PREFIX)] = tensor
            model.load_stored_state(of_model)
            model.summary = _summary_from(of_summary, about)
        if model.summary.outcome and self.timing.exists():
            model.summary.outcome.seconds = if_whole(self.timing, lambda: float(read_json(self.timing)["seconds"]))


class DecoderFolder(RunFolder):
    """The subfolder in which a run's decoder is trained, with its lock and its checkpoint."""

    def __init__(self, run: RunFolder) -> None:
        super().__init__(run.path / "decoder")
        self.run = run
        self.events = run.events / "decoder"  # so that TensorBoard shows it beside the run's own log

    @property
    def resume_command(self) -> str:
        """The command that goes on with the decoder, in backticks for a message."""
        return f"`{command('train-decoder', self.run.path)}`"


def _summary_from(tensors: dict[str, Any], about: dict[str, Any]) -> Summary:
    """Build a model's summary from its tensors and the text in the header of the weights file."""
    for name, stored_name in STORED_AS.items():
        tensors[name] = tensors.pop(stored_name)
    return Summary(
        **tensors,
        row_names=about["row_names"],
        shape_names={int(place): name for place, name in about["shape_names"].items()},
        within=about["within"],
        backbone=about["backbone"],
        verdicts=[Verdict(*values) for values in about["verdicts"]],
        factors=[FactorMatch(**match) for match in about["factors"]],
        outcome=Outcome(**about["outcome"]) if about["outcome"] else None,
    )


@contextmanager
def intact(file: object, remedy: str = "restore it from a copy") -> Iterator[None]:
    """Turn any failure to read `file` into a `UserError` that names the file, the cause and the remedy."""
    try:
        yield
    except DAMAGE_ERRORS as error:
        cause = " ".join(str(error).split())[:LONGEST_CAUSE]
        raise UserError(f"{file} is damaged or does not fit this run ({cause}); {remedy}") from error


def if_whole(file: object, read: Callable[[], T]) -> T | None:
    """Read a file that the run can do without. If it is damaged, warn and return None."""
    try:
        with intact(file, "going on without it"):
            return read()
    except UserError as error:
        warnings.warn(str(error), stacklevel=2)
        return None


def stored_tensors(model: Model) -> dict[str, Tensor]:
    """Return the model's tensors under their names in the weights file, where the trained ones have a prefix."""
    trained = model.weights()
    return {TRAINED_PREFIX + name if name in trained else name: tensor for name, tensor in model.stored_state().items()}


def digest(tensors: dict[str, Tensor]) -> str:
    """Return the SHA-256 of these tensors and their names."""
    sha256 = hashlib.sha256()
    for name in sorted(tensors):
        sha256.update(name.encode() + tensors[name].cpu().numpy().tobytes())
    return sha256.hexdigest()
