"""PackNet (Mallya and Lazebnik, 2018): each task trains the free weights, prunes, retrains and freezes."""

from collections.abc import Sequence
from typing import Annotated, Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from pydantic import Field

from crl_jax.agent import Agent
from crl_jax.batching import largest_in_batch, select
from crl_jax.capabilities import Capability
from crl_jax.method import Context, Method, Model
from crl_jax.options import Options, Traced
from crl_jax.recipe import MethodRecipe
from crl_jax.task import ActiveTask, Problems, Task
from crl_jax.trajectory import Trajectory

FREE = 2**15 - 1


class PackNetOptions(Options):
    """The options of PackNet."""

    prune_share: Annotated[float, Field(ge=0, lt=1), Traced] = 0.5
    """The share of each layer's free weights that a task prunes, and so leaves to later tasks."""
    retrain_share: Annotated[float, Field(gt=0, lt=1)] = 0.125
    """The share of a task's steps that comes after the pruning, so that retraining adds none."""


class PackNetState(NamedTuple):
    """Which task owns each weight.

    Attributes:
        owners: For each weight, the position of the task that kept it, or `FREE`.
        retraining: The current task has pruned, so that only its own weights learn.
        latest: By problem, the last task that finished it, or `FREE`.
    """

    owners: Any
    retraining: Array
    latest: Array


def keep_largest(weights: Array, owners: Array, prune_share: Array, position: Array) -> Array:
    """Return a layer's owners, once this task has taken its free weights but that share of the smallest."""
    free = owners == FREE
    ranks = jnp.argsort(jnp.argsort(jnp.where(free, jnp.abs(weights), jnp.inf).ravel())).reshape(free.shape)
    return jnp.where(
        free & (ranks >= jnp.floor(prune_share * free.sum())), position.astype(owners.dtype), owners
    )


def _build(options: PackNetOptions, learner: Agent, tasks: Sequence[Task]) -> Method:
    problems = Problems(tasks)

    def init(key: Array, params: Any, row: Any) -> PackNetState:
        # Only kernels are shared out. The first task has the biases.
        owners = jax.tree.map(lambda x: jnp.full(x.shape, FREE * (x.ndim > 1), jnp.int16), params)
        return PackNetState(owners, jnp.array(False), jnp.full(problems.count, FREE))

    def at_rest(model: Model) -> Model:
        """Clear the optimiser, whose momentum would go on moving frozen weights."""
        return model._replace(opt_state=jax.tree.map(jnp.zeros_like, model.opt_state))

    def only_unfrozen(state: PackNetState, gradients: Any, params: Any, context: Context) -> tuple[Any, Any]:
        def keep(gradient: Array, owners: Array) -> Array:
            return jnp.where(
                (owners == context.task.position) | ((owners == FREE) & ~state.retraining), gradient, 0
            )

        return state, jax.tree.map(keep, gradients, state.owners)

    def prune(state: PackNetState, model: Model, context: Context) -> tuple[PackNetState, Model]:
        share, position = context.hyper["prune_share"], context.task.position
        owners = jax.tree.map(
            lambda x, old: keep_largest(x, old, share, position), model.params, state.owners
        )
        pruned = at_rest(model._replace(params=_up_to(position, model.params, owners)))
        return state._replace(owners=owners, retraining=jnp.array(True)), pruned

    def is_last(context: Context) -> Array:
        return context.task.position == len(tasks) - 1

    def after_update(state: PackNetState, model: Model, batch: Trajectory, context: Context) -> Any:
        def start_retraining(state: PackNetState, model: Model) -> tuple[PackNetState, Model]:
            return select(due, prune(state, model, context), (state, model))

        due = ~state.retraining & ~is_last(context)
        due &= context.steps >= (1 - options.retrain_share) * context.task.steps
        return jax.lax.cond(largest_in_batch(due), start_retraining, lambda *same: same, state, model)

    def end_task(state: PackNetState, model: Model, context: Context) -> tuple[PackNetState, Model]:
        # A task of very few updates has had no time to retrain.
        state, model = select(
            state.retraining | is_last(context), (state, model), prune(state, model, context)
        )
        own = jnp.where(is_last(context), FREE, context.task.position)
        return PackNetState(
            state.owners, jnp.array(False), state.latest.at[problems.number(context.task)].set(own)
        ), at_rest(model)

    def begin_task(state: PackNetState, model: Model, context: Context) -> tuple[PackNetState, Model]:
        return state._replace(latest=state.latest.at[problems.number(context.task)].set(FREE)), model

    def weights(state: PackNetState, params: Any, task: ActiveTask) -> Any:
        """A finished task plays with the weights that it ended with. Any other has them all."""
        return _up_to(
            state.latest.at[problems.number(task)].get(mode="fill", fill_value=FREE), params, state.owners
        )

    def log(state: PackNetState) -> dict[str, Array]:
        kernels = jnp.concatenate([x.ravel() for x in jax.tree.leaves(state.owners) if x.ndim > 1])
        return {"free_weights": (kernels == FREE).mean()}

    return Method(
        hyper=options.traced(),
        init=init,
        begin_task=begin_task,
        end_task=end_task,
        transform_gradients=only_unfrozen,
        log=log,
        weights=weights,
        after_update=after_update,
        plan=("prune",) * (len(tasks) - 1) + ("keep all",),
    )


def _up_to(position: Array, params: Any, owners: Any) -> Any:
    return jax.tree.map(lambda x, owner: jnp.where(owner <= position, x, 0.0), params, owners)


PACKNET = MethodRecipe(
    "packnet",
    "Prune, retrain and freeze a share of the weights for each task",
    PackNetOptions,
    _build,
    requires=frozenset(
        {Capability.OWN_WEIGHTS, Capability.STILL_WEIGHTS, Capability.ONE_NETWORK, Capability.NO_STATISTICS}
    ),
    caveat="packnet is told which task it is evaluated on.",
)
"""Gives each task a share of every kernel, and plays a finished task with the weights that it ended with."""
