"""From what a user gives to a `Config`. Later layers win: scale, preset, file, arguments, overrides."""

from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any

from aacl_jax import ImpalaOptions
from cde_jax.options import PerceptronOptions
from crl_jax.names import canonical, unknown_name
from crl_lab.config import format_1
from crl_lab.config.catalogue import ENVIRONMENTS, METHODS
from crl_lab.config.config import Config
from crl_lab.config.idle_options import IdleOptionError, idle_changes
from crl_lab.config.layers import apply_preset, expand_names, override, place_of, switch_method
from crl_lab.config.migrations import FORMAT_VERSION, upgrade
from crl_lab.config.presets import PRESETS
from crl_lab.config.scales import SCALES, Family, scale_settings
from crl_lab.config.spelling import KeyPath, respell, split_key
from crl_lab.config.validation import choose, validate
from crl_lab.config.yaml_input import read_yaml
from crl_lab.errors import CrlError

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
    given, file = _read(source)
    flags = {"scale": scale, "seeds": seeds, "first_seed": first_seed}
    try:
        return _resolve(given, file, method, flags, overrides or {}, stored=False)
    except IdleOptionError as error:
        raise IdleOptionError(error.key, error.reason, f"{file}: " if file else "") from None
    except CrlError as error:
        raise CrlError(f"{file}: {error}" if file else str(error)) from None


def load_stored_config(settings: Mapping[str, Any]) -> Config:
    """Resolve a run's own configuration. An option that can have no effect goes back to its default."""
    return _resolve(settings, None, None, {}, {}, stored=True)


def _resolve(
    given: Mapping[str, Any],
    file: Path | None,
    method: str | None,
    flags: Mapping[str, Any],
    overrides: Mapping[str, Any],
    stored: bool,
) -> Config:
    dotted: dict[KeyPath, Any] = {}
    settings = respell(given, (), dotted)
    if not stored and (version := _format_of(settings)) != FORMAT_VERSION:
        settings, stored = upgrade("config", settings, version, Path("it")), True
    own_scale = settings.get("scale")
    settings |= {key: value for key, value in flags.items() if value is not None}
    expand_names(settings)
    for path in dotted:
        if place_of(settings, path):
            raise CrlError(f"{'.'.join(path)} is given twice, once with dots and once without; keep one")
    apply_preset(settings)
    for path, value in dotted.items():
        override(settings, path, value)
    own_method = settings["method"].get("name")
    if method is not None:
        switch_method(settings, choose("method", method, METHODS))
    overridden = {split_key(key): value for key, value in overrides.items()}
    for path, value in overridden.items():
        override(settings, path, value)
    settings.setdefault("name", file.stem if file else "custom")
    config = validate(_with_scale(settings))
    if own_scale is not None and choose("scale", own_scale, SCALES) != config.scale:
        _refuse_relabelling(config, validate(_with_scale(settings | {"scale": own_scale})))

    switched = own_method is not None and canonical(str(own_method)) != config.method["name"]
    idle = idle_changes(config, _scale_defaults(settings))
    for key, reason in idle.items():
        path = split_key(key)
        # As with the options that another method lacks, one file serves a whole comparison.
        inherited = stored or (switched and path[0] in ("method", "learner"))
        if not inherited or any(path[: len(own)] == own for own in overridden):
            raise IdleOptionError(key, reason)
        if place := place_of(settings, path):
            del place[0][place[1]]
    return validate(_with_scale(settings)) if idle else config


def _format_of(settings: dict[str, Any]) -> Any:
    """Take the format version out of the settings. A file that someone wrote has the present one."""
    version = settings.pop("format_version", 1 if format_1.wrote(settings) else FORMAT_VERSION)
    return int(version) if str(version).isdecimal() and len(str(version)) < 9 else version


def changes_from_preset(config: Config) -> dict[str, Any]:
    """What a reader must be told beside the preset, the method and the scale."""
    given = config.to_dict()
    own_tasks = {"tasks": given["tasks"], "evaluation": {"tasks": given["evaluation"]["tasks"]}}
    identity = {
        key: config.env[key] for key in ENVIRONMENTS[config.env["name"]].identifying if config.env[key]
    }
    standard = {key: given.get(key) for key in ("preset", "scale", "seeds", "first_seed")}
    standard |= {"method": config.method["name"], "env": {"name": config.env["name"], **identity}}
    try:
        reference, replaced = load_stored_config(standard if config.preset else standard | own_tasks), {}
    except CrlError:  # The preset's tasks do not fit this run's environment.
        reference, replaced = load_stored_config(standard | own_tasks), {"tasks": "custom"}
    own_id = PRESETS[config.preset].env_id if config.preset else None
    changes = {f"env.{key}": value for key, value in identity.items() if value != own_id} | replaced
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


def _read(source: Source) -> tuple[Mapping[str, Any], Path | None]:
    if isinstance(source, Config):
        return source.to_dict(), None
    if isinstance(source, Mapping):
        return source, None
    if is_file(source):
        return read_yaml(Path(source)), Path(source)
    return {"preset": str(source)}, None


def is_file(source: str | PathLike[str]) -> bool:
    """As opposed to a preset's name."""
    path = Path(source)
    return path.suffix.lower() in (".yaml", ".yml") or str(path) != path.name


def _with_scale(settings: dict[str, Any]) -> dict[str, Any]:
    unknown = [key for key in settings if key not in Config.model_fields]
    if unknown and not ("name" in settings["env"] and "name" in settings["method"]):
        # A misspelt `preset` must be named as such, not as a missing environment.
        raise CrlError(unknown_name("key", str(unknown[0]), Config.model_fields))
    env = settings["env"]["name"] = choose("environment", settings["env"].get("name"), ENVIRONMENTS)
    method = settings["method"]["name"] = choose("method", settings["method"].get("name"), METHODS)
    settings["scale"] = choose("scale", settings.get("scale", "cpu"), SCALES)
    _refuse_other_learner(method, env)
    defaults = _scale_defaults(settings)
    sections = {
        name: defaults.get(name, {}) | settings[name] for name in ("method", "env", "learner", "evaluation")
    }
    return _budgets(settings, defaults["steps"], defaults.get("task_steps")) | settings | sections


def _scale_defaults(settings: dict[str, Any]) -> dict[str, Any]:
    """Return the scale's settings, with only those options that the method and its learner have."""
    env, method = settings["env"]["name"], settings["method"]["name"]
    recipe = METHODS[method]
    family: Family = "perceptron" if issubclass(recipe.learner_options, PerceptronOptions) else "impala"
    defaults = respell(scale_settings(env, settings["scale"], method, family, settings.get("preset")), (), {})
    for section, options in (("method", recipe.options), ("learner", recipe.learner_options)):
        defaults[section] = {k: v for k, v in defaults[section].items() if k in options.model_fields}
    return defaults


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
