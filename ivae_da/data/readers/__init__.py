"""The table of formats. A reader takes a path and the data options, and returns `Records`."""

from collections.abc import Callable
from pathlib import Path

from ivae_da.data.readers import idx, images, npy, npz, tabular
from ivae_da.data.records import Records
from ivae_da.settings.data import DataOptions

Reader = Callable[[Path, DataOptions], Records]

FILE_READERS: dict[str, Reader] = {
    ".npy": npy.read,
    ".npz": npz.read,
    **dict.fromkeys((".csv", ".tsv", ".txt"), tabular.read_csv),
    **dict.fromkeys(images.SUFFIXES, images.read_image_file),
}


def read_folder(folder: Path, options: DataOptions) -> Records:
    return (idx.read_idx_folder if idx.find_images(folder) else images.read_image_folder)(folder, options)
