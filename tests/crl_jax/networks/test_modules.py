"""Users' own Flax modules as torsos, and the memory behind them."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx

from aacl_jax import Impala
from agents import KEY, TASKS
from cde_jax import Dqn
from crl_jax import A2c, EnvSpec, Ppo, Softmax, TimeStep
from crl_jax.methods import PACKNET
from crl_jax.networks import Mlp, Network, QHead
from crl_jax.networks.memory import Gru
from crl_jax.policy import NetworkPolicy
from crl_jax.trajectory import Carry
from helpers import distance, same

SPEC = EnvSpec((3,), ("a", "b"))
X = jax.random.normal(KEY, (50, 3))


class Marked(nn.Module):
    @nn.compact
    def __call__(self, x):
        x = nn.Dense(4, kernel_init=nn.initializers.constant(0.25), bias_init=nn.initializers.ones)(x)
        return nn.LayerNorm(scale_init=nn.initializers.constant(3.0))(x)


class Noisy(nn.Module):
    @nn.compact
    def __call__(self, x):
        return nn.Dropout(0.5, deterministic=False)(nn.BatchNorm(use_running_average=False, momentum=0.0)(x))


@pytest.mark.parametrize("learner", [Impala, Ppo, A2c, Dqn])
def test_a_torso_keeps_its_own_initialisers_and_normalisation(learner):
    network = learner(SPEC, torso=Marked()).network
    torso = network.actor_weights(network.init(KEY))["torso"]
    assert jax.tree.map(lambda x: np.unique(x).tolist(), torso) == {
        "Dense_0": {"kernel": [0.25], "bias": [1]},
        "LayerNorm_0": {"scale": [3], "bias": [0]},
    }


def test_acting_depends_on_no_other_observation_and_drops_nothing():
    network = Network((3,), Noisy(), QHead(2))
    weights = network.with_statistics(network.init(KEY), 5 + X, KEY)
    np.testing.assert_allclose(
        weights["collections"]["batch_stats"]["BatchNorm_0"]["mean"], 5 + X.mean(0), 1e-5
    )
    together = network(weights, X, Carry()).logits
    np.testing.assert_allclose(network(weights, X[7], Carry()).logits, together[7], rtol=1e-5)
    assert distance(network(weights, X, Carry(), key=KEY).logits, together) > 0.5


def test_an_nnx_module_works_through_flaxs_bridge():
    with pytest.raises(ValueError, match="to_linen"):
        Ppo(SPEC, torso=nnx.Linear(3, 4, rngs=nnx.Rngs(0)))
    network = Dqn(SPEC, torso=nnx.bridge.to_linen(nnx.Linear, 3, 4)).network
    gradients = jax.grad(lambda weights: network(weights, X, Carry()).logits.sum())(network.init(KEY))
    assert np.abs(gradients["torso"]["kernel"]).min() > 0


@pytest.mark.parametrize(
    ("torso", "message"),
    [
        (
            nn.Sequential([nn.Dense(2), lambda x: x.reshape(7, 7)]),
            r"Sequential fails on .* shape \(3,\): TypeError",
        ),
        (nn.Sequential([nn.Dense(2), lambda x: (x, x)]), "must return one array"),
        (nn.Sequential([nn.Dense(2), lambda x: x[:1]]), r"returned the shape \(1, 2\) for a batch of 3"),
    ],
)
def test_a_torso_that_does_not_fit_is_named_at_once(torso, message):
    with pytest.raises(ValueError, match=message):
        Ppo(SPEC, torso=torso)


def test_a_method_that_cannot_freeze_running_statistics_says_so():
    with pytest.raises(
        ValueError, match=r"packnet needs .* without running statistics, which its layer BatchNorm_0"
    ):
        PACKNET.make(Ppo(SPEC, torso=Noisy()), TASKS)


def test_unrolling_a_memory_repeats_what_the_actor_computed_and_reaches_back_to_the_last_cut():
    network = Network((3,), Mlp((5,)), QHead(2), Gru(4))
    weights, ends = network.init(KEY), np.arange(8) == 3
    policy = NetworkPolicy(network, weights, jnp.ones(2, bool), Softmax())
    memory, recorded, logits = policy.initial_memory(), [], []
    for time in range(8):
        recorded.append(memory.reset(jnp.asarray(ends[time - 1])).hidden)
        logits.append(policy.outputs(X[time], Carry(hidden=recorded[-1])).logits)
        timestep = TimeStep.first(X[time], jnp.ones(2, bool)).replace(terminated=jnp.asarray(ends[time - 1]))
        memory, _ = policy.act(memory, timestep)
    assert same(recorded[4], np.zeros(4)) and np.abs(recorded[3]).min() > 0

    def unrolled(observations):
        return network(
            weights, observations[None], Carry(hidden=jnp.stack(recorded)[None]), ends[None]
        ).logits[0]

    np.testing.assert_allclose(unrolled(X[:8]), np.stack(logits), atol=1e-6)
    assert jax.grad(lambda x: unrolled(x)[6].sum())(X[:8]).any(1).tolist() == [False] * 4 + [True] * 3 + [
        False
    ]
