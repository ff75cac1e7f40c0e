"""Each baseline's defining property, beside the same learner with the method switched off."""

from functools import cache
from itertools import pairwise

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from aacl_jax.methods.clear import cloning_loss, from_store, to_store
from aacl_jax.networks import Inputs, Outputs
from aacl_jax.policy import forward
from aacl_jax.replay import Buffer
from crl_jax.ewc import mean_ewc, move_anchor
from crl_jax.upgd import upgd

from aacl_jax import METHODS, Impala, ImpalaOptions
from crl_jax import Context, Method, Model, Task, activate
from crl_jax.penalties import Anchors
from crl_jax.task import Problems
from crl_lab import CrlError, load_config
from crl_lab.storage.checkpoints import Checkpoints
from crl_lab.training.experiment import Experiment
from helpers import distance, same
from probes import ACTIONS, STATES, Probe, tables

KEY = jax.random.PRNGKey(0)
UPDATES = 150
OPTIONS = ImpalaOptions(
    batch_size=8, unroll_length=4, channels=(), hidden_size=32, learning_rate=0.01, entropy_cost=0.25
)


class Lookalike(Probe):
    """Its states share most of their observation, so what is learned in one carries over to the others."""

    def show(self, state):
        timestep = super().show(state)
        return timestep.replace(observation=timestep.observation + jnp.array([1.0, 1.0, 0.0]))


WIN, LOSE = (1, 0, "terminated"), (0, 0, "terminated")
# One policy can solve both: a in state 0, and b in state 1. Each task shows only its own state.
TASKS = [
    Task(name, Lookalike(), tables([WIN, LOSE], [LOSE, WIN], starts=(start,)), ACTIONS, UPDATES * 32)
    for start, name in enumerate(ACTIONS)
]
FIRST, SECOND = activate(TASKS)
GENERATOR = {
    "window": 2,
    "generator_widths": (16, 16),
    "noise_levels": 10,
    "generator_learning_rate": 5e-3,
    "generator_batch_size": 16,
    "generator_updates": 200,
    "generator_first_updates": 0,
    "stored_windows": 32,
}


class Agents:
    """One for each value of a traced hyperparameter, side by side."""

    def __init__(self, name, hyper=None, **options):
        self.learner = learner = METHODS[name].build(METHODS[name].options(**options), OPTIONS, TASKS)
        self.begin, self.end = (
            jax.jit(jax.vmap(hook, (0, None))) for hook in (learner.begin_task, learner.end_task)
        )
        self.train = jax.jit(jax.vmap(learner.train_chunk, (0, None, None)))
        hyper = {key: jnp.array(values) for key, values in (hyper or {"discount": [0.9]}).items()}
        self.start = jax.jit(jax.vmap(lambda hyper: learner.init(KEY, FIRST, hyper)))(hyper)
        self.after_first = self.learn(self.start, FIRST)
        self.after_second = self.learn(self.after_first, SECOND)

    def learn(self, state, task):
        return self.end(self.train(self.begin(state, task), task, UPDATES)[0], task)

    def success(self, state, task):
        """Each agent's probability of the task's winning action."""

        def one(state):
            policy, shown = self.learner.policy(state, task), int(task.position)
            inputs = Inputs(Lookalike().show(shown).observation, jnp.zeros(()), jnp.zeros(2))
            return jax.nn.softmax(forward(policy.network, policy.params, inputs).logits)[shown]

        return np.asarray(jax.jit(jax.vmap(one))(state))


@cache
def fine_tuned():
    agents = Agents("ft")
    return agents.success(agents.after_second, FIRST)[0]


@pytest.mark.parametrize(
    ("name", "options", "anchored"),
    [
        ("ewc", {"warmup_steps": 0}, lambda method, params: method.joined.penalty(params)),
        pytest.param("online-ewc", {}, lambda method, params: method.penalty(params), marks=pytest.mark.slow),
        pytest.param(
            "pc", {}, lambda method, params: method.anchors.penalty(params["base"]), marks=pytest.mark.slow
        ),
    ],
)
def test_ewc_holds_the_weights_that_mattered_and_so_more_of_the_first_task(name, options, anchored, tmp_path):
    agents = Agents(name, {"ewc_lambda": [0, 10]}, **options)
    assert min(*agents.success(agents.after_first, FIRST), *agents.success(agents.after_second, SECOND)) > 0.9
    off, on = agents.success(agents.after_second, FIRST)
    assert on > off + 0.15
    free, held = jax.vmap(anchored)(agents.after_first.method, agents.after_second.model.params)
    assert held < free / 10
    check_resumes(agents, tmp_path)


def test_fisher_samples_are_spread_over_long_games():
    endless = tables([(0, 0, "")] * 2)
    (task,) = activate([Task("endless", Probe(), endless, ACTIONS, 1000)])
    spy = Method(
        init=lambda *_: jnp.zeros(400),
        end_task=lambda _, model, context: (context.draw_samples(context.key, 400).time, model),
    )
    learner = Impala(task.env.spec, OPTIONS.model_copy(update={"sample_spacing": 10}), spy)
    times = jax.jit(lambda: learner.end_task(learner.init(KEY, task), task).method)()
    assert sorted(times.tolist()) == sorted([*range(0, 2000, 10)] * 2)


@pytest.mark.parametrize(
    ("method", "overrides", "message"),
    [
        ("ewc", {"steps_per_task": 20_000}, "lower method.warmup_steps"),
        ("pc", {"steps_per_task": 640}, "no update left to compress in"),
        ("tdgr", {"method.generator_target": "noise"}, "on 441 numbers"),
        ("tdgr", {"method.window": 32}, "longer than an unroll"),
    ],
)
def test_settings_that_would_switch_a_method_off_are_refused(method, overrides, message):
    with pytest.raises(CrlError, match=message):
        load_config("minigrid-complete", method=method, overrides=overrides)


@pytest.mark.slow
def test_tdgr_keeps_the_first_task_only_by_cloning_on_what_it_generates(tmp_path):
    agents = Agents("tdgr", {"cloning_cost": [0, 1]}, **GENERATOR)
    off, on = agents.success(agents.after_second, FIRST)
    assert off < 0.5 < 0.9 < on
    assert agents.success(agents.after_second, SECOND).min() > 0.9
    check_resumes(agents, tmp_path)


def check_resumes(agents, tmp_path):
    checkpoints = Checkpoints(tmp_path)
    checkpoints.draft(1, agents.after_first, {})
    checkpoints.commit(1)
    restored = jax.device_put(checkpoints.load(1, agents.start))
    assert same(agents.learn(restored, SECOND), agents.after_second)


def test_ewc_averages_over_problems_replaces_a_revisited_one_and_waits_for_its_warm_up():
    method = mean_ewc(3.0, Problems([*TASKS, TASKS[0]]), samples=1, weight=10, warmup_steps=100)

    def context(task=None, slope=0.0, steps=100):
        return Context(
            KEY, task, method.hyper, None, None, lambda key, count: jnp.ones(1), lambda w, _: slope * w, steps
        )

    state, penalties = method.init(KEY, jnp.zeros(()), None), []
    for task, weight, slope in zip(
        activate([*TASKS, TASKS[0]]), (1.0, 3.0, -1.0), (2.0, 1.0, 3.0), strict=True
    ):
        state, _ = method.end_task(state, Model(jnp.float32(weight), ()), context(task, slope))
        penalties.append(float(method.extra_loss(state, 0.0, context())))
    # 3 × 10 / 2 × the mean of slope² × weight².
    assert penalties == pytest.approx([15 * 4, 15 * (4 + 9) / 2, 15 * (9 + 9) / 2])
    assert method.extra_loss(state, 0.0, context(steps=99)) == 0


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


def test_clear_keeps_the_first_task_by_replay_and_clones_its_old_outputs(tmp_path):
    agents = Agents("clear", {"policy_cloning_cost": [0.3, 1000]})
    assert fine_tuned() < 0.5 < 0.9 < agents.success(agents.after_second, FIRST)[0]
    assert agents.success(agents.after_second, SECOND)[0] > 0.9
    check_resumes(agents, tmp_path)
    # Held to the outputs that it had when untrained, it can hardly learn.
    assert agents.success(agents.after_first, FIRST)[1] < 0.8

    row = jax.tree.map(lambda x: x[0, 0], agents.after_first.method.rows)
    row = row._replace(logits=jnp.zeros((4, 2)), value=jnp.ones(4), replayed=jnp.arange(4) < 3)
    outputs = Outputs(jnp.log(jnp.array([[0.8, 0.2]] * 4)), jnp.full(4, 3.0), None)
    found = cloning_loss(outputs, row, {"policy_cloning_cost": 0.01, "value_cloning_cost": 0.005})
    assert found == pytest.approx(3 * (0.01 * np.log(1.25) + 0.005 * 4), rel=1e-5)
    seen = jnp.arange(12.0).reshape(4, 3)
    row = row._replace(
        inputs=row.inputs._replace(observation=seen),
        next_inputs=row.next_inputs._replace(observation=seen + 3),
    )
    assert same(from_store(to_store(row)).next_inputs, row.next_inputs)
    cut = from_store(to_store(row._replace(truncated=jnp.arange(4) == 1)))
    assert cut.next_inputs.observation[:, 0].tolist() == [3, 3, 9, 12]


def test_the_reservoir_holds_every_row_equally_often_and_whole():
    def fill(key):
        def offer(buffer, given):
            return buffer.keep_at_random(given[0], (given[1], -given[1])), None

        empty = Buffer.empty((jnp.int32(0), jnp.int32(0)), 6)
        return jax.lax.scan(offer, empty, (jax.random.split(key, 6), jnp.arange(30).reshape(6, 5)))[0].rows

    numbers, negated = jax.jit(jax.vmap(fill))(jax.random.split(KEY, 4000))
    assert same(numbers, -negated)
    np.testing.assert_allclose(np.bincount(numbers.ravel()) / 4000, 6 / 30, atol=0.025)


@pytest.mark.parametrize("combine", [True, pytest.param(False, marks=pytest.mark.slow)])
def test_masks_choose_among_fixed_weights_and_never_forget(combine, tmp_path):
    agents = Agents("mask", combine=combine)

    def weights(state, task):
        return jax.vmap(lambda state: agents.learner.policy(state, task).params)(state)

    assert same(weights(agents.after_second, FIRST), weights(agents.after_first, FIRST))
    assert (
        min(agents.success(agents.after_second, task)[0] for task in (FIRST, SECOND))
        > 0.9
        > 0.5
        > fine_tuned()
    )
    before, after = (
        weights(state, FIRST)["policy"]["kernel"] for state in (agents.start, agents.after_second)
    )
    assert np.unique(np.abs(after)) == pytest.approx([0, (2 / 35) ** 0.5])
    assert (before * after >= 0).all()
    check_resumes(agents, tmp_path)
    # Only with the combination does a new task start from what the first has learned.
    assert same(weights(agents.after_first, SECOND), weights(agents.start, SECOND)) != combine


@pytest.mark.slow
def test_pc_trains_the_column_and_then_only_the_base():
    agents = Agents("pc", fisher_samples=16)
    begun = agents.begin(agents.after_first, SECOND)
    progressed, _ = agents.train(begun, SECOND, UPDATES // 2)
    compressed, log = agents.train(progressed, SECOND, UPDATES // 2)
    states = agents.after_first, begun, progressed, compressed
    changed = {
        part: [not same(a.model.params[part], b.model.params[part]) for a, b in pairwise(states)]
        for part in ("base", "source", "column", "adaptors")
    }
    assert changed == {
        "base": [False, False, True],
        "source": [True, False, False],
        "column": [True, True, False],
        "adaptors": [True, True, False],
    }
    assert log["distillation_kl"] > 0
    assert np.isnan(log["entropy"])

    # The heads' adaptors are so narrow that, on any one input, all their ReLUs may be off.
    inputs = Inputs(jax.random.normal(KEY, (16, STATES)), jnp.zeros(16), jnp.zeros((16, 2)))
    network = agents.learner.adaptation.network
    params, later = (jax.tree.map(lambda x: x[0], state.model.params) for state in (progressed, compressed))
    teacher = forward(network, params, inputs)
    assert same(forward(network, later, inputs), teacher)
    assert same(begun.model.params["source"], begun.model.params["base"])
    other_source = params | {"source": jax.tree.map(jnp.zeros_like, params["source"])}
    assert distance(teacher, forward(network, other_source, inputs)) > 1e-3


def test_upgd_follows_its_formula_and_shields_the_useful_weights():
    method, generator = upgd(noise=0.0, weight_decay=0.1, utility_decay=0.9), np.random.default_rng(0)
    weights = generator.normal(size=5).astype(np.float32)
    state, first, second, utility = method.optimiser.init(weights), 0, 0, 0
    for time in (1, 2, 3):
        gradient = generator.normal(size=5).astype(np.float32)
        found, state = method.optimiser.update(gradient, state, weights, key=KEY, hyper=method.hyper)
        first, second = 0.9 * first + 0.1 * gradient, 0.999 * second + 0.001 * gradient**2
        utility = 0.9 * utility - 0.1 * gradient * weights
        gate = 1 / (1 + np.exp(-utility / (1 - 0.9**time) / utility.max()))
        adam = first / (1 - 0.9**time) / (np.sqrt(second / (1 - 0.999**time)) + 1e-5)
        np.testing.assert_allclose(found, 0.1 * weights + 2 * (1 - gate) * adam, rtol=1e-3, atol=1e-5)

    weights = jnp.repeat(jnp.array([1.0, 0.0]), 2000)  # Under one gradient, the first half is useful.
    hyper = method.hyper | {"noise": 0.5}
    found, _ = method.optimiser.update(
        -jnp.ones(4000), method.optimiser.init(weights), weights, key=KEY, hyper=hyper
    )
    assert found.reshape(2, -1).std(1) == pytest.approx([0, 0.5], abs=0.03)


@pytest.mark.slow
def test_upgd_replaces_rmsprop_in_the_learner():
    agents = Agents("upgd", {"noise": [0, 1]})
    assert agents.success(agents.after_second, SECOND)[0] > 0.9
    # The third state is never shown, so only the noise moves its weights by much.
    before, after = (
        state.model.params["trunk"]["dense"]["kernel"][:, 2] for state in (agents.start, agents.after_second)
    )
    still, shaken = np.abs(after - before).max(1)
    assert still < 1e-3 < 0.05 < shaken


@pytest.mark.parametrize("name", ["aacl", "ewc", "online-ewc", "clear", "mask", "pc", "upgd", "tdgr"])
def test_each_method_fits_the_papers_pixel_network_and_vmaps(name):
    overrides = {"learner.network": "residual", "learner.precision": "bfloat16", "learner.channels": [4]}
    experiment = Experiment(
        load_config("atlantis-expansion", method=name, scale="smoke", seeds=2, overrides=overrides)
    )
    shapes, task = experiment.state_shapes(), experiment.stages[1][0]
    types = jax.tree.map(lambda x: (x.shape, x.dtype), shapes)
    for after in (
        experiment.begin_task.eval_shape(shapes, task),
        experiment.train_in_turn.eval_shape(shapes, task, 1)[0],
    ):
        assert jax.tree.map(lambda x: (x.shape, x.dtype), after) == types
    assert all(x.dtype != jnp.bfloat16 for x in jax.tree.leaves(shapes))
