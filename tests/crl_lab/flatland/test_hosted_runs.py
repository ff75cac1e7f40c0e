"""What differs when CDE trains on flatland-rl itself."""

import shutil

import jax
import numpy as np
import psutil
import pytest

from crl_envs import FlatlandOptions, host_session
from crl_envs.host.pool import POOL
from crl_envs.host.simulator import DrivingError
from crl_jax import Task, activate, evaluate
from crl_jax.evaluation import RandomPolicy
from crl_lab import load_results, load_run, train
from crl_lab.bench.flatland.host_loops import TwoLoops
from crl_lab.storage.checkpoints import Checkpoints
from helpers import same
from railways import RUN, on

SETTINGS = RUN | {"env": {"name": "flatland", "backend": "host"}}


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    return train(SETTINGS, tmp_path_factory.mktemp("flatland") / "run", progress=False).path


def workers():
    return [child for child in psutil.Process().children() if "crl_envs.host.worker" in child.cmdline()]


@pytest.mark.slow
@pytest.mark.usefixtures("optimised")
def test_a_run_leaves_no_workers_and_plays_the_references(trained):
    assert workers() == []
    assert "is hosted" in load_results(trained).record["backend_note"]
    assert load_results(trained).references["shortest-path"]["completion"][:, [0, 2]].min() == 1


@pytest.mark.slow
@pytest.mark.usefixtures("optimised")
def test_a_resumed_run_keeps_the_learner_and_starts_fresh_episodes(trained, tmp_path, monkeypatch):
    settings, save, start = (
        SETTINGS | {"evaluation": SETTINGS["evaluation"] | {"interval": 200}, "method.ranking_episodes": 3},
        Checkpoints.commit,
        POOL.start,
    )
    seeds = []

    def save_and_stop(checkpoints, step):
        save(checkpoints, step)
        if step == 1000:
            raise KeyboardInterrupt

    def watched_start(jobs):
        if len(jobs) == 4:  # Those of training: two environments for each seed.
            seeds.extend(tuple(seed) for _, seed in jobs)
        return start(jobs)

    monkeypatch.setattr(POOL, "start", watched_start)
    monkeypatch.setattr(Checkpoints, "commit", save_and_stop)
    with pytest.raises(KeyboardInterrupt):
        train(settings, tmp_path, checkpoint_seconds=0, progress=False)
    assert workers() == []
    assert same(*(load_run(path, after_task=0).state.model for path in (tmp_path, trained)))
    before = load_run(tmp_path).state
    results = train(settings, tmp_path, progress=False)
    assert len(seeds) == len(set(seeds)) == 4 * (3 + 1)
    assert results.steps.tolist() == list(range(0, 1201, 200))
    assert before.replay.size.min() >= 200
    after = load_run(tmp_path).state
    assert after.model.opt_state.count[:, 0].tolist() == [1200 // 8] * 2


@pytest.mark.slow
@pytest.mark.usefixtures("optimised")
def test_a_reference_that_cannot_drive_does_not_stop_a_run_from_finishing(
    crl, trained, tmp_path, monkeypatch
):
    run, start = shutil.copytree(trained, tmp_path / "run"), POOL.start

    def failing_start(jobs):
        if jobs[0][0].reference == "deadlock-avoidance" and jobs[0][0].source.train_count == 3:
            raise DrivingError("it finds no route")
        return start(jobs)

    for name in ("summary.json", "references.csv"):
        (run / name).unlink()
    monkeypatch.setattr(POOL, "start", failing_start)
    status, _, errors = crl("train", run / "config.yaml", "--out", run)
    assert status == 0
    assert "deadlock-avoidance has no figures on" in errors
    expected = load_results(trained).references
    expected["deadlock-avoidance"] = {
        name: np.where([True, True, False], values, np.nan)
        for name, values in expected["deadlock-avoidance"].items()
    }
    np.testing.assert_equal(load_results(run).references, expected)
    assert crl("report", run)[0] == 0


def test_an_episode_does_not_depend_on_padding_or_on_how_many_are_played():
    options = FlatlandOptions.model_validate(
        on(kind="deadlock", width=8, trains=3, speeds=[1])["env"] | {"backend": "host"}
    )
    found = []
    with host_session():
        for agents, episodes in ((3, 5), (7, 35)):
            env, params = options.references(*options.build(agents))["random"]
            (task,) = activate([Task("lanes", env, params, env.spec.action_names, 1)])
            found.append(
                evaluate(RandomPolicy(task.action_mask), task, jax.random.PRNGKey(0), episodes, greedy=False)
            )
        assert POOL._simulators == {}
    assert same(found[0], jax.tree.map(lambda x: x[:5], found[1]))
    assert len(set(found[1]["score"].tolist())) > 25


def test_the_bridge_gives_what_a_plain_loop_gives():
    with host_session():
        loops = TwoLoops(FlatlandOptions(backend="host", **on(kind="deadlock", width=8, trains=3)["env"]), 3)
        actions = loops.draw_actions(200)
        loops.bridge(actions)
    loops.plain(actions)
    assert loops.totals["bridge"] == pytest.approx(loops.totals["plain"], rel=1e-6)
    assert loops.totals["plain"] < -500
