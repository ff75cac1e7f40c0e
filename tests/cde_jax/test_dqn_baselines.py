"""What defines each of the CDE paper's baselines. Every test also runs its method switched off."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import rlax
from cde_jax.advantages import advantages
from cde_jax.network import QNetwork
from cde_jax.on_policy import policy_loss
from hypothesis import given
from hypothesis import strategies as st

from cde_jax import METHODS
from cde_jax.methods import bbf, cbp, packnet
from cde_jax.options import OnPolicyOptions
from cde_jax.policy import VotingPolicy
from crl_jax import Task, TimeStep, activate
from crl_lab import load_config
from helpers import distance, same
from probes import STATES, Probe, tables
from tests.cde_jax.test_dqn import QUICK, trainer, values_of

KEY = jax.random.PRNGKey(0)
CHAIN = tables([(0, 1, ""), (0.2, 0, "terminated")], [(1, 2, "terminated"), (-1, 0, "")])
OPPOSED = [tables([(reward, 0, "terminated"), (-reward, 0, "terminated")]) for reward in (1, -1, 2)]


def built(name, *params, learner_options=QUICK, steps=6000, **options):
    tasks = [Task("probe", Probe(), own, ("a", "b"), steps) for own in params]
    recipe = METHODS[name]
    return recipe.build(recipe.options(**options), learner_options, tasks), activate(tasks)


def params_of(state):
    return jax.tree.map(lambda x: x[0], state.members.model.params)


def test_mas_weighs_by_the_outputs_sensitivity_and_holds_what_matters():
    learner, (first, second) = built("dqn-mas", *OPPOSED[:2], importance_samples=8)
    train, end, drift = trainer(learner), jax.jit(learner.end_task), {}
    for strength in (0.0, 1e6):
        state = end(train(learner.init(KEY, first, {"mas_lambda": strength}), first), first)
        before = values_of(learner, state, first)[0]
        # The gradient of ‖Q‖² by the output's biases is 2Q.
        np.testing.assert_allclose(
            state.members.method.importance["output"]["bias"][0], 2 * abs(before), 1e-4
        )
        drift[strength] = abs(values_of(learner, train(state, second), first)[0] - before).max()
    assert drift[1e6] < 0.1 < 1.5 < drift[0.0]


def test_cbp_ranks_mature_units_by_utility():
    units = cbp.Units(jnp.array([9, 9, 9, 0]), jnp.zeros(4), jnp.zeros(4), jnp.float32(1.5), jnp.int32(0))
    activations = jnp.array([[0.0, 5, 0, 1], [2, 5, 4, 1]])
    incoming, outgoing = jnp.array([[1.0, 1, -4, 1]]), jnp.array([[3.0], [9], [-2], [1]])
    units = cbp.observe(units, activations, incoming, outgoing, jnp.float32(0))
    assert units.utility.tolist() == [3, 0, 1, 0]  # A constant unit is only a bias.
    assert cbp.choose(units, 5, 0.0).tolist() == [False, True, False, False]
    assert cbp.choose(units._replace(owed=9), 5, 0.0).tolist() == [True, True, True, False]


def test_cbp_revives_dead_units():
    options = QUICK.model_copy(update={"activation": "relu"})
    learner, (task,) = built("dqn-cbp", CHAIN, learner_options=options, maturity=20)
    train, errors = trainer(learner), {}
    for rate in (0.0, 2e-3):
        state = learner.init(KEY, task, {"replacement_rate": rate})
        state.members.model.params["hidden0"]["bias"] -= 10
        state = train(state, task)
        errors[rate] = abs(values_of(learner, state, task)[:2] - [[0.5, 0.2], [1, -0.75]]).max()
        assert state.members.method[0].replaced[0] == pytest.approx(rate * 16 * 730, abs=2)
    assert errors[2e-3] < 0.15 < 0.4 < errors[0.0]


def test_packnet_keeps_the_largest_of_the_free_weights():
    owners = jnp.array([[0, packnet.FREE, packnet.FREE], [packnet.FREE, packnet.FREE, 0]])
    kept = packnet.keep_largest(jnp.array([[0.1, -5, 2], [1, 3, 9]]), owners, 0.5, jnp.int32(1))
    assert kept.tolist() == [[0, 1, packnet.FREE], [packnet.FREE, 1, 0]]


@pytest.mark.slow
def test_packnet_learns_opposed_tasks_and_forgets_nothing():
    options = QUICK.model_copy(update={"hidden_sizes": (32,), "learning_rate": 1e-2})
    learner, tasks = built("packnet", *OPPOSED, learner_options=options, retrain_share=0.4)
    train, end, ended_with = trainer(learner), jax.jit(learner.end_task), []
    state = learner.init(KEY, tasks[0])
    for task, reward, free in zip(tasks, (1, -1, 2), (0.5, 0.25, 0.25), strict=True):
        state = end(train(state, task), task)
        ended_with.append(values_of(learner, state, task))
        assert ended_with[-1][0, 0] == pytest.approx(reward, abs=0.1)
        assert learner.method.log(jax.tree.map(lambda x: x[0], state.members.method))["free_weights"] == free
    assert same(ended_with, [values_of(learner, state, task) for task in tasks])
    unmasked = learner.network.values(params_of(state), jnp.eye(STATES))
    assert abs(unmasked[0] - ended_with[1][0]).max() > 2


def test_bbf_anneals_as_in_its_paper():
    found = [
        bbf.schedule(bbf.BbfOptions(), jnp.int32(updates), 0.997) for updates in (0, 5000, 10_000, 30_000)
    ]
    np.testing.assert_allclose(found, [(10, 0.97), (5, 1 - 0.003 * 10**0.5), (3, 0.997), (3, 0.997)], 1e-5)


@pytest.mark.slow
def test_bbf_resets_recovers_predicts_and_decays():
    options = QUICK.model_copy(update={"hidden_sizes": (16, 16), "discount": 0.5, "activation": "relu"})
    settings = {"reset_interval": 1000, "annealing_updates": 200, "first_n_step": 2, "last_n_step": 1}
    learner, (task,) = built(
        "bbf", CHAIN, learner_options=options, prediction_steps=2, steps=5000, **settings
    )
    chunk = jax.jit(learner.train_chunk)
    start = jax.jit(learner.begin_task)(learner.init(KEY, task), task)
    expected, before = np.array([[0.5, 0.2], [1, -0.75]]), chunk(start, task, 9)[0]
    after = chunk(before, task, 1)[0]  # Four times DQN's 25 updates a round.
    assert (before.members.method.resets, after.members.method.resets) == (0, 1)
    errors = [abs(values_of(learner, state, task)[:2] - expected).max() for state in (before, after)]
    assert errors[0] < 0.1 < 0.4 < errors[1]
    old, new = (params_of(state) for state in (before, after))
    likeness = {
        name: np.corrcoef(old[name]["kernel"].ravel(), new[name]["kernel"].ravel())[0, 1]
        for name in learner.network.layers
    }
    assert likeness["hidden0"] > 0.5 > 0.3 > likeness["hidden1"]
    end = chunk(after, task, 15)[0]  # A second reset would leave too little time.
    assert end.members.method.resets == 1 and abs(values_of(learner, end, task)[:2] - expected).max() < 0.1

    def prediction_loss(state):
        batch = learner.adaptation.batch(bbf.BbfState(0, 0), end.replay, jnp.arange(100), end.hyper)
        return learner.adaptation.batch_loss(params_of(state), params_of(state), batch)

    assert prediction_loss(end) < 0.05 * prediction_loss(start)
    undecayed = chunk(start.replace(hyper=start.hyper | {"weight_decay": jnp.float32(0)}), task, 9)[0]
    # The third state is never acted in, nor predicted, so only decay moves the weights that read it.
    unused = [params_of(state)["hidden0"]["kernel"][2] for state in (start, undecayed, before)]
    np.testing.assert_allclose(unused[1:], [unused[0], unused[0] * (1 - 3e-4) ** 900], rtol=1e-3)


@given(st.lists(st.integers(0, 2), min_size=1, max_size=12), st.integers(0, 2**31))
def test_advantages_are_rlaxs_for_each_interleaved_agent(agents, seed):
    agents = np.resize(agents, 12)
    rewards, values, next_values, discounts = np.random.default_rng(seed).random((4, 12), np.float32)
    onward, expected = np.zeros(12, int), np.zeros(12)
    for rows in (np.flatnonzero(agents == agent) for agent in set(agents)):
        onward[rows], next_values[rows[:-1]] = np.diff(rows, append=12 + seed % 2), values[rows[1:]]
        path = np.append(values[rows], next_values[rows[-1]])
        expected[rows] = gae(
            *(np.pad(x, (0, 12 - len(rows))) for x in (rewards[rows], discounts[rows], path)), len(rows)
        )[: len(rows)]
    found = jax.jit(advantages)(rewards + discounts * next_values - values, 0.9 * discounts, onward)
    np.testing.assert_allclose(found, expected, atol=1e-5)


@jax.jit
def gae(rewards, discounts, values, length):
    decays = jnp.where(jnp.arange(12) < length - 1, 0.9, 0.0)
    return rlax.truncated_generalized_advantage_estimation(rewards, discounts, decays, values)


def test_ppos_objective_is_rlaxs():
    log_ratio, advantage = np.random.default_rng(0).normal(size=(2, 50)).astype(np.float32)
    expected = rlax.clipped_surrogate_pg_loss(np.exp(log_ratio), advantage, 0.2)
    assert policy_loss(log_ratio, None, advantage, 0.2) == pytest.approx(float(expected), rel=1e-5)


@pytest.mark.parametrize(("name", "updates"), [("a2c", 300), ("ppo", 20)])
def test_an_on_policy_method_gives_up_a_small_reward_for_a_later_one(name, updates):
    options = OnPolicyOptions(hidden_sizes=(16,), learning_rate=1e-2, discount=0.9, environments=3)
    learner, (task,) = built(name, CHAIN, learner_options=options, steps_per_update=64)
    chunk, begin = jax.jit(learner.train_chunk), jax.jit(learner.begin_task)

    def after(updates, **hyper):
        state, log = chunk(begin(learner.init(KEY, task, hyper), task), task, updates)
        assert log["transitions"] - state.credit == 64 * updates
        return state, np.asarray(jax.nn.softmax(learner.policy(state, task).logits(jnp.eye(STATES)))[:2, 0])

    state, odds = after(updates)
    assert odds.min() > 0.9 and after(updates, learning_rate=0)[1].max() < 0.55
    assert after(updates, discount=0)[1][0] < 0.1
    values = learner.critic.outputs(state.model.params["critic"], jnp.eye(STATES))[:2, 0]
    np.testing.assert_allclose(values, [0.9, 1], atol=0.1)
    if name == "ppo":
        assert (
            after(1, learning_rate=3e-3, clip=0.1)[1][1]
            < 0.68
            < 0.85
            < after(1, learning_rate=3e-3, clip=1e6)[1][1]
        )


@pytest.mark.parametrize(("name", "anchors"), [("cde", [1, 1]), ("cde-bn", [2, 3]), ("cde-mv", [2, 3])])
def test_the_stagewise_variants_grow_at_every_stage(name, anchors):
    learner, (task,) = built(name, CHAIN, threshold=-1e6)
    begin_stage, counts = jax.jit(learner.begin_stage), []
    state = learner.init(KEY, task).replace(rounds=jnp.int32(1))
    state = state.replace(roster=state.roster.replace(scores=state.roster.scores + 1))
    for _ in range(2):
        state = begin_stage(state, task)
        counts.append(state.roster.count)
    assert counts == anchors
    assert isinstance(learner.policy(state, task), VotingPolicy) == (name == "cde-mv")
    assert (
        name == "cde"
        or distance(*(jax.tree.map(lambda x, i=i: x[i], state.members.target) for i in (0, 2))) == 0
    )


@pytest.mark.parametrize("preset", ["flatland-plus", "cartpole-physics"])
def test_a_presets_own_settings_suit_every_method(preset):
    configs = {name: load_config(preset, method=name) for name in METHODS}
    assert configs["bbf"].learner["n_step"] == 1 < configs["dqn"].learner["n_step"]
    assert configs["cde-mv"].method["most_anchors"] == 3


@pytest.mark.parametrize(
    ("voters", "legal", "action"), [(1, 3, 0), (2, 3, 0), (3, 3, 2), (4, 3, 0), (3, 2, 1)]
)
def test_the_majority_outvotes_the_best_network_but_not_in_a_tie(voters, legal, action):
    values = jnp.array([[9.0, 0, 0], [0, 1, 2], [0, 1, 2], [1, 0, 0]])
    params = {"output": {"kernel": jnp.zeros((4, 1, 3)), "bias": values}}
    policy = VotingPolicy(QNetwork((), 3, "relu"), params, jnp.ones(3, bool), 0.0, voters=voters)
    assert policy.act((), TimeStep.first(jnp.zeros(1), jnp.arange(3) < legal))[1] == action
