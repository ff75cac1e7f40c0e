"""Quadratic penalties that hold weights near their values after earlier tasks."""

from typing import Any

import jax
import jax.numpy as jnp
from flax import struct
from jax import Array


class Anchors(struct.PyTreeNode):
    """The sum over past tasks j of F_j · (θ − θ_j)², in memory that does not grow with their number.

    A sum of parabolas is one parabola, `importance · (θ − centre)² + floor`, so nothing is approximated.
    """

    importance: Any
    centre: Any
    floor: Array

    @classmethod
    def empty(cls, params: Any) -> "Anchors":
        """Return the sum over no tasks, for parameters of these shapes."""
        zeros = jax.tree.map(jnp.zeros_like, params)
        return cls(zeros, zeros, jnp.zeros(()))

    def add(self, params: Any, importance: Any) -> "Anchors":
        """Add a task that ended at `params`."""
        total = jax.tree.map(jnp.add, self.importance, importance)
        share = jax.tree.map(lambda new, both: new / jnp.where(both > 0, both, 1.0), importance, total)
        centre = jax.tree.map(lambda old, new, s: old + s * (new - old), self.centre, params, share)
        tension = jax.tree.map(jnp.multiply, self.importance, share)
        return Anchors(total, centre, self.floor + _weighted_distance(tension, params, self.centre))

    def penalty(self, params: Any) -> Array:
        """Return half the sum. Multiplied by λ, it is the EWC term of AACL's Eq. 6."""
        return 0.5 * (_weighted_distance(self.importance, params, self.centre) + self.floor)


def _weighted_distance(weights: Any, left: Any, right: Any) -> Array:
    terms = jax.tree.map(lambda w, a, b: jnp.sum(w * jnp.square(a - b)), weights, left, right)
    return sum(jax.tree.leaves(terms), jnp.zeros(()))
