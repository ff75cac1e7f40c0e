"""What each scale means for each environment."""

from typing import Any

from aacl_jax import ImpalaOptions
from cde_jax import DqnOptions
from crl_lab import curricula

SCALES = {
    "smoke": "Trains for seconds, to check a set-up",
    "cpu": "Learns in minutes on two cores (the default)",
    "paper": "The paper's networks and budgets",
}

# The learner whose settings an environment's scales hold.
LEARNERS = {"minigrid": ImpalaOptions, "flatland": DqnOptions}

# Entries under "method" apply to the methods that have such an option. "steps" are per task or stage.
SCALE_SETTINGS: dict[str, dict[str, dict[str, Any]]] = {
    "minigrid": {
        "smoke": {
            "steps": 1600,
            "evaluation": {"interval": 800, "episodes": 4},
            "learner": {"batch_size": 8, "channels": [8], "hidden_size": 16},
            "method": {"embedding_size": 16, "exploration_steps": 200, "ssl_epochs": 2},
        },
        "cpu": {
            "steps": 320_000,
            "evaluation": {"interval": 32_000, "episodes": 50},
            "learner": {"batch_size": 32, "channels": [16, 32, 32], "learning_rate": 1e-3},
            "method": {"ssl_epochs": 10},
        },
        "paper": {
            "steps": 3_000_000,
            "evaluation": {"interval": 100_000, "episodes": 10},
        },
    },
    "flatland": {
        "smoke": {
            "steps": 400,
            "evaluation": {"interval": 1600, "episodes": 1, "tasks": curricula.EVALUATED},
            "env": {"pool_size": 32, "evaluation_pool_size": 16},
            "learner": {"hidden_sizes": [16], "batch_size": 32, "environments": 2},
            "method": {"fisher_samples": 32},
        },
        "cpu": {
            "steps": 80_000,
            "evaluation": {"interval": 160_000, "episodes": 32, "tasks": curricula.EVALUATED},
            "learner": {
                "hidden_sizes": [128, 128],
                "learning_rate": 3e-4,
                "discount": 0.95,
                "target_rate": 0.02,
            },
        },
        "paper": {
            "steps": 80_000,
            "evaluation": {"interval": 80_000, "episodes": 96, "tasks": curricula.EVALUATED},
            "env": {"observation": "paper", "action_mask": False, "lateness_penalty": True},
        },
    },
}
