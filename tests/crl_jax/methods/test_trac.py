import jax
import jax.numpy as jnp
import numpy as np
import optax
from scipy import special

from crl_jax.methods.trac import erfi, trac


def test_erfi_is_scipys():
    x = np.linspace(-9, 9, 73)
    np.testing.assert_allclose(erfi(jnp.array(x)), special.erfi(x), rtol=1e-4, atol=1e-7)


def test_trac_follows_the_papers_recursion_under_a_falling_learning_rate():
    start, target, rates = np.array([1.0, -2.0]), np.array([4.0, 3.0]), np.linspace(2e-4, 1e-4, 48)
    discounts, weights, base = 1 - 10.0 ** -np.arange(1, 7), start, start
    variance, total, expected = np.zeros(6), np.zeros(6), []
    for rate in rates:
        gradient = weights - target
        slope = gradient @ (base - start)
        base = base - rate * gradient
        variance, total = discounts**2 * variance + slope**2, discounts * total - slope
        outputs = 1e-8 / special.erfi(0.5**0.5) * special.erfi(total / (np.sqrt(2 * variance) + 1e-8))
        weights = start + (base - start) * max(outputs.sum(), 0)
        expected.append(weights - start)

    optimiser = trac(optax.identity())

    def step(carry, rate):
        params, state = carry
        moves, state = optimiser.update(params - target, state, key=None, hyper={"step_size": rate})
        return (params - rate * moves, state), params - rate * moves

    found = jax.lax.scan(step, (jnp.array(start), optimiser.init(jnp.array(start))), jnp.array(rates))[1]
    assert np.abs(expected[-1]).min() > 1e-3
    np.testing.assert_allclose(found - start, expected, rtol=1e-2, atol=2e-6)
