"""Hindsight action sets: one Q-network for every set of actions, trained on transitions from any of them.

An action does the same in every task, so a stored transition is valid experience for every set that holds
its action. The method is ours, and docs/guides/hindsight.md describes it.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Annotated, Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike
from pydantic import Field

from cde_jax.action_sets import SetHead, SetNetwork, SetPolicy
from cde_jax.dqn import Dqn, DqnState, check_one_environment
from cde_jax.options import DqnOptions
from cde_jax.targets import n_step_transitions
from crl_jax import distributions, random
from crl_jax.algorithm import Log
from crl_jax.capabilities import Capability
from crl_jax.chaining import own_state, with_own_state
from crl_jax.method import Context, Method, Model
from crl_jax.methods.clear import rows_for
from crl_jax.networks import assembly
from crl_jax.networks.activations import RECTIFIERS, relu
from crl_jax.networks.torsos import Mlp
from crl_jax.options import Options, Share, Steps, Traced, Width
from crl_jax.policy import NetworkPolicy
from crl_jax.recipe import Recipe
from crl_jax.replay import Replay
from crl_jax.rollout import Behaviour
from crl_jax.task import ActiveTask, Task
from crl_jax.trajectory import Carry, Trajectory

_NEEDS = frozenset({Capability.Q_VALUES, Capability.REPLAY})


class HindsightOptions(Options):
    """The options of hindsight action sets."""

    hindsight_share: Annotated[Share, Traced] = 0.5
    """The share of samples that get a set drawn in hindsight. The others keep the one that was played."""
    action_gap: Annotated[float, Field(ge=0, lt=1), Traced] = 0.5
    """In advantage learning, a target loses this share of its action's gap to the best of its set."""
    replay_steps: Steps = 100_000
    """The size of the reservoir, in which all transitions so far are equally likely to be."""
    reservoir_share: Share = 0.5
    """The share of each minibatch that comes from the reservoir. The rest is from the learner's replay."""
    head_sizes: Annotated[tuple[Width, ...], Field(min_length=1, max_length=8)] = (128, 128)
    """The width of each dense layer that follows the torso, and mixes its features with the set."""
    sees_set: bool = True
    """The network is told the set. If false, one Q-value for each action must serve all sets."""


class HindsightState(NamedTuple):
    """The `reservoir` of transitions that outlast their tasks, and the actions `seen` in any task so far."""

    reservoir: Any
    seen: Array


def draw_sets(key: Array, seen: Array, action: Array) -> Array:
    """Draw, for each `action`, a set of the `seen` ones that holds it. Every size is equally likely."""
    density_key, member_key = random.split(key)
    density = random.uniform(density_key, (*action.shape, 1))
    members = random.uniform(member_key, (*action.shape, len(seen))) < density
    return (members & seen) | (action[..., None] == jnp.arange(len(seen)))


@dataclass(frozen=True, eq=False)
class Hindsight(Dqn):
    """DQN whose network is told a set of actions, and values each action as if only that set could follow."""

    settings: HindsightOptions = field(default_factory=HindsightOptions)

    @cached_property
    def network(self) -> SetNetwork:
        """The torso, followed by dense layers that also see the set."""
        settings, options = self.settings, self.options
        mixing = Mlp(
            settings.head_sizes, RECTIFIERS.get(options.activation, relu), layer_norm=options.layer_norm
        )
        plain = assembly.build_network(self.spec, options, self.chosen_torso(), SetHead(mixing, self.head()))
        fields = {name: getattr(plain, name) for name in plain.__dataclass_fields__}
        return SetNetwork(**fields, action_count=self.spec.action_count, sees_set=settings.sees_set)

    def init(self, key: Array, task: ActiveTask, hyper: Mapping[str, ArrayLike] | None = None) -> DqnState:
        """Return an untrained state, whose reservoir has rows like the replay's."""
        state = super().init(key, task, hyper)
        row = jax.eval_shape(state.replay.at, jnp.int32(0))
        return _with_reservoir(state, Replay.empty(row, self.settings.replay_steps, linked=True))

    def behaviour(self, state: Any, task: ActiveTask) -> Behaviour:
        """Return what the actors need. Transitions record all the legal actions, since any set may follow."""
        return super().behaviour(state, task)._replace(final_mask=jnp.ones_like(task.action_mask))

    def sample_round(self, state: DqnState, key: Array) -> tuple[DqnState, Trajectory]:
        """Offer the round's new transitions to the reservoir, and draw from both it and the replay."""
        (offer_key, old_key, new_key), count = random.split(key, 3), self.steps_per_update
        reservoir = own_state(state.method, HindsightState).reservoir.add_block_to_reservoir(
            offer_key, state.replay, state.replay.added - state.backlog - count, count
        )
        old = round(self.settings.reservoir_share * self.options.batch_size)
        parts = [
            self._draw(old_key, state, reservoir, (self.gradient_steps, old)),
            self._draw(new_key, state, state.replay, (self.gradient_steps, self.options.batch_size - old)),
        ]
        samples = jax.tree.map(lambda *x: jnp.concatenate(x, axis=1), *parts).reshape(-1, 1)
        return _with_reservoir(state, reservoir), samples

    def objective(
        self, weights: Any, batch: Trajectory, state: Any, task: ActiveTask, key: Array
    ) -> tuple[Array, Log]:
        """Return DQN's loss, with the targets of advantage learning (Bellemare et al., 2016).

        An action that changes nothing is worth γ times the best. Under a set that is never played, no
        experience corrects a small error in that gap, and the greedy agent then repeats the action for ever.
        """
        target = self.weights(state, task, state.model.target)
        values = self.network(target, batch.observation, batch.carry).logits
        best = distributions.of_action(values, distributions.greedy(values, batch.action_mask))
        reward = batch.reward - _traced(state, "action_gap") * (
            best - distributions.of_action(values, batch.action)
        )
        return super().objective(weights, batch._replace(reward=reward), state, task, key)

    def draw_samples(self, state: Any, task: ActiveTask, key: Array, count: int) -> Trajectory:
        """Draw `count` transitions from the replay, with the sets that they were played with."""
        samples = super().draw_samples(state, task, key, count)
        return _under(samples, samples.final_carry.action > 0)

    def _draw(self, key: Array, state: DqnState, replay: Replay, shape: tuple[int, int]) -> Trajectory:
        place_key, coin_key, set_key = random.split(key, 3)
        places = replay.draw(place_key, shape)
        first, seen = replay.at(places), own_state(state.method, HindsightState).seen
        played = first.final_carry.action > 0
        relabelled = random.uniform(coin_key, (*shape, 1)) < _traced(state, "hindsight_share")
        sets = jnp.where(relabelled, draw_sets(set_key, seen, first.action), played)
        # The later actions were chosen for the set that was played, so other sets get one-step targets.
        most = self.options.n_step
        rows = n_step_transitions(replay, places, most, jnp.where((sets == played).all(-1), most, 1))
        return _under(rows, sets).as_fresh(cut=True, number=places)

    def _policy(self, *arguments: Any) -> NetworkPolicy:
        return SetPolicy(**vars(super()._policy(*arguments)))


def _traced(state: DqnState, name: str) -> Array:
    """Return one of the method's traced options, which a chain keeps under the method's name."""
    return state.hyper[name if name in state.hyper else f"hindsight.{name}"]


def _under(rows: Trajectory, sets: Array) -> Trajectory:
    """Return recorded transitions as if they had been played with these sets."""
    carry = Carry(jnp.float32(sets))
    first, final = (distributions.narrow(legal, sets) for legal in (rows.action_mask, rows.final_action_mask))
    return rows._replace(carry=carry, action_mask=first, final_carry=carry, final_action_mask=final)


def _with_reservoir(state: DqnState, reservoir: Replay) -> DqnState:
    own = own_state(state.method, HindsightState)._replace(reservoir=reservoir)
    return state.replace(method=with_own_state(state.method, own))


def _begin_task(state: HindsightState, model: Model, context: Context) -> tuple[HindsightState, Model]:
    return state._replace(seen=state.seen | context.task.action_mask), model


def _build(options: HindsightOptions, learner_options: DqnOptions, tasks: Sequence[Task]) -> Hindsight:
    check_one_environment(tasks, "this method")
    bare = Hindsight.for_tasks(learner_options, tasks)
    least = bare.steps_per_update + bare.collector.rows_per_step
    if learner_options.replay_capacity < least:
        raise ValueError(
            f"the replay must hold a whole round; raise learner.replay_capacity to {least} or more"
        )
    rows = rows_for(options.replay_steps, bare, tasks)
    method = Method(
        hyper=options.traced(),
        init=lambda key, params, row: HindsightState(None, jnp.zeros(bare.spec.action_count, bool)),
        begin_task=_begin_task,
        requires=_NEEDS,
        name="hindsight",
    )
    whole_rounds = options.model_copy(update={"replay_steps": rows - rows % bare.steps_per_update})
    return replace(bare, settings=whole_rounds, method=method)


RECIPE = Recipe(
    "One Q-network for every set of actions, trained under sets that are drawn in hindsight",
    HindsightOptions,
    DqnOptions,
    _build,
    memory_option="replay_steps",
    learner=Dqn,
    requires=_NEEDS,
)
