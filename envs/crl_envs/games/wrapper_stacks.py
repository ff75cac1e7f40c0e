"""Looking into the stack of wrappers around a Gymnasium environment."""

from collections.abc import Callable
from typing import Any


def layers_of(env: Any) -> list[Any]:
    """List the wrappers from the outermost inwards, and last the environment itself."""
    layers = [env]
    while layers[-1] is not env.unwrapped:
        layers.append(layers[-1].env)
    return layers


def time_limit_of(env: Any) -> int | None:
    """Return the shortest limit of any `TimeLimit` wrapper, since a maker may add one inside others."""
    from gymnasium.wrappers import TimeLimit

    return min((x._max_episode_steps for x in layers_of(env) if isinstance(x, TimeLimit)), default=None)


def remapping_wrapper(env: Any) -> str | None:
    """Return the name of a wrapper that changes what the actions mean without translating the mask.

    A mask from within such a wrapper is about other actions than the agent's.
    """
    from gymnasium import ActionWrapper, wrappers

    for layer in layers_of(env):
        if hasattr(layer, "action_masks"):
            return None
        if isinstance(layer, ActionWrapper) and not isinstance(layer, wrappers.StickyAction):
            return type(layer).__name__
    return None


def tap_raw_rewards(env: Any) -> Callable[[], Any] | None:
    """Record the rewards that enter the innermost `NormalizeReward`, if there is one.

    Returns:
        A function that gives the sum of those since it was last called.
    """
    from gymnasium.wrappers import NormalizeReward

    normalisers = [layer for layer in layers_of(env) if isinstance(layer, NormalizeReward)]
    if not normalisers:
        return None
    inner, rewards = normalisers[-1].env, []
    inner_step = inner.step

    def step(action: Any) -> Any:
        returned = inner_step(action)
        rewards.append(returned[1])
        return returned

    def take() -> Any:
        total = sum(rewards)
        rewards.clear()
        return total

    inner.step = step
    return take
