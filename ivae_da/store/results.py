"""The results that a run keeps: its kinds, traits, contrast, checks, map, outliers and names.

Each result is one file of the run folder, and says which inputs it was made from. `Results.get` returns it only to a
caller who asks for those very inputs. So a result that no longer holds need not be deleted: it is not found, and the
next one replaces it.
"""

import itertools
import json
from collections.abc import Callable, Mapping
from fnmatch import fnmatch
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

from ivae_da.files import write_bytes
from ivae_da.store import migrations
from ivae_da.store.folder import (
    CONTRAST_FILE,
    EARLIER_KINDS_FILE,
    OTHER_CHECK_PATTERN,
    OUTLIERS_FILE,
    OWN_CHECK_FILE,
    if_whole,
    intact,
)

if TYPE_CHECKING:
    from ivae_da.store import BaseRun


class Result(Protocol):
    """What the store needs of a result."""

    @property
    def file_name(self) -> str:
        """The name of its file in a run folder."""

    @property
    def inputs(self) -> Mapping[str, object]:
        """What it was made from, by name. A result made from other inputs is another result."""

    def to_bytes(self) -> bytes:
        """Return the content of its file."""


T = TypeVar("T")
R = TypeVar("R", bound=Result)


class Results:
    """The kept results of one run. They are held in memory, and also in the run's folder if that can be written."""

    def __init__(self, run: "BaseRun") -> None:
        self._run = run

    def get(self, name: str, parse: Callable[[Any], R], **inputs: object) -> R | None:
        """Return the result in the file `name` if it was made from these inputs, and otherwise None.

        An input that is None matches any value. `parse` is as for `read`.
        """
        result = self.read(name, parse)
        if result is None:
            return None
        matches = all(wanted is None or result.inputs[key] == wanted for key, wanted in inputs.items())
        return result if matches else None

    def put(self, result: Result) -> None:
        """Keep a result in place of the one before it."""
        self.write(result.file_name, result.to_bytes())

    def put_earlier_kinds(self, kinds: Result) -> None:
        """Keep kinds that are about to be replaced, under the next free number."""
        run = self._run
        for number in itertools.count(1):
            name = EARLIER_KINDS_FILE.format(number=number)
            # Another process may have taken a number since this one opened the run.
            is_in_folder = run.folder is not None and (run.folder.path / name).exists()
            if name not in run.files and not is_in_folder:
                self.write(name, kinds.to_bytes())
                return

    def names(self, pattern: str) -> list[str]:
        """Return the names of the kept files that match a shell pattern."""
        return [name for name in self._run.files if fnmatch(name, pattern)]

    def read(self, name: str, parse: Callable[[Any], T]) -> T | None:
        """Return what `parse` makes of a kept file, whatever that was made from.

        `parse` gets the file's bytes, or for a JSON file its content in the present format. The answer is None if the
        run has no such file, or one that is too old to use, or a damaged one, which also gives a warning.
        """
        if name not in self._run.files:
            return None
        return if_whole(self._run.place / name, lambda: self._parsed(name, parse))

    def require_whole(self, name: str, parse: Callable[[Any], object], remedy: str) -> None:
        """Raise `UserError` if a kept file is damaged. Call it before replacing what the user has typed."""
        if name in self._run.files:
            with intact(self._run.place / name, remedy):
                self._parsed(name, parse)

    def write(self, name: str, content: bytes) -> None:
        """Keep these bytes as the file `name`."""
        run = self._run
        folder = run.writable
        if folder and content != run.files.get(name):
            write_bytes(folder.path / name, content)
        run.files = {**run.files, name: content}  # a new dictionary, since copies of the run may share the old one

    def contrast_question(self) -> tuple[dict[str, Any], dict[str, Any]] | None:
        """Return the arguments and the data options of a contrast that was kept without its answer, or else None."""
        run = self._run
        try:
            stored = dict(json.loads(run.files[CONTRAST_FILE]))
            return migrations.contrast_to_remake(stored, run.record, run.place)
        except (KeyError, ValueError, TypeError):  # there is no such file, or `read` has warned of its damage
            return None

    def _parsed(self, name: str, parse: Callable[[Any], T]) -> T | None:
        content = self._run.files[name]
        if not name.endswith(".json"):
            return parse(content)
        stored = self._migrated(name, dict(json.loads(content)))
        return None if stored is None else parse(stored)

    def _migrated(self, name: str, stored: dict[str, Any]) -> dict[str, Any] | None:
        """Bring a JSON file's content to the present format. None says that the result must be made again."""
        run = self._run
        if name == OWN_CHECK_FILE or fnmatch(name, OTHER_CHECK_PATTERN):
            return migrations.migrate_check(stored, run.model)
        if name == OUTLIERS_FILE:
            return stored if migrations.tells_damage(stored) else None
        if name == CONTRAST_FILE:
            has_answer = migrations.contrast_to_remake(stored, run.record, run.place) is None
            return migrations.migrate_contrast(stored) if has_answer else None
        return stored
