"""What the values of a column are called, such as wells or plates."""

import re

BATCHES = {"plate", "batch", "day", "date", "slide", "experiment", "run", "session", "scanner"}
TREATED = {"well", "animal", "mouse", "patient", "donor", "subject", "dish"}
THINGS = {*BATCHES, *TREATED, "field", "sample", "replicate", "site", "track"}
PLURALS = {"mouse": "mice", "person": "people", "fish": "fish", "leaf": "leaves"}


def thing(columns: str) -> str:
    """Return what one value of these columns is called: a well for `plate,Metadata_Well`, in either order."""
    nouns = []
    for column in columns.split(","):
        known = [word for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+", column) if word.lower() in THINGS]
        nouns.append(known[-1].lower() if known else column.strip())
    return max(reversed(nouns), key=lambda noun: (noun not in BATCHES, noun not in TREATED))  # the smallest


def counted(count: int, column: str) -> str:
    name = thing(column)
    if not re.fullmatch(r"[a-z]{2,}[^\W\d_sy]|day", name):  # no plain noun
        return f"{count:,} value{'s' * (count != 1)} of {column if ',' in column else name}"
    plural = PLURALS.get(name, f"{name}es" if name.endswith(("ch", "sh", "x")) else f"{name}s")
    return f"{count:,} {name if count == 1 else plural}"
