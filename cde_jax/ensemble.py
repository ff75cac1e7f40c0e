"""Applying a function to each member of a stacked ensemble, in the way that suits the device."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from cde_jax.member import Member
from crl_jax.batching import select


def each_member(
    function: Callable[[Member, Any], tuple[Member, Any]],
    members: Member,
    inputs: Any,
    present: Array,
    in_turn: bool,
) -> tuple[Member, Any]:
    """`function(member, its inputs) -> (member, outputs)`. Free slots stay as they are, and give zeros.

    An accelerator wants one `vmap`. `in_turn`, a member's weights stay in a CPU's cache, and free slots are
    skipped.
    """
    if not in_turn:
        changed, outputs = jax.vmap(function)(members, inputs)
        return select(present, (changed, outputs), (members, jax.tree.map(jnp.zeros_like, outputs)))
    function = jax.jit(function)  # Traced once, for both its shapes and the branch.

    def skip(member: Member, given: Any) -> tuple[Member, Any]:
        return member, jax.tree.map(jnp.zeros_like, jax.eval_shape(function, member, given)[1])

    return jax.lax.map(
        lambda slot: jax.lax.cond(slot[0], function, skip, *slot[1:]), (present, members, inputs)
    )
