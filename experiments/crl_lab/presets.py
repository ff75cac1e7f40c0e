"""The named task sequences."""

from itertools import permutations
from typing import Any, NamedTuple

from crl_envs.minigrid import ACTIONS
from crl_lab import curricula


class Preset(NamedTuple):
    """With `stages`, the stages share the steps that this many would get at the run's scale."""

    help: str
    env: str
    method: str
    tasks: list[dict[str, Any]]
    stages: int | None = None


def _minigrid(help: str, *sizes: int) -> Preset:
    return Preset(help, "minigrid", "aacl", [{"actions": list(ACTIONS[:size])} for size in sizes])


def _flatland(help: str, tasks: curricula.Tasks) -> Preset:
    return Preset(help, "flatland", "cde", tasks, stages=12)


def _skills(order: str) -> Preset:
    tasks = [curricula.SKILLS[letter] for letter in order]
    return _flatland("{}, {}, then {}, in four stages each".format(*(task["name"] for task in tasks)), tasks)


PRESETS = {
    "minigrid-expansion": _minigrid("3, 5, then 7 actions", 3, 5, 7),
    "minigrid-contraction": _minigrid("7, 5, then 3 actions", 7, 5, 3),
    "minigrid-expansion-contraction": _minigrid("3, 7, then 5 actions", 3, 7, 5),
    "minigrid-contraction-expansion": _minigrid("5, 3, then 7 actions", 5, 3, 7),
    "minigrid-5-tasks": _minigrid("3, 5, 7, 5, then 3 actions", 3, 5, 7, 5, 3),
    "minigrid-20-tasks": _minigrid("minigrid-5-tasks four times over", *(3, 5, 7, 5, 3) * 4),
    "flatland-none": _flatland("No curriculum: sparse 64×64 maps with 14 trains", curricula.NONE),
    "flatland-naive": _flatland("Sparse maps that grow from 1 train to 14", curricula.NAIVE),
    "flatland-custom": _skills("pmd"),
    "flatland-rehearsal": _flatland(
        "flatland-custom, with three returns to earlier skills", curricula.REHEARSAL
    ),
    **{f"flatland-{''.join(order)}": _skills("".join(order)) for order in permutations("pmd")},
}
