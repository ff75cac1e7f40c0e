"""Ways to step the same Flatland episodes with the same random actions, without learning."""

import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from crl_envs import FlatlandOptions
from crl_envs.flatland.rail import ACTIONS
from crl_envs.flatland.tree import DEPTH, HORIZON, TreeObserver
from crl_envs.host.bridge import registered, seed_of


class TwoLoops:
    """The bridge, and a plain loop over equal simulators. `totals` shows that both did the same work."""

    def __init__(self, options: FlatlandOptions, count: int) -> None:
        env, params = options.build()
        keys = jax.random.split(jax.random.PRNGKey(0), count)
        self._rng, self._shape = np.random.default_rng(0), (count, options.agents)
        self._simulators = [registered(params).start(seed_of(key).tolist())[0] for key in keys]
        self._tickets, first = jax.jit(jax.vmap(env.reset, (0, None)))(keys, params)
        self._observation = first.observation
        self.totals = {"bridge": 0.0, "plain": 0.0}

        def step(carry: tuple[Array, Array], action: Array) -> tuple[tuple[Array, Array], Array]:
            tickets, timestep = jax.vmap(env.step, (0, 0, 0, None))(keys, carry[0], action, params)
            return (tickets, timestep.observation), timestep.reward.sum()

        self._scan = jax.jit(lambda carry, actions: jax.lax.scan(step, carry, actions))

    def draw_actions(self, steps: int) -> np.ndarray:
        return self._rng.integers(len(ACTIONS), size=(steps, *self._shape), dtype=np.int32)

    def bridge(self, actions: np.ndarray) -> None:
        (self._tickets, self._observation), rewards = self._scan((self._tickets, self._observation), actions)
        self.totals["bridge"] += float(rewards.sum())

    def plain(self, actions: np.ndarray) -> None:
        """It is spared the normalisation of the trees, which the bridge's time includes."""
        for row in actions.tolist():
            for simulator, action in zip(self._simulators, row, strict=True):
                self.totals["plain"] += float(simulator.step(action, True)[1][:, 0].sum())


def simulator_seconds(options: FlatlandOptions, episodes: int) -> dict[str, float]:
    """Seconds per step in whole episodes, by part. `stock_tree` is Flatland's own, in place of `tree`."""
    from flatland.envs.observations import TreeObsForRailEnv
    from flatland.envs.predictions import ShortestPathPredictorForRailEnv

    from crl_envs.flatland.episode import Episode

    spent: Counter[str] = Counter()
    rng, source, steps, stock_steps = np.random.default_rng(0), options.map.build(), 0, 0

    @contextmanager
    def timing(part: str) -> Iterator[None]:
        start = time.perf_counter_ns()
        yield
        spent[part] += time.perf_counter_ns() - start

    for _ in range(episodes):
        with timing("new_map"):
            episode = Episode(source.draw(rng), rng)
        observer, stock = (
            TreeObserver(episode.scenario),
            TreeObsForRailEnv(DEPTH, ShortestPathPredictorForRailEnv(HORIZON)),
        )
        stock.reset(episode.env)
        while not episode.over:
            actions = rng.integers(len(ACTIONS), size=options.agents).tolist()
            with timing("flatland_step"):
                episode.step(episode.complete(actions))
            with timing("tree"):
                if deciding := np.flatnonzero(episode.deciding).tolist():
                    observer.update(episode.views)
                    for train in deciding:
                        observer.observe(train)
            if steps % 8 == 0:  # It takes far longer than the rest.
                with timing("stock_tree"):
                    stock.get_many(episode.env.get_agent_handles())
                stock_steps += 1
            steps += 1
    return {
        part: total / 1e9 / (stock_steps if part == "stock_tree" else steps) for part, total in spent.items()
    }


def visit_maps(options: FlatlandOptions, batch: int, steps: int) -> Any:
    """A function of a seed, which starts `batch` maps behind the bridge and plays `steps` steps of each."""
    env, params = options.build()
    forward = jnp.full(options.agents, ACTIONS.index("forward"))

    def visit(key: Array) -> Array:
        ticket = env.reset(key, params)[0]
        ticket = jax.lax.fori_loop(
            0, steps, lambda _, ticket: env.step(key, ticket, forward, params)[0], ticket
        )
        env.close(ticket)  # type: ignore[attr-defined]
        return ticket

    return jax.jit(lambda number: jax.vmap(visit)(jax.random.split(jax.random.PRNGKey(number), batch)))
