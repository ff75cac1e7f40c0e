"""envpool's games as batches behind the bridge."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import numpy as np

from crl_envs.extras import install_hint
from crl_envs.games.action_masks import illegal_actions, masks_in
from crl_envs.games.arguments import thawed
from crl_envs.games.spaces import FrameReader, Status, action_bounds, as_action
from crl_envs.host.simulator import HostError, Outputs
from crl_envs.host.workers import most_workers

_QT_HINT = "Procgen needs Qt 5. On Debian or Ubuntu, install it with: sudo apt-get install libqt5gui5"


@contextmanager
def using_envpool() -> Iterator[Any]:
    """Import envpool, and turn any import error in the block into a `HostError` that names the fix.

    envpool imports a game's own library only when the game is first used, so that can fail late.
    """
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
    """A `BatchSetup` that describes how to start a batch of one envpool game.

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
    action_masks: bool = False
    merge_stacks: bool = True

    def envpool_seed(self, seed: Sequence[int]) -> int:
        """Return the seed for one game, which is odd in evaluation and even in training."""
        return seed[0] // 2 * 2 + self.evaluation

    def make(self, seeds: Sequence[int]) -> Any:
        """Make a pool with a game for each seed. Given only one seed, envpool would count upwards from it."""
        threads, arguments = min(len(seeds), most_workers()), thawed(self.arguments)
        with using_envpool() as envpool:
            return envpool.make_gymnasium(
                self.game, num_envs=len(seeds), num_threads=threads, seed=list(seeds), **arguments
            )

    def start_batch(self, seeds: Sequence[Sequence[int]]) -> tuple["EnvpoolBatch", list[Outputs]]:
        """Start one game for each seed, and return the batch with each game's first frame."""
        with using_envpool():
            batch = EnvpoolBatch(self, self.make(list(map(self.envpool_seed, seeds))))
        return batch, [
            batch.reader.outputs(first=x.frame, first_illegal=x.illegal)
            for x in batch.reset(np.arange(len(seeds)))
        ]


class MaskedFrame(NamedTuple):
    """One game's frame, and the actions that are illegal there if the game has masks."""

    frame: np.ndarray | None = None
    illegal: np.ndarray | None = None


class EnvpoolBatch:
    """A `Batch` of envpool games. An ended game is reset at once, since envpool would spend a step on it."""

    def __init__(self, setup: EnvpoolSetup, pool: Any) -> None:
        self.reader = FrameReader(pool.observation_space, setup.merge_stacks)
        self._setup, self._pool, self._actions = setup, pool, np.array(setup.actions)
        self._box = pool.action_space if action_bounds(pool.action_space) else None
        self._times, self._lives = np.zeros((2, len(pool)), int)

    def reset(self, rows: np.ndarray) -> list[MaskedFrame]:
        """Start new episodes in the games numbered `rows`, and return what each shows first."""
        observations, info = self._pool.reset(rows.astype(np.int32))
        for press in self._setup.presses:
            observations, *_, info = self._pool.step(np.full(len(rows), press), rows)
        self._times[rows], self._lives[rows] = 0, info.get("lives", 0)
        return self._read(observations, info, np.zeros(len(rows), bool))

    def close(self) -> None:
        """End the games and their threads."""
        self._pool.close()

    def step(
        self, games: Sequence[int], actions: Sequence[Sequence[int]], restarts: Sequence[bool]
    ) -> list[Outputs]:
        """Play one action in each of `games`, and reset those that end if their `restarts` entry is true."""
        rows = np.array(games)
        chosen = as_action(self._box, actions) if self._box else self._actions[np.ravel(actions)]
        reached: dict[int, MaskedFrame] = {}
        totals, going = np.zeros((len(rows), len(Status._fields))), np.arange(len(rows))
        for _ in range(self._setup.repeat):
            seen, status = self._play(rows[going], chosen[going])
            reached.update(zip(rows[going].tolist(), seen, strict=True))
            totals[going] += np.column_stack(status)
            going = going[~(status.terminated | status.truncated)]
            if not len(going):
                break
        over = np.setdiff1d(rows[np.array(restarts)], rows[going])
        firsts = dict(zip(over.tolist(), self.reset(over), strict=True)) if len(over) else {}
        pairs = [(reached[game], firsts.get(game, MaskedFrame())) for game in games]
        return [
            self.reader.outputs(last.frame, first.frame, Status(*total), last.illegal, first.illegal)
            for (last, first), total in zip(pairs, totals.tolist(), strict=True)
        ]

    def _play(self, rows: np.ndarray, actions: np.ndarray) -> tuple[list[MaskedFrame], Status]:
        observations, rewards, terminated, truncated, info = self._pool.step(actions, rows)
        self._times[rows] += 1
        truncated = truncated | (self._times[rows] >= self._setup.time_limit)
        life_lost = info.get("lives", 0) < self._lives[rows]
        self._lives[rows] = info.get("lives", 0)
        status = Status(rewards, terminated, truncated, life_lost)
        return self._read(observations, info, terminated | truncated), status

    def _read(self, observations: Any, info: Any, ended: np.ndarray) -> list[MaskedFrame]:
        frames = map(self.reader, _rows(observations))
        if not self._setup.action_masks:
            return list(map(MaskedFrame, frames))
        masks = zip(*masks_in(observations, info), strict=True)
        return [
            MaskedFrame(frame, illegal_actions(own, len(self._actions), over))
            for frame, own, over in zip(frames, masks, ended, strict=True)
        ]


def _rows(observations: Any) -> list[Any]:
    if isinstance(observations, np.ndarray):
        return list(observations)
    leaves, structure = jax.tree.flatten(observations)
    return [jax.tree.unflatten(structure, row) for row in zip(*leaves, strict=True)]
