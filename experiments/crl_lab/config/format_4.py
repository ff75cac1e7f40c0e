"""The migration from format version 4 to version 5, whose defaults compare methods more fairly."""

from typing import Any

from crl_lab.config.earlier_defaults import present_scale, relabelled
from crl_lab.config.scales.settings import merged

_ENSEMBLES = {"cde", "cde-bn", "cde-mv"}
# These built-in methods never asked for a Fisher information. A plugin's may have.
_WITHOUT_FISHER = {
    *("all", "bbf", "cbp", "clear", "dqn", "dqn-cbp", "dqn-mas", "dqn-pau", "ft", "ind", "l2", "l2-init"),
    *("mas", "mask", "packnet", "redo", "shrink-perturb", "trac", "upgd", "weight-clipping"),
}
_PRESENT_DEFAULTS: dict[str, Any] = {
    "learner": {"keep_replay": False, "fisher": "softmax"},
    "evaluation": {"unseen_actions": False, "measure": "return"},
    "method": {"ranking_episodes": 128, "rank_by": "completion"},
}


def upgrade_record(record: dict[str, Any]) -> dict[str, Any]:
    """Upgrade the contents of run.json. Its `changes` gain the old defaults that are defaults no longer."""
    config, old = upgrade_config(record["config"]), _old_behaviour(record["config"])
    present = merged(_PRESENT_DEFAULTS, present_scale(config) if old.keys() & {"learner", "method"} else {})
    if "measure" in old.get("evaluation", {}):
        present = merged(present, {"evaluation": {"measure": "completion"}})
    own = [(section, key) for section in old for key in old[section] if key in _PRESENT_DEFAULTS[section]]
    upgraded = relabelled(record, config, {f"{section}.{key}": present[section][key] for section, key in own})
    chained = {f"method.{key}.ranking_episodes": 0 for key in _ensembles_in_chain(config)}
    return upgraded | {"changes": upgraded["changes"] | chained}


def upgrade_config(config: dict[str, Any]) -> dict[str, Any]:
    """Write out the behaviour of version 4 for each option that it did not have, wherever that matters."""
    return config | {
        name: merged(old, _section(config, name)) for name, old in _old_behaviour(config).items()
    }


def _section(config: dict[str, Any], name: str) -> dict[str, Any]:
    """In a copy of config.yaml that someone has shortened, a section may be missing or only a name."""
    found = config.get(name) or {}
    return found if isinstance(found, dict) else {"name": found}


def _ensembles_in_chain(config: dict[str, Any]) -> list[str]:
    """Return the keys under which a chain has an ensemble's options."""
    return [key for key in _section(config, "method") if key.replace("_", "-") in _ENSEMBLES]


def _old_behaviour(config: dict[str, Any]) -> dict[str, dict[str, Any]]:
    name, on_rails = (
        str(_section(config, "method").get("name")),
        _section(config, "env").get("name") == "flatland",
    )
    learner: dict[str, Any] = {}
    if {"replay_capacity", "exploration_decay", "updates_per_round"} <= _section(config, "learner").keys():
        learner = {"keep_replay": False} | (
            {} if {*name.split("+")} <= _WITHOUT_FISHER else {"fisher": "taken"}
        )
    method: dict[str, Any] = {key: {"ranking_episodes": 0} for key in _ensembles_in_chain(config)}
    if name in _ENSEMBLES:
        method = {"ranking_episodes": 0} | ({"rank_by": "score"} if on_rails else {})
    evaluation: dict[str, Any] = {"measure": "return"} if on_rails else {}
    evaluation |= {"unseen_actions": True} if _has_later_actions(config) else {}
    sections = {"learner": learner, "method": method, "evaluation": evaluation}
    return {name: old for name, old in sections.items() if old}


def _has_later_actions(config: dict[str, Any]) -> bool:
    """Whether a task may have an action that an earlier one lacks. A task that lists none has all."""
    lists = [
        x for x in (config.get("tasks"), _section(config, "evaluation").get("tasks")) if isinstance(x, list)
    ]
    tasks = [task for own in lists for task in own if isinstance(task, dict)]
    sets = [set(map(str, x)) if isinstance(x := task.get("actions"), list) else None for task in tasks]
    if not any(sets):
        return False
    alike = all(task.get("env") == tasks[0].get("env") for task in tasks)
    return not (alike and (sets[0] is None or all(x is not None and x <= sets[0] for x in sets)))
