"""Shrink and perturb (Ash and Adams, 2020): the weights shrink towards zero, and get a little noise."""

from collections.abc import Sequence
from typing import Annotated, Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from crl_jax.agent import Agent
from crl_jax.batching import largest_in_batch, select
from crl_jax.capabilities import Capability
from crl_jax.method import Context, Method, Model
from crl_jax.options import Cost, Options, Share, Steps, Traced
from crl_jax.recipe import MethodRecipe
from crl_jax.task import Task
from crl_jax.trajectory import Trajectory


class ShrinkPerturbOptions(Options):
    """The options of shrink and perturb."""

    kept: Annotated[Share, Traced] = 0.6
    """The paper's λ, which the weights are multiplied by."""
    perturbation: Annotated[Cost, Traced] = 0.01
    """The multiple of a newly drawn network's weights that is then added."""
    interval: Steps = 0
    """The gradient steps between two shrinkings. With 0, they come at each task's start, as in the paper."""


class ShrinkState(NamedTuple):
    """The gradient steps since the last shrinking, and which arrays start at random values."""

    steps: Array
    drawn: Any


def _build(options: ShrinkPerturbOptions, learner: Agent, tasks: Sequence[Task]) -> Method:
    def init(key: Array, params: Any, row: Any) -> ShrinkState:
        drawn = jax.tree.map(lambda a, b: (a != b).any(), params, learner.fresh_weights(key))
        return ShrinkState(jnp.int32(0), drawn)

    def shrunk(due: Array, state: ShrinkState, model: Model, context: Context) -> Model:
        kept, fresh = context.hyper["kept"], context.fresh_model(context.key).params

        def change(old: Array, new: Array, drawn: Array) -> Array:
            # An array that starts at a constant, such as a normalisation's scale, shrinks towards that.
            return kept * old + jnp.where(drawn, context.hyper["perturbation"], 1 - kept) * new

        return select(due, model.map_weights(lambda x: jax.tree.map(change, x, fresh, state.drawn)), model)

    def begin_task(state: ShrinkState, model: Model, context: Context) -> tuple[ShrinkState, Model]:
        return state, shrunk(context.task.position > 0, state, model, context)

    def after_update(state: ShrinkState, model: Model, batch: Trajectory, context: Context) -> Any:
        state = state._replace(steps=(state.steps + 1) % options.interval)
        due = state.steps == 0
        return state, jax.lax.cond(
            largest_in_batch(due),
            lambda model: shrunk(due, state, model, context),
            lambda model: model,
            model,
        )

    hook: dict[str, Any] = {"after_update": after_update} if options.interval else {"begin_task": begin_task}
    return Method(hyper=options.traced(), init=init, **hook)


SHRINK_PERTURB = MethodRecipe(
    "shrink-perturb",
    "Shrink the weights and add noise, at each task or at intervals",
    ShrinkPerturbOptions,
    _build,
    requires=frozenset({Capability.OWN_WEIGHTS}),
    removes=frozenset({Capability.STILL_WEIGHTS}),
)
"""Multiplies the weights by λ and adds a small multiple of new ones, in a target network too."""
