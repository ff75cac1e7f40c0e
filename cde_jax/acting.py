"""How the ensemble's members act in training: each drives whole episodes, ε-greedily."""

from collections.abc import Callable
from functools import partial
from operator import itemgetter
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from cde_jax.actors import Actors, Choice
from cde_jax.network import QNetwork
from cde_jax.policy import epsilon_greedy, for_deciding
from cde_jax.roster import Roster


def members_choice(
    network: QNetwork, params: Any, inputs: Callable[[Any], Array], epsilon: Array, in_turn: bool
) -> Callable[[Array, Actors, Roster], Choice]:
    """A `Collector`'s `choose`, for stacked `params`. `inputs` unpacks and scales observations."""
    actions = network.action_count
    # Sliced here, because inside the collector's loop that would copy the weights at every step.
    members = [jax.tree.map(itemgetter(slot), params) for slot in range(len(jax.tree.leaves(params)[0]))]

    def of_member(own: Any, observations: Any) -> Array:
        return network.values(own, inputs(observations))

    def one_by_one(observations: Any, drivers: Array, deciding: Array) -> Array:
        values = jnp.zeros((*deciding.shape, actions))
        for slot, own in enumerate(members):
            its = deciding & (drivers == slot)
            found = for_deciding(partial(of_member, own), observations, its, actions)
            values = jnp.where(its[..., None], found, values)
        return values

    def of_drivers(rows: tuple[Any, Array]) -> Array:
        values = jax.vmap(network.values, (0, None))(params, inputs(rows[0]))
        return jnp.take_along_axis(values, rows[1][None, :, None], 0)[0]

    def together(observations: Any, drivers: Array, deciding: Array) -> Array:
        return for_deciding(of_drivers, (observations, drivers), deciding, actions)

    def choose(key: Array, actors: Actors, roster: Roster) -> Choice:
        drivers = jnp.broadcast_to(roster.driving, actors.deciding.shape[::-1]).T
        values = (one_by_one if in_turn else together)(actors.observation, drivers, actors.deciding)
        return Choice(epsilon_greedy(key, values, actors.legal, epsilon))

    return choose
