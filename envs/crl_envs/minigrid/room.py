"""MiniGrid's empty rooms, with the four extra moves of the AACL paper."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from pydantic import Field

from crl_envs.options import TimedOptions
from crl_jax.batching import select
from crl_jax.environment import EnvSpec, TimeStep
from crl_jax.options import Count

# Quarter turns clockwise, cells ahead, cells to the right. The first three are MiniGrid's own, in its order.
_MOVES = {
    "turn-left": (-1, 0, 0),
    "turn-right": (1, 0, 0),
    "forward": (0, 1, 0),
    "left": (0, 0, -1),
    "right": (0, 0, 1),
    "forward-left": (0, 1, -1),
    "forward-right": (0, 1, 1),
}
ACTIONS = tuple(_MOVES)
VIEW = 7
MAX_FRAMES = 8

_EMPTY, _WALL, _GOAL = range(3)
# MiniGrid's (object, colour, state) for each of those.
_CODES = ((1, 0, 0), (2, 5, 0), (8, 1, 0))
# The view is indexed [column, row], with the agent in the middle of the last row, looking up.
VIEW_RIGHT = np.arange(VIEW)[:, None] - VIEW // 2
VIEW_AHEAD = VIEW - 1 - np.arange(VIEW)[None, :]


class RoomParams(NamedTuple):
    """`size` counts the walls. Without `random_start`, the agent starts at (1, 1) facing east."""

    size: int | Array = 6
    random_start: bool | Array = True


class Pose(NamedTuple):
    """A cell and a heading: 0 is east (+x), 1 is south (+y)."""

    x: Array
    y: Array
    heading: Array

    def offset(self, ahead: Array | np.ndarray, right: Array | np.ndarray) -> tuple[Array, Array]:
        """The cell that lies `ahead` and to the `right`."""
        dx = jnp.where(self.heading % 2 == 0, 1 - self.heading, 0)
        dy = jnp.where(self.heading % 2 == 1, 2 - self.heading, 0)
        return self.x + dx * ahead - dy * right, self.y + dy * ahead + dx * right


class RoomState(NamedTuple):
    """`history` has, for each cell of the view, one base-3 digit per frame, oldest first."""

    pose: Pose
    time: Array
    history: Array


@dataclass(frozen=True)
class EmptyRoom:
    """A walled room with the goal in the far corner. Observations are uint8, (7, 7, 3 × frames)."""

    frames: int = 3

    def __post_init__(self) -> None:
        if not 1 <= self.frames <= MAX_FRAMES:
            raise ValueError(f"frames is {self.frames}; choose from 1 to {MAX_FRAMES}")

    @property
    def spec(self) -> EnvSpec:
        return EnvSpec((VIEW, VIEW, 3 * self.frames), ACTIONS, self.frames, scaled=True)

    def reset(self, key: Array, params: RoomParams) -> tuple[RoomState, TimeStep]:
        inner = params.size - 2
        # The goal is the last inner cell, and draw 0 is the fixed start.
        draw = jnp.where(params.random_start, jax.random.randint(key, (), 0, 4 * (inner * inner - 1)), 0)
        cell, heading = jnp.divmod(draw, 4)
        return self.start_at(Pose(1 + cell % inner, 1 + cell // inner, heading), params)

    def start_at(self, pose: Pose, params: RoomParams) -> tuple[RoomState, TimeStep]:
        """Begin an episode at a chosen pose."""
        state = RoomState(pose, jnp.int32(0), _view(pose, params) * int("1" * self.frames, base=3))
        return state, TimeStep.first(self._observe(state), jnp.ones(len(ACTIONS), bool))

    def step(
        self, key: Array, state: RoomState, action: Array, params: RoomParams
    ) -> tuple[RoomState, TimeStep]:
        pose = move(state.pose, action, params)
        moved = RoomState(pose, state.time + 1, (3 * state.history + _view(pose, params)) % 3**self.frames)

        time_limit = 4 * params.size**2
        terminated, truncated = _is_goal(pose.x, pose.y, params), moved.time >= time_limit
        restarted, first = self.reset(key, params)
        state = select(terminated | truncated, restarted, moved)
        return state, first.replace(
            observation=self._observe(state),
            reward=jnp.where(terminated, 1 - 0.9 * (moved.time / time_limit), 0.0),
            terminated=terminated,
            truncated=truncated,
            final_observation=self._observe(moved),
        )

    def _observe(self, state: RoomState) -> Array:
        return stacked_frames(state.history, _CODES, self.frames)


def stacked_frames(history: Array, codes: Sequence[tuple[int, ...]], frames: int) -> Array:
    """One look-up per cell is several times faster than shifting channels of bytes."""
    stacks = np.array(list(itertools.product(codes, repeat=frames)), np.uint8)
    return jnp.take(stacks.reshape(len(stacks), -1), history, axis=0, mode="clip")


def move(pose: Pose, action: Array | np.ndarray, params: RoomParams) -> Pose:
    return attempt(pose, action, lambda x, y: _is_wall(x, y, params))


def attempt(pose: Pose, action: Array | np.ndarray, is_wall: Callable[[Array, Array], Array]) -> Pose:
    turn, ahead, right = jnp.array(list(_MOVES.values()))[action]
    x, y = pose.offset(ahead, right)
    blocked = is_wall(x, y)
    return Pose(jnp.where(blocked, pose.x, x), jnp.where(blocked, pose.y, y), (pose.heading + turn) % 4)


def _is_wall(x: Array, y: Array, params: RoomParams) -> Array:
    """MiniGrid shows everything outside the room as wall too."""
    return (jnp.minimum(x, y) < 1) | (jnp.maximum(x, y) > params.size - 2)


def _is_goal(x: Array, y: Array, params: RoomParams) -> Array:
    return (x == params.size - 2) & (y == params.size - 2)


def _view(pose: Pose, params: RoomParams) -> Array:
    x, y = pose.offset(VIEW_AHEAD, VIEW_RIGHT)
    # The agent's own cell shows what it carries, which is nothing, even on the goal.
    shows_goal = _is_goal(x, y, params) & ((VIEW_AHEAD != 0) | (VIEW_RIGHT != 0))
    return jnp.where(_is_wall(x, y, params), _WALL, jnp.where(shows_goal, _GOAL, _EMPTY)).astype(jnp.int32)


class RoomOptions(TimedOptions):
    """What the options of all of MiniGrid's rooms have in common."""

    def idle_options(self) -> dict[str, str]:
        return {"clip_rewards": "a room's rewards are all between 0 and 1"}


class MiniGridOptions(RoomOptions):
    """MiniGrid's empty room, compiled"""

    size: Annotated[Count, Field(ge=4, le=1000)] = 6
    random_start: bool = True
    frames: Annotated[Count, Field(ge=1, le=MAX_FRAMES)] = 3

    def build(self, agents: int = 1) -> tuple[EmptyRoom, RoomParams]:
        return EmptyRoom(self.frames), RoomParams(self.size, self.random_start)

    def references(self, env: Any, params: Any) -> dict[str, Any]:
        """Random play nearly always finds the goal in so small a room, so it would be no floor."""
        return {}
