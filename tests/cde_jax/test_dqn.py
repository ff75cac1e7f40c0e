from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import rlax
from cde_jax.member import td_loss
from cde_jax.network import QNetwork
from cde_jax.replay import NO_ROW, Replay, Transition
from crl_jax.ewc import ewc
from hypothesis import given
from hypothesis import strategies as st

from cde_jax import Dqn, DqnOptions
from cde_jax.policy import for_deciding
from cde_jax.rational import RELU_DENOMINATOR, RELU_NUMERATOR, rational
from crl_jax import EnvSpec, Task, TimeStep, activate
from helpers import distance, same
from probes import STATES, Probe, tables

QUICK = DqnOptions(
    hidden_sizes=(16,),
    batch_size=32,
    learning_rate=3e-3,
    target_rate=0.05,
    discount=0.5,
    exploration_decay=0,
    replay_capacity=2000,
    environments=4,
)


def probe_tasks(*params):
    return activate([Task("probe", Probe(), own, ("a", "b"), 1000) for own in params])


def values_of(learner, state, task):
    return np.asarray(learner.policy(state, task).values(jnp.eye(STATES)))


def trainer(learner, rounds=30):
    @jax.jit
    def train(state, task):
        return learner.train_chunk(learner.begin_task(state, task), task, rounds)[0]

    return train


@pytest.mark.parametrize("bootstrap", [True, False])
def test_it_learns_the_true_values(bootstrap):
    chain = tables([(0, 1, ""), (0.2, 0, "terminated")], [(1, 2, "terminated"), (-1, 0, "")])
    cut = tables([(1, 0, "truncated"), (0, 0, "truncated")])
    learner = Dqn(Probe.spec, QUICK.model_copy(update={"bootstrap_timeouts": bootstrap}))
    train = trainer(learner)
    expected = [[0.5, 0.2], [1, -0.75]], [[2, 1] if bootstrap else [1, 0]]
    for task, values in zip(probe_tasks(chain, cut), expected, strict=True):
        state = train(learner.init(jax.random.PRNGKey(0), task), task)
        np.testing.assert_allclose(values_of(learner, state, task)[: len(values)], values, atol=0.03)


def test_the_loss_is_rlaxs_over_the_legal_actions():
    network, rng = QNetwork((8,), 4, "rational"), np.random.default_rng(0)
    before, after = rng.normal(size=(2, 20, 3))
    online, target = (network.init(jax.random.PRNGKey(seed), before)["params"] for seed in (0, 1))
    legal = np.tile([True, False, True, False], (20, 1))
    batch = Transition(before, rng.integers(4, size=20), rng.normal(size=20), rng.random(20), after, legal)
    errors = jax.vmap(rlax.q_learning)(
        network.values(online, before),
        *map(jnp.asarray, batch[1:4]),
        network.values(target, after)[:, [0, 2]],
    )
    assert td_loss(online, target, network, batch)[0] == pytest.approx(float(np.mean(errors**2)), rel=1e-5)
    errors = jax.vmap(rlax.double_q_learning)(
        network.values(online, before),
        *map(jnp.asarray, batch[1:4]),
        *(network.values(params, after)[:, [0, 2]] for params in (target, online)),
    )
    assert td_loss(online, target, network, batch, True)[0] == pytest.approx(
        float(np.mean(errors**2)), rel=1e-5
    )


@dataclass(frozen=True)
class Shifts:
    """Six steps, each rewarded with its number. An observation is the time.

    Agent 0 decides at times 0 and 1, and ends at 3. Agent 1 decides at 1 and 4, and is cut off. 2 is padding.
    """

    spec = EnvSpec((1,), ("a", "b"), agents=3)

    def reset(self, key, params):
        return jnp.int32(0), self.show(0)

    def step(self, key, time, action, params):
        time += 1
        return time % 6, self.show(time % 6).replace(
            reward=time * jnp.array([time <= 3, 1.0, 0.0]),
            terminated=jnp.array([time >= 3, False, True]),
            truncated=jnp.array([False, time == 6, False]),
            final_observation=jnp.full((3, 1), time, jnp.float32),
        )

    def show(self, time):
        deciding = jnp.array([time <= 1, (time == 1) | (time == 4), False])
        return TimeStep.first(jnp.full((3, 1), time, jnp.float32), jnp.ones((3, 2))).replace(
            deciding=deciding
        )


@pytest.fixture(scope="module")
def shifts():
    (task,) = activate([Task("shifts", Shifts(), (), ("a", "b"), 1000)])
    learner = Dqn(Shifts.spec, QUICK.model_copy(update={"environments": 3, "exploration_decay": 1e-3}))
    state = learner.begin_task(learner.init(jax.random.PRNGKey(0), task), task)
    return learner, task, *jax.jit(learner.train_chunk)(state, task, 3)


def test_a_transition_runs_from_one_decision_to_the_next(shifts):
    replay = shifts[2].replay
    rows = replay.rows
    columns = rows.observation[:, 0], rows.reward, rows.discount, rows.next_observation[:, 0]
    assert set(map(tuple, np.column_stack(columns)[: replay.size].tolist())) == {
        (0, 1, 0.5, 1),
        (1, 2 + 3 / 2, 0, 3),
        (1, 2 + 3 / 2 + 4 / 4, 0.125, 4),
        (4, 5 + 6 / 2, 0.25, 6),
    }


def test_there_is_one_update_per_eight_transitions_and_replay_ends_with_the_task(shifts):
    learner, task, state, log = shifts
    assert 600 <= log["transitions"] == state.replay.size < 600 + 3 * 2
    assert state.members.model.opt_state.count.tolist() == [600 // 8]
    assert log["epsilon"] == pytest.approx(1.001**-600, rel=1e-4)
    assert log["episode_return"] == 6 + 21
    assert learner.begin_stage(state, task).replay.size == state.replay.size
    assert learner.end_task(state, task).replay.size == 0


def test_a_seed_is_the_same_beside_others_and_on_the_accelerators_path(monkeypatch):
    (task,) = probe_tasks(tables([(0, 1, ""), (0.2, 0, "terminated")], [(1, 2, "terminated"), (-1, 0, "")]))
    keys, found = jax.random.split(jax.random.PRNGKey(0), 3), []
    for backend, own in (("cpu", keys[1:2]), ("gpu", keys)):
        monkeypatch.setattr(jax, "default_backend", lambda backend=backend: backend)
        learner = Dqn(Probe.spec, QUICK, plastic=True)
        states = jax.vmap(trainer(learner, 2), (0, None))(jax.vmap(learner.init, (0, None))(own, task), task)
        found.append(jax.tree.map(lambda x: x[len(x) // 2], states))
    assert same(found[0].replay, found[1].replay)
    assert distance(found[0].members.model.params, found[1].members.model.params) < 1e-4


@given(st.lists(st.lists(st.booleans(), min_size=4, max_size=4), min_size=1, max_size=6))
def test_replay_holds_the_latest_wanted_rows_and_joins_each_agents_own(steps):
    replay, kept, last = Replay.empty(Transition(*[jnp.float32(0)] * 6), 7), [], np.full(4, NO_ROW)
    for time, flags in enumerate(steps):
        labels = 4.0 * time + np.arange(4)
        replay, numbers = replay.add(
            Transition(*[labels] * 3, np.full(4, 0.5), labels, labels), np.array(flags), last
        )
        kept, last = [*kept, *labels[flags].tolist()][-7:], np.where(flags, numbers, last)
    assert replay.size == len(kept)
    if kept:
        places = replay.draw(jax.random.PRNGKey(0), (200,))
        joined, future = jax.device_get((replay.joined(places, 4, 3, 2.0), replay.future(places, 3)))
        assert set(joined.action.tolist()) == set(kept)
        for row, label in enumerate(joined.action[:20]):
            own = [later for later in kept if later >= label and later % 4 == label % 4][:3]
            assert joined.reward[row] == pytest.approx(sum(x * 0.25**i for i, x in enumerate(own)))
            assert (joined.discount[row], joined.next_observation[row]) == (0.25 ** len(own), own[-1])
            assert future.observation[row][future.known[row]].tolist() == own


def test_n_step_targets_stop_at_an_episodes_end_and_the_extras_learn_the_true_values():
    # No action matters, so that uncorrected n-step returns have no bias.
    cut = tables([(1, 1, "")] * 2, [(2, 2, "")] * 2, [(4, 1, "truncated")] * 2)
    extras = {"n_step": 3, "double": True, "dueling": True, "layer_norm": True, "anneal": True}
    learner = Dqn(Probe.spec, QUICK.model_copy(update=extras))
    (task,) = activate([Task("probe", Probe(), cut, ("a", "b"), 12_000)])
    state = trainer(learner, 60)(learner.init(jax.random.PRNGKey(0), task), task)
    np.testing.assert_allclose(values_of(learner, state, task).T, [[11 / 3, 16 / 3, 20 / 3]] * 2, atol=0.05)


@pytest.mark.parametrize("share", [0.1, 0.6, 1])
def test_skipping_those_who_do_not_decide_changes_no_decision(share):
    rng = np.random.default_rng(0)
    rows, deciding = rng.normal(size=(5, 14, 2)).astype(np.float32), rng.random((5, 14)) < share
    values = for_deciding(lambda x: 2 * x, jnp.asarray(rows), jnp.asarray(deciding), 2)
    assert np.array_equal(values[deciding], 2 * rows[deciding])


@pytest.mark.parametrize("safe", [True, False])
def test_an_accelerator_gets_the_same_gradients_of_an_activation(safe, monkeypatch):
    def gradients():
        of_sum = jax.grad(lambda *given: jnp.sin(rational(*given, safe)).sum(), (0, 1, 2))
        return jax.vmap(of_sum, (0, None, None))(x, jnp.array(RELU_NUMERATOR), jnp.array(RELU_DENOMINATOR))

    x = jax.random.normal(jax.random.PRNGKey(0), (2, 3, 5))
    expected = gradients()
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    for found, wanted in zip(gradients(), expected, strict=True):
        np.testing.assert_allclose(found, wanted, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("safe", [True, False])
def test_a_rational_activation_starts_as_relu(safe):
    x = jnp.linspace(-3, 3, 601)
    y = rational(x, jnp.array(RELU_NUMERATOR), jnp.array(RELU_DENOMINATOR), safe)
    assert (len(RELU_NUMERATOR), len(RELU_DENOMINATOR)) == (6, 4)
    assert np.abs(y - np.maximum(x, 0)).max() < 0.031


@given(st.integers(0, 10**6))
def test_only_equation_3_can_have_a_pole(seed):
    rng = np.random.default_rng(seed)
    x, above, below = np.linspace(-2, 2, 41), rng.normal(size=6), rng.normal(size=4)
    numerator = np.polyval(above[::-1], x)
    assert np.all(np.abs(rational(x, above, below)) <= np.abs(numerator) * (1 + 1e-5))
    np.testing.assert_allclose(rational(x, above, below, False), numerator / np.polyval([*below[::-1], 1], x))


def test_the_fisher_information_is_per_sample_and_not_zero_without_error():
    """A linear network's ∂Q(s, a) is 1 for the weight (s, a), so F is how often that pair was stored."""
    (task,) = probe_tasks(tables([(0, 0, "terminated")] * 2, starts=(0, 1)))
    learner = Dqn(Probe.spec, QUICK.model_copy(update={"hidden_sizes": ()}), ewc(1.0, samples=4096))
    state = learner.begin_task(learner.init(jax.random.PRNGKey(0), task), task)
    state = state.replace(members=jax.tree.map(jnp.zeros_like, state.members))
    state, log = learner.train_chunk(state, task, 2)
    assert log["loss"] == 0
    rows = state.replay.rows
    shares = rows.observation[:400].T @ jax.nn.one_hot(rows.action[:400], 2) / 400
    member = jax.tree.map(lambda x: x[0], learner.end_task(state, task).members)
    curvature = jax.grad(member.method.penalty)(jax.tree.map(jnp.ones_like, member.model.params))
    np.testing.assert_allclose(curvature["output"]["kernel"], shares, atol=0.03)
    assert shares[:2].min() > 0.15


def test_ewc_keeps_what_plain_training_forgets():
    """In a linear network the two states share only the biases, so both tasks can be fitted exactly."""
    first, second = probe_tasks(
        tables([(1, 0, "terminated")] * 2), tables([(-2, 0, "terminated")] * 2, starts=(1,))
    )
    linear = QUICK.model_copy(update={"hidden_sizes": (), "learning_rate": 0.02})
    learner = Dqn(Probe.spec, linear, ewc(0.0, samples=64))
    train = trainer(learner)

    def both_tasks(strength):
        state = train(learner.init(jax.random.PRNGKey(0), first, {"ewc_lambda": strength}), first)
        return learner.policy(train(learner.end_task(state, first), second), first).values(jnp.eye(STATES))

    without, with_ewc = np.asarray(jax.vmap(both_tasks)(jnp.array([0.0, 10.0])))
    assert np.abs(without[0] - 1).min() > 0.3
    assert np.abs(with_ewc[0] - 1).max() < 0.1
    assert np.abs(with_ewc[1] + 2).max() < 0.1
