"""Reading from tables, in the forms that XLA compiles best."""

from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import Array

Tree = TypeVar("Tree")


def computed_once(values: Tree) -> Tree:
    """Return `values` behind a barrier, or XLA would repeat a lookup for each use, and not vectorise it."""
    return jax.lax.optimization_barrier(values)


def look_up(table: Array, *indices: Any) -> Array:
    """Return `table[indices]`, with an index for each axis and no checks. `NOWHERE` gives any value."""
    flat = indices[0]
    for length, index in zip(table.shape[1:], indices[1:], strict=True):
        flat = flat * length + index
    return _take(table.ravel(), jnp.asarray(flat))


def _plain_take(table: Array, index: Array) -> Array:
    return table.at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)


_take = jax.custom_batching.custom_vmap(_plain_take)


@_take.def_vmap
def _take_from_all(size: int, batched: Any, table: Array, index: Array) -> tuple[Array, bool]:
    """Join the batch's tables into one. With two indices per element, XLA would first write them all out."""
    if not batched[0]:
        return _take(table, index), True
    if table.size >= 2**31:
        return jax.vmap(_plain_take, (0, 0 if batched[1] else None))(table, index), True
    offsets = jnp.arange(size).reshape(size, *[1] * (index.ndim - batched[1])) * table.shape[1]
    return _take(table.ravel(), index + offsets), True
