"""The `routes` observation: what each train would meet on the whole of each of its two routes."""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from crl_envs.flatland.native import routes as routing
from crl_envs.flatland.native.dynamics import Trains, occupants, steps_to_arrive
from crl_envs.flatland.native.lookups import computed_once, look_up
from crl_envs.flatland.native.railway import Railway
from crl_envs.flatland.native.routes import Routes, Stretches

OPPONENTS, _NEAR = 3, 24
_OWN, _PER_ROUTE, _PER_OPPONENT = 10, 23, 21
# Every feature is a multiple of 1 / this, so that a byte holds it.
_PARTS, _NEVER = 32, 1e4


@dataclass(frozen=True)
class RouteVector:
    """The layout of the `routes` observation: the train's features, then each route's and its opponents'."""

    size: int = _OWN + 2 * (_PER_ROUTE + OPPONENTS * _PER_OPPONENT)

    def pack(self, observation: Array) -> Array:
        """Compress observations to bytes, for storing in a replay buffer."""
        return jnp.round(observation * _PARTS).clip(-127, 127).astype(jnp.int8)

    def unpack(self, packed: Array) -> Array:
        """Undo `pack`."""
        return packed.astype(jnp.float32) / _PARTS


class _Train(NamedTuple):
    """What matters of a train to itself and to others. Times are in steps from now.

    Attributes:
        pace: The steps that a cell takes.
        head_start: With `pace` × moves, when it could have made those moves.
        slack: What it would have to spare at the time limit.
        halt: The moves to the next cell at which it is asked whether to go on. `now` if it is asked now.
        fork: The moves to the next cell at which it can choose between exits.
    """

    on_map: Array
    standing: Array
    broken_for: Array
    stuck: Array
    number: Array
    pace: Array
    head_start: Array
    slack: Array
    now: Array
    halt: Array
    fork: Array

    def time(self, moves: Array) -> Array:
        return jnp.maximum(self.head_start + self.pace * moves, 0)


def outlook(railway: Railway, trains: Trains, stuck: Array, asked: Array) -> Array:
    """Return each train's `routes` observation. Those of trains that have arrived mean nothing."""
    routes = routing.follow(railway, trains)
    users, own = (
        computed_once(routing.users(railway, routes)),
        computed_once(_describe(railway, trains, stuck, asked)),
    )
    against, along = (
        computed_once(routing.shared(railway, trains, routes, users, way)) for way in (True, False)
    )
    # From the start of the route, to the next cell at which the train could wait after moving now.
    next_halt = jnp.where(trains.on_map, 1 + railway.at(railway.track.halts, routes.places[1]), own.halt)
    slack = railway.terms.time_limit - trains.time - own.time(routes.moves)
    per_route = [
        *_route(railway, trains, routes, own, slack, next_halt),
        *_train_ahead(railway, trains, routes, own),
        _squash(
            _crossing(
                users,
                look_up(
                    routes.places, jnp.minimum(next_halt, routing.REACH), np.arange(2)[:, None], own.number
                ),
            )
        ),
        *_traffic(own, against, along, slack, next_halt),
        *_opponents(railway, routes, own, against, slack, next_halt),
    ]
    alone = [
        own.on_map,
        own.standing,
        own.stuck,
        railway.speeds.value,
        _squash(own.slack),
        jnp.sign(own.slack),
        _squash(own.slack + railway.timetable.latest_arrival.astype(jnp.float32) - railway.terms.time_limit),
        _squash(_crossing(users, trains.place)),
        routing.sides(railway, trains)[0],
        _squash(
            jnp.full(len(stuck), railway.terms.breakdown_probability * railway.terms.longest_breakdown * 100)
        ),
    ]
    both = jnp.stack(per_route, -1, dtype=jnp.float32) * routes.exists[..., None]
    vector = RouteVector()
    return vector.unpack(vector.pack(jnp.concatenate([jnp.stack(alone, -1, dtype=jnp.float32), *both], -1)))


def _squash(x: Array) -> Array:
    """Compress a number logarithmically, so that it is fine near zero and still grows at a thousand."""
    return jnp.sign(x) * jnp.log1p(jnp.abs(x)) / 2


def _describe(railway: Railway, trains: Trains, stuck: Array, asked: Array) -> _Train:
    halt, head_start = railway.at(railway.track.halts, trains.place), steps_to_arrive(railway, trains, 0)
    return _Train(
        trains.on_map,
        trains.standing,
        trains.broken_for,
        stuck,
        jnp.arange(len(stuck)),
        1 / railway.speeds.value,
        head_start,
        railway.terms.time_limit
        - trains.time
        - steps_to_arrive(railway, trains, railway.distance(trains.place)),
        asked,
        halt,
        railway.at(railway.track.branches, trains.place, 0) - 1,
    )


def _route(
    railway: Railway, trains: Trains, routes: Routes, own: _Train, slack: Array, next_halt: Array
) -> list[Array]:
    arrives = routes.moves >= 0
    return [
        routes.exists,
        ~arrives,
        _squash(routes.moves) * arrives,
        _squash((routes.moves - routes.moves[0]) * own.pace) * arrives,
        _squash(slack) * arrives,
        _squash(next_halt),
        _squash(railway.at(railway.track.branches, routes.places[1], 0)),
    ]


def _train_ahead(railway: Railway, trains: Trains, routes: Routes, own: _Train) -> list[Array]:
    """Describe the nearest train on the first cells of each route, whichever way it goes."""
    moves = np.arange(_NEAR)[:, None, None]
    places = routes.places[:_NEAR]
    other = computed_once(look_up(occupants(railway, trains), places >> 2))
    seen = (other >= 0) & (other != own.number) & (moves <= routes.moves)
    nearest = jnp.where(seen, moves, _NEAR).min(0)
    found, at = nearest < _NEAR, moves == nearest
    ahead = _of(own, number := (other * at).sum(0))
    features = [
        found,
        nearest == trains.on_map,
        _squash(_NEAR - nearest),
        look_up(trains.place, number) == (places * at).sum(0),
        1 / ahead.pace,
        ahead.standing,
        _squash(ahead.broken_for),
        ahead.stuck,
    ]
    return [feature * found for feature in features]


def _crossing(users: Array, place: Array) -> Array:
    """Count the trains whose routes enter the cell of `place` with another heading."""
    found = [look_up(row, place ^ turn) for row in users for turn in (1, 2, 3)]
    return jax.lax.population_count(jnp.stack(found)).sum(0, dtype=jnp.float32)


def _traffic(
    own: _Train, against: Stretches, along: Stretches, slack: Array, next_halt: Array
) -> list[Array]:
    """Return each route's features that are totals over all other trains."""
    other = _Train(*(x[:, None, None] for x in own))
    opposed = against.length > 0
    inside, entered = (
        opposed & (against.other_moves == 0) & other.on_map,
        opposed & (against.start <= next_halt),
    )
    first, joins = other.time(along.other_moves) < own.time(along.start), along.length > 0
    later_by = other.time(along.other_moves + along.length) - own.time(along.start + along.length)
    return [
        _squash(opposed.sum(0)),
        _squash(inside.sum(0)),
        _squash(entered.sum(0)),
        _squash((entered & inside).sum(0)),
        _squash(jnp.where(inside, against.start, routing.REACH).min(0)) * inside.any(0),
        # What being behind a slower train would leave of its slack, and of the slack of those behind it.
        _squash(slack - jnp.where(joins & first, later_by, 0).max(0).clip(0)),
        _squash(
            jnp.where(joins & ~first & (later_by < 0), other.slack + later_by, _NEVER).min(0).clip(max=100)
        ),
    ]


def _opponents(
    railway: Railway, routes: Routes, own: _Train, against: Stretches, slack: Array, next_halt: Array
) -> list[Array]:
    """Describe the trains that run against each route, ordered by how soon the two could meet."""
    others = _Train(*(x[:, None, None] for x in own))
    both_in = own.time(against.start) + others.time(against.other_moves)
    urgency, features = jnp.where(against.length > 0, both_in, jnp.inf), []
    own_fork = railway.at(railway.track.branches, routes.places[1], 0)
    for _ in range(OPPONENTS):
        number = computed_once(urgency.argmin(0))
        found, chosen = urgency.min(0) < jnp.inf, others.number == number
        urgency = jnp.where(chosen, jnp.inf, urgency)
        start, length, moves = computed_once([(x * chosen).sum(0) for x in against])
        other = _of(own, number)
        enter, leave = own.time(start), own.time(start + length)
        other_enters, other_leaves = other.time(moves), other.time(moves + length)
        columns = [
            found,
            (start == 0) & own.on_map,
            start <= next_halt,
            _squash(start),
            _squash(length),
            own_fork < start + length,
            (moves == 0) & other.on_map,
            other.on_map & (other.halt >= moves),
            _squash(moves),
            other.fork < moves + length,
            other.now,
            other.on_map,
            other.standing,
            other.stuck,
            other.number < own.number,
            _squash(other_enters - enter),
            _squash(other_enters - leave),
            _squash(other_leaves - enter),
            # Each one's slack if it were the one to wait.
            _squash(slack - (other_leaves - enter).clip(0)),
            _squash(other.slack - (leave - other_enters).clip(0)),
            1 / other.pace,
        ]
        features += [column * found for column in columns]
    return features


def _of(trains: _Train, number: Array) -> _Train:
    return computed_once(_Train(*(look_up(x, number) for x in trains)))
