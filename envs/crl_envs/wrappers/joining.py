"""Giving different environments one space of observations and of actions, so that one network plays all."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from crl_jax.bounds import Bounds, centres_and_reaches, within
from crl_jax.environment import Environment, EnvSpec, is_screen
from crl_jax.task import Task
from crl_jax.wrapper import Wrapper


class JoinError(ValueError):
    """The task at `position` cannot share a network with the first."""

    def __init__(self, position: int, reason: str) -> None:
        super().__init__(reason)
        self.position = position


@dataclass(frozen=True)
class Joined(Wrapper):
    """An environment with the `joint` spec of a whole sequence, whose observations are of type `dtype`."""

    joint: EnvSpec
    dtype: str

    joins: ClassVar[bool] = True

    @property
    def spec(self) -> EnvSpec:
        """The joint spec."""
        return self.joint

    def observation(self, observation: Array, params: Any = None) -> Array:
        """Bring one of the inner environment's observations to the joint shape."""
        own, (*area, size) = self.env.spec, self.joint.observation_shape
        x = jnp.asarray(observation).reshape(*own.observation_shape[:-1], own.frames, -1)
        if self.dtype != "uint8":
            x = x.astype(jnp.float32) / (
                255 if x.dtype == jnp.uint8 and is_screen(own.observation_shape) else 1
            )
        if not area:
            x = jnp.moveaxis(x, -2, 0).reshape(own.frames, -1)
        elif is_screen(self.joint.observation_shape) and list(x.shape[:2]) != area:
            x = self._resized(x, (*area, *x.shape[2:]))
        # Missing frames come first, so that the newest stays the last.
        padding = [(0, joint - size) for joint, size in zip(area, x.shape, strict=False)]
        padding += [(self.joint.frames - own.frames, 0), (0, size // self.joint.frames - x.shape[-1])]
        return jnp.pad(x, padding).reshape(self.joint.observation_shape)

    def action_mask(self, mask: Array) -> Array:
        """Spread the inner environment's mask over the joint actions, of which the others are illegal."""
        return mask[..., self._own_numbers] & np.isin(self.joint.action_names, self.env.spec.action_names)

    def inner_action(self, action: Array) -> Array:
        """Return the inner environment's own form of a joint action."""
        own, joint = self.env.spec, self.joint
        if not own.continuous:
            return jnp.asarray(self._own_numbers)[action]
        places = np.array([joint.action_names.index(name) for name in own.action_names])
        centres, reaches = centres_and_reaches(own.action_bounds)
        joint_centres, joint_reaches = (x[places] for x in centres_and_reaches(joint.action_bounds))
        stretch = reaches / np.where(joint_reaches > 0, joint_reaches, 1)
        return within(own.action_bounds, centres + (action[..., places] - joint_centres) * stretch)

    @property
    def _own_numbers(self) -> np.ndarray:
        numbers = {name: number for number, name in enumerate(self.env.spec.action_names)}
        return np.array([numbers.get(name, 0) for name in self.joint.action_names], np.int32)

    def _resized(self, x: Array, shape: tuple[int, ...]) -> Array:
        if not is_screen(self.env.spec.observation_shape):  # A mixture of two symbols would be a third.
            return jax.image.resize(x, shape, "nearest")
        smooth = jax.image.resize(x.astype(jnp.float32), shape, "linear")
        return jnp.round(smooth).astype(x.dtype) if x.dtype == jnp.uint8 else smooth


def join(tasks: Sequence[Task]) -> list[Task]:
    """Give all tasks the same spec. Those that already share one are returned as they are.

    Vectors, channels and small grids are padded with zeros, and images are enlarged to the largest screen.
    Beside a vector, an image is flattened. Actions with equal names become one, and each task keeps its own.
    A continuous dimension whose bounds differ between environments runs from −1 to 1 for the network.

    Args:
        tasks: All the tasks that one network will play, those that are only evaluated included.

    Returns:
        The same tasks, in wrapped environments where that is needed.

    Raises:
        ValueError: If continuous actions meet discrete ones, or several agents meet another environment.
    """
    first, specs = tasks[0].env.spec, [task.env.spec for task in tasks]
    for position, spec in enumerate(specs):
        if reason := _obstacle(first, spec):
            raise JoinError(position, reason)
    by_env = {task.env: task for task in tasks}
    if first.agents or len(by_env) == 1:
        return list(tasks)
    dtypes = {_observation_type(env, task.params) for env, task in by_env.items()}
    if len(dtypes) == 1 and all(spec == first for spec in specs):
        return list(tasks)
    joint = _joint_spec(list(dict.fromkeys(specs)))
    # Networks divide a screen's bytes by 255, which would leave nothing of a grid's symbols.
    alike = all(is_screen(spec.observation_shape) == is_screen(joint.observation_shape) for spec in specs)
    dtype = "uint8" if dtypes == {"uint8"} and alike else "float32"
    return [replace(task, env=Joined(task.env, joint, dtype)) for task in tasks]


def _obstacle(first: EnvSpec, other: EnvSpec) -> str | None:
    if first.continuous != other.continuous:
        kinds = ("discrete", "continuous") if first.continuous else ("continuous", "discrete")
        return "its actions are {} and the first task's are {}, and one policy cannot give both".format(
            *kinds
        )
    if first.agents != other.agents:
        return "it differs from the first task in its number of agents, and a run steps a fixed number"
    if first.agents and first != other:
        return (
            f"with several agents, all tasks must have the same actions and observations. Its have the shape "
            f"{other.observation_shape} and the first task's {first.observation_shape}"
        )
    return None


def _observation_type(env: Environment, params: Any) -> str:
    def reset(key: Array) -> Any:
        return env.reset(key, env.for_seed(params, 0) if isinstance(env, Wrapper) else params)

    return str(jax.eval_shape(reset, jax.random.PRNGKey(0))[1].observation.dtype)


def _joint_spec(specs: list[EnvSpec]) -> EnvSpec:
    frames = max(spec.frames for spec in specs)
    shapes = [(*x.observation_shape[:-1], x.observation_shape[-1] // x.frames) for x in specs]
    if any(len(shape) != 3 for shape in shapes):
        shapes = [(math.prod(shape),) for shape in shapes]
    *area, size = map(max, zip(*shapes, strict=True))
    names = tuple(dict.fromkeys(name for spec in specs for name in spec.action_names))
    scaled = all(spec.scaled for spec in specs)
    return EnvSpec(
        (*area, size * frames), names, frames, scaled=scaled, action_bounds=_joint_bounds(specs, names)
    )


def _joint_bounds(specs: list[EnvSpec], names: tuple[str, ...]) -> Bounds:
    if not specs[0].continuous:
        return ()
    each = [dict(zip(spec.action_names, spec.action_bounds, strict=True)) for spec in specs]
    found = [{own[name] for own in each if name in own} for name in names]
    return tuple(min(bounds) if len(bounds) == 1 else (-1.0, 1.0) for bounds in found)
