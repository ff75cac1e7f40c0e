"""How much each weight matters to a task."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from crl_jax.batching import sum_over_slices


def fisher_diagonal(
    log_likelihood: Callable[[Any, Any], Array], params: Any, samples: Any, most_rows: int = 50
) -> Any:
    """The mean over samples of the squared gradient of `log_likelihood(params, sample)`.

    Each sample's gradient is squared before averaging. The square of a batch's gradient is another
    quantity: it vanishes at an optimum and changes with the batch size. `most_rows` bounds how many
    gradients are in memory at once.
    """

    def sum_of_squares(part: Any) -> Any:
        gradients = jax.vmap(jax.grad(log_likelihood), (None, 0))(params, part)
        return jax.tree.map(lambda g: jnp.square(g).sum(0), gradients)

    count = len(jax.tree.leaves(samples)[0])
    return jax.tree.map(lambda total: total / count, sum_over_slices(sum_of_squares, samples, most_rows))
