"""Our tree observation against flatland-rl's, and the paper's vector against a plain reading of its rules."""

import jax
import numpy as np
import pytest

from crl_envs import load_scenario
from crl_envs.flatland.observation import TreeVector
from crl_envs.flatland.rail import FORWARD, WEST
from crl_envs.flatland.tree import TreeObserver
from crl_lab.bench.flatland_parity.stock_tree import (
    all_slots,
    papers_vector,
    stock_observer,
    working_conflicts,
)
from railways import MAPS, SAMPLES, draw, single_track, start, train

CONFLICT = 3


def trees_of(scenario, steps=70):
    """Our trees and Flatland's, for the trains still underway, along a mostly forward walk."""
    episode, ours, rng = start(scenario), TreeObserver(scenario), np.random.default_rng(0)
    stock = stock_observer(episode.env)
    every = max(1, min(scenario.time_limit, 300) // steps)
    while not episode.over and episode.time < steps * every:
        episode.step(episode.complete(rng.choice([1, 2, 2, 2, 3, 4], len(scenario.trains)).tolist()))
        if episode.time % every == 0:
            ours.update(episode.views)
            for handle, node in stock.get_many(episode.env.get_agent_handles()).items():
                if not episode.views[handle].arrived:
                    yield ours.observe(handle), all_slots(node)


@pytest.mark.parametrize(
    "source", [*MAPS, "railway/complex_scene.pkl", "tests/service_test/Test_0/Level_1.pkl"]
)
def test_the_observation_is_flatlands_with_working_conflicts(source):
    scenario = draw(MAPS[source]) if source in MAPS else load_scenario(SAMPLES / source)
    with working_conflicts():
        trees, expected = map(np.array, zip(*trees_of(scenario), strict=True))
    for tree, slots in zip(trees, expected, strict=True):
        real = [sorted(rows[rows[:, 0] > -np.inf, :11].tolist()) for rows in (tree, slots.astype(np.float32))]
        assert real[0] == real[1]
    assert np.isfinite(trees[:, 1:, CONFLICT]).any() or source == "malfunction"

    paper, compact = (
        np.asarray(jax.jit(TreeVector(layout).encode)(trees)) for layout in ("paper", "compact")
    )
    assert (paper.shape[1], compact.shape[1]) == (935, 165)
    np.testing.assert_allclose(paper, list(map(papers_vector, expected)), atol=1e-6)
    np.testing.assert_array_equal(np.sort(compact), np.sort(paper)[:, -165:])
    for layout, vectors in (("paper", paper), ("compact", compact)):
        packed = jax.jit(TreeVector(layout).pack)(vectors)
        assert sum(part[0].nbytes for part in packed) <= 270
        np.testing.assert_allclose(jax.jit(TreeVector(layout).unpack)(packed), vectors, atol=1e-7)


def test_two_trains_head_on_see_the_conflict_that_stock_flatland_misses():
    scenario = single_track(12, train(1, 11), train(9, 0, WEST))
    episode, ours = start(scenario), TreeObserver(scenario)
    stock, seen = stock_observer(episode.env), []
    for _ in range(5):
        episode.step(episode.complete([FORWARD, FORWARD]))
        ours.update(episode.views)
        seen.append(ours.observe(0)[1, CONFLICT])
        assert stock.get_many([0, 1])[0].childs["F"].dist_potential_conflict == np.inf
    assert seen == [4, 4, 3, 2, 1]
