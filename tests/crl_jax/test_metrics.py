import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from crl_jax import continual_metrics, metrics

WORKED = [(0, 1, 2), (10, 5, 8), (8, 20, 12), (4, 10, 40)]


@pytest.mark.parametrize(
    ("averaging", "forgetting", "transfer"), [("pairs", 11 / 30, 0.15), ("tasks", 0.325, 0.1375)]
)
def test_the_worked_example(averaging, forgetting, transfer):
    expected = {"continual_return": 18, "forgetting": forgetting, "forward_transfer": transfer}
    assert continual_metrics(WORKED, averaging=averaging) == pytest.approx(expected)


def test_the_pair_mean_gives_the_papers_forgetting_for_ft():
    # Its cells for contraction are 0.01, 0.60 and 0.56, and it prints 0.39.
    returns = [(0, 0, 0), (1, 0, 0), (0.99, 1, 0), (0.39, 0.44, 1)]
    assert continual_metrics(returns)["forgetting"] == pytest.approx(0.39)
    assert continual_metrics(returns, averaging="tasks")["forgetting"] == pytest.approx(0.295)


@given(st.integers(0, 2**32), st.integers(2, 8))
def test_transfer_is_bounded_and_neither_metric_depends_on_a_tasks_units(seed, tasks):
    generator = np.random.default_rng(seed)
    returns = generator.random((tasks + 1, tasks))
    plain, scaled = continual_metrics(returns), continual_metrics(returns * generator.uniform(1, 100, tasks))
    assert abs(plain["forward_transfer"]) <= 2 / tasks
    for name in ("forgetting", "forward_transfer"):
        assert scaled[name] == pytest.approx(plain[name])


def test_edge_cases():
    assert continual_metrics(np.zeros((3, 2))) == {
        "continual_return": 0,
        "forgetting": 0,
        "forward_transfer": 0,
    }
    assert continual_metrics([(-10, -10), (-2, -5), (-6, -1)])["forgetting"] == pytest.approx(0.4)
    assert np.isnan(continual_metrics([[0], [1]])["forgetting"])
    with pytest.raises(ValueError, match="untrained row first"):
        continual_metrics(np.eye(3))


def test_a_task_that_returns_is_not_a_new_one():
    # Tasks 0, 1, 0, 1. Only task 1 is ever ahead, once, and gains 2. The other task loses 4, 3 and 1.
    table = [(0, 0), (10, 2), (6, 10), (10, 7), (9, 10)]
    found = metrics.continual_metrics(table, order=[0, 1, 0, 1])
    assert found == pytest.approx({"continual_return": 9.5, "forgetting": 8 / 30, "forward_transfer": 0.2})


def test_peak_forgetting_counts_only_peaks_since_a_task_was_first_trained():
    # The second task's 9 came before its training. So the drops are 8 − 3 and 6 − 5.
    curves = [(0, 0), (8, 9), (4, 6), (3, 5)]
    assert metrics.peak_forgetting([0, 10, 20, 30], curves, [0, 10]) == 3
    assert np.isnan(metrics.peak_forgetting([0, 10], np.zeros((2, 0)), []))


def test_the_training_return_weighs_stretches_by_their_steps():
    # 10 steps at 1, then 30 at 5, of which the first 20 ended no episode. The last 5 ended none either.
    assert metrics.mean_training_return([10, 30, 40, 45], [1, np.nan, 5, np.nan]) == 4
    assert np.isnan(metrics.mean_training_return([10], [np.nan]))


def test_area_transfer_is_the_share_of_the_gap_that_is_closed():
    # The trapezoids are 10 × 3 and 10 × 7. The single-task curve is cut at step 20, where it is 4.
    area, alone = metrics.mean_height([0, 10, 20], [0, 6, 8], 20), metrics.mean_height([0, 40], [0, 8], 20)
    assert (area, alone) == (5, 2)
    assert metrics.area_transfer(area, alone, 8) == 0.5
    assert np.isnan(metrics.area_transfer(area, alone, 2))


def test_a_score_runs_from_random_play_to_the_reference():
    np.testing.assert_equal(
        metrics.normalised_scores([-700, 3, 1], [-1200, 1, 2], [-200, 9, 2]), [0.5, 0.25, np.nan]
    )
