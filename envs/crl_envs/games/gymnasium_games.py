"""Any Gymnasium environment with discrete actions."""

import json
import sys
from contextlib import closing, redirect_stdout
from enum import EnumMeta
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from inspect import signature
from typing import Any

from crl_envs.flatland.splits import Split
from crl_envs.games.gymnasium_simulator import GymnasiumSetup
from crl_envs.games.hosted import HostedGame
from crl_envs.games.naming import Frames, NamedOptions, TimeLimit, frozen, time_limit_within
from crl_envs.games.spaces import FrameReader, action_names
from crl_envs.host.bridge import register
from crl_envs.options import SplitOptions
from crl_jax.names import canonical

# Importing these registers their environments. Each one's ids start in these ways.
_PACKAGES = {"minigrid": ("minigrid", "babyai"), "ale_py": ("ale/",)}


class GymnasiumOptions(NamedOptions, SplitOptions):
    """Any Gymnasium environment with discrete actions, by its id"""

    frames: Frames = 1
    time_limit: TimeLimit | None = None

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
        spec, reader, names, own_limit = _inspect(game, frozen(self.arguments))
        limit = time_limit_within(self.time_limit, own_limit)
        setup = GymnasiumSetup(game, frozen(self.arguments), limit, split == "evaluation", spec)
        return HostedGame(reader.shape, reader.dtype, names, self.frames), register(setup)


@cache
def _inspect(game: str, arguments: str) -> tuple[bytes, FrameReader, tuple[str, ...], int | None]:
    import cloudpickle
    import gymnasium
    from gymnasium.envs.registration import load_env_creator

    try:
        with redirect_stdout(sys.stderr):
            maker = gymnasium.spec(game).entry_point
            # A configuration's keys are in lower case, and MiniGrid's are not.
            spelt = {
                key.lower(): key
                for key in signature(load_env_creator(maker) if isinstance(maker, str) else maker).parameters
            }
            env = gymnasium.make(game, **{spelt.get(key, key): x for key, x in json.loads(arguments).items()})
    except Exception as error:
        raise ValueError(f"Gymnasium cannot make {game}: {error}") from None
    with closing(env):
        names = action_names(env.action_space, [canonical(name) for name in _own_names(env.unwrapped)])
        return (
            cloudpickle.dumps(env.spec),
            FrameReader(env.observation_space),
            names,
            env.spec.max_episode_steps,
        )


def _own_names(env: Any) -> list[str]:
    if isinstance(actions := getattr(env, "actions", None), EnumMeta):
        return list(actions.__members__)
    return env.get_action_meanings() if hasattr(env, "get_action_meanings") else []
