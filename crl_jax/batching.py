"""Sums over a batch, a slice at a time."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp


def sum_over_slices(function: Callable[[Any], Any], batch: Any, most_rows: int) -> Any:
    """`function(batch)` for a function that sums over rows, with at most `most_rows` in memory at once."""
    rows = len(jax.tree.leaves(batch)[0])
    if rows <= most_rows:
        return function(batch)
    # Equal slices need one compiled copy of `function`, and a remainder would need a second.
    near_divisors = (size for size in range(most_rows, most_rows // 2, -1) if rows % size == 0)
    size = next(near_divisors, most_rows)
    whole = rows - rows % size
    slices = jax.tree.map(lambda x: x[:whole].reshape(-1, size, *x.shape[1:]), batch)
    function = jax.jit(function)  # Traced once, for both its shapes and the scan.
    if whole < rows:
        start = function(jax.tree.map(lambda x: x[whole:], batch))
    else:
        start = jax.tree.map(jnp.zeros_like, jax.eval_shape(function, jax.tree.map(lambda x: x[0], slices)))
    return jax.lax.scan(
        lambda total, part: (jax.tree.map(jnp.add, total, function(part)), None), start, slices
    )[0]
