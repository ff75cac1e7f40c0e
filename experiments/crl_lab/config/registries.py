"""What is registered with Gymnasium and gymnax, and which modules each registration names."""

import hashlib
import json
import sys
from functools import partial
from typing import Any


def registered_ids() -> dict[tuple[str, str], Any]:
    """Return each registration by its library and id. A library that was not imported has none."""
    tables = {
        "gymnasium": getattr(sys.modules.get("gymnasium"), "registry", {}),
        "gymnax": getattr(sys.modules.get("gymnax.registration"), "_registry", {}),
    }
    return {(library, name): entry for library, table in tables.items() for name, entry in table.items()}


def find_ids(library: str, name: str) -> list[tuple[str, str]]:
    """Return the keys of `registered_ids` that `name` spells, in any letter case unless it is exact."""
    known = registered_ids()
    if (library, name) in known:
        return [(library, name)]
    return [key for key in known if (key[0], key[1].lower()) == (library, name.strip().lower())]


def entry_modules(library: str, name: str) -> list[str]:
    """Return the modules that define a registered environment and its wrappers."""
    entry = registered_ids()[library, name]
    if library == "gymnax":
        return [module_of(entry)]
    return [module_of(spec.entry_point) for spec in (entry, *entry.additional_wrappers)]


def module_of(maker: Any) -> str:
    """Return the module of a class or a function, or of an entry point such as "my_walk:Walk"."""
    if isinstance(maker, str):
        return maker.partition(":")[0]
    return module_of(maker.func) if isinstance(maker, partial) else getattr(maker, "__module__", None) or ""


def registration_digest(name: str) -> str:
    """Return a SHA-256 of the arguments, the time limit and the wrappers that Gymnasium has for an id."""
    spec = registered_ids()["gymnasium", name]
    wrappers = [(wrapper.name, wrapper.kwargs) for wrapper in spec.additional_wrappers]
    text = json.dumps(_plain([spec.kwargs, spec.max_episode_steps, wrappers]), sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()


def _plain(value: Any) -> Any:
    """Other objects count only by their type, since their text can hold an address that differs each time."""
    if isinstance(value, dict):
        return {str(_plain(key)): _plain(inner) for key, inner in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    if isinstance(value, str | int | float | None):
        return value
    return type(value).__name__
