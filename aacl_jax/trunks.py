"""The backbones of the paper's Tables 3 and 4, and which one suits an observation."""

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from aacl_jax.convolution import max_pool
from aacl_jax.layers import Conv, ImageLinear, Linear
from aacl_jax.options import ImpalaOptions, Network, Precision
from aacl_jax.tuning import Layout, Tuning
from crl_jax.environment import is_screen
from crl_jax.screens import check_colour_screen, colour_excesses

SIZES_AND_STRIDES = (8, 4), (4, 2), (3, 1)
# With `normalise`, these bring a centred screen's spread near 1, and soften the heads' first steps.
CONTRAST, FEATURE_SCALE = 4.0, 0.5


class Trunk(nn.Module):
    """From a batch of observations to float32 features. The weights are the same in every layout.

    By `kind`, a dense layer follows:
    - dense: another dense layer;
    - grid: unpadded 2×2 convolutions, or nothing without `channels`;
    - strided: unpadded convolutions of 8×8, 4×4 and 3×3, with strides 4, 2 and 1;
    - residual: stages of a 3×3 convolution, an unpadded 3×3 pool of stride 2 and two residual blocks.

    With `normalise`, a screen loses its mean colour, and each observation's activations are standardised
    before every ReLU outside the residual stages.

    With `blue_screen`, a screen becomes its `colour_excesses`, in which water of any shade is black.
    """

    channels: tuple[int, ...]
    hidden_size: int
    divisor: float
    layout: Layout
    kind: Network = "grid"
    precision: Precision = "float32"
    normalise: bool = False
    blue_screen: bool = False

    @property
    def first_layer(self) -> str:
        return "input" if self.kind == "dense" else "conv0" if self.channels else "dense"

    @nn.nowrap
    def as_floats(self, observations: Array) -> Array:
        """Without a divisor, a screen's bytes become numbers from 0 to 1."""
        floats, is_bytes = observations.astype(jnp.float32), observations.dtype == jnp.uint8
        if not (is_bytes and is_screen(observations.shape[1:])):
            return floats
        floats = colour_excesses(observations) if self.blue_screen else floats
        return floats * (1 / 255) if self.divisor == 1 else floats

    @nn.compact
    def __call__(self, observations: Array) -> Array:
        x = self.as_floats(observations) / self.divisor
        if self.normalise and is_screen(x.shape[1:]):
            x = (x - x.mean((1, 2), keepdims=True)) * CONTRAST
        x = x.astype(self.precision)
        if self.kind == "dense":
            x = self._activate(Linear(self.hidden_size, name="input")(x.reshape(len(x), -1)))
        if self.kind == "dense" or not self.channels:
            x = Linear(self.hidden_size, name="dense")(x.reshape(len(x), -1))
        else:
            x = x.transpose(3, 1, 2, 0) if self.layout == "batch-last" else x
            for index, features in enumerate(self.channels):
                x = self._stage(x, index, features)
            x = ImageLinear(self.hidden_size, self.layout, name="dense")(x)
        x = self._activate(x).astype(jnp.float32)
        return x * FEATURE_SCALE if self.normalise else x

    @nn.nowrap
    def _activate(self, x: Array) -> Array:
        if self.normalise:
            axes = (0, 1, 2) if x.ndim == 4 and self.layout == "batch-last" else tuple(range(1, x.ndim))
            x = nn.standardize(x.astype(jnp.float32), axes).astype(x.dtype)
        return nn.relu(x)

    @nn.nowrap
    def check_fits(self, shape: tuple[int, ...]) -> None:
        if self.blue_screen:
            check_colour_screen(shape)
        if self.kind == "dense" or not self.channels:
            return
        if self.kind == "strided" and len(self.channels) > len(SIZES_AND_STRIDES):
            raise ValueError(
                f"the strided network has at most {len(SIZES_AND_STRIDES)} layers; list fewer channels"
            )
        side = min(shape[:2]) if len(shape) == 3 else 0
        for index in range(len(self.channels)):
            size, stride = self._window(index)
            side = (side - size) // stride + 1
        if side < 1:
            raise ValueError(
                f"{len(self.channels)} {self.kind} convolutions do not fit observations of shape {shape}; "
                "list fewer channels, or set learner.network=dense"
            )

    @nn.nowrap
    def _window(self, index: int) -> tuple[int, int]:
        """The size and the stride with which a stage shrinks its image."""
        return (
            SIZES_AND_STRIDES[index] if self.kind == "strided" else (2, 1) if self.kind == "grid" else (3, 2)
        )

    @nn.nowrap
    def _stage(self, x: Array, index: int, features: int) -> Array:
        size, stride = self._window(index)
        if self.kind != "residual":
            return self._activate(Conv(features, self.layout, size, stride, name=f"conv{index}")(x))

        def conv(suffix: str, x: Array) -> Array:
            return Conv(features, self.layout, 3, padded=True, name=f"conv{index}{suffix}")(x)

        x = max_pool(conv("", x), size, stride)
        for block in "ab":
            x = nn.relu(x)  # In CORA this works in place, so the skip path carries it too.
            x = x + conv(f"{block}2", nn.relu(conv(f"{block}1", x)))
        return x


def choose_trunk(shape: tuple[int, ...], options: ImpalaOptions, tuning: Tuning) -> Trunk:
    kind = options.network
    if kind == "auto":
        is_grid = not options.channels or (len(shape) == 3 and min(shape[:2]) > len(options.channels))
        kind = "strided" if is_screen(shape) else "grid" if is_grid else "dense"
    layout = tuning.image_layout if kind in ("strided", "residual") else tuning.layout
    sizes = options.channels, options.hidden_size, options.observation_divisor
    return Trunk(*sizes, layout, kind, options.precision, options.normalise, options.blue_screen)
