"""V-trace (Espeholt et al., 2018), for one trajectory that may cross episode ends."""

from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from crl_jax.batching import scan_small_steps

Series = Float[Array, "time"]


class VTrace(NamedTuple):
    """The critic's target and the policy gradient's advantage, for the state before each action."""

    target_tm1: Series
    advantage_tm1: Series


def vtrace(
    v_tm1: Series, v_t: Series, r_t: Series, discount_t: Series, rho_tm1: Series, ended_t: Bool[Array, "time"]
) -> VTrace:
    """Compute the value targets of IMPALA's Eq. 1 and the advantages, with every ratio capped at 1.

    Args:
        v_tm1: The value of the state that each action was taken in.
        v_t: The value of the state that it led to, in the same episode.
        r_t: Its reward.
        discount_t: Zero after a termination, but not after a truncation.
        rho_tm1: The learner's probability of the action over the actor's.
        ended_t: The episode ended, in either way, so that later steps say nothing about this one.
    """
    chex.assert_rank(v_tm1, 1)
    chex.assert_equal_shape([v_tm1, v_t, r_t, discount_t, rho_tm1, ended_t])
    capped_tm1 = jnp.minimum(1.0, rho_tm1)
    delta_tm1 = capped_tm1 * (r_t + discount_t * v_t - v_tm1)
    decay_tm1 = jnp.where(ended_t, 0.0, capped_tm1 * discount_t)

    def back_one_step(error_t: Array, step: tuple[Array, Array]) -> tuple[Array, Array]:
        delta, decay = step
        error_tm1 = delta + decay * error_t
        return error_tm1, error_tm1

    _, error_tm1 = scan_small_steps(
        back_one_step, jnp.zeros_like(v_tm1[0]), (delta_tm1, decay_tm1), reverse=True
    )
    # With equal caps, the advantage ρ · (r + γ · target_t − v_tm1) is the value error itself.
    return jax.lax.stop_gradient(VTrace(v_tm1 + error_tm1, error_tm1))
