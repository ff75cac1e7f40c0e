"""The tasks on which a policy can be evaluated: those of its run, and users' scenario files."""

from os import PathLike
from typing import Any, NamedTuple

import jax.numpy as jnp

from crl_envs import EnvOptions
from crl_jax.environment import Environment
from crl_jax.task import ActiveTask
from crl_jax.wrapper import rewrapped, unwrapped, unwrapped_params
from crl_lab.config.sequence import TaskSequence
from crl_lab.flatland.scenario_files import ScenarioFile, open_scenario_file

# All files share this stream of episodes, so that a file's results do not depend on its place in a list.
_FILE_IDENTITY = 2**30


class EvaluationTask(NamedTuple):
    """A task to evaluate a policy on, beside the reference policies.

    Attributes:
        name: What tables call it.
        task: The task, as compiled code takes it.
        references: For each reference policy, a task in which it plays the same episodes.
        file: The scenario file that the task plays, if it is not one of the run's own.
    """

    name: str
    task: ActiveTask
    references: dict[str, ActiveTask]
    file: ScenarioFile | None = None


def own_task(sequence: TaskSequence, task: ActiveTask) -> EvaluationTask:
    """Return one of a run's own tasks, with its name and its reference policies."""
    position = int(task.position)
    references = reference_tasks(sequence.options[position], task)
    if sequence.normalised:  # Its scores start from random play, even where that is no useful reference.
        references.setdefault("random", task)
    return EvaluationTask(sequence.tasks[position].name, task, references)


def file_task(sequence: TaskSequence, task: ActiveTask, path: str | PathLike[str]) -> EvaluationTask:
    """Return the task of a scenario file, which has the observation, the mask and the actions of `task`."""
    options = sequence.options[int(task.position)]
    file = open_scenario_file(path, options, sequence.agents)
    task = _in_environment(task, file.env, file.params).replace(identity=jnp.int32(_FILE_IDENTITY))
    return EvaluationTask(str(path), task, reference_tasks(options, task), file)


def reference_tasks(options: EnvOptions, task: ActiveTask) -> dict[str, ActiveTask]:
    """Return, for each reference policy, a task in which it plays the episodes of `task`."""
    built = options.references(unwrapped(task.env), unwrapped_params(task.env, task.params))
    return {name: _in_environment(task, env, params) for name, (env, params) in built.items()}


def _in_environment(task: ActiveTask, env: Environment, params: Any) -> ActiveTask:
    env, params = rewrapped(task.env, task.params, env, params)
    return task.replace(env=env).with_params(params)
