"""Tasks, as users describe them and as compiled code sees them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax import Array

from crl_jax.environment import Environment, TimeStep
from crl_jax.names import unknown_name


@dataclass(frozen=True)
class Task:
    """An environment, its parameters, a set of its named actions and a budget of steps."""

    name: str
    env: Environment
    params: Any
    actions: tuple[str, ...]
    steps: int

    def __post_init__(self) -> None:
        known = self.env.spec.action_names
        if not self.actions:
            raise ValueError(f"the action set is empty; list at least one of: {', '.join(known)}")
        for action in self.actions:
            if action not in known:
                raise ValueError(unknown_name("action", action, known))
            if self.actions.count(action) > 1:
                raise ValueError(f"action {action!r} is listed twice; list it once")

    @property
    def action_mask(self) -> np.ndarray:
        return np.isin(self.env.spec.action_names, self.actions)

    def poses_same_problem(self, other: "Task") -> bool:
        return (
            self.env == other.env
            and set(self.actions) == set(other.actions)
            and jax.tree.all(jax.tree.map(np.array_equal, self.params, other.params))
        )


class ActiveTask(struct.PyTreeNode):
    """A task as an argument of jitted code. Tasks on equal environments share one compilation.

    Attributes:
        position: The task's place in its sequence, from 0.
        identity: The position of the first task that poses the same problem.
    """

    env: Environment = struct.field(pytree_node=False)
    params: Any
    action_mask: Array
    steps: Array
    position: Array
    identity: Array

    def reset(self, keys: Array) -> tuple[Any, TimeStep]:
        """Start one environment per key."""
        return jax.vmap(self.env.reset, (0, None))(keys, self.params)

    def step(self, keys: Array, states: Any, actions: Array) -> tuple[Any, TimeStep]:
        """Step one environment per key."""
        return jax.vmap(self.env.step, (0, 0, 0, None))(keys, states, actions, self.params)


def activate(tasks: Sequence[Task]) -> list[ActiveTask]:
    """Put a sequence of tasks on the device."""
    return [
        ActiveTask(
            env=task.env,
            params=jax.tree.map(jnp.asarray, task.params),
            action_mask=jnp.asarray(task.action_mask),
            steps=jnp.int32(task.steps),
            position=jnp.int32(position),
            identity=jnp.int32(next(i for i, other in enumerate(tasks) if task.poses_same_problem(other))),
        )
        for position, task in enumerate(tasks)
    ]
