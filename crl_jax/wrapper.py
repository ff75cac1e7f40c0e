"""The base of environments that change what another one shows, or what its actions are called."""

from dataclasses import dataclass, replace
from typing import Any

from jax import Array
from jax.typing import ArrayLike

from crl_jax.environment import Environment, EnvSpec, TimeStep


@dataclass(frozen=True)
class Wrapper:
    """An `Environment` around `env`, which may be compiled or hosted. Its state is that of `env`.

    A subclass overrides what it changes. One with parameters of its own keeps those of `env` inside them.
    """

    env: Any

    @property
    def spec(self) -> EnvSpec:
        """What the observations and actions are like from outside."""
        return self.env.spec

    def observation(self, observation: Array, params: Any) -> Array:
        """Convert one of the inner environment's observations."""
        return observation

    def action_mask(self, mask: Array) -> Array:
        """Convert one of the inner environment's action masks."""
        return mask

    def inner_action(self, action: Array) -> Array:
        """Convert an action for the inner environment."""
        return action

    def inner_params(self, params: Any) -> Any:
        """Return the inner environment's parameters."""
        return params

    def with_inner_params(self, params: Any, inner: Any) -> Any:
        """Return `params` with other parameters for the inner environment."""
        return inner

    def for_seed(self, params: Any, seed: ArrayLike) -> Any:
        """Return `params` with all that is drawn once for each seed of a run."""
        if not isinstance(self.env, Wrapper):
            return params
        return self.with_inner_params(params, self.env.for_seed(self.inner_params(params), seed))

    def reset(self, key: Array, params: Any) -> tuple[Any, TimeStep]:
        """Begin an episode."""
        state, timestep = self.env.reset(key, self.inner_params(params))
        return state, self._converted(timestep, params)

    def step(self, key: Array, state: Any, action: Array, params: Any, *hosted: Any) -> tuple[Any, TimeStep]:
        """Take an action. `hosted` are the further arguments of a `HostedEnvironment`."""
        inner = self.inner_action(action), self.inner_params(params)
        state, timestep = self.env.step(key, state, *inner, *hosted)
        return state, self._converted(timestep, params)

    def close(self, state: Any) -> None:
        """Free a hosted environment."""
        self.env.close(state)

    @property
    def statistics_size(self) -> int:
        """The length of the inner environment's running statistics, as `KeepsStatistics` has it."""
        return getattr(self.env, "statistics_size", 0)

    def read_statistics(self, states: Any) -> Array:
        """Return the inner environment's running statistics."""
        return self.env.read_statistics(states)

    def with_statistics(self, params: Any, statistics: Array) -> Any:
        """Return parameters with which the inner environment begins from these running statistics."""
        return self.with_inner_params(params, self.env.with_statistics(self.inner_params(params), statistics))

    def _converted(self, timestep: TimeStep, params: Any) -> TimeStep:
        final_mask = timestep.final_action_mask
        return timestep.replace(
            observation=self.observation(timestep.observation, params),
            final_observation=self.observation(timestep.final_observation, params),
            action_mask=self.action_mask(timestep.action_mask),
            final_action_mask=None if final_mask is None else self.action_mask(final_mask),
        )


def unwrapped(env: Any) -> Environment:
    """Return the environment inside all wrappers."""
    return unwrapped(env.env) if isinstance(env, Wrapper) else env


def unwrapped_params(env: Any, params: Any) -> Any:
    """Return the parameters of the environment inside all wrappers."""
    return unwrapped_params(env.env, env.inner_params(params)) if isinstance(env, Wrapper) else params


def rewrapped(env: Any, params: Any, inner: Environment, inner_params: Any) -> tuple[Environment, Any]:
    """Return the same wrappers and their parameters, around another environment with the same spec."""
    if not isinstance(env, Wrapper):
        return inner, inner_params
    inner, inner_params = rewrapped(env.env, env.inner_params(params), inner, inner_params)
    return replace(env, env=inner), env.with_inner_params(params, inner_params)
