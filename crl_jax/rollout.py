"""The one collector of experience, for one agent or many."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from crl_jax import distributions, random
from crl_jax.actors import (
    ActorState,
    EpisodeStatistics,
    StepOutcome,
    Unpacked,
    begin_transitions,
    step_actors,
)
from crl_jax.batching import largest_in_batch
from crl_jax.environment import EnvSpec, Packing, is_screen
from crl_jax.policy import Decision, NetworkPolicy
from crl_jax.replay import NO_ROW, Replay
from crl_jax.task import ActiveTask
from crl_jax.trajectory import Trajectory


class Behaviour(NamedTuple):
    """All that the actors need from the learner for one rollout.

    Attributes:
        discount: The discount γ, with which the rewards between an agent's decisions are summed.
        loss_mask: Actions that the loss takes its softmax over besides the legal ones, if any.
        final_mask: The actions that a transition's `final_action_mask` may have. By default, the policy's.
    """

    policy: NetworkPolicy
    discount: Array
    loss_mask: Array | None = None
    final_mask: Array | None = None


class Collection(NamedTuple):
    """What collecting changes.

    Attributes:
        replay: Where transitions go, unless the collector is dense.
        backlog: How many of the replay's newest transitions no update has been made for yet.
        tracker: The caller's own account of the episodes, if it keeps one.
    """

    actors: ActorState
    replay: Any = None
    backlog: Any = None
    tracker: Any = None


@dataclass(frozen=True)
class Collector:
    """Steps `environments` copies of an environment, and records each agent's transitions.

    A `dense` collector serves single agents: each step gives one transition in each environment, so a rollout
    is a plain scan. Otherwise the transitions go into a linked replay as they are completed.
    """

    spec: EnvSpec
    environments: int
    bootstrap_timeouts: bool
    dense: bool

    @property
    def packing(self) -> Packing:
        """The form in which observations are recorded."""
        return Unpacked() if self.dense or self.spec.packing is None else self.spec.packing

    @property
    def rows_per_step(self) -> int:
        """The most transitions that one step can complete."""
        return self.environments * (self.spec.agents or 1)

    def start(self, key: Array, task: ActiveTask, policy: NetworkPolicy) -> ActorState:
        """Begin a new episode in every environment."""
        env_state, first = task.reset(random.split(key, self.environments))
        observation, zeros = self.packing.pack(first.observation), jnp.zeros(self.environments)
        carry = policy.network.initial_carry(first.deciding.shape)
        last_row = None if self.dense else jnp.full(self.rows_per_step, NO_ROW, jnp.int32)
        actors = ActorState(env_state, observation, first.action_mask, first.deciding, carry, zeros, zeros)
        if self.spec.agents:
            decision = jax.eval_shape(self.decide, Behaviour(policy, zeros[0]), key, actors)
            pending = begin_transitions(actors, jax.tree.map(jnp.zeros_like, decision))
            actors = actors._replace(pending=pending, is_pending=jnp.zeros_like(first.deciding))
        return actors._replace(last_row=last_row)

    def decide(self, behaviour: Behaviour, key: Array, actors: ActorState) -> Decision:
        """Sample an action for every agent that decides now."""
        policy = behaviour.policy
        outputs = policy.outputs(actors.observation, actors.carry, actors.deciding, self.packing.unpack)
        decision = policy.decide(outputs, actors.carry, actors.action_mask, actors.deciding, key)
        if behaviour.loss_mask is None:
            return decision
        mask = behaviour.loss_mask | decision.action_mask
        log_prob = distributions.log_prob(outputs.logits, mask, decision.action)
        return decision._replace(action_mask=mask, log_prob=log_prob)

    def step_keys(self, key: Array, time: Array | int) -> Array:
        """Return the keys of one step: the first for the actions, and then one for each environment."""
        action_key, env_key = random.split(random.fold_in(key, time))
        return jnp.concatenate([action_key[None], random.split(env_key, self.environments)])

    def unroll(
        self, keys: Array, task: ActiveTask, actors: ActorState, behaviour: Behaviour
    ) -> tuple[ActorState, Trajectory, EpisodeStatistics]:
        """Make one step for each row of `keys`, and return each environment's steps as one row."""

        def step(actors: ActorState, keys: Array) -> tuple[ActorState, StepOutcome]:
            return self._step(keys, task, actors, self.decide(behaviour, keys[0], actors), behaviour)

        with jax.named_scope("simulator step"):
            actors, outcome = jax.lax.scan(step, actors, keys)
        rows = jax.tree.map(_rows_first, outcome.transitions)
        rows = rows.as_fresh(
            rows.cut.at[:, -1].set(True), jnp.arange(rows.reward.size).reshape(len(keys), -1).T
        )
        return (
            actors,
            rows,
            EpisodeStatistics.of(outcome._replace(transitions=rows, complete=outcome.complete.T)),
        )

    def fill(
        self,
        key: Array,
        task: ActiveTask,
        start: Collection,
        behaviour: Behaviour,
        wanted: int,
        decide: Callable[[Array, ActorState, Any], Decision] | None = None,
        track: Callable[[Any, StepOutcome], Any] = lambda tracker, outcome: tracker,
    ) -> tuple[Collection, EpisodeStatistics]:
        """Step until the backlog is at least `wanted`. Under `vmap`, a seed with enough waits for the rest.

        Args:
            decide: `(key, actors, tracker) -> Decision`, to act in place of the behaviour's policy.
            track: `(tracker, outcome) -> tracker`, which is called after every step.
        """

        def step(
            loop: tuple[Collection, EpisodeStatistics, int],
        ) -> tuple[Collection, EpisodeStatistics, int]:
            (actors, replay, backlog, tracker), statistics, time = loop
            active, keys = backlog < wanted, self.step_keys(key, time)
            acting = actors._replace(deciding=actors.deciding & active)
            decision = decide(keys[0], acting, tracker) if decide else self.decide(behaviour, keys[0], acting)
            actors, outcome = self._step(keys, task, actors, decision, behaviour, active)
            replay, numbers = replay.add_linked(
                _stored(outcome.transitions), outcome.complete, actors.last_row
            )
            last_row = jnp.where(outcome.ended, NO_ROW, jnp.where(outcome.complete, numbers, actors.last_row))
            collection = Collection(
                actors._replace(last_row=last_row),
                replay,
                backlog + outcome.complete.sum(),
                track(tracker, outcome),
            )
            return collection, jax.tree.map(jnp.add, statistics, EpisodeStatistics.of(outcome)), time + 1

        shapes = jax.eval_shape(EpisodeStatistics.of, self._outcome_shapes(task, start.actors, behaviour))
        loop = start, jax.tree.map(jnp.zeros_like, shapes), 0
        # An accelerator waits for the host before each step. A loop of fixed length that skips the needless
        # steps is slower still, because each skip is also a wait.
        with jax.named_scope("simulator step"):
            return jax.lax.while_loop(lambda loop: largest_in_batch(loop[0].backlog < wanted), step, loop)[:2]

    def empty_replay(
        self, task: ActiveTask, actors: ActorState, behaviour: Behaviour, capacity: int
    ) -> Replay:
        """Make a replay that `fill` can store `capacity` transitions in."""
        rows = _stored(self._outcome_shapes(task, actors, behaviour).transitions)
        return Replay.empty(jax.eval_shape(partial(Trajectory.take, rows=jnp.int32(0)), rows), capacity, True)

    def sample(
        self, key: Array, task: ActiveTask, behaviour: Behaviour, count: int, spacing: int
    ) -> Trajectory:
        """Play new episodes, and return `count` of their decisions that lie `spacing` apart."""
        env_key, actor_key = random.split(key)
        # Long rollouts, or the samples would be mostly start states.
        own = replace(self, environments=min(self.environments, max(1, count // 200)))
        actors = own.start(env_key, task, behaviour.policy)
        length = spacing * -(-count // (own.environments * spacing))
        size, start = length * own.environments, Collection(actors)
        if not self.dense:
            start = Collection(
                actors, own.empty_replay(task, actors, behaviour, size + own.rows_per_step), jnp.int32(0)
            )

        def stretch(collection: Collection, key: Array) -> tuple[Collection, Trajectory]:
            if self.dense:
                keys = random.split(key, (length, 1 + own.environments))
                actors, rows, _ = own.unroll(keys, task, collection.actors, behaviour)
                collection = Collection(actors)
            else:
                collection, rows = take_backlog(own.fill(key, task, collection, behaviour, size)[0], size)
            return collection, jax.tree.map(lambda x: x[::spacing], rows.reshape(-1))

        keys = random.split(actor_key, spacing) if spacing > 1 else actor_key[None]
        end, rows = jax.lax.scan(stretch, start, keys)
        task.close(end.actors.env_state)
        return jax.tree.map(lambda x: x[:count], rows.reshape(-1))

    def _step(
        self,
        keys: Array,
        task: ActiveTask,
        actors: ActorState,
        decision: Decision,
        behaviour: Behaviour,
        active: Any = None,
    ) -> tuple[ActorState, StepOutcome]:
        return step_actors(
            keys[1:],
            task,
            actors,
            decision,
            packing=self.packing,
            allowed=behaviour.policy.action_mask if behaviour.final_mask is None else behaviour.final_mask,
            discount=behaviour.discount,
            bootstrap_timeouts=self.bootstrap_timeouts,
            active=active,
        )

    def _outcome_shapes(self, task: ActiveTask, actors: ActorState, behaviour: Behaviour) -> StepOutcome:
        return self._any_step.eval_shape(task, actors, behaviour)

    @cached_property
    def _any_step(self) -> Any:
        """A step whose shapes JAX remembers, since a large simulator takes long to trace."""

        def step(task: ActiveTask, actors: ActorState, behaviour: Behaviour) -> StepOutcome:
            keys = self.step_keys(jax.random.PRNGKey(0), 0)
            return self._step(keys, task, actors, self.decide(behaviour, keys[0], actors), behaviour, True)[1]

        return jax.jit(step)


def take_backlog(collection: Collection, count: int) -> tuple[Collection, Trajectory]:
    """Take the oldest `count` transitions of the backlog, sorted so that each agent's follow each other."""
    replay, numbers = collection.replay, jnp.arange(count)
    places = (replay.added - collection.backlog + numbers) % replay.capacity
    following = numbers + replay.gaps[places]
    last = following = jnp.where(following < count, following, numbers)
    # The transitions of one agent's episode all lead to the same last one, which so serves as their label.
    for _ in range((count - 1).bit_length()):
        last = last[last]
    order = jnp.argsort(last, stable=True)
    rows = replay.at(places[order])
    cut = (following[order] == order) | (rows.discount == 0)
    return collection._replace(backlog=collection.backlog - count), rows.as_fresh(cut, order)


def _stored(transitions: Trajectory) -> Trajectory:
    """Leave out the cuts, since the replay's links say where an agent's decisions follow each other."""
    return transitions._replace(cut=None)


def _rows_first(x: Array) -> Array:
    """Swap time and row. On a CPU, gathering whole screens is twenty times as fast as transposing them."""
    length, rows, *shape = x.shape
    if not is_screen(tuple(shape)):
        return x.swapaxes(0, 1)
    order = np.arange(length * rows).reshape(length, rows).T
    return x.reshape(length * rows, -1)[order].reshape(rows, length, *shape)
