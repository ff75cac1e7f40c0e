"""The migrations from format version 1 to version 2."""

from typing import Any

import numpy as np

from crl_lab.config.scales import Family, scale_settings

_ROOMS = {"minigrid", "four-rooms", "lava-crossing"}
# Their observations and rewards are never scaled.
_SCALED = {*_ROOMS, "flatland"}
_BUILT_IN = {*_SCALED, "bigfish", "atlantis", "envpool", "gymnasium", "gymnax"}
_SHARED_KEYS = "learning_rate discount bootstrap_timeouts"
_LEARNER_KEYS: dict[str, Family] = {
    "entropy_cost value_cost max_grad_norm batch_size unroll_length policy_lag mask_in_loss sample_spacing "
    "network precision normalise blue_screen channels hidden_size observation_divisor": "impala",
    "environments hidden_sizes target_rate exploration_decay exploration_floor anneal batch_size double "
    "transitions_per_update updates_per_round replay_capacity n_step activation dueling "
    "layer_norm": "perceptron",
    "environments hidden_sizes entropy_cost max_grad_norm": "perceptron",
}


def wrote(settings: dict[str, Any]) -> bool:
    """Whether settings without a format version are a config.yaml of version 1, which stated none.

    Such a file has every option that its learner then had, and none that came later.
    """
    sections = [settings.get(section) for section in ("method", "env", "learner", "evaluation")]
    return (
        all(isinstance(section, dict) for section in sections)
        and {"name", "scale", "seeds", "first_seed", "tasks"} <= settings.keys()
        and _family(settings) is not None
        and "scale_rewards" not in settings["learner"]
    )


def upgrade_record(record: dict[str, Any]) -> dict[str, Any]:
    """Upgrade the contents of run.json. Its `changes` gain the old defaults that are defaults no longer.

    `given_changes` keeps those that the user asked for.
    """
    config = upgrade_config(record["config"])
    changes = dict(record["changes"])
    for key, (value, default) in _beside_defaults(config, _old_behaviour(record["config"])).items():
        changes.pop(key, None)
        changes |= {} if value == default else {key: value}
    marks = {"format_version": 2, "began_in_format": 1, "given_changes": list(record["changes"])}
    return record | marks | {"config": config, "changes": changes}


def upgrade_config(config: dict[str, Any]) -> dict[str, Any]:
    """Write out the behaviour of version 1 for each option that it did not have."""
    return config | {name: added | config[name] for name, added in _old_behaviour(config).items()}


def upgrade_checkpoint(arrays: dict[str, Any]) -> dict[str, Any]:
    """Add an empty scale of rewards. Only IMPALA's runs use it, and it leaves their clipped rewards alone."""
    zeros = np.zeros(len(next(iter(arrays.values()))), np.float32)
    scale = {"divisor": zeros + 1, "count": zeros, "mean_square": zeros}
    return arrays | {f"scales/reward/{name}": values for name, values in scale.items()}


def _family(config: dict[str, Any]) -> Family | None:
    """Tell the learner by its options. A plugin's own learner has no family."""
    options = config["learner"].keys()
    return next(
        (x for keys, x in _LEARNER_KEYS.items() if {*f"{_SHARED_KEYS} {keys}".split()} <= options), None
    )


def _old_behaviour(config: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """Return, by section, the new options whose present default would change what the run means."""
    name, family = str(config["env"].get("name")), _family(config)
    env: dict[str, Any] = {}
    learner: dict[str, Any] = {}
    evaluation: dict[str, Any] = {"sampled": False}
    if name not in _SCALED:
        env["clip_rewards"] = family == "impala"
        if name in ("atlantis", "envpool") or name not in _BUILT_IN:
            env["episodic_life"] = family == "impala"
        if family == "perceptron":
            learner = {"scale_observations": False, "scale_rewards": False, "blue_screen": False}
        elif family == "impala" and name not in ("bigfish", "atlantis"):
            learner = {"scale_observations": False}
    if name in ("envpool", "gymnasium"):
        env |= {"action_masks": False, "merge_stacks": False}
    if name == "gymnasium":
        env["keep_statistics"] = False
    if name in ("envpool", "gymnasium") or name not in _BUILT_IN:
        evaluation["time_limit"] = 0
    return {"env": env, "learner": learner, "evaluation": evaluation}


def _beside_defaults(config: dict[str, Any], added: dict[str, dict[str, Any]]) -> dict[str, tuple[Any, Any]]:
    """Return the value and the present default of each key of training whose default may have changed."""
    name, family = config["env"]["name"], _family(config)
    if name == "flatland" or family is None:
        return {}
    scale = scale_settings(name, config["scale"], config["method"]["name"], family, config.get("preset"))
    usual = {"clip_rewards": name in ("bigfish", "atlantis"), "episodic_life": name == "atlantis"}
    defaults = {
        "env": {key: usual.get(key, True) for key in added["env"]} | scale.get("env", {}),
        "learner": {key: key != "blue_screen" for key in added["learner"]} | scale["learner"],
        "evaluation": {key: scale["evaluation"][key] for key in ("interval", "episodes")},
    }
    pairs = {
        f"{section}.{key}": (config[section][key], default)
        for section, own in defaults.items()
        for key, default in own.items()
        if key in config[section]
    }
    budgets = [key for key in ("steps_per_task", "steps_per_stage") if key in config]
    return pairs | {key: (config[key], scale["steps"]) for key in budgets}
