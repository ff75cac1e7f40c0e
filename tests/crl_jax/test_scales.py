"""Every learner honours the environment's options, and learns from large observations and rewards."""

from dataclasses import dataclass, replace
from functools import cache

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from aacl_jax import Impala, ImpalaOptions
from cde_jax import Dqn, DqnOptions
from crl_jax import EnvSpec, Ppo, PpoOptions, Task, TimeStep, activate, evaluate
from crl_jax.observation_scale import MODERATE, measure_scale
from crl_jax.reward_scale import RewardScale, reward_moments
from probes import ACTIONS, STATES, Probe, tables

KEY = jax.random.PRNGKey(0)
LEARNERS = {
    "impala": Impala(
        Probe.spec, ImpalaOptions(batch_size=32, unroll_length=5, hidden_size=16, learning_rate=3e-3)
    ),
    "dqn": Dqn(
        Probe.spec,
        DqnOptions(
            hidden_sizes=(16,), batch_size=32, learning_rate=3e-3, target_rate=0.05, replay_capacity=20_000
        ),
    ),
    "ppo": Ppo(
        Probe.spec,
        PpoOptions(hidden_sizes=(16,), learning_rate=3e-3, steps_per_update=200, epochs=2, minibatches=2),
    ),
}


@dataclass(frozen=True)
class Shown(Probe):
    """A probe whose parameters also say how it shows its state, and which actions in state 0 cost a life."""

    def reset(self, key, params):
        state, timestep = super().reset(key, params[0])
        return state, self._as_shown(timestep, params, False)

    def step(self, key, state, action, params):
        moved, timestep = Probe().step(key, state, action, params[0])
        return moved, self._as_shown(timestep, params, (state == 0) & params[3][action])

    def _as_shown(self, timestep, params, life_lost):
        return timestep.replace(
            observation=params[1] * timestep.observation + params[2],
            final_observation=params[1] * timestep.final_observation + params[2],
            life_lost=jnp.asarray(life_lost),
        )


def task_of(rules, factor=1.0, offset=0.0, deadly=(False, False), **options):
    params = rules, np.float32(factor), np.float32(offset), np.array(deadly)
    return activate([Task("probe", Shown(), params, ACTIONS, 16_000, **options)])[0]


@cache
def trainer(name):
    learner = LEARNERS[name]

    @jax.jit
    def train(task):
        state = learner.begin_task(learner.init(KEY, task), task)
        state, log = learner.train_chunk(state, task, 16_000 // learner.steps_per_update)
        return evaluate(learner.policy(state, task), task, KEY, 64)["return"].mean(), log

    return train


def naming_the_state(pay):
    win, lose = (pay, 0, "terminated"), (0, 0, "terminated")
    return tables([win, lose], [lose, win], starts=(0, 1))


# Action a pays 1 twice, and action b 300 once. So a is better only if rewards are clipped.
TWICE_OR_LARGE = tables([(1, 1, ""), (300, 0, "terminated")], [(1, 0, "terminated")] * 2)


@pytest.mark.parametrize("name", LEARNERS)
@pytest.mark.parametrize(("factor", "offset", "pay"), [(255, 0, 1), (20, 5000, 1), (1, 0, 500)])
def test_large_observations_and_rewards_are_learned_from(name, factor, offset, pay):
    found, log = trainer(name)(task_of(naming_the_state(pay), factor, offset))
    assert (found, log["reward_divisor"]) == (pay, pytest.approx(pay))


@pytest.mark.parametrize("name", LEARNERS)
def test_by_default_sizes_of_rewards_matter_and_a_lost_life_does_not(name):
    assert trainer(name)(task_of(TWICE_OR_LARGE))[0] == 300
    costly = tables([(0, 1, ""), (0.3, 0, "terminated")], [(1, 0, "terminated")] * 2)
    assert trainer(name)(task_of(costly, deadly=(True, False)))[0] == 1


@pytest.mark.parametrize("name", LEARNERS)
def test_every_learner_clips_rewards_and_ends_at_a_lost_life_if_told(name):
    options = {"clip_rewards": True, "episodic_life": True}
    assert trainer(name)(task_of(TWICE_OR_LARGE, **options))[0] == 2
    costly = tables([(0, 1, ""), (0.3, 0, "terminated")], [(1, 0, "terminated")] * 2)
    assert trainer(name)(task_of(costly, deadly=(True, False), **options))[0] == pytest.approx(0.3)


@pytest.mark.parametrize("name", LEARNERS)
def test_every_learner_counts_what_is_not_finite(name):
    _, log = trainer(name)(task_of(naming_the_state(np.inf)))
    assert (log["non_finite_reward"] > 0, log["non_finite_observation"]) == (True, 0)
    found, log = trainer(name)(task_of(naming_the_state(1), offset=np.nan))
    assert (np.isnan(found), log["non_finite_observation"] > 0) == (True, True)


@dataclass(frozen=True)
class Alternating:
    """Shows the two observations that are its parameters in turn."""

    spec: EnvSpec

    def reset(self, key, params):
        return jnp.int32(0), TimeStep.first(params[0], jnp.ones(2, bool))

    def step(self, key, state, action, params):
        return 1 - state, TimeStep.first(params[1 - state], jnp.ones(2, bool))


def scale_of(first, second, dense=True, **declared):
    both = np.stack([first, second])
    env = Alternating(replace(EnvSpec(both.shape[1:], ACTIONS), **declared))
    scale = measure_scale(KEY, activate([Task("two", env, both, ACTIONS, 1)])[0], dense)
    return scale, np.asarray(scale(both))


def test_only_large_numbers_are_scaled_and_later_ones_stay_bounded():
    scale, found = scale_of(np.float32([0.3, 0, 900, -400, 1e3]), np.float32([-9, 255, 1100, 100, 1e3]))
    np.testing.assert_allclose(found, [[0.3, 0, -1, -1, 0], [-9, 1, 1, 0.25, 0]], rtol=1e-6)
    later = scale(np.float32([1e6, 0, 1000, 0, 500]))
    np.testing.assert_allclose(later, [MODERATE + np.log(1e6 - 9), 0, 0, 0, -0.5], rtol=1e-6)
    np.testing.assert_array_equal(scale.identity()(np.float32([1e6] * 5)), [1e6] * 5)


def test_all_pixels_share_a_divisor_even_where_random_play_saw_none_lit():
    for side, divisor in ((40, 255), (20, 200)):
        dark, lit = np.zeros((2, side, side, 1), np.uint8)
        lit[0, 0] = 200
        scale, _ = scale_of(dark, lit, dense=False)
        np.testing.assert_allclose(scale(np.full_like(dark, 255)), 255 / divisor, rtol=1e-6)
    symbols = np.full((7, 7, 3), 10, np.uint8)
    np.testing.assert_array_equal(scale_of(symbols, symbols)[1], 10)
    scale, found = scale_of(np.float32([0.5, 0, 0]), np.float32([0.7, 102, 0]), byte_spans=((1, 3),))
    np.testing.assert_allclose(found, [[0.5, -0.5, 0], [0.7, 0.5, 0]], rtol=1e-6)
    assert scale(np.float32([0, 0, 102]))[2] == 1


@given(
    st.lists(st.lists(st.sampled_from([0, 1, -0.5, 40, -700]), min_size=STATES, max_size=STATES), max_size=6)
)
def test_the_divisor_stays_near_the_size_of_the_rewards(batches):
    scale = RewardScale.empty()
    for rewards in batches:
        scale = scale.including(reward_moments(np.float32(rewards)))
    seen = np.array([x for rewards in batches for x in rewards if x], float)
    size = max(1, np.sqrt(np.mean(seen**2))) if len(seen) else 1
    assert size / 3.001 <= scale.divisor <= size * 3.001
    assert size > 1 or scale.divisor == 1


def test_a_new_task_keeps_the_divisor_unless_its_rewards_are_far_from_it():
    def after(scale, *rewards):
        return scale.including(reward_moments(np.float32(rewards)))

    first = after(RewardScale.empty(), *[100] * 50).for_new_task()
    assert [after(first, *x).divisor for x in ([0, 0], [60, 0], [1, -1], [1000])] == [100, 100, 1, 1000]
