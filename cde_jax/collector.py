"""Filling the replay: the ensemble's members act, until a round's transitions are stored."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from operator import itemgetter
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from cde_jax.actors import Actors, Outcome, Unpacked, start_actors, step_actors
from cde_jax.network import QNetwork
from cde_jax.options import DqnOptions
from cde_jax.policy import epsilon_greedy, for_deciding
from cde_jax.replay import Replay, Transition
from cde_jax.roster import Roster
from crl_jax.batching import largest_in_batch
from crl_jax.environment import EnvSpec, Packing
from crl_jax.task import ActiveTask


class Gathering(NamedTuple):
    """What acting changes. `credit` counts the transitions that no update has been made for yet."""

    actors: Actors
    roster: Roster
    replay: Replay
    credit: Array


class Tally(NamedTuple):
    """`sums` has each measure's total over the episodes that finished."""

    counts: dict[str, Array]
    sums: dict[str, Array]

    @classmethod
    def of(cls, outcome: Outcome, active: Array) -> "Tally":
        counts = {
            "episodes": outcome.finished.sum(),
            "transitions": outcome.complete.sum(),
            "environment_steps": jnp.int32(active) * len(outcome.finished),
        }
        return cls(
            counts, {name: jnp.where(outcome.finished, x, 0.0).sum() for name, x in outcome.episodes.items()}
        )


@dataclass(frozen=True)
class Collector:
    """`rank_by` names the measure that scores a member's episodes. With one member, it is None."""

    spec: EnvSpec
    options: DqnOptions
    network: QNetwork
    rank_by: str | None
    in_turn: bool

    @property
    def packing(self) -> Packing:
        return self.spec.packing or Unpacked()

    def start(self, key: Array, task: ActiveTask, allowed: Array) -> Actors:
        return start_actors(key, task, self.options.environments, self.packing, allowed)

    def collect(
        self,
        key: Array,
        task: ActiveTask,
        start: Gathering,
        wanted: int,
        *,
        params: Any,
        epsilon: Array,
        allowed: Array,
        discount: Array,
    ) -> tuple[Gathering, Tally]:
        """Step until `credit` is at least `wanted`. Under `vmap`, a seed with enough waits for the rest."""

        values_of = self._acting_values(params)

        def step(carry: tuple[Gathering, Tally, int]) -> tuple[Gathering, Tally, int]:
            (actors, roster, replay, credit), tally, time = carry
            active = credit < wanted
            action_key, env_key = jax.random.split(jax.random.fold_in(key, time))
            drivers = jnp.broadcast_to(roster.driving, actors.deciding.shape[::-1]).T
            values = values_of(actors.observation, drivers, actors.deciding & active)
            action = epsilon_greedy(action_key, values, actors.legal, epsilon)
            actors, outcome = self._step(
                env_key, task, actors, action, active, allowed=allowed, discount=discount
            )
            if self.rank_by:
                scores = outcome.episodes.get(self.rank_by, outcome.episodes["return"])
                roster = roster.record(scores, outcome.finished).rotate(outcome.finished)
            replay = replay.add(outcome.transitions, outcome.complete)
            tally = jax.tree.map(jnp.add, tally, Tally.of(outcome, active))
            return Gathering(actors, roster, replay, credit + outcome.complete.sum()), tally, time + 1

        zeros = jax.tree.map(jnp.zeros_like, jax.eval_shape(Tally.of, self._outcome_shapes(task), True))
        end = jax.lax.while_loop(
            lambda carry: largest_in_batch(carry[0].credit < wanted), step, (start, zeros, 0)
        )
        return end[:2]

    def unpack(self, rows: Transition) -> Transition:
        unpack = self.packing.unpack
        return rows._replace(
            observation=unpack(rows.observation), next_observation=unpack(rows.next_observation)
        )

    def actor_shapes(self, task: ActiveTask) -> Actors:
        return jax.eval_shape(self.start, jax.random.PRNGKey(0), task, task.action_mask)

    def row_shapes(self, task: ActiveTask) -> Transition:
        """Those of one packed transition."""
        rows = self._outcome_shapes(task).transitions
        return jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape[1:], x.dtype), rows)

    def _acting_values(self, params: Any) -> Callable[[Any, Array, Array], Array]:
        """From packed observations, their drivers and who decides, to each driver's Q-values."""
        unpack, actions = self.packing.unpack, self.spec.action_count
        # Sliced here, because inside the loop that would copy the weights at every step.
        members = [jax.tree.map(itemgetter(slot), params) for slot in range(len(jax.tree.leaves(params)[0]))]

        def of_member(own: Any, observations: Any) -> Array:
            return self.network.values(own, unpack(observations))

        def in_turn(observations: Any, drivers: Array, deciding: Array) -> Array:
            values = jnp.zeros((*deciding.shape, actions))
            for slot, own in enumerate(members):
                its = deciding & (drivers == slot)
                found = for_deciding(partial(of_member, own), observations, its, actions)
                values = jnp.where(its[..., None], found, values)
            return values

        def of_drivers(rows: tuple[Any, Array]) -> Array:
            values = jax.vmap(self.network.values, (0, None))(params, unpack(rows[0]))
            return jnp.take_along_axis(values, rows[1][None, :, None], 0)[0]

        def together(observations: Any, drivers: Array, deciding: Array) -> Array:
            return for_deciding(of_drivers, (observations, drivers), deciding, actions)

        return in_turn if self.in_turn else together

    @property
    def _step(self) -> partial[tuple[Actors, Outcome]]:
        return partial(step_actors, packing=self.packing, bootstrap_timeouts=self.options.bootstrap_timeouts)

    def _outcome_shapes(self, task: ActiveTask) -> Outcome:
        actors, key = self.actor_shapes(task), jax.random.PRNGKey(0)
        arguments = key, task, actors, actors.pending.action, True
        return jax.eval_shape(self._step, *arguments, allowed=task.action_mask, discount=1.0)[1]
