"""A setting is a dataclass field that knows its help text and which values it takes."""

import typing
from collections.abc import Collection
from dataclasses import MISSING, Field, dataclass, field, fields
from typing import Any

from ivae_da.errors import UserError, require_choice

TYPE_WORDS = {int: "a whole number", float: "a number", str: "text", bool: "true or false"}


def setting(about: str, default: Any = MISSING, choices: Collection[str] = (), least: float | None = None) -> Any:
    """A field without a default is one that the model fills in to suit the data."""
    return field(default=default, metadata={"about": about, "choices": choices, "least": least})


def setting_type(spec: Field) -> Any:
    """The type of a setting, without its `| None`."""
    return (typing.get_args(spec.type) or (spec.type,))[0]


def require_valid(spec: Field, value: Any) -> None:
    if value is None and type(None) in typing.get_args(spec.type):
        return
    kind = setting_type(spec)
    if not isinstance(value, (int, float) if kind is float else kind) or (isinstance(value, bool) and kind is not bool):
        raise UserError(f"{spec.name} must be {TYPE_WORDS[kind]}, not {value!r}")
    if spec.metadata["choices"]:
        require_choice(spec.name, value, spec.metadata["choices"])
    least = spec.metadata["least"]
    if least is not None and not least <= value < 2**31:
        raise UserError(f"{spec.name} must be at least {least:g} and below 2^31, not {value!r}")


@dataclass(frozen=True, kw_only=True)
class Record:
    """Settings that check themselves."""

    def __post_init__(self) -> None:
        for spec in fields(self):
            require_valid(spec, getattr(self, spec.name))
