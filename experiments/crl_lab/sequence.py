"""The tasks that a configuration describes: those to train on, and those only to evaluate."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from crl_envs import EnvOptions
from crl_jax.task import Stage, Task
from crl_lab.catalogue import ENVIRONMENTS
from crl_lab.config import Config, EvaluatedTaskConfig, TaskConfig, options_of
from crl_lab.errors import CrlError


@dataclass(frozen=True)
class TaskSequence:
    """Every task that a run evaluates.

    Attributes:
        tasks: The first `trained` are the curriculum. The others repeat no earlier one.
        options: The environment on which each is evaluated: its last stage's.
        headline: The position of the task that was listed last.
    """

    tasks: list[Task]
    options: list[EnvOptions]
    trained: int
    headline: int

    @property
    def curriculum(self) -> list[Task]:
        return self.tasks[: self.trained]

    @property
    def agents(self) -> int:
        return self.tasks[0].env.spec.agents or 1


def build_sequence(config: Config, backend: str | None = None) -> TaskSequence:
    """Quick, because pools of scenarios are only described. `backend` replaces the configuration's."""
    entries: dict[str, EvaluatedTaskConfig] = {f"tasks.{i}": task for i, task in enumerate(config.tasks)}
    entries |= {f"evaluation.tasks.{index}": task for index, task in enumerate(config.evaluation.tasks)}
    stages = {key: list(_stages(config, key, entry, backend)) for key, entry in entries.items()}
    agents = max(options.agents for found in stages.values() for _, options, _ in found)
    first = stages["tasks.0"][0][1].plan(agents, "training")[0]
    spec = first.spec

    tasks: list[Task] = []
    evaluated_on: list[EnvOptions] = []
    for key, entry in entries.items():
        built = []
        for stage_key, options, steps in stages[key]:
            env, params = options.plan(agents, "training")
            built.append(Stage(params, steps))
            if type(env) is not type(first):
                raise CrlError(
                    f"{stage_key}.env: a run has one backend. Set it once, under the top-level env."
                )
            if env.spec != spec:
                raise CrlError(
                    f"{stage_key}.env: one network cannot take observations of both {spec.observation_shape} "
                    f"and {env.spec.observation_shape}. Set that option once, under the top-level env."
                )
        env, params = options.plan(agents, "evaluation")
        actions = spec.action_names if entry.actions is None else entry.actions
        name = entry.name or options.label or f"{len(actions)} action{'s' * (len(actions) != 1)}"
        try:
            task = Task(name, env, params, actions, sum(stage.steps for stage in built), tuple(built))
        except ValueError as error:
            raise CrlError(f"{key}.actions: {error}") from error
        if task.steps > 2_000_000_000:
            raise CrlError(f"{key} has {task.steps:,} steps in all; split it into tasks of at most 2e9")
        headline = len(tasks)
        if not isinstance(entry, TaskConfig):
            headline = next((i for i, other in enumerate(tasks) if task.poses_same_problem(other)), headline)
        if headline == len(tasks):
            tasks.append(task)
            evaluated_on.append(options)
    return TaskSequence(tasks, evaluated_on, len(config.tasks), headline)


def _stages(
    config: Config, key: str, entry: EvaluatedTaskConfig, backend: str | None
) -> Iterator[tuple[str, EnvOptions, Any]]:
    """Each stage's key, environment and steps."""

    def options(stage_env: dict[str, Any] | None = None) -> EnvOptions:
        return ENVIRONMENTS[config.env["name"]](
            **options_of(config.env)
            | (entry.env or {})
            | (stage_env or {})
            | ({"backend": backend} if backend else {})
        )

    if not isinstance(entry, TaskConfig):
        yield key, options(), 0
    elif entry.stages is None:
        yield key, options(), entry.steps or config.steps_per_task
    elif entry.steps:
        raise CrlError(f"{key} has both steps and stages; give the steps in each stage")
    else:
        for index, stage in enumerate(entry.stages):
            yield f"{key}.stages.{index}", options(stage.env), stage.steps or config.steps_per_stage
