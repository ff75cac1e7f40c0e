"""A first look at a new machine: both learners against a CPU, and their speed from 1 seed to 256."""

import time
from collections.abc import Mapping
from statistics import median
from typing import Any

import jax

from crl_lab.bench import agreement
from crl_lab.bench.training import Trainer
from crl_lab.config.catalogue import choose_method, usual_learner
from crl_lab.config.config import Config
from crl_lab.config.resolve import load_config
from crl_lab.errors import CrlError
from crl_lab.messages import Say
from crl_lab.training.experiment import Experiment
from crl_lab.training.memory import check_memory, explaining_exhaustion
from crl_lab.training.provenance import describe_machine

METHOD = "ft"
SEEDS = (1, 4, 16, 64, 256)
ROUNDS = 3
# With the start of the process, that is under 8 minutes.
MOST_SECONDS = 450
# Neither needs an optional package or a download.
_SETTINGS: dict[str, dict[str, Any]] = {
    "impala": {"env": "minigrid", "method": "ft"},
    "dqn": {
        "env": {"name": "flatland", "map": "deadlock", "pool_size": 64, "evaluation_pool_size": 16},
        "method": "dqn",
        "evaluation": {"tasks": []},
    },
}


def measure(method: str, scale: str, seconds: float, say: Say) -> dict[str, Any]:
    """Check each learner against a CPU, and time it.

    `method` replaces FT or DQN, whichever has its learner.
    """
    deadline, method = time.monotonic() + MOST_SECONDS, choose_method(method)
    own = "impala" if usual_learner(method) == "impala" else "dqn"
    configs = {
        name: load_config(
            settings | {"tasks": [{}], "steps_per_task": 2_000_000_000, "seeds": 2},
            method=method if name == own else None,
            scale=scale,
        )
        for name, settings in _SETTINGS.items()
    }
    if "replay_capacity" in configs["dqn"].learner:  # A million rows for each of 256 seeds would not fit.
        configs["dqn"] = load_config(configs["dqn"], overrides={"learner.replay_capacity": 20_000})
    say("Making one update of each learner, here and on a CPU")
    with agreement.on_a_cpu(list(configs.values())) as expected:
        found = [agreement.first_update(config) for config in configs.values()]
    errors = dict(zip(configs, map(agreement.errors, found, expected), strict=True))
    rates = _rates(configs, seconds / len(configs) / len(SEEDS) / ROUNDS, deadline, say)
    wrong = [name for name in configs if not agreement.agrees(errors[name])]
    return {
        "benchmark": "accelerator",
        "scale": configs[own].scale,
        "learners": {
            name: {"method": config.method["name"], "agrees": name not in wrong}
            | errors[name]
            | {"by_seeds": rates[name]}
            for name, config in configs.items()
        },
        "failure": f"{' and '.join(wrong)} trained differently on a CPU. Report this, with the output above."
        if wrong
        else None,
        **describe_machine(),
    }


def _rates(
    configs: Mapping[str, Config], round_seconds: float, deadline: float, say: Say
) -> dict[str, list[dict[str, Any]]]:
    points: dict[str, list[dict[str, Any]]] = {name: [] for name in configs}
    foreseen = dict.fromkeys(configs, 0.0)
    for seeds in SEEDS:
        for name, config in configs.items():
            point: dict[str, Any] = {"seeds": seeds, "steps_per_s": None, "skipped": None}
            points[name].append(point)
            if (began := time.monotonic()) + foreseen[name] > deadline:
                point["skipped"] = "no time left"
                continue
            say(f"Timing {name} with {seeds} seed{'s' * (seeds > 1)}")
            try:
                point["steps_per_s"], update_seconds = _rate(load_config(config, seeds=seeds), round_seconds)
            except CrlError:
                point["skipped"] = "does not fit in memory"
                continue
            # The next point compiles for about as long. Its few updates are at worst four times as slow.
            foreseen[name] = 1.2 * (time.monotonic() - began) + 3 * (3 + ROUNDS) * update_seconds
            jax.clear_caches()
    return points


def _rate(config: Config, round_seconds: float) -> tuple[float, float]:
    """Return the steps per second over all seeds, and the seconds of one update."""
    check_memory(Experiment(config))
    with explaining_exhaustion():
        trainer = Trainer(config, round_seconds, only_training=True)
        rate = median(trainer.steps_per_second() for _ in range(ROUNDS))
    return rate, config.seeds * trainer.experiment.learner.steps_per_update / rate


def describe(figures: dict[str, Any]) -> str:
    """Return the figures of `measure` as text."""
    lines = ["{scale} scale, on {device}".format(**figures)]
    if figures["device"] == "cpu":
        lines.append("JAX found no accelerator, so the check only compares two processes on the CPU.")
    for name, found in figures["learners"].items():
        verdict = "agrees with the CPU" if found["agrees"] else "DIFFERS from the CPU"
        lines.append(f"{name} ({found['method']}): {verdict}")
        for key, limit in agreement.LIMITS.items():
            size = "not finite" if found[key] is None else f"{found[key]:.2g}"
            lines.append(f"  {key.replace('_', ' ')}: {size} (limit {limit})")
        for point in found["by_seeds"]:
            rate = point["skipped"] or f"{point['steps_per_s']:,.0f} steps/s in all"
            lines.append(f"  {point['seeds']:>3} seeds: {rate}")
    return "\n".join(lines)
