"""AACL (Algorithm 1) and its ablations.

Each task starts with the exploration stage, which is this method's `begin_task`. The learning stage is
IMPALA through the frozen decoder. The decoder has a column for each of the environment's actions, so
that shapes stay static, but a column is masked, and so untouched, until a task brings its action.
"""

from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import partial
from typing import Annotated, Any, Literal, NamedTuple, cast

import jax
import jax.numpy as jnp
from jax import Array
from pydantic import Field

from aacl_jax import representation
from aacl_jax.exploration import Transitions, explore
from aacl_jax.impala import Impala
from aacl_jax.layers import draw_params
from aacl_jax.options import ImpalaOptions, Width
from aacl_jax.policy import ImpalaPolicy
from crl_jax import masked
from crl_jax.environment import EnvSpec
from crl_jax.importance import fisher_diagonal
from crl_jax.method import Context, Method, Model
from crl_jax.observation_scale import ObservationScale
from crl_jax.options import AnySpelling, Count, Options
from crl_jax.penalties import Anchors
from crl_jax.recipe import Recipe
from crl_jax.task import ActiveTask, Task

Part = Literal["encoder", "decoder"]


class AaclOptions(Options):
    ewc_lambda: Annotated[float, Field(ge=0, le=1e15)] = 2e4
    ssl_learning_rate: Annotated[float, Field(gt=0, le=1)] = 1e-3

    embedding_size: Width = 256
    exploration_steps: Annotated[Count, Field(ge=10, le=1_000_000)] = 10_000
    encoder_input: Annotated[Literal["newest", "stack"], AnySpelling] = "newest"
    ssl_softmax: Annotated[Literal["seen", "current"], AnySpelling] = "seen"
    ssl_epochs: Annotated[Count, Field(ge=1, le=10_000)] = 20
    ssl_batch_size: Annotated[Count, Field(ge=1, le=65_536)] = 256


class AaclState(NamedTuple):
    """The decoder is not here but in the learner's weights, as part of the policy."""

    encoder: Any
    seen: Array
    anchors: Anchors
    exploration_steps: Array
    held_out_accuracy: Array


def eq6_loss(
    encoder: representation.Encoder,
    mask: Array,
    anchors: Anchors,
    weight: Array,
    params: Any,
    minibatch: Transitions,
) -> Array:
    """A minibatch's estimate of Eq. 6 divided by M, the number of transitions. `weight` is λ / M."""
    cross_entropy = -representation.log_likelihood(encoder, params, minibatch, mask).mean()
    return cross_entropy + weight * anchors.penalty({part: params[part] for part in anchors.centre})


def _encoder(learner: Impala, options: AaclOptions) -> tuple[representation.Encoder, int]:
    """Also how many frames of each observation it sees."""
    spec, trunk = learner.spec, learner.network.trunk
    if trunk.kind == "residual":  # Table 4 gives the encoder a lighter network than the policy.
        trunk = trunk.clone(kind="strided", channels=trunk.channels[:3])
        trunk.check_fits(spec.observation_shape)
    frames = spec.frames if options.encoder_input == "stack" else 1
    return representation.Encoder(trunk, options.embedding_size), frames


def action_representations(
    learner: Impala,
    options: AaclOptions,
    state: AaclState,
    key: Array,
    task: ActiveTask,
    count: int,
    scale: ObservationScale | None = None,
) -> tuple[Array, Array]:
    """The representations of `count` new random transitions of `task`, and the action behind each.

    `scale` is the policy's `observation_scale`, which the rooms and byte screens do not have.
    """
    encoder, frames = _encoder(learner, options)
    data = explore(key, task, count, frames=frames, scale=scale)
    return jnp.asarray(encoder.apply({"params": state.encoder}, data.before, data.after)), data.action


def aacl(
    learner: Impala,
    options: AaclOptions,
    regularised: tuple[Part, ...] = ("decoder",),
    explore_with_policy: bool = False,
) -> Impala:
    """`learner`, acting through an action representation. Its method is replaced by AACL."""
    count, spec = options.exploration_steps, learner.spec
    encoder, frames = _encoder(learner, options)

    def init(key: Array, params: Any, row: Any) -> AaclState:
        frame = jnp.zeros(
            (1, *spec.observation_shape[:-1], spec.observation_shape[-1] // spec.frames * frames)
        )
        parts = {"encoder": draw_params(encoder, key, frame, frame), "decoder": params["decoder"]}
        anchors = Anchors.empty({part: parts[part] for part in regularised})
        return AaclState(
            parts["encoder"], jnp.zeros(spec.action_count, bool), anchors, jnp.int32(0), jnp.zeros(())
        )

    def learn_representation(
        key: Array, params: Any, anchors: Anchors, data: Transitions, mask: Array, hyper: dict[str, Array]
    ) -> tuple[Any, Anchors]:
        params = representation.fit(
            key,
            partial(eq6_loss, encoder, mask, anchors, hyper["ewc_lambda"] / count),
            params,
            data,
            learning_rate=hyper["ssl_learning_rate"],
            epochs=options.ssl_epochs,
            batch_size=options.ssl_batch_size,
        )

        def log_likelihood(held: Any, transition: Transitions) -> Array:
            one = jax.tree.map(lambda x: x[None], transition)
            return representation.log_likelihood(encoder, {**params, **held}, one, mask)[0]

        held = {part: params[part] for part in regularised}
        return params, anchors.add(held, fisher_diagonal(log_likelihood, held, data))

    def begin_task(state: AaclState, model: Model, context: Context) -> tuple[AaclState, Model]:
        data_key, held_out_key, fit_key = jax.random.split(context.key, 3)
        task, scale = context.task, cast(ImpalaPolicy, context.policy).observation_scale
        seen = state.seen | task.action_mask
        mask = seen if options.ssl_softmax == "seen" else task.action_mask
        data = explore(data_key, task, count, context.policy if explore_with_policy else None, frames, scale)
        params = {"encoder": state.encoder, "decoder": model.params["decoder"]}
        params, anchors = learner.tuning.per_seed(learn_representation)(
            fit_key, params, state.anchors, data, mask, dict(context.hyper)
        )
        held_out = explore(held_out_key, task, count // 10, frames=frames, scale=scale)
        accuracy = representation.accuracy(encoder, params, held_out, mask)
        state = AaclState(params["encoder"], seen, anchors, state.exploration_steps + count, accuracy)
        return state, model._replace(params={**model.params, "decoder": params["decoder"]})

    method = Method(
        hyper={"ewc_lambda": options.ewc_lambda, "ssl_learning_rate": options.ssl_learning_rate},
        init=init,
        begin_task=begin_task,
        # On a task with no action seen so far, the agent must still act: its untrained columns decide.
        choose_actions=lambda state, action_mask: masked.narrow(action_mask, state.seen),
        log=lambda state: {
            "exploration_steps": state.exploration_steps,
            "ssl_accuracy": state.held_out_accuracy,
        },
    )
    return replace(learner, method=method, embedding_size=options.embedding_size)


def _recipe(help: str, **variant: Any) -> Recipe:
    def build(options: AaclOptions, learner_options: ImpalaOptions, tasks: Sequence[Task]) -> Impala:
        return aacl(Impala(tasks[0].env.spec, learner_options), options, **variant)

    def idle_options(options: AaclOptions, spec: EnvSpec, measures: Collection[str]) -> dict[str, str]:
        idle = {"encoder_input": "an observation has only one frame"} if spec.frames == 1 else {}
        return idle | ({"ewc_lambda": "this variant has no EWC"} if variant.get("regularised") == () else {})

    return Recipe(help, AaclOptions, ImpalaOptions, build, idle_options=idle_options)


RECIPES = {
    "aacl": _recipe("Act through a learned action representation, with EWC on its decoder"),
    "aacl-o": _recipe("AACL without EWC", regularised=()),
    "aacl-e": _recipe("AACL with EWC on the encoder and the decoder", regularised=("encoder", "decoder")),
    "aacl-oe": _recipe("AACL with EWC on the encoder alone", regularised=("encoder",)),
    "aacl-l": _recipe("AACL that explores with the previous task's policy", explore_with_policy=True),
}
