"""Checking what another library's environment returns, so that a fault is named and never trained on."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from crl_envs.host.simulator import HostError


class BadOutputError(HostError):
    """An environment returned something that its own spaces, or Gymnasium's interface, do not allow."""


def check_observation(space: Any, observation: Any, name: str = "an observation") -> None:
    """Refuse an observation that is not finite, or that would not survive the conversion to its space.

    Numbers beyond a `Box`'s bounds pass, as they do in Gymnasium.
    """
    from gymnasium import spaces

    if isinstance(space, spaces.Dict):
        for key, part in space.items():
            if not isinstance(observation, Mapping) or key not in observation:
                raise BadOutputError(f"{name} has no entry {key!r}, which observation_space declares")
            check_observation(part, observation[key], f"{name}'s {key!r}")
    elif isinstance(space, spaces.Tuple):
        if not isinstance(observation, tuple | list | np.ndarray) or len(observation) != len(space):
            raise BadOutputError(
                f"{name} does not have the {len(space)} parts that observation_space declares"
            )
        for index, (part, value) in enumerate(zip(space, observation, strict=True)):
            check_observation(part, value, f"{name}'s part {index}")
    else:
        _check_array(space, _numbers(observation, name), name)


def _check_array(space: Any, array: np.ndarray, name: str) -> None:
    from gymnasium import spaces

    # Axes of length 1 change nothing. A Box of shape (1,) is often given a plain number.
    if array.shape != space.shape and array.squeeze().shape != tuple(n for n in space.shape if n != 1):
        raise BadOutputError(f"{name} has shape {array.shape}, and observation_space declares {space.shape}")
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        places = array.reshape(space.shape) - space.start
        if not np.all((places >= 0) & (places < getattr(space, "nvec", getattr(space, "n", 0)))):
            raise BadOutputError(f"{name} is {array.tolist()!s:.80}, which is outside its space {space}")
    elif space.dtype == np.uint8 != array.dtype and not np.array_equal(array, array.astype(np.uint8)):
        raise BadOutputError(
            f"{name} holds {array.dtype} numbers from {array.min():g} to {array.max():g}, and "
            "observation_space declares uint8, which is whole numbers from 0 to 255"
        )


def one_number(value: Any, name: str) -> float:
    """Return a reward or a flag, which may come as an array of one element, as a number."""
    array = _numbers(value, name)
    if array.size != 1:
        raise BadOutputError(f"{name} has shape {array.shape}, and should be one number")
    return float(array.item())


def _numbers(value: Any, name: str) -> np.ndarray:
    try:
        array = np.asarray(value)
    except ValueError:  # Its rows differ in length.
        array = np.asarray(None)
    if array.dtype.kind not in "biuf":
        raise BadOutputError(f"{name} is {value!r:.80}, which is not a number or an array of numbers")
    if array.dtype.kind == "f" and not np.isfinite(array).all():
        raise BadOutputError(f"{name} holds {'NaN' if np.isnan(array).any() else 'infinity'}")
    return array
