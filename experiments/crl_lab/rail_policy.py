"""A trained agent as a policy for flatland-rl's own runners."""

from functools import cache, partial
from os import PathLike
from typing import Any

import jax
import jax.numpy as jnp
from flatland.envs.rail_env import RailEnv
from flatland.envs.rail_env_action import RailEnvActions
from flatland.envs.rail_env_policy import RailEnvPolicy
from jax import Array

from crl_envs import FlatlandOptions
from crl_envs.flatland.host.mirror import Mirror
from crl_envs.flatland.host.rail_env import ordinary_malfunctions, scenario_seen_in
from crl_envs.flatland.native import Pool, Trains, make_pool, stuck
from crl_envs.flatland.native.controls import Controls
from crl_jax.environment import TimeStep
from crl_jax.learner import Policy
from crl_jax.wrapper import Wrapper
from crl_lab.errors import CrlError
from crl_lab.training.restore import load_run

# Pools are padded to a multiple of this many trains, so that most share a compilation.
_TRAINS = 16


class RailPolicy(RailEnvPolicy):
    """The greedy policy of a Flatland run or export, for flatland-rl's own runners.

    Its observations are the `RailEnv` itself, which Flatland's `FullEnvObservation` gives. flatland-rl does
    the simulating, so the environment may have any effects generator, malfunction generator and rewards.

    Args:
        path: A run directory or an export.
        seed: Whose policy to use. By default, the first seed's.
    """

    def __init__(self, path: str | PathLike[str], seed: int | None = None) -> None:
        super().__init__()
        run = load_run(path)
        options = run.experiment.sequence.options[run.last_trained]
        if not isinstance(options, FlatlandOptions):
            raise CrlError(f"{path} was not trained on Flatland. Give a run of a flatland preset.")
        if isinstance(run.tasks[run.last_trained].env, Wrapper):
            raise CrlError(f"{path} was trained on shifted or permuted observations. Score it with crl eval.")
        self._policy, self._episode = run.policy(seed), None
        self._memory, self._time, self._trains = None, 0, 0
        self._drive = jax.jit(partial(_drive, options.controls, options.action_mask))

    def act_many(self, handles: list[int], observations: list[Any], **_: Any) -> dict[int, RailEnvActions]:
        """Choose the next action of each train.

        Args:
            handles: The numbers of the trains.
            observations: The `RailEnv`, once for each train.

        Returns:
            Each train's action, by its number.
        """
        env = observations[0]
        if not isinstance(env, RailEnv):
            raise CrlError(
                "this policy reads the whole environment. Use obs_builder_object=FullEnvObservation(), "
                "from flatland.envs.observations."
            )
        # By what a reset or an effects generator can change.
        # A runner may also load another episode into the same object.
        episode: Any = (
            env.rail.grid.shape,
            env.rail.grid.tobytes(),
            env._max_episode_steps,
            ordinary_malfunctions(env),
            [
                (
                    a.initial_configuration,
                    frozenset(a.targets),
                    a.speed_counter.max_speed,
                    a.earliest_departure,
                    a.latest_arrival,
                )
                for a in env.agents
            ],
        )
        if episode != self._episode:
            scenario = scenario_seen_in(env)
            self._pool = make_pool([scenario], -(-scenario.train_count // _TRAINS) * _TRAINS)
            self._mirror, self._episode = Mirror(scenario, self._pool.trains), episode
        # An effects generator may change the railway within an episode, and the trains' memory outlasts that.
        if not 0 < self._time <= env._elapsed_steps or self._trains != self._pool.trains:
            self._memory, self._trains = self._policy.initial_memory(), self._pool.trains
        self._time = env._elapsed_steps + 1
        self._memory, commands = self._drive(self._policy, self._memory, self._pool, self._mirror.read(env))
        actions = jax.device_get(commands)
        return {handle: RailEnvActions(int(actions[handle])) for handle in handles}


@cache
def shared_policy(path: str, seed: int | None) -> RailPolicy:
    """Return a `RailPolicy` that is loaded once in each process.

    A script's own cache would not last from one of a worker's jobs to the next.
    """
    return RailPolicy(path, seed)


def _drive(
    controls: Controls, action_mask: bool, policy: Policy, memory: Any, pool: Pool, trains: Trains
) -> tuple[Any, Array]:
    railway = pool.railway(0)
    held = stuck(railway, trains)
    observation, useful, deciding = controls.view(railway, trains, held)
    timestep = TimeStep.first(observation, useful | jnp.logical_not(action_mask)).replace(deciding=deciding)
    memory, actions = policy.act(memory, timestep)
    return memory, controls.commands(railway, trains, held, actions)
