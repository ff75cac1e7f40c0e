"""The migrations from format version 2 to version 3, in which all learners have one kind of state.

Arrays are named by their path in the state, and those of a checkpoint have a leading axis of seeds. An array
that the present state has no place for is ignored when it is loaded.
"""

import re
from typing import Any

import numpy as np

from crl_lab.config.earlier_defaults import present_scale, relabelled, stored_family

Arrays = dict[str, np.ndarray]

_LEARNERS = "impala", "dqn", "a2c", "ppo"
_LAYER = r"((?:hidden|activation)\d+)/"
_IMPALA = {
    r"(?<=/)trunk(?=[/.])": "torso",
    r"^actors/timestep/(observation|action_mask|deciding)$": r"actors/\1",
    r"^actors/memory$": "actors/carry/action",
    r"^method/(recent/)?offered$": r"method/\1added",
}
# CLEAR's reservoir of unrolls, and the newest steps that Progress & Compress distils on.
_CLEAR = {
    r"^method/rows/inputs/observation$": "method/rows/observation",
    r"^method/rows/inputs/memory$": "method/rows/carry/action",
    r"^method/rows/inputs/reward$": "method/rows/carry/reward",
    r"^method/rows/next_inputs/observation$": "method/rows/final_observation",
    r"^method/rows/next_inputs/memory$": "method/rows/final_carry/action",
    r"^method/rows/next_inputs/reward$": "method/rows/reward",
    r"^method/rows/loss_mask$": "method/rows/action_mask",
    r"^method/rows/(logits|value)$": r"method/rows/behaviour/\1",
}
_PC = {
    r"^method/recent/rows/1$": "method/recent/rows/2",
    r"^method/recent/rows/0/observation$": "method/recent/rows/0",
    r"^method/recent/rows/0/memory$": "method/recent/rows/1/action",
    r"^method/recent/rows/0/reward$": "method/recent/rows/1/reward",
}
_COLLECTOR = {
    r"^buffer/": "replay/",
    r"^replay/onward$": "replay/gaps",
    r"^replay/rows/next_(observation|action_mask)": r"replay/rows/final_\1",
    r"^actors/pending/choice/": "actors/pending/",
    r"^(replay/rows|actors/pending)/note/legal$": r"\1/action_mask",
    r"^(replay/rows|actors/pending)/note/": r"\1/",
    r"^actors/pending/open$": "actors/is_pending",
    r"^actors/legal$": "actors/action_mask",
    r"^actors/totals/": "actors/episode_",
    r"^credit$": "backlog",
}
_DQN = {
    r"^members/target/": "model/target/",
    r"^members/plastic$": "train_activations",
    r"^members/": "",
    r"^roster/": "scoreboard/",
    r"^task_rounds$": "updates",
}


def upgrade_record(record: dict[str, Any]) -> dict[str, Any]:
    """Upgrade the contents of run.json, which now name the learner."""
    config, family = upgrade_config(record["config"]), stored_family(record["config"])
    defaults = (
        {"network": "auto"} | present_scale(config)["learner"] if family in ("dqn", "on-policy") else {}
    )
    # The methods a2c and ppo hold some of their learner's options.
    sections = ["learner", "method"] if config["method"]["name"] in ("a2c", "ppo") else ["learner"]
    upgraded = relabelled(
        record, config, {f"{x}.{key}": value for x in sections for key, value in defaults.items()}
    )
    if upgraded["changes"].get("learner.network") == "dense":
        upgraded["changes"]["learner.network"] = "mlp"
    return upgraded | {"learner": config["learner"].get("name")}


def upgrade_config(config: dict[str, Any]) -> dict[str, Any]:
    """Name the learner, and write out the behaviour of version 2 for each option that it did not have."""
    family, added = stored_family(config), dict[str, Any]()
    if family in ("dqn", "on-policy"):
        added = {"restart_exploration": False} if family == "dqn" else {"anneal": False}
        # These learners had no convolutions. On what is known to be a vector, they still have none.
        if config["env"].get("name") != "flatland" and config["env"].get("id") != "CartPole-v1":
            added["network"] = "mlp"
    if family and (name := config["method"].get("name") if family == "on-policy" else family) in _LEARNERS:
        added["name"] = name
    return config | {"learner": added | config["learner"]}


def upgrade_checkpoint(arrays: Arrays) -> Arrays:
    """Rename a learner's arrays, and work out those that it did not have. A plugin's own learner has none."""
    if "actors/timestep/reward" in arrays and "actors/memory" in arrays:
        return _impala(arrays)
    if "roster/born" in arrays and "task_rounds" in arrays:
        return _dqn(arrays)
    if "buffer/onward" in arrays and "credit" in arrays:
        return _on_policy(arrays)
    return arrays


def upgrade_export(arrays: Arrays) -> Arrays:
    """Add the present names of a policy's arrays. A plugin's own policy still finds its arrays by the old."""
    rules = {
        r"/trunk/": "/torso/",
        rf"/params/{_LAYER}": r"/params/torso/\1/",
        r"/epsilon$": "/distribution/epsilon",
    }
    return arrays | _renamed(arrays, rules)


def _impala(arrays: Arrays) -> Arrays:
    new = _renamed(arrays, _IMPALA | _CLEAR | _PC)
    ended = arrays["actors/timestep/terminated"] | arrays["actors/timestep/truncated"]
    new["actors/carry/action"] = np.where(ended[..., None], np.float32(0), new["actors/carry/action"])
    new["actors/carry/reward"] = np.where(ended, np.float32(0), arrays["actors/timestep/reward"].clip(-1, 1))
    new["earlier_updates"] = np.zeros_like(arrays["updates"])
    if "method/rows/replayed" in arrays:
        terminated, divisor = (
            arrays["method/rows/terminated"],
            arrays.get("scales/reward/divisor", np.ones(1, np.float32)),
        )
        rows = {
            "discount": np.where(terminated, np.float32(0), arrays["hyper/discount"][:, None, None]),
            "cut": terminated | arrays["method/rows/truncated"],
            "final_carry/reward": (new["method/rows/reward"] * divisor[:, None, None]).clip(-1, 1),
            "final_action_mask": new["method/rows/action_mask"],
            "number": np.zeros(terminated.shape, np.int32),
        }
        new |= {f"method/rows/{name}": values for name, values in rows.items()}
    return new


def _dqn(arrays: Arrays) -> Arrays:
    if arrays["roster/born"].shape[1] == 1:  # Without an ensemble, there is no axis of members any more.
        arrays = {name: x[:, 0] if name.startswith("members/") else x for name, x in arrays.items()}
    rules = _COLLECTOR | _DQN | {rf"(?<=/){_LAYER}": r"torso/\1/"}
    if "members/method/since_reset" in arrays:  # BBF's optimiser is now a chain.
        rules[r"^model/opt_state/"] = "model/opt_state/0/"
    new = _with_behaviour(_renamed(arrays, rules))
    return new | {"earlier_updates": arrays["rounds"] - arrays["task_rounds"]}


def _on_policy(arrays: Arrays) -> Arrays:
    new = _with_behaviour(_renamed(arrays, _COLLECTOR | {rf"(?<=/){_LAYER}": r"torso/\1/"}))
    # These learners did not count their updates, and nothing in such a run reads the count.
    return new | dict.fromkeys(("updates", "earlier_updates"), np.zeros_like(arrays["credit"]))


def _with_behaviour(arrays: Arrays) -> Arrays:
    """Fill in what transitions now record of the policy that made them. No method of version 2 reads it."""
    actions, added = arrays["actors/action_mask"].shape[-1], Arrays()
    for rows in ("replay/rows", "actors/pending"):
        shape = arrays[f"{rows}/action"].shape
        added |= {
            f"{rows}/{name}": np.zeros(shape, np.float32) for name in ("log_prob", "time", "behaviour/value")
        }
        added[f"{rows}/behaviour/logits"] = np.zeros((*shape, actions), np.float32)
        added[f"{rows}/action_mask"] = np.ones((*shape, actions), bool)
    return added | arrays


def _renamed(arrays: Arrays, rules: dict[str, str]) -> Arrays:
    def rename(name: str) -> str:
        for pattern, replacement in rules.items():
            name = re.sub(pattern, replacement, name)
        return name

    return {rename(name): values for name, values in arrays.items()}
