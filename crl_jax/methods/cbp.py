"""Continual backpropagation (Dohare et al., 2021): the least useful mature units are drawn again."""

from collections.abc import Sequence
from functools import partial
from typing import Annotated, Any, NamedTuple

import jax
import jax.numpy as jnp
from flax.traverse_util import flatten_dict
from jax import Array
from pydantic import Field

from crl_jax.agent import Agent
from crl_jax.batching import largest_in_batch
from crl_jax.capabilities import Capability
from crl_jax.method import Context, Method, Model
from crl_jax.networks.units import HiddenLayer
from crl_jax.options import Count, Options, Share, Traced
from crl_jax.recipe import MethodRecipe
from crl_jax.recycling import as_matrix, replace_in_model, replaceable_layers
from crl_jax.task import Task
from crl_jax.trajectory import Trajectory

# More decisions would only make each update's estimate of the utilities dearer.
_MOST_OBSERVED = 1024


class CbpOptions(Options):
    """The options of continual backpropagation."""

    replacement_rate: Annotated[Share, Traced] = 1e-5
    """The share of a layer's mature units that is replaced at each gradient step. Fractions add up."""
    maturity: Annotated[Count, Field(ge=0, le=1_000_000_000)] = 1000
    """For how many gradient steps a new unit is safe from being replaced."""
    utility_decay: Annotated[float, Field(ge=0, lt=1), Traced] = 0.99
    """The decay of the running means of each unit's activation and utility."""


class Units(NamedTuple):
    """The age and utility of each unit in one hidden layer.

    Attributes:
        age: The gradient steps since each unit was drawn.
        mean: A running mean of its activation, which started from zero.
        utility: A running mean of its utility, likewise.
        owed: The replacements that are due. Whole ones are made, and the fraction waits.
        replaced: How many have been made in all.
    """

    age: Array
    mean: Array
    utility: Array
    owed: Array
    replaced: Array


def weight_sizes(params: Any, layer: HiddenLayer) -> tuple[Array, Array]:
    """Return the sums of the magnitudes of each unit's incoming weights, and of its outgoing ones."""
    flat, outgoing = flatten_dict(params), jnp.zeros(layer.size)
    for reader in layer.readers:
        sizes = jnp.abs(as_matrix(flat[*reader.path, "kernel"])).sum(1)
        outgoing += jax.ops.segment_sum(sizes, reader.unit_of_row, layer.size)
    return jnp.abs(as_matrix(flat[*layer.path, "kernel"])).sum(0), outgoing


def observe(units: Units, activations: Array, incoming: Array, outgoing: Array, decay: Array) -> Units:
    """Update the paper's overall utility: a mean-corrected contribution over the incoming weights' size."""
    age, mean = units.age + 1, decay * units.mean + (1 - decay) * activations.mean(0)
    contribution = jnp.abs(activations - mean / (1 - decay**age)).mean(0) * outgoing
    utility = decay * units.utility + (1 - decay) * contribution / jnp.maximum(incoming, 1e-30)
    return units._replace(age=age, mean=mean, utility=utility)


def choose(units: Units, maturity: int, decay: Array) -> Array:
    """Choose the mature units of least utility, as many as are owed."""
    mature = units.age > maturity
    utility = jnp.where(mature, units.utility / (1 - decay**units.age), jnp.inf)
    return mature & (jnp.argsort(jnp.argsort(utility)) < jnp.floor(units.owed))


def _build(options: CbpOptions, learner: Agent, tasks: Sequence[Task]) -> Method:
    layers = replaceable_layers(learner, "cbp")

    def init(key: Array, params: Any, row: Any) -> tuple[Units, ...]:
        return tuple(
            Units(jnp.zeros(size, jnp.int32), jnp.zeros(size), jnp.zeros(size), jnp.zeros(()), jnp.int32(0))
            for size in (layer.size for layer in layers)
        )

    def renew(state: tuple[Units, ...], model: Model, context: Context) -> tuple[tuple[Units, ...], Model]:
        decay, fresh = context.hyper["utility_decay"], context.fresh_model(context.key).params
        renewed = []
        for layer, units in zip(layers, state, strict=True):
            chosen, means = choose(units, options.maturity, decay), units.mean / (1 - decay**units.age)
            model = replace_in_model(model, layer, chosen, fresh, means)
            age, mean, utility = (jnp.where(chosen, 0, x) for x in units[:3])
            renewed.append(
                Units(age, mean, utility, units.owed - chosen.sum(), units.replaced + chosen.sum())
            )
        return tuple(renewed), model

    def after_update(state: Any, model: Model, batch: Trajectory, context: Context) -> tuple[Any, Model]:
        hyper, activations = context.hyper, context.activations(model.params, batch.spaced(_MOST_OBSERVED))
        observed = []
        for layer, units in zip(layers, state, strict=True):
            sizes = weight_sizes(model.params, layer)
            units = observe(units, activations[layer.name], *sizes, hyper["utility_decay"])
            owed = units.owed + hyper["replacement_rate"] * (units.age > options.maturity).sum()
            observed.append(units._replace(owed=owed))
        due = largest_in_batch(jnp.array([units.owed >= 1 for units in observed]).any())
        return jax.lax.cond(due, partial(renew, context=context), lambda *x: x, tuple(observed), model)

    return Method(
        hyper=options.traced(),
        init=init,
        after_update=after_update,
        log=lambda state: {"replaced_units": jnp.stack([units.replaced for units in state]).sum()},
    )


CBP = MethodRecipe(
    "cbp",
    "Continual backpropagation: keep redrawing the least useful units",
    CbpOptions,
    _build,
    requires=frozenset({Capability.OWN_WEIGHTS}),
    removes=frozenset({Capability.STILL_WEIGHTS}),
)
"""Gives the least useful mature units new incoming weights and no outgoing ones, at a steady rate."""
