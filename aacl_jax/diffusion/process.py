"""Denoising diffusion (Ho et al., 2020) of data in [−1, 1], with the cosine schedule."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

Target = Literal["clean", "noise"]
# From a noisy batch and each row's level, to the target.
Denoiser = Callable[[Array, Array], Array]


@dataclass(frozen=True)
class Diffusion:
    """The network predicts the `clean` data under a squared loss, or the `noise` under an absolute one."""

    levels: int
    target: Target

    @property
    def betas(self) -> np.ndarray:
        kept = np.cos((np.linspace(0, 1, self.levels + 1) + 0.008) / 1.008 * np.pi / 2) ** 2
        return np.minimum(1 - kept[1:] / kept[:-1], 0.9999)

    def loss(self, denoise: Denoiser, key: Array, clean: Array) -> Array:
        level_key, noise_key = jax.random.split(key)
        level = jax.random.randint(level_key, (len(clean),), 0, self.levels)
        kept = jnp.expand_dims(jnp.asarray(np.cumprod(1 - self.betas))[level], range(1, clean.ndim))
        noise = jax.random.normal(noise_key, clean.shape)
        guess = denoise(jnp.sqrt(kept) * clean + jnp.sqrt(1 - kept) * noise, level)
        return jnp.square(guess - clean).mean() if self.target == "clean" else jnp.abs(guess - noise).mean()

    def sample(self, denoise: Denoiser, key: Array, shape: tuple[int, ...]) -> Array:
        """Ancestral sampling, with each estimate of the clean data clipped."""
        betas = self.betas
        kept = np.cumprod(1 - betas)
        before = np.append(1.0, kept[:-1])
        # Eq. 7: the weights of the clean and the noisy data in the posterior's mean, and its spread.
        posterior = np.array(
            [np.sqrt(before) * betas, np.sqrt(1 - betas) * (1 - before), betas * (1 - before)]
        ) / (1 - kept)

        def step(x: Array, at: tuple[Array, ...]) -> tuple[Array, None]:
            key, level, kept, (of_clean, of_noisy, variance) = at
            clean = denoise(x, jnp.full(len(x), level))
            if self.target == "noise":
                clean = (x - jnp.sqrt(1 - kept) * clean) / jnp.sqrt(kept)
            return of_clean * clean.clip(-1, 1) + of_noisy * x + jnp.sqrt(variance) * jax.random.normal(
                key, shape
            ), None

        keys = jax.random.split(key, self.levels + 1)
        levels = keys[1:], jnp.arange(self.levels), jnp.asarray(kept), jnp.asarray(posterior.T)
        return jax.lax.scan(step, jax.random.normal(keys[0], shape), levels, reverse=True)[0]
