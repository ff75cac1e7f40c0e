"""Scenarios as arrays on the device, and what the simulator looks up in them."""

from numbers import Integral
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from flax import struct
from jax import Array

from crl_envs.flatland.native.lookups import computed_once, look_up
from crl_envs.flatland.native.network import STAY


class Track(NamedTuple):
    """The tables of all networks, one after another, so that small maps need no padding.

    Attributes:
        positions: Per cell, its row and column.
        exits: Per place, where its two exits lead, and then the place itself.
        actions, oncoming, halts: Per place, as in `Network`.
        branches: Per place, its branch's length, end and first unusable switch.
        nodes: Per place, as in `Branches`.
        routes: Per network, target and place, as in `Network.routes`.
        first_targets: Per network, set of targets and place, as in `Branches.first_of`.
    """

    positions: Array
    exits: Array
    actions: Array
    oncoming: Array
    halts: Array
    branches: Array
    nodes: Array
    routes: Array
    first_targets: Array


class Speeds(NamedTuple):
    """Exact speeds, in which a train moves `numerator` of a cell's `denominator` parts in each step.

    Attributes:
        value: Their ratio.
        due: By distance, the step at which the observation expects the train there.
        moves: By step, how many moves the predictor expects it to have made.
    """

    numerator: Array
    denominator: Array
    value: Array
    due: Array
    moves: Array


class Timetable(NamedTuple):
    """Each train's trip. `routes` is where its routes begin in `Track`, and `speed` is a row of `Speeds`."""

    start: Array
    target: Array
    earliest_departure: Array
    latest_arrival: Array
    speed: Array
    routes: Array


class Terms(NamedTuple):
    """A scenario's scalars. `places` and `first_targets` are where its rows of `Track` begin."""

    train_count: Array
    time_limit: Array
    breakdown_probability: Array
    shortest_breakdown: Array
    longest_breakdown: Array
    places: Array
    first_targets: Array


class Railway(struct.PyTreeNode):
    """One scenario on the device, from `Pool.railway`. In its methods' arguments, the last axis is the train.

    Attributes:
        cells: An upper bound on the number of cells in its network.
    """

    track: Track
    terms: Terms
    timetable: Timetable
    speeds: Speeds
    cells: int = struct.field(pytree_node=False)

    @property
    def present(self) -> Array:
        """Whether each train belongs to the scenario, and is not padding."""
        return jnp.arange(len(self.timetable.start)) < self.terms.train_count

    def at(self, table: Array, place: Array, *columns: Any) -> Array:
        """Look up `place`, and any further `columns`, in one of the tables of `track`."""
        return look_up(table, self.terms.places + place, *columns).astype(jnp.int32)

    def exit(self, place: Array, side: Any) -> Array:
        """Return the place that the exit on `side` leads to, or −1. Side 0 is the leftmost exit."""
        return self.at(self.track.exits, place, side)

    def action(self, place: Array, side: Any) -> Array:
        """Return the action that takes the exit on `side`, or 0 if there is no such exit."""
        return self.at(self.track.actions, place, side)

    def distance(self, place: Array) -> Array:
        """Return the fewest moves from `place` to each train's target, or −1 if there is no route."""
        return self._route(place) >> 2

    def best_side(self, place: Array) -> Array:
        """Return the side that a shortest route takes, or `STAY` on the target and without a route."""
        return self._route(place) & (STAY | 1)

    def first_target(self, place: Array) -> Array:
        """Return how far along the branch from `place` the first target of any train is, or −1."""
        return look_up(self.track.first_targets, self.terms.first_targets + place).astype(jnp.int32)

    def position(self, place: Array) -> Array:
        """Return the row and column of `place`, on a new last axis."""
        return self.track.positions[(self.terms.places + place) >> 2].astype(jnp.int32)

    def _route(self, place: Array) -> Array:
        return look_up(self.track.routes, self.timetable.routes + place).astype(jnp.int32)


class Pool(struct.PyTreeNode):
    """Many scenarios on the device, from `make_pool`.

    Pools that were made together share all their arrays, and each uses `size` rows from row `first` on.
    """

    track: Track
    terms: Terms
    timetables: Timetable
    speeds: Speeds
    first: Array
    size: Array
    cells: int = struct.field(pytree_node=False)

    @property
    def trains(self) -> int:
        """The length of the train axis."""
        return self.timetables.start.shape[-1]

    def wrap(self, index: Any) -> Array:
        """Check a scenario's index. A traced one cannot be refused, so it is taken modulo `size`."""
        if not jnp.issubdtype(jnp.result_type(index), jnp.integer):
            raise TypeError("a scenario's index should be a whole number")
        if (
            isinstance(index, Integral)
            and not isinstance(self.size, jax.core.Tracer)
            and not 0 <= int(index) < int(self.size)
        ):
            raise IndexError(f"the pool has no scenario {index}; choose from 0 to {int(self.size) - 1}")
        return jnp.int32(index) % self.size

    def railway(self, index: Array | int) -> Railway:
        """Return the scenario with this index."""
        row = self.first + self.wrap(index)
        terms, timetable = jax.tree.map(lambda x: x[row], (self.terms, self.timetables))
        speeds = jax.tree.map(lambda x: x[timetable.speed], self.speeds)
        return Railway(self.track, *computed_once((terms, timetable, speeds)), self.cells)
