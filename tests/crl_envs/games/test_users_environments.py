"""Environments that users name by an id, or write themselves."""

import json
from pathlib import Path

import envpool
import gymnasium
import gymnax
import jax
import numpy as np
import pandas as pd
import pytest
from gymnasium import spaces
from minigrid.wrappers import ImgObsWrapper

import crl_lab
from crl_envs import EnvpoolOptions, GymnasiumOptions, GymnaxOptions, host_session
from crl_envs.games.spaces import action_names
from crl_envs.host.bridge import seed_of
from crl_lab import CrlError, load_config
from locations import ROOT

KEY = jax.random.PRNGKey(0)
EXAMPLES = ROOT / "examples"
pytestmark = pytest.mark.filterwarnings("ignore:.*precision lowered")


def config_for(env, tasks=({},), **choices):
    return load_config({"env": env, "method": "ft", "tasks": list(tasks)}, **choices)


def played(env, params, actions):
    step, (state, timestep) = jax.jit(env.step), jax.jit(env.reset)(KEY, params)
    yield timestep
    for time, action in enumerate(actions):
        state, timestep = step(jax.random.PRNGKey(time), state, action, params)
        yield timestep


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("MiniGrid-DoorKey-5x5-v0", {"max_steps": 30}),
        ("FrozenLake-v1", {"is_slippery": False}),
        ("Blackjack-v1", {}),
    ],
)
def test_gymnasium_plays_as_it_does_alone(name, arguments):
    real = gymnasium.make(name, **arguments)
    real = ImgObsWrapper(real) if "MiniGrid" in name else gymnasium.wrappers.FlattenObservation(real)
    actions, endings = np.random.default_rng(0).integers(real.action_space.n, size=70).tolist(), 0
    with host_session():
        ours = played(*GymnasiumOptions(id=name.lower(), arguments=arguments).build(), actions)
        np.testing.assert_array_equal(next(ours).observation, real.reset(seed=2 * int(seed_of(KEY)[0]))[0])
        for action, timestep in zip(actions, ours, strict=True):
            reached, *status, _ = real.step(action)
            assert [timestep.reward, timestep.terminated, timestep.truncated] == pytest.approx(status)
            np.testing.assert_array_equal(timestep.final_observation, reached)
            np.testing.assert_array_equal(
                timestep.observation, real.reset()[0] if any(status[1:]) else reached
            )
            endings += any(status[1:])
    assert endings > 1


@pytest.mark.parametrize(
    ("name", "arguments"), [("Breakout-MinAtar", {}), ("CartPole-v1", {"max_steps_in_episode": 9})]
)
def test_gymnax_plays_as_it_does_alone(name, arguments):
    real, params = gymnax.make(name)
    params = params.replace(**arguments)
    actions, endings = np.random.default_rng(0).integers(real.num_actions, size=40).tolist(), 0
    ours = played(*GymnaxOptions(id=name, arguments=arguments).build(), actions)
    observation, state = real.reset(KEY, params)
    np.testing.assert_array_equal(next(ours).observation, observation)
    for time, timestep in enumerate(ours):
        observation, state, *status, info = real.step(jax.random.PRNGKey(time), state, actions[time], params)
        assert [timestep.reward, timestep.terminated, timestep.truncated] == status
        np.testing.assert_allclose(timestep.observation, observation, atol=1e-6)
        np.testing.assert_allclose(timestep.final_observation, info["final_observation"], atol=1e-6)
        endings += any(status[1:])
    assert endings > 1


@pytest.mark.parametrize(
    ("name", "shape"), [("Pong-v5", (84, 84, 4)), ("CoinrunEasy-v0", (64, 64, 3)), ("CartPole-v1", (4,))]
)
def test_any_envpool_game_works_by_its_id(name, shape):
    real, actions = envpool.make_gymnasium(name, seed=[int(seed_of(KEY)[0]) // 2 * 2]), [0, 1, 1, 0, 1]
    real.reset()
    with host_session():
        *_, ours = played(*EnvpoolOptions(id=name).build(), actions)
    *_, (theirs,) = (real.step(np.array([action]))[0] for action in actions)
    assert ours.observation.shape == shape
    np.testing.assert_array_equal(ours.observation, np.moveaxis(theirs, 0, -1))


@pytest.mark.parametrize(
    ("env", "kind"),
    [
        ({"name": "gymnax", "id": "Acrobot-v1"}, "mlp"),
        ({"name": "gymnax", "id": "Asterix-MinAtar"}, "grid"),
        ({"name": "gymnasium", "id": "BabyAI-GoToLocal-v0"}, "grid"),
        ({"name": "gymnasium", "id": "Taxi-v4"}, "mlp"),
        ({"name": "envpool", "id": "Pong-v5"}, "strided"),
    ],
)
def test_the_network_is_chosen_to_fit(env, kind):
    for scale in ("smoke", "cpu", "paper"):
        assert config_for(env, scale=scale).build_learner().network.torso.kind == kind


class Chatty(gymnasium.Env):
    action_space, observation_space = spaces.Discrete(2), spaces.Dict({"says": spaces.Text(5)})


gymnasium.register("Chatty-v0", Chatty)


@pytest.mark.parametrize(
    ("env", "tasks", "message"),
    [
        ({"name": "gymnasium", "id": "Chatty-v0"}, [{}], "have a Text space"),
        ({"name": "gymnasium", "id": "os:CartPole-v1"}, [{}], "would run code"),
        ({"name": "gymnasium"}, [{}], "id is missing"),
        ({"name": "gymnax", "id": "breakout"}, [{}], "Did you mean Breakout-MinAtar"),
        (
            {"name": "gymnax", "id": "CartPole-v1", "arguments": {"gravity": "low"}},
            [{}],
            "should be a number",
        ),
        ({"name": "gymnasium", "id": "CartPole-v1", "arguments": {"wind": 1}}, [{}], "cannot make.*wind"),
        ({"name": "envpool", "id": "Pong-v5", "arguments": {"reward_clip": True}}, [{}], "set by crl-jax"),
        (
            {"name": "envpool", "id": "Pong-v5", "arguments": {"frame_skp": 2}},
            [{}],
            "Did you mean frame_skip",
        ),
        ({"name": "gymnax", "id": "CartPole-v1"}, [{"actions": [2]}], "unknown action '2'"),
        ({"name": "gymnasium", "id": "CartPole-v1"}, [{}, {"env": {"id": "Pendulum-v1"}}], "continuous"),
        ({"name": "envpool", "id": "CartPole-v1"}, [{}, {"env": {"id": "Pendulum-v1"}}], "continuous"),
        ({"name": "gymnasium", "id": "CartPole-v1", "time_limit": 2000}, [{}], "end after 500 steps"),
        ({"name": "gymnax", "id": "Catch-bsuite", "arguments": {"rows": "many"}}, [{}], "cannot run it"),
        ({"name": "lava-crossing", "size": 8}, [{}], "should be odd"),
    ],
)
def test_what_cannot_run_is_refused_by_name(env, tasks, message):
    with pytest.raises(CrlError, match=message):
        config_for(env, tasks)


@pytest.mark.parametrize(
    ("space", "message"),
    [
        (gymnasium.spaces.MultiDiscrete([2, 3]), "action space is MultiDiscrete"),
        (gymnasium.spaces.Box(0, 3, (2,), np.int32), "whole numbers"),
    ],
)
def test_other_action_spaces_are_refused_by_name(space, message):
    with pytest.raises(ValueError, match=message):
        action_names(space)


def test_arguments_are_read_as_typed_and_a_tasks_are_added_to_the_runs(tmp_path):
    file = tmp_path / "own.yaml"
    file.write_text(
        "env: {name: gymnax, id: cartpole-v1, arguments: {max_steps_in_episode: 1e2, Gravity: 5}}\n"
        "method: ft\ntasks: [{}, {env: {arguments: {gravity: 2e1}}}]"
    )
    found = [
        (task.params.max_steps_in_episode, task.params.gravity) for task in load_config(file).build_tasks()
    ]
    assert found == [(100, 5), (100, 20)]
    assert (
        GymnasiumOptions(id="MiniGrid-Fetch-8x8-N3-v0", arguments={"numobjs": 2}).build()[0].spec.action_count
        == 7
    )


def test_actions_go_by_name_or_by_number():
    tasks = config_for(
        {"name": "gymnax", "id": "Breakout-MinAtar"}, [{"actions": [0, "RIGHT"]}, {}]
    ).build_tasks()
    assert [task.actions for task in tasks] == [("noop", "right"), ("noop", "left", "right")]


@pytest.mark.parametrize(
    ("file", "game"), [("minatar.yaml", "SpaceInvaders-MinAtar"), ("door-key.yaml", "MiniGrid-Empty")]
)
@pytest.mark.slow
@pytest.mark.usefixtures("optimised")
def test_the_example_files_train(crl, file, game):
    status, output, _ = crl(
        "train", EXAMPLES / file, "--scale", "smoke", "--method", "ft", "--set", "steps_per_task=320"
    )
    assert status == 0
    assert game in "".join(output.split())
    assert "random (reference)" in output


@pytest.mark.slow
def test_the_example_method_and_environment_run_from_the_command_line(crl, no_plugins_left):
    own = "--plugin", EXAMPLES / "number_line.py", "--plugin", EXAMPLES / "shrink_and_perturb.py"
    options = "steps_per_task=40000", "evaluation.interval=40000", "learner.learning_rate=4e-3"
    assert (
        crl(
            "train",
            EXAMPLES / "number-line.yaml",
            *own,
            "--method",
            "shrink-perturb",
            "--out",
            "run",
            "--set",
            *options,
        )[0]
        == 0
    )
    summary = json.loads(Path("run/summary.json").read_text())
    assert (
        summary["metrics"]["continual_return"][0]
        > 0.85
        > 0.6
        > summary["references"]["random"]["continual_return"][0]
    )
    assert pd.read_csv("run/training.csv").query("metric == 'shrinks'")["value"].tolist() == [0, 1]
    no_plugins_left()
    assert crl("report", "run")[0] == 0
    status, _, errors = crl("eval", "run")
    assert (status, "--plugin FILE.py" in errors) == (1, True)
    assert crl("eval", "run", *own)[0] == 0


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("1 / 0", "ZeroDivisionError"),
        ("METHODS = {'mine': print}", "should be a MethodRecipe or a Recipe"),
        ("import crl_lab; LEARNERS = {'PPO': crl_lab.LEARNERS['a2c']}", "'ppo' is taken"),
    ],
)
def test_a_bad_plugin_is_refused(tmp_path, code, message):
    (tmp_path / "mine.py").write_text(code)
    with pytest.raises(CrlError, match=message):
        crl_lab.load_plugin(tmp_path / "mine.py")


def test_workers_know_a_gymnasium_environment_that_a_plugin_registered(tmp_path):
    (tmp_path / "mine.py").write_text(
        "import gymnasium\n"
        "class Echo(gymnasium.Env):\n"
        "    action_space = observation_space = gymnasium.spaces.Discrete(3, start=-1)\n"
        "    def reset(self, seed=None, options=None): return 0, {}\n"
        "    def step(self, action): return action, action, False, False, {}\n"
        "gymnasium.register('Echo-v0', Echo)\n"
    )
    crl_lab.load_plugin(tmp_path / "mine.py")
    env, params = GymnasiumOptions(id="Echo-v0", time_limit=2).build()
    with host_session():
        _, first, second = played(env, params, [0, 2])
    assert env.spec.action_names == ("-1", "0", "1")
    assert [(float(step.reward), bool(step.truncated)) for step in (first, second)] == [
        (-1, False),
        (1, True),
    ]
