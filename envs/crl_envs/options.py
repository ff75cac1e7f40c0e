"""What a configuration needs of an environment."""

from typing import Any, ClassVar

from crl_envs.flatland.splits import Split
from crl_jax.environment import Environment
from crl_jax.options import Options


class EnvOptions(Options):
    """An environment's options. A subclass's docstring is its line of help."""

    # Entries of a time step's `info` that summaries give for the last task listed. Curves show the first.
    headline_metrics: ClassVar[tuple[str, ...]] = ()
    # The options that say which environment it is. Reports always give them.
    identifying: ClassVar[tuple[str, ...]] = ()

    @classmethod
    def overridden(cls, values: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
        """The options of a task or a stage that has `changes` of its own."""
        return values | changes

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

    def plan(self, agents: int, split: Split) -> tuple[Environment, Any]:
        """As `build`, but quick: in place of a pool of scenarios, the parameters have its description."""
        return self.build(agents)

    def references(self, env: Environment, params: Any) -> dict[str, tuple[Environment, Any]]:
        """By name, the same episodes under fixed policies. Each gets random actions, and may ignore them."""
        return {"random": (env, params)}


class SplitOptions(EnvOptions):
    """For an environment whose training and evaluation differ. A subclass gives `plan`."""

    def build(self, agents: int = 1) -> tuple[Environment, Any]:
        return self.plan(agents, "training")

    def plan(self, agents: int, split: Split) -> tuple[Environment, Any]:
        raise NotImplementedError
