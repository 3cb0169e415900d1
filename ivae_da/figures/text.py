"""Users' text in a figure, kept as text."""

from collections.abc import Sequence
from pathlib import Path

from matplotlib import font_manager
from matplotlib.textpath import text_to_path

from ivae_da.system.files import write_bytes

MAX_LABEL = 24
KEY = "row-names.txt"
DEFAULT_FONT = "DejaVu Sans"
LATIN = 0x24F  # the last code point of the Latin alphabets


def plain(text: str, most: int) -> str:
    """Safe from Matplotlib's maths parser, and short enough to fit."""
    text = " ".join(text.split())
    return (text if len(text) <= most else text[: most - 3] + "...").replace("$", r"\$")


def fonts_for(text: str) -> list[str]:
    """Matplotlib takes each character from the first of these that has it. Its Last Resort would claim them all."""
    others = {font.name for font in font_manager.fontManager.ttflist if (font.style, font.weight) == ("normal", 400)}
    return [DEFAULT_FONT, *([] if text.isascii() else sorted(name for name in others if "Last Resort" not in name))]


def label_width(names: Sequence[str], points: float = 9) -> float:
    """The inches that the widest of these row labels takes."""
    labels = [plain(label, MAX_LABEL) for label in names]
    font = font_manager.FontProperties(family=fonts_for("".join(labels)), size=points)
    return max(text_to_path.get_text_width_height_descent(label, font, False)[0] for label in labels) / 72


def save_key(names: Sequence[str], folder: Path) -> list[Path]:
    """List the rows whose names a machine's fonts may not draw."""
    lines = [f"#{row}: {name}\n" for row, name in enumerate(names, 1) if any(ord(letter) > LATIN for letter in name)]
    if not lines:
        return []
    write_bytes(folder / KEY, "".join(lines).encode(errors="replace"))
    return [folder / KEY]
