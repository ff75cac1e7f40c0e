"""Ways to step the same Flatland episodes with the same random actions, without learning."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from crl_envs import FlatlandOptions
from crl_envs.flatland.rail import ACTIONS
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
        """Return random actions by step, environment and train."""
        return self._rng.integers(len(ACTIONS), size=(steps, *self._shape), dtype=np.int32)

    def bridge(self, actions: np.ndarray) -> None:
        """Play `actions` through the bridge, in a compiled loop."""
        (self._tickets, self._observation), rewards = self._scan((self._tickets, self._observation), actions)
        self.totals["bridge"] += float(rewards.sum())

    def plain(self, actions: np.ndarray) -> None:
        """Play `actions` in a Python loop. Unlike the bridge, it does not normalise the trees."""
        for row in actions.tolist():
            for simulator, action in zip(self._simulators, row, strict=True):
                self.totals["plain"] += float(simulator.step(action, True)[1][:, 0].sum())


def visit_maps(options: FlatlandOptions, batch: int, steps: int) -> Any:
    """Return a function of a seed, which starts `batch` maps behind the bridge and plays `steps` of each."""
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
