from dataclasses import dataclass
from itertools import product

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from cde_jax import METHODS
from cde_jax.methods.hindsight import draw_sets
from crl_jax import EnvSpec, Task, TimeStep, activate
from crl_lab import CrlError, load_config
from probes import STATES, Probe, tables
from tests.cde_jax.test_dqn import QUICK

NAMES = tuple("abcde")
# Only a reaches state 1 and only c leaves it with a prize, so no task ever earns the best return of {a, c}.
MAZE = tables(
    [(0, 1, ""), (0.2, 0, "terminated"), (0, 0, ""), (0.1, 2, ""), (9, 0, "terminated")],
    [(0, 1, ""), (0.1, 0, "terminated"), (1, 0, "terminated"), (0, 0, ""), (9, 0, "terminated")],
    [(0, 0, ""), (0.6, 0, "terminated"), (0, 1, ""), (-0.5, 0, "terminated"), (9, 0, "terminated")],
    starts=(0, 1, 2),
)
SETS = [np.array([*members, False]) for members in product([False, True], repeat=4) if any(members)]


@dataclass(frozen=True)
class Maze(Probe):
    spec = EnvSpec((STATES,), NAMES, scaled=True)

    def show(self, state):
        return TimeStep.first(jax.nn.one_hot(state, STATES), jnp.ones(len(NAMES), bool))


def true_values(actions):
    """Value iteration, in which only these actions can follow."""
    q = np.zeros(MAZE.reward.shape)
    for _ in range(60):
        q = MAZE.reward + QUICK.discount * ~MAZE.terminated * q[:, actions].max(1)[MAZE.following]
    return q[:, actions]


@pytest.fixture(scope="module")
def values_after_training():
    """Trains on {a, b} and then on {c, d}, with a reservoir that holds a tenth of the transitions."""
    tasks = [Task("maze", Maze(), MAZE, actions, 20_000) for actions in (("a", "b"), ("c", "d"))]
    recipe = METHODS["hindsight"]
    options = QUICK.model_copy(update={"activation": "relu", "anneal": True, "batch_size": 64})
    learner = recipe.build(recipe.options(head_sizes=(64,), replay_steps=4000), options, tasks)
    active = activate(tasks)

    @jax.jit
    def train(hyper):
        state = learner.init(jax.random.PRNGKey(0), active[0], hyper)
        for task in active:
            state = learner.end_task(learner.train_chunk(learner.begin_task(state, task), task, 100)[0], task)
        policy = learner.policy(state, active[1])
        return [policy.with_actions(jnp.asarray(own)).values(jnp.eye(STATES)) for own in SETS]

    def values(**hyper):
        return [np.asarray(x)[:, own] for x, own in zip(train(hyper), SETS, strict=True)]

    return values


def test_it_learns_the_true_values_of_sets_that_it_never_played(values_after_training):
    for found, actions in zip(values_after_training(action_gap=0.0, hindsight_share=0.5), SETS, strict=True):
        np.testing.assert_allclose(found, true_values(actions), atol=0.05)


def test_without_hindsight_it_knows_only_the_sets_that_it_played(values_after_training):
    found = values_after_training(action_gap=0.0, hindsight_share=0.0)
    errors = {
        tuple(np.flatnonzero(x)): abs(own - true_values(x)).max() for own, x in zip(found, SETS, strict=True)
    }
    assert max(errors[0, 1], errors[2, 3]) < 0.05
    assert errors[0, 2] > 0.2


def test_advantage_learning_doubles_the_gaps_and_keeps_the_best_values(values_after_training):
    for found, actions in zip(values_after_training(action_gap=0.5, hindsight_share=0.5), SETS, strict=True):
        q = true_values(actions)
        best = q.max(1, keepdims=True)
        np.testing.assert_allclose(found, best - 2 * (best - q), atol=0.1)


def test_a_drawn_set_holds_its_action_and_only_seen_ones_and_has_every_size_equally_often():
    seen, action = jnp.array([True, False, True, True, True]), jnp.full(20_000, 2)
    sets = np.asarray(draw_sets(jax.random.PRNGKey(0), seen, action))
    assert sets[:, 2].all()
    assert not sets[:, 1].any()
    np.testing.assert_allclose(np.bincount(sets.sum(1))[1:] / len(sets), [0.25] * 4, atol=0.015)


def test_its_memory_does_not_grow_with_the_sequence():
    def size(cycles):
        config = load_config("minigrid-complete", method="hindsight", overrides={"cycles": cycles})
        task = activate(config.build_tasks())[0]
        state = jax.eval_shape(config.build_learner().init, jax.random.PRNGKey(0), task)
        return sum(x.size * x.dtype.itemsize for x in jax.tree.leaves(state))

    assert size(1) == size(20)


def test_it_refuses_a_sequence_of_different_games():
    tasks = [{"env": {"id": "CartPole-v1"}}, {"env": {"id": "Acrobot-v1"}}]
    with pytest.raises(CrlError, match=r"different environments.*clear"):
        load_config({"env": "gymnax", "tasks": tasks}, method="hindsight")
