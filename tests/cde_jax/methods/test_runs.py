"""Whole runs of CDE's baselines, away from the compiled Flatland."""

import shutil

import numpy as np
import pytest

from crl_lab import train
from railways import RUN

pytestmark = pytest.mark.slow

BASELINES = ["a2c", "ppo", "dqn-mas", "dqn-cbp", "packnet", "bbf", "cde-bn", "cde-mv"]


def whole_and_resumed(settings, folder):
    """The second trains its last task again, from the checkpoint before it."""
    whole = train(settings, folder / "whole", progress=False)
    run = shutil.copytree(whole.path, folder / "resumed")
    (run / "summary.json").unlink()
    for checkpoint in list((run / "checkpoints").iterdir()):
        if int(checkpoint.name) > whole.boundaries[-2]:
            shutil.rmtree(checkpoint)
    resumed = train(settings, run, progress=False)
    assert [entry["step"] for entry in resumed.record["resumed"]] == [whole.boundaries[-2]]
    assert resumed.healthy.tolist() == [True, True]
    return whole, resumed


@pytest.mark.parametrize("method", BASELINES)
def test_on_a_single_agent_it_resumes_with_the_same_bytes(method, tmp_path):
    settings = {"preset": "cartpole-physics", "method": method, "scale": "smoke", "seeds": 2}
    whole, resumed = whole_and_resumed(settings, tmp_path)
    for log in ("evaluations.csv", "training.csv"):
        assert (resumed.path / log).read_bytes() == (whole.path / log).read_bytes()


@pytest.mark.parametrize("method", BASELINES)
def test_in_flatland_rl_it_resumes_at_a_tasks_end_with_the_same_results(method, tmp_path):
    settings = RUN | {"method": method, "env": {"name": "flatland", "backend": "host"}, "learner": {}}
    whole, resumed = whole_and_resumed(settings, tmp_path)
    np.testing.assert_array_equal(resumed.returns, whole.returns)
