"""The shared methods' arithmetic, against numbers worked by hand. tests/conformance has what they achieve."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from agents import FIRST, KEY, OPTIONS, SECOND, TASKS, build
from crl_jax import Context, Model, Outputs, Trajectory, activate
from crl_jax.methods import cbp, clear, packnet, upgd
from crl_jax.methods.online_ewc import move_anchor
from crl_jax.penalties import Anchors
from helpers import same


def context_of(method, task=None, slope=0.0, steps=100):
    """The log-likelihood and the only output are both slope × the weight."""
    offered = lambda key, count: jnp.ones(1), lambda w, _: slope * w
    return Context(KEY, task, method.hyper, None, None, *offered, steps, offered[1], loss_scale=10)


def penalties_after_three_tasks(name, **options):
    tasks = [*TASKS, TASKS[0]]
    method = build(name, "a2c", tasks, **options).method
    state, penalties = method.init(KEY, jnp.zeros(()), None), []
    for task, weight, slope in zip(activate(tasks), (1.0, 3.0, -1.0), (2.0, 1.0, 3.0), strict=True):
        state, _ = method.end_task(state, Model(jnp.float32(weight), ()), context_of(method, task, slope))
        penalties.append(float(method.extra_loss(state, 0.0, context_of(method))))
    return penalties, float(method.extra_loss(state, 0.0, context_of(method, steps=99)))


@pytest.mark.parametrize(("over_tasks", "terms"), [("mean", [4, 13 / 2, 18 / 2]), ("sum", [4, 13, 22])])
def test_ewc_joins_the_tasks_penalties_and_waits_for_its_warm_up(over_tasks, terms):
    found, early = penalties_after_three_tasks("ewc", ewc_lambda=3, warmup_steps=100, over_tasks=over_tasks)
    # Each term is slope² × weight², and the mean replaces a returning task's. The factor is 3 × 10 / 2.
    assert (found, early) == (pytest.approx([15 * term for term in terms]), 0)


def test_mas_adds_up_the_gradients_of_the_outputs_squared_norm():
    # Those are 2 × slope² × |weight|: 8, 6 and 18. The anchor is the last weight.
    found, _ = penalties_after_three_tasks("mas", mas_lambda=3)
    assert found == pytest.approx([30 * 8, 30 * 14 * 9, 30 * 32])


@pytest.mark.parametrize(
    ("normalisation", "expected"),
    [
        ("none", [[3, 4], [0, 12]]),
        ("units", [[0.6, 0.8], [0, 1]]),
        ("tensor", np.array([[3, 4], [0, 12]]) / 13),
    ],
)
def test_online_ewc_decays_adds_and_then_normalises(normalisation, expected):
    old = Anchors(jnp.array([[4.0, 0], [0, 4]]), jnp.zeros((2, 2)), jnp.zeros(()))
    moved = move_anchor(old, jnp.ones((2, 2)), jnp.array([[1.0, 4], [0, 10]]), 0.5, normalisation)
    np.testing.assert_allclose(moved.importance, expected, rtol=1e-6)
    assert moved.penalty(jnp.ones((2, 2))) == 0


def test_clear_clones_only_replayed_rows_and_stores_each_observation_once():
    seen, stored = jnp.arange(12.0).reshape(4, 3), Outputs(jnp.zeros((4, 2)), jnp.ones(4))
    row = Trajectory(seen, (), jnp.ones((4, 2), bool), jnp.ones(4, int), None, stored, *[None] * 3)
    row = row._replace(final_observation=seen + 3, cut=jnp.zeros(4, bool), replayed=jnp.arange(4) < 3)
    context = Context(KEY, None, {"policy_cloning_cost": 0.01, "value_cloning_cost": 0.005}, *[None] * 4)
    logits = jnp.log(jnp.array([[0.8, 0.2]] * 4))
    for value, drift in (
        (jnp.full(4, 3.0), 2),
        (None, np.log(0.2)),
    ):  # Without a critic, it is the Q-value's.
        found = clear.cloning_loss((), Outputs(logits, value), row, context)
        assert found.tolist() == pytest.approx([0.01 * np.log(1.25) + 0.005 * drift**2] * 3 + [0], rel=1e-5)
    assert same(clear.with_repeats(clear.without_repeats(row)), row)
    cut = clear.with_repeats(clear.without_repeats(row._replace(cut=jnp.arange(4) == 1)))
    assert cut.final_observation[:, 0].tolist() == [3, 3, 9, 12]


def test_upgd_follows_its_formula_and_shields_the_useful_weights():
    hyper, generator = {"noise": 0.0, "weight_decay": 0.1, "utility_decay": 0.9}, np.random.default_rng(0)
    weights, optimiser = generator.normal(size=5).astype(np.float32), upgd.OPTIMISER
    state, first, second, utility = optimiser.init(weights), 0, 0, 0
    for time in (1, 2, 3):
        gradient = generator.normal(size=5).astype(np.float32)
        found, state = optimiser.update(gradient, state, weights, key=KEY, hyper=hyper)
        first, second = 0.9 * first + 0.1 * gradient, 0.999 * second + 0.001 * gradient**2
        utility = 0.9 * utility - 0.1 * gradient * weights
        gate = 1 / (1 + np.exp(-utility / (1 - 0.9**time) / utility.max()))
        adam = first / (1 - 0.9**time) / (np.sqrt(second / (1 - 0.999**time)) + 1e-5)
        np.testing.assert_allclose(found, 0.1 * weights + 2 * (1 - gate) * adam, rtol=1e-3, atol=1e-5)

    weights = jnp.repeat(jnp.array([1.0, 0.0]), 2000)  # Under one gradient, the first half is useful.
    found, _ = optimiser.update(
        -jnp.ones(4000), optimiser.init(weights), weights, key=KEY, hyper=hyper | {"noise": 0.5}
    )
    assert found.reshape(2, -1).std(1) == pytest.approx([0, 0.5], abs=0.03)


def test_cbp_ranks_mature_units_by_utility():
    units = cbp.Units(jnp.array([9, 9, 9, 0]), jnp.zeros(4), jnp.zeros(4), jnp.float32(1.5), jnp.int32(0))
    activations = jnp.array([[0.0, 5, 0, 1], [2, 5, 4, 1]])
    units = cbp.observe(
        units, activations, jnp.array([1.0, 1, 4, 1]), jnp.array([3.0, 9, 2, 1]), jnp.float32(0)
    )
    assert units.utility.tolist() == [3, 0, 1, 0]  # A constant unit is only a bias.
    assert cbp.choose(units, 5, 0.0).tolist() == [False, True, False, False]
    assert cbp.choose(units._replace(owed=9), 5, 0.0).tolist() == [True, True, True, False]


def test_packnet_keeps_the_largest_of_the_free_weights():
    owners = jnp.array([[0, packnet.FREE, packnet.FREE], [packnet.FREE, packnet.FREE, 0]])
    kept = packnet.keep_largest(jnp.array([[0.1, -5, 2], [1, 3, 9]]), owners, 0.5, jnp.int32(1))
    assert kept.tolist() == [[0, 1, packnet.FREE], [packnet.FREE, 1, 0]]


@pytest.mark.parametrize("combine", [True, False])
def test_only_combined_masks_let_a_new_task_start_from_the_finished_ones(combine):
    learner = build(
        "mask",
        "dqn",
        learner_options=OPTIONS["dqn"].model_copy(update={"activation": "rational"}),
        combine=combine,
    )

    @jax.jit
    def weights():
        start = learner.init(KEY, FIRST)
        ended = learner.end_task(learner.begin_task(start, FIRST), FIRST)
        return learner.weights(start, SECOND), learner.weights(ended, SECOND)

    before, after = weights()
    assert same(before, after) != combine
    assert same(after["torso"]["activation0"], learner.network.init(KEY)["torso"]["activation0"])
