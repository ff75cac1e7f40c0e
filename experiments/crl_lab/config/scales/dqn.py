"""The settings of DQN's methods at each scale, which A2C and PPO share."""

from crl_lab.config.scales.settings import SCALES, Settings, merged

FLATLAND: dict[str, Settings] = {
    "smoke": {
        "learner": {"hidden_sizes": [16], "batch_size": 32, "environments": 2},
        "method": {"fisher_samples": 32, "importance_samples": 32, "steps_per_update": 200},
        "only": {"bbf": {"learner": {"hidden_sizes": [16, 16]}}},
    },
    "cpu": {
        "learner": {"hidden_sizes": [128, 128], "learning_rate": 3e-4, "discount": 0.95, "target_rate": 0.02}
    },
    "paper": {},
}
_OWN_N_STEP: Settings = {"bbf": {"learner": {"n_step": 1}}}
_PLUS_RULES: Settings = {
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

ANY_OTHER: dict[str, Settings] = {
    "smoke": FLATLAND["smoke"],
    "cpu": {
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
    "paper": {},
}
# A whole task of screens would not fit in memory.
_SCREENS = merged(ANY_OTHER, {scale: {"learner": {"replay_capacity": 50_000}} for scale in SCALES})
BY_ENVIRONMENT: dict[str, dict[str, Settings]] = {
    "bigfish": merged(_SCREENS, {"cpu": {"learner": {"blue_screen": True}}}),
    "atlantis": _SCREENS,
    "envpool": _SCREENS,
}
