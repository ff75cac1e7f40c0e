"""A plugin whose learner traces in no time, for the tests of what surrounds a learner.

It learns nothing. Its weights take a random walk, so that they depend on the seed, on the options and on
every update so far, and a fault in saving, resuming or batching shows in them.
"""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
from flax import struct

from crl_jax import Options, Recipe

PERIOD = 256


class ToyPolicy(struct.PyTreeNode):
    """Plays a fixed series of actions, with a row of `weights` for each step. Its memory is the step."""

    weights: jax.Array
    action_mask: jax.Array

    def initial_memory(self, batch_shape=()):
        return jnp.zeros(batch_shape, jnp.int32)

    def act(self, memory, timestep, key=None):
        logits = jnp.where(timestep.action_mask & self.action_mask, self.weights[memory % PERIOD], -jnp.inf)
        return memory + 1, logits.argmax(-1) if key is None else jax.random.categorical(key, logits)

    def with_actions(self, action_mask):
        return self.replace(action_mask=action_mask)


class ToyState(NamedTuple):
    key: jax.Array
    weights: jax.Array
    hyper: dict


@dataclass(frozen=True)
class Toy:
    actions: int
    hyper: dict
    steps_per_update = 160
    steps_per_chunk = 100_000

    def init(self, key, task, hyper=None):
        values = {name: jnp.float32(value) for name, value in (self.hyper | (hyper or {})).items()}
        return ToyState(key, self._noise(key) / 100, values)

    def begin_task(self, state, task):
        return state._replace(weights=state.weights * jnp.sqrt(state.hyper["root_of"]))

    def train_chunk(self, state, task, updates):
        def update(_, state):
            key, own = jax.random.split(state.key)
            step = state.hyper["learning_rate"] * self._noise(own)
            return state._replace(key=key, weights=state.weights + step)

        state = jax.lax.fori_loop(0, updates, update, state)
        return state, {"largest_weight": state.weights.max()}

    def end_task(self, state, task):
        return state._replace(weights=state.weights[::-1])

    def begin_stage(self, state, task):
        return state

    restart_episodes = begin_stage

    def task_log(self, state):
        return {"mean_weight": state.weights.mean()}

    def policy(self, state, task):
        return ToyPolicy(state.weights, task.action_mask)

    def _noise(self, key):
        return jax.random.uniform(key, (PERIOD, self.actions), minval=-1)


class ToyOptions(Options):
    root_of: float = 1.0
    """Each task begins by scaling the weights by the root of this, so a negative one makes them NaN."""


class ToyLearnerOptions(Options):
    learning_rate: float = 0.01
    """The largest step of a weight."""


def build(options, learner_options, tasks):
    hyper = {"root_of": options.root_of, "learning_rate": learner_options.learning_rate}
    return Toy(tasks[0].env.spec.action_count, hyper)


METHODS = {"toy": Recipe("A random walk", ToyOptions, ToyLearnerOptions, build)}
