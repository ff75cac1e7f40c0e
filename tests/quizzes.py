"""A plugin of one-step environments with any size and actions. Stored runs use it, so never change it."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp

from crl_envs import EnvOptions
from crl_jax import EnvSpec, TimeStep


@dataclass(frozen=True)
class Quiz:
    """Shows which of its actions pays, as a peak of `height` in a vector. `prize` is its parameter."""

    actions: tuple[str, ...]
    height: float

    @property
    def spec(self):
        return EnvSpec((len(self.actions),), self.actions)

    def reset(self, key, prize):
        answer = jax.random.randint(key, (), 0, count := len(self.actions))
        return answer, TimeStep.first(self.height * jax.nn.one_hot(answer, count), jnp.ones(count, bool))

    def step(self, key, answer, action, prize):
        drawn, timestep = self.reset(key, prize)
        return drawn, timestep.replace(
            reward=jnp.float32(prize * (action == answer)), terminated=jnp.array(True)
        )


@dataclass(frozen=True)
class Darts:
    """Shows one of two targets within its bounds. A miss costs its squared distance, and leaving them NaN."""

    bounds: tuple[tuple[float, float], ...]

    @property
    def spec(self):
        return EnvSpec((2,), tuple(map(str, range(len(self.bounds)))), action_bounds=self.bounds)

    def reset(self, key, params):
        side = jax.random.randint(key, (), 0, 2)
        return {"side": side}, TimeStep.first(jax.nn.one_hot(side, 2), jnp.ones(len(self.bounds), bool))

    def step(self, key, state, action, params):
        (drawn, timestep), (low, high) = self.reset(key, params), jnp.array(self.bounds).T
        place = (action - low) / (high - low)
        reward = -4 * jnp.square(place - jnp.where(state["side"], 1.0, 0.25)).mean()
        inside = ((low <= action) & (action <= high)).all()
        return drawn, timestep.replace(reward=jnp.where(inside, reward, jnp.nan), terminated=jnp.array(True))


class QuizOptions(EnvOptions):
    """Name the action that is shown"""

    answers: tuple[str, ...] = ("a", "b")
    height: float = 1.0
    prize: float = 1.0

    def build(self, agents=1):
        return Quiz(self.answers, self.height), self.prize


class DartsOptions(EnvOptions):
    """Hit the target that is shown"""

    bounds: tuple[tuple[float, float], ...] = ((10.0, 30.0),)

    def build(self, agents=1):
        return Darts(self.bounds), 0


ENVIRONMENTS = {"quiz": QuizOptions, "darts": DartsOptions}
