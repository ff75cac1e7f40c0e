"""A run's checkpoints."""

import re
import shutil
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from crl_lab.errors import CrlError
from crl_lab.messages import Say
from crl_lab.storage.arrays import (
    DAMAGE,
    as_tree,
    load_arrays,
    named_leaves,
    read_manifest,
    save_arrays,
    verified_manifest,
)
from crl_lab.storage.csv_tables import Mark

_UNFINISHED = ".partial"
# A draft, or the folder in which Orbax prepares one.
_LEFTOVER = re.compile(r"\d+\.partial(\.orbax-checkpoint-tmp.*)?")

# For each CSV log, its length in bytes and its CRC-32.
Marks = dict[str, Mark]


class DamagedCheckpointError(CrlError):
    """One of a checkpoint's files is missing, unreadable or altered."""


@dataclass(frozen=True)
class Checkpoints:
    """The checkpoints of one run. Each is a folder that is named after its step once it is complete."""

    path: Path

    def steps(self) -> list[int]:
        """Return the steps of the complete checkpoints, in ascending order."""
        names = [entry.name for entry in self.path.glob("*")]
        return sorted(int(name) for name in names if name.isdecimal() and name == str(int(name)))

    def newest_step(self) -> int:
        """Return the step of the newest checkpoint, or 0 if there is none."""
        return max(self.steps(), default=0)

    def draft(self, step: int, state: Any, logs: Marks) -> None:
        """Write a checkpoint, which counts only after `commit`."""
        save_arrays(self._draft(step), named_leaves(state), {"step": step, "logs": logs})

    def commit(self, step: int) -> None:
        """Rename the draft of `step`, which makes it a complete checkpoint."""
        self._draft(step).replace(self._folder(step))

    def verify(self, step: int) -> Marks:
        """Check every file, and say where the logs ended."""
        folder = self._folder(step)
        try:
            return _marks(verified_manifest(folder), step)
        except DAMAGE as error:
            raise DamagedCheckpointError(
                f"checkpoint {folder} is damaged: a file is missing, unreadable or altered. "
                "Restore it from a copy, or train again in a new folder."
            ) from error

    def newest_intact(self, warn: Say) -> tuple[int, Marks]:
        """Return the step and the log marks of the newest undamaged checkpoint. There must be one."""
        steps = self.steps()
        while len(steps) > 1:
            try:
                return steps[-1], self.verify(steps[-1])
            except DamagedCheckpointError:
                damaged = self._folder(steps.pop())
                warn(f"warning: checkpoint {damaged} is damaged. Falling back to step {steps[-1]:,}.")
        return steps[0], self.verify(steps[0])

    def newest_marks(self) -> tuple[int, Marks]:
        """Return the step and the marks of the newest readable manifest, or step 0 if there is none."""
        for step in reversed(self.steps()):
            with suppress(*DAMAGE):
                return step, _marks(read_manifest(self._folder(step)), step)
        return 0, {}

    def load(self, step: int, state_shapes: Any) -> Any:
        """Return the state at `step` as NumPy arrays. This does not check the files, so `verify` first."""
        return as_tree(load_arrays(self._folder(step)), state_shapes, self._folder(step))

    def verified_arrays(self, step: int) -> dict[str, Any]:
        """Check the files of the checkpoint at `step`, and return its arrays by their paths in the state."""
        self.verify(step)
        return load_arrays(self._folder(step))

    def set_aside(self, step: int, *files: Path) -> None:
        """Keep a damaged checkpoint under another name, with copies of those of `files` that exist."""
        aside = self.path / f"{step}.damaged-{len(list(self.path.glob('*.damaged-*'))) + 1}"
        aside.mkdir(exist_ok=True)
        for file in filter(Path.exists, files):
            shutil.copy2(file, aside)
        self._folder(step).replace(aside / "checkpoint")

    def discard(self, step: int) -> None:
        """Make a checkpoint count no longer. `prune` then removes it."""
        self._folder(step).replace(self._draft(step))

    def prune(self, keep: Collection[int]) -> None:
        """Remove what a killed process left, and all checkpoints but the newest two and those in `keep`."""
        for step in self.steps()[:-2]:
            if step not in keep:
                self.discard(step)
        for leftover in list(self.path.glob(f"*{_UNFINISHED}*")):
            if _LEFTOVER.fullmatch(leftover.name):
                shutil.rmtree(leftover)

    def _folder(self, step: int) -> Path:
        return self.path / str(step)

    def _draft(self, step: int) -> Path:
        return self.path / f"{step}{_UNFINISHED}"


def _marks(manifest: dict[str, Any], step: int) -> Marks:
    if manifest["step"] != step:
        raise ValueError("not what was saved")
    return {name: (int(length), int(crc)) for name, (length, crc) in manifest["logs"].items()}
