"""FourRooms and LavaCrossing against the `minigrid` package."""

from collections import Counter

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from minigrid.wrappers import ImgObsWrapper
from scipy.stats import chi2_contingency

from crl_envs import FourRoomsOptions, LavaCrossingOptions
from crl_envs.minigrid.mazes import CODES, GOAL, LAVA, WALL, move
from crl_envs.minigrid.room import ACTIONS, Pose

KEY = jax.random.PRNGKey(0)
MAZES = {
    "MiniGrid-FourRooms-v0": FourRoomsOptions(),
    "MiniGrid-LavaCrossingS9N1-v0": LavaCrossingOptions(),
    "MiniGrid-LavaCrossingS9N3-v0": LavaCrossingOptions(crossings=3),
    "MiniGrid-LavaCrossingS11N5-v0": LavaCrossingOptions(size=11, crossings=5),
}


def layout(real):
    cells = (real.grid.encode()[:, :, None] == np.array(CODES)).all(-1).argmax(-1)
    return cells.astype(np.int8), Pose(*np.int32([*real.agent_pos, real.agent_dir]))


def towards_goal(grid, pose):
    """The first action of a shortest safe path, by a search of our own."""
    steps, waiting = [(1, 0), (0, 1), (-1, 0), (0, -1)], [(tuple(map(int, pose)), None)]
    known = set()
    for (x, y, heading), first in waiting:
        if grid[x, y] == GOAL:
            return first
        if grid[x, y] not in (WALL, LAVA) and (x, y, heading) not in known:
            known.add((x, y, heading))
            ahead = x + steps[heading][0], y + steps[heading][1], heading
            moves = (x, y, (heading - 1) % 4), (x, y, (heading + 1) % 4), ahead
            waiting += [(moved, action if first is None else first) for action, moved in enumerate(moves)]
    return None


@pytest.mark.parametrize("name", MAZES)
def test_equals_the_minigrid_package_step_for_step(name):
    real = gymnasium.make(name).unwrapped
    stacked = gymnasium.wrappers.FrameStackObservation(ImgObsWrapper(real), 3)
    maze, limit = MAZES[name].build()
    step, start_at, generator, endings = (
        jax.jit(maze.step),
        jax.jit(maze.start_at),
        np.random.default_rng(0),
        set(),
    )
    for episode, style in enumerate(["turning", "guided", "guided", *["random"] * 5]):
        observation, _ = stacked.reset(seed=episode)
        state, ours = start_at(*layout(real))
        np.testing.assert_array_equal(ours.observation, np.concatenate(list(observation), -1))
        while not ours.ended:
            action = generator.choice([0, 1] if style == "turning" else [0, 1, 2, 2, 2])
            action = towards_goal(*layout(real)) if style == "guided" else int(action)
            observation, reward, terminated, truncated, _ = stacked.step(action)
            state, ours = step(KEY, state, action, limit)
            np.testing.assert_array_equal(ours.final_observation, np.concatenate(list(observation), -1))
            assert (bool(ours.terminated), bool(ours.truncated)) == (terminated, truncated)
            assert float(ours.reward) == pytest.approx(reward, abs=1e-6)
        endings.add("goal" if reward else "lava" if terminated else "time")
        assert state.time == 0
    assert endings == {"goal", "time"} | ({"lava"} if "Lava" in name else set())


@pytest.mark.parametrize("name", MAZES)
def test_layouts_have_the_packages_distribution(name):
    real, count = gymnasium.make(name).unwrapped, 600
    theirs = [layout(real) for seed in range(count) if real.reset(seed=seed)]
    grids, poses = jax.device_get(
        jax.jit(jax.vmap(MAZES[name].build()[0].draw))(jax.random.split(KEY, count))
    )
    ours = list(zip(grids, map(Pose._make, np.transpose(poses)), strict=True))
    assert all(towards_goal(*drawn) is not None for drawn in ours[:50])

    def features(grid, pose):
        cells = {place: grid[place] for place in np.ndindex(grid.shape)}
        blocked = {place: cell if cell != GOAL else 1 for place, cell in cells.items()}
        return blocked | {"goal": np.argmax(grid == GOAL) // 40} | pose._asdict()

    both = [[features(*drawn) for drawn in side] for side in (ours, theirs)]
    for feature in both[0][0]:
        counts = [Counter(int(found[feature]) for found in side) for side in both]
        table = [[side[value] for value in counts[0] | counts[1]] for side in counts]
        assert chi2_contingency(table).pvalue > 1e-5, feature


def test_the_extra_moves_stop_at_walls_and_end_in_lava():
    maze, limit = LavaCrossingOptions().build()
    grid = maze.draw(KEY)[0].at[2, 2].set(LAVA)
    pose = Pose(*jnp.array([1, 1, 0]))
    assert tuple(move(grid, pose, ACTIONS.index("forward-left"))) == tuple(pose)
    _, timestep = jax.jit(maze.step)(KEY, maze.start_at(grid, pose)[0], ACTIONS.index("forward-right"), limit)
    assert (bool(timestep.terminated), float(timestep.reward)) == (True, 0.0)
