"""From what a user gives to a `Config`. Later layers win: scale, preset, file, arguments, overrides."""

from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any

from aacl_jax import ImpalaOptions
from crl_jax.names import unknown_name
from crl_lab.catalogue import ENVIRONMENTS, METHODS
from crl_lab.config import Config
from crl_lab.errors import CrlError
from crl_lab.presets import PRESETS
from crl_lab.scales import SCALES, scale_settings
from crl_lab.validation import choose, validate
from crl_lab.yaml_input import MAX_DEPTH, canonical_key, read_yaml

Source = str | PathLike[str] | Mapping[str, Any] | Config


def load_config(
    source: Source,
    *,
    method: str | None = None,
    scale: str | None = None,
    seeds: int | None = None,
    first_seed: int | None = None,
    overrides: Mapping[str, Any] | None = None,
) -> Config:
    """Resolve and check a configuration.

    Args:
        source: A preset's name, a YAML file, or a mapping with the keys of such a file.
        overrides: Values by dotted key, such as `{"learner.batch_size": 64, "tasks.0.steps": 1000}`.
    """
    settings, file = _read(source)
    settings.pop("format_version", None)
    own_scale = settings.get("scale")
    arguments = {"scale": scale, "seeds": seeds, "first_seed": first_seed}
    settings |= {key: value for key, value in arguments.items() if value is not None}
    try:
        _expand_names(settings)
        if method is not None:
            _switch_method(settings, choose("method", method, METHODS))
        _apply_preset(settings)
        for key, value in (overrides or {}).items():
            _override(settings, key, _unshare(value))
        settings.setdefault("name", file.stem if file else "custom")
        config = validate(_with_scale(settings))
        if own_scale is not None and choose("scale", own_scale, SCALES) != config.scale:
            _refuse_relabelling(config, validate(_with_scale(settings | {"scale": own_scale})))
        return config
    except CrlError as error:
        raise CrlError(f"{file}: {error}" if file else str(error)) from None


def changes_from_preset(config: Config) -> dict[str, Any]:
    """What a reader must be told beside the preset, the method and the scale."""
    given = config.to_dict()
    own_tasks = {"tasks": given["tasks"], "evaluation": {"tasks": given["evaluation"]["tasks"]}}
    standard = {"preset": config.preset} if config.preset else own_tasks
    identity = {
        key: config.env[key] for key in ENVIRONMENTS[config.env["name"]].identifying if config.env[key]
    }
    reference = load_config(
        standard | {"env": {"name": config.env["name"], **identity}},
        method=config.method["name"],
        scale=config.scale,
        seeds=config.seeds,
        first_seed=config.first_seed,
    )
    own_id = PRESETS[config.preset].env_id if config.preset else None
    changes = {f"env.{key}": value for key, value in identity.items() if value != own_id}
    for key, (value, _) in config.differences(reference).items():
        section, is_task, _ = key.partition("tasks.")
        if is_task:
            changes[f"{section}tasks"] = "custom"
        elif value is not None:
            changes[key] = value
    return changes


def _refuse_relabelling(config: Config, original: Config) -> None:
    if config.differences(original).keys() == {"scale"}:
        raise CrlError(
            f"every option that a scale sets is already given, for {original.scale} scale, so scale "
            f"{config.scale} would change only the label. Start from the preset, or remove those options."
        )


def _read(source: Source) -> tuple[dict[str, Any], Path | None]:
    if isinstance(source, Config):
        return source.to_dict(), None
    if isinstance(source, Mapping):
        return _unshare(dict(source)), None
    if is_file(source):
        return _unshare(read_yaml(Path(source))), Path(source)
    return {"preset": str(source)}, None


def is_file(source: str | PathLike[str]) -> bool:
    """As opposed to a preset's name."""
    path = Path(source)
    return path.suffix.lower() in (".yaml", ".yml") or str(path) != path.name


def _unshare(value: Any) -> Any:
    """A copy in which no list or mapping appears twice, so that an override changes only one place."""
    if isinstance(value, dict):
        return {key: _unshare(inner) for key, inner in value.items()}
    return [_unshare(inner) for inner in value] if isinstance(value, list | tuple) else value


def _expand_names(settings: dict[str, Any]) -> None:
    """`method: ft` is short for `method: {name: ft}`, and a section with nothing under it says nothing."""
    for section in ("method", "env", "learner", "evaluation"):
        value = settings.get(section)
        if value is None:
            settings[section] = {}
        elif isinstance(value, str) and section in ("method", "env"):
            settings[section] = {"name": value}
        elif not isinstance(value, dict):
            raise CrlError(
                f"{section} should hold `key: value` lines; from the command line, {section}.KEY=VALUE"
            )


def _switch_method(settings: dict[str, Any], name: str) -> None:
    """Drop the options that only the replaced method has, so that one file serves a whole comparison."""
    given = settings["method"]
    replaced = METHODS[choose("method", given.get("name", name), METHODS)]
    dropped = replaced.options.model_fields.keys() - METHODS[name].options.model_fields.keys()
    settings["method"] = {key: value for key, value in given.items() if key not in dropped} | {"name": name}


def _apply_preset(settings: dict[str, Any]) -> None:
    if settings.get("preset") is None:
        return
    name = settings["preset"] = choose("preset", settings["preset"], PRESETS)
    preset = PRESETS[name]
    settings.setdefault("name", name)
    settings.setdefault("tasks", _unshare(preset.tasks))
    settings["env"].setdefault("name", preset.env)
    if preset.env_id:
        settings["env"].setdefault("id", preset.env_id)
    settings["method"].setdefault("name", preset.method)


def _override(settings: dict[str, Any], dotted_key: str, value: Any) -> None:
    parts = [canonical_key(part) for part in dotted_key.split(".")]
    if parts == ["preset"]:
        raise CrlError("the preset cannot be overridden; give it as the first argument, or in the file")
    if len(parts) > MAX_DEPTH:
        raise CrlError(
            f"the key {dotted_key[:80]!r} has more than {MAX_DEPTH} parts; no option has more than 4"
        )
    if parts in (["method"], ["env"]) and isinstance(value, str):
        parts.append("name")
    if parts == ["method", "name"]:
        return _switch_method(settings, choose("method", value, METHODS))
    holder: Any = settings
    for depth, part in enumerate(parts):
        place: Any = part
        above = ".".join(parts[:depth])
        if isinstance(holder, list):
            if part not in map(str, range(len(holder))):
                raise CrlError(f"cannot set {dotted_key}: {above} has entries 0 to {len(holder) - 1}")
            place = int(part)
        elif not isinstance(holder, dict):
            raise CrlError(f"cannot set {dotted_key}: {above} has no keys; set {above} itself")
        if depth == len(parts) - 1:
            merges = (
                isinstance(value, dict) and isinstance(holder, dict) and isinstance(holder.get(place), dict)
            )
            holder[place] = holder[place] | value if merges else value
        else:
            holder = holder[place] if isinstance(holder, list) else holder.setdefault(place, {})
    _expand_names(settings)


def _with_scale(settings: dict[str, Any]) -> dict[str, Any]:
    unknown = [key for key in settings if key not in Config.model_fields]
    if unknown and not ("name" in settings["env"] and "name" in settings["method"]):
        # A misspelt `preset` must be named as such, not as a missing environment.
        raise CrlError(unknown_name("key", str(unknown[0]), Config.model_fields))
    env = settings["env"]["name"] = choose("environment", settings["env"].get("name"), ENVIRONMENTS)
    method = settings["method"]["name"] = choose("method", settings["method"].get("name"), METHODS)
    scale = settings["scale"] = choose("scale", settings.get("scale", "cpu"), SCALES)
    _refuse_other_learner(method, env)
    recipe = METHODS[method]
    defaults = _unshare(scale_settings(env, scale, method, recipe.learner_options, settings.get("preset")))
    for section, options in (("method", recipe.options), ("learner", recipe.learner_options)):
        defaults[section] = {k: v for k, v in defaults.get(section, {}).items() if k in options.model_fields}
    sections = {
        name: defaults.get(name, {}) | settings[name] for name in ("method", "env", "learner", "evaluation")
    }
    return _budgets(settings, defaults["steps"], defaults.get("task_steps")) | settings | sections


def _refuse_other_learner(method: str, env: str) -> None:
    if env == "flatland" and METHODS[method].learner_options is ImpalaOptions:
        fitting = [name for name, recipe in METHODS.items() if recipe.learner_options is not ImpalaOptions]
        raise CrlError(f"method {method} does not run on {env}. Choose from: {', '.join(fitting)}")


def _budgets(settings: dict[str, Any], steps: int, task_steps: int | None) -> dict[str, int]:
    """The default steps for tasks and for stages, of which a sequence may have no use for one."""
    tasks = settings.get("tasks")
    if not (isinstance(tasks, list) and tasks and all(isinstance(task, dict) for task in tasks)):
        return {}  # Validation says what is wrong.
    staged = [task.get("stages") is not None for task in tasks]
    budgets = {"steps_per_task": task_steps or steps} if not all(staged) else {}
    if any(staged):
        preset = PRESETS.get(settings.get("preset") or "")
        if preset and preset.stages:
            steps = steps * preset.stages // sum(len(task["stages"]) for task in preset.tasks)
        budgets["steps_per_stage"] = steps
    for key in ("steps_per_task", "steps_per_stage"):
        if key in settings and key not in budgets:
            raise CrlError(f"{key} would have no effect on these tasks; set {next(iter(budgets))} instead")
        if key in settings and settings[key] is None:
            raise CrlError(f"{key} is empty; give it a value")
    return budgets
