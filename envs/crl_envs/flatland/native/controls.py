"""What an agent sees of the trains, when it is asked, and what its actions mean."""

from dataclasses import dataclass
from typing import NamedTuple, get_args

import jax.numpy as jnp
from jax import Array

from crl_envs.flatland.native import dynamics, policies
from crl_envs.flatland.native.dynamics import Trains
from crl_envs.flatland.native.outlook import RouteVector, outlook
from crl_envs.flatland.native.railway import Railway
from crl_envs.flatland.native.routes import sides
from crl_envs.flatland.native.tree import tree
from crl_envs.flatland.observation import SATURATION, Observation, TreeVector
from crl_envs.flatland.rail import ACTIONS, STOP
from crl_jax.environment import EnvSpec
from crl_jax.names import unknown_name

ROUTE_ACTIONS = ("shortest", "detour", "stop")


class View(NamedTuple):
    """Each train's observation and action mask, and whether it is asked to decide."""

    observation: Array
    useful_actions: Array
    deciding: Array


@dataclass(frozen=True)
class Controls:
    """The interface between agents and trains, which is the same for either simulator.

    Attributes:
        choices_only: Ask a train only before it departs, takes a switch or enters a junction. Elsewhere it
            goes on.
        route_actions: Offer `ROUTE_ACTIONS` in place of Flatland's.
        wait_steps: Ask a train that is waiting only once in this many steps. Until then it waits on.
    """

    observation: Observation = "compact"
    choices_only: bool = False
    route_actions: bool = False
    wait_steps: int = 1

    def __post_init__(self) -> None:
        if self.observation not in get_args(Observation):
            raise ValueError(unknown_name("observation layout", self.observation, get_args(Observation)))

    def spec(self, agents: int) -> EnvSpec:
        """Return the shape of the observations and the names of the actions, for `agents` trains."""
        vector = RouteVector() if self.observation == "routes" else TreeVector(self.observation)
        actions = ROUTE_ACTIONS if self.route_actions else ACTIONS
        return EnvSpec((vector.size,), actions, agents=agents, packing=vector, scaled=True)

    @property
    def needs_stuck(self) -> bool:
        """Whether `view` and `commands` need to know which trains are stuck."""
        return self.choices_only or self.observation == "routes"

    def view(self, railway: Railway, trains: Trains, stuck: Array) -> View:
        """Return what the agents see. `stuck` is from `deadlocks.stuck`, and is read if `needs_stuck`."""
        asked = self._has_choice(railway, trains, stuck) & ~self._waits_on(trains)
        if self.observation == "routes":
            observation = outlook(railway, trains, stuck, asked)
        else:
            # The vector cannot tell a conflict at the saturating distance from none.
            observation = TreeVector(self.observation).encode(tree(railway, trains, SATURATION - 1))
        return View(observation, self._useful_actions(railway, trains), asked)

    def commands(self, railway: Railway, trains: Trains, stuck: Array, decisions: Array) -> Array:
        """Return every train's Flatland action, given the decisions of those that were asked."""
        if self.route_actions:
            first, second = railway.action(trains.place, sides(railway, trains))
            second = jnp.where(self._can_detour(railway, trains), second, first)
            decisions = jnp.choose(decisions, [first, second, STOP], mode="clip")
        if self.wait_steps > 1:
            decisions = jnp.where(self._waits_on(trains), STOP, decisions)
        if self.choices_only:
            decisions = jnp.where(
                self._has_choice(railway, trains, stuck), decisions, policies.some_move(railway, trains)
            )
        return policies.complete(railway, trains, decisions)

    def _waits_on(self, trains: Trains) -> Array:
        """Return which waiting trains are not asked now. They take turns, so two seldom set off together."""
        turn = (trains.time + jnp.arange(len(trains.place))) % self.wait_steps
        return (trains.standing | ~trains.on_map) & (turn > 0)

    def _has_choice(self, railway: Railway, trains: Trains, stuck: Array) -> Array:
        asked = dynamics.deciding(railway, trains) & ~dynamics.is_over(railway, trains)
        if not self.choices_only:
            return asked
        has_choice = ~trains.on_map | (railway.at(railway.track.halts, trains.place) == 0)
        return asked & has_choice & (trains.broken_for == 0) & ~stuck

    def _useful_actions(self, railway: Railway, trains: Trains) -> Array:
        if not self.route_actions:
            return policies.useful_actions(railway, trains)
        sound = trains.broken_for == 0
        return jnp.stack([sound, sound & self._can_detour(railway, trains), jnp.ones_like(sound)], -1)

    @staticmethod
    def _can_detour(railway: Railway, trains: Trains) -> Array:
        return trains.on_map & (railway.exit(trains.place, sides(railway, trains)[1]) >= 0)
