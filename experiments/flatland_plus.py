"""Score trained agents and the reference policies in real flatland-rl, on episodes that nothing else uses."""

import argparse
import hashlib
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
import pandas as pd

import crl_lab
from crl_envs.flatland.host.episode import Episode
from crl_envs.flatland.host.references import DRIVERS
from crl_envs.flatland.maps.splits import split_of
from crl_envs.flatland.options import MapOptions
from crl_envs.flatland.rail import FORWARD, LEFT, RIGHT
from crl_envs.flatland.scenario import Scenario
from crl_lab.config.curricula import SMALL_SPARSE
from crl_lab.parallel import parallel_map
from crl_lab.rail_policy import shared_policy
from crl_lab.report.statistics import format_estimate

MAPS = {
    "corridor": {"kind": "corridor"},
    "30x30": SMALL_SPARSE,
    "64x64": {"kind": "sparse"},
    "50-trains": {"kind": "sparse", "trains": 50},
    # Training has none of these speeds, and at most half this rate.
    "other-traffic": SMALL_SPARSE
    | {"speeds": [0.9, 0.7, 0.45, 0.15], "malfunction_rate": 1 / 100, "malfunction_duration": [20, 60]},
}
# With either of the other two actions, no train ever leaves.
CONSTANTS = {"always-left": LEFT, "always-forward": FORWARD, "always-right": RIGHT}
COLUMNS = ["player", "map", "episode", "completion", "normalised_reward"]
# Training draws from stream 0, and validation from stream 1.
_TEST_STREAM = 2


class Player(NamedTuple):
    """`name` is a reference policy's, or a digest of an agent's weights, so that no rows can be another's."""

    name: str
    path: str | None = None
    seed: int | None = None


def agents_of(path: str) -> Iterator[Player]:
    run = crl_lab.load_run(path)
    for seed in run.config.seed_list:
        weights = b"".join(np.asarray(leaf).tobytes() for leaf in jax.tree.leaves(run.policy(seed)))
        yield Player(f"seed{seed}-{hashlib.sha256(weights).hexdigest()[:8]}", path, seed)


def unseen_scenario(name: str, number: int) -> Scenario:
    """Each has a map of its own, and is of the quarter that training never draws."""
    family, rng = MapOptions.model_validate(MAPS[name]).build(), np.random.default_rng([_TEST_STREAM, number])
    network = family.draw_map(rng)
    while split_of(scenario := family.draw_on(network, rng)) != "evaluation":
        pass
    return scenario


def driver(player: Player, episode: Episode, number: int) -> Callable[[], Mapping[int, Any]]:
    if player.name in CONSTANTS:
        return lambda: episode.complete([CONSTANTS[player.name]] * len(episode.views))
    if player.path is None:
        return DRIVERS[player.name](episode, np.random.default_rng([_TEST_STREAM, number, 1]))
    handles = episode.env.get_agent_handles()
    return partial(shared_policy(player.path, player.seed).act_many, handles, [episode.env] * len(handles))


def play(name: str, number: int, players: list[Player]) -> pd.DataFrame:
    """Every player meets the same trains and the same breakdowns."""
    scenario, rows = unseen_scenario(name, number), []
    for player in players:
        episode = Episode(scenario, np.random.default_rng([_TEST_STREAM, number, 2]))
        drive = driver(player, episode, number)
        while not episode.over:
            episode.step(drive())
        rows.append({"player": player.name, "map": name, "episode": number} | episode.measures())
    return pd.DataFrame(rows)[COLUMNS]


def play_missing(players: list[Player], maps: list[str], episodes: int, out: Path) -> None:
    if not out.exists():
        pd.DataFrame(columns=COLUMNS).to_csv(out, index=False)
    done = set(pd.read_csv(out)[COLUMNS[:3]].itertuples(index=False, name=None))
    jobs = [
        (name, number, missing)
        for name in maps
        for number in range(episodes)
        if (missing := [player for player in players if (player.name, name, number) not in done])
    ]
    with parallel_map() as apply:
        for rows in apply(play, *zip(*jobs, strict=True)) if jobs else ():
            rows.to_csv(out, mode="a", header=False, index=False, float_format="%.4f")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="*", help="run directories or exports: the seeds of one agent")
    parser.add_argument("--episodes", type=int, default=200, help="per map")
    parser.add_argument("--maps", nargs="+", choices=MAPS, default=list(MAPS))
    parser.add_argument("--out", type=Path, default=Path("flatland-plus.csv"), help="resumed if it exists")
    arguments = parser.parse_args()
    agents = list({player.name: player for run in arguments.runs for player in agents_of(run)}.values())
    players = [*map(Player, [*DRIVERS, *CONSTANTS]), *agents]
    play_missing(players, arguments.maps, arguments.episodes, arguments.out)

    rows = pd.read_csv(arguments.out)
    completion = rows[rows.episode < arguments.episodes].groupby(["player", "map"]).completion
    names = [player.name for player in players]
    table = completion.agg(lambda x: format_estimate(x.to_numpy())).unstack().loc[names, arguments.maps]
    print(f"Completion ± the 95% interval over episodes\n{table.to_string()}")
    if len(agents) > 1:
        means = completion.mean().unstack().loc[names[-len(agents) :], arguments.maps]
        print(f"\nOver seeds\n{means.apply(lambda x: format_estimate(x.to_numpy())).to_string()}")


if __name__ == "__main__":
    main()
