"""Users' text in a figure: kept as text, and never drawn as empty boxes."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path

from matplotlib import font_manager
from matplotlib.textpath import text_to_path

from ivae_da.files import write_bytes

MAX_LABEL = 24
KEY = "row-names.txt"
DEFAULT_FONT = "DejaVu Sans"


def plain(text: str, most: int) -> str:
    """Safe from Matplotlib's maths parser and short enough to fit. A character that no font has shows its code."""
    text = "".join(letter if _font_with(letter) else f"<U+{ord(letter):04X}>" for letter in " ".join(text.split()))
    return (text if len(text) <= most else text[: most - 3] + "...").replace("$", r"\$")


def fonts_for(text: str) -> list[str]:
    """The font families that together have the text's characters."""
    return list(dict.fromkeys([DEFAULT_FONT, *filter(None, map(_font_with, text))]))


def row_labels(names: Sequence[str]) -> list[str]:
    """The names, with its number in place of each that the installed fonts cannot draw."""
    return [name if all(map(_font_with, "".join(name.split()))) else f"#{row}" for row, name in enumerate(names, 1)]


def label_width(names: Sequence[str], points: float = 9) -> float:
    """The inches that the widest of these row labels takes."""
    labels = [plain(label, MAX_LABEL) for label in row_labels(names)]
    font = font_manager.FontProperties(family=fonts_for("".join(labels)), size=points)
    return max(text_to_path.get_text_width_height_descent(label, font, False)[0] for label in labels) / 72


def save_key(names: Sequence[str], folder: Path) -> list[Path]:
    """Write what the numbers of `row_labels` stand for, if there are any."""
    lines = [f"{label}: {name}\n" for label, name in zip(row_labels(names), names) if label != name]
    if not lines:
        return []
    write_bytes(folder / KEY, "".join(lines).encode(errors="replace"))
    return [folder / KEY]


@cache
def _font_with(letter: str) -> str | None:
    for font in sorted(font_manager.fontManager.ttflist, key=lambda font: (font.name != DEFAULT_FONT, font.name)):
        # Matplotlib's Last Resort font claims every character, and draws a box for each.
        is_usable = font.style == "normal" and not font.name.startswith("Last Resort") and Path(font.fname).exists()
        if is_usable and font_manager.get_font(font.fname).get_char_index(ord(letter)):
            return font.name
    return None
