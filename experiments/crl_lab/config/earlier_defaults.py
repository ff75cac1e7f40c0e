"""Labelling a stored run with the defaults that it was trained with, where those are defaults no longer."""

from typing import Any

from crl_lab.config.scales import Family, scale_settings

_SHARED_KEYS = "learning_rate discount bootstrap_timeouts"
_LEARNER_KEYS: dict[str, Family] = {
    "entropy_cost value_cost max_grad_norm batch_size unroll_length policy_lag mask_in_loss sample_spacing "
    "network precision normalise blue_screen channels hidden_size observation_divisor": "impala",
    "environments hidden_sizes target_rate exploration_decay exploration_floor anneal batch_size double "
    "transitions_per_update updates_per_round replay_capacity n_step activation dueling layer_norm": "dqn",
    "environments hidden_sizes entropy_cost max_grad_norm": "on-policy",
}


def stored_family(config: dict[str, Any]) -> Family:
    """Tell the learner of an early configuration by its options. A plugin's own learner has no family."""
    options = config["learner"].keys()
    return next(
        (x for keys, x in _LEARNER_KEYS.items() if {*f"{_SHARED_KEYS} {keys}".split()} <= options), None
    )


def present_scale(config: dict[str, Any]) -> dict[str, Any]:
    """Return the settings that a stored configuration's scale has now."""
    names = config["env"]["name"], config["scale"], config["method"]["name"]
    return scale_settings(*names, stored_family(config), config.get("preset"))


def relabelled(record: dict[str, Any], config: dict[str, Any], defaults: dict[str, Any]) -> dict[str, Any]:
    """Return the contents of run.json with an upgraded `config`, and its `changes` from the present defaults.

    `given_changes` keeps those that the user asked for.

    Args:
        record: The contents of run.json.
        config: Its configuration, upgraded.
        defaults: The present default of each dotted key whose default may have changed.
    """
    changes = dict(record["changes"])
    for key, default in defaults.items():
        section, _, name = key.rpartition(".")
        if name in (values := config[section] if section else config):
            changes.pop(key, None)
            changes |= {} if values[name] == default else {key: values[name]}
    origin = {"began_in_format": record["format_version"], "given_changes": list(record["changes"])}
    return (
        origin
        | record
        | {"format_version": record["format_version"] + 1, "config": config, "changes": changes}
    )
