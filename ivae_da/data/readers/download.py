"""Fetch a file, check it, and keep it only if it is whole."""

import hashlib
import http.client
import urllib.request
from pathlib import Path

from tqdm import tqdm

from ivae_da.errors import UserError
from ivae_da.files import atomic_write
from ivae_da.version import VERSION

HEADERS = {"User-Agent": f"ivae_da/{VERSION}"}  # NIST, which hosts EMNIST, is reported to refuse Python's own


def download(urls: list[str], md5: str, target: Path) -> None:
    if target.exists():
        return
    failures = []
    for url in urls:
        try:
            request = urllib.request.Request(url, headers=HEADERS)
            with urllib.request.urlopen(request, timeout=30) as response, atomic_write(target) as file:
                digest = hashlib.md5(usedforsecurity=False)
                with tqdm(desc=target.name, total=response.length, unit="B", unit_scale=True, disable=None) as bar:
                    while block := response.read(1 << 18):
                        file.write(block)
                        digest.update(block)
                        bar.update(len(block))
                if digest.hexdigest() != md5:
                    raise OSError("the checksum is wrong, so it sent a web page or part of the file")
            return
        except (OSError, http.client.HTTPException) as error:
            failures.append(f"{url}: {error}")
    raise UserError(
        f"the download failed ({'; '.join(failures)}). Put {target.name} in {target.parent} by hand, "
        "point --data-dir at a folder that has the files, or try --data sample"
    )
