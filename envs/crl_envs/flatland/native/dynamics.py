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
    """Everything that changes in an episode. Each array but `time` has one entry for each train.

    Attributes:
        time: The number of steps so far.
        place: 4 × the number of the train's cell + its heading. It is the start while the train waits, and
            the target once it has arrived.
        state: The number of its `TrainState` in Flatland. Padding is `DONE`.
        progress: How far it is through its cell, in the parts that `Speeds` divides a cell into.
        broken_for: The number of steps until it is repaired.
    """

    time: Array
    place: Array
    state: Array
    progress: Array
    broken_for: Array

    @property
    def on_map(self) -> Array:
        """Whether each train has departed and not yet arrived."""
        return (self.state >= MOVING) & (self.state < DONE)

    @property
    def done(self) -> Array:
        """Whether each train has arrived, or is padding."""
        return self.state == DONE

    @property
    def standing(self) -> Array:
        """Whether each train is stopped or broken on the map. Any other train has its full speed."""
        return (self.state == STOPPED) | (self.state == MALFUNCTION)


class Rewards(NamedTuple):
    """Whether a step brought each train `closer` to its target, and Flatland's own `lateness` reward."""

    closer: Array
    lateness: Array


def start(railway: Railway) -> Trains:
    """Return the trains as they are at the start of an episode."""
    zeros, state = jnp.zeros_like(railway.timetable.start), jnp.where(railway.present, WAITING, DONE)
    return Trains(jnp.int32(0), railway.timetable.start, state.astype(jnp.int32), zeros, zeros)


def is_over(railway: Railway, trains: Trains) -> Array:
    """Return whether all trains have arrived, or the time limit is reached."""
    return trains.done.all() | (trains.time >= railway.terms.time_limit)


def deciding(railway: Railway, trains: Trains) -> Array:
    """Return Flatland's `action_required`: whether each train is ready to depart or could leave its cell."""
    return (trains.state == READY_TO_DEPART) | (trains.on_map & _at_exit(railway, trains))


def speed(railway: Railway, trains: Trains) -> Array:
    """Return each train's current speed in cells a step, which is 0 while it stands."""
    return jnp.where(trains.standing, 0.0, railway.speeds.value)


def steps_to_arrive(railway: Railway, trains: Trains, moves: Array | int) -> Array:
    """Return the fewest steps in which each train could make `moves` moves on the map, without rounding."""
    speeds, due = railway.speeds, railway.timetable.earliest_departure - trains.time
    # A waiting train first gets ready, and then takes a step to enter its start.
    entry = jnp.where(trains.on_map, 0, jnp.maximum(due, trains.state == WAITING) + 1)
    return (
        jnp.maximum(entry, trains.broken_for + ~trains.on_map)
        + (moves - trains.progress / speeds.denominator) / speeds.value
    )


def place_after(railway: Railway, place: Array, actions: Array) -> Array:
    """Return where each action leads, or `NOWHERE` if it is invalid. A turn with no exit goes straight on."""
    left, right = railway.action(place, 0), railway.action(place, 1)
    turning = (actions == LEFT) | (actions == RIGHT)
    wanted = jnp.where(turning & ((actions == left) | (actions == right)), actions, FORWARD)
    ahead = railway.exit(place, (wanted == right).astype(jnp.int32))
    return jnp.where((wanted == left) | (wanted == right), ahead, NOWHERE)


def as_actions(actions: Any, trains: Trains) -> Array:
    """Return `actions` as an array with an integer for each train, or raise a `ValueError`."""
    if not isinstance(actions, Mapping):
        actions = jnp.asarray(actions)
        if actions.shape == trains.place.shape and jnp.issubdtype(actions.dtype, jnp.integer):
            return actions
    raise ValueError(
        f"actions should be an array of {len(trains.place)} integers: one per train, padding too"
    )


def advance(railway: Railway, trains: Trains, actions: Array, breakdowns: Array) -> tuple[Trains, Rewards]:
    """Make one step of the simulation, as flatland-rl's `RailEnv.step` does.

    Args:
        railway: The scenario.
        trains: The state before the step.
        actions: One of Flatland's five actions for each train.
        breakdowns: For how many steps each train breaks down now. It is ignored for a broken train.

    Returns:
        The next state and the rewards. Once the episode is over, nothing changes and the rewards are 0.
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
    """Return the number of the train in each cell, or `NOWHERE`."""
    cells = jnp.where(trains.on_map, trains.place >> 2, railway.cells)
    return jnp.full(railway.cells, NOWHERE).at[cells].max(jnp.arange(len(cells)), mode="drop")


def _at_exit(railway: Railway, trains: Trains) -> Array:
    return trains.progress + railway.speeds.numerator >= railway.speeds.denominator


def _resolve(railway: Railway, trains: Trains, cells: Array, claims: Array) -> Array:
    """Return which `claims` to `cells` are granted. Nose-to-tail chains and closed rings move together."""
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
    """Return ⌈cells / speed⌉ exactly. The products may overflow, but their small difference is right."""
    numerator, denominator, value, *_ = speeds
    guess = (cells / value).astype(jnp.int32)
    return guess - (guess * numerator - cells * denominator) // numerator
