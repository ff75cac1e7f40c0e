"""MiniGrid's FourRooms and LavaCrossing, with the actions of the empty room."""

from dataclasses import dataclass
from functools import cache
from typing import Annotated, Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from pydantic import Field, model_validator

from crl_envs.minigrid.room import (
    ACTIONS,
    VIEW,
    VIEW_AHEAD,
    VIEW_RIGHT,
    Pose,
    RoomOptions,
    attempt,
    stacked_frames,
)
from crl_jax.batching import select
from crl_jax.environment import EnvSpec, TimeStep
from crl_jax.options import Count

UNSEEN, EMPTY, WALL, GOAL, LAVA = range(5)
# MiniGrid's (object, colour, state) for each of those.
CODES = ((0, 0, 0), (1, 0, 0), (2, 5, 0), (8, 1, 0), (9, 0, 0))
Frames = Annotated[Count, Field(ge=1, le=6)]


class MazeState(NamedTuple):
    """`grid` is indexed [x, y]. `history` has, for each cell of the view, one base-5 digit per frame."""

    grid: Array
    pose: Pose
    time: Array
    history: Array


@dataclass(frozen=True)
class Maze:
    """A new layout for every episode, in which walls block the view. Its parameter is the time limit."""

    frames: int = 3

    @property
    def spec(self) -> EnvSpec:
        return EnvSpec((VIEW, VIEW, 3 * self.frames), ACTIONS, self.frames, scaled=True)

    def draw(self, key: Array) -> tuple[Array, Pose]:
        """A grid and where the agent starts."""
        raise NotImplementedError

    def reset(self, key: Array, params: Any) -> tuple[MazeState, TimeStep]:
        return self.start_at(*self.draw(key))

    def start_at(self, grid: Array, pose: Pose) -> tuple[MazeState, TimeStep]:
        state = MazeState(grid, pose, jnp.int32(0), _view(grid, pose) * int("1" * self.frames, len(CODES)))
        return state, TimeStep.first(self._observe(state), jnp.ones(len(ACTIONS), bool))

    def step(self, key: Array, state: MazeState, action: Array, params: Any) -> tuple[MazeState, TimeStep]:
        grid, pose = state.grid, move(state.grid, state.pose, action)
        history = (len(CODES) * state.history + _view(grid, pose)) % len(CODES) ** self.frames
        moved, cell = MazeState(grid, pose, state.time + 1, history), grid[pose.x, pose.y]
        terminated, truncated = (cell == GOAL) | (cell == LAVA), moved.time >= params
        restarted, first = self.reset(key, params)
        state = select(terminated | truncated, restarted, moved)
        return state, first.replace(
            observation=self._observe(state),
            reward=jnp.where(cell == GOAL, 1 - 0.9 * (moved.time / params), 0.0),
            terminated=terminated,
            truncated=truncated,
            final_observation=self._observe(moved),
        )

    def _observe(self, state: MazeState) -> Array:
        return stacked_frames(state.history, CODES, self.frames)


@dataclass(frozen=True)
class FourRooms(Maze):
    """19 × 19, with a gap in each of the four inner walls. The agent and the goal start on any free cell."""

    def draw(self, key: Array) -> tuple[Array, Pose]:
        size, middle = 19, 9
        free_cells = 4 * (middle - 1) ** 2 + 4
        *gaps, start, goal, heading = jax.random.randint(
            key, (7,), 0, np.array([middle - 1] * 4 + [free_cells, free_cells - 1, 4])
        )
        x, y = np.indices((size, size))
        wall = (x == middle) & (y != 1 + gaps[0]) & (y != middle + 1 + gaps[1])
        wall |= (y == middle) & (x != 1 + gaps[2]) & (x != middle + 1 + gaps[3])
        wall |= _border(size)
        number = jnp.where(wall, -1, jnp.cumsum(~wall).reshape(size, size) - 1)
        grid = jnp.where(wall, WALL, jnp.where(number == goal + (goal >= start), GOAL, EMPTY))
        return grid.astype(jnp.int8), Pose(*jnp.divmod(jnp.argmax(number == start), size), heading)


@dataclass(frozen=True)
class LavaCrossing(Maze):
    """Rivers of lava, each with one gap, lie between the first corner and the goal in the last."""

    size: int = 9
    crossings: int = 1

    def draw(self, key: Array) -> tuple[Array, Pose]:
        river_key, gap_key = jax.random.split(key)
        last, lines = self.size - 1, (self.size - 3) // 2
        # The order of the draw also decides when the safe path goes east and when south.
        rivers = jnp.argsort(jax.random.bits(river_key, (2 * lines,)))[: self.crossings]
        axes, places = rivers // lines, 2 + 2 * (rivers % lines)
        cells = jnp.asarray(np.indices((self.size, self.size)))
        lava, corner = (cells[axes] == places[:, None, None]).any(0), jnp.zeros(2, jnp.int32)
        for axis, share in zip(axes, jax.random.uniform(gap_key, (self.crossings,)), strict=True):
            crossed, ahead = (
                jnp.arange(2) == axis,
                (axes == jnp.arange(2)[:, None]) & (places > corner[:, None]),
            )
            far_corner = jnp.where(ahead, places, last).min(1)
            gap = jnp.where(
                crossed, far_corner, corner + 1 + (share * (far_corner - corner - 1)).astype(jnp.int32)
            )
            lava &= (cells != gap[:, None, None]).any(0)
            corner = jnp.where(crossed, far_corner, corner)
        grid = (
            jnp.where(_border(self.size), WALL, jnp.where(lava, LAVA, EMPTY)).at[last - 1, last - 1].set(GOAL)
        )
        return grid.astype(jnp.int8), Pose(jnp.int32(1), jnp.int32(1), jnp.int32(0))


def move(grid: Array, pose: Pose, action: Array | np.ndarray) -> Pose:
    return attempt(pose, action, lambda x, y: grid[x, y] == WALL)


def _border(size: int) -> np.ndarray:
    return np.pad(np.zeros((size - 2, size - 2), bool), 1, constant_values=True)


def _view(grid: Array, pose: Pose) -> Array:
    # Clipping shows everything outside as the outer wall, as MiniGrid does.
    x, y = (jnp.clip(place, 0, len(grid) - 1) for place in pose.offset(VIEW_AHEAD, VIEW_RIGHT))
    cells, bits = grid[x, y].astype(jnp.int32), 1 << np.arange(VIEW)[:, None]
    walls, table = ((cells == WALL) * bits).sum(0), jnp.asarray(_light_table())
    lit = jnp.int32(1 << VIEW // 2)
    rows: list[Array] = []
    for row in reversed(range(VIEW)):
        seen, lit = table[lit, walls[row]]
        rows.insert(0, seen)
    return jnp.where(jnp.stack(rows) & bits, cells, UNSEEN).at[VIEW // 2, VIEW - 1].set(EMPTY)


@cache
def _light_table() -> np.ndarray:
    """By the bits of a row's lit cells and of its walls: all that is seen in it, and what that lights ahead.

    A lit cell that is no wall lights its two neighbours and the three cells in front.
    """
    seen, walls = np.indices((1 << VIEW, 1 << VIEW), np.int32)

    def spread(cells: np.ndarray) -> np.ndarray:
        clear = cells & ~walls
        return (clear | clear << 1 | clear >> 1) % (1 << VIEW)

    for _ in range(VIEW):
        seen = seen | spread(seen)
    return np.stack([seen, spread(seen)], -1)


class FourRoomsOptions(RoomOptions):
    """MiniGrid's FourRooms, compiled"""

    frames: Frames = 3
    time_limit: Annotated[Count, Field(ge=1, le=10_000_000)] = 100

    def build(self, agents: int = 1) -> tuple[FourRooms, int]:
        return FourRooms(self.frames), self.time_limit


class LavaCrossingOptions(RoomOptions):
    """MiniGrid's LavaCrossing, compiled"""

    size: Annotated[Count, Field(ge=5, le=49)] = 9
    crossings: Annotated[Count, Field(ge=1)] = 1
    frames: Frames = 3

    @model_validator(mode="after")
    def _check_fit(self) -> Self:
        if self.size % 2 == 0:
            raise ValueError(f"size is {self.size}: should be odd")
        if self.crossings > self.size - 3:
            raise ValueError(
                f"a room of size {self.size} has at most {self.size - 3} crossings; lower crossings"
            )
        return self

    def build(self, agents: int = 1) -> tuple[LavaCrossing, int]:
        return LavaCrossing(self.frames, self.size, self.crossings), 4 * self.size**2
