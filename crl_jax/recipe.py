"""How methods are offered by name, and put together with a learner."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

from pydantic import Field, create_model

from crl_jax.algorithm import Algorithm
from crl_jax.capabilities import USUAL, Capability, check_needs
from crl_jax.chaining import chain
from crl_jax.environment import EnvSpec
from crl_jax.hook_checks import checked
from crl_jax.learner import Learner
from crl_jax.method import Method
from crl_jax.options import Options, canonical_key
from crl_jax.task import Task

IdleOptions = Callable[[Any, EnvSpec, Collection[str]], Mapping[str, str]]


@dataclass(frozen=True, eq=False)
class MethodRecipe:
    """A method that knows no learner, and so runs on any that has what it needs.

    Attributes:
        name: What errors call it, and under which learners list its defaults. A plugin's key replaces it.
        help: One line for `crl list`.
        options: The class of its options.
        build: `(options, learner, tasks) -> Method`, for the `Algorithm` and the tasks that it will run on.
        requires: What it needs of its learner and of the methods that it is chained with.
        removes: What it takes away from those methods.
        caveat: Is printed under every table that has the method's results.
        memory_option: The option to lower when the method's state does not fit in memory.
        idle_options: `(options, spec, measures) -> {option: reason}` names options that can have no effect.
        adapt: `(options, learner) -> learner` changes the learner's network before any method is built.
        takes_defaults: Whether a learner's `method_defaults` under its name are meant for it.
    """

    name: str
    help: str
    options: type[Options]
    build: Callable[[Any, Any, Sequence[Task]], Method]
    requires: frozenset[Capability] = frozenset()
    removes: frozenset[Capability] = frozenset()
    caveat: str = ""
    memory_option: str = ""
    idle_options: IdleOptions = lambda *_: {}
    adapt: Callable[[Any, Any], Any] = lambda options, learner: learner
    takes_defaults: bool = True

    def make(self, learner: Algorithm, tasks: Sequence[Task], **options: Any) -> Method:
        """Build the method for `learner`, with its defaults for that learner and the given `options`."""
        return self.made_with(self.options_on(type(learner))(**options), learner, tasks)

    def made_with(self, options: Options, learner: Algorithm, tasks: Sequence[Task]) -> Method:
        """Build the method from complete options, or raise a `ValueError` that says what it lacks."""
        learner.check_needs(self.name, self.requires)
        method = self.build(options, learner, tasks)
        requires, removes = self.requires | method.requires, self.removes | method.removes
        named = replace(method, name=self.name, requires=requires, removes=removes)
        return checked(named, type(options).model_fields)

    def options_on(self, learner: type[Algorithm]) -> type[Options]:
        """Return the class of the method's options, with the defaults that suit that learner."""
        defaults = learner.method_defaults.get(self.name, {}) if self.takes_defaults else {}
        return _with_defaults(self.options, tuple(defaults.items()))


@dataclass(frozen=True)
class Recipe:
    """A learner together with its method, which is all that a run needs to be built.

    A method that is bound to one learner is a `Recipe`. `on_learner` and `chained` make one of any others.

    Attributes:
        help: One line for `crl list`.
        options: The class of the method's options.
        learner_options: The class of the learner's options.
        build: `(options, learner_options, tasks) -> Learner`.
        caveat: Is printed under every table that has the method's results.
        narrate: Turns one seed's `task_log` into a line to print, if there is something to say.
        memory_option: The option to lower when the method's state does not fit in memory.
        idle_options: `(options, spec, measures) -> {option: reason}` names options that can have no effect,
            given the measures in the environment's `info`.
        learner: The class of the learner, if it is known.
        method: The method alone, if it can also run on other learners.
        requires: What a method that is bound to its learner needs of it, for the message that refuses others.
    """

    help: str
    options: type[Options]
    learner_options: type[Options]
    build: Callable[[Any, Any, Sequence[Task]], Learner]
    caveat: str = ""
    narrate: Callable[[Mapping[str, float]], str] = lambda task_log: ""
    memory_option: str = ""
    idle_options: IdleOptions = lambda *_: {}
    learner: type[Algorithm] | None = None
    method: MethodRecipe | None = None
    requires: frozenset[Capability] = frozenset()


def on_learner(method: MethodRecipe, learner: type[Algorithm]) -> Recipe:
    """Return the recipe of `method` on that learner, or raise a `ValueError` that says what it lacks."""
    check_learner(method.name, method.requires, learner)

    def build(options: Options, learner_options: Options, tasks: Sequence[Task]) -> Algorithm:
        bare = method.adapt(options, learner.for_tasks(learner_options, tasks))
        return bare.with_method(method.made_with(options, bare, tasks))

    return Recipe(
        method.help,
        method.options_on(learner),
        learner.options_type,
        build,
        method.caveat,
        memory_option=method.memory_option,
        idle_options=method.idle_options,
        learner=learner,
        method=method,
    )


def chained(recipes: Mapping[str, Recipe]) -> Recipe:
    """Return the recipe that chains these methods, whose options it has under their names.

    All must be on the same learner, and at most one may be bound to it.
    """
    keys = {canonical_key(name): recipe for name, recipe in recipes.items()}
    bound = next((key for key, recipe in keys.items() if recipe.method is None), None)
    base = keys[bound or next(iter(keys))]

    def build(options: Options, learner_options: Options, tasks: Sequence[Task]) -> Learner:
        parts: dict[str, Any] = {key: recipe.method for key, recipe in keys.items() if recipe.method}
        learner: Any = (
            base.build(getattr(options, bound), learner_options, tasks)
            if bound
            else base.learner.for_tasks(learner_options, tasks)  # type: ignore[union-attr]
        )
        if not hasattr(learner, "algorithm"):
            raise ValueError(
                f"{bound} builds a learner that is not an Algorithm, so it takes no other methods"
            )
        for key, method in parts.items():
            learner = method.adapt(getattr(options, key), learner)
        methods = [
            parts[key].made_with(getattr(options, key), learner.algorithm, tasks)
            if key in parts
            else replace(learner.algorithm.method, name=name)
            for name, key in zip(recipes, keys, strict=True)
        ]
        return learner.with_method(chain(*methods))

    def idle_options(options: Options, *arguments: Any) -> dict[str, str]:
        each = {key: recipe.idle_options(getattr(options, key), *arguments) for key, recipe in keys.items()}
        return {f"{key}.{name}": reason for key, idle in each.items() for name, reason in idle.items()}

    return Recipe(
        "; ".join(recipe.help for recipe in keys.values()),
        _nested(tuple((key, recipe.options) for key, recipe in keys.items())),
        base.learner_options,
        build,
        " ".join(filter(None, (recipe.caveat for recipe in keys.values()))),
        base.narrate,
        next((f"{key}.{recipe.memory_option}" for key, recipe in keys.items() if recipe.memory_option), ""),
        idle_options,
        base.learner,
    )


def check_learner(method: str, requires: frozenset[Capability], learner: type[Algorithm]) -> None:
    """Raise a `ValueError` if that kind of learner lacks something that the named method needs."""
    check_needs(method, requires - USUAL - learner.provides, f"{learner.__name__.lower()} does not have")


@cache
def _with_defaults(options: type[Options], defaults: tuple[tuple[str, Any], ...]) -> type[Options]:
    if not defaults:
        return options
    fields: dict[str, Any] = {}
    for name, value in defaults:
        field = options.model_fields[name]
        fields[name] = field.rebuild_annotation(), Field(value, description=field.description)
    return create_model(options.__name__, __base__=options, __doc__=options.__doc__, **fields)


@cache
def _nested(parts: tuple[tuple[str, type[Options]], ...]) -> type[Options]:
    fields: dict[str, Any] = {key: (options, Field({}, validate_default=True)) for key, options in parts}
    return create_model("ChainOptions", __base__=Options, **fields)
