"""Stable-Baselines3's A2C on the same envpool games, with our network and batch."""

import json
from dataclasses import replace
from typing import Any

import gymnasium
import numpy as np
import torch
from stable_baselines3 import A2C
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.vec_env import VecEnv
from torch import nn

from aacl_jax.options import ImpalaOptions
from crl_envs.games.envpool_batch import EnvpoolSetup
from crl_jax.environment import EnvSpec
from crl_jax.networks.torsos import CONTRAST, FEATURE_SCALE, SIZES_AND_STRIDES
from crl_jax.screens import EXCESS_SCALES


class _Block(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.first, self.second = (nn.Conv2d(channels, channels, 3, padding=1) for _ in range(2))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        x = x.relu()
        return x + self.second(self.first(x).relu())


class _Torso(BaseFeaturesExtractor):
    def __init__(self, observation_space: gymnasium.Space, options: ImpalaOptions) -> None:
        super().__init__(observation_space, options.hidden_size)
        self.normalise, self.blue_screen = options.normalise, options.blue_screen

        def activation(width: int) -> list[nn.Module]:
            return [nn.GroupNorm(1, width, affine=False), nn.ReLU()] if options.normalise else [nn.ReLU()]

        layers, inputs = nn.Sequential(), observation_space.shape[0]
        for index, outputs in enumerate(options.channels):
            if options.network == "residual":
                layers.extend(
                    [
                        nn.Conv2d(inputs, outputs, 3, padding=1),
                        nn.MaxPool2d(3, 2),
                        _Block(outputs),
                        _Block(outputs),
                    ]
                )
            else:
                layers.extend([nn.Conv2d(inputs, outputs, *SIZES_AND_STRIDES[index]), *activation(outputs)])
            inputs = outputs
        features = layers(torch.zeros(1, *observation_space.shape)).numel()
        self.layers = layers.extend(
            [nn.Flatten(), nn.Linear(features, options.hidden_size), *activation(options.hidden_size)]
        )

    def forward(self, observations: torch.Tensor) -> torch.Tensor:
        if self.blue_screen:
            red, green, blue = observations.unbind(1)
            excesses = torch.stack([red - green, green - red.maximum(blue), red - blue], 1).relu()
            observations = excesses * excesses.new_tensor(EXCESS_SCALES)[:, None, None]
        if not self.normalise:
            return self.layers(observations)
        return (
            self.layers((observations - observations.mean((2, 3), keepdim=True)) * CONTRAST) * FEATURE_SCALE
        )


class _Games(VecEnv):
    """envpool's games with the least that A2C needs. envpool stacks and resets them, which is fastest."""

    def __init__(self, setup: EnvpoolSetup, spec: EnvSpec, count: int) -> None:
        arguments = json.loads(setup.arguments)
        arguments |= {"stack_num": spec.frames} if "stack_num" in arguments else {"channel_first": True}
        self._pool = replace(setup, arguments=json.dumps(arguments)).make(range(count))
        self._numbers, self._repeat = np.array(setup.actions), setup.repeat
        super().__init__(count, self._pool.observation_space, gymnasium.spaces.Discrete(spec.action_count))

    def reset(self) -> np.ndarray:
        return self._pool.reset()[0]

    def step_async(self, actions: np.ndarray) -> None:
        for _ in range(self._repeat - 1):  # Only speed is measured, so these steps' results are not needed.
            self._pool.step(self._numbers[actions])
        self._pool.send(self._numbers[actions])

    def step_wait(self) -> tuple[Any, ...]:
        observations, rewards, terminated, truncated, _ = self._pool.recv()
        return observations, rewards, terminated | truncated, [{} for _ in rewards]

    def get_attr(self, *_: Any, **__: Any) -> list[None]:
        return [None] * self.num_envs

    close = set_attr = env_method = env_is_wrapped = get_attr


def make_a2c(setup: EnvpoolSetup, spec: EnvSpec, options: ImpalaOptions) -> A2C:
    """Build the peer, with our network and batch, on the games of `setup`."""
    return A2C(
        "CnnPolicy",
        _Games(setup, spec, options.batch_size),
        n_steps=options.unroll_length,
        learning_rate=options.learning_rate,
        ent_coef=options.entropy_cost,
        policy_kwargs={
            "features_extractor_class": _Torso,
            "features_extractor_kwargs": {"options": options},
            "net_arch": [],
        },
    )
