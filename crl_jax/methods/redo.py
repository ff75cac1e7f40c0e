"""ReDo (Sokar et al., 2023): at intervals, the dormant units are drawn again."""

from collections.abc import Sequence
from typing import Annotated, Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from pydantic import Field

from crl_jax.agent import Agent
from crl_jax.batching import largest_in_batch
from crl_jax.capabilities import Capability
from crl_jax.diagnostics import PROBE_SIZE, dormant
from crl_jax.method import Context, Method, Model
from crl_jax.options import Count, Options, Traced
from crl_jax.recipe import MethodRecipe
from crl_jax.recycling import replace_in_model, replaceable_layers
from crl_jax.task import Task
from crl_jax.trajectory import Trajectory


class RedoOptions(Options):
    """The options of ReDo."""

    dormant_threshold: Annotated[float, Field(ge=0, lt=1), Traced] = 0.1
    """The paper's τ. A unit is dormant if its mean activity is at most this share of its layer's."""
    interval: Annotated[Count, Field(ge=1, le=2_000_000_000)] = 1000
    """The gradient steps between two searches for dormant units, each of which looks at one minibatch."""


class RedoState(NamedTuple):
    """The gradient steps since the last search, and how many units have been recycled in all."""

    steps: Array
    recycled: Array


def _build(options: RedoOptions, learner: Agent, tasks: Sequence[Task]) -> Method:
    layers = replaceable_layers(learner, "redo")

    def after_update(state: RedoState, model: Model, batch: Trajectory, context: Context) -> Any:
        def recycle(recycled: Array, model: Model) -> tuple[Array, Model]:
            activations = context.activations(model.params, batch.spaced(PROBE_SIZE))
            fresh = context.fresh_model(context.key).params
            # The last layer goes first, or its new inputs would replace the zero outputs of the one before.
            for layer in reversed(layers):
                chosen = due & dormant(activations[layer.name], context.hyper["dormant_threshold"])
                model = replace_in_model(model, layer, chosen, fresh, jnp.zeros(layer.size))
                recycled += chosen.sum()
            return recycled, model

        steps = (state.steps + 1) % options.interval
        due = steps == 0
        recycled, model = jax.lax.cond(largest_in_batch(due), recycle, lambda *x: x, state.recycled, model)
        return RedoState(steps, recycled), model

    return Method(
        hyper=options.traced(),
        init=lambda key, params, row: RedoState(jnp.int32(0), jnp.int32(0)),
        after_update=after_update,
        log=lambda state: {"recycled_units": state.recycled},
    )


REDO = MethodRecipe(
    "redo",
    "Recycle the dormant units at intervals",
    RedoOptions,
    _build,
    requires=frozenset({Capability.OWN_WEIGHTS}),
    removes=frozenset({Capability.STILL_WEIGHTS}),
)
"""Gives dormant units new incoming weights and no outgoing ones, and clears their optimiser's moments."""
