"""What every learner must learn: with memory, with several agents, and with batch normalisation."""

from dataclasses import dataclass, replace

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from agents import KEY, OPTIONS, SECOND, STEPS, Agents, build, naming_the_state
from crl_jax import EnvSpec, Task, TimeStep, activate, evaluate
from crl_lab import load_policy, load_run, train
from helpers import same

pytestmark = pytest.mark.slow
WITH_MEMORY = ["impala", "ppo", "a2c"]


def final_return(learner, task, steps):
    @jax.jit
    def run(task):
        state = learner.begin_task(learner.init(KEY, task), task)
        state, _ = learner.train_chunk(state, task, steps // learner.steps_per_update)
        return evaluate(learner.policy(state, task), task, KEY, 200)["return"].mean()

    return float(run(activate([task])[0]))


@dataclass(frozen=True)
class Couriers:
    """Each of two agents is shown a bit, and must name it at its next decision. One decides half as often.

    If the bit is not `hidden`, it stays in view. The third action is always illegal, and would cost 5.
    """

    hidden: bool
    spec = EnvSpec((3,), ("zero", "one", "never"), agents=2)

    def reset(self, key, params):
        state = jax.random.bernoulli(key, shape=(2,)), jnp.int32(0)
        return state, self.show(*state)

    def step(self, key, state, action, params):
        (bits, time), (fresh, first) = state, self.reset(key, params)
        answers, over = jnp.array([1, 2]) == time, time == 2
        reward = answers * ((action == bits) - 5.0 * (action == 2))
        state, timestep = jax.tree.map(
            lambda a, b: jnp.where(over, a, b), (fresh, first), ((bits, time + 1), self.show(bits, time + 1))
        )
        return state, timestep.replace(reward=reward, terminated=jnp.array([1, 2]) <= time)

    def show(self, bits, time):
        seen = jax.nn.one_hot(bits.astype(int), 2) * ((time == 0) | (not self.hidden))
        observation = jnp.concatenate([seen, jnp.full((2, 1), time > 0)], 1)
        deciding = (time == 0) | (jnp.array([1, 2]) == time)
        return TimeStep.first(observation, jnp.tile(jnp.arange(3) < 2, (2, 1))).replace(deciding=deciding)


@pytest.mark.parametrize(
    ("learner", "hidden", "memory", "expected"),
    [
        *((name, False, "none", 2) for name in OPTIONS),
        *((name, True, "gru", 2) for name in WITH_MEMORY),
        ("impala", True, "none", 1),
    ],
)
def test_several_agents_learn_and_each_has_a_memory_of_its_own(learner, hidden, memory, expected):
    task = Task("couriers", Couriers(hidden), (), Couriers.spec.action_names, 4 * STEPS)
    options = OPTIONS[learner].model_copy(update={"memory": memory, "memory_size": 16, "entropy_cost": 0.02})
    found = final_return(build("ft", learner, [task], options), task, task.steps)
    assert found == pytest.approx(expected, abs=0.15)


@pytest.mark.parametrize("learner", WITH_MEMORY)
def test_a_memory_solves_the_memory_chain_and_is_restored_with_the_policy(learner, tmp_path, optimised):
    settings = {
        "env": {"name": "gymnax", "id": "MemoryChain-bsuite"},
        "tasks": [{}],
        "steps_per_task": 65_500,  # Every learner then stops in the middle of an episode, with a carry.
    }
    settings |= {"evaluation": {"episodes": 400, "interval": 65_500, "sampled": False}}
    # IMPALA could otherwise pass the bit along in its own actions.
    options = {"name": learner} | ({"previous_step": False} if learner == "impala" else {})
    remembering, forgetful = (
        train(settings | {"learner": options | {"memory": memory}}, tmp_path / memory, progress=False)
        for memory in ("gru", "none")
    )
    # The best return is 1, and a guess earns 0 ± 0.05 over these episodes.
    assert remembering.returns[0, -1, 0] >= 0.9
    assert abs(forgetful.returns[0, -1, 0]) < 0.2
    run = load_run(remembering.path)
    assert np.abs(jax.tree.leaves(run.state.actors.carry.hidden)[0]).max() > 0
    assert evaluate(load_policy(remembering.path), run.tasks[0], KEY, 100)["return"].mean() >= 0.9


class BatchNormed(nn.Module):
    @nn.compact
    def __call__(self, x, train):
        return nn.relu(nn.Dense(32)(nn.BatchNorm(use_running_average=not train, momentum=0.9)(x + 50)))


@pytest.mark.parametrize("learner", OPTIONS)
def test_batch_normalisation_keeps_running_statistics_and_acts_on_single_observations(learner):
    agents = Agents(replace(build("ind", learner), torso=BatchNormed()))
    (both,) = activate([naming_the_state(0, 1)])
    trained = agents.learn(agents.start, both)
    means = agents.policy(trained, both).params["collections"]["batch_stats"]["BatchNorm_0"]["mean"]
    np.testing.assert_allclose(means[0], [51.5, 51.5, 50], atol=0.2)
    assert min(agents.margin(trained, both, shown)[0] for shown in (0, 1)) > 0.6
    # A method that penalises or perturbs every parameter must not meet them.
    assert "batch_stats" not in str(jax.tree.structure(trained.model))
    assert same(agents.begin(trained, SECOND).torso_statistics, agents.start.torso_statistics)
    one, untrained = jax.tree.map(lambda x: x[0], (trained, agents.start))
    warm = agents.learner.with_policy(untrained, policy := agents.learner.policy(one, both))
    assert same(agents.learner.policy(warm, both).params, policy.params)
