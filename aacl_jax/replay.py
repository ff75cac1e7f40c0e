"""Buffers of whole unrolls."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from flax import struct
from jax import Array

from aacl_jax.options import ImpalaOptions
from crl_jax.task import Task


def rows_for(steps: int, options: ImpalaOptions, tasks: Sequence[Task]) -> int:
    """Room for `steps`, but at least for one batch, and for no more than `tasks` can fill."""
    batches = sum(
        -(-stage.steps // (options.batch_size * options.unroll_length))
        for task in tasks
        for stage in task.training_stages
    )
    return max(options.batch_size, min(-(-steps // options.unroll_length), batches * options.batch_size))


class Buffer(struct.PyTreeNode):
    """`offered` counts all the rows that it was ever given."""

    rows: Any
    offered: Array

    @classmethod
    def empty(cls, row: Any, capacity: int) -> "Buffer":
        return cls(jax.tree.map(lambda x: jnp.zeros((capacity, *x.shape), x.dtype), row), jnp.int32(0))

    @property
    def capacity(self) -> int:
        return len(jax.tree.leaves(self.rows)[0])

    def cleared(self) -> "Buffer":
        return self.replace(offered=jnp.zeros_like(self.offered))

    def keep_newest(self, rows: Any) -> "Buffer":
        return self._write(self._numbers(rows) % self.capacity, rows)

    def keep_at_random(self, key: Array, rows: Any) -> "Buffer":
        """Reservoir sampling: every row so far is equally likely to be held."""
        numbers = self._numbers(rows)
        slots = jnp.where(
            numbers < self.capacity, numbers, jax.random.randint(key, numbers.shape, 0, numbers + 1)
        )
        # Only the last row for a slot is written, or each array might take another's.
        order = jnp.argsort(slots, stable=True)
        overwritten = jnp.zeros(len(slots), bool).at[order[:-1]].set(jnp.diff(slots[order]) == 0)
        return self._write(jnp.where(overwritten, self.capacity, slots), rows)

    def sample(self, key: Array, count: int) -> Any:
        slots = jax.random.randint(key, (count,), 0, jnp.minimum(self.offered, self.capacity))
        return jax.tree.map(lambda x: x[slots], self.rows)

    def _numbers(self, rows: Any) -> Array:
        return self.offered + jnp.arange(len(jax.tree.leaves(rows)[0]))

    def _write(self, slots: Array, rows: Any) -> "Buffer":
        held = jax.tree.map(lambda old, new: old.at[slots].set(new, mode="drop"), self.rows, rows)
        return Buffer(held, self.offered + len(slots))
