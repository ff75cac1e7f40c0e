"""Frames of a Flatland episode. A train is a triangle, and its target a square of the same colour."""

from collections.abc import Iterator, Sequence
from itertools import cycle
from typing import Any

import jax
import numpy as np
from PIL import Image

from crl_envs.flatland.native import Railway, Trains, speed
from crl_envs.flatland.rail import OFFSETS, Rail, exit_table
from crl_envs.flatland.scenario import Scenario
from crl_envs.flatland.tree import TrainView
from crl_lab.render.canvas import INK, Canvas

_COLOURS = "#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#7b3294", "#8c510a"
_TRACK = (165, 165, 165)

# By time and train.
Views = list[list[TrainView]]


def hosted_views(setup: Any, seed: list[int], actions: Sequence[np.ndarray]) -> tuple[Scenario, Views]:
    """Replay `actions` in a simulator of our own, which the seed makes equal to the one that played."""
    episode = setup.start(seed)[0].episode
    views = [episode.views]
    for action in actions:
        episode.step(episode.complete(action.tolist()))
        views.append(episode.views)
    return episode.scenario, views


def compiled_views(scenario: Scenario, railway: Railway, states: Sequence[Trains]) -> Views:
    """Return each train's view at each time, from the compiled simulator's `states`."""
    trains = jax.tree.map(lambda *steps: np.stack(steps), *states)
    row, column = railway.position(trains.place).transpose(2, 0, 1)
    places = (row * scenario.rail.width + column) * 4 + trains.place % 4
    columns = places, trains.on_map, trains.done, speed(railway, trains), trains.broken_for
    own = [np.asarray(values)[:, : scenario.train_count].tolist() for values in columns]
    return [list(map(TrainView, *step)) for step in zip(*own, strict=True)]


def frames(scenario: Scenario, views: Views, shown: Sequence[int]) -> Iterator[Image.Image]:
    """Yield a frame of the railway for each of the `shown` times."""
    rail, trains = scenario.rail, scenario.trains
    canvas = Canvas(rail.height, rail.width)
    _draw_track(canvas, rail)
    size = max(0.8, 13 / canvas.cell)
    for time in shown:
        arrived = sum(view.arrived for view in views[time])
        image, pen = canvas.frame(
            f"Step {time} of {scenario.time_limit}.  Arrived: {arrived} of {len(trains)}"
        )
        underway = [entry for entry in zip(trains, views[time], cycle(_COLOURS)) if not entry[1].arrived]
        for train, _, colour in underway:
            pen.rectangle(
                canvas.square(train.target[0], train.target[1], 0.4 * size), outline=colour, width=2
            )
        # Those that wait to enter are hollow, and lie under those on the track.
        for _, view, colour in sorted(underway, key=lambda entry: entry[1].on_map):
            row, column = divmod(view.place >> 2, rail.width)
            arrow = canvas.arrow(row, column, *OFFSETS[view.place & 3], size)
            pen.polygon(arrow, colour if view.on_map else None, colour)
            if view.broken_for:
                pen.ellipse(canvas.square(row, column, 0.7 * size), outline=INK, width=2)
        yield image


def _draw_track(canvas: Canvas, rail: Rail) -> None:
    width = max(1, canvas.cell // 8)
    for row, column, heading, leaving in np.argwhere(exit_table(rail.grid)).tolist():
        (down, right), (out_down, out_right) = OFFSETS[heading], OFFSETS[leaving]
        entry = canvas.point(row - down / 2, column - right / 2)
        if leaving == (heading + 2) % 4:
            buffer_stop = [canvas.point(row + side * right, column + side * down) for side in (-0.3, 0.3)]
            canvas.pen.line(buffer_stop, _TRACK, width)
            out_down = out_right = 0
        canvas.pen.line([entry, canvas.point(row + out_down / 2, column + out_right / 2)], _TRACK, width)
