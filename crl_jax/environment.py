"""The environment contract."""

from dataclasses import dataclass
from typing import Any, Protocol, runtime_checkable

import jax.numpy as jnp
from flax import struct
from jax import Array
from jax.typing import ArrayLike

from crl_jax.bounds import Bounds


class TimeStep(struct.PyTreeNode):
    """What an environment returns from `reset` and `step`.

    Environments restart by themselves: on an episode's last step, `observation` and `action_mask`
    already belong to the next episode.

    With several agents, every array but those of `info` has a leading agent axis. An agent's `terminated`
    stays set from its own end to the episode's, which is when all have ended. Observations and masks mean
    something only for those who decide, and final observations only for those who were truncated.

    Attributes:
        observation: What the next action is chosen from.
        reward: The raw reward for the action just taken.
        terminated: The episode reached a terminal state. This outranks `truncated`.
        truncated: A time limit cut the episode, so its last state still has a value.
        final_observation: What the action led to. It differs from `observation` only after an ending.
        action_mask: Which of the environment's actions are legal now. At least one is.
        deciding: Whose next action counts. A single agent always decides.
        info: Named scalars. Evaluation reports their values at an episode's last step. One named "return"
            replaces the sum of all rewards.
        final_action_mask: The legal actions at `final_observation`, if they can differ from `action_mask`.
        life_lost: If a game has lives: one ended, and the episode goes on. See `Task.episodic_life`.
    """

    observation: Array
    reward: Array
    terminated: Array
    truncated: Array
    final_observation: Array
    action_mask: Array
    deciding: Array
    info: dict[str, Array] = struct.field(default_factory=dict)
    final_action_mask: Array | None = None
    life_lost: Array | None = None

    @property
    def ended(self) -> Array:
        """Whether the episode is over, in either way."""
        return self.terminated | self.truncated

    def non_finite(self) -> dict[str, Array]:
        """Say, for each agent, whether its observation and its reward hold NaN or infinity."""
        axes = tuple(range(self.deciding.ndim, self.observation.ndim))
        bad, bad_final = (~jnp.isfinite(x).all(axes) for x in (self.observation, self.final_observation))
        return {
            "non_finite_observation": (bad & self.deciding) | (bad_final & self.truncated),
            "non_finite_reward": ~jnp.isfinite(self.reward),
        }

    @classmethod
    def first(cls, observation: ArrayLike, action_mask: ArrayLike) -> "TimeStep":
        """Return the first time step of an episode."""
        observation, action_mask = jnp.asarray(observation), jnp.asarray(action_mask, bool)
        no = jnp.zeros(action_mask.shape[:-1], bool)
        return cls(observation, no.astype(jnp.float32), no, no, observation, action_mask, ~no)


class Packing(Protocol):
    """A smaller form of observations, with any leading axes, that loses nothing. It must be hashable."""

    def pack(self, observation: Array) -> Any:
        """Return the smaller form."""

    def unpack(self, packed: Any) -> Array:
        """Return the observation."""


@dataclass(frozen=True)
class EnvSpec:
    """What a learner must know of an environment to build its networks.

    Attributes:
        observation_shape: The shape of one agent's observation.
        action_names: Every action of the environment. An action is an index into this.
        frames: How many frames lie along the observation's last axis, oldest first.
        agents: The length of the agent axis, if there is one.
        packing: How a replay buffer may store observations.
        scaled: Observations and rewards are finite and of a size that suits the learners' defaults, so
            learners neither scale nor check them.
        byte_spans: Where each part that consists of bytes, such as an image, starts and stops within one
            frame of a vector that joins several parts.
        action_bounds: If actions are continuous, the least and the largest value of each of their dimensions.
            An action is then a vector, whose dimensions `action_names` names and masks switch on or off.
    """

    observation_shape: tuple[int, ...]
    action_names: tuple[str, ...]
    frames: int = 1
    agents: int | None = None
    packing: Packing | None = None
    scaled: bool = False
    byte_spans: tuple[tuple[int, int], ...] = ()
    action_bounds: Bounds = ()

    @property
    def continuous(self) -> bool:
        """Whether actions are vectors of real numbers."""
        return bool(self.action_bounds)

    @property
    def action_count(self) -> int:
        """How many actions the environment has."""
        return len(self.action_names)


class Environment(Protocol):
    """One environment, unbatched.

    The object is static under `jit`, so it must be hashable; `params` is traced.
    """

    @property
    def spec(self) -> EnvSpec:
        """What its observations and actions are like."""

    def reset(self, key: Array, params: Any) -> tuple[Any, TimeStep]:
        """Begin an episode, and return the environment's state with the first time step."""

    def step(self, key: Array, state: Any, action: Array, params: Any) -> tuple[Any, TimeStep]:
        """Take an action, and return the next state and time step. An ended episode restarts at once."""


@runtime_checkable
class HostedEnvironment(Protocol):
    """An environment that runs outside JAX. A state only refers to the real one, so it is used once."""

    def step(
        self, key: Array, state: Any, action: Array, params: Any, active: Any = True, restart: bool = True
    ) -> tuple[Any, TimeStep]:
        """Unless `active`, nothing happens. Without `restart`, an ended episode has no successor."""

    def close(self, state: Any) -> None:
        """Free the real environment. A state that refers to none is ignored."""


def is_screen(shape: tuple[int, ...]) -> bool:
    """Whether observations of this shape are pictures, and not small grids of symbols."""
    return len(shape) == 3 and min(shape[:2]) >= 36
