"""The base of every learner: the loop of rollouts and gradient steps, with a method's hooks along it."""

from abc import abstractmethod
from collections.abc import Callable, Mapping
from copy import copy
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from crl_jax import random
from crl_jax.actors import EpisodeStatistics
from crl_jax.agent import Agent, Hyper
from crl_jax.batching import Latest, repeat_and_sum, select
from crl_jax.capabilities import Capability
from crl_jax.diagnostics import probe_log
from crl_jax.method import merge_named, resolve_hyper
from crl_jax.networks import statistics as torso_statistics
from crl_jax.policy import NetworkPolicy
from crl_jax.replay import Replay
from crl_jax.rollout import Behaviour, Collection, take_backlog
from crl_jax.state import LearnerState, UpdateKeys
from crl_jax.task import ActiveTask
from crl_jax.trajectory import Outputs, Trajectory
from crl_jax.update import GradientStep, clip_by_norm, keep_kind

Log = dict[str, Array]
Experience = tuple[Trajectory, EpisodeStatistics]
Measures = tuple[Log, EpisodeStatistics]
_HOOKS_WITH_CONTEXT = (
    *("begin_task", "end_task", "after_update"),
    *("extra_batch", "extra_loss", "output_loss", "transform_gradients"),
)


class Algorithm(Agent):
    """A `Learner` on which every method, network and environment runs.

    A new learner gives its `options_type`, `steps_per_update`, `head`, `minibatches` and `loss`, and may
    replace any other part. An update collects a rollout, lets the method add to it, and makes one gradient
    step for each minibatch. Options named `max_grad_norm`, `anneal` and `restart_exploration` take effect by
    themselves, if the learner has them.
    """

    @abstractmethod
    def minibatches(
        self, state: Any, task: ActiveTask, batch: Trajectory, key: Array
    ) -> tuple[Trajectory, Any]:
        """Return the batch with its `targets`, and a matrix with the indices of each minibatch's rows."""

    @abstractmethod
    def loss(self, outputs: Outputs, batch: Trajectory, hyper: Hyper) -> tuple[Array, Log]:
        """Return the loss of the network's `outputs` on a minibatch, and scalars to log."""

    def clip(self, gradients: Any, norm: Array, hyper: Hyper) -> Any:
        """Clip the gradients' global norm, if the learner has the traced option `max_grad_norm`."""
        return (
            clip_by_norm(gradients, hyper["max_grad_norm"], norm) if "max_grad_norm" in hyper else gradients
        )

    @property
    def row_length(self) -> int:
        """How many decisions each row of a batch holds. It must divide `steps_per_update`."""
        return 1

    @property
    def steps_per_chunk(self) -> int:
        """About how many steps the driver asks for at once."""
        return 8192

    @property
    def hyper(self) -> dict[str, float]:
        """The traced hyperparameters of the learner and the method, with their configured values."""
        return merge_named(self.options.traced(), self.method.hyper)

    @property
    def algorithm(self) -> "Algorithm":
        """The learner that methods see. A wrapper around an `Algorithm` gives the one inside."""
        return self

    def init(self, key: Array, task: ActiveTask, hyper: Mapping[str, ArrayLike] | None = None) -> Any:
        """Return an untrained state, whose episodes start with `begin_task`."""
        key, model_key, method_key = self._init_keys(key)
        model, zero, scales = self.fresh_model(model_key), jnp.int32(0), self._start_scales(key, task)
        state = LearnerState(key, resolve_hyper(self.hyper, hyper), model, None, None, zero, zero, scales)
        state = state.replace(torso_statistics=self.fresh_statistics(model_key))
        actors, transition, row = self.shapes(state, task)
        if not self.collector.dense:
            state = state.replace(replay=Replay.empty(transition, self._replay_capacity, True), backlog=zero)
        method = self.method.init(method_key, model.params, row)
        return state.replace(method=method, actors=jax.tree.map(jnp.zeros_like, actors))

    def shapes(self, state: Any, task: ActiveTask) -> tuple[Any, Trajectory, Trajectory]:
        """Return the shapes of the actors' state, of one recorded transition, and of one row of a batch."""

        def record(state: Any, task: ActiveTask, weights: Any) -> tuple[Any, Trajectory, Trajectory]:
            behaviour = Behaviour(
                self._policy(state, self.network, weights, task, task.action_mask), jnp.zeros(())
            )
            actors = self.collector.start(state.key, task, behaviour.policy)
            replay = self.collector.empty_replay(task, actors, behaviour, self.row_length)
            row = self.unpack(state.scales, replay.rows.as_fresh(cut=True, number=0))
            return actors, replay.at(jnp.int32(0)), row

        return jax.eval_shape(record, state, task, self.network.shapes)

    def begin_task(self, state: Any, task: ActiveTask) -> Any:
        """Restart the schedules, run the method's hook, and start new episodes."""
        if self.method.starts_afresh and (known := state.torso_statistics) is not None:
            fresh = self.fresh_statistics(random.fold_in(state.key, task.position))
            state = state.replace(torso_statistics=select(task.position > 0, fresh, known))
        state = self.run_hook(self.method.begin_task, self.restart_schedules(state, task), task)
        return self.restart_episodes(state, task)

    def restart_schedules(self, state: Any, task: ActiveTask) -> Any:
        """Set the counters and the scales for a new task."""
        restarts = self.method.starts_afresh or getattr(self.options, "restart_exploration", False)
        earlier = (state.earlier_updates + state.updates) * (not restarts)
        return state.replace(
            updates=jnp.int32(0), earlier_updates=earlier, scales=state.scales.on(task).for_new_task()
        )

    def begin_stage(self, state: Any, task: ActiveTask) -> Any:
        """Go on with the same task under other parameters."""
        return self.restart_episodes(state, task)

    def restart_episodes(self, state: Any, task: ActiveTask) -> Any:
        """Drop the episodes in progress, and start new ones."""
        key, env_key = random.split(state.key)
        task.close(state.actors.env_state)
        actors = self.collector.start(env_key, task, self.behaviour(state, task).policy)
        state = state.replace(key=key, actors=actors)
        return state if Capability.REPLAY in self.provides else state.without_transitions()

    def end_task(self, state: Any, task: ActiveTask) -> Any:
        """Run the method's hook."""
        return self.run_hook(self.method.end_task, state, task)

    def run_hook(self, hook: Callable[..., Any], state: Any, task: ActiveTask) -> Any:
        """Run the method's `begin_task` or `end_task`."""
        key, hook_key = self._boundary_keys(state)
        method, model = hook(state.method, state.model, self.context(state, task, hook_key))
        return state.replace(key=key, method=method, model=keep_kind(state.model, model))

    def task_log(self, state: Any) -> Log:
        """Return scalars to log after `end_task`."""
        return {}

    @property
    def can_start_warm(self) -> bool:
        """Whether training can start from a saved policy.

        False for methods such as Mask, whose trainable parameters are not the policy's weights.
        """
        return not self.method.has("trainable")

    def with_policy(self, state: Any, policy: NetworkPolicy) -> Any:
        """Give an untrained state the weights of `policy`. A critic with its own torso stays untrained."""
        own = torso_statistics.join(state.model.params, state.torso_statistics)
        params, statistics = torso_statistics.split(self.network.with_actor_weights(own, policy.params))
        return state.replace(
            model=state.model.map_weights(lambda _: params),
            torso_statistics=statistics,
            scales=state.scales.replace(observation=policy.observation_scale),
        )

    def train_chunk(self, state: Any, task: ActiveTask, updates: ArrayLike) -> tuple[Any, Log]:
        """Run `updates` updates, and return the state with the means of what they logged."""
        state, measures = repeat_and_sum(lambda x: self.learn(*self.collect(x, task), task), state, updates)
        return state, self.summarise(state, measures, updates)

    def summarise(self, state: Any, measures: Measures, updates: ArrayLike) -> Log:
        """Return what `train_chunk` logs, from the sum of its updates' measures."""
        means = {name: x.value if isinstance(x, Latest) else x / updates for name, x in measures[0].items()}
        return merge_named(means, measures[1].log(), state.scales.log(), self.method.log(state.method))

    def collect(
        self, state: Any, task: ActiveTask, behaviour: Behaviour | None = None
    ) -> tuple[Any, Experience]:
        """Act, by default with the present weights, and return the state with one update's transitions."""
        key, collector = self.update_keys(state.key).rollout, self.collector
        behaviour, count = behaviour or self.behaviour(state, task), self.steps_per_update
        if collector.dense:
            keys = jax.vmap(partial(collector.step_keys, key))(jnp.arange(count // collector.environments))
            actors, rollout, statistics = collector.unroll(keys, task, state.actors, behaviour)
            state = state.replace(actors=actors)
        else:
            start = Collection(state.actors, state.replay, state.backlog)
            filled, statistics = collector.fill(key, task, start, behaviour, count)
            (actors, replay, backlog, _), rollout = take_backlog(filled, count)
            state = state.replace(actors=actors, replay=replay, backlog=backlog)
        return state, (rollout.reshape(-1, self.row_length), statistics)

    def learn(self, state: Any, experience: Experience, task: ActiveTask) -> tuple[Any, Measures]:
        """Learn from one update's transitions, and return measures that add up over updates."""
        (rollout, statistics), keys = experience, self.update_keys(state.key)
        state = state.replace(scales=state.scales.including(statistics.reward_moments))
        state, log = self.learn_from(state, task, rollout, keys)
        log |= probe_log(state, rollout)
        return state.replace(key=keys.next, updates=state.updates + 1), (log, statistics)

    def learn_from(
        self, state: Any, task: ActiveTask, rollout: Trajectory, keys: UpdateKeys
    ) -> tuple[Any, Log]:
        """Let the method add to the rollout, and make a gradient step on each minibatch."""
        context = self.context(state, task, keys.extra_batch)
        method, batch = self.method.extra_batch(state.method, self.unpack(state.scales, rollout), context)
        state = state.replace(method=method)
        return self.optimise(state, task, *self.minibatches(state, task, batch, keys.minibatches), keys)

    def optimise(
        self,
        state: Any,
        task: ActiveTask,
        batch: Trajectory,
        rows: Any,
        keys: UpdateKeys,
        packed: bool = False,
    ) -> tuple[Any, Log]:
        """Make one gradient step for each row of indices in `rows`, on a batch that may still be `packed`."""

        def all_steps(state: Any, task: ActiveTask, batch: Trajectory, rows: Array, key: Array) -> Any:
            def changing(state: Any) -> dict[str, Any]:
                return {name: getattr(state, name) for name in ("model", "method", "torso_statistics")}

            def step(changed: dict[str, Any], given: tuple[Array, Array]) -> tuple[dict[str, Any], Log]:
                minibatch, now = batch.take(given[0]), state.replace(**changed)
                minibatch = self.unpack(state.scales, minibatch) if packed else minibatch
                now, log, own = self.gradient_step(now, task, minibatch, *random.split(given[1], 3)[1:])
                return changing(now), {"grad_norm": own["grad_norm"]} | log

            step_keys = random.split(key, len(rows))
            with jax.named_scope("gradient step"):
                changed, logs = jax.lax.scan(step, changing(state), (rows, step_keys))
            trained = state.replace(**changed)
            # Only once, because a penalty's value takes two more passes over the weights than its gradient.
            extra_loss = self.method.extra_loss(
                trained.method, trained.model.params, self.context(trained, task, step_keys[-1])
            )
            return trained, jax.tree.map(jnp.mean, logs) | {"extra_loss": jnp.float32(extra_loss)}

        return self.tuning.per_seed(all_steps)(state, task, batch, jnp.asarray(rows), keys.loss)

    def gradient_step(
        self, state: Any, task: ActiveTask, batch: Trajectory, loss_key: Array, key: Array, **settings: Any
    ) -> tuple[Any, Log, Log]:
        """Make one step on a minibatch. Return the state, the loss's log and the optimiser's log."""
        gradients, log = self.gradients(state, task, batch, random.fold_in(loss_key, -1 % 2**32))
        step = GradientStep(self.method, self._optimiser, self.clip, self._anneals, **settings)
        context = partial(self.context, state, task)
        method, model, step_log = step(
            state.method, state.model, gradients, batch, context, (loss_key, key), self._trained(state)
        )
        if state.torso_statistics is not None:
            seen = self.network.with_statistics(self.weights(state, task), batch.observation, key)
            state = state.replace(torso_statistics=torso_statistics.split(seen)[1])
        return state.replace(model=model, method=method), log, step_log

    def gradients(self, state: Any, task: ActiveTask, batch: Trajectory, key: Array) -> tuple[Any, Log]:
        """Return the gradient of `objective` for the trained parameters, and its log."""

        def objective(params: Any) -> tuple[Array, Log]:
            return self.objective(self.weights(state, task, params), batch, state, task, key)

        return jax.grad(objective, has_aux=True)(state.model.params)

    def objective(
        self, weights: Any, batch: Trajectory, state: Any, task: ActiveTask, key: Array
    ) -> tuple[Array, Log]:
        """Return the learner's loss plus the method's loss on the same outputs, and scalars to log."""
        outputs = self._learning_network(weights, batch.observation, batch.carry, batch.cut, key)
        loss, log = self.loss(outputs, batch, state.hyper)
        if not self.method.has("output_loss"):
            return loss, log
        each = self.method.output_loss(state.method, outputs, batch, self.context(state, task, key))
        extra = self._reduce(jnp.broadcast_to(each, batch.reward.shape))
        return loss + extra, log | {"output_loss": extra}

    def update_keys(self, key: Array) -> UpdateKeys:
        """Split the state's key into those of one update."""
        return UpdateKeys.of(key)

    def why_idle(self, name: str, task: ActiveTask) -> str | None:
        """Say why the option `name` can have no effect on `task`, if that is so."""
        if name == "sample_spacing" and not self._draws_samples(task):
            return "this method draws no samples for a Fisher information"
        if name == "restart_exploration" and self.method.starts_afresh:
            return "this method restarts exploration by itself"
        return super().why_idle(name, task)

    @property
    def _learning_network(self) -> Any:
        return self.network

    @property
    def _anneals(self) -> bool:
        return getattr(self.options, "anneal", False)

    @property
    def _replay_capacity(self) -> int:
        return self.steps_per_update + self.collector.rows_per_step

    def _reduce(self, losses: Array) -> Array:
        """Reduce one loss for each decision as the learner reduces its own."""
        return losses.mean()

    def _trained(self, state: Any) -> Any:
        """Return a tree like the parameters that is false for those that must not move, or None."""
        return None

    def _init_keys(self, key: Array) -> tuple[Array, ...]:
        """Return the state's first key, and the keys of the model and of the method."""
        return tuple(random.split(key, 3))

    def _boundary_keys(self, state: Any) -> tuple[Array, ...]:
        """Return the state's next key, and that of a hook at a task's start or end."""
        return tuple(random.split(state.key))

    def _draws_samples(self, task: ActiveTask) -> bool:
        """Whether any hook of the method calls `Context.draw_samples`, which only tracing them can tell."""
        if task.params is None and task.env.spec.agents:  # Its scenarios are not made yet, so any hook might.
            return any(map(self.method.has, _HOOKS_WITH_CONTEXT))
        calls, learner = [], copy(self)

        def draw_samples(*arguments: Any) -> Trajectory:
            calls.append(arguments)
            return self.draw_samples(*arguments)

        def whole_task(key: Array) -> Any:
            state = learner.begin_task(learner.init(key, task), task)
            return learner.end_task(learner.train_chunk(state, task, 1)[0], task)

        object.__setattr__(learner, "draw_samples", draw_samples)
        jax.eval_shape(whole_task, jax.random.PRNGKey(0))
        return bool(calls)
