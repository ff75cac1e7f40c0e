"""The named task sequences, and what each scale means for each environment."""

from typing import Any, NamedTuple

from crl_envs.minigrid import ACTIONS


class Preset(NamedTuple):
    help: str
    env: str
    method: str
    tasks: list[dict[str, Any]]


def _minigrid(help: str, *sizes: int) -> Preset:
    return Preset(help, "minigrid", "aacl", [{"actions": list(ACTIONS[:size])} for size in sizes])


PRESETS = {
    "minigrid-expansion": _minigrid("3, 5, then 7 actions", 3, 5, 7),
    "minigrid-contraction": _minigrid("7, 5, then 3 actions", 7, 5, 3),
    "minigrid-expansion-contraction": _minigrid("3, 7, then 5 actions", 3, 7, 5),
    "minigrid-contraction-expansion": _minigrid("5, 3, then 7 actions", 5, 3, 7),
    "minigrid-5-tasks": _minigrid("3, 5, 7, 5, then 3 actions", 3, 5, 7, 5, 3),
    "minigrid-20-tasks": _minigrid("minigrid-5-tasks four times over", *(3, 5, 7, 5, 3) * 4),
}

SCALES = {
    "smoke": "Trains for seconds, to check a set-up",
    "cpu": "Learns in minutes on two cores (the default)",
    "paper": "The paper's networks and budgets",
}

# Entries under "method" apply to the methods that have such an option.
SCALE_SETTINGS: dict[str, dict[str, dict[str, Any]]] = {
    "minigrid": {
        "smoke": {
            "steps_per_task": 1600,
            "evaluation": {"interval": 800, "episodes": 4},
            "learner": {"batch_size": 8, "channels": [8], "hidden_size": 16},
            "method": {"embedding_size": 16, "exploration_steps": 200, "ssl_epochs": 2},
        },
        "cpu": {
            "steps_per_task": 320_000,
            "evaluation": {"interval": 32_000, "episodes": 50},
            "learner": {"batch_size": 32, "channels": [16, 32, 32], "learning_rate": 1e-3},
            "method": {"ssl_epochs": 10},
        },
        "paper": {
            "steps_per_task": 3_000_000,
            "evaluation": {"interval": 100_000, "episodes": 10},
        },
    }
}
