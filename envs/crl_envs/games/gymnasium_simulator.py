"""Running one Gymnasium environment in a worker process."""

import pickle
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import numpy as np

from crl_envs.games.action_masks import illegal_actions, masks_in
from crl_envs.games.arguments import thawed
from crl_envs.games.checks import BadOutputError, one_number
from crl_envs.games.global_generators import GlobalGenerators
from crl_envs.games.running_statistics import load_statistics, read_statistics
from crl_envs.games.spaces import FrameReader, Status, action_bounds, as_action
from crl_envs.games.wrapper_stacks import remapping_wrapper, tap_raw_rewards
from crl_envs.host.simulator import HostError, Outputs


@dataclass(frozen=True)
class GymnasiumSetup:
    """A `Setup` that describes how to start one Gymnasium environment. Most fields copy its options.

    Attributes:
        arguments: What `gymnasium.make` gets, in the form that `frozen` gives.
        spec: The registry's entry for `game`, pickled, so that workers know what this process registered.
    """

    game: str
    arguments: str
    time_limit: int
    evaluation: bool
    spec: bytes = field(compare=False)
    action_masks: bool = True
    merge_stacks: bool = True
    episodic_life: bool = False

    def start(self, seed: list[int]) -> tuple["GymnasiumSimulator", Outputs]:
        """Make the environment, and start its first episode.

        Any numbers after the first three of `seed` are the bits of the wrappers' running statistics.
        """
        import gymnasium

        seed, statistics = seed[:3], np.array(seed[3:], np.int32).view(np.float32)
        gymnasium.registry[self.game] = _imported(self.spec)
        generators = GlobalGenerators([*seed, self.evaluation])
        with generators, ExitStack() as on_failure:
            env = gymnasium.make(self.game, disable_env_checker=True, **thawed(self.arguments))
            on_failure.callback(env.close)
            if len(statistics):
                load_statistics(env, statistics, training=not self.evaluation)
            # Returns in a normaliser's units could not be compared between runs, or between evaluations.
            raw_reward = tap_raw_rewards(env) if self.evaluation and len(statistics) else None
            simulator = GymnasiumSimulator(self, env, generators, raw_reward)
            # 32 bits, for environments that pass the seed to NumPy's old generator.
            outputs = simulator.begin(2 * seed[0] + self.evaluation)
            on_failure.pop_all()
        return simulator, outputs


@cache
def _imported(spec: bytes) -> Any:
    """Unpickle a registry's entry and import its maker, with the same random numbers in every worker."""
    from gymnasium.envs.registration import load_env_creator

    with GlobalGenerators([0]):
        entry = pickle.loads(spec)
        if isinstance(entry.entry_point, str):
            load_env_creator(entry.entry_point)
    return entry


class GymnasiumSimulator:
    """A `Simulator` around one Gymnasium environment, which checks all that it returns at every step."""

    can_prepare = False

    def __init__(
        self,
        setup: GymnasiumSetup,
        env: Any,
        generators: GlobalGenerators,
        raw_reward: Callable[[], Any] | None,
    ) -> None:
        self._raw_reward, self._remapping = raw_reward, remapping_wrapper(env)
        self._setup, self._env, self._generators = setup, env, generators
        self._reader = FrameReader(env.observation_space, setup.merge_stacks)
        self._time, self._lives, self._continuous = 0, 0, bool(action_bounds(env.action_space))
        self._has_own_mask = env.has_wrapper_attr("action_masks")

    def begin(self, seed: int) -> Outputs:
        """Start the first episode. An environment may also draw from its spaces, so they are seeded too."""
        for offset, space in enumerate((self._env.action_space, self._env.observation_space), 1):
            space.seed(seed + (offset << 32))
        with self._naming_faults():
            first, illegal = self._reset(seed)
        return self._reader.outputs(first=first, first_illegal=illegal)

    def step(self, action: list[int], restart: bool) -> Outputs:
        """Take an action, and begin a new episode if this one ends and `restart` is true."""
        with self._generators, self._naming_faults():
            returned = self._env.step(self._own(action))
            if len(returned) != 5:
                raise BadOutputError("step should return observation, reward, terminated, truncated and info")
            observation, *numbers, info = returned
            numbers[0] = self._raw_reward() if self._raw_reward else numbers[0]
            reward, terminated, truncated = map(one_number, numbers, ("a reward", "terminated", "truncated"))
            self._time += 1
            truncated = truncated or self._time >= self._setup.time_limit
            status, ended = (
                Status(reward, terminated, truncated, self._lost_life(info)),
                terminated or truncated,
            )
            reached, illegal = self._read(observation, info, bool(ended))
            first, first_illegal = self._reset() if restart and ended else (None, None)
        return self._reader.outputs(reached, first, status, illegal, first_illegal)

    def read(self) -> Outputs:
        """Return the running statistics of the environment's wrappers."""
        return (read_statistics(self._env),)

    def prepare(self) -> None:
        """Do nothing, since no work can be done ahead of a step."""

    def close(self) -> None:
        """Close the environment."""
        self._env.close()

    def _own(self, action: list[int]) -> Any:
        space = self._env.action_space
        return as_action(space, action) if self._continuous else int(space.start) + action[0]

    def _reset(self, seed: int | None = None) -> tuple[np.ndarray, np.ndarray | None]:
        returned = self._env.reset(seed=seed)
        if not (isinstance(returned, tuple | list) and len(returned) == 2 and isinstance(returned[1], dict)):
            raise BadOutputError("reset should return an observation and a dictionary of info")
        observation, info = returned
        if self._raw_reward:  # A wrapper may have stepped while it reset.
            self._raw_reward()
        if self._setup.episodic_life and "lives" not in info:
            raise HostError(f"{self._setup.game} has no 'lives' in its info. Leave out env.episodic_life.")
        self._time, self._lives = 0, info.get("lives", 0)
        return self._read(observation, info, ended=False)

    def _read(self, observation: Any, info: Any, ended: bool) -> tuple[np.ndarray, np.ndarray | None]:
        """Return the illegal actions with a copy of the frame, since environments may reuse their arrays."""
        self._reader.check(observation)
        masks = self._masks(observation, info) if self._setup.action_masks else []
        illegal = illegal_actions(masks, self._env.action_space.n, ended) if masks else None
        return self._reader(observation).copy(), illegal

    def _masks(self, observation: Any, info: Any) -> list[Any]:
        """Find the masks. The outermost `action_masks` wins, as a wrapper may have translated the others."""
        own = self._env.get_wrapper_attr("action_masks") if self._has_own_mask else None
        masks = [own() if callable(own) else own] if self._has_own_mask else masks_in(observation, info)
        if masks and self._remapping:
            raise HostError(
                f"{self._setup.game} has an action mask, but its wrapper {self._remapping} changes what the "
                "actions mean. Give that wrapper a method action_masks(), or set env.action_masks=false."
            )
        return masks

    def _lost_life(self, info: Any) -> bool:
        if not self._setup.episodic_life:
            return False
        before, self._lives = self._lives, info.get("lives", self._lives)
        return bool(self._lives < before)

    @contextmanager
    def _naming_faults(self) -> Iterator[None]:
        try:
            yield
        except BadOutputError as error:
            raise HostError(
                f"{self._setup.game} needs mending: at step {self._time} of an episode, {error}."
            ) from None
