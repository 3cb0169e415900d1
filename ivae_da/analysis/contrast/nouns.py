"""What the values of a column are called, such as wells or plates."""

import re

BATCH_NOUNS = {"plate", "batch", "day", "date", "slide", "experiment", "run", "session", "scanner"}
UNIT_NOUNS = {"well", "animal", "mouse", "patient", "donor", "subject", "dish"}  # what usually gets a treatment
KNOWN_NOUNS = {*BATCH_NOUNS, *UNIT_NOUNS, "field", "sample", "replicate", "site", "track"}
LABWARE_NOUNS = {"well", "dish", "plate", "slide", "field"}
IRREGULAR_PLURALS = {"mouse": "mice", "person": "people", "fish": "fish", "leaf": "leaves"}


def noun_of(columns: str) -> str:
    """Return the noun for one value of these columns: "well" for `plate,Metadata_Well`, in either order.

    Of several columns, the one that names the smallest object counts: a plate holds wells, and a well holds fields.
    """
    nouns = []
    for column in columns.split(","):
        known = _known_nouns(column)
        nouns.append(known[-1] if known else column.strip())
    return max(reversed(nouns), key=lambda noun: (noun not in BATCH_NOUNS, noun not in UNIT_NOUNS))


def _known_nouns(column: str) -> list[str]:
    words = [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+", column)]
    return [word for word in words if word in KNOWN_NOUNS]


def is_labware(columns: str) -> bool:
    """Return whether these columns name only wells, plates or the like. Any other name may be a person's."""
    of_columns = [set(_known_nouns(column)) for column in columns.split(",")]
    return all(nouns and nouns <= LABWARE_NOUNS for nouns in of_columns)


def count_in_words(count: int, column: str) -> str:
    """Count values of a column in words, as in "12 wells", or "12 values of ID7" if its name is no noun."""
    noun = noun_of(column)
    # A name that ends in s may be a plural already, and one that ends in y has no regular plural.
    has_plural = re.fullmatch(r"[a-z]{2,}[^\W\d_sy]|day", noun)
    if has_plural:
        return f"{count:,} {noun if count == 1 else _plural(noun)}"
    name = column if "," in column else noun
    return f"{count:,} {'value' if count == 1 else 'values'} of {name}"


def _plural(noun: str) -> str:
    if noun in IRREGULAR_PLURALS:
        return IRREGULAR_PLURALS[noun]
    return f"{noun}es" if noun.endswith(("ch", "sh", "x")) else f"{noun}s"
