"""Frames of a game's screen, as the agent saw it."""

from collections.abc import Iterator, Sequence

import numpy as np
from PIL import Image

from crl_envs.games.hosted import GameState, HostedGame

_SIDE = 384


def frames(env: HostedGame, states: Sequence[GameState], shown: Sequence[int]) -> Iterator[Image.Image]:
    """Yield the screen, enlarged, at each of the `shown` times but the last, which has none."""
    channels = env.frame_shape[-1]
    for time in shown[:-1]:
        newest = np.asarray(states[time].observation)[..., -channels:]
        image = Image.fromarray(newest if channels == 3 else newest[..., 0]).convert("RGB")
        zoom = max(1, _SIDE // max(image.size))
        yield image.resize((image.width * zoom, image.height * zoom), Image.Resampling.NEAREST)
