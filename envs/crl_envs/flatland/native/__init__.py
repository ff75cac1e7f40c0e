"""Flatland in JAX: flatland-rl 4.3's rules as pure functions. It needs no flatland-rl."""

from crl_envs.flatland.native.deadlocks import deadlocked, stuck
from crl_envs.flatland.native.dynamics import Rewards, Trains, advance, deciding, is_over, speed, start
from crl_envs.flatland.native.env import Flatland, FlatlandParams, FlatlandState
from crl_envs.flatland.native.forecast import predict
from crl_envs.flatland.native.penalties import Penalties
from crl_envs.flatland.native.policies import complete, deadlock_avoidance, shortest_path, useful_actions
from crl_envs.flatland.native.pools import make_pool, make_pools
from crl_envs.flatland.native.railway import Pool, Railway
from crl_envs.flatland.native.tree import tree

__all__ = [
    "Flatland",
    "FlatlandParams",
    "FlatlandState",
    "Penalties",
    "Pool",
    "Railway",
    "Rewards",
    "Trains",
    "advance",
    "complete",
    "deadlock_avoidance",
    "deadlocked",
    "deciding",
    "is_over",
    "make_pool",
    "make_pools",
    "predict",
    "shortest_path",
    "speed",
    "start",
    "stuck",
    "tree",
    "useful_actions",
]
