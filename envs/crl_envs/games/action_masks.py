"""Finding the legal actions, in any of the places where environments put them."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from crl_envs.games.checks import BadOutputError

KEYS = ("action_mask", "action_masks", "legal_action_mask")
_FIX = "If it is not meant to be obeyed, set env.action_masks=false"


def masks_in(*holders: Any) -> list[Any]:
    """Return the action masks in those of `holders`, such as an observation and its `info`, that have any."""
    return [holder[key] for holder in holders if isinstance(holder, Mapping) for key in KEYS if key in holder]


def illegal_actions(masks: Iterable[Any], count: int, ended: bool = False) -> np.ndarray:
    """Return which of `count` actions the masks rule out. A state that has `ended` may have none left."""
    illegal = np.zeros(count, bool)
    for mask in masks:
        if mask is None:
            continue
        if np.size(mask) != count:
            raise BadOutputError(f"an action mask has shape {np.shape(mask)} for {count} actions. {_FIX}")
        if not np.isin(mask, (0, 1)).all():
            raise BadOutputError(f"an action mask holds other values than 0 and 1, or false and true. {_FIX}")
        illegal |= np.ravel(mask) == 0
    if illegal.all() and not ended:
        raise BadOutputError(f"an action mask allows no action, though the episode goes on. {_FIX}")
    return illegal & ~illegal.all()
