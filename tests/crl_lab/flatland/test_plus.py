"""The shipped `flatland-plus` agent: compiled, on the host back end, and in flatland-rl's own runner."""

import numpy as np
import pytest
from flatland.env_generation.env_generator import env_generator
from flatland.envs.observations import FullEnvObservation
from flatland.envs.persistence import RailEnvPersister
from flatland.trajectories.policy_runner import PolicyRunner

import crl_lab
from crl_envs.flatland.host.rail_env import make_rail_env
from crl_lab.rail_policy import RailPolicy
from helpers import same
from locations import ROOT
from railways import draw

AGENT = ROOT / "checkpoints" / "flatland-plus"
CALM_CORRIDOR = {"kind": "corridor", "malfunction_rate": 0}


@pytest.mark.slow
@pytest.mark.usefixtures("optimised")
def test_both_back_ends_and_flatlands_runner_play_the_same_episode(tmp_path):
    policy, runs = RailPolicy(AGENT), [crl_lab.load_run(AGENT, backend=name) for name in ("native", "host")]
    for seed in range(2):
        env = make_rail_env(draw(CALM_CORRIDOR, seed), np.random.default_rng(0), FullEnvObservation())
        RailEnvPersister.save(env, str(file := tmp_path / f"{seed}.pkl"))
        native, host = (run.play(run.scenario(file).task, 1) for run in runs)
        assert same(native, host)
        PolicyRunner.create_from_policy(policy, tmp_path / str(seed), env, snapshot_interval=0, no_save=True)
        arrivals = sum(train.arrival_time is not None for train in env.agents)
        assert (arrivals, env._elapsed_steps) == (round(7 * native["completion"][0]), native["length"][0])
        assert arrivals > 4
    env, *_ = env_generator(
        seed=3, n_cities=3, x_dim=35, y_dim=35, line_length=3, obs_builder_object=FullEnvObservation()
    )
    assert all(len(train.waypoints) == 3 for train in env.agents)
    RailEnvPersister.save(env, str(file := tmp_path / "stops.pkl"))
    assert runs[1].play(runs[1].scenario(file).task, 1)["completion"] > 0.5
    PolicyRunner.create_from_policy(policy, tmp_path / "stops", env, snapshot_interval=0, no_save=True)
    assert sum(train.arrival_time is not None for train in env.agents) > 4
    with pytest.raises(crl_lab.CrlError, match="FullEnvObservation"):
        policy.act_many([0], [np.zeros(3)])
