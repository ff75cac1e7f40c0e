from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import rlax
from hypothesis import given
from hypothesis import strategies as st

from cde_jax import Dqn, DqnOptions
from cde_jax.rational import RELU_DENOMINATOR, RELU_NUMERATOR, rational
from cde_jax.targets import futures, n_step_transitions
from crl_jax import EnvSpec, Outputs, Task, Trajectory, activate
from crl_jax.method import ModelWithTarget
from crl_jax.methods import EWC
from crl_jax.replay import NO_ROW, Replay
from crl_jax.trajectory import Carry
from helpers import distance
from probes import STATES, Probe, Shifts, tables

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


def transitions(observation, action, reward, discount, final_observation, legal):
    recorded = Trajectory(observation, Carry(), None, action, None, Outputs(None), None, reward, discount)
    return recorded._replace(
        final_observation=final_observation, final_carry=Carry(), final_action_mask=legal
    )


@pytest.mark.parametrize("double", [False, True])
def test_the_loss_is_rlaxs_over_the_legal_actions(double):
    learner, rng = (
        Dqn(EnvSpec((3,), tuple("abcd")), DqnOptions(hidden_sizes=(8,), double=double)),
        np.random.default_rng(0),
    )
    before, after = rng.normal(size=(2, 20, 3))
    online, target = (learner.network.init(jax.random.PRNGKey(seed)) for seed in (0, 1))
    taken = tuple(map(jnp.asarray, (rng.integers(4, size=20), rng.normal(size=20), rng.random(20))))
    batch = transitions(before, *taken, after, np.tile([True, False, True, False], (20, 1)))
    later = [
        learner.network(params, after, Carry()).logits[:, [0, 2]] for params in (target, online)[: 1 + double]
    ]
    errors = jax.vmap(rlax.double_q_learning if double else rlax.q_learning)(
        learner.network(online, before, Carry()).logits, *taken, *later
    )
    state = SimpleNamespace(
        model=ModelWithTarget(online, None, target), method=(), hyper={}, torso_statistics=None
    )
    assert learner.objective(online, batch, state, None, None)[0] == pytest.approx(
        float(np.mean(errors**2)), rel=1e-5
    )


def with_ewc(options, **given):
    learner = Dqn(Probe.spec, options)
    return learner.with_method(
        EWC.make(learner, [Task("probe", Probe(), (), ("a", "b"), 1000)], over_tasks="sum", **given)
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
    columns = rows.observation[:, 0], rows.reward, rows.discount, rows.final_observation[:, 0]
    assert set(map(tuple, np.column_stack(columns)[: replay.size].tolist())) == {
        (0, 1, 0.5, 1),
        (1, 2 + 3 / 2, 0, 3),
        (1, 2 + 3 / 2 + 4 / 4, 0.125, 4),
        (4, 5 + 6 / 2, 0.25, 6),
    }


def test_there_is_one_update_per_eight_transitions_and_replay_ends_with_the_task(shifts):
    learner, task, state, log = shifts
    assert 600 <= log["transitions"] == state.replay.size < 600 + 3 * 2
    assert state.model.opt_state.count == 600 // 8
    assert log["epsilon"] == pytest.approx(1.001**-600, rel=1e-4)
    assert log["episode_return"] == 6 + 21
    assert learner.begin_stage(state, task).replay.size == state.replay.size
    assert learner.end_task(state, task).replay.size == 0


def test_a_kept_replay_has_room_for_all_tasks_and_still_teaches_the_first():
    rewarding = [
        tables([(x, 0, "terminated"), (-x, 0, "terminated")], starts=(i,)) for i, x in enumerate((1, -1))
    ]
    tasks = [Task("probe", Probe(), params, ("a", "b"), 3000) for params in rewarding]
    learner = Dqn.for_tasks(QUICK.model_copy(update={"keep_replay": True, "replay_capacity": 10**6}), tasks)
    (first, second), train = activate(tasks), trainer(learner, 15)
    state = train(learner.end_task(train(learner.init(jax.random.PRNGKey(0), first), first), first), second)
    assert 6000 <= state.replay.added <= state.replay.capacity < 7000
    np.testing.assert_allclose(values_of(learner, state, second)[:2], [[1, -1], [-1, 1]], atol=0.03)


def test_a_seed_is_the_same_beside_others_and_on_the_accelerators_path(monkeypatch):
    (task,) = probe_tasks(tables([(0, 1, ""), (0.2, 0, "terminated")], [(1, 2, "terminated"), (-1, 0, "")]))
    keys, found = jax.random.split(jax.random.PRNGKey(0), 3), []
    for backend, own in (("cpu", keys[1:2]), ("gpu", keys)):
        monkeypatch.setattr(jax, "default_backend", lambda backend=backend: backend)
        learner = Dqn(Probe.spec, QUICK, train_activations=True)
        states = jax.vmap(trainer(learner, 2), (0, None))(jax.vmap(learner.init, (0, None))(own, task), task)
        found.append(jax.tree.map(lambda x: x[len(x) // 2], states))
    assert (
        distance(
            found[0].replay.rows._replace(action_mask=0, final_action_mask=0),
            found[1].replay.rows._replace(action_mask=0, final_action_mask=0),
        )
        < 1e-4
    )
    assert distance(found[0].model.params, found[1].model.params) < 1e-4


@given(st.lists(st.lists(st.booleans(), min_size=4, max_size=4), min_size=1, max_size=6))
def test_replay_holds_the_latest_wanted_rows_and_joins_each_agents_own(steps):
    replay, kept, last = (
        Replay.empty(transitions(*[jnp.float32(0)] * 6), 7, linked=True),
        [],
        np.full(4, NO_ROW),
    )
    for time, flags in enumerate(steps):
        labels = 4.0 * time + np.arange(4)
        replay, numbers = replay.add_linked(
            transitions(*[labels] * 3, np.full(4, 0.5), labels, labels), np.array(flags), last
        )
        kept, last = [*kept, *labels[flags].tolist()][-7:], np.where(flags, numbers, last)
    assert replay.size == len(kept)
    if kept:
        places = replay.draw(jax.random.PRNGKey(0), (200,))
        joined, future = jax.device_get(
            (n_step_transitions(replay, places, 4, 3, 2.0), futures(replay, places, 3))
        )
        assert set(joined.action.tolist()) == set(kept)
        for row, label in enumerate(joined.action[:20]):
            own = [later for later in kept if later >= label and later % 4 == label % 4][:3]
            assert joined.reward[row] == pytest.approx(sum(x * 0.25**i for i, x in enumerate(own)))
            assert (joined.discount[row], joined.final_observation[row]) == (0.25 ** len(own), own[-1])
            assert future.observation[row][future.known[row]].tolist() == own


def test_n_step_targets_stop_at_an_episodes_end_and_the_extras_learn_the_true_values():
    # No action matters, so that uncorrected n-step returns have no bias.
    cut = tables([(1, 1, "")] * 2, [(2, 2, "")] * 2, [(4, 1, "truncated")] * 2)
    extras = {"n_step": 3, "double": True, "dueling": True, "layer_norm": True, "anneal": True}
    learner = Dqn(Probe.spec, QUICK.model_copy(update=extras))
    (task,) = activate([Task("probe", Probe(), cut, ("a", "b"), 12_000)])
    state = trainer(learner, 60)(learner.init(jax.random.PRNGKey(0), task), task)
    np.testing.assert_allclose(values_of(learner, state, task).T, [[11 / 3, 16 / 3, 20 / 3]] * 2, atol=0.05)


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


@pytest.mark.parametrize("fisher", ["taken", "softmax"])
def test_the_fisher_information_is_per_sample_and_not_zero_without_error(fisher):
    """A linear network's ∂Q(s, a) is 1 for the weight (s, a), so F is how often that pair was stored.

    For an even softmax, it is p · (1 − p) = 1/4 of how often the state was.
    """
    (task,) = probe_tasks(tables([(0, 0, "terminated")] * 2, starts=(0, 1)))
    learner = with_ewc(QUICK.model_copy(update={"hidden_sizes": (), "fisher": fisher}), fisher_samples=4096)
    state = learner.begin_task(learner.init(jax.random.PRNGKey(0), task), task)
    state = state.replace(model=jax.tree.map(jnp.zeros_like, state.model))
    state, log = learner.train_chunk(state, task, 2)
    assert log["loss"] == 0
    rows = state.replay.rows
    shares = rows.observation[:400].T @ jax.nn.one_hot(rows.action[:400], 2) / 400
    member = learner.end_task(state, task)
    curvature = jax.grad(member.method.penalty)(jax.tree.map(jnp.ones_like, member.model.params))
    expected = shares if fisher == "taken" else np.repeat(shares.sum(1, keepdims=True) / 4, 2, axis=1)
    np.testing.assert_allclose(curvature["output"]["kernel"], expected, atol=0.03)
    assert shares[:2].min() > 0.15


def test_ewc_keeps_what_plain_training_forgets():
    """In a linear network the two states share only the biases, so both tasks can be fitted exactly."""
    first, second = probe_tasks(
        tables([(1, 0, "terminated")] * 2), tables([(-2, 0, "terminated")] * 2, starts=(1,))
    )
    linear = QUICK.model_copy(update={"hidden_sizes": (), "learning_rate": 0.02})
    learner = with_ewc(linear, fisher_samples=64)
    train = trainer(learner)

    def both_tasks(strength):
        state = train(learner.init(jax.random.PRNGKey(0), first, {"ewc_lambda": strength}), first)
        return learner.policy(train(learner.end_task(state, first), second), first).values(jnp.eye(STATES))

    without, held = np.asarray(jax.vmap(both_tasks)(jnp.array([0.0, 10.0])))
    assert np.abs(without[0] - 1).min() > 0.3
    assert np.abs(held[0] - 1).max() < 0.1
    assert np.abs(held[1] + 2).max() < 0.1


@pytest.mark.parametrize("restart", [False, True])
def test_exploration_restarts_with_each_task_only_if_asked(restart):
    learner = Dqn(
        Probe.spec, QUICK.model_copy(update={"exploration_decay": 1e-3, "restart_exploration": restart})
    )
    (task,) = probe_tasks(tables([(0, 0, "terminated")] * 2))
    state = learner.restart_schedules(
        learner.init(jax.random.PRNGKey(0), task).replace(updates=jnp.int32(3)), task
    )
    assert learner.policy(state, task).distribution.epsilon == pytest.approx(
        1 if restart else 1.001**-600, rel=1e-4
    )
