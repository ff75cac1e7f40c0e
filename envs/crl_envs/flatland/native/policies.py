"""Rules that drive trains, compiled. Each gives every train's action, for `advance`."""

import jax
import jax.numpy as jnp
from jax import Array

from crl_envs.flatland.native.dynamics import Trains, deciding, occupants
from crl_envs.flatland.native.lookups import look_up
from crl_envs.flatland.native.network import STAY
from crl_envs.flatland.native.railway import Railway
from crl_envs.flatland.rail import ACTIONS, FORWARD, LEFT, NOTHING, RIGHT, STOP
from crl_jax.batching import largest_in_batch

_ON_ROUTE, _BEFORE_ONCOMING = 1, 2


def complete(railway: Railway, trains: Trains, decisions: Array) -> Array:
    """Return every train's action: its decision if it was asked, and otherwise one that keeps it going.

    Given "nothing", a slow train that broke down inside a cell would never restart, and never be asked again.
    """
    unasked = jnp.where(trains.on_map, some_move(railway, trains), NOTHING)
    return jnp.where(deciding(railway, trains), decisions, unasked)


def useful_actions(railway: Railway, trains: Trains) -> Array:
    """Return the action mask, indexed by train and action, which allows one action for each outcome."""
    actions = jnp.arange(len(ACTIONS))
    left, right = (railway.exit(trains.place, side)[:, None] >= 0 for side in range(2))
    moves = jnp.where(
        (trains.on_map & (railway.action(trains.place, 1) > 0))[:, None],
        # Where there is no exit to that side, left and right go straight on.
        (left & (actions == LEFT)) | (right & (actions == RIGHT)),
        actions == some_move(railway, trains)[:, None],
    )
    return (actions == STOP) | (moves & (trains.broken_for == 0)[:, None])


def shortest_path(railway: Railway, trains: Trains) -> Array:
    """Return the actions of trains that depart at once, and stop only if their targets are out of reach."""
    side = railway.best_side(trains.place)
    action = railway.action(trains.place, jnp.where(side == STAY, 0, side))
    return complete(railway, trains, jnp.where(railway.distance(trains.place) < 0, STOP, action))


def deadlock_avoidance(railway: Railway, trains: Trains) -> Array:
    """Return the actions that flatland-baselines' `DeadLockAvoidancePolicy` takes with its defaults.

    A train keeps to one shortest route. It moves only if, for each oncoming train on that route, more plain
    cells than there are such trains lie before the first of them and off that one's route. A train without
    a route, on which the original fails, stays off the map.
    """
    own, occupant = jnp.arange(len(trains.place)), occupants(railway, trains)
    distance = jnp.where(trains.done, 0, railway.distance(trains.place))

    def follow(moves: Array, carry: tuple[Array, ...]) -> tuple[Array, ...]:
        place, met, cells, oncoming = carry
        underway = moves < distance
        place = jnp.where(underway, railway.exit(place, _lowest_heading(railway, place)), place)
        other = look_up(occupant, place >> 2)
        meets = underway & (other >= 0) & (other != own) & (look_up(trains.place, other) != place)
        met |= meets
        plain = (railway.action((place & ~3) + jnp.arange(4)[:, None], 1) == 0).all(0)
        mark = jnp.where(met | ~plain, _ON_ROUTE, _BEFORE_ONCOMING) * underway
        return (
            place,
            met,
            cells.at[own, place >> 2].max(mark.astype(jnp.int8)),
            oncoming.at[own, other].max(meets),
        )

    empty = (
        jnp.zeros(len(own), bool),
        jnp.zeros((len(own), railway.cells), jnp.int8),
        jnp.zeros((len(own),) * 2, bool),
    )
    *_, cells, oncoming = jax.lax.fori_loop(
        0, largest_in_batch(distance.max()), follow, (trains.place, *empty)
    )
    # Zeros and ones, which even an accelerator's rounded products count exactly.
    free = (cells == _BEFORE_ONCOMING).astype(jnp.float32) @ (cells == 0).astype(jnp.float32).T
    held = (oncoming & (free <= oncoming.sum(1, keepdims=True))).any(1)
    action = railway.action(trains.place, _lowest_heading(railway, trains.place))
    return jnp.where(distance < 0, NOTHING, jnp.where(held | (distance == 0), STOP, action))


def _lowest_heading(railway: Railway, place: Array) -> Array:
    """Return the side that a shortest route takes. Ties go to the first of north, east, south and west."""
    left, right = railway.exit(place, 0), railway.exit(place, 1)
    right_is_as_short = (right >= 0) & (railway.distance(right) == railway.distance(place) - 1)
    return ((railway.best_side(place) == 1) | (right_is_as_short & (right & 3 < left & 3))).astype(jnp.int32)


def some_move(railway: Railway, trains: Trains) -> Array:
    """Return a valid move for each train: forward if possible, and otherwise the first valid turn."""
    left, right = (
        jnp.where(railway.exit(trains.place, side) >= 0, railway.action(trains.place, side), 0)
        for side in range(2)
    )
    return jnp.where((right == FORWARD) | (left + right == 0), FORWARD, jnp.where(left > 0, left, right))
