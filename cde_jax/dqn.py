"""The DQN learner."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from cde_jax.acting import members_choice
from cde_jax.actors import Outcome
from cde_jax.adaptation import Adaptation
from cde_jax.collector import Collector, Gathering
from cde_jax.ensemble import each_member
from cde_jax.expansion import Decision, Expansion, keep
from cde_jax.member import ADAM, Member, Update, value_of
from cde_jax.network import QNetwork
from cde_jax.options import TRACED, DqnOptions
from cde_jax.policy import QPolicy, VotingPolicy
from cde_jax.replay import Replay, Transition
from cde_jax.roster import Roster
from cde_jax.state import DqnState
from crl_jax.batching import repeat_and_sum, select
from crl_jax.environment import EnvSpec
from crl_jax.evaluation import all_finite
from crl_jax.method import Context, Method, Model, merge_named, resolve_hyper
from crl_jax.scales import Scales
from crl_jax.task import ActiveTask


class _Setting(NamedTuple):
    """What all members' hooks are told alike."""

    task: ActiveTask
    hyper: Mapping[str, Array]
    epsilon: Array
    steps: Array
    scales: Scales


@dataclass(frozen=True, eq=False)
class Dqn:
    """A `crl_jax.Learner`. Agents share the networks and the replay, and a step is one agent's transition.

    What the driver counts as an update is a round: environments step until a seed has the transitions for
    `updates_per_round` updates, and then every member makes them. A seed with enough waits for the others,
    so each keeps its own count exactly.

    Attributes:
        plastic: Whether the activations learn. An `expansion` freezes those of old members.
        in_turn: Update one seed after another, not under `vmap`. Only speed and rounding differ.
    """

    spec: EnvSpec
    options: DqnOptions = field(default_factory=DqnOptions)
    method: Method = field(default_factory=Method)
    plastic: bool = False
    expansion: Expansion | None = None
    in_turn: bool = field(default_factory=lambda: jax.default_backend() == "cpu")
    adaptation: Adaptation = field(default_factory=Adaptation)

    def __post_init__(self) -> None:
        if self.options.replay_capacity < (rows := self._collector.rows_per_step):
            raise ValueError(f"one step can give {rows} transitions; raise replay_capacity to at least that")

    @cached_property
    def network(self) -> QNetwork:
        options = self.options
        return QNetwork(
            options.hidden_sizes,
            self.spec.action_count,
            options.activation,
            options.dueling,
            options.layer_norm,
        )

    @cached_property
    def _collector(self) -> Collector:
        return Collector(self.spec, self.options)

    @property
    def steps_per_update(self) -> int:
        return self.options.updates_per_round * self.options.transitions_per_update

    @property
    def steps_per_chunk(self) -> int:
        return 500 * self.options.transitions_per_update

    @property
    def hyper(self) -> dict[str, float]:
        threshold = {"threshold": self.expansion.threshold} if self.expansion else {}
        return merge_named(
            {name: getattr(self.options, name) for name in TRACED}, threshold, self.method.hyper
        )

    def init(self, key: Array, task: ActiveTask, hyper: Mapping[str, ArrayLike] | None = None) -> DqnState:
        """The environments that it learns from are not started before `begin_task`."""
        key, member_key = jax.random.split(key)
        slots, window = (self.expansion.slots, self.expansion.score_episodes) if self.expansion else (1, 1)
        roster = Roster.of_one(slots, window, self.options.environments)
        scales = self._collector.start_scales(key, task)
        first = self._fresh_member(member_key, task, scales)
        members = jax.tree.map(lambda x: jnp.zeros((slots, *x.shape), x.dtype).at[0].set(x), first)
        return DqnState(
            key=key,
            hyper=resolve_hyper(self.hyper, hyper),
            members=members,
            roster=roster,
            decision=Decision.keeping(roster, roster.present),
            replay=Replay.empty(self._collector.row_shapes(task), self.options.replay_capacity),
            actors=jax.tree.map(jnp.zeros_like, self._collector.actor_shapes(task)),
            rounds=jnp.int32(0),
            task_rounds=jnp.int32(0),
            credit=jnp.int32(0),
            scales=scales,
        )

    def why_idle(self, name: str, task: ActiveTask) -> str | None:
        """Say why the option `name` can have no effect on `task`, if that is so."""
        if name in ("activation", "layer_norm") and not self.options.hidden_sizes:
            return "the network has no hidden layer"
        return self.options.why_idle(name, self.spec)

    @property
    def can_start_warm(self) -> bool:
        """A vote has no single network to go on from."""
        return not (self.expansion and self.expansion.vote)

    def with_policy(self, state: DqnState, policy: QPolicy) -> DqnState:
        members = state.members
        params = jax.tree.map(lambda slots, x: slots.at[0].set(x), members.model.params, policy.params)
        return state.replace(
            members=members._replace(model=members.model._replace(params=params), target=params),
            scales=state.scales.replace(observation=policy.observation_scale),
        )

    def begin_task(self, state: DqnState, task: ActiveTask) -> DqnState:
        state = self._grow(state.replace(task_rounds=jnp.int32(0), scales=state.scales.for_new_task()), task)
        return self._new_stage(self._at_boundary(self.method.begin_task, state, task), task)

    def begin_stage(self, state: DqnState, task: ActiveTask) -> DqnState:
        if self.expansion and self.expansion.every_stage:
            state = self._grow(self._prune(state), task)
        return self._new_stage(state, task)

    def restart_episodes(self, state: DqnState, task: ActiveTask) -> DqnState:
        key, env_key = jax.random.split(state.key)
        task.close(state.actors.env_state)
        actors = self._collector.start(env_key, task, self._allowed(state, task))
        roster = state.roster.rotate(jnp.ones(self.options.environments, bool))
        return state.replace(key=key, actors=actors, roster=roster)

    def end_task(self, state: DqnState, task: ActiveTask) -> DqnState:
        """Decide which members stay, run the method's hook on those, and empty the replay."""
        state = self._at_boundary(self.method.end_task, self._prune(state), task)
        return state.replace(replay=state.replay.cleared(), credit=jnp.int32(0))

    def task_log(self, state: DqnState) -> dict[str, Array]:
        return state.decision.log() if self.expansion else {}

    def policy(self, state: DqnState, task: ActiveTask) -> QPolicy:
        """The member with the best training score, or a vote. If any has diverged, the weights are NaN."""
        params, ranking = state.members.model.params, state.roster.ranking
        finite = all_finite(params)
        ranked = jax.tree.map(lambda x: jnp.where(finite, x[ranking], jnp.nan), params)
        allowed, epsilon = self._allowed(state, task), self._epsilon(state)
        scales = state.scales.observation, state.scales.reward
        if self.expansion and self.expansion.vote:
            return VotingPolicy(self.network, ranked, allowed, epsilon, *scales, state.roster.count)
        best = jax.tree.map(lambda x: x[0], ranked)
        weights = self.adaptation.weights(self._leader(state).method, best, task)
        return QPolicy(self.network, weights, allowed, epsilon, *scales)

    def train_chunk(
        self, state: DqnState, task: ActiveTask, updates: ArrayLike
    ) -> tuple[DqnState, dict[str, Array]]:
        """Run `updates` rounds. The episode means are NaN if none ended."""
        state, (losses, tally) = repeat_and_sum(lambda state: self._round(state, task), state, updates)
        log = {name: total / updates for name, total in losses.items()} | tally.log()
        log["epsilon"] = self._epsilon(state)
        if self.expansion:
            log |= {"anchors": state.roster.count, "best_anchor": state.roster.ranking[0]}
        return state, merge_named(log, state.scales.log(), self.method.log(self._leader(state).method))

    def _grow(self, state: DqnState, task: ActiveTask) -> DqnState:
        if not self.expansion:
            return state
        key, member_key = jax.random.split(state.key)
        before = state.roster, state.members
        grown = self.expansion.grow(
            *before, self._fresh_member(member_key, task, state.scales), task.position
        )
        roster, members = select(state.rounds > 0, grown, before)
        return state.replace(key=key, roster=roster, members=members)

    def _prune(self, state: DqnState) -> DqnState:
        if not self.expansion:
            return state
        decision = self.expansion.decide(state.roster, state.hyper["threshold"])
        roster, members = keep(decision.kept, state.roster, state.members)
        return state.replace(decision=decision, roster=roster, members=members)

    def _new_stage(self, state: DqnState, task: ActiveTask) -> DqnState:
        return self.restart_episodes(state.replace(roster=state.roster.new_stage()), task)

    def _record(self, roster: Roster, outcome: Outcome) -> Roster:
        if not self.expansion:
            return roster
        scores = outcome.episodes.get(self.expansion.rank_by, outcome.episodes["return"])
        return roster.record(scores, outcome.finished).rotate(outcome.finished)

    def _round(self, state: DqnState, task: ActiveTask) -> tuple[DqnState, Any]:
        key, collect_key, sample_key, hook_key = jax.random.split(state.key, 4)
        params, network_inputs = state.members.model.params, partial(self._collector.inputs, state.scales)
        gathered, tally = self._collector.collect(
            collect_key,
            task,
            Gathering(state.actors, state.roster, state.replay, state.credit),
            self.steps_per_update,
            members_choice(self.network, params, network_inputs, self._epsilon(state), self.in_turn),
            allowed=self._allowed(state, task),
            discount=state.hyper["discount"],
            record=self._record,
        )
        state = state.replace(**gathered._asdict(), scales=state.scales.including(tally.rewards))
        slots, present = len(state.roster.born), state.roster.present
        updates = self.options.updates_per_round * self.adaptation.repeats
        batches = self._batches(
            state, state.replay.draw(sample_key, (slots, updates, self.options.batch_size))
        )
        learn = jax.custom_batching.sequential_vmap(self._learn) if self.in_turn else self._learn
        inputs = batches, jax.random.split(hook_key, slots)
        members, logs = learn(state.members, inputs, present, self._setting(state, task))
        state = state.replace(
            key=key,
            members=members,
            rounds=state.rounds + 1,
            task_rounds=state.task_rounds + 1,
            credit=state.credit - self.steps_per_update,
        )
        return state, ({name: values.sum() / present.sum() for name, values in logs.items()}, tally)

    def _batches(self, state: DqnState, places: Array) -> Transition:
        if self.adaptation.batch:
            return self.adaptation.batch(self._leader(state).method, state.replay, places, state.hyper)
        return state.replay.joined(places, self.options.n_step, self.options.n_step)

    def _learn(
        self, members: Member, inputs: Any, present: Array, setting: _Setting
    ) -> tuple[Member, dict[str, Array]]:
        """Each member makes a round's updates, on minibatches of its own."""
        plastic = self.plastic or self.expansion is not None
        update = Update(self.network, self.options, self.method, self.adaptation, plastic)
        unpack = partial(self._collector.unpack, setting.scales)

        def of_member(member: Member, given: tuple[Transition, Array]) -> tuple[Member, dict[str, Array]]:
            batches, key = given

            def draw(key: Array, count: int) -> Transition:
                places = jax.random.randint(key, (count,), 0, batches.action.size)
                return jax.tree.map(lambda x: x.reshape(batches.action.size, *x.shape[2:])[places], batches)

            def once(member: Member, step: tuple[Transition, Array]) -> tuple[Member, dict[str, Array]]:
                context = self._context(step[1], member, setting, draw)
                return update(member, unpack(step[0]) if self.in_turn else step[0], context)

            keys = jax.random.split(key, len(batches.action))
            # A CPU's cache has room for one unpacked batch, and an accelerator wants few operations.
            member, logs = jax.lax.scan(once, member, (batches if self.in_turn else unpack(batches), keys))
            # Once a round: a penalty's value takes two more passes over the weights than its gradient does.
            context = self._context(keys[-1], member, setting, draw)
            extra_loss = jnp.float32(self.method.extra_loss(member.method, member.model.params, context))
            return member, jax.tree.map(jnp.mean, logs) | {"extra_loss": extra_loss}

        return each_member(of_member, members, inputs, present)

    def _at_boundary(
        self, hook: Callable[[Any, Model, Context], tuple[Any, Model]], state: DqnState, task: ActiveTask
    ) -> DqnState:
        def draw(key: Array, count: int) -> Transition:
            return state.replay.at(state.replay.draw(key, (count,)))

        def of_member(member: Member, key: Array) -> tuple[Member, tuple[()]]:
            method, model = hook(
                member.method, member.model, self._context(key, member, self._setting(state, task), draw)
            )
            return member._replace(method=method, model=model), ()

        key, hook_key = jax.random.split(state.key)
        keys = jax.random.split(hook_key, len(state.roster.born))
        members, _ = each_member(of_member, state.members, keys, state.roster.present)
        return state.replace(key=key, members=members)

    def _setting(self, state: DqnState, task: ActiveTask) -> _Setting:
        steps = state.task_rounds * jnp.float32(self.steps_per_update)
        return _Setting(task, state.hyper, self._epsilon(state), steps, state.scales)

    def _context(
        self, key: Array, member: Member, setting: _Setting, draw: Callable[[Array, int], Transition]
    ) -> Context:
        def outputs(params: Any, sample: Transition) -> Array:
            return self.network.values(params, sample.observation[None])[0]

        def log_likelihood(params: Any, sample: Transition) -> Array:
            """The squared loss models a return as N(Q, 1), whose Fisher information is always (∇Q)²."""
            return value_of(sample.action, outputs(params, sample))

        task, hyper, epsilon, steps, scales = setting
        allowed = self.method.choose_actions(member.method, task.action_mask)
        return Context(
            key,
            task,
            hyper,
            QPolicy(self.network, member.model.params, allowed, epsilon, scales.observation, scales.reward),
            self._fresh_model,
            lambda *given: self._collector.unpack(scales, draw(*given)),
            log_likelihood,
            steps,
            outputs,
        )

    def _epsilon(self, state: DqnState) -> Array:
        steps = state.rounds * jnp.float32(self.steps_per_update)
        decayed = jnp.exp(-steps * jnp.log1p(state.hyper["exploration_decay"]))
        return jnp.maximum(decayed, state.hyper["exploration_floor"])

    def _leader(self, state: DqnState) -> Member:
        return jax.tree.map(lambda x: x[state.roster.ranking[0]], state.members)

    def _allowed(self, state: DqnState, task: ActiveTask) -> Array:
        return self.method.choose_actions(self._leader(state).method, task.action_mask)

    def _fresh_model(self, key: Array) -> Model:
        params = self.network.init(key, jnp.zeros((1, *self.spec.observation_shape)))["params"]
        params |= self.adaptation.extra_params(jax.random.fold_in(key, 1))
        return Model(params, (self.method.optimiser or ADAM).init(params))

    def _fresh_member(self, key: Array, task: ActiveTask, scales: Scales) -> Member:
        model_key, method_key = jax.random.split(key)
        model, row = (
            self._fresh_model(model_key),
            jax.eval_shape(self._collector.unpack, scales, self._collector.row_shapes(task)),
        )
        return Member(
            model, model.params, self.method.init(method_key, model.params, row), jnp.bool(self.plastic)
        )
