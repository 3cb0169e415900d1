"""Finding a table's cells in the items' names: whole names, or parts such as a well."""

import re
from collections import Counter, defaultdict
from pathlib import PurePosixPath

import numpy as np

from ivae_da.data.labels import nfc
from ivae_da.data.readers.pictures import SUFFIXES
from ivae_da.data.readers.table import holds_numbers

Words = tuple[str, ...]
EXTENSION = re.compile(rf"(?i)({'|'.join(map(re.escape, sorted(SUFFIXES)))})(?=(#\d+)?$)")
SCREENED, LONGEST_KEY = 200, 200


def is_image_name(cell: str) -> bool:
    return bool(EXTENSION.search(cell))


def stem(name: str) -> str:
    """Without an image's extension, but with its folders and its page."""
    return EXTENSION.sub("", name)


def matched_names(file_names: list[str], listing: list[str]) -> dict[str, int]:
    """By the longest ending of the path that just one item and just one row have."""
    ours, theirs = ([_endings(name) for name in names] for names in (file_names, listing))
    items, counts = (Counter(ending for endings in side for ending in endings) for side in (ours, theirs))
    rows = {ending: row for row, endings in enumerate(theirs) for ending in endings if counts[ending] == 1}
    whole = {endings[0] for endings in theirs}
    found = {}
    for name, endings in zip(file_names, ours):
        # One of the two paths must be given in full, or a/1.png would take the row of b/1.png.
        usable = [each for each in endings if each in rows and (each == endings[0] or each in whole)]
        if usable and items[usable[0]] == 1:
            found[name] = rows[usable[0]]
    return found


def _endings(name: str) -> list[str]:
    """a/1.png, 1.png, a/1 and 1."""
    parts = PurePosixPath(nfc(name).replace("\\", "/")).parts or ("",)
    tails = ["/".join(parts[start:]) for start in range(len(parts))]
    return list(dict.fromkeys(tails + [tail.rpartition(".")[0] or tail for tail in tails]))


def words(text: str) -> Words:
    """The runs of letters and of digits, so that WellA01 holds A1."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z]\d)", " ", re.sub(r"^(\d+)\.0+$", r"\1", stem(nfc(text))))
    return tuple(word.lstrip("0") or "0" for word in re.findall(r"[^\W\d_]+|\d+", spaced.casefold()))


def readings(column: str, cells: np.ndarray, names: list[Words], is_asked: bool) -> list[list[Words]]:
    """The value of this column that each name holds, or (). More than one reading means that it is ambiguous."""
    if not names or (holds_numbers(cells) and not all(re.fullmatch(r"\d*(\.0+)?", cell) for cell in cells)):
        return []
    known = {words(cell) for cell in set(cells) if len(cell) <= LONGEST_KEY} - {()}
    is_numbers = all(len(each) == 1 and each[0].isdecimal() for each in known)
    if not is_asked and len(known) > SCREENED and not _slots(names[:: 1 + len(names) // SCREENED], known):
        return []
    slots = _slots(names, known)
    if is_numbers and not is_asked:
        slots = _meant_numbers(column, known, names, slots)
    merged = _Slot()
    merged.update(pair for slot in slots for pair in slot.items())
    if all(merged[row] == value for slot in slots for row, value in slot.items()):
        slots = [merged] if merged else []
    # Among wells, the f1 of a field is a well too. But its letter never varies.
    for varies in (lambda value: value, lambda value: value[:-1]):
        slots = [slot for slot in slots if len(set(map(varies, slot.values()))) > 1] or slots
    slots = [
        each for each in slots if is_asked or 2 * len(each) >= len(names) or 2 * len(set(each.values())) > len(known)
    ]
    slots.sort(key=len, reverse=True)
    rivals = [slot for slot in slots[1:] if any(slots[0].get(row, value) != value for row, value in slot.items())]
    return [[slot.get(row, ()) for row in range(len(names))] for slot in slots[:1] + rivals[:1]]


class _Slot(dict[int, Words]):
    """The known values that stand at one place of the names, by item. `before` counts the words in front of them."""

    def __init__(self) -> None:
        self.before: Counter[str] = Counter()


def _slots(names: list[Words], known: set[Words]) -> list[_Slot]:
    """Places are counted from the start of a name, and again from its end. The longest value there counts."""
    lengths, slots = sorted(set(map(len, known)), reverse=True), defaultdict[int, _Slot](_Slot)
    for row, name in enumerate(names):
        for start in range(len(name)):
            if value := next((name[start : start + n] for n in lengths if name[start : start + n] in known), None):
                for place in (start, start - len(name)):
                    slots[place][row] = value
                    slots[place].before[name[start - 1] if start else ""] += 1
    return list(slots.values())


def _meant_numbers(column: str, known: set[Words], names: list[Words], slots: list[_Slot]) -> list[_Slot]:
    """A bare number is meant if it follows the column's name or initial, is all that varies, or has just its values.

    With numbers left over on both sides, one may count from 0 and the other from 1.
    """
    whole = [each for each in slots if len(each) == len(names) or set(each.values()) == known]
    whole = [each for each in whole if 2 * len(each) >= len(names)]
    if column.lower() == "index" and ("0",) in known and not all(name[-1:] == name for name in names):
        return []  # pandas' own count of the rows
    labelled = [
        slot
        for slot in whole
        if (word := slot.before.most_common(1)[0][0]) and any(own.startswith(word) for own in words(column))
    ]

    def stands_alone(slot: _Slot) -> bool:
        """The 1 of A1 or of s1 has a meaning of its own."""
        values, has_letter = set(slot.values()), all(len(word) == 1 and word.isalpha() for word in slot.before)
        return len(values) > 2 and (len(values) == len(slot) or (values == known and not has_letter))

    return labelled or list(filter(stands_alone, whole))
