"""Filling the replay: environments step until a round's transitions are stored."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from cde_jax.actors import Actors, Choice, Outcome, Unpacked, start_actors, step_actors
from cde_jax.options import PerceptronOptions
from cde_jax.replay import NO_ROW, Future, Replay, Transition
from crl_jax.batching import largest_in_batch
from crl_jax.environment import EnvSpec, Packing
from crl_jax.observation_scale import scaled
from crl_jax.reward_scale import reward_moments
from crl_jax.scales import Scales
from crl_jax.screens import check_colour_screen
from crl_jax.task import ActiveTask


class Gathering(NamedTuple):
    """What acting changes.

    Attributes:
        roster: The learner's own account of who acts.
        credit: Transitions that are stored, and that no update has been made for yet.
    """

    actors: Actors
    roster: Any
    replay: Replay
    credit: Array


class Tally(NamedTuple):
    """`sums` has each measure's total over finished episodes, and `rewards` the transitions' moments."""

    counts: dict[str, Array]
    sums: dict[str, Array]
    rewards: Array

    @classmethod
    def of(cls, outcome: Outcome, active: Array) -> "Tally":
        counts = {
            "episodes": outcome.finished.sum(),
            "transitions": outcome.complete.sum(),
            "environment_steps": jnp.int32(active) * len(outcome.finished),
        }
        sums = {name: jnp.where(outcome.finished, x, 0.0).sum() for name, x in outcome.episodes.items()}
        rewards = reward_moments(jnp.where(outcome.complete, outcome.transitions.reward, 0.0))
        return cls(counts | outcome.non_finite, sums, rewards)

    def log(self) -> dict[str, Array]:
        """The episode means are NaN if none ended."""
        return self.counts | {f"episode_{name}": x / self.counts["episodes"] for name, x in self.sums.items()}


@dataclass(frozen=True)
class Collector:
    """`note` has the shapes of what a `Choice` notes of one agent's decision."""

    spec: EnvSpec
    options: PerceptronOptions
    note: Any = ()

    def __post_init__(self) -> None:
        if self.options.blue_screen:
            check_colour_screen(self.spec.observation_shape)
            if not self.options.scale_observations:
                raise ValueError("blue_screen is a part of scale_observations; turn both on, or both off")

    @property
    def packing(self) -> Packing:
        return self.spec.packing or Unpacked()

    @property
    def rows_per_step(self) -> int:
        return self.options.environments * (self.spec.agents or 1)

    def start(self, key: Array, task: ActiveTask, allowed: Array) -> Actors:
        return start_actors(key, task, self.options.environments, self.packing, allowed, self.note)

    def collect(
        self,
        key: Array,
        task: ActiveTask,
        start: Gathering,
        wanted: int,
        choose: Callable[[Array, Actors, Any], Choice],
        *,
        allowed: Array,
        discount: Array,
        record: Callable[[Any, Outcome], Any] = lambda roster, outcome: roster,
    ) -> tuple[Gathering, Tally]:
        """Step until `credit` is at least `wanted`. Under `vmap`, a seed with enough waits for the rest.

        `choose(key, actors, roster)` acts, and `record(roster, outcome)` gives the next roster.
        """

        def step(carry: tuple[Gathering, Tally, int]) -> tuple[Gathering, Tally, int]:
            (actors, roster, replay, credit), tally, time = carry
            active = credit < wanted
            action_key, env_key = jax.random.split(jax.random.fold_in(key, time))
            choice = choose(action_key, actors._replace(deciding=actors.deciding & active), roster)
            actors, outcome = self._step(
                env_key, task, actors, choice, active, allowed=allowed, discount=discount
            )
            replay, numbers = replay.add(outcome.transitions, outcome.complete, actors.last_row)
            last_row = jnp.where(outcome.ended, NO_ROW, jnp.where(outcome.complete, numbers, actors.last_row))
            gathering = Gathering(
                actors._replace(last_row=last_row),
                record(roster, outcome),
                replay,
                credit + outcome.complete.sum(),
            )
            return gathering, jax.tree.map(jnp.add, tally, Tally.of(outcome, active)), time + 1

        zeros = jax.tree.map(jnp.zeros_like, jax.eval_shape(Tally.of, self._outcome_shapes(task), True))
        end = jax.lax.while_loop(
            lambda carry: largest_in_batch(carry[0].credit < wanted), step, (start, zeros, 0)
        )
        return end[:2]

    def start_scales(self, key: Array, task: ActiveTask) -> Scales:
        """Measure the scales of the observations and rewards, as far as the options ask for them."""
        options = self.options
        return Scales.start(
            key,
            task,
            options.scale_observations,
            options.scale_rewards,
            dense=True,
            blue_screen=options.blue_screen,
        )

    def inputs(self, scales: Scales, packed: Any) -> Array:
        """Return stored observations as the networks take them."""
        return scaled(scales.observation, self.packing.unpack(packed))

    def unpack(self, scales: Scales, rows: Transition) -> Transition:
        """Return stored transitions as learners take them: unpacked, and with everything scaled."""
        inputs, note = partial(self.inputs, scales), rows.note
        return rows._replace(
            observation=inputs(rows.observation),
            reward=scales.rewards(rows.reward),
            next_observation=inputs(rows.next_observation),
            note=note._replace(observation=inputs(note.observation)) if isinstance(note, Future) else note,
        )

    def actor_shapes(self, task: ActiveTask) -> Actors:
        return jax.eval_shape(self.start, jax.random.PRNGKey(0), task, task.action_mask)

    def row_shapes(self, task: ActiveTask) -> Transition:
        """Those of one packed transition."""
        rows = self._outcome_shapes(task).transitions
        return jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape[1:], x.dtype), rows)

    @property
    def _step(self) -> partial[tuple[Actors, Outcome]]:
        return partial(step_actors, packing=self.packing, bootstrap_timeouts=self.options.bootstrap_timeouts)

    def _outcome_shapes(self, task: ActiveTask) -> Outcome:
        actors, key = self.actor_shapes(task), jax.random.PRNGKey(0)
        arguments = key, task, actors, actors.pending.choice, True
        return jax.eval_shape(self._step, *arguments, allowed=task.action_mask, discount=1.0)[1]
