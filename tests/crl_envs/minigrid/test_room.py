"""The compiled room against the `minigrid` package and against exact values."""

from functools import cache

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from minigrid.envs import EmptyEnv
from minigrid.wrappers import ImgObsWrapper

from crl_envs.minigrid.room import ACTIONS, EmptyRoom, Pose, RoomParams

ROOM = EmptyRoom()
KEY = jax.random.PRNGKey(0)
step = jax.jit(ROOM.step)
start_at = jax.jit(ROOM.start_at)


def joined(stack):
    return np.concatenate(list(stack), axis=-1)


@pytest.mark.parametrize("random_start", [False, True])
@pytest.mark.parametrize("size", [4, 5, 6, 8, 11])
def test_equals_the_minigrid_package_step_for_step(size, random_start):
    real = EmptyEnv(size=size, agent_start_pos=None if random_start else (1, 1))
    stacked = gymnasium.wrappers.FrameStackObservation(ImgObsWrapper(real), 3)
    params, generator, endings = RoomParams(size, random_start), np.random.default_rng(size), set()
    # Mostly turning runs into the time limit, and mostly moving finds the goal.
    for episode, forward in enumerate([0.0, 0.05, 0.7, 0.7, 0.6, 0.6, 0.6, 0.6]):
        observation, _ = stacked.reset(seed=episode)
        if random_start:
            state, ours = start_at(Pose(*map(jnp.int32, (*real.agent_pos, real.agent_dir))), params)
        else:
            state, ours = ROOM.reset(KEY, params)
        ended = False
        while not ended:
            np.testing.assert_array_equal(ours.observation, joined(observation))
            action = generator.choice(3, p=[(1 - forward) / 2, (1 - forward) / 2, forward])
            observation, reward, terminated, truncated, _ = stacked.step(action)
            state, ours = step(KEY, state, action, params)
            np.testing.assert_array_equal(ours.final_observation, joined(observation))
            assert (bool(ours.terminated), bool(ours.truncated)) == (terminated, truncated)
            assert float(ours.reward) == pytest.approx(reward, abs=1e-6)
            ended = terminated or truncated
        endings.add("goal" if terminated else "time")
    assert endings == {"goal", "time"}


@cache
def transitions(size):
    """Every start pose, and for each action the next pose's index, or -1 for the goal."""
    inner = range(1, size - 1)
    poses = [(x, y, heading) for x in inner for y in inner for heading in range(4) if not x == y == size - 2]

    def follow(pose, action):
        state, _ = ROOM.start_at(Pose(*pose), RoomParams(size))
        state, timestep = ROOM.step(KEY, state, action, RoomParams(size))
        return jnp.stack(state.pose), timestep.terminated

    after, arrived = jax.jit(jax.vmap(jax.vmap(follow, (None, 0)), (0, None)))(np.array(poses), np.arange(7))
    index = {pose: number for number, pose in enumerate(poses)}
    return np.where(arrived, -1, [[index[tuple(pose)] for pose in row] for row in np.array(after).tolist()])


def shortest_paths(size, actions):
    following = transitions(size)[:, :actions]
    lengths = np.full(len(following), np.inf)
    for _ in range(4 * size):
        lengths = 1 + np.append(lengths, 0)[following].min(axis=1)
    return lengths


def random_policy_returns(size, actions):
    following, limit = transitions(size)[:, :actions], 4 * size**2
    values = np.zeros(len(following))
    for time in range(limit, 0, -1):
        values = np.append(values, 1 - 0.9 * time / limit)[following].mean(axis=1)
    return values


@pytest.mark.parametrize(
    ("size", "lengths", "random_returns"),
    [
        (5, [5, 4, 2], [0.456, 0.636, 0.684]),
        (6, [7, 6, 3], [0.368, 0.515, 0.592]),
        (8, [11, 10, 5], [0.273, 0.376, 0.496]),
        (16, [27, 26, 13], [0.160, 0.211, 0.381]),
    ],
)
def test_exact_values_from_the_fixed_start(size, lengths, random_returns):
    assert [shortest_paths(size, actions)[0] for actions in (3, 5, 7)] == lengths
    found = [random_policy_returns(size, actions)[0] for actions in (3, 5, 7)]
    assert found == pytest.approx(random_returns, abs=6e-4)


@pytest.mark.parametrize(
    ("size", "best"),
    [(5, [0.9685, 0.9764, 0.9820]), (6, [0.9719, 0.9775, 0.9833]), (8, [0.9771, 0.9804, 0.9859])],
)
def test_optimal_returns_from_a_random_start(size, best):
    found = [1 - 0.9 * shortest_paths(size, actions).mean() / (4 * size**2) for actions in (3, 5, 7)]
    assert found == pytest.approx(best, abs=6e-5)


@pytest.mark.parametrize(
    ("action", "cell"),
    [("left", (2, 1)), ("right", (2, 3)), ("forward-left", (3, 1)), ("forward-right", (3, 3))],
)
def test_extra_moves_go_where_their_names_say(action, cell):
    params = RoomParams(6, True)
    state, _ = start_at(Pose(*map(jnp.int32, (2, 2, 0))), params)  # Facing east; y grows southwards.
    state, _ = step(KEY, state, ACTIONS.index(action), params)
    assert tuple(map(int, state.pose)) == (*cell, 0)


def test_random_starts_are_uniform_over_every_pose_but_the_goal():
    states, _ = jax.jit(jax.vmap(ROOM.reset, (0, None)))(jax.random.split(KEY, 60_000), RoomParams())
    poses, counts = np.unique(np.stack(states.pose, axis=1), axis=0, return_counts=True)
    assert len(poses) == 15 * 4
    assert not ((poses[:, 0] == 4) & (poses[:, 1] == 4)).any()
    assert 860 < counts.min() <= counts.max() < 1140


def test_an_ending_shows_the_next_episode_and_keeps_the_final_observation():
    params = RoomParams(6, False)
    state, _ = start_at(Pose(*map(jnp.int32, (3, 4, 0))), params)
    state, timestep = step(KEY, state, ACTIONS.index("forward"), params)
    assert timestep.terminated
    assert state.time == 0
    np.testing.assert_array_equal(timestep.observation, ROOM.reset(KEY, params)[1].observation)
    assert not np.array_equal(timestep.observation, timestep.final_observation)
