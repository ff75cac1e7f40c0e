"""Continuous actions: their distribution, their bounds, and learning with them."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import integrate, stats

import strict_box  # noqa: F401  (It registers an environment.)
from agents import KEY, OPTIONS, STEPS, build
from crl_envs import join
from crl_jax import Normal, Task, activate, distributions, evaluate
from crl_jax.evaluation import RandomPolicy
from crl_lab import CrlError, load_config, load_policy, train
from locations import ROOT
from quizzes import Darts

BOUNDS = (-1.0, 3.0), (0.0, 1.0), (5.0, 7.0)
NORMAL = Normal(jnp.array([4.0, 0.2, 0.0]), jnp.array([0.5, 2.0, 1.0]), BOUNDS)
USED = jnp.array([True, True, False])
PENDULUM = {"env": {"name": "gymnax", "id": "Pendulum-v1"}, "tasks": [{}]}


def test_a_normal_has_scipys_density_entropy_and_divergence_over_the_used_dimensions():
    ours, other = stats.norm([4.0, 0.2], [0.5, 2.0]), stats.norm([3.0, 1.0], [1.0, 1.5])
    action = jnp.array([3.7, -1.0, 99.0])
    assert distributions.log_prob(NORMAL, USED, action) == pytest.approx(ours.logpdf(action[:2]).sum())
    assert distributions.entropy(NORMAL, USED) == pytest.approx(ours.entropy().sum())
    expected = integrate.quad(lambda x: (ours.pdf(x) * (ours.logpdf(x) - other.logpdf(x))).sum(), -20, 20)[0]
    second = Normal(jnp.array([3.0, 1.0, 9.0]), jnp.array([1.0, 1.5, 9.0]), BOUNDS)
    assert distributions.kl_divergence(NORMAL, second, USED) == pytest.approx(expected, rel=1e-5)


def test_draws_follow_the_normal_and_unused_dimensions_stay_in_the_middle():
    draws = jax.vmap(distributions.sample, (0, None, None))(jax.random.split(KEY, 2000), NORMAL, USED)
    assert stats.kstest(draws[:, 0], stats.norm(4, 0.5).cdf).pvalue > 0.01
    assert (draws[:, 2] == 6).all()
    assert distributions.greedy(NORMAL, USED).tolist() == pytest.approx([3, 0.2, 6])
    uniform = distributions.uniform(KEY, jnp.tile(USED, (2000, 1)), BOUNDS)
    assert stats.kstest(uniform[:, 0], stats.uniform(-1, 4).cdf).pvalue > 0.01


@pytest.mark.slow
@pytest.mark.parametrize("learner", ["impala", "ppo", "a2c"])
def test_a_learner_hits_targets_in_two_joined_environments_and_never_leaves_their_bounds(learner):
    envs = Darts(((10.0, 30.0),)), Darts(((-0.1, 0.0), (2.0, 3.0)))
    tasks = join([Task("darts", env, 0, env.spec.action_names, 2 * STEPS) for env in envs])
    options = OPTIONS[learner].model_copy(update={"entropy_cost": 0.01, "learning_rate": 3e-3})
    agent, (first, second) = build("ft", learner, tasks, options), activate(tasks)

    @jax.jit
    def run(first, second):
        state = agent.begin_task(agent.init(KEY, second), second)
        state, log = agent.train_chunk(state, second, 2 * STEPS // agent.steps_per_update)
        random = RandomPolicy(first.action_mask, bounds=agent.spec.action_bounds)
        played = [(agent.policy(state, task), task) for task in (first, second)] + [(random, first)]
        return log, [
            evaluate(policy, task, KEY, 100, policy is not random)["return"] for policy, task in played
        ]

    log, returns = run(first, second)
    assert log["non_finite_reward"] == 0
    assert min(x.mean() for x in returns[:2]) > -0.03
    # A uniform throw misses the two targets by 7/48 and 1/3 in the square, and that costs 4 times as much.
    assert returns[2].mean() == pytest.approx(-2 * (7 / 48 + 1 / 3), abs=0.3)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"method": "aacl"}, "aacl needs discrete actions"),
        ({"learner": "dqn"}, "continuous, and dqn needs discrete ones"),
        ({"method": "cde"}, "continuous, and dqn needs discrete ones"),
        (
            {"method": "ft", "tasks": [{}, {"env": "minigrid"}]},
            "tasks.1.env .* discrete and the first task's are continuous",
        ),
    ],
)
def test_what_needs_discrete_actions_is_refused_with_the_reason(changes, message):
    with pytest.raises(CrlError, match=message):
        load_config(PENDULUM | changes)


def test_gymnaxs_bounds_follow_its_parameters():
    env = PENDULUM["env"] | {"arguments": {"max_torque": 0.5}}
    assert load_config(PENDULUM | {"env": env}, learner="ppo").build_learner().spec.action_bounds == (
        (-0.5, 0.5),
    )


@pytest.mark.slow
def test_gymnasium_gets_actions_of_its_own_shape_and_type_within_its_bounds(tmp_path):
    settings = {"env": {"name": "gymnasium", "id": "StrictBox-v0"}, "tasks": [{}], "steps_per_task": 400}
    results = train(settings, tmp_path, learner="a2c", scale="smoke", progress=False)
    # The reward is the first number of the action, whose bounds are 0.1 and 0.3.
    assert results.returns[0, 0, 0] == pytest.approx(0.2, abs=0.01)
    assert results.values["sampled_return"][0, 0, 0] != results.returns[0, 0, 0]
    assert set(results.references) == {"random"}


@pytest.mark.slow
def test_ppo_swings_gymnaxs_pendulum_up(tmp_path, optimised):
    results = train(ROOT / "examples/pendulum.yaml", tmp_path, progress=False)
    assert results.returns[0, -1, 0] > -200 > -900 > results.returns[0, 0, 0]
    (task,), policy = activate(load_config(tmp_path / "config.yaml").build_tasks()), load_policy(tmp_path)
    timestep = task.reset(jax.random.split(KEY, 500))[1]
    actions = policy.act(policy.initial_memory((500,)), timestep, KEY)[1]
    assert (actions.shape, np.abs(actions).max()) == ((500, 1), 2)
