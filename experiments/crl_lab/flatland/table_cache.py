"""Keeping the lookup tables of large pools on disk, since building them takes longer than a run's start."""

import hashlib
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jax
import numpy as np

from crl_envs import flatland
from crl_envs.flatland.files.archive import read_arrays
from crl_envs.flatland.files.plain_data import ScenarioFileError
from crl_envs.flatland.maps.splits import ScenarioList
from crl_envs.flatland.native.pools import pools_from_tables
from crl_envs.flatland.native.railway import Pool, Speeds, Terms, Timetable, Track
from crl_lab.paths import cache_folder, replacing

# Fewer scenarios are tabulated in a moment, and larger tables would fill a home folder.
_LEAST_SCENARIOS, _MOST_BYTES = 1024, 256 << 20
_TABLES: Sequence[Any] = Track, Terms, Timetable, Speeds


def _digest(files: Iterable[Path]) -> str:
    return hashlib.sha256(b"".join(hashlib.sha256(x.read_bytes()).digest() for x in files)).hexdigest()


def code_digest(*folders: Path) -> str:
    """Hash the source files and the shipped scenarios below these folders."""
    return _digest(sorted(x for folder in folders for x in folder.rglob("*") if x.suffix in (".py", ".npz")))


# Taken now, because the files may be edited while this process goes on with the code that it has loaded.
_CODE = code_digest(Path(flatland.__file__).parent, Path(__file__).parent)


@dataclass(frozen=True)
class TableCache:
    """The stored tables of some lists' pools. They count only while nothing that made them has changed.

    Attributes:
        lists: The lists, with one pool for each.
        trains: The least number of trains that the pools have room for.
        sources: The files from which the lists' scenarios are read, where they exist.
    """

    lists: Sequence[ScenarioList]
    trains: int
    sources: Sequence[Path]

    def load(self) -> tuple[list[Pool], str] | None:
        """Return the pools with their scenarios' digest, or None if they must be built."""
        with suppress(OSError, ScenarioFileError), self._path.open("rb") as file:
            arrays = read_arrays(file)
            if str(arrays.get("origin")) == self._origin():
                tables = [kind(*(arrays[f"{kind.__name__}.{x}"] for x in kind._fields)) for kind in _TABLES]
                sizes = [wanted.size for wanted in self.lists]
                return pools_from_tables(tables, int(arrays["cells"]), sizes), str(arrays["digest"])
        return None

    def store(self, pool: Pool, digest: str) -> None:
        """Keep the tables, which all the pools share, if they are worth it and the folder takes them."""
        tables = pool.track, pool.terms, pool.timetables, pool.speeds
        arrays = {f"{type(x).__name__}.{name}": y for x in tables for name, y in x._asdict().items()}
        few = sum(wanted.size for wanted in self.lists) < _LEAST_SCENARIOS
        if few or sum(x.nbytes for x in arrays.values()) > _MOST_BYTES:
            return
        with suppress(OSError), replacing(self._path) as file:
            np.savez(file, origin=self._origin(), digest=digest, cells=pool.cells, **jax.device_get(arrays))

    @property
    def _path(self) -> Path:
        """The name leaves out the `_origin`, so that new tables replace outdated ones."""
        wanted = [(x.file_name, x.size) for x in self.lists], self.trains
        return cache_folder() / "tables" / f"{hashlib.sha256(repr(wanted).encode()).hexdigest()[:32]}.npz"

    def _origin(self) -> str:
        """Hash the stored scenarios, those in the package, and the code that tabulates and digests them."""
        return _CODE + _digest(filter(Path.is_file, self.sources))
