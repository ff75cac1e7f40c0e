"""Stepping a batch of environments, and cutting each agent's steps into transitions."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from cde_jax.replay import NO_ROW, Transition
from crl_jax import masked
from crl_jax.batching import select
from crl_jax.environment import Packing, TimeStep
from crl_jax.task import ActiveTask


@dataclass(frozen=True)
class Unpacked:
    """The packing of an environment that offers none."""

    def pack(self, observation: Array) -> Array:
        return observation

    def unpack(self, packed: Array) -> Array:
        return packed


class Choice(NamedTuple):
    """Each agent's action, and what its transition is to keep as its `note`."""

    action: Array
    note: Any = ()


class Pending(NamedTuple):
    """An agent's last decision and what has followed so far. It counts only while `open`."""

    open: Array
    observation: Any
    choice: Choice
    reward: Array
    discount: Array


class Actors(NamedTuple):
    """Environments in mid-episode. Observations are packed.

    Attributes:
        totals: Each episode's return and length so far.
        last_row: By agent, in one axis: the replay's number for its latest transition of this episode.
    """

    env_state: Any
    observation: Any
    legal: Array
    deciding: Array
    pending: Pending
    totals: dict[str, Array]
    last_row: Array


class Outcome(NamedTuple):
    """A step's `transitions`, a row per agent, of which those `complete` count, and who has `ended`.

    Attributes:
        episodes: Return, length and the environment's info, for the environments that have `finished`.
        non_finite: Counts of what the environment gave that was NaN or infinite.
    """

    transitions: Transition
    complete: Array
    ended: Array
    episodes: dict[str, Array]
    finished: Array
    non_finite: dict[str, Array]


def start_actors(
    key: Array, task: ActiveTask, count: int, packing: Packing, allowed: Array, note: Any
) -> Actors:
    env_state, timestep = task.reset(jax.random.split(key, count))
    observation, zeros = packing.pack(timestep.observation), jnp.zeros(timestep.deciding.shape)
    notes = jax.tree.map(lambda x: jnp.zeros((*zeros.shape, *x.shape), x.dtype), note)
    pending = Pending(zeros.astype(bool), observation, Choice(zeros.astype(jnp.int32), notes), zeros, zeros)
    totals = {name: jnp.zeros(count) for name in ("return", "length")}
    legal = masked.narrow(timestep.action_mask, allowed)
    return Actors(
        env_state,
        observation,
        legal,
        timestep.deciding,
        pending,
        totals,
        jnp.full(zeros.size, NO_ROW, jnp.int32),
    )


def step_actors(
    key: Array,
    task: ActiveTask,
    actors: Actors,
    choice: Choice,
    active: Array,
    *,
    packing: Packing,
    allowed: Array,
    discount: Array,
    bootstrap_timeouts: bool,
) -> tuple[Actors, Outcome]:
    """Unless `active`, nothing moves, completes or finishes."""
    count, shape = len(actors.deciding), actors.deciding.shape
    decided = Pending(actors.deciding, actors.observation, choice, jnp.zeros(shape), jnp.ones(shape))
    pending = select(actors.deciding, decided, actors.pending)
    env_state, timestep = task.step_some(
        jax.random.split(key, count), actors.env_state, choice.action, jnp.full(count, active)
    )
    reward, terminal = task.for_learning(timestep)
    terminal |= timestep.truncated & (not bootstrap_timeouts)
    pending = pending._replace(
        reward=pending.reward + pending.discount * reward,
        discount=jnp.where(terminal, 0.0, pending.discount * discount),
    )
    complete = pending.open & (timestep.deciding | timestep.ended)
    transitions = Transition(
        pending.observation,
        pending.choice.action,
        pending.reward,
        pending.discount,
        packing.pack(timestep.final_observation),
        masked.narrow(_final_mask(timestep), allowed),
        pending.choice.note,
    )

    finished = timestep.ended.reshape(count, -1).all(1)
    totals = {
        "return": actors.totals["return"] + timestep.reward.reshape(count, -1).sum(1),
        "length": actors.totals["length"] + 1,
    }
    moved = Actors(
        env_state,
        packing.pack(timestep.observation),
        masked.narrow(timestep.action_mask, allowed),
        timestep.deciding,
        pending._replace(open=pending.open & ~complete),
        {name: jnp.where(finished, 0.0, total) for name, total in totals.items()},
        actors.last_row,
    )
    rows = jax.tree.map(lambda x: x.reshape(complete.size, *x.shape[len(shape) :]), transitions)
    outcome = Outcome(
        rows,
        complete.ravel() & active,
        timestep.ended.ravel() & active,
        totals | timestep.info,
        finished & active,
        {name: count * active for name, count in task.count_non_finite(timestep).items()},
    )
    return select(active, moved, actors), outcome


def _final_mask(timestep: TimeStep) -> Array:
    return timestep.action_mask if timestep.final_action_mask is None else timestep.final_action_mask
