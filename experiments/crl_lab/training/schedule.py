"""Where training stops to log, evaluate or change task. Steps count per seed, from the start of the run."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from typing import NamedTuple

# The diagnostics come at each task's start, at each evaluation, and otherwise after about this many steps.
DIAGNOSTICS_INTERVAL = 50_000


class Chunk(NamedTuple):
    """One call of `train_chunk`, which ends at `step`."""

    task: int
    stage: int
    updates: int
    step: int
    begins_stage: bool
    ends_task: bool
    evaluates: bool
    diagnoses: bool

    @property
    def begins_task(self) -> bool:
        """Whether this is the first chunk of a task."""
        return self.begins_stage and self.stage == 0


@dataclass(frozen=True)
class Schedule:
    """The chunks into which a run's training is cut.

    Budgets and evaluation points are rounded up to whole updates, and intervals restart with each task.

    Attributes:
        budgets: For each task, the steps of each of its stages.
        steps_per_update: How many steps one update uses.
        interval: The steps between evaluations.
        steps_per_chunk: The most steps in a chunk, unless one update has more.
        inherited: In a branch, the last step of each task that another run trained, with its own updates.
    """

    budgets: Sequence[Sequence[int]]
    steps_per_update: int
    interval: int
    steps_per_chunk: int
    inherited: Sequence[int] = ()

    @cached_property
    def boundaries(self) -> list[int]:
        """Step 0, followed by the last step of each task."""
        *earlier, start = 0, *self.inherited
        own = [
            sum(map(self._updates, x)) * self.steps_per_update for x in self.budgets[len(self.inherited) :]
        ]
        return [*earlier, *accumulate(own, initial=start)]

    def task_at(self, step: int) -> int:
        """Return the position of the task that was being trained when `step` was reached."""
        return min(bisect_left(self.boundaries, step, lo=1), len(self.budgets)) - 1

    def chunks(self, after_step: int = 0) -> Iterator[Chunk]:
        """Yield the chunks that remain. Starting from a chunk's `step` gives exactly those after it."""
        longest = max(1, self.steps_per_chunk // self.steps_per_update)
        for task, (start, stages) in enumerate(zip(self.boundaries, self.budgets, strict=False)):
            if task < len(self.inherited):
                continue
            edges = [0, *accumulate(map(self._updates, stages))]
            done, total = max(0, after_step - start) // self.steps_per_update, edges[-1]
            while done < total:
                stage = bisect_right(edges, done) - 1
                intervals_done = done * self.steps_per_update // self.interval
                evaluation = min(total, self._updates((intervals_done + 1) * self.interval))
                stop = min(evaluation, done + longest, edges[stage + 1])
                step = start + stop * self.steps_per_update
                before, after = (x * self.steps_per_update // DIAGNOSTICS_INTERVAL for x in (done, stop))
                events = done == edges[stage], stop == total, stop == evaluation
                yield Chunk(
                    task, stage, stop - done, step, *events, not done or stop == evaluation or after > before
                )
                done = stop

    def _updates(self, steps: int) -> int:
        return -(-steps // self.steps_per_update)
