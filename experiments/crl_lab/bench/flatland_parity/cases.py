"""The episodes on which the two simulators are compared."""

from collections import Counter
from dataclasses import replace
from math import inf
from pathlib import Path
from typing import NamedTuple

import env_data
import numpy as np

from crl_envs.flatland.files.loading import load_scenario
from crl_envs.flatland.files.plain_data import ScenarioFileError
from crl_envs.flatland.options import MapOptions
from crl_envs.flatland.scenario import Malfunctions, ScenarioSource, UnsupportedScenarioError, check_supported
from crl_lab.bench.flatland_parity.comparison import POLICIES, compare_episode
from crl_lab.bench.flatland_parity.maps import SPEEDS, Circuit, Jumble


def _family(kind: str, **options: object) -> ScenarioSource:
    return MapOptions.model_validate({"kind": kind, **options}).build()


FAMILIES = {
    kind: _family(kind) for kind in ("pathfinding", "malfunction", "deadlock", "corridor", "sparse")
} | {
    "small sparse": _family("sparse", width=28, height=32, trains=7, speeds=SPEEDS),
    "crowded pathfinding": _family("pathfinding", size=5, trains=14, speeds=SPEEDS),
    "circuit": Circuit(),
    "jumble": Jumble(),
    "broken jumble": Jumble(gaps=5),
}
# These have short episodes, and the most rare cases.
_REPEATS = {"pathfinding": 4, "crowded pathfinding": 4, "circuit": 2, "jumble": 10, "broken jumble": 4}
_INJECTED = Malfunctions(0.02, 0, 6)


class Case(NamedTuple):
    """One episode to compare. With an odd `seed`, frequent short breakdowns replace the scenario's own."""

    name: str
    source: ScenarioSource
    policy: str
    seed: int


def shipped_scenarios() -> tuple[dict[str, ScenarioSource], dict[str, str]]:
    """Return those of flatland-rl's sample files that load, and the reason for each that is refused."""
    root = Path(env_data.__path__[0])
    loaded: dict[str, ScenarioSource] = {}
    refused = {}
    for path in sorted([*root.rglob("*.pkl"), *root.rglob("*.mpk")]):
        name = path.relative_to(root).as_posix()
        try:
            check_supported(scenario := load_scenario(path))
            loaded[name] = scenario
        except (ScenarioFileError, UnsupportedScenarioError) as error:
            refused[name] = str(error).removeprefix(f"{path} ")
    return loaded, refused


def round_of(number: int, files: dict[str, ScenarioSource]) -> list[Case]:
    """Return the cases of one round: every family of maps and each of `files`, under every policy."""
    sources = [
        (name, source) for name, source in (FAMILIES | files).items() for _ in range(_REPEATS.get(name, 1))
    ]
    return [
        Case(name, source, policy, 10_001 * number + 101 * row + column)
        for row, (name, source) in enumerate(sources)
        for column, policy in enumerate(POLICIES)
        if (name, policy) != ("broken jumble", "deadlock-avoidance")  # Its search fails on broken track.
    ]


def play(most_train_steps: int, case: Case) -> Counter[str]:
    """Return the counts of `compare_episode` for one case. A longer episode gets an earlier time limit."""
    scenario = case.source.draw(np.random.default_rng([case.seed, 2]))
    rail, trains = scenario.rail, scenario.trains
    if case.policy == "deadlock-avoidance":  # flatland-baselines fails on a train without a trip to make.
        trains = tuple(
            t for t in trains if 0 < rail.distances(t.target)[rail.place(t.start, t.heading)] < inf
        )
    if not trains:
        return Counter()
    limit = max(1, min(scenario.time_limit, most_train_steps // len(trains)))
    malfunctions = _INJECTED if case.seed % 2 else scenario.malfunctions
    scenario = replace(scenario, trains=trains, time_limit=limit, malfunctions=malfunctions)
    return compare_episode(scenario, case.policy, case.seed) + Counter(episodes=1)
