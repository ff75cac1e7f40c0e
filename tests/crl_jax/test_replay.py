import jax
import jax.numpy as jnp
import numpy as np

from crl_jax.replay import NO_ROW, Replay
from helpers import same


def test_the_ring_holds_the_newest_rows_and_samples_only_those_that_it_has():
    replay = Replay.empty(jnp.int32(0), 5).add(jnp.array([10, 11, 12]))
    assert set(replay.sample(jax.random.PRNGKey(0), 100).tolist()) == {10, 11, 12}
    replay = replay.add(jnp.array([13, 14, 15, 16]))
    assert (sorted(replay.rows.tolist()), replay.size, replay.cleared().size) == ([12, 13, 14, 15, 16], 5, 0)


def test_the_replays_of_several_seeds_each_tell_their_own_size():
    def fill(count):
        return Replay.empty(jnp.int32(0), 5).replace(added=count)

    replays = jax.vmap(fill)(jnp.array([3, 9]))
    assert (replays.capacity, replays.size.tolist()) == (5, [3, 5])


def test_the_reservoir_holds_every_row_equally_often_and_whole():
    def fill(key):
        def offer(replay, given):
            return replay.add_to_reservoir(given[0], (given[1], -given[1])), None

        empty = Replay.empty((jnp.int32(0), jnp.int32(0)), 6)
        return jax.lax.scan(offer, empty, (jax.random.split(key, 6), jnp.arange(30).reshape(6, 5)))[0].rows

    numbers, negated = jax.jit(jax.vmap(fill))(jax.random.split(jax.random.PRNGKey(0), 4000))
    assert same(numbers, -negated)
    np.testing.assert_allclose(np.bincount(numbers.ravel()) / 4000, 6 / 30, atol=0.025)


def test_a_reservoir_of_blocks_holds_each_equally_often_with_the_links_inside_it():
    def fill(key):
        source, kept = (Replay.empty(jnp.int32(0), size, linked=True) for size in (7, 8))
        last = jnp.full(2, NO_ROW)
        for step, own_key in enumerate(jax.random.split(key, 11)):  # Two agents decide at each step.
            source, last = source.add_linked(2 * step + jnp.arange(2), jnp.ones(2, bool), last)
            if step and step % 2 == 0:  # The block's last rows have successors by now, outside it.
                kept = kept.add_block_to_reservoir(own_key, source, jnp.int32(2 * step - 4), 4)
        return kept

    kept = jax.jit(jax.vmap(fill))(jax.random.split(jax.random.PRNGKey(0), 4000))
    np.testing.assert_allclose(np.bincount(kept.rows.ravel()) / 4000, 8 / 20, atol=0.025)
    assert (kept.rows % 4 == np.arange(8) % 4).all()
    assert (kept.gaps == np.array([2, 2, 0, 0] * 2)).all()
