"""Tasks, as users describe them and as compiled code sees them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax import Array
from jax.typing import ArrayLike

from crl_jax.batching import select
from crl_jax.bounds import within
from crl_jax.environment import Environment, HostedEnvironment, TimeStep
from crl_jax.names import unknown_name
from crl_jax.wrapper import Wrapper, unwrapped


class Stage(NamedTuple):
    """A part of a task, with the environment's parameters and the steps that training spends there."""

    params: Any
    steps: int


@dataclass(frozen=True)
class Task:
    """An environment, its parameters, a set of its named actions and a budget of steps.

    With `stages`, training goes through those in turn, whose steps add up to the budget, and `params` is
    what evaluation uses. A method sees no boundary between stages.

    Attributes:
        clip_rewards: Learners clip rewards to ±1. Reported returns stay raw.
        episodic_life: Learners treat a lost life as terminal. Reported episodes stay whole games.
        reward_scale: Learners get the rewards multiplied by this, after any clipping. Returns stay raw.
    """

    name: str
    env: Environment
    params: Any
    actions: tuple[str, ...]
    steps: int
    stages: tuple[Stage, ...] = ()
    clip_rewards: bool = False
    episodic_life: bool = False
    reward_scale: float = 1.0

    def __post_init__(self) -> None:
        if self.stages and sum(stage.steps for stage in self.stages) != self.steps:
            raise ValueError(f"the stages' steps do not add up to the task's {self.steps}")
        known = self.env.spec.action_names
        if not self.actions:
            raise ValueError(f"the action set is empty; list at least one of: {', '.join(known)}")
        for action in self.actions:
            if action not in known:
                raise ValueError(unknown_name("action", action, known))
            if self.actions.count(action) > 1:
                raise ValueError(f"action {action!r} is listed twice; list it once")

    @property
    def training_stages(self) -> tuple[Stage, ...]:
        """The stages, or the whole task as its only one."""
        return self.stages or (Stage(self.params, self.steps),)

    @property
    def action_mask(self) -> np.ndarray:
        """Which of the environment's actions the task has."""
        return np.isin(self.env.spec.action_names, self.actions)

    def shares_world(self, other: "Task") -> bool:
        """Whether both tasks have the same environment and parameters, whatever their actions."""
        return self.env == other.env and jax.tree.all(
            jax.tree.map(lambda a, b: a is b or np.array_equal(a, b), self.params, other.params)
        )

    def poses_same_problem(self, other: "Task") -> bool:
        """Whether both tasks have the same environment, parameters, actions and scale of rewards."""
        alike = set(self.actions) == set(other.actions) and self.reward_scale == other.reward_scale
        return alike and self.shares_world(other)


class ActiveTask(struct.PyTreeNode):
    """A task as an argument of jitted code. Tasks on equal environments share one compilation.

    Attributes:
        position: The task's place in its sequence, from 0.
        identity: The position of the first task that poses the same problem.
        reward_scale: What rewards are multiplied by for learning, or None if no task of the sequence does so.
        joined: If different environments were joined and need scaling, the first task on each of them.
        environment: This task's place among those.
    """

    env: Environment = struct.field(pytree_node=False)
    params: Any
    action_mask: Array
    steps: Array
    position: Array
    identity: Array
    clip_rewards: bool = struct.field(pytree_node=False, default=False)
    episodic_life: bool = struct.field(pytree_node=False, default=False)
    reward_scale: Array | None = None
    joined: tuple["ActiveTask", ...] = ()
    environment: int = struct.field(pytree_node=False, default=0)

    @property
    def hosted(self) -> bool:
        """Whether the environment runs outside JAX."""
        return isinstance(unwrapped(self.env), HostedEnvironment)

    def for_seed(self, seed: ArrayLike) -> "ActiveTask":
        """Return the task with that seed's own shift and permutation, if it has such wrappers."""
        if not isinstance(self.env, Wrapper):
            return self
        joined = tuple(first.for_seed(seed) for first in self.joined)
        return self.replace(params=self.env.for_seed(self.params, seed), joined=joined)

    def with_params(self, params: Any) -> "ActiveTask":
        """Return the same task at another of its stages."""
        return self.replace(params=jax.tree.map(jnp.asarray, params))

    def for_learning(self, timestep: TimeStep) -> tuple[Array, Array]:
        """Return a step's reward as learners must take it, and whether the next state has no value."""
        reward = jnp.clip(timestep.reward, -1.0, 1.0) if self.clip_rewards else timestep.reward
        reward = reward if self.reward_scale is None else reward * self.reward_scale
        if self.episodic_life and timestep.life_lost is not None:
            return reward, timestep.terminated | timestep.life_lost
        return reward, timestep.terminated

    def count_non_finite(self, timestep: TimeStep) -> dict[str, Array]:
        """Count the observations and rewards that hold NaN or infinity, unless the environment has none."""
        return {} if self.env.spec.scaled else jax.tree.map(jnp.sum, timestep.non_finite())

    def reset(self, keys: Array) -> tuple[Any, TimeStep]:
        """Start one environment per key."""
        return jax.vmap(self.env.reset, (0, None))(keys, self.params)

    def step(self, keys: Array, states: Any, actions: Array) -> tuple[Any, TimeStep]:
        """Step one environment per key."""
        return jax.vmap(self.env.step, (0, 0, 0, None))(keys, states, self._bounded(actions), self.params)

    def step_some(
        self, keys: Array, states: Any, actions: Array, active: Array, restart: bool = True
    ) -> tuple[Any, TimeStep]:
        """Step the `active` ones. The others keep their state, and their time steps mean nothing.

        Without `restart`, the caller promises not to go on after an ending, which saves a host the work.
        """

        def step(key: Array, state: Any, action: Array, active: Array) -> tuple[Any, TimeStep]:
            if self.hosted:
                return cast(HostedEnvironment, self.env).step(
                    key, state, action, self.params, active, restart
                )
            moved, timestep = self.env.step(key, state, action, self.params)
            return select(active, moved, state), timestep

        return jax.vmap(step)(keys, states, self._bounded(actions), active)

    def close(self, states: Any) -> None:
        """Let go of a batch of environments."""
        if self.hosted:
            jax.vmap(cast(HostedEnvironment, self.env).close)(states)

    def _bounded(self, actions: Array) -> Array:
        return within(self.env.spec.action_bounds, actions)


def activate(tasks: Sequence[Task]) -> list[ActiveTask]:
    """Put a sequence of tasks on the device."""
    scales_rewards = any(task.reward_scale != 1 for task in tasks)
    active = [
        ActiveTask(
            env=task.env,
            params=jax.tree.map(jnp.asarray, task.params),
            action_mask=jnp.asarray(task.action_mask),
            steps=jnp.int32(task.steps),
            position=jnp.int32(position),
            identity=jnp.int32(identity),
            clip_rewards=task.clip_rewards,
            episodic_life=task.episodic_life,
            reward_scale=jnp.float32(task.reward_scale) if scales_rewards else None,
        )
        for position, (task, identity) in enumerate(zip(tasks, _identities(tasks), strict=True))
    ]
    if not any(getattr(task.env, "joins", False) and not task.env.spec.scaled for task in tasks):
        return active
    envs = [task.env for task in tasks]
    firsts = {env: envs.index(env) for env in envs}
    joined = tuple(active[i].with_params(tasks[i].training_stages[0].params) for i in firsts.values())
    return [task.replace(joined=joined, environment=list(firsts).index(task.env)) for task in active]


class Problems:
    """The different problems that a sequence poses, numbered, for methods that keep something for each."""

    def __init__(self, tasks: Sequence[Task]) -> None:
        firsts = np.unique(_identities(tasks))
        self.count = len(firsts)
        self._numbers = np.full(len(tasks), self.count)
        self._numbers[firsts] = np.arange(self.count)
        self.action_masks = np.array([tasks[first].action_mask for first in firsts])

    def number(self, task: ActiveTask) -> Array:
        """Return the number of the task's problem, or `count` for a task that is only evaluated."""
        return jnp.asarray(self._numbers).at[task.identity].get(mode="fill", fill_value=self.count)


def _identities(tasks: Sequence[Task]) -> list[int]:
    return [next(i for i, other in enumerate(tasks) if task.poses_same_problem(other)) for task in tasks]
