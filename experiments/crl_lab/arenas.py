"""Where a restored policy can play: on one of its run's tasks, or in a user's Flatland scenario."""

from os import PathLike
from typing import Any, NamedTuple

import jax.numpy as jnp

from crl_envs import FlatlandOptions, ScenarioFileError, load_scenario
from crl_envs.flatland.simulator import REFERENCES
from crl_jax.environment import Environment
from crl_jax.task import ActiveTask
from crl_lab.errors import CrlError
from crl_lab.sequence import TaskSequence

# All files share this stream of episodes, so that a file's results do not depend on its place in a list.
_SCENARIO_IDENTITY = 2**30


class Arena(NamedTuple):
    """`references` are the same episodes, driven by each reference policy. `facts` describe a file."""

    name: str
    task: ActiveTask
    references: dict[str, ActiveTask]
    facts: dict[str, int]


def task_arena(sequence: TaskSequence, task: ActiveTask) -> Arena:
    position = int(task.position)
    driven = sequence.options[position].build_references(task.env.spec.agents or 1)
    references = {name: _moved(task, *built) for name, built in driven.items()}
    return Arena(sequence.tasks[position].name, task, references, {})


def scenario_arena(sequence: TaskSequence, task: ActiveTask, path: str | PathLike[str]) -> Arena:
    """With the observation, the mask and the actions of `task`."""
    options = sequence.options[int(task.position)]
    if not isinstance(options, FlatlandOptions):
        raise CrlError("scenario files are for runs on Flatland, and this is none. Leave out --scenario.")
    try:
        scenario = load_scenario(path)
    except ScenarioFileError as error:
        raise CrlError(str(error)) from None
    task = task.replace(identity=jnp.int32(_SCENARIO_IDENTITY))

    def driven_by(reference: str | None) -> ActiveTask:
        return _moved(task, *options.build_for(scenario, task.env.spec.agents or 1, reference))

    facts = {
        "trains": scenario.train_count,
        "trains_without_route": scenario.trains_without_route,
        "time_limit": scenario.time_limit,
    }
    return Arena(str(path), driven_by(None), {name: driven_by(name) for name in REFERENCES}, facts)


def _moved(task: ActiveTask, env: Environment, params: Any) -> ActiveTask:
    return task.replace(env=env).with_params(params)
