import json
import shutil

import filelock
import jax
import jax.numpy as jnp
import numpy as np
import orbax.checkpoint as ocp
import pandas as pd
import pytest
from tensorboardX.proto.event_pb2 import Event

from aacl_jax import Impala, ImpalaOptions
from crl_jax import Method, continual_metrics
from crl_jax.options import Options
from crl_jax.recipe import Recipe
from crl_lab import METHODS, CrlError, load_config, load_policy, load_results, load_run, train
from crl_lab.report.grouping import compare
from crl_lab.storage.arrays import named_leaves
from crl_lab.storage.checkpoints import Checkpoints
from crl_lab.storage.logs import Logs
from crl_lab.storage.run_directory import RunDirectory
from crl_lab.training.experiment import Experiment
from helpers import distance, files_of, same


@pytest.fixture(params=["finished_toy_run", pytest.param("finished_run", marks=pytest.mark.slow)])
def whole(request):
    """A finished run of the toy learner, or of a real one, whose state must hold all that it depends on."""
    return request.getfixturevalue(request.param)


def resume(folder, **arguments):
    return train(folder / "config.yaml", folder, progress=False, **arguments)


def logged_returns(folder):
    table = pd.read_csv(folder / "evaluations.csv")
    return table[table.metric == "return"].pivot(index=["seed", "step"], columns="eval_task", values="value")


def test_a_run_directory_has_its_files_and_every_evaluation(finished_run):
    table = pd.read_csv(finished_run / "evaluations.csv")
    assert list(table) == ["seed", "step", "train_task", "eval_task", "metric", "value"]
    stages = table.groupby("step").train_task.first().to_dict()
    assert stages == {0: -1, 800: 0, 1600: 0, 2400: 1, 3200: 1, 4000: 2, 4800: 2}
    assert len(table) == 2 * 7 * 3 * 2
    record = json.loads((finished_run / "run.json").read_text())
    assert (record["format_version"], record["versions"]["jax"]) == (5, jax.__version__)
    assert record["device"] == jax.devices()[0].device_kind
    assert "ssl_accuracy" in set(pd.read_csv(finished_run / "training.csv").metric)


def test_the_summary_follows_from_the_evaluations(finished_run):
    summary, returns = json.loads((finished_run / "summary.json").read_text()), logged_returns(finished_run)
    assert returns.std().min() > 0
    assert summary["scale"] == "smoke"
    for seed in (0, 1):
        expected = continual_metrics(returns.loc[seed].loc[[0, 1600, 3200, 4800]], returns.loc[seed].max())
        assert {name: summary["metrics"][name][seed] for name in expected} == pytest.approx(expected)


def test_tensorboard_has_the_mean_over_seeds(finished_run):
    (data,) = [path.read_bytes() for path in (finished_run / "tensorboard").iterdir()]
    points = {}
    while data:  # A record is a length, its checksum, an event and its checksum.
        length = int.from_bytes(data[:8], "little")
        event, data = Event.FromString(data[12 : 12 + length]), data[16 + length :]
        for value in event.summary.value:
            if value.tag == "return/task_1":
                points[event.step] = value.simple_value
    assert points == pytest.approx(logged_returns(finished_run)[1].groupby("step").mean().to_dict(), abs=1e-6)


@pytest.mark.parametrize(("after_task", "step"), [(None, 4800), (0, 1600)])
def test_a_moved_run_restores_what_was_evaluated(run, after_task, step):
    restored = load_run(run, after_task=after_task)
    found = np.transpose([metrics["return"] for metrics in restored.evaluate()])
    np.testing.assert_allclose(found, logged_returns(run).xs(step, level="step"), atol=1e-7)


def test_one_call_restores_a_policy_that_acts(finished_run):
    policy, restored = load_policy(finished_run, seed=1), load_run(finished_run)
    assert same(policy.params, jax.tree.map(lambda x: x[1], restored.state.model.params))
    assert policy.action_mask.sum() == 3
    assert restored.policy(task=0).action_mask.sum() == 7
    task = restored.tasks[2]
    _, timestep = task.env.reset(jax.random.PRNGKey(0), task.params)
    assert policy.act(policy.initial_memory(), timestep)[1] in (0, 1, 2)
    with pytest.raises(CrlError, match="no seed 2"):
        restored.policy(seed=2)


def test_plain_orbax_opens_a_checkpoint(finished_run):
    tree = ocp.PyTreeCheckpointer().restore(finished_run / "checkpoints" / "4800")
    assert same(tree["model"]["params"], load_run(finished_run).state.model.params)


@pytest.mark.slow
def test_a_seed_does_not_depend_on_its_neighbours(finished_run, tmp_path):
    train(finished_run / "config.yaml", tmp_path, seeds=1, first_seed=1, progress=False)
    alone = load_policy(tmp_path).params
    assert distance(alone, load_policy(finished_run, seed=1).params) < 1e-4
    assert distance(alone, load_policy(finished_run, seed=0).params) > 0.1
    np.testing.assert_allclose(
        logged_returns(tmp_path).loc[1], logged_returns(finished_run).loc[1], atol=1e-6
    )


def test_evaluation_has_no_effect_on_training(whole, tmp_path):
    train(whole / "config.yaml", tmp_path, overrides={"evaluation.interval": 500}, progress=False)
    assert same(load_run(tmp_path).state, load_run(whole).state)


def test_interruptions_at_every_kind_of_moment_change_nothing(whole, tmp_path, monkeypatch):
    def interrupt(owner, name, call):
        original, calls = getattr(owner, name), []

        def stand_in(*arguments):
            calls.append(name)
            if len(calls) == call:
                raise KeyboardInterrupt
            return original(*arguments)

        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(owner, name, stand_in)
            train(whole / "config.yaml", tmp_path, checkpoint_seconds=0, progress=False)

    interrupt(Checkpoints, "commit", 1)  # Before the first checkpoint.
    interrupt(Checkpoints, "commit", 2)  # With rows logged after it.
    interrupt(Logs, "evaluation", 3)  # Within a task.
    interrupt(Logs, "training", 2)  # Just after a boundary.
    with pytest.raises(CrlError, match="has not finished"):
        load_results(tmp_path)
    with (tmp_path / "evaluations.csv").open("a") as file:
        file.write("0,2400,1,0,ret")
    (tmp_path / "checkpoints" / "2400.partial").mkdir()
    resume(tmp_path, checkpoint_seconds=0)

    for name in ("evaluations.csv", "training.csv", "summary.json"):
        assert (tmp_path / name).read_bytes() == (whole / name).read_bytes()
    assert {path.name for path in (tmp_path / "checkpoints").iterdir()} == {
        "0",
        "1600",
        "3200",
        "4000",
        "4800",
    }
    assert [start["step"] for start in json.loads((tmp_path / "run.json").read_text())["resumed"]] == [
        0,
        800,
        1600,
    ]


@pytest.mark.parametrize("method", ["aacl", "clear", "tdgr", "cde", "ppo"])
def test_no_state_has_a_weak_type_which_would_compile_training_twice(method):
    experiment = Experiment(load_config("minigrid-contraction", method=method, scale="smoke"))
    assert [name for name, leaf in named_leaves(experiment.state_shapes()).items() if leaf.weak_type] == []


def test_a_finished_run_is_left_as_it_is(toy_run):
    before = files_of(toy_run)
    assert resume(toy_run).seeds == [0, 1]
    assert files_of(toy_run) == before


def edit(path, old, new):
    path.write_text(path.read_text().replace(old, new, 1))


DAMAGE = [
    (lambda run: [path.unlink() for path in run.glob("checkpoints/*/_METADATA")], "/0 is damaged"),
    (
        lambda run: edit(
            run / "checkpoints/4800/manifest.json", '"format_version": 5', '"format_version": 6'
        ),
        "version 6.*Upgrade",
    ),
    (lambda run: shutil.rmtree(run / "checkpoints"), "no checkpoint"),
    (lambda run: (run / "run.json").write_text("{"), "run.json is damaged"),
    (lambda run: edit(run / "run.json", '"format_version": 5', '"format_version": 6'), "version 6.*Upgrade"),
    (
        lambda run: edit(run / "config.yaml", "per_task: 1600", "per_task: 3200"),
        "edited.*\n.*1600 in the run, 3200",
    ),
    (lambda run: edit(run / "config.yaml", "size: 6", "size: 4"), "edited.*\n  env.size: 6 in the run, 4"),
    (lambda run: shutil.rmtree(run / "checkpoints" / "4800"), "has finished, but"),
]


@pytest.mark.parametrize(("damage", "message"), DAMAGE)
def test_a_damaged_run_is_refused_and_untouched(toy_run, damage, message):
    damage(toy_run)
    before = files_of(toy_run)
    for open_run in (resume, load_run):
        with pytest.raises(CrlError, match=message):
            open_run(toy_run)
    assert files_of(toy_run) == before


def test_moving_a_checkpoint_away_resumes_from_the_one_before(toy_run, finished_toy_run):
    shutil.rmtree(toy_run / "checkpoints" / "4800")
    (toy_run / "summary.json").unlink()
    edit(toy_run / "training.csv", "\n0,800,", "\n7,800,")
    before = files_of(toy_run)
    with pytest.raises(CrlError, match=r"training\.csv was changed"):
        resume(toy_run)
    assert files_of(toy_run) == before
    edit(toy_run / "training.csv", "\n7,800,", "\n0,800,")
    resume(toy_run)
    assert (toy_run / "evaluations.csv").read_bytes() == (finished_toy_run / "evaluations.csv").read_bytes()


def test_what_systems_leave_in_folders_blocks_nothing_and_stays(toy_run, finished_toy_run, tmp_path):
    shutil.rmtree(toy_run / "checkpoints" / "4800")
    (toy_run / "summary.json").unlink()
    names = [".DS_Store", "checkpoints/._3200.partial", "checkpoints/best.partial/notes.txt"]
    for path in (toy_run / name for name in [*names, "checkpoints/3200/d/.DS_Store"]):
        path.parent.mkdir(exist_ok=True)
        path.write_text("mine")
    assert resume(toy_run).record["resumed"][-1]["step"] >= 3200
    assert [(toy_run / name).read_text() for name in names] == ["mine"] * 3
    (tmp_path / "new").mkdir()
    for name in (".DS_Store", "Thumbs.db"):
        (tmp_path / "new" / name).touch()
    RunDirectory(tmp_path / "new").refuse_other_contents(load_config(finished_toy_run / "config.yaml"))


def test_another_configuration_is_refused_with_the_keys_that_differ(toy_run):
    before = files_of(toy_run)
    with pytest.raises(
        CrlError, match=r"seeds: 2 in the run, 3 now\n  env\.size: 6 in the run, 8 now\nChoose"
    ):
        resume(toy_run, seeds=3, overrides={"env.size": 8})
    assert files_of(toy_run) == before


def test_a_checkpoint_of_another_shape_is_refused(run):
    (run / "config.yaml").unlink()
    edit(run / "run.json", '"channels": [', '"channels": [4, ')
    with pytest.raises(CrlError, match="does not fit"):
        load_run(run)


def test_seeds_trained_apart_join_in_a_report(finished_toy_run, tmp_path):
    train(finished_toy_run / "config.yaml", tmp_path, first_seed=2, progress=False)
    (comparison,) = compare([finished_toy_run, tmp_path])
    (joined,) = comparison.runs
    assert joined.seeds == [0, 1, 2, 3]
    np.testing.assert_array_equal(joined.returns[2:], load_results(tmp_path).returns)


def test_a_folder_in_use_is_refused(toy_run):
    with filelock.FileLock(toy_run / ".lock"), pytest.raises(CrlError, match="another process"):
        resume(toy_run)


@pytest.mark.slow
def test_a_diverged_seed_is_named_and_spares_the_others(tmp_path, monkeypatch, capsys):
    def spoil(unlucky, model, context):
        factor = jnp.where(unlucky & (context.task.position == 1), jnp.nan, 1.0)
        return unlucky, model._replace(params=jax.tree.map(lambda x: x * factor, model.params))

    method = Method(init=lambda key, params, row: jax.random.bernoulli(key), begin_task=spoil)
    recipe = Recipe(
        "", Options, ImpalaOptions, lambda _, options, tasks: Impala(tasks[0].env.spec, options, method)
    )
    monkeypatch.setitem(METHODS, "fragile", recipe)
    short = {"steps_per_task": 320, "evaluation.episodes": 1}
    train("minigrid-expansion", tmp_path, method="fragile", scale="smoke", seeds=8, overrides=short)

    unlucky = np.flatnonzero(load_run(tmp_path).state.method).tolist()
    assert 0 < len(unlucky) < 8
    summary = json.loads((tmp_path / "summary.json").read_text())
    assert summary["diverged_seeds"] == unlucky
    for values in summary["metrics"].values():
        assert [seed for seed, value in enumerate(values) if value is None] == unlucky
    assert f"seed {unlucky[0]} has diverged" in capsys.readouterr().err
