"""A network of your own: any Flax module from a batch of observations to features.

crl train minigrid-complete --plugin examples/own_torso.py --learner ppo --set learner.network=conv-norm
"""

import flax.linen as nn
import numpy as np
from jax import Array


class ConvNorm(nn.Module):
    """One convolution on images, then a dense layer, each with layer normalisation and orthogonal weights."""

    width: int = 64

    @nn.compact
    def __call__(self, observations: Array) -> Array:
        start, x = nn.initializers.orthogonal(np.sqrt(2)), observations
        if x.ndim == 4:  # The axes are batch, height, width and channel.
            x = nn.relu(nn.LayerNorm()(nn.Conv(16, (3, 3), padding="VALID", kernel_init=start)(x)))
        x = nn.Dense(self.width, kernel_init=start)(x.reshape(len(x), -1))
        return nn.relu(nn.LayerNorm()(x))


NETWORKS = {"conv-norm": ConvNorm, "conv-norm-wide": lambda: ConvNorm(width=256)}
