"""Scenarios from the files that Flatland's `RailEnvPersister` writes, in its versions 2 to 4."""

import math
import sys
from array import array
from fractions import Fraction
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from crl_envs.flatland.rail import Cell, Rail, exit_table
from crl_envs.flatland.scenario import (
    MAX_SIDE,
    MAX_TRAINS,
    Malfunctions,
    Scenario,
    Stop,
    Train,
    check_size,
    exact_speed,
    misplacement,
)
from crl_envs.flatland.stored import ScenarioFileError, Stored, read_stored

MAX_BYTES, MAX_STOPS, MAX_TIME = 256_000_000, 32, 100_000
# What Flatland gives a file that has no limit of its own.
_DEFAULT_TIME_LIMIT = 100
_HARMLESS_EFFECTS = ("EffectsGenerator", "RecordStepsEffectsGenerator")
# Places in Flatland's `Agent` tuple.
_START, _HEADING, _TARGET, _DEPARTURE, _ARRIVAL, _SPEED, _WAYPOINTS = 0, 1, 3, 5, 6, 12, 16


def load_scenario(path: str | PathLike[str]) -> Scenario:
    """The episode in a `.pkl` or `.mpk` file, from its start. No code in the file is run."""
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
        if isinstance(entries[number], Stored):
            _check_standard(number, entries[number].arguments, train, rail)
    limit = int(_number(saved.get("max_episode_steps") or _DEFAULT_TIME_LIMIT))
    if not 0 < limit <= MAX_TIME:
        raise ScenarioFileError(f"needs a max_episode_steps from 1 to {MAX_TIME:,}. Save it with one.")
    bridges = saved.get("level_free_positions") or []
    bridges = bridges.arguments[0] if isinstance(bridges, Stored) else bridges
    return Scenario(rail, trains, limit, _malfunctions(saved), frozenset(map(_cell, bridges)))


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
    return Train(_cell(fields[0]), int(_number(fields[1])), _cell(fields[2]), speed, 0, sys.maxsize)


def _train(entry: Any) -> Train:
    fields = entry.arguments if isinstance(entry, Stored) else entry
    target = fields[_TARGET]
    line = (
        _cell(fields[_START]),
        int(_number(fields[_HEADING])),
        _cell(target[0][0] if isinstance(target[0], list) else target),
    )
    if isinstance(fields[_DEPARTURE], dict):  # Version 2 has its speed here, and no timetable.
        return Train(*line, _speed(fields[_DEPARTURE]["speed"]), 0, sys.maxsize)
    counter = fields[_SPEED].state
    speed = _speed(next(counter[key] for key in ("max_speed", "_speed", "speed", None) if counter.get(key)))
    groups, departures, arrivals = fields[_WAYPOINTS : _WAYPOINTS + 3] or ([], [], [])
    groups = [group if isinstance(group, list) else [group] for group in (groups or [])[1:-1]]
    if max(len(groups), *map(len, groups), 0) > MAX_STOPS:
        raise ScenarioFileError(f"has a train with over {MAX_STOPS} stops or platforms. Use fewer.")
    stops = tuple(
        Stop(tuple(map(_platform, group)), *_window(departures[index], arrivals[index]))
        for index, group in enumerate(groups, start=1)
    )
    return Train(*line, speed, *_window(fields[_DEPARTURE], fields[_ARRIVAL]), stops)


def _check_standard(number: int, fields: list[Any], train: Train, rail: Rail) -> None:
    """Only agents that were edited by hand fail this."""
    if isinstance(fields[_TARGET][0], list):
        given = {
            (_cell(cell), None if heading is None else int(_number(heading)))
            for cell, heading in fields[_TARGET]
        }
        lacking = [h for h in range(4) if rail.has_track(train.target, h) and (train.target, h) not in given]
        if {cell for cell, _ in given} != {train.target} or (lacking and (train.target, None) not in given):
            raise ScenarioFileError(
                f"gives train {number} several target cells, or only some headings there. Use one whole cell."
            )
    counter = getattr(fields[_SPEED], "state", None) if len(fields) > _SPEED else None
    if (
        isinstance(counter, dict)
        and counter.get("max_speed")
        and 0 < _number(counter["speed"]) < _number(counter["max_speed"])
    ):
        raise ScenarioFileError(
            f"has train {number} below its top speed. Save it with every train at that speed."
        )


def _malfunctions(saved: dict[str, Any]) -> Malfunctions:
    """Where there is an effects generator, it decides, as in Flatland."""
    found = []
    if effects := saved.get("effects_generator"):
        several = effects["cls"].endswith(".MultiEffectsGeneratorWrapped")
        for effect in effects["specs"]["args"] if several else [effects]:
            package, _, name = effect["cls"].rpartition(".")
            if not package.startswith("flatland.") or name not in (
                *_HARMLESS_EFFECTS,
                "MalfunctionEffectsGenerator",
            ):
                raise ScenarioFileError(f"uses the effects generator {name[:80]!r}. Save it without that.")
            if given := effect.get("specs", {}).get("kwargs", {}).get("param_malfunction_gen"):
                found.append([given[key] for key in ("malfunction_rate", "min_duration", "max_duration")])
    elif given := saved.get("malfunction"):
        found.append(given.arguments if isinstance(given, Stored) else given)
    active = [list(map(_number, values)) for values in found if _number(values[0] or 0)]
    if not active:
        return Malfunctions()
    rate, shortest, longest = active[0]
    if len(active) > 1 or not (0 < rate <= 1 and 0 <= shortest <= longest <= MAX_TIME):
        raise ScenarioFileError(
            "needs one source of malfunctions, with a rate per step from 0 to 1 (not an interval) and "
            f"durations in order, up to {MAX_TIME:,}. Save it with such a one."
        )
    return Malfunctions(float(rate), int(shortest), int(longest))


def _window(departure: Any, arrival: Any) -> tuple[int, int]:
    return int(_number(departure or 0)), sys.maxsize if arrival is None else int(_number(arrival))


def _platform(waypoint: Stored) -> tuple[Cell, int]:
    """A `Waypoint` was once a named tuple."""
    state = waypoint.state
    cell, heading = (
        [state["position"], state["direction"]] if isinstance(state, dict) else state or waypoint.arguments
    )
    return _cell(cell), int(_number(heading))


def _cell(value: Any) -> Cell:
    row, column = value
    return int(_number(row)), int(_number(column))


def _speed(value: Any) -> Fraction:
    speed = _number(value)
    if not 0.001 <= speed <= 1:
        raise ScenarioFileError(f"has a train of speed {float(speed):g}. Use speeds from 0.001 to 1.")
    return speed if isinstance(speed, Fraction) else exact_speed(speed)


def _number(value: Any) -> Any:
    """From any of the forms in which Flatland's files hold one."""
    if isinstance(value, dict):
        value = _numpy_scalar(value[b"type"], value[b"data"])
    elif isinstance(value, Stored) and value.name == "scalar":
        dtype, data = value.arguments
        value = _numpy_scalar(dtype.state[1][:1] + dtype.arguments[0][:3], data)
    elif isinstance(value, Stored) and value.name == "Fraction":
        parts = value.arguments if len(value.arguments) == 2 else map(int, value.arguments[0].split("/", 1))
        return Fraction(*map(_plain, parts))
    elif isinstance(value, Stored):
        (value,) = value.arguments
    return _plain(value)


def _plain(value: Any) -> Any:
    if not (isinstance(value, int | float) and math.isfinite(value) and abs(value) <= sys.maxsize):
        raise ValueError("not a number")
    return value


def _numpy_scalar(code: str, data: bytes) -> Any:
    return np.frombuffer(data, np.dtype(code[:4])).item()
