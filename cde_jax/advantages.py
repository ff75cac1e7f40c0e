"""Generalised advantage estimation (Schulman et al., 2016) for many agents' interleaved transitions."""

import jax.numpy as jnp
from jax import Array


def advantages(td_errors: Array, decays: Array, onward: Array) -> Array:
    """A = δ + decay · A of the same agent's next row, which is `onward` rows later.

    A chain ends where `onward` is 0 or leads past the last row. Each round doubles how far the sums reach.
    """
    count = len(td_errors)
    following = jnp.arange(count) + onward
    decays, following = (
        jnp.where((onward > 0) & (following < count), decays, 0.0),
        jnp.minimum(following, count - 1),
    )
    for _ in range((count - 1).bit_length()):
        td_errors = td_errors + decays * td_errors[following]
        decays, following = decays * decays[following], following[following]
    return td_errors
