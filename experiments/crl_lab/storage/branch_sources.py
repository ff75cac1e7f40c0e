"""Finding the runs that a branch goes on from, and reading them without changing them."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from crl_lab.config.config import Config
from crl_lab.errors import CrlError
from crl_lab.paths import local_path
from crl_lab.storage.checkpoints import Checkpoints
from crl_lab.storage.csv_tables import EVALUATIONS, TRAINING, CsvTable, Row
from crl_lab.storage.run_directory import RunDirectory
from crl_lab.storage.stored_config import stored_config

# For each step and the task that was being trained, each logged key's value for each seed.
History = dict[tuple[int, int], dict[Row, np.ndarray]]


@dataclass(frozen=True)
class BranchSource:
    """A run directory at `path`, or a folder of runs that differ only in their seeds."""

    path: Path

    @cached_property
    def runs(self) -> dict[int, tuple[RunDirectory, int]]:
        """For each seed, the run that has it, and its row there."""
        own = RunDirectory(local_path(self.path))
        found = [RunDirectory(record.parent) for record in sorted(own.path.glob("*/run.json"))]
        runs: dict[int, tuple[RunDirectory, int]] = {}
        first = None
        for run in [own] if own.record.exists() or not found else found:
            record = run.read_record()
            if run.policy.exists():
                raise CrlError(
                    f"{run.path} is an export, which has only weights. To begin with those, set start_from."
                )
            first = first or record["config"]
            alike = record["config"] | {key: first[key] for key in ("seeds", "first_seed")} == first
            if not alike or runs.keys() & record["seeds"]:
                raise CrlError(f"the runs in {self.path} differ in more than their seeds. Give one of them.")
            runs |= {seed: (run, row) for row, seed in enumerate(record["seeds"])}
        return runs

    @cached_property
    def record(self) -> dict[str, Any]:
        """The contents of one run's run.json."""
        return next(iter(self.runs.values()))[0].read_record()

    @cached_property
    def config(self) -> Config:
        """The configuration of one of the runs."""
        try:
            return stored_config(self.record)
        except CrlError as error:
            raise CrlError(f"{self.path}: {error}") from None

    @property
    def last_steps(self) -> list[int]:
        """The step at which each task ends."""
        return [task["last_step"] for task in self.record["tasks"]]

    def saved_steps(self, seeds: Sequence[int]) -> set[int]:
        """Return the steps at which all these seeds have a checkpoint."""
        if missing := [seed for seed in seeds if seed not in self.runs]:
            raise CrlError(
                f"{self.path} has no seed {missing[0]}. Its seeds are from {min(self.runs)} to "
                f"{max(self.runs)}; choose among them with --first-seed and --seeds."
            )
        return set.intersection(*({*Checkpoints(run.checkpoints).steps()} for run in self._holding(seeds)))

    def arrays(self, seeds: Sequence[int], step: int) -> dict[str, np.ndarray]:
        """Return the arrays of a checkpoint by name, with a row for each of `seeds`."""
        loaded = {run: Checkpoints(run.checkpoints).verified_arrays(step) for run in self._holding(seeds)}
        places = [self.runs[seed] for seed in seeds]
        return {
            name: np.stack([loaded[run][name][row] for run, row in places]) for name in loaded[places[0][0]]
        }

    def history(self, seeds: Sequence[int], step: int) -> tuple[History, History]:
        """Return the evaluations and the training log up to `step`, whose checkpoint vouches for them."""
        return self._log(seeds, step, "evaluations", EVALUATIONS), self._log(
            seeds, step, "training", TRAINING
        )

    def _log(self, seeds: Sequence[int], step: int, name: str, table: CsvTable) -> History:
        history: History = defaultdict(lambda: defaultdict(lambda: np.full(len(seeds), np.nan)))
        rows_of = {seed: np.flatnonzero(np.equal(seeds, seed)) for seed in set(seeds)}
        for run in self._holding(seeds):
            rows = table.read(path := getattr(run, name))
            if table.rebuild(rows, step, Checkpoints(run.checkpoints).verify(step)[name]) is None:
                raise CrlError(f"{path} was changed or removed, so a branch cannot take it over. Restore it.")
            for seed, logged, task, *key, value in rows:
                if logged <= step and seed in rows_of:
                    history[logged, task][tuple(key)][rows_of[seed]] = float(value)
        return history

    def _holding(self, seeds: Sequence[int]) -> list[RunDirectory]:
        return list(dict.fromkeys(self.runs[seed][0] for seed in seeds))
