"""Timing the compiled functions that `crl train` calls."""

from typing import Any

from crl_lab.bench import machine
from crl_lab.config import Config
from crl_lab.experiment import Experiment


class Trainer:
    """Trains on the first task, in rounds of about `seconds`."""

    def __init__(self, config: Config, seconds: float) -> None:
        self.experiment = experiment = Experiment(config)
        self.task = experiment.stages[0][0]
        self.compile_seconds = machine.seconds_of(experiment.compile)
        self.state = experiment.begin_task(experiment.init(), self.task)
        self._train(1)
        one_update = self._train(1)
        # Twice, because a single update on an accelerator is mostly the cost of the call.
        self.updates = max(1, round(seconds / 4 / one_update))
        self.updates = max(1, round(seconds * self.updates / self._train(self.updates)))

    def steps_per_second(self) -> float:
        steps = self.updates * self.experiment.learner.steps_per_update * self.experiment.config.seeds
        return steps / self._train(self.updates)

    def _train(self, updates: int) -> float:
        def work() -> Any:
            self.state, _ = self.experiment.train_chunk(self.state, self.task, updates)
            return self.state

        return machine.seconds_of(work)
