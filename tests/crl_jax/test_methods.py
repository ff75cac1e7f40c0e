"""FT, IND, ALL, and methods that users write."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from aacl_jax import METHODS, Impala
from crl_envs import EmptyRoom
from crl_jax import Context, Method, activate, chain
from crl_jax.importance import fisher_diagonal
from crl_jax.penalties import Anchors
from helpers import TINY, active_rooms, distance, room_tasks, same

KEY = jax.random.PRNGKey(0)


def build(name, tasks):
    return METHODS[name].build(METHODS[name].options(), TINY, tasks)


def test_ind_starts_every_later_task_from_nothing():
    tasks = room_tasks(3, 5)
    learner, (first, second) = build("ind", tasks), activate(tasks)
    begin = jax.jit(learner.begin_task)
    start = jax.jit(learner.init)(KEY, first)
    assert same(begin(start, first).model, start.model)
    trained, _ = jax.jit(learner.train_chunk)(start, first, 2)
    restarted = begin(trained, second)
    assert distance(restarted.model.params, trained.model.params) > 0.2
    assert distance(restarted.model.params, start.model.params) > 0.2
    assert same(restarted.model.opt_state, start.model.opt_state)
    assert not same(trained.model.opt_state, start.model.opt_state)
    assert same(restarted.lagged_params[0], restarted.model.params)


@pytest.mark.parametrize(
    ("name", "expected"), [("all", [1, 1, 1, 0, 1, 0, 0]), ("ft", [0, 0, 1, 0, 1, 0, 0])]
)
def test_only_all_acts_with_the_union_of_the_action_sets(name, expected):
    tasks = room_tasks(("forward", "right"), 3)
    learner, task = build(name, tasks), activate(tasks)[0]
    start = jax.jit(learner.init)(KEY, task)
    assert learner.policy(start, task).action_mask.tolist() == expected
    trained, _ = jax.jit(learner.train_chunk)(start, task, 2)
    assert (
        trained.model.params["policy"]["bias"] != start.model.params["policy"]["bias"]
    ).tolist() == expected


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


def test_chained_gradient_transforms_apply_in_order():
    add = Method(transform_gradients=lambda state, gradients, params, context: (state, gradients + 1))
    triple = Method(transform_gradients=lambda state, gradients, *_: (state, optax.tree.scale(3, gradients)))
    context = Context(KEY, *[None] * 6)
    assert chain(add, triple).transform_gradients(((), ()), 1.0, None, context)[1] == 6


def test_one_hyperparameter_cannot_hide_another():
    with pytest.raises(ValueError, match="'strength' is defined twice"):
        chain(Method(hyper={"strength": 1.0}), Method(hyper={"strength": 2.0}))
