"""Going on from another run."""

import json
import shutil

import jax
import numpy as np
import pandas as pd
import pytest

from crl_lab import CrlError, export_policy, load_plugin, load_results, load_run, sweep, train, write_report
from crl_lab.config import catalogue, plugins
from crl_lab.report.tables import metrics_table
from crl_lab.training.loop import Training
from helpers import distance, files_of, same
from locations import TESTS

TASKS = [{}, {"env": {"prize": 2}, "actions": ["a", "b"]}, {"env": {"prize": -1}}]
LEARNER = {"name": "a2c", "learning_rate": 0.01, "steps_per_update": 20}
QUIZ = {
    "env": "quiz",
    "learner": LEARNER,
    "scale": "smoke",
    "steps_per_task": 200,
    "evaluation": {"interval": 100},
}
THREE, TWO = QUIZ | {"tasks": TASKS}, QUIZ | {"tasks": TASKS[:2]}


@pytest.fixture(scope="module", autouse=True)
def quizzes():
    load_plugin(TESTS / "quizzes.py")
    yield
    del catalogue.ENVIRONMENTS["quiz"], catalogue.ENVIRONMENTS["darts"], plugins._LOADED[TESTS / "quizzes.py"]


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return train(TWO, tmp_path_factory.mktemp("source") / "run", seeds=2, progress=False).path


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    return train(THREE, tmp_path_factory.mktemp("whole") / "run", seeds=2, progress=False)


def state_of(results, **choices):
    return load_run(results.path, **choices).state


def test_a_third_task_gives_what_training_all_three_at_once_does(source, whole, tmp_path, capsys):
    before = files_of(source)
    branch = train(THREE, tmp_path / "branch", from_run=source)
    assert (
        f"Going on from {source} after task 1, with the weights, the optimiser, the history."
        in capsys.readouterr().err
    )
    assert files_of(source) == before
    assert same(state_of(branch), state_of(whole))
    assert same(state_of(branch, after_task=0), state_of(whole, after_task=0))
    assert (branch.path / "training.csv").read_bytes() == (whole.path / "training.csv").read_bytes()
    np.testing.assert_equal(branch.matrix, whole.matrix)
    # The new task could not be evaluated between the source's checkpoints.
    np.testing.assert_equal(branch.returns[..., :2], whole.returns[..., :2])
    assert branch.steps[np.isnan(branch.returns[0, :, 2])].tolist() == [100, 300]
    assert branch.healthy.all()
    assert branch.record["config"]["branch"] == {
        "source": str(source),
        "after_task": 1,
        "last_steps": [200, 400],
    }
    (comparison,) = write_report([branch.path, whole.path], tmp_path / "report")
    assert any("Up to step 400" in note and str(source) in note for note in metrics_table(comparison).notes)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("method", "learner"),
    [
        ("ewc+clear+l2-init+trac", "ppo"),
        ("mask", "impala"),
        ("packnet", "a2c"),
        *((x, "dqn") for x in ("cde", "cde-routed", "hindsight")),
    ],
)
def test_so_it_does_for_methods_that_keep_something_for_each_task(method, learner, tmp_path, capsys):
    choices = {"method": method, "overrides": {"steps_per_task": 400}, "progress": method == "packnet"}
    two, three = (x | {"learner": learner} for x in (TWO, THREE))
    first, whole = train(two, tmp_path / "two", **choices), train(three, tmp_path / "three", **choices)
    branch = train(three, tmp_path / "branch", from_run=first.path, **choices)
    assert same(state_of(branch), state_of(whole))
    assert ("task 1 is trained again" in capsys.readouterr().err) == (method == "packnet")


@pytest.mark.slow
def test_a_kept_replay_goes_on_into_a_longer_sequence_and_a_smaller_one_keeps_the_newest(tmp_path):
    two, three = (x | {"learner": {"name": "dqn", "keep_replay": True}} for x in (TWO, THREE))
    first, whole = (
        train(two, tmp_path / "two", progress=False),
        train(three, tmp_path / "three", progress=False),
    )
    branch = train(three, tmp_path / "branch", from_run=first.path, progress=False)
    assert same(state_of(branch).model, state_of(whole).model)
    small = {"learner.replay_capacity": 50}
    smaller = train(three, tmp_path / "small", from_run=first.path, overrides=small, progress=False)
    kept, source = state_of(smaller, after_task=1).replay, state_of(first).replay
    assert kept.added.tolist() == [50]
    newest = slice(source.added[0] - 50, source.added[0])
    assert same(kept.rows, jax.tree.map(lambda x: x[:, newest], source.rows))


@pytest.mark.slow
def test_another_environment_and_another_cycle_can_follow_if_the_source_kept_room(source, tmp_path):
    wide = {"env": {"answers": ["c", "b", "d"], "height": 50}}
    settings = QUIZ | {"tasks": [{}, wide], "cycles": 2}
    with pytest.raises(
        CrlError, match=r"observation_shape \(3,\), and the source's has \(2,\).*evaluation.tasks"
    ):
        train(settings, tmp_path / "refused", from_run=source, after_task=0)
    first = train(
        QUIZ | {"tasks": [{}], "evaluation": {"interval": 100, "tasks": [wide]}},
        tmp_path / "one",
        progress=False,
    )
    branch = train(settings, tmp_path / "branch", from_run=first.path, progress=False)
    whole = train(settings, tmp_path / "whole", progress=False)
    assert same(state_of(branch), state_of(whole))
    np.testing.assert_equal(branch.returns, whole.returns)


@pytest.mark.slow
def test_a_new_method_is_shown_the_shared_first_task(source, tmp_path, capsys):
    choices = {"method": "ewc", "first_seed": 1, "seeds": 1}
    branch = train(THREE, tmp_path / "branch", from_run=source, after_task=0, **choices)
    said = capsys.readouterr().err
    assert "Changed: method.name from ft to ewc" in said and "Starting anew: the state of ewc" in said
    ours, theirs = state_of(branch), state_of(train(THREE, tmp_path / "whole", progress=False, **choices))
    assert max(jax.tree.leaves(jax.tree.map(np.max, ours.method.importance))) > 0
    assert distance((ours.model, ours.method.importance), (theirs.model, theirs.method.importance)) < 1e-5


@pytest.mark.slow
def test_a_kept_method_keeps_its_state_and_new_ones_get_experience_although_dqn_emptied_its_replay(tmp_path):
    two = TWO | {"learner": "dqn"}
    first = train(two, tmp_path / "first", method="mas", progress=False)
    branch = train(
        two, tmp_path / "branch", method="clear+mas+ewc", from_run=first.path, after_task=0, progress=False
    )
    clear, mas, ewc = state_of(branch, after_task=0).method
    assert same(mas, state_of(first, after_task=0).method)
    assert clear.added[0] > 0 and np.any(clear.rows.observation)
    # Transitions of zeros would give the first layer's kernel no importance.
    assert ewc.importance["torso"]["hidden0"]["kernel"][0, 0].max() > 0


@pytest.mark.slow
def test_other_hyperparameters_take_effect_and_another_batch_size_keeps_the_sources_steps(source, tmp_path):
    changes = {"learner.learning_rate": 1e-9, "learner.steps_per_update": 60}
    branch = train(
        THREE, tmp_path / "branch", from_run=source, method="upgd", overrides=changes, progress=False
    )
    assert branch.boundaries == [0, 200, 400, 640]
    assert branch.record["branch"]["anew"] == ["the optimiser"]
    assert distance(state_of(branch).model.params, load_run(source).state.model.params) < 1e-6


def test_a_branch_that_was_killed_while_it_took_over_begins_again_and_then_needs_no_source(
    source, whole, tmp_path, monkeypatch
):
    own, save = shutil.copytree(source, tmp_path / "source"), Training._save

    def killed_after(step):
        def saving(self):
            save(self)
            self._saver.wait()
            if self._step == step:
                raise KeyboardInterrupt

        return saving

    for step in (200, 400):
        monkeypatch.setattr(Training, "_save", killed_after(step))
        with pytest.raises(KeyboardInterrupt):
            train(THREE, tmp_path / "branch", from_run=own, progress=False)
    shutil.rmtree(own)
    branch = train(tmp_path / "branch/config.yaml", tmp_path / "branch", progress=False)
    assert same(state_of(branch), state_of(whole))
    np.testing.assert_equal(branch.matrix, whole.matrix)


@pytest.mark.slow
def test_a_sweep_branches_each_seed_from_its_own(source, whole, tmp_path):
    (tmp_path / "three.yaml").write_text(json.dumps(THREE))
    settings = {"presets": str(tmp_path / "three.yaml"), "seeds": 2, "from": str(source), "after_task": 0}
    sweep(settings | {"grid": {"learner.learning_rate": [0.01, 0.1]}}, out=tmp_path / "out", progress=False)
    point = tmp_path / "out/three/ft-on-a2c/learning_rate=0.01"
    seeds = [load_results(point / f"seed-{seed}") for seed in (0, 1)]
    np.testing.assert_allclose(np.concatenate([run.matrix for run in seeds]), whole.matrix)
    # A point's folder of seeds can be a source in turn.
    again = train(THREE, tmp_path / "again", from_run=point, after_task=1, progress=False)
    assert distance(state_of(again).model, state_of(whole).model) < 1e-5


@pytest.mark.parametrize(
    ("choices", "message"),
    [
        ({"overrides": {"tasks.1.env.prize": 3}}, "task 1 has env.prize 2.0 there and 3.0 here"),
        ({"overrides": {"steps_per_task": 300}}, r"task 0 has steps \[200\] there and \[300\] here"),
        ({"overrides": {"tasks": TASKS[:2]}}, "no task after task 1"),
        (
            {"overrides": {"learner.hidden_sizes": [8]}},
            r"another network.*hidden_sizes=\[16\] \(here \[8\]\)",
        ),
        ({"overrides": {"learner.activation": "relu"}}, r"another network.*activation=tanh \(here relu\)"),
        ({"overrides": {"evaluation.episodes": 9}}, "evaluation.episodes is 4 there and 9 here"),
        (
            {"learner": "ppo", "overrides": {"learner.minibatches": 2}},
            "learner.name is a2c there and ppo here",
        ),
        ({"method": "packnet"}, "packnet changes how every task is trained"),
        ({"method": "mask"}, "another network"),
        ({"seeds": 3}, "has no seed 2"),
        ({"after_task": 2}, "has no task 2"),
    ],
)
def test_a_mismatch_is_refused_with_the_reason_before_anything_is_written(source, tmp_path, choices, message):
    with pytest.raises(CrlError, match=message):
        train(THREE, tmp_path / "branch", from_run=source, **choices)
    assert not any(tmp_path.iterdir())


def test_a_source_is_never_written_to_and_must_be_whole(source, tmp_path):
    with pytest.raises(CrlError, match="never changes its source"):
        train(THREE, source / "branch", from_run=source)
    export_policy(source, tmp_path / "export")
    with pytest.raises(CrlError, match=r"is an export.*start_from"):
        train(THREE, tmp_path / "a", from_run=tmp_path / "export")
    own = shutil.copytree(source, tmp_path / "source")
    log = pd.read_csv(own / "evaluations.csv")
    log.assign(value=log.value + 1).to_csv(own / "evaluations.csv", index=False)
    with pytest.raises(CrlError, match="was changed or removed"):
        train(THREE, tmp_path / "b", from_run=own)
    shutil.rmtree(own / "checkpoints/400")
    with pytest.raises(CrlError, match="no checkpoint from the end of task 1"):
        train(THREE, tmp_path / "c", from_run=own, after_task=1)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["export", "source"]
