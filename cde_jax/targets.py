"""What DQN reads from its replay: n-step transitions, and the futures of transitions."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from crl_jax.replay import Replay
from crl_jax.trajectory import Trajectory


class Future(NamedTuple):
    """A transition's action and final observation, then its successors' as far as they are `known`."""

    action: Array
    observation: Any
    known: Array


def n_step_transitions(
    replay: Replay, places: Array, most: int, count: Array | int, power: Array | float = 1.0
) -> Trajectory:
    """Join each stored transition with its successors, `count` in all if there are, into one.

    Args:
        replay: A linked replay of transitions.
        places: Where the first ones lie.
        most: A static bound on `count`.
        count: The n of the n-step transitions.
        power: Discounts are raised to this power, which stands for another γ.
    """
    first = replay.at(places)
    reward, discount = first.reward, first.discount**power
    for done in range(1, most):
        places, goes_on = replay.successors(places, done < count)
        later = replay.at(places)
        reward += jnp.where(goes_on, discount * later.reward, 0.0)
        discount *= jnp.where(goes_on, later.discount**power, 1.0)
    last = replay.at(places)
    return first._replace(
        reward=reward,
        discount=discount,
        final_observation=last.final_observation,
        final_action_mask=last.final_action_mask,
    )


def futures(replay: Replay, places: Array, length: int) -> Future:
    """Return the next `length` steps from each of these places, along a new last batch axis."""
    steps = [(places, jnp.ones(places.shape, bool))]
    for _ in range(length - 1):
        steps.append(replay.successors(steps[-1][0]))
    places, known = jax.tree.map(lambda *parts: jnp.stack(parts, -1), *steps)
    rows = replay.at(places)
    return Future(rows.action, rows.final_observation, known & (rows.discount > 0))
