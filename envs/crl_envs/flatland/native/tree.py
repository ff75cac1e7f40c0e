"""Flatland's tree observation of depth 3, compiled. Arrays here are by node and train."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from crl_envs.flatland.native.dynamics import Trains, speed
from crl_envs.flatland.native.forecast import conflicts
from crl_envs.flatland.native.lookups import computed_once
from crl_envs.flatland.native.railway import Railway
from crl_envs.flatland.rail import FORWARD
from crl_envs.flatland.tree import DEPTH, HORIZON
from crl_jax.batching import scan_small_steps

_FAR = 1 << 30
# Without the root: by level, the node above each leaf, and by node, the first leaf below it.
_ANCESTORS = [
    2**level - 2 + (np.arange(2**DEPTH, dtype=np.int32) >> DEPTH - level) for level in range(1, DEPTH + 1)
]
_FIRST_LEAVES = np.concatenate(
    [np.arange(2**level, dtype=np.int32) << DEPTH - level for level in range(1, DEPTH + 1)]
)


class _Nodes(NamedTuple):
    """Nodes of the trees. `first` is how far `start` is from the train, and `length` stops at its target."""

    real: Array
    start: Array
    action: Array
    first: Array
    length: Array
    end: Array
    distance: Array


def tree(railway: Railway, trains: Trains, conflict_reach: int = HORIZON) -> Array:
    """Return the raw trees, by train and node: Flatland's 11 features, then the action that leads there.

    Node i has the children 2i + 1 and 2i + 2. A missing node has −inf. Conflicts are sought up to
    `conflict_reach` cells ahead. The trees of trains that have arrived mean nothing.
    """
    if not 1 <= conflict_reach <= HORIZON:
        raise ValueError(
            f"conflict_reach should be from 1 to {HORIZON}, which is as far as the predictor looks"
        )
    levels = _levels(railway, trains)
    nodes = computed_once(jax.tree.map(lambda *parts: jnp.concatenate(parts), *levels))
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
        _first_conflict(railway, trains, nodes, conflict_reach),
        ahead(unusable, unusable < nodes.length - on_target),
        ahead(last, on_target | (nodes.end >= 0)),
        jnp.where(nodes.distance < 0, jnp.inf, nodes.distance - last),
        same,
        opposite,
        broken_for,
        slowest,
    ]
    distance = railway.distance(trains.place)
    root: list[Any] = [0] * 6 + [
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
    """Return each node's nearest train, counts by direction, longest breakdown and lowest speed.

    Every node is compared with every place of every train's cell. That is quadratic, but it vectorises.
    """
    table = railway.track.nodes
    turn, copy = np.divmod(np.arange(4 * table.shape[1])[:, None], table.shape[1])
    low, size, level = (railway.at(table, trains.place ^ turn, copy, column) for column in range(3))
    # As integers, which the compiler may combine in any order. Positive floats' bits keep their order.
    speeds = jnp.where(turn == 0, speed(railway, trains), 1.0).view(jnp.int32)
    marks = (
        low,
        size * trains.on_map,
        level,
        np.int32(np.where(turn == 0, 1, 1 << 16)),
        trains.broken_for,
        speeds,
    )
    low, size, level, count, broken_for, speeds = computed_once(
        [x.ravel() for x in jnp.broadcast_arrays(*marks)]
    )
    branches = railway.at(table, nodes.start, 0, 0), railway.at(table, nodes.start, 0, 2), nodes.length
    number, depth, length = (x[:, None] for x in computed_once([x.ravel() for x in branches]))

    index = depth - level
    hit = (jnp.uint32(number - low) < jnp.uint32(size)) & (index < length)
    neutral: tuple[Any, ...] = tuple(np.array([_FAR, 0, 0, np.float32(1).view(np.int32)], np.int32))
    found = jax.lax.reduce(
        tuple(
            jnp.where(hit, value, none)
            for value, none in zip((index, count, broken_for, speeds), neutral, strict=True)
        ),
        neutral,
        lambda a, b: (jnp.minimum(a[0], b[0]), a[1] + b[1], jnp.maximum(a[2], b[2]), jnp.minimum(a[3], b[3])),
        (1,),
    )
    nearest, count, broken_for, speeds = (x.reshape(nodes.start.shape) for x in found)
    return nearest, count & 0xFFFF, count >> 16, broken_for, speeds.view(jnp.float32)


def _first_conflict(railway: Railway, trains: Trains, nodes: _Nodes, reach: int) -> Array:
    """Return the distance to each node's first conflict. Bit d of a word is the cell at distance d."""
    first, beyond = (
        1 << jnp.minimum(x, reach + 1).astype(jnp.uint32) for x in (nodes.first, nodes.first + nodes.length)
    )
    right_turns: Any = sum(first[above] * (above[:, None] % 2 == 1) for above in _ANCESTORS)
    right_turns = computed_once(right_turns.T)  # With the eight leaves last, they fill a vector register.

    def move(place: Array, distance: Any) -> tuple[Array, Array]:
        place = jnp.maximum(railway.exit(place, jnp.int32(right_turns >> distance & 1)), 0)
        return place, place

    distances = np.arange(1, reach + 1, dtype=np.uint32)
    paths = scan_small_steps(move, jnp.broadcast_to(trains.place[:, None], right_turns.shape), distances)[1]
    found = computed_once(conflicts(railway, trains, paths))
    by_leaf: Any = computed_once(sum(jnp.uint32(found[d - 1]) << d for d in distances))
    on_node = by_leaf.T[_FIRST_LEAVES] & (beyond - first)
    return jnp.where(on_node > 0, jax.lax.population_count(~on_node & (on_node - 1)), jnp.inf)
