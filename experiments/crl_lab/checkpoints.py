"""Orbax checkpoints: nested dictionaries of NumPy arrays, which open anywhere, also without crl-jax."""

import hashlib
import json
import os
import re
import shutil
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
import orbax.checkpoint as ocp
from flax.traverse_util import flatten_dict, unflatten_dict

from crl_lab.errors import CrlError
from crl_lab.run_directory import check_format, write_json

MANIFEST = "manifest.json"
_UNFINISHED = ".partial"


class Checkpoint(NamedTuple):
    """`logs` has, for each CSV log, its length in bytes and its CRC-32 at `step`."""

    step: int
    state: Any
    logs: dict[str, tuple[int, int]]


@dataclass(frozen=True)
class Checkpoints:
    """One folder per step, which has that name only while it is complete."""

    path: Path

    def steps(self) -> list[int]:
        names = [entry.name for entry in self.path.glob("*")]
        return sorted(int(name) for name in names if name.isdecimal() and name == str(int(name)))

    def save(self, checkpoint: Checkpoint) -> None:
        # Orbax refuses empty arrays, and their shapes say all there is.
        arrays = {name: np.asarray(leaf) for name, leaf in _named_leaves(checkpoint.state) if leaf.size}
        folder = self.path / f"{checkpoint.step}{_UNFINISHED}"
        try:
            with ocp.PyTreeCheckpointer() as checkpointer:
                checkpointer.save(folder.absolute(), unflatten_dict(arrays, sep="/"))
        except ValueError as error:  # How TensorStore reports a failed write.
            if not (code := re.search(r"os_error_code='(\d+)'", str(error))):
                raise
            raise OSError(int(code[1]), os.strerror(int(code[1]))) from error
        files = {path.relative_to(folder).as_posix(): _digest(path) for path in _files(folder)}
        write_json(folder / MANIFEST, {"step": checkpoint.step, "logs": checkpoint.logs, "sha256": files})
        folder.replace(self._folder(checkpoint.step))

    def load(self, step: int, state_shapes: Any) -> Checkpoint:
        folder, logs = self._folder(step), self._verify(step)
        with ocp.PyTreeCheckpointer() as checkpointer:
            arrays = flatten_dict(checkpointer.restore(folder.absolute()), sep="/")

        def restore(name: str, expected: jax.ShapeDtypeStruct) -> np.ndarray:
            found = arrays.get(name) if expected.size else np.zeros(expected.shape, expected.dtype)
            if found is None or (found.shape, found.dtype) != (expected.shape, expected.dtype):
                raise CrlError(
                    f"checkpoint {folder} does not fit this run ({name} differs). "
                    "If it came from another run, move it away."
                )
            return found

        leaves = [restore(name, expected) for name, expected in _named_leaves(state_shapes)]
        return Checkpoint(
            step, jax.device_put(jax.tree.unflatten(jax.tree.structure(state_shapes), leaves)), logs
        )

    def prune(self, keep: Collection[int]) -> None:
        """Remove what a killed process left, and all checkpoints but the newest two and those in `keep`."""
        for step in self.steps()[:-2]:
            if step not in keep:
                self._folder(step).replace(self.path / f"{step}{_UNFINISHED}")
        for leftover in list(self.path.glob(f"*{_UNFINISHED}*")):
            shutil.rmtree(leftover)

    def _folder(self, step: int) -> Path:
        return self.path / str(step)

    def _verify(self, step: int) -> dict[str, tuple[int, int]]:
        """Check every file, and give the logs' marks. Orbax itself would miss a flipped bit in an array."""
        folder = self._folder(step)
        try:
            manifest = json.loads((folder / MANIFEST).read_bytes())
            check_format(manifest["format_version"], folder)
            found = {path.relative_to(folder).as_posix(): path for path in _files(folder)}
            if manifest["step"] != step or any(
                _digest(found[name]) != saved for name, saved in manifest["sha256"].items()
            ):
                raise ValueError("not what was saved")
            return {name: (int(length), int(crc)) for name, (length, crc) in manifest["logs"].items()}
        except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
            earlier = [other for other in self.steps() if other < step]
            fix = f"move it away to use the one at step {earlier[-1]}" if earlier else "train in a new folder"
            raise CrlError(
                f"checkpoint {folder} is damaged: a file is missing, unreadable or altered. "
                f"Restore it from a copy, or {fix}."
            ) from error


def _named_leaves(state: Any) -> list[tuple[str, Any]]:
    paths = jax.tree.leaves_with_path(state)
    return [(jax.tree_util.keystr(path, simple=True, separator="/"), leaf) for path, leaf in paths]


def _files(folder: Path) -> list[Path]:
    return sorted(path for path in folder.rglob("*") if path.is_file())


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
