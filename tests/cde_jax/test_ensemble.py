from dataclasses import dataclass, replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from cde_jax import METHODS, Expansion
from cde_jax.expansion import OUTCOMES
from cde_jax.scoreboard import Scoreboard
from crl_jax import Task, activate, tuning
from helpers import distance, same
from probes import Probe, tables
from tests.cde_jax.test_dqn import QUICK, probe_tasks

REWARDED = [tables([(reward, 0, "terminated"), (-reward, 0, "terminated")]) for reward in (1, -1, 2)]


def scoreboard_with(*scores, slots=3):
    scoreboard = Scoreboard.of_one(slots, window=2, environments=4)
    return scoreboard.replace(
        count=jnp.int32(len(scores)), scores=jnp.pad(jnp.array(scores), (0, slots - len(scores)))
    )


@pytest.mark.parametrize(
    ("scores", "threshold", "outcome", "kept"),
    [
        ((-0.3,), 1.5, "extend", [0]),
        ((-0.3, -0.2), 1.0, "extend", [0, 1]),
        ((-0.2, -0.3), 1.0, "revert", [0]),
        ((-0.2, -0.2), 1.0, "revert", [0]),
        ((-0.3, -0.4, -0.2), 1.0, "prune", [0, 2]),
        ((-0.4, -0.3, -0.2), 1.0, "prune", [1, 2]),
        ((-0.4, -0.2, -0.3), 1.0, "revert", [0, 1]),
        # A higher threshold is harder to pass, whatever the scores' sign.
        ((-0.30, -0.28), 1.1, "revert", [0]),
        ((-0.30, -0.26), 1.1, "extend", [0, 1]),
        ((-0.30, -0.32), 0.9, "extend", [0, 1]),
        ((0.30, 0.32), 1.1, "revert", [0]),
        ((0.30, 0.34), 1.1, "extend", [0, 1]),
    ],
)
def test_the_threshold_decides(scores, threshold, outcome, kept):
    decision = Expansion().decide(scoreboard_with(*scores), threshold)
    assert (OUTCOMES[decision.outcome], np.flatnonzero(decision.kept).tolist()) == (outcome, kept)


def test_members_take_turns_and_are_scored_on_their_own_latest_episodes():
    scoreboard = scoreboard_with(-9.0, -9.0, -9.0).rotate(jnp.ones(4, bool))
    assert scoreboard.driving.tolist() == [0, 1, 2, 0]
    finished = jnp.array([True, False, False, True])
    scoreboard = scoreboard.record(jnp.array([1.0, 0, 0, 3]), finished).rotate(finished)
    assert (scoreboard.driving.tolist(), scoreboard.scores.tolist()) == ([1, 1, 2, 2], [-9, -9, -9])
    assert scoreboard.scored_episodes.tolist() == [0, 0, 0]
    scoreboard = scoreboard.record(jnp.array([4.0, 6, 0, 1]), jnp.ones(4, bool))
    assert (scoreboard.scores.tolist(), scoreboard.ranking.tolist()) == ([2, 5, 0.5], [1, 0, 2])
    assert scoreboard.scored_episodes.tolist() == [2, 2, 2]
    assert scoreboard.record(jnp.full(4, 8.0), jnp.arange(4) == 0).scores.tolist() == [2, 7, 0.5]


def build(method, **options):
    recipe, task = METHODS[method], Task("probe", Probe(), REWARDED[0], ("a", "b"), 2000)
    return recipe.build(recipe.options(**options), QUICK, [task])


def member(state, slot):
    return jax.tree.map(lambda x: x[slot], state.members)


@pytest.fixture(scope="module")
def history():
    """For each of three tasks, the states after its start, its training and its end. Scores are then set."""
    learner = build("cde", omega=(3, 1), fisher_samples=32, ewc_lambda=1.0, ranking_episodes=0)
    tasks = probe_tasks(*REWARDED)
    begin, train, end = map(jax.jit, (learner.begin_task, learner.train_chunk, learner.end_task))
    state, states = learner.init(jax.random.PRNGKey(0), tasks[0]), []
    for task, scores in zip(tasks, ([-3, 0, 0], [-3, -2, 0], [-2, -3, -1]), strict=True):
        begun = begin(state, task)
        trained = train(begun, task, 2)[0]
        state = end(
            trained.replace(scoreboard=trained.scoreboard.replace(scores=jnp.float32(np.array(scores)))), task
        )
        states.append((begun, trained, state))
    return learner, tasks, states


def test_a_new_anchor_is_the_weighted_mean_of_the_old_ones(history):
    (_, _, first), (second_begun, _, second), (third_begun, _, _) = history[2]
    assert same(member(second_begun, 1).model.params, member(first, 0).model.params)
    expected = jax.tree.map(lambda x: 0.25 * x[0] + 0.75 * x[1], second.model.params)
    child = member(third_begun, 2)
    assert distance(child.model.params, expected) < 1e-6
    assert child.model.opt_state.count == 0
    assert child.method.penalty(child.model.params) == 0


def test_old_anchors_learn_under_ewc_with_frozen_activations(history):
    begun, trained, _ = history[2][2]
    for slot in range(3):
        before, after = (member(state, slot).model.params for state in (begun, trained))
        assert distance(before["torso"]["hidden0"], after["torso"]["hidden0"]) > 0.01
        assert same(before["torso"]["activation0"], after["torso"]["activation0"]) == (slot < 2)
        assert (member(trained, slot).method.penalty(after) > 0) == (slot < 2)
    assert np.ptp(trained.scoreboard.episodes) <= 1 < trained.scoreboard.episodes.min()


def test_pruning_and_reverting_keep_the_right_networks(history):
    learner, tasks, states = history
    logs = [learner.task_log(ended) for _, _, ended in states]
    assert [OUTCOMES[log["decision"]] for log in logs] == ["extend", "extend", "prune"]
    log = {name: float(value) for name, value in logs[2].items()}
    assert METHODS["cde"].narrate(log) == (
        "prune. Scores over n episodes: task 0's anchor -2.000 (n=10), "
        "task 1's anchor -3.000 (n=10) dropped, task 2's anchor -1.000 (n=10)"
    )
    assert "these scores are older" in METHODS["cde"].narrate(log | {"anchor0_episodes": 0})
    _, trained, ended = states[2]
    assert (ended.scoreboard.count, ended.scoreboard.born[:2].tolist()) == (2, [0, 2])
    assert same(member(ended, 1).model.params, member(trained, 2).model.params)
    assert same(learner.policy(ended, tasks[0]).params, member(trained, 2).model.params)

    worse = trained.replace(scoreboard=trained.scoreboard.replace(scores=jnp.array([-2.0, -1, -3])))
    reverted = learner.end_task(worse, tasks[2])
    assert OUTCOMES[reverted.decision.outcome] == "revert"
    assert reverted.scoreboard.born[: reverted.scoreboard.count].tolist() == [0, 1]
    assert same(learner.policy(reverted, tasks[0]).params, member(trained, 1).model.params)


def test_each_member_acts_with_its_own_network(history):
    learner, tasks, states = history
    begun = states[1][0]
    params = begun.model.params
    liking = {"kernel": 0 * params["output"]["kernel"], "bias": jnp.array([[9.0, 0], [0, 9], [0, 0]])}
    model = begun.model._replace(params=params | {"output": liking})
    greedy = begun.replace(model=model, hyper=begun.hyper | {"exploration_decay": jnp.float32(1)})
    assert learner.train_chunk(greedy, tasks[1], 1)[0].scoreboard.scores[:2].tolist() == [-1, 1]


@dataclass(frozen=True)
class Halt(Probe):
    """As on the Deadlock maps, standing still with `b` costs less than arriving with `a`."""

    def step(self, key, state, action, params):
        state, timestep = super().step(key, state, action, params)
        return state, timestep.replace(
            info={"completion": jnp.float32(action == 0), "score": timestep.reward}
        )

    def show(self, state):
        return super().show(state).replace(info=dict.fromkeys(("completion", "score"), jnp.float32(0)))


@pytest.mark.parametrize(
    ("options", "outcome", "scores", "episodes"),
    [({}, "revert", [1, 0], 128), ({"rank_by": "score", "ranking_episodes": 5}, "extend", [-1, 1], 5)],
)
def test_anchors_are_ranked_by_what_they_complete_on_shared_episodes(options, outcome, scores, episodes):
    learner = build("cde", fisher_samples=8, **options)
    (task,) = activate([Task("halt", Halt(), REWARDED[1], ("a", "b"), 1000)])
    state = learner.begin_task(learner.init(jax.random.PRNGKey(0), task).replace(updates=jnp.int32(1)), task)
    params = state.model.params
    liking = {"kernel": 0 * params["output"]["kernel"], "bias": jnp.array([[9.0, 0], [0, 9], [0, 0]])}
    misleading = state.scoreboard.replace(scores=-jnp.float32(np.array([*scores, 0])))
    state = state.replace(
        model=state.model._replace(params=params | {"output": liking}), scoreboard=misleading
    )
    decision = jax.jit(learner.end_task)(state, task).decision
    assert (OUTCOMES[decision.outcome], decision.scores[:2].tolist()) == (outcome, scores)
    assert decision.episodes[0] == episodes


def test_the_stacked_path_trains_the_same_ensemble(history):
    learner, tasks, states = history
    stacked = replace(learner, algorithm=replace(learner.algorithm, tuning=tuning.ACCELERATOR))
    begun, trained, _ = states[1]
    found = stacked.train_chunk(begun, tasks[1], 2)[0]
    assert distance(found.model, trained.model) < 1e-4
    assert same(*((state.replay.rows.action, state.scoreboard) for state in (found, trained)))


@pytest.mark.slow
def test_in_the_appendixs_variant_each_survivor_gets_a_child():
    learner, tasks = (
        build("cde", children="each", fisher_samples=8, ranking_episodes=0),
        probe_tasks(*REWARDED),
    )
    begin, end = jax.jit(learner.begin_task), jax.jit(learner.end_task)
    state, counts = learner.init(jax.random.PRNGKey(0), tasks[0]), []
    for task in tasks:
        state = begin(state, task)
        counts.append(int(state.scoreboard.count))
        bias = state.model.params["output"]["bias"]
        if counts[-1] == 4:
            assert np.array_equal(bias[2:], bias[:2])
            assert not np.array_equal(bias[0], bias[1])
            assert state.members.train_activations.tolist() == [False, False, True, True]
        state.model.params["output"]["bias"] = bias + jnp.arange(4)[:, None]
        state = end(
            state.replace(
                updates=jnp.int32(1), scoreboard=state.scoreboard.replace(scores=jnp.array([0.0, 3, 1, 2]))
            ),
            task,
        )
    assert counts == [1, 2, 4]
    assert np.flatnonzero(state.decision.kept).tolist() == [1, 3]


@pytest.mark.parametrize("method", ["dqn", "dqn-ewc", "dqn-pau", "dqn-pau-ewc"])
def test_each_baseline_has_what_its_name_says(method):
    learner, (task,) = build(method), probe_tasks(REWARDED[0])
    begun = learner.begin_task(learner.init(jax.random.PRNGKey(0), task), task)
    trained = learner.train_chunk(begun, task, 1)[0]
    frozen = same(*(state.model.params["torso"]["activation0"] for state in (begun, trained)))
    assert (frozen, "ewc_lambda" in learner.hyper) == ("pau" not in method, "ewc" in method)
