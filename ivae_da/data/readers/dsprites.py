"""dSprites (Matthey et al., 2017): 737,280 shapes with their five true factors."""

import zipfile
from pathlib import Path

from ivae_da.data.readers.arrays import DSPRITES_FACTORS
from ivae_da.data.readers.download import download, download_lock, git_blob_id
from ivae_da.data.readers.npy import read_array
from ivae_da.data.records import Records

FILE = "dsprites_ndarray_co1sh3sc6or40x32y32_64x64.npz"
URL = f"https://github.com/google-deepmind/dsprites-dataset/raw/master/{FILE}"
BLOB_ID = "d98996d3f8ee1550e06b9d4ed78d0beb478910d5"


def read(root: Path) -> Records:
    path = root / FILE if (root / FILE).exists() else root / "dsprites" / FILE
    if not path.exists():
        with download_lock(root):
            download([URL], BLOB_ID, path, git_blob_id)
    # The file's metadata is a pickle, and is never opened.
    with zipfile.ZipFile(path) as archive, archive.open("imgs.npy") as x, archive.open("latents_values.npy") as z:
        images, factors = read_array(x), read_array(z)
    images *= 255  # as 0 and 1 they would be converted to floats, which take four times the memory
    return Records(
        images, z=factors[:, 1:], z_names=DSPRITES_FACTORS[1:]
    )  # the first factor is the colour, always white
