"""Running any Flax module as a torso, whatever variables and random numbers it uses.

A torso must compute the same function of each observation when it acts alone and when it learns in a batch.
So batch normalisation always uses its running statistics, which a pass of their own updates after each
gradient step. Dropout acts only in the loss.
"""

import inspect
from typing import Any

import flax.linen as nn
import jax
from jax import Array

_MODES = {"train": True, "training": True, "is_training": True, "deterministic": False}


def init_torso(torso: nn.Module, key: Array, observations: Array) -> dict[str, Any]:
    """Return all the variables that the torso's own `init` makes, by collection."""
    variables = torso.init(key, observations, **_mode(torso, training=True))
    return nn.unbox({name: dict(own) for name, own in variables.items() if name != "intermediates"})


def apply_torso(torso: nn.Module, variables: Any, observations: Array, key: Array | None = None) -> Array:
    """Return the features of a batch, one flat vector for each observation. A `key` turns dropout on."""

    def fix_modes(call: Any, arguments: Any, keywords: Any, context: Any) -> Any:
        layer = context.module
        if context.method_name == "__call__" and isinstance(layer, nn.BatchNorm):
            object.__setattr__(layer, "use_running_average", None)  # Flax refuses to be told twice.
            return call(arguments[0], **keywords | {"use_running_average": True})
        if context.method_name == "__call__" and isinstance(layer, nn.Dropout) and key is None:
            return arguments[0]
        return call(*arguments, **keywords)

    with nn.intercept_methods(fix_modes):
        features = _apply(torso, variables, observations, key)[0]
    if not (isinstance(features, Array) and features.shape[:1] == observations.shape[:1]):
        found = f"the shape {features.shape}" if isinstance(features, Array) else type(features).__name__
        raise ValueError(
            "it must return one array, whose first axis is the batch's, "
            f"and returned {found} for a batch of {len(observations)}"
        )
    return features.reshape(len(features), -1).astype("float32")


def updated_collections(torso: nn.Module, variables: Any, observations: Array, key: Array) -> dict[str, Any]:
    """Return the variables other than the parameters, after the torso has seen a batch in training."""
    return dict(_apply(torso, variables, observations, key)[1])


def _apply(torso: nn.Module, variables: Any, observations: Array, key: Array | None) -> tuple[Any, Any]:
    # Flax falls back on this stream for any other that a layer asks for.
    rngs = {"params": jax.random.PRNGKey(0) if key is None else key}
    mutable = [name for name in variables if name != "params"]
    return torso.apply(variables, observations, rngs=rngs, mutable=mutable, **_mode(torso, key is not None))


def _mode(torso: nn.Module, training: bool) -> dict[str, Any]:
    """Return the keyword by which the torso asks whether it is being trained, if it has one."""
    asked = inspect.signature(torso.__call__).parameters
    return {name: training == meaning for name, meaning in _MODES.items() if name in asked}
