"""Find which files of a folder are its images, and take splits and classes from its subfolders."""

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
from ivae_da.data.records import Records, follows
from ivae_da.data.rules import Rule
from ivae_da.errors import UserError
from ivae_da.files import readable
from ivae_da.settings import NONE, DataOptions

HELD_OUT_FOLDERS = {"test", "val", "valid", "validation"}
MASK_FOLDER = re.compile(r"(?i)(^|/)(masks|labels|segmentations)/")
THUMBNAIL = re.compile(r"(?i)[_ .-]thumb(nail)?$|(?<![^/])thumb(nail)?[_-]")
THUMBNAIL_FOLDER = re.compile(r"(?i)(^|/)(thumbs|thumbnails?)/")
# How Cellpose and similar tools name their results for an image.
SEGMENTATION = re.compile(r"(?i)(?P<image>.+?)(?P<ending>[_-](cp_)?(?:(?P<mask>masks?|seg)|outlines|flows|dP|output))")


def read_image_file(path: Path, options: DataOptions) -> Records:
    """Read one image file, each of whose pages is an item."""
    return stack_files(path.parent, [path.name], options)


def read_image_folder(folder: Path, options: DataOptions) -> Records:
    """Read a folder's images, in the order of their names and with any held-out split last."""
    names, mask_files, notes = _images_and_masks(folder, options)
    tops = set(map(_top_folder, names))
    has_split = "train" in tops and (tops <= {"train", ""} or bool(tops & HELD_OUT_FOLDERS))
    if has_split:
        strays = {name for name in names if _top_folder(name) not in ("train", *HELD_OUT_FOLDERS)}
        names = [name for name in names if name not in strays]
        notes += _skipped(strays, "images outside the splits")

    def is_held_out(name: str) -> bool:
        return has_split and _top_folder(name) != "train"

    def class_of(name: str) -> str:
        folders = name.split("/")[1 if has_split else 0 : -1]
        return readable(folders[0]) if folders else ""

    names.sort(key=lambda name: (is_held_out(name), nfc(name)))
    is_masked = bool(mask_files) if options.masks is None else options.masks != NONE
    may_stay = follows(options, Rule.LEAVE_LARGE_FOLDERS_ON_DISK) and not is_masked  # masking needs them in memory
    records = stack_files(folder, names, options, may_stay)
    item_files = [names[place] for place in records.sources or []]
    classes = list(map(class_of, item_files))
    records.y = np.array(classes) if len(set(classes)) > 1 else None
    records.labels_are_names = True
    records.test_rows = sum(map(is_held_out, item_files))
    records.notes += notes
    records.mask_files = mask_files
    return records


def _images_and_masks(folder: Path, options: DataOptions) -> tuple[list[str], list[str], list[str]]:
    """Return the relative paths of a folder's images, those of the masks beside them, and notes on all the rest."""
    files = list(walk(folder))
    suffixes = SUFFIXES if follows(options, Rule.READ_OTHER_JPEGS) else SUFFIXES - OTHER_JPEGS
    names = [name for name in files if f".{name.rpartition('.')[2].lower()}" in suffixes]
    root = folder.resolve()
    if options.masks and Path(options.masks) != root:  # the folder of masks may lie among the images
        names = [name for name in names if not (root / name).is_relative_to(options.masks)]
    if not names:
        raise UserError("it holds no PNG, JPEG, BMP, TIFF, WebP, PGM or IDX files; check the path")
    notes = _skipped(set(files) - set(names), "files in no format of images that is read")

    thumbnails = _thumbnails_among(names) if follows(options, Rule.SKIP_THUMBNAILS) else set()
    names = [name for name in names if name not in thumbnails]
    notes += _skipped(thumbnails, "thumbnails")

    results = _segmentations_among(names) if follows(options, Rule.SKIP_MASK_FILES) else {}
    masks = {name for name, is_mask in results.items() if is_mask}
    notes += _skipped(results.keys() - masks, "pictures of a segmentation")
    return [name for name in names if name not in results], sorted(masks), notes


def _thumbnails_among(names: list[str]) -> set[str]:
    """Return the files that are called the thumbnail of another. A thumb with no original may be a real image."""
    stems = {name: re.sub(rf"(?i)_?{GUID}", "", name.rpartition(".")[0]) for name in names}
    marked = {name for name, stem in stems.items() if THUMBNAIL.search(stem) or THUMBNAIL_FOLDER.search(stem)}
    originals = {stem.rpartition("/")[2] for name, stem in stems.items() if name not in marked}
    return {name for name in marked if THUMBNAIL.sub("", stems[name]).rpartition("/")[2] in originals}


def _segmentations_among(names: list[str]) -> dict[str, bool]:
    """Return the files that a segmentation has left beside the images, each with whether it is a mask.

    An ending such as _mask, or a folder such as masks/, counts once any of its files is named after an image.
    """
    stems = {name: name.rpartition("/")[2].rpartition(".")[0] for name in names}
    matches = {name: match for name, stem in stems.items() if (match := SEGMENTATION.fullmatch(stem))}
    in_mask_folder = {name for name in names if MASK_FOLDER.search(name)}
    images = {stem for name, stem in stems.items() if name not in matches and name not in in_mask_folder}
    images |= {re.sub(r"(?i)[_-](w|ch)\d+$", "", stem) for stem in images}  # one mask may serve all the channels
    endings = {match["ending"] for match in matches.values() if match["image"] in images}
    results = dict.fromkeys(in_mask_folder, True) if any(stems[name] in images for name in in_mask_folder) else {}
    return results | {name: bool(match["mask"]) for name, match in matches.items() if match["ending"] in endings}


def _top_folder(name: str) -> str:
    return name.partition("/")[0].lower() if "/" in name else ""


def _skipped(names: set[str], what: str) -> list[str]:
    """Return a note on these skipped files, or no note if there are none."""
    return [f"skipped {len(names)} {what}, such as {readable(min(names))}"] if names else []


def walk(folder: Path) -> Iterator[str]:
    """Yield the relative paths of the visible files, without those of runs that were trained inside the folder."""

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
