"""The table of formats. A reader takes a path and the data options, and returns `Records`."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from PIL import Image

from ivae_da.data.limits import check_bytes
from ivae_da.data.readers import arrays, hdf5, images, objects, pictures, tabular
from ivae_da.data.readers.arrays import read_npy, read_npz
from ivae_da.data.readers.hdf5 import read_mat
from ivae_da.data.readers.named import find_images, read_idx_folder
from ivae_da.data.readers.table import WORKBOOKS
from ivae_da.data.readers.tabular import PARQUET, read_anndata, read_frame, read_h5ad, read_parquet
from ivae_da.data.records import Records
from ivae_da.errors import UserError
from ivae_da.files import UNPACKERS
from ivae_da.settings import DataOptions

Reader = Callable[[Path, DataOptions], Records]

TEXT_TABLES = (".csv", ".tsv", ".txt")
PICKLES = (".pkl", ".pickle", ".pt", ".pth", ".joblib")
FILE_READERS: dict[str, Reader] = {
    ".npy": read_npy,
    ".npz": read_npz,
    **dict.fromkeys((".h5", ".hdf5", ".hdf"), hdf5.read_hdf5),
    ".mat": read_mat,
    **dict.fromkeys(PARQUET, read_parquet),
    ".h5ad": read_h5ad,
    **dict.fromkeys((*TEXT_TABLES, *UNPACKERS), tabular.read_csv),
    **dict.fromkeys(WORKBOOKS, tabular.read_workbook),
    **dict.fromkeys(pictures.SUFFIXES, images.read_image_file),
}


def read_path(path: Path, options: DataOptions) -> Records:
    if path.is_dir():
        return read_folder(path, options)
    if path.suffix.lower() in PICKLES:
        raise UserError("it is a pickle, which can run code and is never loaded; save its arrays as an .npz")
    if path.suffix.lower() in UNPACKERS and Path(path.stem).suffix.lower() not in ("", *TEXT_TABLES):
        raise UserError("it is compressed, and only tables of text are read that way; unpack it")
    if path.suffix.lower() not in FILE_READERS:
        raise UserError(
            f"unknown kind of file; give {', '.join(sorted(FILE_READERS))}, or a folder of images or IDX files"
        )
    return FILE_READERS[path.suffix.lower()](path, options)


def read_folder(folder: Path, options: DataOptions) -> Records:
    if find_images(folder):
        return read_idx_folder(folder, options)
    suffixes = (Path(name).suffix.lower() for name in images.walk(folder))
    is_partitions = all(suffix in PARQUET for suffix in suffixes if suffix) and any(folder.rglob("*.p*q*"))
    return (read_parquet if is_partitions else images.read_image_folder)(folder, options)


def read_object(source: Any, options: DataOptions) -> Records:
    """Libraries are told by their modules' names, so that none is imported for nothing."""
    libraries = {kind.__module__.partition(".")[0] for kind in type(source).__mro__}
    if "h5py" in libraries:
        return hdf5.read_node(source, options)
    if "anndata" in libraries and hasattr(source, "obs"):
        return read_anndata(source, options)
    if "pandas" in libraries and hasattr(source, "columns"):
        return read_frame(source, options)
    if isinstance(source, Mapping):
        return arrays.read_mapping(source, options)
    if isinstance(source, Image.Image):
        return objects.read_items([source], options)
    if hasattr(source, "toarray"):  # SciPy's sparse arrays
        check_bytes(source.shape, 4)
        return Records(source.toarray())
    if hasattr(source, "__array__") and getattr(getattr(source, "dtype", None), "kind", "f") not in "OU":
        return Records(arrays.as_array(source))
    if not hasattr(source, "__iter__") and not (hasattr(source, "__getitem__") and hasattr(source, "__len__")):
        raise UserError(f"a {type(source).__name__} is no data; give a path, an array, images or a table")
    return objects.read_items(source, options)
