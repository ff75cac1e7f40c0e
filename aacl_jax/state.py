"""What IMPALA carries between updates, and what its two stages hand each other."""

from typing import Any, NamedTuple

import jax
from flax import struct
from jax import Array

from aacl_jax.actor import Actors, EpisodeTotals, Unroll
from aacl_jax.policy import ImpalaPolicy
from crl_jax.method import Model
from crl_jax.scales import Scales
from crl_jax.wrapper_statistics import StatisticsTables


class ImpalaState(struct.PyTreeNode):
    """One seed's whole state.

    Attributes:
        lagged_params: The actors' weights before each of the last `policy_lag` updates. The oldest ones act.
        updates: Updates made in the current task.
    """

    key: Array
    hyper: dict[str, Array]
    model: Model
    lagged_params: tuple[Any, ...]
    method: Any
    actors: Actors
    updates: Array
    scales: Scales = Scales()
    wrapper_statistics: StatisticsTables | None = None


class Brief(NamedTuple):
    """What the actors collect one batch with."""

    key: Array
    policy: ImpalaPolicy
    loss_mask: Array | None


class UpdateKeys(NamedTuple):
    next: Array
    actor: Array
    batch: Array
    loss: Array
    gradient: Array

    @classmethod
    def of(cls, key: Array) -> "UpdateKeys":
        return cls(*jax.random.split(key, 5))


Experience = tuple[Unroll, EpisodeTotals]


class Measures(NamedTuple):
    """They add up over updates. `reinforced` counts those in which IMPALA's `losses` were taken."""

    losses: dict[str, Array]
    reinforced: Array
    others: dict[str, Array]
    totals: EpisodeTotals
