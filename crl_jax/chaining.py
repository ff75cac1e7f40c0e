"""Composing several methods into one."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import reduce
from itertools import permutations
from typing import Any, TypeVar

import jax
import optax
from jax import Array

from crl_jax import random
from crl_jax.capabilities import check_needs
from crl_jax.method import Context, Method, merge_named
from crl_jax.options import canonical_key

State = TypeVar("State")


def own_state(state: Any, kind: type[State]) -> State:
    """Find a method's state by its type, in that of a learner's whole method, which may be a chain."""
    return next(x for x in jax.tree.leaves(state, lambda x: isinstance(x, kind)) if isinstance(x, kind))


def with_own_state(state: Any, own: Any) -> Any:
    """Return the state of a learner's whole method, with `own` in place of the part of its type."""

    def is_own(part: Any) -> bool:
        return isinstance(part, type(own))

    return jax.tree.map(lambda part: own if is_own(part) else part, state, is_leaf=is_own)


def chain(*methods: Method) -> Method:
    """Compose methods into one that applies their hooks in order and adds their losses.

    Its state is a tuple of theirs. A named method's hyperparameters get its name as a prefix, as in
    `ewc.ewc_lambda`, while its own hooks go on reading them without.

    Args:
        *methods: The methods, in the order in which their hooks run.

    Returns:
        The composed method.

    Raises:
        ValueError: If one method rules out what another needs, or if two replace the optimiser.
    """
    for method, other in permutations(methods, 2):
        check_needs(
            method.name, method.requires & other.removes, f"{other.name or 'another method'} rules out"
        )
    with_optimiser = [method for method in methods if method.optimiser]
    if len(with_optimiser) > 1:
        raise ValueError("two of these methods replace the optimiser; leave one out")

    def own(context: Context, index: int) -> Context:
        key = random.fold_in(context.key, index)
        return replace(context, key=key, hyper=_own_hyper(methods[index], context.hyper))

    def in_turn(hook: str) -> Callable[..., tuple[Any, Any]]:
        def run(states: tuple[Any, ...], value: Any, *arguments: Any) -> tuple[Any, Any]:
            *between, context = arguments
            updated = []
            for index, (method, state) in enumerate(zip(methods, states, strict=True)):
                state, value = getattr(method, hook)(state, value, *between, own(context, index))
                updated.append(state)
            return tuple(updated), value

        return run

    def summed(hook: str) -> Callable[..., Any]:
        def run(states: tuple[Any, ...], *arguments: Any) -> Any:
            *between, context = arguments
            return sum(getattr(x, hook)(states[i], *between, own(context, i)) for i, x in enumerate(methods))

        return run

    def init(key: Array, params: Any, row: Any) -> tuple[Any, ...]:
        return tuple(method.init(random.fold_in(key, i), params, row) for i, method in enumerate(methods))

    def trainable(key: Array, weights: Any) -> Any:
        return reduce(lambda x, i: methods[i].trainable(random.fold_in(key, i), x), indices, weights)

    def weights(states: tuple[Any, ...], params: Any, task: Any) -> Any:
        return reduce(lambda x, i: methods[i].weights(states[i], x, task), reversed(indices), params)

    def choose_actions(states: tuple[Any, ...], action_mask: Array) -> Array:
        return reduce(lambda mask, i: methods[i].choose_actions(states[i], mask), indices, action_mask)

    indices = range(len(methods))
    threaded = "begin_task", "end_task", "extra_batch", "transform_gradients", "after_update"
    hooks: dict[str, Any] = {
        **{hook: in_turn(hook) for hook in threaded},
        **{hook: summed(hook) for hook in ("extra_loss", "output_loss")},
        **{hook.__name__: hook for hook in (trainable, weights, choose_actions)},
    }
    return Method(
        hyper=merge_named(*({_prefix(x) + name: value for name, value in x.hyper.items()} for x in methods)),
        init=init,
        log=lambda states: merge_named(*(method.log(states[i]) for i, method in enumerate(methods))),
        optimiser=_own_optimiser(with_optimiser[0]) if with_optimiser else None,
        requires=frozenset().union(*(method.requires for method in methods)),
        removes=frozenset().union(*(method.removes for method in methods)),
        parts=methods,
        starts_afresh=any(method.starts_afresh for method in methods),
        **{name: hook for name, hook in hooks.items() if any(method.has(name) for method in methods)},
    )


def _prefix(method: Method) -> str:
    return f"{canonical_key(method.name)}." if method.name else ""


def _own_hyper(method: Method, hyper: Mapping[str, Array]) -> dict[str, Array]:
    return {**hyper, **{name: hyper[_prefix(method) + name] for name in method.hyper}}


def _own_optimiser(method: Method) -> optax.GradientTransformationExtraArgs:
    optimiser: Any = method.optimiser

    def update(*arguments: Any, hyper: Mapping[str, Array], **keywords: Any) -> Any:
        return optimiser.update(*arguments, hyper=_own_hyper(method, hyper), **keywords)

    return optax.GradientTransformationExtraArgs(optimiser.init, update)
