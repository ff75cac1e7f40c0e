"""The settings of IMPALA's methods at each scale."""

from crl_lab.config.scales.settings import SCALES, Settings, merged

_SMOKE: Settings = {
    "learner": {"batch_size": 8, "channels": [8], "hidden_size": 16},
    "method": {
        "embedding_size": 16,
        "exploration_steps": 200,
        "ssl_epochs": 2,
        "fisher_samples": 32,
        "warmup_steps": 0,
        "stored_windows": 16,
        "generator_widths": [8],
        "noise_levels": 4,
        "generator_batch_size": 4,
        "generator_updates": 4,
        "generator_first_updates": 0,
    },
}
_CPU: Settings = {
    "learner": {"batch_size": 32, "channels": [16, 32, 32], "learning_rate": 1e-3},
    "method": {
        "ssl_epochs": 10,
        "warmup_steps": 20_000,
        "replay_steps": 100_000,
        "policy_cloning_cost": 0.1,
        "window": 4,
        "stored_windows": 1024,
        "generator_widths": [64],
        "noise_levels": 20,
        "generator_learning_rate": 2e-3,
        "generator_batch_size": 32,
        "generator_updates": 1500,
        "generator_first_updates": 0,
    },
}
_ROOMS: dict[str, Settings] = {
    "smoke": _SMOKE,
    "cpu": _CPU,
    "paper": {
        "only": {"clear": {"learner": {"batch_size": 12}}},
    },
}
_MAZES = merged(_ROOMS, {"cpu": {"method": {"warmup_steps": 100_000}}})
_SCREENS: dict[str, Settings] = {
    "smoke": merged(
        _SMOKE,
        {
            "learner": {"batch_size": 4, "channels": [8, 8], "normalise": True},
            "method": {"window": 2},
        },
    ),
    "cpu": merged(
        _CPU,
        {
            "learner": {
                "batch_size": 16,
                "learning_rate": 5e-4,
                "normalise": True,
                "hidden_size": 256,
                "sample_spacing": 10,
            },
            "method": {"ssl_learning_rate": 3e-4, "replay_steps": 50_000, "warmup_steps": 80_000},
        },
    ),
    "paper": {
        "learner": {
            "batch_size": 32,
            "network": "residual",
            "channels": [32, 64, 64],
            "hidden_size": 512,
            "sample_spacing": 10,
        },
        "method": {"ssl_learning_rate": 3e-4},
    },
}
# The filter makes up for the small network and budget.
_BIGFISH = merged(
    _SCREENS,
    {
        "cpu": {
            "learner": {
                "blue_screen": True,
                "batch_size": 32,
                "unroll_length": 10,
                "discount": 0.97,
                "learning_rate": 6e-4,
                "entropy_cost": 4e-3,
            },
            "method": {"embedding_size": 128},
        }
    },
)
# A shot can show a few frames after its action.
_WHOLE_STACK = {"method": {"encoder_input": "stack"}}
_ATLANTIS = merged(_SCREENS, dict.fromkeys(SCALES, _WHOLE_STACK))
# The network follows from the observations.
ANY_OTHER: dict[str, Settings] = {
    "smoke": _SMOKE,
    "cpu": merged(_CPU, {"learner": {"hidden_size": 128, "sample_spacing": 10}}),
    "paper": merged(_SCREENS["paper"], {"learner": {"network": "auto"}}),
}

BY_ENVIRONMENT: dict[str, dict[str, Settings]] = {
    "minigrid": _ROOMS,
    "four-rooms": _MAZES,
    "lava-crossing": _MAZES,
    "bigfish": _BIGFISH,
    "atlantis": _ATLANTIS,
}
