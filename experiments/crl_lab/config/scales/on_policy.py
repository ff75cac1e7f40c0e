"""The settings of A2C and PPO at each scale."""

from crl_lab.config.scales.settings import Settings, merged

_SMOKE: Settings = {
    "learner": {"hidden_sizes": [16], "channels": [8], "environments": 2, "steps_per_update": 200}
}
_FLATLAND: dict[str, Settings] = {
    "smoke": _SMOKE,
    "cpu": {"learner": {"hidden_sizes": [128, 128], "learning_rate": 3e-4, "discount": 0.95}},
    "paper": {},
}
_PLUS_CPU = {"hidden_sizes": [256, 256], "learning_rate": 3e-4, "discount": 0.995, "environments": 32}
_PLUS = {
    scale: {"learner": settings | {"bootstrap_timeouts": False}}
    for scale, settings in {"smoke": _SMOKE["learner"], "cpu": _PLUS_CPU, "paper": _PLUS_CPU}.items()
}
# The PPO of C-CHAIN's script, which clips no gradients.
_C_CHAIN = {
    "hidden_sizes": [256, 256, 256],
    "activation": "leaky-relu",
    "learning_rate": 1e-3,
    "initial_weights": "pytorch",
    "adam_epsilon": 1e-8,
    "monte_carlo_values": True,
    "max_grad_norm": 1e30,
    "scale_observations": False,
    "environments": 1,
    "steps_per_update": 800,
    "epochs": 5,
    "minibatches": 25,
}
# The PPO behind gymnax's own figures for MinAtar.
_GYMNAX = {
    "network": "mlp",
    "hidden_sizes": [256, 256],
    "activation": "relu",
    "learning_rate": 5e-4,
    "discount": 0.999,
    "scale_observations": False,
    "environments": 64,
    "steps_per_update": 8192,
    "epochs": 4,
    "minibatches": 8,
}


def _unless_smoke(learner: Settings) -> dict[str, Settings]:
    small = {key: learner[key] for key in learner.keys() & {"network", "activation", "scale_observations"}}
    return {
        "smoke": merged(_SMOKE, {"learner": small}),
        "cpu": {"learner": learner},
        "paper": {"learner": learner},
    }


ANY_OTHER: dict[str, Settings] = {
    "smoke": _SMOKE,
    "cpu": {"learner": {"hidden_sizes": [64, 64], "channels": [16, 32, 32], "learning_rate": 1e-3}},
    "paper": {},
}
# The rooms' few symbols need no convolutions, which would take several times as long on a CPU.
_ROOMS = merged(
    ANY_OTHER,
    {
        "cpu": {
            "learner": {"network": "mlp", "environments": 32, "epochs": 2, "minibatches": 4},
        }
    },
)
BY_ENVIRONMENT: dict[str, dict[str, Settings]] = {
    **dict.fromkeys(("minigrid", "four-rooms", "lava-crossing"), _ROOMS),
    "bigfish": merged(ANY_OTHER, {"cpu": {"learner": {"blue_screen": True}}}),
    "flatland": _FLATLAND,
}
BY_PRESET = {
    ("flatland-plus", "flatland"): _PLUS,
    ("cartpole-shift", "gymnax"): _unless_smoke(_C_CHAIN),
    ("minatar-cycle", "gymnax"): _unless_smoke(_GYMNAX),
}
