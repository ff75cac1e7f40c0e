"""What the environments that users name by an id have in common."""

import difflib
import json
import re
from collections.abc import Iterable
from typing import Annotated, Any, ClassVar

from pydantic import AfterValidator, Field

from crl_envs.options import EnvOptions
from crl_jax.options import Count

Frames = Annotated[Count, Field(ge=1, le=16)]
TimeLimit = Annotated[Count, Field(ge=1, le=10_000_000)]

_TRUTHS = dict.fromkeys(("true", "yes", "on"), True) | dict.fromkeys(("false", "no", "off"), False)
_USUAL_LIMIT = 27_000
_NUMBER = re.compile(r"[-+]?(\d{1,20}\.?\d{0,30}|\.\d{1,30})(e[-+]?\d{1,2})?", re.IGNORECASE)


def _typed(value: Any) -> Any:
    """Another library's option has no declared type, so its spelling decides. `3e6` is a whole number."""
    if isinstance(value, dict):
        return {key: _typed(inner) for key, inner in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_typed, value))
    if not isinstance(value, str | int | float | None):
        raise ValueError(f"{type(value).__name__} is not text, a number, true or false, or a list of those")
    if not isinstance(value, str):
        return value
    if value.lower() in _TRUTHS:
        return _TRUTHS[value.lower()]
    if not _NUMBER.fullmatch(value):
        return value
    if value.lstrip("+-").isdecimal():
        return int(value)
    return int(float(value)) if "e" in value.lower() and float(value).is_integer() else float(value)


class NamedOptions(EnvOptions):
    identifying: ClassVar[tuple[str, ...]] = ("id", "arguments")

    id: Annotated[str, Field(max_length=200)] = ""
    arguments: Annotated[dict[str, Any], AfterValidator(_typed)] = Field(default_factory=dict)

    @classmethod
    def overridden(cls, values: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
        """Arguments change one by one."""
        return values | changes | {"arguments": values.get("arguments", {}) | changes.get("arguments", {})}

    def find_id(self, known: Iterable[str], hint: str = "") -> str:
        """The one of `known` that `id` spells, in any letter case."""
        if not self.id:
            raise ValueError("id is missing; name the environment, as in `id: CartPole-v1`")
        return find("id", self.id, known, hint)


def find(kind: str, name: str, known: Iterable[str], hint: str = "") -> str:
    spellings = {one.lower(): one for one in known} | {one: one for one in known if one == name}
    if found := spellings.get(name, spellings.get(name.strip().lower())):
        return found
    nearest = [spellings[one] for one in difflib.get_close_matches(name[:80].lower(), spellings, 3, 0.5)]
    raise ValueError(
        f"unknown {kind} {name[:80]!r}." + f" Did you mean {' or '.join(nearest)}?" * bool(nearest) + hint
    )


def time_limit_within(given: int | None, own: int | None) -> int:
    """Ours can only cut an episode short. One that has no limit of its `own` still needs one."""
    if given and own and given > own:
        raise ValueError(
            f"its episodes end after {own:,} steps; lower time_limit, or raise arguments.max_episode_steps"
        )
    return given or (own if own and own <= 10_000_000 else _USUAL_LIMIT)


def frozen(arguments: dict[str, Any]) -> str:
    """A hashable form, which `json.loads` undoes."""
    return json.dumps(arguments, sort_keys=True)
