"""The IMPALA learner."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

import jax
import jax.numpy as jnp
from flax import struct
from jax import Array
from jax.typing import ArrayLike

from aacl_jax.actor import Actors, EpisodeTotals, Unroll, collect, start_actors
from aacl_jax.layers import Trunk, draw_params
from aacl_jax.loss import bootstrap_values, impala_loss
from aacl_jax.networks import ActorCritic, Inputs
from aacl_jax.optimiser import RMSPROP, descend
from aacl_jax.options import TRACED, ImpalaOptions
from aacl_jax.policy import ImpalaPolicy, forward
from aacl_jax.tuning import Tuning, for_this_machine
from crl_jax import masked
from crl_jax.batching import repeat_and_sum, sum_over_slices
from crl_jax.environment import EnvSpec
from crl_jax.method import Context, Method, Model, merge_named, resolve_hyper
from crl_jax.task import ActiveTask


class ImpalaState(struct.PyTreeNode):
    """One seed's whole state.

    Attributes:
        lagged_params: The weights before each of the last `policy_lag` updates. The oldest ones act.
        updates: Updates made in the current task.
    """

    key: Array
    hyper: dict[str, Array]
    model: Model
    lagged_params: tuple[Any, ...]
    method: Any
    actors: Actors
    updates: Array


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

    def __post_init__(self) -> None:
        if self.spec.agents is not None:
            raise ValueError("IMPALA takes a single agent, and this environment has several")
        shape, layers = self.spec.observation_shape, len(self.options.channels)
        if layers and (len(shape) != 3 or min(shape[:2]) <= layers):
            raise ValueError(
                f"{layers} convolutions do not fit observations of shape {shape}; "
                "list fewer channels, or none for a dense network"
            )

    @cached_property
    def network(self) -> ActorCritic:
        options = self.options
        trunk = Trunk(options.channels, options.hidden_size, options.observation_divisor, self.tuning.layout)
        return ActorCritic(trunk, self.spec.action_count, self.embedding_size)

    @property
    def steps_per_update(self) -> int:
        return self.options.batch_size * self.options.unroll_length

    @property
    def steps_per_chunk(self) -> int:
        return 110_000

    @property
    def hyper(self) -> dict[str, float]:
        return merge_named({name: getattr(self.options, name) for name in TRACED}, self.method.hyper)

    def init(self, key: Array, task: ActiveTask, hyper: Mapping[str, ArrayLike] | None = None) -> ImpalaState:
        key, model_key, method_key, env_key = jax.random.split(key, 4)
        model = self._fresh_model(model_key)
        policy = ImpalaPolicy(self.network, self.tuning, model.params, task.action_mask)
        actors = start_actors(env_key, task, policy, self.options.batch_size)
        batch = jax.eval_shape(
            partial(collect, length=self.options.unroll_length, loss_mask=None), key, task, policy, actors
        )[1]
        row = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape[1:], x.dtype), batch)
        return ImpalaState(
            key=key,
            hyper=resolve_hyper(self.hyper, hyper),
            model=model,
            lagged_params=(model.params,) * self.options.policy_lag,
            method=self.method.init(method_key, model.params, row),
            actors=actors,
            updates=jnp.int32(0),
        )

    def begin_task(self, state: ImpalaState, task: ActiveTask) -> ImpalaState:
        """Run the method's hook, then restart the environments and the learning-rate schedule."""
        state = self._at_boundary(self.method.begin_task, state, task)
        lagged_params = (state.model.params,) * self.options.policy_lag
        return self.restart_episodes(state.replace(lagged_params=lagged_params, updates=jnp.int32(0)), task)

    def restart_episodes(self, state: ImpalaState, task: ActiveTask) -> ImpalaState:
        key, env_key = jax.random.split(state.key)
        actors = start_actors(env_key, task, self.policy(state, task), self.options.batch_size)
        return state.replace(key=key, actors=actors)

    begin_stage = restart_episodes

    def end_task(self, state: ImpalaState, task: ActiveTask) -> ImpalaState:
        return self._at_boundary(self.method.end_task, state, task)

    def task_log(self, state: ImpalaState) -> dict[str, Array]:
        return {}

    def policy(self, state: ImpalaState, task: ActiveTask) -> ImpalaPolicy:
        action_mask = self.method.choose_actions(state.method, task.action_mask)
        return ImpalaPolicy(self.network, self.tuning, state.model.params, action_mask)

    def train_chunk(
        self, state: ImpalaState, task: ActiveTask, updates: ArrayLike
    ) -> tuple[ImpalaState, dict[str, Array]]:
        """Run updates, and return means over them. The episode means are NaN if none ended."""
        state, (sums, totals) = repeat_and_sum(lambda state: self._update(state, task), state, updates)
        log = {name: total / updates for name, total in sums.items()}
        log["episodes"] = totals.episodes
        log["episode_return"] = totals.returns / totals.episodes
        log["episode_length"] = totals.lengths / totals.episodes
        return state, merge_named(log, self.method.log(state.method))

    def _update(
        self, state: ImpalaState, task: ActiveTask
    ) -> tuple[ImpalaState, tuple[dict[str, Array], EpisodeTotals]]:
        key, actor_key, batch_key, loss_key, gradient_key = jax.random.split(state.key, 5)
        params = state.model.params
        oldest_params, *lagged_params = (*state.lagged_params, params)
        policy = self.policy(state, task)
        context = partial(self._context, state, task)

        actors, batch, totals = collect(
            actor_key,
            task,
            policy.replace(params=oldest_params),
            state.actors,
            self.options.unroll_length,
            self._loss_mask(state),
        )
        if not self.options.bootstrap_timeouts:
            batch = batch._replace(terminated=batch.terminated | batch.truncated)
        method, batch = self.method.extra_batch(state.method, batch, context(batch_key))

        gradients, sums = self.tuning.per_seed(self._gradients)(
            params, batch, bootstrap_values(policy, batch), state.hyper
        )
        extra_loss, extra_gradients = jax.value_and_grad(self.method.extra_loss, 1)(
            method, params, context(loss_key)
        )
        gradients = jax.tree.map(jnp.add, gradients, extra_gradients)
        method, gradients = self.method.transform_gradients(method, gradients, params, context(gradient_key))

        # Batched, this would round differently with each number of seeds, and training amplifies that.
        steps_used = state.updates * jnp.float32(self.steps_per_update)
        model, step_log = self.tuning.per_seed(descend)(
            state.model, gradients, state.hyper, steps_used, task.steps
        )

        state = state.replace(
            key=key,
            model=model,
            lagged_params=tuple(lagged_params),
            method=method,
            actors=actors,
            updates=state.updates + 1,
        )
        log = {name: total / batch.action.size for name, total in sums.items()}
        log |= {"extra_loss": jnp.float32(extra_loss)} | step_log
        return state, (log, totals)

    def _gradients(
        self, params: Any, batch: Unroll, bootstrap: Array, hyper: Mapping[str, Array]
    ) -> tuple[Any, dict[str, Array]]:
        def of_slice(part: tuple[Unroll, Array]) -> tuple[Any, dict[str, Array]]:
            return jax.grad(impala_loss, has_aux=True)(params, self.network, *part, hyper)

        most_rows = max(1, self.tuning.slice_steps // self.options.unroll_length)
        return sum_over_slices(of_slice, (batch, bootstrap), most_rows)

    def _loss_mask(self, state: ImpalaState) -> Array | None:
        """None, or with `mask_in_loss` off, every action that the network has an output for."""
        if self.options.mask_in_loss:
            return None
        return self.method.choose_actions(state.method, jnp.ones(self.spec.action_count, bool))

    def _fresh_model(self, key: Array) -> Model:
        blank = Inputs(
            jnp.zeros((1, *self.spec.observation_shape)),
            jnp.zeros(1),
            jnp.zeros((1, self.network.memory_size)),
        )
        params = draw_params(self.network, key, blank)
        return Model(params, RMSPROP.init(params))

    def _at_boundary(
        self, hook: Callable[[Any, Model, Context], tuple[Any, Model]], state: ImpalaState, task: ActiveTask
    ) -> ImpalaState:
        key, hook_key = jax.random.split(state.key)
        method, model = hook(state.method, state.model, self._context(state, task, hook_key))
        return state.replace(key=key, method=method, model=model)

    def _context(self, state: ImpalaState, task: ActiveTask, key: Array) -> Context:
        policy = self.policy(state, task)

        def draw_samples(key: Array, count: int) -> Unroll:
            """Fresh on-policy steps, so that their log-likelihoods give the true Fisher information."""
            env_key, actor_key = jax.random.split(key)
            # Long rollouts, or the samples would be mostly start states.
            environments = min(self.options.batch_size, max(1, count // 200))
            actors = start_actors(env_key, task, policy, environments)
            length = -(-count // environments)
            steps = collect(actor_key, task, policy, actors, length, self._loss_mask(state))[1]
            return jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:])[:count], steps)

        def log_likelihood(params: Any, step: Unroll) -> Array:
            return masked.log_prob(
                forward(self.network, params, step.inputs).logits, step.loss_mask, step.action
            )

        return Context(key, task, state.hyper, policy, self._fresh_model, draw_samples, log_likelihood)
