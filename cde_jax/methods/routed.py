"""CDE with a frozen anchor for each task, and a router that chooses among them at each decision.

The method is ours, and docs/guides/cde-routed.md describes it.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Annotated, Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike
from pydantic import Field

from cde_jax.dqn import Dqn, DqnState
from cde_jax.options import DqnOptions
from cde_jax.routing import RoutedPolicy
from crl_jax import random
from crl_jax.algorithm import Log
from crl_jax.batching import select
from crl_jax.capabilities import Capability
from crl_jax.chaining import own_state, with_own_state
from crl_jax.method import Context, Method, Model
from crl_jax.options import Count, Options
from crl_jax.recipe import Recipe
from crl_jax.task import ActiveTask, Problems, Task
from crl_jax.trajectory import Trajectory

_NEEDS = frozenset({Capability.Q_VALUES, Capability.REPLAY, Capability.OWN_WEIGHTS, Capability.NO_STATISTICS})
# Every anchor is compiled into the policy.
_MOST_ANCHORS = 64


class RoutedOptions(Options):
    """The options of CDE with a router."""

    stored_observations: Annotated[Count, Field(ge=1, le=65_536)] = 256
    """How many observations from its task's replay each anchor keeps for the router."""


class RoutedState(NamedTuple):
    """A slot for each different task of the sequence. `RoutedPolicy` describes the fields."""

    params: Any
    examples: Array
    action_sets: Array
    known: Array


@dataclass(frozen=True, eq=False)
class Routed(Dqn):
    """DQN that leaves a copy of its network behind for each task. Only the present task's network trains."""

    settings: RoutedOptions = field(default_factory=RoutedOptions)
    problems: Any = None

    @property
    def can_start_warm(self) -> bool:
        """Whether training can start from a saved policy, which has no single network to go on from."""
        return False

    def init(self, key: Array, task: ActiveTask, hyper: Mapping[str, ArrayLike] | None = None) -> DqnState:
        """Return an untrained state, whose network is also the first task's anchor."""
        state = super().init(key, task, hyper)
        return self._with_anchor(
            state, task, jnp.zeros_like(own_state(state.method, RoutedState).examples[0])
        )

    def train_chunk(self, state: Any, task: ActiveTask, updates: ArrayLike) -> tuple[Any, Log]:
        """Train as DQN does, and then bring the task's anchor and its examples up to date."""
        state, log = super().train_chunk(state, task, updates)
        replay, count = state.replay, self.settings.stored_observations
        of_this_task = jnp.minimum(state.updates * self.steps_per_update, replay.size)
        ages = random.randint(random.fold_in(state.key, 1), (count,), 0, of_this_task)
        rows = self.unpack(state.scales, replay.at((replay.added - 1 - ages) % replay.capacity))
        return self._with_anchor(state, task, jnp.float32(rows.observation).reshape(count, -1)), log

    def policy(self, state: Any, task: ActiveTask) -> RoutedPolicy:
        """Return the policy of all anchors, which knows of `task` only its actions."""
        anchors = own_state(state.method, RoutedState)
        return RoutedPolicy(**vars(super().policy(state, task)) | anchors._asdict())

    def _with_anchor(self, state: DqnState, task: ActiveTask, examples: Array) -> DqnState:
        anchor = RoutedState(state.model.params, examples, task.action_mask, jnp.bool(True))
        anchors, slot = own_state(state.method, RoutedState), self.problems.number(task)
        anchors = jax.tree.map(lambda every, one: every.at[slot].set(one), anchors, anchor)
        return state.replace(method=with_own_state(state.method, anchors))


def _resume(problems: Problems, state: RoutedState, model: Model, context: Context) -> tuple[Any, Model]:
    """A task that returns goes on from its own anchor, and a new one from the network that trained last."""
    slot = problems.number(context.task)
    own = jax.tree.map(lambda x: x[slot], state.params)
    return state, model.map_weights(lambda params: select(state.known[slot], own, params))


def _build(options: RoutedOptions, learner_options: DqnOptions, tasks: Sequence[Task]) -> Routed:
    problems = Problems(tasks)
    if problems.count > _MOST_ANCHORS:
        raise ValueError(f"it keeps at most {_MOST_ANCHORS} anchors, one for each different task; list fewer")

    def init(key: Array, params: Any, row: Trajectory) -> RoutedState:
        examples = jnp.zeros((options.stored_observations, row.observation.size))
        one = RoutedState(params, examples, jnp.zeros(row.action_mask.size, bool), jnp.bool(False))
        return jax.tree.map(lambda x: jnp.zeros((problems.count, *x.shape), x.dtype), one)

    method = Method(init=init, begin_task=partial(_resume, problems), requires=_NEEDS, name="cde-routed")
    return replace(
        Routed.for_tasks(learner_options, tasks), settings=options, problems=problems, method=method
    )


RECIPE = Recipe(
    "A frozen anchor for each task, and a router that chooses among them at each decision",
    RoutedOptions,
    DqnOptions,
    _build,
    memory_option="stored_observations",
    learner=Dqn,
    requires=_NEEDS,
)
