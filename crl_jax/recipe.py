"""How a learner's package offers a method by name."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from crl_jax.environment import EnvSpec
from crl_jax.learner import Learner
from crl_jax.options import Options
from crl_jax.task import Task


@dataclass(frozen=True)
class Recipe:
    """A method's line of help, its options, and `build(options, learner_options, tasks)`.

    A `caveat` is printed under every table that has the method's results. `narrate` turns one seed's
    `task_log` into a line to print, if there is something to say. `memory_option` is
    what to lower when the method's state does not fit in memory. `idle_options(options, spec, measures)`
    gives the reason for each option that can have no effect, given the measures in the environment's `info`.
    """

    help: str
    options: type[Options]
    learner_options: type[Options]
    build: Callable[[Any, Any, Sequence[Task]], Learner]
    caveat: str = ""
    narrate: Callable[[Mapping[str, float]], str] = lambda task_log: ""
    memory_option: str = ""
    idle_options: Callable[[Any, EnvSpec, Collection[str]], Mapping[str, str]] = lambda *_: {}
