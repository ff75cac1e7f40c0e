"""Where the time goes while a Q-learner trains on the compiled simulator."""

from statistics import median
from typing import Any

from crl_lab.bench import machine
from crl_lab.bench.flatland.simulation import CompiledLoop
from crl_lab.bench.training import Trainer
from crl_lab.config import Config
from crl_lab.resolve import load_config

_ROUNDS = 3
# Each is timed on its evaluation maps. The first two have one network, as in a run without a curriculum.
_MAPS = ("Pathfinding", "Sparse", "Malfunction", "Deadlock")


def update_flops(params: Any, batch_size: int) -> int:
    """One network's products: two forward passes, and a backward one that stops short of the input."""
    weights = {name: layer["kernel"][0, 0].size for name, layer in params.items() if "kernel" in layer}
    return 2 * batch_size * (4 * sum(weights.values()) - weights.get("hidden0", weights["output"]))


def measure_learning(method: str, scale: str, seconds: float) -> dict[str, Any]:
    """The time is that of whole rounds, acting included. The work counted is only the updates' products."""
    config = _with_every_anchor(load_config("flatland-custom", method=method, scale=scale))
    trainer = Trainer(config, seconds / len(_MAPS) / _ROUNDS, evaluation_maps=True)
    experiment, matmul, options = trainer.experiment, machine.matmul_meter(), config.learner
    tasks = {
        task.name: active for task, active in zip(experiment.tasks, experiment.active_tasks, strict=True)
    }
    flops = (
        update_flops(trainer.state.members.model.params, options["batch_size"])
        / options["transitions_per_update"]
    )
    by_map = {}
    for name in _MAPS:
        trainer.move_to(tasks[name], new_task=name in _MAPS[2:])
        loop, rounds = CompiledLoop(tasks[name].env, tasks[name].params, options["environments"]), []
        networks = int(trainer.state.roster.count[0])
        for _ in range(_ROUNDS):
            rate = trainer.steps_per_second()
            simulated = rate * float(
                trainer.log["environment_steps"][0] / (trainer.updates * experiment.learner.steps_per_update)
            )
            rounds.append(
                (rate, rate * networks * flops / matmul(), simulated / loop.time(seconds / 120).rate)
            )
        keys = "network_steps_per_s", "matmul_fraction", "simulation_share"
        by_map[name.lower()] = {
            "networks": networks,
            **dict(zip(keys, map(median, zip(*rounds, strict=True)), strict=True)),
        }
    # The curriculum's tasks have equal budgets, so each weighs as its time does.
    curriculum = [figures for name, figures in by_map.items() if name != "sparse"]
    times = [1 / figures["network_steps_per_s"] for figures in curriculum]
    return {
        "method": config.method["name"],
        "network_steps_per_s": by_map["sparse"]["network_steps_per_s"],
        "cde_matmul_fraction": sum(
            t * figures["matmul_fraction"] for t, figures in zip(times, curriculum, strict=True)
        )
        / sum(times),
        "simulation_share": max(figures["simulation_share"] for figures in by_map.values()),
        "training_by_map": by_map,
        "matmul_flops_per_s": matmul(),
        "compile_s": trainer.compile_seconds,
        "peak_memory_mb": machine.peak_megabytes(),
    }


def _with_every_anchor(config: Config) -> Config:
    return (
        load_config(config, overrides={"method.threshold": -1e6}) if "threshold" in config.method else config
    )
