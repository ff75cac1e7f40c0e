import json
from importlib import metadata
from pathlib import Path

import pytest
from PIL import Image

import crl_lab
from crl_lab import METHODS, load_config
from crl_lab.config.presets import PRESETS
from helpers import files_of

TRAIN = "train minigrid-expansion"


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("train minigrid-contration", "Did you mean 'minigrid-contraction'?"),
        ("train missing.yaml", "cannot read missing.yaml"),
        (f"{TRAIN} --method acl", "Did you mean 'aacl'?"),
        (f"{TRAIN} --scale papr", "Did you mean 'paper'?"),
        (f"{TRAIN} --seeds 0", "seeds is '0': should be greater than or equal to 1"),
        (f"{TRAIN} --first-seed -1", "first_seed is '-1'"),
        (f"{TRAIN} --checkpoint-seconds -1", "should be 0 or more"),
        (f"{TRAIN} --set learner.learning_rat=1", "Did you mean 'learner.learning_rate'?"),
        (f"{TRAIN} --set learning_rate=1", "Did you mean 'learner.learning_rate'?"),
        (f"{TRAIN} --set lerner.discount=1", "Did you mean 'learner'?"),
        (f"{TRAIN} --set evaluation.episods=1", "Did you mean 'evaluation.episodes'?"),
        (f"{TRAIN} --method ft --set method.ewc_lambda=1", "This method has no options"),
        (
            f"{TRAIN} --set learner.discount=1.5",
            "learner.discount is '1.5': should be less than or equal to 1",
        ),
        (f"{TRAIN} --set learner.learning_rate=nan", "finite"),
        (f"{TRAIN} --set steps_per_task=2.5", "whole number"),
        (f"{TRAIN} --set env.size=3", "env.size is '3'"),
        (f"{TRAIN} --set env.size", "not KEY=VALUE"),
        (f"{TRAIN} --set tasks.1.actions=[]", "tasks.1.actions: the action set is empty"),
        (f"{TRAIN} --set tasks.1.actions=[forwrd]", "Did you mean 'forward'?"),
        (f"{TRAIN} --set tasks.1.actions=[left,left]", "listed twice"),
        (f"{TRAIN} --set tasks.3.steps=5", "entries 0 to 2"),
        (f"{TRAIN} --set tasks.1.env=for-rooms", "Did you mean 'four-rooms'?"),
        (f"{TRAIN} --set cycles=400", "400 cycles of 3 tasks are more than 1000"),
        (f"{TRAIN} --set wrappers.shfit=1", "Did you mean 'wrappers.shift'?"),
        (f"{TRAIN} --set wrappers.draw=1", "nothing is shifted or permuted"),
        (f"{TRAIN} --set only_task=3", "should be from 0 to 2"),
        (f"{TRAIN} --after-task 0", "Name that run with --from"),
        (f"{TRAIN} --from nowhere", "nowhere is not a folder"),
        ("report . --width wide", "should be column, page, screen"),
        (f"{TRAIN} --set tasks=[]", "tasks is empty"),
        (f"{TRAIN} --set learner.batch_size=65536 learner.unroll_length=1024 --seeds 4096", "of memory"),
        ("eval nowhere", "nowhere is not a folder"),
        (f"{TRAIN} --out s3://bucket/run", "s3://bucket/run is a URL"),
        (f"{TRAIN} --scale smoke --set start_from=gs://bucket/agent", "gs://bucket/agent is a URL"),
        (f"{TRAIN} --plugin s3://bucket/mine.py", "is a URL"),
        ("train s3://bucket/run.yaml", "is a URL"),
        ("sweep sweep.yaml --out gs://bucket/runs", "gs://bucket/runs is a URL"),
        ("export run --out s3://bucket/agent", "is a URL"),
        ("report run --out s3://bucket/report", "is a URL"),
        ("render run --out s3://bucket/a.gif", "is a URL"),
        ("eval s3://bucket/run", "is a URL"),
        ("report .", "has no run.json"),
        ("bench minigird", "Did you mean 'minigrid'?"),
        ("bench minigrid --seconds 0", "should be above 0"),
    ],
)
def test_bad_input_gets_one_short_line_and_writes_nothing(crl, tmp_path, command, message):
    status, output, errors = crl(*command.split())
    assert (status, output) == (1, "")
    assert message in errors
    assert errors.count("\n") == 1
    assert len(errors) < 400
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("out", "message"),
    [
        ("notes.txt", "cannot write"),
        ("notes.txt/run", "cannot write"),
        (".", "other files"),
    ],
)
def test_an_unusable_folder_is_refused(crl, tmp_path, out, message):
    (tmp_path / "notes.txt").write_text("mine")
    status, _, errors = crl(*TRAIN.split(), "--out", out)
    assert status == 1
    assert message in errors
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("notes.txt", "mine")]


def test_a_url_is_refused_in_python_too(finished_run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    url = Path("s3://bucket/a.gif")
    for call in (
        lambda: crl_lab.train("minigrid-expansion", url),
        lambda: crl_lab.sweep({"presets": "minigrid-expansion"}, url),
        lambda: crl_lab.export_policy(finished_run, url),
        lambda: crl_lab.write_report(finished_run, url),
        lambda: crl_lab.write_report([finished_run, url]),
        lambda: crl_lab.render_gif(finished_run, url),
        lambda: crl_lab.load_results(url),
        lambda: crl_lab.Study("study", "", "smoke", 1, url),
    ):
        with pytest.raises(crl_lab.CrlError, match=r"s3://bucket/a\.gif is a URL"):
            call()
    assert not list(tmp_path.iterdir())


def test_the_version_is_the_installed_packages(crl):
    assert crl("--version") == (0, f"crl-jax {metadata.version('crl-jax')}\n", "")


def test_list_explains_every_name(crl):
    lines = {line.split()[0]: line.split()[1:] for line in crl("list")[1].splitlines() if line}
    assert all(lines[name] for name in [*PRESETS, *METHODS, "minigrid", "paper"])


def test_train_takes_its_flags_and_prints_the_metrics(crl, tmp_path):
    flags = "--method FT --scale smoke --first-seed 5"
    flags += " --set env.size=5 steps_per_task=1e3 --set learner.channels=[]"
    status, output, errors = crl(*TRAIN.split(), *flags.split())
    folder = tmp_path / "runs" / "minigrid-expansion-ft-smoke"
    overrides = {"env.size": 5, "steps_per_task": 1000, "learner.channels": []}
    assert status == 0
    assert load_config(folder / "config.yaml") == load_config(
        "minigrid-expansion", method="ft", scale="smoke", first_seed=5, overrides=overrides
    )
    assert "Training in runs/minigrid-expansion-ft-smoke, on the CPU." in errors
    (value,) = json.loads((folder / "summary.json").read_text())["metrics"]["continual_return"]
    for text in ("smoke scale", "env.size=5", f" {value:.3f} "):
        assert text in output


def test_eval_repeats_the_last_evaluation_and_writes_nothing(crl, run):
    before = files_of(run)
    expected = json.loads((run / "summary.json").read_text())["metrics"]["continual_return"]
    found = json.loads(crl("eval", run, "--json")[1])
    assert found["mean_return"] == pytest.approx(expected, abs=1e-7)
    assert (found["scale"], found["step"], found["episodes"]) == ("smoke", 4800, 8)
    output = crl("eval", run, "--after-task", "0", "--episodes", "3")[1]
    assert "at step 1,600 (before the end of training)" in output
    assert "3 greedy episodes" in output
    assert "episodes is 0" in crl("eval", run, "--episodes", "0")[2]
    assert "no task 3" in crl("eval", run, "--after-task", "3")[2]
    assert files_of(run) == before


def test_render_draws_a_room_and_flatlands_flags_are_refused_there(crl, run, tmp_path):
    assert crl("render", run, "--out", "new/room.gif")[0] == 0
    length = json.loads(crl("eval", run, "--task", 2, "--episodes", 1, "--json")[1])["tasks"][0]["length"]
    assert Image.open(tmp_path / "new/room.gif").n_frames == length[0] + 1
    assert "for runs on Flatland" in crl("eval", run, "--scenario", "a.pkl")[2]
    assert "no reference policies" in crl("eval", run, "--references")[2]
