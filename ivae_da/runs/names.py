"""The names that a user gives to latents."""

import unicodedata
from collections.abc import Mapping

from ivae_da.data.readers.header import is_number
from ivae_da.errors import UserError

MAX_LENGTH = 80
OTHER_COLUMNS = ("file", "index", "label", "log_likelihood", "kind_confidence")


def renamed(
    names: Mapping[int, str], changes: Mapping[int, str | None], defaults: list[str], what: str = "latents"
) -> dict[int, str]:
    """An empty name takes one away. Names head the columns of a CSV file, so each must be told from the others."""
    result = dict(names)
    for latent, name in changes.items():
        if latent not in range(len(defaults)):
            raise UserError(f"choose among this run's {len(defaults)} {what}")
        if name is not None and not isinstance(name, str):
            raise UserError(f"a name must be text, not {name!r}")
        result[int(latent)] = name = (name or "").strip()
        if len(name) > MAX_LENGTH or any(unicodedata.category(letter) in ("Cc", "Cs") for letter in name):
            raise UserError(f"a name is one line of at most {MAX_LENGTH} characters, and {name[:20]!r} is not")
        if is_number(name) or name.lower() in OTHER_COLUMNS:
            raise UserError(f"{name!r} would be misread at the head of a CSV column; choose another name")
    every = [result.get(latent) or default for latent, default in enumerate(defaults)]
    for name in filter(None, result.values()):
        if every.count(name) > 1:
            raise UserError(f"two {what} would be called {name!r}; choose another name")
    return {latent: name for latent, name in sorted(result.items()) if name}
