"""Policy-only exports."""

import json
import shutil

import numpy as np
import pytest

import crl_lab
from crl_lab.storage.arrays import load_arrays, named_leaves
from helpers import same


@pytest.fixture(scope="module")
def export(finished_run, tmp_path_factory):
    crl_lab.export_policy(finished_run, out := tmp_path_factory.mktemp("exports") / "export", seed=1)
    return out


def test_an_export_plays_as_its_seed_does_on_every_task(finished_run, export, crl):
    whole, one = (json.loads(crl("eval", path, "--json")[1]) for path in (finished_run, export))
    assert one["seeds"] == [1] and one["finished"]
    assert one["mean_return"] == pytest.approx(whole["mean_return"][1:], abs=1e-6)
    policies = crl_lab.load_run(export), crl_lab.load_run(finished_run)
    for task in range(3):
        assert same(*(run.policy(1, task) for run in policies))
    assert not same(policies[0].policy(), policies[1].policy(0))
    assert sorted(path.name for path in export.iterdir()) == ["config.yaml", "policy", "run.json"]
    assert not any(bytes(export.parent) in path.read_bytes() for path in export.rglob("*") if path.is_file())


def test_misusing_an_export_is_explained(finished_run, export, crl, tmp_path):
    export = shutil.copytree(export, tmp_path / "export")
    assert "cannot be resumed" in crl("train", export / "config.yaml", "--out", export)[2]
    assert "Leave out --after-task" in crl("eval", export, "--after-task", 0)[2]
    assert "is not empty" in crl("export", finished_run, "--out", export)[2]
    assert "is an export" in crl("report", export)[2]
    max(export.glob("policy/**/d/*"), key=lambda path: path.stat().st_size).write_bytes(b"")
    assert "is damaged" in crl("eval", export)[2]


def test_an_export_leaves_the_users_own_files_alone(finished_run, tmp_path):
    own = [tmp_path / "agent.partial" / "notes.txt", tmp_path / "agent" / ".DS_Store"]
    for path in own:
        path.parent.mkdir()
        path.write_text("mine")
    crl_lab.export_policy(finished_run, tmp_path / "agent")
    assert [path.read_text() for path in own] == ["mine", "mine"]
    (tmp_path / "agent" / "policy" / "._manifest.json").write_text("macOS")
    assert crl_lab.load_run(tmp_path / "agent").finished


@pytest.mark.slow
def test_an_export_that_changed_before_any_training_was_saved_is_refused(export, finished_run, tmp_path):
    start, run = shutil.copytree(export, tmp_path / "start"), tmp_path / "run"

    def train(**options):
        settings = {"start_from": str(start)}
        return crl_lab.train(finished_run / "config.yaml", run, overrides=settings, progress=False, **options)

    def stop_at(step):
        (run / "summary.json").unlink()
        for folder in run.glob("checkpoints/*"):
            if int(folder.name) > step:
                shutil.rmtree(folder)

    first = train().record["start_digest"]
    shutil.rmtree(start)
    crl_lab.export_policy(finished_run, start, seed=0)
    stop_at(1600)
    assert train().record["start_digest"] == first
    stop_at(0)
    with pytest.raises(crl_lab.CrlError, match="change in the export in start_from"):
        train()
    assert train(allow_changes=True).record["start_digest"] != first
    saved = load_arrays(run / "checkpoints" / "0")
    for name, weights in named_leaves(crl_lab.load_policy(start).params).items():
        np.testing.assert_array_equal(saved[f"model/params/{name}"][0], weights)


def test_a_run_can_start_from_an_export(export, finished_run, tmp_path):
    settings = {"start_from": str(export), "seeds": 2}
    results = crl_lab.train(
        finished_run / "config.yaml", tmp_path / "run", overrides=settings, progress=False
    )
    first = load_arrays(tmp_path / "run" / "checkpoints" / "0")
    for name, weights in named_leaves(crl_lab.load_policy(export).params).items():
        np.testing.assert_array_equal(first[f"model/params/{name}"], [weights, weights])
    # Seed 1 meets the episodes of the run that it came from. The last task's actions are all known to it.
    assert results.returns[1, 0, 2] == crl_lab.load_results(finished_run).returns[1, -1, 2]
    assert results.record["changes"]["start_from"] == str(export)


@pytest.mark.parametrize(
    ("assignment", "message"),
    [
        ("learner.hidden_size=8", "It has learner.hidden_size=16 (here 8)"),
        ("learner.observation_divisor=10", "learner.observation_divisor=1"),
        ("method=ft", "method.name=aacl (here ft)"),
        ("method=mask", "mask cannot begin with trained weights"),
        ("start_from=nowhere", "is not an export"),
    ],
)
def test_an_export_that_does_not_fit_is_refused_at_once(export, crl, tmp_path, assignment, message):
    arguments = "train", "minigrid-expansion", "--scale=smoke", "--set", f"start_from={export}", assignment
    assert message in crl(*arguments)[2]
    assert not (tmp_path / "runs").exists()
