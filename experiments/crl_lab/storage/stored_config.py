"""A stored run's configuration, and whether a command asks for that same run."""

from functools import cache
from typing import Any

from crl_jax.options import canonical_key
from crl_lab.config.config import Config
from crl_lab.config.resolve import changes_from_preset, load_stored_config
from crl_lab.messages import notify

# What defaults can decide. A difference in anything else was asked for.
_BY_DEFAULT = ("env.", "learner.", "method.", "evaluation.", "steps_per_")
_ASKED_FOR = ("env.name", "env.id", "method.name", "learner.name", "evaluation.tasks")


def stored_config(record: dict[str, Any]) -> Config:
    """Return the configuration in the upgraded contents of a run.json."""
    return load_stored_config(record["config"])


def with_earlier_defaults(config: Config, record: dict[str, Any]) -> Config:
    """Return the run's own configuration if `config` differs from it only in defaults that changed since.

    So the command that began a run in an earlier release also resumes it.
    """
    if "given_changes" not in record:
        return config
    stored = stored_config(record)
    differences = _apart_from_spelling(stored.differences(config))
    asked_for = {*record["given_changes"], *changes_from_preset(config)}
    for key in differences:
        if (
            key in asked_for
            or key.startswith((*_ASKED_FOR, "env.arguments"))
            or not key.startswith(_BY_DEFAULT)
        ):
            return config
    if differences:
        _say_once(", ".join(f"{key}={value}" for key, (value, _) in differences.items()))
    return stored


def _apart_from_spelling(differences: dict[str, tuple[Any, Any]]) -> dict[str, tuple[Any, Any]]:
    """Leave out the arguments that format 1 stored in lower case, and that are otherwise the same."""
    now = {canonical_key(key): new for key, (_, new) in differences.items() if new is not None}
    same = {key for key, (old, new) in differences.items() if new is None and now.get(key) == old}
    return {key: values for key, values in differences.items() if canonical_key(key) not in same}


@cache
def _say_once(values: str) -> None:
    notify(f"A run from an earlier crl-jax keeps the defaults that it began with: {values}.")
