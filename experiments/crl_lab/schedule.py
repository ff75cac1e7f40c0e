"""Where training stops to log, evaluate or change task. Steps count per seed, from the start of the run."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import NamedTuple

# Short enough that the progress bar moves and that Ctrl-C is heard.
MOST_STEPS_PER_CHUNK = 110_000


class Chunk(NamedTuple):
    """One call of `train_chunk`, which ends at `step`."""

    task: int
    updates: int
    step: int
    begins_task: bool
    ends_task: bool
    evaluates: bool


@dataclass(frozen=True)
class Schedule:
    """Budgets and evaluation points are rounded up to whole updates. Intervals restart with each task."""

    budgets: Sequence[int]
    steps_per_update: int
    interval: int

    @property
    def boundaries(self) -> list[int]:
        """Step 0, and the last step of each task."""
        return [0, *accumulate(self._updates(budget) * self.steps_per_update for budget in self.budgets)]

    def chunks(self, after_step: int = 0) -> Iterator[Chunk]:
        """The chunks that remain. Starting from a chunk's `step` gives exactly the ones after it."""
        longest = max(1, MOST_STEPS_PER_CHUNK // self.steps_per_update)
        for task, (start, budget) in enumerate(zip(self.boundaries, self.budgets, strict=False)):
            total = self._updates(budget)
            done = max(0, after_step - start) // self.steps_per_update
            while done < total:
                intervals_done = done * self.steps_per_update // self.interval
                evaluation = min(total, self._updates((intervals_done + 1) * self.interval))
                stop = min(evaluation, done + longest)
                step = start + stop * self.steps_per_update
                yield Chunk(task, stop - done, step, done == 0, stop == total, stop == evaluation)
                done = stop

    def _updates(self, steps: int) -> int:
        return -(-steps // self.steps_per_update)
