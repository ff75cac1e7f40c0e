"""A run's resolved configuration, and the tasks and the learner that it describes."""

from dataclasses import replace
from functools import reduce
from operator import getitem
from typing import Any

from crl_jax.learner import Learner
from crl_jax.recipe import Recipe
from crl_jax.task import Task
from crl_lab.config.catalogue import methods_in, recipe_for, usual_learner
from crl_lab.config.schema import RunSettings, options_of
from crl_lab.config.sequence import build_sequence
from crl_lab.errors import CrlError
from crl_lab.flatland.pools import with_pools


class Config(RunSettings):
    """All that decides a run's results. Make one with `load_config`, which checks it.

    `method`, `learner` and `env` hold a `name` beside their options.
    """

    @property
    def seed_list(self) -> list[int]:
        """The run's seeds."""
        return list(range(self.first_seed, self.first_seed + self.seeds))

    def to_dict(self) -> dict[str, Any]:
        """Return the configuration as plain data, which `load_config` takes."""
        return self.model_dump(mode="json", exclude_none=True)

    def build_tasks(self) -> list[Task]:
        """Return the tasks to train on."""
        sequence = build_sequence(self)
        planned = [(task.params, task.stages) for task in sequence.curriculum]
        filled, _ = with_pools(planned, sequence.agents)
        return [
            replace(t, params=params, stages=stages)
            for t, (params, stages) in zip(sequence.curriculum, filled, strict=True)
        ]

    @property
    def recipe(self) -> Recipe:
        """The recipe of this method on this learner."""
        return recipe_for(self.method["name"], self.learner.get("name"))

    @property
    def label(self) -> str:
        """The method's name, followed by the learner's if that is not its usual one, as folders have it."""
        method, learner = self.method["name"], self.learner.get("name")
        return method if learner in (None, usual_learner(method)) else f"{method}-on-{learner}"

    def build_learner(self) -> Learner:
        """Return the learner with its method, for use in your own `jit` and `vmap`."""
        recipe, tasks = self.recipe, build_sequence(self).curriculum
        options = (
            recipe.options(**options_of(self.method)),
            recipe.learner_options(**options_of(self.learner)),
        )
        try:
            return recipe.build(*options, tasks)
        except ValueError as error:
            named = any(str(error).startswith(f"{name} ") for name in methods_in(self.method["name"]))
            raise CrlError(str(error) if named else f"{self.method['name']}: {error}") from error

    def option(self, key: str) -> Any:
        """Return the value of a key such as `learner.discount` or `method.ewc.ewc_lambda`."""
        section, *names = key.split(".")
        return reduce(getitem, names, getattr(self, section))

    def traced_options(self, learner: Learner) -> dict[str, str]:
        """Return the key of each option that this configuration's `learner` has as a traced hyperparameter.

        A method may list any option in its `hyper`. One that it changes on the way there does not count.
        """
        values = _flatten({"method": self.method, "learner": self.learner})
        return {
            name: f"{section}.{name}"
            for name, value in learner.hyper.items()
            for section in ("method", "learner")
            if values.get(f"{section}.{name}") == value
        }

    def differences(self, other: "Config") -> dict[str, tuple[Any, Any]]:
        """Return each dotted key whose value differs, with both values. The name is only a label."""
        mine, theirs = _flatten(self.to_dict()), _flatten(other.to_dict())
        keys = [key for key in mine | theirs if key != "name"]
        return {key: (mine.get(key), theirs.get(key)) for key in keys if mine.get(key) != theirs.get(key)}


def short_key(key: str) -> str:
    """Return a dotted key as labels and folders have it, without `learner.` or `method.`."""
    return key.removeprefix("learner.").removeprefix("method.")


def _flatten(value: Any, path: str = "") -> dict[str, Any]:
    if isinstance(value, list) and path.endswith(("tasks", "stages")):
        value = dict(enumerate(value))
    if not isinstance(value, dict):
        return {path: value}
    parts = [_flatten(inner, f"{path}.{key}" if path else key) for key, inner in value.items()]
    return {key: leaf for part in parts for key, leaf in part.items()}
