"""The two halves of training on pixels, each without the other."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from crl_envs.games.envpool_batch import EnvpoolSetup
from crl_jax.environment import EnvSpec, TimeStep
from crl_lab.bench import machine
from crl_lab.bench.training import Trainer


def envpool_meter(setup: EnvpoolSetup, games: int, seconds: float) -> Callable[[], float]:
    """Return a function that measures the steps per second of envpool's own API, under random actions."""
    pool, generator = setup.make(range(games)), np.random.default_rng(0)
    pool.reset()

    def rate() -> float:
        steps, start = 0, time.perf_counter()
        while (elapsed := time.perf_counter() - start) < seconds:
            actions = generator.choice(setup.actions, games)
            for _ in range(setup.repeat):
                pool.step(actions)
            steps += games
        return steps / elapsed

    return rate


@dataclass(frozen=True)
class _FreeScreen:
    """A game that costs nothing. Its screen changes, or the compiler would look at it only once."""

    spec: EnvSpec

    def reset(self, key: Array, params: Any) -> tuple[Array, TimeStep]:
        return self._show(jax.random.bits(key, self.spec.observation_shape, jnp.uint8))

    def step(self, key: Array, state: Array, action: Array, params: Any) -> tuple[Array, TimeStep]:
        return self._show(state + action.astype(jnp.uint8))

    def _show(self, screen: Array) -> tuple[Array, TimeStep]:
        return screen, TimeStep.first(screen, jnp.ones(self.spec.action_count, bool))


def learner_meter(trainer: Trainer) -> Callable[[], float]:
    """Return a function that measures the steps per second of acting and learning, with no host calls."""
    experiment, task = trainer.experiment, trainer.task.replace(env=_FreeScreen(trainer.task.env.spec))
    state = experiment.begin_task(experiment.init(task), task)

    def train() -> Any:
        nonlocal state
        state, _ = experiment.train_in_turn(state, task, trainer.updates)
        return state

    machine.seconds_of(train)  # Compiles.
    return lambda: trainer.updates * experiment.learner.steps_per_update / machine.seconds_of(train)
