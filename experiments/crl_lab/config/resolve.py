"""From what a user gives to a `Config`. Later layers win: scale, preset, file, arguments, overrides."""

from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

from crl_jax.names import canonical
from crl_lab.config import format_1
from crl_lab.config.catalogue import (
    ENVIRONMENTS,
    choose,
    choose_method,
    learner_of,
    recipe_for,
    usual_learner,
)
from crl_lab.config.config import Config
from crl_lab.config.defaults import scale_defaults, with_scale
from crl_lab.config.idle_options import IdleOptionError, idle_changes
from crl_lab.config.layers import (
    apply_preset,
    apply_presets_learner,
    expand_names,
    override,
    place_of,
    switch_learner,
    switch_method,
)
from crl_lab.config.method_options import place_options
from crl_lab.config.migrations import FORMAT_VERSION, upgrade
from crl_lab.config.presets import PRESETS
from crl_lab.config.scales import SCALES
from crl_lab.config.spelling import KeyPath, respell, split_key
from crl_lab.config.validation import validate
from crl_lab.config.yaml_input import read_yaml
from crl_lab.errors import CrlError

Source = str | PathLike[str] | Mapping[str, Any] | Config


def load_config(
    source: Source,
    *,
    method: str | None = None,
    learner: str | None = None,
    scale: str | None = None,
    seeds: int | None = None,
    first_seed: int | None = None,
    overrides: Mapping[str, Any] | None = None,
) -> Config:
    """Resolve and check a configuration.

    Args:
        source: A preset's name, a YAML file, or a mapping with the keys of such a file.
        method: A method's name, or several that are chained as in `"ewc+cbp"`.
        learner: A learner's name. With it, the method is `ft` unless one is named.
        scale: `"smoke"`, `"cpu"` or `"paper"`.
        seeds: How many seeds to train side by side.
        first_seed: The first of those consecutive seeds.
        overrides: Values by dotted key, such as `{"learner.batch_size": 64, "tasks.0.steps": 1000}`.

    Returns:
        The configuration, with every option filled in.

    Raises:
        CrlError: If anything is wrong with it. The message names the cause and the fix.
    """
    given, file = _read(source)
    flags = {"scale": scale, "seeds": seeds, "first_seed": first_seed}
    try:
        return _resolve(given, file, method, learner, flags, overrides or {}, stored=False)
    except IdleOptionError as error:
        raise IdleOptionError(error.key, error.reason, f"{file}: " if file else "") from None
    except CrlError as error:
        raise CrlError(f"{file}: {error}" if file else str(error)) from None


def load_stored_config(settings: Mapping[str, Any]) -> Config:
    """Resolve a run's own configuration. An option that can have no effect goes back to its default."""
    return _resolve(settings, None, None, None, {}, {}, stored=True)


def given_keys(source: Source) -> set[str]:
    """Return the top-level keys that `source` itself has."""
    return {split_key(key)[0] for key in _read(source)[0]}


def named_in(source: Source, method: str | None = None, learner: str | None = None) -> tuple[str, str | None]:
    """Return the method and the learner that `load_config` would choose, without checking any option."""
    given, file = _read(source)
    try:
        settings = _layered(given, method, learner, {}, {}, stored=False).settings
        method = choose_method(settings["method"].get("name"))
        return method, learner_of(recipe_for(method, settings["learner"].get("name")))
    except CrlError as error:
        raise CrlError(f"{file}: {error}" if file else str(error)) from None


class _Layers(NamedTuple):
    """Settings with all but the scale laid over each other, and what they said before flags and overrides."""

    settings: dict[str, Any]
    stored: bool
    own_scale: Any
    own_names: dict[str, Any]


def _layered(
    given: Mapping[str, Any],
    method: str | None,
    learner: str | None,
    flags: Mapping[str, Any],
    overridden: Mapping[KeyPath, Any],
    stored: bool,
) -> _Layers:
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
    if learner is not None or _names_learner({("learner",): settings["learner"]}, dotted, overridden):
        settings["method"].setdefault("name", method or "ft")
    apply_preset(settings)
    place_options(settings["method"], newer=False)
    for path, value in dotted.items():
        override(settings, path, value)
    own_names = {section: settings[section].get("name") for section in ("method", "learner")}
    if method is not None:
        switch_method(settings, method)
    if learner is not None:
        switch_learner(settings, learner)
    for path, value in overridden.items():
        override(settings, path, value)
    apply_presets_learner(settings)
    return _Layers(settings, stored, own_scale, own_names)


def _resolve(
    given: Mapping[str, Any],
    file: Path | None,
    method: str | None,
    learner: str | None,
    flags: Mapping[str, Any],
    overrides: Mapping[str, Any],
    stored: bool,
) -> Config:
    overridden = {split_key(key): value for key, value in overrides.items()}
    settings, stored, own_scale, own = _layered(given, method, learner, flags, overridden, stored)
    settings.setdefault("name", file.stem if file else "custom")
    config = validate(with_scale(settings))
    if own_scale is not None and choose("scale", own_scale, SCALES) != config.scale:
        _refuse_relabelling(config, validate(with_scale(settings | {"scale": own_scale})))

    switched = own["method"] is not None and choose_method(own["method"]) != config.method["name"]
    switched |= own["learner"] is not None and canonical(str(own["learner"])) != config.learner.get("name")
    idle = idle_changes(config, scale_defaults(settings))
    for key, reason in idle.items():
        path = split_key(key)
        # As with the options that another method lacks, one file serves a whole comparison.
        inherited = stored or (switched and path[0] in ("method", "learner"))
        if not inherited or any(
            path[: len(x)] == x or (path[0], path[-1]) == (x[0], x[-1]) for x in overridden
        ):
            raise IdleOptionError(key, reason)
        if place := place_of(settings, path):
            del place[0][place[1]]
    return validate(with_scale(settings)) if idle else config


def _names_learner(*layers: Mapping[KeyPath, Any]) -> bool:
    """Whether any of these values by path names the learner."""
    return any(
        path == ("learner", "name")
        or (
            path == ("learner",)
            and (isinstance(value, str) or (isinstance(value, Mapping) and "name" in value))
        )
        for layer in layers
        for path, value in layer.items()
    )


def _format_of(settings: dict[str, Any]) -> Any:
    """Take the format version out of the settings. A file that someone wrote has the present one."""
    version = settings.pop("format_version", 1 if format_1.wrote(settings) else FORMAT_VERSION)
    return int(version) if str(version).isdecimal() and len(str(version)) < 9 else version


def changes_from_preset(config: Config) -> dict[str, Any]:
    """Return, by dotted key, what a reader must be told beside the preset, the method and the scale."""
    given = config.to_dict()
    own_tasks = {"tasks": given["tasks"], "evaluation": {"tasks": given["evaluation"]["tasks"]}}
    identity = {
        key: config.env[key] for key in ENVIRONMENTS[config.env["name"]].identifying if config.env[key]
    }
    standard = {key: given.get(key) for key in ("preset", "scale", "seeds", "first_seed")}
    standard |= {"method": config.method["name"], "env": {"name": config.env["name"], **identity}}
    learner = standard["learner"] = config.learner.get("name")
    try:
        reference, replaced = load_stored_config(standard if config.preset else standard | own_tasks), {}
    except CrlError:  # The preset's tasks do not fit this environment, or its options have added actions.
        for task in (*own_tasks["tasks"], *own_tasks["evaluation"]["tasks"]):
            task.pop("actions", None)
        reference, replaced = load_stored_config(standard | own_tasks), {"tasks": "custom"}
    usual = PRESETS[config.preset].settings.get("env", {}) if config.preset else {}
    changes = {f"env.{key}": value for key, value in identity.items() if value != usual.get(key)} | replaced
    if learner != usual_learner(config.method["name"]):
        changes["learner.name"] = learner
    for key, (value, _) in config.differences(reference).items():
        section, is_task, _ = key.partition("tasks.")
        if is_task:
            changes[f"{section}tasks"] = "custom"
        elif value is not None and key != "branch.last_steps":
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
    """Whether `source` is the path of a file, and not a preset's name."""
    path = Path(source)
    return path.suffix.lower() in (".yaml", ".yml") or str(path) != path.name
