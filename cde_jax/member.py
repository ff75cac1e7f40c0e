"""One Q-network of the ensemble, and its update."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array

from cde_jax.adaptation import Adaptation
from cde_jax.network import QNetwork, with_activations
from cde_jax.options import DqnOptions
from cde_jax.replay import Transition
from crl_jax import masked
from crl_jax.method import Context, Method, Model

ADAM = optax.with_extra_args_support(optax.scale_by_adam())


class Member(NamedTuple):
    """`method` is the method's state for this network. Its activations learn only while it is `plastic`."""

    model: Model
    target: Any
    method: Any
    plastic: Array


def value_of(action: Array, values: Array) -> Array:
    return jnp.where(action[..., None] == jnp.arange(values.shape[-1]), values, 0.0).sum(-1)


def td_loss(
    params: Any, target_params: Any, network: QNetwork, batch: Transition, double: bool = False
) -> tuple[Array, Array]:
    """The mean squared error, and the mean Q-value. If `double`, the online network picks the next action."""
    q_t = network.values(target_params, batch.next_observation)
    selector = network.values(jax.lax.stop_gradient(params), batch.next_observation) if double else q_t
    target = batch.reward + batch.discount * value_of(masked.greedy(selector, batch.next_action_mask), q_t)
    q_tm1 = value_of(batch.action, network.values(params, batch.observation))
    return jnp.square(q_tm1 - jax.lax.stop_gradient(target)).mean(), q_tm1.mean()


@dataclass(frozen=True)
class Update:
    """One step of Adam, then the target network moves a little towards the new weights.

    Unless some member can be `plastic`, the activations' gradients are not computed.
    """

    network: QNetwork
    options: DqnOptions
    method: Method
    adaptation: Adaptation
    plastic: bool

    def __call__(
        self, member: Member, batch: Transition, context: Context
    ) -> tuple[Member, dict[str, Array]]:
        method, params, hyper = self.method, member.model.params, context.hyper
        own = [replace(context, key=key) for key in jax.random.split(context.key, 3)]
        state, batch = method.extra_batch(member.method, batch, own[0])
        gradients, log = jax.grad(self._loss, has_aux=True)(params, member.target, batch)
        extra_gradients = jax.grad(method.extra_loss, 1)(state, params, own[1])
        gradients = jax.tree.map(jnp.add, gradients, extra_gradients)
        state, gradients = method.transform_gradients(state, gradients, params, own[2])

        steps, opt_state = (method.optimiser or ADAM).update(
            gradients, member.model.opt_state, params, key=jax.random.fold_in(own[2].key, 1), hyper=hyper
        )
        # A frozen member's activations lose their steps: zero gradients would leave Adam's momentum.
        steps = with_activations(lambda step: jnp.where(member.plastic, step, 0), steps)
        rate = self._learning_rate(hyper, context)
        params = jax.tree.map(lambda x, step: x - rate * step, params, steps)
        target = jax.tree.map(
            lambda old, new: old + hyper["target_rate"] * (new - old), member.target, params
        )
        member = Member(Model(params, opt_state), target, state, member.plastic)
        after = replace(context, key=jax.random.fold_in(own[2].key, 2))
        return self.adaptation.after_update(member, batch, after), log

    def _loss(self, params: Any, target: Any, batch: Transition) -> tuple[Array, dict[str, Array]]:
        params = params if self.plastic else with_activations(jax.lax.stop_gradient, params)
        loss, value = td_loss(params, target, self.network, batch, self.options.double)
        return loss + self.adaptation.batch_loss(params, target, batch), {"loss": loss, "q_value": value}

    def _learning_rate(self, hyper: Mapping[str, Array], context: Context) -> Array:
        left = jnp.maximum(0.0, 1 - context.steps / context.task.steps) if self.options.anneal else 1.0
        return hyper["learning_rate"] * left
