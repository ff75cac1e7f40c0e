import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.spatial.distance import cdist

from cde_jax import METHODS
from crl_jax import Task, activate, evaluate
from helpers import distance, same
from probes import STATES, Probe, tables
from tests.cde_jax.test_dqn import QUICK

# Each task stays in a state of its own, and the two reward opposite actions.
FIRST = tables([(1, 0, "terminated"), (-1, 0, "terminated")], starts=(0,))
SECOND = tables([(-1, 0, "terminated"), (1, 0, "terminated")], starts=(1,))


@pytest.fixture(scope="module")
def history():
    """The states after the start and after the end of three tasks, of which the last repeats the first."""
    tasks = [Task("probe", Probe(), params, ("a", "b"), 2000) for params in (FIRST, SECOND, FIRST)]
    recipe, active = METHODS["cde-routed"], activate(tasks)
    options = QUICK.model_copy(update={"scale_observations": False})
    learner = recipe.build(recipe.options(stored_observations=8), options, tasks)
    begin, train, end = map(jax.jit, (learner.begin_task, learner.train_chunk, learner.end_task))
    state, states = learner.init(jax.random.PRNGKey(0), active[0]), []
    for task in active:
        begun = begin(state, task)
        state = end(train(begun, task, 10)[0], task)
        states.append((begun, state))
    return learner, active, states


def mean_return(policy, task):
    return float(evaluate(policy, task, jax.random.PRNGKey(0), 4)["return"].mean())


def test_it_keeps_a_skill_that_its_newest_network_has_lost_and_is_not_told_the_task(history):
    learner, (first, second, _), states = history
    policy = learner.policy(states[1][1], second)
    assert same(policy, learner.policy(states[1][1], first))
    output = policy.params["output"]
    only_b = output | {"bias": output["bias"].at[1, 1].add(9.0)}
    policy = policy.replace(params=policy.params | {"output": only_b})
    assert [mean_return(policy, task) for task in (first, second)] == [1, 1]
    assert mean_return(policy.anchor(1), first) == -1


def test_an_anchor_stays_as_its_task_left_it_and_a_returning_task_goes_on_from_it(history):
    learner, tasks, ((_, first), (second_begun, second), (third_begun, third)) = history
    anchors = [
        [learner.policy(x, tasks[0]).anchor(slot).params for slot in (0, 1)] for x in (first, second, third)
    ]
    assert same(anchors[1][0], first.model.params)
    assert same(second_begun.model.params, first.model.params)
    assert same(third_begun.model.params, first.model.params)
    assert same(anchors[2][1], second.model.params)
    assert same(anchors[2][0], third.model.params)
    assert distance(anchors[2][0], anchors[1][0]) > 0


def test_a_decision_goes_to_the_nearest_example_of_a_known_anchor_with_the_same_actions(history):
    learner, tasks, states = history
    rng = np.random.default_rng(0)
    examples, observations = rng.normal(size=(2, 8, STATES)), rng.normal(size=(5, 20, STATES))
    policy = learner.policy(states[1][1], tasks[0]).replace(examples=jnp.asarray(examples))
    nearest = cdist(observations.reshape(-1, STATES), examples.reshape(-1, STATES)).argmin(1) // 8
    assert policy.route(observations).ravel().tolist() == nearest.tolist()
    each = np.array([policy.anchor(slot).values(observations[0]) for slot in (0, 1)])
    np.testing.assert_allclose(policy.values(observations[0]), each[nearest[:20], np.arange(20)], atol=1e-6)
    assert not policy.replace(known=jnp.array([True, False])).route(observations).any()
    only_b = policy.replace(action_sets=jnp.array([[True, True], [False, True]]))
    assert only_b.with_actions(jnp.array([False, True])).route(observations).all()


def test_with_a_kept_replay_an_anchors_examples_are_still_its_own_tasks():
    tasks = [Task("probe", Probe(), params, ("a", "b"), 400) for params in (FIRST, SECOND)]
    recipe, active = METHODS["cde-routed"], activate(tasks)
    options = QUICK.model_copy(update={"scale_observations": False, "keep_replay": True})
    learner = recipe.build(recipe.options(stored_observations=64), options, tasks)
    whole = jax.jit(
        lambda x, task: learner.end_task(learner.train_chunk(learner.begin_task(x, task), task, 2)[0], task)
    )
    state = whole(whole(learner.init(jax.random.PRNGKey(0), active[0]), active[0]), active[1])
    assert state.replay.size >= 800
    assert state.method.examples.mean(1).tolist() == [[1, 0, 0], [0, 1, 0]]
