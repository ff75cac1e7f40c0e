"""DQN's settings at each scale."""

from crl_lab.config.scales.settings import DRAWN_BIGFISH, SCALES, Settings, merged

_FLATLAND: dict[str, Settings] = {
    "smoke": {
        "learner": {"hidden_sizes": [16], "channels": [8], "batch_size": 32, "environments": 2},
        "only": {"bbf": {"learner": {"hidden_sizes": [16, 16]}}},
    },
    "cpu": {
        "learner": {"hidden_sizes": [128, 128], "learning_rate": 3e-4, "discount": 0.95, "target_rate": 0.02}
    },
    "paper": {},
}
# A new specialist, or a new set of actions, needs exploring.
_OWN_EXPLORATION = {
    method: {"learner": {"restart_exploration": True}} for method in ("cde-routed", "hindsight")
}
# In the CDE authors' code, only the methods with a penalty empty their replay.
_AS_THE_AUTHORS: Settings = {
    "only": {
        "ewc": {"method": {"ewc_lambda": 1000.0}},
        **_OWN_EXPLORATION,
        **{method: {"learner": {"keep_replay": True}} for method in ("dqn", "dqn-pau", "dqn-cbp")},
    }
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
        "fisher": "taken",
    },
    "method": {"ranking_episodes": 0},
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
_PLUS = {"smoke": merged(_FLATLAND["smoke"], _PLUS_RULES), "cpu": _PLUS_CPU, "paper": _PLUS_CPU}

_OURS = merged(_OWN_EXPLORATION, {"hindsight": {"learner": {"activation": "relu", "layer_norm": True}}})
_ANY_OTHER: dict[str, Settings] = {
    "smoke": _FLATLAND["smoke"],
    "cpu": {
        "learner": {
            "hidden_sizes": [64, 64],
            "channels": [16, 32, 32],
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
_GENERAL = merged(_ANY_OTHER, {x: {"only": _OURS} for x in SCALES})
# A whole task of screens would not fit in memory.
_SCREENS = merged(_GENERAL, {scale: {"learner": {"replay_capacity": 50_000}} for scale in SCALES})
# The rooms' few symbols need no convolutions, and each task's new actions need exploring.
_ROOMS_CPU = {
    "network": "mlp",
    "learning_rate": 3e-4,
    "discount": 0.9,
    "restart_exploration": True,
    "environments": 16,
    "batch_size": 64,
    "transitions_per_update": 32,
    "updates_per_round": 16,
    "replay_capacity": 50_000,
}
_HINDSIGHT_IN_ROOMS = {
    "learner": {
        "hidden_sizes": [64],
        "learning_rate": 1e-3,
        "discount": 0.93,
        "n_step": 5,
        "exploration_decay": 1.5e-5,
    }
}
_ROOMS = merged(_GENERAL, {"cpu": {"learner": _ROOMS_CPU, "only": {"hindsight": _HINDSIGHT_IN_ROOMS}}})
# The budget is so large that most transitions are never sampled.
_OBJECTS_CPU = {
    "learner": {
        "hidden_sizes": [128, 128],
        "layer_norm": True,
        "n_step": 5,
        "exploration_decay": 1e-6,
        "restart_exploration": True,
        "environments": 128,
        "batch_size": 128,
        "transitions_per_update": 512,
        "updates_per_round": 8,
        "replay_capacity": 200_000,
    },
    "only": {"hindsight": {"learner": {"hidden_sizes": [128]}, "method": {"replay_steps": 500_000}}},
}
_BY_ENVIRONMENT: dict[str, dict[str, Settings]] = {
    **dict.fromkeys(("minigrid", "four-rooms", "lava-crossing"), _ROOMS),
    "compiled-bigfish": merged(_GENERAL, {"cpu": _OBJECTS_CPU}),
    "bigfish": merged(_SCREENS, {"cpu": {"learner": {"blue_screen": True}}}),
    **dict.fromkeys((DRAWN_BIGFISH, "atlantis", "envpool"), _SCREENS),
    "flatland": merged(_FLATLAND, dict.fromkeys(SCALES, _AS_THE_AUTHORS)),
}


def _with_hindsight_as_at_cpu_scale(scales: dict[str, Settings]) -> dict[str, Settings]:
    """No paper has a network for this method, so the `paper` scale changes only its budget."""
    cpu = scales["cpu"]
    own = merged({"learner": cpu["learner"]}, cpu["only"]["hindsight"])
    return merged(scales, {"paper": {"only": {"hindsight": own}}})


ANY_OTHER = _with_hindsight_as_at_cpu_scale(_GENERAL)
BY_ENVIRONMENT = {env: _with_hindsight_as_at_cpu_scale(scales) for env, scales in _BY_ENVIRONMENT.items()}
BY_PRESET = {("flatland-plus", "flatland"): _PLUS}
