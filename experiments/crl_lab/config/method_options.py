"""Where the options of chained methods go: under each method's own name."""

from typing import Any

from crl_jax.options import canonical_key
from crl_lab.config.catalogue import METHODS, methods_in
from crl_lab.errors import CrlError


def option_names(method: str) -> dict[str, set[str]]:
    """Return the names of each chained method's options, by the key of its section."""
    return {canonical_key(name): set(METHODS[name].options.model_fields) for name in methods_in(method)}


def owner_of(option: str, method: str) -> str | None:
    """Return the section of the one chained method that has this option, if any has it."""
    owners = [key for key, names in option_names(method).items() if option in names]
    if len(owners) > 1:
        choices = " or ".join(f"method.{owner}.{option}" for owner in owners)
        raise CrlError(f"method.{option} is ambiguous in {method}; set {choices}")
    return next(iter(owners), None)


def place_options(section: dict[str, Any], newer: bool = True) -> None:
    """Move a chain's options under their methods' names, and a single method's out from under its name.

    So one file or sweep can set `method.ewc_lambda`, or `method.ewc.ewc_lambda`, for both `ewc` and
    `ewc+cbp`. An option that is moved replaces what is there if it is `newer`, and is otherwise refused.
    """
    if section.get("name") is None:
        return
    members = option_names(section["name"])
    for key in [key for key in section if key != "name"]:
        if len(members) == 1:
            moves = key in members and key not in members[key] and isinstance(section[key], dict | None)
            home, moved = section, (section.pop(key) or {}) if moves else {}
        elif key in members:
            section[key] = {} if section[key] is None else section[key]
            continue
        elif (owner := owner_of(key, section["name"])) and isinstance(section.get(owner), dict | None):
            home = section[owner] = section.get(owner) or {}
            moved = {key: section.pop(key)}
        else:
            continue
        for name, value in moved.items():
            if not newer and canonical_key(str(name)) in map(canonical_key, map(str, home)):
                raise CrlError(f"method.{name} is given twice, once under its method's name; keep one")
            home[canonical_key(str(name))] = value
