"""Which of a sweep's options apply to which of its methods and learners."""

from collections.abc import Mapping
from typing import Any

from crl_jax.options import canonical_key
from crl_lab.config.catalogue import recipe_for
from crl_lab.config.method_options import option_names, owner_of


def option_keys(method: str, learner: str | None = None) -> list[str]:
    """Return the dotted keys of the options of a method and of its learner, as a configuration has them."""
    members = option_names(method)
    places = {key: f"method.{key}" if len(members) > 1 else "method" for key in members}
    of_methods = [f"{places[key]}.{name}" for key, names in members.items() for name in sorted(names)]
    return of_methods + [
        f"learner.{name}" for name in recipe_for(method, learner).learner_options.model_fields
    ]


def own_key(key: str, method: str, learner: str | None = None) -> str | None:
    """Return a dotted key as this method's configuration has it, or None if it has no such option.

    Only keys under `method.` and `learner.` may not apply. A method's option may be under its name.
    """
    (section, *names), members = key.split("."), option_names(method)
    if section not in ("method", "learner"):
        return key
    if section == "method" and len(names) > 1 and names[0] in members and names[0] not in members[names[0]]:
        names = [names[0], canonical_key(names[1]), *names[2:]][len(members) == 1 :]
    elif section == "method" and names and len(members) > 1 and (owner := owner_of(names[0], method)):
        names = [owner, *names]
    found = ".".join([section, *names])
    known = (
        [section, *map(canonical_key, x.split(".")[1:])]
        for x in option_keys(method, learner)
        if x.startswith(section)
    )
    return found if any([section, *names][: len(parts)] == parts for parts in known) else None


def applicable(method: str, options: Mapping[str, Any], learner: str | None = None) -> dict[str, Any]:
    """Return those of `options` that apply to the method on that learner."""
    return {key: value for key, value in options.items() if own_key(key, method, learner)}
