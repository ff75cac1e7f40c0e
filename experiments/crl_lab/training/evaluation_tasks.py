"""Where a restored policy can play: on one of its run's tasks, or in a user's Flatland scenario."""

from collections.abc import Callable
from os import PathLike
from typing import Any, NamedTuple

import jax.numpy as jnp

from crl_envs import EnvOptions, FlatlandOptions, ScenarioFileError, load_scenario
from crl_envs.flatland.scenario import Scenario, UnsupportedScenarioError
from crl_jax.environment import Environment
from crl_jax.task import ActiveTask
from crl_lab.config.sequence import TaskSequence
from crl_lab.errors import CrlError
from crl_lab.flatland.pools import cached_scenarios, lists_in

# All files share this stream of episodes, so that a file's results do not depend on its place in a list.
_SCENARIO_IDENTITY = 2**30


class Arena(NamedTuple):
    """A task, with what there is to know about it.

    Attributes:
        references: The same episodes, driven by each reference policy.
        facts: What describes a file.
        scenarios: Gives those of a compiled Flatland's pool.
    """

    name: str
    task: ActiveTask
    references: dict[str, ActiveTask]
    facts: dict[str, int]
    scenarios: Callable[[], list[Scenario]]


def task_arena(sequence: TaskSequence, task: ActiveTask) -> Arena:
    position = int(task.position)
    planned, references = sequence.tasks[position], references_of(sequence.options[position], task)
    return Arena(planned.name, task, references, {}, lambda: cached_scenarios(lists_in(planned.params))[0])


def scenario_arena(sequence: TaskSequence, task: ActiveTask, path: str | PathLike[str]) -> Arena:
    """With the observation, the mask and the actions of `task`."""
    options = sequence.options[int(task.position)]
    if not isinstance(options, FlatlandOptions):
        raise CrlError("scenario files are for runs on Flatland, and this is none. Leave out --scenario.")
    try:
        scenario = load_scenario(path)
        task = _moved(task, *options.build_for(scenario, sequence.agents))
    except UnsupportedScenarioError as error:
        raise CrlError(f"{path}: {error}.") from None
    except ScenarioFileError as error:
        raise CrlError(str(error)) from None
    task = task.replace(identity=jnp.int32(_SCENARIO_IDENTITY))
    facts = {
        "trains": scenario.train_count,
        "trains_without_route": scenario.trains_without_route,
        "time_limit": scenario.time_limit,
    }
    return Arena(str(path), task, references_of(options, task), facts, lambda: [scenario])


def references_of(options: EnvOptions, task: ActiveTask) -> dict[str, ActiveTask]:
    return {name: _moved(task, *built) for name, built in options.references(task.env, task.params).items()}


def _moved(task: ActiveTask, env: Environment, params: Any) -> ActiveTask:
    return task.replace(env=env).with_params(params)
