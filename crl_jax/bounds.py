"""The bounds of continuous actions."""

import jax.numpy as jnp
import numpy as np
from jax import Array

# The least and the largest value of each dimension. Either may be infinite. Discrete actions have no entries.
Bounds = tuple[tuple[float, float], ...]


def within(bounds: Bounds, action: Array) -> Array:
    """Clip continuous actions to their bounds, and return discrete ones as they are."""
    return jnp.clip(action, *np.array(bounds, np.float32).T) if bounds else action


def centres_and_reaches(bounds: Bounds) -> tuple[np.ndarray, np.ndarray]:
    """Return the middle of each dimension's range and half its width. An open range counts as 2 wide."""
    low, high = np.array(bounds, np.float64).T
    low = np.where(np.isfinite(low), low, np.where(np.isfinite(high), high - 2, -1.0))
    high = np.where(np.isfinite(high), high, low + 2)
    return ((low + high) / 2).astype(np.float32), ((high - low) / 2).astype(np.float32)
