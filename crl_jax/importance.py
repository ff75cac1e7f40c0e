"""How much each weight matters to a task."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from crl_jax.batching import sum_over_slices
from crl_jax.method import Context


def fisher_diagonal(
    log_likelihood: Callable[[Any, Any], Array], params: Any, samples: Any, most_rows: int = 50
) -> Any:
    """Return the mean over samples of the squared gradient of `log_likelihood(params, sample)`.

    Each sample's gradient is squared before averaging. The square of a batch's gradient is another
    quantity: it vanishes at an optimum and changes with the batch size. `most_rows` bounds how many
    gradients are in memory at once.
    """
    return mean_over_gradients(jnp.square, log_likelihood, params, samples, most_rows)


def task_fisher(
    log_likelihood: Callable[[Any, Any], Array], params: Any, context: Context, samples: int
) -> Any:
    """Return the diagonal of the Fisher information, over that many samples of the context's task."""
    # Each sample's gradient is as large as the network.
    return fisher_diagonal(log_likelihood, params, context.draw_samples(context.key, samples), most_rows=16)


def mean_over_gradients(
    size: Callable[[Array], Array],
    quantity: Callable[[Any, Any], Array],
    params: Any,
    samples: Any,
    most_rows: int,
) -> Any:
    """Return the mean over samples of the `size` of each one's gradient of `quantity(params, sample)`."""

    def sum_of_sizes(part: Any) -> Any:
        return jax.tree.map(lambda g: size(g).sum(0), jax.vmap(jax.grad(quantity), (None, 0))(params, part))

    count = len(jax.tree.leaves(samples)[0])
    return jax.tree.map(lambda total: total / count, sum_over_slices(sum_of_sizes, samples, most_rows))
