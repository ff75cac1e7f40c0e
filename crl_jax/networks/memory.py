"""The recurrent layer between a torso and a head."""

from dataclasses import dataclass
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array


@dataclass(frozen=True)
class Gru:
    """A gated recurrent unit (Cho et al., 2014) with `size` units."""

    size: int

    def init(self, key: Array, features: Array) -> Any:
        """Draw the weights for a batch of features of this shape."""
        return nn.GRUCell(self.size).init(key, jnp.zeros((len(features), self.size)), features)["params"]

    def step(self, params: Any, hidden: Array, features: Array) -> Array:
        """Return the next state, which is also the layer's output."""
        return jnp.asarray(nn.GRUCell(self.size).apply({"params": params}, hidden, features)[0])

    def unroll(self, params: Any, recorded: Array, features: Array, cut: Array) -> Array:
        """Run along rows of decisions, so that gradients flow back through time.

        Each row begins from the state that the actor `recorded`, and takes that up again after every `cut`.
        All arguments but `params` start with the axes (row, time).
        """

        def step(hidden: Array, now: tuple[Array, Array, Array]) -> tuple[Array, Array]:
            recorded, features, restarts = now
            return (self.step(params, jnp.where(restarts[:, None], recorded, hidden), features),) * 2

        series = recorded, features, jnp.roll(cut, 1, axis=1).at[:, 0].set(True)
        states = jax.lax.scan(step, recorded[:, 0], jax.tree.map(lambda x: x.swapaxes(0, 1), series))[1]
        return states.swapaxes(0, 1)
