"""The reference policies on the corridor, beside the ranges that it was drawn to meet."""

import argparse

import numpy as np

from crl_envs import FlatlandOptions
from crl_envs.flatland.host.episode import Episode
from crl_envs.flatland.host.references import DRIVERS

RANGES = {"random": (0.0, 0.10), "shortest-path": (0.25, 0.40), "deadlock-avoidance": (0.65, 0.85)}


def completion(policy: str, seed: int) -> float:
    layout, breakdowns, driving = map(np.random.default_rng, np.random.SeedSequence(seed).spawn(3))
    corridor = FlatlandOptions.model_validate({"map": "corridor"}).map.build()
    episode = Episode(corridor.draw(layout), breakdowns)
    drive = DRIVERS[policy](episode, driving)
    while not episode.over:
        episode.step(drive())
    return episode.measures()["completion"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--episodes", type=int, default=300)
    episodes = parser.parse_args().episodes
    if episodes < 2:
        parser.error("--episodes should be at least 2, for a standard error")
    for policy, (low, high) in RANGES.items():
        values = np.array([completion(policy, 10**6 + episode) for episode in range(episodes)])
        error = values.std(ddof=1) / np.sqrt(episodes)
        verdict = "within" if low <= values.mean() <= high else "OUTSIDE"
        print(f"{policy:<19} {values.mean():.3f} ± {error:.3f}, {verdict} {low:.2f} to {high:.2f}")


if __name__ == "__main__":
    main()
