"""The self-predictive loss (Schwarzer et al., 2021): features should foretell those of later states."""

from dataclasses import dataclass
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from cde_jax.network import QNetwork, dense
from cde_jax.replay import Future

NAME = "prediction"


class Dynamics(nn.Module):
    """From the first hidden layer's features and an action, to those features one decision later."""

    @nn.compact
    def __call__(self, features: Array, action: Array) -> Array:
        size = features.shape[-1]
        hidden = nn.relu(dense(jnp.concatenate([features, action], -1), size, "hidden"))
        return nn.relu(dense(hidden, size, "output"))


@dataclass(frozen=True)
class SelfPrediction:
    """The first hidden layer is the encoder. As in the paper, the next one is the projection."""

    network: QNetwork

    def init(self, key: Array) -> dict[str, Any]:
        keys, (encoded, projected) = jax.random.split(key), self.network.hidden_sizes[:2]
        dynamics = Dynamics().init(keys[0], jnp.zeros(encoded), jnp.zeros(self.network.action_count))
        predictor = nn.Dense(projected).init(keys[1], jnp.zeros(projected))
        return {NAME: {"dynamics": dynamics["params"], "predictor": predictor["params"]}}

    def loss(self, params: Any, target_params: Any, observations: Array, future: Future) -> Array:
        """The mean over the batch and the future of 2 − 2 cos, against the target network's projections."""
        own, features, guesses = params[NAME], self.network.features(params, observations)[0], []
        for action in jax.nn.one_hot(future.action.T, self.network.action_count):
            features = jnp.asarray(Dynamics().apply({"params": own["dynamics"]}, features, action))
            guesses.append(features)
        predicted = _affine(own["predictor"], _affine(params["hidden1"], jnp.stack(guesses, 1)))
        later = future.observation.reshape(future.known.size, -1)
        actual = _affine(target_params["hidden1"], self.network.features(target_params, later)[0])
        errors = jnp.square(_unit(predicted) - _unit(actual).reshape(predicted.shape)).sum(-1)
        return jnp.where(future.known, errors, 0.0).mean()


def _affine(layer: Any, x: Array) -> Array:
    return x @ layer["kernel"] + layer["bias"]


def _unit(x: Array) -> Array:
    return x * jax.lax.rsqrt(jnp.square(x).sum(-1, keepdims=True) + 1e-12)
