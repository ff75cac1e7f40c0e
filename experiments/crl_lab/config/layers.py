"""Laying a preset, another method or learner, and overrides over a user's settings."""

from typing import Any

from crl_lab.config.catalogue import LEARNERS, METHODS, choose, choose_method, learners_for, methods_in
from crl_lab.config.method_options import option_names, place_options
from crl_lab.config.presets import PRESETS
from crl_lab.config.spelling import KeyPath, respell
from crl_lab.config.yaml_input import MAX_DEPTH
from crl_lab.errors import CrlError


def expand_names(settings: dict[str, Any]) -> None:
    """Expand `method: ft` to `method: {name: ft}`, and likewise a learner or an environment."""
    for section in ("method", "env", "learner", "evaluation"):
        value = settings.get(section)
        if value is None:
            settings[section] = {}
        elif isinstance(value, str) and section != "evaluation":
            settings[section] = {"name": value}
        elif not isinstance(value, dict):
            raise CrlError(
                f"{section} should hold `key: value` lines; from the command line, {section}.KEY=VALUE"
            )
    for task in listed_tasks(settings):
        if isinstance(task.get("env"), str):
            task["env"] = {"name": task["env"]}


def listed_tasks(settings: dict[str, Any]) -> list[dict[str, Any]]:
    """Return the tasks, those that are only evaluated included. Validation reports any that are malformed."""
    lists = settings.get("tasks"), settings["evaluation"].get("tasks")
    return [task for x in lists if isinstance(x, list | tuple) for task in x if isinstance(task, dict)]


def switch_method(settings: dict[str, Any], name: Any) -> None:
    """Name another method, and drop the options that only the replaced one has.

    So one file serves a whole comparison.
    """
    given, name = settings["method"], choose_method(name)
    old, new = option_names(given.get("name", name)), option_names(name)
    dropped = set(old).union(*old.values()) - set(new).union(*new.values())
    if _is_bound(given.get("name", name)) and _is_bound(name) and "name" in given:
        settings["learner"].pop("name", None)  # It only repeated what the replaced method's name said.
    settings["method"] = {key: value for key, value in given.items() if key not in dropped} | {"name": name}
    place_options(settings["method"])


def switch_learner(settings: dict[str, Any], name: Any) -> None:
    """Name another learner, and drop the options that only the replaced one has."""
    given, name = settings["learner"], choose("learner", name, LEARNERS)
    replaced = choose("learner", given["name"], LEARNERS) if given.get("name") else name
    dropped = (
        LEARNERS[replaced].options_type.model_fields.keys() - LEARNERS[name].options_type.model_fields.keys()
    )
    settings["learner"] = {key: value for key, value in given.items() if key not in dropped} | {"name": name}


def _is_bound(method: str) -> bool:
    return any(METHODS[name].method is None for name in methods_in(method))


def apply_preset(settings: dict[str, Any]) -> None:
    """Fill in what the settings leave out from their preset, if they name one."""
    if settings.get("preset") is None:
        return
    name = settings["preset"] = choose("preset", settings["preset"], PRESETS)
    preset = PRESETS[name]
    settings.setdefault("name", name)
    settings.setdefault("tasks", respell(preset.tasks, ("tasks",), {}))
    settings["env"].setdefault("name", preset.env)
    for key, value in respell(preset.settings, (), {}).items():
        own = settings.setdefault(key, value)
        settings[key] = value | own if isinstance(value, dict) and isinstance(own, dict) else own
    settings["method"].setdefault("name", preset.method)


def apply_presets_learner(settings: dict[str, Any]) -> None:
    """Name the preset's learner, if it has one, no other is named, and the method can run on it."""
    learner = PRESETS[settings["preset"]].learner if settings.get("preset") else None
    if learner and learner in learners_for(settings["method"]["name"]):
        settings["learner"].setdefault("name", learner)


def place_of(settings: dict[str, Any], path: KeyPath) -> tuple[dict[str, Any], str] | None:
    """Return the mapping that holds the value at `path`, and its key there, if there is such a value."""
    holder: Any = settings
    for part in path[:-1]:
        entries = (
            dict(zip(map(str, range(len(holder))), holder, strict=True))
            if isinstance(holder, list)
            else holder
        )
        holder = entries.get(part) if isinstance(entries, dict) else None
    return (holder, path[-1]) if isinstance(holder, dict) and path[-1] in holder else None


def override(settings: dict[str, Any], path: KeyPath, value: Any) -> None:
    """Set the value at `path`. A mapping is merged into the one that is there."""
    parts, dotted_key, within = list(path), ".".join(path), dict[KeyPath, Any]()
    if parts == ["preset"]:
        raise CrlError("the preset cannot be overridden; give it as the first argument, or in the file")
    if len(parts) > MAX_DEPTH:
        raise CrlError(
            f"the key {dotted_key[:80]!r} has more than {MAX_DEPTH} parts; no option has more than 4"
        )
    value = respell(value, path, within)
    if parts in (["method"], ["env"], ["learner"]) and isinstance(value, str):
        parts.append("name")
    if parts == ["method", "name"]:
        return switch_method(settings, value)
    if parts == ["learner", "name"]:
        return switch_learner(settings, value)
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
            inner = (
                holder[place]
                if isinstance(holder, list)
                else holder.setdefault(place, _inherited(settings, path[: depth + 1]))
            )
            holder[place] = holder = list(inner) if isinstance(inner, tuple) else inner
    expand_names(settings)
    place_options(settings["method"])
    for own, inner in within.items():
        override(settings, own, inner)


def _inherited(settings: dict[str, Any], path: KeyPath) -> Any:
    """Return a copy of the mapping that a task or a stage has at `path` until it gets one of its own.

    A task's value replaces the run's whole, so a dotted key that changes one entry must start from that.
    """
    if "env" not in path[1:-1] or path[-2:] == ("env", "arguments"):
        return {}
    start = path.index("env")
    for above in (path[: start - 2], ()) if "stages" in path[:start] else [()]:
        if (found := place_of(settings, (*above, *path[start:]))) and isinstance(found[0][found[1]], dict):
            return respell(found[0][found[1]], path, {})
    return {}
