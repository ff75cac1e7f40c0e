"""A run's checkpoints."""

import shutil
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from crl_lab.arrays import DAMAGE, as_tree, load_arrays, named_leaves, save_arrays, verified_manifest
from crl_lab.errors import CrlError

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
        folder = self.path / f"{checkpoint.step}{_UNFINISHED}"
        save_arrays(
            folder, named_leaves(checkpoint.state), {"step": checkpoint.step, "logs": checkpoint.logs}
        )
        folder.replace(self._folder(checkpoint.step))

    def load(self, step: int, state_shapes: Any) -> Checkpoint:
        folder, logs = self._folder(step), self._verify(step)
        return Checkpoint(step, as_tree(load_arrays(folder), state_shapes, folder), logs)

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
        """Check every file, and give the logs' marks."""
        folder = self._folder(step)
        try:
            manifest = verified_manifest(folder)
            if manifest["step"] != step:
                raise ValueError("not what was saved")
            return {name: (int(length), int(crc)) for name, (length, crc) in manifest["logs"].items()}
        except DAMAGE as error:
            earlier = [other for other in self.steps() if other < step]
            fix = f"move it away to use the one at step {earlier[-1]}" if earlier else "train in a new folder"
            raise CrlError(
                f"checkpoint {folder} is damaged: a file is missing, unreadable or altered. "
                f"Restore it from a copy, or {fix}."
            ) from error
