"""Flatland's shortest-path predictor, and the conflicts that the tree observation reads from it."""

import jax
import jax.numpy as jnp
from jax import Array

from crl_envs.flatland.native.dynamics import Trains
from crl_envs.flatland.native.railway import Railway, look_up
from crl_envs.flatland.tree import HORIZON

_ARRIVED = HORIZON + 1


def predict(railway: Railway, trains: Trains) -> Array:
    """Each train's place now and in each of the next 30 steps, by time and train.

    As in Flatland, it ignores departure times, breakdowns and progress, and makes at most 29 moves.
    """
    steps_per_cell = railway.speeds.denominator // railway.speeds.numerator

    def move(place: Array, _: None) -> tuple[Array, Array]:
        return railway.exit(place, railway.best_side(place)), place

    route = jax.lax.scan(move, trains.place, length=HORIZON)[1]
    moves = jnp.minimum(jnp.arange(HORIZON + 1)[:, None] // steps_per_cell, HORIZON - 1)
    return look_up(route, moves, jnp.arange(len(trains.place)))


def conflicts(railway: Railway, trains: Trains, paths: Array) -> Array:
    """Whether a train would meet another head on. `paths` has its places by distance from 1, path and train."""
    expected, count = predict(railway, trains), len(trains.place)
    # A word holds a count of trains for each heading, or for half of them if a byte would be too small.
    bits = 8 if count < 256 else 16
    words, per_word = bits // 8, 32 // bits

    def word_and_unit(heading: Array) -> tuple[Array, Array]:
        return heading // per_word, jnp.uint32(1) << (heading % per_word * bits).astype(jnp.uint32)

    def slot(place: Array, time: Array | int, word: Array | int) -> Array:
        return ((place >> 2) * (_ARRIVED + 1) + time) * words + word

    word, unit = word_and_unit(expected & 3)
    times = jnp.where(trains.done, _ARRIVED, jnp.arange(HORIZON + 1)[:, None])
    counted = railway.present & (~trains.done | (jnp.arange(HORIZON + 1)[:, None] == 0))
    table = jnp.zeros(railway.cells * (_ARRIVED + 1) * words, jnp.uint32)
    table = table.at[slot(expected, times, word).ravel()].add(
        (unit * counted).ravel(), mode="promise_in_bounds", wrap_negative_indices=False
    )

    due = railway.speeds.due.T[1 : len(paths) + 1, None]
    oncoming = railway.at(railway.track.oncoming, paths)
    found = jnp.zeros(paths.shape, bool)
    # Only the first of τ, τ − 1 and τ + 1 at which another train is expected there counts.
    for time in (due + 1, due - 1, due):
        time = jnp.minimum(time, HORIZON)
        own = look_up(expected, time, jnp.arange(count))
        own_word, own_unit = word_and_unit(own & 3)
        others = head_on = jnp.zeros(paths.shape, bool)
        for index in range(words):
            counts = look_up(table, slot(paths, time, index))
            others |= counts != jnp.where((own >> 2 == paths >> 2) & (own_word == index), own_unit, 0)
            fields = sum(
                (oncoming >> index * per_word + k & 1).astype(jnp.uint32)
                * jnp.uint32((1 << bits) - 1 << k * bits)
                for k in range(per_word)
            )
            head_on |= counts & fields != 0
        found = jnp.where(others, head_on, found)
    for index in range(words):
        found |= look_up(table, slot(paths, _ARRIVED, index)) != 0
    return found & (due <= HORIZON)
