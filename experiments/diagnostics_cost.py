"""What the diagnostics of plasticity cost each learner: a figure of docs/reference/performance.md."""

from functools import partial
from typing import Any

import jax

from crl_lab import LEARNERS, load_config
from crl_lab.bench.machine import seconds_of
from crl_lab.training.experiment import Experiment


def extra_time(learner: str) -> float:
    """Train every chunk of a run with the diagnostics and without, and return the share of time they add."""
    experiment = Experiment(load_config("minigrid-complete", learner=learner, method="ft"))
    task = experiment.stages[0][0]
    # A state that does not ask for a probe is trained without any work for the diagnostics.
    plain = experiment.devices.per_row(experiment.learner.train_chunk, donate_argnums=0)
    states = {on: experiment.begin_task(experiment.init(task), task) for on in (False, True)}
    initial = jax.tree.map(lambda x: x.copy(), states[True].model.params)

    def train(on: bool, updates: int, diagnoses: bool) -> Any:
        if on:
            states[on], log = experiment.train_chunk(
                states[on], task, updates, initial if diagnoses else None
            )
        else:
            states[on], log = plain(states[on], task, updates)
        return states[on], log

    for on in states:
        train(on, 1, True)  # This compiles.
    seconds = dict.fromkeys(states, 0.0)
    for number, chunk in enumerate(experiment.schedule.chunks()):
        for on in sorted(states, reverse=number % 2 == 1):
            seconds[on] += seconds_of(partial(train, on, chunk.updates, chunk.diagnoses))
    return seconds[True] / seconds[False] - 1


if __name__ == "__main__":
    for name in LEARNERS:
        print(f"{name:<8} {extra_time(name):+.1%}", flush=True)
