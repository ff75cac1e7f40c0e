"""The learner finds values and policies that are known exactly. The discount is 0.8."""

from functools import cache

import jax
import numpy as np
import pytest

from aacl_jax import Impala, ImpalaOptions
from crl_jax import Task, activate, evaluate
from crl_jax.trajectory import Carry
from probes import ACTIONS, Probe, tables

UPDATES = 600
TERMINAL = (0, 0, "terminated")


@cache
def compiled(**options):
    settings = {"batch_size": 32, "unroll_length": 5, "channels": (), "hidden_size": 32, "discount": 0.8}
    learner = Impala(Probe.spec, ImpalaOptions(**settings, learning_rate=0.004, **options))

    @jax.jit
    def train(task):
        state = learner.begin_task(learner.init(jax.random.PRNGKey(0), task), task)
        return learner.policy(learner.train_chunk(state, task, UPDATES)[0], task)

    return train


def learn(params, actions=ACTIONS, clip_rewards=False, **options):
    (task,) = activate([Task("probe", Probe(), params, actions, UPDATES * 160, clip_rewards=clip_rewards)])
    return compiled(**options)(task), task


def decide(policy, state, previous_action=None, previous_reward=0.0):
    carry = Carry(
        jax.nn.one_hot(-1 if previous_action is None else previous_action, 2), np.float32(previous_reward)
    )
    timestep = Probe().show(state).replace(reward=carry.reward)
    return float(policy.outputs(timestep.observation, carry).value), int(policy.act(carry, timestep)[1])


def test_a_value_follows_the_observation():
    policy, _ = learn(tables([(0.7, 0, "terminated")] * 2, [(-0.4, 0, "terminated")] * 2, starts=(0, 1)))
    assert [decide(policy, state)[0] for state in (0, 1)] == pytest.approx([0.7, -0.4], abs=0.02)


def test_a_later_reward_is_discounted():
    policy, _ = learn(tables([(0, 1, "")] * 2, [(0, 2, "")] * 2, [(1, 0, "terminated")] * 2))
    assert decide(policy, 0)[0] == pytest.approx(0.64, abs=0.02)


def test_clipped_rewards_are_so_for_learning_and_raw_in_evaluation():
    policy, task = learn(tables([(5, 0, "terminated")] * 2), clip_rewards=True, scale_rewards=False)
    assert decide(policy, 0)[0] == pytest.approx(1.0, abs=0.02)
    assert evaluate(policy, task, jax.random.PRNGKey(0), 3)["return"].tolist() == [5, 5, 5]


def test_the_best_action_follows_the_observation():
    win = (1, 0, "terminated")
    policy, _ = learn(tables([win, TERMINAL], [TERMINAL, win], starts=(0, 1)))
    assert [decide(policy, state) for state in (0, 1)] == [
        (pytest.approx(1, abs=0.03), best) for best in (0, 1)
    ]


def test_an_action_outside_the_set_is_never_taken():
    policy, _ = learn(tables([(1, 0, "terminated"), (0.3, 0, "terminated")]), actions=("b",))
    assert decide(policy, 0) == (pytest.approx(0.3, abs=0.02), 1)


def fork(ending):
    """From state 0, `a` ends in state 1, which is worth 1, and `b` earns 0.4. State 2 teaches that worth."""
    return tables(
        [(0, 1, ending), (0.4, 0, "terminated")], [(1, 0, "terminated")] * 2, [(0, 1, "")] * 2, starts=(0, 2)
    )


def test_a_time_out_bootstraps_from_the_final_observation_in_value_and_advantage():
    policy, _ = learn(fork("truncated"))
    assert decide(policy, 0) == (pytest.approx(0.8, abs=0.03), 0)


@pytest.mark.parametrize("ending", ["terminated", "terminated and truncated"])
def test_a_termination_does_not_bootstrap(ending):
    policy, _ = learn(fork(ending))
    assert decide(policy, 0) == (pytest.approx(0.4, abs=0.03), 1)


def test_time_outs_can_be_made_terminal():
    policy, _ = learn(fork("truncated"), bootstrap_timeouts=False)
    assert decide(policy, 0) == (pytest.approx(0.4, abs=0.03), 1)


def test_an_endless_task_is_valued_across_unrolls_despite_a_long_lag():
    policy, _ = learn(tables([(0, 0, ""), (0.2, 0, "")]), policy_lag=8)
    assert decide(policy, 0, previous_action=1, previous_reward=0.2) == (pytest.approx(1.0, abs=0.03), 1)
