"""The bridge to flatland-rl: its speed beside a plain loop, and its memory over many maps."""

import math
from functools import partial
from typing import Any

from crl_envs import FlatlandOptions
from crl_envs.host.pool import POOL
from crl_envs.host.workers import most_workers
from crl_lab.bench import machine
from crl_lab.bench.flatland.host_loops import TwoLoops, visit_maps
from crl_lab.training.hosting import hosting

_STEPS_PER_ROUND = 25
_MAPS_AT_ONCE, _MAPS_PER_SECOND = 32, 100


def measure_bridge(options: FlatlandOptions, environments: int, seconds: float) -> dict[str, Any]:
    """Measure the bridge's speed beside a plain loop, and how its memory grows over many maps."""
    with hosting():
        figures = _bridge(options.model_copy(update={"backend": "host"}), environments, seconds)
    with hosting():
        return figures | _memory(seconds * _MAPS_PER_SECOND) | {"most_workers": most_workers()}


def _bridge(options: FlatlandOptions, environments: int, seconds: float) -> dict[str, float]:
    """Time the bridge and the plain loop in turn on the same steps. Both totals include making new maps."""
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


def _memory(maps: float) -> dict[str, float]:
    """Measure the growth of memory over Deadlock maps, which are quick to make and never repeat."""
    options = FlatlandOptions.model_validate(
        {"backend": "host", "map": {"kind": "deadlock", "trains": 4, "speeds": [1]}}
    )
    visit, batches = visit_maps(options, _MAPS_AT_ONCE, steps=20), math.ceil(maps / _MAPS_AT_ONCE)
    used = []
    for number in range(batches + batches // 10 + 1):
        visit(number).block_until_ready()
        used.append(machine.resident_megabytes() + machine.children_megabytes())
    return {"maps": batches * _MAPS_AT_ONCE, "memory_growth_mb": used[-1] - used[-1 - batches]}
