"""Labels of any kind become class numbers from 0, and `UNLABELLED` where one is missing."""

import re
import unicodedata

import numpy as np
import torch
from torch import Tensor

UNLABELLED = -1
NO_LABEL = ("", "na", "n/a", "#n/a", "nan", "<na>", "null")  # "none" and "-" are often real classes


def nfc(text: str) -> str:
    """macOS spells an accented letter in another way than other systems do."""
    return unicodedata.normalize("NFC", text)


def as_text(values: np.ndarray) -> np.ndarray:
    """With "" for every way of writing that a value is missing."""
    if values.dtype.kind == "O":
        cells = [
            "" if cell is None else cell.decode() if isinstance(cell, bytes) else str(cell) for cell in values.flat
        ]
        values = np.array(cells, str).reshape(values.shape)
    distinct, places = np.unique(
        np.char.decode(values, "utf-8") if values.dtype.kind == "S" else values, return_inverse=True
    )
    names = ["" if str(name).strip().lower() in NO_LABEL else nfc(str(name)) for name in distinct]
    return np.array(names, str)[places].reshape(values.shape)


def numbered(y: np.ndarray, names: dict[int, str], literal: bool = False) -> tuple[Tensor | None, list[str]]:
    """If `literal`, a word such as NA is a class like any other."""
    if y.dtype.kind == "O" and all(cell is None or isinstance(cell, int | float) for cell in y):
        y = y.astype(float)
    if y.dtype.kind in "SUO":
        y = np.array(list(map(nfc, y.tolist()))) if literal else as_text(y)
        present = y != ""
        known = y[present]
        if known.size and np.char.isdecimal(known[known != "-1"]).all() and np.char.str_len(known).max() < 16:
            known = known.astype(np.int64)  # so that 10 sorts after 9
    else:
        present = np.isfinite(y)
        known = y[present]
        if known.dtype.kind == "f" and not (known % 1).any():
            known = known.astype(np.int64)
    if not known.size:
        return None, []
    distinct, places = np.unique(known, return_inverse=True)
    numbers = np.full(len(y), UNLABELLED)
    numbers[present] = places
    return torch.from_numpy(numbers), [names.get(value, str(value)) for value in distinct.tolist()]


def marks_no_label(classes: list[str]) -> bool:
    """Whether -1 stands for no label, as in scikit-learn. Beside 1 alone, or other negative numbers, it is a class."""
    return [name for name in classes if re.fullmatch(r"-\d+", name)] == ["-1"] and set(classes) != {"-1", "1"}


def without_class(numbers: Tensor, classes: list[str], name: str) -> tuple[Tensor | None, list[str]]:
    place, others = classes.index(name), [each for each in classes if each != name]
    return torch.where(numbers == place, UNLABELLED, numbers - (numbers > place).long()) if others else None, others
