"""Score trained agents and the reference policies in real flatland-rl, on episodes that nothing else uses."""

import argparse
from collections.abc import Callable, Mapping
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import crl_lab
from crl_envs.flatland.episode import Episode
from crl_envs.flatland.options import MapOptions
from crl_envs.flatland.references import DRIVERS
from crl_envs.flatland.scenario import Scenario
from crl_envs.flatland.splits import split_of
from crl_lab.curricula import SMALL_SPARSE
from crl_lab.parallel import parallel_map
from crl_lab.rail_policy import RailPolicy
from crl_lab.report.statistics import format_estimate

MAPS = {
    "corridor": {"kind": "corridor"},
    "30x30, 7 trains": SMALL_SPARSE,
    "64x64, 14 trains": {"kind": "sparse"},
    "64x64, 50 trains": {"kind": "sparse", "trains": 50},
}
# Training draws from stream 0, and validation from stream 1.
_TEST_STREAM = 2
_agent = cache(RailPolicy)


def test_scenario(name: str, number: int) -> Scenario:
    """Each has a map of its own, and is of the quarter that training never draws."""
    family, rng = MapOptions.model_validate(MAPS[name]).build(), np.random.default_rng([_TEST_STREAM, number])
    network = family.draw_map(rng)
    while split_of(scenario := family.draw_on(network, rng)) != "evaluation":
        pass
    return scenario


def driver(policy: str, seed: int | None, episode: Episode, number: int) -> Callable[[], Mapping[int, Any]]:
    if seed is None:
        return DRIVERS[policy](episode, np.random.default_rng([_TEST_STREAM, number, 1]))
    handles = episode.env.get_agent_handles()
    return partial(_agent(policy, seed).act_many, handles, [episode.env] * len(handles))


def play(policies: list[tuple[str, int | None]], name: str, number: int) -> list[dict[str, Any]]:
    """Every policy meets the same trains and the same breakdowns."""
    scenario, rows = test_scenario(name, number), []
    for policy, seed in policies:
        episode = Episode(scenario, np.random.default_rng([_TEST_STREAM, number, 2]))
        drive = driver(policy, seed, episode, number)
        while not episode.over:
            episode.step(drive())
        rows.append(
            {"map": name, "episode": number, "policy": Path(policy).name, "seed": seed} | episode.measures()
        )
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="+", help="run directories or exports")
    parser.add_argument("--episodes", type=int, default=200, help="per map")
    parser.add_argument("--maps", nargs="+", choices=MAPS, default=list(MAPS))
    parser.add_argument("--out", type=Path, default=Path("flatland-plus.csv"), help="resumed if it exists")
    arguments = parser.parse_args()
    policies: list[tuple[str, int | None]] = [(name, None) for name in DRIVERS]
    policies += [(run, seed) for run in arguments.runs for seed in crl_lab.load_run(run).config.seed_list]
    found = pd.read_csv(arguments.out) if arguments.out.exists() else pd.DataFrame(columns=["map", "episode"])
    with parallel_map(True) as apply:
        for name in arguments.maps:
            missing = sorted(set(range(arguments.episodes)) - set(found.episode[found["map"] == name]))
            for rows in apply(partial(play, policies, name), missing):
                pd.DataFrame(rows).to_csv(
                    arguments.out, mode="a", header=not arguments.out.exists(), index=False
                )
    means = (
        pd.read_csv(arguments.out)
        .groupby(["policy", "map", "seed"], dropna=False, sort=False)
        .completion.mean()
    )
    print(
        means.groupby(["policy", "map"], sort=False)
        .agg(lambda x: format_estimate(x.to_numpy()))
        .unstack()
        .to_string()
    )


if __name__ == "__main__":
    main()
