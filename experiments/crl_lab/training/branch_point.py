"""Finding where a branch leaves its source, and refusing a configuration that does not continue it."""

from contextlib import suppress
from os import PathLike, fspath
from pathlib import Path
from typing import Any

from crl_lab.config.catalogue import methods_in
from crl_lab.config.config import Config
from crl_lab.config.resolve import Source, given_keys, load_config
from crl_lab.config.schema import BranchConfig
from crl_lab.config.sequence import TaskSequence, build_sequence
from crl_lab.config.spelling import split_key
from crl_lab.errors import CrlError
from crl_lab.storage.branch_sources import BranchSource
from crl_lab.storage.checkpoints import Checkpoints
from crl_lab.storage.run_directory import RunDirectory

# The history of a branch would mean something else than its future if these differed.
_FIXED = (
    *("learner.name", "start_from"),
    *("evaluation.episodes", "evaluation.sampled", "evaluation.time_limit", "evaluation.unseen_actions"),
)
_SPACES = "observation_shape", "frames", "action_names", "action_bounds", "agents"


def load_run_config(
    source: Source, from_run: str | PathLike[str] | None = None, after_task: Any = None, **choices: Any
) -> Config:
    """Do as `load_config` does, for a run that may be a branch. One that names no seeds gets its source's."""
    flags = {"branch.source": from_run and fspath(from_run), "branch.after_task": after_task}
    overrides = {
        **(choices.pop("overrides", None) or {}),
        **{k: x for k, x in flags.items() if x is not None},
    }
    given = {*given_keys(source), *(split_key(key)[0] for key in overrides if key != "branch.after_task")}
    if after_task is not None and "branch" not in given:
        raise CrlError("--after-task says where to leave another run. Name that run with --from.")
    config = load_config(source, **choices, overrides=overrides)
    given |= {key for key, value in choices.items() if value is not None}
    if not config.branch or given & {"seeds", "first_seed"}:
        return config
    seeds = source_of(config).runs
    return config.model_copy(update={"first_seed": min(seeds), "seeds": max(seeds) + 1 - min(seeds)})


def source_of(config: Config) -> BranchSource:
    """Return the source of a configuration that has a `branch`."""
    assert config.branch
    return BranchSource(Path(config.branch.source))


def branch_step(config: Config) -> int:
    """Return the step at which a resolved branch leaves its source, or 0 if the run is no branch."""
    return config.branch.last_steps[-1] if config.branch and config.branch.last_steps else 0


def as_branched(config: Config, out: RunDirectory) -> Config | None:
    """Return `config` with the branch point of the run in `out`, if that no longer needs its source."""
    with suppress(CrlError):
        stored, asked = (
            BranchConfig(**out.read_record()["config"].get("branch", {"source": "-"})),
            config.branch,
        )
        same = asked and stored.source == asked.source and asked.after_task in (None, stored.after_task)
        if same and stored.last_steps and Checkpoints(out.checkpoints).newest_step() >= stored.last_steps[-1]:
            return config.model_copy(update={"branch": stored})
    return None


def with_branch_point(config: Config, seeds: list[int] | None = None) -> Config:
    """Check a branch against its source, and fill in its `after_task` and `last_steps`.

    Args:
        config: A configuration with a `branch`.
        seeds: The seeds that the source must have. By default, the configuration's.
    """
    source, asked = source_of(config), config.branch.after_task if config.branch else None
    saved, steps = source.saved_steps(seeds or config.seed_list), source.last_steps
    finished = [position for position, step in enumerate(steps) if step in saved]
    last = max(finished, default=0) if asked is None else asked
    if last >= len(steps):
        raise CrlError(f"{source.path} has no task {last}; choose --after-task from 0 to {len(steps) - 1}")
    ours, theirs = build_sequence(config), build_sequence(source.config)
    try:
        _check_settings(config, source.config)
        _check_tasks(ours, theirs, last)
        kept = _unaffected_tasks(config, source.config, last + 1)
    except ValueError as error:
        raise CrlError(f"this run cannot go on from {source.path}: {error}.") from None
    if steps[kept - 1] not in saved:
        raise CrlError(
            f"{source.path} has no checkpoint from the end of task {kept - 1}. Finish that run, or choose an "
            "earlier task with --after-task."
        )
    branch = BranchConfig(source=str(source.path), after_task=last, last_steps=tuple(steps[:kept]))
    return config.model_copy(update={"branch": branch})


def refuse_writing_into_source(config: Config, out: Path) -> None:
    """Raise a `CrlError` if a branch's folder would lie within its source."""
    if config.branch and out.resolve().is_relative_to(source_of(config).path.expanduser().resolve()):
        raise CrlError(
            f"a branch never changes its source {config.branch.source}. Choose an --out outside it."
        )


def describe_task(sequence: TaskSequence, place: int) -> dict[str, Any]:
    """Return, by key, all that decides what a task's evaluation measures."""
    origin = sequence.origins[place]
    env = {f"env.{key}": value for key, value in origin.options.to_dict().items()}
    actions = sorted(sequence.tasks[place].actions)
    return {"env": origin.env_name, **env, "actions": actions, "wrappers": origin.wrappers}


def methods_of(config: Config) -> dict[str, Any]:
    """Return the built methods of a configuration by name. A learner from a plugin may show none."""
    method = getattr(getattr(config.build_learner(), "algorithm", None), "method", None)
    names = methods_in(config.method["name"])
    return dict(zip(names, method.parts if len(names) > 1 else [method], strict=True))  # type: ignore[union-attr]


def _check_settings(config: Config, source: Config) -> None:
    for key, (new, old) in config.differences(source).items():
        if key in _FIXED:
            raise ValueError(
                f"{key} is {old} there and {new} here, and a branch cannot change it. Set it as there"
            )


def _check_tasks(ours: TaskSequence, theirs: TaskSequence, last: int) -> None:
    def training(sequence: TaskSequence, position: int) -> dict[str, Any]:
        task, entry = sequence.curriculum[position], sequence.origins[position % sequence.listed].entry
        stages = [stage.env for stage in getattr(entry, "stages", None) or ()]
        steps = [stage.steps for stage in task.stages]
        return describe_task(sequence, position % sequence.listed) | {"stages": stages, "steps": steps}

    for position in range(min(last + 1, len(ours.curriculum))):
        new, old = training(ours, position), training(theirs, position)
        if key := next((key for key in new | old if new.get(key) != old.get(key)), None):
            raise ValueError(
                f"task {position} has {key} {old.get(key)} there and {new.get(key)} here. List the source's "
                f"tasks up to task {last} as they are, and then the new ones"
            )
    if len(ours.curriculum) <= last + 1:
        raise ValueError(f"it has no task after task {last}. Add tasks or cycles, or lower --after-task")
    for name in _SPACES:
        new, old = (getattr(sequence.tasks[0].env.spec, name) for sequence in (ours, theirs))
        if new != old:
            raise ValueError(
                f"these tasks need a network with the {name} {new}, and the source's has {old}. A run keeps "
                "room for later environments if they are among its evaluation.tasks"
            )


def _unaffected_tasks(config: Config, source: Config, count: int) -> int:
    """Return how many of the first `count` tasks the methods would have trained as the source did."""
    earlier = methods_of(source)
    for name, method in methods_of(config).items():
        if not (plan := getattr(method, "plan", ())):
            continue
        if name not in earlier:
            raise ValueError(f"{name} changes how every task is trained, so it must be there from the first")
        if not (count := next((i for i in range(count) if plan[i] != earlier[name].plan[i]), count)):
            raise ValueError(
                f"with these later tasks, {name} would have trained even the first one differently"
            )
    return count
