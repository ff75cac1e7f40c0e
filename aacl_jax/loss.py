"""IMPALA's loss, summed over rows and time as in CORA."""

from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from aacl_jax.actor import Unroll
from aacl_jax.networks import Outputs, PolicyNetwork
from aacl_jax.policy import ImpalaPolicy, forward
from aacl_jax.vtrace import vtrace
from crl_jax import masked

OutputLoss = Callable[[Outputs, Unroll, Mapping[str, Array]], Array]


def _cuts(batch: Unroll) -> Array:
    """The steps whose next state has a value but is not the following step's state."""
    return batch.truncated.at[:, -1].set(True) & ~batch.terminated


def bootstrap_values(policy: ImpalaPolicy, batch: Unroll) -> Array:
    """The next state's value at each time-out and at the end of each row; zero elsewhere.

    Each round values one such step per row. Time-outs are rare, so this takes one or two forward
    passes per row, where valuing every next state would take one per step.
    """
    rows, length = batch.action.shape

    def value_one_per_row(carry: tuple[Array, Array]) -> tuple[Array, Array]:
        waiting, values = carry
        time = jnp.argmax(waiting, axis=1)
        value = policy.outputs(jax.tree.map(lambda x: x[jnp.arange(rows), time], batch.next_inputs)).value
        done = waiting & (jnp.arange(length) == time[:, None])
        return waiting & ~done, jnp.where(done, value[:, None], values)

    start = (_cuts(batch), jnp.zeros((rows, length)))
    return jax.lax.while_loop(lambda carry: carry[0].any(), value_one_per_row, start)[1]


def impala_loss(
    params: Any,
    network: PolicyNetwork,
    batch: Unroll,
    bootstrap: Array,
    hyper: Mapping[str, Array],
    also: OutputLoss | None = None,
) -> tuple[Array, dict[str, Array]]:
    """The loss, and sums over the batch for the log. `bootstrap` comes from `bootstrap_values`."""
    logits, v_tm1, _ = outputs = forward(network, params, batch.inputs)
    log_prob = masked.log_prob(logits, batch.loss_mask, batch.action)
    log_rho = log_prob - batch.log_prob
    target, advantage = jax.vmap(vtrace)(
        v_tm1,
        jnp.where(_cuts(batch), bootstrap, jnp.roll(v_tm1, -1, axis=1)),
        batch.next_inputs.reward,
        jnp.where(batch.terminated, 0.0, hyper["discount"]),
        jnp.exp(log_rho),
        batch.terminated | batch.truncated,
    )
    sums = {
        "policy_loss": -jnp.sum(log_prob * advantage),
        "value_loss": 0.5 * jnp.sum(jnp.square(target - v_tm1)),
        "entropy": jnp.sum(masked.entropy(logits, batch.loss_mask)),
        "abs_log_ratio": jnp.sum(jnp.abs(log_rho)),
    }
    loss = (
        sums["policy_loss"]
        + hyper["value_cost"] * sums["value_loss"]
        - hyper["entropy_cost"] * sums["entropy"]
    )
    if also:
        sums["output_loss"] = also(outputs, batch, hyper)
    return loss + sums.get("output_loss", 0.0), sums
