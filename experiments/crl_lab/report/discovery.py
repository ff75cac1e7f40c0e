"""Finding the run directories below the paths that a report is given."""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from os import PathLike
from pathlib import Path

from crl_lab.errors import CrlError
from crl_lab.paths import local_path
from crl_lab.storage.run_directory import RunDirectory

# It is told of each thing that is left out of the report, by a sentence that names it and says why.
LeaveOut = Callable[[str], None]


def find_runs(paths: Iterable[str | PathLike[str]], leave_out: LeaveOut) -> list[RunDirectory]:
    """Return each folder that seems to be a run, once, however many symbolic links lead to it.

    A given path with no run below it is returned itself, so that reading it says what is wrong.
    """
    found: dict[Path, RunDirectory] = {}
    for path in map(local_path, paths):
        if not os.path.lexists(path):
            raise CrlError(f"{path} is not a folder. Give a run directory that `crl train` wrote.")
        # A link to a folder above would bring in runs that were not asked for.
        below = [] if _is_run(path) else list(_walk(path, set(_real(path).parents), leave_out))
        for folder in below or [path]:
            found.setdefault(_real(folder), RunDirectory(folder))
    return list(found.values())


def _walk(folder: Path, visited: set[Path], leave_out: LeaveOut) -> Iterator[Path]:
    if _real(folder) in visited:
        return
    visited.add(_real(folder))
    try:
        # Folders come before links, so that a run is shown under its own name.
        entries = sorted(folder.iterdir(), key=lambda entry: (entry.is_symlink(), entry.name))
    except (FileNotFoundError, NotADirectoryError):
        return
    except OSError as error:
        leave_out(f"{folder} cannot be read: {error.strerror}.")
        return
    run = RunDirectory(folder)
    if {run.record, run.evaluations} & set(entries):
        yield folder
        entries = [entry for entry in entries if entry not in (run.checkpoints, run.policy, run.tensorboard)]
    for entry in entries:
        if entry.is_symlink() and not os.path.exists(entry):  # noqa: PTH110 (`Path` raises where it may not look)
            leave_out(f"{entry} is a link to {entry.readlink()}, which cannot be reached.")
        elif entry.is_dir():
            yield from _walk(entry, visited, leave_out)


def _is_run(folder: Path) -> bool:
    with suppress(CrlError, OSError):
        return bool(RunDirectory(folder).read_record())
    return False


def _real(path: Path) -> Path:
    """Unlike `Path.resolve`, this does not raise on a loop of links."""
    return Path(os.path.realpath(path))
