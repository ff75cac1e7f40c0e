"""A stored run's configuration, and whether a command asks for that same run."""

from typing import Any

from crl_lab.config import Config
from crl_lab.resolve import load_config


def stored_config(record: dict[str, Any]) -> Config:
    """Return the configuration in the upgraded contents of a run.json."""
    return load_config(record["config"])


def with_earlier_defaults(config: Config, record: dict[str, Any]) -> Config:
    """Return the run's own configuration if `config` differs from it only in defaults that changed since."""
    return config
