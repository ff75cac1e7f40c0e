"""Any Gymnasium environment with discrete actions."""

import json
import sys
from contextlib import closing, redirect_stdout
from enum import EnumMeta
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from typing import Any

from crl_envs.flatland.splits import Split
from crl_envs.games.gymnasium_simulator import GymnasiumSetup
from crl_envs.games.hosted import HostedGame
from crl_envs.games.naming import Frames, NamedOptions, TimeLimit, frozen
from crl_envs.games.spaces import FrameReader, action_names
from crl_envs.host.bridge import register
from crl_envs.options import SplitOptions
from crl_jax.names import canonical

# Importing these registers their environments. Each one's ids start in these ways.
_PACKAGES = {"minigrid": ("minigrid", "babyai"), "ale_py": ("ale/",)}


class GymnasiumOptions(NamedOptions, SplitOptions):
    """Any Gymnasium environment with discrete actions, by its id"""

    frames: Frames = 1
    time_limit: TimeLimit = 27_000

    def plan(self, agents: int, split: Split) -> tuple[HostedGame, int]:
        import gymnasium

        if ":" in self.id:
            raise ValueError(
                "an id with ':' would run code from a configuration; import that module in a --plugin file"
            )
        for package, prefixes in _PACKAGES.items():
            if self.id.strip().lower().startswith(prefixes):
                if not find_spec(package):
                    raise ValueError(f"{self.id} needs a package. Install it with: pip install {package}")
                with redirect_stdout(sys.stderr):
                    import_module(package)
        game = self.find_id(gymnasium.registry, " If another package has it, import that in a --plugin file.")
        spec, reader, names = _inspect(game, frozen(self.arguments))
        setup = GymnasiumSetup(game, frozen(self.arguments), self.time_limit, split == "evaluation", spec)
        return HostedGame(reader.shape, reader.dtype, names, self.frames), register(setup)


@cache
def _inspect(game: str, arguments: str) -> tuple[bytes, FrameReader, tuple[str, ...]]:
    import cloudpickle
    import gymnasium

    try:
        with redirect_stdout(sys.stderr):
            env = gymnasium.make(game, **json.loads(arguments))
    except Exception as error:
        raise ValueError(f"Gymnasium cannot make {game}: {error}") from None
    with closing(env):
        names = action_names(env.action_space, [canonical(name) for name in _own_names(env.unwrapped)])
        return cloudpickle.dumps(env.spec), FrameReader(env.observation_space), names


def _own_names(env: Any) -> list[str]:
    if isinstance(actions := getattr(env, "actions", None), EnumMeta):
        return list(actions.__members__)
    return env.get_action_meanings() if hasattr(env, "get_action_meanings") else []
