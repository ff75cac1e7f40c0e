"""The tasks that a configuration describes: those to train on, and those only to evaluate."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from crl_envs import EnvOptions, HostError
from crl_envs.options import Reference
from crl_envs.split import Split
from crl_envs.wrappers.joining import JoinError, join
from crl_envs.wrappers.perturbation import Perturbation, perturb
from crl_jax.environment import Environment
from crl_jax.task import Stage, Task
from crl_lab.config.catalogue import ENVIRONMENTS
from crl_lab.config.schema import EvaluatedTaskConfig, RunSettings, TaskConfig, options_of
from crl_lab.errors import CrlError

STATED = "stated"


class Origin(NamedTuple):
    """What a configuration says of a task, beyond what the `Task` holds.

    Attributes:
        entry: The configuration's own entry for it.
        env_name: The name of its environment.
        options: The environment on which it is evaluated, which is its last stage's.
        wrappers: The settings of those of its wrappers that have an effect.
        reference: The return that counts as 1 in its normalised score, if one is stated or known.
    """

    entry: EvaluatedTaskConfig
    env_name: str
    options: EnvOptions
    wrappers: dict[str, Any]
    reference: Reference | None

    @property
    def game(self) -> tuple[str, str]:
        """The environment's name and any id, which together tell one game from another."""
        return self.env_name, getattr(self.options, "id", "").strip().lower()


@dataclass(frozen=True)
class TaskSequence:
    """Every task that a run evaluates.

    Attributes:
        tasks: The first `listed` are trained on, `cycles` times over. The others repeat no earlier one.
        origins: Where each of them comes from.
        headline: The position of the task that was listed last.
    """

    tasks: list[Task]
    origins: list[Origin]
    listed: int
    cycles: int
    headline: int

    @property
    def options(self) -> list[EnvOptions]:
        """The environment on which each task is evaluated."""
        return [origin.options for origin in self.origins]

    @property
    def curriculum(self) -> list[Task]:
        """The tasks in the order of training, with every cycle."""
        return self.tasks[: self.listed] * self.cycles

    @property
    def agents(self) -> int:
        """The number of agents that every environment has room for."""
        return self.tasks[0].env.spec.agents or 1

    @property
    def normalised(self) -> bool:
        """Whether scores are normalised, because the tasks are different games or state their references."""
        trained = self.origins[: self.listed]
        stated = any(x.reference and x.reference.source == STATED for x in trained)
        return stated or len({x.game for x in trained}) > 1

    @property
    def headline_metrics(self) -> tuple[str, ...]:
        """The metrics besides the return that the tasks are judged by, if all have the same."""
        each = {options.headline_metrics for options in self.options}
        return each.pop() if len(each) == 1 else ()

    def offered(self, trained: int, env: Environment) -> np.ndarray | None:
        """Return the actions that the first `trained` tasks had in `env`, or None if none was in it."""
        masks = [task.action_mask for task in self.curriculum[:trained] if task.env == env]
        return np.any(masks, 0) if masks else None


def build_sequence(config: RunSettings, backend: str | None = None) -> TaskSequence:
    """Quick, because pools of scenarios are only described. `backend` replaces the configuration's."""
    entries = _entries(config)
    stages = {key: list(_stages(config, key, entry, backend)) for key, entry in entries.items()}
    agents = max(options.agents for found in stages.values() for _, options, _ in found)
    origins = [
        _origin(config, place, entry, stages[key][-1][1])
        for place, (key, entry) in enumerate(entries.items())
    ]
    mixed, backends = len({x.game for x in origins}) > 1, dict[type[EnvOptions], type]()
    every = [
        _task(mixed, key, stages[key], origin, agents, backends)
        for key, origin in zip(entries, origins, strict=True)
    ]
    drawn = [{k: v for k, v in origin.wrappers.items() if k in Perturbation._fields} for origin in origins]
    try:
        every = join(perturb(every, [Perturbation(**own) for own in drawn]))
    except JoinError as error:
        raise CrlError(f"{list(entries)[error.position]}.env cannot join this sequence: {error}.") from None

    if (only := config.only_task) is not None:
        if only >= len(config.tasks):
            raise CrlError(f"only_task is {only}: should be from 0 to {len(config.tasks) - 1}")
        return TaskSequence([every[only]], [origins[only]], 1, 1, 0)
    kept, headline = list(range(len(config.tasks))), len(config.tasks) - 1
    for place in range(len(config.tasks), len(every)):
        headline = next(
            (i for i, x in enumerate(kept) if every[place].poses_same_problem(every[x])), len(kept)
        )
        kept += [place] * (headline == len(kept))
    return TaskSequence(
        [every[i] for i in kept], [origins[i] for i in kept], len(config.tasks), config.cycles, headline
    )


def environments_of(config: RunSettings) -> dict[str, EnvOptions]:
    """Return the options of every task's or stage's environment, by its dotted key."""
    entries = _entries(config).items()
    return {own: options for key, entry in entries for own, options, _ in _stages(config, key, entry, None)}


def environment_names(config: RunSettings) -> list[str]:
    """Return the names of the environments that the tasks have."""
    return list(dict.fromkeys(_env_name(config, entry) for entry in _entries(config).values()))


def _entries(config: RunSettings) -> dict[str, EvaluatedTaskConfig]:
    entries: dict[str, EvaluatedTaskConfig] = {f"tasks.{i}": task for i, task in enumerate(config.tasks)}
    return entries | {f"evaluation.tasks.{i}": task for i, task in enumerate(config.evaluation.tasks)}


def _env_name(config: RunSettings, entry: EvaluatedTaskConfig) -> str:
    return (entry.env or {}).get("name", config.env["name"])


def _origin(config: RunSettings, place: int, entry: EvaluatedTaskConfig, options: EnvOptions) -> Origin:
    run, own = (x.model_dump(exclude_none=True) if x else {} for x in (config.wrappers, entry.wrappers))
    given = run | own
    wrappers = {key: given[key] for key in ("shift", "permute") if given.get(key)}
    wrappers |= {"draw": given.get("draw", place)} if wrappers else {}
    wrappers |= {"reward_scale": given["reward_scale"]} if given.get("reward_scale", 1) != 1 else {}
    stated = entry.reference_return
    reference = options.known_reference if stated is None else Reference(stated, STATED)
    return Origin(entry, _env_name(config, entry), options, wrappers, reference)


def _task(
    mixed: bool,
    key: str,
    stages: list[tuple[str, EnvOptions, Any]],
    origin: Origin,
    agents: int,
    backends: dict[type[EnvOptions], type],
) -> Task:
    """Build a task in its own environment, of a `mixed` sequence or not. `backends` notes each kind's."""
    built, stage_envs, options, entry = [], set(), origin.options, origin.entry
    for stage_key, own, steps in stages:
        env, params = _plan(stage_key, own, agents, "training")
        if own.backend_choices and backends.setdefault(type(own), type(env)) is not type(env):
            raise CrlError(f"{stage_key}.env: a run has one backend. Set it once, under the top-level env.")
        built.append(Stage(params, steps))
        stage_envs.add(env)
    if len(stage_envs) > 1:
        raise CrlError(f"the stages of {key} have different environments; make them separate tasks")
    signals = {name: getattr(options, name) for name in ("clip_rewards", "episodic_life")}
    for name, value in signals.items():
        if any(getattr(own, name) != value for _, own, _ in stages):
            raise CrlError(f"the stages of {key} differ in env.{name}; set it once, for the task")
    if (steps := sum(stage.steps for stage in built)) > 2_000_000_000:
        raise CrlError(f"{key} has {steps:,} steps in all; split it into tasks of at most 2e9")
    env, params = options.plan(agents, "evaluation")
    actions = _actions(entry, env.spec.action_names)
    name, scale = (
        entry.name or _name(entry, origin, len(actions), mixed),
        origin.wrappers.get("reward_scale", 1.0),
    )
    try:
        return Task(name, env, params, actions, steps, tuple(built), **signals, reward_scale=scale)
    except ValueError as error:
        raise CrlError(f"{key}.actions: {error}") from error


def _name(entry: EvaluatedTaskConfig, origin: Origin, actions: int, mixed: bool) -> str:
    """Return a task's default label, from what tells it apart from the others."""
    game = (entry.env or {}).get("id") or (
        (getattr(origin.options, "id", "") or origin.env_name) if mixed else ""
    )
    parts = (
        [origin.options.label]
        if origin.options.label
        else [str(game), f"{actions} action{'s' * (actions != 1)}"]
    )
    kinds = {"shift": "shifted", "permute": "permuted"}
    if drawn := [kind for key, kind in kinds.items() if key in origin.wrappers]:
        parts.append(f"{' and '.join(drawn)} by draw {origin.wrappers['draw']}")
    if entry.wrappers and entry.wrappers.reward_scale:
        parts.append(f"rewards × {entry.wrappers.reward_scale:g}")
    return ", ".join(filter(None, parts))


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
        kind = ENVIRONMENTS[name := _env_name(config, entry)]
        layers = options_of(entry.env or {}), stage_env or {}, {"backend": backend} if backend else {}
        # Another environment has other options, so it takes none of the run's.
        return kind(
            **reduce(kind.overridden, layers, options_of(config.env) if name == config.env["name"] else {})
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
