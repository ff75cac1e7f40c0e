"""Bigfish and Atlantis as the AACL paper has them, and any other game of envpool's by its id."""

from typing import Annotated, Literal

from pydantic import Field

from crl_envs.flatland.splits import Split
from crl_envs.games.envpool_batch import EnvpoolSetup, using_envpool
from crl_envs.games.hosted import HostedGame
from crl_envs.games.naming import Frames, NamedOptions, TimeLimit, find, frozen, time_limit_within
from crl_envs.games.spaces import FrameReader, action_names
from crl_envs.host.bridge import register
from crl_envs.options import SplitOptions
from crl_jax.options import AnySpelling, Count

# In the paper's order, with Procgen's numbers.
BIGFISH_ACTIONS = {
    "stay": 4,
    "up": 5,
    "down": 3,
    "left": 1,
    "right": 7,
    "up-left": 2,
    "up-right": 8,
    "down-left": 0,
    "down-right": 6,
}
ATLANTIS_ACTIONS = ("noop", "fire", "right-fire", "left-fire")

# Games must be whole and their rewards raw, and frames stack on the device.
_FIXED = {"stack_num": 1, "channel_first": False, "episodic_life": False, "reward_clip": False}
_OURS = (
    "seed",
    "env_seed",
    "num_envs",
    "batch_size",
    "num_threads",
    "gym_reset_return_info",
    "task",
    "env_name",
    "base_path",
    *_FIXED,
)


class BigfishOptions(SplitOptions):
    """Procgen's Bigfish, through envpool"""

    difficulty: Annotated[Literal["easy", "hard"], AnySpelling] = "easy"
    levels: Annotated[Count, Field(ge=0, le=2_000_000_000)] = 0
    time_limit: Annotated[Count, Field(ge=1, le=6000)] = 6000
    action_repeat: Annotated[Count, Field(ge=1, le=16)] = 1

    def plan(self, agents: int, split: Split) -> tuple[HostedGame, int]:
        game, actions = f"Bigfish{self.difficulty.title()}-v0", tuple(BIGFISH_ACTIONS.values())
        arguments = frozen({"channel_first": False, "num_levels": self.levels, "start_level": 0})
        setup = EnvpoolSetup(
            game, arguments, actions, self.time_limit, split == "evaluation", repeat=self.action_repeat
        )
        return HostedGame((64, 64, 3), "uint8", tuple(BIGFISH_ACTIONS)), register(setup)


class AtlantisOptions(SplitOptions):
    """Atari's Atlantis, through envpool"""

    frames: Frames = 4
    time_limit: TimeLimit = 10_000

    def plan(self, agents: int, split: Split) -> tuple[HostedGame, int]:
        presses = 1, 2
        arguments = {
            "stack_num": 1,
            "episodic_life": False,
            "reward_clip": False,
            "use_fire_reset": False,
            "repeat_action_probability": 0.0,
            "max_episode_steps": self.time_limit + len(presses) + 1,  # Ours comes first.
        }
        setup = EnvpoolSetup(
            "Atlantis-v5", frozen(arguments), (0, 1, 2, 3), self.time_limit, split == "evaluation", presses
        )
        return HostedGame((84, 84, 1), "uint8", ATLANTIS_ACTIONS, self.frames), register(setup)


class EnvpoolOptions(NamedOptions, SplitOptions):
    """Any of envpool's games with discrete actions, by its id"""

    frames: Frames | None = None
    time_limit: TimeLimit | None = None

    def plan(self, agents: int, split: Split) -> tuple[HostedGame, int]:
        with using_envpool() as envpool:
            game = self.find_id(envpool.list_all_envs())
            usual = envpool.make_spec(game).config._asdict()
            arguments = {find("argument", key, usual): value for key, value in self.arguments.items()}
            if taken := [key for key in arguments if key in _OURS]:
                raise ValueError(f"arguments.{taken[0]} is set by crl-jax; leave it out")
            arguments |= {key: value for key, value in _FIXED.items() if key in usual}
            try:
                spec = envpool.make_spec(game, **arguments)
            except (TypeError, AssertionError):
                raise ValueError(
                    f"envpool refuses the arguments {self.arguments}; check their types"
                ) from None
            if spec.config.max_num_players > 1:
                raise ValueError("it has several players; choose a game with one")
            names, reader = action_names(spec.action_space), FrameReader(spec.observation_space)
        limit = time_limit_within(self.time_limit, spec.config.max_episode_steps)
        setup = EnvpoolSetup(game, frozen(arguments), tuple(map(int, names)), limit, split == "evaluation")
        frames = self.frames or usual.get("stack_num", 1)
        return HostedGame(reader.shape, reader.dtype, names, frames), register(setup)
