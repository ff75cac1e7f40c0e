"""Using a `flatland-plus` agent: exported, on the host back end, and in flatland-rl's own runner."""

import json
import shutil

import numpy as np
import pytest
from flatland.envs.observations import FullEnvObservation
from flatland.envs.persistence import RailEnvPersister
from flatland.trajectories.policy_runner import PolicyRunner
from PIL import Image

import crl_lab
from crl_envs.flatland.rail_env import make_rail_env
from crl_lab.rail_policy import RailPolicy
from helpers import same
from railways import draw, on

LANES = {"kind": "deadlock", "width": 12, "lanes": 2, "trains": 4, "speeds": [1, 0.5], "malfunction_rate": 0}
RUN = {
    "preset": "flatland-plus",
    "scale": "smoke",
    "seeds": 2,
    "tasks": [on(**LANES)],
    "steps_per_task": 6000,
    "evaluation": {"episodes": 8, "interval": 6000, "tasks": []},
    "learner": {"learning_rate": 0.003, "exploration_decay": 0.001, "target_rate": 0.05},
}


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("plus")
    crl_lab.train(RUN, folder / "run", progress=False)
    crl_lab.export_policy(folder / "run", folder / "export", seed=1)
    return folder


def test_an_export_plays_as_its_seed_does(trained, crl):
    run, export = (json.loads(crl("eval", trained / name, "--json")[1]) for name in ("run", "export"))
    assert export["seeds"] == [1] and export["finished"]
    assert export["score"] == pytest.approx(run["score"][1:], abs=1e-6) != run["score"][:1]
    assert same(crl_lab.load_policy(trained / "export"), crl_lab.load_policy(trained / "run", seed=1))
    assert sorted(path.name for path in (trained / "export").iterdir()) == [
        "config.yaml",
        "policy",
        "run.json",
    ]


def test_misusing_an_export_is_explained(trained, crl, tmp_path):
    export = shutil.copytree(trained / "export", tmp_path / "export")
    assert "cannot be resumed" in crl("train", export / "config.yaml", "--out", export)[2]
    assert "Leave out --after-task" in crl("eval", export, "--after-task", 0)[2]
    assert "is not empty" in crl("export", trained / "run", "--out", export)[2]
    assert "is an export" in crl("report", export)[2]
    max(export.glob("policy/**/d/*"), key=lambda path: path.stat().st_size).write_bytes(b"")
    assert "is damaged" in crl("eval", export)[2]


def test_both_back_ends_and_flatlands_runner_play_the_same_episode(trained, crl, tmp_path):
    policy, completions = RailPolicy(trained / "export"), set()
    runs = [crl_lab.load_run(trained / "export", backend=backend) for backend in ("native", "host")]
    for seed in range(3):
        env = make_rail_env(draw(LANES, seed), np.random.default_rng(0), FullEnvObservation())
        RailEnvPersister.save(env, str(file := tmp_path / f"{seed}.pkl"))
        native, host = (run.play(run.scenario(file).task, 1) for run in runs)
        assert same(native, host)
        PolicyRunner.create_from_policy(policy, tmp_path / str(seed), env, snapshot_interval=0, no_save=True)
        arrivals = [agent.arrival_time for agent in env.agents if agent.arrival_time]
        assert (len(arrivals) / 4, env._elapsed_steps) == (native["completion"], native["length"])
        completions.add(len(arrivals))
    assert max(completions) > 1
    with pytest.raises(crl_lab.CrlError, match="FullEnvObservation"):
        policy.act_many([0], [np.zeros(3)])


def test_it_trains_and_renders_on_the_host_back_end(crl, tmp_path):
    settings = {"env.backend": "host", "steps_per_task": 400, "evaluation.episodes": 2}
    crl_lab.train(RUN, tmp_path / "run", seeds=1, overrides=settings, progress=False)
    assert "episode_completion" in (tmp_path / "run" / "training.csv").read_text()
    assert crl("render", "run")[0] == 0
    assert Image.open(tmp_path / "run.gif").n_frames > 5
