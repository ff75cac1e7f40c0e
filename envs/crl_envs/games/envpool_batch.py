"""envpool's games as batches behind the bridge."""

import json
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from crl_envs.extras import install_hint
from crl_envs.games.spaces import FrameReader, Status
from crl_envs.host.simulator import HostError, Outputs
from crl_envs.host.workers import most_workers

_QT_HINT = "Procgen needs Qt 5. On Debian or Ubuntu, install it with: sudo apt-get install libqt5gui5"


@contextmanager
def using_envpool() -> Iterator[Any]:
    """The module. It imports a game's own library only when that is first used, so that can fail inside."""
    try:
        with warnings.catch_warnings(action="ignore"):  # About the precision of its spaces' bounds.
            import envpool

            yield envpool
    except ImportError as error:
        if "qt" in str(error).lower():
            raise HostError(_QT_HINT) from None
        raise HostError(f"this environment needs envpool ({error}). {install_hint('pixels')}") from None


@dataclass(frozen=True)
class EnvpoolSetup:
    """A `BatchSetup`.

    Attributes:
        arguments: envpool's options, as JSON.
        actions: envpool's number for each of our actions.
        presses: envpool's actions that start every game. They count for nothing.
        evaluation: Evaluation has the odd seeds, and training the even ones.
        repeat: A step plays its action this many times, or until the game ends. `time_limit` counts each.
    """

    game: str
    arguments: str
    actions: tuple[int, ...]
    time_limit: int
    evaluation: bool
    presses: tuple[int, ...] = ()
    repeat: int = 1

    def envpool_seed(self, seed: Sequence[int]) -> int:
        return seed[0] // 2 * 2 + self.evaluation

    def make(self, seeds: Sequence[int]) -> Any:
        """One game for each seed. Given a single seed, envpool would give game i that seed + i."""
        threads, arguments = min(len(seeds), most_workers()), json.loads(self.arguments)
        with using_envpool() as envpool:
            return envpool.make_gymnasium(
                self.game, num_envs=len(seeds), num_threads=threads, seed=list(seeds), **arguments
            )

    def start_batch(self, seeds: Sequence[Sequence[int]]) -> tuple["EnvpoolBatch", list[Outputs]]:
        with using_envpool():
            batch = EnvpoolBatch(self, self.make(list(map(self.envpool_seed, seeds))))
        return batch, [batch.reader.outputs(first=first) for first in batch.reset(np.arange(len(seeds)))]


class EnvpoolBatch:
    """An ended game is reset at once. envpool would spend the next step on that, and drop its action."""

    def __init__(self, setup: EnvpoolSetup, pool: Any) -> None:
        self.reader = FrameReader(pool.observation_space)
        self._setup, self._pool, self._actions = setup, pool, np.array(setup.actions)
        self._times, self._lives = np.zeros((2, len(pool)), int)

    def reset(self, rows: np.ndarray) -> list[Any]:
        observations, info = self._pool.reset(rows.astype(np.int32))
        for press in self._setup.presses:
            observations, *_, info = self._pool.step(np.full(len(rows), press), rows)
        self._times[rows], self._lives[rows] = 0, info.get("lives", 0)
        return _rows(observations)

    def step(
        self, games: Sequence[int], actions: Sequence[Sequence[int]], restarts: Sequence[bool]
    ) -> list[Outputs]:
        rows, chosen = np.array(games), self._actions[np.ravel(actions)]
        observations: dict[int, Any] = {}
        totals, going = np.zeros((len(rows), len(Status._fields))), np.arange(len(rows))
        for _ in range(self._setup.repeat):
            seen, status = self._play(rows[going], chosen[going])
            observations.update(zip(rows[going].tolist(), _rows(seen), strict=True))
            totals[going] += np.column_stack(status)
            going = going[~(status.terminated | status.truncated)]
            if not len(going):
                break
        over = np.setdiff1d(rows[np.array(restarts)], rows[going])
        firsts = dict(zip(over.tolist(), self.reset(over), strict=True)) if len(over) else {}
        return [
            self.reader.outputs(observations[game], firsts.get(game), Status(*total))
            for game, total in zip(games, totals.tolist(), strict=True)
        ]

    def _play(self, rows: np.ndarray, actions: np.ndarray) -> tuple[Any, Status]:
        observations, rewards, terminated, truncated, info = self._pool.step(actions, rows)
        self._times[rows] += 1
        truncated = truncated | (self._times[rows] >= self._setup.time_limit)
        life_lost = info.get("lives", 0) < self._lives[rows]
        self._lives[rows] = info.get("lives", 0)
        return observations, Status(rewards, terminated, truncated, life_lost)


def _rows(observations: Any) -> list[Any]:
    if isinstance(observations, np.ndarray):
        return list(observations)
    leaves, structure = jax.tree.flatten(observations)
    return [jax.tree.unflatten(structure, row) for row in zip(*leaves, strict=True)]
