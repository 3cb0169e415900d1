"""The pieces from which `parser.py` builds the commands: the types of flags' values, and flags made from settings."""

import argparse
from collections.abc import Iterable
from dataclasses import MISSING, Field
from typing import Any, NoReturn

from ivae_da.errors import UserError, require_choice
from ivae_da.settings import TYPE_WORDS, data_fields, model_fields, setting_type

# The flags of reading, under the titles with which `--help-reading` lists them.
READING_GROUPS = {
    "finding the items": ("data_dir", "keys", "exclude"),
    "images": ("image_size", "stretch", "channels", "masks", "pixel_range", "background", "transpose"),
    "tables": ("columns", "header", "vectors"),
    "labels, metadata and the held-out items": ("metadata", "join", "label_column", "groups", "same", "split_seed"),
}
READING_DESCRIPTION = (
    "These flags say how to read the data. Every command that takes --data accepts them, and most data needs none of "
    "them. A command on a run reads data as the run did, so there the defaults are the run's own."
)


class Parser(argparse.ArgumentParser):
    """An argument parser that takes no abbreviated flags, and reports a mistake in one line."""

    def __init__(self, **options: Any) -> None:
        # An abbreviation that works today would break when a later flag shares its start.
        super().__init__(allow_abbrev=False, **options)

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {message}; see `{self.prog} --help`\n")


# The types of values. argparse shows a function's name when it raises ValueError, as in "invalid positive value".


def positive(text: str) -> int:
    """Read a whole number of at least 1."""
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def latent_numbers(text: str) -> list[int]:
    """Read latents' numbers such as "1,2,7", which count from 1, as indices that count from 0."""
    return [positive(number) - 1 for number in text.split(",")]


def row_choice(text: str) -> int | list[str]:
    """Read either a count of rows, or the rows' names with commas between them."""
    if text.isdecimal():
        return positive(text)
    return [name for name in text.split(",") if name]


def latent_name(text: str) -> tuple[int, str]:
    """Read "2=smile" as a latent's index, from 0, and its name."""
    number, name = text.split("=", 1)
    return positive(number) - 1, name


def kind_name(text: str) -> tuple[int, str]:
    """Read "0=round" as a kind's number and its name."""
    number, name = text.split("=", 1)
    return int(number), name


def varied_settings(flags: list[list[str]]) -> dict[str, list[Any]]:
    """Read the words of each --vary, as ["noise=0,0.03"] or as ["policy", "none", "rotate=20,zoom=0.2"]."""
    specs = model_fields() | data_fields()
    varied = {}
    for first, *texts in flags:
        name, equals_sign, joined = first.partition("=")
        name = name.replace("-", "_")
        require_choice("setting", name, specs)
        if bool(equals_sign) == bool(texts) or name in varied:
            raise UserError(f"give each setting one --vary, as in --vary {name}=A,B or --vary {name} A B")
        if "=" in joined and "," in joined:
            raise UserError(
                f"in --vary {first}, a comma may separate two values or lie within one; give each value as a word of "
                f"its own, as in --vary {name} A B"
            )
        varied[name] = [_typed(specs[name], text.strip()) for text in texts or joined.split(",")]
    return varied


def _typed(spec: Field, text: str) -> Any:
    """Read one value of a setting. A switch is true or false."""
    wanted = setting_type(spec)
    try:
        return {"true": True, "false": False}[text.lower()] if wanted is bool else wanted(text)
    except (KeyError, ValueError):
        raise UserError(f"{spec.name} must be {TYPE_WORDS[wanted]}, not {text!r}") from None


# Flags that are made from the fields of the records in `settings`.


def add_setting(container: argparse._ActionsContainer, spec: Field, help_text: str | None = None) -> None:
    """Add the flag of one setting, with the setting's own help unless `help_text` replaces it.

    The flag's value is None unless the user gives it, so that a command can tell a choice from a default.
    """
    flag = "--" + spec.name.replace("_", "-")
    help_text = help_text or f"{spec.metadata['about']} (default: {_default_in_words(spec)})"
    if setting_type(spec) is bool:
        container.add_argument(flag, action=argparse.BooleanOptionalAction, help=help_text)
    else:
        container.add_argument(flag, type=setting_type(spec), choices=spec.metadata["choices"] or None, help=help_text)


def _default_in_words(spec: Field) -> str:
    """Say what happens if a setting is not given."""
    if spec.metadata["if_unset"]:
        return spec.metadata["if_unset"]
    if spec.default is MISSING:
        return "chosen to suit the model and the data"
    if spec.default is None:
        return "none"
    if setting_type(spec) is bool:
        return "on" if spec.default else "off"
    return str(spec.default)


def add_reading_flags(container: argparse._ActionsContainer, already_added: Iterable[str] = ()) -> None:
    """Let a command accept the flags of reading. Its help leaves them out, and points to `--help-reading`."""
    add_help_reading(container)
    for name, spec in data_fields().items():
        if name not in already_added:
            add_setting(container, spec, argparse.SUPPRESS)


def add_help_reading(container: argparse._ActionsContainer) -> None:
    """Add the flag `--help-reading`."""
    container.add_argument(
        "--help-reading",
        action=_ShowReadingHelp,
        nargs=0,
        default=argparse.SUPPRESS,
        help="list the flags that say how to read the data, such as --image-size and --exclude, and exit",
    )


def reading_parser() -> Parser:
    """Return a parser that holds only the flags of reading. It serves to write their help."""
    parser = Parser(
        prog="ivae-da", usage="%(prog)s COMMAND --data DATA [flags]", description=READING_DESCRIPTION, add_help=False
    )
    remaining = data_fields()
    for title, names in READING_GROUPS.items():
        group = parser.add_argument_group(title)
        for name in names:
            add_setting(group, remaining.pop(name))
    others = parser.add_argument_group("other flags")
    for spec in remaining.values():
        add_setting(others, spec)
    return parser


class _ShowReadingHelp(argparse.Action):
    """The action of `--help-reading`. Like that of `--help`, it prints and exits before anything else is checked."""

    def __call__(self, parser: argparse.ArgumentParser, *_: Any, **__: Any) -> None:
        reading_parser().print_help()
        parser.exit()
