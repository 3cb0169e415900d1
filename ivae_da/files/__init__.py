"""Reading and writing files.

- `text` reads text in the usual encodings, compressed or not.
- `writing` writes bytes, JSON, arrays and CSV so that a crash never leaves half a file.
- `results` replaces the files of a result together, and keeps any that the user has edited.
- `paths` turns paths into text that reveals nothing of the user's machine, and back.
"""

from ivae_da.files.paths import absolute, is_absolute_path, readable, relative, shown, whole_path, without_whole_paths
from ivae_da.files.results import PICTURE, write_result
from ivae_da.files.text import UNPACKERS, decoded, read_json, read_lines, read_unpacked, safetensors_metadata
from ivae_da.files.writing import atomic_write, csv_bytes, json_bytes, write_array, write_bytes, write_csv, write_json

__all__ = [
    "PICTURE",
    "UNPACKERS",
    "absolute",
    "atomic_write",
    "csv_bytes",
    "decoded",
    "is_absolute_path",
    "json_bytes",
    "read_json",
    "read_lines",
    "read_unpacked",
    "readable",
    "relative",
    "safetensors_metadata",
    "shown",
    "whole_path",
    "without_whole_paths",
    "write_array",
    "write_bytes",
    "write_csv",
    "write_json",
    "write_result",
]
