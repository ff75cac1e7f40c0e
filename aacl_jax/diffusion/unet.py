"""A U-Net along time. Arrays are (window, time, channel)."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from crl_jax.networks.layers import Linear

GROUPS, _KERNEL = 8, 5


def _temporal(x: Array, features: int) -> Array:
    """A padded convolution, a group norm and Mish."""
    length, padded = x.shape[1], jnp.pad(x, [(0, 0), (_KERNEL // 2,) * 2, (0, 0)])
    x = Linear(features)(jnp.concatenate([padded[:, shift : shift + length] for shift in range(_KERNEL)], -1))
    return jax.nn.mish(nn.GroupNorm(GROUPS, use_scale=False, use_bias=False)(x))


def _block(x: Array, condition: Array, features: int) -> Array:
    hidden = _temporal(x, features) + Linear(features)(condition)[:, None]
    return _temporal(hidden, features) + (x if x.shape[-1] == features else Linear(features)(x))


def _linear_attention(x: Array) -> Array:
    features = x.shape[-1]
    query, key, value = jnp.split(Linear(3 * features)(jax.nn.standardize(x)), 3, -1)
    summary = jnp.einsum("ntk,ntv->nkv", jax.nn.softmax(key, axis=1), value)
    return x + Linear(features)(jnp.einsum("ntk,nkv->ntv", query / features**0.5, summary))


def _waves(value: Array, features: int) -> Array:
    angles = value[:, None] * 10_000.0 ** -jnp.linspace(0, 1, features // 2)
    return jnp.concatenate([jnp.sin(angles), jnp.cos(angles)], -1)


class UNet(nn.Module):
    """Each of `widths` is a level, half as long as the one before."""

    widths: tuple[int, ...]
    problems: int

    @nn.compact
    def __call__(self, noisy: Array, level: Array, time: Array, problem: Array) -> Array:
        width, skips = self.widths[0], []
        facts = [_waves(level, width), _waves(time, width), jax.nn.one_hot(problem, self.problems)]
        condition = jax.nn.mish(Linear(width)(jax.nn.mish(Linear(4 * width)(jnp.concatenate(facts, -1)))))
        x = Linear(width)(noisy)
        for features in self.widths[:-1]:
            skips.append(x := _linear_attention(_block(x, condition, features)))
            x = Linear(features)(x.reshape(len(x), -1, 2 * features))
        x = _block(_linear_attention(_block(x, condition, self.widths[-1])), condition, self.widths[-1])
        for skip in reversed(skips):
            x = Linear(2 * skip.shape[-1])(x).reshape(skip.shape)
            x = _linear_attention(_block(jnp.concatenate([x, skip], -1), condition, skip.shape[-1]))
        return Linear(noisy.shape[-1])(x)
