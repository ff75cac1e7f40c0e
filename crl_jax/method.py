"""The method contract: a continual-learning method is a state and a few optional hooks."""

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array
from jax.typing import ArrayLike

from crl_jax.learner import Policy
from crl_jax.names import unknown_name
from crl_jax.task import ActiveTask


class Model(NamedTuple):
    """The weights that a learner trains, and their optimiser's state."""

    params: Any
    opt_state: Any


@dataclass(frozen=True)
class Context:
    """What a learner offers to a hook.

    Attributes:
        key: A key for this call alone.
        hyper: The traced hyperparameters of the learner and the method.
        policy: The policy as it was before the hook.
        fresh_model: `(key) -> Model`, untrained.
        draw_samples: `(key, count) -> samples` of the current task, along a leading axis. Their
            observations are scaled, as those of a training batch are, while `policy` takes raw ones.
        log_likelihood: `(params, sample) -> scalar`, whose gradients give the Fisher information.
        steps: How much of the task's budget is used.
        outputs: `(params, sample) -> vector`: the Q-values, or the logits and the value.
    """

    key: Array
    task: ActiveTask
    hyper: Mapping[str, Array]
    policy: Policy
    fresh_model: Callable[[Array], Model]
    draw_samples: Callable[[Array, int], Any]
    log_likelihood: Callable[[Any, Any], Array]
    steps: Any = 0
    outputs: Any = None


def _unchanged(state: Any, value: Any, *_: Any) -> tuple[Any, Any]:
    return state, value


@dataclass(frozen=True, eq=False)
class Method:
    """Pure hooks around a learner. Each one's default does nothing, so `Method()` is fine-tuning.

    Attributes:
        hyper: Traced hyperparameters and their values. Hooks read them from `context.hyper`.
        init: `(key, params, row) -> state`. `row` has the shapes of one row of a training batch.
        begin_task: `(state, model, context) -> (state, model)`.
        end_task: Likewise.
        extra_batch: `(state, batch, context) -> (state, batch)`: the rows to learn from.
        extra_loss: `(state, params, context) -> scalar`, added to the learner's loss.
        transform_gradients: `(state, gradients, params, context) -> (state, gradients)`, before clipping.
        choose_actions: `(state, action_mask) -> action_mask`: what the agent uses of a task's actions.
        log: `(state) -> {name: scalar}` for the training log.
        optimiser: Replaces the learner's RMSProp or Adam. Its `update` also gets `key` and `hyper`, and
            gives the direction of which the learner subtracts the learning rate's multiple.
    """

    hyper: Mapping[str, float] = field(default_factory=dict)
    init: Callable[[Array, Any, Any], Any] = lambda key, params, row: ()
    begin_task: Callable[[Any, Model, Context], tuple[Any, Model]] = _unchanged
    end_task: Callable[[Any, Model, Context], tuple[Any, Model]] = _unchanged
    extra_batch: Callable[[Any, Any, Context], tuple[Any, Any]] = _unchanged
    extra_loss: Callable[[Any, Any, Context], Array | float] = lambda state, params, context: 0.0
    transform_gradients: Callable[[Any, Any, Any, Context], tuple[Any, Any]] = _unchanged
    choose_actions: Callable[[Any, Array], Array] = lambda state, action_mask: action_mask
    log: Callable[[Any], dict[str, Array]] = lambda state: {}
    optimiser: optax.GradientTransformationExtraArgs | None = None


def merge_named(*groups: Mapping[str, Any]) -> dict[str, Any]:
    """Join mappings of hyperparameters or logged values, none of which may hide another."""
    clashes = [name for name, uses in Counter(name for group in groups for name in group).items() if uses > 1]
    if clashes:
        raise ValueError(f"{clashes[0]!r} is defined twice; give the method's own another name")
    return {name: value for group in groups for name, value in group.items()}


def resolve_hyper(configured: Mapping[str, float], given: Mapping[str, ArrayLike] | None) -> dict[str, Array]:
    """A learner's traced hyperparameters, with the `given` ones in place of the `configured`."""
    for name in given or {}:
        if name not in configured:
            raise ValueError(unknown_name("hyperparameter", name, configured))
    return {name: jnp.asarray(value, jnp.float32) for name, value in {**configured, **(given or {})}.items()}


def chain(*methods: Method) -> Method:
    """One method that applies `methods` in order and adds their losses."""

    def own(context: Context, index: int) -> Context:
        return replace(context, key=jax.random.fold_in(context.key, index))

    def in_turn(hook: str) -> Callable[..., tuple[Any, Any]]:
        def run(states: tuple[Any, ...], value: Any, *arguments: Any) -> tuple[Any, Any]:
            *between, context = arguments
            updated = []
            for index, (method, state) in enumerate(zip(methods, states, strict=True)):
                state, value = getattr(method, hook)(state, value, *between, own(context, index))
                updated.append(state)
            return tuple(updated), value

        return run

    def init(key: Array, params: Any, row: Any) -> tuple[Any, ...]:
        return tuple(method.init(jax.random.fold_in(key, i), params, row) for i, method in enumerate(methods))

    def extra_loss(states: tuple[Any, ...], params: Any, context: Context) -> Array | float:
        return sum(method.extra_loss(states[i], params, own(context, i)) for i, method in enumerate(methods))

    def choose_actions(states: tuple[Any, ...], action_mask: Array) -> Array:
        for method, state in zip(methods, states, strict=True):
            action_mask = method.choose_actions(state, action_mask)
        return action_mask

    optimisers = [method.optimiser for method in methods if method.optimiser]
    if len(optimisers) > 1:
        raise ValueError("two of these methods replace the optimiser; leave one out")
    return Method(
        optimiser=next(iter(optimisers), None),
        hyper=merge_named(*(method.hyper for method in methods)),
        init=init,
        begin_task=in_turn("begin_task"),
        end_task=in_turn("end_task"),
        extra_batch=in_turn("extra_batch"),
        extra_loss=extra_loss,
        transform_gradients=in_turn("transform_gradients"),
        choose_actions=choose_actions,
        log=lambda states: merge_named(*(method.log(states[i]) for i, method in enumerate(methods))),
    )
