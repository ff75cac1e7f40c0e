"""CDE's ensemble of Q-networks, as a wrapper around DQN."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from cde_jax.dqn import Dqn, DqnState
from cde_jax.expansion import Decision, Expansion, keep
from cde_jax.members import Member, all_members, driven_decisions, each_member
from cde_jax.policy import VotingPolicy
from cde_jax.scoreboard import Scoreboard
from crl_jax import random
from crl_jax.actors import StepOutcome
from crl_jax.algorithm import Log, Measures
from crl_jax.batching import repeat_and_sum, select
from crl_jax.diagnostics import Probe, probe_log
from crl_jax.evaluation import all_finite, evaluate
from crl_jax.method import Method, merge_named, resolve_hyper
from crl_jax.policy import NetworkPolicy
from crl_jax.rollout import Collection
from crl_jax.state import UpdateKeys
from crl_jax.task import ActiveTask
from crl_jax.trajectory import Trajectory
from crl_jax.update import keep_kind

# An environment may have no time limit of its own.
_LONGEST_RANKING_EPISODE = 10_000


class EnsembleState(DqnState):
    """DQN's state with a leading axis of slots on each part of a `Member`, and the members' standing.

    Attributes:
        scoreboard: Who is in the ensemble, whose turn it is, and how well each has done.
        decision: What was decided at the last task's end.
    """

    scoreboard: Any = None
    decision: Any = None

    @property
    def members(self) -> Member:
        """The stacked members."""
        return Member(self.model, self.method, self.train_activations)

    def with_members(self, members: Member) -> "EnsembleState":
        """Return the state with these members. With a single one, it is that member's state for DQN."""
        return self.replace(**members._asdict())

    def of_leader(self) -> "EnsembleState":
        """Return DQN's state for the member with the best score."""
        return self.with_members(jax.tree.map(lambda x: x[self.scoreboard.ranking[0]], self.members))


@dataclass(frozen=True, eq=False)
class Ensemble:
    """A `Learner` whose Q-networks share one replay, and take turns to drive the episodes.

    Attributes:
        algorithm: The DQN, with its method, that each member is trained by.
        expansion: The rules by which members join and leave.
    """

    algorithm: Dqn
    expansion: Expansion

    @property
    def steps_per_update(self) -> int:
        """How many new transitions one round uses."""
        return self.algorithm.steps_per_update

    @property
    def steps_per_chunk(self) -> int:
        """About how many steps the driver asks for at once."""
        return self.algorithm.steps_per_chunk

    @property
    def hyper(self) -> dict[str, float]:
        """DQN's traced hyperparameters, and the expansion's threshold."""
        return merge_named(self.algorithm.hyper, {"threshold": self.expansion.threshold})

    @property
    def can_start_warm(self) -> bool:
        """Whether training can start from a saved policy. A vote has no single network to go on from."""
        return self.algorithm.can_start_warm and not self.expansion.vote

    def with_method(self, method: Method) -> "Ensemble":
        """Return the same ensemble, whose members train with another method."""
        return replace(self, algorithm=self.algorithm.with_method(method))

    def why_idle(self, name: str, task: ActiveTask) -> str | None:
        """Say why DQN's option `name` can have no effect on `task`, if that is so."""
        return self.algorithm.why_idle(name, task)

    def init(
        self, key: Array, task: ActiveTask, hyper: Mapping[str, ArrayLike] | None = None
    ) -> EnsembleState:
        """Return a state with one untrained member."""
        slots, environments = self.expansion.slots, self.algorithm.options.environments
        scoreboard = Scoreboard.of_one(slots, self.expansion.score_episodes, environments)
        state = EnsembleState(**vars(self.algorithm.init(key, task)), scoreboard=scoreboard)
        members = jax.tree.map(lambda x: jnp.zeros((slots, *x.shape), x.dtype).at[0].set(x), state.members)
        decision = Decision.keeping(scoreboard, scoreboard.present)
        return state.with_members(members).replace(hyper=resolve_hyper(self.hyper, hyper), decision=decision)

    def with_policy(self, state: EnsembleState, policy: NetworkPolicy) -> EnsembleState:
        """Give the first member of an untrained state the weights of `policy`."""
        first = self.algorithm.with_policy(state.of_leader(), policy)
        return first.with_members(jax.tree.map(lambda x, own: x.at[0].set(own), state.members, first.members))

    def begin_task(self, state: EnsembleState, task: ActiveTask) -> EnsembleState:
        """Add a member, run the method's hook on each, and start new episodes."""
        state = self.algorithm.restart_schedules(self._grow(state, task), task)
        return self._new_stage(self._run_hook(self.algorithm.method.begin_task, state, task), task)

    def begin_stage(self, state: EnsembleState, task: ActiveTask) -> EnsembleState:
        """Start new episodes and new scores, after deciding and growing if the expansion does so here."""
        return self._new_stage(
            self._grow(self._prune(state, task), task) if self.expansion.every_stage else state, task
        )

    def restart_episodes(self, state: EnsembleState, task: ActiveTask) -> EnsembleState:
        """Drop the episodes in progress, and hand new ones to the members in turn."""
        state = self.algorithm.restart_episodes(state.of_leader(), task).with_members(state.members)
        return state.replace(
            scoreboard=state.scoreboard.rotate(jnp.ones(len(state.scoreboard.driving), bool))
        )

    def end_task(self, state: EnsembleState, task: ActiveTask) -> EnsembleState:
        """Decide which members stay, and end the task for each of those as DQN does."""
        ended = self._run_hook(self.algorithm.method.end_task, self._prune(state, task), task)
        return self.algorithm.between_tasks(ended)

    def task_log(self, state: EnsembleState) -> Log:
        """Return the last decision, and the scores that it was based on."""
        return state.decision.log()

    def policy(self, state: EnsembleState, task: ActiveTask) -> NetworkPolicy:
        """Return the policy of the member with the best score, or a vote. If any has diverged, it is NaN."""
        policy, params = self.algorithm.policy(state.of_leader(), task), state.model.params
        if self.expansion.vote:
            ranked = jax.tree.map(lambda x: x[state.scoreboard.ranking], params)
            policy = VotingPolicy(**vars(policy) | {"params": ranked}, voters=state.scoreboard.count)
        finite = all_finite(params)
        return policy.replace(params=jax.tree.map(lambda x: jnp.where(finite, x, jnp.nan), policy.params))

    def diagnose(self, state: EnsembleState, task: ActiveTask, probe: Probe, initial: Any) -> Log:
        """Diagnose the member with the best score. All members descend from the first one's weights."""
        return self.algorithm.diagnose(state.of_leader(), task, probe, jax.tree.map(lambda x: x[0], initial))

    def train_chunk(self, state: EnsembleState, task: ActiveTask, updates: ArrayLike) -> tuple[Any, Log]:
        """Run `updates` rounds, and return the state with the means of what the members logged."""
        state, measures = repeat_and_sum(lambda state: self._round(state, task), state, updates)
        standing = {"anchors": state.scoreboard.count, "best_anchor": state.scoreboard.ranking[0]}
        return state, merge_named(self.algorithm.summarise(state.of_leader(), measures, updates), standing)

    def _round(self, state: EnsembleState, task: ActiveTask) -> tuple[EnsembleState, Measures]:
        dqn, keys, count = self.algorithm, UpdateKeys.of(state.key), self.steps_per_update
        behaviour = dqn.behaviour(state.of_leader(), task)
        stacked = behaviour.policy.replace(params=state.model.params)
        decide = driven_decisions(stacked, dqn.collector.packing.unpack, dqn.tuning.acting_in_turn)
        start = Collection(state.actors, state.replay, state.backlog, state.scoreboard)
        (actors, replay, backlog, scoreboard), statistics = dqn.collector.fill(
            keys.rollout, task, start, behaviour, count, decide, self._track
        )
        scales = state.scales.including(statistics.reward_moments)
        state = state.replace(
            actors=actors, replay=replay, backlog=backlog - count, scoreboard=scoreboard, scales=scales
        )
        places = replay.draw(
            keys.minibatches, (self.expansion.slots, dqn.gradient_steps * dqn.options.batch_size, 1)
        )
        own_keys = jax.tree.map(lambda key: random.split(key, self.expansion.slots), keys)
        shared = state.replace(actors=None, replay=None)
        samples = dqn.replayed(state, places)
        members, log = dqn.tuning.per_seed(self._learn)(shared, task, samples, own_keys)
        log |= probe_log(state, samples.take(jnp.int32(0)))
        state = state.with_members(members).replace(key=keys.next, updates=state.updates + 1)
        return state, (log, statistics)

    def _learn(self, state: EnsembleState, task: ActiveTask, samples: Trajectory, keys: UpdateKeys) -> Any:
        """Let each member make a round's gradient steps, on samples of its own."""

        def learn(member: Member, given: tuple[Trajectory, UpdateKeys]) -> tuple[Member, Log]:
            trained, log = self.algorithm.learn_from(state.with_members(member), task, *given)
            return trained.members, log

        present = state.scoreboard.present
        each = each_member if self.algorithm.tuning.learning_in_turn else all_members
        members, logs = each(learn, state.members, (samples, keys), present)
        return members, {name: values.sum() / present.sum() for name, values in logs.items()}

    def _run_hook(self, hook: Callable[..., Any], state: EnsembleState, task: ActiveTask) -> EnsembleState:
        def run(member: Member, key: Array) -> tuple[Member, tuple[()]]:
            context = self.algorithm.context(state.with_members(member), task, key)
            method, model = hook(member.method, member.model, context)
            return member._replace(method=method, model=keep_kind(member.model, model)), ()

        key, hook_key = random.split(state.key)
        keys = random.split(hook_key, self.expansion.slots)
        return state.with_members(each_member(run, state.members, keys, state.scoreboard.present)[0]).replace(
            key=key
        )

    def _grow(self, state: EnsembleState, task: ActiveTask) -> EnsembleState:
        key, member_key = random.split(state.key)
        model_key, method_key = random.split(member_key)
        model = self.algorithm.fresh_model(model_key)
        method = self.algorithm.method.init(method_key, model.params, self.algorithm.shapes(state, task)[2])
        before = state.scoreboard, state.members
        grown = self.expansion.grow(*before, Member(model, method, jnp.bool(True)), task.position)
        scoreboard, members = select(state.updates > 0, grown, before)
        return state.with_members(members).replace(key=key, scoreboard=scoreboard)

    def _ranked(self, state: EnsembleState, task: ActiveTask) -> EnsembleState:
        """Score every member greedily on the same new training episodes."""
        (key, episodes_key), count = random.split(state.key), self.expansion.ranking_episodes

        def play(member: Member, _: Any) -> tuple[Member, Array]:
            policy = self.algorithm.policy(state.with_members(member), task)
            played = evaluate(policy, task, episodes_key, count, time_limit=_LONGEST_RANKING_EPISODE)
            return member, self._scores(played).mean()

        scores = each_member(play, state.members, (), state.scoreboard.present)[1]
        return state.replace(key=key, scoreboard=state.scoreboard.replace(scores=scores))

    def _prune(self, state: EnsembleState, task: ActiveTask) -> EnsembleState:
        played = self.expansion.ranking_episodes
        state = self._ranked(state, task) if played else state
        decision = self.expansion.decide(state.scoreboard, state.hyper["threshold"])
        decision = (
            decision._replace(episodes=jnp.full_like(decision.episodes, played)) if played else decision
        )
        scoreboard, members = keep(decision.kept, state.scoreboard, state.members)
        return state.with_members(members).replace(decision=decision, scoreboard=scoreboard)

    def _new_stage(self, state: EnsembleState, task: ActiveTask) -> EnsembleState:
        return self.restart_episodes(state.replace(scoreboard=state.scoreboard.new_stage()), task)

    def _track(self, scoreboard: Scoreboard, outcome: StepOutcome) -> Scoreboard:
        return scoreboard.record(self._scores(outcome.episodes), outcome.finished).rotate(outcome.finished)

    def _scores(self, episodes: Mapping[str, Array]) -> Array:
        return episodes.get(self.expansion.rank_by, episodes["return"])
