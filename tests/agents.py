"""Small learners, and two one-step tasks on which any of them forgets."""

from functools import cache

import jax
import jax.numpy as jnp
import numpy as np

from aacl_jax import ImpalaOptions
from cde_jax import DqnOptions
from crl_jax import A2cOptions, Capability, PpoOptions, Task, activate
from crl_lab.config.catalogue import recipe_for
from probes import ACTIONS, Probe, tables

KEY = jax.random.PRNGKey(0)
STEPS = 4800
_ON_POLICY = {"hidden_sizes": (32,), "environments": 8, "anneal": True, "unroll_length": 4}
OPTIONS = {
    "impala": ImpalaOptions(
        batch_size=8, unroll_length=4, channels=(), hidden_size=32, learning_rate=0.01, entropy_cost=0.25
    ),
    "ppo": PpoOptions(
        **_ON_POLICY, learning_rate=0.01, entropy_cost=0.7, steps_per_update=64, epochs=2, minibatches=2
    ),
    "a2c": A2cOptions(**_ON_POLICY, learning_rate=0.01, entropy_cost=0.25, steps_per_update=32),
    "dqn": DqnOptions(
        hidden_sizes=(32,),
        batch_size=32,
        learning_rate=0.01,
        target_rate=0.05,
        exploration_decay=0,
        environments=8,
        activation="relu",
        anneal=True,
    ),
}
WIN, LOSE = (1, 0, "terminated"), (0, 0, "terminated")


class Lookalike(Probe):
    """Its states share most of their observation, so what is learned in one carries over to the others.

    Its rewards are noisy, or standardised advantages would never shrink, and PPO would stop exploring.
    """

    def step(self, key, state, action, params):
        state, timestep = super().step(key, state, action, params)
        noise = 0.3 * jax.random.normal(jax.random.fold_in(key, 1))
        return state, timestep.replace(reward=timestep.reward + noise)

    def show(self, state):
        timestep = super().show(state)
        return timestep.replace(observation=timestep.observation + jnp.array([1.0, 1.0, 0.0]))


def naming_the_state(*starts):
    return Task("probe", Lookalike(), tables([WIN, LOSE], [LOSE, WIN], starts=starts), ACTIONS, STEPS)


# One policy can solve both: a in state 0, and b in state 1. Each task shows only its own state.
TASKS = [naming_the_state(0), naming_the_state(1)]
FIRST, SECOND = activate(TASKS)


def build(method, learner, tasks=TASKS, learner_options=None, **options):
    recipe = recipe_for(method, learner)
    return recipe.build(recipe.options(**options), learner_options or OPTIONS[learner], tasks)


class Agents:
    """One agent for each value of a traced hyperparameter, trained side by side."""

    def __init__(self, learner, hyper=None):
        self.learner = learner
        self.begin, self.end = (
            jax.jit(jax.vmap(x, (0, None))) for x in (learner.begin_task, learner.end_task)
        )
        self.train = jax.jit(jax.vmap(learner.train_chunk, (0, None, None)))
        hyper = {key: jnp.array(values) for key, values in (hyper or {"discount": [0.9]}).items()}
        self.start = jax.jit(jax.vmap(lambda hyper: learner.init(KEY, FIRST, hyper)))(hyper)
        self.policy = jax.jit(jax.vmap(learner.policy, (0, None)))

    def learn(self, state, task):
        return self.end(
            self.train(self.begin(state, task), task, STEPS // self.learner.steps_per_update)[0], task
        )

    def through_both(self):
        after_first = self.learn(self.start, FIRST)
        return after_first, self.learn(after_first, SECOND)

    def margin(self, state, task, shown=None):
        """How much each agent prefers the winning action, in probability or Q-value. The best is 1."""
        shown = int(task.position) if shown is None else shown
        observation = Lookalike().show(shown).observation
        logits = jax.vmap(lambda x: x.outputs(observation, x.initial_memory()).logits)(
            self.policy(state, task)
        )
        values = logits if Capability.Q_VALUES in self.learner.provides else jax.nn.softmax(logits)
        return np.asarray(values[:, shown] - values[:, 1 - shown])


@cache
def fine_tuned(learner):
    """FT's margins: on the first task after it, on the second after it, and on the first at the end."""
    agents = Agents(build("ft", learner))
    first, second = agents.through_both()
    return [agents.margin(*pair)[0] for pair in ((first, FIRST), (second, SECOND), (second, FIRST))]
