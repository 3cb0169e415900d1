"""Match the names of image files to a listing that may write them with other folders, or without their extension."""

import re
from collections import Counter
from pathlib import PurePosixPath

from ivae_da.data.labels import nfc
from ivae_da.data.readers.pictures import SUFFIXES

# An image's extension at the end of a name, or before the number of a page.
EXTENSION = re.compile(rf"(?i)({'|'.join(map(re.escape, sorted(SUFFIXES)))})(?=(#\d+)?$)")


def is_image_name(cell: str) -> bool:
    """Return whether text ends as the name of an image file does."""
    return bool(EXTENSION.search(cell))


def stem(name: str) -> str:
    """Return a name without an image's extension, but with its folders and its page."""
    return EXTENSION.sub("", name)


def matched_names(file_names: list[str], listing: list[str]) -> dict[str, int]:
    """Return the place in the listing of each file that it names.

    A file and an entry match by the longest ending of their paths that no other file and no other entry has.
    """
    of_files = [_endings(name) for name in file_names]
    of_entries = [_endings(entry) for entry in listing]
    file_counts = Counter(ending for endings in of_files for ending in endings)
    entry_counts = Counter(ending for endings in of_entries for ending in endings)
    places = {
        ending: place for place, endings in enumerate(of_entries) for ending in endings if entry_counts[ending] == 1
    }
    whole_entries = {endings[0] for endings in of_entries}
    found = {}
    for name, endings in zip(file_names, of_files):
        # One of the two paths must be given in full, or a/1.png would take the entry of b/1.png.
        usable = [
            ending for ending in endings if ending in places and (ending == endings[0] or ending in whole_entries)
        ]
        if usable and file_counts[usable[0]] == 1:
            found[name] = places[usable[0]]
    return found


def _endings(name: str) -> list[str]:
    """Return the ways to write a path, the whole first: a/1.png, 1.png, a/1 and 1."""
    parts = PurePosixPath(nfc(name).replace("\\", "/")).parts or ("",)
    tails = ["/".join(parts[start:]) for start in range(len(parts))]
    return list(dict.fromkeys(tails + [tail.rpartition(".")[0] or tail for tail in tails]))
