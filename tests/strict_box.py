"""A Gymnasium environment that fails on any action outside its space. Workers import this module by name."""

import gymnasium
import numpy as np
from gymnasium import spaces


class StrictBox(gymnasium.Env):
    observation_space = spaces.Box(0, 1, (1,))
    # In float32, 0.3 would be a little more than this bound.
    action_space = spaces.Box(0.1, 0.3, (2, 2), np.float64)

    def reset(self, seed=None, options=None):
        return np.ones(1, np.float32), {}

    def step(self, action):
        assert action.dtype == np.float64 and action in self.action_space, action
        return np.ones(1, np.float32), action[0, 0], True, False, {}


if "StrictBox-v0" not in gymnasium.registry:
    gymnasium.register("StrictBox-v0", StrictBox)
