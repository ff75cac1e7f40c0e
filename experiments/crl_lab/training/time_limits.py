"""Cutting evaluation episodes that their environment does not end, and saying so."""

import numpy as np

from crl_jax.task import ActiveTask
from crl_lab.config.config import Config
from crl_lab.config.sequence import TaskSequence
from crl_lab.messages import notify

_OUT_OF_REACH = 2**31 - 1


class TimeLimits:
    """The steps after which a run's evaluation cuts an episode of each task."""

    def __init__(self, config: Config, sequence: TaskSequence) -> None:
        self._given = config.evaluation.time_limit
        self._imposed = [options.imposed_time_limit for options in sequence.options]
        self._warned: set[str] = set()

    def of(self, task: ActiveTask) -> int | None:
        """Return the task's limit, or None if the run cuts no episodes.

        All tasks must log the same metrics, so beside one that is cut, the others get a limit out of reach.
        """
        if self._given == 0 or not any(self._imposed):
            return None
        imposed = self._imposed[int(task.position)]
        return (self._given or imposed) if imposed else _OUT_OF_REACH

    def warn_of_cuts(self, task: ActiveTask, name: str, results: dict[str, np.ndarray]) -> None:
        """Warn if any of these episodes was cut, once for the task of that `name`."""
        if np.any(results.get("cut", 0) > 0) and name not in self._warned:
            self._warned.add(name)
            notify(
                f"warning: episodes of {name} did not end, and were cut after {self.of(task):,} steps. "
                f"To choose that limit, set {'env' if task.hosted else 'evaluation'}.time_limit."
            )
