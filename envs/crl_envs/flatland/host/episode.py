"""One episode in flatland-rl, with the CDE paper's reward and measures."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from flatland.envs.agent_utils import virtual_configuration
from flatland.envs.step_utils.states import TrainState

from crl_envs.flatland.host.rail_env import make_rail_env
from crl_envs.flatland.measures import IDLE_REWARD, PROGRESS_REWARD
from crl_envs.flatland.rail import ACTIONS, FORWARD, LEFT, NOTHING, RIGHT, STOP
from crl_envs.flatland.scenario import Scenario
from crl_envs.flatland.tree import TrainView


class Episode:
    """One episode in flatland-rl.

    Attributes:
        views: The position and condition of each train.
        deciding: Whether Flatland asks each train for an action.
    """

    def __init__(self, scenario: Scenario, rng: np.random.Generator) -> None:
        self.scenario, self.env = scenario, make_rail_env(scenario, rng)
        count = scenario.train_count
        self.time, self.over = 0, False
        self.deciding = [False] * count
        self.views = self._look()
        self._distances = [scenario.rail.distances(train.target) for train in scenario.trains]
        self._return, self._flatland_returns = 0.0, [0.0] * count
        self._steps_after_arrival = 0

    def complete(self, decisions: Sequence[int]) -> dict[int, int]:
        """Add the actions of the trains that are not asked.

        Those on the map keep going. Given "nothing", a slow train that broke down inside a cell would never
        restart, and never be asked again.
        """
        return {
            train: decisions[train] if asked else self._some_move(view.place) if view.on_map else NOTHING
            for train, (asked, view) in enumerate(zip(self.deciding, self.views, strict=True))
        }

    def step(self, actions: Mapping[int, int], lateness_penalty: bool = True) -> list[float]:
        """Step the trains, and return each one's reward, which is 0 after the step of its arrival.

        The reward is for progress, plus Flatland's own if `lateness_penalty` is true. The measures always
        include both.

        It is for progress, plus Flatland's own `lateness_penalty`. The measures always include that.
        """
        before, result = self.views, self.env.step(actions)
        flatland_rewards = result[1]
        self.follow(result)
        rewards = [0.0] * len(before)
        for train, (old, new, distances) in enumerate(zip(before, self.views, self._distances, strict=True)):
            if old.arrived:
                self._steps_after_arrival += 1
                continue
            closer = new.arrived or (new.place != old.place and distances[new.place] < distances[old.place])
            progress, penalty = PROGRESS_REWARD if closer else IDLE_REWARD, float(flatland_rewards[train])
            self._flatland_returns[train] += penalty
            self._return += progress + penalty
            rewards[train] = progress + penalty * lateness_penalty
        return rewards

    def follow(self, result: tuple[Any, ...]) -> None:
        """Catch up with what `env.step` returned."""
        *_, dones, info = result
        self.time, self.over, self.views = self.time + 1, dones["__all__"], self._look()
        self.deciding = [asked and not self.over for asked in info["action_required"].values()]

    def measures(self) -> dict[str, float]:
        """Return the episode's measures so far. The score also charges for the steps after an arrival."""
        count, limit = self.scenario.train_count, self.scenario.time_limit
        return {
            "return": self._return / count,
            "completion": sum(view.arrived for view in self.views) / count,
            "score": (self._return + IDLE_REWARD * self._steps_after_arrival) / (3 * limit * count),
            "normalised_reward": 1 + sum(max(r, -limit) for r in self._flatland_returns) / (limit * count),
        }

    def useful_actions(self, train: int) -> list[bool]:
        """Return a train's action mask, which allows one action for each different outcome."""
        view = self.views[train]
        exits = self.scenario.rail.exits(view.place)
        if view.broken_for:
            moves = []
        elif view.on_map and len(exits) > 1:
            # Where there is no exit to that side, left and right go straight on.
            moves = [move for move, exit in zip((LEFT, RIGHT), exits, strict=True) if exit.place is not None]
        else:
            moves = [self._some_move(view.place)]
        return [action == STOP or action in moves for action in range(len(ACTIONS))]

    def _some_move(self, place: int) -> int:
        moves = [exit.action for exit in self.scenario.rail.exits(place) if exit.place is not None]
        return FORWARD if FORWARD in moves or not moves else moves[0]

    def _look(self) -> list[TrainView]:
        return [
            TrainView(
                self.scenario.rail.place(*virtual_configuration(agent)),
                agent.current_configuration is not None,
                agent.state == TrainState.DONE,
                float(agent.speed_counter.speed),
                agent.malfunction_handler.malfunction_down_counter,
            )
            for agent in self.env.agents
        ]
