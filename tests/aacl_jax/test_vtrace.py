import jax
import numpy as np
import pytest
import rlax
from hypothesis import given
from hypothesis import strategies as st

from aacl_jax.vtrace import vtrace

LENGTH = 12
ours = jax.jit(vtrace)
theirs = jax.jit(rlax.vtrace_td_error_and_advantage)


def trajectory(seed):
    generator = np.random.default_rng(seed)
    values, rewards = generator.normal(size=LENGTH + 1), generator.normal(size=LENGTH)
    return generator, values[:-1], values[1:].copy(), rewards, np.exp(generator.normal(size=LENGTH))


@given(st.integers(0, 2**32))
def test_equals_rlax_across_terminations(seed):
    generator, v_tm1, v_t, r_t, rho = trajectory(seed)
    terminated = generator.random(LENGTH) < 0.2
    discount = np.where(terminated, 0.0, 0.9)
    target, advantage = ours(v_tm1, v_t, r_t, discount, rho, terminated)
    expected = theirs(v_tm1, v_t, r_t, discount, rho)
    np.testing.assert_allclose(target, v_tm1 + expected.errors, atol=1e-5)
    np.testing.assert_allclose(advantage, expected.pg_advantage, atol=1e-5)


@given(st.integers(0, 2**32), st.sampled_from([1, 6, 11]))
def test_a_truncation_splits_a_trajectory_into_two_that_both_bootstrap(seed, cut):
    generator, v_tm1, v_t, r_t, rho = trajectory(seed)
    v_t[cut - 1] = generator.normal()  # The cut episode's last state is not the next one's first.
    arrays = (v_tm1, v_t, r_t, np.full(LENGTH, 0.9), rho)
    target, advantage = ours(*arrays, np.arange(LENGTH) == cut - 1)
    for part in (slice(cut), slice(cut, None)):
        expected = theirs(*(array[part] for array in arrays))
        np.testing.assert_allclose(target[part], v_tm1[part] + expected.errors, atol=1e-5)
        np.testing.assert_allclose(advantage[part], expected.pg_advantage, atol=1e-5)


@pytest.mark.parametrize("length", [20, 70])
def test_an_accelerators_unrolled_loop_gives_the_same(length, monkeypatch):
    *series, chance = np.random.default_rng(0).random((6, length), np.float32)
    expected = vtrace(*series, chance < 0.1)
    monkeypatch.setattr("jax.default_backend", lambda: "gpu")
    np.testing.assert_allclose(vtrace(*series, chance < 0.1), expected, atol=1e-5)
