"""What each scale asks of every method alike: the environment's options, the budget and the evaluation."""

from crl_lab.config import curricula
from crl_lab.config.scales.settings import DRAWN_BIGFISH, Settings, merged


def _budget(steps: int, interval: int, episodes: int) -> Settings:
    return {"steps": steps, "evaluation": {"interval": interval, "episodes": episodes}}


def _in_all(scales: dict[str, Settings], changes: Settings) -> dict[str, Settings]:
    return {scale: merged(settings, changes) for scale, settings in scales.items()}


_ROOMS = {
    "smoke": _budget(1600, 800, 4),
    "cpu": _budget(320_000, 32_000, 50),
    "paper": _budget(3_000_000, 100_000, 10),
}
_MAZES = _ROOMS | {"cpu": _budget(1_600_000, 160_000, 50)}
_SAMPLED = {"evaluation": {"sampled": True}}
_BIGFISH = {
    "smoke": _budget(320, 320, 2) | {"env": {"time_limit": 100}},
    # The repeat makes up for the small budget.
    "cpu": _budget(1_000_000, 1_000_000, 32) | {"env": {"action_repeat": 4}},
    "paper": _budget(5_000_000, 250_000, 10),
}
_COMPILED_BIGFISH = _BIGFISH | {"cpu": _budget(20_000_000, 5_000_000, 128)}
_DRAWN_BIGFISH = _BIGFISH | {"cpu": _budget(2_000_000, 1_000_000, 32)}
_ATLANTIS = _BIGFISH | {"cpu": _budget(500_000, 250_000, 8), "paper": _budget(3_000_000, 250_000, 10)}
_FLATLAND = _in_all(
    {
        "smoke": _budget(400, 1600, 1) | {"env": {"pool_size": 32, "evaluation_pool_size": 16}},
        "cpu": _budget(80_000, 160_000, 32),
        "paper": _budget(80_000, 80_000, 96)
        | {"env": {"observation": "paper", "action_mask": False, "lateness_penalty": True}},
    },
    {"evaluation": {"tasks": curricula.EVALUATED, "measure": "completion"}},
)
_PLUS_CPU = _budget(20_000, 3_000_000, 64) | {"task_steps": 3_000_000, "env": {"evaluation_pool_size": 512}}
_PLUS = _in_all(
    {"smoke": _FLATLAND["smoke"], "cpu": _PLUS_CPU, "paper": _PLUS_CPU},
    {
        "evaluation": {"tasks": curricula.PLUS_EVALUATED, "measure": "completion"},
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
    },
)
_POLES = {
    "smoke": _budget(400, 400, 4),
    "cpu": _budget(200_000, 20_000, 32),
    "paper": _budget(320_000, 80_000, 96),
}
_SHIFTS = {"smoke": _POLES["smoke"]} | dict.fromkeys(("cpu", "paper"), _budget(160_000, 160_000, 10))
_MINATAR = {
    "smoke": _POLES["smoke"],
    "cpu": _budget(500_000, 250_000, 32),
    "paper": _budget(10_000_000, 1_000_000, 128),
}
_PROCGEN = {"smoke": _BIGFISH["smoke"], "cpu": _budget(200_000, 200_000, 8), "paper": _BIGFISH["paper"]}

ANY_OTHER = _ROOMS | {"paper": _BIGFISH["paper"]}
BY_ENVIRONMENT = {
    "minigrid": _ROOMS,
    "four-rooms": _MAZES,
    "lava-crossing": _MAZES,
    "bigfish": _in_all(_BIGFISH, _SAMPLED),
    "compiled-bigfish": _in_all(_COMPILED_BIGFISH, _SAMPLED),
    DRAWN_BIGFISH: _in_all(_DRAWN_BIGFISH, _SAMPLED),
    "atlantis": _in_all(_ATLANTIS, _SAMPLED),
    "flatland": _FLATLAND,
    # A greedy policy can stick to one action in a game, so its sampled return is reported too.
    **dict.fromkeys(("envpool", "gymnasium", "gymnax"), _in_all(ANY_OTHER, _SAMPLED)),
}
# These hold while the preset keeps its environment.
BY_PRESET = {
    ("flatland-plus", "flatland"): _PLUS,
    ("cartpole-physics", "gymnax"): _in_all(_POLES, _SAMPLED),
    ("cartpole-shift", "gymnax"): _SHIFTS,
    ("minatar-cycle", "gymnax"): _in_all(_MINATAR, _SAMPLED),
    ("procgen-cycle", "envpool"): _in_all(_PROCGEN, _SAMPLED),
}
