"""The DQN learner."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, Self, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from cde_jax import fisher
from cde_jax.options import DqnOptions
from cde_jax.rational import RationalActivation, is_coefficient
from cde_jax.targets import n_step_transitions
from crl_jax import distributions, random
from crl_jax.agent import Hyper
from crl_jax.algorithm import Algorithm, Experience, Log, Measures
from crl_jax.capabilities import Capability
from crl_jax.distributions import EpsilonGreedy
from crl_jax.method import Context, ModelWithTarget
from crl_jax.networks.activations import RECTIFIERS
from crl_jax.networks.assembly import is_built_in
from crl_jax.networks.heads import QHead
from crl_jax.networks.torsos import Mlp
from crl_jax.replay import Replay
from crl_jax.rollout import Collection, Collector
from crl_jax.state import LearnerState, UpdateKeys
from crl_jax.task import ActiveTask, Task
from crl_jax.trajectory import Outputs, Trajectory

State = TypeVar("State", bound=LearnerState)


class DqnState(LearnerState):
    """DQN's state, whose model has a target network. The activations learn if `train_activations` is set."""

    train_activations: Any = False


def check_one_environment(tasks: Sequence[Task], keeper: str) -> None:
    """Raise a `ValueError` if the tasks' raw transitions, which `keeper` stores, cannot be mixed."""
    if any(getattr(task.env, "joins", False) for task in tasks):
        raise ValueError(
            f"{keeper} replays earlier tasks' raw transitions, and these tasks are different environments, "
            "each with its own scale. Use the method clear instead"
        )


@dataclass(frozen=True, eq=False)
class Dqn(Algorithm):
    """Deep Q-learning (Mnih et al., 2015).

    Agents share the network and the replay, and a step is one agent's transition. What the driver counts as
    an update is a round: the environments step until a seed has the transitions for `updates_per_round`
    gradient steps, and it then makes them.

    Attributes:
        train_activations: Whether the coefficients of the rational activations learn.
    """

    train_activations: bool = False

    options_type: ClassVar[Any] = DqnOptions
    provides = frozenset({Capability.Q_VALUES, Capability.REPLAY, Capability.OFF_POLICY})
    method_defaults: ClassVar = {
        "ewc": {"ewc_lambda": 1000.0},
        "online-ewc": {"ewc_lambda": 10.0},
        "mas": {"mas_lambda": 0.1},
        "clear": {"policy_cloning_cost": 1.0},
    }
    unrolls_memory = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.options.replay_capacity < (rows := self.collector.rows_per_step):
            raise ValueError(f"one step can give {rows} transitions; raise replay_capacity to at least that")
        if self.train_activations and not is_built_in(self.network.torso):
            raise ValueError("this method trains rational activations, which only the built-in torsos have")
        if self.train_activations and self.options.activation in RECTIFIERS:
            raise ValueError(
                "this method trains its activations, and ReLU has nothing to train; use rational"
            )

    @classmethod
    def for_tasks(cls, options: DqnOptions, tasks: Sequence[Task]) -> Self:
        """Build the learner for these tasks, with no more room in its replay than they can fill."""
        if options.keep_replay:
            check_one_environment(tasks, "learner.keep_replay")
        spec, round_steps = tasks[0].env.spec, options.updates_per_round * options.transitions_per_update
        lengths = [sum(stage.steps + round_steps for stage in task.training_stages) for task in tasks]
        surplus = options.environments * (spec.agents or 1)
        most = sum(lengths) + len(tasks) * surplus if options.keep_replay else max(lengths) + surplus
        capacity = min(options.replay_capacity, most)
        return cls(spec, options.model_copy(update={"replay_capacity": capacity}))

    @property
    def steps_per_update(self) -> int:
        """How many new transitions one round uses."""
        return self.options.updates_per_round * self.options.transitions_per_update

    @property
    def gradient_steps(self) -> int:
        """How many gradient steps one round makes."""
        return self.options.updates_per_round

    @property
    def steps_per_chunk(self) -> int:
        """About how many steps the driver asks for at once."""
        return 500 * self.options.transitions_per_update

    @cached_property
    def collector(self) -> Collector:
        """The collector, which fills the replay."""
        return Collector(self.spec, self.options.environments, self.options.bootstrap_timeouts, dense=False)

    def head(self) -> QHead:
        """Return the layer that gives the Q-values."""
        return QHead(self.spec.action_count, self.options.dueling)

    def mlp(self) -> Mlp:
        """Return the dense layers, with the CDE authors' initial weights."""
        name = self.options.activation
        activation = RECTIFIERS.get(name) or RationalActivation(safe=name == "rational")
        return Mlp(self.options.hidden_sizes, activation, layer_norm=self.options.layer_norm)

    def distribution(self, hyper: Hyper, steps: Array) -> EpsilonGreedy:
        """Return ε-greedy exploration, whose ε decays exponentially to its floor."""
        decayed = jnp.exp(-steps * jnp.log1p(hyper["exploration_decay"]))
        return EpsilonGreedy(jnp.maximum(decayed, hyper["exploration_floor"]))

    def fresh_model(self, key: Array) -> ModelWithTarget:
        """Draw untrained parameters, with a target network that equals them."""
        model = super().fresh_model(key)
        return ModelWithTarget(model.params, model.opt_state, model.params)

    def init(self, key: Array, task: ActiveTask, hyper: Mapping[str, ArrayLike] | None = None) -> DqnState:
        """Return an untrained state, whose episodes start with `begin_task`."""
        return DqnState(
            **vars(super().init(key, task, hyper)), train_activations=jnp.bool(self.train_activations)
        )

    def end_task(self, state: DqnState, task: ActiveTask) -> DqnState:
        """Run the method's hook, and empty the replay unless it is to be kept."""
        return self.between_tasks(super().end_task(state, task))

    def between_tasks(self, state: State) -> State:
        """Return the state with the transitions that the next task begins with."""
        return state if self.options.keep_replay else state.without_transitions()

    def collect(
        self, state: DqnState, task: ActiveTask, behaviour: Any = None
    ) -> tuple[DqnState, Experience]:
        """Add one round's transitions to the replay, and return the state with the round's samples of it."""
        keys, start = self.update_keys(state.key), Collection(state.actors, state.replay, state.backlog)
        behaviour, count = self.behaviour(state, task), self.steps_per_update
        (actors, replay, backlog, _), statistics = self.collector.fill(
            keys.rollout, task, start, behaviour, count
        )
        state = state.replace(actors=actors, replay=replay, backlog=backlog - count)
        state, samples = self.sample_round(state, keys.minibatches)
        return state, (samples, statistics)

    def sample_round(self, state: DqnState, key: Array) -> tuple[DqnState, Trajectory]:
        """Draw the transitions for a round's gradient steps, once its new ones are in the replay."""
        places = state.replay.draw(key, (self.gradient_steps * self.options.batch_size, 1))
        return state, self.replayed(state, places)

    def replayed(self, state: DqnState, places: Array) -> Trajectory:
        """Return the n-step transitions that begin at these places of the replay."""
        n_step = self.options.n_step
        return n_step_transitions(state.replay, places, n_step, n_step).as_fresh(cut=True, number=places)

    def learn_from(
        self, state: Any, task: ActiveTask, rollout: Trajectory, keys: UpdateKeys
    ) -> tuple[Any, Log]:
        """Make a round's gradient steps. Hooks draw from the round's samples, so the replay is not copied."""
        own = state.replace(replay=Replay.holding(rollout.reshape(-1)))
        if self.method.has("extra_batch") or not self.tuning.learning_in_turn:
            own, log = super().learn_from(own, task, rollout, keys)
        else:  # A CPU's cache has room for one unpacked minibatch, while an accelerator wants few operations.
            batch, rows = self.minibatches(own, task, rollout, keys.minibatches)
            own, log = self.optimise(own, task, batch, rows, keys, packed=True)
        return own.replace(replay=state.replay), log

    def minibatches(
        self, state: Any, task: ActiveTask, batch: Trajectory, key: Array
    ) -> tuple[Trajectory, Any]:
        """Deal the round's samples out to its gradient steps, and likewise any rows that the method added."""
        steps, count = self.gradient_steps, len(batch.action)
        if count == steps * self.options.batch_size:
            return batch, np.arange(count).reshape(steps, -1)
        return batch, np.resize(np.arange(count), (-(-count // steps), steps)).T

    def objective(
        self, weights: Any, batch: Trajectory, state: Any, task: ActiveTask, key: Array
    ) -> tuple[Array, Log]:
        """Work out the minibatch's targets with the target network, and return its loss."""
        reached = batch.final_observation, batch.final_carry
        q_t = self.network(self.weights(state, task, state.model.target), *reached).logits
        selector = (
            self.network(jax.lax.stop_gradient(weights), *reached).logits if self.options.double else q_t
        )
        best = distributions.of_action(q_t, distributions.greedy(selector, batch.final_action_mask))
        targets = jax.lax.stop_gradient(batch.reward + batch.discount * best)
        return super().objective(
            self._with_frozen_activations(weights), batch._replace(targets=targets), state, task, key
        )

    def loss(self, outputs: Outputs, batch: Trajectory, hyper: Hyper) -> tuple[Array, Log]:
        """Return the mean squared temporal-difference error."""
        q_tm1 = distributions.of_action(outputs.logits, batch.action)
        loss = jnp.square(q_tm1 - batch.targets).mean()
        return loss, {"loss": loss, "q_value": q_tm1.mean()}

    def summarise(self, state: Any, measures: Measures, updates: ArrayLike) -> Log:
        """Return the means over the rounds, and the present ε."""
        steps = (state.earlier_updates + state.updates) * jnp.float32(self.steps_per_update)
        return super().summarise(state, measures, updates) | {
            "epsilon": self.distribution(state.hyper, steps).epsilon
        }

    def draw_samples(self, state: Any, task: ActiveTask, key: Array, count: int) -> Trajectory:
        """Draw `count` transitions from the replay."""
        samples = state.replay.sample(key, count).as_fresh(cut=True, number=jnp.arange(count))
        return self.unpack(state.scales, samples)

    def context(self, state: Any, task: ActiveTask, key: Array) -> Context:
        """Return what the method's hooks are offered, with the likelihood that `options.fisher` names."""
        context, of_values = super().context(state, task, key), fisher.LIKELIHOODS[self.options.fisher]
        return replace(
            context, log_likelihood=lambda params, x: of_values(context.forward(params, x).logits, x)
        )

    def why_idle(self, name: str, task: ActiveTask) -> str | None:
        """Say why the option `name` can have no effect on `task`, if that is so."""
        in_convolutions = name == "activation" and self.options.activation in ("leaky-relu", "crelu")
        if name in ("activation", "layer_norm") and not (self.options.hidden_sizes or in_convolutions):
            return "the network has no hidden dense layer"
        if name == "fisher" and not self._draws_samples(task):
            return "this method draws no samples for a Fisher information"
        return super().why_idle(name, task)

    def update_keys(self, key: Array) -> UpdateKeys:
        """Split the state's key as an ensemble does for its first member, so that equal seeds start alike."""
        keys = UpdateKeys.of(key)
        return keys._replace(loss=random.split(keys.loss, 1)[0])

    def _boundary_keys(self, state: Any) -> tuple[Array, ...]:
        key, hook_key = random.split(state.key)
        return key, random.split(hook_key, 1)[0]

    def _init_keys(self, key: Array) -> tuple[Array, ...]:
        first, member_key = random.split(key)
        return first, *random.split(member_key)

    @property
    def _conv_fields(self) -> dict[str, Any]:
        return super()._conv_fields | {"layer_norm": False}  # DQN's option is for its dense layers.

    @property
    def _replay_capacity(self) -> int:
        return self.options.replay_capacity

    def _with_frozen_activations(self, weights: Any) -> Any:
        """Unless the activations can learn, their gradients are not even computed."""
        if self.train_activations or not is_built_in(self.network.torso):
            return weights
        return jax.tree.map_with_path(
            lambda path, x: jax.lax.stop_gradient(x) if is_coefficient(path) else x, weights
        )

    def _trained(self, state: Any) -> Any:
        if not is_built_in(self.network.torso):
            return None
        on = state.train_activations
        return jax.tree.map_with_path(
            lambda path, _: on if is_coefficient(path) else True, state.model.params
        )
