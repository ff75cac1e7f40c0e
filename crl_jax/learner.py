"""The learner contract: all that the driver knows of an algorithm."""

from collections.abc import Mapping
from typing import Any, Protocol, Self, runtime_checkable

from jax import Array
from jax.typing import ArrayLike

from crl_jax.environment import TimeStep
from crl_jax.task import ActiveTask


class Policy(Protocol):
    """A pytree that chooses actions, for one time step or for a batch of them."""

    def initial_memory(self, batch_shape: tuple[int, ...] = ()) -> Any:
        """Return what the policy carries between steps. It clears this itself when an episode ends."""

    def act(self, memory: Any, timestep: TimeStep, key: Array | None = None) -> tuple[Any, Array]:
        """Return the next memory and an action: the greedy one, or with a key a sampled one."""

    def with_actions(self, action_mask: Array) -> Self:
        """Return the same policy, choosing among other actions."""


class Learner(Protocol):
    """Pure functions of one seed's state, which is one pytree. Callers add `jit` and `vmap`."""

    @property
    def steps_per_update(self) -> int:
        """How much of a task's budget one update uses."""

    @property
    def steps_per_chunk(self) -> int:
        """About how many steps to ask for at once: few enough that progress shows and Ctrl-C is heard."""

    @property
    def hyper(self) -> Mapping[str, float]:
        """The traced hyperparameters, the method's included, with their configured values."""

    def init(self, key: Array, task: ActiveTask, hyper: Mapping[str, ArrayLike] | None = None) -> Any:
        """Return an untrained state, shaped for `task`. `hyper` overrides entries of `self.hyper`."""

    def begin_task(self, state: Any, task: ActiveTask) -> Any:
        """Prepare the state for training on `task`, and start its episodes."""

    def begin_stage(self, state: Any, task: ActiveTask) -> Any:
        """Go on with the same task under other parameters. A task's first stage begins with the task."""

    def restart_episodes(self, state: Any, task: ActiveTask) -> Any:
        """Drop the episodes in progress and start new ones. Hosted environments need this after a restore."""

    def train_chunk(self, state: Any, task: ActiveTask, updates: ArrayLike) -> tuple[Any, dict[str, Array]]:
        """Run `updates` updates and return scalars to log. The count may be traced."""

    def end_task(self, state: Any, task: ActiveTask) -> Any:
        """Do what the learner and its method do when the task's budget is used up."""

    def task_log(self, state: Any) -> dict[str, Array]:
        """Return scalars to log after `end_task`."""

    def policy(self, state: Any, task: ActiveTask) -> Policy:
        """Return the policy for `task`, which need not be the task in training."""


@runtime_checkable
class WarmStartingLearner(Protocol):
    """A learner that can begin with a trained policy's weights."""

    @property
    def can_start_warm(self) -> bool:
        """Whether it can do so with its present method."""

    def with_policy(self, state: Any, policy: Any) -> Any:
        """Return an untrained state with the weights of `policy`, which is shaped like its own."""


@runtime_checkable
class ExplainsOptions(Protocol):
    """A learner that knows which of its options can have no effect, so that a configuration refuses them."""

    def why_idle(self, name: str, task: ActiveTask) -> str | None:
        """Give the reason as a clause, or None if the option `name` may have an effect on `task`."""


@runtime_checkable
class TwoStageLearner(Protocol):
    """A learner whose update is `act`, then `learn`. Only `act` touches `state.actors`, the environments.

    If it `overlaps`, the next update's acting needs nothing of this one's learning, so both can run at once.
    """

    @property
    def overlaps(self) -> bool:
        """Whether acting and learning can run at once with its present options."""

    def actor_inputs(self, state: Any, task: ActiveTask, ahead: bool = False) -> Any:
        """Return all that the actors need for this update or, if `ahead`, for the one after it."""

    def act(self, inputs: Any, actors: Any, task: ActiveTask) -> tuple[Any, Any]:
        """Return the actors' state after one rollout, and their experience."""

    def learn(self, state: Any, experience: Any, task: ActiveTask) -> tuple[Any, Any]:
        """Return the next state, and measures that add up over updates."""

    def summarise(self, state: Any, measures: Any, updates: ArrayLike) -> dict[str, Array]:
        """Return what `train_chunk` logs, from the sum of its updates' measures."""
