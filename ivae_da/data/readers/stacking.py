"""Stack the pictures of many files into one array of one size and depth. Those of a large folder stay in their files.

Pictures are converted as they are opened, before the others are known. So a pass over the files may show that they
need another size, scale or depth, and they are then read again.
"""

import hashlib
import warnings
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

import numpy as np
from tqdm import tqdm

from ivae_da.data import limits
from ivae_da.data.pixels import common_scale, sizing_for, stretched_scale
from ivae_da.data.readers.opening import DEEP_WHITE, File, Opener, pictures_in
from ivae_da.data.readers.pictures import PAGE, Picture
from ivae_da.data.readers.tiff import Siblings
from ivae_da.data.records import Records, follows, reading_of
from ivae_da.data.rules import Rule
from ivae_da.data.stored import Decoded, OnDisk
from ivae_da.errors import UserError, listed
from ivae_da.files import readable
from ivae_da.settings import DataOptions

MANY_FILES = 2000  # of more files than this, a few are looked at first to choose a size, which saves a pass
PROBED_FILES = 16
# Worker processes repay their cost if the folder and its mean file are both larger than these. A lighter file takes a
# millisecond or two, and a worker takes 400 MB.
HEAVY_FOLDER_BYTES = 1 << 26
HEAVY_FILE_BYTES = 1 << 18


def stack_files(folder: Path, names: list[str], options: DataOptions, may_stay: bool = False) -> Records:
    """Stack the image files with these relative paths. If `may_stay`, a large set stays on the disk."""
    siblings = Siblings()
    files = [(readable(name), partial(pictures_in, folder / name, siblings)) for name in names]
    if any(".ome." in name.lower() for name in names):  # a series' files belong together, and are read just once
        return stack_pictures(files, options)
    paths = (folder / name for name in names)
    total_bytes = sum(path.stat().st_size for path in paths if path.is_file())
    is_heavy = total_bytes > max(HEAVY_FOLDER_BYTES, HEAVY_FILE_BYTES * len(names))
    return stack_pictures(files, options, in_workers=is_heavy, may_stay=may_stay)


def stack_pictures(
    files: Sequence[File], options: DataOptions, in_workers: bool = False, may_stay: bool = False
) -> Records:
    """Stack the files' pictures as items (N, C, H, W). Each of a file's several pages is an item, named FILE#PAGE."""
    trained = reading_of(options)
    opener = Opener(options, scale=trained.scale if trained.mixed_sizes else None, in_workers=in_workers)
    if opener.has_no_size and (in_workers or len(files) > MANY_FILES):
        probed = files[:: 1 + len(files) // PROBED_FILES]
        sizes = [size for file in probed for size in opener.open(*file).sizes]
        if sizes and np.median(np.max(sizes, 1)) > limits.MAX_SIDE:
            return _stacked_at_chosen_size(files, opener, sizes, may_stay)
    return _stacked(files, opener, may_stay)


@dataclass
class _Pass:
    """What one pass over the files found. The first four lists have an entry for each item.

    Attributes:
        images: The converted pixels (C, H, W). If they stay on the disk, only their shape and type are real.
        places: The number of each item's file and of its page.
        sizes: The height and width of every page before it was converted.
        whites: Each stated white, with the first file that states it.
        is_grey: Whether the channels are equal in every image.
    """

    images: list[np.ndarray] = field(default_factory=list)
    names: list[str] = field(default_factory=list)
    places: list[tuple[int, int]] = field(default_factory=list)
    digests: list[int] = field(default_factory=list)
    sizes: list[tuple[int, ...]] = field(default_factory=list)
    whites: dict[int | None, str] = field(default_factory=dict)
    backgrounds: set[str] = field(default_factory=set)
    notes: set[str] = field(default_factory=set)
    stays_on_disk: bool = False
    is_grey: bool = True

    def add(self, picture: Picture, name: str, place: tuple[int, int]) -> None:
        image = picture.pixels
        self.images.append(np.broadcast_to(image.dtype.type(), image.shape) if self.stays_on_disk else image)
        self.names.append(name)
        self.places.append(place)
        self.digests.append(_digest(image))
        self.is_grey = self.is_grey and bool((image == image[:1]).all())
        if picture.note:
            self.notes.add(picture.note)


def _go_through(files: Sequence[File], opener: Opener, may_stay: bool) -> _Pass:
    """Open every file once, and refuse with one message if any cannot be read."""
    found = _Pass()
    problems: dict[str, str] = {}
    bar = tqdm(opener.open_all(files), "reading images", len(files), unit=" files", delay=1, leave=False, disable=None)
    for number, ((name, _), opened) in enumerate(zip(files, bar)):
        if opened.problems:
            problems[name] = opened.problems[0]
        found.sizes += opened.sizes
        found.backgrounds |= opened.backgrounds
        if not opened.pages:
            continue
        is_single = len(opened.pages) == 1
        if not found.images:  # the first file stands for all
            expected_bytes = len(files) * opened.pages[0].pixels.nbytes
            found.stays_on_disk = may_stay and is_single and expected_bytes > limits.LAZY_BYTES
        for page, picture in enumerate(opened.pages):
            found.add(picture, name if is_single else f"{name}{PAGE}{page + 1}", (number, page))
            found.whites.setdefault(picture.white, name)
            if picture.has_alpha and opener.options.background is None:
                found.notes.add("transparency shows white, or black behind white ink; choose with --background")
        if not found.stays_on_disk:
            last = found.images[-1]
            limits.check_bytes((max(len(files), len(found.images)), *last.shape), last.itemsize)
    if problems:
        first, *others = problems
        raise UserError(problems[first] + (f". Nor can these: {listed(others)}" if others else ""))
    return found


def _stacked(files: Sequence[File], opener: Opener, may_stay: bool) -> Records:
    """Go through the files, and start again with another opener if this one turns out not to suit them all."""
    options = opener.options
    found = _go_through(files, opener, may_stay)
    if found.sizes and opener.has_no_size and sizing_for(np.array(found.sizes)):
        found.images.clear()  # which frees their memory for the next pass
        return _stacked_at_chosen_size(files, opener, found.sizes, may_stay)
    number_types = _number_types(found)
    if len(set(found.sizes)) > 1 and options.size and not options.stretch and opener.scale is None:
        found.images.clear()
        scale = reading_of(options).scale or common_scale(np.array(found.sizes), options.size)
        return _stacked(files, replace(opener, scale=scale), may_stay)
    if len(number_types) > 1:
        found.images.clear()
        records = _stacked(files, replace(opener, white=DEEP_WHITE), may_stay)
        records.notes.append("8-bit files are scaled up to the 16 bits of the others")
        return records
    return _as_records(found, files, opener)


def _stacked_at_chosen_size(
    files: Sequence[File], opener: Opener, sizes: list[tuple[int, ...]], may_stay: bool
) -> Records:
    sizing = sizing_for(np.array(sizes))
    records = _stacked(files, replace(opener, options=replace(opener.options, **sizing)), may_stay)
    return replace(records, sizing=sizing)


def _number_types(found: _Pass) -> set[np.dtype]:
    """Return the types of number among the images, and refuse them unless those can be brought to one."""
    if not found.images:
        raise UserError("no item is whole: planes of its OME series are missing, or lie in other files")
    if len(found.whites) > 1:
        raise UserError(f"{' and '.join(found.whites.values())} differ in their bits a pixel; save them all alike")
    number_types = {image.dtype for image in found.images}
    if np.dtype(np.float32) in number_types and len(number_types) > 1:
        odd = next(name for name, image in zip(found.names, found.images) if image.dtype == np.float32)
        raise UserError(f"{odd} holds floats and other files do not; save them all alike")
    return number_types


def _as_records(found: _Pass, files: Sequence[File], opener: Opener) -> Records:
    count, notes = len(found.images), found.notes
    if count > len(files):
        notes.add(f"each page is an item, which makes {count:,} from {len(files):,} files")
    shape = _common_shape(found.images, found.names)
    if shape[0] == 3 and found.is_grey:
        shape = (1, *shape[1:])
        notes.add("the three colours are equal everywhere, so the images are read as grey")
    read = partial(_read_again, files, found.places, found.digests, opener, shape)
    decoded = Decoded((count, *shape), found.images[0].dtype, read)
    records = Records(
        OnDisk([decoded]) if found.stays_on_disk else _as_one_array(found.images, shape),
        channels_first=True,
        file_names=found.names,
        sources=[number for number, _ in found.places],
        digests=np.array(found.digests, np.int64) if follows(opener.options, Rule.DIGEST_FILES) else None,
        white=next(iter(found.whites)),
        backgrounds=found.backgrounds,
    )
    records.reading.mixed_sizes = len(set(found.sizes)) > 1
    _record_scale(records, opener, np.array(found.sizes))
    if records.reading.mixed_sizes:
        scale = records.reading.scale
        notes.add(
            "each image is stretched to fill the frame, so its size is lost"
            if scale is None
            else f"the images differ in size, so all are scaled by {scale:.3g} and padded with their background"
        )
    records.notes += sorted(notes)
    return records


def _record_scale(records: Records, opener: Opener, sizes: np.ndarray) -> None:
    """Give the records the scale by which images of these sizes (N, 2) were resized, and warn if some were cut."""
    options, frame = opener.options, opener.options.size
    if not frame:
        return
    if options.stretch:
        if not records.reading.mixed_sizes and follows(options, Rule.RECORD_STRETCHED_SCALE):
            records.reading.scale = stretched_scale(sizes[0].tolist(), frame)
        return
    scale = opener.scale or common_scale(sizes, frame)
    records.reading.scale = scale
    if cut := int((sizes * scale > np.array(frame) + 0.5).any(1).sum()):
        warnings.warn(
            f"{cut:,} images are too large for the set's scale, so the model sees their middles", stacklevel=2
        )
        records.whole_frame = tuple(np.maximum(np.ceil(sizes.max(0) * scale), frame).astype(int).tolist())


def _digest(image: np.ndarray) -> int:
    return int.from_bytes(hashlib.sha256(np.ascontiguousarray(image).data).digest()[:8], "little", signed=True)


def _read_again(
    files: Sequence[File],
    places: list[tuple[int, int]],
    digests: list[int],
    opener: Opener,
    shape: tuple[int, ...],
    rows: np.ndarray,
) -> np.ndarray:
    """Decode some rows (M,) of a folder that stays on the disk, as (M, C, H, W). Refuse a file that has changed."""
    wanted = [files[places[row][0]] for row in rows]
    images = []
    for row, (name, _), opened in zip(rows, wanted, opener.open_all(wanted)):
        page = places[row][1]
        if opened.problems or len(opened.pages) <= page or _digest(opened.pages[page].pixels) != digests[row]:
            raise UserError(f"{name} has changed or gone since it was first read; restore it, or start again")
        images.append(opened.pages[page].pixels)
    return _as_one_array(images, shape)


def _common_shape(images: list[np.ndarray], names: list[str]) -> tuple[int, ...]:
    """Return the shape (C, H, W) that all the images have, where grey ones among colour ones count as colour."""
    sizes = [f"{image.shape[1]}x{image.shape[2]}" for image in images]
    _require_alike("size", sizes, names, "resize them with --image-size")
    channels = [str(len(image)) for image in images]
    if set(channels) != {"1", "3"}:
        _require_alike("channels", channels, names, "save them all alike, or if one is transparency, pass --background")
    return max(map(len, images)), *images[0].shape[1:]


def _require_alike(what: str, values: list[str], names: list[str], remedy: str) -> None:
    commonest = [value for value, _ in Counter(values).most_common(2)]
    if len(commonest) > 1:
        usual, odd = commonest
        usual_name, odd_name = names[values.index(usual)], names[values.index(odd)]
        raise UserError(f"the images differ in {what}: {odd_name} is {odd}, but {usual_name} is {usual}; {remedy}")


def _as_one_array(images: list[np.ndarray], shape: tuple[int, ...]) -> np.ndarray:
    """Stack images as (N, *shape). A grey one fills three channels, and three equal channels may become one."""
    stack = np.empty((len(images), *shape), images[0].dtype)
    for row, image in enumerate(images):
        stack[row] = image[: shape[0]]
    return stack
