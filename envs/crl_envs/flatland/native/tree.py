"""Flatland's tree observation of depth 3, compiled. Arrays here are by node and train."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from crl_envs.flatland.native.dynamics import Trains, speed
from crl_envs.flatland.native.forecast import conflicts
from crl_envs.flatland.native.railway import Railway
from crl_envs.flatland.rail import FORWARD
from crl_envs.flatland.tree import DEPTH, HORIZON

_FAR = 1 << 30


class _Nodes(NamedTuple):
    """`first` is how far `start` is from the train. `length` counts places, up to its own target."""

    real: Array
    start: Array
    action: Array
    first: Array
    length: Array
    end: Array
    distance: Array


def tree(railway: Railway, trains: Trains, conflict_reach: int = HORIZON) -> Array:
    """By train and node, Flatland's first 11 features, then the action that leads to the node.

    Node i has the children 2i + 1 and 2i + 2. A missing node has −inf. Conflicts are sought up to
    `conflict_reach` cells ahead. The trees of trains that have arrived mean nothing.
    """
    levels = _levels(railway, trains)
    nodes = jax.tree.map(lambda *parts: jnp.concatenate(parts), *levels)
    last = nodes.length - 1
    on_target = nodes.distance == last

    def ahead(index: Array, found: Array) -> Array:
        return jnp.where(found & (index >= 0), nodes.first + index, jnp.inf)

    other_target = railway.first_target(nodes.start)
    unusable = railway.at(railway.track.branches, nodes.start, 2)
    nearest, same, opposite, broken_for, slowest = _trains_on(railway, trains, nodes)
    features = [
        ahead(last, on_target),
        ahead(other_target, other_target < nodes.length - on_target),
        ahead(nearest, nearest < _FAR),
        _first_conflict(railway, trains, levels, conflict_reach),
        ahead(unusable, unusable < nodes.length - on_target),
        ahead(last, on_target | (nodes.end >= 0)),
        jnp.where(nodes.distance < 0, jnp.inf, nodes.distance - last),
        same,
        opposite,
        broken_for,
        slowest,
    ]
    distance = railway.distance(trains.place)
    root = [0] * 6 + [
        jnp.where(distance < 0, jnp.inf, distance),
        0,
        0,
        trains.broken_for,
        speed(railway, trains),
    ]
    columns = [jnp.where(nodes.real, column, -jnp.inf) for column in features]
    columns.append(jnp.where(nodes.real, nodes.action, FORWARD))
    columns = [
        jnp.concatenate([jnp.broadcast_to(own, (1, len(distance))), column], dtype=jnp.float32).T
        for own, column in zip([*root, FORWARD], columns, strict=True)
    ]
    return jnp.stack(columns, -1)


def _levels(railway: Railway, trains: Trains) -> list[_Nodes]:
    end = trains.place[None]
    first, goes_on, levels = jnp.ones_like(end), jnp.ones(end.shape, bool), []
    for _ in range(DEPTH):
        end, first, goes_on = (x.repeat(2, 0) for x in (end, first, goes_on))
        side = np.arange(len(end))[:, None] % 2
        start, action = railway.exit(end, side), railway.action(end, side)
        real, distance = goes_on & (start >= 0), railway.distance(start)
        length, end = (railway.at(railway.track.branches, start, column) for column in range(2))
        # A branch offers no choice, so the target is on it if it is near enough.
        has_target = (distance >= 0) & (distance < length)
        levels.append(
            _Nodes(real, start, action, first, jnp.where(has_target, distance + 1, length), end, distance)
        )
        first, goes_on = first + length, real & ~has_target & (end >= 0)
    return levels


def _trains_on(railway: Railway, trains: Trains, nodes: _Nodes) -> tuple[Array, ...]:
    """The index of the nearest, the counts by direction, the longest breakdown and the lowest speed."""
    table = railway.track.nodes
    number, depth = (railway.at(table, nodes.start, 0, column).ravel()[:, None] for column in (0, 2))
    turn, copy = np.divmod(np.arange(4 * table.shape[1])[:, None], table.shape[1])
    places = trains.place ^ turn
    low, size, level = (railway.at(table, places, copy, column) for column in range(3))

    def flat(x: Array) -> Array:
        return jnp.broadcast_to(x, places.shape).ravel()

    index = depth - flat(level)
    hit = ((number - flat(low)).astype(jnp.uint32) < flat(size * trains.on_map).astype(jnp.uint32)) & (
        index < nodes.length.ravel()[:, None]
    )
    same = flat(turn == 0)
    speeds = jax.lax.bitcast_convert_type(jnp.where(same, flat(speed(railway, trains)), 1.0), jnp.int32)
    one = np.float32(1).view(np.int32)
    nearest, counts, broken_for, slowest = jax.lax.reduce(
        (
            jnp.where(hit, index, _FAR),
            jnp.where(hit, jnp.where(same, 1, 1 << 16), 0),
            jnp.where(hit, flat(trains.broken_for), 0),
            jnp.where(hit, speeds, one),
        ),
        (_FAR, 0, 0, one),
        lambda a, b: (jnp.minimum(a[0], b[0]), a[1] + b[1], jnp.maximum(a[2], b[2]), jnp.minimum(a[3], b[3])),
        (1,),
    )
    slowest = jax.lax.bitcast_convert_type(slowest, jnp.float32)
    return tuple(
        x.reshape(nodes.start.shape) for x in (nearest, counts & 0xFFFF, counts >> 16, broken_for, slowest)
    )


def _first_conflict(railway: Railway, trains: Trains, levels: list[_Nodes], reach: int) -> Array:
    leaves, distances = 2**DEPTH, np.arange(1, reach + 1)[:, None, None]
    # The way to each leaf takes a right exit where a right child begins.
    sides = sum(
        ((level.first == distances) & (np.arange(len(level.first))[:, None] % 2 == 1)).repeat(
            leaves // len(level.first), 1
        )
        for level in levels
    )

    def move(place: Array, side: Array) -> tuple[Array, Array]:
        place = jnp.maximum(railway.exit(place, side), 0)
        return place, place

    here = jnp.broadcast_to(trains.place, (leaves, len(trains.place)))
    found = conflicts(railway, trains, jax.lax.scan(move, here, sides.astype(jnp.int32))[1])
    firsts = []
    for level in levels:
        inside = (distances >= level.first) & (distances < level.first + level.length)
        firsts.append(jnp.where(found[:, :: leaves // len(level.first)] & inside, distances, _FAR).min(0))
    first = jnp.concatenate(firsts)
    return jnp.where(first < _FAR, first, jnp.inf)
