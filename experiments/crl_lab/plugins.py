"""Users' own methods and environments, from Python files that they name on the command line."""

import runpy
import traceback
from os import PathLike
from pathlib import Path
from typing import Any

from crl_envs import EnvOptions
from crl_jax.names import canonical
from crl_jax.recipe import Recipe
from crl_lab.catalogue import ENVIRONMENTS, METHODS
from crl_lab.errors import CrlError

_LOADED: list[Path] = []


def loaded_plugins() -> list[Path]:
    return list(_LOADED)


def load_plugin(path: str | PathLike[str]) -> None:
    """Run a file, once, and offer by name what its dictionaries `METHODS` and `ENVIRONMENTS` hold."""
    file = Path(path).resolve()
    if file in _LOADED:
        return
    if file.suffix.lower() != ".py" or not file.is_file():
        raise CrlError(f"there is no Python file {path}. Check the path after --plugin.")
    try:
        names = runpy.run_path(str(file))
    except Exception:
        raise CrlError(f"{path} failed:\n{traceback.format_exc(limit=-2).rstrip()}") from None
    methods = _new_entries(path, names, "METHODS", METHODS, lambda one: isinstance(one, Recipe), "a Recipe")
    environments = _new_entries(
        path,
        names,
        "ENVIRONMENTS",
        ENVIRONMENTS,
        lambda one: isinstance(one, type) and issubclass(one, EnvOptions),
        "a subclass of EnvOptions",
    )
    METHODS.update(methods)
    ENVIRONMENTS.update(environments)
    _LOADED.append(file)


def _new_entries(
    path: Any, names: dict[str, Any], title: str, known: dict[str, Any], fits: Any, kind: str
) -> dict[str, Any]:
    given = names.get(title, {})
    if not isinstance(given, dict):
        raise CrlError(f"{path}: {title} should be a dictionary from names to {kind}")
    entries = {canonical(str(name)): entry for name, entry in given.items()}
    for name, entry in entries.items():
        if not fits(entry):
            raise CrlError(f"{path}: {title}[{name!r}] should be {kind}")
        if known.get(name, entry) is not entry:
            raise CrlError(f"{path}: the name {name!r} is taken; choose another")
    return entries
