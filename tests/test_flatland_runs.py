"""CDE on real Flatland, through the driver and the commands."""

import json
import shutil

import jax
import numpy as np
import pandas as pd
import psutil
import pytest
from PIL import Image

from crl_envs import FlatlandOptions, host_session
from crl_envs.host.pool import POOL
from crl_envs.host.simulator import DrivingError
from crl_jax import Task, activate, evaluate
from crl_jax.evaluation import IdlePolicy
from crl_lab import CrlError, load_results, load_run, train
from crl_lab.bench.flatland_loops import TwoLoops
from crl_lab.checkpoints import Checkpoints
from crl_lab.render import railway
from helpers import files_of, same
from railways import SAMPLES


def on(**options):
    return {"env": {"map": options}}


SETTINGS = {
    "env": {"name": "flatland", "backend": "host"},
    "method": "cde",
    "scale": "smoke",
    "seeds": 2,
    "tasks": [
        {"stages": [on(kind="pathfinding", size=3), on(kind="pathfinding", size=4)]},
        {"stages": [on(kind="deadlock", width=8, lanes=2, trains=2, speeds=[1, "1/2"])]},
    ],
    "evaluation": {
        "episodes": 4,
        "tasks": [on(kind="malfunction", trains=3, speeds=[1], malfunction_rate=0)],
    },
    "learner": {"learning_rate": 0.01, "exploration_decay": 0.002},
}
TWO_TRAINS, SIX_TRAINS = SAMPLES / "tests/test_002.mpk", SAMPLES / "railway/example_network_003.pkl"


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    return train(SETTINGS, tmp_path_factory.mktemp("flatland") / "run", progress=False).path


def workers():
    return [child for child in psutil.Process().children() if "crl_envs.host.worker" in child.cmdline()]


def test_a_run_logs_its_decisions_and_its_headline(trained):
    assert workers() == []
    summary, log = json.loads((trained / "summary.json").read_text()), pd.read_csv(trained / "training.csv")
    results = load_results(trained)
    assert summary["metrics"]["completion"] == results.values["completion"][:, -1, 2].tolist()
    assert all(-1 < score < 0 for score in summary["metrics"]["score"])
    assert list(summary["references"]) == ["random", "shortest-path", "deadlock-avoidance"]
    assert results.references["shortest-path"]["completion"][:, [0, 2]].min() == 1
    assert log[log.metric == "decision"].step.tolist() == [800, 800, 1200, 1200]
    # Each seed has its own budget, to within one step of its two environments.
    spent = log[log.metric == "transitions"].groupby(["seed", "train_task"]).value.sum().to_numpy()
    assert np.all(np.isin(spent - [800, 400, 800, 400], range(4)))


def test_a_resumed_run_keeps_the_learner_and_starts_fresh_episodes(trained, tmp_path, monkeypatch):
    settings, save, start = (
        SETTINGS | {"evaluation": SETTINGS["evaluation"] | {"interval": 200}},
        Checkpoints.save,
        POOL.start,
    )
    seeds = []

    def save_and_stop(checkpoints, checkpoint):
        save(checkpoints, checkpoint)
        if checkpoint.step == 1000:
            raise KeyboardInterrupt

    def watched_start(jobs):
        if len(jobs) == 4:  # Those of training: two environments for each seed.
            seeds.extend(tuple(seed) for _, seed in jobs)
        return start(jobs)

    monkeypatch.setattr(POOL, "start", watched_start)
    monkeypatch.setattr(Checkpoints, "save", save_and_stop)
    with pytest.raises(KeyboardInterrupt):
        train(settings, tmp_path, checkpoint_seconds=0, progress=False)
    assert workers() == []
    assert same(*(load_run(path, after_task=0).state.members for path in (tmp_path, trained)))
    before = load_run(tmp_path).state
    results = train(settings, tmp_path, progress=False)
    assert len(seeds) == len(set(seeds)) == 4 * (3 + 1)
    assert results.steps.tolist() == list(range(0, 1201, 200))
    assert before.replay.size.min() >= 200
    after = load_run(tmp_path).state
    assert after.members.model.opt_state.count[:, 0].tolist() == [1200 // 8] * 2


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


def test_eval_repeats_the_runs_figures(crl, trained):
    before, results = files_of(trained), load_results(trained)
    found = json.loads(crl("eval", trained, "--json", "--references")[1])
    as_logged = [float(f"{value:.9g}") for value in found["completion"]]
    assert as_logged == results.metrics()["completion"].tolist()
    assert found["mean_return"] == pytest.approx(results.metrics()["continual_return"])
    for position, task in enumerate(found["tasks"]):
        assert task["score"] == pytest.approx(results.values["score"][:, -1, position])
        assert task["references"]["random"]["score"] == pytest.approx(
            results.references["random"]["score"][:, position]
        )
    assert files_of(trained) == before


def test_eval_plays_files_with_any_number_of_trains(crl, trained):
    arguments = "eval", trained, "--references", "--scenario"
    found = json.loads(crl(*arguments, TWO_TRAINS, SIX_TRAINS, "--json")[1])
    assert [task["trains"] for task in found["tasks"]] == [2, 6]
    assert found["completion"] == np.mean([task["completion"] for task in found["tasks"]], 0).tolist()
    assert found["tasks"][1]["references"]["deadlock-avoidance"]["completion"][0] > 0.5
    output = crl(*arguments, SAMPLES / "tests/test_001.pkl")[1]
    assert "2 of 2 trains have no route" in output
    assert "deadlock avoidance finds no route" in output
    status, _, errors = crl(*arguments, trained / "config.yaml")
    assert (status, "is no Flatland scenario" in errors) == (1, True)


def test_render_draws_the_episode_that_was_evaluated(crl, trained, tmp_path, monkeypatch):
    captions, frame = [], railway.Canvas.frame
    monkeypatch.setattr(
        railway.Canvas, "frame", lambda canvas, text: captions.append(text) or frame(canvas, text)
    )
    expected = load_run(trained).evaluate(1, [1])[0]
    assert crl("render", trained, "--task", 1, "--seed", 1)[:2] == (0, "GIF: run.gif\n")
    assert Image.open(tmp_path / "run.gif").n_frames == expected["length"][1] + 1
    assert captions[-1].endswith(f"Arrived: {2 * expected['completion'][1]:.0f} of 2")
    assert "ends in .gif" in crl("render", trained, "--out", "a.png")[2]
    assert "no task 3" in crl("render", trained, "--task", 3)[2]


def test_the_report_shows_the_references(crl, trained, tmp_path):
    output = crl("report", shutil.copytree(trained, tmp_path / "moved"))[1]
    for text in (
        output,
        (tmp_path / "report/report.html").read_text(),
        (tmp_path / "report/tables.tex").read_text(),
    ):
        assert "deadlock-avoidance (reference)" in text
        assert "Normalised reward" in text


def test_a_map_that_cannot_be_made_stops_the_run_before_it_starts(tmp_path):
    impossible = {"tasks.1.stages.0.env.map": {"kind": "sparse", "width": 6, "height": 6}}
    settings = SETTINGS | {"tasks": [SETTINGS["tasks"][0], {"stages": [{"env": {}}]}]}
    with pytest.raises(CrlError, match="no sparse map of 6×6"):
        train(settings, tmp_path / "run", overrides=impossible, progress=False)
    assert not (tmp_path / "run").exists()


def test_an_episode_does_not_depend_on_padding_or_on_how_many_are_played():
    options = FlatlandOptions.model_validate(on(kind="deadlock", width=8, trains=3, speeds=[1])["env"])
    found = []
    with host_session():
        for agents, episodes in ((3, 5), (7, 35)):
            env, params = options.build_references(agents)["random"]
            (task,) = activate([Task("lanes", env, params, env.spec.action_names, 1)])
            found.append(evaluate(IdlePolicy(), task, jax.random.PRNGKey(0), episodes))
        assert POOL._simulators == {}
    assert same(found[0], jax.tree.map(lambda x: x[:5], found[1]))
    assert len(set(found[1]["score"].tolist())) > 25


def test_the_bridge_gives_what_a_plain_loop_gives():
    with host_session():
        loops = TwoLoops(FlatlandOptions.model_validate(on(kind="deadlock", width=8, trains=3)["env"]), 3)
        actions = loops.draw_actions(200)
        loops.bridge(actions)
    loops.plain(actions)
    assert loops.totals["bridge"] == pytest.approx(loops.totals["plain"], rel=1e-6)
    assert loops.totals["plain"] < -500
