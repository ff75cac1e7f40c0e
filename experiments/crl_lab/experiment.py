"""A configuration as compiled functions of all its seeds at once."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from crl_jax.evaluation import evaluate
from crl_jax.task import ActiveTask, activate
from crl_lab.config import Config
from crl_lab.schedule import Schedule

_TRAINING, _EVALUATION = range(2)


class Experiment:
    """Every state has a leading seed axis. The three training functions consume the state that they get."""

    def __init__(self, config: Config) -> None:
        self.config = config
        self.tasks = config.build_tasks()
        self.active_tasks = activate(self.tasks)
        self.identities = [int(task.identity) for task in self.active_tasks]
        self.learner = learner = config.build_learner()
        budgets = [task.steps for task in self.tasks]
        self.schedule = Schedule(budgets, learner.steps_per_update, config.evaluation.interval)

        def init(seed: Array, task: ActiveTask) -> Any:
            return learner.init(_key(seed, _TRAINING), task)

        def play(state: Any, seed: Array, task: ActiveTask, episodes: int) -> dict[str, Array]:
            key = jax.random.fold_in(_key(seed, _EVALUATION), task.identity)
            return evaluate(learner.policy(state, task), task, key, episodes)

        self._seeds = jnp.array(config.seed_list, jnp.int32)
        self._init = jax.jit(jax.vmap(init, (0, None)))
        self._play = jax.jit(jax.vmap(play, (0, 0, None, None)), static_argnums=3)
        self.begin_task = jax.jit(jax.vmap(learner.begin_task, (0, None)), donate_argnums=0)
        self.train_chunk = jax.jit(jax.vmap(learner.train_chunk, (0, None, None)), donate_argnums=0)
        self.end_task = jax.jit(jax.vmap(learner.end_task, (0, None)), donate_argnums=0)

    def compile(self) -> None:
        """Compile now what first calls would compile."""
        state, task, episodes = self.state_shapes(), self.active_tasks[0], self.config.evaluation.episodes
        calls = [
            (self.train_chunk, (state, task, 1)),
            (self.begin_task, (state, task)),
            (self._init, (self._seeds, task)),
            (self._play, (state, self._seeds, task, episodes)),
            (self.end_task, (state, task)),
        ]
        for function, arguments in calls:
            function.lower(*arguments).compile()

    def init(self) -> Any:
        return self._init(self._seeds, self.active_tasks[0])

    def state_shapes(self) -> Any:
        return self._init.eval_shape(self._seeds, self.active_tasks[0])

    def evaluate(self, state: Any, episodes: int) -> list[dict[str, np.ndarray]]:
        """For each task, each metric's mean per seed. A seed meets the same episodes at every evaluation."""
        played = {
            identity: self._play(state, self._seeds, self.active_tasks[identity], episodes)
            for identity in sorted(set(self.identities))
        }
        means = jax.tree.map(lambda values: np.asarray(values, np.float64).mean(axis=1), played)
        return [means[identity] for identity in self.identities]


def _key(seed: Array, purpose: int) -> Array:
    return jax.random.fold_in(jax.random.PRNGKey(seed), purpose)
