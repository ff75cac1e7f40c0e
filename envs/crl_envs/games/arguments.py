"""Storing the arguments of another library's environment as JSON, and getting them back unchanged."""

import json
import math
from typing import Any


def to_stored(value: Any) -> Any:
    """Return a form of `value` that JSON and YAML keep exactly. A stored form is returned unchanged.

    A value that JSON lacks becomes a mapping with one key: "!pairs", "!tuple" or "!float".
    """
    if isinstance(value, dict):
        if all(isinstance(key, str) for key in value):
            return {str(key): to_stored(inner) for key, inner in value.items()}
        return {"!pairs": [[to_stored(key), to_stored(inner)] for key, inner in value.items()]}
    if isinstance(value, list | tuple):
        items = list(map(to_stored, value))
        return {"!tuple": items} if isinstance(value, tuple) else items
    if not isinstance(value, str | int | float | None):
        raise ValueError(
            f"{type(value).__name__} is not text, a number, true or false, or a list or mapping of those. "
            "To pass it, register an environment that has it in a --plugin file"
        )
    return {"!float": str(value)} if isinstance(value, float) and not math.isfinite(value) else value


def from_stored(value: Any) -> Any:
    """Undo `to_stored`."""
    match value:
        case {"!pairs": list(pairs)}:
            return {from_stored(key): from_stored(inner) for key, inner in pairs}
        case {"!tuple": list(items)}:
            return tuple(map(from_stored, items))
        case {"!float": number}:
            return float(number)
        case dict():
            return {key: from_stored(inner) for key, inner in value.items()}
        case list():
            return list(map(from_stored, value))
    return value


def frozen(arguments: dict[str, Any]) -> str:
    """Return a hashable form of keyword arguments, which does not depend on their order."""
    return json.dumps(to_stored(dict(sorted(arguments.items()))))


def thawed(text: str) -> dict[str, Any]:
    """Undo `frozen`. Each call gives a copy of its own."""
    return from_stored(json.loads(text))
