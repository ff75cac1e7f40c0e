"""Applying a function to each member of a stacked ensemble."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from cde_jax.member import Member
from crl_jax.batching import largest_in_batch, select


def each_member(
    function: Callable[[Member, Any], tuple[Member, Any]], members: Member, inputs: Any, present: Array
) -> tuple[Member, Any]:
    """`function(member, its inputs) -> (member, outputs)`. Free slots stay as they are, and give zeros.

    The members, which fill the first slots, take turns. A slot that is free in every seed costs nothing.
    """
    function = jax.jit(function)  # Traced once, for both its shapes and the loop.

    def at(slot: Array | int, tree: Any) -> Any:
        return jax.tree.map(lambda x: jax.lax.dynamic_index_in_dim(x, slot, keepdims=False), tree)

    def fill(slot: Array, stacks: tuple[Member, Any]) -> tuple[Member, Any]:
        before = at(slot, stacks)
        after = select(present[slot], function(before[0], at(slot, inputs)), before)
        return jax.tree.map(
            lambda x, new: jax.lax.dynamic_update_index_in_dim(x, new, slot, 0), stacks, after
        )

    if len(present) == 1:
        return jax.tree.map(lambda x: x[None], function(*at(0, (members, inputs))))
    shapes = jax.eval_shape(function, *at(0, (members, inputs)))[1]
    zeros = jax.tree.map(lambda x: jnp.zeros((len(present), *x.shape), x.dtype), shapes)
    return jax.lax.fori_loop(0, largest_in_batch(present.sum()), fill, (members, zeros))
