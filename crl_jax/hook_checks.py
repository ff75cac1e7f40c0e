"""Clear errors for the slips that are made in writing a method's hooks."""

from collections.abc import Callable, Collection
from dataclasses import replace
from typing import Any

import jax.numpy as jnp

from crl_jax.method import Method

# What each of these hooks returns beside the method's state.
_PAIRS = {
    "begin_task": "model",
    "end_task": "model",
    "after_update": "model",
    "extra_batch": "batch",
    "transform_gradients": "gradients",
}


class HookError(ValueError):
    """A method's hook broke its contract. The message names the method, the hook and the fix."""


def checked(method: Method, options: Collection[str]) -> Method:
    """Return the same method, whose hooks are checked while they are traced. `options` names its options."""

    def wrap(name: str) -> Callable[..., Any]:
        def run(*arguments: Any) -> Any:
            try:
                result = getattr(method, name)(*arguments)
            except KeyError as error:
                if (key := str(*error.args[:1])) not in options or key in method.hyper:
                    raise
                raise HookError(
                    f"{method.name}'s {name} reads {key!r}, which is not in context.hyper. "
                    "Mark that option as Traced, and pass hyper=options.traced() to the Method"
                ) from error
            if fault := _fault(name, result):
                raise HookError(f"{method.name}'s {name} {fault}")
            return result

        return run

    hooks: dict[str, Any] = {x: wrap(x) for x in (*_PAIRS, "extra_loss", "output_loss") if method.has(x)}
    return replace(method, **hooks)


def _fault(hook: str, result: Any) -> str | None:
    if hook not in _PAIRS:
        if result is None:
            return "must return a loss, and returned None"
        if hook == "extra_loss" and jnp.shape(result):
            return f"must return a scalar, and returned the shape {jnp.shape(result)}; sum it"
    elif not (isinstance(result, tuple) and len(result) == 2):
        return f"must return (state, {_PAIRS[hook]}), and returned a {type(result).__name__}"
    elif _PAIRS[hook] == "model" and not hasattr(result[1], "opt_state"):
        return "must return (state, model). To change the weights, use model.map_weights(change)"
    return None
