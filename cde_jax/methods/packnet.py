"""PackNet (Mallya and Lazebnik, 2018): each task trains the free weights, prunes, retrains and freezes."""

from collections.abc import Sequence
from dataclasses import replace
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
from crl_jax.batching import largest_in_batch, select
from crl_jax.method import Context, Method, Model
from crl_jax.options import Options
from crl_jax.recipe import Recipe
from crl_jax.task import ActiveTask, Problems, Task

FREE = 2**15 - 1


class PackNetOptions(Options):
    prune_share: Annotated[float, Field(ge=0, lt=1)] = 0.5
    retrain_share: Annotated[float, Field(gt=0, lt=1)] = 0.125


class PackNetState(NamedTuple):
    """`owners` has, for each weight, the position of the task that kept it, or `FREE`.

    Attributes:
        retraining: The current task has pruned, so that only its own weights learn.
        latest: By problem, the last task that finished it, or `FREE`.
    """

    owners: Any
    retraining: Array
    latest: Array


def keep_largest(weights: Array, owners: Array, prune_share: Array, position: Array) -> Array:
    """The owners, once this task has taken all of a layer's free weights but that share of the smallest."""
    free = owners == FREE
    ranks = jnp.argsort(jnp.argsort(jnp.where(free, jnp.abs(weights), jnp.inf).ravel())).reshape(free.shape)
    return jnp.where(
        free & (ranks >= jnp.floor(prune_share * free.sum())), position.astype(owners.dtype), owners
    )


def packnet(learner: Dqn, options: PackNetOptions, tasks: Sequence[Task]) -> Dqn:
    problems = Problems(tasks)

    def init(key: Array, params: Any, row: Any) -> PackNetState:
        # Only kernels are shared out. The first task has the biases.
        owners = jax.tree.map(lambda x: jnp.full(x.shape, FREE * (x.ndim == 2), jnp.int16), params)
        return PackNetState(owners, jnp.array(False), jnp.full(problems.count, FREE))

    def at_rest(model: Model) -> Model:
        """Adam's momentum would go on moving frozen weights."""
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

    def after_update(member: Member, batch: Transition, context: Context) -> Member:
        def start_retraining(member: Member) -> Member:
            state, model = prune(member.method, member.model, context)
            return select(due, member._replace(method=state, model=model), member)

        due = ~member.method.retraining & ~is_last(context)
        due &= context.steps >= (1 - options.retrain_share) * context.task.steps
        return jax.lax.cond(largest_in_batch(due), start_retraining, lambda member: member, member)

    def end_task(state: PackNetState, model: Model, context: Context) -> tuple[PackNetState, Model]:
        # A task of very few rounds has had no time to retrain.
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
        kernels = jnp.concatenate([x.ravel() for x in jax.tree.leaves(state.owners) if x.ndim == 2])
        return {"free_weights": (kernels == FREE).mean()}

    method = Method(
        hyper={"prune_share": options.prune_share},
        init=init,
        begin_task=begin_task,
        end_task=end_task,
        transform_gradients=only_unfrozen,
        log=log,
    )
    return replace(learner, method=method, adaptation=Adaptation(weights=weights, after_update=after_update))


def _up_to(position: Array, params: Any, owners: Any) -> Any:
    return jax.tree.map(lambda x, owner: jnp.where(owner <= position, x, 0.0), params, owners)


def _build(options: PackNetOptions, learner_options: DqnOptions, tasks: Sequence[Task]) -> Dqn:
    return packnet(fitted(learner_options, tasks), options, tasks)


RECIPE = Recipe(
    "DQN that prunes, retrains and freezes a share of its weights for each task",
    PackNetOptions,
    DqnOptions,
    _build,
    caveat="packnet is told which task it is evaluated on.",
)
