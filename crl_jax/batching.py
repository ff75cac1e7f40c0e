"""Loops and batches."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

# Each unrolled step is compiled anew.
_MOST_UNROLLED = 32


def select(condition: Any, chosen: Any, other: Any) -> Any:
    """`where` over pytrees, for a condition on their leading axes."""

    def pick(a: Array, b: Array) -> Array:
        return jnp.where(jnp.expand_dims(condition, range(jnp.ndim(condition), jnp.ndim(a))), a, b)

    return jax.tree.map(pick, chosen, other)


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


def scan_small_steps(step: Callable[..., Any], start: Any, inputs: Any = None, **options: Any) -> Any:
    """`jax.lax.scan`, for steps that each take an accelerator less time to compute than to launch."""
    unroll = 1 if jax.default_backend() == "cpu" else _MOST_UNROLLED
    return jax.lax.scan(step, start, inputs, unroll=unroll, **options)


def repeat_and_sum(step: Callable[[Any], tuple[Any, Any]], state: Any, times: Any) -> tuple[Any, Any]:
    """Apply `step(state) -> (state, measures)` a traced number of times, and add up the measures."""
    step = jax.jit(step)  # Traced once, for both its shapes and the loop.

    def accumulate(_: Array, carry: tuple[Any, Any]) -> tuple[Any, Any]:
        state, measures = step(carry[0])
        return state, jax.tree.map(jnp.add, carry[1], measures)

    zeros = jax.tree.map(jnp.zeros_like, jax.eval_shape(step, state)[1])
    return jax.lax.fori_loop(0, times, accumulate, (state, zeros))


@jax.custom_batching.custom_vmap
def largest_in_batch(value: Array) -> Array:
    """`value`, or under `vmap` the largest over all its axes, which is the same for the whole batch.

    As a loop's bound or a branch's condition, it keeps `vmap` from running every path and selecting.
    """
    return value


@largest_in_batch.def_vmap
def _largest(_size: int, batched: Any, value: Array) -> tuple[Array, bool]:
    return largest_in_batch(value.max(0) if batched[0] else value), False
