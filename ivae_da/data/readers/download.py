"""Fetch a file, check it, and keep it only if it is whole."""

import hashlib
import http.client
import urllib.request
from collections.abc import Callable
from pathlib import Path

import filelock
from tqdm import tqdm

from ivae_da.errors import UserError
from ivae_da.system.files import atomic_write
from ivae_da.version import VERSION

HEADERS = {"User-Agent": f"ivae_da/{VERSION}"}  # NIST, which hosts EMNIST, is reported to refuse Python's own


def download_lock(root: Path) -> filelock.BaseFileLock:
    """Under torchrun one process of a machine fetches, and the rest wait for it."""
    root.mkdir(parents=True, exist_ok=True)
    return filelock.FileLock(root / ".download.lock")


def md5(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, lambda: hashlib.md5(usedforsecurity=False)).hexdigest()


def git_blob_id(path: Path) -> str:
    content = path.read_bytes()
    return hashlib.sha1(b"blob %d\0" % len(content) + content, usedforsecurity=False).hexdigest()


def download(urls: list[str], checksum: str, target: Path, digest: Callable[[Path], str] = md5) -> None:
    if target.exists():
        return
    failures = []
    for url in urls:
        try:
            request = urllib.request.Request(url, headers=HEADERS)
            with urllib.request.urlopen(request, timeout=30) as response, atomic_write(target) as file:
                with tqdm(desc=target.name, total=response.length, unit="B", unit_scale=True, disable=None) as bar:
                    while block := response.read(1 << 18):
                        file.write(block)
                        bar.update(len(block))
                file.flush()
                if digest(Path(file.name)) != checksum:
                    raise OSError("the checksum is wrong, so it sent a web page or part of the file")
            return
        except (OSError, http.client.HTTPException) as error:
            failures.append(f"{url}: {error}")
    raise UserError(
        f"the download failed ({'; '.join(failures)}). Put {target.name} in {target.parent} by hand, "
        "point --data-dir at a folder that has the files, or try --data sample"
    )
