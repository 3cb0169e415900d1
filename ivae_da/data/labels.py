"""Turn cells of any type into text, into names of groups, or into class numbers from 0."""

import re
import unicodedata
from collections import Counter
from decimal import Decimal
from typing import Any

import numpy as np
import torch
from torch import Tensor

UNLABELLED = -1  # the class number of an item without a label
NO_LABEL = ("", "na", "n/a", "#n/a", "nan", "<na>", "null")  # "none" and "-" are often real classes
ALPHABET_LETTERS = 10  # if so many single letters occur in both cases, they are classes of writing and not slips
ANY_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)")
WHOLE_NUMBER = re.compile(r"\d+(\.0+)?")


def nfc(text: str) -> str:
    """Return text with one spelling of accented letters, which macOS spells in another way than other systems do."""
    return unicodedata.normalize("NFC", text)


def as_cells(values: np.ndarray) -> np.ndarray:
    """Return values of any shape as text, with "" for None and NaN only.

    The array holds objects, so that one long cell does not make all the others as wide.
    """
    return np.array(list(map(_cell, values.flat)), object).reshape(values.shape)


def _cell(value: Any) -> str:
    if value is None:
        return ""
    if isinstance(value, float | np.floating):
        if np.isnan(value):
            return ""
        return str(int(value) if float(value).is_integer() else value)
    return nfc(value.decode() if isinstance(value, bytes) else str(value))


def as_text(values: np.ndarray) -> np.ndarray:
    """Return values of any shape as text, with "" for every way of writing that a value is missing."""
    cells = as_cells(values)
    cells.ravel()[[cell.strip().lower() in NO_LABEL for cell in cells.flat]] = ""
    return cells


def one_spelling(values: np.ndarray, fractions: bool = True) -> np.ndarray:
    """Give names (N,) that differ only in case, in spaces, or as 1 and 1.0 do, their commonest spelling.

    Arguments:
        fractions: Whether 1.1 and 1.10 are the same, as doses are and identifiers are not.
    """
    cells = [" ".join(cell.split()) for cell in as_cells(values)]
    counts = Counter(cells)
    number = ANY_NUMBER if fractions else WHOLE_NUMBER
    in_both_cases = sum(name.upper() in counts for name in counts if len(name) == 1 and name.islower())
    is_alphabet = in_both_cases >= ALPHABET_LETTERS

    def meaning(name: str) -> object:
        if number.fullmatch(name):
            return Decimal(name)
        if _is_cased_symbol(name, counts) or (is_alphabet and len(name) == 1):
            return name
        return unicodedata.normalize("NFKC", name).casefold()

    commonest: dict[object, str] = {}
    spellings = {}
    for name in sorted(counts, key=lambda name: (-counts[name], len(name))):
        spellings[name] = commonest.setdefault(meaning(name), name)
    return np.array([spellings[cell] for cell in cells], object)


def _is_cased_symbol(name: str, names: Counter[str]) -> bool:
    """Return whether a name is two letters whose case has a meaning: NA and Na, or the genotypes Aa and aa."""
    if len(name) != 2 or not name.isalpha() or name.lower() in ("wt", "ko"):  # wild type and knock-out
        return False
    return len(set(name.lower())) == 1 or {name.upper(), name.capitalize()} <= names.keys()


def numbered(y: np.ndarray, names: dict[int, str], literal: bool = False) -> tuple[Tensor | None, list[str]]:
    """Number the classes of labels (N,) from 0. Return the numbers, or None if all are missing, and the classes.

    Arguments:
        names: The names of the classes, by their labels. Any other class is named after its label.
        literal: Whether a word such as NA is a class like any other, and not a missing label.
    """
    if y.dtype.kind == "O" and all(cell is None or isinstance(cell, int | float) for cell in y):
        y = y.astype(float)
    if y.dtype.kind in "SUO":
        y = as_cells(y) if literal else as_text(y)
        is_present = y != ""
        known = y[is_present]
        if known.size and all(re.fullmatch(r"-1|\d{1,15}", name) for name in set(known)):
            known = known.astype(np.int64)  # so that 10 sorts after 9
    else:
        is_present = np.isfinite(y)
        known = y[is_present]
        if known.dtype.kind == "f" and not (known % 1).any():
            known = known.astype(np.int64)
    if not known.size:
        return None, []
    distinct, places = np.unique(known, return_inverse=True)
    numbers = np.full(len(y), UNLABELLED)
    numbers[is_present] = places
    return torch.from_numpy(numbers), [names.get(value, str(value)) for value in distinct.tolist()]


def marks_no_label(classes: list[str]) -> bool:
    """Return whether -1 stands for no label, as in scikit-learn.

    Beside 1 alone, or beside other negative numbers, it is a class.
    """
    negative = [name for name in classes if re.fullmatch(r"-\d+", name)]
    return negative == ["-1"] and set(classes) != {"-1", "1"}


def without_class(numbers: Tensor, classes: list[str], name: str) -> tuple[Tensor | None, list[str]]:
    """Take one class's items as unlabelled. Return the new class numbers (N,) and the remaining classes."""
    others = [other for other in classes if other != name]
    if not others:
        return None, []
    place = classes.index(name)
    renumbered = torch.where(numbers > place, numbers - 1, numbers)
    return torch.where(numbers == place, UNLABELLED, renumbered), others
