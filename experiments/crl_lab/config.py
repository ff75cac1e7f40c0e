"""A run's resolved configuration, and the tasks and the learner that it describes."""

from dataclasses import replace
from typing import Annotated, Any, Literal

from pydantic import Field, field_validator

from crl_jax.learner import Learner
from crl_jax.options import AnySpelling, Count, Options
from crl_jax.task import Task
from crl_lab.catalogue import METHODS
from crl_lab.errors import CrlError

Steps = Annotated[Count, Field(ge=1, le=2_000_000_000)]
Text = Annotated[str, Field(min_length=1, max_length=200)]
Seed = Annotated[Count, Field(ge=0, le=2_000_000_000)]
MAX_EPISODES = 10_000


class StageConfig(Options):
    steps: Steps | None = None
    env: dict[str, Any] | None = None


class EvaluatedTaskConfig(Options):
    """`env` overrides the run's own for this task. Without `actions`, it has all the environment's."""

    actions: tuple[Annotated[str, AnySpelling], ...] | None = None
    name: Text | None = None
    env: dict[str, Any] | None = None

    @field_validator("actions", mode="before")
    @classmethod
    def _not_blank(cls, actions: Any) -> Any:
        if actions is None:
            raise ValueError("is empty; list the actions, or leave the key out to get all")
        if isinstance(actions, list | tuple):
            return [str(action) if type(action) is int else action for action in actions]
        return actions


class TaskConfig(EvaluatedTaskConfig):
    steps: Steps | None = None
    stages: Annotated[tuple[StageConfig, ...], Field(min_length=1, max_length=1000)] | None = None


class EvaluationConfig(Options):
    """Without a `time_limit`, an environment that has none of its own gets the usual one. 0 means none."""

    interval: Steps
    episodes: Annotated[Count, Field(ge=1, le=MAX_EPISODES)]
    sampled: bool = False
    time_limit: Annotated[Count, Field(ge=0, le=2_000_000_000)] | None = None
    tasks: Annotated[tuple[EvaluatedTaskConfig, ...], Field(max_length=100)] = ()


class Config(Options):
    """All that decides a run's results. Make one with `load_config`, which checks it.

    `method` and `env` hold a `name` beside their options.
    """

    name: Text
    preset: str | None = None
    scale: Literal["smoke", "cpu", "paper"]
    seeds: Annotated[Count, Field(ge=1, le=4096)] = 1
    first_seed: Seed = 0
    start_from: Annotated[str, Field(min_length=1, max_length=4096)] | None = None
    method: dict[str, Any]
    env: dict[str, Any]
    learner: dict[str, Any] = Field(default_factory=dict)
    evaluation: EvaluationConfig
    steps_per_task: Steps | None = None
    steps_per_stage: Steps | None = None
    tasks: Annotated[tuple[TaskConfig, ...], Field(max_length=1000)]

    @property
    def seed_list(self) -> list[int]:
        return list(range(self.first_seed, self.first_seed + self.seeds))

    def to_dict(self) -> dict[str, Any]:
        return self.model_dump(mode="json", exclude_none=True)

    def build_tasks(self) -> list[Task]:
        """The tasks to train on."""
        from crl_lab.pools import with_pools
        from crl_lab.sequence import build_sequence

        sequence = build_sequence(self)
        planned = [(task.params, task.stages) for task in sequence.curriculum]
        filled, _ = with_pools(planned, sequence.agents)
        return [
            replace(t, params=params, stages=stages)
            for t, (params, stages) in zip(sequence.curriculum, filled, strict=True)
        ]

    def build_learner(self) -> Learner:
        from crl_lab.sequence import build_sequence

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


def options_of(section: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in section.items() if key != "name"}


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
