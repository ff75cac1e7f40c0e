"""Finding the trains that can never move again."""

import jax
import jax.numpy as jnp
from jax import Array

from crl_envs.flatland.native.dynamics import DONE, Trains, occupants
from crl_envs.flatland.native.lookups import look_up
from crl_envs.flatland.native.railway import Railway


def deadlocked(railway: Railway, trains: Trains) -> Array:
    """Which trains can never leave their cells, whatever any train does.

    Two that face each other count once they touch, as do those that then queue behind them. A closed ring
    does not count, because it can turn as one.
    """
    # One that stands on its target can still arrive without leaving its cell.
    trains = trains.replace(
        state=jnp.where(trains.place >> 2 == railway.timetable.target, DONE, trains.state)
    )
    exits = railway.exit(trains.place, jnp.arange(2)[:, None])
    blocker = look_up(occupants(railway, trains), jnp.maximum(exits, 0) >> 2)
    leads_back = blocker[:, blocker] == jnp.arange(len(trains.place))

    def narrow(carry: tuple[Array, Array]) -> tuple[Array, Array]:
        """An exit stays open while its cell is free, or the train there has an open exit to another cell."""
        return carry[0] & ((blocker < 0) | (carry[0][:, blocker] & ~leads_back).any(0)), carry[0]

    first = narrow((exits >= 0, exits >= 0))
    open_exits, _ = jax.lax.while_loop(lambda carry: (carry[0] != carry[1]).any(), narrow, first)
    return trains.on_map & ~open_exits.any(0)
