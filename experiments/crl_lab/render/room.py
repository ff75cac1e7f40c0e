"""Frames of a MiniGrid episode."""

from collections.abc import Iterator, Sequence

import numpy as np
from PIL import Image

from crl_envs.minigrid import ACTIONS, RoomParams, RoomState, move
from crl_lab.render.canvas import Canvas

_DOWN_AND_RIGHT = (0, 1), (1, 0), (0, -1), (-1, 0)


def frames(
    params: RoomParams, states: Sequence[RoomState], actions: Sequence[np.ndarray], shown: Sequence[int]
) -> Iterator[Image.Image]:
    size = int(params.size)
    canvas = Canvas(size, size)
    canvas.pen.rectangle([canvas.point(-0.5, -0.5), canvas.point(size - 0.5, size - 0.5)], (110, 110, 110))
    canvas.pen.rectangle([canvas.point(0.5, 0.5), canvas.point(size - 1.5, size - 1.5)], (240, 240, 240))
    canvas.pen.rectangle(canvas.square(size - 2, size - 2), (0, 158, 115))
    # The state after the last action is already the next episode's.
    poses = [*(state.pose for state in states), move(states[-1].pose, actions[-1], params)]
    for time in shown:
        image, pen = canvas.frame(f"Step {time}" + (f": {ACTIONS[actions[time - 1]]}" if time else ""))
        x, y, heading = map(int, poses[time])
        pen.polygon(canvas.arrow(y, x, *_DOWN_AND_RIGHT[heading], max(0.7, 8 / canvas.cell)), (213, 94, 0))
        yield image
