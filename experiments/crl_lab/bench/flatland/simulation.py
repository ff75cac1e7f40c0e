"""The compiled simulator beside stock flatland-rl, on the same scenarios and with random decisions."""

import time
import tracemalloc
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import jax
import numpy as np
from jax import Array

from crl_envs.flatland.native import FlatlandParams, make_pool
from crl_envs.flatland.rail import ACTIONS, Rail
from crl_envs.flatland.scenario import Scenario
from crl_lab.bench import machine

_STEPS_PER_CALL = 50


@dataclass(frozen=True)
class Cost:
    """The time that `steps` environment steps took. `core_seconds` adds up the time of all threads."""

    steps: int = 0
    seconds: float = 0.0
    core_seconds: float = 0.0

    def __add__(self, other: "Cost") -> "Cost":
        return Cost(
            self.steps + other.steps, self.seconds + other.seconds, self.core_seconds + other.core_seconds
        )

    @property
    def rate(self) -> float:
        """The steps per second."""
        return self.steps / self.seconds

    @property
    def core_rate(self) -> float:
        """The steps per second of one core's time."""
        return self.steps / self.core_seconds


@partial(jax.jit, static_argnums=0)
def _run(env: Any, state: Any, timestep: Any, key: Array, params: FlatlandParams) -> tuple[Any, Any, Array]:
    def step(carry: tuple[Any, Any], keys: Array) -> tuple[tuple[Any, Any], None]:
        state, timestep = jax.vmap(env.step, (0, 0, None, None))(keys, carry[0], None, params)
        # Carried, so that the compiler cannot leave it out.
        return (state, timestep.replace(final_observation=None)), None

    key, own = jax.random.split(key)
    keys = jax.random.split(own, (_STEPS_PER_CALL, len(state.scenario)))
    return *jax.lax.scan(step, (state, timestep), keys)[0], key


class CompiledLoop:
    """A scan over `count` environments, which makes every train's observation at every step."""

    def __init__(self, env: Any, params: FlatlandParams, count: int) -> None:
        env, key = replace(env, driver="random"), jax.random.PRNGKey(0)
        state, first = jax.vmap(env.reset, (0, None))(jax.random.split(key, count), params)
        self._params, self._count = params, count
        self._carry = state, first.replace(final_observation=None), key
        self._run = _run.lower(env, *self._carry, params).compile()
        self.time(0)

    @property
    def bytes_per_environment(self) -> float:
        """The compiled loop's working space and results, for each environment."""
        memory: Any = self._run.memory_analysis()
        return (memory.temp_size_in_bytes + memory.output_size_in_bytes) / self._count

    def time(self, seconds: float) -> Cost:
        """Run the loop at least once and for at least `seconds`, and return what that cost."""
        total = Cost()
        while not total.steps or total.seconds < seconds:
            before = time.process_time()
            spent = machine.seconds_of(self._advance)
            total += Cost(_STEPS_PER_CALL * self._count, spent, time.process_time() - before)
        return total

    def _advance(self) -> Any:
        self._carry = self._run(*self._carry, self._params)
        return self._carry


def table_bytes(scenario: Scenario) -> int:
    """Return the size of the tables of a pool that has only this scenario, without their padding."""
    tables = [np.asarray(table) for table in make_pool([scenario]).track]
    return sum(np.trim_zeros(table.ravel(), "b").nbytes for table in tables)


def stock_episode(scenario: Scenario, every: int) -> Cost:
    """Time a whole episode of `RailEnv.step` and `TreeObsForRailEnv`, without its reset.

    The tree is made at one step in `every`, and its time stands for them all.
    """
    episode, observer = _start(scenario)
    rng, handles, total = np.random.default_rng(0), episode.env.get_agent_handles(), Cost()
    observer.get_many(handles)  # Fills its caches.
    while not episode.over:
        actions = episode.complete(rng.integers(len(ACTIONS), size=len(handles)).tolist())
        began = time.perf_counter()
        result = episode.env.step(actions)
        stepped = time.perf_counter()
        if total.steps % every == 0:
            observer.get_many(handles)
            tree = time.perf_counter() - stepped
        episode.follow(result)
        total += Cost(1, stepped - began + tree, stepped - began + tree)
    return total


def stock_bytes(scenario: Scenario) -> int:
    """Return the memory that one flatland-rl environment holds once it has made its first trees."""
    _start(scenario)  # Imports.
    tracemalloc.start()
    try:
        rail = Rail(scenario.rail.grid)
        episode, observer = _start(replace(scenario, rail=rail))
        observer.get_many(episode.env.get_agent_handles())
        rail.trim_distances(0)  # Those are ours, and Flatland has its own copy.
        return tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()


def _start(scenario: Scenario) -> tuple[Any, Any]:
    from crl_envs.flatland.host.episode import Episode
    from crl_lab.bench.flatland_parity.stock_tree import stock_observer

    episode = Episode(scenario, np.random.default_rng(0))
    return episode, stock_observer(episode.env)


def side_by_side(
    scenarios: Sequence[Scenario], loops: Sequence[CompiledLoop], seconds: float, every: int | None
) -> list[Cost]:
    """Return each loop's cost, and with `every` flatland-rl's. They take turns, so noise hits all alike."""
    totals = [Cost()] * (len(loops) + bool(every))
    for scenario in scenarios:
        costs = [loop.time(seconds / len(scenarios)) for loop in loops]
        costs += [stock_episode(scenario, every)] if every else []
        totals = [total + cost for total, cost in zip(totals, costs, strict=True)]
    return totals
