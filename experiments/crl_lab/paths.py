"""The paths that users give, what their folders hold, and the cache's folder."""

import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from crl_lab.errors import CrlError

# One slash is enough, because `Path` has often merged the two already.
_URL = re.compile(r"([A-Za-z][A-Za-z0-9+.-]+):/+(.*)", re.DOTALL)
_SYSTEM_NAMES = ("Thumbs.db", "desktop.ini", "lost+found", "Icon\r", "@eaDir")


def local_path(path: str | os.PathLike[str]) -> Path:
    """Return `path` as a `Path`. A URL is refused, since it would be taken for a folder such as `s3:`."""
    if url := _URL.fullmatch(os.fspath(path)):
        raise CrlError(
            f"{url[1]}://{url[2]} is a URL, and crl-jax reads and writes only local paths. "
            "Give a local or mounted path, and copy to or from the remote store yourself."
        )
    return Path(path)


def is_incidental(name: str) -> bool:
    """Whether a folder's entry is hidden, or is one that systems add unasked, such as `.DS_Store`."""
    return name.startswith(".") or name in _SYSTEM_NAMES


def names_in(folder: Path) -> set[str]:
    """Return the names in `folder` that are not incidental. A missing folder has none."""
    return {entry.name for entry in folder.glob("*") if not is_incidental(entry.name)}


def cache_folder() -> Path:
    """Return the folder that keeps compiled programs and scenarios between runs."""
    return Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser() / "crl-jax"


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """Open a file that takes the place of `path` once it is whole, so that jobs can share its folder."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
        with (draft := Path(scratch, path.name)).open("wb") as file:
            yield file
        draft.replace(path)
