"""TDGR's generator, against distributions that are known."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from aacl_jax.diffusion.process import Diffusion
from aacl_jax.diffusion.windows import GeneratorOptions, WindowGenerator, Windows
from crl_jax.replay import Replay

KEY = jax.random.PRNGKey(0)


@pytest.mark.parametrize("target", ["clean", "noise"])
def test_the_exact_denoiser_of_a_gaussian_gives_that_gaussian_and_the_least_loss(target):
    process, mean, spread = Diffusion(1000, target), 0.2, 0.15

    def denoise(noisy, level):
        kept = jnp.asarray(np.cumprod(1 - process.betas))[level]
        clean = mean + jnp.sqrt(kept) * spread**2 / (kept * spread**2 + 1 - kept) * (
            noisy - jnp.sqrt(kept) * mean
        )
        return clean if target == "clean" else (noisy - jnp.sqrt(kept) * clean) / jnp.sqrt(1 - kept)

    samples = process.sample(denoise, KEY, (4000,))
    assert (samples.mean(), samples.std()) == pytest.approx((mean, spread), abs=0.01)
    losses = [
        process.loss(lambda *given, by=by: denoise(*given) + by, KEY, samples) for by in (0, 0.05, -0.05)
    ]
    assert np.argmin(losses) == 0


@pytest.mark.slow
def test_generated_windows_move_as_those_of_their_problem_do():
    """A dot goes round four cells, from any of them: forwards in one problem, and backwards in the other."""
    options = GeneratorOptions(
        window=4,
        generator_widths=(32,),
        noise_levels=20,
        generator_learning_rate=5e-3,
        generator_batch_size=32,
        generator_updates=800,
        generator_first_updates=0,
    )
    generator, problem = WindowGenerator(options, 2), jnp.arange(64) % 2
    cells = (jnp.arange(64)[:, None] // 2 + (1 - 2 * problem[:, None]) * jnp.arange(4)) % 4
    real = Windows(
        200 * jax.nn.one_hot(cells, 4, dtype=jnp.uint8), jnp.zeros((64, 4), bool), jnp.zeros(64), problem
    )
    buffer = Replay.holding(real)

    @jax.jit
    def generate():
        fitted = generator.fit(
            KEY, generator.init(KEY, jax.tree.map(lambda x: x[0], real)), buffer, buffer.sample
        )
        return generator.sample(KEY, fitted, real.time, problem, like=real).observation

    made = np.asarray(generate())
    assert made.dtype == np.uint8
    assert np.mean(np.diff(made.argmax(-1)) % 4 == 1 + 2 * problem[:, None]) > 0.9
    assert set(made.argmax(-1)[:, 0]) == {0, 1, 2, 3}
