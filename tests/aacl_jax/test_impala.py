from functools import cache

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from aacl_jax import Impala
from crl_envs import EmptyRoom
from crl_jax import Method, Task, activate
from helpers import TINY, active_rooms, distance, same
from probes import ACTIONS, Probe, tables

KEY = jax.random.PRNGKey(0)
THREE, SEVEN, ONE = active_rooms(3, 7, ("forward",), steps=800)


@cache
def compiled(method=None, **options):
    learner = Impala(EmptyRoom().spec, TINY.model_copy(update=options), method or Method())
    return jax.jit(learner.init)(KEY, THREE), jax.jit(learner.begin_task), jax.jit(learner.train_chunk)


def test_the_first_step_is_pytorchs_rmsprop():
    ones = Method(transform_gradients=lambda state, gradients, *_: (state, optax.tree.ones_like(gradients)))
    start, _, train = compiled(ones, max_grad_norm=1e9)
    state, _ = train(start, THREE, 1)
    for moved in jax.tree.leaves(optax.tree.sub(start.model.params, state.model.params)):
        np.testing.assert_allclose(moved, 3.636e-3, rtol=2e-4)

    # Clipping comes first: every entry becomes 0.01, and the step 4e-4 × 0.01 / (0.001 + 0.01).
    norm = 0.01 * optax.tree.size(start.model.params) ** 0.5
    state, _ = train(start.replace(hyper=start.hyper | {"max_grad_norm": jnp.float32(norm)}), THREE, 1)
    assert distance(start.model.params, state.model.params) == pytest.approx(3.636e-4, rel=1e-3)


def test_the_learning_rate_falls_linearly_and_restarts_with_each_task():
    state, begin, train = compiled()
    rates = []
    for _ in range(11):
        state, log = train(state, THREE, 1)
        rates.append(float(log["learning_rate"]))
    assert rates == pytest.approx(np.linspace(4e-4, 0, 11), abs=1e-9)
    restarted = begin(state, SEVEN)
    assert same(restarted.model, state.model)
    assert train(restarted, SEVEN, 1)[1]["learning_rate"] == pytest.approx(4e-4)


@pytest.mark.parametrize("lag", [0, 1, 3])
def test_actors_are_exactly_the_lag_behind(lag):
    keep_a_row = Method(
        init=lambda key, params, row: optax.tree.zeros_like(row),
        extra_batch=lambda state, batch, context: (jax.tree.map(lambda x: x[0], batch), batch),
    )
    learner = Impala(EmptyRoom().spec, TINY.model_copy(update={"policy_lag": lag}), keep_a_row)
    state, train, history = jax.jit(learner.init)(KEY, SEVEN), jax.jit(learner.train_chunk), []
    for _ in range(5):
        history.append(state.model.params)
        state, log = train(state, SEVEN, 1)

    def acted(params, row=state.method):
        logits = learner.network(params, row.observation, row.carry).logits
        return np.allclose(jax.nn.log_softmax(logits)[np.arange(10), row.action], row.log_prob, atol=1e-5)

    assert [age for age, params in enumerate(reversed(history)) if acted(params)] == [lag]
    assert (log["abs_log_ratio"] > 1e-5) == (lag > 0)


def test_how_training_is_cut_into_chunks_changes_nothing():
    start, _, train = compiled()
    assert same(train(start, SEVEN, 6)[0], train(train(start, SEVEN, 2)[0], SEVEN, 4)[0])


def test_the_state_keeps_its_types_so_that_nothing_compiles_twice():
    start, begin, train = compiled()
    types = [
        jax.tree.map(jax.typeof, state) for state in (start, begin(start, SEVEN), train(start, SEVEN, 1)[0])
    ]
    restored = jax.tree.map(jax.typeof, jax.device_put(jax.device_get(start)))
    assert (
        jax.tree.leaves(types[0])
        == jax.tree.leaves(types[1])
        == jax.tree.leaves(types[2])
        == jax.tree.leaves(restored)
    )


def test_one_legal_action_stays_finite_and_trains_only_the_value():
    start, _, train = compiled()
    state, log = train(start, ONE, 8)
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(state))
    assert log["entropy"] == log["policy_loss"] == 0
    assert same(state.model.params["policy"], start.model.params["policy"])
    assert not same(state.model.params["value"], start.model.params["value"])


@pytest.mark.parametrize("mask_in_loss", [True, False])
def test_only_an_unmasked_loss_moves_unavailable_actions(mask_in_loss):
    start, _, train = compiled() if mask_in_loss else compiled(mask_in_loss=False)
    state, _ = train(start, THREE, 3)
    moved = state.model.params["policy"]["bias"] != start.model.params["policy"]["bias"]
    assert moved.tolist() == [True] * 3 + [not mask_in_loss] * 4


def test_hyperparameters_vmap_as_seeds_do():
    learner = Impala(EmptyRoom().spec, TINY)

    @jax.jit
    @jax.vmap
    def train(rate):
        return learner.train_chunk(learner.init(KEY, THREE, {"learning_rate": rate}), THREE, 3)[
            0
        ].model.params

    swept = train(jnp.array([0.0, 4e-4]))
    start, _, alone = compiled()
    assert distance(jax.tree.map(lambda x: x[0], swept), start.model.params) < 1e-7
    assert distance(jax.tree.map(lambda x: x[1], swept), alone(start, THREE, 3)[0].model.params) < 1e-5
    with pytest.raises(ValueError, match="Did you mean 'learning_rate'"):
        learner.init(KEY, THREE, {"learning_rat": 1.0})


def test_fisher_samples_are_spread_over_long_games():
    endless = tables([(0, 0, "")] * 2)
    (task,) = activate([Task("endless", Probe(), endless, ACTIONS, 1000)])
    spy = Method(
        init=lambda *_: jnp.zeros(400),
        end_task=lambda _, model, context: (context.draw_samples(context.key, 400).time, model),
    )
    learner = Impala(task.env.spec, TINY.model_copy(update={"sample_spacing": 10}), spy)
    times = jax.jit(lambda: learner.end_task(learner.init(KEY, task), task).method)()
    assert sorted(times.tolist()) == sorted([*range(0, 2000, 10)] * 2)
