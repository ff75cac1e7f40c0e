"""From Gymnasium's spaces to frames and actions. Workers import this, so it must not need JAX."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from crl_envs.host.simulator import Outputs

MOST_ACTIONS, MOST_NUMBERS = 10_000, 10_000_000


class Status(NamedTuple):
    reward: Any = 0
    terminated: Any = False
    truncated: Any = False
    life_lost: Any = False


class FrameReader:
    """Observations as arrays whose last axis is the channel, in bytes or else float32.

    Of MiniGrid's, that is the image. Discrete parts become one-hot, and several parts one vector.
    """

    def __init__(self, space: Any) -> None:
        from gymnasium import spaces

        self._flatten = spaces.flatten
        self._only_image = isinstance(space, spaces.Dict) and {"image", "mission"} <= space.keys()
        self._space = space["image"] if self._only_image else space
        _check_parts(self._space)
        if (numbers := spaces.flatdim(self._space)) > MOST_NUMBERS:
            raise ValueError(f"its observations have {numbers:,} numbers, and the limit is {MOST_NUMBERS:,}")
        self._is_array = isinstance(self._space, spaces.Box | spaces.MultiBinary)
        self.dtype = "uint8" if self._is_array and self._space.dtype == np.uint8 else "float32"
        self.shape = channels_last(np.empty(self._space.shape)).shape if self._is_array else (numbers,)

    def __call__(self, observation: Any) -> np.ndarray:
        observation = observation["image"] if self._only_image else observation
        array = observation if self._is_array else self._flatten(self._space, observation)
        return channels_last(np.asarray(array, self.dtype))

    def outputs(self, reached: Any = None, first: Any = None, status: Status = Status()) -> Outputs:  # noqa: B008
        """What `HostedGame` expects. A frame that is None is not sent."""
        frames = [
            np.empty((0, *self.shape[1:]), self.dtype) if one is None else self(one)
            for one in (reached, first)
        ]
        return *frames, np.array(status, np.float32)


def channels_last(array: Any) -> Any:
    """A plane gets a channel, a picture's channels go last, and what has no rows and columns is a vector."""
    if array.ndim == 2:
        return array[..., None]
    if array.ndim != 3:
        return array.reshape(-1)
    return array.transpose(1, 2, 0) if array.shape[0] < 36 <= min(array.shape[1:]) else array


def action_names(space: Any, known: Sequence[str] = ()) -> tuple[str, ...]:
    """The `known` names if there is one for each action, or else the actions' numbers."""
    if not any(kind.__name__ == "Discrete" for kind in type(space).__mro__):  # gymnax has its own class.
        raise ValueError(
            f"its action space is {type(space).__name__}; choose an environment with a Discrete one"
        )
    if space.n > MOST_ACTIONS:
        raise ValueError(f"it has {space.n:,} actions, and the limit is {MOST_ACTIONS:,}")
    first = int(getattr(space, "start", 0))
    return tuple(known) if len(set(known)) == space.n else tuple(map(str, range(first, first + int(space.n))))


def _check_parts(space: Any) -> None:
    from gymnasium import spaces

    flat = spaces.Box, spaces.Discrete, spaces.MultiBinary, spaces.MultiDiscrete
    if isinstance(space, spaces.Dict | spaces.Tuple):
        for part in space.values() if isinstance(space, spaces.Dict) else space:
            _check_parts(part)
    elif not isinstance(space, flat):
        supported = ", ".join(kind.__name__ for kind in flat)
        raise ValueError(
            f"its observations have a {type(space).__name__} space; "
            f"wrap it so that they have only {supported}, or a Dict or Tuple of those"
        )
