"""What a method can need of its learner, and of the methods that it is chained with."""

from collections.abc import Set
from enum import Enum


class Capability(Enum):
    """One thing that a method may need. Each value completes the sentence "This method needs ..."."""

    Q_VALUES = "Q-values"
    REPLAY = "a learner with a replay buffer"
    SOFTMAX_POLICY = "a softmax policy"
    V_TRACE = "IMPALA's V-trace update"
    OFF_POLICY = "a loss that is correct for replayed experience"
    DISCRETE_ACTIONS = "discrete actions"
    SINGLE_AGENT = "a single agent"
    NO_MEMORY = "a network without memory"
    NO_STATISTICS = "a torso without running statistics"
    OWN_WEIGHTS = "the network's own weights to be what is trained"
    OWN_OPTIMISER = "the learner's own optimiser"
    STILL_WEIGHTS = "weights that stay as they are while they get no gradient"
    UNBOUNDED_WEIGHTS = "weights that go as far as the optimiser moves them"
    ONE_NETWORK = "one network that lasts through the whole sequence"


# Every learner has these, unless its environment, its network or another method takes them away.
USUAL = frozenset(Capability) - {
    Capability.Q_VALUES,
    Capability.REPLAY,
    Capability.SOFTMAX_POLICY,
    Capability.V_TRACE,
    Capability.OFF_POLICY,
}


def check_needs(method: str, missing: Set[Capability], obstacle: str) -> None:
    """Raise a `ValueError` that names the `missing` capabilities, if there are any.

    Args:
        method: The name of the method that needs them.
        missing: What it needs and does not get.
        obstacle: Says why, as in "ppo does not have" or "upgd rules out".
    """
    if missing:
        needs = " and ".join(capability.value for capability in Capability if capability in missing)
        raise ValueError(f"{method or 'this method'} needs {needs}, which {obstacle}")
