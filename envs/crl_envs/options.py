"""What a configuration needs of an environment."""

from typing import Any, ClassVar

from pydantic import Field

from crl_envs.split import Split
from crl_jax.environment import Environment
from crl_jax.options import Options

# Far more steps than any environment that we know of allows an episode.
LONGEST_EPISODE = 100_000


class EnvOptions(Options):
    """An environment's options. A subclass's docstring is its line of help.

    Every environment has the two options below, which the learners honour. They are left out of `model_dump`,
    so that a subclass can pass that on to its environment.
    """

    clip_rewards: bool = Field(False, exclude=True)
    episodic_life: bool = Field(False, exclude=True)

    # Entries of a time step's `info` that summaries give for the last task listed. Curves show the first.
    headline_metrics: ClassVar[tuple[str, ...]] = ()
    # The options that say which environment it is. Reports always give them.
    identifying: ClassVar[tuple[str, ...]] = ()
    # The values of the option `backend`, if a run that was trained on one of them can play on the others.
    backend_choices: ClassVar[tuple[str, ...]] = ()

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

    @property
    def imposed_time_limit(self) -> int | None:
        """The steps after which evaluation cuts an episode, or None if the environment ends them all."""
        return LONGEST_EPISODE

    @property
    def simulator_package(self) -> str | None:
        """The package that simulates the environment, if it is not ours. A run records its version."""
        return None

    @property
    def backend_note(self) -> str | None:
        """A sentence that says which implementation these options select, if that is not evident."""
        return None

    def to_dict(self) -> dict[str, Any]:
        """Return every option's value as a configuration stores it."""
        return self.model_dump(mode="json") | {name: getattr(self, name) for name in EnvOptions.model_fields}

    def idle_options(self) -> dict[str, str]:
        """Give the reason, as a clause, for each option that can have no effect beside the other options."""
        return {}

    def build(self, agents: int = 1) -> tuple[Environment, Any]:
        """The environment and its parameters, with room for at least `agents` if it has several."""
        raise NotImplementedError

    def plan(self, agents: int, split: Split) -> tuple[Environment, Any]:
        """As `build`, but quick: in place of a pool of scenarios, the parameters have its description."""
        return self.build(agents)

    def references(self, env: Environment, params: Any) -> dict[str, tuple[Environment, Any]]:
        """By name, the same episodes under fixed policies. Each gets random actions, and may ignore them."""
        return {"random": (env, params)}


class TimedOptions(EnvOptions):
    """The options of an environment that has a time limit of its own."""

    @property
    def imposed_time_limit(self) -> int | None:
        return None


class SplitOptions(EnvOptions):
    """For an environment whose training and evaluation differ. A subclass gives `plan`."""

    def build(self, agents: int = 1) -> tuple[Environment, Any]:
        return self.plan(agents, "training")

    def plan(self, agents: int, split: Split) -> tuple[Environment, Any]:
        raise NotImplementedError
