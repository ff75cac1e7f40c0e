"""The IMPALA learner."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields
from functools import cached_property, partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from aacl_jax.actor import Actors, Unroll, collect, start_actors
from aacl_jax.adaptation import Adaptation
from aacl_jax.layers import draw_params
from aacl_jax.loss import bootstrap_values, impala_loss
from aacl_jax.networks import ActorCritic, Inputs
from aacl_jax.optimiser import RMSPROP, descend
from aacl_jax.options import TRACED, ImpalaOptions
from aacl_jax.policy import ImpalaPolicy, forward
from aacl_jax.state import Brief, Experience, ImpalaState, Measures, UpdateKeys
from aacl_jax.trunks import choose_trunk
from aacl_jax.tuning import Tuning, for_this_machine
from crl_jax import masked
from crl_jax.batching import largest_in_batch, repeat_and_sum, sum_over_slices
from crl_jax.environment import EnvSpec, is_screen
from crl_jax.method import Context, Method, Model, merge_named, resolve_hyper
from crl_jax.reward_scale import reward_moments
from crl_jax.scales import Scales
from crl_jax.task import ActiveTask


@dataclass(frozen=True, eq=False)
class Impala:
    """A `crl_jax.Learner`: synchronous IMPALA whose actors are a fixed number of updates behind.

    Attributes:
        embedding_size: Act through an action representation of this size, as AACL does.
    """

    spec: EnvSpec
    options: ImpalaOptions = field(default_factory=ImpalaOptions)
    method: Method = field(default_factory=Method)
    embedding_size: int | None = None
    tuning: Tuning = field(default_factory=for_this_machine)
    adaptation: Adaptation = field(default_factory=Adaptation)

    def __post_init__(self) -> None:
        if self.spec.agents is not None:
            raise ValueError("IMPALA takes a single agent, and this environment has several")
        self.network.trunk.check_fits(self.spec.observation_shape)

    @cached_property
    def network(self) -> ActorCritic:
        trunk = choose_trunk(self.spec.observation_shape, self.options, self.tuning)
        return ActorCritic(trunk, self.spec.action_count, self.embedding_size)

    @property
    def steps_per_update(self) -> int:
        return self.options.batch_size * self.options.unroll_length

    @property
    def steps_per_chunk(self) -> int:
        return {"residual": 12_800, "strided": 51_200}.get(self.network.trunk.kind, 110_000)

    @property
    def hyper(self) -> dict[str, float]:
        return merge_named({name: getattr(self.options, name) for name in TRACED}, self.method.hyper)

    def init(self, key: Array, task: ActiveTask, hyper: Mapping[str, ArrayLike] | None = None) -> ImpalaState:
        key, model_key, method_key, env_key = jax.random.split(key, 4)
        model = self._fresh_model(model_key)
        measures = self.options.scale_observations and not self._trunk_scales(task)
        dense = self.network.trunk.kind == "dense"
        scales = Scales.start(key, task, measures, self.options.scale_rewards, dense=dense)
        weights = jax.eval_shape(self._fresh_weights, key)
        policy = ImpalaPolicy(self.network, self.tuning, weights, task.action_mask, scales.observation)
        actors = start_actors(env_key, task, policy, self.options.batch_size)
        batch, _ = jax.eval_shape(self.act, Brief(key, policy, None), actors, task)[1]
        row = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape[1:], x.dtype), batch)
        method = self.method.init(method_key, model.params, row)
        return ImpalaState(
            key=key,
            hyper=resolve_hyper(self.hyper, hyper),
            model=model,
            lagged_params=(self._actors_weights(method, model.params, task),) * self.options.policy_lag,
            method=method,
            actors=actors,
            updates=jnp.int32(0),
            scales=scales,
        )

    def why_idle(self, name: str, task: ActiveTask) -> str | None:
        """Say why the option `name` can have no effect on `task`, if that is so."""
        if name == "channels" and self.network.trunk.kind == "dense" and len(self.spec.observation_shape) < 3:
            return "the observations are vectors, so the network has no convolutions"
        if name == "channels" and self.options.network == "dense":
            return "the dense network has no convolutions"
        if name == "sample_spacing" and not self._draws_samples(task):
            return "this method draws no samples for a Fisher information"
        if name == "scale_observations" and self._trunk_scales(task):
            return "IMPALA divides these observations by 255 or by learner.observation_divisor"
        return self.options.why_idle(name, self.spec)

    @property
    def can_start_warm(self) -> bool:
        """Not if the method trains something other than the policy's weights."""
        return self.adaptation.weights is Adaptation.weights and self.adaptation.network is None

    def with_policy(self, state: ImpalaState, policy: ImpalaPolicy) -> ImpalaState:
        scales = state.scales.replace(observation=policy.observation_scale)
        return state.replace(model=state.model._replace(params=policy.params), scales=scales)

    def begin_task(self, state: ImpalaState, task: ActiveTask) -> ImpalaState:
        """Run the method's hook, then restart the environments and the learning-rate schedule."""
        state = state.replace(updates=jnp.int32(0), scales=state.scales.for_new_task())
        state = self._at_boundary(self.method.begin_task, state, task)
        lagged_params = (self._actor(state, task).params,) * self.options.policy_lag
        return self.restart_episodes(state.replace(lagged_params=lagged_params), task)

    def restart_episodes(self, state: ImpalaState, task: ActiveTask) -> ImpalaState:
        key, env_key = jax.random.split(state.key)
        task.close(state.actors.env_state)
        actors = start_actors(env_key, task, self._actor(state, task), self.options.batch_size)
        return state.replace(key=key, actors=actors)

    begin_stage = restart_episodes

    def end_task(self, state: ImpalaState, task: ActiveTask) -> ImpalaState:
        return self._at_boundary(self.method.end_task, state, task)

    def task_log(self, state: ImpalaState) -> dict[str, Array]:
        return {}

    def policy(self, state: ImpalaState, task: ActiveTask) -> ImpalaPolicy:
        action_mask = self.method.choose_actions(state.method, task.action_mask)
        weights = self.adaptation.weights(state.method, state.model.params, task)
        return ImpalaPolicy(self.network, self.tuning, weights, action_mask, state.scales.observation)

    def train_chunk(
        self, state: ImpalaState, task: ActiveTask, updates: ArrayLike
    ) -> tuple[ImpalaState, dict[str, Array]]:
        def update(state: ImpalaState) -> tuple[ImpalaState, Measures]:
            actors, experience = self.act(self.brief(state, task), state.actors, task)
            return self.learn(state.replace(actors=actors), experience, task)

        state, measures = repeat_and_sum(update, state, updates)
        return state, self.summarise(state, measures, updates)

    @property
    def overlaps(self) -> bool:
        return self.options.policy_lag > 0

    def brief(self, state: ImpalaState, task: ActiveTask, ahead: bool = False) -> Brief:
        key, actor = UpdateKeys.of(state.key).next if ahead else state.key, self._actor(state, task)
        params = (*state.lagged_params, actor.params)[ahead]
        return Brief(UpdateKeys.of(key).actor, actor.replace(params=params), self._loss_mask(state))

    def act(self, brief: Brief, actors: Actors, task: ActiveTask) -> tuple[Actors, Experience]:
        length = self.options.unroll_length
        actors, batch, totals = collect(brief.key, task, brief.policy, actors, length, brief.loss_mask)
        if not self.options.bootstrap_timeouts:
            batch = batch._replace(terminated=batch.terminated | batch.truncated)
        return actors, (batch, totals)

    def learn(
        self, state: ImpalaState, experience: Experience, task: ActiveTask
    ) -> tuple[ImpalaState, Measures]:
        keys, params, (batch, totals) = UpdateKeys.of(state.key), state.model.params, experience
        state = state.replace(scales=state.scales.including(reward_moments(batch.next_inputs.reward)))
        batch = batch.map_rewards(state.scales.rewards)
        context = partial(self._context, state, task)
        method, batch = self.method.extra_batch(state.method, batch, context(keys.batch))

        reinforce = partial(self._reinforce, state, task, batch)
        if self.adaptation.reinforces:
            nothing = jax.tree.map(jnp.zeros_like, jax.eval_shape(reinforce))
            now = largest_in_batch(self.adaptation.reinforces(method, context(keys.loss)))
            gradients, sums = jax.lax.cond(now, reinforce, lambda: nothing)
        else:
            now, (gradients, sums) = jnp.array(True), reinforce()
        extra_loss, extra_gradients = jax.value_and_grad(self.method.extra_loss, 1)(
            method, params, context(keys.loss)
        )
        gradients = jax.tree.map(jnp.add, gradients, extra_gradients)
        method, gradients = self.method.transform_gradients(method, gradients, params, context(keys.gradient))

        # Batched, this would round differently with each number of seeds, and training amplifies that.
        model, step_log = self.tuning.per_seed(partial(descend, self._optimiser))(
            state.model,
            gradients,
            state.hyper,
            self._steps_used(state),
            task.steps,
            jax.random.fold_in(keys.gradient, 1),
        )
        state = state.replace(
            key=keys.next,
            model=model,
            lagged_params=(*state.lagged_params, self._actor(state, task).params)[1:],
            method=method,
            updates=state.updates + 1,
        )
        losses = {name: total / batch.action.size for name, total in sums.items()}
        return state, Measures(
            losses, jnp.float32(now), {"extra_loss": jnp.float32(extra_loss)} | step_log, totals
        )

    def summarise(self, state: ImpalaState, measures: Measures, updates: ArrayLike) -> dict[str, Array]:
        """Means over the updates. The episode means are NaN if none ended, and the losses if none counted."""
        losses, reinforced, others, totals = measures
        log = {name: total / reinforced for name, total in losses.items()}
        log |= {name: total / updates for name, total in others.items()}
        log["episodes"] = totals.episodes
        log["episode_return"] = totals.returns / totals.episodes
        log["episode_length"] = totals.lengths / totals.episodes
        return merge_named(log, totals.non_finite, state.scales.log(), self.method.log(state.method))

    def gradient_of_sum(self, loss: Callable[..., Any], params: Any, rows: Any, *constants: Any) -> Any:
        """By the fast path, the gradient and the sums of `loss(params, rows, *constants) -> (loss, sums)`.

        `rows` has the axes (row, time), and `loss` must add up over rows and close over nothing traced.
        """
        for_screens = {
            "strided": self.tuning.strided_slice_steps,
            "residual": self.tuning.residual_slice_steps,
        }
        steps = for_screens.get(self.network.trunk.kind, self.tuning.slice_steps)

        def in_slices(params: Any, rows: Any, constants: Any) -> Any:
            most_rows = max(1, steps // jax.tree.leaves(rows)[0].shape[1])
            return sum_over_slices(
                lambda part: jax.grad(loss, has_aux=True)(params, part, *constants), rows, most_rows
            )

        return self.tuning.per_seed(in_slices)(params, rows, constants)

    def _reinforce(self, state: ImpalaState, task: ActiveTask, batch: Unroll) -> tuple[Any, dict[str, Array]]:
        def loss(weights: Any, rows: tuple[Unroll, Array], hyper: Mapping[str, Array]) -> Any:
            return impala_loss(weights, actor.network, *rows, hyper, self.adaptation.output_loss)

        actor = self._actor(state, task)
        weights, pull_back = jax.vjp(
            lambda params: self._actors_weights(state.method, params, task), state.model.params
        )
        # As an input of the network, a reward must be what the actors saw.
        bootstrap = bootstrap_values(actor, batch.map_rewards(state.scales.unscaled))
        gradients, sums = self.gradient_of_sum(loss, weights, (batch, bootstrap), state.hyper)
        return pull_back(gradients)[0], sums

    def _actor(self, state: ImpalaState, task: ActiveTask) -> ImpalaPolicy:
        """The policy that acts and learns. It is the evaluated one, unless the method has its own network."""
        weights = self._actors_weights(state.method, state.model.params, task)
        return self.policy(state, task).replace(
            network=self.adaptation.network or self.network, params=weights
        )

    def _actors_weights(self, method: Any, params: Any, task: ActiveTask) -> Any:
        return params if self.adaptation.network else self.adaptation.weights(method, params, task)

    def _trunk_scales(self, task: ActiveTask) -> bool:
        """Whether the trunk scales the observations by itself, as it does a screen's bytes."""
        if self.options.observation_divisor != 1:
            return True
        if not is_screen(self.spec.observation_shape):
            return False
        return jax.eval_shape(task.reset, jax.random.PRNGKey(0)[None])[1].observation.dtype == jnp.uint8

    def _draws_samples(self, task: ActiveTask) -> bool:
        """Whether any hook of the method calls `Context.draw_samples`, which only tracing them can tell."""
        calls = []

        class Watched(Impala):
            def _draw_samples(self, *arguments: Any) -> Unroll:
                calls.append(arguments)
                return super()._draw_samples(*arguments)

        learner = Watched(**{field.name: getattr(self, field.name) for field in fields(self)})

        def whole_task(key: Array) -> ImpalaState:
            state = learner.begin_task(learner.init(key, task), task)
            return learner.end_task(learner.train_chunk(state, task, 1)[0], task)

        jax.eval_shape(whole_task, jax.random.PRNGKey(0))
        return bool(calls)

    def _steps_used(self, state: ImpalaState) -> Array:
        return state.updates * jnp.float32(self.steps_per_update)

    @property
    def _optimiser(self) -> Any:
        return self.method.optimiser or RMSPROP

    def _loss_mask(self, state: ImpalaState) -> Array | None:
        """None, or with `mask_in_loss` off, every action that the network has an output for."""
        if self.options.mask_in_loss:
            return None
        return self.method.choose_actions(state.method, jnp.ones(self.spec.action_count, bool))

    def _fresh_model(self, key: Array) -> Model:
        params = self.adaptation.trainable(jax.random.fold_in(key, -1 % 2**32), self._fresh_weights(key))
        return Model(params, self._optimiser.init(params))

    def _fresh_weights(self, key: Array) -> Any:
        blank = Inputs(
            jnp.zeros((1, *self.spec.observation_shape)),
            jnp.zeros(1),
            jnp.zeros((1, self.network.memory_size)),
        )
        return draw_params(self.network, key, blank)

    def _at_boundary(
        self, hook: Callable[[Any, Model, Context], tuple[Any, Model]], state: ImpalaState, task: ActiveTask
    ) -> ImpalaState:
        key, hook_key = jax.random.split(state.key)
        method, model = hook(state.method, state.model, self._context(state, task, hook_key))
        return state.replace(key=key, method=method, model=model)

    def _draw_samples(
        self, state: ImpalaState, task: ActiveTask, policy: ImpalaPolicy, key: Array, count: int
    ) -> Unroll:
        """Fresh on-policy steps, so that their log-likelihoods give the true Fisher information."""
        env_key, actor_key = jax.random.split(key)
        # Long rollouts, or the samples would be mostly start states.
        environments = min(self.options.batch_size, max(1, count // 200))
        actors = start_actors(env_key, task, policy, environments)
        spacing = self.options.sample_spacing
        length = spacing * -(-count // (environments * spacing))

        def stretch(actors: Actors, key: Array) -> tuple[Actors, Unroll]:
            actors, steps, _ = collect(key, task, policy, actors, length, self._loss_mask(state))
            return actors, jax.tree.map(lambda x: x[:, ::spacing], steps)

        keys = jax.random.split(actor_key, spacing) if spacing > 1 else actor_key[None]
        actors, steps = jax.lax.scan(stretch, actors, keys)
        task.close(actors.env_state)
        return jax.tree.map(lambda x: x.reshape(-1, *x.shape[3:])[:count], steps)

    def _context(self, state: ImpalaState, task: ActiveTask, key: Array) -> Context:
        policy = self.policy(state, task)

        def outputs(params: Any, step: Unroll) -> Array:
            found = forward(self.network, self.adaptation.weights(state.method, params, task), step.inputs)
            return jnp.append(found.logits, found.value)

        def log_likelihood(params: Any, step: Unroll) -> Array:
            return masked.log_prob(outputs(params, step)[:-1], step.loss_mask, step.action)

        return Context(
            key,
            task,
            state.hyper,
            policy,
            self._fresh_model,
            partial(self._draw_samples, state, task, policy),
            log_likelihood,
            self._steps_used(state),
            outputs,
        )
