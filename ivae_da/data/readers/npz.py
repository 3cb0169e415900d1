"""Reader for `.npz` files."""

import zipfile
from pathlib import Path

from ivae_da.data.readers.arrays import join_splits, standard_keys
from ivae_da.data.readers.npy import read_array
from ivae_da.data.records import Records
from ivae_da.settings.data import DataOptions


def read(path: Path, options: DataOptions) -> Records:
    with zipfile.ZipFile(path) as archive:
        members = {name.removesuffix(".npy"): name for name in archive.namelist()}
        keys = standard_keys(list(members), options.groups)
        arrays = {}
        for key, stored in keys.items():
            with archive.open(members[stored]) as file:
                arrays[key] = read_array(file, options if key.partition("_")[0] == "x" else None)
    return join_splits(arrays, options.groups)
