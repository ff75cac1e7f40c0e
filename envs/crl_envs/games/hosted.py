"""The compiled side of a game that runs on the host. The host sends single frames, which are stacked here."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from crl_envs.games.spaces import Status
from crl_envs.host.bridge import Bridge
from crl_jax.bounds import Bounds
from crl_jax.environment import EnvSpec, TimeStep

_STATUS = len(Status._fields)


class GameState(NamedTuple):
    """A handle to the game on the host, and the current stack of frames."""

    ticket: Array
    observation: Array


@dataclass(frozen=True)
class HostedGame:
    """An `Environment` for a game on the host. Its parameter is the number that `register` gave a setup.

    At each step, the setup's simulator sends the frame that the action led to, the first frame of the next
    episode if one began, and a `Status`.

    Attributes:
        has_lives: Its time steps say when a life was lost.
        has_masks: After the status come the illegal actions at each of the two frames.
        statistics: The size of each set of running statistics that its wrappers keep.
        byte_spans, action_bounds: As in `EnvSpec`.
    """

    frame_shape: tuple[int, ...]
    dtype: str
    action_names: tuple[str, ...]
    frames: int = 1
    has_lives: bool = False
    has_masks: bool = False
    statistics: tuple[int, ...] = ()
    byte_spans: tuple[tuple[int, int], ...] = ()
    action_bounds: Bounds = ()

    @property
    def spec(self) -> EnvSpec:
        """The shape of the stacked observations and the names of the actions."""
        *area, channels = self.frame_shape
        shape = (*area, channels * self.frames)
        return EnvSpec(
            shape,
            self.action_names,
            self.frames,
            byte_spans=self.byte_spans,
            action_bounds=self.action_bounds,
        )

    def reset(self, key: Array, params: Any) -> tuple[GameState, TimeStep]:
        """Start a simulator on the host, and return its state and first time step."""
        number, statistics = (
            params if isinstance(params, tuple) else (params, jnp.zeros(self.statistics_size))
        )
        bits = jax.lax.bitcast_convert_type(statistics, jnp.int32)
        ticket, (_, first, numbers) = self._bridge.start(number, key, bits)
        timestep = self._first(jnp.tile(first, self.frames), self._legal(numbers)[1])
        return GameState(ticket, timestep.observation), timestep

    def step(
        self,
        key: Array,
        state: GameState,
        action: Array,
        params: Any,
        active: Any = True,
        restart: bool = True,
    ) -> tuple[GameState, TimeStep]:
        """Take an action, unless `active` is false. With `restart`, an ending starts a new episode."""
        if self.action_bounds:
            action = jax.lax.bitcast_convert_type(jnp.float32(action), jnp.int32)
        ticket, (frame, first, numbers) = self._bridge.step(state.ticket, action, active, restart)
        status, (final_legal, first_legal) = Status(*numbers[:_STATUS]), self._legal(numbers)
        terminated, truncated = status.terminated > 0, status.truncated > 0
        final = jnp.concatenate([state.observation[..., self.frame_shape[-1] :], frame], -1)
        observation = jnp.where(terminated | truncated, jnp.tile(first, self.frames), final)
        timestep = self._first(observation, jnp.where(terminated | truncated, first_legal, final_legal))
        return GameState(ticket, jnp.where(active, observation, state.observation)), timestep.replace(
            reward=status.reward,
            terminated=terminated,
            truncated=truncated,
            final_observation=final,
            final_action_mask=final_legal if self.has_masks else None,
            life_lost=status.life_lost > 0 if self.has_lives else None,
        )

    def close(self, state: GameState) -> None:
        """End the simulator on the host. The state of another kind of environment is ignored."""
        if isinstance(state, GameState):
            self._bridge.close(state.ticket)

    @property
    def statistics_size(self) -> int:
        """The length of the vector that holds all the wrappers' running statistics."""
        return sum(1 + 2 * size for size in self.statistics)

    def with_statistics(self, params: Any, statistics: Array) -> tuple[Any, Array]:
        """Return parameters with which new environments' wrappers begin from `statistics`."""
        return params[0] if isinstance(params, tuple) else params, statistics

    def read_statistics(self, states: GameState) -> Array:
        """Return the running statistics of a batch of environments, pooled into one vector.

        The count is the mean of theirs. They began from one copy, which a sum would count many times over.
        """
        reading = Bridge((jax.ShapeDtypeStruct((self.statistics_size,), np.float32),))
        (rest,), pooled = jax.vmap(reading.read)(states.ticket), []
        for size in self.statistics:
            count, mean, variance, rest = jnp.split(rest, [1, 1 + size, 1 + 2 * size], 1)
            share = count / jnp.maximum(count.sum(), 1e-30)
            centre = (share * mean).sum(0)
            pooled += [count.mean(0), centre, (share * (variance + jnp.square(mean - centre))).sum(0)]
        return jnp.concatenate(pooled)

    def _legal(self, numbers: Array) -> Array:
        """Return the legal actions at the frame that was reached, and at the first of a new episode."""
        shape = 2, len(self.action_names)
        return numbers[_STATUS:].reshape(shape) == 0 if self.has_masks else jnp.ones(shape, bool)

    def _first(self, observation: Array, legal: Array) -> TimeStep:
        return TimeStep.first(observation, legal).replace(
            final_action_mask=legal if self.has_masks else None,
            life_lost=jnp.array(False) if self.has_lives else None,
        )

    @property
    def _bridge(self) -> Bridge:
        frame = jax.ShapeDtypeStruct(self.frame_shape, self.dtype)
        numbers = _STATUS + 2 * len(self.action_names) * self.has_masks
        return Bridge((frame, frame, jax.ShapeDtypeStruct((numbers,), np.float32)))
