"""Any Gymnasium environment."""

import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager, redirect_stdout
from enum import EnumMeta
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from inspect import signature
from typing import Any, NamedTuple

from crl_envs.games.arguments import frozen, thawed
from crl_envs.games.gymnasium_simulator import GymnasiumSetup
from crl_envs.games.hosted import HostedGame
from crl_envs.games.naming import Frames, HostedOptions, time_limit_within
from crl_envs.games.running_statistics import statistics_sizes
from crl_envs.games.spaces import FrameReader, action_bounds, action_names
from crl_envs.games.wrapper_stacks import time_limit_of
from crl_envs.host.bridge import register
from crl_envs.split import Split
from crl_jax.bounds import Bounds
from crl_jax.names import canonical

# Importing these registers their environments. Each one's ids start in these ways.
_PACKAGES = {"minigrid": ("minigrid", "babyai"), "ale_py": ("ale/",)}


class Description(NamedTuple):
    """The facts that all instances of an environment share. `spec` is its pickled entry in the registry."""

    spec: bytes
    observation_space: Any
    action_names: tuple[str, ...]
    action_bounds: Bounds
    time_limit: int | None
    statistics: tuple[int, ...]


class GymnasiumOptions(HostedOptions):
    """Any Gymnasium environment, by its id"""

    frames: Frames = 1
    """The number of recent frames that are stacked in an observation."""
    keep_statistics: bool = True
    """Whether the running statistics of wrappers such as `NormalizeObservation` are kept and saved."""

    @property
    def simulator_package(self) -> str:
        """The package whose version a run records."""
        return "gymnasium"

    @property
    def own_time_limit(self) -> int | None:
        """The number of steps after which the environment's own wrappers end an episode, if they do."""
        return _describe(*self._find()).time_limit

    def idle_options(self) -> dict[str, str]:
        """Return the options that can have no effect on this environment, each with the reason."""
        found, idle = _describe(*self._find()), {}
        if found.action_bounds:
            idle["action_masks"] = "continuous actions have no masks"
        if not found.statistics:
            idle["keep_statistics"] = "this environment's wrappers keep no running statistics"
        if not FrameReader(found.observation_space).is_stack:
            idle["merge_stacks"] = "this environment's observations are no stacks of images"
        return idle

    def plan(self, agents: int, split: Split) -> tuple[HostedGame, int]:
        """Return the environment, and the number of its setup for training or for evaluation."""
        game, arguments = self._find()
        found = _describe(game, arguments)
        reader = FrameReader(found.observation_space, self.merge_stacks)
        limit = time_limit_within(self.time_limit, found.time_limit)
        has_masks = self.action_masks and not found.action_bounds
        switches = has_masks, self.merge_stacks, self.episodic_life
        setup = GymnasiumSetup(game, arguments, limit, split == "evaluation", found.spec, *switches)
        return HostedGame(
            reader.shape,
            reader.dtype,
            found.action_names,
            self.frames,
            has_lives=self.episodic_life,
            has_masks=has_masks,
            statistics=found.statistics if self.keep_statistics else (),
            byte_spans=reader.byte_spans,
            action_bounds=found.action_bounds,
        ), register(setup)

    def _find(self) -> tuple[str, str]:
        """Return the id as the registry spells it, and the frozen arguments for `gymnasium.make`."""
        import gymnasium
        from gymnasium.envs.registration import load_env_creator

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
        game = self.find_id(
            gymnasium.registry,
            " If another package has it, import that in a --plugin file. "
            "A run needs the --plugin files that it began with.",
        )
        with _making(game):
            maker = gymnasium.spec(game).entry_point
            parameters = signature(load_env_creator(maker) if isinstance(maker, str) else maker).parameters
        arguments = self.arguments_for([*parameters, "max_episode_steps"])
        arguments.pop("disable_env_checker", None)  # Every step gets our own checks.
        return game, frozen(arguments)


@contextmanager
def _making(game: str) -> Iterator[None]:
    try:
        with redirect_stdout(sys.stderr):
            yield
    except Exception as error:
        raise ValueError(f"Gymnasium cannot make {game}: {error}") from None


@cache
def _describe(game: str, arguments: str) -> Description:
    import cloudpickle
    import gymnasium

    with _making(game):
        # The made environment's own spec would rebuild its wrappers from their arguments, or fail to.
        spec = cloudpickle.dumps(gymnasium.spec(game))
        env = gymnasium.make(game, disable_env_checker=True, **thawed(arguments))
    with redirect_stdout(sys.stderr), closing(env):
        names = action_names(env.action_space, [canonical(name) for name in _own_names(env.unwrapped)])
        return Description(
            spec,
            env.observation_space,
            names,
            action_bounds(env.action_space),
            time_limit_of(env),
            statistics_sizes(env),
        )


def _own_names(env: Any) -> list[str]:
    if isinstance(actions := getattr(env, "actions", None), EnumMeta):
        return list(actions.__members__)
    return env.get_action_meanings() if hasattr(env, "get_action_meanings") else []
