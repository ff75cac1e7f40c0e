"""The CDE paper's curricula (its Table 3), and ours, as the `tasks` of a configuration."""

from typing import Any

Tasks = list[dict[str, Any]]

# A train's speed is a uniform draw from its list, so a repeat is a larger share.
_SLOW, _TWO, _THREE, _FOUR = [0.2], [0.8, 0.2], [0.8, 0.8, 0.4, 0.2], [0.8, 0.6, 0.4, 0.2]


def _task(name: str, kind: str, keys: str, *rows: tuple[Any, ...]) -> dict[str, Any]:
    maps = [{"kind": kind, **dict(zip(keys.split(), row, strict=True))} for row in rows]
    return {"name": name, "stages": [{"env": {"map": options}} for options in maps]}


def _last_stage(task: dict[str, Any]) -> dict[str, Any]:
    return task | {"stages": task["stages"][-1:]}


SKILLS = {
    "p": _task("Pathfinding", "pathfinding", "size", (4,), (8,), (16,), (32,)),
    "m": _task("Malfunction", "malfunction", "trains speeds", (5, _SLOW), (6, _TWO), (7, _THREE), (8, _FOUR)),
    "d": _task(
        "Deadlock",
        "deadlock",
        "lanes link_probability trains speeds",
        (2, 1.0, 2, _SLOW),
        (2, 0.8, 4, _TWO),
        (4, 0.6, 8, _THREE),
        (4, 0.5, 16, _FOUR),
    ),
}
_SPARSE = _task(
    "Sparse",
    "sparse",
    "width height trains cities rails_between_cities rail_pairs_in_city "
    "malfunction_rate malfunction_duration speeds",
    (18, 16, 1, 2, 1, 1, 0, [0, 0], [1.0]),
    (28, 28, 3, 4, 2, 3, 1e-3, [20, 20], _TWO),
    (40, 40, 6, 5, 3, 4, 1e-3, [20, 20], _THREE),
    (52, 52, 10, 6, 3, 4, 1e-3, [30, 30], _FOUR),
    (64, 64, 14, 8, 3, 4, 1e-3, [10, 30], _FOUR),
)
_P, _M, _D = SKILLS.values()

NONE: Tasks = [_last_stage(_SPARSE)]
NAIVE: Tasks = [_SPARSE]
REHEARSAL: Tasks = [_P, _M, _last_stage(_P), _D, _last_stage(_P), _last_stage(_M)]
PLUS: Tasks = [_P, _M, _D, {"env": {"map": "varied"}}]
# The first test of the Flatland 3 challenge, on which the published TreeLSTM has its figure.
SMALL_SPARSE = {"kind": "sparse", "width": 30, "height": 30, "trains": 7} | dict.fromkeys(
    ("cities", "rails_between_cities", "rail_pairs_in_city"), 2
)
PLUS_EVALUATED: Tasks = [
    {"name": "Sparse 30×30", "env": {"map": SMALL_SPARSE}},
    {"name": "Sparse 64×64", "env": {"map": "sparse"}},
    {"env": {"map": "corridor"}},
]
EVALUATED: Tasks = [
    {"env": {"map": kind}} for kind in ("pathfinding", "malfunction", "deadlock", "sparse", "corridor")
]
# gymnax does not derive `polemass_length`. A negative force swaps what the two actions do.
POLES: Tasks = [
    {"name": "Standard"},
    {"name": "Long pole", "env": {"arguments": {"length": 1.5, "polemass_length": 0.15}}},
    {"name": "Reversed", "env": {"arguments": {"force_mag": -10.0}}},
]
