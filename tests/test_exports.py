"""Policy-only exports."""

import json
import shutil

import pytest

import crl_lab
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
