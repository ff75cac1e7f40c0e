"""Continual backpropagation (Dohare et al., 2021): the least useful mature units are drawn again."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Annotated, Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from pydantic import Field

from cde_jax.adaptation import Adaptation
from cde_jax.dqn import Dqn
from cde_jax.member import Member
from cde_jax.methods.dqn import fitted
from cde_jax.options import DqnOptions
from cde_jax.replay import Transition
from crl_jax.batching import largest_in_batch
from crl_jax.method import Context, Method, Model
from crl_jax.options import Count, Options, Share
from crl_jax.recipe import Recipe
from crl_jax.task import Task


class CbpOptions(Options):
    replacement_rate: Share = 1e-5
    maturity: Annotated[Count, Field(ge=0, le=1_000_000_000)] = 1000
    utility_decay: Annotated[float, Field(ge=0, lt=1)] = 0.99


class Units(NamedTuple):
    """One hidden layer's. `mean` and `utility` are running averages from zero.

    Attributes:
        owed: The replacements that are due. Whole ones are made, and the fraction waits.
    """

    age: Array
    mean: Array
    utility: Array
    owed: Array
    replaced: Array


def observe(units: Units, activations: Array, incoming: Array, outgoing: Array, decay: Array) -> Units:
    """The paper's overall utility: the mean-corrected contribution, over the size of the incoming weights."""
    age, mean = units.age + 1, decay * units.mean + (1 - decay) * activations.mean(0)
    contribution = jnp.abs(activations - mean / (1 - decay**age)).mean(0) * jnp.abs(outgoing).sum(1)
    utility = decay * units.utility + (1 - decay) * contribution / jnp.abs(incoming).sum(0)
    return units._replace(age=age, mean=mean, utility=utility)


def choose(units: Units, maturity: int, decay: Array) -> Array:
    """The mature units of least utility, as many as are owed."""
    mature = units.age > maturity
    utility = jnp.where(mature, units.utility / (1 - decay**units.age), jnp.inf)
    return mature & (jnp.argsort(jnp.argsort(utility)) < jnp.floor(units.owed))


def replace_units(params: Any, layers: tuple[str, str], chosen: Array, fresh: Any, means: Array) -> Any:
    """Give them `fresh` inputs and no outputs. The next layer's biases take over their `means`."""
    own, after = (params[name] for name in layers)
    passed_on = (jnp.where(chosen, means, 0.0)[:, None] * after["kernel"]).sum(0)
    return params | {
        layers[0]: jax.tree.map(lambda new, old: jnp.where(chosen, new, old), fresh[layers[0]], own),
        layers[1]: {
            "kernel": jnp.where(chosen[:, None], 0.0, after["kernel"]),
            "bias": after["bias"] + passed_on,
        },
    }


def continual_backprop(learner: Dqn, options: CbpOptions) -> Dqn:
    network = learner.network
    pairs = list(pairwise(network.layers))

    def init(key: Array, params: Any, row: Any) -> tuple[Units, ...]:
        return tuple(
            Units(jnp.zeros(size, jnp.int32), jnp.zeros(size), jnp.zeros(size), jnp.zeros(()), jnp.int32(0))
            for size in network.hidden_sizes
        )

    def renew(member: Member, context: Context) -> Member:
        (params, moments), target, layers = member.model, member.target, []
        decay, fresh = context.hyper["utility_decay"], context.fresh_model(context.key).params
        zeros = jax.tree.map(jnp.zeros_like, fresh)
        for pair, units in zip(pairs, member.method, strict=True):
            chosen, means = choose(units, options.maturity, decay), units.mean / (1 - decay**units.age)
            params, target = (replace_units(x, pair, chosen, fresh, means) for x in (params, target))
            mu, nu = (replace_units(x, pair, chosen, zeros, jnp.zeros(())) for x in (moments.mu, moments.nu))
            moments, count = moments._replace(mu=mu, nu=nu), chosen.sum()
            age, mean, utility = (jnp.where(chosen, 0, x) for x in units[:3])
            layers.append(Units(age, mean, utility, units.owed - count, units.replaced + count))
        return member._replace(model=Model(params, moments), target=target, method=tuple(layers))

    def after_update(member: Member, batch: Transition, context: Context) -> Member:
        params, hyper, layers = member.model.params, context.hyper, []
        for pair, units, seen in zip(
            pairs, member.method, network.features(params, batch.observation), strict=True
        ):
            incoming, outgoing = (params[name]["kernel"] for name in pair)
            units = observe(units, seen, incoming, outgoing, hyper["utility_decay"])
            owed = units.owed + hyper["replacement_rate"] * (units.age > options.maturity).sum()
            layers.append(units._replace(owed=owed))
        due = largest_in_batch(jnp.array([units.owed >= 1 for units in layers]).any())
        return jax.lax.cond(
            due, lambda m: renew(m, context), lambda m: m, member._replace(method=tuple(layers))
        )

    method = Method(
        hyper={"replacement_rate": options.replacement_rate, "utility_decay": options.utility_decay},
        init=init,
        log=lambda layers: {"replaced_units": jnp.stack([units.replaced for units in layers]).sum()},
    )
    return replace(learner, method=method, adaptation=Adaptation(after_update=after_update))


def _build(options: CbpOptions, learner_options: DqnOptions, tasks: Sequence[Task]) -> Dqn:
    if not learner_options.hidden_sizes:
        raise ValueError("this method replaces hidden units; give hidden_sizes at least one layer")
    return continual_backprop(fitted(learner_options, tasks), options)


RECIPE = Recipe("DQN with continual backpropagation", CbpOptions, DqnOptions, _build)
