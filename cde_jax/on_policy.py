"""The on-policy learner, of which A2C and PPO are settings."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from flax import struct
from jax import Array
from jax.typing import ArrayLike

from cde_jax.actor_critic import ActorPolicy, Perceptron
from cde_jax.actors import Actors, Choice
from cde_jax.advantages import advantages
from cde_jax.collector import Collector, Gathering
from cde_jax.options import ON_POLICY_TRACED, OnPolicyOptions
from cde_jax.policy import for_deciding
from cde_jax.replay import Replay, Transition
from crl_jax import masked
from crl_jax.batching import repeat_and_sum
from crl_jax.environment import EnvSpec
from crl_jax.method import Model, resolve_hyper
from crl_jax.scales import Scales
from crl_jax.task import ActiveTask
from crl_jax.wrapper_statistics import StatisticsTables

_ADAM = optax.scale_by_adam(eps=1e-5)


class Note(NamedTuple):
    """Of a decision: the actions that were legal, and how likely the chosen one was."""

    legal: Any
    log_prob: Any


class OnPolicyState(struct.PyTreeNode):
    """One seed's whole state. `buffer`'s newest `credit` rows are yet to be learned from."""

    key: Array
    hyper: dict[str, Array]
    model: Model
    buffer: Replay
    actors: Actors
    credit: Array
    scales: Scales = Scales()
    wrapper_statistics: StatisticsTables | None = None


def policy_loss(log_ratio: Array, log_prob: Array, advantage: Array, clip: Array | None) -> Array:
    """PPO's clipped objective (its Eq. 7), or without a `clip` the plain policy gradient's."""
    if clip is None:
        return -(log_prob * advantage).mean()
    ratio = jnp.exp(log_ratio)
    return -jnp.minimum(ratio * advantage, ratio.clip(1 - clip, 1 + clip) * advantage).mean()


@dataclass(frozen=True, eq=False)
class OnPolicy:
    """A `crl_jax.Learner`. Agents share an actor and a critic, and a step is one agent's transition.

    An update uses the next `steps_per_update` transitions, in `epochs` passes of `minibatches` each.

    Attributes:
        clip: PPO's ε. With it, each update's advantages are also standardised.
    """

    spec: EnvSpec
    options: OnPolicyOptions
    steps_per_update: int
    gae_lambda: float = 1.0
    clip: float | None = None
    epochs: int = 1
    minibatches: int = 1

    def __post_init__(self) -> None:
        if self.steps_per_update % self.minibatches:
            raise ValueError(
                f"{self.steps_per_update} steps do not divide into {self.minibatches} minibatches"
            )

    @cached_property
    def actor(self) -> Perceptron:
        return Perceptron(self.options.hidden_sizes, self.spec.action_count, 0.01)

    @cached_property
    def critic(self) -> Perceptron:
        return Perceptron(self.options.hidden_sizes, 1, 1.0)

    @cached_property
    def _collector(self) -> Collector:
        shapes = jax.ShapeDtypeStruct((self.spec.action_count,), bool), jax.ShapeDtypeStruct((), jnp.float32)
        return Collector(self.spec, self.options, Note(*shapes))

    @property
    def steps_per_chunk(self) -> int:
        return 8192

    @property
    def hyper(self) -> dict[str, float]:
        own = {"gae_lambda": self.gae_lambda} | ({} if self.clip is None else {"clip": self.clip})
        return {name: getattr(self.options, name) for name in ON_POLICY_TRACED} | own

    def init(
        self, key: Array, task: ActiveTask, hyper: Mapping[str, ArrayLike] | None = None
    ) -> OnPolicyState:
        key, actor_key, critic_key = jax.random.split(key, 3)
        blank, collector = jnp.zeros((1, *self.spec.observation_shape)), self._collector
        params = {
            "actor": self.actor.init(actor_key, blank)["params"],
            "critic": self.critic.init(critic_key, blank)["params"],
        }
        return OnPolicyState(
            key=key,
            hyper=resolve_hyper(self.hyper, hyper),
            model=Model(params, _ADAM.init(params)),
            buffer=Replay.empty(collector.row_shapes(task), self.steps_per_update + collector.rows_per_step),
            actors=jax.tree.map(jnp.zeros_like, collector.actor_shapes(task)),
            credit=jnp.int32(0),
            scales=collector.start_scales(key, task),
        )

    def why_idle(self, name: str, task: ActiveTask) -> str | None:
        """Say why the option `name` can have no effect on `task`, if that is so."""
        return self.options.why_idle(name, self.spec)

    can_start_warm = True

    def with_policy(self, state: OnPolicyState, policy: ActorPolicy) -> OnPolicyState:
        """The critic stays untrained."""
        model = state.model._replace(params=state.model.params | {"actor": policy.params})
        return state.replace(model=model, scales=state.scales.replace(observation=policy.observation_scale))

    def restart_episodes(self, state: OnPolicyState, task: ActiveTask) -> OnPolicyState:
        key, env_key = jax.random.split(state.key)
        task.close(state.actors.env_state)
        actors = self._collector.start(env_key, task, task.action_mask)
        return state.replace(key=key, actors=actors, buffer=state.buffer.cleared(), credit=jnp.int32(0))

    begin_stage = restart_episodes

    def begin_task(self, state: OnPolicyState, task: ActiveTask) -> OnPolicyState:
        return self.restart_episodes(state.replace(scales=state.scales.for_new_task()), task)

    def end_task(self, state: OnPolicyState, task: ActiveTask) -> OnPolicyState:
        return state

    def task_log(self, state: OnPolicyState) -> dict[str, Array]:
        return {}

    def policy(self, state: OnPolicyState, task: ActiveTask) -> ActorPolicy:
        return ActorPolicy(
            self.actor, state.model.params["actor"], task.action_mask, state.scales.observation
        )

    def train_chunk(
        self, state: OnPolicyState, task: ActiveTask, updates: ArrayLike
    ) -> tuple[OnPolicyState, dict[str, Array]]:
        state, (losses, tally) = repeat_and_sum(lambda state: self._update(state, task), state, updates)
        return state, {
            name: total / updates for name, total in losses.items()
        } | tally.log() | state.scales.log()

    def _update(self, state: OnPolicyState, task: ActiveTask) -> tuple[OnPolicyState, Any]:
        key, collect_key, order_key = jax.random.split(state.key, 3)
        policy, collector, wanted = self.policy(state, task), self._collector, self.steps_per_update

        def choose(key: Array, actors: Actors, _: Any) -> Choice:
            logits = for_deciding(
                lambda packed: policy.logits(collector.packing.unpack(packed)),
                actors.observation,
                actors.deciding,
                self.spec.action_count,
            )
            action = masked.sample(key, logits, actors.legal)
            return Choice(action, Note(actors.legal, masked.log_prob(logits, actors.legal, action)))

        start = Gathering(state.actors, (), state.buffer, state.credit)
        (actors, _, buffer, credit), tally = collector.collect(
            collect_key,
            task,
            start,
            wanted,
            choose,
            allowed=task.action_mask,
            discount=state.hyper["discount"],
        )
        places = (buffer.added - credit + jnp.arange(wanted)) % len(buffer.onward)
        scales = state.scales.including(tally.rewards)
        rows = collector.unpack(scales, buffer.at(places))
        model, log = self._learn(order_key, state.model, rows, buffer.onward[places], state.hyper)
        state = state.replace(key=key, model=model, buffer=buffer, actors=actors, credit=credit - wanted)
        return state.replace(scales=scales), (log, tally)

    def _learn(
        self, key: Array, model: Model, rows: Transition, onward: Array, hyper: dict[str, Array]
    ) -> tuple[Model, dict[str, Array]]:
        v_tm1, v_t = (
            self.critic.outputs(model.params["critic"], x)[:, 0]
            for x in (rows.observation, rows.next_observation)
        )
        advantage = advantages(
            rows.reward + rows.discount * v_t - v_tm1, rows.discount * hyper["gae_lambda"], onward
        )
        weight = advantage if self.clip is None else jax.nn.standardize(advantage, epsilon=1e-8)
        samples = rows.observation, rows.action, rows.note, weight, v_tm1 + advantage

        def descend(model: Model, places: Array) -> tuple[Model, dict[str, Array]]:
            gradients, log = jax.grad(self._loss, has_aux=True)(
                model.params, *jax.tree.map(lambda x: x[places], samples), hyper
            )
            # Apart, or the critic's large errors would shrink the actor's steps.
            clipped = {
                name: optax.tree.scale(jnp.minimum(1.0, hyper["max_grad_norm"] / optax.tree.norm(part)), part)
                for name, part in gradients.items()
            }
            steps, opt_state = _ADAM.update(clipped, model.opt_state)
            return Model(optax.tree.add_scale(model.params, -hyper["learning_rate"], steps), opt_state), log

        orders = jax.random.permutation(key, jnp.tile(jnp.arange(len(onward)), (self.epochs, 1)), 1, True)
        model, logs = jax.lax.scan(descend, model, orders.reshape(self.epochs * self.minibatches, -1))
        return model, jax.tree.map(jnp.mean, logs)

    def _loss(
        self,
        params: Any,
        observation: Array,
        action: Array,
        note: Note,
        advantage: Array,
        target: Array,
        hyper: Any,
    ) -> tuple[Array, dict[str, Array]]:
        logits = self.actor.outputs(params["actor"], observation)
        log_prob = masked.log_prob(logits, note.legal, action)
        log = {
            "policy_loss": policy_loss(log_prob - note.log_prob, log_prob, advantage, hyper.get("clip")),
            "value_loss": 0.5
            * jnp.square(self.critic.outputs(params["critic"], observation)[:, 0] - target).mean(),
            "entropy": masked.entropy(logits, note.legal).mean(),
            "abs_log_ratio": jnp.abs(log_prob - note.log_prob).mean(),
        }
        return log["policy_loss"] + log["value_loss"] - hyper["entropy_cost"] * log["entropy"], log
