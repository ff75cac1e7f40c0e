"""Gymnasium environments with the habits of those that users bring. Workers import this module by name."""

import random
from pathlib import Path

import gymnasium
import numpy as np
from gymnasium import spaces, wrappers

ONE = np.ones(1, np.float32)


class Plain(gymnasium.Env):
    """Each episode is one step, which pays 1."""

    observation_space, action_space = spaces.Box(0, 1, (1,)), spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.observe(), self.info()

    def step(self, action):
        return self.observe(), self.pay(action), True, False, self.info()

    def observe(self):
        return ONE

    def pay(self, action):
        return 1.0

    def info(self):
        return {}


class Noting(Plain):
    """Writes its arguments, its opening and its closing into a file."""

    def __init__(self, path, fails=False, **arguments):
        self.path, self.fails = Path(path), fails
        self.note(f"opened {arguments!r}")

    def pay(self, action):
        return 1 / (not self.fails)

    def close(self):
        self.note("closed")

    def note(self, line):
        with self.path.open("a") as file:
            print(line, file=file)


class Doors(Plain):
    """One door is open, and only the mask, which is in the place that `where` names, says which."""

    def __init__(self, where):
        self.where = where
        if where == "observation":
            self.observation_space = spaces.Dict(action_mask=spaces.MultiBinary(3))
        if where == "method":
            self.action_masks = self.mask

    def reset(self, *, seed=None, options=None):
        gymnasium.Env.reset(self, seed=seed)
        self.open = self.np_random.integers(3)
        return self.observe(), self.info()

    def step(self, action):
        reward, self.open = float(action == self.open), -1
        return self.observe(), reward, True, False, self.info()

    def mask(self):
        return np.arange(3) == self.open

    def observe(self):
        return {"action_mask": self.mask()} if self.where == "observation" else ONE

    def info(self):
        return {"action_mask": self.mask().astype(np.int8)} if self.where == "info" else {}


class Global(Plain):
    """Draws from the global generators when it is made and when it steps, and from its action space."""

    def __init__(self):
        self.drawn, self.action_space = np.random.random(), spaces.Discrete(3)

    def pay(self, action):
        return self.drawn + np.random.normal() + random.random() + self.action_space.sample()


class Meter(Plain):
    """Shows a level a little below or above `level`, and pays 5 for saying which."""

    observation_space, action_space = spaces.Box(0, 1e4, (1,)), spaces.Discrete(2)

    def __init__(self, level=3000):
        self.level = level

    def step(self, action):
        return ONE * self.level, 5.0 * (action == self.high), True, False, {}

    def observe(self):
        self.high = int(self.np_random.integers(2))
        return ONE * (self.level - 50 + 100 * self.high)


class Giving(Plain):
    """Gives what its arguments say, whatever its spaces declare."""

    def __init__(self, observation=(1,), reward=1, mask=None, space="box"):
        self.given, self.reward, self.mask = observation, reward, mask
        self.observation_space = {
            "box": spaces.Box(0, 1, (1,)),
            "bytes": spaces.Box(0, 255, (1,), np.uint8),
            "discrete": spaces.Discrete(4),
            "dict": spaces.Dict(a=spaces.Box(0, 1, (3,))),
        }[space]

    def observe(self):
        return self.given

    def pay(self, action):
        return self.reward

    def info(self):
        return {"action_mask": self.mask}


class Lives(Plain):
    """Loses one of three lives at every second step."""

    def reset(self, *, seed=None, options=None):
        self.time = 0
        return ONE, {"lives": 3}

    def step(self, action):
        self.time += 1
        return ONE, 1.0, self.time == 6, False, {"lives": 3 - self.time // 2}


class Picture(Plain):
    """Shows a picture whose every byte is the number of steps made, and never ends."""

    observation_space = spaces.Box(0, 255, (40, 40, 3), np.uint8)

    def reset(self, *, seed=None, options=None):
        self.time = 0
        return self.observe(), {}

    def step(self, action):
        self.time += 1
        return self.observe(), 0.0, False, False, {}

    def observe(self):
        return np.full((40, 40, 3), self.time, np.uint8)


class Reversing(gymnasium.ActionWrapper):
    def action(self, action):
        return 2 - action


def mirrored(translated):
    env = Reversing(Doors("info"))
    if translated:
        env.action_masks = lambda: env.unwrapped.mask()[::-1]
    return env


def tripled():
    return wrappers.TransformReward(gymnasium.make("CartPole-v1", max_episode_steps=4), lambda x: 3 * x)


def normalised(level=3000):
    return wrappers.ClipReward(wrappers.NormalizeReward(wrappers.NormalizeObservation(Meter(level))), -3, 3)


def stacked():
    return wrappers.FrameStackObservation(Picture(), 2)


for maker in (Plain, Noting, Doors, Global, Giving, Lives, Picture, mirrored, tripled, normalised, stacked):
    if (name := f"{maker.__name__.title()}-v0") not in gymnasium.registry:
        gymnasium.register(name, maker)
