"""Numbers, lists and tables as text."""

import itertools
import textwrap
from collections.abc import Sequence

WIDTH = 100


def number(value: float | None) -> str:
    if value is None:
        return "-"
    if isinstance(value, int):
        return str(value)
    return f"{value:.3f}" if 0.01 <= abs(value) < 1000 else f"{value:.3g}"


def wrapped(text: str, indent: int = 0) -> str:
    return textwrap.fill(text, WIDTH, initial_indent=" " * indent, subsequent_indent=" " * indent)


def aligned(rows: Sequence[Sequence[str]]) -> list[str]:
    """Words in the first and the last column, and numbers between. A column without any number is left out."""
    names, *numbers, remarks = zip(*rows)
    columns = [[name.ljust(max(map(len, names))) for name in names]]
    for column in numbers:
        if set(column[1:]) != {"-"}:
            columns.append([cell.rjust(max(map(len, column))) for cell in column])
    return ["  ".join(cells).rstrip() for cells in zip(*columns, remarks)]


def ranges(indices: Sequence[int]) -> str:
    """Latents counted from 0, as people count them: 1, 2, 5-9."""
    parts = []
    for _, run in itertools.groupby(enumerate(sorted(indices)), lambda pair: pair[1] - pair[0]):
        shown = [str(index + 1) for _, index in run]
        parts += shown if len(shown) < 3 else [f"{shown[0]}-{shown[-1]}"]
    return ", ".join(parts)
