"""Write the two pages of the manual that come from the code: flags.md and api.md. `make reference` runs this.

The pages must be the same on every machine. So the flags are taken from the parser's records and not from its
formatted help, and signatures are taken from the source text and not from the objects' `repr`.
"""

import argparse
import ast
import inspect
import re
import sys
import typing
from collections.abc import Collection, Iterator
from functools import cache
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

from ivae_da.cli.flags import READING_DESCRIPTION, reading_parser
from ivae_da.cli.parser import COMMANDS, build_parser

DOCS = Path(__file__).parent
NOTICE = "<!-- Written by docs/generate.py. To change this page, change the code and run `make reference`. -->"
SIGNATURE_WIDTH = 100  # a longer signature gets a line for each argument

FLAGS_INTRODUCTION = """\
This page lists every command of `ivae-da` with its flags, as `ivae-da COMMAND --help` does. A flag that takes no value
is off unless you give it, or its default is stated. To find the right command first, see
[Which command do I need?](reference.md)"""

API_INTRODUCTION = """\
This page gives the signature and the docstring of every public Python name. To see them at work, start with
[How do I use it from Python?](python.md)"""

# The packages whose `__all__` is public.
PACKAGES = ("ivae_da", "ivae_da.api", "ivae_da.nn", "ivae_da.identify", "ivae_da.moments")

# The public methods that a class inherits from an internal one.
INHERITED = {"Run": ["is_own"]}

# The calls that return an object whose class no package exports, each with the public members of that object.
RESULTS = {
    "load_data": "x y classes file_names train test items",
    "Run.outcome": "error pca_error count steps seconds",
    "Run.traverse": "items titles row_names save",
    "Run.grid": "tiles titles figure save",
    "compare": "rows caption frame markdown latex save",
    "Run.check": "summary theorem latents with_status to_dict figures",
    "Run.sort": "kind confidence shares named figures save",
    "Run.label": "rows labels confidence accuracy next_rows table figures save",
    "Run.similar": "rows distances names table figure save",
    "Run.figures": "charts traversal save",
    "Run.contrast": "findings effects shares p notes basis sentences caption figures save",
    "Run.outliers": "row score reason flagged unusual same_as basis figures save",
    "Run.map": "coordinates basis figures save",
    "Run.traits": "table figures save",
}


def escaped(text: str) -> str:
    """Keep Markdown from reading marks in plain text as emphasis, tags or links. What is in backticks stays."""
    parts = text.split("`")
    parts[::2] = [re.sub(r"([*<\[~])", r"\\\1", part) for part in parts[::2]]
    return "`".join(parts)


# The page of flags.


def flags_page() -> str:
    """Return the text of flags.md."""
    parsers = build_parser()._subparsers._group_actions[0].choices
    blocks = [NOTICE, "# Every command and flag", FLAGS_INTRODUCTION, commands_table()]
    for name, parser in parsers.items():
        blocks += [f"## {name}", escaped(parser.description)]
        tables = flag_tables(parser)
        if name == "paper":
            tables = [tables[0], "It also takes every other flag of [`train`](#train)."]
        blocks += tables
        if "--help-reading" in parser._option_string_actions:
            blocks.append("It also takes [the flags of reading](#reading-the-data).")
    blocks += ["## Reading the data", READING_DESCRIPTION, "`ivae-da --help-reading` prints this list."]
    blocks += flag_tables(reading_parser())
    return "\n\n".join(blocks) + "\n"


def commands_table() -> str:
    """Return a table of links to the commands, by task."""
    rows = ["| Task | Commands |", "| --- | --- |"]
    for task, commands in COMMANDS.items():
        links = ", ".join(f"[`{command.name}`](#{command.name})" for command in commands)
        rows.append(f"| {task} | {links} |")
    return "\n".join(rows)


def flag_tables(parser: argparse.ArgumentParser) -> list[str]:
    """Return a table for each group of flags that the parser's help shows. The first two groups share one table."""
    # argparse makes those two groups itself, and their titles depend on the version of Python.
    positionals, options, *titled = parser._action_groups
    groups = {"": positionals._group_actions + options._group_actions}
    groups |= {group.title: group._group_actions for group in titled}

    tables = []
    for title, actions in groups.items():
        shown = [action for action in actions if action.help != argparse.SUPPRESS]
        rows = [flag_row(action) for action in shown if action.dest not in ("help", "help_reading")]
        if not rows:
            continue
        heading = f"**{title[0].upper()}{title[1:]}**\n\n" if title else ""
        tables.append(heading + "\n".join(["| Flag | Meaning |", "| --- | --- |", *rows]))
    return tables


def flag_row(action: argparse.Action) -> str:
    """Return one flag, or one positional argument, as a row of a table."""
    value = action.metavar or action.dest.upper()
    if action.nargs in ("*", "+"):
        value += " ..."
    elif action.nargs == "?":
        value = f"[{value}]"

    if not action.option_strings:
        spellings = [value]
    elif action.nargs == 0:
        spellings = action.option_strings
    else:
        spellings = [f"{flag} {value}" for flag in action.option_strings]

    meaning = escaped(action.help[0].upper() + action.help[1:])
    if action.choices:
        meaning += ". One of " + ", ".join(f"`{choice}`" for choice in action.choices)
    names = ", ".join(f"`{spelling}`" for spelling in spellings)
    return "| " + " | ".join(cell.replace("|", r"\|") for cell in (names, meaning)) + " |"


# The page of Python names.


class Entry(NamedTuple):
    """One public name. Its `level` is that of its heading: 3 for a name of a package, and 4 for a member of a class."""

    name: str
    level: int
    signature: str
    docstring: str | None


def api_page() -> str:
    """Return the text of api.md."""
    sections = api_sections()
    contents = [f"- [{title}](#{title.lower().replace('.', '').replace(' ', '-')})" for title in sections]
    blocks = [NOTICE, "# Every public Python name", API_INTRODUCTION, "\n".join(contents)]
    for title, entries in sections.items():
        blocks.append(f"## {title}")
        for entry in entries:
            blocks += [f"{'#' * entry.level} `{entry.name}`", f"```python\n{entry.signature}\n```"]
            if entry.docstring:
                blocks.append(as_markdown(entry.docstring))
    return "\n\n".join(blocks) + "\n"


def api_sections() -> dict[str, list[Entry]]:
    """Return the entries of api.md, by the title of their section."""
    sections = {}
    seen = set()  # a name that two packages export is described under the first
    for package_name in PACKAGES:
        package = import_module(package_name)
        sections[package_name] = []
        for name in sorted(getattr(package, "__all__", ()), key=str.lower):
            exported = getattr(package, name)
            if callable(exported) and exported not in seen:  # a constant has no signature or docstring
                sections[package_name] += entries_of(name, exported)
                seen.add(exported)

    sections["What calls return"] = []
    for call, members in RESULTS.items():
        result = returned_class(call)
        sections["What calls return"] += class_entries(f"{result.__name__}, from {call}", result, members.split())
    return sections


def returned_class(call: str) -> type:
    """Return the class of what a call such as "Run.check" gives, by its annotation."""
    function: Any = import_module("ivae_da")
    for name in call.split("."):
        function = getattr(function, name)
    if isinstance(function, property):
        function = function.fget
    annotation = typing.get_type_hints(function)["return"]
    alternatives = typing.get_args(annotation)  # as in `Outcome | None`
    return alternatives[0] if alternatives else annotation


def entries_of(name: str, exported: Any) -> list[Entry]:
    """Return the entry of an exported function, or the entries of an exported class and its members."""
    if inspect.isclass(exported):
        inherited = [class_entries(name, exported, [member])[1] for member in INHERITED.get(name, ())]
        return class_entries(name, exported) + inherited
    node = definition_of(exported)
    return [Entry(name, 3, signature_of(name, node, sys.modules[exported.__module__]), ast.get_docstring(node))]


def class_entries(title: str, cls: type, wanted: Collection[str] | None = None) -> list[Entry]:
    """Return the entry of a class, and those of its methods and properties.

    With `wanted`, these are the named members, inherited or not. Without, they are all the public ones that the class
    defines itself.
    """
    owners = [cls] if wanted is None else package_bases(cls)

    def is_listed(name: str) -> bool:
        return not name.startswith("_") if wanted is None else name in wanted

    fields = {}
    members = {}
    docstrings = []
    for owner in owners:
        node = definition_of(owner)
        own_fields = {name: field for name, field in fields_of(node).items() if is_listed(name)}
        fields |= own_fields
        if owner is cls or own_fields:  # a class's docstring describes its fields
            docstrings.append(ast.get_docstring(node))
        for method in methods_of(node):
            if is_listed(method.name) and method.name not in members:
                members[method.name] = member_entry(cls, owner, method)

    if missing := sorted(set(wanted or ()) - fields.keys() - members.keys()):
        raise LookupError(f"{cls.__name__} has no {', '.join(missing)}; bring RESULTS up to date")
    lines = [f"class {cls.__name__}" if wanted else constructor_of(cls), *(f"    {field}" for field in fields.values())]
    docstring = "\n\n".join(filter(None, docstrings)) or None
    return [Entry(title, 3, "\n".join(lines), docstring), *filter(None, members.values())]


def member_entry(cls: type, owner: type, method: ast.FunctionDef) -> Entry | None:
    """Return the entry of a method or property, or None for an override that leaves its description to its base."""
    docstring = ast.get_docstring(method)
    if not docstring and any(hasattr(base, method.name) for base in owner.__mro__[1:]):
        return None
    is_property = any(ast.unparse(decorator).endswith("property") for decorator in method.decorator_list)
    if is_property:
        signature = f"{method.name}: {ast.unparse(method.returns)}"
    else:
        signature = signature_of(method.name, method, sys.modules[owner.__module__])
    return Entry(f"{cls.__name__}.{method.name}", 4, signature, docstring)


def constructor_of(cls: type) -> str:
    """Return how a class is called if this package defines its `__init__`, and otherwise its name with its bases."""
    for owner in package_bases(cls):
        for method in methods_of(definition_of(owner)):
            if method.name == "__init__":
                signature = signature_of(f"class {cls.__name__}", method, sys.modules[owner.__module__])
                return signature.removesuffix(" -> None")
    bases = ", ".join(map(ast.unparse, definition_of(cls).bases))
    return f"class {cls.__name__}({bases})" if bases else f"class {cls.__name__}"


def package_bases(cls: type) -> list[type]:
    """Return a class and those of its bases that this package defines, the nearest first."""
    return [base for base in cls.__mro__ if base.__module__.startswith("ivae_da")]


@cache
def definitions_in(module_name: str) -> dict[str, Any]:
    """Return the syntax trees of a module's functions and classes, by name."""
    tree = ast.parse(inspect.getsource(sys.modules[module_name]))
    return {node.name: node for node in tree.body if isinstance(node, ast.FunctionDef | ast.ClassDef)}


def definition_of(function_or_class: Any) -> Any:
    """Return the syntax tree of a function or class."""
    return definitions_in(function_or_class.__module__)[function_or_class.__name__]


def methods_of(node: ast.ClassDef) -> list[ast.FunctionDef]:
    """Return the methods and properties in a class's body."""
    return [child for child in node.body if isinstance(child, ast.FunctionDef)]


def fields_of(node: ast.ClassDef) -> dict[str, str]:
    """Return each annotated attribute in a class's body as "name: type", by its name."""
    annotated = [child for child in node.body if isinstance(child, ast.AnnAssign)]
    return {child.target.id: f"{child.target.id}: {ast.unparse(child.annotation)}" for child in annotated}


def signature_of(name: str, function: ast.FunctionDef, module: ModuleType) -> str:
    """Return a function's signature as it is written in `module`, without `self`."""
    arguments = list(arguments_of(function.args, module))
    returns = f" -> {ast.unparse(function.returns)}" if function.returns else ""
    one_line = f"{name}({', '.join(arguments)}){returns}"
    if len(one_line) <= SIGNATURE_WIDTH:
        return one_line
    return "\n".join([f"{name}(", *(f"    {argument}," for argument in arguments), f"){returns}"])


def arguments_of(arguments: ast.arguments, module: ModuleType) -> Iterator[str]:
    """Yield each argument of a function, with its type and its default."""

    def written(argument: ast.arg, default: ast.expr | None) -> str:
        if default is None:
            return ast.unparse(argument)
        # A default such as TOP tells the reader nothing, so a constant of the module gives way to its value.
        value = getattr(module, default.id, None) if isinstance(default, ast.Name) else None
        shown = repr(value) if isinstance(value, int | float | str) else ast.unparse(default)
        return f"{ast.unparse(argument)} = {shown}"

    positional = arguments.posonlyargs + arguments.args
    defaults = [None] * (len(positional) - len(arguments.defaults)) + arguments.defaults
    for argument, default in zip(positional, defaults):
        if argument.arg not in ("self", "cls"):
            yield written(argument, default)
    if arguments.vararg:
        yield f"*{ast.unparse(arguments.vararg)}"
    elif arguments.kwonlyargs:
        yield "*"
    for argument, default in zip(arguments.kwonlyargs, arguments.kw_defaults):
        yield written(argument, default)
    if arguments.kwarg:
        yield f"**{ast.unparse(arguments.kwarg)}"


def as_markdown(docstring: str) -> str:
    """Return a docstring as Markdown. A section such as "Arguments:" becomes a list, and indented text stays code."""
    blocks = []
    for paragraph in docstring.split("\n\n"):
        title, _, body = paragraph.partition("\n")
        if re.fullmatch(r"[A-Z]\w+:", title) and re.match(r"    \S+(, \S+)*: ", body):
            items = re.split(r"\n(?=    \S)", body)  # an item's further lines are indented more deeply
            blocks += [title, "\n".join(list_item(item) for item in items)]
        elif "\n " in paragraph or paragraph.startswith((" ", ">>>")):
            blocks.append(f"```text\n{paragraph}\n```")
        else:
            blocks.append(escaped(paragraph))
    return "\n\n".join(blocks)


def list_item(item: str) -> str:
    """Return an entry "name: what it is" of a docstring's section as an item of a list."""
    name, colon, meaning = " ".join(item.split()).partition(": ")
    return f"- `{name}`: {escaped(meaning)}" if colon else f"- {escaped(name)}"


PAGES = {"flags.md": flags_page, "api.md": api_page}

if __name__ == "__main__":
    for file_name, page in PAGES.items():
        (DOCS / file_name).write_text(page(), encoding="utf-8", newline="\n")
