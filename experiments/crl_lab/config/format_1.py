"""The migrations from format version 1 to version 2."""

from typing import Any

import numpy as np

from crl_lab.config.earlier_defaults import present_scale, relabelled, stored_family

_ROOMS = {"minigrid", "four-rooms", "lava-crossing"}
# Their observations and rewards are never scaled.
_SCALED = {*_ROOMS, "flatland"}
_BUILT_IN = {*_SCALED, "bigfish", "atlantis", "envpool", "gymnasium", "gymnax"}


def wrote(settings: dict[str, Any]) -> bool:
    """Whether settings without a format version are a config.yaml of version 1, which stated none.

    Such a file has every option that its learner then had, and none that came later.
    """
    sections = [settings.get(section) for section in ("method", "env", "learner", "evaluation")]
    return (
        all(isinstance(section, dict) for section in sections)
        and {"name", "scale", "seeds", "first_seed", "tasks"} <= settings.keys()
        and stored_family(settings) is not None
        and "scale_rewards" not in settings["learner"]
    )


def upgrade_record(record: dict[str, Any]) -> dict[str, Any]:
    """Upgrade the contents of run.json. Its `changes` gain the old defaults that are defaults no longer."""
    config = upgrade_config(record["config"])
    return relabelled(record, config, _present_defaults(config, _old_behaviour(record["config"])))


def upgrade_config(config: dict[str, Any]) -> dict[str, Any]:
    """Write out the behaviour of version 1 for each option that it did not have."""
    return config | {name: added | config[name] for name, added in _old_behaviour(config).items()}


def upgrade_checkpoint(arrays: dict[str, Any]) -> dict[str, Any]:
    """Add an empty scale of rewards. Only IMPALA's runs use it, and it leaves their clipped rewards alone."""
    zeros = np.zeros(len(next(iter(arrays.values()))), np.float32)
    scale = {"divisor": zeros + 1, "count": zeros, "mean_square": zeros}
    return arrays | {f"scales/reward/{name}": values for name, values in scale.items()}


def _old_behaviour(config: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """Return, by section, the new options whose present default would change what the run means."""
    name, family = str(config["env"].get("name")), stored_family(config)
    env: dict[str, Any] = {}
    learner: dict[str, Any] = {}
    evaluation: dict[str, Any] = {"sampled": False}
    if name not in _SCALED:
        env["clip_rewards"] = family == "impala"
        if name in ("atlantis", "envpool") or name not in _BUILT_IN:
            env["episodic_life"] = family == "impala"
        if family in ("dqn", "on-policy"):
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


def _present_defaults(config: dict[str, Any], added: dict[str, dict[str, Any]]) -> dict[str, Any]:
    """Return the present default of each key of training whose default may have changed."""
    name = config["env"]["name"]
    if name == "flatland" or stored_family(config) is None:
        return {}
    scale = present_scale(config)
    usual = {"clip_rewards": name in ("bigfish", "atlantis"), "episodic_life": name == "atlantis"}
    defaults = {
        "env": {key: usual.get(key, True) for key in added["env"]} | scale.get("env", {}),
        "learner": {key: key != "blue_screen" for key in added["learner"]} | scale["learner"],
        "evaluation": {key: scale["evaluation"][key] for key in ("interval", "episodes")},
    }
    dotted = {
        f"{section}.{key}": default for section, own in defaults.items() for key, default in own.items()
    }
    return dotted | dict.fromkeys(("steps_per_task", "steps_per_stage"), scale["steps"])
