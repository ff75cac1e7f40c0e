"""The tasks that a configuration describes: those to train on, and those only to evaluate."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import reduce
from typing import Any

from crl_envs import EnvOptions, HostError
from crl_envs.split import Split
from crl_jax.environment import Environment
from crl_jax.task import Stage, Task
from crl_lab.config.catalogue import ENVIRONMENTS
from crl_lab.config.schema import EvaluatedTaskConfig, RunSettings, TaskConfig, options_of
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


def build_sequence(config: RunSettings, backend: str | None = None) -> TaskSequence:
    """Quick, because pools of scenarios are only described. `backend` replaces the configuration's."""
    entries = _entries(config)
    stages = {key: list(_stages(config, key, entry, backend)) for key, entry in entries.items()}
    agents = max(options.agents for found in stages.values() for _, options, _ in found)
    first = _plan(*stages["tasks.0"][0][:2], agents, "training")[0]
    spec = first.spec

    tasks: list[Task] = []
    evaluated_on: list[EnvOptions] = []
    for key, entry in entries.items():
        built, stage_envs = [], set()
        for stage_key, options, steps in stages[key]:
            env, params = _plan(stage_key, options, agents, "training")
            built.append(Stage(params, steps))
            if type(env) is not type(first):
                raise CrlError(
                    f"{stage_key}.env: a run has one backend. Set it once, under the top-level env."
                )
            if env.spec.action_names != spec.action_names:
                raise CrlError(
                    f"{stage_key}.env has other actions than the first task's environment, and one network "
                    "must serve both. Choose environments with the same action space."
                )
            if env.spec != spec:
                raise CrlError(
                    f"{stage_key}.env: one network cannot take observations of both {spec.observation_shape} "
                    f"and {env.spec.observation_shape}. Set that option once, under the top-level env."
                )
            stage_envs.add(env)
        if len(stage_envs) > 1:
            raise CrlError(f"the stages of {key} have different environments; make them separate tasks")
        signals = {name: getattr(options, name) for name in ("clip_rewards", "episodic_life")}
        for name, value in signals.items():
            if any(getattr(own, name) != value for _, own, _ in stages[key]):
                raise CrlError(f"the stages of {key} differ in env.{name}; set it once, for the task")
        env, params = options.plan(agents, "evaluation")
        actions = _actions(entry, spec.action_names)
        counted = f"{len(actions)} action{'s' * (len(actions) != 1)}"
        own_id = (entry.env or {}).get("id")
        name = entry.name or options.label or (f"{own_id}, {counted}" if own_id else counted)
        try:
            task = Task(
                name, env, params, actions, sum(stage.steps for stage in built), tuple(built), **signals
            )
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


def environments_of(config: RunSettings) -> dict[str, EnvOptions]:
    """Return the options of every task's or stage's environment, by its dotted key."""
    entries = _entries(config).items()
    return {own: options for key, entry in entries for own, options, _ in _stages(config, key, entry, None)}


def _entries(config: RunSettings) -> dict[str, EvaluatedTaskConfig]:
    entries: dict[str, EvaluatedTaskConfig] = {f"tasks.{i}": task for i, task in enumerate(config.tasks)}
    return entries | {f"evaluation.tasks.{i}": task for i, task in enumerate(config.evaluation.tasks)}


def _plan(key: str, options: EnvOptions, agents: int, split: Split) -> tuple[Environment, Any]:
    try:
        return options.plan(agents, split)
    except (ValueError, HostError) as error:
        name = getattr(options, "id", "")
        raise CrlError(f"the environment of {key}{f' ({name})' if name else ''}: {error}") from None


def _actions(entry: EvaluatedTaskConfig, names: tuple[str, ...]) -> tuple[str, ...]:
    """An action that has a name may also be given by its place in the environment's list."""
    places = (
        {} if names[-1].lstrip("-").isdecimal() else {str(place): name for place, name in enumerate(names)}
    )
    return names if entry.actions is None else tuple(places.get(action, action) for action in entry.actions)


def _stages(
    config: RunSettings, key: str, entry: EvaluatedTaskConfig, backend: str | None
) -> Iterator[tuple[str, EnvOptions, Any]]:
    """Each stage's key, environment and steps."""

    def options(stage_env: dict[str, Any] | None = None) -> EnvOptions:
        kind = ENVIRONMENTS[config.env["name"]]
        layers = entry.env or {}, stage_env or {}, {"backend": backend} if backend else {}
        return kind(**reduce(kind.overridden, layers, options_of(config.env)))

    if not isinstance(entry, TaskConfig):
        yield key, options(), 0
    elif entry.stages is None:
        yield key, options(), entry.steps or config.steps_per_task
    elif entry.steps:
        raise CrlError(f"{key} has both steps and stages; give the steps in each stage")
    else:
        for index, stage in enumerate(entry.stages):
            yield f"{key}.stages.{index}", options(stage.env), stage.steps or config.steps_per_stage
