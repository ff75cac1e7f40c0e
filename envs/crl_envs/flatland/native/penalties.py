"""Extra penalties for training, which tell a train about a delay long before its episode ends."""

from typing import Any

import jax.numpy as jnp
from flax import struct
from jax import Array

from crl_envs.flatland.native.dynamics import STOPPED, Trains, steps_to_arrive
from crl_envs.flatland.native.railway import Railway


class Penalties(struct.PyTreeNode):
    """The sizes of four extra penalties, each of which is subtracted from a train's reward.

    Attributes:
        delay: For each step by which its earliest possible arrival slips.
        overdue: Once, when it can no longer arrive within the time limit.
        deadlock: Once, when it is certain to be caught in a deadlock.
        standing: For each step that it stands on the map, in others' way, unless it is broken or stuck.
    """

    delay: Any = 0.0
    overdue: Any = 0.0
    deadlock: Any = 0.0
    standing: Any = 0.0

    def of_step(self, railway: Railway, trains: tuple[Trains, Trains], stuck: tuple[Array, Array]) -> Array:
        """Return each train's total penalty for a step, given `trains` and `stuck` before and after it."""
        (was, was_late), (now, late) = (
            _prospects(railway, *given) for given in zip(trains, stuck, strict=True)
        )
        slip = jnp.where(stuck[1] | (railway.distance(trains[1].place) < 0), 0.0, now - was)
        total = self.delay * slip + self.overdue * (late & ~was_late) + self.deadlock * (stuck[1] & ~stuck[0])
        total += self.standing * ((trains[1].state == STOPPED) & ~stuck[1])
        return jnp.where(trains[1].done, 0.0, total)


def _prospects(railway: Railway, trains: Trains, stuck: Array) -> tuple[Array, Array]:
    """Return the earliest step at which each train could arrive, and whether it cannot arrive in time."""
    distance = railway.distance(trains.place)
    arrival = trains.time + steps_to_arrive(railway, trains, distance)
    return arrival, stuck | (distance < 0) | (arrival > railway.terms.time_limit + 1e-2)
