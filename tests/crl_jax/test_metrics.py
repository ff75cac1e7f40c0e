import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from crl_jax import continual_metrics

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
