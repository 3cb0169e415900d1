"""The libraries that only some formats need."""

from importlib import import_module
from types import ModuleType

from ivae_da.errors import UserError


def library(name: str, extra: str) -> ModuleType:
    try:
        return import_module(name)
    except ImportError as error:
        package = name.partition(".")[0]
        raise UserError(f"this kind of file needs the extra `{extra}`; run `pip install {package}`") from error
