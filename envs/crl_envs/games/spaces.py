"""Converting Gymnasium's spaces to frames and actions. Workers import this, so it must not need JAX."""

import math
from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from crl_envs.games.checks import check_observation
from crl_envs.host.simulator import Outputs

MOST_ACTIONS, MOST_NUMBERS = 10_000, 10_000_000


class Status(NamedTuple):
    """The reward and the flags of one step, as a simulator sends them."""

    reward: Any = 0
    terminated: Any = False
    truncated: Any = False
    life_lost: Any = False


class FrameReader:
    """Converts a Gymnasium observation to the array that a policy takes, when called with one.

    The array has its channels last, and holds bytes or else float32. Discrete parts become one-hot, and
    several parts become one vector. Of MiniGrid's observations, only the image is kept.

    Attributes:
        byte_spans: Where in that vector each part that consists of bytes starts and stops.
        is_stack: Whether an observation is several images. With `merge_stacks` they become one image with
            more channels, and otherwise a vector.
    """

    def __init__(self, space: Any, merge_stacks: bool = True) -> None:
        from gymnasium import spaces

        self._flatten = spaces.flatten
        self._only_image = isinstance(space, spaces.Dict) and {"image", "mission"} <= space.keys()
        self._space = space["image"] if self._only_image else space
        parts = list(_parts(self._space))
        if (numbers := spaces.flatdim(self._space)) > MOST_NUMBERS:
            raise ValueError(f"its observations have {numbers:,} numbers, and the limit is {MOST_NUMBERS:,}")
        self._is_array = isinstance(self._space, spaces.Box | spaces.MultiBinary)
        self.is_stack = self._is_array and len(self._space.shape) == 4
        self._merges = self.is_stack and merge_stacks
        self.dtype = "uint8" if self._is_array and self._space.dtype == np.uint8 else "float32"
        self.shape = self._arranged(np.zeros(self._space.shape)).shape if self._is_array else (numbers,)
        ends = accumulate(map(spaces.flatdim, parts))
        self.byte_spans = tuple(
            (end - spaces.flatdim(part), end)
            for part, end in zip(parts, ends, strict=True)
            if not self._is_array and isinstance(part, spaces.Box) and part.dtype == np.uint8
        )

    def __call__(self, observation: Any) -> np.ndarray:
        """Convert one observation."""
        observation = observation["image"] if self._only_image else observation
        if not self._is_array:
            return np.asarray(self._flatten(self._space, observation), self.dtype)
        return self._arranged(np.asarray(observation, self.dtype).reshape(self._space.shape))

    def _arranged(self, array: np.ndarray) -> np.ndarray:
        return np.concatenate(list(map(channels_last, array)), -1) if self._merges else channels_last(array)

    def check(self, observation: Any) -> None:
        """Raise `BadOutputError` unless the observation fits its space."""
        check_observation(self._space, observation["image"] if self._only_image else observation)

    def outputs(
        self,
        reached: np.ndarray | None = None,
        first: np.ndarray | None = None,
        status: Status = Status(),  # noqa: B008
        illegal: np.ndarray | None = None,
        first_illegal: np.ndarray | None = None,
    ) -> Outputs:
        """Return what `HostedGame` expects, from two frames and the actions that are illegal at each.

        What is None is not sent, and arrives as zeros.
        """
        frames = [np.empty((0, *self.shape[1:]), self.dtype) if x is None else x for x in (reached, first)]
        masks = [x for x in (illegal, first_illegal) if x is not None]
        if illegal is None and first_illegal is not None:
            masks.insert(0, np.zeros_like(first_illegal))
        return *frames, np.concatenate([status, *masks], dtype=np.float32)


def channels_last(array: Any) -> Any:
    """Arrange an image as (rows, columns, channels), and flatten anything that is not an image."""
    if array.ndim == 2:
        return array[..., None]
    if array.ndim != 3:
        return array.reshape(-1)
    return array.transpose(1, 2, 0) if array.shape[0] < 36 <= min(array.shape[1:]) else array


def action_names(space: Any, known: Sequence[str] = ()) -> tuple[str, ...]:
    """Return the `known` names if there is one for each action, or else the actions' numbers.

    The dimensions of a continuous action are numbered too.
    """
    if bounds := action_bounds(space):
        return tuple(map(str, range(len(bounds))))
    if not _is_a(space, "Discrete"):
        raise ValueError(
            f"its action space is {type(space).__name__}; choose an environment with a Discrete one or a Box"
        )
    if space.n > MOST_ACTIONS:
        raise ValueError(f"it has {space.n:,} actions, and the limit is {MOST_ACTIONS:,}")
    first = int(getattr(space, "start", 0))
    return tuple(known) if len(set(known)) == space.n else tuple(map(str, range(first, first + int(space.n))))


def action_bounds(space: Any) -> tuple[tuple[float, float], ...]:
    """Return the least and the largest value of each number in a `Box` of actions, or else nothing."""
    if not _is_a(space, "Box"):
        return ()
    if np.dtype(space.dtype).kind != "f":
        raise ValueError("its actions are a Box of whole numbers; wrap it so that they are Discrete or real")
    if not 0 < (size := math.prod(space.shape)) <= MOST_ACTIONS:
        raise ValueError(f"its actions have {size:,} dimensions, and should have 1 to {MOST_ACTIONS:,}")
    low, high = (np.broadcast_to(x, space.shape).ravel().tolist() for x in (space.low, space.high))
    return tuple(zip(low, high, strict=True))


def as_action(space: Any, words: Any) -> np.ndarray:
    """Return the continuous actions whose float32 bits came over the bridge, in the form that `space` has."""
    numbers = np.array(words, np.int32).view(np.float32)
    shaped = numbers.reshape(*numbers.shape[:-1], *space.shape).astype(space.dtype)
    return np.clip(shaped, space.low, space.high)  # A float64 bound may have been rounded outwards.


def _is_a(space: Any, name: str) -> bool:
    return any(kind.__name__ == name for kind in type(space).__mro__)  # gymnax has its own classes.


def _parts(space: Any) -> Iterator[Any]:
    """Give the arrays that a space consists of, in the order in which Gymnasium flattens them."""
    from gymnasium import spaces

    flat = spaces.Box, spaces.Discrete, spaces.MultiBinary, spaces.MultiDiscrete
    if isinstance(space, spaces.Dict | spaces.Tuple):
        for part in space.values() if isinstance(space, spaces.Dict) else space:
            yield from _parts(part)
    elif isinstance(space, flat):
        yield space
    else:
        supported = ", ".join(kind.__name__ for kind in flat)
        raise ValueError(
            f"its observations have a {type(space).__name__} space; "
            f"wrap it so that they have only {supported}, or a Dict or Tuple of those"
        )
