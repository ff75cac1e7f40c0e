"""The Q-network."""

from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from cde_jax.options import Activation
from cde_jax.rational import RELU_DENOMINATOR, RELU_NUMERATOR, rational

_ACTIVATION = "activation"


class Rational(nn.Module):
    """One set of coefficients for a whole layer."""

    safe: bool

    @nn.compact
    def __call__(self, x: Array) -> Array:
        numerator = self.param("numerator", lambda _: jnp.array(RELU_NUMERATOR))
        denominator = self.param("denominator", lambda _: jnp.array(RELU_DENOMINATOR))
        return rational(x, numerator, denominator, self.safe)


class QNetwork(nn.Module):
    """A perceptron on a batch of observations, with the authors' initial weights.

    Attributes:
        dueling: The output layer has one more unit, the state's value, and the others are advantages.
        layer_norm: Standardise each hidden layer before its activation, with no weights of its own.
    """

    hidden_sizes: tuple[int, ...]
    action_count: int
    activation: Activation
    dueling: bool = False
    layer_norm: bool = False

    @nn.compact
    def __call__(self, observations: Array) -> tuple[Array, list[Array]]:
        """The Q-values, and each hidden layer's activations."""
        x, hidden = observations.reshape(len(observations), -1).astype(jnp.float32), []
        for index, size in enumerate(self.hidden_sizes):
            x = dense(x, size, f"hidden{index}")
            x = nn.standardize(x) if self.layer_norm else x
            if self.activation == "relu":
                x = nn.relu(x)
            else:
                x = Rational(self.activation == "rational", name=f"{_ACTIVATION}{index}")(x)
            hidden.append(x)
        x = dense(x, self.action_count + self.dueling, "output")
        return x[:, :-1] - x[:, :-1].mean(1, keepdims=True) + x[:, -1:] if self.dueling else x, hidden

    @property
    def layers(self) -> list[str]:
        """The names of the dense layers, from first to last."""
        return [*(f"hidden{index}" for index in range(len(self.hidden_sizes))), "output"]

    @nn.nowrap
    def values(self, params: Any, observations: Array) -> Array:
        return jnp.asarray(self.apply({"params": params}, observations)[0])

    @nn.nowrap
    def features(self, params: Any, observations: Array) -> list[Array]:
        hidden: Any = self.apply({"params": params}, observations)[1]
        return list(hidden)


def dense(x: Array, size: int, name: str) -> Array:
    bound = x.shape[-1] ** -0.5

    def bias(key: Array, shape: Any, dtype: Any = jnp.float32) -> Array:
        return jax.random.uniform(key, shape, dtype, -bound, bound)

    return nn.Dense(size, kernel_init=nn.initializers.xavier_uniform(), bias_init=bias, name=name)(x)


def with_activations(change: Callable[[Array], Array], params: dict[str, Any]) -> dict[str, Any]:
    """`params`, with `change` applied to the activations' coefficients."""
    return {
        name: jax.tree.map(change, part) if name.startswith(_ACTIVATION) else part
        for name, part in params.items()
    }
