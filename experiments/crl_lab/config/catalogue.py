"""Every learner, method and environment that a configuration can name, and the recipe of any combination."""

from collections.abc import Collection
from typing import Any

import aacl_jax
import cde_jax
import crl_envs
from crl_jax import A2c, Algorithm, Ppo
from crl_jax.names import canonical, unknown_name
from crl_jax.recipe import Recipe, chained, check_learner, on_learner
from crl_lab.errors import CrlError

LEARNERS: dict[str, type[Algorithm]] = {"impala": aacl_jax.Impala, "ppo": Ppo, "a2c": A2c, "dqn": cde_jax.Dqn}
"""The learners by name, with those of the plugins that are loaded."""
METHODS: dict[str, Recipe] = {**aacl_jax.METHODS, **cde_jax.METHODS}
"""The methods by name, each on the learner that it has unless another is named, with those of the plugins."""
ENVIRONMENTS: dict[str, type[crl_envs.EnvOptions]] = {
    "minigrid": crl_envs.MiniGridOptions,
    "four-rooms": crl_envs.FourRoomsOptions,
    "lava-crossing": crl_envs.LavaCrossingOptions,
    "bigfish": crl_envs.BigfishOptions,
    "compiled-bigfish": crl_envs.CompiledBigfishOptions,
    "atlantis": crl_envs.AtlantisOptions,
    "flatland": crl_envs.FlatlandOptions,
    "envpool": crl_envs.EnvpoolOptions,
    "gymnasium": crl_envs.GymnasiumOptions,
    "gymnax": crl_envs.GymnaxOptions,
}
"""The environments' options by name, with those of the plugins that are loaded."""

_LONGEST_CHAIN = 16


def choose(kind: str, name: Any, known: Collection[str]) -> str:
    """Return the entry of `known` that `name` spells, or raise a `CrlError` that suggests one."""
    if name is None:
        raise CrlError(f"no {kind} is named. Choose from: {', '.join(known)}")
    if canonical(str(name)) not in known:
        extensible = kind in ("method", "learner", "environment")
        own = ". For your own, add --plugin FILE.py or call load_plugin" if extensible else ""
        listed_by = "crl list" if kind in ("preset", "method") else ""
        raise CrlError(unknown_name(kind, canonical(str(name)), known, listed_by) + own)
    return canonical(str(name))


def methods_in(name: Any) -> list[str]:
    """Return the methods that `name` spells: one, or several that are chained as in `ewc+cbp`."""
    if name is None or canonical(str(name)) in METHODS:
        return [choose("method", name, METHODS)]
    if "," in str(name):
        raise CrlError(
            f"method {str(name)[:80]!r} has a comma. To use methods together, join them as in ewc+cbp. "
            "To compare them, list them in a sweep file's methods"
        )
    parts = str(name).split("+", _LONGEST_CHAIN)
    if len(parts) > _LONGEST_CHAIN:
        raise CrlError(f"a chain has at most {_LONGEST_CHAIN} methods; leave some out")
    if len(parts) > 1 and not all(part.strip() for part in parts):
        raise CrlError(f"method {str(name)[:80]!r} has a + without a method on each side, as in ewc+cbp")
    names = [choose("method", part, METHODS) for part in parts]
    if repeated := [part for part in names if names.count(part) > 1]:
        raise CrlError(f"{repeated[0]} appears twice in the chain; list it once")
    return names


def choose_method(name: Any) -> str:
    """Return the spelling of a method's name, or of a chain's."""
    return "+".join(methods_in(name))


def learner_of(recipe: Recipe) -> str | None:
    """Return the name of a recipe's learner. A plugin's recipe that builds a learner of its own has none."""
    if recipe.learner is not None:
        return next((name for name, learner in LEARNERS.items() if learner is recipe.learner), None)
    return next((name for name, x in LEARNERS.items() if x.options_type is recipe.learner_options), None)


def usual_learner(method: str) -> str | None:
    """Return the learner that a method or a chain has unless another is named."""
    recipes = [METHODS[name] for name in methods_in(method)]
    return learner_of(next((recipe for recipe in recipes if recipe.method is None), recipes[0]))


def recipe_for(method: str, learner: str | None = None) -> Recipe:
    """Return the recipe of a method, or of a chain such as `ewc+cbp`, on a learner.

    Args:
        method: The method's name, or several joined by `+`.
        learner: The learner's name. By default, the one that the method usually has.

    Raises:
        CrlError: If the combination makes no sense. The message says why.
    """
    names = methods_in(method)
    learner = usual_learner(method) if learner is None else choose("learner", learner, LEARNERS)
    if len(bound := [name for name in names if METHODS[name].method is None]) > 1:
        raise CrlError(f"{bound[0]} and {bound[1]} each build a learner, so they cannot be chained; keep one")
    try:
        recipes = {name: _moved(name, learner) for name in names}
    except ValueError as error:
        raise CrlError(f"{error}. {_where_it_runs(names)}") from None
    return chained(recipes) if len(names) > 1 else recipes[names[0]]


def _moved(name: str, learner: str | None) -> Recipe:
    recipe = METHODS[name]
    if learner == learner_of(recipe):
        return recipe
    if learner is None:
        raise ValueError(f"{name} cannot join a learner that a plugin's Recipe builds by itself")
    if recipe.method is not None:
        return on_learner(recipe.method, LEARNERS[learner])
    check_learner(name, recipe.requires, LEARNERS[learner])
    raise ValueError(f"{name} builds its own learner, which is not {learner}")


def learners_for(method: str) -> list[str]:
    """Return the learners that have what a method or a chain needs, with its usual one first."""

    def runs_on(learner: str) -> bool:
        try:
            return all(_moved(name, learner) for name in methods_in(method))
        except ValueError:
            return False

    return sorted(filter(runs_on, LEARNERS), key=lambda learner: learner != usual_learner(method))


def _where_it_runs(names: list[str]) -> str:
    fitting = learners_for("+".join(names))
    advice = (
        f"Choose the learner from: {', '.join(fitting)}" if fitting else "No learner has all that is needed"
    )
    shared = [x for name in names if (x := name.removeprefix("dqn-")) != name and x in METHODS]
    return advice + (f". The method {shared[0]} runs on every learner." if shared else ".")
