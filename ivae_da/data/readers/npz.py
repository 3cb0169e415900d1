"""Reader for `.npz` files."""

import zipfile
from pathlib import Path

import numpy as np

from ivae_da.data.readers.arrays import read_container
from ivae_da.data.readers.npy import read_array, read_header
from ivae_da.data.records import Records
from ivae_da.settings.data import DataOptions


def read(path: Path, options: DataOptions) -> Records:
    with zipfile.ZipFile(path) as archive:
        members = {name.removesuffix(".npy"): name for name in archive.namelist()}

        def shape(name: str) -> tuple[int, ...]:
            with archive.open(name) as file:
                return read_header(file)[0] if name.endswith(".npy") else ()

        def fetch(key: str, role: str) -> np.ndarray:
            with archive.open(members[key]) as file:
                return read_array(file, options if role == "x" else None)

        return read_container({key: shape(name) for key, name in members.items()}, fetch, options)
