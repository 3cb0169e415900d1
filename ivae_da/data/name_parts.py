"""Find the values of a table's column, such as wells or animals, inside the items' file names.

Names and values are compared as words: plate1_A01_s2.tif is (plate, 1, a, 1, s, 2), and holds the well (a, 1).
"""

import re
from collections import Counter, defaultdict
from dataclasses import dataclass, field

import numpy as np

from ivae_da.data.file_names import stem
from ivae_da.data.labels import nfc
from ivae_da.data.readers.table import holds_numbers

Words = tuple[str, ...]

WELL = re.compile(r"([A-Za-z])\d\d?")
PLATE_ROW = re.compile(r"(?<![A-Z\d])([A-Z])(?=[ _-]*\d\d?(?!\d))")  # a lone capital before a column's number
ROW_AND_COLUMN = re.compile(  # as in r05c01 or Row5_Col1
    r"(?i)(?<![a-z])r(?:ow)?[ _-]?(0?[1-9]|1\d|2[0-6])[ _-]?c(?:ol(?:umn)?)?[ _-]?(\d\d?)(?!\d)"
)
SCREENED = 200  # a column of more values than this is first sought in about as many names, to save time
LONGEST_VALUE = 200  # in characters; a longer cell is a remark


def words(text: str) -> Words:
    """Return the runs of letters and of digits in lower case, without leading zeros. So WellA01 holds A1."""
    text = re.sub(r"^(\d+)\.0+$", r"\1", stem(nfc(text)))
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z]\d)", " ", text)
    return tuple(word.lstrip("0") or "0" for word in re.findall(r"[^\W\d_]+|\d+", spaced.casefold()))


def holds_wells(cells: np.ndarray) -> bool:
    """Return whether a column has wells from at least two rows of a plate."""
    matches = [WELL.fullmatch(cell) for cell in set(cells)]
    return len({match[1].upper() for match in matches if match}) > 1


def words_for_wells(file_names: list[str]) -> list[Words]:
    """Return the words of the names in which a column of wells is to be sought. There r05c01 becomes E01.

    A field's f01 or a cell's c7 looks like a well too. Such a letter is in every name, and is dropped unless it stands
    alone and in capitals, as the row of a plate does.
    """
    spelled = [ROW_AND_COLUMN.sub(_as_well, name) for name in file_names]
    names = list(map(words, spelled))
    plate_rows = {row.lower() for name in spelled for row in PLATE_ROW.findall(name)}
    letters = {word for word in names[0] if len(word) == 1 and word.isalpha()} - plate_rows
    constant = {letter for letter in letters if len({name.count(letter) for name in names}) == 1}
    return [tuple("" if word in constant else word for word in name) for name in names]


def _as_well(match: re.Match[str]) -> str:
    return f" {chr(ord('A') + int(match[1]) - 1)}{match[2]} "


@dataclass
class _Slot:
    """One place in the names, such as the third word, at which values of the column stand."""

    values: dict[int, Words] = field(default_factory=dict)  # by the row of each name that has one there
    words_before: Counter[str] = field(default_factory=Counter)  # how often each word stands in front of them

    def __len__(self) -> int:
        return len(self.values)

    @property
    def distinct(self) -> set[Words]:
        return set(self.values.values())

    def contradicts(self, other: "_Slot") -> bool:
        """Return whether the two give some name different values."""
        return any(other.values.get(row, value) != value for row, value in self.values.items())


def readings(column: str, cells: np.ndarray, names: list[Words], is_asked: bool) -> list[list[Words]]:
    """Return the ways to read a column's values from the names. Each has a value for every name, or else ().

    There are none if the names do not hold the column, and two if it is ambiguous. `is_asked` says that the user
    named this column, so that less evidence is enough.
    """
    if not names or (holds_numbers(cells) and not all(re.fullmatch(r"\d*(\.0+)?", cell) for cell in cells)):
        return []
    known = {words(cell) for cell in set(cells) if len(cell) <= LONGEST_VALUE} - {()}
    if not is_asked and len(known) > SCREENED and not _slots(names[:: 1 + len(names) // SCREENED], known):
        return []
    slots = _slots(names, known)
    are_numbers = all(len(value) == 1 and value[0].isdecimal() for value in known)
    if are_numbers and not is_asked:
        slots = _meant_numbers(column, known, names, slots)
    slots = _varying(_merged_if_consistent(slots))
    if not is_asked:  # a slot must cover half of the names, or most of the values
        slots = [slot for slot in slots if 2 * len(slot) >= len(names) or 2 * len(slot.distinct) > len(known)]
    slots.sort(key=len, reverse=True)
    rivals = [slot for slot in slots[1:] if slot.contradicts(slots[0])]
    return [[slot.values.get(row, ()) for row in range(len(names))] for slot in slots[:1] + rivals[:1]]


def _slots(names: list[Words], known: set[Words]) -> list[_Slot]:
    """Return the places that hold known values, counted from the start of a name and again from its end.

    Where several values start at one place, the longest counts.
    """
    lengths = sorted(set(map(len, known)), reverse=True)
    slots: dict[int, _Slot] = defaultdict(_Slot)
    for row, name in enumerate(names):
        for start in range(len(name)):
            value = next((name[start : start + n] for n in lengths if name[start : start + n] in known), None)
            if value:
                for place in (start, start - len(name)):
                    slots[place].values[row] = value
                    slots[place].words_before[name[start - 1] if start else ""] += 1
    return list(slots.values())


def _merged_if_consistent(slots: list[_Slot]) -> list[_Slot]:
    """Join slots that never disagree, since names of different lengths hold the value at different places."""
    merged = _Slot({row: value for slot in slots for row, value in slot.values.items()})
    if not slots or any(slot.contradicts(merged) for slot in slots):
        return slots
    return [merged]


def _varying(slots: list[_Slot]) -> list[_Slot]:
    """Prefer slots whose values vary, and then those that vary in more than their last word.

    Among wells, the f1 of a field is a well too, but its letter never varies.
    """
    slots = [slot for slot in slots if len(slot.distinct) > 1] or slots
    return [slot for slot in slots if len({value[:-1] for value in slot.distinct}) > 1] or slots


def _meant_numbers(column: str, known: set[Words], names: list[Words], slots: list[_Slot]) -> list[_Slot]:
    """Return the slots in which a column of bare numbers can be meant, since numbers often agree by chance.

    A number is meant if it follows the column's name or initial, is different in each name, or has just the column's
    values. Numbers must not be left over on both sides, since one may count from 0 and the other from 1.
    """
    if column.lower() == "index" and ("0",) in known and any(len(name) > 1 for name in names):
        return []  # pandas' own count of the rows
    complete = [slot for slot in slots if len(slot) == len(names) or slot.distinct == known]
    complete = [slot for slot in complete if 2 * len(slot) >= len(names)]

    def follows_name(slot: _Slot) -> bool:
        before = slot.words_before.most_common(1)[0][0]
        return bool(before) and any(word.startswith(before) for word in words(column))

    def stands_alone(slot: _Slot) -> bool:
        follows_letter = all(len(word) == 1 and word.isalpha() for word in slot.words_before)  # the 1 of A1 or of s1
        values = slot.distinct
        return len(values) > 2 and (len(values) == len(slot) or (values == known and not follows_letter))

    return list(filter(follows_name, complete)) or list(filter(stands_alone, complete))
