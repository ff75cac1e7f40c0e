"""IMPALA's loss, summed over rows and time as in CORA."""

from collections.abc import Mapping

import jax
import jax.numpy as jnp
from jax import Array

from aacl_jax.vtrace import vtrace
from crl_jax import distributions
from crl_jax.policy import NetworkPolicy
from crl_jax.trajectory import Outputs, Trajectory


def _bootstraps(batch: Trajectory) -> Array:
    """Mark the decisions whose next state has a value, but is not the state of the following entry."""
    return batch.cut.at[:, -1].set(True) & (batch.discount > 0)


def bootstrap_values(policy: NetworkPolicy, batch: Trajectory) -> Array:
    """Return the next state's value at each time-out and at the end of each row, and zero elsewhere.

    Each round values one such decision in each row. Time-outs are rare, so this takes one or two forward
    passes a row, where valuing every next state would take one a step.
    """
    rows, length = batch.reward.shape
    policy, reached = policy.replace(observation_scale=None), (batch.final_observation, batch.final_carry)

    def value_one_per_row(carry: tuple[Array, Array]) -> tuple[Array, Array]:
        waiting, values = carry
        time = jnp.argmax(waiting, axis=1)
        value = policy.outputs(*jax.tree.map(lambda x: x[jnp.arange(rows), time], reached)).value
        done = waiting & (jnp.arange(length) == time[:, None])
        return waiting & ~done, jnp.where(done, value[:, None], values)

    start = (_bootstraps(batch), jnp.zeros((rows, length)))
    return jax.lax.while_loop(lambda carry: carry[0].any(), value_one_per_row, start)[1]


def impala_loss(
    outputs: Outputs, batch: Trajectory, hyper: Mapping[str, Array]
) -> tuple[Array, dict[str, Array]]:
    """Return the loss, and its parts' sums over the batch. The batch's targets are its `bootstrap_values`."""
    logits, v_tm1 = outputs.logits, outputs.value
    log_prob = distributions.log_prob(logits, batch.action_mask, batch.action)
    log_rho = log_prob - batch.log_prob
    v_t = jnp.where(_bootstraps(batch), batch.targets, jnp.roll(v_tm1, -1, axis=1))
    target, advantage = jax.vmap(vtrace)(
        v_tm1, v_t, batch.reward, batch.discount, jnp.exp(log_rho), batch.cut
    )
    sums = {
        "policy_loss": -jnp.sum(log_prob * advantage),
        "value_loss": 0.5 * jnp.sum(jnp.square(target - v_tm1)),
        "entropy": jnp.sum(distributions.entropy(logits, batch.action_mask)),
        "abs_log_ratio": jnp.sum(jnp.abs(log_rho)),
    }
    loss = sums["policy_loss"] + hyper["value_cost"] * sums["value_loss"]
    return loss - hyper["entropy_cost"] * sums["entropy"], sums
