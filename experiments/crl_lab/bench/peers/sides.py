"""Our learners and rejax's, behind one interface, so that they can take turns."""

from typing import Any

import gymnax
import jax
import rejax

from crl_lab.bench.peers.works import Work
from crl_lab.config.resolve import load_config
from crl_lab.training.experiment import Experiment

EPISODES = 128


def warm_up(work: Work) -> None:
    """Compile something small, so that the side that goes first does not pay for starting the compiler."""
    env, params = gymnax.make(work.game)
    jax.block_until_ready(jax.jit(env.reset)(jax.random.PRNGKey(0), params))


class Ours:
    """A run of `ft`, through the functions that `crl train` calls."""

    def __init__(self, work: Work) -> None:
        settings = {"env": {"name": "gymnax", "id": work.game}, "tasks": [{}], "steps_per_task": work.steps}
        self._config = load_config(settings | {"learner": {"name": work.learner, **work.ours}}, method="ft")
        self._experiment, self._samples = Experiment(self._config), work.learner == "ppo"
        self._experiment.compile_start(evaluating=False)
        self.steps_per_update = self._experiment.learner.steps_per_update

    def start(self, seed: int) -> None:
        """Begin with an untrained agent."""
        self._experiment = self._experiment.with_runs([self._config.model_copy(update={"first_seed": seed})])
        self._task = self._experiment.stages[0][0]
        self._state = self._experiment.begin_task(self._experiment.init(), self._task)

    def train(self, updates: int) -> Any:
        """Make that many updates, and return the state."""
        self._state = self._experiment.train_chunk(self._state, self._task, updates)[0]
        return self._state

    def mean_return(self) -> float:
        """Play as rejax does, which samples PPO's actions."""
        played = self._experiment.evaluate(self._state, 0, EPISODES)[0]
        return float(played["sampled_return" if self._samples else "return"][0])


class Rejax:
    """rejax's learner, in the loop that its `train` runs between two evaluations."""

    def __init__(self, work: Work) -> None:
        env, params = gymnax.make(work.game)
        learner = rejax.get_algo(work.learner).create(
            env=_OneEndFlag(env), env_params=params, total_timesteps=work.steps, **work.theirs
        )

        def train(state: Any, updates: int) -> Any:
            return jax.lax.fori_loop(0, updates, lambda _, state: learner.train_iteration(state), state)

        self._init, self._train = jax.jit(learner.init_state), jax.jit(train, donate_argnums=0)
        self._play = jax.jit(lambda state: learner.eval_callback(learner, state, state.rng)[1].mean())
        self.steps_per_update = learner.num_envs * getattr(learner, "num_steps", 1)

    def start(self, seed: int) -> None:
        """Begin with an untrained agent."""
        self._state = self._init(jax.random.PRNGKey(seed))

    def train(self, updates: int) -> Any:
        """Make that many updates, and return the state."""
        self._state = self._train(self._state, updates)
        return self._state

    def mean_return(self) -> float:
        """Play rejax's own evaluation, which also has `EPISODES` episodes."""
        return float(self._play(self._state))


class _OneEndFlag:
    """A gymnax environment as rejax expects it, from before gymnax told terminations from truncations."""

    def __init__(self, env: Any) -> None:
        self._env, self.default_params, self.reset = env, env.default_params, env.reset
        self.action_space, self.observation_space = env.action_space, env.observation_space

    def step(self, *arguments: Any) -> tuple[Any, ...]:
        observation, state, reward, terminated, truncated, info = self._env.step(*arguments)
        return observation, state, reward, terminated | truncated, info
