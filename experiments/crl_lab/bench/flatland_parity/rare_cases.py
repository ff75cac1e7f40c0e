"""Counting the situations that a simulator is likeliest to get wrong, from flatland-rl's own state."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from flatland.envs.rail_env_action import RailEnvActions
from flatland.envs.step_utils.states import TrainState

RARE_CASES = ("swap", "ring", "off_map_malfunction", "dead_end", "invalid_action")


def rare_cases(env: Any, actions: Sequence[int]) -> Counter[str]:
    """Count the rare cases in the step that `env` has just made.

    A swap or a ring counts once, and the others once for each train.
    """
    counts = Counter[str]()
    wanted, moved = {}, {}
    for agent, action in zip(env.agents, actions, strict=True):
        old, new = agent.old_configuration, agent.current_configuration
        before = agent.state_machine.previous_state
        counts["off_map_malfunction"] += before != agent.state == TrainState.MALFUNCTION_OFF_MAP
        if old is None:
            continue
        counts["invalid_action"] += env.rail.apply_action_independent(RailEnvActions(action), old) is None
        wanted[old[0]] = env.temp_transition_data[agent.handle].new_configuration[0]
        if new is not None and new[0] != old[0]:
            moved[old[0]] = new[0]
            counts["dead_end"] += new[1] == (old[1] + 2) % 4
    counts["swap"] = sum(cell < ahead and wanted.get(ahead) == cell for cell, ahead in wanted.items())
    while moved:
        first, cell = moved.popitem()
        while cell in moved:
            cell = moved.pop(cell)
        counts["ring"] += cell == first
    return counts
