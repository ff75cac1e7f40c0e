"""The one-file extensions in examples/, as users run them."""

import json
import shutil

import numpy as np
import pytest

from agents import FIRST, OPTIONS, Agents, build
from crl_lab import CrlError, load_plugin, load_run, train
from locations import ROOT

EXAMPLES = ROOT / "examples"
pytestmark = pytest.mark.slow


def test_pqn_solves_cartpole(tmp_path, no_plugins_left, optimised):
    load_plugin(EXAMPLES / "pqn.py")
    settings = {
        "env": {"name": "gymnax", "id": "CartPole-v1"},
        "tasks": [{}],
        "evaluation": {"sampled": False},
    }
    assert train(settings, tmp_path / "run", learner="pqn", progress=False).returns[0, -1, 0] >= 475


@pytest.mark.parametrize("learner", ["ppo", "dqn"])
def test_the_method_that_knows_no_learner_keeps_the_old_outputs(learner, no_plugins_left):
    load_plugin(EXAMPLES / "lwf.py")
    agents = Agents(build("lwf", learner, learner_options=OPTIONS[learner]), {"distillation_cost": [0, 100]})
    off, on = agents.margin(agents.through_both()[1], FIRST)
    assert off < 0.4 < 0.7 < on


def test_all_three_work_together_and_the_run_records_their_code(crl, tmp_path, no_plugins_left):
    files = [shutil.copy(EXAMPLES / name, tmp_path) for name in ("pqn.py", "lwf.py", "own_torso.py")]
    plugins = [word for file in files for word in ("--plugin", file)]
    command = (
        "train minigrid-complete --scale smoke --learner pqn --method lwf+cbp --set learner.network=conv-norm"
    )
    status, printed, _ = crl(*command.split(), *plugins)
    assert status == 0
    assert all(words in printed for words in ("lwf+cbp", "learner=pqn", "network=conv-norm"))
    run = load_run("runs/minigrid-complete-lwf-cbp-on-pqn-smoke")
    assert np.shape(run.policy().params["torso"]["Conv_0"]["kernel"])[:2] == (3, 3)
    (record,) = (tmp_path / "runs").glob("*/run.json")
    assert set(json.loads(record.read_text())["dependencies"]["method"]["code"]) == {
        "pqn.py",
        "lwf.py",
        "own_torso.py",
    }
    no_plugins_left()
    with pytest.raises(CrlError, match="--plugin"):
        load_run("runs/minigrid-complete-lwf-cbp-on-pqn-smoke")
