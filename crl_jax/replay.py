"""The one replay buffer, which lives on the device."""

from typing import Any

import jax
import jax.numpy as jnp
from flax import struct
from jax import Array

from crl_jax import random

NO_ROW = -1


class Replay(struct.PyTreeNode):
    """A fixed number of rows of any pytree, filled as a ring or as a reservoir.

    Attributes:
        rows: The stored rows, along a leading axis.
        added: How many rows it was ever given, which is also the number of the next one.
        gaps: For each row, how many rows later its successor came, or 0 if none has. Only a `linked` replay
            has them. A transition's successor is the same agent's next one in the same episode.
    """

    rows: Any
    added: Array
    gaps: Any = None

    @classmethod
    def empty(cls, row: Any, capacity: int, linked: bool = False) -> "Replay":
        """Make room for `capacity` rows with the shapes and types of `row`."""
        rows = jax.tree.map(lambda x: jnp.zeros((capacity, *x.shape), x.dtype), row)
        return cls(rows, jnp.int32(0), jnp.zeros(capacity, jnp.int32) if linked else None)

    @classmethod
    def holding(cls, rows: Any) -> "Replay":
        """Make a replay that is full with `rows`."""
        return cls(rows, jnp.int32(_count(rows)))

    @property
    def capacity(self) -> int:
        """The most rows that it can hold."""
        # A restored run's replay has a leading axis of seeds, as `added` then has.
        return jax.tree.leaves(self.rows)[0].shape[jnp.ndim(self.added)]

    @property
    def size(self) -> Array:
        """How many rows it holds."""
        return jnp.minimum(self.added, self.capacity)

    def cleared(self) -> "Replay":
        """Return an empty replay. Its zeros also take no room in a checkpoint."""
        return jax.tree.map(jnp.zeros_like, self)

    def add(self, rows: Any) -> "Replay":
        """Store `rows` in place of the oldest ones."""
        return self._write((self.added + jnp.arange(_count(rows))) % self.capacity, rows, _count(rows))

    def add_linked(self, rows: Any, wanted: Array, previous: Array) -> tuple["Replay", Array]:
        """Store the `wanted` rows in place of the oldest ones, and also return their numbers.

        Args:
            rows: The candidates, along a leading axis.
            wanted: Which of them to store.
            previous: For each, the number of the row whose successor it is, or `NO_ROW`.
        """
        capacity, numbers = self.capacity, self.added + jnp.cumsum(wanted) - 1
        places = jnp.where(wanted, numbers % capacity, capacity)
        filled = self._write(places, rows, wanted.sum())
        linked = wanted & (previous >= jnp.maximum(filled.added - capacity, 0))
        changed = self.gaps.at[jnp.concatenate([places, jnp.where(linked, previous % capacity, capacity)])]
        gaps = jnp.concatenate([jnp.zeros_like(numbers), numbers - previous])
        return filled.replace(gaps=changed.set(gaps, mode="drop")), numbers

    def add_to_reservoir(self, key: Array, rows: Any) -> "Replay":
        """Store `rows` by reservoir sampling, so that every row so far is equally likely to be held."""
        numbers = self.added + jnp.arange(_count(rows))
        drawn = random.randint(key, numbers.shape, 0, numbers + 1)
        places = jnp.where(numbers < self.capacity, numbers, drawn)
        # Only the last row for a place is written, or each array might take another's.
        order = jnp.argsort(places, stable=True)
        overwritten = jnp.zeros(len(places), bool).at[order[:-1]].set(jnp.diff(places[order]) == 0)
        return self._write(jnp.where(overwritten, self.capacity, places), rows, len(places))

    def add_block_to_reservoir(self, key: Array, source: "Replay", first: Array, count: int) -> "Replay":
        """Copy `count` consecutive rows of a linked replay by reservoir sampling, all of them or none.

        The links among them stay. Every block must be equally long, and the capacity a multiple of that.

        Args:
            key: A random key.
            source: The replay that holds the rows.
            first: The number of the first of them.
            count: The length of a block.
        """
        offsets, block = jnp.arange(count), self.added // count
        slot = jnp.where(self.added < self.capacity, block, random.randint(key, (), 0, block + 1))
        places, origins = slot * count + offsets, (first + offsets) % source.capacity
        gaps = jnp.where(offsets + source.gaps[origins] < count, source.gaps[origins], 0)
        filled = self._write(places, source.at(origins), count)
        return filled.replace(gaps=self.gaps.at[places].set(gaps, mode="drop"))

    def draw(self, key: Array, shape: tuple[int, ...]) -> Array:
        """Draw the places of stored rows uniformly, with replacement."""
        return random.randint(key, shape, 0, self.size)

    def at(self, places: Array) -> Any:
        """Return the rows at these places."""
        return jax.tree.map(lambda x: x.at[places].get(mode="promise_in_bounds"), self.rows)

    def sample(self, key: Array, count: int) -> Any:
        """Return `count` stored rows, drawn uniformly with replacement."""
        return self.at(self.draw(key, (count,)))

    def successors(self, places: Array, wanted: Array | bool = True) -> tuple[Array, Array]:
        """Return the place of each row's successor, and whether it has one. Other rows keep their place."""
        gaps = self.gaps.at[places].get(mode="promise_in_bounds") * wanted
        return (places + gaps) % self.capacity, gaps > 0

    def _write(self, places: Array, rows: Any, count: Array | int) -> "Replay":
        stored = jax.tree.map(lambda old, new: old.at[places].set(new, mode="drop"), self.rows, rows)
        return self.replace(rows=stored, added=self.added + count)


def _count(rows: Any) -> int:
    return len(jax.tree.leaves(rows)[0])
