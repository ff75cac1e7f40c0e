"""What a configuration needs of an environment."""

from typing import Any, ClassVar

from crl_jax.environment import Environment
from crl_jax.options import Options


class EnvOptions(Options):
    """An environment's options. A subclass's docstring is its line of help."""

    # Entries of a time step's `info` that summaries give for the last task listed. Curves show the first.
    headline_metrics: ClassVar[tuple[str, ...]] = ()

    @property
    def label(self) -> str | None:
        """A name for a task in this environment, if there is a better one than its number of actions."""
        return None

    @property
    def agents(self) -> int:
        return 1

    def build(self, agents: int = 1) -> tuple[Environment, Any]:
        """The environment and its parameters, with room for at least `agents` if it has several."""
        raise NotImplementedError

    def build_references(self, agents: int = 1) -> dict[str, tuple[Environment, Any]]:
        """By name, the same episodes driven by a fixed policy, which ignores the actions that it is given."""
        return {}
