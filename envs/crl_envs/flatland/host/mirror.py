"""The trains of a real `RailEnv`, in the form that the compiled observations read."""

from typing import Any

import numpy as np

from crl_envs.flatland.native.dynamics import DONE, Trains
from crl_envs.flatland.native.network import number_cells
from crl_envs.flatland.native.pools import bounded_speed
from crl_envs.flatland.scenario import Scenario


def as_seen(scenario: Scenario) -> Scenario:
    """Return the scenario without what the compiled observations cannot show.

    That is its stops, bridges, extra malfunctions and gradual changes of speed.
    """
    trains = tuple(train._replace(stops=()) for train in scenario.trains)
    return Scenario(scenario.rail, trains, scenario.time_limit, scenario.malfunctions)


class Mirror:
    """Converts one scenario's trains from flatland-rl's form to the compiled one, padded to `slots`."""

    def __init__(self, scenario: Scenario, slots: int = 0) -> None:
        self._cells = number_cells(scenario.rail, {train.start for train in scenario.trains})
        self._trains, self._padding = scenario.trains, [(0, DONE, 0, 0)] * (slots - scenario.train_count)
        self._parts = [bounded_speed(train.speed).denominator for train in scenario.trains]

    def read(self, env: Any) -> Trains:
        """Return the present state of the trains in `env`."""
        rows = []
        for agent, train, parts in zip(env.agents, self._trains, self._parts, strict=True):
            resting = train.target if agent.state == DONE else train.start
            cell, heading = agent.current_configuration or (resting, train.heading)
            progress = round(agent.speed_counter.distance * parts)
            broken_for = agent.malfunction_handler.malfunction_down_counter
            rows.append((4 * self._cells[cell] + heading, agent.state, progress, broken_for))
        return Trains(np.int32(env._elapsed_steps), *np.array(rows + self._padding, np.int32).T)  # type: ignore[arg-type]
