"""Which files of a folder are its images, with subfolders for splits and classes."""

import json
import os
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from ivae_da.data.labels import nfc
from ivae_da.data.readers.channels import GUID
from ivae_da.data.readers.pictures import OTHER_JPEGS, SUFFIXES
from ivae_da.data.readers.stacking import stack_files
from ivae_da.data.records import Records, rules_of
from ivae_da.errors import UserError
from ivae_da.files import readable
from ivae_da.settings import NONE, DataOptions

HELD_OUT_FOLDERS = {"test", "val", "valid", "validation"}
MASK_FOLDER = re.compile(r"(?i)(^|/)(masks|labels|segmentations)/")
THUMBNAIL = re.compile(r"(?i)[_ .-]thumb(nail)?$|(?<![^/])thumb(nail)?[_-]")
THUMBNAIL_FOLDER = re.compile(r"(?i)(^|/)(thumbs|thumbnails?)/")
RESULT = re.compile(r"(?i)(.+?)[_-](cp_)?(?:(masks?|seg)|outlines|flows|dP|output)")  # as Cellpose names its results


def read_image_file(path: Path, options: DataOptions) -> Records:
    return stack_files(path.parent, [path.name], options)


def read_image_folder(folder: Path, options: DataOptions) -> Records:
    found = list(walk(folder))
    knows_instruments = rules_of(options).knows_instruments
    endings = SUFFIXES if knows_instruments else SUFFIXES - OTHER_JPEGS
    names = [name for name in found if f".{name.rpartition('.')[2].lower()}" in endings]
    if options.masks and Path(options.masks) != folder.resolve():  # which may lie among the images
        names = [name for name in names if not (folder.resolve() / name).is_relative_to(options.masks)]
    if not names:
        raise UserError("it holds no PNG, JPEG, BMP, TIFF, WebP, PGM or IDX files; check the path")
    notes = _skipped(set(found) - set(names), "files in no format of images that is read")
    thumbnails = _thumbnails_among(names) if knows_instruments else set()
    names = [name for name in names if name not in thumbnails]
    notes += _skipped(thumbnails, "thumbnails")
    results = _results_among(names) if rules_of(options).finds_masks else {}
    names = [name for name in names if name not in results]
    notes += _skipped({name for name, is_mask in results.items() if not is_mask}, "pictures of a segmentation")
    tops = set(map(_top, names))
    has_split = "train" in tops and (tops <= {"train", ""} or bool(tops & HELD_OUT_FOLDERS))
    if has_split:
        strays = {name for name in names if _top(name) not in ("train", *HELD_OUT_FOLDERS)}
        names, notes = (
            [name for name in names if name not in strays],
            notes + _skipped(strays, "images outside the splits"),
        )
    names.sort(key=lambda name: (has_split and _top(name) != "train", nfc(name)))
    is_masked = options.masks != NONE and (options.masks is not None or any(results.values()))
    records = stack_files(folder, names, options, may_stay=rules_of(options).reads_lazily and not is_masked)
    names = [names[place] for place in records.sources or []]
    folders = [name.split("/")[has_split:-1] for name in names]
    classes = [readable(parts[0]) if parts else "" for parts in folders]
    records.y, records.labels_are_names = np.array(classes) if len(set(classes)) > 1 else None, True
    records.test_rows = sum(_top(name) != "train" for name in names) if has_split else 0
    records.notes += notes
    records.mask_files = sorted(name for name, is_mask in results.items() if is_mask)
    return records


def _thumbnails_among(names: list[str]) -> set[str]:
    """Return the files that are called the thumbnail of another. A thumb with no original may be a real image."""
    stems = {name: re.sub(rf"(?i)_?{GUID}", "", name.rpartition(".")[0]) for name in names}
    marked = {name for name, stem in stems.items() if THUMBNAIL.search(stem) or THUMBNAIL_FOLDER.search(stem)}
    originals = {stem.rpartition("/")[2] for name, stem in stems.items() if name not in marked}
    return {name for name in marked if THUMBNAIL.sub("", stems[name]).rpartition("/")[2] in originals}


def _results_among(names: list[str]) -> dict[str, bool]:
    """The files that a segmentation has left beside the images, and whether each is a mask."""
    stems = {name: name.rpartition("/")[2].rpartition(".")[0] for name in names}
    matches = {name: match for name, stem in stems.items() if (match := RESULT.fullmatch(stem))}
    in_folder = {name for name in names if MASK_FOLDER.search(name)}
    images = {stem for name, stem in stems.items() if name not in matches and name not in in_folder}
    images |= {re.sub(r"(?i)[_-](w|ch)\d+$", "", stem) for stem in images}  # one mask may serve all the channels
    endings = {match[0].removeprefix(match[1]) for match in matches.values() if match[1] in images}
    results = dict.fromkeys(in_folder, True) if any(stems[name] in images for name in in_folder) else {}
    return results | {
        name: bool(match[3]) for name, match in matches.items() if match[0].removeprefix(match[1]) in endings
    }


def _top(name: str) -> str:
    return name.partition("/")[0].lower() if "/" in name else ""


def _skipped(names: set[str], what: str) -> list[str]:
    return [f"skipped {len(names)} {what}, such as {readable(min(names))}"] if names else []


def walk(folder: Path) -> Iterator[str]:
    """The relative paths of the visible files, without those of runs that were trained inside the folder."""

    def refuse(error: OSError) -> None:
        raise UserError(
            f"the folder {readable(error.filename)} cannot be read ({error.strerror}); allow it, or move it"
        )

    seen = set()
    for parent, children, files in os.walk(folder, onerror=refuse, followlinks=True):
        real = Path(parent).resolve()
        if real in seen:  # a link back to a folder already read
            children.clear()
            continue
        seen.add(real)
        children[:] = sorted(
            child for child in children if not child.startswith((".", "__MACOSX")) and not _is_run(Path(parent, child))
        )
        prefix = "".join(f"{part}/" for part in Path(parent).relative_to(folder).parts)
        yield from (prefix + file for file in files if not file.startswith("."))


def _is_run(folder: Path) -> bool:
    try:
        return {"format", "fingerprint"} <= json.loads((folder / "config.json").read_bytes()).keys()
    except (OSError, ValueError, AttributeError):
        return False
