"""Fitting a diffusion model to windows of observations, and drawing new ones from it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import optax
from jax import Array
from pydantic import Field, model_validator

from aacl_jax.diffusion.process import Denoiser, Diffusion, Target
from aacl_jax.diffusion.unet import GROUPS, UNet
from crl_jax.networks.layers import draw_at_once
from crl_jax.options import AnySpelling, Count, Options, Steps, Width
from crl_jax.replay import Replay

_AVERAGING, _WINDOWS_AT_ONCE = 0.995, 256


class GeneratorOptions(Options):
    """The options of the diffusion model. The defaults are t-DGR's own, and need an accelerator."""

    window: Annotated[Count, Field(ge=1, le=1024)] = 16
    """How many steps each generated window holds, which is at most one unroll."""
    generator_widths: Annotated[tuple[Width, ...], Field(min_length=1, max_length=6)] = (128, 256, 512, 1024)
    """The width of each of the U-Net's levels, in multiples of 8. Each level halves the window."""
    generator_target: Annotated[Target, AnySpelling] = "clean"
    """Predict the `clean` window, or as t-DGR does the `noise`, with a level wider than an observation."""
    noise_levels: Annotated[Count, Field(ge=2, le=10_000)] = 1000
    """How many levels of noise there are, on a cosine schedule."""
    generator_learning_rate: Annotated[float, Field(gt=0, le=1)] = 1e-4
    """The size of Adam's steps for the generator."""
    generator_batch_size: Annotated[Count, Field(ge=1, le=65_536)] = 64
    """How many windows each of the generator's steps learns from."""
    generator_updates: Annotated[Count, Field(ge=1, le=100_000_000)] = 10_000
    """How many steps the generator makes after each task."""
    generator_first_updates: Steps = 50_000
    """How many more it makes after the first task."""

    @model_validator(mode="after")
    def _check_levels(self) -> Self:
        if any(width % GROUPS for width in self.generator_widths):
            raise ValueError(f"generator_widths should be multiples of {GROUPS}")
        if self.window % (multiple := 2 ** (len(self.generator_widths) - 1)):
            raise ValueError(f"with that many generator_widths, window should be a multiple of {multiple}")
        return self


class Windows(NamedTuple):
    """Consecutive observations, which may run on into the next episode.

    Attributes:
        starts: Which are the first of an episode.
        time: How far into its episode the window begins.
    """

    observation: Array
    starts: Array
    time: Array
    problem: Array


class GeneratorState(NamedTuple):
    """The model's weights, of which the `averaged` ones sample, and the bounds of the observations so far."""

    params: Any
    averaged: Any
    low: Array
    high: Array
    updates: Array
    loss: Array


@dataclass(frozen=True)
class WindowGenerator:
    """A diffusion model of windows, which is told which of that many `problems` each belongs to."""

    options: GeneratorOptions
    problems: int

    def init(self, key: Array, window: Windows) -> GeneratorState:
        """Return an untrained model for windows that are shaped like this one."""
        size, one = window.observation[0].size, jnp.zeros(1)
        blank = jnp.zeros((1, self.options.window, size + 1)), one, one, one.astype(int)
        params = draw_at_once(key, jax.eval_shape(self._network.init, key, *blank)["params"])
        far = jnp.full(size, jnp.inf, jnp.float32)
        return GeneratorState(params, params, far, -far, jnp.int32(0), jnp.zeros(()))

    def fit(
        self, key: Array, state: GeneratorState, real: Replay, minibatch: Callable[[Array, int], Windows]
    ) -> GeneratorState:
        """Train on `minibatch(key, size)`, after widening the bounds to cover the `real` windows."""
        options, optimiser = self.options, optax.adam(self.options.generator_learning_rate)
        seen = real.rows.observation.reshape(real.capacity, options.window, -1)
        filled = (jnp.arange(real.capacity) < real.added)[:, None]
        state = state._replace(
            low=jnp.minimum(state.low, jnp.where(filled, seen.min(1), jnp.inf).min(0)),
            high=jnp.maximum(state.high, jnp.where(filled, seen.max(1), -jnp.inf).max(0)),
        )

        def loss(params: Any, key: Array, windows: Windows) -> Array:
            denoise = self._denoiser(params, windows.time, windows.problem)
            return self._process.loss(denoise, key, _scaled(windows, state.low, state.high))

        def update(index: Array, carry: tuple[GeneratorState, Any]) -> tuple[GeneratorState, Any]:
            (now, opt_state), (batch_key, noise_key) = carry, jax.random.split(jax.random.fold_in(key, index))
            value, gradients = jax.value_and_grad(loss)(
                now.params, noise_key, minibatch(batch_key, options.generator_batch_size)
            )
            steps, opt_state = optimiser.update(gradients, opt_state)
            params = optax.apply_updates(now.params, steps)
            # Early on, the average has a short memory, so that the untrained weights soon leave it.
            rate = jnp.maximum(1 - _AVERAGING, 10 / (10 + index))
            averaged, mean_loss = optax.incremental_update((params, value), (now.averaged, now.loss), rate)
            return now._replace(
                params=params, averaged=averaged, updates=now.updates + 1, loss=mean_loss
            ), opt_state

        updates = options.generator_updates + options.generator_first_updates * (state.updates == 0)
        return jax.lax.fori_loop(0, updates, update, (state, optimiser.init(state.params)))[0]

    def sample(
        self, key: Array, state: GeneratorState, time: Array, problem: Array, like: Windows
    ) -> Windows:
        """Draw a window for each `time` and `problem`, with the shapes and types of `like`."""
        dtype = like.observation.dtype

        def one(given: tuple[Array, Array, Array]) -> tuple[Array, Array]:
            denoise = self._denoiser(state.averaged, given[1][None], given[2][None])
            (scaled,) = self._process.sample(denoise, given[0], (1, self.options.window, len(state.low) + 1))
            values = state.low + (scaled[:, :-1] + 1) / 2 * (state.high - state.low)
            return (values if jnp.issubdtype(dtype, jnp.floating) else values.round()).astype(dtype), scaled[
                :, -1
            ] > 0

        given = jax.random.split(key, len(time)), time, problem
        observation, starts = jax.lax.map(one, given, batch_size=min(len(time), _WINDOWS_AT_ONCE))
        return Windows(observation.reshape(like.observation.shape), starts, time, problem)

    @property
    def _network(self) -> UNet:
        return UNet(self.options.generator_widths, self.problems)

    @property
    def _process(self) -> Diffusion:
        return Diffusion(self.options.noise_levels, self.options.generator_target)

    def _denoiser(self, params: Any, time: Array, problem: Array) -> Denoiser:
        return lambda noisy, level: jnp.asarray(
            self._network.apply({"params": params}, noisy, level, time, problem)
        )


def _scaled(windows: Windows, low: Array, high: Array) -> Array:
    """Return each step as numbers in [−1, 1]: its observation's, then whether it starts an episode."""
    values = windows.observation.reshape(*windows.starts.shape, -1) - low
    return (
        2 * jnp.concatenate([values / jnp.where(high > low, high - low, 1.0), windows.starts[..., None]], -1)
        - 1
    )
