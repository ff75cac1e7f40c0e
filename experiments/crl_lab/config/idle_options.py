"""Finding changed options that can have no effect, and would falsely label a run as a variant."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, cast

import jax
from pydantic_core import to_jsonable_python

from crl_envs import EnvOptions
from crl_envs.games.naming import HostedOptions
from crl_jax.environment import Environment, TimeStep
from crl_jax.learner import ExplainsOptions
from crl_jax.options import Options
from crl_jax.task import activate
from crl_jax.wrapper import unwrapped, unwrapped_params
from crl_lab.config.catalogue import ENVIRONMENTS, methods_in
from crl_lab.config.config import Config
from crl_lab.config.scales import environment_settings
from crl_lab.config.schema import options_of
from crl_lab.config.sequence import build_sequence, environments_of
from crl_lab.errors import CrlError
from crl_lab.flatland.pools import lists_in


class IdleOptionError(CrlError):
    """An option was changed that can have no effect. `key` is its dotted key."""

    def __init__(self, key: str, reason: str, prefix: str = "") -> None:
        super().__init__(f"{prefix}{key} would have no effect, because {reason}. Leave it out.")
        self.key, self.reason = key, reason


def idle_changes(config: Config, defaults: dict[str, Any]) -> dict[str, str]:
    """Give the reason for each dotted key that can have no effect, and is not at its default.

    Args:
        defaults: The scale's settings. An option that they lack has its own default.
    """
    recipe = config.recipe
    idle = dict(_idle_in_environments(config, defaults.get("env", {})))
    if config.evaluation.time_limit is not None and (reason := _why_time_limit_is_idle(config)):
        idle["evaluation.time_limit"] = reason
    idle |= _idle_wrappers(config)
    measure, usual = config.evaluation.measure, defaults.get("evaluation", {}).get("measure")
    if measure not in ("return", usual) and measure not in build_sequence(config).headline_metrics:
        idle["evaluation.measure"] = f"this environment reports no {measure}, only a return"
    of_learner = _changed(options_of(config.learner), defaults.get("learner", {}), recipe.learner_options)
    of_method = _changed_in_methods(config, defaults.get("method", {}))
    if not (of_learner or of_method):
        return idle
    sequence = build_sequence(config)
    task, learner = sequence.curriculum[0], config.build_learner()
    if isinstance(learner, ExplainsOptions):
        (active,) = activate(
            [replace(task, params=None if lists_in(task.params) else task.params, stages=())]
        )
        active = active.for_seed(0) if active.params is not None else active
        idle |= {f"learner.{name}": why for name in of_learner if (why := learner.why_idle(name, active))}
    if "scale_rewards" in of_learner and all(task.clip_rewards for task in sequence.curriculum):
        idle["learner.scale_rewards"] = "env.clip_rewards already keeps rewards within ±1"
    if of_method:
        first = _first_timestep(task.env, task.params)
        measures = [*sequence.headline_metrics, *(first.info if first else ())]
        reasons = recipe.idle_options(recipe.options(**options_of(config.method)), task.env.spec, measures)
        idle |= {f"method.{name}": reasons[name] for name in of_method if name in reasons}
    return idle


def _changed(values: dict[str, Any], defaults: dict[str, Any], options: type[Options]) -> list[str]:
    """List the keys of `values` that are not at their default."""
    usual = {
        name: field.get_default(call_default_factory=True) for name, field in options.model_fields.items()
    }
    usual = to_jsonable_python(usual | defaults, serialize_unknown=True)
    return [name for name, value in values.items() if value != usual.get(name)]


def _changed_in_methods(config: Config, defaults: dict[str, Any]) -> list[str]:
    """List the keys under `method` that are not at their default, with their method's name in a chain."""
    values, options = options_of(config.method), config.recipe.options
    if len(methods_in(config.method["name"])) == 1:
        return _changed(values, defaults, options)
    return [
        f"{name}.{key}"
        for name, field in options.model_fields.items()
        for key in _changed(values[name], defaults[name], cast(type[Options], field.annotation))
    ]


def _changed_within(options: EnvOptions, name: str) -> Iterator[str]:
    """Give the dotted keys in a group of options, such as a map's, that are idle and yet changed."""
    if isinstance(group := getattr(options, name), Options):
        for key in options.idle_options():
            inner = key.removeprefix(f"{name}.")
            if inner != key and type(group)(**group.model_dump(exclude={inner})) != group:
                yield key


def _idle_in_environments(config: Config, defaults: dict[str, Any]) -> Iterator[tuple[str, str]]:
    """An option is idle if it is so in every task and stage that it reaches."""
    environments = environments_of(config)

    def within(
        place: str, env: str, values: dict[str, Any], above: dict[str, Any]
    ) -> Iterator[tuple[str, str]]:
        kind = ENVIRONMENTS[env]
        below = [x for key, x in environments.items() if f"{key}.".startswith(place) and type(x) is kind]
        for name in _changed(values, above, kind):
            # It does not reach a task or a stage that has a value of its own.
            reached = [options for options in below if options.to_dict()[name] == values[name]]
            for key in [name, *_changed_within(reached[0], name)] if reached else ():
                if all(_why_idle(options, key) for options in reached):
                    yield f"{place}env.{key}", str(_why_idle(reached[0], key))

    run = options_of(config.env)
    yield from within("", config.env["name"], run, defaults)
    for section, tasks in (("tasks", config.tasks), ("evaluation.tasks", config.evaluation.tasks)):
        for index, task in enumerate(tasks):
            env, own = (task.env or {}).get("name", config.env["name"]), options_of(task.env or {})
            above = run if env == config.env["name"] else environment_settings(env, config.scale)
            yield from within(f"{section}.{index}.", env, own, above)
            for number, stage in enumerate(getattr(task, "stages", None) or ()):
                yield from within(f"{section}.{index}.stages.{number}.", env, stage.env or {}, above | own)


def _idle_wrappers(config: Config) -> dict[str, str]:
    holders = {"": config.wrappers} | {f"tasks.{i}.": task.wrappers for i, task in enumerate(config.tasks)}
    if not any(x and x.draw is not None for x in holders.values()):
        return {}
    drawn = ["draw" in origin.wrappers for origin in build_sequence(config).origins]
    return {
        f"{place}wrappers.draw": "nothing is shifted or permuted there"
        for (place, own), has_effect in zip(holders.items(), [any(drawn), *drawn], strict=False)
        if own and own.draw is not None and not has_effect
    }


def _why_idle(options: EnvOptions, name: str) -> str | None:
    if name != "episodic_life" or type(options).model_fields[name].exclude is None:
        return options.idle_options().get(name)
    first = _first_timestep(*options.plan(options.agents, "training"))
    return "this environment has no lives" if first is None or first.life_lost is None else None


def _why_time_limit_is_idle(config: Config) -> str | None:
    environments = environments_of(config).values()
    if config.evaluation.time_limit and any(isinstance(options, HostedOptions) for options in environments):
        return "env.time_limit is what cuts this environment's episodes"
    if not any(options.imposed_time_limit for options in environments):
        return "this environment has a time limit of its own"
    return None


def _first_timestep(env: Environment, params: Any) -> TimeStep | None:
    """Return the shapes of an episode's first time step, unless that would take a pool of scenarios."""
    if lists_in(params):
        return None
    return jax.eval_shape(unwrapped(env).reset, jax.random.PRNGKey(0), unwrapped_params(env, params))[1]
