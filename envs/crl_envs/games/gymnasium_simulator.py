"""One Gymnasium environment in a worker."""

import pickle
from dataclasses import dataclass, field
from typing import Any

from crl_envs.games.spaces import FrameReader, Status
from crl_envs.host.simulator import Outputs


@dataclass(frozen=True)
class GymnasiumSetup:
    """`spec` is the pickled `EnvSpec` of `game`, so that workers also know what this process registered."""

    game: str
    arguments: str
    time_limit: int
    evaluation: bool
    spec: bytes = field(compare=False)

    def start(self, seed: list[int]) -> tuple["GymnasiumSimulator", Outputs]:
        import gymnasium

        simulator = GymnasiumSimulator(gymnasium.make(pickle.loads(self.spec)), self.time_limit)
        # 32 bits, for environments that pass the seed to NumPy's old generator.
        return simulator, simulator.reader.outputs(first=simulator.reset(2 * seed[0] + self.evaluation))


class GymnasiumSimulator:
    can_prepare = False

    def __init__(self, env: Any, time_limit: int) -> None:
        self.reader = FrameReader(env.observation_space)
        self._env, self._time_limit, self._time = env, time_limit, 0

    def reset(self, seed: int | None = None) -> Any:
        self._time = 0
        return self._env.reset(seed=seed)[0]

    def step(self, action: list[int], restart: bool) -> Outputs:
        observation, reward, terminated, truncated, _ = self._env.step(
            int(self._env.action_space.start) + action[0]
        )
        self._time += 1
        status = Status(reward, terminated, truncated or self._time >= self._time_limit)
        # Copies, because some environments reuse their arrays.
        reached, _, numbers = (array.copy() for array in self.reader.outputs(observation, None, status))
        first = self.reset() if restart and (status.terminated or status.truncated) else None
        return reached, self.reader.outputs(first=first)[1], numbers

    def prepare(self) -> None:
        """There is nothing to do ahead."""
