"""What the environments that users name by an id have in common."""

import difflib
from collections.abc import Iterable
from typing import Annotated, Any, ClassVar

from pydantic import AfterValidator, Field

from crl_envs.games.arguments import from_stored, to_stored
from crl_envs.options import EnvOptions, SplitOptions
from crl_jax.options import Count, spelled

Frames = Annotated[Count, Field(ge=1, le=16)]
TimeLimit = Annotated[Count, Field(ge=1, le=10_000_000)]

USUAL_LIMIT = 27_000


class NamedOptions(EnvOptions):
    """The options of an environment that another library makes. `arguments` are in their stored form."""

    identifying: ClassVar[tuple[str, ...]] = ("id", "arguments")

    id: Annotated[str, Field(max_length=200)] = ""
    """The environment's name in its library, such as `CartPole-v1`. It must be given, in any letter case."""
    arguments: Annotated[dict[str, Any], AfterValidator(to_stored)] = Field(default_factory=dict)
    """The library's own options for the environment. A task's arguments are added to the run's."""

    @classmethod
    def overridden(cls, values: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
        """Return a task's options, in which its `arguments` are merged with the run's key by key."""
        return values | changes | {"arguments": values.get("arguments", {}) | changes.get("arguments", {})}

    def arguments_for(self, parameters: Iterable[str]) -> dict[str, Any]:
        """Return the arguments as written, but with their names respelled to match `parameters`."""
        known = list(parameters)
        return {spelled(key, known) or key: value for key, value in from_stored(self.arguments).items()}

    def find_id(self, known: Iterable[str], hint: str = "") -> str:
        """Return the entry of `known` that matches `id` in any letter case, or raise a `ValueError`."""
        if not self.id:
            raise ValueError("id is missing; name the environment, as in `id: CartPole-v1`")
        return find("id", self.id, known, hint)


class HostedOptions(NamedOptions, SplitOptions):
    """The options of a named environment that runs outside JAX."""

    time_limit: TimeLimit | None = None
    """The steps after which an episode is truncated. By default it is the library's limit, or else 27,000."""
    action_masks: bool = True
    """Whether the agent obeys the action masks that the environment gives."""
    merge_stacks: bool = True
    """Whether a stack of colour images becomes one image with more channels, or else a vector."""

    @property
    def own_time_limit(self) -> int | None:
        """The steps after which the library itself ends an episode, if it does."""
        raise NotImplementedError

    @property
    def imposed_time_limit(self) -> int | None:
        """Our fallback time limit, if neither the user nor the library has set one."""
        limit = time_limit_within(self.time_limit, self.own_time_limit)
        return None if limit in (self.time_limit, self.own_time_limit) else limit


def find(kind: str, name: str, known: Iterable[str], hint: str = "") -> str:
    """Return the entry of `known` that matches `name` in any letter case, or raise an error with hints."""
    spellings = {one.lower(): one for one in known} | {one: one for one in known if one == name}
    if found := spellings.get(name, spellings.get(name.strip().lower())):
        return found
    nearest = [spellings[one] for one in difflib.get_close_matches(name[:80].lower(), spellings, 3, 0.5)]
    raise ValueError(
        f"unknown {kind} {name[:80]!r}." + f" Did you mean {' or '.join(nearest)}?" * bool(nearest) + hint
    )


def time_limit_within(given: int | None, own: int | None) -> int:
    """Return the time limit to use: the `given` one, else the library's `own`, else a fallback."""
    if given and own and given > own:
        raise ValueError(
            f"its episodes end after {own:,} steps; lower time_limit, or raise arguments.max_episode_steps"
        )
    return given or (own if own and own <= 10_000_000 else USUAL_LIMIT)
