"""The hooks that only DQN has, for methods that change its targets, its loss or its weights."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from jax import Array

from cde_jax.replay import Replay, Transition
from crl_jax.method import Context
from crl_jax.task import ActiveTask

if TYPE_CHECKING:
    from cde_jax.member import Member


@dataclass(frozen=True, eq=False)
class Adaptation:
    """`state` is the method's.

    Attributes:
        extra_params: `(key) -> {name: untrained weights}`, trained along with the Q-network's.
        weights: `(state, params, task) -> params` with which to play that task.
        batch: `(state, replay, places, hyper) -> transitions`, in place of the learner's n-step ones.
        batch_loss: `(params, target params, transitions) -> scalar`, added to the temporal-difference loss.
        after_update: `(member, transitions, context) -> member`.
        repeats: How many times the learner's number of updates to make.
    """

    extra_params: Callable[[Array], dict[str, Any]] = lambda key: {}
    weights: Callable[[Any, Any, ActiveTask], Any] = lambda state, params, task: params
    batch: Callable[[Any, Replay, Array, Any], Transition] | None = None
    batch_loss: Callable[[Any, Any, Transition], Array | float] = lambda params, target, batch: 0.0
    after_update: Callable[["Member", Transition, Context], "Member"] = lambda member, batch, context: member
    repeats: int = 1
