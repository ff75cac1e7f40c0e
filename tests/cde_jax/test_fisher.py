import jax
import jax.numpy as jnp
import numpy as np
import pytest

from cde_jax import Dqn, DqnOptions
from cde_jax.fisher import LIKELIHOODS
from crl_jax import EnvSpec
from crl_jax.importance import fisher_diagonal
from crl_jax.trajectory import Carry
from tests.cde_jax.test_dqn import transitions

LEGAL = np.array([True, False, True, True, True])


@pytest.mark.parametrize("kind", LIKELIHOODS)
def test_each_fisher_information_is_the_sum_over_actions_that_defines_it(kind):
    network = Dqn(EnvSpec((3,), tuple("abcde")), DqnOptions(hidden_sizes=(4,), activation="relu")).network
    params, observation = network.init(jax.random.PRNGKey(0)), jnp.array([0.5, -1.0, 2.0])

    def values(params):
        return network(params, observation, Carry()).logits

    def log_policy(params):
        return jax.nn.log_softmax(values(params)[LEGAL])

    terms, shares = {
        "taken": (values, np.arange(5) == 2),
        "legal": (values, LEGAL / LEGAL.sum()),
        "softmax": (log_policy, jnp.exp(log_policy(params))),
    }[kind]
    expected = jax.tree.map(lambda x: np.tensordot(shares, x**2, 1), jax.jacobian(terms)(params))
    samples = transitions(None, jnp.full(8, 2), *[None] * 4)
    samples = samples._replace(action_mask=np.tile(LEGAL, (8, 1)), number=jnp.arange(8))
    found = fisher_diagonal(lambda params, x: LIKELIHOODS[kind](values(params), x), params, samples)
    for one, other in zip(jax.tree.leaves(found), jax.tree.leaves(expected), strict=True):
        np.testing.assert_allclose(one, other, rtol=1e-4, atol=1e-7)
