"""Flatland's shortest-path predictor, and the conflicts that the tree observation reads from it."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from crl_envs.flatland.native.dynamics import Trains
from crl_envs.flatland.native.lookups import computed_once, look_up
from crl_envs.flatland.native.railway import Railway
from crl_envs.flatland.tree import HORIZON
from crl_jax.batching import scan_small_steps

_TIMES = np.arange(HORIZON + 1, dtype=np.int32)[:, None]


def predict(railway: Railway, trains: Trains) -> Array:
    """Return each train's expected place now and in each of the next 30 steps, indexed by time and train.

    As in Flatland, it ignores departure times, breakdowns and progress, and makes at most 29 moves.
    """

    def move(place: Array, _: None) -> tuple[Array, Array]:
        return railway.exit(place, railway.best_side(place)), place

    route = scan_small_steps(move, trains.place, length=HORIZON)[1]
    return look_up(route, railway.speeds.moves.T, jnp.arange(len(trains.place)))


def conflicts(railway: Railway, trains: Trains, paths: Array) -> Array:
    """Return where a train would meet another head on. `paths` is by distance from 1, train and path."""
    expected, count = computed_once(predict(railway, trains)), len(trains.place)
    # For each cell and time, a count of trains per heading: four to a word, or two if bytes are too small.
    bits = 8 if count < 256 else 16
    words, per_word = bits // 8, 32 // bits

    def unit(heading: Array | int, word: int) -> Array:
        return jnp.where(
            heading // per_word == word, jnp.uint32(1) << jnp.uint32(heading % per_word * bits), 0
        )

    due = railway.speeds.due.T[1 : len(paths) + 1]
    times = jnp.minimum(jnp.stack([due, due - 1, due + 1]), HORIZON)
    own, oncoming, times = computed_once(
        (look_up(expected, times, jnp.arange(count)), railway.at(railway.track.oncoming, paths), times)
    )
    own, times, cells = own[..., None], times[..., None], paths >> 2
    others = head_on = jnp.zeros((), bool)
    for word in range(words):
        amounts = unit(expected & 3, word) * ~trains.done
        counts = _count_at(railway.cells, expected >> 2, amounts, cells, times)
        opposing = sum(unit(heading, word) * jnp.uint32(oncoming >> heading & 1) for heading in range(4))
        counts, itself, opposing = computed_once((counts, unit(own & 3, word), opposing * (2**bits - 1)))
        others |= counts != jnp.where(own >> 2 == cells, itself, 0)
        head_on |= counts & opposing != 0
    # Only the first of τ, τ − 1 and τ + 1 at which another train is expected there counts.
    found = jnp.where(others[0], head_on[0], jnp.where(others[1], head_on[1], others[2] & head_on[2]))
    arrived = _tally(railway.cells, trains.place >> 2, trains.done & railway.present)
    return (found | (computed_once(look_up(arrived, cells)) > 0)) & (due <= HORIZON)[..., None]


def _count_at(cell_count: int, expected: Array, amounts: Array, cells: Array, times: Array) -> Array:
    """Sum the `amounts` of the trains that are `expected` in each of `cells` at each of `times`."""

    def count(slots: Array, amounts: Array, cells: Array, times: Array) -> Array:
        return look_up(_tally(cell_count * len(_TIMES), slots, amounts), cells * len(_TIMES) + times)

    # One environment's table fits in a CPU's cache, and a batch's does not.
    in_turn = jax.custom_batching.sequential_vmap(count) if jax.default_backend() == "cpu" else count
    return in_turn(expected * len(_TIMES) + _TIMES, amounts, cells, times)


def _tally(size: int, slots: Array, amounts: Array) -> Array:
    table = jnp.zeros(size, jnp.uint32).at[slots.ravel()]
    return table.add(jnp.uint32(amounts).ravel(), mode="promise_in_bounds", wrap_negative_indices=False)
