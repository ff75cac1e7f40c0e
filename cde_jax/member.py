"""One Q-network of the ensemble, and its update."""

from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array

from cde_jax.network import QNetwork, hold_activations
from cde_jax.replay import Transition
from crl_jax.method import Context, Method, Model

ADAM = optax.with_extra_args_support(optax.scale_by_adam())


class Member(NamedTuple):
    """`method` is the method's state for this network. Its activations learn only while it is `plastic`."""

    model: Model
    target: Any
    method: Any
    plastic: Array


def chosen_values(network: QNetwork, params: Any, batch: Transition) -> Array:
    values = network.values(params, batch.observation)
    return jnp.where(batch.action[:, None] == jnp.arange(network.action_count), values, 0.0).sum(-1)


def td_loss(params: Any, target_params: Any, network: QNetwork, batch: Transition) -> tuple[Array, Array]:
    """The mean squared error of plain DQN, and the mean Q-value."""
    q_t = network.values(target_params, batch.next_observation)
    target = batch.reward + batch.discount * jnp.where(batch.next_action_mask, q_t, -jnp.inf).max(-1)
    q_tm1 = chosen_values(network, params, batch)
    return jnp.square(q_tm1 - jax.lax.stop_gradient(target)).mean(), q_tm1.mean()


def update(
    member: Member, batch: Transition, network: QNetwork, method: Method, context: Context
) -> tuple[Member, dict[str, Array]]:
    """One step of Adam, then the target network moves a little towards the new weights."""
    params, hyper = member.model.params, context.hyper
    own = [replace(context, key=key) for key in jax.random.split(context.key, 3)]
    state, batch = method.extra_batch(member.method, batch, own[0])
    (loss, value), gradients = jax.value_and_grad(td_loss, has_aux=True)(
        params, member.target, network, batch
    )
    extra_gradients = jax.grad(method.extra_loss, 1)(state, params, own[1])
    gradients = jax.tree.map(jnp.add, gradients, extra_gradients)
    state, gradients = method.transform_gradients(state, gradients, params, own[2])

    steps, opt_state = (method.optimiser or ADAM).update(
        gradients, member.model.opt_state, params, key=jax.random.fold_in(own[2].key, 1), hyper=hyper
    )
    steps = hold_activations(steps, member.plastic)
    params = jax.tree.map(lambda x, step: x - hyper["learning_rate"] * step, params, steps)
    target = jax.tree.map(lambda old, new: old + hyper["target_rate"] * (new - old), member.target, params)
    return Member(Model(params, opt_state), target, state, member.plastic), {"loss": loss, "q_value": value}
