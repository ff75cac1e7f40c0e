from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax.traverse_util import flatten_dict, unflatten_dict
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from agents import FIRST, KEY, OPTIONS, build
from crl_jax.diagnostics import PROBE, PROBE_SIZE, dormant, effective_rank, probe_log
from crl_jax.trajectory import Carry


def test_a_unit_is_dormant_by_its_share_of_the_layers_activity():
    # The mean magnitudes are 0, 0.1, 1.9 and 6, whose mean is 2.
    activations = jnp.array([[0, 0.2, -1.9, 4], [0, 0, 1.9, 8]])
    found = [dormant(activations, threshold).tolist() for threshold in (0, 0.04, 0.06)]
    assert found == [[True, False, False, False]] * 2 + [[True, True, False, False]]


def test_the_effective_rank_of_worked_matrices():
    matrices = [np.eye(3), np.ones((3, 3)), np.diag([2.0, 1, 1]), np.zeros((3, 3)), np.full((3, 3), np.nan)]
    np.testing.assert_allclose(jax.vmap(effective_rank)(np.array(matrices)), [3, 1, 8**0.5, 0, np.nan], 1e-4)


@given(st.integers(0, 1000))
def test_the_effective_rank_is_scipys_entropy_of_the_singular_values(seed):
    matrix = np.random.default_rng(seed).normal(size=(8, 5))
    expected = np.exp(stats.entropy(np.linalg.svd(matrix, compute_uv=False)))
    assert effective_rank(matrix) == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize(("activation", "share"), [("relu", 0.25), ("crelu", 0)])
def test_a_learner_counts_its_dead_units_and_crelu_has_none(activation, share):
    learner = build("ft", "ppo", learner_options=OPTIONS["ppo"].model_copy(update={"activation": activation}))

    @jax.jit
    def diagnose(task):
        state = learner.begin_task(learner.init(KEY, task), task)
        # 16 of the actor's 32 units can never fire, and all the others always do.
        biases = {"actor": jnp.where(jnp.arange(32) < 16, -10.0, 10.0), "critic": jnp.full(32, 10.0)}
        flat = flatten_dict(state.model.params) | {(x, "torso", "hidden0", "bias"): biases[x] for x in biases}
        changed = state.replace(model=state.model._replace(params=unflatten_dict(flat)))
        probe = learner.collect(changed, task)[1][0].spaced(16)
        return learner.diagnose(changed, task, probe, state.model.params), flat

    found, flat = diagnose(FIRST)
    assert found["dormant_units"] == share
    assert found["distance_from_init"] == pytest.approx(80)
    assert found["weight_norm"] == pytest.approx(
        np.linalg.norm(np.concatenate([x.ravel() for x in flat.values()]))
    )
    assert found["effective_rank"] == pytest.approx(1, abs=1e-3)  # The task has one state.


@pytest.mark.parametrize(("rows", "length"), [(16, 512), (64, 128), (1, 800), (32, 1), (6, 4096)])
def test_the_probe_draws_on_every_environment(rows, length):
    own_row = jnp.broadcast_to(jnp.arange(rows)[:, None], (rows, length))
    rollout = SimpleNamespace(observation=own_row, carry=Carry(), reward=own_row)
    sample = probe_log(SimpleNamespace(probing=True), rollout)[PROBE].value.observation
    assert len(sample) <= PROBE_SIZE
    counts = np.bincount(sample, minlength=rows)
    assert 0 < counts.min() >= counts.max() - 1
