"""Modulating masks (Ben-Iwhiwhu et al., 2023): each task learns which fixed, random weights to use."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from flax.traverse_util import flatten_dict, unflatten_dict
from jax import Array
from jax.flatten_util import ravel_pytree

from aacl_jax.adaptation import Adaptation
from aacl_jax.impala import Impala
from aacl_jax.options import ImpalaOptions
from crl_jax.batching import select
from crl_jax.method import Context, Method, Model
from crl_jax.options import Options
from crl_jax.recipe import Recipe
from crl_jax.task import ActiveTask, Problems, Task

_NONE = -1


class MaskOptions(Options):
    combine: bool = True


class MaskState(NamedTuple):
    """`signs` and `scores` have an array per layer. The scores' last slot is for tasks never trained on.

    Attributes:
        learned: The slots whose scores a finished task left.
        current: The slot whose scores the optimiser has now, if any.
    """

    signs: Any
    scores: Any
    learned: Array
    current: Array


def masks(problems: Problems, combine: bool) -> tuple[Method, Adaptation]:
    slots = problems.count + 1

    def trainable(key: Array, weights: Any) -> Any:
        scores = {".".join(path[:-1]): x for path, x in flatten_dict(weights).items() if path[-1] == "kernel"}
        return {"scores": scores, "mixing": dict.fromkeys(scores, jnp.zeros(slots))}

    def init(key: Array, params: Any, row: Any) -> MaskState:
        flat, unflatten = ravel_pytree(params["scores"])
        draws = jax.vmap(unflatten)(jax.random.uniform(key, (1 + slots, len(flat)), minval=-1.0))
        signs = jax.tree.map(lambda x: x[0] >= 0, draws)
        scores = jax.tree.map(lambda x: x[1:] / x.shape[1] ** 0.5, draws)
        return MaskState(signs, scores, jnp.zeros(slots, bool), jnp.int32(_NONE))

    def stored(state: MaskState, slot: Array) -> Any:
        scores = jax.tree.map(lambda x: x[slot], state.scores)
        return {"scores": scores, "mixing": dict.fromkeys(scores, jnp.zeros(slots))}

    def scores_for(state: MaskState, params: Any, slot: Array) -> Any:
        """A new task mixes its own scores with the finished tasks'. One that comes again has only its own."""
        params = select(slot == state.current, params, stored(state, slot))
        if not combine:
            return params["scores"]
        own = jnp.arange(slots) == slot

        def mix(scores: Array, logits: Array, every: Array) -> Array:
            shares = jax.nn.softmax(logits, where=own | (state.learned & ~state.learned[slot]))
            return shares[slot] * scores + (jnp.where(own, 0.0, shares)[:, None, None] * every).sum(0)

        return jax.tree.map(mix, params["scores"], params["mixing"], state.scores)

    def weights(state: MaskState, params: Any, task: ActiveTask) -> Any:
        layers: dict[str, Array] = {}
        for name, score in scores_for(state, params, problems.number(task)).items():
            mask = (score >= 0) + (
                score - jax.lax.stop_gradient(score)
            )  # The gradient passes straight through.
            fixed = jnp.where(state.signs[name], 1.0, -1.0) * (2 / len(score)) ** 0.5
            layers |= {f"{name}.kernel": fixed * mask, f"{name}.bias": jnp.zeros(score.shape[1])}
        return unflatten_dict(layers, sep=".")

    def begin_task(state: MaskState, model: Model, context: Context) -> tuple[MaskState, Model]:
        slot = problems.number(context.task)
        return state._replace(current=slot), model._replace(params=stored(state, slot))

    def end_task(state: MaskState, model: Model, context: Context) -> tuple[MaskState, Model]:
        slot = state.current
        scores = jax.tree.map(
            lambda every, own: every.at[slot].set(own), state.scores, scores_for(state, model.params, slot)
        )
        return MaskState(state.signs, scores, state.learned.at[slot].set(True), jnp.int32(_NONE)), model

    return Method(init=init, begin_task=begin_task, end_task=end_task), Adaptation(trainable, weights)


def _build(options: MaskOptions, learner_options: ImpalaOptions, tasks: Sequence[Task]) -> Impala:
    method, adaptation = masks(Problems(tasks), options.combine)
    return Impala(tasks[0].env.spec, learner_options, method, adaptation=adaptation)


RECIPE = Recipe(
    "Learn a mask over fixed random weights for each task",
    MaskOptions,
    ImpalaOptions,
    _build,
    caveat="Mask is told which task it plays and keeps a mask for each, so it cannot forget.",
)
