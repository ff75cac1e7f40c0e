"""Turning screens into numbers, with a filter for those whose background is blue, such as Bigfish's."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from crl_jax.environment import is_screen

# These bring each of Bigfish's fish to a similar brightness.
EXCESS_SCALES = 2.0, 6.0, 2.0


@dataclass(frozen=True)
class Preprocessing:
    """Makes floats of observations inside a network, so that a rollout can keep a screen's bytes.

    Attributes:
        divisor: What observations are divided by. At 1, a screen's bytes are divided by 255.
        blue_screen: Screens pass through `colour_excesses`, in which water of any shade is black.
    """

    divisor: float = 1.0
    blue_screen: bool = False

    def __call__(self, observations: Array) -> Array:
        return self.as_floats(observations) / self.divisor

    def as_floats(self, observations: Array) -> Array:
        """Do all but the division by `divisor`, for a batch of observations."""
        floats = observations.astype(jnp.float32)
        if not (observations.dtype == jnp.uint8 and is_screen(observations.shape[1:])):
            return floats
        floats = colour_excesses(observations) if self.blue_screen else floats
        return floats * (1 / 255) if self.divisor == 1 else floats


def colour_excesses(screens: Array) -> Array:
    """Return how far red exceeds green, green both others, and red blue, for a batch of RGB bytes.

    Water of any shade becomes black. The channels are compared as shifts, since an axis of 3 is slow.
    """
    flat = screens.reshape(len(screens), -1)
    padded, channel = jnp.pad(flat, ((0, 0), (2, 1))), np.arange(flat.shape[1]) % 3
    rival = jnp.maximum(padded[:, 3:], jnp.where(channel == 1, padded[:, 1:-2], 0))
    more, less = jnp.where(channel == 2, padded[:, :-3], flat), jnp.where(channel == 2, flat, rival)
    excess = jax.lax.optimization_barrier(more - jnp.minimum(more, less))
    return (excess * np.array(EXCESS_SCALES, np.float32)[channel]).reshape(screens.shape)


def check_colour_screen(shape: tuple[int, ...]) -> None:
    """Refuse observations that `colour_excesses` cannot filter."""
    if not (is_screen(shape) and shape[-1] == 3):
        raise ValueError(f"blue_screen is for single colour frames, not observations of shape {shape}")
