"""What runs in Gymnasium runs here, unchanged."""

import json
import os
import signal
import subprocess
import sys
import time

import envpool
import jax
import numpy as np
import orbax.checkpoint as ocp
import pytest
from hypothesis import given
from hypothesis import strategies as st

import gymnasium_envs
from crl_envs import EnvpoolOptions, FrameReader, GymnasiumOptions, HostError, host_session, load_statistics
from crl_envs.games.arguments import from_stored, to_stored
from crl_envs.host.bridge import seed_of
from crl_jax import Task, TimeStep, activate, evaluate
from crl_jax.evaluation import RandomPolicy
from crl_lab import CrlError, export_policy, load_config, load_policy, load_run, train
from crl_lab.storage.run_directory import RunDirectory
from locations import TESTS

KEY = jax.random.PRNGKey(0)


def task_of(options):
    env, params = options.plan(1, "evaluation")
    return activate([Task("own", env, params, env.spec.action_names, 1)])[0]


@jax.jit
def random_play(task):
    return evaluate(RandomPolicy(task.action_mask), task, KEY, 12, greedy=False)


def returns_of(name, options=None, **arguments):
    with host_session():
        task = task_of(GymnasiumOptions(id=f"{name}-v0", arguments=arguments, **options or {}))
        return np.asarray(random_play(task)["return"])


def steps_of(options, actions):
    env, params = options.build()
    with host_session():
        state, timestep = jax.jit(env.reset)(KEY, params)
        timesteps, step = [timestep], jax.jit(env.step)
        for action in actions:
            state, timestep = step(KEY, state, action, params)
            timesteps.append(timestep)
        return jax.device_get(timesteps)


WRITTEN = """\
env:
  name: gymnasium
  id: Noting-v0
  arguments:
    path: PATH
    mapName: {startRow: 1, End-Row: 1e2, "7": "7", 0: 1e-3, on: off, a.b: [null, "no", 4x4, 1_000, 1.0]}
method: ft
tasks: [{}]
"""


def test_arguments_arrive_as_written_also_from_a_stored_run(tmp_path):
    file, notes = tmp_path / "own.yaml", tmp_path / "notes"
    file.write_text(WRITTEN.replace("PATH", str(notes)))
    overrides = {"env.arguments.mapName.lastRow": "2", "env.arguments.Size": (3, "x")}
    config = load_config(file, overrides=overrides)
    RunDirectory(tmp_path).write_config(config)
    assert (
        load_config(tmp_path / "config.yaml")
        == load_config(json.loads(json.dumps(config.to_dict())))
        == config
    )
    with host_session():
        random_play(activate(config.build_tasks())[0])["return"].block_until_ready()
    inner = {
        "startRow": 1,
        "End-Row": 100,
        "7": "7",
        0: 1e-3,
        "on": False,
        "a.b": [None, "no", "4x4", 1000, 1.0],
    }
    expected = {"Size": (3, "x"), "mapName": inner | {"lastRow": "2"}}
    opened = [line.removeprefix("opened ") for line in notes.read_text().splitlines() if line != "closed"]
    assert len(opened) == 13
    assert set(opened) == {repr(expected)}


LEAVES = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text("aB1.")
VALUES = st.recursive(
    LEAVES, lambda x: st.lists(x) | st.tuples(x, x) | st.dictionaries(LEAVES, x), max_leaves=8
)


@given(VALUES)
def test_any_argument_survives_json(value):
    stored = json.loads(json.dumps(to_stored(to_stored(value)), allow_nan=False))
    assert repr(from_stored(stored)) == repr(value)


@pytest.mark.parametrize("where", ["info", "method", "observation"])
def test_an_action_mask_is_obeyed(where):
    assert returns_of("Doors", where=where).min() == 1


def test_a_mask_from_within_a_wrapper_that_changes_the_actions_must_be_translated():
    assert returns_of("Mirrored", translated=True).min() == 1
    with pytest.raises(HostError, match="wrapper Reversing changes what the actions mean"):
        returns_of("Mirrored", translated=False)


def test_a_dotted_key_changes_one_entry_of_the_runs_argument_for_a_task(tmp_path):
    arguments = {"path": str(tmp_path / "notes"), "Pay": {"goal": 1, "step": 2}}
    tasks = [{"env.arguments.Pay.goal": 3}, {"env": {"arguments": {"Pay": {"goal": 4}}}}]
    env = {"name": "gymnasium", "id": "Noting-v0", "arguments": arguments}
    config = load_config({"env": env, "method": "ft", "tasks": tasks})
    assert [task.env["arguments"]["Pay"] for task in config.tasks] == [{"goal": 3, "step": 2}, {"goal": 4}]
    assert config.env["arguments"] == arguments


def test_action_masks_can_be_ignored():
    assert returns_of("Doors", {"action_masks": False}, where="info").min() == 0


def test_envpools_action_masks_are_obeyed():
    real, actions = (
        envpool.make_gymnasium("Taxi-v4", seed=[int(seed_of(KEY)[0]) // 2 * 2]),
        [0, 1, 2, 3, 3, 1],
    )
    expected = [real.reset()[1], *(real.step(np.array([action]))[-1] for action in actions)]
    found = [timestep.action_mask for timestep in steps_of(EnvpoolOptions(id="Taxi-v4"), actions)]
    np.testing.assert_array_equal(found, [info["action_mask"][0] for info in expected])
    assert len(np.unique(found, axis=0)) > 1


def test_a_wrapped_environment_is_built_as_its_maker_meant():
    assert GymnasiumOptions(id="Tripled-v0").imposed_time_limit is None
    assert returns_of("Tripled").tolist() == [12] * 12


def test_the_global_generators_are_seeded_for_each_environment(monkeypatch):
    monkeypatch.setenv("CRL_HOST_WORKERS", "1")
    alone = returns_of("Global")
    monkeypatch.setenv("CRL_HOST_WORKERS", "2")
    np.testing.assert_array_equal(returns_of("Global"), alone)
    assert len(set(alone.tolist())) == 12


def counts(notes):
    words = [line.split()[0] for line in notes.read_text().splitlines()]
    return words.count("opened"), words.count("closed")


def test_every_environment_is_closed_even_after_a_failure(tmp_path):
    notes = tmp_path / "notes"
    steps_of(GymnasiumOptions(id="Noting-v0", arguments={"path": str(notes)}), [0])
    assert counts(notes) == (2, 2)
    with pytest.raises(HostError, match="ZeroDivisionError"):
        returns_of("Noting", path=str(notes), fails=True)
    assert counts(notes) == (15, 15)


def test_environments_are_closed_when_their_run_is_killed(tmp_path):
    notes = tmp_path / "notes"
    code = (
        "import os, jax, gymnasium_envs, crl_envs\n"
        f"arguments = {{'path': {str(notes)!r}}}\n"
        "env, params = crl_envs.GymnasiumOptions(id='Noting-v0', arguments=arguments).build()\n"
        "jax.block_until_ready(env.reset(jax.random.PRNGKey(0), params))\n"
        "os.kill(os.getpid(), 9)"
    )
    paths = os.pathsep.join([str(TESTS), *sys.path])
    killed = subprocess.run([sys.executable, "-c", code], env=os.environ | {"PYTHONPATH": paths})
    assert killed.returncode == -signal.SIGKILL
    for _ in range(600):
        if counts(notes) == (2, 2):
            break
        time.sleep(0.1)
    assert counts(notes) == (2, 2)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"observation": [1, 2]}, r"observation has shape \(2,\), and observation_space declares \(1,\)"),
        ({"observation": {"a": [1, 2]}, "space": "dict"}, r"'a' has shape \(2,\).*declares \(3,\)"),
        ({"observation": [float("nan")]}, "an observation holds NaN"),
        ({"observation": [0.5], "space": "bytes"}, "declares uint8"),
        ({"observation": -1, "space": "discrete"}, r"is -1, which is outside its space Discrete\(4\)"),
        ({"reward": float("inf")}, "step 0 of an episode, a reward holds infinity"),
        ({"reward": [1, 2]}, r"a reward has shape \(2,\)"),
        ({"reward": None}, "a reward is None"),
        ({"mask": [1, 0]}, r"mask has shape \(2,\) for 3 actions"),
        ({"mask": [0, 0, 0]}, "allows no action"),
    ],
)
def test_a_wrong_output_is_named(arguments, message):
    with pytest.raises(HostError, match=f"Giving-v0 needs mending.*{message}"):
        returns_of("Giving", **arguments)


def test_an_array_of_one_number_is_that_number():
    assert returns_of("Giving", observation=0.5, reward=[0.25]).tolist() == [0.25] * 12


def test_lost_lives_are_read_from_the_info():
    found = steps_of(GymnasiumOptions(id="Lives-v0", episodic_life=True), [0] * 7)
    assert [bool(timestep.life_lost) for timestep in found[1:]] == [False, True] * 3 + [False]
    with pytest.raises(HostError, match="no 'lives' in its info"):
        returns_of("Plain", {"episodic_life": True})


def test_a_stack_of_images_is_one_image_with_the_newest_last():
    *_, last = steps_of(GymnasiumOptions(id="Stacked-v0"), [0, 0])
    assert (last.observation.shape, last.observation.dtype) == ((40, 40, 6), np.uint8)
    assert last.observation[0, 0].tolist() == [1, 1, 1, 2, 2, 2]


@pytest.mark.slow
def test_a_wrappers_statistics_reach_evaluation_checkpoints_and_exports(tmp_path):
    """The second task has another level, so the first keeps its return only with statistics of its own."""
    settings = {
        "env": {"name": "gymnasium", "id": "Normalised-v0"},
        "method": "ft",
        "scale": "smoke",
        "steps_per_task": 3200,
        "learner": {"learning_rate": 0.01},
        "evaluation": {"interval": 3200, "episodes": 16, "sampled": False},
        "tasks": [{}, {"env": {"arguments": {"level": 500}}}],
    }
    results = train(settings, tmp_path / "run", progress=False)
    assert results.returns[0, -1].tolist() == [5, 5]
    assert results.references["best-constant"]["return"].max() < 5

    state = ocp.PyTreeCheckpointer().restore(tmp_path / "run/checkpoints/6400")
    (rows,) = state["wrapper_statistics"]["rows"]["6"]
    np.testing.assert_allclose(rows[:, 4:], [[3000, 1250], [500, 1250]], rtol=0.1)
    export_policy(tmp_path / "run", tmp_path / "export")
    assert [float(x["return"][0]) for x in load_run(tmp_path / "export").evaluate()] == [5, 5]

    further = settings | {"start_from": str(tmp_path / "export"), "steps_per_task": 160}
    assert train(further, tmp_path / "further", progress=False).returns[0, 0].tolist() == [5, 5]

    env = gymnasium_envs.normalised()
    policy, read = load_policy(tmp_path / "export", task=0), FrameReader(env.observation_space)
    load_statistics(env, *policy.statistics.values())
    for seed in range(4):
        timestep = TimeStep.first(read(env.reset(seed=seed)[0]), [True, True])
        assert policy.act(policy.initial_memory(), timestep)[1] == env.unwrapped.high
    seen = {round(float(env.reset(seed=seed)[0][0]), 4) for seed in range(20)}
    assert sorted(seen) == pytest.approx([-(2**0.5), 2**0.5], abs=0.15)


def test_a_fault_of_the_environment_is_found_before_a_folder_is_made(tmp_path):
    env = {"name": "gymnasium", "id": "Giving-v0", "arguments": {"observation": [1, 2]}}
    with pytest.raises(CrlError, match=r"shape \(2,\)"):
        train(
            {"env": env, "method": "ppo", "scale": "smoke", "tasks": [{}]}, tmp_path / "run", progress=False
        )
    assert not (tmp_path / "run").exists()
