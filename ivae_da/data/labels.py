"""Cells of any kind become text, names of groups, or class numbers from 0 with `UNLABELLED` for a missing one."""

import re
import unicodedata
from collections import Counter
from decimal import Decimal
from typing import Any

import numpy as np
import torch
from torch import Tensor

UNLABELLED = -1
ALPHABET = 10  # single letters that occur in both cases, from which they are classes of writing and no slips
NO_LABEL = ("", "na", "n/a", "#n/a", "nan", "<na>", "null")  # "none" and "-" are often real classes


def nfc(text: str) -> str:
    """macOS spells an accented letter in another way than other systems do."""
    return unicodedata.normalize("NFC", text)


def as_cells(values: np.ndarray) -> np.ndarray:
    """Text, with "" for None and NaN only. The array holds objects, so one long cell makes no other as wide."""
    return np.array(list(map(_cell, values.flat)), object).reshape(values.shape)


def _cell(value: Any) -> str:
    if isinstance(value, float | np.floating):
        return "" if np.isnan(value) else str(int(value) if float(value).is_integer() else value)
    return "" if value is None else nfc(value.decode() if isinstance(value, bytes) else str(value))


def as_text(values: np.ndarray) -> np.ndarray:
    """With "" for every way of writing that a value is missing."""
    cells = as_cells(values)
    cells.ravel()[[cell.strip().lower() in NO_LABEL for cell in cells.flat]] = ""
    return cells


def one_spelling(values: np.ndarray, fractions: bool = True) -> np.ndarray:
    """Names that differ only in case, in spaces or as 1 and 1.0 do, in their commonest spelling.

    Arguments:
        fractions: Whether 1.1 and 1.10 are the same, as doses are and identifiers are not.
    """
    cells = [" ".join(cell.split()) for cell in as_cells(values)]
    counts, usual = Counter(cells), dict[object, str]()
    number = r"[-+]?(\d+\.?\d*|\.\d+)" if fractions else r"\d+(\.0+)?"
    is_alphabet = sum(name.upper() in counts for name in counts if len(name) == 1 and name.islower()) >= ALPHABET

    def key(name: str) -> object:
        if re.fullmatch(number, name):
            return Decimal(name)
        # In a symbol of two letters the case has a meaning: NA and Na, or the genotypes Aa and aa.
        is_symbol = len(name) == 2 and name.isalpha() and name.lower() not in ("wt", "ko")
        is_cased = is_symbol and (len(set(name.lower())) == 1 or {name.upper(), name.capitalize()} <= counts.keys())
        return name if is_cased or (is_alphabet and len(name) == 1) else unicodedata.normalize("NFKC", name).casefold()

    spellings = {name: usual.setdefault(key(name), name) for name in sorted(counts, key=lambda n: (-counts[n], len(n)))}
    return np.array([spellings[cell] for cell in cells], object)


def numbered(y: np.ndarray, names: dict[int, str], literal: bool = False) -> tuple[Tensor | None, list[str]]:
    """If `literal`, a word such as NA is a class like any other."""
    if y.dtype.kind == "O" and all(cell is None or isinstance(cell, int | float) for cell in y):
        y = y.astype(float)
    if y.dtype.kind in "SUO":
        y = as_cells(y) if literal else as_text(y)
        present = y != ""
        known = y[present]
        if known.size and all(re.fullmatch(r"-1|\d{1,15}", name) for name in set(known)):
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
