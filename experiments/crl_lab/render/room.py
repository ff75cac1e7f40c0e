"""Frames of a MiniGrid episode."""

from collections.abc import Iterator, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from PIL import Image

from crl_envs.minigrid import mazes
from crl_envs.minigrid.room import ACTIONS, RoomParams
from crl_lab.render.canvas import Canvas

_DOWN_AND_RIGHT = (0, 1), (1, 0), (0, -1), (-1, 0)
_COLOURS = {
    mazes.EMPTY: (240, 240, 240),
    mazes.WALL: (110, 110, 110),
    mazes.GOAL: (0, 158, 115),
    mazes.LAVA: (240, 180, 40),
}


def frames(
    params: Any, states: Sequence[Any], actions: Sequence[np.ndarray], shown: Sequence[int]
) -> Iterator[Image.Image]:
    """Yield a frame of the room for each of the `shown` times."""
    grid = _empty_grid(int(params.size)) if isinstance(params, RoomParams) else states[0].grid
    canvas = Canvas(*grid.shape)
    for (x, y), cell in np.ndenumerate(grid):
        canvas.pen.rectangle([canvas.point(y - 0.5, x - 0.5), canvas.point(y + 0.5, x + 0.5)], _COLOURS[cell])
    # The state after the last action is already the next episode's.
    poses = [*(state.pose for state in states), mazes.move(jnp.asarray(grid), states[-1].pose, actions[-1])]
    for time in shown:
        image, pen = canvas.frame(f"Step {time}" + (f": {ACTIONS[actions[time - 1]]}" if time else ""))
        x, y, heading = map(int, poses[time])
        pen.polygon(canvas.arrow(y, x, *_DOWN_AND_RIGHT[heading], max(0.7, 8 / canvas.cell)), (213, 94, 0))
        yield image


def _empty_grid(size: int) -> np.ndarray:
    grid = np.pad(np.full((size - 2, size - 2), mazes.EMPTY), 1, constant_values=mazes.WALL)
    grid[-2, -2] = mazes.GOAL
    return grid
