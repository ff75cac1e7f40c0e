"""The scales of DQN's methods, which A2C and PPO share."""

from crl_lab import curricula
from crl_lab.scales.settings import Settings, merged

FLATLAND: dict[str, Settings] = {
    "smoke": {
        "steps": 400,
        "evaluation": {"interval": 1600, "episodes": 1, "tasks": curricula.EVALUATED},
        "env": {"pool_size": 32, "evaluation_pool_size": 16},
        "learner": {"hidden_sizes": [16], "batch_size": 32, "environments": 2},
        "method": {"fisher_samples": 32, "importance_samples": 32, "steps_per_update": 200},
        "only": {"bbf": {"learner": {"hidden_sizes": [16, 16]}}},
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
}
_OWN_N_STEP: Settings = {"bbf": {"learner": {"n_step": 1}}}
_PLUS_RULES: Settings = {
    "evaluation": {"tasks": curricula.PLUS_EVALUATED},
    "env": {
        "observation": "routes",
        "action_mask": True,
        "choices_only": True,
        "route_actions": True,
        "wait_steps": 4,
        "progress_reward": False,
        "lateness_penalty": False,
        "delay_penalty": 0.001,
        "standing_penalty": 0.008,
        "overdue_penalty": 1.0,
        "deadlock_penalty": 2.0,
    },
    "learner": {
        "double": True,
        "dueling": True,
        "layer_norm": True,
        "n_step": 5,
        "anneal": True,
        "bootstrap_timeouts": False,
    },
    "method": {"rank_by": "completion"},
    "only": {"cde": {"method": {"most_anchors": 1}}, **_OWN_N_STEP},
}
_PLUS_CPU = merged(
    _PLUS_RULES,
    {
        "steps": 20_000,
        "task_steps": 3_000_000,
        "evaluation": {"interval": 3_000_000, "episodes": 64},
        "env": {"evaluation_pool_size": 512},
        "learner": {
            "hidden_sizes": [256, 256],
            "learning_rate": 3e-4,
            "discount": 0.995,
            "target_rate": 0.02,
            "exploration_decay": 2e-5,
            "exploration_floor": 0.002,
            "batch_size": 256,
            "transitions_per_update": 128,
            "updates_per_round": 16,
            "environments": 32,
            "replay_capacity": 500_000,
        },
        # λ goes with the square of the rewards, which are far smaller here than the paper's.
        "method": {"score_episodes": 200, "ewc_lambda": 1.0},
    },
)
PLUS = {"smoke": merged(FLATLAND["smoke"], _PLUS_RULES), "cpu": _PLUS_CPU, "paper": _PLUS_CPU}
# The CDE paper's learners on any other environment.
SINGLE_AGENT: dict[str, Settings] = {
    "smoke": {key: FLATLAND["smoke"][key] for key in ("steps", "learner", "method", "only")}
    | {"evaluation": {"interval": 400, "episodes": 4}},
    "cpu": {
        "steps": 200_000,
        "evaluation": {"interval": 20_000, "episodes": 32},
        "learner": {
            "hidden_sizes": [64, 64],
            "learning_rate": 1e-3,
            "target_rate": 0.02,
            "exploration_decay": 5e-5,
            "exploration_floor": 0.02,
            "double": True,
            "n_step": 3,
            "anneal": True,
        },
        "only": _OWN_N_STEP,
    },
    "paper": {"steps": 320_000, "evaluation": {"interval": 80_000, "episodes": 96}},
}
