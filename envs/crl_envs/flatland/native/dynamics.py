"""One step of flatland-rl 4.3: actions, conflicts, the state machine, speeds and rewards."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from flax import struct
from jax import Array

from crl_envs.flatland.native.branches import NOWHERE
from crl_envs.flatland.native.lookups import computed_once, look_up
from crl_envs.flatland.native.railway import Railway, Speeds
from crl_envs.flatland.rail import FORWARD, LEFT, RIGHT, STOP

# Flatland's `TrainState`.
WAITING, READY_TO_DEPART, MALFUNCTION_OFF_MAP, MOVING, STOPPED, MALFUNCTION, DONE = range(7)


class Trains(struct.PyTreeNode):
    """All that changes in an episode. Every array but `time` has one entry per train. Padding is `DONE`.

    Attributes:
        place: The start while a train waits, and the target once it has arrived. `place % 4` is its heading.
        progress: How far it is through its cell, in the parts of `Speeds`.
        broken_for: The steps until it is repaired.
    """

    time: Array
    place: Array
    state: Array
    progress: Array
    broken_for: Array

    @property
    def on_map(self) -> Array:
        return (self.state >= MOVING) & (self.state < DONE)

    @property
    def done(self) -> Array:
        return self.state == DONE

    @property
    def standing(self) -> Array:
        """Its speed is then 0, and otherwise its greatest."""
        return (self.state == STOPPED) | (self.state == MALFUNCTION)


class Rewards(NamedTuple):
    """Per train: whether the step brought it `closer` to its target, and Flatland's own reward."""

    closer: Array
    lateness: Array


def start(railway: Railway) -> Trains:
    zeros, state = jnp.zeros_like(railway.timetable.start), jnp.where(railway.present, WAITING, DONE)
    return Trains(jnp.int32(0), railway.timetable.start, state.astype(jnp.int32), zeros, zeros)


def is_over(railway: Railway, trains: Trains) -> Array:
    return trains.done.all() | (trains.time >= railway.terms.time_limit)


def deciding(railway: Railway, trains: Trains) -> Array:
    """Flatland's `action_required`: it is ready to depart, or could leave its cell in the next step."""
    return (trains.state == READY_TO_DEPART) | (trains.on_map & _at_exit(railway, trains))


def speed(railway: Railway, trains: Trains) -> Array:
    return jnp.where(trains.standing, 0.0, railway.speeds.value)


def steps_to_arrive(railway: Railway, trains: Trains, moves: Array | int) -> Array:
    """How soon each could have made that many moves on the map, not rounded."""
    speeds, due = railway.speeds, railway.timetable.earliest_departure - trains.time
    # A waiting train first gets ready, and then takes a step to enter its start.
    entry = jnp.where(trains.on_map, 0, jnp.maximum(due, trains.state == WAITING) + 1)
    return (
        jnp.maximum(entry, trains.broken_for + ~trains.on_map)
        + (moves - trains.progress / speeds.denominator) / speeds.value
    )


def place_after(railway: Railway, place: Array, actions: Array) -> Array:
    """Where each action leads, or `NOWHERE` if it is invalid. Without its exit, a turn goes straight on."""
    left, right = railway.action(place, 0), railway.action(place, 1)
    turning = (actions == LEFT) | (actions == RIGHT)
    wanted = jnp.where(turning & ((actions == left) | (actions == right)), actions, FORWARD)
    ahead = railway.exit(place, (wanted == right).astype(jnp.int32))
    return jnp.where((wanted == left) | (wanted == right), ahead, NOWHERE)


def as_actions(actions: Any, trains: Trains) -> Array:
    if not isinstance(actions, Mapping):
        actions = jnp.asarray(actions)
        if actions.shape == trains.place.shape and jnp.issubdtype(actions.dtype, jnp.integer):
            return actions
    raise ValueError(
        f"actions should be an array of {len(trains.place)} integers: one per train, padding too"
    )


def advance(railway: Railway, trains: Trains, actions: Array, breakdowns: Array) -> tuple[Trains, Rewards]:
    """`RailEnv.step`. A train that is not broken yet breaks down for as many steps as `breakdowns` says.

    Once the episode is over, nothing changes and no reward is given.
    """
    actions, over = as_actions(actions, trains), is_over(railway, trains)
    time, state, timetable = trains.time + 1, trains.state, railway.timetable
    broken_for = jnp.where(trains.broken_for > 0, trains.broken_for, breakdowns)
    broken, due = broken_for > 0, time >= timetable.earliest_departure
    ahead = place_after(railway, trains.place, actions)
    valid, moves, stops = ahead >= 0, (actions >= LEFT) & (actions <= RIGHT), actions == STOP

    ready, repaired = state == READY_TO_DEPART, (state == MALFUNCTION_OFF_MAP) & ~broken & due
    # A ready train claims its start even if it has just broken down.
    enters = valid & ((ready & moves) | (repaired & (moves | stops)))
    runs = trains.on_map & valid & ~broken & jnp.where(state == MOVING, ~stops, moves)
    leaves = runs & _at_exit(railway, trains)
    wanted = jnp.where(leaves, ahead, trains.place)
    granted = _resolve(railway, trains, wanted >> 2, enters | leaves)
    runs &= granted | ~leaves

    waiting = jnp.where(due | ready, READY_TO_DEPART, WAITING)
    entering = jnp.where(granted, jnp.where(moves, MOVING, STOPPED), waiting)
    state = jnp.where(
        trains.on_map,
        jnp.where(broken, MALFUNCTION, jnp.where(runs, MOVING, STOPPED)),
        jnp.where(broken, MALFUNCTION_OFF_MAP, entering),
    )
    place = jnp.where(granted, wanted, trains.place)
    arrives = (state == MOVING) & (place >> 2 == timetable.target) & ~trains.done
    travelled = railway.speeds.numerator - jnp.where(leaves, railway.speeds.denominator, 0)
    after = Trains(
        time,
        place,
        jnp.where(arrives | trains.done, DONE, state),
        trains.progress + jnp.where(runs, travelled, 0),
        jnp.maximum(broken_for - 1, 0),
    )
    after = computed_once(
        jax.tree.map(lambda old, new: jnp.where(over, old, new).astype(old.dtype), trains, after)
    )
    closer, lateness = _rewards(railway, trains, after, arrives)
    return after, Rewards(closer & ~over, jnp.where(over, 0, lateness))


def occupants(railway: Railway, trains: Trains) -> Array:
    """The train in each cell, or `NOWHERE`."""
    cells = jnp.where(trains.on_map, trains.place >> 2, railway.cells)
    return jnp.full(railway.cells, NOWHERE).at[cells].max(jnp.arange(len(cells)), mode="drop")


def _at_exit(railway: Railway, trains: Trains) -> Array:
    return trains.progress + railway.speeds.numerator >= railway.speeds.denominator


def _resolve(railway: Railway, trains: Trains, cells: Array, claims: Array) -> Array:
    """Which `claims` to `cells` are granted. Nose-to-tail chains and closed rings move together."""
    count = len(cells)
    own = jnp.arange(count)
    first = jnp.full(railway.cells, count).at[jnp.where(claims, cells, railway.cells)].min(own, mode="drop")
    blocker = look_up(occupants(railway, trains), cells)
    blocker = jnp.where(claims & (blocker >= 0), blocker, own)
    swaps = (blocker != own) & (look_up(blocker, blocker) == own)
    stopped = ~claims | swaps | (look_up(first, cells) != own)
    # Each round looks twice as far up the queue. A link is 2 × the train ahead + whether any is stopped.
    links = 2 * blocker + stopped
    for _ in range((count - 1).bit_length() + 1):
        links = computed_once(look_up(links, links >> 1) | (links & 1))
    return links & 1 == 0


def _rewards(railway: Railway, before: Trains, after: Trains, arrives: Array) -> Rewards:
    was, distance = railway.distance(before.place), railway.distance(after.place)
    slack = railway.timetable.latest_arrival - after.time
    travel = _travel_time(railway.speeds, distance + 1)
    unfinished = jnp.where(after.on_map, slack - travel, -travel)
    at_limit = ~after.done & (after.time >= railway.terms.time_limit)
    lateness = jnp.minimum(jnp.where(arrives, slack, jnp.where(at_limit, unfinished, 0)), 0)
    return Rewards(arrives | ((distance >= 0) & (distance < was)), lateness)


def _travel_time(speeds: Speeds, cells: Array) -> Array:
    """⌈cells / speed⌉, exactly. The products may overflow, but their difference is small, and so is right."""
    numerator, denominator, value, *_ = speeds
    guess = (cells / value).astype(jnp.int32)
    return guess - (guess * numerator - cells * denominator) // numerator
