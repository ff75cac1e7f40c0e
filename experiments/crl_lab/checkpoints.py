"""Orbax checkpoints: nested dictionaries of NumPy arrays, which open anywhere, also without crl-jax."""

import shutil
import zlib
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
import orbax.checkpoint as ocp
from flax.traverse_util import flatten_dict, unflatten_dict

from crl_lab.errors import CrlError
from crl_lab.run_directory import FORMAT_VERSION, check_format


class Checkpoint(NamedTuple):
    """`logs` has, for each CSV log, its length in bytes and its CRC-32 at `step`."""

    step: int
    state: Any
    logs: dict[str, tuple[int, int]]


@dataclass(frozen=True)
class Checkpoints:
    """One folder per step. Orbax gives a folder its name only when it is complete."""

    path: Path

    def steps(self) -> list[int]:
        names = [entry.name for entry in self.path.glob("*")]
        return sorted(int(name) for name in names if name.isdecimal() and name == str(int(name)))

    def save(self, checkpoint: Checkpoint) -> None:
        arrays = {name: np.asarray(leaf) for name, leaf in _named_leaves(checkpoint.state) if leaf.size}
        arrays |= {f"logs/{name}": np.array(mark, np.int64) for name, mark in checkpoint.logs.items()}
        arrays |= {"format_version": np.array(FORMAT_VERSION), "step": np.array(checkpoint.step, np.int64)}
        arrays["checksum"] = np.array(_checksum(arrays), np.int64)
        with ocp.PyTreeCheckpointer() as checkpointer:
            checkpointer.save(self._folder(checkpoint.step).absolute(), unflatten_dict(arrays, sep="/"))

    def load(self, step: int, state_shapes: Any) -> Checkpoint:
        folder = self._folder(step)
        try:
            with ocp.PyTreeCheckpointer() as checkpointer:
                tree = checkpointer.restore(folder.absolute())
            arrays = flatten_dict(tree, sep="/")
            version, checksum = int(arrays["format_version"]), int(arrays.pop("checksum"))
        except Exception as error:  # Orbax and TensorStore raise many types for a broken file.
            raise self._damaged(step, "its files cannot be read") from error
        check_format(version, folder)
        if checksum != _checksum(arrays) or arrays["step"] != step:
            raise self._damaged(step, "its contents are not what was saved")

        def restore(name: str, expected: jax.ShapeDtypeStruct) -> np.ndarray:
            found = arrays.get(name) if expected.size else np.zeros(expected.shape, expected.dtype)
            if found is None or (found.shape, found.dtype) != (expected.shape, expected.dtype):
                raise CrlError(
                    f"checkpoint {folder} does not fit the run's config.yaml ({name} differs). "
                    "Undo any edit of that file."
                )
            return found

        leaves = [restore(name, expected) for name, expected in _named_leaves(state_shapes)]
        logs = {name: (int(length), int(crc)) for name, (length, crc) in tree["logs"].items()}
        return Checkpoint(
            step, jax.device_put(jax.tree.unflatten(jax.tree.structure(state_shapes), leaves)), logs
        )

    def prune(self, keep: Collection[int]) -> None:
        """Remove what a killed process left, and all checkpoints but the newest two and those in `keep`."""
        for step in self.steps()[:-2]:
            if step not in keep:
                # Renamed first, so that a kill cannot leave half a checkpoint under its name.
                self._folder(step).replace(self.path / f"{step}.pruned")
        for leftover in [*self.path.glob("*.pruned"), *self.path.glob("*.orbax-checkpoint-tmp*")]:
            shutil.rmtree(leftover)

    def _folder(self, step: int) -> Path:
        return self.path / str(step)

    def _damaged(self, step: int, cause: str) -> CrlError:
        earlier = [other for other in self.steps() if other < step]
        fix = (
            f"move it away to use the one at step {earlier[-1]}" if earlier else "train again in a new folder"
        )
        return CrlError(
            f"checkpoint {self._folder(step)} is damaged: {cause}. Restore it from a copy, or {fix}."
        )


def _named_leaves(state: Any) -> list[tuple[str, Any]]:
    paths = jax.tree.leaves_with_path({"state": state})
    return [(jax.tree_util.keystr(path, simple=True, separator="/"), leaf) for path, leaf in paths]


def _checksum(arrays: dict[str, np.ndarray]) -> int:
    """TensorStore checks its index, but a flipped bit inside an array would go unnoticed."""
    crc = 0
    for name in sorted(arrays):
        crc = zlib.crc32(name.encode() + np.asarray(arrays[name]).tobytes(), crc)
    return crc
