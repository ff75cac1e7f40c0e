"""Methods that users write."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from aacl_jax import Impala
from agents import FIRST, OPTIONS, build
from crl_envs import EmptyRoom
from crl_jax import Method, Model, chain
from crl_jax.importance import fisher_diagonal
from crl_jax.penalties import Anchors
from helpers import TINY, active_rooms

KEY = jax.random.PRNGKey(0)


def test_a_users_ewc_composes_with_another_method_and_holds_the_weights():
    def consolidate(anchors, model, context):
        samples = context.draw_samples(context.key, 100)
        return anchors.add(
            model.params, fisher_diagonal(context.log_likelihood, model.params, samples)
        ), model

    ewc = Method(
        hyper={"strength": 0.0},
        init=lambda key, params, row: Anchors.empty(params),
        end_task=consolidate,
        extra_loss=lambda anchors, params, context: context.hyper["strength"] * anchors.penalty(params),
    )
    counter = Method(
        init=lambda key, params, row: jnp.int32(0),
        transform_gradients=lambda count, gradients, params, context: (count + 1, gradients),
        log=lambda count: {"updates_seen": count},
    )
    learner = Impala(EmptyRoom().spec, TINY, chain(ewc, counter))
    first, second = active_rooms(7, 3)

    @jax.jit
    @jax.vmap
    def drift(strength):
        state = learner.end_task(learner.init(KEY, first, {"strength": strength}), first)
        state, log = learner.train_chunk(learner.begin_task(state, second), second, 40)
        return state.method[0].penalty(state.model.params), log["updates_seen"]

    (free, held), updates = drift(jnp.array([0.0, 1e4]))
    assert held < free / 5
    assert updates.tolist() == [40, 40]


def test_replayed_rows_join_the_loss():
    twice = Method(
        extra_batch=lambda state, batch, _: (state, jax.tree.map(lambda x: jnp.concatenate([x, x]), batch))
    )
    (task,) = active_rooms(7)
    norms = []
    for method in (Method(), twice):
        learner = Impala(task.env.spec, TINY, method)
        norms.append(
            jax.jit(lambda key, one=learner: one.train_chunk(one.init(key, task), task, 1)[1])(KEY)[
                "grad_norm"
            ]
        )
    np.testing.assert_allclose(norms[1], 2 * norms[0], rtol=1e-5)


@pytest.mark.parametrize("name", OPTIONS)
def test_every_hook_sees_the_same_kind_of_batch_on_every_learner(name):
    def extra_batch(state, batch, context):
        assert [x.shape[:2] for x in jax.tree.leaves(batch)] == [batch.action.shape] * len(
            jax.tree.leaves(batch)
        )
        assert jax.tree.map(lambda x: (x.shape[1:], x.dtype), batch) == shapes[0]
        return state, batch

    def after_update(state, model, batch, context):
        (hidden, *_) = context.activations(model.params, batch).values()
        assert hidden.shape == (batch.action.size, 32)
        assert context.forward(model.params, batch).logits.shape == (*batch.action.shape, 2)
        assert context.draw_samples(context.key, 10).observation.shape == (10, 3)
        return state + 1, Model(model.params, model.opt_state)  # A target network is kept all the same.

    def init(key, params, row):
        shapes.append(jax.tree.map(lambda x: (x.shape, x.dtype), row))
        return jnp.int32(0)

    shapes = []
    learner = build("ft", name).with_method(
        Method(init=init, extra_batch=extra_batch, after_update=after_update)
    )
    state = jax.eval_shape(learner.init, KEY, FIRST)
    assert jax.tree.structure(jax.eval_shape(learner.train_chunk, state, FIRST, 1)[0]) == jax.tree.structure(
        state
    )
