"""Checking settings against their options, with messages that name the key and the fix."""

import difflib
import reprlib
from collections.abc import Mapping
from typing import Any, TypeVar

from pydantic import ValidationError

from crl_jax.options import Options
from crl_lab.config.catalogue import ENVIRONMENTS, LEARNERS, learner_of, recipe_for
from crl_lab.config.config import Config
from crl_lab.config.schema import (
    MAX_TASKS,
    BranchConfig,
    EvaluatedTaskConfig,
    EvaluationConfig,
    StageConfig,
    TaskConfig,
    WrapperConfig,
    options_of,
)
from crl_lab.config.spelling import spell_options
from crl_lab.errors import CrlError

OptionsT = TypeVar("OptionsT", bound=Options)

_EXPECTED = {
    "tuple_type": "should be a list, written [a, b]",
    "dict_type": "should hold `key: value` lines",
    "model_type": "should hold `key: value` lines",
    "int_parsing": "should be a whole number, such as 3000000 or 3e6",
    "float_parsing": "should be a number, such as 0.0004 or 4e-4",
    "bool_parsing": "should be true or false",
}
_MOST_LISTED = 20
_EXAMPLE_PLACES = {"tasks": "tasks.0", "stages": "tasks.0.stages.0", "map": "env.map"}


def validate(settings: dict[str, Any]) -> Config:
    """Return the configuration of complete settings, with every option of every section filled in."""
    recipe = recipe_for(settings["method"]["name"], settings["learner"].get("name"))
    env_options = ENVIRONMENTS[settings["env"]["name"]]
    sections: dict[str, type[Options]] = {
        "": Config,
        "method": recipe.options,
        "learner": recipe.learner_options,
        "env": env_options,
        "evaluation": EvaluationConfig,
        "tasks": TaskConfig,
        "stages": StageConfig,
        "wrappers": WrapperConfig,
        "branch": BranchConfig,
    }
    for name, field in env_options.model_fields.items():
        if isinstance(field.default, Options):
            sections[name] = type(field.default)
    for name, field in recipe.options.model_fields.items():
        if isinstance(field.annotation, type) and issubclass(field.annotation, Options):
            sections[f"method.{name}"] = field.annotation

    def check(options: type[OptionsT], values: dict[str, Any], *path: str | int) -> OptionsT:
        try:
            return options.model_validate(spell_options(values, options) if path else values)
        except ValidationError as error:
            # A misspelt key is also a missing one, and the spelling is the cause.
            first = min(error.errors(), key=lambda found: found["type"] != "extra_forbidden")
            if path == ("learner",) and first["type"] == "extra_forbidden":
                _refuse_other_learners_option(str(first["loc"][0]), learner_of(recipe), recipe.options)
            raise CrlError(_explain(first, (*path, *first["loc"]), sections)) from None

    config = check(Config, settings)
    if not config.tasks:
        raise CrlError("tasks is empty; list at least one task, or name a preset")
    if len(config.tasks) * config.cycles > MAX_TASKS:
        raise CrlError(
            f"{config.cycles} cycles of {len(config.tasks)} tasks are more than {MAX_TASKS}; lower cycles"
        )
    resolved = config.model_dump(exclude_none=True)
    learner = check(recipe.learner_options, options_of(config.learner), "learner").model_dump(mode="json")
    resolved["learner"] = {"name": name, **learner} if (name := learner_of(recipe) or "") else learner
    method = check(recipe.options, options_of(config.method), "method")
    resolved["method"] = {"name": config.method["name"], **method.model_dump(mode="json")}
    resolved["env"] = {
        "name": config.env["name"],
        **check(env_options, options_of(config.env), "env").to_dict(),
    }

    def check_env(
        holder: dict[str, Any], name: str, above: dict[str, Any], *path: str | int
    ) -> list[set[str]]:
        """Respell a task's or a stage's overrides. Gives, for each stage, the keys that are overridden."""
        kind, inherits = ENVIRONMENTS[name], name == config.env["name"]
        names_it = "stages" not in path and not inherits
        own = spell_options(options_of(holder["env"]) if names_it else holder.get("env", {}), kind)
        if own or names_it:
            sections["env"] = kind
            options = check(
                kind, options_of(resolved["env"] if inherits else {}) | above | own, *path, "env"
            ).to_dict()
            holder["env"] = (
                {"name": name, **options} if names_it else {k: v for k, v in options.items() if k in own}
            )
        below = enumerate(holder.get("stages", ()))
        found = [keys for i, stage in below for keys in check_env(stage, name, own, *path, "stages", i)]
        return (found or [{*above, *own}]) if inherits else []

    overridden = []
    for *path, tasks in (
        ("tasks", resolved["tasks"]),
        ("evaluation", "tasks", resolved["evaluation"]["tasks"]),
    ):
        for index, task in enumerate(tasks):
            overridden += check_env(
                task, task.get("env", {}).get("name", config.env["name"]), {}, *path, index
            )
    if not overridden:
        raise CrlError(
            f"env is {config.env['name']}, which no task has. Leave it out, or name one of theirs."
        )
    usual = env_options.model_construct().model_dump(mode="json")
    for key in sorted(set.intersection(*overridden) - {*env_options.identifying}):
        if resolved["env"][key] != usual.get(key) and isinstance(usual.get(key), dict):
            raise CrlError(
                f"env.{key} would have no effect, because every task has its own. "
                f"Change those, as in tasks.0{'.stages.0' * ('stages' in resolved['tasks'][0])}.env.{key}."
            )
    config = Config.model_validate(resolved)
    config.build_learner()
    return config


def explain_value(error: Mapping[str, Any], key: str) -> str:
    """Return the message for one of pydantic's errors, other than an unknown key."""
    if error["type"] == "missing":
        return f"{key} is missing; add it"
    if error["type"] == "value_error":
        return f"{key}: " * bool(key) + str(error["ctx"]["error"])
    if error["input"] is None:
        return f"{key} is empty; give it a value"
    expected = _EXPECTED.get(error["type"], error["msg"].removeprefix("Input "))
    return f"{key} is {reprlib.repr(error['input'])}: {expected}"


def _refuse_other_learners_option(key: str, learner: str | None, method: type[Options]) -> None:
    owners = [name for name, other in LEARNERS.items() if key in other.options_type.model_fields]
    if learner and owners and key not in method.model_fields:
        raise CrlError(
            f"unknown key 'learner.{key}'. This run's learner is {learner}, and that is an option of "
            f"{' and '.join(owners)}. Leave it out, or choose another learner with --learner."
        ) from None


def _explain(
    error: Mapping[str, Any], path: tuple[str | int, ...], sections: dict[str, type[Options]]
) -> str:
    if error["type"] == "extra_forbidden":
        return _unknown_key(path, sections)
    lacks_preset = error["type"] == "missing" and len(path) == 1
    return explain_value(error, ".".join(map(str, path))) + ", or name a preset" * lacks_preset


def _unknown_key(path: tuple[str | int, ...], sections: dict[str, type[Options]]) -> str:
    *parents, key = map(str, path)
    section = next((part for part in (".".join(parents), *reversed(parents)) if part in sections), "")
    options = EvaluatedTaskConfig if parents[:-1] == ["evaluation", "tasks"] else sections[section]
    siblings = list(options.model_fields)
    places = {
        field: f"{_EXAMPLE_PLACES.get(name, name)}.{field}".lstrip(".")
        for name, known in reversed(sections.items())
        for field in known.model_fields
    } | {field: ".".join([*parents, field]) for field in siblings}
    # In a chain, `method.lambda` means one of the methods' options, however close a learner's may be.
    within = [name for name, place in places.items() if place.startswith("method.") and key in name]
    own = within if parents[:1] == ["method"] and key not in places else []
    if (parents, key) == ([], "from"):  # A sweep file has this key.
        return "unknown key 'from'. To go on from another run, give --from RUN_DIR, or set branch.source."
    nearest = own or difflib.get_close_matches(key[:80], places, n=1)
    hint = f" Did you mean {places[nearest[0]]!r}?" if nearest else ""
    choices = f"Keys here: {', '.join(siblings)}" if siblings else f"This {section} has no options."
    if len(siblings) > _MOST_LISTED:
        choices = "The manual's page of options lists them all."
    return f"unknown key {'.'.join([*parents, key[:80]])!r}.{hint} {choices}"
