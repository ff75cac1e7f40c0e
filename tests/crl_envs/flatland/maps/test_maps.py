from collections import Counter
from fractions import Fraction

import flatland.envs.rail_env  # noqa: F401 (its other modules import in a circle unless this is first)
import numpy as np
import pytest
from flatland.envs.grid.distance_map import DistanceMap
from flatland.envs.grid.rail_env_grid import RailEnvTransitions
from flatland.envs.step_utils.speed_counter import SpeedCounter
from flatland.envs.timetable_generators import timetable_generator
from hypothesis import given
from hypothesis import strategies as st

from crl_envs.flatland.rail import OFFSETS, exit_table, track
from crl_envs.flatland.scenario import exact_speed
from crl_lab import CrlError, load_config
from crl_lab.config.sequence import build_sequence
from railways import MAPS, draw, start


def test_track_is_in_flatlands_encoding():
    assert [track("EW"), track("E"), track("W"), track("NS"), track("NS", "EW")] == [
        1025,
        4,
        256,
        32800,
        33825,
    ]


@pytest.mark.parametrize("kind", MAPS)
def test_cells_are_standard_and_no_track_breaks_off(kind):
    for seed in range(3):
        rail = draw(MAPS[kind], seed).rail
        assert all(RailEnvTransitions().is_valid(int(cell)) for cell in np.unique(rail.grid))
        for row, column, _, leaving in np.argwhere(exit_table(rail.grid)).tolist():
            assert rail.has_track((row + OFFSETS[leaving][0], column + OFFSETS[leaving][1]), leaving)


@pytest.mark.parametrize("kind", MAPS)
def test_distances_and_timetables_are_flatlands(kind):
    for seed in range(3):
        scenario = draw(MAPS[kind], seed)
        env = start(scenario).env
        theirs = DistanceMap(env.agents, env.height, env.width)
        theirs.reset(env.agents, env.rail)
        has_track = exit_table(scenario.rail.grid).any(-1)
        assert np.array_equal(theirs.get()[:, has_track], env.distance_map.get()[:, has_track])

        windows = []

        class SameDepartures:
            def randint(self, low, high, windows=windows, trains=scenario.trains):
                windows.append(high)
                return trains[len(windows) - 1].earliest_departure

        timetable = timetable_generator(env.agents, theirs, {"city_positions": [0] * 3}, SameDepartures())
        assert timetable.max_episode_steps == scenario.time_limit
        assert [times[-1] for times in timetable.latest_arrivals] == [
            t.latest_arrival for t in scenario.trains
        ]
        assert all(t.earliest_departure < window for t, window in zip(scenario.trains, windows, strict=True))


@given(st.integers(10, 1000))
def test_speeds_are_read_as_flatland_reads_them(thousandths):
    assert exact_speed(thousandths / 1000) == SpeedCounter(thousandths / 1000).max_speed


@given(st.integers(0, 10**6), st.sampled_from([2, 4]), st.sampled_from([0, 0.05, 1]))
def test_no_train_starts_on_its_target_or_without_a_route(seed, lanes, probability):
    deadlock = {"kind": "deadlock", "lanes": lanes, "link_probability": probability}
    for scenario in (draw(deadlock, seed), draw({"kind": "pathfinding", "size": 4}, seed)):
        assert all(train.start != train.target for train in scenario.trains)
        assert scenario.trains_without_route == 0


def test_the_ladder_has_one_trip_whose_top_track_is_shortest():
    scenario = draw("malfunction")
    ((origin, heading, target),) = {train[:3] for train in scenario.trains}
    assert scenario.rail.grid.shape == (10, 24)
    assert scenario.rail.distances(target)[scenario.rail.place(origin, heading)] == 23


def test_the_corridor_is_one_network_with_new_lines_each_time():
    scenarios = [draw("corridor", seed) for seed in range(40)]
    assert len({scenario.rail for scenario in scenarios}) == 1
    assert len({scenario.trains for scenario in scenarios}) == 40
    platforms = {
        cell for scenario in scenarios for train in scenario.trains for cell in (train.start, train.target)
    }
    assert Counter(column for _, column in platforms) == {13: 5, 59: 5, 105: 3}
    assert {(len(s.trains), *{train.speed for train in s.trains}) for s in scenarios} == {(7, Fraction(1))}


# The paper's Table 3: map, size, trains, the percentages of the four speeds, and the malfunction interval.
SLOW, TWO, THREE, FOUR = (0, 0, 0, 100), (50, 0, 0, 50), (50, 0, 25, 25), (25, 25, 25, 25)
P = [("pathfinding", size, 1, (0, 0, 0, 0), 0) for size in (4, 8, 16, 32)]
M = [("malfunction", None, *row, 100) for row in ((5, SLOW), (6, TWO), (7, THREE), (8, FOUR))]
D = [("deadlock", *row, 64) for row in ((2, 2, SLOW), (2, 4, TWO), (4, 8, THREE), (4, 16, FOUR))]
S = [("sparse", 16, 1, (0, 0, 0, 0), 0)]
S += [("sparse", *row, 1000) for row in ((28, 3, TWO), (40, 6, THREE), (52, 10, FOUR), (64, 14, FOUR))]


@pytest.mark.parametrize(
    ("preset", "tasks", "steps"),
    [
        ("none", [S[-1:]], 960_000),
        ("naive", [S], 192_000),
        ("custom", [P, M, D], 80_000),
        ("rehearsal", [P, M, P[-1:], D, P[-1:], M[-1:]], 64_000),
        ("dpm", [D, P, M], 80_000),
    ],
)
def test_the_presets_are_the_papers_curricula(preset, tasks, steps):
    def row(stage):
        found = stage.env["map"]
        shares = tuple(
            100 * found["speeds"].count(speed) / len(found["speeds"]) for speed in (0.8, 0.6, 0.4, 0.2)
        )
        size = found.get("size") or found.get("lanes") or found.get("height")
        return (
            found["kind"],
            size,
            found["trains"],
            shares,
            found["malfunction_rate"] and 1 / found["malfunction_rate"],
        )

    config = load_config(f"flatland-{preset}", scale="paper")
    sequence = build_sequence(config)
    assert [list(map(row, task.stages)) for task in config.tasks] == tasks
    assert {stage.steps for task in sequence.curriculum for stage in task.stages} == {steps}
    assert {task.name for task in sequence.tasks} == {
        "Pathfinding",
        "Malfunction",
        "Deadlock",
        "Sparse",
        "Corridor",
    }
    assert sequence.headline >= sequence.listed
    assert sequence.tasks[sequence.headline].name == "Corridor"
    assert (sequence.tasks[0].env.spec.observation_shape, config.env["action_mask"]) == ((935,), False)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"env.backend": "gpu"}, "should be 'native' or 'host'"),
        ({"tasks.0.stages.1.env.backend": "host"}, "a run has one backend"),
        ({"env.map.trains": 3}, "needs a kind"),
        ({"env.map": "corridor"}, "every task has its own"),
        ({"tasks.0.stages.0.env.map.lanes": 3}, "a pathfinding map has no lanes"),
        ({"tasks.0.stages.0.env.map.kind": "pathfindng"}, "Did you mean 'pathfinding'"),
        ({"tasks.0.stages.0.env.map.sise": 3}, "Did you mean"),
        ({"tasks.1.stages.0.env.map.speeds": [1.5]}, "speeds.0 is 1.5"),
        ({"tasks.1.stages.0.env.map.malfunction_duration": [9, 2]}, "in that order"),
        ({"tasks.0.stages.0.env.map": {"size": 256, "trains": 5000}}, "Use fewer trains"),
        ({"tasks.0.stages.0.env.observation": "paper"}, "stages of tasks.0 have different environments"),
        ({"tasks.0.steps": 100}, "both steps and stages"),
        ({"steps_per_task": 100}, "set steps_per_stage instead"),
        ({"method": "aacl"}, "aacl needs a single agent"),
        ({"learner.activation": "relu"}, "nothing to train"),
        ({"method.children": "each", "method.threshold": 1.1}, "no effect"),
        ({"method.omega": [0, 0]}, "a weight above 0"),
    ],
)
def test_bad_options_are_named(overrides, message):
    with pytest.raises(CrlError, match=message):
        load_config("flatland-custom", overrides=overrides)
