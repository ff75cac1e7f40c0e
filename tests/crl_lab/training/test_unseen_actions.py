"""Evaluation offers every method the same actions: those of the task that training has offered so far."""

import numpy as np
import pytest

from crl_lab import CrlError, export_policy, load_config, load_plugin, load_policy, load_run, train
from locations import TESTS

GROWING = {
    "env": {"name": "quiz", "answers": ["a", "b", "c"]},
    "learner": {"name": "a2c", "steps_per_update": 20},
    "scale": "smoke",
    "steps_per_task": 20,
    "evaluation": {"episodes": 64},
    "seeds": 8,
    "tasks": [{"actions": ["a"]}, {"actions": ["a", "b"]}, {"actions": ["c"]}],
}


@pytest.fixture(autouse=True)
def quizzes(no_plugins_left):
    load_plugin(TESTS / "quizzes.py")


def test_a_later_task_is_played_with_its_trained_actions_by_the_run_its_checkpoints_and_its_exports(tmp_path):
    results = train(GROWING, tmp_path / "run", progress=False)
    run = load_run(results.path, after_task=0)
    only_a = run.experiment.play(run.state, run.tasks[1].replace(action_mask=run.tasks[0].action_mask), 64)
    np.testing.assert_allclose(results.matrix[:, 1, 1], only_a["return"])
    np.testing.assert_allclose(run.evaluate()[1]["return"], only_a["return"])
    np.testing.assert_allclose(run.play(run.tasks[1])["return"], only_a["return"])
    export_policy(results.path, tmp_path / "export", after_task=0)
    offered = [load_policy(tmp_path / "export", task=task).action_mask.tolist() for task in range(3)]
    # The last task has no trained action, and the agent must still act.
    assert offered == [[True, False, False], [True, False, False], [False, False, True]]
    assert load_policy(results.path, task=1).action_mask.tolist() == [True, True, False]

    every = train(GROWING, tmp_path / "every", overrides={"evaluation.unseen_actions": True}, progress=False)
    assert (every.matrix[:, 1, 1] != results.matrix[:, 1, 1]).any()
    np.testing.assert_equal(every.matrix[:, [0, 2, 3]], results.matrix[:, [0, 2, 3]])


def test_completion_cannot_be_the_measure_where_there_is_none():
    with pytest.raises(CrlError, match=r"evaluation\.measure would have no effect.*only a return"):
        load_config("minigrid-contraction", overrides={"evaluation.measure": "completion"})
