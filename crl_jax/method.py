"""The method contract: a continual-learning method is a state and a few optional hooks."""

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax.numpy as jnp
import optax
from jax import Array
from jax.typing import ArrayLike

from crl_jax.capabilities import Capability
from crl_jax.learner import Policy
from crl_jax.names import unknown_name
from crl_jax.task import ActiveTask
from crl_jax.trajectory import Outputs, Trajectory


class Model(NamedTuple):
    """The parameters that a learner trains, and their optimiser's state."""

    params: Any
    opt_state: Any

    def map_weights(self, change: Callable[[Any], Any]) -> "Model":
        """Apply `change` to the parameters, and also to those of a target network if there is one."""
        return self._replace(params=change(self.params))


class ModelWithTarget(NamedTuple):
    """The `Model` of a learner with a target network, whose parameters trail the trained ones."""

    params: Any
    opt_state: Any
    target: Any

    def map_weights(self, change: Callable[[Any], Any]) -> "ModelWithTarget":
        """Apply `change` to the parameters of both networks."""
        return self._replace(params=change(self.params), target=change(self.target))


@dataclass(frozen=True)
class Context:
    """What a learner offers to a hook. Its functions take trainable parameters, such as `model.params`.

    Attributes:
        key: A random key for this call alone.
        task: The task that is being trained.
        hyper: The traced hyperparameters of the learner and of the method.
        policy: The policy as it was before the hook. It takes raw observations.
        fresh_model: `(key) -> Model` draws an untrained one.
        draw_samples: `(key, count) -> Trajectory` gives decisions of the current task along one leading axis.
        log_likelihood: `(params, sample) -> scalar`, whose gradients give the Fisher information.
        steps: How much of the task's budget is used.
        outputs: `(params, sample) -> vector` gives the Q-values, or the policy's numbers and then the value.
        forward: `(params, batch) -> Outputs` runs the network on decisions with any leading axes.
        activations: `(params, batch) -> {layer: array}` gives each hidden layer's activations, as a matrix
            with one column for each unit. A convolution's channel is one unit.
        loss_scale: How many decisions the learner's loss sums over, or 1 if it is their mean. A penalty that
            is multiplied by this has the same strength at every batch size.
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
    forward: Any = None
    activations: Any = None
    loss_scale: float = 1.0


def _unchanged(state: Any, value: Any, *_: Any) -> tuple[Any, Any]:
    return state, value


@dataclass(frozen=True, eq=False)
class Method:
    """Pure hooks around any learner. Each one's default does nothing, so `Method()` is fine-tuning.

    `state` is the method's own, and goes into checkpoints. All hooks are compiled, and vmapped over seeds.

    Attributes:
        hyper: Traced hyperparameters and their values. Hooks must read them from `context.hyper`.
        init: `(key, params, row) -> state`. `row` has the shapes of one row of a training batch.
        begin_task: `(state, model, context) -> (state, model)` runs before each task.
        end_task: `(state, model, context) -> (state, model)` runs after each task.
        extra_batch: `(state, batch, context) -> (state, batch)` sees each update's `Trajectory`, and may add
            rows to it.
        extra_loss: `(state, params, context) -> scalar` is added to the learner's loss.
        transform_gradients: `(state, gradients, params, context) -> (state, gradients)` runs before clipping.
        choose_actions: `(state, action_mask) -> action_mask` says which of a task's actions the agent uses.
        log: `(state) -> {name: scalar}` adds to the training log.
        optimiser: Replaces the learner's RMSProp or Adam. Its `update` also gets `key` and `hyper`, and gives
            the direction of which the learner subtracts the multiple `hyper["step_size"]`.
        trainable: `(key, untrained weights) -> params` says what the optimiser trains in their place.
        weights: `(state, params, task) -> weights` gives the network's weights for a task, differentiably.
        output_loss: `(state, outputs, batch, context) -> array` gives a loss for each decision, from the
            learner's own forward pass. The learner sums or averages it as it does its own loss.
        after_update: `(state, model, batch, context) -> (state, model)` runs after each gradient step.
        requires: What the method needs of its learner and of the methods that it is chained with.
        removes: What it takes away from those methods.
        starts_afresh: Each task is learned from untrained weights, so exploration starts again too.
        name: Names the method in errors. In a chain, it also keeps its hyperparameters apart from others'.
        plan: For each task, whatever the method does differently there because of later tasks. A branch
            trains a task again if its entry differs from the source run's, and cannot add such a method.
        parts: The methods of a chain.
    """

    hyper: Mapping[str, float] = field(default_factory=dict)
    init: Callable[[Array, Any, Any], Any] = lambda key, params, row: ()
    begin_task: Callable[[Any, Model, Context], tuple[Any, Model]] = _unchanged
    end_task: Callable[[Any, Model, Context], tuple[Any, Model]] = _unchanged
    extra_batch: Callable[[Any, Trajectory, Context], tuple[Any, Trajectory]] = _unchanged
    extra_loss: Callable[[Any, Any, Context], Array | float] = lambda state, params, context: 0.0
    transform_gradients: Callable[[Any, Any, Any, Context], tuple[Any, Any]] = _unchanged
    choose_actions: Callable[[Any, Array], Array] = lambda state, action_mask: action_mask
    log: Callable[[Any], dict[str, Array]] = lambda state: {}
    optimiser: optax.GradientTransformationExtraArgs | None = None
    trainable: Callable[[Array, Any], Any] = lambda key, weights: weights
    weights: Callable[[Any, Any, ActiveTask], Any] = lambda state, params, task: params
    output_loss: Callable[[Any, Outputs, Trajectory, Context], Array | float] = lambda *_: 0.0
    after_update: Callable[[Any, Model, Trajectory, Context], tuple[Any, Model]] = _unchanged
    requires: frozenset[Capability] = frozenset()
    removes: frozenset[Capability] = frozenset()
    starts_afresh: bool = False
    name: str = ""
    plan: tuple[Any, ...] = ()
    parts: tuple["Method", ...] = ()

    def has(self, hook: str) -> bool:
        """Whether the method gives this hook, rather than leaving it at its default."""
        return getattr(self, hook) is not getattr(Method, hook)


def merge_named(*groups: Mapping[str, Any]) -> dict[str, Any]:
    """Join mappings of hyperparameters or logged values, none of which may hide another."""
    clashes = [name for name, uses in Counter(name for group in groups for name in group).items() if uses > 1]
    if clashes:
        raise ValueError(f"{clashes[0]!r} is defined twice; give the method's own another name")
    return {name: value for group in groups for name, value in group.items()}


def resolve_hyper(configured: Mapping[str, float], given: Mapping[str, ArrayLike] | None) -> dict[str, Array]:
    """Return a learner's traced hyperparameters, with the `given` ones in place of the `configured`."""
    for name in given or {}:
        if name not in configured:
            raise ValueError(unknown_name("hyperparameter", name, configured))
    return {name: jnp.asarray(value, jnp.float32) for name, value in {**configured, **(given or {})}.items()}
