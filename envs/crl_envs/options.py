"""The base classes of environments' options, which tell a configuration how to build each environment."""

from typing import Any, ClassVar, NamedTuple

from pydantic import Field

from crl_envs.split import Split
from crl_jax.environment import Environment
from crl_jax.options import Options

# Far more steps than any environment that we know of allows an episode.
LONGEST_EPISODE = 100_000


class Reference(NamedTuple):
    """The return that counts as 1 when a task's score is normalised, and a few words on whose it is."""

    value: float
    source: str


class EnvOptions(Options):
    """The base of every environment's options. `crl list` shows a subclass's docstring as its help.

    A subclass adds its own fields and defines `build`. Every environment has `clip_rewards` and
    `episodic_life`, which the learners apply. They are left out of `model_dump`, so that a subclass can pass
    the result on to its environment.
    """

    clip_rewards: bool = Field(False, exclude=True)
    """Whether the learner clips rewards to ±1. Reported returns are never clipped."""
    episodic_life: bool = Field(False, exclude=True)
    """Whether the learner treats a lost life as terminal. Reported returns cover all lives."""

    # Entries of a time step's `info` that summaries give for the last task listed. Curves show the first.
    headline_metrics: ClassVar[tuple[str, ...]] = ()
    # The options that say which environment it is. Reports always give them.
    identifying: ClassVar[tuple[str, ...]] = ()
    # The values of the option `backend`, if a run that was trained on one of them can play on the others.
    backend_choices: ClassVar[tuple[str, ...]] = ()

    @classmethod
    def overridden(cls, values: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
        """Return the options of a task or a stage that makes `changes` to the run's `values`."""
        return values | changes

    @property
    def label(self) -> str | None:
        """A default name for a task in this environment, or None to name it by its number of actions."""
        return None

    @property
    def agents(self) -> int:
        """The number of agents that act in one episode."""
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

    @property
    def known_reference(self) -> Reference | None:
        """A published or largest possible return, against which scores are normalised by default."""
        return None

    def to_dict(self) -> dict[str, Any]:
        """Return every option's value as a configuration stores it."""
        return self.model_dump(mode="json") | {name: getattr(self, name) for name in EnvOptions.model_fields}

    def idle_options(self) -> dict[str, str]:
        """Give the reason, as a clause, for each option that can have no effect beside the other options."""
        return {}

    def build(self, agents: int = 1) -> tuple[Environment, Any]:
        """Return the environment and its parameters. A multi-agent one has room for at least `agents`."""
        raise NotImplementedError

    def plan(self, agents: int, split: Split) -> tuple[Environment, Any]:
        """Return what `build` does, but with a description in place of any costly pool of scenarios."""
        return self.build(agents)

    def references(self, env: Environment, params: Any) -> dict[str, tuple[Environment, Any]]:
        """Return, by name, an environment and parameters for playing each reference policy.

        Each is stepped with random actions, which it may ignore in favour of its own rule.
        """
        return {"random": (env, params)}


class TimedOptions(EnvOptions):
    """The options of an environment that has a time limit of its own."""

    @property
    def imposed_time_limit(self) -> int | None:
        """None, because the environment ends every episode itself."""
        return None


class SplitOptions(EnvOptions):
    """The options of an environment whose training and evaluation differ. A subclass defines `plan`."""

    def build(self, agents: int = 1) -> tuple[Environment, Any]:
        """Return the training environment and its parameters."""
        return self.plan(agents, "training")

    def plan(self, agents: int, split: Split) -> tuple[Environment, Any]:
        """Return the environment and its parameters for training or for evaluation."""
        raise NotImplementedError
