"""A run's resolved configuration, and the tasks and the learner that it describes."""

from dataclasses import replace
from typing import Any

from crl_jax.learner import Learner
from crl_jax.task import Task
from crl_lab.config.catalogue import METHODS
from crl_lab.config.schema import RunSettings, options_of
from crl_lab.config.sequence import build_sequence
from crl_lab.errors import CrlError
from crl_lab.flatland.pools import with_pools


class Config(RunSettings):
    """All that decides a run's results. Make one with `load_config`, which checks it.

    `method` and `env` hold a `name` beside their options.
    """

    @property
    def seed_list(self) -> list[int]:
        return list(range(self.first_seed, self.first_seed + self.seeds))

    def to_dict(self) -> dict[str, Any]:
        return self.model_dump(mode="json", exclude_none=True)

    def build_tasks(self) -> list[Task]:
        """The tasks to train on."""
        sequence = build_sequence(self)
        planned = [(task.params, task.stages) for task in sequence.curriculum]
        filled, _ = with_pools(planned, sequence.agents)
        return [
            replace(t, params=params, stages=stages)
            for t, (params, stages) in zip(sequence.curriculum, filled, strict=True)
        ]

    def build_learner(self) -> Learner:
        recipe, tasks = METHODS[self.method["name"]], build_sequence(self).curriculum
        options, learner_options = (
            recipe.options(**options_of(self.method)),
            recipe.learner_options(**self.learner),
        )
        try:
            return recipe.build(options, learner_options, tasks)
        except ValueError as error:
            raise CrlError(f"{self.method['name']}: {error}") from error

    def option(self, key: str) -> Any:
        """The value of a key such as `learner.discount`."""
        section, name = key.split(".")
        return getattr(self, section)[name]

    def traced_options(self, learner: Learner) -> dict[str, str]:
        """For each of this configuration's `learner`'s hyperparameters that is just an option, its key."""
        return {
            name: f"{section}.{name}"
            for name, value in learner.hyper.items()
            for section in ("method", "learner")
            if getattr(self, section).get(name) == value
        }

    def differences(self, other: "Config") -> dict[str, tuple[Any, Any]]:
        """Each dotted key whose value differs, with this value and the other. The name is only a label."""
        mine, theirs = _flatten(self.to_dict()), _flatten(other.to_dict())
        keys = [key for key in mine | theirs if key != "name"]
        return {key: (mine.get(key), theirs.get(key)) for key in keys if mine.get(key) != theirs.get(key)}


def short_key(key: str) -> str:
    """As labels and folders have it."""
    return key.removeprefix("learner.").removeprefix("method.")


def _flatten(value: Any, path: str = "") -> dict[str, Any]:
    if isinstance(value, list) and path.endswith(("tasks", "stages")):
        value = dict(enumerate(value))
    if not isinstance(value, dict):
        return {path: value}
    parts = [_flatten(inner, f"{path}.{key}" if path else key) for key, inner in value.items()]
    return {key: leaf for part in parts for key, leaf in part.items()}
