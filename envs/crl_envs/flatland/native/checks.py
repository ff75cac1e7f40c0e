"""Checking scenarios before they enter a pool, because compiled code cannot raise errors."""

from collections.abc import Sequence
from fractions import Fraction

import numpy as np

from crl_envs.flatland.rail import Rail, exit_table
from crl_envs.flatland.scenario import Scenario, UnsupportedScenarioError, check_supported, misplacement

MAX_ROUTES, MAX_STEPS = 1_000_000_000, 10_000_000


def check_scenario(scenario: Scenario) -> None:
    """Raise a `ValueError` if a scenario is malformed, or if the compiled simulator does not support it."""
    if not scenario.trains:
        raise ValueError("a scenario has no trains; give it at least one")
    if not 1 <= scenario.time_limit <= MAX_STEPS:
        raise ValueError(f"the time limit is {scenario.time_limit}: should be from 1 to {MAX_STEPS:,}")
    rate, shortest, longest = scenario.malfunctions
    if not (rate >= 0 and 0 <= shortest <= longest <= MAX_STEPS):
        raise ValueError(f"malfunctions need a rate from 0 up, and durations in order, up to {MAX_STEPS:,}")
    for number, train in enumerate(scenario.trains):
        if fault := misplacement(number, train, scenario.rail):
            raise ValueError(f"a scenario {fault}")
        if not (isinstance(train.speed, Fraction) and 0.001 <= float(train.speed) <= 1):
            raise ValueError(f"train {number} needs a speed that is a Fraction from 1/1000 to 1")
    check_supported(scenario)


def check_track(rail: Rail) -> None:
    """Raise an `UnsupportedScenarioError` if a cell has three exits or a switch that reverses."""
    exits, headings = exit_table(np.unique(rail.grid)), np.arange(4)
    if (exits.sum(-1) + exits[:, headings, (headings + 2) % 4] > 2).any():
        raise UnsupportedScenarioError(
            "a cell has three exits, or a switch that reverses. Use only Flatland's standard track"
        )


def check_size(networks: Sequence[Sequence[Scenario]], times: int = 1) -> None:
    """Refuse a pool whose tables would be too large. Each entry of `networks` stands for `times` maps."""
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
