"""Masked distributions, importances, penalties, slices and evaluation."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import struct
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special, stats

from crl_jax import Task, activate, distributions, evaluate
from crl_jax.batching import sum_over_slices
from crl_jax.importance import fisher_diagonal
from crl_jax.penalties import Anchors
from helpers import room_tasks
from probes import ACTIONS, Probe, tables

KEY = jax.random.PRNGKey(0)
LOGITS = st.lists(st.floats(-1e4, 1e4), min_size=5, max_size=5).map(np.float32)
MASKS = st.lists(st.booleans(), min_size=5, max_size=5).filter(any).map(np.array)


@given(LOGITS, MASKS)
def test_a_masked_distribution_is_the_softmax_of_its_legal_logits(logits, mask):
    action = jnp.int32(np.flatnonzero(mask)[-1])
    expected = special.log_softmax(np.float64(logits[mask]))
    assert distributions.log_prob(logits, mask, action) == pytest.approx(expected[-1], rel=1e-5, abs=1e-5)
    assert distributions.entropy(logits, mask) == pytest.approx(stats.entropy(np.exp(expected)), abs=1e-5)
    assert mask[distributions.greedy(logits, mask)]
    gradient = jax.grad(lambda x: distributions.entropy(x, mask) + distributions.log_prob(x, mask, action))(
        logits
    )
    assert np.isfinite(gradient).all()
    assert not gradient[~mask].any()


def test_sampling_follows_the_masked_probabilities():
    logits = jnp.tile(jnp.log(jnp.array([1.0, 100.0, 3.0])), (20_000, 1))
    counts = np.bincount(distributions.sample(KEY, logits, jnp.array([True, False, True])))
    assert counts[1] == 0
    assert counts[0] / 20_000 == pytest.approx(0.25, abs=0.01)


def test_fisher_information_is_per_sample():
    # At a Gaussian's fitted mean the batch gradient is zero, and the information is the variance.
    samples = np.random.default_rng(0).normal(3.0, 2.0, 173).astype(np.float32)
    fisher = fisher_diagonal(lambda mean, x: -0.5 * (x - mean) ** 2, samples.mean(), samples)
    assert fisher == pytest.approx(samples.var(), rel=1e-5)


@given(st.integers(0, 2**32), st.integers(0, 6))
def test_anchors_equal_the_sum_over_tasks(seed, tasks):
    generator = np.random.default_rng(seed)
    centres, point = generator.normal(size=(tasks, 9)), generator.normal(size=9)
    importances = generator.exponential(size=(tasks, 9)) * (generator.random((tasks, 9)) < 0.6)
    anchors = Anchors.empty(point)
    for centre, importance in zip(centres, importances, strict=True):
        anchors = anchors.add(centre, importance)
    value, gradient = jax.value_and_grad(anchors.penalty)(point)
    assert value == pytest.approx(0.5 * (importances * (point - centres) ** 2).sum(), rel=1e-4)
    np.testing.assert_allclose(gradient, (importances * (point - centres)).sum(0), atol=1e-4)


@settings(max_examples=15)
@given(st.integers(1, 40), st.integers(1, 12))
def test_slices_cover_every_row_once(rows, most_rows):
    def total(part):
        assert len(part) <= most_rows
        return jnp.square(part).sum()

    assert (
        sum_over_slices(total, jnp.arange(1, rows + 1), most_rows) == rows * (rows + 1) * (2 * rows + 1) // 6
    )


def test_repeated_tasks_share_an_identity():
    tasks = [
        *room_tasks(3, 5, ("forward", "turn-right", "turn-left")),
        *room_tasks(3, size=8),
        *room_tasks(5, steps=1),
    ]
    assert [int(task.identity) for task in activate(tasks)] == [0, 1, 0, 3, 1]


class FirstAction(struct.PyTreeNode):
    weight: float = 0.0

    def initial_memory(self, batch_shape=()):
        return jnp.zeros(batch_shape)

    def act(self, memory, timestep, key=None):
        assert key is None
        return memory, jnp.zeros(memory.shape, int)


@pytest.fixture(scope="module")
def short_or_long():
    params = tables([(1, 1, "")] * 2, [(2, 2, "")] * 2, [(4, 0, "truncated")] * 2, starts=(0, 2))
    return activate([Task("probe", Probe(), params, ACTIONS, 1)])[0]


def test_evaluation_plays_each_episode_once_and_does_not_favour_short_ones(short_or_long):
    results = evaluate(FirstAction(), short_or_long, KEY, 1000)
    assert set(zip(results["return"].tolist(), results["length"].tolist(), strict=True)) == {(7, 3), (4, 1)}
    assert results["length"].mean() == pytest.approx(2, abs=0.1)
    np.testing.assert_array_equal(
        evaluate(FirstAction(), short_or_long, KEY, 30)["return"], results["return"][:30]
    )


def test_a_policy_with_broken_weights_gets_no_score(short_or_long):
    assert np.isnan(evaluate(FirstAction(np.inf), short_or_long, KEY, 30)["return"]).all()
