"""A game behind the bridge, as an environment of ours. The host sends single frames, which stack here."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from crl_envs.games.spaces import Status
from crl_envs.host.bridge import Bridge
from crl_jax.environment import EnvSpec, TimeStep


class GameState(NamedTuple):
    ticket: Array
    observation: Array


@dataclass(frozen=True)
class HostedGame:
    """Its parameter is the number that `register` gave a setup. Each step, a simulator of that setup sends
    the frame that the action led to, the next episode's first frame if one began, and a `Status`.
    """

    frame_shape: tuple[int, ...]
    dtype: str
    action_names: tuple[str, ...]
    frames: int = 1

    @property
    def spec(self) -> EnvSpec:
        *area, channels = self.frame_shape
        return EnvSpec((*area, channels * self.frames), self.action_names, self.frames)

    def reset(self, key: Array, params: Any) -> tuple[GameState, TimeStep]:
        ticket, (_, first, _) = self._bridge.start(params, key)
        timestep = self._first(jnp.tile(first, self.frames))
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
        ticket, (frame, first, numbers) = self._bridge.step(state.ticket, action, active, restart)
        status = Status(*numbers)
        terminated, truncated = status.terminated > 0, status.truncated > 0
        final = jnp.concatenate([state.observation[..., self.frame_shape[-1] :], frame], -1)
        observation = jnp.where(terminated | truncated, jnp.tile(first, self.frames), final)
        return GameState(ticket, jnp.where(active, observation, state.observation)), self._first(
            observation
        ).replace(
            reward=status.reward,
            terminated=terminated,
            truncated=truncated,
            final_observation=final,
            life_lost=status.life_lost > 0,
        )

    def close(self, state: GameState) -> None:
        self._bridge.close(state.ticket)

    def _first(self, observation: Array) -> TimeStep:
        return TimeStep.first(observation, jnp.ones(len(self.action_names), bool)).replace(
            life_lost=jnp.array(False)
        )

    @property
    def _bridge(self) -> Bridge:
        frame = jax.ShapeDtypeStruct(self.frame_shape, self.dtype)
        return Bridge((frame, frame, jax.ShapeDtypeStruct((len(Status._fields),), np.float32)))
