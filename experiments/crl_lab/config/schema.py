"""The keys of a configuration, and the values that each may have."""

from typing import Annotated, Any, Literal

from pydantic import Field, field_validator

from crl_jax.options import AnySpelling, Count, Options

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


class RunSettings(Options):
    """The fields of a configuration. `Config` adds the methods that build a run from them."""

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


def options_of(section: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in section.items() if key != "name"}
