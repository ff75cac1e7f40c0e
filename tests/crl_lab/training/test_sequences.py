"""Sequences of different environments, with cycles and wrappers, from a configuration to their results."""

import jax
import numpy as np
import pandas as pd
import pytest

from crl_envs.host.pool import POOL
from crl_lab import (
    CrlError,
    export_policy,
    load_config,
    load_frames,
    load_plugin,
    load_run,
    render_gif,
    train,
)
from crl_lab.report.evaluation import describe_evaluation, evaluation_table
from crl_lab.training import driver
from crl_lab.training.experiment import Experiment
from locations import TESTS

GAMES = {
    "learner": {"name": "a2c", "learning_rate": 0.03, "steps_per_update": 20},
    "method": "packnet",
    "scale": "smoke",
    "seeds": 2,
    "cycles": 2,
    "evaluation": {"episodes": 200, "tasks": [{"env": {"name": "quiz", "prize": 3}}]},
    "tasks": [
        {"env": "quiz", "reference_return": 1},
        {"env": {"answers": ["c", "b", "d"], "height": 5000, "prize": 40}, "reference_return": 40},
        {"wrappers": {"shift": 0.3}, "reference_return": 1},
    ],
}


@pytest.fixture(autouse=True)
def quizzes(no_plugins_left):
    load_plugin(TESTS / "quizzes.py")


@pytest.fixture(scope="module")
def games(tmp_path_factory):
    """Trains `GAMES` on first use, and gives its results with the experiment that trained it."""
    made = []

    def run():
        if not made:
            with pytest.MonkeyPatch.context() as patch:
                patch.setattr(
                    driver, "Experiment", lambda *a, **k: made.append(Experiment(*a, **k)) or made[0]
                )
                made.append(train(GAMES, tmp_path_factory.mktemp("games") / "run", progress=False))
        return made[::-1]

    return run


def test_one_network_learns_games_of_other_sizes_actions_and_magnitudes(games):
    results, experiment = games()
    assert experiment.tasks[0].env.spec.action_names == ("a", "b", "c", "d")
    np.testing.assert_allclose(results.matrix[:, 1, 0], 1)
    np.testing.assert_allclose(results.matrix[:, 2, 1], 40)
    # Each environment is scaled by itself. The second's scale would leave nothing of the first's peak.
    spreads = [load_run(results.path).policy(task=task).observation_scale.spread[0] for task in (0, 1)]
    assert spreads == [1, 5000]


def test_each_program_is_compiled_once_for_each_environment(games):
    programs = games()[1].programs
    assert [x._cache_size() for x in (programs.begin_task, programs.train_chunk, programs.end_task)] == [
        2,
        2,
        2,
    ]
    assert (programs.init._cache_size(), programs.diagnose._cache_size()) == (1, 2)
    assert programs.play._cache_size() == 2 * 2  # The agent, and the references.


def test_a_task_that_returns_is_the_same_task(games):
    results, experiment = games()
    assert (results.order, results.returns.shape[2], len(results.boundaries)) == ([0, 1, 2] * 2, 4, 7)
    assert [int(stages[0].identity) for stages in experiment.stages] == [0, 1, 2] * 2
    # PackNet has three problems, and knows that each was last finished in the second cycle.
    run = load_run(results.path, after_task=4)
    assert (run.state.method.latest[0].tolist(), run.last_trained) == ([3, 4, 2], 1)
    np.testing.assert_allclose([x["return"] for x in run.evaluate()], results.matrix[:, 5].T)


def test_means_over_games_are_of_scores(games, tmp_path):
    results, _ = games()
    random, final = results.references["random"]["return"][:, :3], results.returns[:, -1, :3]
    np.testing.assert_allclose(random.mean(0), [1 / 2, 40 / 3, 1 / 2], rtol=0.15)
    expected = ((final - random) / ([1, 40, 1] - random)).mean(1)
    np.testing.assert_allclose(results.metrics()["normalised_return"], expected)
    export_policy(results.path, tmp_path / "export", seed=1)
    evaluation = describe_evaluation(load_run(tmp_path / "export"), None)
    assert evaluation["normalised_return"] == pytest.approx([expected[1]])
    assert evaluation_table(evaluation).rows[-1][0] == "Mean normalised score"


def test_the_training_return_and_the_diagnostics_come_from_the_log(games):
    results, _ = games()
    log = pd.read_csv(results.path / "training.csv")
    during = log[log.metric == "episode_return"].groupby("seed").value.mean()
    np.testing.assert_allclose(results.metrics()["training_return"], during)
    start, end = (jax.tree.leaves(x.model.params) for x in (games()[1].init(), load_run(results.path).state))
    moved = np.sqrt(sum(np.square(a - b).reshape(2, -1).sum(1) for a, b in zip(start, end, strict=True)))
    logged = load_frames(results.path).training.query("metric == 'distance_from_init'")
    assert sorted(set(logged.step)) == results.steps[1:].tolist()
    np.testing.assert_allclose(logged[logged.step == results.steps[-1]].value, moved, rtol=1e-4)


def test_only_task_keeps_the_sequences_network_and_draw():
    whole, alone = (load_config(GAMES, overrides=x).build_tasks() for x in ({}, {"only_task": 2}))
    assert len(alone) == 1 and alone[0].poses_same_problem(whole[2])


def test_scaled_rewards_are_not_scaled_back():
    scaled = GAMES | {"wrappers": {"reward_scale": 100}}
    assert [load_config(x).learner["scale_rewards"] for x in (GAMES, scaled)] == [True, False]


def test_a_task_takes_the_runs_options_only_on_the_runs_environment():
    tasks = [{}, {"env": "Lava_Crossing"}, {"env": {"name": "bigfish"}}, {"env": {"name": "minigrid"}}]
    config = load_config({"env": {"name": "minigrid", "size": 8}, "method": "ft", "tasks": tasks})
    _, lava, bigfish, room = (task.env for task in config.tasks)
    assert (lava["size"], bigfish["action_repeat"], room) == (9, 4, None)
    assert load_config(config) == config
    with pytest.raises(CrlError, match="env is quiz, which no task has"):
        load_config({"env": "quiz", "method": "ft", "tasks": tasks[1:2]})
    with pytest.raises(CrlError, match=r"unknown key 'tasks.1.env.random_start'.*crossings"):
        load_config(config, overrides={"tasks.1.env.random_start": False})


@pytest.mark.parametrize(
    ("preset", "shape", "actions", "positions"),
    [
        ("minatar-cycle", (10, 10, 7), 6, 8),
        ("rooms-cycle", (7, 7, 9), 7, 6),
        ("procgen-cycle", (64, 64, 3), 15, 30),
        ("cartpole-shift", (4,), 2, 10),
    ],
)
def test_the_presets_have_their_spaces(preset, shape, actions, positions):
    tasks = load_config(preset).build_tasks()
    spec = tasks[0].env.spec
    assert (spec.observation_shape, spec.action_count, len(tasks)) == (shape, actions, positions)


def test_a_presets_learner_gives_way_to_a_method_that_cannot_run_on_it():
    found = [
        load_config("cartpole-shift", **x).learner["name"]
        for x in ({"method": "trac"}, {"method": "cde"}, {"learner": "a2c"})
    ]
    assert found == ["ppo", "dqn", "a2c"]


@pytest.mark.slow
def test_hosted_and_compiled_environments_take_turns_and_leave_no_simulator_behind(tmp_path, monkeypatch):
    tasks = [
        {"env": {"name": "gymnasium", "id": "CartPole-v1"}, "wrappers": {"permute": True}},
        {"env": "minigrid"},
    ]
    settings = {"method": "ft", "scale": "smoke", "cycles": 2, "steps_per_task": 160, "tasks": tasks}
    running, begin = [], Experiment.begin_task

    def counting(self, state, task):
        state = jax.block_until_ready(begin(self, state, task))
        jax.effects_barrier()
        running.append(len(POOL._simulators))
        return state

    monkeypatch.setattr(Experiment, "begin_task", counting)
    results = train(settings, tmp_path / "run", progress=False)
    assert running == [8, 0, 8, 0]
    assert results.normalised and np.isfinite(results.references["random"]["return"]).all()
    assert render_gif(results.path, tmp_path / "room.gif", task=1).stat().st_size > 0
