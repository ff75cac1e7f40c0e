"""Acting in hosted environments while the last batch is learned from."""

from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
from jax import Array

from crl_jax.batching import add_measures
from crl_jax.learner import TwoStageLearner
from crl_jax.task import ActiveTask
from crl_lab.training.devices import Devices
from crl_lab.training.programs import probing


class Overlapped:
    """A `train_chunk` for all seeds that acts and learns on two threads, with the same result as in turn.

    The actors' weights follow from the policy lag alone, so it does not matter which stage is the faster.
    """

    def __init__(self, learner: TwoStageLearner, devices: Devices) -> None:
        self._actor_inputs = devices.per_row(learner.actor_inputs, static_argnums=2)
        self._act = devices.per_row(learner.act, 2)
        self._learn = devices.per_row(probing(learner, learner.learn), 2, donate_argnums=0)
        self._summarise = devices.per_row(learner.summarise, 2)
        self._add = jax.jit(add_measures)

    def __call__(self, state: Any, task: ActiveTask, updates: int) -> tuple[Any, dict[str, Array]]:
        def act(inputs: Any, actors: Any) -> tuple[Any, Any]:
            return jax.block_until_ready(self._act(inputs, actors, task))

        actors, state, total = state.actors, state.replace(actors=None), None
        with ThreadPoolExecutor(1, "actors") as thread:
            acting = thread.submit(act, self._actor_inputs(state, task, False), actors)
            for remaining in reversed(range(updates)):
                actors, experience = acting.result()
                if remaining:
                    acting = thread.submit(act, self._actor_inputs(state, task, True), actors)
                state, measures = self._learn(state, experience, task)
                total = measures if total is None else self._add(total, measures)
        return state.replace(actors=actors), self._summarise(state, total, updates)
