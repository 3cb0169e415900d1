"""The table of formats. A reader takes a path and the data options, and returns `Records`."""

from collections.abc import Callable
from pathlib import Path

from ivae_da.data.readers import frames, hdf5, idx, images, matlab, npy, npz, pictures, tabular
from ivae_da.data.records import Records
from ivae_da.settings.data import DataOptions

Reader = Callable[[Path, DataOptions], Records]

FILE_READERS: dict[str, Reader] = {
    ".npy": npy.read,
    ".npz": npz.read,
    **dict.fromkeys((".h5", ".hdf5", ".hdf"), hdf5.read),
    ".mat": matlab.read,
    **dict.fromkeys((".parquet", ".pq"), frames.read_parquet),
    ".h5ad": frames.read_h5ad,
    **dict.fromkeys((".csv", ".tsv", ".txt"), tabular.read_csv),
    **dict.fromkeys(pictures.SUFFIXES, images.read_image_file),
}


def read_folder(folder: Path, options: DataOptions) -> Records:
    return (idx.read_idx_folder if idx.find_images(folder) else images.read_image_folder)(folder, options)
