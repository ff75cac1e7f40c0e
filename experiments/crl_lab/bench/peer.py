"""Stable-Baselines3's A2C on the `minigrid` package, with our network and batch."""

import time

import gymnasium
import torch
from minigrid.wrappers import ImgObsWrapper
from stable_baselines3 import A2C
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack, VecTransposeImage
from torch import nn

from aacl_jax.options import ImpalaOptions


class _Torso(BaseFeaturesExtractor):
    def __init__(self, observation_space: gymnasium.Space, options: ImpalaOptions) -> None:
        super().__init__(observation_space, options.hidden_size)
        inputs, side, _ = observation_space.shape
        layers: list[nn.Module] = []
        for outputs in options.channels:
            layers += [nn.Conv2d(inputs, outputs, 2), nn.ReLU()]
            inputs, side = outputs, side - 1
        self.layers = nn.Sequential(
            *layers, nn.Flatten(), nn.Linear(inputs * side**2, options.hidden_size), nn.ReLU()
        )

    def forward(self, observations: torch.Tensor) -> torch.Tensor:
        return self.layers(observations)


def make_a2c(options: ImpalaOptions) -> A2C:
    """Build the peer. All rooms step in one process, since a worker's round trip costs more than a step."""
    rooms = DummyVecEnv(
        [lambda: ImgObsWrapper(gymnasium.make("MiniGrid-Empty-Random-6x6-v0"))] * options.batch_size
    )
    return A2C(
        "CnnPolicy",
        VecFrameStack(VecTransposeImage(rooms), 3, channels_order="first"),
        n_steps=options.unroll_length,
        learning_rate=options.learning_rate,
        ent_coef=options.entropy_cost,
        seed=0,
        policy_kwargs={
            "features_extractor_class": _Torso,
            "features_extractor_kwargs": {"options": options},
            "net_arch": [],
            "normalize_images": False,
        },
    )


def steps_per_second(model: A2C, updates: int) -> float:
    """Train the peer for that many updates, and return its speed."""
    before, start = model.num_timesteps, time.perf_counter()
    model.learn(updates * model.n_steps * model.n_envs, reset_num_timesteps=False)
    return (model.num_timesteps - before) / (time.perf_counter() - start)
