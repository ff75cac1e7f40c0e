"""The reference policies on the host. Each function returns a driver for one episode."""

from collections.abc import Callable, Mapping

import numpy as np

from crl_envs.flatland.host.episode import Episode
from crl_envs.flatland.rail import ACTIONS, STOP
from crl_envs.host.simulator import DrivingError

Driver = Callable[[], Mapping[int, int]]


def random(episode: Episode, rng: np.random.Generator) -> Driver:
    """Return a driver that takes any of the five actions, uniformly, at every decision."""
    return lambda: episode.complete(rng.integers(len(ACTIONS), size=len(episode.views)).tolist())


def shortest_path(episode: Episode, _: np.random.Generator) -> Driver:
    """Return a driver whose trains depart at once and never stop, unless their targets are out of reach."""
    rail, trains = episode.scenario.rail, episode.scenario.trains

    def choose(train: int) -> int:
        place = episode.views[train].place
        exit = rail.best_exit(place, trains[train].target)
        if exit is None and rail.distances(trains[train].target)[place] == 0:
            exit = rail.exits(place)[0]  # It starts on its target.
        return exit.action if exit else STOP

    return lambda: episode.complete([asked and choose(train) for train, asked in enumerate(episode.deciding)])


def deadlock_avoidance(episode: Episode, _: np.random.Generator) -> Driver:
    """Return a driver that runs flatland-baselines' `DeadLockAvoidancePolicy` with its defaults."""
    from flatland_baselines.deadlock_avoidance_heuristic.policy import deadlock_avoidance_policy as baseline

    baseline.DeadLockAvoidancePolicy._is_switch_cell.cache_clear()  # It would keep old episodes alive.
    policy, handles = baseline.DeadLockAvoidancePolicy(seed=0), episode.env.get_agent_handles()

    def drive() -> Mapping[int, int]:
        try:
            return policy.act_many(handles, [episode.env] * len(handles))
        except (AssertionError, IndexError):
            raise DrivingError(
                "flatland-baselines' deadlock avoidance finds no route for one of the trains, or loses it"
            ) from None

    return drive


DRIVERS = {"random": random, "shortest-path": shortest_path, "deadlock-avoidance": deadlock_avoidance}
