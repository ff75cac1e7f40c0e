"""Reading Flatland's pickles and msgpack files as plain data.

Nothing that a file names is imported or called. Both libraries would: `pickle` by design, and `msgpack` once
Flatland has patched it to unpickle NumPy's object arrays.
"""

import math
import pickletools
import sys
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import numpy as np
from msgpack.fallback import unpackb

_STEP_UTILS = "flatland.envs.step_utils"
_STORED_CLASSES = {
    "builtins": ("set", "frozenset"),
    "collections": ("OrderedDict", "defaultdict"),
    "fractions": ("Fraction",),
    "numpy": ("dtype", "ndarray"),
    "numpy.core.multiarray": ("scalar", "_reconstruct"),
    "numpy.core.numeric": ("_frombuffer",),
    "flatland.core.grid.grid4": ("Grid4TransitionsEnum",),
    "flatland.envs.agent_utils": ("Agent", "RailAgentStatus"),
    "flatland.envs.malfunction_generators": ("MalfunctionProcessData", "MalfunctionParameters"),
    "flatland.envs.rail_env": ("RailEnvActions",),
    "flatland.envs.rail_env_action": ("RailEnvActions",),
    "flatland.envs.rail_trainrun_data_structures": ("Waypoint",),
    "flatland.envs.stations_links": (
        "StationsLinks",
        "Station",
        "Gate",
        "Pin",
        "StoppingPoint",
        "Link",
        "Fibre",
    ),
    f"{_STEP_UTILS}.action_saver": ("ActionSaver",),
    f"{_STEP_UTILS}.malfunction_handler": ("MalfunctionHandler",),
    f"{_STEP_UTILS}.speed_counter": ("SpeedCounter",),
    f"{_STEP_UTILS}.state_machine": ("TrainStateMachine",),
    f"{_STEP_UTILS}.states": ("TrainState", "StateTransitionSignals"),
    "flatland.utils.ordered_set": ("OrderedSet",),
}
_CONSTANTS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False}
_LITERALS = ("INT", "LONG", "LONG1", "LONG4", "FLOAT", "UNICODE", "UNICODE8", "BYTES", "BYTES8", "BYTEARRAY8")


class ScenarioFileError(ValueError):
    """A file of scenarios cannot be used. The message follows the file's name, and says how to fix it."""


@dataclass(eq=False)
class PickledObject:
    """A stand-in for a pickled instance of the class `name`, with its arguments and state as plain data."""

    name: str
    arguments: Any = ()
    state: Any = None


def read_stored(data: bytes) -> Any:
    """Parse a pickle or msgpack file. Tuples and sets become lists, and a pickle keeps only text keys."""
    # Flatland's older files are msgpack whatever their ending. This first byte would be an empty map there.
    return _unpickle(data) if data.startswith(b"\x80") else unpackb(data, strict_map_key=False)


def _unpickle(data: bytes) -> Any:
    """Parse a pickle in linear time and memory, by never hashing, comparing or copying a nested value."""
    stack: list[Any] = []
    outer: list[list[Any]] = []
    memo: dict[Any, Any] = {}
    for opcode, argument, _ in pickletools.genops(data):
        name = opcode.name.removeprefix("SHORT_").removeprefix("LONG_").removeprefix("BIN")
        if pickletools.markobject in opcode.stack_before:
            taken, stack = stack, outer.pop()
        else:
            count = {"APPEND": 1, "SETITEM": 2, "TUPLE1": 1, "TUPLE2": 2, "TUPLE3": 3}.get(name, 0)
            taken = [stack.pop() for _ in range(count)][::-1]
        match name:
            case _ if name in _LITERALS or name in ("INT1", "INT2"):
                stack.append(argument)
            case _ if name in _CONSTANTS:
                stack.append(_CONSTANTS[name])
            case "MARK":
                outer.append(stack)
                stack = []
            case "MEMOIZE" | "PUT":
                memo[len(memo) if argument is None else argument] = stack[-1]
            case "GET":
                stack.append(memo[argument])
            case "EMPTY_DICT":
                stack.append({})
            case _ if name.startswith(("EMPTY_", "TUPLE", "FROZENSET")):
                stack.append(taken)
            case "APPEND" | "APPENDS" | "ADDITEMS":
                stack[-1].extend(taken)
            case "SETITEM" | "SETITEMS":
                if not isinstance(stack[-1], PickledObject):
                    pairs = zip(taken[::2], taken[1::2], strict=True)
                    stack[-1].update((key, value) for key, value in pairs if isinstance(key, str))
            case "GLOBAL":
                stack.append(_stored_class(*str(argument).split(" ")))
            case "STACK_GLOBAL":
                stack[-2:] = [_stored_class(*stack[-2:])]
            case "REDUCE" | "NEWOBJ":
                stack[-2:] = [PickledObject(stack[-2].name, stack[-1])]
            case "BUILD":
                state = stack.pop()
                stack[-1].state = state
            case "PROTO" | "FRAME" | "STOP":
                pass
            case _:
                raise ValueError(f"unexpected {opcode.name}")
    return stack.pop()


def _stored_class(module: str, name: str) -> PickledObject:
    if name not in _STORED_CLASSES.get(module.replace("._core.", ".core."), ()):
        raise ScenarioFileError(
            f"holds {module[:80] + '.' + name[:80]!r}, which Flatland does not store. Nothing in it was run. "
            "If it is your own, save it with RailEnvPersister.save, without custom objects."
        )
    return PickledObject(name)


def stored_number(value: Any) -> Any:
    """Return a finite number, from any of the forms in which Flatland's files hold one."""
    if isinstance(value, dict):
        value = _numpy_scalar(value[b"type"], value[b"data"])
    elif isinstance(value, PickledObject) and value.name == "scalar":
        dtype, data = value.arguments
        value = _numpy_scalar(dtype.state[1][:1] + dtype.arguments[0][:3], data)
    elif isinstance(value, PickledObject) and value.name == "Fraction":
        parts = value.arguments if len(value.arguments) == 2 else map(int, value.arguments[0].split("/", 1))
        return Fraction(*map(_plain, parts))
    elif isinstance(value, PickledObject):
        (value,) = value.arguments
    return _plain(value)


def _plain(value: Any) -> Any:
    if not (isinstance(value, int | float) and math.isfinite(value) and abs(value) <= sys.maxsize):
        raise ValueError("not a number")
    return value


def _numpy_scalar(code: str, data: bytes) -> Any:
    return np.frombuffer(data, np.dtype(code[:4])).item()
