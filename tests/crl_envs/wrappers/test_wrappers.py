from dataclasses import dataclass, replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from crl_envs import Perturbation, join, perturb
from crl_jax import EnvSpec, Task, TimeStep, activate
from probes import Shifts

KEYS = jax.random.split(jax.random.PRNGKey(0), 1)


@dataclass(frozen=True)
class Poster:
    """Always shows its parameter, pays the number of the action, and forbids its last action."""

    spec: EnvSpec

    def reset(self, key, picture):
        return jnp.int32(0), TimeStep.first(picture, jnp.arange(count := self.spec.action_count) < count - 1)

    def step(self, key, state, action, picture):
        return state, self.reset(key, picture)[1].replace(reward=jnp.float32(action))


def poster(picture, actions="ab", frames=1):
    picture = np.asarray(picture, None if hasattr(picture, "dtype") else np.float32)
    return Task("poster", Poster(EnvSpec(picture.shape, tuple(actions), frames)), picture, tuple(actions), 1)


def seen(tasks, seed=0):
    return [np.asarray(task.for_seed(seed).reset(KEYS)[1].observation[0]) for task in activate(tasks)]


def test_vectors_are_padded_frame_by_frame_with_the_newest_last():
    found = seen(join([poster([1, 2, 3, 4], frames=2), poster([5, 6, 7])]))
    assert [x.tolist() for x in found] == [[1, 2, 0, 3, 4, 0], [0, 0, 0, 5, 6, 7]]


def test_small_grids_keep_their_symbols_and_an_image_is_flattened_beside_a_vector():
    small, large = np.arange(8, dtype=np.uint8).reshape(2, 2, 2), np.ones((3, 3, 1), np.uint8)
    first, second = seen(join([poster(small), poster(large)]))
    assert (first.dtype, first.shape, first.sum(), second.sum()) == (np.uint8, (3, 3, 2), 28, 9)
    np.testing.assert_equal(first[:2, :2], small)
    assert seen(join([poster(small), poster([9.0])]))[0].tolist() == list(range(8))


def test_a_screen_is_enlarged_as_pillow_does_it():
    screen = np.random.default_rng(0).integers(0, 256, (40, 48, 3), np.uint8)
    tasks = [poster(screen), poster(np.zeros((84, 84, 1), np.uint8))]
    expected = np.asarray(Image.fromarray(screen).resize((84, 84), Image.Resampling.BILINEAR))
    assert seen(join(tasks))[0].dtype == np.uint8
    np.testing.assert_allclose(seen(join(tasks))[0], expected, atol=1)
    # Beside symbols, which dividing by 255 would wipe out, the bytes become numbers up to 1.
    picture, _, symbols = seen(join([*tasks, poster(np.array([[[3], [8]]], np.uint8))]))
    np.testing.assert_allclose(picture, expected / 255, atol=1.01 / 255)
    assert np.unique(symbols[..., 0]).tolist() == [3, 8]


@settings(max_examples=10)
@given(
    st.lists(
        st.permutations("abcde").flatmap(lambda x: st.sampled_from([x[:2], x[:4]])), min_size=2, max_size=3
    )
)
def test_an_action_reaches_each_environment_under_its_own_name(action_sets):
    tasks = join([poster([0.0], actions) for actions in action_sets])
    names = tasks[0].env.spec.action_names
    assert sorted(names) == sorted({name for actions in action_sets for name in actions})
    for task, actions in zip(activate(tasks), action_sets, strict=True):
        state, first = task.reset(jnp.tile(KEYS, (len(actions), 1)))
        assert set(np.array(names)[first.action_mask[0]]) == set(actions[:-1])
        assert set(np.array(names)[task.action_mask]) == set(actions)
        chosen = jnp.array([names.index(name) for name in actions])
        rewards = task.step(jnp.tile(KEYS, (len(actions), 1)), state, chosen)[1].reward
        assert rewards.tolist() == list(range(len(actions)))


def test_tasks_that_already_agree_are_left_alone_and_several_agents_join_no_other():
    tasks = [poster([1.0]), poster([2.0])]
    assert [task.env for task in join(tasks)] == [task.env for task in tasks]
    with pytest.raises(ValueError, match="number of agents"):
        join([tasks[0], Task("shifts", Shifts(), 0, ("a",), 1)])


def test_each_seed_and_task_has_its_own_normal_offset_which_all_frames_share():
    blank = poster(np.zeros(4000, np.float32), frames=2)
    tasks = perturb(
        [blank] * 4, [Perturbation(shift, draw=n) for shift, n in ((0, 7), (2, 1), (2, 2), (2, 1))]
    )
    assert len({task.env for task in tasks}) == 1
    assert [int(task.identity) for task in activate(tasks)] == [0, 1, 2, 1]
    (none, first, second, again), other_seed = seen(tasks), seen(tasks, seed=1)[1]
    assert (none.any(), np.array_equal(first, again), np.array_equal(*np.split(first, 2))) == (
        False,
        True,
        True,
    )
    assert (first.mean(), first.std()) == pytest.approx((0, 2), abs=0.15)
    assert np.abs(np.corrcoef([first, second, other_seed]) - np.eye(3)).max() < 0.1
    with pytest.raises(ValueError, match="for_seed"):
        activate(tasks)[1].reset(KEYS)


def test_a_permutation_moves_whole_pixels_and_the_final_observation_too():
    picture = np.arange(60, dtype=np.uint8).reshape(4, 5, 3)
    tasks = perturb([poster(picture)] * 2, [Perturbation(), Perturbation(permute=True)])
    plain, shuffled = seen(tasks)
    assert np.array_equal(plain, picture) and not np.array_equal(shuffled, picture)
    assert sorted(shuffled.reshape(-1, 3).tolist()) == picture.reshape(-1, 3).tolist()
    task = activate(tasks)[1].for_seed(0)
    np.testing.assert_equal(
        task.step(KEYS, jnp.zeros(1, int), jnp.zeros(1, int))[1].final_observation[0], shuffled
    )


def test_several_agents_see_the_same_shift():
    (found,) = seen(perturb([Task("shifts", Shifts(), 0, ("a",), 1)], [Perturbation(1.0)]))
    assert found.shape == (3, 1) and len(np.unique(found)) == 1 and found.any()


def test_a_reward_scale_reaches_only_the_learner_and_makes_another_task():
    tasks = activate([plain := poster([0.0], "abc"), replace(plain, reward_scale=0.25)])
    timestep = tasks[1].step(KEYS, jnp.zeros(1, int), jnp.array([2]))[1]
    assert [float(x[0]) for x in (timestep.reward, *(task.for_learning(timestep)[0] for task in tasks))] == [
        2,
        2,
        0.5,
    ]
    assert tasks[1].identity == 1
