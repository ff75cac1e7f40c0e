"""The sizes that each scale gives to the methods, on every learner alike."""

from crl_lab.config.scales.settings import DRAWN_BIGFISH, SCALES, Settings, merged

_SMOKE = {
    "embedding_size": 16,
    "exploration_steps": 200,
    "ssl_epochs": 2,
    "fisher_samples": 32,
    "ranking_episodes": 2,
    "head_sizes": [16],
    "importance_samples": 32,
    "stored_windows": 16,
    "generator_widths": [8],
    "noise_levels": 4,
    "generator_batch_size": 4,
    "generator_updates": 4,
    "generator_first_updates": 0,
}
_CPU = {
    "ssl_epochs": 10,
    "replay_steps": 100_000,
    "window": 4,
    "stored_windows": 1024,
    "generator_widths": [64],
    "noise_levels": 20,
    "generator_learning_rate": 2e-3,
    "generator_batch_size": 32,
    "generator_updates": 1500,
    "generator_first_updates": 0,
}
_ROOMS: dict[str, Settings] = {"smoke": {"method": _SMOKE}, "cpu": {"method": _CPU}, "paper": {}}
ANY_OTHER = merged(_ROOMS, {"paper": {"method": {"ssl_learning_rate": 3e-4}}})
_SCREENS = merged(
    ANY_OTHER,
    {
        "smoke": {"method": {"window": 2}},
        "cpu": {"method": {"ssl_learning_rate": 3e-4, "replay_steps": 50_000}},
    },
)
BY_ENVIRONMENT = {
    **dict.fromkeys(("minigrid", "four-rooms", "lava-crossing"), _ROOMS),
    **dict.fromkeys(
        ("bigfish", DRAWN_BIGFISH), merged(_SCREENS, {"cpu": {"method": {"embedding_size": 128}}})
    ),
    "compiled-bigfish": merged(ANY_OTHER, {"cpu": {"method": {"embedding_size": 32}}}),
    # A shot can show a few frames after its action.
    "atlantis": merged(_SCREENS, {scale: {"method": {"encoder_input": "stack"}} for scale in SCALES}),
}
