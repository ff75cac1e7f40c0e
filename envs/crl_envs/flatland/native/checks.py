"""What a pool refuses. A scenario may be made by hand, and compiled code raises nothing."""

from collections.abc import Sequence
from fractions import Fraction

import numpy as np

from crl_envs.flatland.rail import Rail, exit_table
from crl_envs.flatland.scenario import Scenario, UnsupportedScenarioError, check_supported

MAX_ROUTES, MAX_STEPS = 1_000_000_000, 10_000_000


def check_scenario(scenario: Scenario) -> None:
    if not scenario.trains:
        raise ValueError("a scenario has no trains; give it at least one")
    if not 1 <= scenario.time_limit <= MAX_STEPS:
        raise ValueError(f"the time limit is {scenario.time_limit}: should be from 1 to {MAX_STEPS:,}")
    rate, shortest, longest = scenario.malfunctions
    if not (rate >= 0 and 0 <= shortest <= longest <= MAX_STEPS):
        raise ValueError(f"malfunctions need a rate from 0 up, and durations in order, up to {MAX_STEPS:,}")
    height, width = scenario.rail.grid.shape
    for number, (start, heading, target, speed, *_) in enumerate(scenario.trains):
        if not all(0 <= row < height and 0 <= column < width for row, column in (start, target)):
            raise ValueError(f"train {number} has its start or its target off the map")
        if not (0 <= heading < 4 and scenario.rail.cells[target[0] * width + target[1]]):
            raise ValueError(f"train {number} needs a heading from 0 to 3, and track at its target")
        if not (isinstance(speed, Fraction) and 0.001 <= float(speed) <= 1):
            raise ValueError(f"train {number} needs a speed that is a Fraction from 1/1000 to 1")
    check_supported(scenario)


def check_track(rail: Rail) -> None:
    exits, headings = exit_table(np.unique(rail.grid)), np.arange(4)
    if (exits.sum(-1) + exits[:, headings, (headings + 2) % 4] > 2).any():
        raise UnsupportedScenarioError(
            "a cell has three exits, or a switch that reverses. Use only Flatland's standard track"
        )


def check_size(networks: Sequence[Sequence[Scenario]], times: int = 1) -> None:
    """Each entry of `networks` has the scenarios of one map, and stands for `times` such."""
    entries = 0
    for scenarios in networks:
        targets = {frozenset(train.target for train in scenario.trains) for scenario in scenarios}
        rows = len(frozenset().union(*targets)) + sum(len(own) > 1 for own in targets)
        entries += 4 * int(np.count_nonzero(scenarios[0].rail.grid)) * rows * times
    if entries > MAX_ROUTES:
        raise UnsupportedScenarioError(
            f"these scenarios need about {entries:,} table entries, and the limit is {MAX_ROUTES:,}. "
            "Lower env.pool_size and env.evaluation_pool_size, or use the host back end"
        )
