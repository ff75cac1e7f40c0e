"""Scenarios from the files that Flatland's `RailEnvPersister` writes, in its versions 2 to 4."""

import sys
from array import array
from fractions import Fraction
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from crl_envs.flatland.files.effects import stored_malfunctions
from crl_envs.flatland.files.plain_data import PickledObject, ScenarioFileError, read_stored, stored_number
from crl_envs.flatland.rail import Cell, Rail, exit_table
from crl_envs.flatland.scenario import (
    MAX_SIDE,
    MAX_TIME,
    MAX_TRAINS,
    Scenario,
    Stop,
    Train,
    check_size,
    exact_speed,
    misplacement,
)

MAX_BYTES, MAX_STOPS = 256_000_000, 32
# What Flatland gives a file that has no limit of its own.
_DEFAULT_TIME_LIMIT = 100
# Places in Flatland's `Agent` tuple.
_START, _HEADING, _TARGET, _DEPARTURE, _ARRIVAL, _SPEED, _WAYPOINTS = 0, 1, 3, 5, 6, 12, 16


def load_scenario(path: str | PathLike[str]) -> Scenario:
    """Read the scenario in one of flatland-rl's `.pkl` or `.mpk` files, without running any code in it.

    The scenario begins at the episode's start, whatever step the file was saved at. A file that cannot be
    used raises a `ScenarioFileError`.
    """
    try:
        with Path(path).open("rb") as file:
            data = file.read(MAX_BYTES + 1)
        if len(data) > MAX_BYTES:
            raise ScenarioFileError(f"is over {MAX_BYTES // 10**6} MB. Save it without distance maps.")
        return stored_scenario(data)
    except OSError as error:
        raise ScenarioFileError(f"{path} cannot be read: {error.strerror}. Check the path.") from None
    except ScenarioFileError as error:
        raise ScenarioFileError(f"{path} {error}") from None
    except (ValueError, LookupError, TypeError, AttributeError, ArithmeticError) as error:
        raise ScenarioFileError(
            f"{path} is damaged, or is no Flatland scenario. Save one with RailEnvPersister.save."
        ) from error


def stored_scenario(data: bytes) -> Scenario:
    """Read and check the scenario in the bytes of one of flatland-rl's files."""
    saved = read_stored(data)
    rail = _rail(saved["grid"])
    entries = saved.get("agents_static", saved.get("agents", []))
    if not 0 < len(entries) <= MAX_TRAINS:
        raise ScenarioFileError(f"has {len(entries) or 'no'} trains. Save it with 1 to {MAX_TRAINS:,}.")
    try:
        check_size(rail.grid.size, len(entries))
    except ValueError as error:
        raise ScenarioFileError(f"is too large: {error}.") from None
    trains = tuple(map(_static_train if "agents_static" in saved else _train, entries))
    for number, train in enumerate(trains):
        if fault := misplacement(number, train, rail):
            raise ScenarioFileError(fault)
        if isinstance(entries[number], PickledObject):
            _check_standard(number, entries[number].arguments, train, rail)
    limit = int(stored_number(saved.get("max_episode_steps") or _DEFAULT_TIME_LIMIT))
    if not 0 < limit <= MAX_TIME:
        raise ScenarioFileError(f"needs a max_episode_steps from 1 to {MAX_TIME:,}. Save it with one.")
    bridges = saved.get("level_free_positions") or []
    bridges = bridges.arguments[0] if isinstance(bridges, PickledObject) else bridges
    malfunctions, extra = stored_malfunctions(saved)
    return Scenario(
        rail, trains, limit, malfunctions, frozenset(map(_cell, bridges)), extra_malfunctions=extra
    )


def _rail(rows: list[list[int]]) -> Rail:
    if max(len(rows), *map(len, rows)) > MAX_SIDE:
        raise ScenarioFileError(f"has a side of over {MAX_SIDE:,} cells. Use a smaller map.")
    grid = np.array([array("H", row) for row in rows], np.uint16)
    for row, column, _ in np.argwhere(exit_table(grid).sum(-1) > 2).tolist()[:1]:
        raise ScenarioFileError(
            f"has a cell with three exits, at ({row}, {column}). Use only Flatland's standard track."
        )
    return Rail(grid)


def _static_train(fields: list[Any]) -> Train:
    speed = _speed(fields[4]["speed"] if len(fields) >= 6 else 1)
    return Train(_cell(fields[0]), int(stored_number(fields[1])), _cell(fields[2]), speed, 0, sys.maxsize)


def _train(entry: Any) -> Train:
    fields = entry.arguments if isinstance(entry, PickledObject) else entry
    target = fields[_TARGET]
    line = (
        _cell(fields[_START]),
        int(stored_number(fields[_HEADING])),
        _cell(target[0][0] if isinstance(target[0], list) else target),
    )
    if isinstance(fields[_DEPARTURE], dict):  # Version 2 has its speed here, and no timetable.
        return Train(*line, _speed(fields[_DEPARTURE]["speed"]), 0, sys.maxsize)
    counter = fields[_SPEED].state
    speed = _speed(next(counter[key] for key in ("max_speed", "_speed", "speed", None) if counter.get(key)))
    groups, departures, arrivals = fields[_WAYPOINTS : _WAYPOINTS + 3] or ([], [], [])
    groups = [_alternatives(group) for group in (groups or [])[1:-1]]
    if max(len(groups), *map(len, groups), 0) > MAX_STOPS:
        raise ScenarioFileError(f"has a train with over {MAX_STOPS} stops or platforms. Use fewer.")
    stops = tuple(
        Stop(tuple(map(_platform, group)), *_window(departures[index], arrivals[index]))
        for index, group in enumerate(groups, start=1)
    )
    return Train(*line, speed, *_window(fields[_DEPARTURE], fields[_ARRIVAL]), stops)


def _check_standard(number: int, fields: list[Any], train: Train, rail: Rail) -> None:
    """Refuse a train with unusual targets or speed, which only editing its agent can cause."""
    targets = fields[_TARGET] if isinstance(fields[_TARGET][0], list) else [[fields[_TARGET], None]]
    cells = {_cell(cell) for cell, _ in targets}
    if (
        len(fields) > _WAYPOINTS and fields[_WAYPOINTS]
    ):  # On loading, flatland-rl takes the target from these.
        cells |= {_cell(_waypoint(last)[0]) for last in _alternatives(fields[_WAYPOINTS][-1])}
    headings = {None if heading is None else int(stored_number(heading)) for _, heading in targets}
    # Flatland's lines with stops leave out the headings with which a train cannot arrive anyway.
    lacking = [h for h in range(4) if not {h, None} & headings and rail.has_track(train.target, h)]
    start = rail.place(train.start, train.heading)
    if cells != {train.target} or any(rail.leads_to(start, rail.place(train.target, h)) for h in lacking):
        raise ScenarioFileError(
            f"gives train {number} several target cells, or only some headings there. Use one whole cell."
        )
    counter = getattr(fields[_SPEED], "state", None) if len(fields) > _SPEED else None
    if (
        isinstance(counter, dict)
        and counter.get("max_speed")
        and 0 < stored_number(counter["speed"]) < stored_number(counter["max_speed"])
    ):
        raise ScenarioFileError(
            f"has train {number} below its top speed. Save it with every train at that speed."
        )


def _window(departure: Any, arrival: Any) -> tuple[int, int]:
    return int(stored_number(departure or 0)), sys.maxsize if arrival is None else int(stored_number(arrival))


def _alternatives(group: Any) -> list[PickledObject]:
    """Return a stop's waypoints as a list. Older files have only one, outside any list."""
    return group if isinstance(group, list) else [group]


def _waypoint(waypoint: PickledObject) -> list[Any]:
    """Return a `Waypoint`'s cell and heading as they are stored. It was once a named tuple."""
    state = waypoint.state
    return [state["position"], state["direction"]] if isinstance(state, dict) else state or waypoint.arguments


def _platform(waypoint: PickledObject) -> tuple[Cell, int]:
    cell, heading = _waypoint(waypoint)
    return _cell(cell), int(stored_number(heading))


def _cell(value: Any) -> Cell:
    row, column = value
    return int(stored_number(row)), int(stored_number(column))


def _speed(value: Any) -> Fraction:
    speed = stored_number(value)
    if not 0.001 <= speed <= 1:
        raise ScenarioFileError(f"has a train of speed {float(speed):g}. Use speeds from 0.001 to 1.")
    return speed if isinstance(speed, Fraction) else exact_speed(speed)
