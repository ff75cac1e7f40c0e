"""Where the time and the memory go on Flatland's sparse 64×64 maps with 14 trains."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

from crl_envs import FlatlandOptions
from crl_envs.host.pool import POOL
from crl_envs.host.workers import most_workers
from crl_lab.bench import machine
from crl_lab.bench.flatland_loops import TwoLoops, simulator_seconds, visit_maps
from crl_lab.bench.training import Trainer
from crl_lab.config import Config, options_of
from crl_lab.hosting import hosting
from crl_lab.provenance import describe_machine
from crl_lab.resolve import load_config

METHOD = "dqn"
_STEPS_PER_ROUND = 25
_MAPS_AT_ONCE, _MAPS_PER_SECOND = 32, 50


def measure(method: str, scale: str, seconds: float, say: Callable[[str], None]) -> dict[str, Any]:
    config = load_config("flatland-none", method=method, scale=scale)
    options = FlatlandOptions(**options_of(config.env))
    figures: dict[str, Any] = {
        "benchmark": "flatland",
        "method": config.method["name"],
        "scale": config.scale,
    }
    for text, part in (
        ("Timing training", partial(_training, config, seconds / 3)),
        (
            "Timing the bridge and a plain loop",
            partial(_bridge, options, config.learner["environments"], seconds),
        ),
        ("Timing a simulator's parts", partial(_simulator, options, math.ceil(seconds / 15))),
        ("Watching memory over many maps", partial(_memory, seconds * _MAPS_PER_SECOND)),
    ):
        say(text)
        with hosting():
            figures |= part()
    return figures | {"most_workers": most_workers(), **describe_machine()}


def _training(config: Config, seconds: float) -> dict[str, float]:
    trainer = Trainer(config, seconds)
    before = POOL.seconds_stepping
    rate = trainer.steps_per_second()
    elapsed = trainer.updates * trainer.experiment.learner.steps_per_update / rate
    return {
        "network_steps_per_s": rate,
        "training_share_in_simulators": (POOL.seconds_stepping - before) / elapsed,
        "compile_s": trainer.compile_seconds,
        "peak_memory_mb": machine.peak_megabytes(),
        "worker_memory_mb": machine.children_megabytes(),
    }


def _bridge(options: FlatlandOptions, environments: int, seconds: float) -> dict[str, float]:
    """The two take turns on the same steps, so noise hits both alike. New maps are in both totals."""
    loops, spent, steps = TwoLoops(options, environments), [0.0, 0.0], 0
    actions = loops.draw_actions(_STEPS_PER_ROUND)
    loops.bridge(actions)  # Compiles.
    loops.plain(actions)
    machine.wait_for_idle_children()  # Each simulator now has its next map, as it will when timing ends.
    while sum(spent) < seconds:
        actions = loops.draw_actions(_STEPS_PER_ROUND)
        spent[0] += machine.seconds_of(partial(loops.bridge, actions))
        POOL.pause()  # Or the workers would make their maps in the plain loop's time.
        spent[1] += machine.seconds_of(partial(loops.plain, actions))
        steps += _STEPS_PER_ROUND * environments
    if not math.isclose(*loops.totals.values(), rel_tol=1e-5):
        raise RuntimeError(f"the two loops met different rewards: {loops.totals}")
    return {
        "environments": environments,
        "bridge_steps_per_s": steps / spent[0],
        "plain_steps_per_s": steps / spent[1],
        "bridge_speedup": spent[1] / spent[0],
    }


def _simulator(options: FlatlandOptions, episodes: int) -> dict[str, Any]:
    parts = simulator_seconds(options, episodes)
    return {
        "milliseconds_per_step": {name: 1000 * value for name, value in parts.items()},
        "stock_steps_per_s": 1 / (sum(parts.values()) - parts["tree"]),
    }


def _memory(maps: float) -> dict[str, float]:
    """The Deadlock maps have new track in every episode, and are quick to make."""
    options = FlatlandOptions.model_validate({"map": {"kind": "deadlock", "trains": 4, "speeds": [1]}})
    visit, batches = visit_maps(options, _MAPS_AT_ONCE, steps=20), math.ceil(maps / _MAPS_AT_ONCE)
    used = []
    for number in range(batches + batches // 10 + 1):
        visit(number).block_until_ready()
        used.append(machine.resident_megabytes() + machine.children_megabytes())
    return {"maps": batches * _MAPS_AT_ONCE, "memory_growth_mb": used[-1] - used[-1 - batches]}


def describe(figures: dict[str, Any]) -> str:
    lines = {
        "Training": "{network_steps_per_s:,.0f} network steps/s, "
        "{training_share_in_simulators:.0%} of the time in the simulators and the rest in the networks",
        "Compile time": "{compile_s:.1f} s",
        "Peak memory": "{peak_memory_mb:,.0f} MB, and {worker_memory_mb:,.0f} MB in the workers",
        "Bridge": "{bridge_steps_per_s:,.0f} environment steps/s, with {environments} environments",
        "Plain loop": "{plain_steps_per_s:,.0f} steps/s; the bridge is {bridge_speedup:.2f} times as fast",
        "Stock tree": "{stock_steps_per_s:,.0f} steps/s, in a plain loop with Flatland's own observation",
        "A step, in ms": "flatland-rl and rewards {flatland_step:.2f}, trees {tree:.2f} "
        "(stock: {stock_tree:.2f}), new maps {new_map:.2f}",
        "Memory growth": "{memory_growth_mb:+.0f} MB over {maps:,} maps",
    }
    title = "{method} on Flatland 64×64 with 14 trains, {scale} scale, on {device}"
    text = "\n".join([title, *(f"  {name:<14} {line}" for name, line in lines.items())])
    return text.format(**figures, **figures["milliseconds_per_step"])
