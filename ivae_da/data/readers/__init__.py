"""Choose the reader for a source. A reader takes a path or an object and the data options, and returns `Records`."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from PIL import Image

from ivae_da.data.limits import FLOAT_BYTES, check_bytes
from ivae_da.data.readers import arrays, frames, hdf5, idx, images, matlab, objects, pictures, tabular
from ivae_da.data.readers.workbooks import WORKBOOKS
from ivae_da.data.records import Records
from ivae_da.errors import UserError
from ivae_da.files import UNPACKERS
from ivae_da.settings import DataOptions

Reader = Callable[[Path, DataOptions], Records]

TEXT_TABLES = (".csv", ".tsv", ".txt")
PICKLES = (".pkl", ".pickle", ".pt", ".pth", ".joblib")
FILE_READERS: dict[str, Reader] = {
    ".npy": arrays.read_npy,
    ".npz": arrays.read_npz,
    **dict.fromkeys((".h5", ".hdf5", ".hdf"), hdf5.read_hdf5),
    ".mat": matlab.read_mat,
    **dict.fromkeys(frames.PARQUET, frames.read_parquet),
    ".h5ad": frames.read_h5ad,
    **dict.fromkeys((*TEXT_TABLES, *UNPACKERS), tabular.read_csv),
    **dict.fromkeys(WORKBOOKS, tabular.read_workbook),
    **dict.fromkeys(pictures.SUFFIXES, images.read_image_file),
}


def read_path(path: Path, options: DataOptions) -> Records:
    """Read a folder, or a file with the reader for its extension."""
    if path.is_dir():
        return read_folder(path, options)
    suffix = path.suffix.lower()
    if suffix in PICKLES:
        raise UserError("it is a pickle, which can run code and is never loaded; save its arrays as an .npz")
    if suffix in UNPACKERS and Path(path.stem).suffix.lower() not in ("", *TEXT_TABLES):
        raise UserError("it is compressed, and only tables of text are read that way; unpack it")
    if suffix not in FILE_READERS:
        raise UserError(
            f"unknown kind of file; give {', '.join(sorted(FILE_READERS))}, or a folder of images or IDX files"
        )
    return FILE_READERS[suffix](path, options)


def read_folder(folder: Path, options: DataOptions) -> Records:
    """Read a folder of IDX files, of the partitions of a Parquet table, or of images."""
    if idx.find_images(folder):
        return idx.read_idx_folder(folder, options)
    suffixes = (Path(name).suffix.lower() for name in images.walk(folder))
    if all(suffix in frames.PARQUET for suffix in suffixes if suffix) and any(folder.rglob("*.p*q*")):
        return frames.read_parquet(folder, options)
    return images.read_image_folder(folder, options)


def read_object(source: Any, options: DataOptions) -> Records:
    """Read data that is in memory."""
    # Libraries are told by their modules' names, so that none is imported for nothing.
    libraries = {base.__module__.partition(".")[0] for base in type(source).__mro__}
    if "h5py" in libraries:
        return hdf5.read_node(source, options)
    if "anndata" in libraries and hasattr(source, "obs"):
        return frames.read_anndata(source, options)
    if "pandas" in libraries and hasattr(source, "columns"):
        return frames.read_frame(source, options)
    if isinstance(source, Mapping):
        return arrays.read_mapping(source, options)
    if isinstance(source, Image.Image):
        return objects.read_items([source], options)
    if hasattr(source, "toarray"):  # SciPy's sparse arrays
        check_bytes(source.shape, FLOAT_BYTES)
        return Records(source.toarray())
    holds_objects_or_text = getattr(getattr(source, "dtype", None), "kind", None) in ("O", "U")
    if hasattr(source, "__array__") and not holds_objects_or_text:
        return Records(arrays.as_array(source))
    if not hasattr(source, "__iter__") and not (hasattr(source, "__getitem__") and hasattr(source, "__len__")):
        raise UserError(f"a {type(source).__name__} is no data; give a path, an array, images or a table")
    return objects.read_items(source, options)
