"""Bigfish and Atlantis as the AACL paper has them, and any other game of envpool's by its id."""

from typing import Annotated, Any, Literal

from pydantic import Field

from crl_envs.games import action_masks
from crl_envs.games.arguments import frozen
from crl_envs.games.envpool_batch import EnvpoolSetup, using_envpool
from crl_envs.games.hosted import HostedGame
from crl_envs.games.naming import Frames, HostedOptions, TimeLimit, find, time_limit_within
from crl_envs.games.spaces import FrameReader, action_bounds, action_names
from crl_envs.host.bridge import register
from crl_envs.options import Reference, SplitOptions, TimedOptions
from crl_envs.split import Split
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
# The upper ends of the Procgen paper's scale (Cobbe et al., 2020), for the games that CORA cycles through.
PROCGEN_BEST = {
    "ClimberEasy-v0": 12.6,
    "DodgeballEasy-v0": 19.0,
    "NinjaEasy-v0": 10.0,
    "StarpilotEasy-v0": 64.0,
    "BigfishEasy-v0": 40.0,
    "FruitbotEasy-v0": 32.4,
}

# Games must be whole and their rewards raw, and frames stack on the device.
_FIXED = {"stack_num": 1, "channel_first": False, "episodic_life": False, "reward_clip": False}
_OUR_NAMES = {"stack_num": "frames", "episodic_life": "episodic_life", "reward_clip": "clip_rewards"}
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


class BigfishOptions(SplitOptions, TimedOptions):
    """Procgen's Bigfish, through envpool"""

    clip_rewards: bool = True
    difficulty: Annotated[Literal["easy", "hard"], AnySpelling] = "easy"
    """Procgen's distribution of levels."""
    levels: Annotated[Count, Field(ge=0, le=2_000_000_000)] = 0
    """The number of different levels, which training and evaluation share. 0 means no limit."""
    time_limit: Annotated[Count, Field(ge=1, le=6000)] = 6000
    """The number of frames after which a game is truncated."""
    action_repeat: Annotated[Count, Field(ge=1, le=16)] = 1
    """The number of frames for which one step holds its action, unless the game ends first."""

    @property
    def simulator_package(self) -> str:
        """The package whose version a run records."""
        return "envpool"

    def plan(self, agents: int, split: Split) -> tuple[HostedGame, int]:
        """Return the game, and the number of its setup for training or for evaluation."""
        game, actions = f"Bigfish{self.difficulty.title()}-v0", tuple(BIGFISH_ACTIONS.values())
        arguments = frozen({"channel_first": False, "num_levels": self.levels, "start_level": 0})
        setup = EnvpoolSetup(
            game, arguments, actions, self.time_limit, split == "evaluation", repeat=self.action_repeat
        )
        return HostedGame((64, 64, 3), "uint8", tuple(BIGFISH_ACTIONS)), register(setup)


class AtlantisOptions(SplitOptions, TimedOptions):
    """Atari's Atlantis, through envpool"""

    clip_rewards: bool = True
    episodic_life: bool = True
    frames: Frames = 4
    """The number of recent frames that are stacked in an observation."""
    time_limit: TimeLimit = 10_000
    """The number of steps after which a game is truncated."""

    @property
    def simulator_package(self) -> str:
        """The package whose version a run records."""
        return "envpool"

    def plan(self, agents: int, split: Split) -> tuple[HostedGame, int]:
        """Return the game, and the number of its setup for training or for evaluation."""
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
        return HostedGame((84, 84, 1), "uint8", ATLANTIS_ACTIONS, self.frames, has_lives=True), register(
            setup
        )


class EnvpoolOptions(HostedOptions):
    """Any of envpool's games, by its id"""

    frames: Frames | None = None
    """The number of recent frames that are stacked in an observation. By default it is envpool's own."""

    @property
    def simulator_package(self) -> str:
        """The package whose version a run records."""
        return "envpool"

    @property
    def known_reference(self) -> Reference | None:
        """The Procgen paper's largest return, for six of its games."""
        best = {name.lower(): x for name, x in PROCGEN_BEST.items()}.get(self.id.strip().lower())
        return None if best is None else Reference(best, "Procgen's maximum")

    @property
    def own_time_limit(self) -> int | None:
        """The number of steps after which envpool itself ends an episode."""
        return self._find()[2].config.max_episode_steps

    def idle_options(self) -> dict[str, str]:
        """Return the options that can have no effect on this game, each with the reason."""
        spec, idle = self._find()[2], {}
        if not _has_masks(spec):
            idle["action_masks"] = "this game has no action masks"
        with using_envpool():
            if not FrameReader(spec.observation_space).is_stack:
                idle["merge_stacks"] = "this game's observations are no stacks of images"
        return idle

    def plan(self, agents: int, split: Split) -> tuple[HostedGame, int]:
        """Return the game, and the number of its setup for training or for evaluation."""
        game, arguments, spec = self._find()
        with using_envpool() as envpool:
            names, bounds = action_names(spec.action_space), action_bounds(spec.action_space)
            reader = FrameReader(spec.observation_space, self.merge_stacks)
            frames = self.frames or getattr(envpool.make_spec(game).config, "stack_num", 1)
        limit = time_limit_within(self.time_limit, spec.config.max_episode_steps)
        has_masks = self.action_masks and _has_masks(spec)
        setup = EnvpoolSetup(
            game,
            frozen(arguments),
            tuple(map(int, names)),
            limit,
            split == "evaluation",
            action_masks=has_masks,
            merge_stacks=self.merge_stacks,
        )
        return HostedGame(
            reader.shape,
            reader.dtype,
            names,
            frames,
            has_lives="info:lives" in spec.state_array_spec,
            has_masks=has_masks,
            byte_spans=reader.byte_spans,
            action_bounds=bounds,
        ), register(setup)

    def _find(self) -> tuple[str, dict[str, Any], Any]:
        """Return the id as envpool spells it, all the arguments that it gets, and its description."""
        with using_envpool() as envpool:
            game = self.find_id(envpool.list_all_envs())
            usual = envpool.make_spec(game).config._asdict()
            arguments = {find("argument", key, usual): x for key, x in self.arguments_for(usual).items()}
            if taken := [key for key in arguments if key in _OURS]:
                fix = f"set env.{_OUR_NAMES[taken[0]]} instead" if taken[0] in _OUR_NAMES else "leave it out"
                raise ValueError(f"arguments.{taken[0]} is set by crl-jax; {fix}")
            arguments |= {key: value for key, value in _FIXED.items() if key in usual}
            try:
                spec = envpool.make_spec(game, **arguments)
            except (TypeError, AssertionError):
                raise ValueError(
                    f"envpool refuses the arguments {self.arguments}; check their types"
                ) from None
        if spec.config.max_num_players > 1:
            raise ValueError("it has several players; choose a game with one")
        return game, arguments, spec


def _has_masks(spec: Any) -> bool:
    return any(name.partition(":")[2] in action_masks.KEYS for name in spec.state_array_spec)
